"""The tables, charts and methods text of factor models and of parallel analysis."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.priors import Prior
from whichmodel.core.showing.findings import Finding
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference import misfit, parameters
from whichmodel.families.factor.inference.rotation import Rotation
from whichmodel.families.factor.specification.layout import (
    COVARIANCE,
    INTERCEPT,
    LOADING,
    REGRESSION,
    Layout,
)
from whichmodel.report.document import Chart, MethodSentence

type ModelKind = Literal["exploratory factor", "confirmatory", "saturated"]

_MAX_REPORTED_ESTIMATES = 600
"""A longer table of estimates is omitted from reports. `estimates()` still returns it."""
_REPORTED_MISFIT_ROWS = 10
_PRIOR_DESCRIPTIONS = {
    "loadings": "normal with standard deviation {:g} for standardised loadings",
    "regressions": "normal with standard deviation {:g} for standardised regressions",
    "means": "normal with standard deviation {:g} for standardised intercepts",
    "variances": "scaled inverse chi-square with {:g} df for variances (the scale of each being "
    "what the other variables leave unexplained)",
    "correlations": "Beta({0:g}, {0:g}) on (-1, 1) for correlations",
}
_PRIOR_SETTING_BY_KIND = {
    LOADING: "loadings",
    REGRESSION: "regressions",
    COVARIANCE: "correlations",
}


@dataclass(frozen=True, eq=False)
class StandardisedSolution:
    """A factor solution in which every variable has unit variance.

    With groups, each table has the group as the first level of its index.

    Attributes:
        loadings: A row per indicator and a column per factor; NaN where fixed at zero.
        factor_correlations: A row and a column per factor.
        uniquenesses: The proportion of each observed variable's variance that is unexplained.
    """

    loadings: pd.DataFrame
    factor_correlations: pd.DataFrame
    uniquenesses: pd.Series


@dataclass(frozen=True, eq=False)
class ParallelAnalysis(Finding):
    """The result of `parallel_analysis`.

    Attributes:
        n_factors: The number of leading eigenvalues that exceed their reference value.
    """

    n_factors: int = 0

    @property
    def eigenvalues(self) -> pd.DataFrame:
        """Every eigenvalue in descending order, in the columns `observed` and `reference`."""
        return self.charts[0].table

    def __repr__(self) -> str:
        return f"{self.table}\n{' '.join(self.sentences)}"


class ReportedFit(Protocol):
    """What `build_report_tables` reads from a fit."""

    @property
    def standardised(self) -> StandardisedSolution: ...

    def compute_indices_by_estimator(self) -> Mapping[str, Mapping[str, float]]: ...

    def estimates(self) -> pd.DataFrame: ...

    def modification_indices(self) -> pd.DataFrame: ...

    def residual_correlations(self) -> pd.DataFrame: ...


def build_report_tables(
    fit: ReportedFit, estimate: FactorEstimate, rotation_name: str | None
) -> dict[str, pd.DataFrame]:
    """Return the tables of `fit` by title. `estimate` describes its continuous variables."""
    layout, solution, tables = estimate.layout, estimate.solution, {}
    if indices_by_estimator := fit.compute_indices_by_estimator():
        estimators = pd.Index(list(indices_by_estimator), name="estimator")
        rows = list(indices_by_estimator.values())
        tables["Fit indices (90% interval for RMSEA)"] = pd.DataFrame(rows, estimators)
    if layout.latent:
        tables |= build_solution_tables(fit.standardised, rotation_name)
    if not rotation_name and layout.n_free <= _MAX_REPORTED_ESTIMATES:
        tables["Estimates"] = fit.estimates()
        if layout.latent:
            tables["Identification"] = _build_identification_table(layout)
        if any(indices["df"] for indices in indices_by_estimator.values()):
            with suppress(UnavailableError):
                tables |= build_misfit_tables(
                    fit.modification_indices(), fit.residual_correlations()
                )
    if solution.n_starts > 1:
        counts = {"starts": solution.n_starts, "reached the best": solution.n_best_starts}
        tables["Restarts"] = pd.DataFrame({"count": counts})
    return tables


def build_solution_tables(
    standardised: StandardisedSolution, rotation_name: str | None
) -> dict[str, pd.DataFrame]:
    """Return the loadings, and the factor correlations unless all are zero, by title."""
    correlations = standardised.factor_correlations
    suffix = f" ({rotation_name})" if rotation_name and len(correlations) > 1 else ""
    loadings = standardised.loadings.assign(uniqueness=standardised.uniquenesses)
    tables = {f"Standardised loadings{suffix}": loadings}
    if (correlations.abs() > 1e-9).to_numpy().sum() > len(correlations):
        tables["Factor correlations"] = correlations
    return tables


def build_parameter_table(estimate: FactorEstimate, cov: FloatArray) -> pd.DataFrame:
    """Return the raw and standardised estimate of each nonzero cell and each definition."""
    layout = estimate.layout
    cells = np.flatnonzero(layout.is_present)
    # As in lavaan: loadings, regressions, covariances, variances, intercepts.
    kind_order = np.array([0, 1, 3, 2])[layout.kind[cells]]
    cells = cells[np.lexsort((layout.is_variance[cells], kind_order, layout.group[cells]))]
    raw, standardised = parameters.estimate_cells(estimate, cells, cov)
    columns = build_wald_columns(raw) | {
        "standardised": standardised.values,
        "standardised_se": standardised.standard_errors,
    }
    definitions = layout.definitions.statements
    names = [*map(layout.format_cell, cells), *definitions]
    groups = np.append(layout.group[cells], np.full(len(definitions), -1))
    return pd.DataFrame(columns, _build_index(estimate, groups, names, "parameter"))


def build_modification_table(
    estimate: FactorEstimate, compute_scores: Callable[[Layout], misfit.CellScores]
) -> pd.DataFrame:
    """Return the modification indices, in descending order."""
    indices = misfit.compute_modification_indices(estimate, compute_scores)
    names = list(map(indices.cells.format_cell, range(len(indices.statistics))))
    columns = {
        "mi": indices.statistics,
        "epc": indices.changes,
        "standardised_epc": indices.standardised_changes,
    }
    return pd.DataFrame(columns, _build_index(estimate, indices.cells.group, names, "parameter"))


def build_correlation_table(estimate: FactorEstimate, matrices: FloatArray) -> pd.DataFrame:
    """Stack each group's matrix over the observed variables."""
    names = list(estimate.layout.observed)
    index = build_stacked_index(estimate, names, "variable")
    return pd.DataFrame(np.concatenate(matrices), index, names)


def build_misfit_tables(indices: pd.DataFrame, residuals: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the largest of the modification `indices` and of the `residuals`, by title."""
    n_rows, p = residuals.shape
    is_upper = np.arange(n_rows)[:, None] % p < np.arange(p)
    pairs = pd.Series(residuals.where(is_upper).rename_axis(columns="with").stack()).dropna()
    largest = pairs.sort_values(key=np.abs, ascending=False).to_frame("residual")
    return {
        "Largest modification indices": indices.head(_REPORTED_MISFIT_ROWS),
        "Largest residual correlations": largest.head(_REPORTED_MISFIT_ROWS),
    }


def build_rotated_table(
    estimate: FactorEstimate, rotation: Rotation, cov: FloatArray
) -> pd.DataFrame:
    """Return an exploratory model's standardised and rotated estimates."""
    variables, factors = estimate.layout.observed, estimate.layout.latent
    pairs = zip(*parameters.get_correlated_pairs(rotation, len(factors)), strict=True)
    names = [f"{factor} =~ {variable}" for factor in factors for variable in variables]
    names += [f"{factors[i]} ~~ {factors[j]}" for i, j in pairs]
    names += [f"{variable} ~~ {variable}" for variable in variables]
    rotated = parameters.estimate_rotated_parameters(estimate, rotation, cov)
    return pd.DataFrame(build_wald_columns(rotated), pd.Index(names, name="parameter"))


def build_standardised_solution(estimate: FactorEstimate) -> StandardisedSolution:
    """Standardise a model whose factors are identified by its syntax."""
    layout, p, n_groups = estimate.layout, estimate.layout.p, estimate.layout.n_groups
    values = parameters.standardise_cells(estimate.structure, estimate.theta)

    def build_factor_table(matrices: FloatArray, rows: IntArray, title: str) -> pd.DataFrame:
        index = build_stacked_index(estimate, [layout.names[row] for row in rows], title)
        return pd.DataFrame(np.concatenate(matrices[:, rows, p + 1 :]), index, list(layout.latent))

    cells, m = (layout.kind == LOADING) & layout.is_present, len(layout.names)
    loadings = np.full((n_groups, m, m), np.nan)
    loadings[layout.group[cells], layout.row[cells], layout.col[cells]] = values[cells]
    correlations = parameters.compute_joint_correlations(estimate)
    variances = np.flatnonzero(layout.is_variance & (layout.row < p))
    variances = variances[np.lexsort((layout.row[variances], layout.group[variances]))]
    variable_names = list(layout.observed) * n_groups
    variable_index = _build_index(estimate, layout.group[variances], variable_names, "variable")
    return StandardisedSolution(
        build_factor_table(loadings, np.unique(layout.row[cells]), "variable"),
        build_factor_table(correlations, np.arange(p + 1, m), "factor"),
        pd.Series(values[variances], variable_index, name="uniqueness"),
    )


def build_rotated_solution(estimate: FactorEstimate, rotation: Rotation) -> StandardisedSolution:
    """Standardise and rotate an exploratory model."""
    layout = estimate.layout
    loadings, uniquenesses = parameters.standardise_exploratory(layout, estimate.theta)
    matrix = rotation.find_optimal_matrix(loadings) if loadings.size else np.eye(0)
    variables, factors = pd.Index(layout.observed, name="variable"), list(layout.latent)
    return StandardisedSolution(
        pd.DataFrame(rotation.rotate_loadings(loadings, matrix), variables, factors),
        pd.DataFrame(matrix.T @ matrix, pd.Index(factors, name="factor"), factors),
        pd.Series(uniquenesses, variables, name="uniqueness"),
    )


def build_stacked_index(estimate: FactorEstimate, names: list[str], title: str) -> pd.Index:
    """Return an index that repeats `names` for each group."""
    n_groups = estimate.layout.n_groups
    groups = np.repeat(np.arange(n_groups), len(names))
    return _build_index(estimate, groups, names * n_groups, title)


def _build_index(
    estimate: FactorEstimate, groups: IntArray, names: list[str], title: str
) -> pd.Index:
    """Return an index of `names`, under a level for `groups` if the model has a group column.

    The group -1 stands for none, and has an empty label.
    """
    grouping = estimate.observations.grouping
    if grouping is None:
        return pd.Index(names, name=title)
    levels = [(*grouping.levels, "")[group] for group in groups]
    return pd.MultiIndex.from_arrays([levels, names], names=[grouping.column, title])


def build_wald_columns(estimates: parameters.ParameterEstimates) -> dict[str, FloatArray]:
    from scipy.special import ndtr

    values, se = estimates.values, estimates.standard_errors
    return {"estimate": values, "se": se, "z": values / se, "p": 2 * ndtr(-abs(values / se))}


def _build_identification_table(layout: Layout) -> pd.DataFrame:
    """Return the constraint that sets each factor's scale."""
    constraints = {}
    for factor in layout.factor_indices:
        if (cell := layout.scaling_cells.get(factor)) is None:
            constraint = "no loading or variance is fixed"
        elif layout.is_variance[cell]:
            constraint = f"variance fixed at {layout.value[cell]:g}"
        else:
            marker = layout.names[layout.row[cell]]
            constraint = f"loading of {marker} fixed at {layout.value[cell]:g}"
        constraints[layout.names[factor]] = constraint
    return pd.DataFrame({"scale": constraints}).rename_axis("factor")


def count_parameters_by_kind(estimate: FactorEstimate, is_rotated: bool) -> dict[str, int]:
    """Split `estimate.n_params` by kind. Rotations and unidentified parameters count negatively."""
    layout, cells = estimate.layout, estimate.layout.first_cells
    kind, is_variance = layout.kind[cells], layout.is_variance[cells]
    is_covariance = (kind == COVARIANCE) & ~is_variance
    is_between_factors = np.minimum(layout.row, layout.col)[cells] > layout.p
    is_factor_row = layout.row[cells] > layout.p
    has_paths = (layout.is_present & (layout.kind < INTERCEPT)).any()
    prefix = "residual " if has_paths else ""
    masks = {
        "loadings": kind == LOADING,
        "regressions": kind == REGRESSION,
        f"{prefix}variances": is_variance & ~is_between_factors,
        f"{prefix}covariances": is_covariance & ~is_between_factors,
        "factor variances": is_variance & is_between_factors,
        "factor covariances": is_covariance & is_between_factors,
        "intercepts" if has_paths else "means": (kind == INTERCEPT) & ~is_factor_row,
        "factor means": (kind == INTERCEPT) & is_factor_row,
    }
    counts = {name: int(mask.sum()) for name, mask in masks.items()}
    m = len(layout.latent) if is_rotated else 0
    counts["rotations"] = -(m * (m - 1) // 2)
    counts["not identified"] = estimate.n_params - sum(counts.values())
    return {name: count for name, count in counts.items() if count}


def build_loading_charts(estimate: FactorEstimate, loadings: pd.DataFrame) -> list[Chart]:
    """Return a chart of the standardised `loadings` for each group."""
    if loadings.empty:
        return []
    if (grouping := estimate.observations.grouping) is None:
        return [Chart("loadings", "Standardised loadings", loadings)]
    return [
        Chart("loadings", f"Standardised loadings, {level}", loadings.loc[level])
        for level in grouping.levels
    ]


def describe_estimation(
    estimate: FactorEstimate, rotation_name: str | None
) -> list[MethodSentence]:
    """Return the methods text of a maximum-likelihood fit."""
    qualifier = "full-information " if estimate.observations.has_missing else ""
    sentences = [
        f"Factor models were fitted by {qualifier}maximum likelihood under multivariate "
        "normality, with variances bounded at zero.",
        "Their parameters were counted as the rank of the Jacobian of the implied moments.",
    ]
    if estimate.solution.n_starts > 1:
        sentences.append("Where several maxima could exist, the best of seeded restarts was kept.")
    return [*map(MethodSentence, sentences), *describe_rotation(estimate.layout, rotation_name)]


def describe_rotation(layout: Layout, rotation_name: str | None) -> list[MethodSentence]:
    """Return a sentence if the reported loadings were rotated."""
    if rotation_name in (None, "none") or len(layout.latent) < 2:
        return []
    return [MethodSentence(f"Exploratory loadings were rotated by {rotation_name}.")]


def describe_posterior(
    kind: ModelKind, layout: Layout, settings: Prior, sampler_description: str
) -> list[MethodSentence]:
    """Return the methods text of a posterior. `sampler_description` completes "were drawn by"."""

    def describe_prior(name: str) -> str:
        return _PRIOR_DESCRIPTIONS[name].format(settings[name])

    if kind == "saturated":
        priors = [f"inverse Wishart, with margins that are {describe_prior('variances')}"]
    else:
        names = ["loadings"]
        if kind == "confirmatory":
            free_kinds = layout.kind[(layout.parameter >= 0) & ~layout.is_variance]
            names = [name for key, name in _PRIOR_SETTING_BY_KIND.items() if key in free_kinds]
        priors = [describe_prior(name) for name in (*names, "variances")]
    if layout.has_means:
        priors.append(describe_prior("means"))
    return [
        MethodSentence(
            f"Posteriors of {kind} models were drawn by {sampler_description}. The priors were "
            f"{format_list(priors)}."
        )
    ]


def build_parallel_analysis(
    observed: FloatArray,
    reference: FloatArray,
    n_factors: int,
    n_draws: int,
    is_pairwise: bool,
    is_polychoric: bool = False,
) -> ParallelAnalysis:
    """Present the `observed` eigenvalues beside the `reference` ones from `n_draws` of noise."""
    index = pd.RangeIndex(1, len(observed) + 1, name="eigenvalue")
    table = pd.DataFrame({"observed": observed, "reference": reference}, index)
    caption = "A factor is kept while its eigenvalue lies above the 95th percentile under noise."
    noise = "independently permuted items" if is_polychoric else "independent normal variables"
    method = MethodSentence(
        "Parallel analysis (Horn 1965) compared the eigenvalues of the "
        f"{'pairwise ' if is_pairwise else ''}{'polychoric ' if is_polychoric else ''}correlation "
        f"matrix with the 95th percentiles of those from {n_draws:,} samples of {noise}.",
        ("horn1965",),
    )
    return ParallelAnalysis(
        title="Parallel analysis",
        sentences=[f"Parallel analysis suggests {format_count(n_factors, 'factor')}."],
        table=table[: n_factors + 2],
        charts=[Chart("scree", "Scree plot", table, caption)],
        methods=[method],
        n_factors=n_factors,
    )
