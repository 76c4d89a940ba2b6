"""The names in a formula whose meaning depends on the columns of the table."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from whichmodel.base.errors import InputError
from whichmodel.core.table.dataset import find_matching_names, normalise_name, resolve_column_name
from whichmodel.formulas.lags import split_lag_name
from whichmodel.formulas.syntax import SHADOWED_CONSTANTS, parse_expression, quote_name
from whichmodel.formulas.tokens import Token, is_identifier, split_tokens


def resolve_constants(source: str, column_names: Sequence[str]) -> str:
    """Rewrite T, F, NA, Inf and pi so that, as in R, each is a column only if the table has it."""
    tokens = split_tokens(source)
    read_names = parse_expression(source).get_column_names()
    for index in reversed(range(len(tokens) - 1)):
        kind, name, start, end = tokens[index]
        if kind != "name" or tokens[index + 1].value in ("(", "="):
            continue
        if name == "pi" and name in column_names:
            source = f"{source[:start]}`pi`{source[end:]}"
        elif name in SHADOWED_CONSTANTS and name in read_names and name not in column_names:
            # Names match without regard to case, but `flag == T` does not mean a column "t".
            is_compared = tokens[index - 1].value in ("==", "!=")
            is_in_call = source.count("(", 0, start) > source.count(")", 0, start)
            if is_compared or (is_in_call and not find_matching_names(name, column_names)):
                source = f"{source[:start]}{SHADOWED_CONSTANTS[name]}{source[end:]}"
    return source


def validate_names(source: str, column_names: Sequence[str], used_names: Collection[str]) -> None:
    """Check the names in `source`, of which the expanded terms read `used_names`.

    Raises:
        InputError: A column whose name needs backticks was written without, or a subtracted name
            matches no column.
    """
    tokens = split_tokens(source)
    valid_names = {name for name in used_names if find_matching_names(name, column_names)}
    for column_name in column_names:
        if is_identifier(column_name) or split_lag_name(column_name):
            continue
        parts = split_tokens(column_name)[:-1]
        for run in _find_runs(parts, tokens):
            read_names = {
                token.value
                for token, following in pairwise(run)
                if token.kind == "name" and following.value != "("
            }
            if not read_names <= valid_names:
                text = source[run[0].start : run[-2].end]
                raise InputError(
                    f"In the formula, {text} is an expression, not the column {column_name!r}.",
                    hint=f"Put the name between backticks: {quote_name(column_name)}.",
                )
    for name in parse_expression(source).get_column_names():
        if name != "." and name not in used_names:
            resolve_column_name(name, column_names)


def _find_runs(parts: Sequence[Token], tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Return each run of several `tokens` that spells `parts`, with the token that follows it."""
    if len(parts) < 2:
        return []
    expected = [(part.kind, normalise_name(part.value)) for part in parts]
    actual = [(token.kind, normalise_name(token.value)) for token in tokens]
    return [
        tokens[start : start + len(parts) + 1]
        for start in range(len(tokens) - len(parts))
        if actual[start : start + len(parts)] == expected
    ]


def iterate_source_columns(names: Iterable[str]) -> Iterator[str]:
    """Yield `names`, with each lag replaced by the columns that it is computed from."""
    for name in names:
        if (lag := split_lag_name(name)) is None:
            yield name
        else:
            yield from iterate_source_columns(parse_expression(lag[0]).get_column_names())
