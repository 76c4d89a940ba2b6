"""Validation of the options and optional dependencies that many functions share."""

from collections.abc import Collection
from importlib import import_module
from numbers import Integral
from types import ModuleType

from whichmodel.base.errors import InputError
from whichmodel.base.limits import CASES, SIMULATED_ROWS, check_size_limit
from whichmodel.base.text_formatting import suggest_choice


def validate_integer(
    value: object, parameter: str, minimum: int = 1, hint: str | None = None
) -> int:
    """Return `value` as an int. `parameter` starts the error message, as in "seed"."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(
            f"{parameter} must be a whole number, {minimum} or more, not {value!r}.", hint
        )
    return int(value)


def validate_simulation_size(n: object, has_frequencies: bool) -> None:
    """Raise `InputError` unless `n` is None or a number of rows or cases within the size limit.

    With `has_frequencies` the result is a table of counts, whose size does not depend on `n`.
    """
    if n is not None:
        limit, noun = (CASES, "cases") if has_frequencies else (SIMULATED_ROWS, "rows")
        size = validate_integer(n, "n", minimum=0)
        check_size_limit(size, limit, f"simulated {noun}", "Reduce n (--n).")


def validate_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")


def validate_choice(name: object, choices: Collection[str], noun: str) -> None:
    """Raise `InputError` unless `name` is in `choices`. `noun` is their kind, such as "model"."""
    if not isinstance(name, str) or name not in choices:
        raise InputError(f"There is no {noun} {name!r}.", suggest_choice(str(name), choices))


def import_optional(module: str, purpose: str, extra: str = "files") -> ModuleType:
    """Import `module`, or raise `InputError` with the command that installs `extra`.

    `purpose` starts the error message, as in "Reading Parquet".
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error}).",
            hint=f'Install it with: pip install "whichmodel[{extra}]"',
        ) from error
