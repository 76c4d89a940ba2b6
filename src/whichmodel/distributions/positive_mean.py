"""The base class of distributions whose mean is positive, such as counts and gamma amounts."""

from abc import abstractmethod

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.links import Derivatives, PositiveMeanLink
from whichmodel.distributions.response import Auxiliary, Response

_INITIAL_MEAN_AT_ZERO = 0.3


class PositiveMeanDistribution(Distribution):
    """A distribution written in terms of its log mean, which any `PositiveMeanLink` maps to eta.

    A subclass implements `compute_log_mean_kernel` and `compute_log_mean_derivatives` in place of
    `compute_log_kernel` and `compute_derivatives`, and so never refers to its link.
    """

    link: PositiveMeanLink

    @abstractmethod
    def compute_log_mean_kernel(
        self, log_mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return a new array with the terms of each row's log density that depend on `log_mean`."""

    @abstractmethod
    def compute_log_mean_derivatives(
        self, mean: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        """Return the first and the negated second derivative in log(mean), at `mean`."""

    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        return self.compute_log_mean_kernel(self.link.compute_log_mean(eta), response, auxiliary)

    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        mean = self.link.compute_mean(eta)
        derivatives = self.compute_log_mean_derivatives(mean, response, auxiliary)
        return self.link.apply_chain_rule(eta, derivatives)

    def convert_cross_curvature(self, eta: FloatArray, curvature: FloatArray) -> FloatArray:
        """Convert a curvature in log(mean) and an auxiliary parameter to one in `eta`."""
        return self.link.apply_chain_rule(eta, (curvature, curvature))[0]

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        initial_mean = np.where(response.y > 0, response.y, _INITIAL_MEAN_AT_ZERO)
        return self.link.compute_predictor(initial_mean)
