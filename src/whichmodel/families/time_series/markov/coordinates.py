"""The unconstrained coordinates of a hidden Markov model, and the gradient in them.

A row of transition probabilities is a point on a sphere, squared, and its coordinates are the
angles. A probability of zero is then an ordinary interior maximum. The other coordinates are the
means, the whiteners with their diagonals on the log scale, and log df.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, log

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.families.time_series.markov.chain import MIN_PROBABILITY, Chain, StateFilter


@dataclass(frozen=True)
class ChainLayout:
    """The size of a model. If `is_independent`, every state has the same row of transitions."""

    state_count: int
    outcome_count: int
    has_t_emissions: bool
    is_independent: bool

    @cached_property
    def breakdown(self) -> Mapping[str, int]:
        states, outcomes = self.state_count, self.outcome_count
        return {
            "transitions": (1 if self.is_independent else states) * (states - 1),
            "means": states * outcomes,
            "covariances": states * outcomes * (outcomes + 1) // 2,
            "df": int(self.has_t_emissions),
        }

    @property
    def parameter_count(self) -> int:
        return sum(self.breakdown.values())

    @cached_property
    def _triangle(self) -> BoolArray:
        return np.tri(self.outcome_count, dtype=bool)

    def _get_angles(self, point: FloatArray) -> FloatArray:
        row_count = 1 if self.is_independent else self.state_count
        return point[: self.breakdown["transitions"]].reshape(row_count, self.state_count - 1)

    def build_chain(self, point: FloatArray) -> Chain:
        states, outcomes, angles = self.state_count, self.outcome_count, self._get_angles(point)
        transitions = np.ones((states, states))
        transitions[:, :-1] = np.sin(angles) ** 2
        transitions[:, 1:] *= np.cumprod(np.cos(angles) ** 2, axis=1)
        end = angles.size + states * outcomes
        entries = point[end : end + self.breakdown["covariances"]].reshape(states, -1)
        whiteners = np.zeros((states, outcomes, outcomes))
        whiteners[:, self._triangle] = entries
        diagonals = np.einsum("kii->ki", whiteners)
        np.exp(diagonals, out=diagonals)
        return Chain(
            np.maximum(transitions, MIN_PROBABILITY),
            point[angles.size : end].reshape(states, outcomes),
            whiteners,
            exp(point[-1]) if self.has_t_emissions else inf,
        )

    def build_point(self, chain: Chain) -> FloatArray:
        transitions = chain.transitions[:1] if self.is_independent else chain.transitions
        angles = np.arctan2(np.sqrt(transitions[:, :-1]), np.sqrt(_sum_later_entries(transitions)))
        whiteners = chain.whiteners.copy()
        diagonals = np.einsum("kii->ki", whiteners)
        np.log(diagonals, out=diagonals)
        log_df = [log(chain.df)] if self.has_t_emissions else []
        parts = (angles, chain.means, whiteners[:, self._triangle], log_df)
        return np.concatenate(parts, axis=None)

    def compute_gradient(self, point: FloatArray, states: StateFilter) -> FloatArray:
        """Return the gradient of the log-likelihood, which is that of the complete data's."""
        chain, moments = states.chain, states.compute_moments()
        start_slopes = chain.fundamental_matrix @ states.smoothing_ratios[:, 0]
        counts = moments.transition_counts
        counts = counts + chain.transitions * np.outer(chain.stationary, start_slopes)
        if self.is_independent:
            counts = counts.sum(axis=0, keepdims=True)
        # Where the floor on a probability is active, the likelihood is flat in its angle.
        tangents = np.tan(self._get_angles(point))
        inverses = tangents / (tangents**2 + MIN_PROBABILITY)
        tangents = tangents / (1 + MIN_PROBABILITY * tangents**2)
        angle_slopes = 2 * (counts[:, :-1] * inverses - _sum_later_entries(counts) * tangents)
        sums = moments.weighted[:, -1, :-1] - moments.weighted[:, -1, -1:] * chain.means
        mean_slopes = np.matvec(chain.whiteners.mT @ chain.whiteners, sums)
        whitener_slopes = -chain.whiteners @ moments.compute_scatters(chain.means)
        diagonals = np.einsum("kii->ki", whitener_slopes)
        diagonals *= chain.whiteners.diagonal(axis1=1, axis2=2)
        diagonals += moments.counts[:, None]
        df_slope = [_differentiate_log_df(states)] if self.has_t_emissions else []
        parts = (angle_slopes, mean_slopes, whitener_slopes[:, self._triangle], df_slope)
        return np.concatenate(parts, axis=None)


def _sum_later_entries(matrix: FloatArray) -> FloatArray:
    """Return, for each column but the last, each row's sum over the columns after it."""
    return np.cumsum(matrix[:, :0:-1], axis=1)[:, ::-1]


def _differentiate_log_df(states: StateFilter) -> float:
    from scipy.special import digamma

    df, size, distances = states.chain.df, states.chain.means.shape[1], states.distances
    slopes = (distances - size) / (df + distances) - np.log1p(distances / df)
    slopes += digamma((df + size) / 2) - digamma(df / 2)
    return float(df / 2 * (states.smoothed * slopes).sum(axis=0) @ states.observations.products[-1])
