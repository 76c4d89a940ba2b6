"""Detection of an item that repeats another, in the same or in other codes.

A reverse-coded item is often saved beside its original. The pair is dependent within every class,
so a mixture gains likelihood from classes that describe only the repetition.
"""

from collections.abc import Sequence

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.table.dataset import Dataset

_MIN_CASES, _MIN_MINORITY_CASES = 50, 10
"""In fewer cases, or with fewer outside the commonest answer, two items can agree by chance."""
_MAX_LEVELS = 250
_SCREENED_ROWS = 32


def reject_copies(data: Dataset, names: Sequence[str]) -> None:
    """Raise InputError if one of the columns `names` is a copy of another."""
    for copy, original in find_copies(data, names).items():
        raise InputError(
            f"Column {copy!r} is a copy of {original!r}, in the same or in other codes, so a model "
            "of both would take their agreement for groups.",
            hint="Leave one of them out.",
        )


def find_copies(data: Dataset, names: Sequence[str]) -> dict[str, str]:
    """Map each of `names` whose values correspond one to one to an earlier column's to that column.

    Only rows that have both are compared. Columns of measurements, whose values seldom repeat, are
    skipped.
    """
    columns = {name: data.categories(name) for name in names}
    max_levels = min(_MAX_LEVELS, data.n_cases // 4)
    originals: dict[str, IntArray] = {}
    copies = {}
    for name, column in columns.items():
        if not 1 < len(column.levels) <= max_levels:
            continue
        for other_name, other_codes in originals.items():
            if _is_copy(column.codes, other_codes, data.frequencies):
                copies[name] = other_name
                break
        else:
            originals[name] = column.codes
    return copies


def _is_copy(codes: IntArray, other_codes: IntArray, frequencies: Frequencies) -> bool:
    width = _MAX_LEVELS + 1
    for rows in (slice(_SCREENED_ROWS), slice(None)):
        is_shared = (codes[rows] >= 0) & (other_codes[rows] >= 0)
        cells = (codes[rows].astype(np.intp) * width + other_codes[rows])[is_shared]
        pairs = set(cells.tolist())
        if any(len({divmod(pair, width)[side] for pair in pairs}) < len(pairs) for side in (0, 1)):
            return False
    counts = np.bincount(
        cells, None if frequencies is None else frequencies[is_shared], minlength=1
    )
    return bool(counts.sum() >= max(_MIN_CASES, counts.max() + _MIN_MINORITY_CASES))
