"""The likelihood of a regression with ARIMA errors, with coefficients and variance profiled out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.families.time_series.arima.polynomials import ArmaPoints
from whichmodel.families.time_series.series import Series
from whichmodel.numerics.batched_bfgs import BatchObjective

_MAX_GAP_COLUMNS = 40
"""With more gaps than this, the Kalman filter is faster than a regressor for each."""
_MAX_MA_CHANGE = 0.1
_WHITE_NOISE = ArmaPoints(np.zeros((1, 0)), np.zeros((1, 4), dtype=np.intp), 1)
_SCALAR_RESULTS = 4
"""The columns of the results of `filter_columns` that precede the products."""


@dataclass(frozen=True)
class Differencing:
    """The numbers of ordinary and seasonal differences, and whether their mean is estimated."""

    order: int
    seasonal_order: int
    period: int
    constant: bool

    @cached_property
    def lags(self) -> tuple[int, ...]:
        return (1,) * self.order + (self.period,) * self.seasonal_order

    @property
    def prefix_length(self) -> int:
        return self.order + self.period * self.seasonal_order

    @cached_property
    def polynomial(self) -> FloatArray:
        polynomial = np.ones(1)
        for lag in self.lags:
            polynomial = np.pad(polynomial, (0, lag)) - np.pad(polynomial, (lag, 0))
        return polynomial

    def difference_columns(self, columns: FloatArray) -> FloatArray:
        for lag in self.lags:
            columns = columns[:, lag:] - columns[:, :-lag]
        return columns

    def build_regressors(self, regressors: FloatArray) -> FloatArray:
        """Return `regressors`, after the trend whose differences are 1 if there is a constant."""
        if not self.constant:
            return regressors
        trend, steps = np.ones(regressors.shape[1]), np.arange(regressors.shape[1])
        for order, lag in enumerate(self.lags, start=1):
            trend *= steps / (order * lag)
        return np.vstack([trend, regressors])

    def whiten_columns(self, batch: ArmaPoints, columns: FloatArray) -> FloatArray:
        """Return each column's innovations and then their variance, shape (point, row, step).

        The first of `columns` is NaN at a gap. The result is NaN there and in the prefix.
        """
        from whichmodel.families.time_series.arima.kernels import LANES

        results = np.full((len(batch.points), len(columns) + 1, columns.shape[1]), np.nan)
        if (is_gap := np.isnan(columns[0])).any():
            from whichmodel.families.time_series.arima.kalman import StateSpace

            for index, result in enumerate(results):
                state_space = StateSpace(batch.get_expansion(index), self.polynomial)
                result[:] = state_space.predict_columns(columns)
                result[:-1], result[:, is_gap] = columns - result[:-1], np.nan
        elif columns.shape[1] > self.prefix_length:
            differences = np.ascontiguousarray(self.difference_columns(columns).T)
            filter_ = _Filter(len(columns), int(batch.sizes.max()), len(differences))
            for first in range(0, len(results), LANES):
                block = results[first : first + LANES, :, self.prefix_length :]
                sums = np.empty((len(block), len(filter_.sums)))
                filter_.run_points(batch, slice(first, first + LANES), differences, sums)
                block[:] = filter_.errors[..., : len(block)].T
        return results


class _Filter:
    """The work arrays of `filter_columns`."""

    def __init__(self, column_count: int, max_size: int, recorded_steps: int = 1) -> None:
        from whichmodel.families.time_series.arima.kernels import LANES, filter_columns

        self._kernel = filter_columns
        self._work = np.zeros((3 + column_count, 1 << max_size.bit_length(), LANES))
        self.sums = np.zeros((_SCALAR_RESULTS + column_count * (column_count + 1) // 2, LANES))
        self.errors = np.zeros((recorded_steps, column_count + 1, LANES))

    def run_points(
        self, batch: ArmaPoints, rows: slice, columns: FloatArray, results: FloatArray
    ) -> None:
        expansions, sizes = batch.expansions[rows], batch.sizes[rows]
        self._kernel(expansions, sizes, columns, self._work, self.sums, self.errors, results)


class RegressionDesign:
    """The regressors of a training series, in a basis that is orthonormal after differencing.

    The outcome is replaced by its least-squares residual, in units of that residual's size.

    Attributes:
        differencing: The differences that make the errors stationary.
        series: The training series.
        kept: The indices of the regressors, after any constant, that differencing leaves distinct.
        scale: The unit of the standardised outcome.
        unit_count: The number of observed steps after the prefix.
    """

    def __init__(self, differencing: Differencing, series: Series) -> None:
        self.differencing, self.series = differencing, series
        levels = np.vstack([series.y, differencing.build_regressors(series.regressors)])
        whitened = differencing.whiten_columns(_WHITE_NOISE, levels)[0]
        whitened = whitened[:, ~np.isnan(whitened[-1])]
        self.unit_count = count = whitened.shape[1]
        columns = whitened[:-1] / np.sqrt(whitened[-1] * max(count, 1))
        # Differences below the rounding error of the levels are zero.
        tolerances = np.maximum(
            1e-8 * np.linalg.norm(columns, axis=1), 1e-13 * np.nanmax(np.abs(levels), axis=1)
        )
        kept = list(range(1, len(levels)))
        while True:
            order = [*kept, 0]
            triangle = np.linalg.qr(np.pad(columns[order].T, ((0, len(order)), (0, 0))), mode="r")
            is_aliased = np.abs(triangle.diagonal()) <= tolerances[order]
            if not is_aliased[:-1].any():
                break
            del kept[is_aliased.argmax()]
        if is_aliased[-1] and count > len(kept):
            raise InputError(
                "The differences and regressors reproduce the outcome exactly, so its likelihood "
                "is unbounded."
            )
        self.kept, self.scale = np.array(kept, dtype=np.intp) - 1, abs(float(triangle[-1, -1]))
        self._basis = np.linalg.inv(triangle[:-1, :-1])
        self._offsets = triangle[:-1, -1]

    def compute_coefficients(self, coordinates: FloatArray) -> FloatArray:
        """Convert coefficients of the standardised columns to those of the `kept` regressors."""
        return np.asarray(self._basis @ (self._offsets + self.scale * coordinates))

    def compute_mean(self, coordinates: FloatArray, regressors: FloatArray) -> FloatArray:
        """Return the regression's value at each step of `regressors`."""
        kept_regressors = self.differencing.build_regressors(regressors)[self.kept]
        return self.compute_coefficients(coordinates) @ kept_regressors

    def standardise_regressors(self, regressors: FloatArray) -> FloatArray:
        return self._basis.T @ self.differencing.build_regressors(regressors)[self.kept]

    @cached_property
    def levels(self) -> FloatArray:
        """The standardised outcome and then the regressors, shape (column, step)."""
        regressors = self.standardise_regressors(self.series.regressors)
        return np.vstack([(self.series.y - self._offsets @ regressors) / self.scale, regressors])

    @cached_property
    def differences(self) -> FloatArray | None:
        """The differences of `levels`, shape (step, column), or None if there are many gaps.

        A gap is filled, and gets a regressor of its own after the outcome. With the determinant of
        those regressors, that gives the exact likelihood (Gómez, Maravall and Peña 1999).
        """
        observed = np.flatnonzero(self.series.is_observed)
        levels = self.levels[:, observed[0] : observed[-1] + 1].copy()
        observed, gaps = observed - observed[0], np.flatnonzero(np.isnan(levels[0]))
        if len(gaps) > _MAX_GAP_COLUMNS:
            return None
        if not len(gaps):
            return np.ascontiguousarray(self.differencing.difference_columns(levels).T)
        for level in levels:
            level[gaps] = np.interp(gaps, observed, level[observed])
        indicators = np.equal.outer(gaps, np.arange(levels.shape[1])).astype(float)
        _, sizes, basis = np.linalg.svd(self.differencing.difference_columns(indicators), False)
        outcome, *regressors = self.differencing.difference_columns(levels)
        # The offset keeps the decaying innovations of an indicator from becoming subnormal.
        return np.column_stack([outcome, *(basis[sizes > 1e-8] + 1e-60), *regressors])

    def complete_points(self, batch: ArmaPoints) -> tuple[FloatArray, FloatArray]:
        """Return the parameters of each point, and its one-step log densities.

        The parameters are the point, the standardised coefficients, and the log of the standardised
        innovations' standard deviation.
        """
        whitened = self.differencing.whiten_columns(batch, self.levels)
        variances = whitened[:, -1]
        columns = np.nan_to_num(whitened[:, :-1] / np.sqrt(variances[:, None]), copy=False)
        outcome, regressors = columns[:, 0], columns[:, 1:]
        products = regressors @ columns.mT
        coefficients = np.linalg.solve(products[..., 1:], products[..., :1])[..., 0]
        squares = np.square(outcome - np.vecmat(coefficients, regressors))
        variance = squares.sum(axis=1, keepdims=True) / self.unit_count
        log_variances = np.log(2 * np.pi * self.scale**2 * variance * variances)
        parameters = np.hstack([batch.points, coefficients, np.log(variance) / 2])
        return parameters, -(log_variances + squares / variance) / 2


class ArmaObjective(BatchObjective):
    """Minus the profile log-likelihood of each run's orders and design, up to a constant.

    `sources` has each run's index in `designs`, and must be sorted.
    """

    max_step = 0.6

    def __init__(
        self, designs: Sequence[RegressionDesign], sources: IntArray, orders: IntArray
    ) -> None:
        self._designs, self._sources, self._orders = designs, sources, orders
        self._period = designs[0].differencing.period
        self._unit_counts = np.array([design.unit_count for design in designs])
        widths = [len(d.levels if d.differences is None else d.differences.T) for d in designs]
        self._gap_counts = np.array(widths) - [len(design.levels) for design in designs]
        self._width = max(widths)
        rows, columns = np.tril_indices(self._width)
        self._pair_indices = np.empty((self._width, self._width), dtype=np.intp)
        self._pair_indices[rows, columns] = self._pair_indices[columns, rows] = range(len(rows))
        max_size = int(ArmaPoints(np.empty((0, 0)), orders, self._period).sizes.max())
        self._filter = _Filter(self._width, max_size)

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        batch, sources = ArmaPoints(points, self._orders[runs], self._period), self._sources[runs]
        results = np.empty((len(points), len(self._filter.sums)))
        first = 0
        for design, count in zip(self._designs, np.bincount(sources).tolist(), strict=False):
            rows, first = slice(first, first + count), first + count
            if count and (differences := design.differences) is not None:
                self._filter.run_points(batch, rows, differences, results[rows])
            elif count:
                own = ArmaPoints(points[rows], batch.orders[rows], self._period)
                results[rows] = self._filter_gaps(design, own)
        log_determinants = np.log(results[:, 1]) + results[:, 2]
        products = results[:, _SCALAR_RESULTS + self._pair_indices]
        for pivot in range(1, self._width):  # Gaussian elimination of the regressors.
            diagonal = np.maximum(products[:, pivot, pivot], 1e-300)
            log_determinants += np.log(diagonal) * (pivot <= self._gap_counts[sources])
            column = products[:, pivot]
            products -= column[:, None] * (column / diagonal[:, None])[..., None]
        values = (self._unit_counts[sources] * np.log(products[:, 0, 0]) + log_determinants) / 2
        # Rounding error has overwhelmed a filter whose variance ends below that of the shocks.
        return np.where((results[:, 0] > 1 - 1e-6) & (products[:, 0, 0] > 0), values, np.inf)

    def normalise_points(self, points: FloatArray, runs: IntArray) -> FloatArray:
        """Reflect MA roots far outside the unit circle, where the likelihood flattens."""
        batch = ArmaPoints(points, self._orders[runs], self._period)
        if (np.abs(points * (batch.factors % 2)).sum(axis=1) < _MAX_MA_CHANGE + 1).all():
            return points
        reflected = batch.make_invertible().points
        is_far = np.abs(reflected - points).max(axis=1, keepdims=True) > _MAX_MA_CHANGE
        return np.where(is_far, reflected, points)

    def _filter_gaps(self, design: RegressionDesign, batch: ArmaPoints) -> FloatArray:
        """Return the results of `filter_columns`, by the Kalman filter."""
        results = np.zeros((len(batch.points), len(self._filter.sums)))
        rows, columns = np.tril_indices(len(design.levels))
        for index, result in enumerate(results):
            point = ArmaPoints(batch.points[index, None], batch.orders[index, None], self._period)
            whitened = design.differencing.whiten_columns(point, design.levels)[0]
            *errors, variances = whitened[:, ~np.isnan(whitened[-1])]
            if len(variances) == design.unit_count:
                result[:3] = variances.min(), 1.0, np.log(variances).sum()
                products = (errors / variances) @ np.transpose(errors)
                result[_SCALAR_RESULTS:][: len(rows)] = products[rows, columns]
        return results
