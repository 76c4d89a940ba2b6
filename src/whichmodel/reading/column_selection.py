"""Selection of the columns that a factor, mixture or latent class model describes."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.table.aggregates import find_aggregates, reject_aggregates
from whichmodel.core.table.columns import Categories, get_missing_mask
from whichmodel.core.table.copies import find_copies
from whichmodel.core.table.dataset import Dataset, find_matching_names, resolve_column_name
from whichmodel.core.table.dates import convert_compact_dates, is_date_like
from whichmodel.core.table.moments import Moments
from whichmodel.reading.item_selection import find_non_items

type ColumnKind = Literal["numeric", "categorical", "items"]

MAX_CATEGORIES = 20
_MIN_ROWS_FOR_UNIQUENESS = 10  # In fewer rows, measurements are often all distinct.
_MAX_ROW_NUMBER_RANGE_RATIO = 1.25
_MAX_SAMPLED_LEVELS = 50
_MIN_ABBREVIATED_RUN = 6
_ID_REASON, _ROW_NUMBER_REASON = "an ID", "row numbers"
_ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*|\.*unnamed.*|rownames?|seqn|pid"
    r"|(subj|subject|participant|respondent|response|person|patient|student|user|case|record|row"
    r"|obs|serial)[ _.-]?(id|no|nr|num|number)?)|.*[a-z](ID|Id)"
)


def choose_columns(
    data: Dataset | Moments,
    spec: str | Sequence[str] | None,
    kind: ColumnKind,
    reserved: Collection[str] = (),
) -> tuple[tuple[str, ...], Diagnostic | None]:
    """Select the columns to model.

    Args:
        data: The table or covariance matrix.
        spec: Names and ranges such as "A1:O5", which are selected whatever their type. None
            selects every column of type `kind`, except a sum or mean of others, or a
            categorical copy of another.
        kind: The type of measurement that the model describes. "items" are the numeric columns
            of a questionnaire or a test battery, without background variables such as age.
        reserved: Columns with another role, such as groups or weights. They are selected only if
            `spec` names them individually.

    Returns:
        The names as `data` spells them, and a diagnostic if they were inferred from the values.

    Raises:
        InputError: No column is selected, `spec` is invalid or selects a sum or mean beside its
            parts, or a numeric column holds text.
    """
    reserved_names = {match for name in reserved for match in find_matching_names(name, data.names)}
    if spec is not None:
        names = _expand_spec(spec, data.names, reserved_names)
        if isinstance(data, Dataset):
            reject_aggregates(data, names)
        return names, None
    available_names = [name for name in data.names if name not in reserved_names]
    if isinstance(data, Moments):
        return tuple(available_names), None
    reasons = _find_exclusion_reasons(data, available_names, kind)
    selected_names = [name for name in available_names if name not in reasons]
    excluded_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        excluded_by_reason.setdefault(reason, []).append(name)
    exclusions = "; ".join(
        f"{format_list(map(repr, names))} ({reason})"
        for reason, names in excluded_by_reason.items()
    )
    if not selected_names:
        problem = f"No column is {'categorical' if kind == 'categorical' else 'numeric'}"
        raise InputError(
            f"{problem}: {exclusions}." if exclusions else f"{problem}.",
            hint="Name the columns with --columns (columns= in Python).",
        )
    ranges = _format_ranges(selected_names, data.names)
    message = f"Took {format_count(len(selected_names), 'column')}: {ranges}."
    if exclusions:
        message += f" Left out {exclusions}."
    return tuple(selected_names), Diagnostic("columns_chosen", message)


def is_identifier(data: Dataset, name: str) -> bool:
    """Return whether column `name` is an ID by its name, or numbers the rows."""
    return _find_exclusion_reason(data, name, "numeric") in (_ID_REASON, _ROW_NUMBER_REASON)


def list_named_columns(spec: str | Sequence[str] | None) -> tuple[str, ...]:
    """List the names and range endpoints in `spec`, as `expected_columns` for `load_data`."""
    parts = [spec] if isinstance(spec, str) else spec or ()
    names = (name.strip() for part in parts for name in re.split("[,:]", part))
    return tuple(filter(None, names))


def _expand_spec(
    spec: str | Sequence[str], names: Sequence[str], reserved_names: Collection[str]
) -> tuple[str, ...]:
    """Expand `spec` to distinct `names`. A name that contains "," or ":" is not split."""
    selected_names: list[str] = []
    for part in [spec] if isinstance(spec, str) else map(str, spec):
        items = [part] if find_matching_names(part, names) else filter(str.strip, part.split(","))
        for item in items:
            if find_matching_names(item, names) or item.count(":") != 1:
                selected_names.append(resolve_column_name(item.strip(), names))
            else:
                selected_names.extend(
                    name for name in _expand_range(item, names) if name not in reserved_names
                )
    if not selected_names:
        raise InputError("The list of columns is empty.", hint="Name some, as in x1,x2 or A1:O5.")
    return tuple(dict.fromkeys(selected_names))


def _expand_range(column_range: str, names: Sequence[str]) -> Sequence[str]:
    first, last = (
        names.index(resolve_column_name(endpoint.strip(), names))
        for endpoint in column_range.split(":")
    )
    if first > last:
        raise InputError(
            f"The range {column_range.strip()!r} runs backwards.",
            hint=f"Write {names[last]}:{names[first]}.",
        )
    return names[first : last + 1]


def _format_ranges(selected_names: Sequence[str], names: Sequence[str]) -> str:
    """Abbreviate long runs of adjacent columns as ranges.

    Only names that end in a digit are abbreviated, so that `age` stays visible among the items.
    """
    index_by_name = {name: index for index, name in enumerate(names) if name[-1:].isdigit()}
    runs: list[list[str]] = []
    for name in selected_names:
        index = index_by_name.get(name)
        if runs and index is not None and index_by_name.get(runs[-1][-1]) == index - 1:
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(
        f"{run[0]}:{run[-1]}" if len(run) >= _MIN_ABBREVIATED_RUN else ", ".join(run)
        for run in runs
    )


def _find_exclusion_reasons(
    data: Dataset, names: Sequence[str], kind: ColumnKind
) -> dict[str, str]:
    """Map each of `names` that is not selected by default to the reason."""
    reasons = {
        name: reason for name in names if (reason := _find_exclusion_reason(data, name, kind))
    }
    aggregates = find_aggregates(data, [name for name in names if name not in reasons])
    reasons |= {aggregate.name: aggregate.description for aggregate in aggregates}
    if kind == "categorical":
        copies = find_copies(data, [name for name in names if name not in reasons])
        reasons |= {name: f"a copy of {original!r}" for name, original in copies.items()}
    if kind == "items":
        reasons |= find_non_items(
            {name: data.numbers(name) for name in names if name not in reasons}
        )
    return reasons


def _is_compact_date(unique_values: FloatArray) -> bool:
    """Return whether all values are dates such as 20240331, or months such as 202403."""
    return any(
        convert_compact_dates(numbers).dtype.kind == "M"
        for numbers in (unique_values, 100 * unique_values + 1)
    )


def _find_exclusion_reason(data: Dataset, name: str, kind: ColumnKind) -> str | None:
    """Return why column `name` is not a measurement of type `kind`, or None if it is one."""
    column = data[name]
    n_values = int((~get_missing_mask(column)).sum())
    if n_values == 0:
        return "empty"
    if isinstance(column, Categories):
        column = column.drop_unused_levels()
        if all(is_date_like(str(level)) for level in column.levels[:_MAX_SAMPLED_LEVELS]):
            return "dates"
        unique_values = column.parse_level_numbers()
    elif column.dtype.kind == "M":
        return "dates"
    else:
        unique_values = np.unique(column[~np.isnan(column)])
    n_unique = len(unique_values)
    is_integer = bool(np.all(unique_values == np.round(unique_values)))
    has_text = bool(np.isnan(unique_values).any())
    if _ID_NAME_PATTERN.fullmatch(name.strip()) and (is_integer or has_text) and n_unique != 2:
        return _ID_REASON
    if n_unique == 1:
        return "constant"
    if is_integer and _is_compact_date(unique_values):
        return "dates"
    is_unique = n_unique == n_values >= _MIN_ROWS_FOR_UNIQUENESS
    if is_unique and is_integer and np.ptp(unique_values) < _MAX_ROW_NUMBER_RANGE_RATIO * n_values:
        return _ROW_NUMBER_REASON
    try:  # Excluding a numeric column because it contains text would hide a typing error.
        data.get_validated_column(name)
    except InputError as error:
        hint = "Correct it, declare it missing with --na, or name the columns with --columns."
        raise InputError(error.message, hint) from error
    has_many_levels = n_unique > MAX_CATEGORIES or is_unique
    if has_text and has_many_levels:
        return "free text or IDs"
    if has_text and kind != "categorical":
        return "text"
    if has_many_levels and kind == "categorical":
        return "too many values for categories"
    return None
