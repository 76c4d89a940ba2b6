"""Student's t distribution, for outcomes with heavy tails."""

from math import inf, lgamma, log

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases
from whichmodel.distributions.base import JointDistribution
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.gaussian import Gaussian
from whichmodel.distributions.links import IDENTITY, LOG, POSITIVE, REAL_LINE
from whichmodel.distributions.normal import LOG_2PI
from whichmodel.distributions.parameter import LOG_INFINITY, Limit, Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray
from whichmodel.numerics.gamma_functions import (
    compute_log_rising_coefficient,
    differentiate_log_rising_coefficient,
)

_INITIAL_DF = 5.0
_GAUSSIAN_LIMIT = Limit(
    LOG_INFINITY,
    inf,
    "The tails are not heavy: df is infinite, and this is the Gaussian fit with one more "
    "parameter.",
)


class StudentT(JointDistribution):
    """The outcome is eta + scale * t / sqrt(weight), where t has df degrees of freedom."""

    label = "Student t"
    measure = "density"
    parameters = (
        Parameter("mean", (IDENTITY,), REAL_LINE),
        Parameter("scale", (LOG,), POSITIVE, "dispersion"),
        Parameter("df", (LOG,), POSITIVE, limit=_GAUSSIAN_LIMIT),
    )
    weight_type = "precision"
    is_unimodal = False
    is_scale_family = True
    is_location_family = True
    variance_slope = 0.5
    special_case = Gaussian

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        z, df = (
            (response.y - eta) / _compute_scale(response.weights, auxiliary),
            np.exp(auxiliary[1]),
        )
        values: FloatArray = -(df + 1) / 2 * np.log1p(z * z / df)
        return values

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        log_ratio = compute_log_rising_coefficient(0.5, np.exp(auxiliary[1]) / 2) + lgamma(1.5)
        return log_ratio - LOG_2PI / 2 - np.log(_compute_scale(response.weights, auxiliary))

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        scale, df = _compute_scale(response.weights, auxiliary), np.exp(auxiliary[1])
        z = (response.y - eta) / scale
        squares, slope = z * z, z / scale
        log_term, inverse = np.log1p(squares / df), 1 / (df + squares)
        weights, fraction = (df + 1) * inverse, df * inverse
        weight_slopes = fraction * (squares - 1) * inverse  # The derivative of `weights` in log df.
        first, second = differentiate_log_rising_coefficient(0.5, df / 2)
        return JointDerivatives.from_table(
            self.compute_log_constant(response, auxiliary) - (df + 1) / 2 * log_term,
            [
                weights * slope,
                weights * squares - 1,
                first + (weights * squares - df * log_term) / 2,
            ],
            {
                (0, 0): weights * (2 * fraction - 1) / scale**2,
                (0, 1): 2 * weights * fraction * slope,
                (0, 2): -weight_slopes * slope,
                (1, 1): 2 * weights * fraction * squares,
                (1, 2): -weight_slopes * squares,
                (2, 2): (df * log_term - (fraction + weight_slopes) * squares) / 2 - second,
            },
        )

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        """Return the centre of symmetry, which is the mean if df exceeds 1."""
        return eta

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        errors = rng.standard_t(np.exp(auxiliary[1]), eta.shape)
        return eta + _compute_scale(weights, auxiliary) * errors

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        z = (y - eta) / _compute_scale(weights, auxiliary)
        probabilities: FloatArray = special.stdtr(np.exp(auxiliary[1]), z)
        return probabilities

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        deviations = np.abs(response.y - eta) * np.sqrt(response.weights)
        return float(np.log(average_cases(deviations, response.frequencies))), log(_INITIAL_DF)

    def compute_predictor_scale(self, auxiliary: Auxiliary) -> float:
        return float(np.exp(np.mean(auxiliary[0])))


def _compute_scale(weights: ScalarOrArray, auxiliary: Auxiliary) -> FloatArray:
    scale: FloatArray = np.exp(auxiliary[0]) / np.sqrt(weights)
    return scale
