"""Detection of totals, subtotals and means among the rows of a table.

A label alone rarely makes a row an aggregate, since a company may be called Total and a rating
Average. Rows with the same kind of label are judged together: most of them must hold the sums or
means of other rows. If such a match could be a coincidence, the table is rejected as ambiguous.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pandas as pd

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.text_columns import format_cell
from whichmodel.reading.options import ReadOptions
from whichmodel.reading.raw_table import RawTable, convert_to_dataset, format_cells

_MAX_FOOTER_ROWS = 12
_MAX_LABEL_COLUMNS = 4
_MAX_CHECKED_COLUMNS = 20
_MAX_NESTING = 3
_MAX_ROWS_FOR_COMMON_LABELS = 100_000  # Above it, "Average" or an empty label is not examined.
_MIN_RECURRENCES = 3
_SUM_TOLERANCE = 5e-3
_MAX_COINCIDENCE_AT_END = 1e-2  # For a label that occurs only in the first or last rows.
_MAX_COINCIDENCE = 1e-5
_EXPLICIT_WORDS = r"grand total|sub[- ]?totals?|zwischensumme|gesamtergebnis|sous-total"
_TOTAL_WORDS = rf"{_EXPLICIT_WORDS}|total[es]?|totaal|sum|summe|(?:ins)?gesamt|ergebnis"
_MEAN_WORDS = r"mean|average|avg|mittelwert"
_AGGREGATE_WORD = rf"\b(?:{_TOTAL_WORDS}|{_MEAN_WORDS}|all|overall)\b"
_SUMMARY_LABEL = re.compile(
    rf"(?:{_TOTAL_WORDS}|{_MEAN_WORDS}|median|sd|std\.?(?: ?dev)?|min|max|n|count)[:.]?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _LabelKind:
    """What the labels of a set of suspected rows share.

    Attributes:
        column: The index of the column that holds the labels.
        word: The word that suggests an aggregate, in lower case, or "" for an empty label.
        qualifier: "none" for "Total", "level" for "East Total" if East is a value in the table,
            or else "other".
    """

    column: int
    word: str
    qualifier: str

    @property
    def is_total(self) -> bool:
        return re.fullmatch(_TOTAL_WORDS, self.word) is not None

    @property
    def is_common_in_data(self) -> bool:
        return self.qualifier == "other" or (self.qualifier == "none" and not self.is_total)


def is_summary_label(text: str) -> bool:
    """Return whether `text` is the name of a statistic, such as "Total" or "SD"."""
    return _SUMMARY_LABEL.fullmatch(text) is not None


def find_aggregate_rows(table: RawTable, options: ReadOptions) -> BoolArray:
    """Return a mask of the rows of `table` that summarise other rows.

    Raises:
        InputError: Rows may equally be aggregates or data.
    """
    n_rows = len(table.cells)
    is_aggregate = np.zeros(n_rows, dtype=bool)
    if n_rows < 3:
        return is_aggregate
    is_footer = _find_summary_footer(table)
    rows_by_kind = _group_suspected_rows(table, is_footer)
    if not rows_by_kind and not options.get_missing_codes():  # Avoids converting the columns.
        numbers = table.cells.select_dtypes("number")
        if not any(_has_outlying_last_value(numbers[index].to_numpy(float)) for index in numbers):
            return is_aggregate
    columns = _extract_numbers(table, options, include_text=bool(rows_by_kind))
    if not rows_by_kind:
        is_aggregate[-1] = _ends_with_sums(columns, min_sums=2)
        return is_aggregate
    values = np.array(columns).reshape(len(columns), n_rows).T
    is_probable, is_suspected = is_footer.copy(), is_footer.copy()
    for kind, rows in rows_by_kind.items():
        is_suspected[rows] = True
        is_probable[rows] |= not kind.is_common_in_data
    has_footer = is_footer.sum() > 1
    is_candidate = np.zeros(n_rows, dtype=bool)
    for kind, rows in rows_by_kind.items():
        # Which of the other suspected rows are data is not known yet, so each choice is tried.
        for is_excluded in (is_probable, is_suspected, is_footer):
            matches, is_conclusive = _match_rows(table, values, kind, rows, is_excluded)
            is_candidate[matches] = True
            is_aggregate[matches] |= is_conclusive or (is_footer[matches].all() and has_footer)
        is_aggregate[rows] |= _is_self_evident(table, kind, rows)
    if (is_aggregate & is_footer).any():
        is_aggregate |= is_footer
    # "Total" may be a level and also the label of the last row. The label counts as one match.
    has_label = any(kind.is_total and rows[-1] == n_rows - 1 for kind, rows in rows_by_kind.items())
    remaining_columns = [column[~is_aggregate] for column in columns]
    is_aggregate[-1] |= _ends_with_sums(remaining_columns, min_sums=1 if has_label else 2)
    for kind, rows in rows_by_kind.items():
        if len(ambiguous_rows := rows[is_candidate[rows] & ~is_aggregate[rows]]):
            raise _build_ambiguity_error(table, kind, ambiguous_rows, options)
    return is_aggregate


def _build_ambiguity_error(
    table: RawTable, kind: _LabelKind, rows: IntArray, options: ReadOptions
) -> InputError:
    assert table.lines is not None
    label = format_cells(table.cells.iloc[rows[:1]])[0][kind.column]
    lines = format_list(map(str, table.lines[rows]), max_items=_MAX_FOOTER_ROWS)
    return InputError(
        f"{options.display_name} has {repr(label) if label else 'no label'} in column "
        f"{table.names[kind.column]!r}, {'line' if len(rows) == 1 else 'lines'} {lines}, which may "
        "be totals or data: the numbers match sums or means of other rows, but not conclusively.",
        hint="Delete the rows if they are totals. If they are data, change the label, or pass a "
        "DataFrame.",
    )


def _find_summary_footer(table: RawTable) -> BoolArray:
    """Return a mask of the last rows that start with distinct labels such as Mean and SD."""
    tail = format_cells(table.cells.iloc[1:].iloc[-_MAX_FOOTER_ROWS:])
    labels = [next(filter(None, row), "").lower() for row in reversed(tail)]
    summary_labels = list(takewhile(is_summary_label, labels))
    n_summaries = len(summary_labels)
    if any(labels.count(label) > 1 for label in summary_labels):
        n_summaries = 0
    return np.arange(len(table.cells)) >= len(table.cells) - n_summaries


def _group_suspected_rows(table: RawTable, is_footer: BoolArray) -> dict[_LabelKind, IntArray]:
    """Return the indices of the rows whose label suggests an aggregate, by kind of label."""
    text_columns = [index for index, dtype in enumerate(table.cells.dtypes) if dtype.kind == "O"]
    rows_by_kind: dict[_LabelKind, IntArray] = {}
    for index in text_columns[:_MAX_LABEL_COLUMNS]:
        if not _may_hold_aggregates(table.cells[index]):
            continue
        codes, levels = pd.factorize(table.cells[index])
        texts = levels.astype("str")
        suspected_codes = np.flatnonzero(texts.str.contains(_AGGREGATE_WORD, case=False))
        codes_by_kind = {_LabelKind(index, "", "none"): [-1]} if index == text_columns[0] else {}
        known_levels = _collect_levels(table) if len(suspected_codes) else set()
        for code in suspected_codes.tolist():
            if kind := _classify_label(index, texts[code], known_levels):
                codes_by_kind.setdefault(kind, []).append(code)
        for kind, kind_codes in codes_by_kind.items():
            rows = np.flatnonzero(np.isin(codes, kind_codes))
            is_examined = not kind.is_common_in_data or len(codes) <= _MAX_ROWS_FOR_COMMON_LABELS
            if 0 < len(rows) < len(codes) and (is_examined or is_footer[rows].all()):
                rows_by_kind[kind] = rows
    return rows_by_kind


def _may_hold_aggregates(labels: pd.Series) -> bool:
    """Screen a long column by its ends: a series of totals starts or ends the table."""
    if len(labels) <= _MAX_ROWS_FOR_COMMON_LABELS:
        return True
    ends = pd.concat([labels.iloc[:_MAX_FOOTER_ROWS], labels.iloc[-_MAX_FOOTER_ROWS:]])
    return bool(ends.astype("str").str.contains(_AGGREGATE_WORD, case=False).any())


def _collect_levels(table: RawTable) -> set[str]:
    """Return the values of the leading columns, where the names of groups are."""
    cells = table.cells.iloc[:_MAX_ROWS_FOR_COMMON_LABELS, :_MAX_LABEL_COLUMNS]
    return {format_cell(cell).lower() for index in cells for cell in cells[index].dropna().unique()}


def _classify_label(column: int, text: str, known_levels: set[str]) -> _LabelKind | None:
    text = text.lower()
    if (match := re.search(_AGGREGATE_WORD, text)) is None:
        return None
    remainder = f"{text[: match.start()]} {text[match.end() :]}".strip(" :.,-–()*")
    remainder = re.sub(r"^(?:for|of) ", "", remainder)
    qualifier = "none" if not remainder else "level" if remainder in known_levels else "other"
    return _LabelKind(column, match[0], qualifier)


def _is_self_evident(table: RawTable, kind: _LabelKind, rows: IntArray) -> bool:
    """Detect one "Grand Total", or one "East Total" for each group, whatever their numbers."""
    is_explicit = kind.qualifier == "none" and re.fullmatch(_EXPLICIT_WORDS, kind.word) is not None
    names_groups = kind.is_total and kind.qualifier == "level" and len(rows) > 1
    labels = table.cells[kind.column]
    if names_groups:  # A group has several rows, unlike a variable with its total, in a codebook.
        return bool(labels.iloc[rows].is_unique and labels.duplicated().sum() >= len(rows))
    return is_explicit and len(rows) == 1


def _match_rows(
    table: RawTable, values: FloatArray, kind: _LabelKind, rows: IntArray, is_excluded: BoolArray
) -> tuple[IntArray, bool]:
    """Compare `rows` with aggregates of the rows in neither `rows` nor `is_excluded`.

    Returns:
        The rows that may be aggregates, and whether coincidence is ruled out.
    """
    is_data = ~is_excluded
    is_data[rows] = False
    is_present = ~np.isnan(values) & is_data[:, None]
    terms = np.stack([np.where(is_present, values, 0), is_present])  # (sum or count, row, column)
    is_mean = re.fullmatch(_MEAN_WORDS, kind.word) is not None
    is_matched = np.zeros(len(rows), dtype=bool)
    is_evidence = np.zeros((len(rows), values.shape[1]), dtype=bool)
    for pending, (sums, counts) in _iterate_groupings(
        table, terms, kind, rows, is_data, is_matched
    ):
        has_match, has_evidence = _match_statistics(values[rows[pending]], sums, counts, is_mean)
        if kind.word in ("all", "overall"):  # The margins of a pivot table are means by default.
            mean_match = _match_statistics(values[rows[pending]], sums, counts, is_mean=True)
            has_match, has_evidence = has_match | mean_match[0], has_evidence | mean_match[1]
        is_matched[pending] |= has_match
        is_evidence[pending] |= has_evidence
    is_informative = is_evidence.any(axis=1)
    # An isolated match of a common label may be a coincidence, except at either end of the table.
    n_last_rows = max(int(is_excluded[-_MAX_FOOTER_ROWS:].sum()), 1)
    is_at_end = (rows == 0) | (rows >= len(values) - n_last_rows)
    if kind.is_common_in_data and is_informative.sum() < _MIN_RECURRENCES and not is_at_end.all():
        return rows[:0], False
    min_share = 2 / 3 if kind.is_total else 1
    if not is_informative.any() or is_matched.mean() < min_share:
        return rows[:0], False
    reported = np.where(is_evidence, values[rows], np.nan)
    data = values[is_data]
    is_extreme = (np.abs(reported) > np.fmax.reduce(np.abs(data))).any(axis=1)
    coincidence = _estimate_coincidence(reported, data)
    is_unlikely = coincidence < (_MAX_COINCIDENCE_AT_END if is_at_end.all() else _MAX_COINCIDENCE)
    if not (is_unlikely or is_at_end.any() or is_extreme.any()):
        return rows[:0], False  # Ordinary values, in rows that do not delimit the table.
    if kind.qualifier != "other" and not is_matched.all():
        return rows, False
    return rows[is_matched], bool(is_unlikely or (is_at_end.any() and is_extreme.all()))


def _estimate_coincidence(reported: FloatArray, data: FloatArray) -> float:
    """Estimate the probability that rows like `data` would hold the non-NaN values in `reported`.

    A value's probability is its share of its column, and at least the column's resolution divided
    by its range, or the tolerance of a match.
    """
    probability = 1.0
    for targets, column in zip(reported.T, data.T, strict=True):
        targets, column = targets[~np.isnan(targets)], np.sort(column[~np.isnan(column)])
        if len(targets) and len(levels := np.union1d(targets, column)) > 1:
            counts = column.searchsorted(targets, "right") - column.searchsorted(targets)
            floor = max(np.diff(levels).min() / np.ptp(levels), _SUM_TOLERANCE)
            probability *= float(np.maximum(counts / len(column), floor).prod())
    return probability


def _iterate_groupings(
    table: RawTable,
    terms: FloatArray,
    kind: _LabelKind,
    rows: IntArray,
    is_data: BoolArray,
    is_matched: BoolArray,
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield indices into `rows`, with the sums of `terms` over the rows that each may summarise.

    These are the block above, the block below, all rows, and the rows with the same keys. The
    caller updates `is_matched`; the rows that remain delimit the blocks of the next level.
    """
    prefix_sums = np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    for _ in range(_MAX_NESTING if kind.is_total else 1):
        pending = np.flatnonzero(~is_matched)
        block_sums = np.diff(prefix_sums[:, [0, *rows[pending], len(is_data)]], axis=1)
        yield pending, block_sums[:, :-1]
        yield pending, block_sums[:, 1:]
    yield np.arange(len(rows)), prefix_sums[:, [-1] * len(rows)]
    key_columns = [
        index
        for index, cells in table.cells.iloc[:, :_MAX_LABEL_COLUMNS].items()
        if index != kind.column
        and (kind.is_total or cells.dtype.kind == "O")  # A numeric key equals its own mean.
        and cells.iloc[rows].isin(cells[is_data]).all()
    ]
    if key_columns and kind.word:
        groups = table.cells.groupby(key_columns, sort=False, dropna=False).ngroup().to_numpy()
        group_sums = np.zeros((2, groups.max() + 1, terms.shape[2]))
        np.add.at(group_sums.swapaxes(0, 1), groups, terms.swapaxes(0, 1))
        yield np.arange(len(rows)), group_sums[:, groups[rows]]


def _match_statistics(
    reported: FloatArray, sums: FloatArray, counts: FloatArray, is_mean: bool
) -> tuple[BoolArray, BoolArray]:
    """Compare each row of `reported` with the `sums` of `counts` values, or with their means.

    Returns:
        Whether each row matches, and which of its cells match in a way that one data row or a
        block of zeros would not. A total may hold means in some columns, such as rates.
    """
    is_present = ~np.isnan(reported) & (counts > 0)
    equals_mean = is_present & _equals_after_rounding(sums / np.maximum(counts, 1), reported, 1e-3)
    is_equal = (
        equals_mean
        if is_mean
        else is_present & _equals_after_rounding(sums, reported, _SUM_TOLERANCE)
    )
    is_match = is_present.any(axis=1) & (is_equal == is_present).all(axis=1)
    if not is_mean:
        is_supported = 2 * (is_equal | equals_mean).sum(axis=1) >= is_present.sum(axis=1)
        is_match |= is_supported & (is_equal & (reported != 0)).any(axis=1)
    return is_match, is_match[:, None] & is_equal & (counts > 1) & (reported != 0)


def _equals_after_rounding(exact: FloatArray, reported: FloatArray, rtol: float) -> BoolArray:
    is_equal: BoolArray = np.abs(exact - reported) <= rtol * np.abs(exact)
    for digits in (1, 2, 3):
        is_equal |= np.round(exact, digits) == reported
    return is_equal


def _ends_with_sums(columns: Sequence[FloatArray], min_sums: int) -> bool:
    """Return whether the last row of `columns` holds the column sums.

    To rule out a coincidence, there must be `min_sums` sums, and one must far exceed its terms.
    """
    reported = [column for column in columns if len(column) > 2 and not np.isnan(column[-1])]
    return (
        len(reported) >= min_sums
        and all(np.isclose(np.nansum(column[:-1]), column[-1], 1e-6, 1e-9) for column in reported)
        and any(map(_has_outlying_last_value, reported))
    )


def _has_outlying_last_value(column: FloatArray) -> bool:
    return bool(abs(column[-1]) > 3 * np.fmax.reduce(np.abs(column[:-1])))


def _extract_numbers(table: RawTable, options: ReadOptions, include_text: bool) -> list[FloatArray]:
    """Return the non-constant numeric columns, with NaN for any text in them.

    With `include_text`, columns that the parser left as text are converted too.
    """
    numbered_table = replace(table, names=[str(index) for index in table.cells.columns])
    dataset = convert_to_dataset(numbered_table, replace(options, na=options.get_missing_codes()))
    columns: list[FloatArray] = []
    for name, dtype in zip(dataset.names, table.cells.dtypes, strict=True):
        if len(columns) < _MAX_CHECKED_COLUMNS and (include_text or dtype.kind in "fi"):
            try:
                column = dataset[name]
            except InputError:
                continue
            numbers = column.to_numbers() if isinstance(column, Categories) else column
            is_numeric = numbers.dtype.kind == "f" and not np.isinf(numbers).any()
            if is_numeric and np.fmin.reduce(numbers) < np.fmax.reduce(numbers):
                columns.append(numbers)
    return columns
