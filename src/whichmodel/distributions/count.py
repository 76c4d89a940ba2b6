"""Distributions of unbounded counts: Poisson and the two negative binomials."""

from math import exp, inf, log

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.frequencies import sum_cases, weight_rows
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import IDENTITY, LOG, POSITIVE, SQRT, Derivatives
from whichmodel.distributions.parameter import LOG_INFINITY, Limit, Parameter
from whichmodel.distributions.positive_mean import PositiveMeanDistribution
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray, validate_rows
from whichmodel.numerics.gamma_functions import (
    compute_log_rising_coefficient,
    differentiate_log_rising_coefficient,
)
from whichmodel.numerics.root_finding import find_positive_root

_INTEGER_TOLERANCE = 1e-7
_MEAN = Parameter("mean", (LOG, IDENTITY, SQRT), POSITIVE)


def validate_counts(values: FloatArray, name: str, data: Dataset) -> FloatArray:
    """Return `values` rounded, or raise `InputError` if one is negative or fractional."""
    constraint = f"The count {name} cannot be negative"
    validate_rows(values < 0, values, data, constraint, "Use the gaussian or student_t family.")
    counts = np.round(values)
    validate_rows(
        np.abs(values - counts) > _INTEGER_TOLERANCE,
        values,
        data,
        f"The count {name} must be a whole number",
        hint="For a rate, model the count, with offset(log(exposure)). For an amount, use the "
        "gamma or tweedie family.",
    )
    return counts


class CountDistribution(PositiveMeanDistribution):
    """A probability mass function on 0, 1, 2, ..., by default with its mean as only parameter."""

    measure = "mass"
    parameters: tuple[Parameter, ...] = (_MEAN,)

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        return validate_counts(values, name, data)

    def estimate_marginal_mean(self, response: Response) -> float:
        """Return the mean count. Adding half a count keeps it positive."""
        return (sum_cases(response.y, response.frequencies) + 0.5) / response.n_cases


class Poisson(CountDistribution):
    """Counts whose variance equals their mean."""

    label = "Poisson"

    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        return response.y * log_mean - np.exp(log_mean)

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        log_factorials: FloatArray = special.gammaln(response.y + 1)
        return -log_factorials

    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        return response.y - mean, mean

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return rng.poisson(self.compute_mean(eta)).astype(float)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        probabilities: FloatArray = special.pdtr(y, self.compute_mean(eta))
        return probabilities

    def compute_cumulants(
        self, eta: FloatArray, response: Response
    ) -> tuple[FloatArray, FloatArray]:
        mean = self.compute_mean(eta)
        return mean, mean


def _describe_poisson_limit(condition: str) -> str:
    return (
        f"The counts are not overdispersed: {condition}, so they are fitted as Poisson counts with "
        "one more parameter."
    )


def _sample_negative_binomial(
    mean: FloatArray, size: ScalarOrArray, rng: np.random.Generator
) -> FloatArray:
    return np.asarray(rng.poisson(rng.gamma(size, mean / size)), dtype=float)


def _compute_negative_binomial_cdf(
    y: FloatArray, mean: FloatArray, size: ScalarOrArray
) -> FloatArray:
    probabilities: FloatArray = special.betaincc(y + 1, size, mean / (mean + size))
    return probabilities


class NegativeBinomial(CountDistribution):
    """Counts with variance mean + mean^2 / theta."""

    label = "Negative binomial"
    parameters = (
        _MEAN,
        Parameter(
            "theta",
            (LOG,),
            POSITIVE,
            "dispersion",
            Limit(LOG_INFINITY, inf, _describe_poisson_limit("theta is infinite")),
        ),
    )
    special_case = Poisson

    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        y, theta = response.y, np.exp(auxiliary[0])
        values: FloatArray = y * log_mean - (y + theta) * np.log1p(np.exp(log_mean) / theta)
        return values

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        counts, rows = _tabulate_counts(response, auxiliary[0])
        return _expand_counts(compute_log_rising_coefficient(counts, np.exp(auxiliary[0])), rows)

    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        theta = np.exp(auxiliary[0])
        inflation = 1 + mean / theta
        return (response.y - mean) / inflation, mean * (1 + response.y / theta) / inflation**2

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        y, theta, log_mean = response.y, np.exp(auxiliary[0]), self.link.compute_log_mean(eta)
        ratio = np.exp(log_mean - auxiliary[0])
        log_inflation, fraction = np.log1p(ratio), ratio / (1 + ratio)
        log_zero, expected = -theta * log_inflation, (y + theta) * fraction
        score, curvature = y - expected, expected * (1 - fraction)
        counts, rows = _tabulate_counts(response, auxiliary[0])
        first, second = differentiate_log_rising_coefficient(counts, theta)
        log_density = y * (log_mean - log_inflation) + log_zero
        log_density += self.compute_log_constant(response, auxiliary)
        eta_score, eta_curvature = self.link.apply_chain_rule(eta, (score, curvature))
        return JointDerivatives.from_table(
            log_density,
            [eta_score, log_zero + expected + _expand_counts(first, rows)],
            {
                (0, 0): eta_curvature,
                (0, 1): self.convert_cross_curvature(eta, -score * fraction),
                (1, 1): curvature - _expand_counts(second, rows) - log_zero - 2 * theta * fraction,
            },
        )

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return _sample_negative_binomial(self.compute_mean(eta), np.exp(auxiliary[0]), rng)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        return _compute_negative_binomial_cdf(y, self.compute_mean(eta), np.exp(auxiliary[0]))

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if type(other) is LinearNegativeBinomial and other.link == self.link:
            return eta, (eta - auxiliary[0],)
        return super().convert_predictors(other, eta, auxiliary, weights)

    def estimate_dispersion(self, eta: FloatArray, response: Response, initial: float) -> float:
        """Return the maximum-likelihood log theta, or `LOG_INFINITY` without overdispersion."""
        y, mean, frequencies = response.y, self.compute_mean(eta), response.frequencies
        # This is twice the score for 1 / theta at zero.
        excess_variance = sum_cases((y - mean) ** 2 - y, frequencies)
        if excess_variance <= 1e-7 * sum_cases(y, frequencies):
            return LOG_INFINITY
        counts, count_indices = response.distinct_values
        case_counts = np.bincount(count_indices, frequencies)

        def compute_theta_derivatives(theta: float) -> tuple[float, float]:
            total = theta + mean
            deviation = (mean - y) / total
            first = case_counts @ (special.digamma(counts + theta) - special.digamma(theta))
            second = case_counts @ (special.zeta(2, counts + theta) - special.zeta(2, theta))
            first += sum_cases(deviation - np.log1p(mean / theta), frequencies)
            return first, second + sum_cases((mean / theta - deviation) / total, frequencies)

        moment_estimate = float(weight_rows(mean, frequencies) @ mean / excess_variance)
        start = exp(initial) if initial < LOG_INFINITY else moment_estimate
        return log(find_positive_root(compute_theta_derivatives, start))


def _tabulate_counts(
    response: Response, log_theta: ScalarOrArray
) -> tuple[FloatArray, IntArray | None]:
    """Return the counts at which to evaluate a function of theta, and each row's index."""
    varies_by_row = isinstance(log_theta, np.ndarray) and log_theta.shape[-1:] not in ((), (1,))
    return (response.y, None) if varies_by_row else response.distinct_values


def _expand_counts(values: FloatArray, rows: IntArray | None) -> FloatArray:
    return values if rows is None else values.take(rows, axis=-1)


class LinearNegativeBinomial(CountDistribution):
    """Counts with variance mean (1 + phi): a negative binomial whose theta is mean / phi."""

    label = "Negative binomial (NB1)"
    parameters = (
        Parameter("mean", (LOG,), POSITIVE),
        Parameter(
            "phi",
            (LOG,),
            POSITIVE,
            "dispersion",
            Limit(-LOG_INFINITY, 0.0, _describe_poisson_limit("phi is zero")),
        ),
    )
    is_glm = False
    is_concave = False
    special_case = Poisson

    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        y, size = response.y, np.exp(log_mean - auxiliary[0])
        values: FloatArray = y * log_mean - (y + size) * np.log1p(np.exp(auxiliary[0]))
        return values + compute_log_rising_coefficient(y, size)

    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        size = mean * np.exp(-auxiliary[0])
        first, second = differentiate_log_rising_coefficient(response.y, size)
        log_zero = -size * np.log1p(np.exp(auxiliary[0]))
        return first + response.y + log_zero, -second - log_zero

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        score, curvature = self.compute_log_mean_derivatives(np.exp(eta), response, auxiliary)
        y, size, fraction = response.y, np.exp(eta - auxiliary[0]), special.expit(auxiliary[0])
        expected = (y + size) * fraction
        return JointDerivatives.from_table(
            self.compute_log_kernel(eta, response, auxiliary),
            [score, y - score - expected],
            {
                (0, 0): curvature,
                (0, 1): size * fraction - curvature,
                (1, 1): curvature - 2 * size * fraction + expected * (1 - fraction),
            },
        )

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return _sample_negative_binomial(np.exp(eta), np.exp(eta - auxiliary[0]), rng)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        return _compute_negative_binomial_cdf(y, np.exp(eta), np.exp(eta - auxiliary[0]))

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if type(other) is NegativeBinomial and other.link == self.link:
            return eta, (eta - auxiliary[0],)
        return super().convert_predictors(other, eta, auxiliary, weights)
