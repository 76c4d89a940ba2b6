"""Fit linear mixed models. Subsets and folds reuse the cross-products of the whole problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import FitError
from whichmodel.core.splits import Split
from whichmodel.families.regression.penalised.coordinates import (
    FactorCoordinates,
    compute_smoothing_hessian,
    orthonormalise_columns,
)
from whichmodel.families.regression.penalised.cross_products import CrossProducts
from whichmodel.families.regression.penalised.descent import minimise_batch
from whichmodel.families.regression.penalised.design import RandomDesign
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.families.regression.penalised.profile import ProfiledLikelihood

_BATCH_ENTRY_COUNT = 2**18
_MIN_FOLD_EIGENVALUE = 1e-11
_EXACT_FIT_TOLERANCE = 1e-14
_MIN_VARIANCE_FRACTION = 1e-12
_TYPICAL_VARIANCE_RATIO = 0.2
_MAX_STEP = 1.0
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class _Batch:
    """What distinguishes the models of a batch.

    Attributes:
        cross_products: Those of each model's rows.
        bases: Orthonormal columns that span each model's fixed effects, in the shared basis.
        is_used: Whether each column of `bases` belongs to the model.
        column_masks: The fixed columns of the problem that each model has.
        case_counts: The number of cases of each model.
        constants: The terms of each log-likelihood that no parameter changes.
    """

    cross_products: CrossProducts
    bases: FloatArray
    is_used: BoolArray
    column_masks: BoolArray
    case_counts: FloatArray
    constants: FloatArray


class LinearSolver:
    """The cross-products of a problem for which `is_linear` is true.

    They are those of an orthonormal basis of the fixed columns and of the least-squares
    residuals, so that neither collinearity nor a large mean costs precision.
    """

    def __init__(self, problem: PenalisedProblem) -> None:
        self.problem, response = problem, problem.response
        self.weights = problem.case_counts * response.weights
        basis, self.to_columns = orthonormalise_columns(problem.fixed, self.weights)
        weighted, outcome = basis * self.weights, response.y - response.offset
        self.triangle, self.projection = weighted @ problem.fixed.T, weighted @ outcome
        residuals = outcome - self.projection @ basis
        if not np.linalg.norm(residuals) > _EXACT_FIT_TOLERANCE * np.linalg.norm(outcome):
            raise FitError("The fixed effects fit the outcome exactly, so its variance is zero.")
        self.coordinates = FactorCoordinates.from_problem(problem, self.weights)
        self.design = RandomDesign.from_problem(
            self.coordinates.whiten_problem(problem), np.vstack([basis, residuals])
        )
        self.cross_products = self.design.compute_cross_products(self.weights)
        constants = np.log(response.weights) / 2 + response.log_jacobian
        self.row_constants = np.broadcast_to(constants, self.weights.shape)

    def fit_subsets(
        self, column_masks: BoolArray, start: PenalisedEstimate | None = None
    ) -> list[PenalisedEstimate]:
        """Fit the model of each row of `column_masks`."""
        return [
            estimate
            for members in self._iterate_batches(len(column_masks))
            for estimate in self._fit_batch(self._select_columns(column_masks[members]), start)
        ]

    def fit_model(self, start: PenalisedEstimate | None) -> PenalisedEstimate:
        """Fit the model with all the fixed columns, and compute its `smoothing_hessian`."""
        batch = self._select_columns(np.ones((1, len(self.problem.fixed)), dtype=bool))
        (estimate,) = self._fit_batch(batch, start, with_hessian=bool(self.problem.blocks))
        variance = self.cross_products.trailing[0, -1, -1] / batch.case_counts[0]
        if not np.exp(2 * estimate.auxiliary[0]) > _MIN_VARIANCE_FRACTION * variance:
            raise FitError(
                "The random effects or smooths fit the outcome exactly, so its variance is zero.",
                hint="If the outcome is constant within groups, model one row for each group.",
            )
        return estimate

    def fit_folds(
        self, splits: Sequence[Split], start: PenalisedEstimate | None
    ) -> list[PenalisedEstimate]:
        """Fit the training cases of each of `splits`."""
        return [
            estimate
            for members in self._iterate_batches(len(splits))
            for estimate in self._fit_batch(self._withhold_cases(splits[members]), start)
        ]

    def _iterate_batches(self, model_count: int) -> Iterator[slice]:
        layout = self.design.layout
        vector_count = layout.width - layout.leading_width + len(self.coordinates.positions[0])
        size = (
            1 if layout.is_sparse else max(_BATCH_ENTRY_COUNT // (layout.width * vector_count), 1)
        )
        return (slice(start, start + size) for start in range(0, model_count, size))

    def _select_columns(self, column_masks: BoolArray) -> _Batch:
        rank, case_counts = len(self.triangle), self.problem.case_counts
        column_masks_in_span = column_masks & self.to_columns.any(axis=1)
        order = np.argsort(~column_masks_in_span, axis=1, kind="stable")[:, :rank]
        bases, triangles = np.linalg.qr(self.triangle.T[order].mT)
        is_used = np.arange(rank) < column_masks_in_span.sum(axis=1, keepdims=True)
        constants = np.full(len(column_masks), self.row_constants @ case_counts)
        if self.problem.restricted:
            pivots = np.abs(triangles.diagonal(axis1=1, axis2=2))
            constants -= (np.log(pivots) * is_used).sum(axis=1)
        totals = np.full(len(column_masks), case_counts.sum())
        return _Batch(self.cross_products, bases, is_used, column_masks, totals, constants)

    def _withhold_cases(self, splits: Sequence[Split]) -> _Batch:
        problem, rank = self.problem, len(self.triangle)
        whole = self._select_columns(np.ones((1, len(problem.fixed)), dtype=bool))
        parts, totals = [], np.empty((2, len(splits)))
        for index, split in enumerate(splits):
            rows, counts = split.withheld, problem.case_counts[split.withheld]
            if split.withheld_cases is not None:
                rows, counts = split.withheld_cases.rows, split.withheld_cases.frequencies * 1.0
            weights = self.weights[rows] * counts / problem.case_counts[rows]
            parts.append(self.design.take_rows(rows).compute_cross_products(weights))
            totals[:, index] = counts.sum(), self.row_constants[rows] @ counts
        cross_products = self.cross_products.subtract_each(parts)
        fixed = slice(-1 - rank, -1)
        eigenvalues, bases = np.linalg.eigh(cross_products.trailing[:, fixed, fixed])
        return _Batch(
            cross_products,
            bases,
            eigenvalues > _MIN_FOLD_EIGENVALUE,
            whole.column_masks.repeat(len(splits), axis=0),
            whole.case_counts - totals[0],
            whole.constants - totals[1],
        )

    def _build_likelihood(self, batch: _Batch) -> ProfiledLikelihood:
        rank, restricted = len(self.triangle), self.problem.restricted
        bases = batch.bases * batch.is_used[:, None]
        unused = batch.bases - bases
        combinations = np.zeros((len(bases), rank + 1, rank + 1))
        combinations[:, :rank, :rank], combinations[:, rank, rank] = bases, 1.0
        combinations[:, :rank, rank] = np.matvec(unused, self.projection @ unused)
        return ProfiledLikelihood(
            self.design.layout,
            self.coordinates,
            batch.cross_products,
            combinations,
            batch.is_used,
            batch.case_counts - restricted * batch.is_used.sum(axis=1),
            restricted,
        )

    def _fit_batch(
        self, batch: _Batch, start: PenalisedEstimate | None, with_hessian: bool = False
    ) -> list[PenalisedEstimate]:
        likelihood = self._build_likelihood(batch)
        relative = None if start is None else start.factor / np.exp(start.auxiliary[0])
        initial = self.coordinates.compute_start(
            relative, _TYPICAL_VARIANCE_RATIO * batch.case_counts[0]
        )
        minimum = minimise_batch(
            likelihood.evaluate_coordinates,
            np.tile(initial, (len(batch.bases), 1)),
            np.full(len(initial), _MAX_STEP),
        )
        estimates = self._build_estimates(batch, likelihood, minimum.parameters, minimum.converged)
        if with_hessian:
            hessian = self._compute_smoothing_hessian(batch, minimum.parameters[0])
            return [replace(estimates[0], smoothing_hessian=hessian)]
        return estimates

    def _compute_smoothing_hessian(self, batch: _Batch, coordinates: FloatArray) -> FloatArray:
        points = np.vstack([coordinates, coordinates + _DIFFERENCE_STEP * np.eye(len(coordinates))])
        gradients = np.empty(points.shape)
        for members in self._iterate_batches(len(points)):
            masks = batch.column_masks.repeat(len(points[members]), axis=0)
            likelihood = self._build_likelihood(self._select_columns(masks))
            gradients[members] = likelihood.evaluate_coordinates(points[members]).gradients
        differences = (gradients[1:] - gradients[0]) / (2 * _DIFFERENCE_STEP)
        block_coordinates = coordinates[-len(self.problem.blocks) :]
        return compute_smoothing_hessian(differences + differences.T, block_coordinates)

    def _build_estimates(
        self,
        batch: _Batch,
        likelihood: ProfiledLikelihood,
        coordinates: FloatArray,
        converged: BoolArray,
    ) -> list[PenalisedEstimate]:
        layout, grouping_count = self.design.layout, len(self.problem.groupings)
        factors = self.coordinates.round_factors(coordinates)
        system = likelihood.factorise_system(factors)
        logliks = batch.constants - likelihood.compute_losses(system)
        deviations = np.sqrt(likelihood.compute_variances(system))[:, None, None]
        solution = -system.scaling.multiply_vectors(likelihood.solve_residuals(system))[:, 0]
        fixed = (solution[:, layout.penalised_width : -1] + self.projection) @ self.to_columns.T
        modes = self.coordinates.restore_coefficients(layout, solution)
        # The covariance of the last columns depends only on the last rows of the whitener.
        first = layout.grouped_width - layout.leading_width
        roots = system.scaling.multiply_vectors(system.whitener[:, first:-1])[..., first:-1]
        roots = self.coordinates.restore_dense_columns(layout, roots, self.to_columns) * deviations
        covariances = roots.mT @ roots
        factors = self.coordinates.restore_factors(factors) * deviations
        auxiliary = np.log(deviations[:, 0])
        is_block = np.ones((len(fixed), layout.penalised_width - layout.grouped_width), dtype=bool)
        masks = np.hstack([batch.column_masks, is_block])
        return [
            PenalisedEstimate(
                loglik,
                fixed[index, batch.column_masks[index]],
                auxiliary[index],
                factors[index],
                self.problem.term_sizes,
                tuple(values[index] for values in modes[:grouping_count]),
                tuple(values[index, :, 0] for values in modes[grouping_count:]),
                covariances[index, masks[index]][:, masks[index]],
                bool(converged[index]),
            )
            for index, loglik in enumerate(logliks.tolist())
        ]
