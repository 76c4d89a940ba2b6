"""`lag(x, k)`, which the parser turns into the name of a column that the pipeline derives.

A lag needs the times and groups of the whole table, so it cannot be evaluated on a fold's rows.
"""

import re
from collections.abc import Sequence

from whichmodel.base.errors import InputError

_NAME_PATTERN = re.compile(r"lag\((.+), (\d+)\)", re.DOTALL)


def format_lag_name(arguments: Sequence[str], keywords: Sequence[tuple[str, str]]) -> str:
    """Return the column name of a call to lag() whose arguments have these texts."""
    counts = [*arguments[1:], *(text for _, text in keywords)]
    if not arguments or len(counts) > 1 or any(key not in ("k", "n") for key, _ in keywords):
        raise InputError("lag() takes a variable and a number of steps, as in lag(x, 2).")
    count = counts[0].removesuffix("L") if counts else "1"
    if not (count.isascii() and count.isdecimal() and len(count) < 10 and int(count)):
        raise InputError(
            f"In lag({arguments[0]}, {counts[0]}), the number of steps must be one whole number, "
            "1 or more.",
            hint="A lag never looks ahead. For several lags, write lag(x, 1) + lag(x, 2).",
        )
    return f"lag({arguments[0]}, {int(count)})"


def split_lag_name(name: str) -> tuple[str, int] | None:
    """Return the expression and the number of steps in `name`, or None if it is not a lag."""
    match = _NAME_PATTERN.fullmatch(name)
    return None if match is None else (match[1], int(match[2]))
