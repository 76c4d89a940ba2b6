"""The beta and beta-binomial distributions, with shapes p * precision and (1 - p) * precision."""

from math import inf, log
from typing import NamedTuple

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import JointDistribution
from whichmodel.distributions.binomial import Binomial
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import (
    CLOGLOG,
    LOG,
    LOGIT,
    POSITIVE,
    PROBIT,
    UNIT_INTERVAL,
    ProbabilityLink,
)
from whichmodel.distributions.parameter import LOG_INFINITY, Limit, Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray, validate_rows
from whichmodel.numerics.gamma_functions import (
    compute_log_rising_coefficient,
    compute_trigamma,
    differentiate_log_rising_coefficient,
)

_MEAN = Parameter("probability", (LOGIT, PROBIT, CLOGLOG), UNIT_INTERVAL)
_MAX_INITIAL_LOGIT = 6.0
_MAX_BLOCK_CELLS = 1_000_000


class _ShapeDerivatives(NamedTuple):
    """The first and second derivative of one term of a log density, in the log of its shape."""

    first: FloatArray
    second: FloatArray


def _compute_shapes(
    link: ProbabilityLink, eta: FloatArray, auxiliary: Auxiliary
) -> tuple[FloatArray, FloatArray]:
    log_success, log_failure = link.compute_log_probabilities(eta)
    return np.exp(log_success + auxiliary[0]), np.exp(log_failure + auxiliary[0])


def _combine_shape_terms(
    link: ProbabilityLink,
    eta: FloatArray,
    log_density: FloatArray,
    success: _ShapeDerivatives,
    failure: _ShapeDerivatives,
    total: _ShapeDerivatives,
) -> JointDerivatives:
    """Differentiate a term in each shape, minus a term in their total, by the chain rule."""
    success_slope, success_curvature = link.compute_trial_derivatives(eta, np.ones(1), 1.0)
    failure_slope, failure_curvature = link.compute_trial_derivatives(eta, np.zeros(1), 1.0)
    return JointDerivatives.from_table(
        log_density,
        [
            success.first * success_slope + failure.first * failure_slope,
            success.first + failure.first - total.first,
        ],
        {
            (0, 0): success.first * success_curvature
            + failure.first * failure_curvature
            - success.second * success_slope**2
            - failure.second * failure_slope**2,
            (0, 1): -success.second * success_slope - failure.second * failure_slope,
            (1, 1): total.second - success.second - failure.second,
        },
    )


class Beta(JointDistribution):
    """A proportion strictly between 0 and 1, with variance p (1 - p) / (1 + precision)."""

    link: ProbabilityLink
    label = "Beta"
    measure = "density"
    parameters = (_MEAN, Parameter("precision", (LOG,), POSITIVE, "dispersion"))
    variance_slope = -1.0

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        hint = "For successes out of trials, use the betabinomial family."
        if values.min() < 0 or values.max() > 1:
            hint = "Divide a percentage by 100, or use the gaussian or gamma family."
        elif values.max() < 1:
            hint = f'For exact zeros, add hurdle="~ 1". {hint}'
        constraint = f"The beta outcome {name} must lie strictly between 0 and 1"
        validate_rows((values <= 0) | (values >= 1), values, data, constraint, hint)
        return values

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        (a, b), y = _compute_shapes(self.link, eta, auxiliary), response.y
        values: FloatArray = (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)
        return values

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        def differentiate_term(shape: FloatArray, log_value: ScalarOrArray) -> _ShapeDerivatives:
            first = shape * (log_value - special.digamma(shape))
            return _ShapeDerivatives(first, first - shape**2 * compute_trigamma(shape))

        (a, b), y = _compute_shapes(self.link, eta, auxiliary), response.y
        return _combine_shape_terms(
            self.link,
            eta,
            self.compute_log_kernel(eta, response, auxiliary),
            differentiate_term(a, np.log(y)),
            differentiate_term(b, np.log1p(-y)),
            differentiate_term(np.exp(auxiliary[0]), 0.0),
        )

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        samples = rng.beta(*_compute_shapes(self.link, eta, auxiliary))
        # With a small shape, a draw can round to a limit of the support.
        return samples.clip(np.finfo(float).tiny, np.nextafter(1, 0))

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        probabilities: FloatArray = special.betainc(*_compute_shapes(self.link, eta, auxiliary), y)
        return probabilities

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        margin = special.expit(-_MAX_INITIAL_LOGIT)
        return self.link.compute_predictor(response.y.clip(margin, 1 - margin))

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        mean, frequencies = self.link.compute_mean(eta), response.frequencies
        variance = average_cases(np.square(response.y - mean), frequencies) + 1e-12
        return (log(max(average_cases(mean * (1 - mean), frequencies) / variance - 1, 0.5)),)


class BetaBinomial(Binomial):
    """Successes in `Response.weights` trials, whose probability has a beta distribution."""

    label = "Beta-binomial"
    parameters = (
        _MEAN,
        Parameter(
            "precision",
            (LOG,),
            POSITIVE,
            "dispersion",
            Limit(
                LOG_INFINITY,
                inf,
                "The successes are not overdispersed: the precision is infinite, so they are "
                "fitted as binomial with one more parameter.",
            ),
        ),
    )
    is_glm = False
    is_concave = False
    special_case = Binomial

    def validate_sample(self, response: Response, name: str) -> None:
        if np.all(response.weights <= 1):
            raise InputError(
                f"Every row of {name} is one trial, which cannot identify a beta-binomial.",
                hint="Use the binomial family, or give cbind(successes, failures).",
            )

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        (a, b), y = _compute_shapes(self.link, eta, auxiliary), response.y
        values = super().compute_log_kernel(eta, response, ())
        values = values + compute_log_rising_coefficient(y, a)
        return values + compute_log_rising_coefficient(response.weights - y, b)

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        return -compute_log_rising_coefficient(response.weights, np.exp(auxiliary[0]))

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        def differentiate_term(shape: FloatArray, counts: ScalarOrArray) -> _ShapeDerivatives:
            first, second = differentiate_log_rising_coefficient(counts, shape)
            return _ShapeDerivatives(first + counts, second)

        (a, b), y, trials = _compute_shapes(self.link, eta, auxiliary), response.y, response.weights
        return _combine_shape_terms(
            self.link,
            eta,
            self.compute_log_density(eta, response, auxiliary),
            differentiate_term(a, y),
            differentiate_term(b, trials - y),
            differentiate_term(np.exp(auxiliary[0]), trials),
        )

    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> tuple[FloatArray, FloatArray]:
        derivatives = self.compute_joint_derivatives(eta, response, auxiliary)
        return derivatives.scores[0], derivatives.get_curvature(0, 0)

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        probabilities = rng.beta(*_compute_shapes(self.link, eta, auxiliary))
        return rng.binomial(np.asarray(weights, dtype=int), probabilities).astype(float)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        """Sum the masses, in blocks of rows, because there is no closed form."""
        arrays = np.broadcast_arrays(np.minimum(y, weights), eta, weights, auxiliary[0])
        upper, eta, trials, log_precision = (values.ravel() for values in arrays)
        lengths, totals = upper.astype(int) + 1, np.empty(len(upper))
        block_starts = np.flatnonzero(np.diff(lengths.cumsum() // _MAX_BLOCK_CELLS)) + 1
        for block in np.split(np.arange(len(upper)), block_starts):
            rows, starts = block.repeat(lengths[block]), lengths[block].cumsum() - lengths[block]
            successes = np.arange(len(rows), dtype=float) - starts.repeat(lengths[block])
            log_masses = self.compute_log_density(
                eta[rows], Response(successes, trials[rows]), (log_precision[rows],)
            )
            totals[block] = np.add.reduceat(np.exp(log_masses), starts)
        return np.where(upper < trials, totals.clip(0, 1), 1.0).reshape(arrays[0].shape)

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        """Start where the variance is about twice the binomial's."""
        return (log(average_cases(response.weights, response.frequencies) + 1),)

    def compute_cumulants(self, eta: FloatArray, response: Response) -> None:
        return None
