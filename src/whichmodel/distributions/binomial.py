"""The binomial response distribution."""

from dataclasses import replace

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases, sum_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution, Predictors
from whichmodel.distributions.links import (
    CLOGLOG,
    LOGIT,
    PROBIT,
    UNIT_INTERVAL,
    Derivatives,
    ProbabilityLink,
)
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray, validate_rows

# A proportion printed to two decimals differs from successes / trials by at most this much.
_PROPORTION_TOLERANCE = 0.005 + 1e-9
_OUTCOME_HINT = (
    "Give 0/1, two labels, cbind(successes, failures), or a proportion with trials as weights."
)


class Binomial(Distribution):
    """The number of successes in `Response.weights` trials. Scalar weights mean one trial."""

    link: ProbabilityLink
    label = "Binomial"
    measure = "mass"
    parameters: tuple[Parameter, ...] = (
        Parameter("probability", (LOGIT, PROBIT, CLOGLOG), UNIT_INTERVAL),
    )
    weight_type = "trials"

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        """Convert the proportions in `values` to whole numbers of successes."""
        subject = f"The binomial outcome {name}"
        is_outside = (values < 0) | (values > 1)
        validate_rows(is_outside, values, data, f"{subject} must lie in [0, 1]", _OUTCOME_HINT)
        tolerance = 0.0
        if isinstance(weights, np.ndarray):
            constraint = "Binomial weights must be whole numbers of trials"
            validate_rows(weights % 1 != 0, weights, data, constraint)
            tolerance = _PROPORTION_TOLERANCE
        successes = np.round(values * weights)
        is_inexact = np.abs(successes / weights - values) > tolerance
        constraint = f"{subject} must give a whole number of successes"
        validate_rows(is_inexact, values, data, constraint, _OUTCOME_HINT)
        return successes

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        log_success, log_failure = self.link.compute_log_probabilities(eta)
        return response.y * log_success + (response.weights - response.y) * log_failure

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        trials, y = response.weights, response.y
        if not isinstance(trials, np.ndarray):
            return 0.0
        log_coefficients: FloatArray = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
        return log_coefficients

    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        return self.link.compute_trial_derivatives(eta, response.y, response.weights)

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        return weights * self.link.compute_mean(eta)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        return rng.binomial(np.asarray(weights, dtype=int), self.compute_mean(eta)).astype(float)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        below_trials = special.betaincc(y + 1, np.maximum(weights - y, 1), self.compute_mean(eta))
        return np.where(y < weights, below_trials, 1.0)

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        has_two_levels = other.is_categorical and len(other.parameters) == 1
        if has_two_levels and len(self.parameters) == 1:
            return self.link.compute_predictor(other.compute_mean(eta)), ()
        return super().convert_predictors(other, eta, auxiliary, weights)

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        return self.link.compute_predictor((response.y + 0.5) / (response.weights + 1))

    def compute_cumulants(
        self, eta: FloatArray, response: Response
    ) -> tuple[FloatArray, FloatArray] | None:
        if np.all(response.weights <= 1):  # A single trial cannot be overdispersed.
            return None
        probability = self.link.compute_mean(eta)
        variances = response.weights * probability * (1 - probability)
        return variances, variances * (1 - 6 * probability * (1 - probability))

    def add_pseudo_observations(self, response: Response, counts: FloatArray) -> Response:
        return replace(response, y=response.y + counts / 2, weights=response.weights + counts)

    def estimate_marginal_mean(self, response: Response) -> float:
        """Return the pooled proportion, with half a success and half a failure added."""
        trials = average_cases(response.weights, response.frequencies) * response.n_cases
        return (sum_cases(response.y, response.frequencies) + 0.5) / (trials + 1)
