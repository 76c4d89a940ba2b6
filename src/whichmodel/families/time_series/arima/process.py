"""A regression with seasonal ARIMA errors, bound to its training series."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.distributions.normal import compute_standard_normal_log_density
from whichmodel.families.time_series.arima.likelihood import ArmaObjective, RegressionDesign
from whichmodel.families.time_series.arima.polynomials import FACTORS, ArmaPoints, draw_points
from whichmodel.families.time_series.predictive import MixturePredictive, Predictive
from whichmodel.families.time_series.process import Process
from whichmodel.families.time_series.series import Series

_FACTOR_NAMES = ("ar", "ma", "sar", "sma")
_FACTOR_KINDS = ("AR", "MA", "seasonal AR", "seasonal MA")
_MAX_STARTS = 60
_MIN_STARTS = 6
_START_BUDGET = 60_000
"""The product of starts and steps above which the starts are reduced."""

type ArmaOrders = tuple[int, int, int, int]
"""p, q, P and Q."""


class ArimaProcess(Process):
    """`RegressionDesign.complete_points` describes the parameters."""

    max_step = ArmaObjective.max_step

    def __init__(self, design: RegressionDesign, orders: ArmaOrders) -> None:
        self.design, self.orders, self.series = design, orders, design.series

    def __getstate__(self) -> dict[str, object]:
        """Omit the objective, which holds work arrays and a compiled function."""
        return {key: value for key, value in vars(self).items() if key != "_objective"}

    @property
    def breakdown(self) -> Mapping[str, int]:
        counts = dict(zip(_FACTOR_KINDS, self.orders, strict=True))
        return counts | {"coefficients": len(self.design.kept), "variance": 1}

    def _create_batch(self, points: FloatArray) -> ArmaPoints:
        orders = np.tile(np.array(self.orders, dtype=np.intp), (len(points), 1))
        return ArmaPoints(points[:, : sum(self.orders)], orders, self.design.differencing.period)

    @property
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        upper = self._create_batch(np.zeros((1, sum(self.orders)))).upper_bounds[0]
        return -upper, upper

    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        """Most local maxima have AR and MA roots that nearly cancel, so mixed models get most."""
        p, q, seasonal_p, seasonal_q = self.orders
        count = 1 + p + seasonal_p + 3 * (q + seasonal_q) + 10 * (p * q + seasonal_p * seasonal_q)
        budget = _START_BUDGET // self.series.step_count
        if self.design.differences is None:
            budget //= 20
        count = min(count, _MAX_STARTS, max(budget, _MIN_STARTS))
        starts = draw_points(np.tile(self.orders, (count, 1)), rng)
        starts[0] = 0.0
        return starts

    @cached_property
    def _objective(self) -> ArmaObjective:
        return ArmaObjective([self.design], np.zeros(1, np.intp), np.array([self.orders], np.intp))

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        return self._objective.compute_values(points, np.zeros_like(runs))

    def normalise_points(self, points: FloatArray, runs: IntArray) -> FloatArray:
        return self._objective.normalise_points(points, np.zeros_like(runs))

    def complete_parameters(self, point: FloatArray) -> FloatArray:
        batch = self._create_batch(point[None]).make_invertible()
        parameters: FloatArray = self.design.complete_points(batch)[0][0]
        return parameters

    def _split_parameters(self, parameters: FloatArray) -> tuple[ArmaPoints, FloatArray, float]:
        """Return the ARMA point, the standardised coefficients and the scale of the shocks."""
        sigma = self.design.scale * float(np.exp(parameters[-1]))
        return self._create_batch(parameters[None]), parameters[sum(self.orders) : -1], sigma

    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        batch, coefficients, sigma = self._split_parameters(parameters)
        residuals = series.y - self.design.compute_mean(coefficients, series.regressors)
        errors, variances = self.design.differencing.whiten_columns(batch, residuals[None])[0]
        scales = sigma * np.sqrt(variances)
        return np.asarray(compute_standard_normal_log_density(errors / scales) - np.log(scales))

    def compute_batch_log_densities(self, parameters: FloatArray) -> FloatArray:
        design, size = self.design, sum(self.orders)
        points, indices = np.unique(parameters[:, :size], axis=0, return_inverse=True)
        whitened = design.differencing.whiten_columns(self._create_batch(points), design.levels)
        whitened = whitened[indices]
        errors = whitened[:, 0] - np.vecmat(parameters[:, size:-1], whitened[:, 1:-1])
        scales = np.exp(parameters[:, -1:]) * np.sqrt(whitened[:, -1])
        log_densities = compute_standard_normal_log_density(errors / scales)
        return np.asarray(log_densities - np.log(scales * design.scale))

    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> Predictive:
        """The variance includes that of the regression's estimate, which grows for a drift."""
        design, (batch, coefficients, sigma) = self.design, self._split_parameters(parameters)
        mean = design.compute_mean(coefficients, series.regressors)
        columns = np.vstack([series.y - mean, design.standardise_regressors(series.regressors)])
        predictions, variances = self._predict_columns(batch, columns, targets, horizon)
        df = design.unit_count - len(parameters) + 1
        variances *= 1 + sum(self.orders) / design.unit_count
        if len(coefficients):
            whitened = design.differencing.whiten_columns(batch, design.levels)[0]
            regressors = np.nan_to_num(whitened[1:-1] / np.sqrt(whitened[-1]))
            errors = columns[1:, targets] - predictions[1:]
            variances += (errors * (np.linalg.inv(regressors @ regressors.T) @ errors)).sum(axis=0)
        scales = sigma * np.sqrt(variances * design.unit_count / df)
        return MixturePredictive((mean[targets] + predictions[0])[None], scales[None], df=df)

    def _predict_columns(
        self, batch: ArmaPoints, columns: FloatArray, targets: IntArray, horizon: int
    ) -> tuple[FloatArray, FloatArray]:
        differencing = self.design.differencing
        if horizon == 1 and not np.isnan(columns[0]).any():
            whitened = differencing.whiten_columns(batch, columns)[0][:, targets]
            return columns[:, targets] - whitened[:-1], whitened[-1]
        from whichmodel.families.time_series.arima.kalman import StateSpace

        state_space = StateSpace(batch.get_expansion(0), differencing.polynomial)
        results = state_space.predict_columns(columns, horizon)
        results = results[:, np.maximum(targets - horizon + 1, 0)]
        results[:, targets < horizon - 1] = np.nan
        return results[:-1], results[-1]

    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The differences start from their stationary distribution, and the levels as observed."""
        from scipy.signal import lfilter, lfiltic

        from whichmodel.families.time_series.arima.kalman import StateSpace

        design, (batch, coefficients, sigma) = self.design, self._split_parameters(parameters)
        polynomial, series, count = design.differencing.polynomial, self.series, len(regressors.T)
        ar, ma, _ = expansion = batch.get_expansion(0)
        covariance = StateSpace(expansion, polynomial).arma_covariance - np.outer(ma[:-1], ma[:-1])
        variances, axes = np.linalg.eigh(covariance)
        state = axes @ (np.sqrt(np.maximum(variances, 0)) * rng.standard_normal(len(variances)))
        errors = sigma * lfilter(ma, ar, rng.standard_normal(count + 1), zi=state)[0]
        if prefix_length := len(polynomial) - 1:
            residuals = series.y - design.compute_mean(coefficients, series.regressors)
            observed = np.flatnonzero(series.is_observed)
            prefix = np.interp(np.arange(prefix_length), observed, residuals[observed])
            levels = lfilter([1.0], polynomial, errors, zi=lfiltic([1.0], polynomial, prefix[::-1]))
            errors = np.append(prefix, levels[0])
        return np.asarray(errors[None, :count] + design.compute_mean(coefficients, regressors))

    @property
    def _regressor_names(self) -> list[str]:
        differencing = self.design.differencing
        constant_names = ["drift" if differencing.lags else "mean"] * differencing.constant
        return [*constant_names, *self.series.regressor_names]

    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        batch, coordinates, sigma = self._split_parameters(parameters)
        estimates = {
            f"{_FACTOR_NAMES[factor]}{lag}": float(value if factor % 2 else -value)
            for factor in FACTORS
            for lag, value in enumerate(batch.get_coefficients(factor)[0], start=1)
        }
        coefficients = self.design.compute_coefficients(coordinates).tolist()
        for index, value in zip(self.design.kept, coefficients, strict=True):
            name = self._regressor_names[index]
            estimates[f"{name} (regressor)" if name in (*estimates, "sigma2") else name] = value
        return estimates | {"sigma2": sigma**2}

    def diagnose_estimate(self, parameters: FloatArray) -> tuple[Diagnostic, ...]:
        names, kept = self._regressor_names, self.design.kept
        if len(names) == len(kept):
            return ()
        aliased = format_list(name for index, name in enumerate(names) if index not in kept)
        message = (
            f"No coefficient is estimated or counted for {aliased}, which the differences and the "
            "other regressors determine."
        )
        return (Diagnostic("rank_deficient", message),)
