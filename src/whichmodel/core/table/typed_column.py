"""`TypedColumn`: a column with what its conversion to floats or categories would otherwise lose."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.table.columns import (
    Categories,
    Column,
    convert_to_column,
    convert_to_series,
    get_missing_mask,
)

type Dtype = np.dtype[np.generic] | ExtensionDtype


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A converted column and its source type.

    Attributes:
        values: The floats, datetimes or categories.
        dtype: The pandas dtype of the source, such as int64 or bool for float `values`.
        spellings: The text of each row, if equal numbers are distinct labels, as 1.1 and 1.10 are.
        error: Why the column is valid only as categories, such as an ambiguous date.
        is_code_free: Whether the user declared that values such as 999 are real.
        variable_label: The description that a Stata or SPSS file gives the column.
    """

    values: Column
    dtype: Dtype
    spellings: Categories | None = None
    error: InputError | None = None
    is_code_free: bool = False
    variable_label: str = ""

    @property
    def is_logical(self) -> bool:
        return self.dtype.kind == "b"

    def take_rows(self, rows: IntArray) -> TypedColumn:
        """Select `rows` by position."""
        spellings = None if self.spellings is None else self.spellings[rows]
        return replace(self, values=self.values[rows], spellings=spellings)

    def to_series(self) -> pd.Series:
        """Return the values in `dtype` or, if that cannot hold a missing value, a wider dtype."""
        values, dtype = self.values, self.dtype
        if isinstance(values, Categories):
            if isinstance(dtype, pd.CategoricalDtype):
                return pd.Series(values.to_pandas())
            return pd.Series(values.to_values(), dtype=dtype)
        if isinstance(dtype, np.dtype) and dtype.kind in "iub" and get_missing_mask(values).any():
            return pd.Series(values).astype("boolean" if self.is_logical else float)
        return pd.Series(values).astype(dtype)


@dataclass(frozen=True, eq=False)
class LazyColumn:
    """The unconverted `cells` of a file's column, and functions to convert all or the first n."""

    cells: pd.Series
    convert: Callable[[], TypedColumn]
    convert_head: Callable[[int], TypedColumn]


def convert_to_typed_column(
    source: object, name: str, decimal_mark: str | None = None
) -> TypedColumn:
    """Convert the one-dimensional sequence `source`, with the arguments of `convert_to_column`."""
    if isinstance(source, TypedColumn):
        return source
    if isinstance(source, LazyColumn):
        return source.convert()
    dtype = getattr(source, "dtype", None)
    if isinstance(source, Categories) or (isinstance(dtype, np.dtype) and dtype.kind in "fiubM"):
        return attach_dtype(convert_to_column(source, name), dtype)
    series = convert_to_series(source, name)
    is_boolean = series.dtype == object and pd.api.types.infer_dtype(series) == "boolean"
    dtype = pd.BooleanDtype() if is_boolean else series.dtype
    is_object = getattr(source, "dtype", None) == np.dtype(object)
    values = convert_to_column(series, name, decimal_mark)
    return attach_dtype(
        values, np.dtype(object) if is_object and isinstance(values, Categories) else dtype
    )


def attach_dtype(values: Column, source_dtype: Dtype | None = None) -> TypedColumn:
    """Pair `values` with `source_dtype` if that can represent them, or else with their own."""
    if isinstance(values, Categories):
        if source_dtype is not None and source_dtype.kind == "O":
            return TypedColumn(values, source_dtype)
        return TypedColumn(
            values, pd.CategoricalDtype() if values.is_declared else np.dtype(object)
        )
    if source_dtype is not None and source_dtype.kind in "fiub":
        return TypedColumn(values, source_dtype)
    return TypedColumn(values, values.dtype)


def convert_head(source: object, name: str, n_rows: int) -> Column:
    """Convert only the first `n_rows` values of the column `source`."""
    if isinstance(source, LazyColumn):
        return source.convert_head(n_rows).values
    if isinstance(source, TypedColumn):
        source = source.values
    if isinstance(source, Categories):
        return source[np.arange(min(n_rows, len(source)))].drop_unused_levels()
    series = source if isinstance(source, pd.Series) else convert_to_series(source, name)
    return convert_to_column(series.iloc[:n_rows], name)
