"""The parameters of a hidden Markov model, and its expectation step on whitened outcomes."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isinf, lgamma, log, pi

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.distributions.normal import LOG_2PI

MIN_PROBABILITY = 1e-12
"""Keeps the chain irreducible, and the predictive density of every value positive."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Outcomes in the form in which a state's distances and moments are each one product.

    Attributes:
        products: The flattened outer product of (outcomes, 1) at each step, shape (entry, step).
            It is zero at a gap.
        is_gap: A mask of the gaps, or None if there is none.
    """

    products: FloatArray
    is_gap: BoolArray | None

    @classmethod
    def from_values(cls, values: FloatArray) -> Observations:
        is_gap = np.isnan(values[0])
        augmented = np.where(is_gap, 0.0, np.vstack([values, np.ones(values.shape[1])]))
        products = (augmented[:, None] * augmented).reshape(-1, values.shape[1])
        return cls(products, is_gap if is_gap.any() else None)


@dataclass(frozen=True, eq=False)
class Chain:
    """The transitions between states, and the distribution of the outcomes in each.

    Attributes:
        transitions: The probability of each column's state after each row's.
        means: Shape (state, outcome).
        whiteners: The inverse lower Cholesky factor of each state's covariance or scale matrix.
        df: The degrees of freedom of t emissions, which all states share; inf for normal ones.
    """

    transitions: FloatArray
    means: FloatArray
    whiteners: FloatArray
    df: float = inf

    @cached_property
    def fundamental_matrix(self) -> FloatArray:
        """The inverse of I - P + 11', which gives the stationary distribution and its gradient."""
        return np.linalg.inv(np.eye(len(self.means)) - self.transitions + 1)

    @cached_property
    def stationary(self) -> FloatArray:
        return np.maximum(self.fundamental_matrix.sum(axis=0), MIN_PROBABILITY)

    @cached_property
    def roots(self) -> FloatArray:
        """The lower Cholesky factor of each state's covariance or scale matrix."""
        return np.linalg.inv(self.whiteners)

    def compute_distances(self, observations: Observations) -> FloatArray:
        """Return the squared Mahalanobis distances, shape (state, step)."""
        maps = np.concatenate([self.whiteners, -self.whiteners @ self.means[..., None]], axis=2)
        return np.asarray((maps.mT @ maps).reshape(len(maps), -1) @ observations.products)

    def compute_log_emissions(self, distances: FloatArray) -> FloatArray:
        size, df = self.means.shape[1], self.df
        constants = np.log(self.whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        if isinf(df):
            return np.asarray(constants - size * LOG_2PI / 2 - 0.5 * distances)
        constants += lgamma((df + size) / 2) - lgamma(df / 2) - size * log(df * pi) / 2
        return np.asarray(constants - (df + size) / 2 * np.log1p(distances / df))


@dataclass(frozen=True, eq=False)
class Moments:
    """The expected complete-data statistics of each state.

    Attributes:
        transition_counts: The expected number of each transition.
        counts: The expected number of observed steps.
        weighted: The sums of the outer products of (outcomes, 1), in which a t emission
            downweights the distant steps. Shape (state, outcome + 1, outcome + 1).
    """

    transition_counts: FloatArray
    counts: FloatArray
    weighted: FloatArray

    def compute_scatters(self, means: FloatArray) -> FloatArray:
        """Return the weighted sums of squares and products about `means`."""
        identities = np.broadcast_to(np.eye(means.shape[1]), (*means.shape, means.shape[1]))
        maps = np.concatenate([identities, -means[..., None]], axis=2)
        return np.asarray(maps @ self.weighted @ maps.mT)


class StateFilter:
    """The state probabilities of `observations` under `chain`, from its stationary distribution.

    Attributes:
        predicted: The probabilities given the earlier steps, shape (state, step).
        log_densities: The one-step log density of the whitened outcomes; 0 at a gap.
    """

    def __init__(self, chain: Chain, observations: Observations) -> None:
        from whichmodel.families.time_series.markov.kernels import run_forward

        self.chain, self.observations = chain, observations
        self.distances = chain.compute_distances(observations)
        ratios = chain.compute_log_emissions(self.distances)
        if observations.is_gap is not None:
            ratios[:, observations.is_gap] = 0.0
        largest = ratios.max(axis=0)
        ratios -= largest
        # The floor avoids subnormal numbers, whose arithmetic is slow.
        self._ratios = np.exp(np.maximum(ratios, -200.0, out=ratios), out=ratios)
        self.predicted, totals = np.empty(ratios.shape), np.empty(ratios.shape[1])
        self.predicted[:, 0] = chain.stationary
        run_forward(chain.transitions, self._ratios, self.predicted, totals)
        self.log_densities: FloatArray = np.log(totals) + largest
        self.loglik = float(self.log_densities.sum())

    @property
    def filtered(self) -> FloatArray:
        """The probabilities given the steps up to each one."""
        return self.predicted * self._ratios

    @cached_property
    def smoothing_ratios(self) -> FloatArray:
        """`smoothed` divided by `predicted`."""
        from whichmodel.families.time_series.markov.kernels import run_backward

        ratios = self._ratios.copy()
        run_backward(self.chain.transitions, ratios)
        return ratios

    @cached_property
    def smoothed(self) -> FloatArray:
        """The probabilities given every step."""
        return self.predicted * self.smoothing_ratios

    def compute_moments(self) -> Moments:
        chain, products, weights = self.chain, self.observations.products, self.smoothed
        size, counts = chain.means.shape[1], weights @ products[-1]
        if not isinf(chain.df):
            weights = weights * ((chain.df + size) / (chain.df + self.distances))
        pairs = self.filtered[:, :-1] @ self.smoothing_ratios[:, 1:].T
        weighted = (weights @ products.T).reshape(-1, size + 1, size + 1)
        return Moments(chain.transitions * pairs, counts, weighted)
