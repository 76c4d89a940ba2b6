"""The distributions of an item's residual: normal under the probit link, logistic under logit."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray


@dataclass(frozen=True)
class Link:
    """A symmetric residual distribution.

    Attributes:
        name: "probit" or "logit".
        std: The standard deviation of the residual.
        mixture: The (weight, variance) of each normal component of a close approximation, which
            only centres and scales the integration points.
        compute_density_slope: The derivative of the log density.
        sample_residuals: Draws residuals, given a generator and their shape.
    """

    name: str
    std: float
    mixture: tuple[tuple[float, float], ...]
    compute_density_slope: Callable[[FloatArray], FloatArray]
    sample_residuals: Callable[[np.random.Generator, tuple[int, ...]], FloatArray]


def _compute_logistic_slope(x: FloatArray) -> FloatArray:
    return -np.tanh(x / 2)


def _sample_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
    return rng.standard_normal(shape)


def _sample_logistic(rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
    return rng.logistic(size=shape)


LINKS = {
    "probit": Link("probit", 1.0, ((1.0, 1.0),), np.negative, _sample_normal),
    "logit": Link(
        "logit",
        pi / sqrt(3),
        ((0.5644, 1.693), (0.4356, 5.279)),
        _compute_logistic_slope,
        _sample_logistic,
    ),
}
