"""Alignment of predicted probabilities between models that order an outcome's levels otherwise."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.base.text_formatting import format_list
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.intervals import Estimates


def find_level_permutations(fits: Mapping[str, Predicts]) -> dict[str, IntArray]:
    """Return the indices that put a fit's levels in the first fit's order, where that differs.

    Raises:
        UnavailableError: One fit predicts a mean and another probabilities, or their levels differ.
    """
    levels_by_name = {name: fit.predicted_levels for name, fit in fits.items()}
    first_name, permutations = next(iter(fits), ""), {}
    for name, levels in levels_by_name.items():
        first = levels_by_name[first_name]
        # The probability of 1, in an outcome of 0 and 1, is also its mean.
        labels, first_labels = (item or (0, 1) for item in (levels, first))
        if set(labels) != set(first_labels):
            raise UnavailableError(
                f"An average prediction is unavailable, because {first_name!r} predicts "
                f"{_describe_prediction(first)}, and {name!r} {_describe_prediction(levels)}.",
                hint="Predict from one of them, or compare models of one family.",
            )
        if labels != first_labels:
            permutations[name] = np.array([labels.index(label) for label in first_labels])
    return permutations


def _describe_prediction(levels: tuple[Hashable, ...] | None) -> str:
    if levels is None:
        return "the mean of the outcome"
    labels = levels[1:] if len(levels) == 2 else levels
    return f"the probability of {format_list(map(repr, labels))}"


def permute_predictions(values: FloatArray, permutation: IntArray | None) -> FloatArray:
    """Reorder each row's probabilities. With two levels, `values` holds only the second one's."""
    if permutation is None:
        return values
    if len(permutation) == 2:
        return 1 - values
    return values.reshape(-1, len(permutation))[:, permutation].reshape(values.shape)


def permute_estimates(estimates: Estimates, permutation: IntArray | None) -> Estimates:
    """Apply `permute_predictions` to `estimates`, with their errors and labels."""
    if permutation is None:
        return estimates
    values = permute_predictions(estimates.values, permutation)
    if len(permutation) == 2:
        return replace(estimates, values=values, linked=None)
    indices = np.arange(len(values)).reshape(-1, len(permutation))[:, permutation].ravel()
    df = np.broadcast_to(estimates.df, values.shape)[indices]
    labels: pd.Index = estimates.index[indices]
    return Estimates(values, estimates.se[indices], df, estimates.scale, labels)
