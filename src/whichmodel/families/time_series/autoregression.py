"""An autoregression by least squares, given its first steps: the model of statsmodels' AutoReg.

Unlike `ARIMA` it may skip lags and need not be stationary, and its regressors act on the outcome
directly instead of through autocorrelated errors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.nesting import Restriction, Restricts
from whichmodel.core.model import Fit
from whichmodel.distributions.normal import compute_standard_normal_log_density
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.predictive import MixturePredictive, Predictive
from whichmodel.families.time_series.presentation import AUTOREGRESSION_METHOD
from whichmodel.families.time_series.process import Estimate, Process, validate_length
from whichmodel.families.time_series.series import Series, parse_series_formula
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula
from whichmodel.report.document import MethodSentence


@dataclass(frozen=True)
class Autoregression(TimeSeriesModel):
    """`prefix_length` is the number of steps that are conditioned on: at least the longest lag."""

    formula: str
    lags: tuple[int, ...]
    prefix_length: int

    family_label: ClassVar[str] = "autoregression"

    @property
    def regressor_formula(self) -> Formula:
        return parse_series_formula(self.formula)

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return (self.regressor_formula.response,)

    @property
    def name(self) -> str:
        is_complete = self.lags == tuple(range(1, len(self.lags) + 1))
        label = f"AR({len(self.lags) if is_complete else list(self.lags)})"
        formula = self.regressor_formula
        return label if formula.terms == ((),) else f"{label}: {self.formula}"

    @property
    def fit_type(self) -> type[TimeSeriesFit]:
        return AutoregressionFit

    def build_process(self, series: Series) -> AutoregressionProcess:
        size = len(self.lags) + len(series.regressors) + self.regressor_formula.has_intercept
        validate_length(series, self.prefix_length, size + 1)
        has_intercept = self.regressor_formula.has_intercept
        return AutoregressionProcess(self.lags, self.prefix_length, has_intercept, series)

    def estimate_series(self, series: Series, seed: int) -> Estimate:
        process = self.build_process(series)
        parameters = np.zeros(sum(process.breakdown.values()))
        return Estimate(process, parameters, process.compute_log_densities(parameters, series))

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [AUTOREGRESSION_METHOD]


class AutoregressionProcess(Process):
    """The parameters are standardised offsets from the least-squares estimate, and so are zero."""

    def __init__(
        self, lags: Sequence[int], prefix_length: int, has_intercept: bool, series: Series
    ) -> None:
        self.series, self._lags = series, np.array(lags, dtype=np.intp)
        self._prefix_length, self._has_intercept = prefix_length, has_intercept
        design = self._build_design(series)
        is_unit = ~np.isnan(design.sum(axis=0) + series.y)
        design, y = design[:, is_unit], series.y[is_unit]
        norms = np.maximum(np.linalg.norm(design, axis=1), 1e-300)
        left, sizes, right = np.linalg.svd(design.T / norms, full_matrices=False)
        is_kept = sizes > 1e-10
        basis = right[is_kept].T / sizes[is_kept] / norms[:, None]
        self._coefficients = basis @ (y @ left[:, is_kept])
        self._sigma = float(np.sqrt(np.mean((y - self._coefficients @ design) ** 2)))
        if self._sigma <= 1e-12 * np.abs(y).max():
            raise InputError(
                "The lags reproduce the outcome exactly, so its likelihood is unbounded."
            )
        self._basis, self._unit_count = basis * self._sigma * np.sqrt(len(y)), len(y)

    def _add_intercept(self, regressors: FloatArray) -> FloatArray:
        return np.vstack([np.ones((int(self._has_intercept), regressors.shape[1])), regressors])

    def _build_design(self, series: Series) -> FloatArray:
        steps = np.arange(series.step_count)
        lagged = series.y[np.maximum(steps - self._lags[:, None], 0)]
        design = np.vstack([lagged, self._add_intercept(series.regressors)])
        return np.where(steps < self._prefix_length, np.nan, design)

    def _split_parameters(self, parameters: FloatArray) -> tuple[FloatArray, float]:
        sigma = self._sigma * float(np.exp(parameters[-1]))
        return self._coefficients + self._basis @ parameters[:-1], sigma

    @property
    def breakdown(self) -> Mapping[str, int]:
        return {"coefficients": self._basis.shape[1], "variance": 1}

    @property
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        return np.zeros(0), np.zeros(0)

    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        return np.zeros((1, 0))

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        return np.zeros(len(points))

    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        coefficients, sigma = self._split_parameters(parameters)
        errors = series.y - coefficients @ self._build_design(series)
        return np.asarray(compute_standard_normal_log_density(errors / sigma) - np.log(sigma))

    def _run_recursion(
        self, coefficients: FloatArray, history: FloatArray, inputs: FloatArray
    ) -> FloatArray:
        """Continue each column of `history`, whose rows are the latest steps, by `inputs`."""
        values, weights = np.vstack([history, inputs]), coefficients[: len(self._lags)]
        for step in range(len(history), len(values)):
            values[step] += weights @ values[step - self._lags]
        return values[len(history) :]

    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> Predictive:
        coefficients, sigma = self._split_parameters(parameters)
        inputs = coefficients[len(self._lags) :] @ self._add_intercept(series.regressors)
        origins, paths = np.unique(series.find_origins(targets, horizon), return_inverse=True)
        leads, order = targets - origins[paths], self._lags.max(initial=0)
        steps = origins + np.arange(1 - order, leads.max() + 1)[:, None]
        history = np.where(steps[:order] < 0, np.nan, series.y[np.maximum(steps[:order], 0)])
        future = inputs[np.minimum(steps[order:], series.step_count - 1)]
        means = self._run_recursion(coefficients, history, future)[leads - 1, paths]
        responses = self._run_recursion(coefficients, np.zeros((order, 1)), np.eye(leads.max(), 1))
        scales = sigma * np.sqrt(np.cumsum(responses**2))[leads - 1]
        size = len(parameters) - 1
        return MixturePredictive.from_estimates(means[None], scales[None], self._unit_count, size)

    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The series starts with the observed prefix."""
        coefficients, sigma = self._split_parameters(parameters)
        inputs = coefficients[len(self._lags) :] @ self._add_intercept(regressors)
        inputs += sigma * rng.standard_normal(len(inputs))
        prefix = self.series.y[: self._lags.max(initial=0), None]
        later = self._run_recursion(coefficients, prefix, inputs[len(prefix) :, None])
        return np.vstack([prefix, later]).T[:, : len(inputs)]

    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        coefficients, sigma = self._split_parameters(parameters)
        names = [f"ar{lag}" for lag in self._lags] + ["(Intercept)"] * self._has_intercept
        names += self.series.regressor_names
        return dict(zip(names, coefficients.tolist(), strict=True)) | {"sigma2": sigma**2}


class AutoregressionFit(TimeSeriesFit, Restricts):
    """Like any regression, it is refitted to the steps that a comparison scores."""

    candidate: Autoregression

    def select_steps(self, steps: IntArray, horizon: int = 1) -> Self:
        if steps[0] == self.candidate.prefix_length:
            return super().select_steps(steps, horizon)
        refit = replace(self.candidate, prefix_length=int(steps[0])).fit(self.data, self.seed)
        return cast(Self, refit.select_steps(steps, horizon))

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, AutoregressionFit):
            return None
        if not set(other.candidate.lags) <= set(self.candidate.lags):
            return False
        own, rivals = (
            np.vstack(
                [
                    np.full(fit.data.n_rows, float(fit.candidate.regressor_formula.has_intercept)),
                    fit.encoder.series.regressors,
                ]
            ).T
            for fit in (self, other)
        )
        residuals = rivals - own @ np.linalg.lstsq(own, rivals)[0]
        return bool(np.all(np.abs(residuals) <= 1e-8 * np.abs(rivals).max(axis=0)))

    def overlaps_with(self, other: Fit) -> bool | None:
        return isinstance(other, AutoregressionFit) or None

    def get_restriction(self, smaller: Fit) -> Restriction:
        return Restriction()
