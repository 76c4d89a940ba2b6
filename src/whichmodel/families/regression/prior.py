"""The prior of a generalised linear model.

The prior is defined on the linear predictor, not on the columns as written, so it is the same for
any units, contrasts or aliased columns that span the same design.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases, weight_rows
from whichmodel.core.priors import DEFAULT_DRAWS, Prior, validate_sampling_options
from whichmodel.distributions.base import Distribution
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.newton import is_plain_glm

DEFAULT_SETTINGS = {"coefficients": 2.5, "intercept": 5.0, "dispersion": 1.0}


def validate_prior(distribution: Distribution, prior: Prior | None, draws: int) -> None:
    """Raise `InputError` unless `prior` and `draws` are valid for `distribution`."""
    if distribution.supports_least_squares and (prior or draws != DEFAULT_DRAWS):
        raise InputError(
            f"A {distribution.label} regression has an exact posterior, and takes neither prior "
            "nor draws."
        )
    if not is_plain_glm(distribution) and (prior or draws != DEFAULT_DRAWS):
        raise InputError(
            "Only a GLM with a constant dispersion has a posterior, so this model takes neither "
            "prior nor draws."
        )
    defaults = dict(DEFAULT_SETTINGS)
    if distribution.dispersion_name is None:
        del defaults["dispersion"]
    validate_sampling_options(prior, draws, defaults)


@dataclass(frozen=True, eq=False)
class GlmPrior:
    """A prior over the coefficients of `design`, followed by the log dispersion if there is one.

    Attributes:
        design: Orthogonal columns, shape (rank, row), each with a root mean square of one unit
            of the link.
        mean: The mean of the coefficients' normal prior.
        precision: The precision matrix of that prior.
        dispersion_scale: The mean of the exponential prior on 1 / sqrt(dispersion).
        settings: The user's settings, completed by `DEFAULT_SETTINGS`.
    """

    design: FloatArray
    mean: FloatArray
    precision: FloatArray
    dispersion_scale: float
    settings: Prior

    @classmethod
    def from_estimate(cls, estimate: RegressionEstimate, overrides: Prior | None) -> GlmPrior:
        """Scale the prior to the design and outcome of `estimate`, ignoring its parameters."""
        settings = DEFAULT_SETTINGS | dict(overrides or {})
        q, distribution, response = estimate.case_q, estimate.distribution, estimate.response
        rank, n_cases, frequencies = len(q), response.n_cases, response.frequencies
        average = partial(average_cases, frequencies=frequencies)
        link_unit = 1.0
        if not distribution.is_unconstrained:
            initial_eta = distribution.compute_initial_predictor(response)
            link_unit = float(np.sqrt(average(np.square(initial_eta))))
        marginal_mean = np.asarray(distribution.estimate_marginal_mean(response))
        marginal_eta = float(distribution.link.compute_predictor(marginal_mean))
        intercept_direction = weight_rows(q, frequencies).sum(axis=1) / np.sqrt(n_cases)
        intercept_projection = np.outer(intercept_direction, intercept_direction)
        slope_precision = (np.eye(rank) - intercept_projection) / settings["coefficients"] ** 2
        return cls(
            q * (link_unit * np.sqrt(n_cases)),
            intercept_direction * (marginal_eta - average(response.offset)) / link_unit,
            slope_precision + intercept_projection / settings["intercept"] ** 2,
            settings["dispersion"] * float(np.sqrt(average(response.weights))),
            settings,
        )

    def compute_value_and_gradient(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the unnormalised log density and its gradient at each row of `points`."""
        rank = len(self.mean)
        deviations = self.mean - points[:, :rank]
        gradients = deviations @ self.precision
        values = -0.5 * (deviations * gradients).sum(axis=1)
        if points.shape[1] == rank:
            return values, gradients
        ratio = np.exp(-points[:, rank] / 2) / self.dispersion_scale
        return values - ratio - points[:, rank] / 2, np.column_stack([gradients, (ratio - 1) / 2])
