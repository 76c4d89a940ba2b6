"""Unconditional standard errors, which add the spread between models to each model's own error.

The variance of m = sum(w b) is sum(w (se^2 + (b - m)^2)) (Burnham and Anderson 2004). The degrees
of freedom are the weighted harmonic mean of the models'.
"""

from collections.abc import Iterable

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.intervals import Estimates

NEGLIGIBLE_WEIGHT = 1e-7
"""A model with a smaller share of the weight need not have a standard error."""


def average_estimates(
    batches: Iterable[tuple[FloatArray, Estimates]], conditional: bool = False
) -> Estimates:
    """Average over batches of models, each a weight per model and `Estimates` (model, quantity).

    A value of NaN marks a model that lacks the quantity. That counts as an exact zero or, if
    `conditional` is true, the weights are renormalised over the other models.
    """
    origin, sums, total_weight = None, np.zeros((1, 1)), 0.0
    for weights, estimates in batches:
        if origin is None:  # Deviations from a value near the mean avoid cancellation.
            origin = np.nan_to_num(estimates.values[weights.argmax()])
        is_present, has_error = ~np.isnan(estimates.values), ~np.isnan(estimates.se)
        deviations, has_error = estimates.values - origin, has_error & is_present
        terms = [
            is_present,
            np.where(is_present, deviations, 0),
            np.where(is_present, deviations**2, 0),
            has_error,
            np.where(has_error, estimates.se**2, 0),
            np.where(has_error, 1 / np.asarray(estimates.df), 0),
        ]
        sums, total_weight = (
            sums + [weights @ term for term in terms],
            total_weight + float(weights.sum()),
        )
    assert origin is not None
    present, first, second, known, within, inverse_df = sums
    absent = 0.0 if conditional else (total_weight - present) * (present < total_weight - 1e-14)
    with np.errstate(all="ignore"):
        total = present + absent
        shift = (first - absent * origin) / total
        between = ((second + absent * origin**2) / total - shift**2).clip(min=0)
        is_known = present - known <= 10 * NEGLIGIBLE_WEIGHT * total
        se = np.where(is_known, np.sqrt(within / total + between), np.nan)
        return Estimates(origin + shift, se, np.where(inverse_df > 0, known / inverse_df, np.inf))
