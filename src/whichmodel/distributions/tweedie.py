"""The Tweedie distribution with 1 < power < 2: a Poisson number of gamma amounts.

The density of a positive outcome is a series over that number (Dunn and Smyth 2005). With
p = power - 1 and q = 2 - power, the number has the mean mean^q / (phi q), and each amount has the
shape q / p. The predictor of the power is log(p / q).
"""

from collections.abc import Callable
from math import ceil, log

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.gamma import Gamma
from whichmodel.distributions.links import LOG, POSITIVE, Derivatives, Link
from whichmodel.distributions.parameter import Limit, Parameter
from whichmodel.distributions.positive_mean import PositiveMeanDistribution
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray, validate_rows
from whichmodel.numerics.gamma_functions import compute_trigamma

_POWER_BOUNDS = (1.0, 2.0)
# The series loses a digit for each digit of 2 - power, so the limit is represented by 1.9999992.
_GAMMA_LIMIT = Limit(
    14.0, 2.0, "The power is 2, and this is the gamma fit with one more parameter."
)
_HALF_WIDTH_SD = 8
_MIN_SD_PER_STRIDE = 1.25  # The trapezoid rule's relative error is exp(-2 (pi * 1.25)^2).
_MIN_POWER_LOGIT = -7.0
_MAX_PEAK = 1e12


class _ShiftedLogitLink(Link):
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log((mean - 1) / (2 - mean))

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        power: FloatArray = 1 + special.expit(eta)
        return power


def _select_terms(peak: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the indices j >= 1 at which to sum a bell-shaped series, and their spacing.

    The indices have a new first axis. A wide bell is summed at every `stride`-th term only, which
    is the trapezoid rule, so the cost does not grow with `peak`.
    """
    sd = np.sqrt(np.nan_to_num(variance).clip(0, _MAX_PEAK))
    stride = np.maximum(np.floor(sd / _MIN_SD_PER_STRIDE), 1)
    half_width = ceil(_HALF_WIDTH_SD * (sd / stride).max(initial=0)) + 1
    first = np.maximum(np.round(np.nan_to_num(peak).clip(0, _MAX_PEAK)) - half_width * stride, 1)
    # The upper tail is like a Poisson's, so it needs more terms than a normal's.
    return first + np.multiply.outer(np.arange(2 * half_width + 6), stride), stride


class _Series:
    """The sum over j of z^j / (j! gamma(j shape)), for positive outcomes `y`."""

    def __init__(self, y: FloatArray, log_phi: ScalarOrArray, logit: ScalarOrArray) -> None:
        self.p, self.q, self.shape = special.expit(logit), special.expit(-logit), np.exp(-logit)
        self.log_ratio = np.log(y / self.p) - log_phi
        log_z = self.shape * self.log_ratio - log_phi - np.log(self.q)
        peak = np.exp(self.q * np.log(y) - log_phi) / self.q
        self.j, stride = _select_terms(peak, peak * self.p)
        self._indices: IntArray | None = None
        if np.ndim(logit) == 0 and self.j.max(initial=0) < self.j.size:
            self._indices = self.j.astype(int) - 1
        log_terms = self.j * log_z
        log_terms -= self._tabulate(
            lambda j: special.gammaln(j + 1) + special.gammaln(j * self.shape)
        )
        largest = log_terms.max(axis=0)
        self.terms = np.exp(log_terms - largest)
        self.total = self.terms.sum(axis=0)
        self.log_sum: FloatArray = largest + np.log(self.total * stride)

    def _tabulate(self, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Evaluate `function` at `j`, through a table if that needs fewer evaluations."""
        if self._indices is None:
            return function(self.j)
        table: FloatArray = function(np.arange(1, self._indices.max() + 2, dtype=float))
        return table[self._indices]

    def _average(self, values: FloatArray) -> FloatArray:
        mean: FloatArray = np.einsum("j...,j...->...", self.terms, values) / self.total
        return mean

    def differentiate_log_sum(self) -> tuple[list[FloatArray], dict[tuple[int, int], FloatArray]]:
        """Return the scores and the curvatures in log(phi), index 1, and the logit, index 2."""
        p, q, shape, j = self.p, self.q, self.shape, self.j
        digammas = self._tabulate(lambda j: j * shape * special.digamma(j * shape))
        trigammas = self._tabulate(lambda j: (j * shape) ** 2 * compute_trigamma(j * shape))
        slopes = j * (p - shape * (self.log_ratio + q)) + digammas
        mean_j, mean_slope = self._average(j), self._average(slopes)
        centred_j, slopes = j - mean_j, slopes - mean_slope
        log_z_second = shape * (self.log_ratio + 2 * q + p * q) + p * q
        return [-(1 + shape) * mean_j, mean_slope], {
            (1, 1): -((1 + shape) ** 2) * self._average(centred_j**2),
            (1, 2): (1 + shape) * self._average(centred_j * slopes) - shape * mean_j,
            (2, 2): self._average(digammas + trigammas - slopes**2) - mean_j * log_z_second,
        }


class Tweedie(PositiveMeanDistribution):
    """A non-negative amount with exact zeros, and the variance phi mean^power / weight."""

    label = "Tweedie"
    measure = "mixed"
    parameters = (
        Parameter("mean", (LOG,), POSITIVE),
        Parameter("phi", (LOG,), POSITIVE, "dispersion"),
        Parameter(
            "power",
            (_ShiftedLogitLink("shifted logit", _POWER_BOUNDS),),
            _POWER_BOUNDS,
            limit=_GAMMA_LIMIT,
        ),
    )
    weight_type = "precision"
    is_glm = False
    is_scale_family = True

    @property
    def simplest_type(self) -> type[Distribution]:
        return Gamma(LOG).simplest_type

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if (point := Gamma(LOG).convert_predictors(other, eta, auxiliary, weights)) is None:
            return super().convert_predictors(other, eta, auxiliary, weights)
        return point[0], (-point[1][0], _GAMMA_LIMIT.predictor)

    def is_degenerate(self, auxiliary: Auxiliary) -> bool:
        """As the power tends to 1, the density concentrates on the multiples of phi."""
        return bool(np.min(auxiliary[1]) < _MIN_POWER_LOGIT)

    def validate_sample(self, response: Response, name: str) -> None:
        if not response.y.any():
            raise InputError(
                f"Every value of {name} is zero, so no Tweedie amount can be estimated."
            )

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        constraint = f"The Tweedie outcome {name} cannot be negative"
        validate_rows(values < 0, values, data, constraint, "Use the gaussian or student_t family.")
        return values

    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        scaled_y, rate = _compute_kernel_terms(response.y, log_mean, response.weights, auxiliary)
        return -scaled_y - rate

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        y, is_positive = np.where(response.y > 0, response.y, 1.0), response.y > 0
        series = _Series(y, auxiliary[0] - np.log(response.weights), auxiliary[1])
        return np.where(is_positive, series.log_sum - np.log(y), 0.0)

    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        p, q = special.expit(auxiliary[1]), special.expit(-auxiliary[1])
        factor = response.weights * np.exp(-auxiliary[0]) * mean**-p
        return factor * (response.y - mean), factor * (p * response.y + q * mean)

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        p, q = special.expit(auxiliary[1]), special.expit(-auxiliary[1])
        u, v = _compute_kernel_terms(response.y, eta, response.weights, auxiliary)
        # The derivatives of log(u) and log(v) in the logit. Their second derivatives are equal.
        u_slope, v_slope, second = -q - p * q * eta, p - p * q * eta, p * q * (1 - (q - p) * eta)
        y, is_positive = np.where(response.y > 0, response.y, 1.0), response.y > 0
        series = _Series(y, auxiliary[0] - np.log(response.weights), auxiliary[1])
        series_scores, series_curvatures = series.differentiate_log_sum()
        score, logit_score = p * u - q * v, -u * u_slope - v * v_slope
        curvatures = {
            (0, 0): p * p * u + q * q * v,
            (0, 1): score,
            (0, 2): q * v * v_slope - p * u * u_slope - p * q * (u + v),
            (1, 1): u + v,
            (1, 2): logit_score,
            (2, 2): u * (u_slope**2 + second) + v * (v_slope**2 + second),
        }
        for key, values in series_curvatures.items():
            curvatures[key] = curvatures[key] + is_positive * values
        return JointDerivatives.from_table(
            is_positive * (series.log_sum - np.log(y)) - u - v,
            [
                score,
                u + v + is_positive * series_scores[0],
                logit_score + is_positive * series_scores[1],
            ],
            curvatures,
        )

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        inverse_scale, rate = _compute_kernel_terms(1.0, eta, weights, auxiliary)
        samples: FloatArray = rng.gamma(rng.poisson(rate) * np.exp(-auxiliary[1])) / inverse_scale
        return samples

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        """Average the gamma distribution functions over the Poisson number of amounts."""
        scaled_y, rate = _compute_kernel_terms(y, eta, weights, auxiliary)
        shape = np.exp(-auxiliary[1])
        # The gamma probabilities fall from 1 to 0 over a range of j that shrinks with the shape.
        resolution = np.minimum(1, np.maximum(scaled_y / shape**2, 1) / rate)
        stride = np.maximum(np.floor(np.sqrt(rate * resolution) / (2 * _MIN_SD_PER_STRIDE)), 1)
        half_width = _HALF_WIDTH_SD * np.sqrt(rate) + 8
        j = np.maximum(np.floor(rate - half_width), 1)
        probabilities: FloatArray = np.exp(-rate) + np.zeros(scaled_y.shape)
        for _ in range(ceil((2 * half_width / stride).max(initial=0))):
            masses = np.exp(special.xlogy(j, rate) - rate - special.gammaln(j + 1))
            probabilities += stride * masses * special.gammainc(j * shape, scaled_y)
            j = j + stride
        return probabilities.clip(0, 1)

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        return np.log((response.y + average_cases(response.y, response.frequencies)) / 2 + 1e-300)

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        squares = response.weights * np.square(response.y - np.exp(eta)) * np.exp(-1.5 * eta)
        return log(average_cases(squares, response.frequencies) + 1e-300), 0.0


def _compute_kernel_terms(
    y: ScalarOrArray, log_mean: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
) -> tuple[FloatArray, FloatArray]:
    """Return `y` in units of the amounts' scale, and the expected number of amounts."""
    log_phi, logit = auxiliary
    p, q = special.expit(logit), special.expit(-logit)
    scaled_y = weights * y * np.exp(-p * log_mean - log_phi) / p
    return scaled_y, weights * np.exp(q * log_mean - log_phi) / q
