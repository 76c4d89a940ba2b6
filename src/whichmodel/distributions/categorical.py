"""Distributions over a finite set of levels: ordinal and multinomial."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.base import Distribution, JointDistribution, Predictors
from whichmodel.distributions.binomial import Binomial
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import (
    CLOGLOG,
    LOG,
    LOGIT,
    POSITIVE,
    PROBIT,
    UNIT_INTERVAL,
    ProbabilityLink,
)
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray

_OUTER_THRESHOLD = 1e8  # Stands for infinity, whose products with zero would be NaN.


@dataclass(frozen=True)
class CategoricalDistribution(JointDistribution):
    """A distribution of indices into `levels`. The two default levels stand in until a fit."""

    link: ProbabilityLink
    levels: tuple[Hashable, ...] = (0, 1)

    measure = "mass"
    is_concave = True
    is_categorical = True
    special_case = Binomial

    @abstractmethod
    def list_parameters(self) -> tuple[Parameter, ...]:
        """Return the parameters, of which there is one for each level after the first."""

    @abstractmethod
    def compute_probabilities(self, eta: FloatArray, auxiliary: Auxiliary) -> FloatArray:
        """Return the probability of each level, on a new first axis."""

    @property
    def coefficient_key(self) -> Hashable:
        return self.label, self.levels

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        return replace(self, levels=levels)

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        indices = np.arange(len(self.levels), dtype=float)
        return np.tensordot(indices, self.compute_probabilities(eta, auxiliary), 1)

    @cached_property
    def has_scores(self) -> bool:
        """Whether the levels are ordered numbers, such as ratings."""
        return self.is_ordered and all(isinstance(level, int | float) for level in self.levels)

    def derive_traits(self) -> dict[str, object]:
        is_scalar = self.has_scores or len(self.levels) == 2
        shape = () if is_scalar else (len(self.levels),)
        return {"parameters": self.list_parameters(), "prediction_shape": shape}

    def compute_prediction(
        self, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray = 1.0
    ) -> FloatArray:
        """Return the expected score, or else probabilities: of the second of two levels, or all."""
        probabilities: FloatArray = np.moveaxis(self.compute_probabilities(eta, auxiliary), 0, -1)
        if self.has_scores:
            scores: FloatArray = probabilities @ np.array(self.levels, dtype=float)
            return scores
        return probabilities if self.prediction_shape else probabilities[..., 1]

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        total = np.zeros(np.broadcast_shapes(y.shape, eta.shape))
        for index, probabilities in enumerate(self.compute_probabilities(eta, auxiliary)):
            total += (y >= index) * probabilities
        return np.where(y < len(self.levels) - 1, total.clip(0, 1), 1.0)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        cumulative = self.compute_probabilities(eta, auxiliary)[:-1].cumsum(axis=0)
        samples: FloatArray = (rng.random(eta.shape) > cumulative).sum(axis=0, dtype=float)
        return samples

    def estimate_proportions(self, response: Response) -> FloatArray:
        """Return each level's proportion of the cases, with half a case added to each."""
        counts = np.bincount(response.y.astype(int), response.frequencies, len(self.levels)) + 0.5
        proportions: FloatArray = counts / counts.sum()
        return proportions

    def read_probabilities(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> FloatArray | None:
        """Return the probabilities that `other` gives `levels`; None if it has other outcomes."""
        if type(other) is Binomial and len(self.levels) == 2 and np.all(np.equal(weights, 1)):
            return np.exp(other.link.compute_log_probabilities(eta)[::-1])
        if not isinstance(other, CategoricalDistribution) or len(other.levels) != len(self.levels):
            return None
        probabilities = other.compute_probabilities(eta, auxiliary)
        if set(other.levels) == set(self.levels):
            return probabilities[[other.levels.index(level) for level in self.levels]]
        return probabilities


class Ordinal(CategoricalDistribution):
    """The cumulative link model P(y <= j) = F(threshold j - eta) (McCullagh 1980).

    The first threshold is 0, so eta has an intercept. Each auxiliary parameter is the logarithm of
    the gap between two thresholds, which keeps them in order.
    """

    label = "Ordinal"
    is_ordered = True
    has_numeric_mean = False

    def list_parameters(self) -> tuple[Parameter, ...]:
        gaps = (Parameter(f"width of {level}", (LOG,), POSITIVE) for level in self.levels[1:-1])
        return Parameter("location", (LOGIT, PROBIT, CLOGLOG), UNIT_INTERVAL), *gaps

    @property
    def threshold_labels(self) -> list[str]:
        return [f"{lower}|{upper}" for lower, upper in pairwise(self.levels)]

    def compute_thresholds(self, auxiliary: Auxiliary) -> FloatArray:
        """Return the thresholds between the levels, on a new first axis."""
        gaps = np.broadcast_arrays(0.0, *map(np.exp, auxiliary))
        return np.cumsum(gaps, axis=0)

    def _compute_limits(
        self, y: FloatArray, eta: FloatArray, auxiliary: Auxiliary
    ) -> tuple[FloatArray, FloatArray]:
        """Return the interval in which the latent error gives the level `y`."""
        thresholds = self.compute_thresholds(auxiliary)
        outer = np.full((1, *thresholds.shape[1:]), _OUTER_THRESHOLD)
        limits, indices = np.concatenate([-outer, thresholds, outer]), y.astype(int)
        if limits.ndim == 1:
            return limits[indices] - eta, limits[indices + 1] - eta
        indices = indices.reshape((1,) * (limits.ndim - indices.ndim) + indices.shape)
        lower, upper = (np.take_along_axis(limits, indices + shift, 0)[0] for shift in (0, 1))
        return lower - eta, upper - eta

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        limits = self._compute_limits(response.y, eta, auxiliary)
        return self.link.differentiate_interval(*limits).log_probability

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        y, gaps = response.y, [np.exp(log_gap) for log_gap in auxiliary]
        interval = self.link.differentiate_interval(*self._compute_limits(y, eta, auxiliary))
        shift_score = interval.lower_score + interval.upper_score
        upper_curvature = interval.upper_curvature + interval.cross_curvature
        shift_curvature = upper_curvature + interval.lower_curvature + interval.cross_curvature
        # The gap of level k moves the upper limit of that level, and both limits of those above.
        scores, shift_curvatures = [-shift_score], [-shift_curvature]
        for level, gap in enumerate(gaps, start=1):
            is_above, is_level = y > level, y == level
            scores.append(gap * (is_above * shift_score + is_level * interval.upper_score))
            shift_curvatures.append(gap * (is_above * shift_curvature + is_level * upper_curvature))

        def compute_curvature(j: int, k: int) -> FloatArray:
            if j == 0:
                return -shift_curvatures[k]
            curvature: FloatArray = gaps[j - 1] * shift_curvatures[k]
            if j == k:
                curvature -= scores[k] + gaps[k - 1] ** 2 * (y == k) * interval.cross_curvature
            return curvature

        return JointDerivatives(interval.log_probability, scores, compute_curvature)

    def compute_probabilities(self, eta: FloatArray, auxiliary: Auxiliary) -> FloatArray:
        responses = (Response(np.full(1, float(index))) for index in range(len(self.levels)))
        return np.exp([self.compute_log_density(eta, level, auxiliary) for level in responses])

    def _estimate_thresholds(self, response: Response) -> FloatArray:
        return self.link.compute_predictor(self.estimate_proportions(response).cumsum()[:-1])

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        """Return the median of each row's latent variable, in the model without predictors."""
        proportions = self.estimate_proportions(response)
        medians = self.link.compute_predictor(proportions.cumsum() - proportions / 2)
        eta: FloatArray = (medians - self._estimate_thresholds(response)[0])[response.y.astype(int)]
        return eta

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        return tuple(np.log(np.diff(self._estimate_thresholds(response))).tolist())

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if other == self:
            return eta, auxiliary
        if (probabilities := self.read_probabilities(other, eta, auxiliary, weights)) is None:
            return None
        thresholds = self.link.compute_predictor(probabilities.cumsum(axis=0)[:-1])
        return -thresholds[0], tuple(np.log(np.diff(thresholds, axis=0)))


class Multinomial(CategoricalDistribution):
    """Baseline-category logits: each level after the first has its own linear predictor."""

    label = "Multinomial"
    has_numeric_mean = False

    def list_parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(str(level), (LOGIT,), UNIT_INTERVAL, "formula") for level in self.levels[1:]
        )

    def _compute_log_probabilities(self, eta: FloatArray, auxiliary: Auxiliary) -> FloatArray:
        logits = np.array(np.broadcast_arrays(0.0, eta, *auxiliary))
        log_probabilities: FloatArray = special.log_softmax(logits, axis=0)
        return log_probabilities

    def compute_probabilities(self, eta: FloatArray, auxiliary: Auxiliary) -> FloatArray:
        return np.exp(self._compute_log_probabilities(eta, auxiliary))

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        return _select_level(self._compute_log_probabilities(eta, auxiliary), response.y)

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        log_probabilities = self._compute_log_probabilities(eta, auxiliary)
        probabilities = list(np.exp(log_probabilities[1:]))
        return JointDerivatives(
            _select_level(log_probabilities, response.y),
            [(response.y == level) - values for level, values in enumerate(probabilities, start=1)],
            lambda j, k: probabilities[j] * ((j == k) - probabilities[k]),
        )

    def _estimate_logits(self, response: Response) -> list[float]:
        proportions = self.estimate_proportions(response)
        logits: list[float] = np.log(proportions[1:] / proportions[0]).tolist()
        return logits

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        return np.full(len(response.y), self._estimate_logits(response)[0])

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        return tuple(self._estimate_logits(response)[1:])

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if (probabilities := self.read_probabilities(other, eta, auxiliary, weights)) is None:
            return None
        first, *others = np.log(probabilities[1:] / probabilities[0])
        return first, others


def _select_level(values: FloatArray, y: FloatArray) -> FloatArray:
    """Return the entry of the first axis of `values` that each `y` indexes."""
    indices = y.astype(int).reshape((1,) * (values.ndim - y.ndim) + y.shape)
    selected: FloatArray = np.take_along_axis(values, indices, axis=0)[0]
    return selected
