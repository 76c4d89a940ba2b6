"""A first-order vector autoregression: the persistence that hidden states can only imitate."""

from dataclasses import dataclass
from math import log, pi

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray

_MIN_PAIRS_PER_COEFFICIENT = 5
_MIN_UNIT_ROOT_CORRELATION = 0.85
_DICKEY_FULLER_CRITICAL_VALUE = 20.7
"""The 1% point of n (1 - rho) under a unit root, in a regression with a constant (Fuller 1976)."""


@dataclass(frozen=True, eq=False)
class VectorAutoregression:
    """A least-squares fit of each step to the one before.

    Attributes:
        bic: The BIC, with the log-likelihood scaled from the pairs to all observed steps.
        has_unit_roots: Whether each column is persistent, and compatible with a random walk.
    """

    bic: float
    has_unit_roots: BoolArray


def fit_vector_autoregression(values: FloatArray) -> VectorAutoregression | None:
    """Fit `values` of shape (column, step). Return None if too few observed steps are adjacent."""
    is_observed = ~np.isnan(values).any(axis=0)
    steps, size = np.flatnonzero(is_observed[1:] & is_observed[:-1]), len(values)
    if len(steps) < _MIN_PAIRS_PER_COEFFICIENT * (size + 1):
        return None
    scales = values[:, is_observed].std(axis=1, keepdims=True)
    previous, current = (
        (item - item.mean(axis=1, keepdims=True)) / scales
        for item in (values[:, steps], values[:, steps + 1])
    )
    errors = current - np.linalg.lstsq(previous.T, current.T)[0].T @ previous
    log_determinant = np.linalg.slogdet(errors @ errors.T / len(steps)).logabsdet
    step_deviance = size * (log(2 * pi) + 1) + log_determinant + 2 * np.log(scales).sum()
    step_count, parameter_count = int(is_observed.sum()), size**2 + size * (size + 3) // 2
    slopes = np.vecdot(previous, current) / np.vecdot(previous, previous).clip(np.finfo(float).tiny)
    min_slope = max(_MIN_UNIT_ROOT_CORRELATION, 1 - _DICKEY_FULLER_CRITICAL_VALUE / len(steps))
    bic = step_count * step_deviance + parameter_count * log(step_count)
    return VectorAutoregression(float(bic), slopes > min_slope)
