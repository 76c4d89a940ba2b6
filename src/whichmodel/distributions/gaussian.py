"""The Gaussian response distribution."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import HALF_LOG, IDENTITY, POSITIVE, REAL_LINE, Derivatives
from whichmodel.distributions.normal import LOG_2PI
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray


@dataclass(frozen=True)
class Gaussian(Distribution):
    """A normal outcome. A row's variance is the common variance divided by the row's weight.

    Attributes:
        is_log_scale: Whether it stands in for the lognormal family, on the outcome's logarithm.
    """

    is_log_scale: bool = field(default=False, kw_only=True, compare=False)

    label = "Gaussian"
    measure = "density"
    parameters = (
        Parameter("mean", (IDENTITY,), REAL_LINE),
        Parameter("variance", (HALF_LOG,), POSITIVE, "dispersion"),
    )
    weight_type = "precision"
    is_scale_family = True
    is_location_family = True
    variance_slope = 0.5

    def derive_traits(self) -> dict[str, object]:
        return {
            "label": "Lognormal" if self.is_log_scale else self.label,
            "supports_least_squares": not self.has_varying_dispersion,
        }

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        values: FloatArray = np.square(response.y - eta) * (
            -0.5 * _compute_precision(response.weights, auxiliary)
        )
        return values

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        values: ScalarOrArray = 0.5 * (np.log(response.weights) - LOG_2PI) - auxiliary[0]
        return values

    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        precision = np.broadcast_to(_compute_precision(response.weights, auxiliary), eta.shape)
        return (response.y - eta) * precision, precision

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        score, precision = self.compute_derivatives(eta, response, auxiliary)
        squares = score * (response.y - eta)
        return JointDerivatives.from_table(
            self.compute_log_constant(response, auxiliary) - squares / 2,
            [score, squares - 1],
            {(0, 0): precision, (0, 1): 2 * score, (1, 1): 2 * squares},
        )

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        return eta

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return rng.normal(eta, _compute_precision(weights, auxiliary) ** -0.5)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        z = (y - eta) * np.sqrt(_compute_precision(weights, auxiliary))
        probabilities: FloatArray = special.ndtr(z)
        return probabilities

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        return (self.estimate_dispersion(eta, response, 0.0),)

    def estimate_dispersion(self, eta: FloatArray, response: Response, initial: float) -> float:
        squares = response.weights * np.square(response.y - eta)
        return float(np.log(average_cases(squares, response.frequencies)) / 2)

    def compute_predictor_scale(self, auxiliary: Auxiliary) -> float:
        return float(np.exp(np.mean(auxiliary[0])))


def _compute_precision(weights: ScalarOrArray, auxiliary: Auxiliary) -> FloatArray:
    precision: FloatArray = weights * np.exp(-2 * auxiliary[0])
    return precision
