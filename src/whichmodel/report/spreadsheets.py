"""Rendering of tables as CSV and xlsx, at full precision. Text is never stored as a formula."""

import io
import re
from collections.abc import Iterable
from math import isfinite
from typing import TYPE_CHECKING

import pandas as pd

from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.report.document import Document, Table
from whichmodel.report.number_formatting import is_number
from whichmodel.report.sections import build_methods
from whichmodel.report.serialisation import flatten_frame
from whichmodel.report.text_layout import sanitise_text

if TYPE_CHECKING:
    from xlsxwriter import Workbook
    from xlsxwriter.format import Format
    from xlsxwriter.worksheet import Worksheet

# A leading character that starts a spreadsheet formula, unless the text is a signed number.
_FORMULA_PREFIX = re.compile(r"\s*(?![-+][\d.]+(e[-+]?\d+)?\Z)[-+=@]", re.IGNORECASE)
# The limits of the xlsx format. The row limit excludes the header row.
_MAX_SHEET_ROWS = 1_048_575
_MAX_SHEET_COLUMNS = 16_384
_MAX_SHEET_NAME_LENGTH = 31
_MAX_COLUMN_PIXELS = 400


def render_csv(document: Document, separator: str = ",") -> str:
    """Render the first table of `document` as delimited text.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.

    Raises:
        UnavailableError: `document` has no tables.
    """
    if not document.tables:
        raise UnavailableError(
            "This result has no table to save as CSV or TSV.",
            hint="Save it as .html, .md, .json or .txt.",
        )
    frame = flatten_frame(document.tables[0].frame)
    for column_index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            escaped_values = frame.iloc[:, column_index].astype(object).map(_escape_formula)
            frame.isetitem(column_index, escaped_values)
    header = list(map(_escape_formula, frame.columns))
    # With RFC 4180's CRLF terminator, a cell is quoted if it contains either CR or LF.
    return str(frame.to_csv(sep=separator, index=False, header=header, lineterminator="\r\n"))


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value


def render_workbook(document: Document) -> bytes:
    """Render `document` as xlsx, with a worksheet per table and one for the prose sections.

    Raises:
        InputError: A table exceeds the row or column limit of a worksheet.
    """
    from xlsxwriter import Workbook

    notes = _collect_notes(document)
    with Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        bold_format = workbook.add_format({"bold": True})
        for table in (*document.tables, *document.supplements(), *document.details()):
            sheet = workbook.add_worksheet(_choose_sheet_name(table.title, workbook.sheetnames))
            _write_table(sheet, table, bold_format)
        _add_notes_sheet(workbook, notes)
    return buffer.getvalue()


def _collect_notes(document: Document) -> list[tuple[str, str]]:
    """Return (label, text) for the verdict, each diagnostic, the methods and each reference."""
    methods_paragraph, references = build_methods(document)
    notes = [
        ("Verdict", document.verdict),
        *((diagnostic.code, str(diagnostic)) for diagnostic in document.diagnostics),
        ("Methods", methods_paragraph),
        *(("Reference", reference) for reference in references),
    ]
    return [(label, text) for label, text in notes if text]


def _add_notes_sheet(workbook: Workbook, notes: Iterable[tuple[str, str]]) -> None:
    sheet = workbook.add_worksheet(_choose_sheet_name("Notes", workbook.sheetnames))
    sheet.set_column(0, 0, 20, workbook.add_format({"bold": True, "valign": "top"}))
    sheet.set_column(1, 1, 110, workbook.add_format({"text_wrap": True, "valign": "top"}))
    for row_index, (label, text) in enumerate(notes):
        sheet.write_string(row_index, 0, sanitise_text(label))
        sheet.write_string(row_index, 1, sanitise_text(text))


def _choose_sheet_name(title: str, existing_names: Iterable[str]) -> str:
    """Derive a valid worksheet name from `title`, distinct from `existing_names` ignoring case."""
    # Excel reserves the name "History".
    reserved_names = {name.casefold() for name in existing_names} | {"history"}
    stem = " ".join(re.sub(r"[\[\]:*?/\\']", " ", sanitise_text(title)).split()) or "Table"
    name, suffix = stem[:_MAX_SHEET_NAME_LENGTH], 1
    while name.casefold() in reserved_names:
        suffix += 1
        name = f"{stem[: _MAX_SHEET_NAME_LENGTH - 5]} {suffix}"
    return name


def _write_table(sheet: Worksheet, table: Table, bold_format: Format) -> None:
    frame = flatten_frame(table.frame)
    n_rows, n_columns = frame.shape
    if n_rows > _MAX_SHEET_ROWS or n_columns > _MAX_SHEET_COLUMNS:
        raise InputError(
            f"A table of {n_rows:,} rows and {n_columns:,} columns exceeds the worksheet limit of "
            f"{_MAX_SHEET_ROWS:,} rows and {_MAX_SHEET_COLUMNS:,} columns.",
            hint="Save it as .csv.",
        )
    n_index_columns = n_columns - table.frame.shape[1]
    for column_index, key in enumerate([*[None] * n_index_columns, *table.frame.columns]):
        sheet.write_string(0, column_index, frame.columns[column_index], bold_format)
        cells = zip(table.frame.index, frame.iloc[:, column_index].tolist(), strict=True)
        for row_index, (row_label, value) in enumerate(cells, start=1):
            cell_format = bold_format if table.marks.get((row_label, key)) == "best" else None
            if isinstance(value, bool):
                sheet.write_boolean(row_index, column_index, value, cell_format)
            elif is_number(value) and isfinite(value):
                sheet.write_number(row_index, column_index, value, cell_format)
            elif pd.isna(value) is not True:  # `pd.isna` returns an array for a list-valued cell.
                sheet.write_string(row_index, column_index, str(value), cell_format)
    sheet.freeze_panes(1, n_index_columns)
    sheet.autofit(_MAX_COLUMN_PIXELS)
