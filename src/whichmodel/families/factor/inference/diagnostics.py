"""Warnings about a factor model's estimate and its data."""

from collections.abc import Iterator

import numpy as np

from whichmodel.base.arrays import BoolArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.estimation.estimate import (
    FactorEstimate,
    Solution,
    pivot_information,
)
from whichmodel.families.factor.specification.layout import COVARIANCE, LOADING, Layout
from whichmodel.numerics.linear_algebra import is_positive_definite

NO_SATURATED_FIT = Diagnostic(
    "no_saturated_fit",
    "There are no fit indices: too few rows have some columns together, so the saturated model "
    "has no maximum.",
)
NOT_CONVERGED = Diagnostic(
    "not_converged",
    "The fit did not converge. Its likelihood may have no maximum, as when columns hardly "
    "correlate or few rows have them together.",
)
IRREGULARITY = "the regular theory behind AIC, BIC, chi-square and standard errors does not hold"
_BIFACTOR_HINT = " If it is meant as a bifactor model, set orthogonal=True."
_MAX_MEAN_Z = 5


def collect_common_diagnostics(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    """Yield the diagnostics that apply to every kind of factor model."""
    observations = estimate.observations
    if not estimate.solution.converged:
        yield NOT_CONVERGED
    yield from _check_heywood_cases(estimate)
    yield from _check_local_optimum(estimate.solution)
    if not observations.has_saturated_fit:
        yield NO_SATURATED_FIT
    if observations.coverage is not None:
        yield from check_unobserved_pairs(estimate, observations.coverage)
    if observations.zero_means:
        yield from _check_centring(observations)
    yield from _check_binary_indicators(estimate)


def collect_confirmatory_diagnostics(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    """Yield the diagnostics that apply only to a model written in lavaan's syntax."""
    yield from _check_identification(estimate)
    yield from _check_scale_dependence(estimate)
    if estimate.solution.converged:
        yield from _check_improper_solution(estimate)
        yield from check_singularity(estimate)


def check_singularity(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    """Warn if the information at the estimate has a rank below `estimate.n_params`."""
    if not estimate.n_params:
        return
    information = estimate.evaluate_deviance(estimate.theta).compute_curvature(Curvature.FISHER)
    pivots, rank = pivot_information(information, tolerance=1e-8)
    if rank < estimate.n_params:
        location = ""
        if estimate.n_params == estimate.layout.n_free:
            names = format_cells(estimate, estimate.layout.first_cells[pivots[rank:]])
            location = f", around {format_list(names)}"
        yield Diagnostic(
            "singular",
            f"The estimate lies where the data cannot tell some parameters apart{location}, as "
            f"when a factor is not needed. There {IRREGULARITY}.",
        )


def find_heywood_variables(estimate: FactorEstimate) -> tuple[str, ...]:
    """Return the names of the variables whose residual variance is on its bound of zero."""
    layout = estimate.layout
    is_on_bound = np.append(estimate.theta <= layout.lower_bounds + 1e-7, False)[layout.parameter]
    return tuple(
        layout.names[layout.row[cell]] + format_group_suffix(estimate, layout.group[cell])
        for cell in np.flatnonzero(is_on_bound & layout.is_variance)
    )


def find_unidentified_parameters(estimate: FactorEstimate) -> tuple[str, ...]:
    """Return, in lavaan's syntax, the parameters that have no unique estimate."""
    return format_cells(estimate, estimate.layout.first_cells[estimate.is_unidentified])


def format_cells(estimate: FactorEstimate, cells: IntArray) -> tuple[str, ...]:
    layout = estimate.layout
    return tuple(
        layout.format_cell(cell) + format_group_suffix(estimate, layout.group[cell])
        for cell in cells
    )


def format_group_suffix(estimate: FactorEstimate, group: int | np.integer) -> str:
    grouping = estimate.observations.grouping
    return "" if grouping is None else f" ({grouping.levels[group]})"


def _check_identification(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    layout = estimate.layout
    if layout.n_free != estimate.n_params:
        names = find_unidentified_parameters(estimate)
        yield build_identification_warning(layout, layout.n_free, estimate.n_params, names)


def build_identification_warning(
    layout: Layout, free_count: int, identified_count: int, names: tuple[str, ...]
) -> Diagnostic:
    """Report that the parameters `names` of `layout` have no unique estimate."""
    hint = _BIFACTOR_HINT if _has_oblique_general_factor(layout) else ""
    return Diagnostic(
        "under_identified",
        f"The model is under-identified: of its {format_count(free_count, 'free parameter')} the "
        f"data can determine {identified_count}, which is the count used. These have no unique "
        f"estimate: {format_list(names, max_items=12)}. Fit and criteria are those of an "
        f"identified model with the same moments.{hint}",
    )


def _has_oblique_general_factor(layout: Layout) -> bool:
    """Return whether a factor is free to covary with one whose indicators it all shares."""
    indicators = {factor: set(layout.row[cells]) for factor, cells in layout.loading_cells.items()}
    is_free_covariance = (layout.kind == COVARIANCE) & (layout.parameter >= 0)
    pairs = zip(layout.row[is_free_covariance], layout.col[is_free_covariance], strict=True)
    return any(
        indicators[first] < indicators[second] or indicators[second] < indicators[first]
        for first, second in pairs
        if first in indicators and second in indicators
    )


def _check_heywood_cases(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    if names := find_heywood_variables(estimate):
        subject = "variance" if len(names) == 1 else "variances"
        yield Diagnostic(
            "heywood",
            f"Heywood case: the unexplained {subject} of {format_list(names)} ended at zero. On "
            f"that boundary {IRREGULARITY}.",
        )


def _check_local_optimum(solution: Solution) -> Iterator[Diagnostic]:
    if solution.converged and solution.n_best_starts <= min(2, solution.n_starts - 2):
        yield Diagnostic(
            "local_optimum",
            f"Only {solution.n_best_starts} of {solution.n_starts} starts reached the best "
            "maximum, so a better one may exist. Try another seed.",
        )


def check_unobserved_pairs(estimate: FactorEstimate, coverage: BoolArray) -> Iterator[Diagnostic]:
    """Report the pairs that are false in `coverage`, shape (group, variable, variable)."""
    names = estimate.layout.names
    pairs = [
        f"{names[i]} with {names[j]}{format_group_suffix(estimate, group)}"
        for group, i, j in np.argwhere(np.triu(~coverage))
    ]
    yield Diagnostic(
        "unobserved_pairs",
        f"No row has {format_list(pairs, max_items=4, conjunction='or')}. Such covariances count "
        "toward neither the parameters nor the degrees of freedom.",
    )


def _check_centring(observations: Observations) -> Iterator[Diagnostic]:
    z_by_group = [
        np.abs(sample.pairwise_moments[-1, :-1]) * sample.counts**0.5
        for sample in observations.samples
    ]
    indices = np.flatnonzero(np.max(z_by_group, axis=0) > _MAX_MEAN_Z)
    if len(indices):
        names = format_list(observations.names[index] for index in indices)
        yield Diagnostic(
            "not_centred",
            f"The means are fixed at zero, but those of {names} are far from it, so the model "
            "describes their means as covariance.",
        )


def _check_binary_indicators(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    layout, sample = estimate.layout, estimate.observations.samples[0]
    if sample.rows is None:
        return
    # Screen the first rows before sorting whole columns. The 0 that replaces a missing value
    # can be a third distinct value.
    sorted_head = np.sort(sample.rows[:50, :-1], axis=0)
    screened = np.flatnonzero(np.count_nonzero(np.diff(sorted_head, axis=0), axis=0) < 3)
    names = []
    for index in np.intersect1d(screened, layout.row[layout.kind == LOADING]):
        values = sample.rows[:, index]
        if sample.missing is not None:
            values = values[~sample.missing[:, index]]
        if len(np.unique(values)) < 3:
            names.append(layout.observed[index])
    if names:
        yield Diagnostic(
            "two_valued",
            f"There are only two values in {format_list(names)}, which the model treats as normal. "
            "Remove any column that is not an item; binary items understate loadings and can add "
            "spurious factors.",
        )


def _check_scale_dependence(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    """Warn if correlations meet constraints beyond the factors' scales (Cudeck 1989)."""
    layout, observations = estimate.layout, estimate.observations
    if observations.has_rows or not np.allclose(observations.scale**2, 1 - 1 / observations.n):
        return
    if layout.is_present.sum() > layout.n_free + len(layout.scaling_cells):
        yield Diagnostic(
            "correlation_matrix",
            "The data are correlations, so the fixed and equal parameters constrain the "
            "standardised variables. Covariances would give another fit.",
        )


def _check_improper_solution(estimate: FactorEstimate) -> Iterator[Diagnostic]:
    """Warn if S is indefinite, which can happen because only its diagonal is bounded."""
    layout, values = estimate.layout, estimate.structure.compute_cell_values(estimate.theta)
    for group in range(layout.n_groups):
        cells = (layout.kind == COVARIANCE) & (layout.group == group)
        cov = np.zeros((len(layout.names),) * 2)
        cov[layout.row[cells], layout.col[cells]] = values[cells]
        cov[layout.col[cells], layout.row[cells]] = values[cells]
        std = np.sqrt(cov.diagonal() + 1e-8)
        correlations = cov / std / std[:, None] + 1e-6 * np.eye(len(cov))
        if not is_positive_definite(correlations):
            weights = np.abs(np.linalg.eigh(correlations)[1][:, 0])
            dominant_indices = np.flatnonzero(weights > weights.max() / 3)
            names = format_list(layout.names[index] for index in dominant_indices)
            yield Diagnostic(
                "improper",
                f"The estimated correlations among {names}{format_group_suffix(estimate, group)} "
                "are impossible (beyond 1, or not positive definite), so the solution is not a "
                "valid factor model. Two factors may be one.",
            )
