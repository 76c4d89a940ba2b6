"""Parsers for Stata, SPSS and Parquet files, which store their names, types and missing values."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from whichmodel.base import limits
from whichmodel.base.validation import import_optional
from whichmodel.base.warning_capture import ignore_warnings
from whichmodel.core.table.dataset import format_column_name
from whichmodel.reading.file_contents import translate_parser_errors
from whichmodel.reading.options import ReadOptions
from whichmodel.reading.raw_table import RawTable

type _ValueLabels = Mapping[float, str]


def read_stata(contents: bytes, options: ReadOptions) -> RawTable:
    """Parse a Stata file. The missing values ., .a to .z and the empty string become NaN."""
    with (
        translate_parser_errors("a Stata file", options.display_name),
        ignore_warnings(UnicodeWarning),
        pd.read_stata(io.BytesIO(contents), iterator=True, convert_categoricals=False) as reader,
    ):
        variable_labels = reader.variable_labels().values()
        # pandas has no public accessor for the row count, or for a variable's labels and format.
        limits.check_table_size(reader._nobs, len(variable_labels))
        frame = reader.read()
        value_labels = _index_value_labels(reader.value_labels(), reader._lbllist)
        for name, display_format in zip(frame.columns, reader._fmtlist, strict=True):
            if display_format.startswith("%ty"):  # Stata stores such a date as the year itself.
                frame[name] = frame[name].dt.year
    return _build_raw_table(_mask_empty_strings(frame), value_labels, options, variable_labels)


def read_spss(contents: bytes, options: ReadOptions) -> RawTable:
    """Parse an SPSS file. Its declared missing codes and ranges, and empty strings, become NaN."""
    pyreadstat = import_optional("pyreadstat", "Reading an SPSS file")
    with translate_parser_errors("an SPSS file", options.display_name):
        _, metadata = pyreadstat.read_sav(
            io.BytesIO(contents), metadataonly=True, encoding=options.encoding
        )
        limits.check_table_size(metadata.number_rows or 0, metadata.number_columns)
        frame, metadata = pyreadstat.read_sav(io.BytesIO(contents), encoding=options.encoding)
    value_labels = _index_value_labels(metadata.variable_value_labels, frame.columns)
    frame = _mask_empty_strings(frame)
    return _build_raw_table(frame, value_labels, options, metadata.column_labels)


def read_parquet(contents: bytes, options: ReadOptions) -> RawTable:
    """Parse a Parquet file. A pandas index labels the rows, and its named levels are columns."""
    parquet = import_optional("pyarrow.parquet", "Reading a Parquet file")
    with translate_parser_errors("a Parquet file", options.display_name):
        file = parquet.ParquetFile(io.BytesIO(contents))
        limits.check_table_size(file.metadata.num_rows, file.metadata.num_columns)
        row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        size = sum(row_group.total_byte_size for row_group in row_groups)
        limits.check_size_limit(size, limits.FILE_BYTES, "bytes in the unpacked Parquet file")
        frame = file.read().to_pandas(integer_object_nulls=True)
        # Arrow restores only categories of strings. The others are listed in pandas' metadata.
        for column in (file.schema_arrow.pandas_metadata or {}).get("columns", ()):
            name = column["name"]
            if column["pandas_type"] == "categorical" and name in frame:
                frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    labels = frame.index
    named_levels = [name for name in labels.names if name is not None and name not in frame]
    frame = frame.reset_index(named_levels) if named_levels else frame
    return replace(_build_raw_table(frame, {}, options), labels=labels)


def _mask_empty_strings(frame: pd.DataFrame) -> pd.DataFrame:
    """Make empty strings missing: Stata and SPSS have no other missing value for text."""
    texts = frame.select_dtypes(["object", "str"])
    frame[texts.columns] = texts.mask(texts == "")
    return frame


def _index_value_labels(
    label_sets: Mapping[str, _ValueLabels], set_names: Iterable[str]
) -> dict[int, _ValueLabels]:
    """Key `label_sets` by column index. `set_names` gives each column's key in `label_sets`."""
    return {index: label_sets[name] for index, name in enumerate(set_names) if name in label_sets}


def _build_raw_table(
    frame: pd.DataFrame,
    value_labels: Mapping[int, _ValueLabels],
    options: ReadOptions,
    variable_labels: Iterable[str | None] = (),
) -> RawTable:
    names = list(map(format_column_name, frame.columns))
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    descriptions = (" ".join((label or "").split()) for label in variable_labels)
    return RawTable(
        names,
        cells,
        decimal_mark=options.decimal,
        value_labels=value_labels,
        is_typed=True,
        variable_labels=dict(enumerate(descriptions)),
    )
