"""Size limits, which are checked before memory is allocated."""

from whichmodel.base.errors import InputError

FILE_BYTES = 4_000_000_000
TABLE_COLUMNS = 100_000
TABLE_CELLS = 500_000_000
DESIGN_CELLS = 250_000_000
DESIGN_COLUMNS = 5_000
CROSSED_COLUMNS = 10_000
"""The indicators of all large categorical terms but the largest, which need a dense factor."""
MIN_SPARSE_COLUMNS = 40
"""A categorical term with this many columns is stored as codes, and is exempt from `DESIGN_*`."""
FORMULA_NESTING = 50
FACTOR_VARIABLES = 500
MATRIX_LINES = 2_000
CANDIDATES = 20_000
CASES = 1_000_000_000_000
LISTED_CASES = 20_000_000
REPLICATES = 5_000_000
SIMULATED_ROWS = 100_000_000


def check_size_limit(size: int, limit: int, noun: str, hint: str | None = None) -> None:
    """Raise `InputError` if `size` exceeds `limit`. `noun` is what is counted, in the plural."""
    if size > limit:
        raise InputError(f"{size:,} {noun} exceed the limit of {limit:,}.", hint=hint)


def check_design_size(n_columns: int, n_rows: int, hint: str) -> None:
    """Raise `InputError` if a dense design matrix of this shape is too large."""
    check_size_limit(n_columns, DESIGN_COLUMNS, "design columns", hint)
    check_size_limit(n_columns * n_rows, DESIGN_CELLS, "cells in the design matrix", hint)


def check_table_size(n_rows: int, n_columns: int) -> None:
    hint = "Save only the columns that the models need."
    check_size_limit(n_columns, TABLE_COLUMNS, "columns", hint)
    cells = f"cells ({n_rows:,} rows by {n_columns:,})"
    check_size_limit(n_rows * n_columns, TABLE_CELLS, cells, hint)
