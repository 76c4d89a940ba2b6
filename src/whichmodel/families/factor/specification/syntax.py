"""The parser of lavaan's model syntax (Rosseel 2012). It yields one `Term` per parameter."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from whichmodel.base.errors import InputError
from whichmodel.families.factor.specification.labels import LabelStatement
from whichmodel.families.factor.specification.modifiers import (
    Modifiers,
    is_at_modifier,
    parse_modifier,
)
from whichmodel.formulas.lavaan_tokens import TokenCursor, tokenise_model

type TermKey = tuple[str, ...]

# By operator: the lavaan feature that it denotes, and a hint.
_UNSUPPORTED_OPERATORS = {
    "<": ("inequality constraints", "Variances are already bounded at zero."),
    ">": ("inequality constraints", "Variances are already bounded at zero."),
    "<~": ("composites", None),
    "~*~": ("scaling factors", "Ordered items have fixed residual variances in their place."),
    "|": ("thresholds", "Ordered items have free ones; groups share them by group_equal."),
    ":": ("interactions and blocks", "Add a product to the data; for groups, use group=."),
    "%": ("mixture classes", None),
}


class Term(NamedTuple):
    """One parameter of the syntax.

    Attributes:
        left: The variable to the left of the operator.
        operator: "=~", "~", "~~", or "~1" for an intercept.
        right: The variable to the right of the operator; empty for an intercept.
        line: The line number, from 1. A term that the defaults add has line 0.
        modifiers: The written values, labels and starting values.
    """

    left: str
    operator: str
    right: str
    line: int
    modifiers: Modifiers = Modifiers()

    @property
    def key(self) -> TermKey:
        """An identifier that is equal for all spellings of one parameter."""
        is_reversed = self.operator == "~~" and self.right < self.left
        return (
            self.operator,
            *((self.right, self.left) if is_reversed else (self.left, self.right)),
        )

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}" if self.right else f"{self.left} ~ 1"


def parse_syntax(model: str) -> tuple[tuple[Term, ...], tuple[LabelStatement, ...]]:
    """Parse `model`. A repeated parameter gets the modifiers of both mentions, if they agree."""
    terms: dict[TermKey, Term] = {}
    parser = _Parser(model)
    for term in parser.parse_terms():
        first = terms.get(term.key, term)
        terms[term.key] = _add_modifiers(first, term.modifiers, term.line)
    if not terms:
        raise InputError("The model is empty.", hint="Write one, such as f =~ x1 + x2 + x3.")
    return tuple(terms.values()), tuple(parser.label_statements)


def _add_modifiers(term: Term, modifiers: Modifiers, line: int) -> Term:
    if (merged := term.modifiers.merge_with(modifiers)) is None:
        raise InputError(
            f"Line {line}: {term} is given two different modifiers.",
            hint="Give one value and one label at most. Put a product in parentheses.",
        )
    return term._replace(modifiers=merged)


class _Parser(TokenCursor):
    """A recursive-descent parser over the tokens of one model."""

    def __init__(self, model: str) -> None:
        super().__init__(tokenise_model(model))
        self.label_statements: list[LabelStatement] = []

    def parse_terms(self) -> Iterator[Term]:
        for token in self.tokens:
            if token.kind == "unsupported":
                feature, hint = _UNSUPPORTED_OPERATORS[token.text]
                raise InputError(
                    f"Line {token.line}: the operator {token.text} ({feature}) is not supported.",
                    hint,
                )
        while self.position < len(self.tokens):
            if self.peek_token().kind != "end" and not self._accept_label_statement():
                yield from self._parse_statement()
                if self.peek_token().kind != "end":
                    self.raise_syntax_error("+ or the end of the line")
            self.position += 1

    def _accept_label_statement(self) -> bool:
        """Consume the next statement if it has `:=` or `==`, and return whether it did."""
        length = next(offset for offset in count() if self.peek_token(offset).kind == "end")
        tokens = tuple(self.tokens[self.position : self.position + length])
        index = next((i for i, token in enumerate(tokens) if token.kind == "relation"), None)
        if index is None:
            return False
        operator, line = tokens[index].text, tokens[index].line
        if index in (0, length - 1):
            raise InputError(f"Line {line}: {operator} needs an operand on each side.")
        statement = LabelStatement(tokens[:index], operator, tokens[index + 1 :], line)
        self.label_statements.append(statement)
        self.position += length
        return True

    def _parse_name(self) -> str:
        token = self.peek_token()
        if token.kind != "name" or token.text == "NA":
            self.raise_syntax_error("a variable's name")
        if self.peek_token(1).text == "(":
            raise InputError(f"Line {token.line}: {token.text}() is not supported.")
        return self.take_token().text.strip("`")

    def _parse_statement(self) -> Iterator[Term]:
        left_names = [self._parse_name()]
        while self.accept_token("+"):
            left_names.append(self._parse_name())
        if self.peek_token().kind != "operator":
            self.raise_syntax_error("=~, ~~ or ~")
        operator = self.take_token().text
        terms = [self._parse_right_term(left_names[0], operator)]
        while self.accept_token("+"):
            terms.append(self._parse_right_term(left_names[0], operator))
        return (term._replace(left=left) for left in left_names for term in terms)

    def _parse_right_term(self, left: str, operator: str) -> Term:
        term, modifier_list = Term(left, operator, "", self.peek_token().line), []
        while is_at_modifier(self):
            modifier_list.append(parse_modifier(self))
        if operator == "~" and self.accept_token("1"):
            term = term._replace(operator="~1")
        elif operator == "~" and self.accept_token("0"):
            term = term._replace(operator="~1", modifiers=Modifiers(values=(0.0,)))
        elif modifier_list or operator != "=~" or not self.accept_token("0"):  # Else no indicators.
            term = term._replace(right=self._parse_name())
        for modifiers in modifier_list:
            term = _add_modifiers(term, modifiers, term.line)
        return term
