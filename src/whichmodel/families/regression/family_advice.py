"""The note for a count or a binary outcome that was modelled as Gaussian by default."""

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic

_MAX_SMALLEST_COUNT = 100
"""Whole numbers that all exceed this, such as weights in grams, are rarely counts."""
_MAX_RATING = 10


def suggest_family(name: str, y: FloatArray) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if the values `y` of the outcome `name` call for another family."""
    first_values = set(y[:3].tolist())
    if len(first_values) == 3 and not all(value.is_integer() for value in first_values):
        return ()
    low, high = float(y.min()), float(y.max())
    opening = f"No family was given, so {name} is assumed to be Gaussian, but it has only"
    if low < high and ((y == low) | (y == high)).all():
        message = (
            f"{opening} two values. For a logistic regression, add --family binomial, or use "
            'wm.Regression(formula, "binomial")'
        )
        if (low, high) != (0, 1):
            message += f", and write the outcome as I({name} == {high:.15g})"
    elif 0 <= low <= _MAX_SMALLEST_COUNT and (y == y.round()).all():
        message = (
            f"{opening} whole numbers. If they are counts, add --family poisson,negbin, or use "
            'wm.cross_families(formulas, "poisson,negbin")'
        )
        if high <= _MAX_RATING:
            message += "; for ratings, the family is ordinal"
    else:
        return ()
    return (Diagnostic("assumed_gaussian", f"{message}."),)
