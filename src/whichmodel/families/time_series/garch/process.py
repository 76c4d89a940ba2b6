"""The likelihood, forecasts and simulation of a GARCH model, on the standardised series.

A point holds the mean, log omega, the stick-breaking fractions of the lag weights, and 1 / df for
t errors. Fractions between 0 and 1 give exactly the weights that are non-negative and sum to at
most 1, so the constraints are a box.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from math import inf, log

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.distributions.links import IDENTITY
from whichmodel.distributions.normal import compute_normal_log_density
from whichmodel.distributions.response import Response
from whichmodel.distributions.student import StudentT
from whichmodel.families.time_series.predictive import MixturePredictive
from whichmodel.families.time_series.process import Process
from whichmodel.families.time_series.series import Series

_MIN_DF, _MAX_DF, _INITIAL_DF = 2.05, 1e10, 8.0
_LOG_OMEGA_BOUNDS = (-20.0, 5.0)
_INITIAL_ERROR_WEIGHTS, _INITIAL_PERSISTENCES = (0.03, 0.1, 0.25), (0.5, 0.9, 0.98)
_CLEAR_CLUSTERING_GAIN = 20.0
"""With a smaller gain in log-likelihood over a constant variance, local maxima are common."""
_BURN_IN_STEPS = 200
_MAX_BATCH_VALUES = 50_000


@dataclass(frozen=True)
class GarchStructure:
    """The numbers of lagged errors `p` and lagged variances `q`, and the optional parameters."""

    p: int
    q: int
    asymmetric: bool
    has_t_errors: bool

    @property
    def error_weight_count(self) -> int:
        return self.p * (1 + self.asymmetric)

    @property
    def weight_count(self) -> int:
        return self.error_weight_count + self.q

    @property
    def breakdown(self) -> Mapping[str, int]:
        return {"mean": 1, "variance": 1 + self.weight_count, "df": int(self.has_t_errors)}


class GarchProcess(Process):
    """A GARCH model, whose presample variance is that of the training series."""

    def __init__(self, structure: GarchStructure, series: Series) -> None:
        self.structure, self.series = structure, series
        observed = series.y[series.is_observed]
        self._centre, self._scale = float(observed.mean()), float(observed.std())

    @property
    def breakdown(self) -> Mapping[str, int]:
        return self.structure.breakdown

    @property
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        limits = [(-inf, inf), _LOG_OMEGA_BOUNDS, *[(0.0, 1.0)] * self.structure.weight_count]
        lower, upper = np.array(limits + [(0.0, 1 / _MIN_DF)] * self.structure.has_t_errors).T
        return lower, upper

    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        """Return the best points of a grid: one if the volatility clearly clusters."""
        if not self.structure.weight_count:
            return self._build_point(0.0, 0.0)[None]
        grid = [(0.0, 0.0), *product(_INITIAL_ERROR_WEIGHTS, _INITIAL_PERSISTENCES)]
        points = np.array([self._build_point(*weights) for weights in grid])
        values = self.compute_values(points, np.arange(len(points)))
        is_simple = max(self.structure.p, self.structure.q) == 1
        if is_simple and values.min() < values[0] - _CLEAR_CLUSTERING_GAIN:
            return points[[values.argmin()]]
        return np.unique(points[1:], axis=0)

    def _build_point(self, error_weight: float, persistence: float) -> FloatArray:
        count, q = self.structure.error_weight_count, self.structure.q
        weights = np.append(
            np.full(count, error_weight) / count, np.full(q, persistence - error_weight) / q
        )
        fractions = weights / (1 - weights.cumsum() + weights)
        inverse_df = [1 / _INITIAL_DF] * self.structure.has_t_errors
        return np.array([0.0, log(1 - weights.sum()), *fractions, *inverse_df])

    def _build_coefficients(self, points: FloatArray) -> FloatArray:
        """Convert `points` to the rows that `fill_variances` takes."""
        structure, count = self.structure, self.structure.error_weight_count
        weights = points[:, 2 : 2 + structure.weight_count].copy()
        weights[:, 1:] *= np.cumprod(1 - weights[:, :-1], axis=1)
        errors = weights[:, :count]
        signed = [2 * errors] if structure.asymmetric else [errors, errors]
        return np.hstack([points[:, :1], np.exp(points[:, 1:2]), *signed, weights[:, count:]])

    def _compute_variances(
        self, points: FloatArray, z: FloatArray, shocks: FloatArray | None = None
    ) -> FloatArray:
        from whichmodel.families.time_series.garch.kernels import fill_variances

        variances = np.empty((len(points), len(z)))
        coefficients = self._build_coefficients(points)
        fill_variances(
            coefficients, self.structure.p, z, z if shocks is None else shocks, variances
        )
        return variances

    def _standardise_values(self, series: Series) -> FloatArray:
        return (series.y - self._centre) / self._scale

    def _get_df(self, points: FloatArray) -> FloatArray:
        return 1 / np.maximum(np.abs(points[..., -1:]), 1 / _MAX_DF)

    def _evaluate_densities(self, points: FloatArray, series: Series) -> FloatArray:
        z, log_jacobian = self._standardise_values(series), -log(self._scale)
        variances, means = self._compute_variances(points, z), points[:, :1]
        with np.errstate(invalid="ignore", divide="ignore"):
            if not self.structure.has_t_errors:
                return compute_normal_log_density(z - means, variances, log_jacobian)
            df = self._get_df(points)
            response = Response(z, 1 / variances, 0.0, log_jacobian)
            auxiliary = (np.log1p(-2 / df) / 2, np.log(df))
            return StudentT(IDENTITY).compute_log_density(means, response, auxiliary)

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        size = max(_MAX_BATCH_VALUES // self.series.step_count, 1)
        blocks = (points[first : first + size] for first in range(0, len(points), size))
        is_observed = self.series.is_observed
        steps = slice(None) if is_observed.all() else is_observed
        totals = [self.compute_batch_log_densities(item)[:, steps].sum(axis=1) for item in blocks]
        return -np.concatenate(totals) - self.series.observed_count * log(self._scale)

    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        return np.asarray(self._evaluate_densities(parameters[None], series)[0])

    def compute_batch_log_densities(self, parameters: FloatArray) -> FloatArray:
        return self._evaluate_densities(parameters, self.series)

    def forecast_variances(
        self, parameters: FloatArray, series: Series, horizon: int
    ) -> FloatArray:
        """Return each step's expected variance, given the steps at least `horizon` before it."""
        p, z = self.structure.p, self._standardise_values(series)
        variances = self._compute_variances(parameters[None], z)[0]
        coefficients = self._build_coefficients(parameters[None])[0]
        positive, negative, lagged = np.split(coefficients[2:], [p, 2 * p])
        errors = z - coefficients[0]
        mean_weights = np.zeros(max(p, len(lagged)))
        mean_weights[:p] += (positive + negative) / 2
        # A step's surprise is what it adds to a later variance, beyond its expected contribution.
        surprises = np.nan_to_num(
            np.where(errors < 0, negative[:, None], positive[:, None]) * errors**2
            - mean_weights[:p, None] * variances
        )
        mean_weights[: len(lagged)] += lagged
        effects: deque[FloatArray] = deque(maxlen=len(mean_weights))
        for lead in range(1, min(horizon, len(z)) if p else 0):
            effect = mean_weights[: len(effects)] @ np.reshape(effects, (len(effects), len(z)))
            effects.appendleft(effect + surprises[lead - 1] if lead <= p else effect)
            variances[lead:] -= effects[0][:-lead]
        return np.asarray(variances * self._scale**2)

    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> MixturePredictive:
        """Beyond one step, the errors keep their shape and have the expected variance."""
        variances = self.forecast_variances(parameters, series, horizon)[None, targets]
        df = self._get_df(parameters).item() if self.structure.has_t_errors else inf
        means = np.full(variances.shape, self._centre + self._scale * parameters[0])
        return MixturePredictive(means, np.sqrt(variances * (1 - 2 / df)), df=df)

    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        count = _BURN_IN_STEPS + regressors.shape[1]
        if self.structure.has_t_errors:
            df = self._get_df(parameters).item()
            shocks = rng.standard_t(df, count) * np.sqrt(1 - 2 / df)
        else:
            shocks = rng.standard_normal(count)
        variances = self._compute_variances(parameters[None], np.full(count, np.nan), shocks)
        z = (parameters[0] + shocks * np.sqrt(variances))[:, _BURN_IN_STEPS:]
        return np.asarray(self._centre + self._scale * z)

    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        p, coefficients = self.structure.p, self._build_coefficients(parameters[None])[0]
        positive, negative, lagged = np.split(coefficients[2:], [p, 2 * p])
        gammas = negative - positive if self.structure.asymmetric else ()
        estimates = {
            "mu": self._centre + self._scale * coefficients[0],
            "omega": self._scale**2 * coefficients[1],
        }
        for name, values in (("alpha", positive), ("gamma", gammas), ("beta", lagged)):
            estimates |= {f"{name}[{lag}]": value for lag, value in enumerate(values, 1)}
        if self.structure.has_t_errors:
            estimates["df"] = self._get_df(parameters).item()
        return estimates

    @property
    def positive_estimates(self) -> Collection[str]:
        return ("omega", "df")

    def diagnose_estimate(self, parameters: FloatArray) -> tuple[Diagnostic, ...]:
        structure, messages = self.structure, []
        fractions = parameters[2 : 2 + structure.weight_count]
        if structure.p and not fractions[: structure.error_weight_count].any():
            messages.append("The volatility does not cluster: every alpha is zero.")
        elif (fractions == 1).any():
            messages.append("The persistence is 1, so the variance has no long-run level.")
        if structure.has_t_errors and parameters[-1] == 0:
            messages.append("The tails are not heavy: df is infinite.")
        return tuple(Diagnostic("boundary", message) for message in messages)
