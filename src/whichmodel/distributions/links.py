"""Link functions, which map a distribution's parameter to the linear predictor, eta."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.normal import compute_standard_normal_log_density
from whichmodel.distributions.response import ScalarOrArray

type Bounds = tuple[float, float]
"""The lower and upper limits of an open interval."""

type Derivatives = tuple[FloatArray, FloatArray]
"""Each row's score (first derivative) and Hessian weight (negated second derivative)."""

REAL_LINE: Bounds = (-np.inf, np.inf)
POSITIVE: Bounds = (0.0, np.inf)
UNIT_INTERVAL: Bounds = (0.0, 1.0)

_MAX_LOGIT = 100.0  # Beyond it, a log probability is linear to double precision.


class IntervalDerivatives(NamedTuple):
    """The log probability of an interval, with its scores and curvatures in the two limits."""

    log_probability: FloatArray
    lower_score: FloatArray
    upper_score: FloatArray
    lower_curvature: FloatArray
    upper_curvature: FloatArray
    cross_curvature: FloatArray


@dataclass(frozen=True)
class Link(ABC):
    """A monotone function from a parameter to eta.

    Attributes:
        name: The value of `Regression(link=...)` that selects the link.
        domain: The interval that the link maps onto the whole real line, or None if there is
            no such interval.
    """

    name: str
    domain: Bounds | None

    @abstractmethod
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        """Apply the link to `mean`."""

    @abstractmethod
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        """Apply the inverse link to `eta`."""


class PositiveMeanLink(Link):
    """A link for distributions whose density is written in terms of the log mean."""

    @abstractmethod
    def compute_log_mean(self, eta: FloatArray) -> FloatArray:
        """Return the logarithm of the mean, which is NaN where `eta` gives a negative mean."""

    @abstractmethod
    def apply_chain_rule(self, eta: FloatArray, derivatives: Derivatives) -> Derivatives:
        """Convert `derivatives` with respect to the log mean to those with respect to `eta`."""


class LogLink(PositiveMeanLink):
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(mean)

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(eta)

    def compute_log_mean(self, eta: FloatArray) -> FloatArray:
        return eta

    def apply_chain_rule(self, eta: FloatArray, derivatives: Derivatives) -> Derivatives:
        return derivatives


class HalfLogLink(Link):
    """The link that maps a variance to the logarithm of its standard deviation."""

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(mean) / 2

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(2 * eta)


@dataclass(frozen=True)
class PowerLink(PositiveMeanLink):
    """The link eta = mean ** `exponent`. A positive mean requires a positive eta."""

    exponent: float

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return mean**self.exponent

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return eta ** (1 / self.exponent)

    def compute_log_mean(self, eta: FloatArray) -> FloatArray:
        return np.log(eta) / self.exponent

    def apply_chain_rule(self, eta: FloatArray, derivatives: Derivatives) -> Derivatives:
        score, hessian_weights = derivatives
        slope = 1 / (self.exponent * eta)
        return score * slope, (hessian_weights * slope + score / eta) * slope


class ProbabilityLink(Link):
    """A link for a success probability p. Working from eta keeps both tails accurate.

    Its inverse is the distribution function of a latent error: logistic, normal or extreme value.
    """

    @abstractmethod
    def differentiate_error_density(self, z: FloatArray) -> tuple[FloatArray, Derivatives]:
        """Return the log density of the latent error at `z`, and its derivatives."""

    @abstractmethod
    def compute_log_probabilities(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return log(p) and log(1 - p)."""

    @abstractmethod
    def compute_trial_derivatives(
        self, eta: FloatArray, successes: FloatArray, trials: ScalarOrArray
    ) -> Derivatives:
        """Differentiate successes * log(p) + (trials - successes) * log(1 - p) in `eta`."""

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(self.compute_log_probabilities(eta)[0])

    def differentiate_interval(self, lower: FloatArray, upper: FloatArray) -> IntervalDerivatives:
        """Differentiate the log probability that the latent error lies in (`lower`, `upper`]."""
        lower_cdf, lower_survival = self.compute_log_probabilities(lower)
        upper_cdf, upper_survival = self.compute_log_probabilities(upper)
        # Subtract in the tail that holds the interval, where neither term is close to 1.
        larger = np.where(lower > 0, lower_survival, upper_cdf)
        smaller = np.where(lower > 0, upper_survival, lower_cdf)
        log_probability = larger + np.log(-np.expm1(smaller - larger))
        lower_density, (lower_slope, _) = self.differentiate_error_density(lower)
        upper_density, (upper_slope, _) = self.differentiate_error_density(upper)
        lower_score = -np.exp(lower_density - log_probability)
        upper_score = np.exp(upper_density - log_probability)
        return IntervalDerivatives(
            log_probability,
            lower_score,
            upper_score,
            lower_score * (lower_score - lower_slope),
            upper_score * (upper_score - upper_slope),
            lower_score * upper_score,
        )


class LogitLink(ProbabilityLink):
    def differentiate_error_density(self, z: FloatArray) -> tuple[FloatArray, Derivatives]:
        log_cdf, log_survival = self.compute_log_probabilities(z)
        log_density = log_cdf + log_survival
        return log_density, (1 - 2 * np.exp(log_cdf), 2 * np.exp(log_density))

    def differentiate_interval(self, lower: FloatArray, upper: FloatArray) -> IntervalDerivatives:
        """Use F(upper) - F(lower) = F(upper) (1 - F(lower)) (1 - exp(lower - upper))."""
        inverse_gap = 1 / np.expm1(np.minimum(upper - lower, _MAX_LOGIT))
        upper_odds = np.exp(-upper.clip(-_MAX_LOGIT, _MAX_LOGIT))
        lower_odds = np.exp(lower.clip(-_MAX_LOGIT, _MAX_LOGIT))
        upper_cdf, lower_survival = 1 / (1 + upper_odds), 1 / (1 + lower_odds)
        upper_survival, lower_cdf = upper_odds * upper_cdf, lower_odds * lower_survival
        log_probability = np.log(upper_cdf * lower_survival / (1 + inverse_gap))
        log_probability += np.minimum(upper + _MAX_LOGIT, 0) + np.minimum(_MAX_LOGIT - lower, 0)
        gap_curvature = inverse_gap * (1 + inverse_gap)
        return IntervalDerivatives(
            log_probability,
            -lower_cdf - inverse_gap,
            upper_survival + inverse_gap,
            lower_cdf * lower_survival + gap_curvature,
            upper_cdf * upper_survival + gap_curvature,
            -gap_curvature,
        )

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(mean / (1 - mean))

    def compute_log_probabilities(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_failure = -np.log(1 + np.exp(-np.abs(eta))) - np.maximum(eta, 0)
        return log_failure + eta, log_failure

    def compute_trial_derivatives(
        self, eta: FloatArray, successes: FloatArray, trials: ScalarOrArray
    ) -> Derivatives:
        probability = np.exp(-eta)
        probability += 1
        np.reciprocal(probability, out=probability)
        expected = trials * probability if isinstance(trials, np.ndarray) else probability
        return successes - expected, expected * (1 - probability)


class ProbitLink(ProbabilityLink):
    def differentiate_error_density(self, z: FloatArray) -> tuple[FloatArray, Derivatives]:
        return compute_standard_normal_log_density(z), (-z, np.ones(z.shape))

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        eta: FloatArray = special.ndtri(mean)
        return eta

    def compute_log_probabilities(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return special.log_ndtr(eta), special.log_ndtr(-eta)

    def compute_trial_derivatives(
        self, eta: FloatArray, successes: FloatArray, trials: ScalarOrArray
    ) -> Derivatives:
        log_success, log_failure = self.compute_log_probabilities(eta)
        log_density = compute_standard_normal_log_density(eta)
        success_slope = np.exp(log_density - log_success)
        failure_slope = np.exp(log_density - log_failure)
        success_weight = success_slope * (success_slope + eta)
        failure_weight = failure_slope * (failure_slope - eta)
        failures = trials - successes
        return (
            successes * success_slope - failures * failure_slope,
            successes * success_weight + failures * failure_weight,
        )


class ComplementaryLogLogLink(ProbabilityLink):
    def differentiate_error_density(self, z: FloatArray) -> tuple[FloatArray, Derivatives]:
        hazard = np.exp(np.minimum(z, 300))
        return z - hazard, (1 - hazard, hazard)

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(-np.log1p(-mean))

    def compute_log_probabilities(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        hazard = np.exp(np.minimum(eta, 300))
        # Below eta = -37, log(p) equals eta to double precision.
        log_success = np.where(eta < -37, eta, np.log(-np.expm1(-np.maximum(hazard, 1e-300))))
        return log_success, -hazard

    def compute_trial_derivatives(
        self, eta: FloatArray, successes: FloatArray, trials: ScalarOrArray
    ) -> Derivatives:
        log_success, log_failure = self.compute_log_probabilities(eta)
        hazard = -log_failure
        success_slope = np.exp(eta + log_failure - log_success)
        success_weight = success_slope * (success_slope + hazard - 1)
        failure_term = (trials - successes) * hazard
        return successes * success_slope - failure_term, successes * success_weight + failure_term


class LogLogLink(ProbabilityLink):
    """The mirror image of the complementary log-log link: p = exp(-exp(-eta))."""

    def differentiate_error_density(self, z: FloatArray) -> tuple[FloatArray, Derivatives]:
        log_density, (score, curvature) = CLOGLOG.differentiate_error_density(-z)
        return log_density, (-score, curvature)

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return -np.log(-np.log(mean))

    def compute_log_probabilities(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return CLOGLOG.compute_log_probabilities(-eta)[::-1]

    def compute_trial_derivatives(
        self, eta: FloatArray, successes: FloatArray, trials: ScalarOrArray
    ) -> Derivatives:
        score, curvature = CLOGLOG.compute_trial_derivatives(-eta, trials - successes, trials)
        return -score, curvature


IDENTITY = PowerLink("identity", REAL_LINE, exponent=1.0)
SQRT = PowerLink("sqrt", None, exponent=0.5)
INVERSE = PowerLink("inverse", None, exponent=-1.0)
LOG = LogLink("log", POSITIVE)
HALF_LOG = HalfLogLink("half log", POSITIVE)
LOGIT = LogitLink("logit", UNIT_INTERVAL)
PROBIT = ProbitLink("probit", UNIT_INTERVAL)
CLOGLOG = ComplementaryLogLogLink("cloglog", UNIT_INTERVAL)
LOGLOG = LogLogLink("loglog", UNIT_INTERVAL)
