"""What a time-series family implements, and the estimation that all of them share."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.families.time_series.predictive import Predictive
from whichmodel.families.time_series.series import Series
from whichmodel.numerics.batched_bfgs import BatchObjective, minimise_batch

_SAME_OPTIMUM_TOLERANCE = 1e-2
_DERIVATIVE_STEP = 4e-5
_MAX_BATCH_VALUES = 500_000


class Process(BatchObjective):
    """A model together with its training series, from which it takes its scales and its starts.

    The optimiser works on *points*, whose coordinates have a scale of about 1 and do not depend on
    the units of the data. `compute_values` is minus their log-likelihood, up to a constant. The
    *parameters* are a point followed by whatever was concentrated out of the likelihood.
    """

    series: Series
    is_unbounded = False
    """Whether the likelihood can diverge, so that a local maximum beats any unconverged start."""

    @property
    @abstractmethod
    def breakdown(self) -> Mapping[str, int]:
        """The number of parameters of each kind."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        """The lower and upper bound of each coordinate of a point."""

    @abstractmethod
    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        """Return the starting points of all restarts, shape (start, coordinate)."""

    def complete_parameters(self, point: FloatArray) -> FloatArray:
        """Return the parameters that belong to the optimal `point`."""
        return point

    @abstractmethod
    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        """Return the one-step log density of each step; NaN at a gap and in the prefix."""

    def compute_batch_log_densities(self, parameters: FloatArray) -> FloatArray:
        """Return the training series' log densities for each row of `parameters`."""
        return np.array([self.compute_log_densities(row, self.series) for row in parameters])

    @abstractmethod
    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> Predictive:
        """Predict each of the increasing `targets` from the steps at least `horizon` before it."""

    @abstractmethod
    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw outcomes, shape (outcome, step), given `regressors` of shape (column, step)."""

    @abstractmethod
    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        """Return the conventional parameters by name, in the units of the data."""

    @property
    def positive_estimates(self) -> Collection[str]:
        """The estimates that are positive by definition, and so are not tested against zero."""
        return ("sigma2",)

    def diagnose_estimate(self, parameters: FloatArray) -> tuple[Diagnostic, ...]:
        """Return warnings about `parameters`, such as an estimate on a boundary."""
        return ()


@dataclass(frozen=True, eq=False)
class Estimate:
    """The maximum of a process's likelihood.

    Attributes:
        process: The model and its training series.
        parameters: The estimated parameters.
        log_densities: What `Process.compute_log_densities` gives for the training series.
        converged: Whether the best start converged.
        start_count: The number of starts.
        reached_count: The number of starts that reached the best optimum.
    """

    process: Process
    parameters: FloatArray
    log_densities: FloatArray
    converged: bool = True
    start_count: int = 1
    reached_count: int = 1


def validate_length(series: Series, prefix_length: int, parameter_count: int) -> None:
    """Raise `InputError` unless `series` has more steps after its prefix than parameters."""
    required = prefix_length + parameter_count + 1
    if series.observed_count < required:
        prefix = f"{prefix_length:,} to condition on, and " if prefix_length else ""
        raise InputError(
            f"The series is too short: it has {format_count(series.observed_count, 'value')}, and "
            f"the model needs at least {required:,} ({prefix}more than its "
            f"{format_count(parameter_count, 'parameter')}).",
            hint="Use a smaller model, a shorter period or a longer series.",
        )


def estimate_process(process: Process, seed: int) -> Estimate:
    """Maximise the likelihood from every start, or raise `FitError` if none is feasible."""
    starts = process.draw_starts(np.random.default_rng(seed))
    result = minimise_batch(process, starts, *process.bounds)
    values = result.values
    if process.is_unbounded and (result.converged & np.isfinite(values)).any():
        values = np.where(result.converged, values, np.inf)
    best = int(values.argmin())
    if not np.isfinite(values[best]):
        raise FitError(f"None of {format_count(len(starts), 'start')} has a finite likelihood.")
    has_reached = values < values[best] + _SAME_OPTIMUM_TOLERANCE
    parameters = process.complete_parameters(result.points[best])
    return Estimate(
        process,
        parameters,
        process.compute_log_densities(parameters, process.series),
        bool(result.converged[has_reached].any()),
        len(starts),
        int(has_reached.sum()),
    )


def compute_derivatives(estimate: Estimate, steps: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the scores of `steps` and their observed information, by central differences."""
    process, parameters, size = estimate.process, estimate.parameters, len(estimate.parameters)
    axes, (rows, columns) = _DERIVATIVE_STEP * np.eye(size), np.triu_indices(size, 1)

    def compute_changes(displacements: FloatArray) -> FloatArray:
        log_densities = process.compute_batch_log_densities(parameters + displacements)
        return np.nan_to_num(log_densities[:, steps] - estimate.log_densities[steps])

    forward, backward = np.split(compute_changes(np.vstack([axes, -axes])), 2)
    curvatures = (forward + backward).sum(axis=1)
    hessian = np.diag(curvatures)
    chunk_size = max(_MAX_BATCH_VALUES // process.series.step_count // 2, 1)
    for first in range(0, len(rows), chunk_size):
        i, j = rows[first : first + chunk_size], columns[first : first + chunk_size]
        changes = compute_changes(np.vstack([axes[i] + axes[j], -axes[i] - axes[j]]))
        joint = changes.sum(axis=1).reshape(2, -1).sum(axis=0)
        hessian[i, j] = hessian[j, i] = (joint - curvatures[i] - curvatures[j]) / 2
    return (forward - backward).T / (2 * _DERIVATIVE_STEP), -hessian / _DERIVATIVE_STEP**2
