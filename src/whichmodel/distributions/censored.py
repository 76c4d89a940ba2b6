"""The wrapper for right-censored outcomes, which a formula writes as `Surv(time, event)`."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, JointDistribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import Link
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray, validate_rows
from whichmodel.distributions.survival import LogLocationScale


@dataclass(frozen=True)
class Censored(JointDistribution):
    """An event contributes the density of `base`, and a censored row its survival probability.

    Sampling and the distribution function describe the time of the event, without censoring.
    """

    link: Link = field(init=False)
    base: LogLocationScale

    measure = "density"
    is_concave = True
    is_scale_family = True
    has_numeric_mean = False

    def derive_traits(self) -> dict[str, object]:
        base = self.base
        return {
            "link": base.link,
            "label": f"{base.label} survival",
            "parameters": base.parameters,
            "variance_slope": base.variance_slope,
        }

    @property
    def simplest_type(self) -> type[Distribution]:
        return self.base.simplest_type

    @property
    def coefficient_key(self) -> Hashable:
        return self.base.coefficient_key

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        hint = "Correct or remove that row. For an outcome of either sign, use the gaussian family."
        validate_rows(values <= 0, values, data, f"The time in {name} must be positive", hint)
        return values

    def validate_sample(self, response: Response, name: str) -> None:
        if _get_censoring(response).all():
            raise InputError(
                f"Every row of {name} is censored, so no time can be estimated.",
                hint="Code an event as 1, and a censored row as 0.",
            )

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        log_density = self.base.compute_log_density(eta, response, auxiliary)
        log_survival = self._compute_log_survival(eta, response, auxiliary)
        return np.where(_get_censoring(response), log_survival, log_density)

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        is_censored = _get_censoring(response)
        survival = self.base.compute_survival_derivatives(eta, response, auxiliary)
        event = self.base.compute_joint_derivatives(eta, response, auxiliary)
        pairs = zip(survival.scores, event.scores, strict=True)
        return JointDerivatives(
            np.where(is_censored, survival.log_density, event.log_density),
            [np.where(is_censored, *pair) for pair in pairs],
            lambda j, k: np.where(
                is_censored, survival.get_curvature(j, k), event.get_curvature(j, k)
            ),
        )

    def _compute_log_survival(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        z = self.base.standardise_outcome(response.y, eta, auxiliary)
        return self.base.error.compute_log_probabilities(z)[1]

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        return self.base.compute_mean(eta, weights, auxiliary)

    def compute_prediction(
        self, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray = 1.0
    ) -> FloatArray:
        return self.base.compute_prediction(eta, auxiliary)

    def compute_residuals(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the cumulative hazard minus the number of events: negated martingale residuals."""
        return -self._compute_log_survival(eta, response, auxiliary) - ~_get_censoring(response)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return self.base.sample_response(eta, weights, auxiliary, rng)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        return self.base.compute_cdf(y, eta, weights, auxiliary)

    def compute_cdf_interval(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> tuple[FloatArray, FloatArray]:
        lower = self.compute_cdf(response.y, eta, response.weights, auxiliary)
        return lower, np.where(_get_censoring(response), 1.0, lower)

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        return self.base.compute_initial_auxiliary(eta, response)

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        other = other.base if isinstance(other, Censored) else other
        return self.base.convert_predictors(other, eta, auxiliary, weights)


def _get_censoring(response: Response) -> BoolArray:
    return np.zeros(1, dtype=bool) if response.is_censored is None else response.is_censored
