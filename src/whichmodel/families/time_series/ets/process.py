"""An exponential smoothing model, bound to its training series.

A point holds alpha, then beta and gamma as fractions of their ranges, phi, and the initial level,
trend and all but the last seasonal state. The states are offsets from a least-squares start.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.distributions.normal import compute_standard_normal_log_density
from whichmodel.families.time_series.predictive import MixturePredictive, Predictive
from whichmodel.families.time_series.process import Process
from whichmodel.families.time_series.series import Series

KINDS = ("N", "A", "M")
_MIN_SMOOTHING, _MAX_ALPHA = 1e-4, 0.9999
_MIN_DAMPING, _MAX_DAMPING = 0.8, 0.98
_FIXED_STARTS = np.array(
    [[0.5, 0.1, 0.1, 0.95], [0.05, 0.0, 0.0, 0.98], [0.95, 0.8, 0.5, 0.82], [0.2, 0.9, 0.5, 0.9]]
)
"""Alpha, the fractions for beta and gamma, and phi."""
_MAX_STARTS = 12
_START_BUDGET = 40_000
"""The product of starts, steps and coordinates above which the starts are reduced."""
_JACOBIAN_STEP = 1e-6
_MAX_BATCH_VALUES = 2_000_000
_PATH_COUNT = 1000
_MAX_SIMULATED_VALUES = 20_000_000


@dataclass(frozen=True)
class Components:
    """The kinds of error, trend and season, each one of `KINDS`. `period` is 1 without a season."""

    error: str
    trend: str
    season: str
    damped: bool
    period: int

    @property
    def is_linear(self) -> bool:
        return "M" not in (self.error, self.trend, self.season)

    @cached_property
    def kinds(self) -> IntArray:
        return np.array([KINDS.index(kind) for kind in (self.error, self.trend, self.season)])

    @cached_property
    def smoothing_indices(self) -> IntArray:
        """Which of alpha, beta, gamma and phi are estimated."""
        return np.flatnonzero([True, self.trend != "N", self.season != "N", self.damped])

    @property
    def breakdown(self) -> dict[str, int]:
        state_count = self.period + (self.trend != "N")
        return {
            "smoothing": len(self.smoothing_indices),
            "initial states": state_count,
            "variance": 1,
        }


class EtsProcess(Process):
    """The parameters are a point and the log of the errors' standard deviation.

    The recursion starts at the first observed step. At a gap the state advances without an error,
    and the variance of the next step is that of a forecast across the gap.
    """

    max_step = 2.0

    def __init__(self, components: Components, series: Series) -> None:
        self.components, self.series = components, series
        self._validate_support(series)
        self._first_step = int(series.is_observed.argmax())
        self._initial_state, self._state_scales = self._fit_initial_state()

    def _validate_support(self, series: Series) -> None:
        if not self.components.is_linear and (is_invalid := series.y <= 0).any():
            step = is_invalid.argmax()
            raise InputError(
                "A multiplicative error, trend or season needs positive values, but "
                f"{series.rows.format_row_location(step - series.step_count + series.rows.n_rows)} "
                f"has {series.y[step]:g}.",
                hint='Use additive components ("A").',
            )

    def _fit_initial_state(self) -> tuple[FloatArray, FloatArray]:
        """Regress the first steps on a line and the seasons, as logarithms if those multiply."""
        parts, series = self.components, self.series
        period, all_steps = parts.period, np.flatnonzero(series.is_observed)
        steps, y = all_steps[: max(3 * period, 10)], series.y[all_steps]
        head, times = y[: len(steps)], steps - self._first_step + 1.0
        seasons = np.zeros(period)
        if parts.season != "N":
            design = np.column_stack([times, np.eye(period)[steps % period]])
            target = np.log(head) if parts.season == "M" else head
            seasons = np.linalg.lstsq(design, target - target.mean())[0][1:]
            seasons -= seasons.mean()
        if parts.season == "M":
            seasons = np.exp(seasons) / np.exp(seasons).mean()
        adjusted = (
            head / seasons[steps % period]
            if parts.season == "M"
            else head - seasons[steps % period]
        )
        level, trend = float(adjusted.mean()), 0.0
        if parts.trend == "M":
            level, trend = np.exp(np.polyfit(times, np.log(np.maximum(adjusted, head.min())), 1))[
                ::-1
            ]
        elif parts.trend == "A":
            trend, level = np.polyfit(times, adjusted, 1)
            if not parts.is_linear and min(level, level + trend) < head.min() / 2:
                level, trend = float(adjusted[0]), 0.0
        unit = float(np.sqrt(np.mean(np.diff(y if parts.is_linear else np.log(y)) ** 2)))
        absolute = unit if parts.is_linear else unit * float(head.mean())
        scales = np.full(2 + period, unit if parts.season == "M" else absolute)
        scales[:2] = absolute, (unit if parts.trend == "M" else absolute) / 4
        return np.concatenate([[level, trend], seasons]), scales

    @property
    def breakdown(self) -> Mapping[str, int]:
        return self.components.breakdown

    @property
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        indices, free = (
            self.components.smoothing_indices,
            [np.inf] * self.breakdown["initial states"],
        )
        lower = np.array([_MIN_SMOOTHING, 0, 0, _MIN_DAMPING])[indices]
        upper = np.array([_MAX_ALPHA, 1, 1, _MAX_DAMPING])[indices]
        return np.append(lower, np.negative(free)), np.append(upper, free)

    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        indices, size = self.components.smoothing_indices, len(self.bounds[0])
        budget = _START_BUDGET // (size * self.series.step_count)
        count = min(3 * len(indices) + 1, _MAX_STARTS, max(budget, len(_FIXED_STARTS)))
        drawn = rng.uniform([0, 0, 0, _MIN_DAMPING], [1, 1, 1, _MAX_DAMPING], (count, 4))
        drawn[:, 1:3] **= 2
        drawn[: len(_FIXED_STARTS)] = _FIXED_STARTS
        return np.pad(drawn[:, indices], ((0, 0), (0, size - len(indices))))

    def _decode_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each point's alpha, beta, gamma and phi, and its initial state."""
        parts, indices = self.components, self.components.smoothing_indices
        smoothing, offsets = np.zeros((len(points), 4)), np.zeros((len(points), 2 + parts.period))
        smoothing[:, 3], smoothing[:, indices] = 1.0, points[:, : len(indices)]
        alpha, end = smoothing[:, 0], len(indices) + 1 + (parts.trend != "N")
        offsets[:, : end - len(indices)] = points[:, len(indices) : end]
        if parts.trend != "N":
            smoothing[:, 1] = _MIN_SMOOTHING + smoothing[:, 1] * (alpha - _MIN_SMOOTHING)
        if parts.season != "N":
            smoothing[:, 2] = _MIN_SMOOTHING + smoothing[:, 2] * (_MAX_ALPHA - alpha)
            offsets[:, 2:-1] = points[:, end : end + parts.period - 1]
            offsets[:, -1] = -offsets[:, 2:].sum(axis=1)
        return smoothing, self._initial_state + offsets * self._state_scales

    def _advance_states(
        self,
        smoothing: FloatArray,
        states: FloatArray,
        y: FloatArray,
        first_step: int,
        shocks: FloatArray | None = None,
    ) -> FloatArray:
        from whichmodel.families.time_series.ets.kernels import advance_states

        means, shocks = (
            np.empty((len(states), len(y))),
            np.zeros((1, len(y))) if shocks is None else shocks,
        )
        advance_states(self.components.kinds, smoothing, states, y, shocks, first_step, means)
        return means

    def _compute_variance_factors(self, smoothing: FloatArray, max_lead: int) -> FloatArray:
        """Return a linear model's variance at each lead over that at lead 1; (point, lead)."""
        alpha, beta, gamma, phi = smoothing.T[..., None]
        lags = np.arange(1, max_lead)
        responses = (
            alpha + beta * (phi**lags).cumsum(axis=1) + gamma * (lags % self.components.period == 0)
        )
        return np.pad(np.square(responses).cumsum(axis=1), ((0, 0), (1, 0))) + 1

    def _compute_errors(
        self, points: FloatArray, series: Series
    ) -> tuple[FloatArray, FloatArray | None]:
        """Return the errors of the observed steps and their relative scales, unless those are 1."""
        smoothing, states = self._decode_points(points)
        first_step = int(series.is_observed.argmax())
        y, scales = series.y[first_step:], None
        means = self._advance_states(smoothing, states, y, first_step)
        if series.observed_count < len(y):
            steps = np.flatnonzero(~np.isnan(y))
            y, means, leads = y[steps], means[:, steps], np.diff(steps, prepend=-1)
            scales = np.sqrt(self._compute_variance_factors(smoothing, leads.max())[:, leads - 1])
        if self.components.error == "M":
            scales = means if scales is None else means * scales
        return y - means, scales

    def _compute_residuals(self, points: FloatArray) -> FloatArray:
        """Return residuals whose sum of squares determines the profile likelihood."""
        errors, scales = self._compute_errors(points, self.series)
        if scales is not None:
            errors *= np.exp(np.log(scales).mean(axis=1, keepdims=True)) / scales
        return np.asarray(errors / self._state_scales[0])

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        count = self.series.observed_count
        parts = np.array_split(points, 1 + len(points) * count // _MAX_BATCH_VALUES)
        squares = [np.vecdot(values, values) for values in map(self._compute_residuals, parts)]
        return np.asarray(count / 2 * np.log(np.concatenate(squares) / count))

    def compute_hessians(
        self, points: FloatArray, runs: IntArray, values: FloatArray
    ) -> FloatArray:
        """Return the Gauss-Newton approximations, which cost no more than the gradients."""
        size, hessians = points.shape[1], []
        for point in points:
            residuals = self._compute_residuals(point + _JACOBIAN_STEP * np.eye(size + 1, size))
            jacobian = (residuals[:-1] - residuals[-1]) / _JACOBIAN_STEP
            hessians.append(jacobian @ jacobian.T / np.mean(residuals[-1] ** 2))
        return np.array(hessians)

    def complete_parameters(self, point: FloatArray) -> FloatArray:
        errors, scales = self._compute_errors(point[None], self.series)
        variance = np.mean(np.square(errors if scales is None else errors / scales))
        if variance < 1e-20 * (1 if self.components.error == "M" else self._state_scales[0] ** 2):
            raise InputError(
                "The model reproduces the outcome exactly, so its likelihood is unbounded."
            )
        return np.append(point, np.log(variance) / 2)

    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        self._validate_support(series)
        log_densities = np.full(series.step_count, np.nan)
        errors, factors = self._compute_errors(parameters[None], series)
        scales = np.exp(parameters[-1]) * (1.0 if factors is None else np.abs(factors[0]))
        values = compute_standard_normal_log_density(errors[0] / scales) - np.log(scales)
        log_densities[series.is_observed] = values
        return log_densities

    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> Predictive:
        """A nonlinear model's distribution beyond one step is a mixture over simulated paths."""
        smoothing, state = self._decode_points(parameters[None])
        sigma, position = np.exp(parameters[-1]), int(series.is_observed.argmax())
        starts = np.maximum(series.find_origins(targets, horizon) + 1, position)
        leads = np.maximum(targets - starts, 0) + 1
        is_simulated = not self.components.is_linear and leads.max() > 1
        path_count = min(_PATH_COUNT, _MAX_SIMULATED_VALUES // len(targets)) if is_simulated else 1
        means = np.empty((path_count, len(targets)))
        if leads.max() == 1:
            fitted = self._advance_states(smoothing, state, series.y[position:], position)
            means[:] = fitted[:, np.maximum(targets - position, 0)]
        else:
            # Every origin uses the same shocks, so that no forecast depends on the other targets.
            shocks = rng.standard_normal((leads.max(), -(-path_count // 2))).T
            shocks = np.vstack([shocks, -shocks])[:path_count] * sigma * is_simulated
            for start in np.unique(starts).tolist():
                self._advance_states(smoothing, state, series.y[position:start], position)
                position, is_own = start, starts == start
                paths = self._advance_states(
                    smoothing.repeat(path_count, axis=0),
                    state.repeat(path_count, axis=0),
                    np.full(leads[is_own].max(), np.nan),
                    start,
                    np.ascontiguousarray(shocks),
                )
                means[:, is_own] = paths[:, leads[is_own] - 1]
        scales = sigma * (np.abs(means) if self.components.error == "M" else np.ones_like(means))
        if is_simulated:
            # A quarter of the paths' variance becomes the width of their components, as in a kernel
            # density estimate, because so few narrow components would leave the tails bare.
            means = np.where(np.isfinite(means), means, np.nanmedian(means, axis=0))
            centres, spreads = means.mean(axis=0), means.std(axis=0)
            means = centres + np.sqrt(0.75) * (means - centres)
            scales = np.sqrt(np.nan_to_num(scales) ** 2 + 0.25 * spreads**2)
        else:
            scales *= np.sqrt(self._compute_variance_factors(smoothing, leads.max())[:, leads - 1])
        count, size = self.series.observed_count, len(parameters) - 1
        return MixturePredictive.from_estimates(means, scales, count, size)

    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        smoothing, state = self._decode_points(parameters[None])
        shocks = np.exp(parameters[-1]) * rng.standard_normal((1, regressors.shape[1]))
        means = self._advance_states(smoothing, state, np.full(shocks.size, np.nan), 0, shocks)
        return np.asarray(means * (1 + shocks) if self.components.error == "M" else means + shocks)

    @property
    def positive_estimates(self) -> Collection[str]:
        parts, names = self.components, ["alpha", "beta", "gamma", "phi", "sigma2"]
        names += [f"season{index + 1}" for index in range(parts.period) if parts.season == "M"]
        return [*names, "trend"] if parts.trend == "M" else names

    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        parts, ((smoothing,), (state,)) = self.components, self._decode_points(parameters[None])
        names = np.array(["alpha", "beta", "gamma", "phi"])[parts.smoothing_indices].tolist()
        estimates = dict(zip(names, smoothing[parts.smoothing_indices].tolist(), strict=True))
        estimates["level"] = state[0]
        if parts.trend != "N":
            estimates["trend"] = state[1]
        if parts.season != "N":
            estimates |= {f"season{index}": value for index, value in enumerate(state[2:], start=1)}
        return estimates | {"sigma2": float(np.exp(2 * parameters[-1]))}
