"""The parser for CSV, TSV and other delimited text.

The dialect and the header are detected from the leading rows; pandas parses the data rows.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pandas as pd

from whichmodel.base import limits
from whichmodel.base.arrays import BoolArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.base.warning_capture import ignore_warnings
from whichmodel.core.table.dataset import find_matching_names
from whichmodel.core.table.numerals import (
    collect_decimal_marks,
    find_decimal_marks,
    is_number,
)
from whichmodel.core.table.text_columns import MISSING_TOKENS
from whichmodel.reading.file_contents import convert_to_utf8
from whichmodel.reading.footer_detection import drop_non_data_rows
from whichmodel.reading.header_detection import (
    count_matching_names,
    detect_header,
    get_head_row_count,
)
from whichmodel.reading.options import ReadOptions
from whichmodel.reading.padded_numerals import find_possible_label_columns, is_text_significant
from whichmodel.reading.raw_table import RawTable, TextRows
from whichmodel.reading.stacked_tables import select_first_table

_SEPARATORS = (",", ";", "\t", "|")
_SINGLE_COLUMN_SEPARATOR = "\x1f"  # A control character that no cell is expected to contain.
_MAX_SNIFFED_LINES = 40
_MAX_SNIFFED_CHARACTERS = 30_000
_MAX_DECIMAL_SAMPLE_CELLS = 5_000
_LONG_TOKEN = re.compile(r'([^\s,;|"]{40})[^\s,;|"]+')
_THREE_DECIMALS = re.compile(rb"\.[0-9]{3}(?![0-9])")
# pandas' ParserError has no attributes, so its message is the only source of the line number.
_PANDAS_FIELD_COUNT_ERROR = re.compile(r"Expected (\d+) fields in line (\d+), saw (\d+)")
_PANDAS_OPEN_QUOTE_ERROR = re.compile(r"EOF inside string starting at row (\d+)")


@dataclass(frozen=True)
class DelimitedText:
    """The contents of a delimited file. `text` is in UTF-8, with LF line endings."""

    text: bytes
    separator: str
    options: ReadOptions

    @classmethod
    def from_bytes(cls, contents: bytes, options: ReadOptions) -> DelimitedText:
        """Decode `contents`, and detect the separator unless `options` gives it."""
        text = convert_to_utf8(contents, options.display_name, options.encoding)
        separator = options.separator or _detect_file_separator(text, options)
        if separator == " ":  # In aligned columns, any run of spaces and tabs is one separator.
            text = re.sub(rb"(?m)^[ \t]+|(?<![ \t])[ \t]+$", b"", text).replace(b"\t", b" ")
        return cls(text, separator, options)

    @cached_property
    def n_lines(self) -> int:
        return self.text.count(b"\n") + (not self.text.endswith(b"\n"))

    def read_rows(self, max_rows: int) -> TextRows:
        """Return the first `max_rows` rows as text."""
        return [cells for cells, _ in islice(self._iterate_records(), max_rows)]

    def detect_decimal_mark(self, rows: TextRows) -> str | None:
        """Return the declared decimal mark, or the only one that the numbers in `rows` imply.

        The result is None if they imply neither or both; a semicolon separator implies no mark.
        """
        if self.options.decimal is not None:
            return self.options.decimal
        cells = (cell for row in rows for cell in row if "," in cell or "." in cell)
        marks = collect_decimal_marks(islice(cells, _MAX_DECIMAL_SAMPLE_CELLS))
        # In a comma-separated file, a quoted "1,3" may equally be a multiple-choice response.
        return marks.pop() if len(marks) == 1 and marks != {self.separator} else None

    def parse_table(self, expected_columns: Collection[str]) -> RawTable:
        """Parse the data rows. `expected_columns` help to locate the header."""
        records = list(islice(self._iterate_records(), get_head_row_count(self.options)))
        head = [cells for cells, _ in records]
        header = detect_header(head, expected_columns, self.options)
        sample = head[header.first_data_index :]
        names = ["", *header.names] if self._has_row_names(header.names, sample) else header.names
        self._validate_header(names, expected_columns)
        n_columns = max(len(names), *map(len, sample), 1)
        limits.check_table_size(self.n_lines, n_columns)
        n_skipped_lines = records[header.first_data_index - 1][1] if header.first_data_index else 0
        if len(names) == 1 and self.separator == "," and _has_split_numbers(sample):
            decimal_mark = self.options.decimal
            cells = self._parse_split_numbers(n_skipped_lines, n_columns)
        else:
            decimal_mark = self.detect_decimal_mark(sample)
            text_columns = self._find_text_columns(sample, decimal_mark)
            cells = self._parse_cells(n_skipped_lines, n_columns, decimal_mark, text_columns)
        lines = self._compute_line_numbers(len(cells), header.first_data_index, n_skipped_lines)
        table = RawTable(names, cells, lines, decimal_mark, messages=header.messages)
        is_blank = self._find_blank_rows(cells, lines)
        table = select_first_table(table, is_blank, header, expected_columns, self.options)
        table = drop_non_data_rows(table, self.options)
        self._validate_row_lengths(table)
        return replace(table, cells=table.cells.iloc[:, : len(names)])

    def _iterate_records(self) -> Iterator[tuple[list[str], int]]:
        """Yield each row's stripped cells, and the number of the line on which the row ends."""
        lines = (line.decode() for line in io.BytesIO(self.text))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                limits.check_table_size(1, len(cells))
                yield [cell.strip() for cell in cells], reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.options.display_name} cannot be read near line {reader.line_num}: {error}.",
                hint="Look above it for a quotation mark that is never closed.",
            ) from error

    def _has_row_names(self, names: Sequence[str], sample: TextRows) -> bool:
        """Detect the output of R's write.table(), whose column of row names has no heading."""
        rows = [row for row in sample if any(row)]
        return (
            self.separator in " \t"
            and {len(row) for row in rows} == {len(names) + 1}
            and all(row[-1] for row in rows)
        )

    def _validate_header(self, names: Sequence[str], expected_columns: Collection[str]) -> None:
        """Raise InputError if a wrong separator or encoding explains an absent expected column."""
        file_name = self.options.display_name
        absent_names = [name for name in expected_columns if not find_matching_names(name, names)]
        is_unsplit = len(names) == 1 and (
            count_matching_names(re.split(r"[\s,;|:]", names[0]), absent_names) > 1
        )
        if is_unsplit:
            raise InputError(
                f"{file_name} was read as the single column {names[0]!r}.",
                hint="Say what separates its cells, as in --separator space.",
            )
        non_ascii_names = [name for name in names if not name.isascii()]
        unencodable_names = [name for name in absent_names if not _is_cp1252_encodable(name)]
        if (
            unencodable_names
            and non_ascii_names
            and all(map(_is_cp1252_encodable, non_ascii_names))
        ):
            raise InputError(
                f"{file_name} has no column {unencodable_names[0]!r}, but has "
                f"{non_ascii_names[0]!r}.",
                hint="If that is garbled, name the file's encoding, as in --encoding cp1251.",
            )

    def _find_text_columns(self, sample: TextRows, decimal_mark: str | None) -> range:
        """Return all column indices if the file has a number such as 1.234 that may mean 1234."""
        may_use_decimal_comma = decimal_mark is None and (
            self.separator == ";"
            or any("," in cell and find_decimal_marks(cell) == "," for cell in chain(*sample))
        )
        if may_use_decimal_comma and _THREE_DECIMALS.search(self.text):
            return range(max(map(len, sample), default=0))
        return range(0)

    def _parse_split_numbers(self, n_skipped_lines: int, n_columns: int) -> pd.DataFrame:
        """Parse a single column whose numbers contain commas, by joining the fields of each row."""
        fields = self._parse_cells(n_skipped_lines, n_columns, None, range(n_columns)).fillna("")
        numbers = fields[0].str.cat(fields.iloc[:, 1:], sep=",").str.rstrip(",")
        return numbers.where(numbers != "").to_frame()

    def _parse_cells(
        self,
        n_skipped_lines: int,
        n_columns: int,
        decimal_mark: str | None,
        text_columns: Collection[int],
    ) -> pd.DataFrame:
        """Parse the lines after the first `n_skipped_lines`, leaving `text_columns` as strings."""
        decimal = "." if decimal_mark is None or decimal_mark == self.separator else decimal_mark

        def read_columns(
            object_columns: Collection[int], selected_columns: list[int] | None = None
        ) -> pd.DataFrame:
            stream = io.BytesIO(self.text)
            for _ in range(n_skipped_lines):
                stream.readline()
            return pd.read_csv(
                stream,
                sep=self.separator,
                names=range(n_columns),
                usecols=selected_columns,
                dtype=dict.fromkeys(object_columns, "str"),
                decimal=decimal,
                na_values=MISSING_TOKENS,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )

        try:
            with ignore_warnings(pd.errors.DtypeWarning):
                cells = read_columns(text_columns)
            # pandas infers types chunk by chunk, so a long column may hold both 1 and "01".
            mixed_columns = [
                index
                for index in cells
                if cells[index].dtype == object
                and index not in text_columns
                and pd.api.types.infer_dtype(cells[index]) != "boolean"
            ]
            label_columns = find_possible_label_columns(cells, self.text, decimal)
            if indices := mixed_columns + label_columns:
                texts = read_columns(indices, selected_columns=indices)
                for index in indices:
                    if index in mixed_columns or is_text_significant(texts[index], cells[index]):
                        cells[index] = texts[index]
        except (ValueError, OverflowError) as error:
            if _PANDAS_FIELD_COUNT_ERROR.search(str(error)):  # A wider table may lie below.
                max_width = max(len(cells) for cells, _ in self._iterate_records())
                if max_width > n_columns:
                    limits.check_table_size(self.n_lines, max_width)
                    return self._parse_cells(n_skipped_lines, max_width, decimal_mark, text_columns)
            raise self._translate_pandas_error(str(error), n_skipped_lines) from error
        return cells

    def _translate_pandas_error(self, message: str, n_skipped_lines: int) -> InputError:
        file_name = self.options.display_name
        if match := _PANDAS_FIELD_COUNT_ERROR.search(message):
            expected_count, line, cell_count = map(int, match.groups())
            return self._build_row_length_error(line + n_skipped_lines, cell_count, expected_count)
        if match := _PANDAS_OPEN_QUOTE_ERROR.search(message):
            line = int(match[1]) + n_skipped_lines + 1
            return InputError(f"{file_name} has a quotation mark in line {line} that never closes.")
        return InputError(f"{file_name} cannot be read as a table: {message.strip()}")

    def _build_row_length_error(
        self, line: int, cell_count: int, expected_count: int
    ) -> InputError:
        if expected_count == 1:
            hint = "If it is a single column, give --separator ';'."
        else:
            hint = (
                f"If cells are not separated by {self.separator!r}, give --separator; if that "
                "character occurs inside a cell, put the cell in quotation marks."
            )
        return InputError(
            f"{self.options.display_name} has {format_count(cell_count, 'cell')} in line {line}, "
            f"but {format_count(expected_count, 'column name')}.",
            hint,
        )

    def _validate_row_lengths(self, table: RawTable) -> None:
        """Reject a row whose cells may be shifted: too long, or too short if space-separated."""
        assert table.lines is not None
        n_columns = len(table.names)
        has_extra_cell = table.cells.iloc[:, n_columns:].notna().to_numpy()
        if has_extra_cell.any():
            row = has_extra_cell.any(axis=1).argmax()
            cell_count = n_columns + 1 + np.flatnonzero(has_extra_cell[row])[-1]
            raise self._build_row_length_error(table.lines[row], cell_count, n_columns)
        if self.separator == " " and table.cells[n_columns - 1].isna().any():
            data_lines = set(table.lines.tolist())
            for cells, line in self._iterate_records():
                if line in data_lines and len(cells) < n_columns:
                    raise self._build_row_length_error(line, len(cells), n_columns)

    def _compute_line_numbers(
        self, n_rows: int, first_data_index: int, n_skipped_lines: int
    ) -> IntArray:
        """Return the number, from 1, of the line on which each data row starts."""
        if n_skipped_lines + n_rows < self.n_lines:  # A quoted cell contains a line break.
            records = islice(self._iterate_records(), first_data_index, None)
            end_lines = [n_skipped_lines, *(line for _, line in records)]
            if len(end_lines) == n_rows + 1:
                return np.array(end_lines[:-1], dtype=np.intp) + 1
        return np.arange(n_rows) + n_skipped_lines + 1

    def _find_blank_rows(self, cells: pd.DataFrame, lines: IntArray) -> BoolArray:
        """Return a mask of the rows whose lines hold only separators, quotes and whitespace.

        A row of NA is not blank: it is an observation, and is counted when it is dropped.
        """
        is_blank = np.ones(len(cells), dtype=bool)
        for index in cells:
            is_blank[is_blank] = cells[index][is_blank].isna().to_numpy()
            if not is_blank.any():
                return is_blank
        padding = f'{self.separator}" \t\n'.encode()
        is_blank_line = np.array([not line.strip(padding) for line in io.BytesIO(self.text)])
        is_blank[is_blank] = is_blank_line[lines[is_blank] - 1]
        return is_blank


def _has_split_numbers(sample: TextRows) -> bool:
    """Return whether the rows of `sample` are numbers such as 12,5 that were split at commas.

    First fields that count up from 0 or 1 may be row numbers, so they give False.
    """
    rows = [row for row in sample if any(row)]
    joined_rows = [",".join(row) for row in rows if any(row[1:])]
    is_numbered = any(
        all(row[0] == str(number) for number, row in enumerate(rows, start)) for start in (0, 1)
    )
    return bool(joined_rows) and all(map(is_number, joined_rows)) and not is_numbered


def _is_cp1252_encodable(name: str) -> bool:
    return len(name.encode("cp1252", errors="ignore")) == len(name)


def detect_separator(sample: str, candidates: Sequence[str] = _SEPARATORS) -> str | None:
    """Detect the separator of `sample` among `candidates`: "" for one column, None if ambiguous."""
    import clevercsv

    sample = _LONG_TOKEN.sub(r"\1", sample)  # clevercsv's time is quadratic in a cell's length.
    dialect = clevercsv.Detector().detect(sample, delimiters=list(candidates))
    return None if dialect is None else dialect.delimiter


def _detect_file_separator(text: bytes, options: ReadOptions) -> str:
    """Detect the separator of `text`. A space is a candidate unless the file is .csv or .tsv."""
    first_index = (options.header or 1) - 1
    lines = islice(islice(io.BytesIO(text), first_index, None), _MAX_SNIFFED_LINES)
    sample = b"".join(lines).decode()[:_MAX_SNIFFED_CHARACTERS]
    is_csv_or_tsv = options.display_name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    separator = detect_separator(sample, _SEPARATORS if is_csv_or_tsv else (*_SEPARATORS, " "))
    if separator is None:
        raise InputError(
            f"{options.display_name} has no clear separator between its cells.",
            hint="Name it with --separator, as in --separator ';'.",
        )
    return separator or _SINGLE_COLUMN_SEPARATOR
