"""Tables as formatted text cells: the input of the terminal, HTML, Markdown and LaTeX renderers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import pandas as pd
from rich.cells import cell_len

from whichmodel.report.document import (
    DEFAULT_HEADINGS,
    NOTE_ATTRIBUTE,
    Heading,
    Mark,
    Table,
    get_default_heading,
)
from whichmodel.report.number_formatting import (
    format_cells,
    is_number,
    is_standardised,
    pool_similar_columns,
)
from whichmodel.report.text_layout import sanitise_text

COLUMN_SPACING = 2
"""The number of characters between adjacent columns."""

_MAX_RANKED_PREVIEW_ROWS = 30
_MAX_UNRANKED_PREVIEW_ROWS = 100
_P_VALUE_LABELS = ("p", "p_value", "pvalue", "p-value", "p value")


@dataclass(frozen=True)
class FormattedColumn:
    """One column of a `Grid`.

    Attributes:
        label: The header text.
        cells: The text of each row.
        marks: The mark of each row, or None.
        is_numeric: Whether any cell is a number, in which case the column is right-aligned.
        group: The spanning header, or "".
    """

    label: str
    cells: Sequence[str]
    marks: Sequence[Mark | None]
    is_numeric: bool = False
    group: str = ""

    @property
    def has_marks(self) -> bool:
        return any(self.marks)

    @property
    def width(self) -> int:
        """The width in terminal cells, including one cell for a mark symbol if any row has one."""
        return max(map(cell_len, (self.label, *self.cells))) + self.has_marks


@dataclass(frozen=True)
class Grid:
    """A `Table` whose values are formatted as sanitised text.

    Attributes:
        title: The table's title.
        index_columns: The row labels, with a column per index level. Every panel repeats them.
        data_columns: The displayed columns of the frame.
        legend: The meaning of each mark that occurs in `data_columns`.
        note: The text below the table, including any truncation notice and column definitions.
    """

    title: str
    index_columns: Sequence[FormattedColumn]
    data_columns: Sequence[FormattedColumn]
    legend: Mapping[Mark, str]
    note: str

    @property
    def columns(self) -> list[FormattedColumn]:
        return [*self.index_columns, *self.data_columns]

    @property
    def rows(self) -> Iterator[list[tuple[FormattedColumn, str, Mark | None]]]:
        """The rows, each as a list of (column, text, mark)."""
        columns = self.columns
        for row_index in range(len(columns[0].cells) if columns else 0):
            yield [(column, column.cells[row_index], column.marks[row_index]) for column in columns]

    @property
    def column_groups(self) -> list[tuple[str, list[FormattedColumn]]]:
        """The runs of adjacent data columns with the same spanning header, as (header, columns)."""
        runs = groupby(self.data_columns, lambda column: column.group)
        return [(group, list(columns)) for group, columns in runs]

    @property
    def has_groups(self) -> bool:
        return any(column.group for column in self.data_columns)

    def split_panels(self, max_width: int) -> list[Grid]:
        """Split the data columns into the fewest panels of at most `max_width` characters.

        `max_width` includes the spacing before each data column, and excludes the index columns.
        The panel widths are balanced by packing to the smallest width that adds no panel.
        """
        panels = self._pack_columns(max_width, max_width)
        if len(panels) > 1:
            for target_width in range(max_width // 2, max_width):
                balanced_panels = self._pack_columns(target_width, max_width)
                if len(balanced_panels) == len(panels):
                    panels = balanced_panels
                    break
        return [replace(self, data_columns=columns) for columns in panels]

    def _pack_columns(self, target_width: int, max_width: int) -> list[list[FormattedColumn]]:
        """Fill panels greedily to `target_width`, splitting only groups wider than `max_width`."""
        panels: list[list[FormattedColumn]] = [[]]
        panel_width = 0
        for group, columns in self.column_groups:
            group_fits = _measure_group_width(group, columns) <= max_width
            for block in [columns] if group_fits else [[column] for column in columns]:
                block_width = _measure_group_width(group, block)
                if panels[-1] and panel_width + block_width > target_width:
                    panels.append([])
                    panel_width = 0
                panels[-1] += block
                panel_width += block_width
        return panels


def _measure_group_width(group: str, columns: Sequence[FormattedColumn]) -> int:
    columns_width = sum(column.width + COLUMN_SPACING for column in columns)
    return max(columns_width, cell_len(group) + COLUMN_SPACING) + bool(group)


def build_preview_grid(table: Table) -> Grid:
    """Format `table` with the row limit of a terminal or a notebook.

    The limit is lower if `table.row_priority` ensures that the important rows are kept.
    """
    max_rows = _MAX_RANKED_PREVIEW_ROWS if table.row_priority else _MAX_UNRANKED_PREVIEW_ROWS
    return build_grid(table, table.max_preview_rows or max_rows)


def build_grid(table: Table, max_rows: int | None = None) -> Grid:
    """Format `table`, keeping at most `max_rows` rows, or all rows if `max_rows` is None."""
    frame, truncation_notice = _select_rows(table, max_rows)
    headings = _resolve_headings(table)
    pooled_values = [] if table.headings else pool_similar_columns(frame.select_dtypes(float))
    data_columns = []
    for column_index, heading in headings:
        series = frame.iloc[:, column_index]
        values = series.tolist()
        column = FormattedColumn(
            label=sanitise_text(heading.label),
            cells=format_cells(values, heading, pooled_values if series.dtype.kind == "f" else ()),
            marks=[table.marks.get((row_label, heading.key)) for row_label in frame.index],
            is_numeric=any(map(is_number, values)),
            group=sanitise_text(heading.group),
        )
        data_columns.append(column)
    displayed_marks = {mark for column in data_columns for mark in column.marks}
    definitions = dict.fromkeys(
        f"{heading.label}: {heading.definition}." for _, heading in headings if heading.definition
    )
    notes = [truncation_notice, table.note, table.frame.attrs.get(NOTE_ATTRIBUTE, "")]
    return Grid(
        title=sanitise_text(table.title),
        index_columns=list(_format_index(frame.index)) if has_row_labels(table.frame) else [],
        data_columns=data_columns,
        legend={mark: meaning for mark, meaning in table.legend.items() if mark in displayed_marks},
        note=sanitise_text(" ".join(filter(None, [*notes, *definitions]))).strip(),
    )


def has_row_labels(frame: pd.DataFrame) -> bool:
    """Return whether the index of `frame` is anything but an unnamed range that starts at 0."""
    index = frame.index
    return not (isinstance(index, pd.RangeIndex) and index.start == 0 and index.name is None)


def _select_rows(table: Table, max_rows: int | None) -> tuple[pd.DataFrame, str]:
    """Return the rows to display, and a truncation notice that is empty if none is omitted."""
    frame = table.frame.loc[list(table.row_priority)] if table.sort_by_priority else table.frame
    if max_rows is None or len(frame) <= max_rows:
        return frame, ""
    if table.row_priority:
        frame, adjective = frame.iloc[frame.index.isin(table.row_priority[:max_rows])], "leading"
    else:
        frame, adjective = frame.iloc[:max_rows], "first"
    return frame, f"The {adjective} {len(frame)} of {len(table.frame):,} rows are shown."


def _resolve_headings(table: Table) -> list[tuple[int, Heading]]:
    """Return (index in `table.frame.columns`, heading) for each displayed column."""
    keys = list(table.frame.columns)
    if table.headings is not None:
        return [(keys.index(heading.key), heading) for heading in table.headings]
    # In a table with few columns or few matches, a key such as "p" may be a variable's name.
    if len(keys) > 3 and 2 * sum(key in DEFAULT_HEADINGS for key in keys) > len(keys):
        return list(enumerate(get_default_heading(str(key)) for key in keys))
    float_decimals = 3 if is_standardised(table.frame.select_dtypes(float)) else None
    headings = (
        _infer_heading(key, float_decimals if dtype.kind == "f" else None)
        for key, dtype in zip(keys, table.frame.dtypes, strict=True)
    )
    return list(enumerate(headings))


def _infer_heading(key: Hashable, decimals: int | None) -> Heading:
    *outer_levels, label = map(str, key if isinstance(key, tuple) else [key])
    group = " ".join(outer_levels)
    return Heading(key, label, group, decimals, "p" if label in _P_VALUE_LABELS else "number")


def _format_index(index: pd.Index) -> Iterator[FormattedColumn]:
    """Yield a column per level of `index`. An outer level's label is blank where it repeats."""
    labels = list(index) if index.nlevels > 1 else [(label,) for label in index]
    for level, name in enumerate(index.names):
        is_outer = level < index.nlevels - 1
        cells = [
            ""
            if is_outer and row_index and label[: level + 1] == labels[row_index - 1][: level + 1]
            else sanitise_text(label[level])
            for row_index, label in enumerate(labels)
        ]
        header = "" if name is None else sanitise_text(name)
        yield FormattedColumn(header, cells, [None] * len(cells))
