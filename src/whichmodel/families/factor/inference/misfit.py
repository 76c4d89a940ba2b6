"""Where a model misfits: score tests of its constraints, and residual correlations.

A modification index is the score statistic of one fixed parameter (Sörbom 1989). As in lavaan, it
uses expected information, and is not scaled for non-normal data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, combinations, permutations, product

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference.diagnostics import NO_SATURATED_FIT
from whichmodel.families.factor.inference.parameters import (
    compute_standardising_factors,
    invert_information,
)
from whichmodel.families.factor.specification.layout import COVARIANCE, LOADING, REGRESSION, Layout

_BATCH_SIZE = 1000
MIN_INFORMATION_SHARE = 1e-7
"""If the free parameters leave less of a cell's information, freeing it changes nothing."""


@dataclass(frozen=True, eq=False)
class CellScores:
    """Derivatives of the log-likelihood for a change in each of some cells, in any units.

    Attributes:
        gradient: Shape (cell,).
        information: The information that remains when the free parameters are re-estimated,
            shape (cell, cell).
        total_information: The information of each cell with the free parameters held fixed.
        standardising_factors: The factor that converts each change to the standardised scale.
    """

    gradient: FloatArray
    information: FloatArray
    total_information: FloatArray
    standardising_factors: FloatArray

    def compute_test(self, indices: IntArray) -> tuple[float, int, FloatArray]:
        """Return the score statistic, df and standardised changes for freeing cells `indices`."""
        scales = np.sqrt(self.total_information[indices]) + 1e-150
        shares = self.information[np.ix_(indices, indices)] / scales / scales[:, None]
        values, vectors = np.linalg.eigh(shares)
        is_identified = values > MIN_INFORMATION_SHARE
        values, vectors = values[is_identified], vectors[:, is_identified] / scales[:, None]
        changes = (vectors / values) @ (self.gradient[indices] @ vectors)
        statistic = float(self.gradient[indices] @ changes)
        return statistic, len(values), changes * self.standardising_factors[indices]


@dataclass(frozen=True, eq=False)
class ModificationIndices:
    """The score statistic of each of `cells`, and its expected change if it alone were freed."""

    cells: Layout
    statistics: FloatArray
    changes: FloatArray
    standardised_changes: FloatArray


def compute_cell_scores(estimate: FactorEstimate, cells: Layout) -> CellScores:
    """Differentiate for `cells`, which need not be in the model, in the units of its structure."""
    if not estimate.solution.converged:
        raise UnavailableError("Score tests need a maximum, but the fit did not converge.")
    point = estimate.evaluate_deviance(estimate.theta)
    gradient, information = point.differentiate_cells(cells)
    identified, k = estimate.identified_indices, len(estimate.theta)
    interior = identified[(estimate.theta > estimate.layout.lower_bounds)[identified]]
    inverse = invert_information(information[np.ix_(interior, interior)])
    if np.isnan(inverse).any():
        raise UnavailableError(
            "There are no score tests, because the information is singular at this estimate."
        )
    cross, own = information[k:, interior], information[k:, k:]
    factors = compute_standardising_factors(estimate.structure, estimate.theta, cells)
    return CellScores(gradient, own - cross @ inverse @ cross.T, own.diagonal(), factors)


def compute_modification_indices(
    estimate: FactorEstimate, compute_scores: Callable[[Layout], CellScores]
) -> ModificationIndices:
    """Test each fixed or absent parameter that would be identified, in descending order."""
    cells, parts = _list_candidate_cells(estimate.layout), [np.empty((4, 0))]
    for batch in batched(range(len(cells.kind)), _BATCH_SIZE, strict=False):
        scores = compute_scores(cells.take_cells(np.array(batch)))
        information = scores.information.diagonal()
        is_identified = information > MIN_INFORMATION_SHARE * scores.total_information
        columns = (batch, scores.gradient, information, scores.standardising_factors)
        parts.append(np.array(columns)[:, is_identified])
    table = np.concatenate(parts, axis=1)
    indices, gradient, information, factors = table[:, np.argsort(-(table[1] ** 2) / table[2])]
    cells, changes = cells.take_cells(indices.astype(int)), gradient / information
    statistics = gradient**2 / information
    units = estimate.structure.variable_units
    cell_units = cells.compute_cell_units(units[cells.row], units[cells.col])
    return ModificationIndices(cells, statistics, changes * cell_units, changes * factors)


def compute_residual_correlations(estimate: FactorEstimate) -> FloatArray:
    """Return observed minus implied correlations (Bollen 1989), shape (group, variable, variable).

    With missing values the observed ones are the saturated model's. A pair in no row is NaN.
    """
    observations = estimate.observations
    if not observations.has_saturated_fit:
        raise UnavailableError(NO_SATURATED_FIT.message)
    groups = zip(observations.saturated_estimates, estimate.implied, strict=True)
    cov = np.array([[split_moments(item.moments)[1] for item in group] for group in groups])
    variances = cov.diagonal(axis1=2, axis2=3)
    correlations = cov / np.sqrt(variances[..., None] * variances[..., None, :])
    is_observed = True if observations.coverage is None else observations.coverage[:, :-1, :-1]
    return np.where(is_observed, correlations[:, 0] - correlations[:, 1], np.nan)


def _list_candidate_cells(layout: Layout) -> Layout:
    """Return the fixed cells, and the absent ones of lavaan's list that end at no predictor."""
    is_loading, is_regression = layout.kind == LOADING, layout.kind == REGRESSION
    predictors = {layout.names.index(name) for name in layout.predictors}
    indicators = np.unique(layout.row[is_loading & (layout.row < layout.p)]).tolist()
    structural = np.union1d(layout.row[is_regression], layout.col[is_regression]).tolist()
    responses = [index for index in range(layout.p) if index not in predictors]
    pairs_by_kind = {
        LOADING: product(indicators, layout.factor_indices),
        REGRESSION: (pair for pair in permutations(structural, 2) if pair[0] not in predictors),
        COVARIANCE: (*combinations(responses, 2), *combinations(layout.factor_indices, 2)),
    }

    def get_position(kind: int, row: int, col: int) -> tuple[bool, int, int]:
        return (True, min(row, col), max(row, col)) if kind == COVARIANCE else (False, row, col)

    records = np.array([layout.group, layout.kind, layout.row, layout.col]).T
    positions = {get_position(*cell) for _, *cell in records.tolist()}
    absent = {
        get_position(kind, *pair): (kind, *pair)
        for kind, pairs in reversed(pairs_by_kind.items())
        for pair in pairs
    }
    added = [
        (group, *cell)
        for group in range(layout.n_groups)
        for position, cell in absent.items()
        if position not in positions
    ]
    group, kind, row, col = np.array([*records[layout.parameter < 0], *added], int).reshape(-1, 4).T
    parameter, value = np.full(len(kind), -1), np.zeros(len(kind))
    return replace(
        layout, group=group, kind=kind, row=row, col=col, parameter=parameter, value=value
    )
