"""Warnings about an ordinal model's estimate and its data."""

from collections.abc import Iterator

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.families.factor.inference import diagnostics as shared
from whichmodel.families.factor.ordinal.estimation import OrdinalEstimate, identify_structure
from whichmodel.families.factor.ordinal.item_parameters import MIN_UNIQUENESS, ItemPoint

_MAX_ITEM_MARGIN = 0.01
_MAX_FACTOR_MARGIN = 2e-3
_MAX_MONTE_CARLO_ERROR = 0.25
"""For 1,000 rows, and in proportion to the square root of more."""


def collect_diagnostics(estimate: OrdinalEstimate, loglik_mcse: float) -> Iterator[Diagnostic]:
    """Yield the warnings that apply to exploratory and confirmatory models alike."""
    responses = estimate.sample.responses
    if not estimate.converged:
        yield shared.NOT_CONVERGED
    if names := find_heywood_variables(estimate):
        has_items = any(
            (point.items.uniqueness_margins < _MAX_ITEM_MARGIN).any() for point in estimate.points
        )
        slope_note = f" An item's slope then diverges, so it is left {MIN_UNIQUENESS:.0%}."
        yield Diagnostic(
            "heywood",
            f"Heywood case: {format_list(names)} {'has' if len(names) == 1 else 'have'} no "
            f"unexplained variance.{slope_note if has_items else ''} On that boundary "
            f"{shared.IRREGULARITY}.",
        )
    yield from _check_collinear_factors(estimate)
    yield from _check_empty_categories(estimate)
    yield from _check_unobserved_pairs(estimate)
    if loglik_mcse > _MAX_MONTE_CARLO_ERROR * max(len(responses.codes) / 1000, 1) ** 0.5:
        yield Diagnostic(
            "monte_carlo_error",
            f"The log-likelihood has a Monte Carlo error of {loglik_mcse:.2f}, since the factors "
            "are many or some slopes are steep. Scores within that error count as tied.",
        )


def find_heywood_variables(estimate: OrdinalEstimate) -> tuple[str, ...]:
    """Return the items and factors whose unexplained variance ended on its bound."""
    layout, names = estimate.structure.layout, []
    for group, point in enumerate(estimate.points):
        items = np.flatnonzero(point.items.uniqueness_margins < _MAX_ITEM_MARGIN)
        directions = np.abs(_find_boundary_directions(point))
        factors = np.flatnonzero((directions > 0.99).any(axis=1))
        suffix = shared.format_group_suffix(estimate.normal, group)
        names += [layout.observed[item] + suffix for item in items]
        names += [layout.latent[factor] + suffix for factor in factors]
    return tuple(names)


def find_unidentified_parameters(estimate: OrdinalEstimate) -> tuple[str, ...]:
    """Return, in lavaan's syntax, the written parameters that have no unique estimate."""
    layout = estimate.written.layout
    is_unidentified = identify_structure(estimate.written, estimate.sample.is_observed).unidentified
    return shared.format_cells(
        estimate.normal, layout.first_cells[is_unidentified[: layout.n_free]]
    )


def has_boundary_factors(point: ItemPoint) -> bool:
    """Return whether the factors' covariance is singular, other than by fixed values."""
    return bool(_find_boundary_directions(point).size)


def _find_boundary_directions(point: ItemPoint) -> FloatArray:
    """Return the factor combinations whose free variance is zero, shape (factor, direction)."""
    eigenvalues, vectors = np.linalg.eigh(point.items.factor_margins)
    vectors = vectors[:, eigenvalues < _MAX_FACTOR_MARGIN]
    changes = (point.derivatives.factor_margins @ vectors * vectors).sum(axis=1)
    return vectors[:, np.abs(changes).max(axis=0, initial=0) > 1e-4]


def _check_collinear_factors(estimate: OrdinalEstimate) -> Iterator[Diagnostic]:
    for group, point in enumerate(estimate.points):
        weights = np.abs(_find_boundary_directions(point))
        if (weights := weights[:, weights.max(axis=0, initial=0) <= 0.99]).size:
            indices = np.flatnonzero(weights.max(axis=1) > weights.max() / 3)
            names = format_list(estimate.structure.layout.latent[index] for index in indices)
            yield Diagnostic(
                "improper",
                f"The factors {names}{shared.format_group_suffix(estimate.normal, group)} are "
                "perfectly correlated or linearly dependent, so the model has a factor too many. "
                f"On that boundary {shared.IRREGULARITY}.",
            )


def _check_empty_categories(estimate: OrdinalEstimate) -> Iterator[Diagnostic]:
    responses = estimate.sample.responses
    cells = [
        f"{responses.names[item]} = {responses.categories[item][category]:g}"
        + responses.format_group_location(group)
        for group, item, category in responses.empty_categories.tolist()
    ]
    if cells:
        yield Diagnostic(
            "empty_category",
            f"No row has {format_list(cells, max_items=4, conjunction='or')}. The category is "
            "kept, and its threshold still counts as a parameter. Unless the groups share their "
            "thresholds, its probability in that group is nearly zero.",
        )


def _check_unobserved_pairs(estimate: OrdinalEstimate) -> Iterator[Diagnostic]:
    if not (is_observed := estimate.sample.is_observed).all():
        p = estimate.structure.layout.p
        coverage = np.ones((len(is_observed), p, p), dtype=bool)
        coverage[:, *np.triu_indices(p, 1)] = is_observed
        yield from shared.check_unobserved_pairs(estimate.normal, coverage)
