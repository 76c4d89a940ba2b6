"""The choice between the ordinal and the normal likelihood, made once for a whole comparison."""

from collections.abc import Iterator, Sequence

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.factor.data.linearisation import linearise_correlations
from whichmodel.families.factor.estimation.profile import estimate_loadings
from whichmodel.families.factor.model import LikelihoodChoice
from whichmodel.families.factor.ordinal.responses import is_ranked_text, read_item_values
from whichmodel.numerics.linear_algebra import is_positive_definite
from whichmodel.reading.column_selection import is_identifier

_MAX_COARSE_CATEGORIES = 4
_MAX_RATING_STEPS = 10
_SCREENED_ROWS = 50
# In simulations BIC took a spurious factor in about half of the samples at a gain of 6, and in
# under a tenth below 1. Its penalty grows with the rows, and so does the bound on the gain.
_SPURIOUS_GAIN_BOUNDS = (1.0, 2.5)
_ROWS_PER_UNIT_GAIN = 1000


def choose_likelihood(
    data: Dataset, names: Sequence[str], obstacles: Iterator[str]
) -> LikelihoodChoice:
    """Apply the default rule to the variables `names`.

    `obstacles` yields what in the comparison needs the normal likelihood. It is read only if the
    data call for the ordinal one. An ID among ratings raises `InputError`.
    """
    columns = {name: read_item_values(data, name) for name in names}
    ratings = {name: values for name, values in columns.items() if _is_rating(values)}
    others = [name for name in names if name not in ratings]
    if len(ratings) <= len(others):
        return LikelihoodChoice(is_ordinal=False)
    for name in others:
        if is_identifier(data, name):
            raise InputError(
                f"Column {name!r} looks like an ID, but the model has it among rating items.",
                hint="Remove it from the model. If it is a measurement, set ordered=False.",
            )
    if any(is_ranked_text(data, name) for name in names):
        reason: str | None = "are ordered text"
    else:
        reason = _find_ordinal_reason(np.array(list(ratings.values())))
    if reason is None:
        return LikelihoodChoice(is_ordinal=False, has_ratings=True)
    if obstacle := f"{others[0]!r} is not a rating" if others else next(obstacles, None):
        message = (
            f"The items {reason}, but are treated as continuous, because {obstacle}. That can "
            "add spurious factors."
        )
        return LikelihoodChoice(False, True, Diagnostic("ratings_as_continuous", message))
    message = (
        f"The items {reason}, so they are modelled as ordered categories. For the normal "
        "likelihood, use --no-ordered (ordered=False in Python)."
    )
    return LikelihoodChoice(True, True, Diagnostic("ordinal_likelihood", message))


def _is_rating(values: FloatArray) -> bool:
    """Return whether `values` have a few levels, or lie on an even scale of at most 11 points."""
    head = values[:_SCREENED_ROWS]
    if len(set(head[~np.isnan(head)].tolist())) > _MAX_RATING_STEPS + 1:
        return False
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) <= _MAX_COARSE_CATEGORIES:
        return len(levels) > 0
    steps = (levels - levels[0]) / np.diff(levels).min()
    return bool(
        steps[-1] < _MAX_RATING_STEPS + 0.5 and np.allclose(steps, steps.round(), atol=0.05)
    )


def _find_ordinal_reason(values: FloatArray) -> str | None:
    """Return why ratings, shape (item, row), need the ordinal likelihood; None if they do not."""
    columns = [column[~np.isnan(column)] for column in values]
    category_counts = [len(np.unique(column)) for column in columns]
    if np.median(category_counts) <= _MAX_COARSE_CATEGORIES:
        return "have four categories or fewer"
    if min(category_counts) < 2 or values.shape[1] <= len(values):
        return None
    bound = np.clip(values.shape[1] / _ROWS_PER_UNIT_GAIN, *_SPURIOUS_GAIN_BOUNDS)
    if estimate_spurious_gain(values) > bound:
        return "are skewed enough to create spurious factors"
    return None


def estimate_spurious_gain(values: FloatArray) -> float:
    """Return the chi-square that the skew of `values`, shape (item, row), gives a surplus factor.

    The correlations of the major factors fit those factors exactly. The part of the sample
    correlations that is due to skew is added to them, and one more factor is fitted.
    """
    (p, n), is_observed = values.shape, ~np.isnan(values)
    columns = [column[mask] for column, mask in zip(values, is_observed, strict=True)]
    centred = np.where(is_observed, values - np.nanmean(values, axis=1, keepdims=True), 0.0)
    indicators = is_observed.astype(np.float32)
    cov = centred @ centred.T / np.maximum(indicators @ indicators.T, 1)
    correlations = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    linear = linearise_correlations(correlations, columns)
    factor_count = max(int((np.linalg.eigvalsh(linear) > (1 + (p / n) ** 0.5) ** 2).sum()), 1)
    if (p - factor_count) ** 2 <= p + factor_count:  # These factors fit any correlations.
        return 0.0
    loadings = estimate_loadings(linear, factor_count)[0]
    distorted = loadings @ loadings.T + correlations - linear
    np.fill_diagonal(distorted, 1.0)
    if not is_positive_definite(distorted):
        return np.inf
    before, after = (estimate_loadings(distorted, factor_count + extra)[1] for extra in (0, 1))
    return float(n * (before - after))
