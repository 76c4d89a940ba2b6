"""Reject external fits whose row labels, or positions, refer to the wrong rows.

Sorting a table and resetting its index leaves labels that match and rows that do not. Only the
values reveal that, and equal outcomes may not: one run of zeros looks like another.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, IntArray
from whichmodel.base.errors import IncomparableError, InputError
from whichmodel.core.model import Fit, Observed
from whichmodel.core.table.dataset import Dataset, find_matching_names

_SINGLE_PRECISION_TOLERANCE = 1e-6


def check_row_order(fits: Mapping[str, Fit], table: Dataset | None) -> None:
    """Compare each fit's columns with `table` or, if that is None, with the earlier fits'.

    Raises:
        IncomparableError: A fit has a column's values in different rows.
    """
    references: dict[str, tuple[str, Dataset]] = {}
    for name, fit in fits.items():
        observed = fit.observed
        if observed is None:
            continue
        labels = observed.labels
        for column, values in _get_numeric_columns(fit, observed).items():
            if table is None and column not in references:
                index = pd.RangeIndex(len(values)) if labels is None else labels
                references[column] = (repr(name), Dataset({column: values}, index))
                continue
            source_name, reference = references[column] if table is None else ("the data", table)
            reference_values = _find_numeric_column(reference, column)
            row_indices = _locate_rows(reference.labels, labels, len(values))
            if reference_values is None or row_indices is None:
                continue
            if _is_permuted(values, reference_values, row_indices, column in observed.outcomes):
                raise IncomparableError(
                    f"{name!r} and {source_name} have the values of {column!r} in different rows, "
                    "so their rows cannot be paired.",
                    hint="Fit every model to rows in one order, or keep the index when you sort. "
                    "If the column was shuffled on purpose, rename it.",
                )


def _get_numeric_columns(fit: Fit, observed: Observed) -> dict[str, AnyArray]:
    """Predictors without row labels are skipped, since their names, such as x1, are arbitrary."""
    data = None if observed.labels is None else getattr(fit, "data", None)
    columns = {name: data[name] for name in data.names} if isinstance(data, Dataset) else {}
    return {
        name: values
        for name, values in {**observed.outcomes, **columns}.items()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiub"
    }


def _find_numeric_column(data: Dataset, column: str) -> AnyArray | None:
    with suppress(InputError):
        return data.numbers(column) if find_matching_names(column, data.names) else None
    return None


def _locate_rows(table_labels: pd.Index, labels: pd.Index | None, n_units: int) -> IntArray | None:
    """Return each unit's index in the table, by label or else by position; None if unknown."""
    if labels is not None and table_labels.is_unique and table_labels.nlevels == labels.nlevels:
        row_indices: IntArray = table_labels.get_indexer(labels)
        if row_indices.min() >= 0:
            return row_indices
    return np.arange(n_units) if len(table_labels) == n_units else None


def _is_permuted(
    values: AnyArray, reference: AnyArray, row_indices: IntArray, is_outcome: bool
) -> bool:
    """Return whether `values` are those of `reference` in other rows, not a recoding of them."""
    expected = reference[row_indices]
    if _are_close(values, expected):
        return False
    pairs = pd.DataFrame({"actual": values, "expected": expected}).dropna()
    if len(pairs.drop_duplicates()) == pairs["expected"].nunique() < len(pairs) / 2:
        return False
    if is_outcome:  # The fit may hold only some of the rows, while its labels refer to others.
        return bool(np.isin(np.float32(pairs["actual"]), np.float32(reference)).all())
    return _are_close(np.sort(values), np.sort(expected))


def _are_close(a: AnyArray, b: AnyArray) -> bool:
    return bool(np.allclose(a, b, _SINGLE_PRECISION_TOLERANCE, 0, equal_nan=True))
