"""The base of the wrappers that give a distribution a separate probability of zero."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, JointDistribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import LOGIT, Link, ProbabilityLink
from whichmodel.distributions.parameter import LOG_INFINITY, Limit, Parameter
from whichmodel.distributions.response import (
    Auxiliary,
    Response,
    ScalarOrArray,
)

_PLACEHOLDER = 0.5  # It lies in the support of every continuous distribution.
NO_ZEROS = Limit(
    -LOG_INFINITY,
    0.0,
    "There are no extra zeros: their probability is 0, so the model without zero_inflation fits as "
    "well with fewer parameters.",
)


@dataclass(frozen=True)
class ZeroModified(JointDistribution):
    """A distribution `base` with one more parameter, the probability of a zero.

    Attributes:
        base: The distribution of the other outcomes. If it is continuous it has no zeros of its
            own, and `ZeroInflated` and `Hurdle` are the same model.
        zero_link: The link of that probability.
    """

    link: Link = field(init=False)
    base: Distribution
    zero_link: ProbabilityLink = LOGIT

    zero_parameter: ClassVar[Parameter]
    label_format: ClassVar[str]

    def derive_traits(self) -> dict[str, object]:
        base = self.base
        return {
            "link": base.link,
            "label": self.label_format.format(base.label),
            "measure": "mass" if base.measure == "mass" else "mixed",
            "parameters": (*base.parameters, replace(self.zero_parameter, links=(self.zero_link,))),
            "weight_type": base.weight_type,
            "is_location_family": base.is_location_family,
            "is_unimodal": self.is_unimodal and base.is_unimodal,
        }

    @property
    def simplest_type(self) -> type[Distribution]:
        return self.base.simplest_type

    @property
    def coefficient_key(self) -> Hashable:
        return self.zero_parameter.option, self.zero_link.name, self.base.coefficient_key

    @property
    def has_base_zeros(self) -> bool:
        return self.base.measure != "density"

    @property
    def initial_zero_share(self) -> float:
        """The fraction of the observed zeros that a solver first attributes to the zero model."""
        return 1.0

    @abstractmethod
    def compute_base_share(
        self, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the factor by which the probability of each nonzero outcome exceeds `base`'s."""

    @abstractmethod
    def compute_logit_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        """Return `compute_joint_derivatives` as if the last of `auxiliary` were a logit."""

    def compute_zero_logit(self, auxiliary: Auxiliary) -> ScalarOrArray:
        if self.zero_link == LOGIT:
            return auxiliary[-1]
        log_zero, log_other = self.zero_link.compute_log_probabilities(np.asarray(auxiliary[-1]))
        return log_zero - log_other

    def convert_zero_predictor(self, other: ZeroModified, auxiliary: Auxiliary) -> ScalarOrArray:
        """Return the probability of zero that `other` has at `auxiliary`, under `zero_link`."""
        if other.zero_link == self.zero_link:
            return auxiliary[-1]
        return self.zero_link.compute_predictor(special.expit(other.compute_zero_logit(auxiliary)))

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        logit, last = self.compute_zero_logit(auxiliary), len(auxiliary)
        derivatives = self.compute_logit_derivatives(eta, response, (*auxiliary[:-1], logit))
        if self.zero_link == LOGIT:
            return derivatives
        # The logit is log(p) - log(1 - p), which is one success and minus one failure.
        slope, curvature = self.zero_link.compute_trial_derivatives(
            np.atleast_1d(auxiliary[-1]), np.ones(1), np.zeros(1)
        )
        *scores, logit_score = derivatives.scores

        def compute_curvature(j: int, k: int) -> FloatArray:
            values = derivatives.get_curvature(j, k) * slope ** ((j == last) + (k == last))
            return values + logit_score * curvature if j == last else values

        scores.append(logit_score * slope)
        return JointDerivatives(derivatives.log_density, scores, compute_curvature)

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        if self.has_base_zeros:
            return self.base.validate_response(values, weights, name, data)
        self.base.validate_response(
            np.where(values == 0, _PLACEHOLDER, values), weights, name, data
        )
        return values

    def validate_sample(self, response: Response, name: str) -> None:
        option = self.zero_parameter.option
        if not response.y.any():
            raise InputError(
                f"Every value of {name} is zero, so a model with {option} has no data."
            )
        if self.has_trials and np.all(response.weights <= 1):
            raise InputError(
                f"Every row of {name} is one trial, which cannot identify {option}.",
                hint=f"Remove {option}, or give cbind(successes, failures).",
            )

    def prepare_base_response(self, response: Response) -> Response:
        """Replace the zeros that `base` cannot evaluate."""
        if self.has_base_zeros:
            return response
        return replace(response, y=np.where(response.y == 0, _PLACEHOLDER, response.y))

    def compute_base_log_zero(
        self, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the log probability of zero under `base`. `auxiliary` includes the zero logit."""
        if not self.has_base_zeros:
            return np.full(eta.shape, -np.inf)
        zeros = Response(np.zeros(eta.shape[-1]), weights)
        return self.base.compute_log_density(eta, zeros, auxiliary[:-1])

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        mean = self.base.compute_mean(eta, weights, auxiliary[:-1])
        return self.compute_base_share(eta, weights, auxiliary) * mean

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray | None:
        with np.errstate(divide="ignore"):
            base_cdf = self.base.compute_cdf(y, eta, weights, auxiliary[:-1])
        if base_cdf is None:
            return None
        share = self.compute_base_share(eta, weights, auxiliary)
        return np.clip(np.where(y < 0, share * base_cdf, 1 - share * (1 - base_cdf)), 0, 1)

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        """A zero says little about `base`, so it starts at the average of the other rows."""
        eta = self.base.compute_initial_predictor(self.prepare_base_response(response))
        if not (is_nonzero := response.y != 0).any():
            return eta
        average = (eta - response.offset)[is_nonzero].mean() + response.offset
        return np.where(
            is_nonzero, eta, average if self.is_unconstrained else eta[is_nonzero].mean()
        )

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        rows = np.flatnonzero(response.y) if response.y.any() else slice(None)
        base_auxiliary = self.base.compute_initial_auxiliary(eta[rows], response.take_rows(rows))
        fraction = average_cases(1.0 * (response.y == 0), response.frequencies)
        margin = 0.5 / response.n_cases
        probability = np.asarray(self.initial_zero_share * (fraction + margin) / (1 + 2 * margin))
        return *base_auxiliary, float(self.zero_link.compute_predictor(probability))

    def compute_predictor_scale(self, auxiliary: Auxiliary) -> float:
        return self.base.compute_predictor_scale(auxiliary[:-1])

    def convert_base_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        """Return the predictors at which `base` equals `other`, or the base of `other`."""
        if isinstance(other, ZeroModified):
            other, auxiliary = other.base, auxiliary[:-1]
        return self.base.convert_predictors(other, eta, auxiliary, weights)
