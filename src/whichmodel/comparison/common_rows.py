"""The rows that every candidate can use.

A model fitted to fewer rows has a smaller deviance for that reason alone, so a row that any model
cannot use is dropped for all of them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import BoolArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import IncomparableError, InputError, ModelErrorContext
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.frequencies import Frequencies, convert_to_frequencies
from whichmodel.core.model import Needs
from whichmodel.core.table.columns import Column, get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.missing_codes import detect_missing_codes


@dataclass(frozen=True, order=True)
class _DropReason:
    description: str
    column: str | None = None


def select_common_rows(
    data: Dataset, needs: Mapping[str, Needs], missing: str | None, reserved: Mapping[str, Column]
) -> tuple[Dataset, tuple[Diagnostic, ...]]:
    """Return the usable rows of the columns in `needs`, with diagnostics on what was dropped.

    The `reserved` columns are added to the result, and must be complete.
    """
    if missing not in (None, "listwise", "fiml"):
        raise InputError(f'missing must be "listwise" or "fiml", not {missing!r}.')
    model_by_column: dict[str, str] = {}
    for name, model_needs in needs.items():
        if missing == "fiml" and not model_needs.partial:
            raise InputError(
                "The model has no likelihood for an incomplete row.",
                'Use missing="listwise".',
                name,
            )
        for column in model_needs.columns:
            if column not in model_by_column:
                model_by_column[column] = name
                with ModelErrorContext(name):
                    data[column]  # Converts the column, so that an error names this model.
    data = data.select_columns(model_by_column)
    if reserved:
        data = data.with_columns(reserved)
    masks = _build_drop_masks(data, needs, missing == "listwise", reserved)
    is_kept = ~np.any(list(masks.values()), axis=0) if masks else np.ones(data.n_rows, dtype=bool)
    summary = format_list(
        f"{reason.description} in {int(mask.sum()):,}" for reason, mask in masks.items()
    )
    if not is_kept.any():
        if not masks:
            raise InputError("The data have no rows.")
        main_column = max(masks, key=lambda reason: masks[reason].sum()).column
        raise InputError(
            f"No rows are left of {data.n_rows:,}: {summary}.",
            model=None if main_column is None else model_by_column.get(main_column),
        )
    item_columns = {column for item in needs.values() for column in item.partial}
    weight_columns = {
        column for item in needs.values() for column in (item.weights, item.frequency)
    }
    modelled_columns = [column for column in model_by_column if column not in weight_columns]
    allows_outliers = all(item.reports_outliers for item in needs.values())
    diagnostics = detect_missing_codes(data, modelled_columns, item_columns, allows_outliers)
    if masks:
        dropped = format_count(int(data.n_rows - is_kept.sum()), "row")
        message = f"Every model leaves out {dropped} of {data.n_rows:,}: {summary}."
        diagnostics += (Diagnostic("rows_dropped", message),)
        data = data.take(np.flatnonzero(is_kept))
    return data.with_frequencies(_read_frequencies(data, needs)), diagnostics


def _build_drop_masks(
    data: Dataset, needs: Mapping[str, Needs], is_listwise: bool, reserved: Collection[str]
) -> dict[_DropReason, BoolArray]:
    complete_columns, masks = set(reserved), {}
    for name, model_needs in needs.items():
        optional_columns = set() if is_listwise else {*model_needs.partial, *model_needs.optional}
        complete_columns.update(set(model_needs.columns) - optional_columns, model_needs.complete)
        for column in filter(None, (model_needs.weights, model_needs.frequency)):
            with ModelErrorContext(name):
                reason = _DropReason(f"the weight {column!r} is zero", column)
                masks[reason] = data.numbers(column) == 0
        if model_needs.find_missing is not None:
            with ModelErrorContext(name):
                for text, mask in model_needs.find_missing(data).items():
                    masks[_DropReason(f"{text} is missing", "")] = mask
    for column in sorted(complete_columns):
        masks[_DropReason(f"{column!r} is missing", column)] = get_missing_mask(data[column])
    for columns in {frozenset(model_needs.partial) for model_needs in needs.values()}:
        if columns and not columns & complete_columns:
            is_empty = np.all([get_missing_mask(data[column]) for column in columns], axis=0)
            masks[_DropReason("every modelled column is missing")] = is_empty
    return {reason: masks[reason] for reason in sorted(masks) if masks[reason].any()}


def _read_frequencies(data: Dataset, needs: Mapping[str, Needs]) -> Frequencies:
    """Return the validated frequency weights, which every model must share."""
    model_by_column = {model_needs.frequency: name for name, model_needs in needs.items()}
    column = next((column for column in model_by_column if column is not None), None)
    if column is None:
        return None
    if len(model_by_column) > 1:
        other_model = next(name for key, name in model_by_column.items() if key != column)
        raise IncomparableError(
            f"{model_by_column[column]!r} counts each row {column!r} times and {other_model!r} "
            "does not, so their likelihoods describe different data.",
            hint="Give every model the same frequency weights.",
        )
    counts = data.numbers(column)
    is_invalid = (counts < 0) | (counts % 1 != 0)
    if is_invalid.any():
        row_index = is_invalid.argmax()
        raise InputError(
            f"The weights {column!r} count identical cases, so they must be whole numbers, 0 or "
            f"more: {data.format_row_location(row_index)} has {counts[row_index]:g}.",
            hint="An exposure belongs in an offset, and sampling weights give no likelihood.",
            model=model_by_column[column],
        )
    return convert_to_frequencies(counts)
