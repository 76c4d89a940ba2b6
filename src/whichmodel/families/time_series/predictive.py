"""The predictive distributions of several steps, on the scale of the transformed outcome."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, isinf

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.links import IDENTITY
from whichmodel.distributions.normal import compute_standard_normal_log_density
from whichmodel.distributions.response import Response
from whichmodel.distributions.student import StudentT

_MAX_ITERATIONS = 60
_PROBABILITY_TOLERANCE = 1e-8


class Predictive(ABC):
    """One distribution per target step. A result is NaN where the past does not determine it."""

    @abstractmethod
    def compute_log_densities(self, values: FloatArray) -> FloatArray:
        """Return the log density of each column of `values`, which has shape (outcome, target)."""

    @abstractmethod
    def compute_means(self) -> FloatArray:
        """Return the mean of the first outcome at each target."""

    @abstractmethod
    def compute_probabilities(self, values: FloatArray) -> FloatArray:
        """Return the first outcome's distribution function at `values`, one for each target."""

    @abstractmethod
    def compute_quantiles(self, probability: float) -> FloatArray:
        """Return a quantile of the first outcome at each target."""


@dataclass(frozen=True, eq=False)
class MixturePredictive(Predictive):
    """A mixture of normal or Student-t distributions of one outcome.

    The components are hidden states or simulated paths; a linear model has only one.

    Attributes:
        locations: The centres, shape (component, target).
        scales: The scales, in the same shape.
        weights: The probabilities, in the same shape. By default they are equal.
        df: The degrees of freedom, which are infinite for normal components.
    """

    locations: FloatArray
    scales: FloatArray
    weights: FloatArray | None = None
    df: float = inf

    @classmethod
    def from_estimates(
        cls, locations: FloatArray, scales: FloatArray, step_count: int, mean_parameter_count: int
    ) -> MixturePredictive:
        """Widen normal components whose parameters were estimated by maximum likelihood.

        The factor (n + k) / (n - k) is that of Akaike's final prediction error. For a constant
        mean, the result is the exact Student-t predictive distribution that a regression has.
        """
        df = step_count - mean_parameter_count
        return cls(locations, scales * np.sqrt((step_count + mean_parameter_count) / df), df=df)

    def compute_log_densities(self, values: FloatArray) -> FloatArray:
        log_densities = self._compute_component_log_densities(values[0])
        largest = log_densities.max(axis=0)
        return np.asarray(
            largest + np.log(self._average_components(np.exp(log_densities - largest)))
        )

    def compute_means(self) -> FloatArray:
        return self._average_components(self.locations)

    def compute_probabilities(self, values: FloatArray) -> FloatArray:
        from scipy.special import stdtr

        return self._average_components(stdtr(self.df, (values - self.locations) / self.scales))

    def compute_quantiles(self, probability: float) -> FloatArray:
        """Newton's method runs between the components' quantiles, and bisects if it leaves them."""
        from scipy.special import stdtrit

        z = stdtrit(self.df, probability)
        quantiles = self.locations + z * self.scales
        low, high, means = quantiles.min(axis=0), quantiles.max(axis=0), self.compute_means()
        variances = self._average_components(self.scales**2 + (self.locations - means) ** 2)
        values: FloatArray = np.clip(means + z * np.sqrt(variances), low, high)
        for _ in range(_MAX_ITERATIONS if len(quantiles) > 1 else 0):
            excess = self.compute_probabilities(values) - probability
            if not (np.abs(excess) > _PROBABILITY_TOLERANCE).any():
                break
            low, high = np.where(excess < 0, values, low), np.where(excess > 0, values, high)
            densities = self._average_components(
                np.exp(self._compute_component_log_densities(values))
            )
            trial = values - excess / np.maximum(densities, 1e-300)
            values = np.where((low <= trial) & (trial <= high), trial, (low + high) / 2)
        return values

    def _compute_component_log_densities(self, values: FloatArray) -> FloatArray:
        if isinf(self.df):
            z = (values - self.locations) / self.scales
            return np.asarray(compute_standard_normal_log_density(z) - np.log(self.scales))
        response = Response(np.broadcast_to(values, self.locations.shape), 1.0, 0.0)
        return StudentT(IDENTITY).compute_log_density(
            self.locations, response, (np.log(self.scales), np.log(self.df))
        )

    def _average_components(self, values: FloatArray) -> FloatArray:
        if self.weights is None:
            return np.asarray(values.mean(axis=0))
        return np.asarray((values * self.weights).sum(axis=0))
