"""The modifiers of lavaan's syntax: what stands before "*" or "?" in a term.

lavaan evaluates a modifier as an R expression. This parser covers arithmetic, `c()`, `rep()` and
the functions that name a modifier's kind, and evaluates no code.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, NoReturn

from whichmodel.base.errors import InputError
from whichmodel.formulas.lavaan_tokens import Token, TokenCursor

type _Vector = tuple[float | str, ...]

_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-20, 1e20
_MAX_DEPTH = 50
_MAX_LENGTH = 10_000
_CONSTANTS = {"NA": math.nan, "NA_real_": math.nan, "pi": math.pi}
_KIND_FUNCTIONS = ("start", "fixed", "label", "equal")
_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
}
_MATH_FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "cos": math.cos,
    "exp": math.exp,
    "log": math.log,
    "log10": math.log10,
    "log2": math.log2,
    "sin": math.sin,
    "sqrt": math.sqrt,
}


class Modifiers(NamedTuple):
    """A parameter's modifiers. Each has no entry, one for all groups, or one per group.

    Attributes:
        values: Fixed values. NaN stands for `NA`, which frees the parameter.
        labels: Equality labels. An empty one leaves that group's parameter unlabelled.
        starts: Starting values.
    """

    values: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    starts: tuple[float, ...] = ()

    def merge_with(self, other: Modifiers) -> Modifiers | None:
        """Return the modifiers of both, or None if they give one kind different entries."""
        pairs = zip(self, other, strict=True)
        if any(old and new and repr(old) != repr(new) for old, new in pairs):  # NaNs are equal.
            return None
        return Modifiers(
            self.values or other.values, self.labels or other.labels, self.starts or other.starts
        )


def is_at_modifier(cursor: TokenCursor) -> bool:
    """Return whether the rest of the current term holds a "*" or "?" outside parentheses."""
    depth = offset = 0
    while (token := cursor.peek_token(offset)).kind != "end":
        if depth <= 0 and token.text in ("*", "?", "+"):
            return token.text != "+"
        depth += (token.text == "(") - (token.text == ")")
        offset += 1
    return depth > 0


def parse_modifier(cursor: TokenCursor) -> Modifiers:
    """Consume one modifier with the "*" or "?" that ends it."""
    parser, kind = _ExpressionParser(cursor), ""
    if cursor.peek_token().text in _KIND_FUNCTIONS and cursor.peek_token(1).text == "(":
        kind = cursor.take_token().text
        vector = tuple(chain.from_iterable(parser.parse_arguments()))
    else:
        vector = parser.parse_sum()
    if cursor.accept_token("?"):
        kind = "start"
    elif not cursor.accept_token("*"):
        cursor.raise_syntax_error("*")
    numbers = tuple(entry for entry in vector if isinstance(entry, float))
    if any(number and abs(number) < _MIN_MAGNITUDE for number in numbers):
        parser.raise_error("a modifier must be 0, or between 1e-20 and 1e20 in size")
    if len(numbers) == len(vector) and kind not in ("label", "equal"):
        return Modifiers(starts=numbers) if kind == "start" else Modifiers(values=numbers)
    if kind in ("start", "fixed"):
        parser.raise_error(f"{kind}() needs numbers")
    if not all(map(math.isnan, numbers)):
        parser.raise_error(
            "a modifier has a number among labels, which lavaan takes for another label",
            hint='Give values and labels apart, as in c(1, NA)*x2 + c("", b)*x2.',
        )
    return Modifiers(labels=tuple(entry if isinstance(entry, str) else "" for entry in vector))


def evaluate_expression(tokens: Sequence[Token], value_by_label: Mapping[str, float]) -> float:
    """Evaluate one side of `:=` or `==`, or raise `InputError`. `tokens` is not empty."""
    cursor = TokenCursor([*tokens, Token("end", "", tokens[-1].line)])
    parser = _ExpressionParser(cursor, value_by_label)
    value, *others = parser.parse_sum()
    if cursor.peek_token().kind != "end":
        cursor.raise_syntax_error("an arithmetic operator or the end of the line")
    if others or isinstance(value, str):
        parser.raise_error("an expression must give one number")
    return value


def list_labels(tokens: Sequence[Token]) -> list[str]:
    """Return the names in `tokens` that are neither functions nor constants."""
    return [
        token.text.strip("`")
        for token, following in pairwise([*tokens, Token("end", "", 0)])
        if token.kind == "name" and following.text != "(" and token.text not in _CONSTANTS
    ]


class _ExpressionParser:
    """Evaluate an expression with R's precedence.

    Without `value_by_label` it is a modifier, which "+" and "*" end outside parentheses.
    """

    def __init__(
        self, cursor: TokenCursor, value_by_label: Mapping[str, float] | None = None
    ) -> None:
        self.cursor, self.line = cursor, cursor.peek_token().line
        self.depth, self.value_by_label = int(value_by_label is not None), value_by_label or {}
        self.subject = "a modifier" if value_by_label is None else "an expression"

    def raise_error(self, problem: str, hint: str | None = None) -> NoReturn:
        raise InputError(f"Line {self.line}: {problem}.", hint)

    def parse_sum(self) -> _Vector:
        return self._parse_chain(("-", "+") if self.depth else ("-",), self._parse_product)

    def _parse_product(self) -> _Vector:
        return self._parse_chain(("/", "*") if self.depth else ("/",), self._parse_power)

    def _parse_chain(
        self, symbols: tuple[str, ...], parse_operand: Callable[[], _Vector]
    ) -> _Vector:
        result = parse_operand()
        while self.cursor.peek_token().text in symbols:
            operation = _OPERATIONS[self.cursor.take_token().text]
            result = self._apply_function(operation, result, parse_operand())
        return result

    def _parse_power(self) -> _Vector:
        """Parse signed operands joined by "^", which binds first and from the right."""
        operands = [(self._parse_sign(), self._parse_operand())]
        while self.cursor.accept_token("^"):
            operands.append((self._parse_sign(), self._parse_operand()))
        result: _Vector = ()
        for is_negative, base in reversed(operands):
            result = self._apply_function(math.pow, base, result) if result else base
            result = self._apply_function(operator.neg, result) if is_negative else result
        return result

    def _parse_sign(self) -> bool:
        is_negative = False
        while self.cursor.peek_token().text in ("-", "+"):
            is_negative ^= self.cursor.take_token().text == "-"
        return is_negative

    def _parse_operand(self) -> _Vector:
        token = self.cursor.peek_token()
        if token.text == "(":
            first, *others = self.parse_arguments()
            if others:
                self.raise_error("a list of modifiers needs c()")
            return first
        if token.kind not in ("number", "name", "string"):
            self.cursor.raise_syntax_error("a number, NA or a label")
        self.cursor.take_token()
        if token.kind == "number":
            return self._apply_function(float, (float(token.text),))
        if token.kind == "name" and self.cursor.peek_token().text == "(":
            return self._parse_call(token.text)
        label = token.text.strip("`\"'")
        return (_CONSTANTS.get(token.text, self.value_by_label.get(label, label)),)

    def parse_arguments(self) -> list[_Vector]:
        """Parse a parenthesised list, from its "("."""
        self.cursor.take_token()
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            self.raise_error(f"{self.subject} has more than {_MAX_DEPTH} nested parentheses")
        arguments = [self.parse_sum()]
        while self.cursor.accept_token(","):
            arguments.append(self.parse_sum())
        if not self.cursor.accept_token(")"):
            self.cursor.raise_syntax_error(")")
        self.depth -= 1
        return arguments

    def _parse_call(self, name: str) -> _Vector:
        if name not in ("c", "rep", *_MATH_FUNCTIONS):
            self.raise_error(f"{name}() is not supported")
        match name, self.parse_arguments():
            case "c", arguments:
                return tuple(chain.from_iterable(arguments))
            case "rep", [vector, (float(count),)] if (
                count.is_integer() and 1 <= count <= _MAX_LENGTH / len(vector)
            ):
                return vector * int(count)
            case "log", [vector, base]:
                return self._apply_function(math.log, vector, base)
            case _, [vector] if name in _MATH_FUNCTIONS:
                return self._apply_function(_MATH_FUNCTIONS[name], vector)
        raise InputError(f"Line {self.line}: {name}() has invalid arguments.")

    def _apply_function(self, function: Callable[..., float], *vectors: _Vector) -> _Vector:
        """Apply `function` by element. Shorter `vectors` are recycled, as in R."""
        for entry in chain.from_iterable(vectors):
            if isinstance(entry, str):
                self.raise_error(f"arithmetic needs numbers, but {entry!r} is a label")
        try:
            results = tuple(
                function(*(vector[index % len(vector)] for vector in vectors))
                for index in range(max(map(len, vectors)))
            )
        except ArithmeticError, ValueError:
            self.raise_error(f"{self.subject}'s arithmetic has no finite result")
        if any(abs(result) > _MAX_MAGNITUDE for result in results):
            self.raise_error(f"{self.subject} must be 0, or between 1e-20 and 1e20 in size")
        return results
