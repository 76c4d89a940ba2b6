"""The parser from formula text to a syntax tree, with R's operators and precedence.

The grammar has names, numbers, strings, operators and calls by bare name. It has no attribute
access and no indexing, so a dot is an ordinary character in a name, as in `Sepal.Length`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from whichmodel.base import limits
from whichmodel.base.errors import InputError
from whichmodel.formulas.lags import format_lag_name
from whichmodel.formulas.tokens import is_identifier, split_tokens

# A higher precedence binds more tightly. The empty levels belong to the prefix operators.
_INFIX_PRECEDENCE = {
    operator: precedence
    for precedence, operators in enumerate(
        ("~", "| ||", "&", "", "== != < > <= >=", "+ -", "* /", "%in% %% %/%", ":", "", "^"),
        start=1,
    )
    for operator in operators.split()
}
_PREFIX_PRECEDENCE = {"!": 4, "-": 10, "+": 10}
_LOGICAL_LITERALS = {
    "TRUE": ("TRUE", "1"),
    "True": ("TRUE", "1"),
    "FALSE": ("FALSE", "0"),
    "False": ("FALSE", "0"),
    "NA_real_": ("NA_real_", "nan"),
    "NA_character_": ("NA_real_", "nan"),
}
SHADOWED_CONSTANTS = {"T": "TRUE", "F": "FALSE", "NA": "NA_real_", "Inf": "1e999"}
"""The literal for each of R's constants whose name is also a likely name for a column."""
_KEYWORD_TOKENS = ("name", "quoted_name", "double_quoted", "single_quoted")
_OPTION_KEYWORDS = (
    *("raw", "center", "scale", "intercept", "na.rm", "right", "include.lowest", "labels"),
    *("ordered", "ordered_result", "exclude", "drop", "lex.order", "abbreviate"),
)


@dataclass(frozen=True)
class Node:
    """A node of the syntax tree. Two nodes are equal if their `text` is equal.

    An operator is a call whose function name is its symbol. A chain of `+` and `-` is one call to
    "+", with each subtracted operand wrapped in a one-argument "-".
    """

    text: str
    """The expression with normalised spacing."""
    kind: Literal["name", "number", "logical", "string", "null", "call"] = field(compare=False)
    value: str = field(compare=False)
    """The column name, the literal or the function name, according to `kind`."""
    args: tuple[Node, ...] = field(default=(), compare=False)
    keywords: tuple[tuple[str, Node], ...] = field(default=(), compare=False)
    """The keyword arguments of a call, as (keyword, argument) pairs."""
    depth: int = field(default=0, compare=False)
    """The nesting depth of calls, which is 0 for a leaf."""

    @property
    def display_name(self) -> str:
        """The column name without backticks, or the text of any other expression."""
        return self.value if self.kind == "name" else self.text

    @property
    def children(self) -> tuple[Node, ...]:
        """The positional and then the keyword arguments."""
        return (*self.args, *(argument for _, argument in self.keywords))

    def is_call_to(self, *function_names: str) -> bool:
        """Return whether this node is itself a call to one of `function_names`."""
        return self.kind == "call" and self.value in function_names

    def iterate_nodes(self) -> Iterator[Node]:
        """Yield this node and all its descendants, in pre-order."""
        yield self
        for child in self.children:
            yield from child.iterate_nodes()

    def get_column_names(self) -> tuple[str, ...]:
        """Return the distinct columns that the expression reads, in order of appearance."""
        return tuple(
            dict.fromkeys(node.value for node in self.iterate_nodes() if node.kind == "name")
        )


def quote_name(name: str) -> str:
    """Return the column `name` as formula text, in backticks unless it is a plain identifier."""
    if is_identifier(name) and name not in (*_LOGICAL_LITERALS, "pi", "NULL"):
        return name
    escaped_name = re.sub(r"[`\\]", r"\\\g<0>", name)
    return f"`{escaped_name}`"


def make_column_node(name: str) -> Node:
    """Return the node that refers to the column `name`."""
    return Node(quote_name(name), "name", name)


def parse_expression(source: str) -> Node:
    """Parse a formula or a single expression.

    Raises:
        InputError: If `source` has a syntax error, or is nested too deeply.
    """
    return _Parser(source).parse_source()


def _make_call_node(
    function_name: str,
    text: str,
    args: tuple[Node, ...],
    keywords: tuple[tuple[str, Node], ...] = (),
) -> Node:
    children = (*args, *(argument for _, argument in keywords))
    depth = 1 + max((child.depth for child in children), default=0)
    _check_nesting_depth(depth)
    return Node(text, "call", function_name, args, keywords, depth)


def _check_nesting_depth(depth: int) -> None:
    limits.check_size_limit(depth, limits.FORMULA_NESTING, "levels of nesting in a formula")


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, source: str) -> None:
        self._source, self._token_index, self._depth = source, 0, 0
        self._tokens = split_tokens(source)
        self._is_in_option = False

    def parse_source(self) -> Node:
        tree = self._parse_expression()
        if self._tokens[self._token_index].kind != "end":
            self._raise_syntax_error()
        return tree

    def _peek_operator(self, lookahead: int = 0) -> str | None:
        """Return the operator `lookahead` tokens ahead, or None if that token is no operator."""
        token = self._tokens[min(self._token_index + lookahead, len(self._tokens) - 1)]
        return token.value.replace("**", "^") if token.kind == "operator" else None

    def _accept_operator(self, operator: str) -> bool:
        """Consume the next token if it is `operator`, and return whether it was."""
        is_match = self._peek_operator() == operator
        self._token_index += is_match
        return is_match

    def _expect_operator(self, operator: str) -> None:
        if not self._accept_operator(operator):
            self._raise_syntax_error()

    def _raise_syntax_error(self) -> NoReturn:
        token = self._tokens[self._token_index]
        if token.kind == "end":
            raise InputError(f"The formula {self._source!r} ends too early.")
        raise InputError(
            f"The formula {self._source!r} has an unexpected {token.value!r} "
            f"at character {token.start + 1}.",
            hint="Put a column name that has spaces or symbols between backticks.",
        )

    def _parse_expression(self, outer_precedence: int = 0) -> Node:
        """Parse up to the first infix operator that binds no tighter than `outer_precedence`."""
        self._depth += 1
        _check_nesting_depth(self._depth)
        left = self._parse_operand()
        while _INFIX_PRECEDENCE.get(operator := self._peek_operator() or "", 0) > outer_precedence:
            if operator in ("+", "-"):
                left = self._parse_sum(left)
                continue
            self._token_index += 1
            is_right_associative = operator == "^"
            right = self._parse_expression(_INFIX_PRECEDENCE[operator] - is_right_associative)
            separator = operator if operator in (":", "^", "/") else f" {operator} "
            left = _make_call_node(operator, f"{left.text}{separator}{right.text}", (left, right))
        self._depth -= 1
        return left

    def _parse_sum(self, first_operand: Node) -> Node:
        operands, fragments = [first_operand], [first_operand.text]
        while (sign := self._peek_operator()) in ("+", "-"):
            self._token_index += 1
            operand = self._parse_expression(_INFIX_PRECEDENCE["+"])
            fragments.append(f"{sign} {operand.text}")
            if sign == "-":
                operand = _make_call_node("-", f"-{operand.text}", (operand,))
            operands.append(operand)
        return _make_call_node("+", " ".join(fragments), tuple(operands))

    def _parse_operand(self) -> Node:
        token, operator = self._tokens[self._token_index], self._peek_operator()
        if token.kind in ("invalid", "end") or operator not in (None, "(", *_PREFIX_PRECEDENCE):
            self._raise_syntax_error()
        self._token_index += 1
        if operator == "(":
            operand = self._parse_expression()
            self._expect_operator(")")
            return _make_call_node("(", f"({operand.text})", (operand,))
        if operator is not None:
            operand = self._parse_expression(_PREFIX_PRECEDENCE[operator])
            return _make_call_node(operator, operator + operand.text, (operand,))
        if token.kind == "number":
            return Node(token.value, "number", token.value)
        if token.kind in ("double_quoted", "single_quoted"):
            escaped_text = re.sub(r"['\\]", r"\\\g<0>", token.value)
            return Node(f"'{escaped_text}'", "string", token.value)
        if token.kind == "quoted_name":
            return make_column_node(token.value)
        return self._parse_identifier(token.value)

    def _parse_identifier(self, name: str) -> Node:
        if self._accept_operator("("):
            return self._parse_call(name.removeprefix("np."))
        if self._is_in_option:
            if name == "Inf":
                return Node(name, "number", name)
            name = SHADOWED_CONSTANTS.get(name, name)
        if name in _LOGICAL_LITERALS:
            text, value = _LOGICAL_LITERALS[name]
            return Node(text, "logical", value)
        if name == "NULL":
            return Node(name, "null", name)
        if name == "pi":
            return _make_call_node("pi", "pi", ())
        return Node(".", "name", ".") if name == "." else make_column_node(name)

    def _parse_call(self, function_name: str) -> Node:
        """Parse the arguments of a call, whose opening parenthesis has been consumed."""
        args: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        was_in_option = self._is_in_option
        while not self._accept_operator(")"):
            if args or keywords:
                self._expect_operator(",")
            token, keyword = self._tokens[self._token_index], None
            if token.kind in _KEYWORD_TOKENS and self._peek_operator(1) == "=":
                self._token_index += 2
                # In these two functions, a keyword is only a label.
                keyword = None if function_name in ("c", "cbind") else token.value
            # No column can stand in these positions, so T, F, NA and Inf are constants.
            self._is_in_option = (
                function_name == "c"
                or keyword in _OPTION_KEYWORDS
                or (function_name == "scale" and keyword is None and bool(args))
            )
            argument = self._parse_expression(_INFIX_PRECEDENCE["~"])
            if keyword is None:
                args.append(argument)
            else:
                keywords.append((keyword, argument))
        self._is_in_option = was_in_option
        fragments = [argument.text for argument in args]
        fragments += [f"{quote_name(keyword)}={argument.text}" for keyword, argument in keywords]
        text = f"{function_name}({', '.join(fragments)})"
        if function_name == "lag":
            options = [(keyword, argument.text) for keyword, argument in keywords]
            name = format_lag_name([argument.text for argument in args], options)
            return Node(name, "name", name)
        return _make_call_node(function_name, text, tuple(args), tuple(keywords))
