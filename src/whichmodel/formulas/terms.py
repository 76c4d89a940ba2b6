"""The algebra of model terms (Wilkinson and Rogers 1973), as R applies it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from whichmodel.base import limits
from whichmodel.base.errors import InputError
from whichmodel.formulas.syntax import Node, make_column_node, parse_expression

type Term = tuple[Node, ...]
"""The variables whose product is the term. The intercept is the empty term."""

type _TermSet = dict[frozenset[Node], Term]
"""An ordered set of terms, keyed by their variables so that a:b and b:a are the same term."""


_UNSUPPORTED_COVARIANCES = ("ar1", "cs", "toep", "ou", "homdiag", "rr")


def format_term(term: Term) -> str:
    """Return `term` as formula text, such as "a:b". The intercept is "1"."""
    return ":".join(variable.text for variable in term) or "1"


@dataclass(frozen=True)
class RandomTerm:
    """Coefficients that vary between the levels of one grouping factor, as in (1 + x | g)."""

    terms: tuple[Term, ...]
    """The terms whose coefficients vary, starting with the intercept if there is one."""
    grouping: Term
    """The variables whose combinations of values are the levels."""
    is_correlated: bool = True

    def __str__(self) -> str:
        summands = ["1" if () in self.terms else "0", *map(format_term, filter(None, self.terms))]
        bar = "|" if self.is_correlated else "||"
        return f"({' + '.join(summands)} {bar} {format_term(self.grouping)})"


@dataclass(frozen=True)
class Formula:
    """A formula whose right side has been expanded to a list of terms."""

    response: Node
    terms: tuple[Term, ...]
    """The intercept, if there is one, and then the other terms by order of interaction."""
    offsets: tuple[Node, ...]
    """The argument of each call to offset()."""
    has_unresolved_dot: bool = False
    """Whether the source contains a "." that could not yet be expanded to columns."""
    codes_logicals_as_factors: bool = False
    """Whether a logical variable has the levels FALSE and TRUE, as in R, or is a 0/1 column."""
    random_terms: tuple[RandomTerm, ...] = ()
    """The random effects, in lme4's syntax. `terms` and `variables` are the fixed effects only."""

    @property
    def has_intercept(self) -> bool:
        return () in self.terms

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        """The distinct variables of all the terms, in order of appearance."""
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def random_variables(self) -> tuple[Node, ...]:
        """The distinct variables of `random_terms`: those of the slopes and of the groupings."""
        terms = (term for item in self.random_terms for term in (*item.terms, item.grouping))
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the formula reads, starting with those of the response."""
        nodes = (self.response, *self.variables, *self.offsets, *self.random_variables)
        return tuple(dict.fromkeys(name for node in nodes for name in node.get_column_names()))

    def __str__(self) -> str:
        summands = [format_term(term) for term in self.terms if term]
        summands += [f"offset({offset.text})" for offset in self.offsets]
        if not self.has_intercept:
            summands.insert(0, "0")
        if self.random_terms:
            summands = [*(summands or ["1"]), *map(str, self.random_terms)]
        return f"{self.response.text} ~ {' + '.join(summands) or '1'}"


@lru_cache(maxsize=4096)
def parse_formula(source: str, dot_columns: tuple[str, ...] | None = None) -> Formula:
    """Parse `source` and expand its right side to terms.

    `dot_columns` are the columns that "." stands for, or None if they are not yet known.

    Raises:
        InputError: If `source` is not a valid formula, or uses its outcome as a predictor.
    """
    tree = parse_expression(source)
    if not tree.is_call_to("~") or tree.args[0].is_call_to("~"):
        raise InputError(
            f"{source!r} is not a formula.", hint="Write one outcome, then ~, then terms: y ~ x."
        )
    response, right_side = tree.args
    response_columns = response.get_column_names()
    if not response_columns or response.text == ".":
        raise InputError(f"The left side of {source!r} names no column.")
    expander = _TermExpander(dot_columns)
    terms = sorted(expander.expand_node(right_side).values(), key=len)
    offsets = tuple(_get_offset_argument(term) for term in terms if _contains_offset(term))
    random_terms = _expand_random_terms(filter(_contains_random_effect, terms))
    terms = [t for t in terms if not (_contains_offset(t) or _contains_random_effect(t))]
    random_parts = [term for item in random_terms for term in (*item.terms, item.grouping)]
    if any(response in term for term in (*terms, *random_parts)):
        raise InputError(f"{response.text} is on both sides of {source!r}.")
    predictor_columns = {
        name
        for nodes in (*terms, *random_parts, offsets)
        for node in nodes
        for name in node.get_column_names()
    }
    if len(response_columns) == 1 and response_columns[0] in predictor_columns:
        raise InputError(
            f"{response_columns[0]} is on both sides of {source!r}, so the outcome would be its "
            "own predictor.",
            hint=f"For an earlier value, write lag({response.text}, 1).",
        )
    intercept: list[Term] = [()] if expander.has_intercept else []
    return Formula(
        response,
        (*intercept, *terms),
        offsets,
        expander.has_unresolved_dot,
        codes_logicals_as_factors=True,
        random_terms=random_terms,
    )


def _is_random_effect(node: Node) -> bool:
    """Return whether `node` is a bar in parentheses, or in a covariance structure's call."""
    is_wrapper = node.is_call_to("(", "us", "diag", *_UNSUPPORTED_COVARIANCES)
    return is_wrapper and len(node.args) == 1 and node.args[0].is_call_to("|", "||")


def _contains_random_effect(term: Term) -> bool:
    return any(map(_is_random_effect, term))


def _expand_random_terms(terms: Iterable[Term]) -> tuple[RandomTerm, ...]:
    """Return one `RandomTerm` per grouping factor of each bar, so two for (1 | a/b)."""
    random_terms = []
    for term in terms:
        if len(term) > 1:
            raise InputError(
                f"{format_term(term)}: a random effect cannot be in an interaction.",
                hint="Write a random slope inside the parentheses, as in (1 + x | g).",
            )
        (node,), expander = term, _TermExpander(None)
        if node.value in _UNSUPPORTED_COVARIANCES:
            raise InputError(
                f"{node.text}: the covariance structure {node.value}() is not supported.",
                hint="Write (x | g) for correlated effects, or (x || g) for uncorrelated ones.",
            )
        bar = node.args[0]
        slopes = sorted(expander.expand_node(bar.args[0]).values(), key=len)
        effects: tuple[Term, ...] = (*([()] if expander.has_intercept else []), *slopes)
        groupings = list(expander.expand_node(bar.args[1]).values())
        if not (effects and groupings) or expander.has_unresolved_dot:
            raise InputError(
                f"{node.text} must name its effects before the bar and a grouping after it.",
                hint="Write, for example, (1 | site) or (1 + x | site).",
            )
        if any(_contains_offset(t) or _contains_random_effect(t) for t in (*slopes, *groupings)):
            raise InputError(f"{node.text} cannot contain an offset or another random effect.")
        is_correlated = bar.value == "|" and node.value != "diag"
        random_terms += [RandomTerm(effects, grouping, is_correlated) for grouping in groupings]
    return tuple(dict.fromkeys(random_terms))


def _contains_offset(term: Term) -> bool:
    return any(variable.is_call_to("offset") for variable in term)


def _get_offset_argument(term: Term) -> Node:
    if len(term) > 1 or len(term[0].args) != 1 or term[0].keywords:
        raise InputError(
            f"{format_term(term)}: offset() takes one argument, and cannot be in an interaction."
        )
    return term[0].args[0]


def _collect_terms(terms: Iterable[Term]) -> _TermSet:
    """Remove duplicate terms, and duplicate variables within a term, keeping the first of each."""
    term_set: _TermSet = {}
    for term in terms:
        term_set.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        limits.check_size_limit(len(term_set), limits.DESIGN_COLUMNS, "terms in a formula")
    return term_set


def _cross_terms(left: _TermSet, right: _TermSet) -> list[Term]:
    """Return the interaction of each term in `left` with each term in `right`."""
    limits.check_size_limit(
        len(left) * len(right), 100 * limits.DESIGN_COLUMNS, "products in a formula"
    )
    return [left_term + right_term for left_term in left.values() for right_term in right.values()]


def _merge_terms(terms: _TermSet) -> _TermSet:
    """Return the single interaction of all the variables in `terms`."""
    return _collect_terms([sum(terms.values(), ())])


class _TermExpander:
    """Expands the right side of a formula, and records its intercept and any unresolved "."."""

    def __init__(self, dot_columns: tuple[str, ...] | None) -> None:
        self._dot_columns = dot_columns
        self.has_intercept = True
        self.has_unresolved_dot = False

    def expand_node(self, node: Node, is_added: bool = True) -> _TermSet:
        """Return the terms of `node`. Under subtraction, `is_added` is False: 0 and 1 then swap."""
        if node.kind not in ("name", "call"):
            if node.text not in ("0", "1"):
                raise InputError(
                    f"{node.text} is not a model term.",
                    hint="Put arithmetic inside I(), and column names between backticks.",
                )
            self.has_intercept = (node.text == "1") == is_added
            return {}
        if node.text == ".":
            self.has_unresolved_dot = self._dot_columns is None
            return _collect_terms((make_column_node(name),) for name in self._dot_columns or ())
        if _is_random_effect(node):
            return _collect_terms([(node,)])
        if node.is_call_to("(", "+", "-"):
            return self._expand_sum((node,) if node.is_call_to("-") else node.args, is_added)
        if node.is_call_to("^"):
            return self._expand_power(node)
        if node.is_call_to(":", "*", "/", "%in%"):
            return self._expand_product(node)
        if node.is_call_to("|", "||", "~"):
            raise InputError(
                f"{node.text!r} is not supported: {node.value} is not an operator on model terms.",
                hint="Put a random effect in parentheses, as in y ~ x + (1 | g).",
            )
        return _collect_terms([(node,)])

    def _expand_sum(self, operands: tuple[Node, ...], is_added: bool) -> _TermSet:
        terms: _TermSet = {}
        for operand in operands:
            if operand.is_call_to("-"):
                for key, term in self.expand_node(operand.args[0], not is_added).items():
                    if _contains_offset(term):
                        raise InputError(
                            f"An offset cannot be subtracted: R would add {format_term(term)}, "
                            "whatever its sign in the formula.",
                            hint="To subtract a variable z, write + offset(-z). To omit the "
                            "offset, delete it.",
                        )
                    terms.pop(key, None)
            else:
                for key, term in self.expand_node(operand, is_added).items():
                    terms.setdefault(key, term)
        return _collect_terms(terms.values())

    def _expand_product(self, node: Node) -> _TermSet:
        """Expand an interaction (:), a crossing (*) or a nesting (/ and %in%)."""
        left, right = (self.expand_node(operand) for operand in node.args)
        if not (left and right) and not self.has_unresolved_dot:
            raise InputError(
                f"{node.text} is not a model term.", hint=f"For arithmetic, write I({node.text})."
            )
        if node.value == "/":
            return _collect_terms([*left.values(), *_cross_terms(_merge_terms(left), right)])
        if node.value == "%in%":
            right = _merge_terms(right)
        marginal_terms = [*left.values(), *right.values()] if node.value == "*" else []
        return _collect_terms([*marginal_terms, *_cross_terms(left, right)])

    def _expand_power(self, node: Node) -> _TermSet:
        """Expand (a + b + c)^n to all the interactions of up to n of its terms."""
        base_terms, exponent = self.expand_node(node.args[0]), node.args[1].text
        is_valid_exponent = exponent.isdecimal() and len(exponent) < 4
        if (len(base_terms) < 2 and not self.has_unresolved_dot) or not is_valid_exponent:
            raise InputError(
                f"In a formula, ^ crosses terms, so {node.text} is not a power.",
                hint=f"Write I({node.text}), or use poly().",
            )
        terms = base_terms
        for _ in range(min(int(exponent), len(base_terms)) - 1):
            terms = _collect_terms([*terms.values(), *_cross_terms(terms, base_terms)])
        return terms
