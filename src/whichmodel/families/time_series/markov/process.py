"""A hidden Markov model bound to its training series, whose outcomes it whitens."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isinf, log

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError
from whichmodel.families.mixture.resolution import MIN_SD_IN_STEPS, estimate_coarse_step
from whichmodel.families.time_series.markov.chain import Chain, Observations, StateFilter
from whichmodel.families.time_series.markov.coordinates import ChainLayout
from whichmodel.families.time_series.markov.starts import clip_outliers, search_chains
from whichmodel.families.time_series.predictive import MixturePredictive
from whichmodel.families.time_series.process import Process
from whichmodel.families.time_series.series import Series

_MIN_STATE_STEPS = 5
_MIN_RELATIVE_SD = 0.02
_FREQUENT_STATE_FACTOR, _MIN_FREQUENT_RELATIVE_SD = 6, 1e-3
"""A state with this multiple of the fewest steps is no chance cluster, so it may be narrower,
unless the series has repeated values for it to collapse onto."""
_MIN_CORRELATION_EIGENVALUE = 1e-10
_DF_BOUNDS = (1.0, 200.0)
_HESSIAN_STEP = 1e-5
_TOLERANCE = 1e-4


class MarkovProcess(Process):
    """The likelihood is unbounded, so a chain with a degenerate state is infeasible."""

    is_unbounded = True

    def __init__(self, layout: ChainLayout, series: Series) -> None:
        self.layout, self.series = layout, series
        observed = series.values[:, series.is_observed]
        scales, correlations = observed.std(axis=1), np.atleast_2d(np.corrcoef(observed))
        if np.linalg.eigvalsh(correlations)[0] < _MIN_CORRELATION_EIGENVALUE:
            raise InputError(
                "The columns are linearly dependent, so the likelihood has no maximum.",
                hint="Remove a column that the others determine.",
            )
        self._centre = observed.mean(axis=1, keepdims=True)
        self._root = scales[:, None] * np.linalg.cholesky(correlations)
        self._log_jacobian = -float(np.log(self._root.diagonal()).sum())
        self._min_sds = MIN_SD_IN_STEPS * np.array([estimate_coarse_step(y) for y in observed])
        self._has_repeated_values = any(
            np.unique_counts(y).counts.max() >= _MIN_STATE_STEPS for y in observed
        )
        self._latest: dict[bytes, StateFilter] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": {}}

    @property
    def breakdown(self) -> Mapping[str, int]:
        return self.layout.breakdown

    @property
    def bounds(self) -> tuple[FloatArray, FloatArray]:
        lower, upper = np.repeat([[-inf], [inf]], self.layout.parameter_count, axis=1)
        if self.layout.has_t_emissions:
            lower[-1], upper[-1] = map(log, _DF_BOUNDS)
        return lower, upper

    def _whiten_values(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.linalg.inv(self._root) @ (values - self._centre))

    @cached_property
    def _observations(self) -> Observations:
        return Observations.from_values(self._whiten_values(self.series.values))

    def _is_degenerate(self, chain: Chain) -> bool:
        """Return whether a state is rare, much narrower than the rest, or fits the rounding."""
        if self.layout.state_count == 1:
            return False
        min_steps = max(_MIN_STATE_STEPS, 2 * self.layout.outcome_count + 2)
        step_counts = chain.stationary * self.series.observed_count
        if not step_counts.min() >= min_steps:
            return True
        pooled = np.einsum("k,kij,klj->il", chain.stationary, chain.roots, chain.roots)
        # The trace bounds the largest ratio of the pooled variance to a state's, in any direction.
        ratios = np.einsum("kij,jl,kil->k", chain.whiteners, pooled, chain.whiteners)
        is_frequent = step_counts >= _FREQUENT_STATE_FACTOR * min_steps
        may_be_narrow = is_frequent & (not self._has_repeated_values)
        min_relative_sds = np.where(may_be_narrow, _MIN_FREQUENT_RELATIVE_SD, _MIN_RELATIVE_SD)
        if not (ratios < min_relative_sds**-2).all():
            return True
        return bool(self._min_sds.any() and (self._compute_scales(chain) < self._min_sds).any())

    def _compute_scales(self, chain: Chain) -> FloatArray:
        return np.asarray(np.linalg.norm(self._root @ chain.roots, axis=2))

    def draw_starts(self, rng: np.random.Generator) -> FloatArray:
        values = self._whiten_values(self.series.values)
        if self.layout.has_t_emissions:
            values = clip_outliers(values)
        if not (chains := search_chains(self.layout, values, self._is_degenerate, rng)):
            raise FitError(
                f"From every start, one of the {self.layout.state_count} states collapsed onto a "
                "few steps or onto repeated values."
            )
        return np.array([self.layout.build_point(chain) for chain in chains])

    def compute_values(self, points: FloatArray, runs: IntArray) -> FloatArray:
        """The filters are kept, because the gradient is next asked for at the same points."""
        chains = {point.tobytes(): self.layout.build_chain(point) for point in points}
        self._latest = latest = {
            key: StateFilter(chain, self._observations)
            for key, chain in chains.items()
            if not self._is_degenerate(chain)
        }
        filters = (latest.get(point.tobytes()) for point in points)
        return np.array([inf if item is None else -item.loglik for item in filters])

    def compute_gradients(
        self, points: FloatArray, runs: IntArray, values: FloatArray
    ) -> FloatArray:
        return np.array([self._compute_gradient(point) for point in points])

    def _compute_gradient(self, point: FloatArray) -> FloatArray:
        states = self._latest.get(point.tobytes()) or self.filter_states(point, self.series)
        return -self.layout.compute_gradient(point, states)

    def compute_hessians(
        self, points: FloatArray, runs: IntArray, values: FloatArray
    ) -> FloatArray:
        displacements = _HESSIAN_STEP * np.eye(points.shape[1] + 1, points.shape[1])
        gradients = np.array(
            [self.compute_gradients(point + displacements, runs, values) for point in points]
        )
        hessians = (gradients[:, :-1] - gradients[:, -1:]) / _HESSIAN_STEP
        return np.asarray((hessians + hessians.mT) / 2)

    def compute_tolerances(self, runs: IntArray, values: FloatArray) -> float:
        return _TOLERANCE

    def complete_parameters(self, point: FloatArray) -> FloatArray:
        """Number the states from the most frequent."""
        self._latest, chain = {}, self.layout.build_chain(point)
        order = np.argsort(-chain.stationary, kind="stable")
        transitions = chain.transitions[np.ix_(order, order)]
        ordered = Chain(transitions, chain.means[order], chain.whiteners[order], chain.df)
        return self.layout.build_point(ordered)

    def filter_states(self, parameters: FloatArray, series: Series) -> StateFilter:
        """Return the state probabilities of `series`."""
        observations = self._observations
        if series is not self.series:
            observations = Observations.from_values(self._whiten_values(series.values))
        return StateFilter(self.layout.build_chain(parameters), observations)

    def compute_log_densities(self, parameters: FloatArray, series: Series) -> FloatArray:
        log_densities = self.filter_states(parameters, series).log_densities + self._log_jacobian
        return np.where(series.is_observed, log_densities, np.nan)

    def compute_log_emissions(self, chain: Chain, values: FloatArray) -> FloatArray:
        """Return the log density of each column of `values` in each state."""
        distances = chain.compute_distances(Observations.from_values(self._whiten_values(values)))
        return chain.compute_log_emissions(distances) + self._log_jacobian

    def describe_states(self, chain: Chain) -> tuple[FloatArray, FloatArray]:
        """Return the means and scales in the units of the data, each of shape (state, outcome)."""
        return chain.means @ self._root.T + self._centre.T, self._compute_scales(chain)

    def predict_steps(
        self,
        parameters: FloatArray,
        series: Series,
        targets: IntArray,
        horizon: int,
        rng: np.random.Generator,
    ) -> MixturePredictive:
        states = self.filter_states(parameters, series)
        chain, origins = states.chain, np.maximum(targets - horizon + 1, 0)
        steps = np.linalg.matrix_power(chain.transitions.T, horizon - 1)
        weights = steps @ states.predicted[:, origins]
        means, scales = (
            np.broadcast_to(item[:, :1], weights.shape) for item in self.describe_states(chain)
        )
        return _StatePredictive(means, scales, weights, chain.df, process=self, chain=chain)

    def simulate_values(
        self, parameters: FloatArray, regressors: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        chain, count = self.layout.build_chain(parameters), regressors.shape[1]
        thresholds = np.vstack([chain.transitions, chain.stationary]).cumsum(axis=1)[:, :-1]
        draws, states, state = rng.random(count), [], -1
        for successors in np.array([np.searchsorted(row, draws) for row in thresholds]).T.tolist():
            states.append(state := successors[state])
        errors = np.matvec(chain.roots[states], rng.standard_normal((count, chain.means.shape[1])))
        if not isinf(chain.df):
            errors /= np.sqrt(rng.chisquare(chain.df, (count, 1)) / chain.df)
        return np.asarray(self._centre + self._root @ (chain.means[states] + errors).T)

    def list_estimates(self, parameters: FloatArray) -> dict[str, float]:
        chain, estimates = self.layout.build_chain(parameters), {}
        (means, scales), has_t_emissions = self.describe_states(chain), self.layout.has_t_emissions
        for name, values in (("mean", means), ("scale" if has_t_emissions else "sd", scales)):
            for (state, outcome), value in np.ndenumerate(values):
                suffix = f", outcome {outcome + 1}" if self.layout.outcome_count > 1 else ""
                estimates[f"{name}[state {state + 1}{suffix}]"] = float(value)
        return estimates | ({"df": chain.df} if has_t_emissions else {})

    @cached_property
    def positive_estimates(self) -> Collection[str]:
        layout = self.layout
        names = list(self.list_estimates(np.ones(layout.parameter_count)))
        return names[layout.breakdown["means"] :]

    def diagnose_estimate(self, parameters: FloatArray) -> tuple[Diagnostic, ...]:
        if not self.layout.has_t_emissions or parameters[-1] < log(_DF_BOUNDS[1]) - 1e-9:
            return ()
        message = f"The tails are not heavy: df is at its limit of {_DF_BOUNDS[1]:g}."
        return (Diagnostic("boundary", message),)


@dataclass(frozen=True, eq=False)
class _StatePredictive(MixturePredictive):
    """The first outcome's mixture over the states, with the joint density of all outcomes."""

    process: MarkovProcess = field(kw_only=True)
    chain: Chain = field(kw_only=True)

    def compute_log_densities(self, values: FloatArray) -> FloatArray:
        from scipy.special import logsumexp

        log_emissions = self.process.compute_log_emissions(self.chain, values)
        return np.asarray(logsumexp(log_emissions, axis=0, b=self.weights))
