"""The position of each observed outcome in its fitted distribution, for quantile residuals."""

from dataclasses import replace

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.capabilities.residuals import OutcomeProbabilities
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response

_SIMULATION_COUNT = 250


def compute_outcome_probabilities(
    distribution: Distribution,
    eta: FloatArray,
    response: Response,
    auxiliary: Auxiliary,
    rng: np.random.Generator,
) -> OutcomeProbabilities | None:
    """Return None for a binary or categorical outcome, whose shares any fit reproduces.

    `rng` simulates outcomes if `distribution` has no distribution function.
    """
    if distribution.is_categorical or (distribution.has_trials and np.all(response.weights <= 1)):
        return None
    if (interval := distribution.compute_cdf_interval(eta, response, auxiliary)) is None:
        samples = np.array(
            [
                distribution.sample_response(eta, response.weights, auxiliary, rng)
                for _ in range(_SIMULATION_COUNT)
            ]
        )
        # The outcome counts as one more sample, which makes its rank exactly uniform.
        ranks = (samples < response.y).sum(axis=0), (samples <= response.y).sum(axis=0) + 1
        interval = ranks[0] / (_SIMULATION_COUNT + 1), ranks[1] / (_SIMULATION_COUNT + 1)
    lower, upper = interval
    if distribution.measure == "density":
        return OutcomeProbabilities(lower, upper)
    zeros = replace(response, y=np.zeros(len(response.y)), log_jacobian=0.0)
    zero_probabilities = np.exp(distribution.compute_log_density(eta, zeros, auxiliary))
    return OutcomeProbabilities(lower, upper, zero_probabilities, response.y == 0)
