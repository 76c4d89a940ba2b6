"""Zero-inflated and hurdle distributions."""

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.base import Distribution, Predictors
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import LOGIT, UNIT_INTERVAL
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import (
    Auxiliary,
    Response,
    ScalarOrArray,
    take_auxiliary_rows,
)
from whichmodel.distributions.zero_modified import NO_ZEROS, ZeroModified

_MAX_REDRAWS = 50
_MAX_LOG_ODDS = 300.0


class ZeroInflated(ZeroModified):
    """A mixture of a point mass at zero and `base` (Lambert 1992)."""

    zero_parameter = Parameter("zero", (LOGIT,), UNIT_INTERVAL, "zero_inflation", NO_ZEROS)
    label_format = "{} (zero-inflated)"
    is_unimodal = False

    def compute_base_share(
        self, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        share: FloatArray = special.expit(-self.compute_zero_logit(auxiliary))
        return share

    def _mix_densities(
        self, base_log_density: FloatArray, response: Response, logit: ScalarOrArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the log density, P(extra zero), and the posterior probability of `base`."""
        log_probability, log_complement = LOGIT.compute_log_probabilities(np.asarray(logit))
        log_density, rows = base_log_density + log_complement, response.zero_rows
        log_extra = np.broadcast_to(log_probability, log_density.shape).take(rows, axis=-1)
        log_odds = log_extra - (log_density.take(rows, axis=-1) if self.has_base_zeros else -np.inf)
        log_extra_share, log_base_share = LOGIT.compute_log_probabilities(
            np.minimum(log_odds, _MAX_LOG_ODDS)
        )
        log_density[..., rows] = log_extra - log_extra_share
        posterior = np.ones(log_density.shape)
        posterior[..., rows] = np.exp(log_base_share)
        return log_density, np.exp(log_probability), posterior

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        base_response, logit = (
            self.prepare_base_response(response),
            self.compute_zero_logit(auxiliary),
        )
        base_log_density = self.base.compute_log_density(eta, base_response, auxiliary[:-1])
        return self._mix_densities(base_log_density, response, logit)[0]

    def compute_logit_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        base_response = self.prepare_base_response(response)
        base = self.base.compute_joint_derivatives(eta, base_response, auxiliary[:-1])
        log_density, probability, posterior = self._mix_densities(
            base.log_density, response, auxiliary[-1]
        )
        variance, zero_index = posterior * (1 - posterior), len(base.scores)
        cross_curvatures = [variance * score for score in base.scores]

        def compute_curvature(j: int, k: int) -> FloatArray:
            if j == zero_index:
                return probability * (1 - probability) - variance
            if k == zero_index:
                return cross_curvatures[j]
            curvature = posterior * base.get_curvature(j, k)
            curvature -= cross_curvatures[j] * base.scores[k]
            return curvature

        scores = [*(posterior * score for score in base.scores), 1 - posterior - probability]
        return JointDerivatives(log_density, scores, compute_curvature)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        samples = self.base.sample_response(eta, weights, auxiliary[:-1], rng)
        return np.where(
            rng.random(eta.shape) >= special.expit(self.compute_zero_logit(auxiliary)), samples, 0.0
        )

    @property
    def initial_zero_share(self) -> float:
        return 0.5 if self.has_base_zeros else 1.0

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        converted = self.convert_base_predictors(other, eta, auxiliary, weights)
        # A hurdle can also give fewer zeros than its base.
        if converted is None or (isinstance(other, Hurdle) and self.has_base_zeros):
            return None
        if isinstance(other, ZeroModified):
            return converted[0], (*converted[1], self.convert_zero_predictor(other, auxiliary))
        return converted[0], (*converted[1], NO_ZEROS.predictor)


class Hurdle(ZeroModified):
    """A binary model of all zeros, and `base` truncated at zero for the rest (Mullahy 1986)."""

    zero_parameter = Parameter("zero", (LOGIT,), UNIT_INTERVAL, "hurdle")
    label_format = "{} (hurdle)"

    def compute_base_share(
        self, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        base_nonzero = -np.expm1(self.compute_base_log_zero(eta, weights, auxiliary))
        share: FloatArray = special.expit(-self.compute_zero_logit(auxiliary)) / np.maximum(
            base_nonzero, 1e-300
        )
        return share

    def _combine_densities(
        self, log_density: FloatArray, log_zero: ScalarOrArray, y: FloatArray, logit: ScalarOrArray
    ) -> FloatArray:
        """`log_density` and `log_zero` are those of `base`."""
        log_probability, log_complement = LOGIT.compute_log_probabilities(np.asarray(logit))
        truncated = log_density - np.log(-np.expm1(log_zero))
        return np.where(y == 0, log_probability, log_complement + truncated)

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        base_response = self.prepare_base_response(response)
        log_density = self.base.compute_log_density(eta, base_response, auxiliary[:-1])
        log_zero = self.compute_base_log_zero(eta, response.weights, auxiliary)
        return self._combine_densities(
            log_density, log_zero, response.y, self.compute_zero_logit(auxiliary)
        )

    def compute_logit_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        differentiate, is_nonzero = self.base.compute_joint_derivatives, response.y != 0
        base = differentiate(eta, self.prepare_base_response(response), auxiliary[:-1])
        zero = differentiate(eta, response.at_zero, auxiliary[:-1]) if self.has_base_zeros else base
        log_zero = zero.log_density if self.has_base_zeros else -np.inf
        odds, zero_index = 1 / np.expm1(-log_zero), len(base.scores)
        truncation_scores = [odds * score for score in zero.scores]
        log_density = self._combine_densities(base.log_density, log_zero, response.y, auxiliary[-1])
        probability = LOGIT.compute_mean(np.asarray(auxiliary[-1])) + np.zeros(log_density.shape)

        def compute_curvature(j: int, k: int) -> FloatArray:
            if k == zero_index:
                return probability * (1 - probability) * (j == k)
            curvature = base.get_curvature(j, k) + odds * zero.get_curvature(j, k)
            curvature -= truncation_scores[j] * (truncation_scores[k] + zero.scores[k])
            return np.where(is_nonzero, curvature, 0.0)

        pairs = zip(base.scores, truncation_scores, strict=True)
        scores = [np.where(is_nonzero, score + extra, 0.0) for score, extra in pairs]
        scores.append(~is_nonzero - probability)
        return JointDerivatives(log_density, scores, compute_curvature)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Redraw the zeros of `base`. Where they are too likely for that, invert the CDF."""
        shape = eta.shape
        eta, weights, *auxiliary = (
            values.ravel() for values in np.broadcast_arrays(eta, weights, *auxiliary)
        )
        samples = np.zeros(len(eta))
        rows = np.flatnonzero(
            rng.random(len(eta)) >= special.expit(self.compute_zero_logit(auxiliary))
        )
        for _ in range(_MAX_REDRAWS):
            base_auxiliary = take_auxiliary_rows(auxiliary[:-1], rows)
            samples[rows] = self.base.sample_response(eta[rows], weights[rows], base_auxiliary, rng)
            if not len(rows := rows[samples[rows] == 0]):
                return samples.reshape(shape)
        auxiliary = take_auxiliary_rows(auxiliary, rows)
        samples[rows] = self._invert_truncated_masses(eta[rows], weights[rows], auxiliary, rng)
        return samples.reshape(shape)

    def _invert_truncated_masses(
        self, eta: FloatArray, weights: FloatArray, auxiliary: Auxiliary, rng: np.random.Generator
    ) -> FloatArray:
        """Draw counts from `base` truncated at zero, by sequential search."""
        remaining = -np.expm1(self.compute_base_log_zero(eta, weights, auxiliary))
        remaining *= rng.random(len(eta))
        counts, rows = np.zeros(len(eta)), np.arange(len(eta))
        while len(rows):
            counts[rows] += 1
            response = Response(counts[rows], weights[rows])
            base_auxiliary = take_auxiliary_rows(auxiliary[:-1], rows)
            masses = np.exp(self.base.compute_log_density(eta[rows], response, base_auxiliary))
            remaining[rows] -= masses
            rows = rows[(remaining[rows] > 0) & (masses > 0)]
        return counts

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        if (converted := self.convert_base_predictors(other, eta, auxiliary, weights)) is None:
            return None
        if isinstance(other, Hurdle) or (
            isinstance(other, ZeroModified) and not self.has_base_zeros
        ):
            return converted[0], (*converted[1], self.convert_zero_predictor(other, auxiliary))
        if not self.has_base_zeros:
            return converted[0], (*converted[1], NO_ZEROS.predictor)
        log_zero = other.compute_log_density(eta, Response(np.zeros(len(eta)), weights), auxiliary)
        return converted[0], (*converted[1], self.zero_link.compute_predictor(np.exp(log_zero)))
