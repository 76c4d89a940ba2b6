"""Expansion of model terms to design columns, given the coding of each variable.

A design column is identified by what it computes, not by the formula that contains it. Models that
share a column therefore share its values, and a nested model's columns are a subset of the larger
model's.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Literal, NamedTuple

from whichmodel.base import limits
from whichmodel.formulas.functions.registry import depends_on_other_rows
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula, Term, format_term

type CodingKind = Literal["power", "orthogonal", "level", "contrast", "spline", "smooth"]
"""A raw power, an orthogonal polynomial, the indicator of a level, that indicator less the first
level's, a function of bs() or ns(), or one of s(), whose number 0 is the straight line."""


class ColumnFactor(NamedTuple):
    """One multiplicative factor of a design column."""

    kind: CodingKind
    source: str
    """The text of the expression that is coded."""
    number: int
    """The exponent, degree, level code or basis function index, according to `kind`."""


type DesignColumn = tuple[ColumnFactor, ...]
"""The sorted factors whose product is the column. The intercept has none."""


class Coding(NamedTuple):
    """The factors that code one variable: one for each of `numbers`."""

    kind: CodingKind
    source: str
    numbers: range
    suffixes: range | tuple[str, ...]
    """What each factor appends to the variable's text, to form a coefficient name."""
    is_ordered: bool = False
    """Whether the variable is an ordered factor."""
    products: tuple[DesignColumn, ...] = ()
    """For a basis of several sources, the factors of each column, in place of `numbers`."""


@dataclass(frozen=True, eq=False)
class Design:
    """The design columns of one model. Each tuple has one entry per column."""

    raw_columns: tuple[DesignColumn, ...]
    """The columns as the formula specifies them. Coefficients refer to these."""
    columns: tuple[DesignColumn, ...]
    """Columns with the same span, in which orthogonal polynomials replace raw powers."""
    names: tuple[str, ...]
    """The coefficient names."""
    terms: tuple[Term, ...]
    """The term that each column belongs to."""
    is_data_dependent: bool
    """Whether the span depends on the training rows, so that each fold must be encoded again."""


@lru_cache(maxsize=256)  # A study requests the same designs in every replicate.
def expand_formula(
    formula: Formula, codings: tuple[Coding, ...], n_rows: int, user_function_names: tuple[str, ...]
) -> Design:
    """Return the design of `formula`, given one coding for each of `formula.variables`.

    Raises:
        InputError: If a design matrix with `n_rows` rows would exceed the size limits.
    """
    coding_by_variable = dict(zip(formula.variables, codings, strict=True))
    columns: list[DesignColumn] = []
    coefficient_names: list[str] = []
    column_terms: list[Term] = []
    earlier_terms_by_variable: dict[Node, list[set[Node]]] = {}
    sparse_widths: list[int] = []
    spans_constant = formula.has_intercept
    for term in formula.terms:
        factors_by_variable = []
        for variable in term:
            coding = coding_by_variable[variable]
            products = coding.products or [
                (ColumnFactor(coding.kind, coding.source, number),) for number in coding.numbers
            ]
            labelled_factors = [
                (factors, f"{variable.text}{suffix}")
                for factors, suffix in zip(products, coding.suffixes, strict=True)
            ]
            if coding.kind == "level":
                # R's rule: drop the first level if an earlier term contains the margin, which is
                # this term without the variable.
                if margin := set(term) - {variable}:
                    earlier_terms = earlier_terms_by_variable.get(next(iter(margin)), [])
                    has_contrasts = any(margin <= earlier_term for earlier_term in earlier_terms)
                    is_margin_absent = has_contrasts and margin not in earlier_terms
                else:
                    has_contrasts, is_margin_absent = True, False
                # Without an intercept, the first factor keeps every level. R does so even if its
                # margin is a term, where that only adds an aliased column.
                if not spans_constant and (not margin or is_margin_absent):
                    has_contrasts = False
                spans_constant = True
                if has_contrasts and is_margin_absent and coding.is_ordered:
                    labelled_factors = _build_sum_contrasts(variable, coding)
                elif has_contrasts:
                    labelled_factors = labelled_factors[1:]
            factors_by_variable.append(labelled_factors)
        width = prod(map(len, factors_by_variable))
        # Levels with fewer than two rows each are more likely an ID than a category.
        if limits.MIN_SPARSE_COLUMNS <= width <= n_rows / 2 and all(
            coding_by_variable[variable].kind == "level" for variable in term
        ):
            sparse_widths.append(width)
        _check_design_size(len(columns) + width, sparse_widths, n_rows, term)
        # The order is reversed so that the first variable varies fastest, as in R.
        for combination in product(*factors_by_variable[::-1]):
            columns.append(
                tuple(sorted(factor for factors, _ in combination for factor in factors))
            )
            name = ":".join(label for _, label in combination[::-1])
            coefficient_names.append(name or "(Intercept)")
            column_terms.append(term)
        for variable in term:
            earlier_terms_by_variable.setdefault(variable, []).append(set(term))
    return Design(
        tuple(columns),
        _orthogonalise_powers(columns),
        tuple(coefficient_names),
        tuple(column_terms),
        _has_data_dependent_span(formula, user_function_names),
    )


def _build_sum_contrasts(variable: Node, coding: Coding) -> list[tuple[DesignColumn, str]]:
    """Return labelled contrasts with the span of R's polynomial ones for an ordered factor.

    That span differs from the one of treatment contrasts only if the term's margin is absent.
    """
    return [
        (
            (ColumnFactor("contrast", coding.source, number),),
            f"{variable.text}{coding.suffixes[number]}-{coding.suffixes[0]}",
        )
        for number in coding.numbers[1:]
    ]


def _check_design_size(n_columns: int, sparse_widths: list[int], n_rows: int, term: Term) -> None:
    """Check `n_columns` columns, which include categorical terms of `sparse_widths` columns."""
    if n_columns > min(limits.DESIGN_COLUMNS, limits.DESIGN_CELLS / n_rows):
        hint = f"The term {format_term(term)} passes the limit. Is it an ID, or free text?"
        limits.check_design_size(n_columns - sum(sparse_widths), n_rows, hint)
        limits.check_size_limit(
            sum(sparse_widths) - max(sparse_widths, default=0),
            limits.CROSSED_COLUMNS,
            "levels beside those of the largest category",
            f"The term {format_term(term)} passes the limit.",
        )


def _has_data_dependent_span(formula: Formula, user_function_names: Collection[str]) -> bool:
    """Return whether the column space or an offset of `formula` depends on the training rows."""
    for term in formula.terms:
        for variable in term:
            if variable.kind == "name":
                continue
            expressions: tuple[Node, ...] = (variable,)
            if variable.is_call_to("poly", "polym", "scale"):
                # These shift and rescale their arguments. The span is unaffected if the formula
                # also has the term without this variable.
                margin = set(term) - {variable}
                if not any(set(other_term) == margin for other_term in formula.terms):
                    return True
                expressions = variable.children
            if variable.is_call_to("bs", "ns", "s") or any(
                depends_on_other_rows(expression, user_function_names) for expression in expressions
            ):
                return True
    return any(depends_on_other_rows(offset, user_function_names) for offset in formula.offsets)


def _orthogonalise_powers(columns: list[DesignColumn]) -> tuple[DesignColumn, ...]:
    """Replace x^d by the orthogonal polynomial of degree d wherever all lower powers are present.

    The span is unchanged, and the conditioning no longer depends on the origin of x.
    """
    all_columns = set(columns)
    return tuple(_orthogonalise_column(column, all_columns) for column in columns)


def _orthogonalise_column(column: DesignColumn, all_columns: Set[DesignColumn]) -> DesignColumn:
    if len(column) < 2:
        return (_orthogonalise_factor(column, 0, all_columns),) if column else column
    # Shifting two factors at once introduces every product of their lower powers.
    exponent_ranges = [
        range(factor.number + 1) if factor.kind == "power" else [None] for factor in column
    ]
    for exponents in product(*exponent_ranges):
        lower_factors = (
            factor if exponent is None else factor._replace(number=exponent)
            for factor, exponent in zip(column, exponents, strict=True)
            if exponent != 0
        )
        if tuple(sorted(lower_factors)) not in all_columns:
            return column
    return tuple(
        sorted(_orthogonalise_factor(column, index, all_columns) for index in range(len(column)))
    )


def _orthogonalise_factor(
    column: DesignColumn, index: int, all_columns: Set[DesignColumn]
) -> ColumnFactor:
    factor, other_factors = column[index], column[:index] + column[index + 1 :]
    if factor.kind != "power" or other_factors not in all_columns:
        return factor
    for exponent in range(1, factor.number):
        if tuple(sorted((*other_factors, factor._replace(number=exponent)))) not in all_columns:
            return factor
    return factor._replace(kind="orthogonal")
