"""The gamma response distribution."""

from functools import partial
from math import log

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.links import IDENTITY, INVERSE, LOG, POSITIVE, Derivatives
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.positive_mean import PositiveMeanDistribution
from whichmodel.distributions.response import (
    Auxiliary,
    Response,
    ScalarOrArray,
    validate_positive_outcome,
)
from whichmodel.distributions.survival import Exponential
from whichmodel.numerics.gamma_functions import compute_trigamma
from whichmodel.numerics.root_finding import find_positive_root

_EXACT_FIT_TOLERANCE = 1e-13


class Gamma(PositiveMeanDistribution):
    """A positive outcome. A row's shape is its weight times the common shape."""

    label = "Gamma"
    measure = "density"
    parameters = (
        Parameter("mean", (LOG, INVERSE, IDENTITY), POSITIVE),
        Parameter("shape", (LOG,), POSITIVE, "dispersion"),
    )
    weight_type = "precision"
    is_scale_family = True
    special_case = Exponential

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        validate_positive_outcome(values, data, f"The gamma outcome {name}")
        return values

    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        log_ratio = np.log(response.y) - log_mean
        values: FloatArray = (
            response.weights * np.exp(auxiliary[0]) * (log_ratio - np.expm1(log_ratio))
        )
        return values

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        shape = response.weights * np.exp(auxiliary[0])
        values: FloatArray = (
            shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(response.y)
        )
        return values

    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        shape, ratio = response.weights * np.exp(auxiliary[0]), response.y / mean
        return shape * (ratio - 1), shape * ratio

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        kernel = self.compute_log_kernel(eta, response, auxiliary)
        score, curvature = self.compute_derivatives(eta, response, auxiliary)
        shape = response.weights * np.exp(auxiliary[0])
        shape_score = kernel + shape * (np.log(shape) - special.digamma(shape))
        shape_curvature = shape * (shape * compute_trigamma(shape) - 1) - shape_score
        return JointDerivatives.from_table(
            kernel + self.compute_log_constant(response, auxiliary),
            [score, shape_score],
            {(0, 0): curvature, (0, 1): -score, (1, 1): shape_curvature},
        )

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray:
        shape = weights * np.exp(auxiliary[0])
        probabilities: FloatArray = special.gammainc(shape, y * shape / self.compute_mean(eta))
        return probabilities

    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        shape = weights * np.exp(auxiliary[0])
        samples: FloatArray = rng.gamma(shape, self.compute_mean(eta) / shape)
        return samples

    def estimate_dispersion(self, eta: FloatArray, response: Response, initial: float) -> float:
        """Return the maximum-likelihood log shape, which is infinite if `eta` fits every row."""
        weights, average = (
            response.weights,
            partial(average_cases, frequencies=response.frequencies),
        )
        half_mean_deviance = -average(self.compute_log_kernel(eta, response, (0.0,)))
        if half_mean_deviance < _EXACT_FIT_TOLERANCE * average(weights):
            return np.inf

        def compute_shape_derivatives(shape: float) -> tuple[float, float]:
            row_shapes = weights * shape
            first = average(weights * (np.log(row_shapes) - special.digamma(row_shapes)))
            second = average(weights * (1 / shape - weights * special.zeta(2, row_shapes)))
            return first - half_mean_deviance, second

        return log(find_positive_root(compute_shape_derivatives, 0.5 / half_mean_deviance))
