"""`TimeSeriesFit`: the fit of every time-series family."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Literal, Self, overload

import numpy as np
import pandas as pd

from whichmodel.base import limits
from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import IncomparableError, InputError, UnavailableError
from whichmodel.base.validation import validate_integer, validate_simulation_size
from whichmodel.core.capabilities.common import Differentiable, Predicts, Refittable, Simulates
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.capabilities.residuals import HasQuantileResiduals, OutcomeProbabilities
from whichmodel.core.capabilities.sequential import TIME_COLUMN, Sequential
from whichmodel.core.intervals import DEFAULT_LEVEL, ErrorModel, Estimates
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.time_series.intervals import (
    estimate_forecasts,
    estimate_parameter_blocks,
    tabulate_forecasts,
)
from whichmodel.families.time_series.new_steps import read_future_steps, read_new_steps
from whichmodel.families.time_series.predictive import Predictive
from whichmodel.families.time_series.presentation import SeriesForecast
from whichmodel.families.time_series.process import Estimate, compute_derivatives
from whichmodel.families.time_series.series import Series, SeriesEncoder
from whichmodel.families.time_series.specification import TimeSeriesSpecification
from whichmodel.families.time_series.walk_forward import forecast_split
from whichmodel.folds.calendar import Calendar
from whichmodel.formulas.lags import split_lag_name
from whichmodel.report.document import Chart, MethodSentence

_MAX_FORECAST_STEPS = 10_000
_MIN_CHART_STEPS = 10
_NOT_CONVERGED = Diagnostic("not_converged", "The optimiser did not converge from any start.")


class SeriesCapabilities(
    Sequential,
    Refittable,
    Predicts,
    Simulates,
    Differentiable,
    HasIntervals,
    HasQuantileResiduals,
    HasMethodDescription,
):
    """The capabilities that every time-series family has."""


class TimeSeriesFit(RowFit, SeriesCapabilities):
    """A fitted time-series model.

    Attributes:
        candidate: The model that was fitted.
        data: Every step of the series, in time order.
        steps: The indices in `data` of the scored steps.
        loglik: The sum of their one-step log densities, on the scale of the untransformed outcome.
        n_obs: The number of scored steps, which excludes gaps and the conditioning prefix.
        horizon: The number of steps ahead that cross-validation forecasts.
        estimate: The parameter vector and its process.
    """

    candidate: TimeSeriesSpecification
    modelled_dependence = "time"
    heavy_tail_remedy = "a transformed outcome, or a model whose variance changes over time"

    def __init__(
        self,
        candidate: TimeSeriesSpecification,
        encoder: SeriesEncoder,
        estimate: Estimate,
        seed: int,
    ) -> None:
        self.candidate, self.encoder, self.estimate, self.seed = candidate, encoder, estimate, seed
        self.data, self.horizon = encoder.data, 1
        self.n_params, self.converged = len(estimate.parameters), estimate.converged
        self.family_label, self.grid_index = candidate.family_label, candidate.grid_index
        self.diagnostics = estimate.process.diagnose_estimate(estimate.parameters)
        if not estimate.converged:
            self.diagnostics += (_NOT_CONVERGED,)
        self._log_densities = estimate.log_densities + encoder.series.log_jacobian
        self._set_steps(np.flatnonzero(~np.isnan(self._log_densities)))

    def _set_steps(self, steps: IntArray) -> None:
        self.steps, self.n_obs = steps, len(steps)
        self.loglik = float(self._log_densities[steps].sum())
        self.observed = self.encoder.describe_steps(steps)

    def select_steps(self, steps: IntArray, horizon: int = 1) -> Self:
        selected = copy(self)
        selected.horizon = horizon
        vars(selected).pop("_derivatives", None)
        selected._set_steps(steps)
        return selected

    def reorder_units(self, rows: IntArray) -> Fit:
        raise IncomparableError("The steps of a time series cannot be put in another order.")

    @property
    def model_name(self) -> str:
        """The name under which a forecast is shown."""
        return self.candidate.name

    @property
    def breakdown(self) -> Mapping[str, int]:
        return {kind: count for kind, count in self.estimate.process.breakdown.items() if count}

    @property
    def pointwise(self) -> FloatArray:
        return self._log_densities[self.steps]

    @cached_property
    def calendar(self) -> Calendar:
        """The times of the steps, which are the row numbers if the data had none."""
        if TIME_COLUMN in self.data.names:
            return Calendar.from_times(self.data.get_times(TIME_COLUMN))
        return Calendar.from_times(np.arange(self.data.n_rows, dtype=float))

    @property
    def time_index(self) -> pd.Index:
        """The time of every step."""
        return _build_time_index(self.calendar.times)

    def compute_step_log_densities(self, data: DataSource) -> FloatArray:
        series, steps = read_new_steps(self.encoder, self.calendar, data, "A density")
        estimate = self.estimate
        log_densities = estimate.process.compute_log_densities(estimate.parameters, series)
        return (log_densities + series.log_jacobian)[steps]

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate each row's log density, given the earlier rows.

        Args:
            data: A series with the model's columns. If its times follow those of the fitted series,
                it continues that series.

        Returns:
            The log densities of the untransformed outcome, shape (n_rows,). They are 0 at a gap
            and in the conditioning prefix, which add nothing to the likelihood.

        Raises:
            InputError: The times are irregular, or an outcome is outside the model's support.
        """
        log_densities = self.compute_step_log_densities(data)
        return np.where(np.isnan(log_densities), 0.0, log_densities)

    @overload
    def predict(self, data: DataSource, *, interval: Literal[False] = False) -> FloatArray: ...
    @overload
    def predict(
        self, data: DataSource, *, interval: Literal[True], level: float = ...
    ) -> pd.DataFrame: ...
    def predict(
        self, data: DataSource, *, interval: bool = False, level: float = DEFAULT_LEVEL
    ) -> FloatArray | pd.DataFrame:
        """Predict each row from the earlier rows.

        Args:
            data: As for `log_density`. Rows without the outcome continue the fitted series, and so
                get forecasts 1, 2, 3 and more steps ahead.
            interval: Whether to add the standard error and the prediction interval of the outcome.
            level: The probability that an interval contains the outcome.

        Returns:
            The mean or, for a transformed outcome, the back-transformed mean; NaN in the prefix.
            With `interval`, a table with the columns `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: The times are irregular, a regressor is absent, or `level` is invalid.
        """
        predictive, ranks = self._predict_rows(data)
        if interval:
            return (
                tabulate_forecasts(self.encoder, predictive, level)
                .iloc[ranks]
                .reset_index(drop=True)
            )
        return self.encoder.invert_values(predictive.compute_means()[ranks])

    def estimate_predictions(self, data: DataSource, errors: ErrorModel) -> Estimates:
        """The standard errors are those of the outcomes around their forecasts."""
        predictive, ranks = self._predict_rows(data)
        return estimate_forecasts(self.encoder, predictive, ranks)

    def _predict_rows(self, data: DataSource) -> tuple[Predictive, IntArray]:
        """Return the distributions of the rows in time order, and each row's index among them."""
        series, steps = read_new_steps(self.encoder, self.calendar, data, "A prediction")
        return self._predict_steps(series, np.sort(steps)), steps - steps.min()

    @property
    def residual_count(self) -> int:
        return self.n_obs

    def compute_outcome_probabilities(
        self, rows: IntArray, rng: np.random.Generator
    ) -> OutcomeProbabilities | None:
        """Forecasts are wider than the fit, whose variance is estimated, so that is undone."""
        from scipy.special import ndtr, ndtri

        series, steps = self.encoder.series, self.steps[rows]
        probabilities = self._predict_steps(series, steps).compute_probabilities(series.y[steps])
        residuals = ndtri(probabilities.clip(1e-15, 1 - 1e-15))
        probabilities = ndtr(residuals / np.sqrt(np.mean(residuals**2)))
        return OutcomeProbabilities(probabilities, probabilities)

    @property
    def residuals(self) -> FloatArray:
        series = self.encoder.series
        return series.y[self.steps] - self._predict_steps(series, self.steps).compute_means()

    def _predict_steps(self, series: Series, targets: IntArray) -> Predictive:
        estimate, rng = self.estimate, np.random.default_rng(self.seed)
        return estimate.process.predict_steps(estimate.parameters, series, targets, 1, rng)

    @overload
    def forecast(self, steps: Split, outputs: ForecastOutputs, seed: int) -> Forecast: ...
    @overload
    def forecast(
        self,
        steps: int | None = None,
        *,
        data: DataSource | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> SeriesForecast: ...
    def forecast(
        self,
        steps: Split | int | None = None,
        outputs: ForecastOutputs = ForecastOutputs.POINT,
        seed: int = 0,
        *,
        data: DataSource | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> Forecast | SeriesForecast:
        """Forecast the steps after the end of the series, with prediction intervals.

        Args:
            steps: The number of steps. By default, the rows of `data`, or else two periods and at
                least 10. Cross-validation passes a `Split`, as `Refittable` describes.
            outputs: For cross-validation only.
            seed: For cross-validation only.
            data: The regressors of the future steps, if the model has any.
            level: The probability that an interval contains the outcome.

        Returns:
            The forecast, whose `table` has the columns `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: `steps` or `level` is invalid, or `data` lacks a future regressor.
        """
        if isinstance(steps, Split):
            return forecast_split(self.candidate, self.data, self.steps, steps, self.horizon, seed)
        if not isinstance(outputs, ForecastOutputs):
            raise InputError("Give `data` and `level` by keyword, as in forecast(12, level=0.8).")
        if steps is None and data is None:
            steps = max(2 * self.calendar.period, _MIN_CHART_STEPS)
        if steps is not None:
            limits.check_size_limit(
                validate_integer(steps, "steps"), _MAX_FORECAST_STEPS, "forecast steps"
            )
        return self._forecast_series(read_future_steps(self.encoder, steps, data), level)

    def _forecast_series(self, series: Series, level: float) -> SeriesForecast:
        encoder, targets = self.encoder, np.arange(self.data.n_rows, series.step_count)
        table = tabulate_forecasts(encoder, self._predict_steps(series, targets), level)
        table.index = _build_time_index(self.calendar.list_future_times(len(targets)))
        outcome = encoder.outcome_columns[0]
        history = pd.Series(self.data.numbers(outcome), self.time_index, name=outcome)
        return SeriesForecast(self.model_name, table, level, history, self.describe_methods())

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw a new series from the fitted model.

        Args:
            n: The number of steps. The fitted steps' regressors are repeated in order as far as
                needed. None keeps the fitted steps, with their gaps.
            rng: The source of randomness.

        Returns:
            The steps in time order, with their outcomes replaced.

        Raises:
            InputError: `n` is negative or exceeds the size limit.
        """
        validate_simulation_size(n, has_frequencies=False)
        encoder, estimate = self.encoder, self.estimate
        rows = np.arange(self.data.n_rows if n is None else n) % self.data.n_rows
        regressors = encoder.series.regressors[:, rows]
        values = estimate.process.simulate_values(estimate.parameters, regressors, rng)
        if n is None:
            values[:, ~encoder.series.is_observed] = np.nan
        data = self.data.take(rows)
        # A rival's lag, such as one of the outcome, must be derived again from the new series.
        names = [n for n in data.names if n in encoder.regressor_columns or not split_lag_name(n)]
        columns: dict[str, object] = {name: data.get_typed_column(name) for name in names}
        columns.pop(TIME_COLUMN, None)
        for index, name in enumerate(encoder.outcome_columns):
            columns[name] = encoder.invert_values(values[index], index)
        if len(columns) > len(encoder.outcome_columns):  # A repeated regressor is no clock.
            columns[TIME_COLUMN] = np.arange(len(rows), dtype=float)
        return Dataset(columns, pd.RangeIndex(len(rows)))

    @cached_property
    def _derivatives(self) -> tuple[FloatArray, FloatArray]:
        return compute_derivatives(self.estimate, self.steps)

    def row_scores(self) -> FloatArray:
        return self._derivatives[0]

    def information(self) -> FloatArray:
        return self._derivatives[1]

    def estimate_parameters(self, errors: ErrorModel) -> Sequence[Estimates]:
        """The errors are those of the whole series, to which the model was fitted."""
        steps = np.flatnonzero(~np.isnan(self._log_densities))
        derivatives = (
            self._derivatives
            if len(steps) == self.n_obs
            else compute_derivatives(self.estimate, steps)
        )
        return estimate_parameter_blocks(self.estimate, *derivatives, errors.is_robust)

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        return {"Estimates": self.estimates()}

    def build_charts(self) -> Sequence[Chart]:
        """Return the forecast, unless it needs future regressors."""
        if self.encoder.regressor_columns:
            return ()
        try:
            return [self.forecast().chart]
        except InputError, UnavailableError:
            return ()

    def describe_methods(self) -> Sequence[MethodSentence]:
        return self.candidate.describe_methods()


def _build_time_index(times: AnyArray) -> pd.Index:
    is_whole = times.dtype.kind == "f" and (times % 1 == 0).all()
    return pd.Index(times.astype(int) if is_whole else times, name="time")
