"""Complete the terms that a user wrote to a `Layout`, by the defaults of a lavaan function.

One default differs: observed predictors are modelled too (`fixed.x = FALSE`), so that every
model of the same columns has a likelihood for the same data.
"""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from math import isnan, nan

import numpy as np

from whichmodel.base import limits
from whichmodel.base.errors import InputError
from whichmodel.families.factor.specification.labels import resolve_definitions, resolve_equalities
from whichmodel.families.factor.specification.layout import (
    COVARIANCE,
    INTERCEPT,
    LOADING,
    REGRESSION,
    Layout,
)
from whichmodel.families.factor.specification.syntax import Term, TermKey, parse_syntax

DEFAULTS = ("cfa", "sem", "growth", "lavaan")
"""The lavaan functions whose defaults can be used. Those of `cfa()` and `sem()` are the same."""
EQUALITY_CONSTRAINTS = (
    "loadings",
    "intercepts",
    "means",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
    "regressions",
)
INVARIANCE_LEVELS = {
    "configural": (),
    "metric": ("loadings",),
    "scalar": ("loadings", "intercepts"),
    "strict": ("loadings", "intercepts", "residuals"),
}
# A parameter's own label, such as "f=~x2", or "f=~x2.g2" in the second group.
_DEFAULT_LABEL_PATTERN = re.compile(r"(?P<term>.+~.+?)(?:\.g(?P<group>[1-9]\d{0,2}))?")
_KIND_BY_OPERATOR = {"=~": LOADING, "~": REGRESSION, "~1": INTERCEPT, "~~": COVARIANCE}


class Specification:
    """The written terms, and the role that they give to each variable.

    Attributes:
        terms: The written parameters.
        latent: The factors.
        observed: The other variables, with the indicators first.
        predictors: The observed variables that appear only to the right of "~", and
            `extra_predictors`.
        extra_predictors: Observed variables that the syntax lacks, and that predict nothing.
        definitions: The `:=` statements.
        equalities: The `==` statements.
    """

    def __init__(self, model: str, extra_predictors: tuple[str, ...] = ()) -> None:
        terms, statements = parse_syntax(model)
        labels = [label for term in terms for label in term.modifiers.labels if label]
        self.definitions = resolve_definitions(statements, dict.fromkeys(labels))
        self.equalities = resolve_equalities(statements, dict.fromkeys(labels))
        self.extra_predictors = extra_predictors
        self.latent = tuple(dict.fromkeys(term.left for term in terms if term.operator == "=~"))
        self.terms = tuple(term for term in terms if term.right or term.operator != "=~")
        loadings_first = sorted(self.terms, key=lambda term: term.operator != "=~")
        names = dict.fromkeys(
            name for term in loadings_first for name in (term.left, term.right) if name
        )
        names |= dict.fromkeys(extra_predictors)
        self.observed = tuple(name for name in names if name not in self.latent)
        if not self.observed:
            raise InputError("The model names no observed variable.")
        limits.check_size_limit(len(names), limits.FACTOR_VARIABLES, "variables")
        self._validate_terms()
        non_predictors = {term.left for term in self.terms}
        non_predictors |= {term.right for term in self.terms if term.operator != "~"}
        self.predictors = [name for name in self.observed if name not in non_predictors]

    def _validate_terms(self) -> None:
        loadings = {(term.right, term.left) for term in self.terms if term.operator == "=~"}
        for term in self.terms:
            if term.left == term.right and term.operator != "~~":
                raise InputError(f"Line {term.line}: {term} makes a variable its own cause.")
            if term.operator == "~" and (term.left, term.right) in loadings:
                raise InputError(f"Line {term.line}: {term} repeats {term.right} =~ {term.left}.")
            if term.left == term.right and any(value < 0 for value in term.modifiers.values):
                raise InputError(f"Line {term.line}: {term} fixes a variance below zero.")

    def complete_terms(
        self, free_means: bool, defaults: str = "cfa"
    ) -> Iterator[tuple[Term, float]]:
        """Yield every written or implicit term with its default value, which is NaN if free."""
        loadings = [term for term in self.terms if term.operator == "=~"]
        markers = {} if defaults == "lavaan" else {term.left: term for term in reversed(loadings)}
        for term in self.terms:
            yield term, 1.0 if markers.get(term.left) is term else nan
        written_keys = {term.key for term in self.terms}
        for term, value in self._generate_implicit_terms(loadings, free_means, defaults):
            if term.key not in written_keys:
                yield term, value

    def _generate_implicit_terms(
        self, loadings: list[Term], free_means: bool, defaults: str
    ) -> Iterator[tuple[Term, float]]:
        indicator_counts = Counter(term.left for term in loadings)
        factor_counts = Counter(term.right for term in loadings)
        single_indicators = {
            term.right
            for term in loadings
            if indicator_counts[term.left] == 1 and factor_counts[term.right] == 1
        }
        for name in (*self.observed, *self.latent):
            is_free = name not in single_indicators
            if defaults == "lavaan":
                is_free = name in self.predictors
            yield Term(name, "~~", name, 0), nan if is_free else 0.0
        excluded = (set(self.latent) - indicator_counts.keys()).union(factor_counts)
        covarying_sets = [] if defaults == "lavaan" else self._list_covarying_sets(excluded)
        for names in (*covarying_sets, self.predictors):
            for left, right in combinations(names, 2):
                yield Term(left, "~~", right, 0), nan
        for left in self.extra_predictors:
            for right in self._list_exogenous_regressors():
                if right not in self.predictors:
                    yield Term(left, "~~", right, 0), nan
        free_mean_names = self._list_free_means(free_means, defaults)
        for name in (*self.observed, *self.latent):
            yield Term(name, "~1", "", 0), nan if name in free_mean_names else 0.0

    def _list_free_means(self, free_means: bool, defaults: str) -> Collection[str]:
        """Return the variables whose intercepts are free unless the syntax fixes them.

        A model with a mean structure, such as a growth model, says nothing about the means of its
        exogenous regressors. One that writes no intercept and has no `free_means` describes
        centred data.
        """
        has_intercepts = any(term.operator == "~1" for term in self.terms)
        exogenous = [*self._list_exogenous_regressors(), *self.extra_predictors]
        if defaults == "growth":
            return (*self.latent, *exogenous)
        if free_means and not (defaults == "lavaan" and has_intercepts):
            return self.observed
        return exogenous if has_intercepts else ()

    def _list_exogenous_regressors(self) -> list[str]:
        """Return the observed variables at which a regression starts and no path ends."""
        regressors = {term.right for term in self.terms if term.operator == "~"}
        regressors -= {term.left for term in self.terms if term.operator == "~"}
        regressors -= {term.right for term in self.terms if term.operator == "=~"}
        return [name for name in self.observed if name in regressors]

    def _list_covarying_sets(self, excluded: Collection[str]) -> list[list[str]]:
        """Return the exogenous factors, and the outcomes that predict nothing.

        `excluded` holds the indicators, and the phantom factors, which have none.
        """
        outcomes = {term.left for term in self.terms if term.operator == "~"}
        regressors = {term.right for term in self.terms if term.operator == "~"}
        names = [name for name in (*self.latent, *self.observed) if name not in excluded]
        return [
            [name for name in names if name in self.latent and name not in outcomes],
            [name for name in names if name in outcomes - regressors],
        ]

    def get_constraint_name(self, term: Term) -> str:
        """Return the entry of `EQUALITY_CONSTRAINTS` that covers `term`, or "" if none does."""
        if term.left in self.predictors:
            return ""
        is_latent = term.left in self.latent
        if term.operator == "~1":
            return "means" if is_latent else "intercepts"
        if term.operator != "~~":
            return "loadings" if term.operator == "=~" else "regressions"
        if term.left == term.right:
            return "lv.variances" if is_latent else "residuals"
        has_factor = is_latent or term.right in self.latent
        return "lv.covariances" if has_factor else "residual.covariances"


@lru_cache(maxsize=256)
def parse_specification(model: str, extra_predictors: tuple[str, ...] = ()) -> Specification:
    return Specification(model, extra_predictors)


@lru_cache(maxsize=256)
def build_confirmatory_layout(
    model: str,
    n_groups: int,
    group_equal: tuple[str, ...],
    group_partial: tuple[str, ...],
    free_means: bool,
    orthogonal: bool,
    defaults: str = "cfa",
    extra_predictors: tuple[str, ...] = (),
) -> Layout:
    """Build the layout of `model`. The groups share `group_equal`, except for `group_partial`."""
    specification = parse_specification(model, extra_predictors)
    terms = list(specification.complete_terms(free_means, defaults))
    frees_by_key = _parse_exemptions(group_partial, [term for term, _ in terms])
    frees_factor_means = free_means and "intercepts" in group_equal and "means" not in group_equal
    cells: list[tuple[int, Term]] = []
    values = []
    equality_keys: list[Hashable] = []
    label_cells: dict[str, int] = {}
    for group in range(n_groups):
        for term, default in terms:
            constraint, is_implicit = specification.get_constraint_name(term), term.line == 0
            is_constrained = constraint in group_equal
            if group and frees_factor_means and constraint == "means" and is_implicit:
                default = nan
            # Equal loadings carry the first group's scale, so an exempt marker is free elsewhere.
            if group and is_constrained and constraint == "loadings":
                default = nan
            is_factor_pair = (
                term.left in specification.latent and term.right in specification.latent
            )
            if orthogonal and constraint == "lv.covariances" and is_factor_pair and is_implicit:
                default = 0.0
            is_shared = is_constrained and term.key not in frees_by_key
            label = _select_group_modifier(term.modifiers.labels, term, group, n_groups)
            value = _select_value(term, default, group, n_groups)
            if group and frees_by_key.get(term.key):
                value = nan
            if label:
                label_cells.setdefault(label, len(cells))
                value = _apply_equality(
                    term, value, specification.equalities.fixed_values.get(label)
                )
                label = specification.equalities.representatives[label]
            cells.append((group, term))
            values.append(value)
            equality_keys.append(
                _parse_label(label, term) if label else (term.key, 0 if is_shared else group)
            )
    _validate_default_labels(cells, equality_keys)
    return replace(
        _assemble_layout(specification, n_groups, cells, values, equality_keys),
        predictors=tuple(specification.predictors),
        label_cells=label_cells,
        definitions=specification.definitions,
    )


def _apply_equality(term: Term, value: float, equal_value: float | None) -> float:
    """Return the number that `==` gives the label of `term`, or `value` if it gives none."""
    if equal_value is None:
        return value
    if not isnan(value) and value != equal_value:
        raise InputError(
            f"Line {term.line}: {term} is fixed at {value:g}, but == sets it to {equal_value:g}.",
            hint="Free it with NA*, or remove the equality.",
        )
    return equal_value


def build_population_layout(model: str) -> Layout:
    """Build a layout in which every cell is fixed.

    As in lavaan's `simulateData`, variances default to 1 and the other implicit terms to 0.
    """
    specification = parse_specification(model)
    terms = list(specification.complete_terms(free_means=False))
    values = []
    for term, default in terms:
        value = _select_value(term, default, 0, 1)
        if isnan(value) and term.modifiers.starts:
            value = term.modifiers.starts[0]
        if isnan(value) and term.line and term.left != term.right:
            raise InputError(
                f"Line {term.line}: {term} has no value, and a population needs them all.",
                hint="Write each one, as in f =~ 0.7*x1 + 0.6*x2.",
            )
        values.append(float(term.left == term.right) if isnan(value) else value)
    cells = [(0, term) for term, _ in terms]
    return _assemble_layout(specification, 1, cells, values, range(len(terms)))


def _select_value(term: Term, default: float, group: int, n_groups: int) -> float:
    """Return the fixed value of `term` in `group`, or NaN if it is free.

    As in lavaan, a starting value replaces the value of a fixed parameter, such as a marker's 1.
    """
    written = _select_group_modifier(term.modifiers.values, term, group, n_groups)
    start = _select_group_modifier(term.modifiers.starts, term, group, n_groups)
    value = default if written is None else written
    return value if start is None or isnan(start) or isnan(value) else start


def _parse_label(label: str, term: Term) -> Hashable:
    """Return `label`, or the (term key, group index) that it names if it is a default label."""
    if (match := _DEFAULT_LABEL_PATTERN.fullmatch(label)) is None:
        return label
    try:
        (target,), _ = parse_syntax(match["term"])
    except (InputError, ValueError) as error:
        message = f"Line {term.line}: the label {label!r} of {term} must name one parameter."
        raise InputError(message, hint='Write it as in "f=~x2".') from error
    return target.key, int(match["group"] or 1) - 1


def _validate_default_labels(cells: list[tuple[int, Term]], keys: list[Hashable]) -> None:
    """Reject a default label that no parameter has, and that would therefore constrain nothing."""
    own_keys = {key for (_, term), key in zip(cells, keys, strict=True) if _is_own_label(key, term)}
    for (_, term), key in zip(cells, keys, strict=True):
        if isinstance(key, tuple) and key not in own_keys:
            raise InputError(
                f"Line {term.line}: the label of {term} names a parameter that the model does not "
                "have, or that has another label.",
                hint="Give equal parameters one label, as in a*x2 + a*x3.",
            )


def _is_own_label(key: Hashable, term: Term) -> bool:
    return isinstance(key, tuple) and key[0] == term.key


def _parse_exemptions(group_partial: tuple[str, ...], terms: list[Term]) -> dict[TermKey, bool]:
    """Map each exempt parameter to whether `NA*` also frees a written value in later groups."""
    model_keys = {term.key for term in terms}
    exempt_terms = [term for text in group_partial for term in parse_syntax(text)[0]]
    for term in exempt_terms:
        values, labels, starts = term.modifiers
        if labels or starts or not all(map(isnan, values)):
            raise InputError(
                f"group_partial gives {term} a modifier.", hint="Write the modifier in the model."
            )
        if term.key not in model_keys:
            raise InputError(f"group_partial names {term}, which the model does not have.")
    return {term.key: bool(term.modifiers.values) for term in exempt_terms}


def _select_group_modifier[Modifier](
    modifiers: Sequence[Modifier], term: Term, group: int, n_groups: int
) -> Modifier | None:
    if len(modifiers) not in (0, 1, n_groups):
        raise InputError(
            f"Line {term.line}: {term} has modifiers for {len(modifiers)} groups, "
            f"but there {'is 1' if n_groups == 1 else f'are {n_groups}'}."
        )
    return modifiers[group % len(modifiers)] if modifiers else None


def _assemble_layout(
    specification: Specification,
    n_groups: int,
    cells: list[tuple[int, Term]],
    values: list[float],
    equality_keys: Sequence[Hashable],
) -> Layout:
    """Give cells with the same equality key one parameter, or fix them all if one is fixed."""
    fixed_by_key: dict[Hashable, float] = {}
    for (_, term), key, value in zip(cells, equality_keys, values, strict=True):
        if not isnan(value) and fixed_by_key.setdefault(key, value) != value:
            raise InputError(
                f"Line {term.line}: {term} is held equal to another fixed value.",
                hint="Remove its label, or exempt it from group_equal with group_partial.",
            )
    free_keys = dict.fromkeys(key for key in equality_keys if key not in fixed_by_key)
    parameter_by_key = {key: index for index, key in enumerate(free_keys)}
    observed, latent = specification.observed, specification.latent
    index_by_name = {name: index for index, name in enumerate((*observed, "", *latent))}
    records = []
    for group, term in cells:
        row, col = (term.right, term.left) if term.operator == "=~" else (term.left, term.right)
        kind = _KIND_BY_OPERATOR[term.operator]
        records.append((group, kind, index_by_name[row], index_by_name[col]))
    groups, kinds, rows, cols = np.array(records).T.copy()
    parameters = np.array([parameter_by_key.get(key, -1) for key in equality_keys])
    fixed_values = np.array([fixed_by_key.get(key, 0.0) for key in equality_keys])
    return Layout(observed, latent, n_groups, groups, kinds, rows, cols, parameters, fixed_values)
