"""Starting values for a hidden Markov model: short runs of EM, of which the best continue."""

from collections.abc import Callable, Iterator
from itertools import cycle
from math import inf

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.time_series.markov.chain import (
    MIN_PROBABILITY,
    Chain,
    Moments,
    Observations,
    StateFilter,
)
from whichmodel.families.time_series.markov.coordinates import ChainLayout

START_COUNT = 10
_MAX_ATTEMPTS = 2
_STAGES = ((8, 4), (16, 2))
"""The iterations of each stage, and the number of runs that it keeps."""
_SAME_RUN_TOLERANCE = 0.05
_EM_TOLERANCE = 1e-3
_COLLAPSED_SD = 1e-6
_INITIAL_DF = 6.0
_SUMMARIES = ((False, 1), (True, 15), (False, 15), (True, 3), (False, 1))
"""Whether a start splits the steps by spread and not by level, and the window that it averages."""
_LABEL_UNCERTAINTY = 0.1
_OUTLIER_QUANTILE = 0.01

type _Run = tuple[float, Chain]


def clip_outliers(values: FloatArray) -> FloatArray:
    """Limit extreme values, onto which the normal updates of EM would collapse a state."""
    levels = [_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE]
    low, high = np.nanquantile(values, levels, axis=1, keepdims=True)
    width = np.where(high > low, high - low, inf)
    return np.asarray(np.clip(values, low - width, high + width))


def search_chains(
    layout: ChainLayout,
    values: FloatArray,
    is_degenerate: Callable[[Chain], bool],
    rng: np.random.Generator,
) -> list[Chain]:
    """Return the most promising distinct chains for the whitened `values`.

    If a state collapses in every run, the result is at most one start, from which an optimiser can
    approach the edge of the feasible chains.
    """
    observations, labellings = Observations.from_values(values), _draw_labels(layout, values, rng)

    def run_em(chain: Chain | None, iteration_count: int) -> _Run | None:
        loglik = -inf
        for _ in range(iteration_count):
            if chain is None:
                return None
            states = StateFilter(chain, observations)
            if states.loglik < loglik + _EM_TOLERANCE:
                break
            loglik, moments = states.loglik, states.compute_moments()
            # A transition from the last step to the first stands in for the stationary start.
            moments.transition_counts[:] += np.outer(states.smoothed[:, -1], states.smoothed[:, 0])
            chain = _maximise_moments(layout, moments)
        return None if chain is None or is_degenerate(chain) else (loglik, chain)

    for _ in range(_MAX_ATTEMPTS):
        starts = [
            _maximise_moments(layout, _sum_by_label(layout, observations, next(labellings)))
            for _ in range(START_COUNT if layout.state_count > 1 else 1)
        ]
        chains = list(filter(None, starts))
        for iteration_count, kept_count in _STAGES:
            runs = filter(None, (run_em(chain, iteration_count) for chain in chains))
            chains = [*_iterate_distinct(sorted(runs, key=lambda run: -run[0]))][:kept_count]
        if chains:
            return chains
    return [chain for chain in starts if chain is not None and not is_degenerate(chain)][:1]


def _iterate_distinct(runs: list[_Run]) -> Iterator[Chain]:
    previous = inf
    for loglik, chain in runs:
        if loglik < previous - _SAME_RUN_TOLERANCE:
            previous = loglik
            yield chain


def _draw_labels(
    layout: ChainLayout, values: FloatArray, rng: np.random.Generator
) -> Iterator[IntArray]:
    """Yield labellings that cut the steps' local level or spread at random quantiles."""
    values = np.nan_to_num(values)
    for is_spread, window in cycle(_SUMMARIES):
        summary = np.abs(values).sum(axis=0) if is_spread else rng.normal(size=len(values)) @ values
        window = min(window, len(summary))
        summary = np.convolve(summary, np.ones(window), "same")
        shares = rng.dirichlet(np.full(layout.state_count, 4.0))
        yield np.searchsorted(np.quantile(summary, shares.cumsum()[:-1]), summary)


def _sum_by_label(layout: ChainLayout, observations: Observations, labels: IntArray) -> Moments:
    count, size = layout.state_count, layout.outcome_count + 1
    indicators = (labels == np.arange(count)[:, None]).astype(float)
    weights = indicators + _LABEL_UNCERTAINTY / count
    weighted = (weights @ observations.products.T).reshape(count, size, size)
    return Moments(weights @ np.roll(weights, -1, axis=1).T, weighted[:, -1, -1], weighted)


def _maximise_moments(layout: ChainLayout, moments: Moments) -> Chain | None:
    """Take EM's maximisation step, or return None if a state collapses."""
    counts = moments.transition_counts
    if layout.is_independent:
        counts = np.broadcast_to(counts.sum(axis=0), counts.shape)
    with np.errstate(all="ignore"):
        means = moments.weighted[:, -1, :-1] / moments.weighted[:, -1, -1:]
        try:
            roots = np.linalg.cholesky(
                moments.compute_scatters(means) / moments.counts[:, None, None]
            )
        except np.linalg.LinAlgError:
            return None
        transitions = np.maximum(counts / counts.sum(axis=1, keepdims=True), MIN_PROBABILITY)
    if not (np.isfinite(transitions).all() and roots.diagonal(0, 1, 2).min() > _COLLAPSED_SD):
        return None
    df = _INITIAL_DF if layout.has_t_emissions else inf
    return Chain(transitions, means, np.linalg.inv(roots), df)
