"""Accelerated failure time distributions: log(y) = eta + scale * error."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, JointDistribution
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.gaussian import Gaussian
from whichmodel.distributions.links import (
    CLOGLOG,
    IDENTITY,
    LOG,
    LOGIT,
    POSITIVE,
    PROBIT,
    Derivatives,
    ProbabilityLink,
)
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import (
    Auxiliary,
    Response,
    ScalarOrArray,
    validate_positive_outcome,
)

_LOCATION = Parameter("location", (LOG,), POSITIVE)


class LogLocationScale(JointDistribution):
    """A positive outcome whose logarithm has the location eta. It can be `Censored`."""

    measure = "density"
    parameters: tuple[Parameter, ...] = (
        _LOCATION,
        Parameter("scale", (LOG,), POSITIVE, "dispersion"),
    )
    is_concave = True
    is_scale_family = True
    variance_slope: float | None = 0.5
    error: ClassVar[ProbabilityLink]
    """The link whose inverse is the distribution function of the error."""

    @abstractmethod
    def compute_mean_factor(self, scale: ScalarOrArray) -> ScalarOrArray:
        """Return the expected value of exp(`scale` * error)."""

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        validate_positive_outcome(values, data, f"The {self.label} outcome {name}")
        return values

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        z = self.standardise_outcome(response.y, eta, auxiliary)
        return self.error.differentiate_error_density(z)[0]

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        return -np.log(response.y) - _get_log_scale(auxiliary)

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        z = self.standardise_outcome(response.y, eta, auxiliary)
        log_density, derivatives = self.error.differentiate_error_density(z)
        log_density += self.compute_log_constant(response, auxiliary)
        return _apply_chain_rule(z, log_density, derivatives, auxiliary, scale_score=-1.0)

    def compute_survival_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        """Differentiate the log probability that the outcome exceeds `response.y`."""
        z = self.standardise_outcome(response.y, eta, auxiliary)
        derivatives = self.error.compute_trial_derivatives(z, np.zeros(1), 1.0)
        log_survival = self.error.compute_log_probabilities(z)[1]
        return _apply_chain_rule(z, log_survival, derivatives, auxiliary, scale_score=0.0)

    def standardise_outcome(
        self, y: FloatArray, eta: FloatArray, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the error that gives the outcome `y`."""
        z: FloatArray = (np.log(y) - eta) * np.exp(-_get_log_scale(auxiliary))
        return z

    def compute_quantile(
        self, probabilities: FloatArray, eta: FloatArray, auxiliary: Auxiliary
    ) -> FloatArray:
        z = self.error.compute_predictor(probabilities)
        quantiles: FloatArray = np.exp(eta + np.exp(_get_log_scale(auxiliary)) * z)
        return quantiles

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        return self.error.compute_mean(self.standardise_outcome(y, eta, auxiliary))

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        return np.exp(eta) * self.compute_mean_factor(np.exp(_get_log_scale(auxiliary)))

    def compute_prediction(
        self, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray = 1.0
    ) -> FloatArray:
        """Return the median, because the mean depends on the far tail and may be infinite."""
        return self.compute_quantile(np.asarray(0.5), eta, auxiliary)

    def compute_residuals(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the errors, because the mean of the outcome may be infinite."""
        return self.standardise_outcome(response.y, eta, auxiliary)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return self.compute_quantile(rng.random(eta.shape), eta, auxiliary)

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        variance = average_cases(np.square(np.log(response.y) - eta), response.frequencies)
        return (float(np.log(variance + 1e-20) / 2),) * (len(self.parameters) - 1)


def _get_log_scale(auxiliary: Auxiliary) -> ScalarOrArray:
    return auxiliary[0] if auxiliary else 0.0


def _apply_chain_rule(
    z: FloatArray,
    log_density: FloatArray,
    derivatives: Derivatives,
    auxiliary: Auxiliary,
    scale_score: float,
) -> JointDerivatives:
    """Convert `derivatives` in `z`. `scale_score` is the slope in the log scale at a fixed `z`."""
    (score, curvature), inverse_scale = derivatives, np.exp(-_get_log_scale(auxiliary))
    cross = z * curvature - score
    return JointDerivatives.from_table(
        log_density,
        [-score * inverse_scale, scale_score - z * score][: len(auxiliary) + 1],
        {(0, 0): curvature * inverse_scale**2, (0, 1): cross * inverse_scale, (1, 1): z * cross},
    )


class LogNormal(LogLocationScale):
    """A positive outcome whose logarithm is normal."""

    label = "Lognormal"
    error = PROBIT

    def get_log_scale_equivalent(self) -> Distribution:
        """Least squares then gives exact tests and predictive densities."""
        varies = self.has_varying_dispersion
        return Gaussian(IDENTITY, has_varying_dispersion=varies, is_log_scale=True)

    def compute_mean_factor(self, scale: ScalarOrArray) -> ScalarOrArray:
        factor: FloatArray = np.exp(scale**2 / 2)
        return factor


class LogLogistic(LogLocationScale):
    """A positive outcome whose logarithm is logistic. Its mean is infinite if scale >= 1."""

    label = "Log-logistic"
    error = LOGIT

    def compute_mean_factor(self, scale: ScalarOrArray) -> ScalarOrArray:
        return np.where(np.less(scale, 1), 1 / np.sinc(scale), np.inf)


class Exponential(LogLocationScale):
    """A time with a constant hazard, and the mean exp(eta)."""

    label = "Exponential"
    parameters = (_LOCATION,)
    variance_slope = None
    error = CLOGLOG

    def compute_mean_factor(self, scale: ScalarOrArray) -> ScalarOrArray:
        return 1.0


class Weibull(LogLocationScale):
    """A time whose hazard is a power of time. The usual shape parameter is 1 / scale."""

    label = "Weibull"
    error = CLOGLOG
    special_case = Exponential

    def compute_mean_factor(self, scale: ScalarOrArray) -> ScalarOrArray:
        factor: FloatArray = special.gamma(1 + scale)
        return factor
