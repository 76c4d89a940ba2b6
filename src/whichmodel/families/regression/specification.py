"""The options of a regression, their validation, and the data columns that they require."""

from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Self, TypedDict

from whichmodel.base.errors import InputError
from whichmodel.core.model import Candidate, GridIndex, Needs
from whichmodel.core.priors import DEFAULT_DRAWS, Prior, format_prior_settings
from whichmodel.core.table.dataset import Dataset, find_matching_names, resolve_column_name
from whichmodel.core.table.moments import Moments
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.registry import DEFAULT_FAMILY, compose_distribution
from whichmodel.families.regression.auxiliary import (
    AUXILIARY_OPTIONS,
    expand_auxiliary_dot,
    parse_auxiliary_formula,
)
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.prior import validate_prior
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.evaluation import UserFunctions
from whichmodel.formulas.expansion import Design
from whichmodel.formulas.functions.registry import validate_calls
from whichmodel.formulas.missing_values import (
    accepts_missing_columns,
    find_missing_rows,
    has_own_missing_rows,
    iterate_row_expressions,
)
from whichmodel.formulas.names import resolve_constants, validate_names
from whichmodel.formulas.syntax import Node, make_column_node, parse_expression
from whichmodel.formulas.terms import Formula, format_term, parse_formula


class RegressionOptions(TypedDict, total=False):
    """The arguments of `Regression` that models with different formulas can share."""

    family: str
    link: str | None
    weights: str | None
    offset: str | None
    prior: Prior | None
    draws: int
    zero_inflation: str | None
    hurdle: str | None
    dispersion: str | None
    functions: UserFunctions


@dataclass(frozen=True)
class RegressionSpecification(Candidate):
    """The part of `Regression` that a fit refers to. `Regression` documents the fields."""

    formula: str
    family: str = DEFAULT_FAMILY
    link: str | None = None
    weights: str | None = None
    offset: str | None = None
    prior: Prior | None = field(default=None, hash=False)
    draws: int = DEFAULT_DRAWS
    zero_inflation: str | None = None
    hurdle: str | None = None
    dispersion: str | None = None
    _: KW_ONLY
    functions: UserFunctions = field(default_factory=dict, hash=False, repr=False)
    grid_index: GridIndex | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        for option in ("formula", "family", "link", "weights", "offset", *AUXILIARY_OPTIONS):
            value = getattr(self, option)
            if not isinstance(value, str) and (
                value is not None or option in ("formula", "family")
            ):
                expected = "the name of a column" if option in ("weights", "offset") else "text"
                raise InputError(f"{option} must be {expected}, not {type(value).__name__}.")
        distribution = self.distribution
        for node in (
            self.parsed_formula.response,
            *self.parsed_formula.variables,
            *self.parsed_formula.offsets,
            *self.parsed_formula.random_variables,
            *self.auxiliary_variables,
        ):
            validate_calls(node, self.functions)
        validate_prior(distribution, self.prior, self.draws)
        if self.parsed_formula.random_terms and (self.prior or self.draws != DEFAULT_DRAWS):
            raise InputError(
                "A model with random effects has no posterior, so it takes no prior or draws."
            )
        if distribution.is_ordered and not self.parsed_formula.has_intercept:
            raise InputError(
                f"The thresholds of the {self.family} family are its intercepts, so the formula "
                "cannot remove the intercept."
            )
        if distribution.parameters[0].option == "formula" and self.offset_nodes:
            raise InputError(f"An offset is not supported with the {self.family} family.")

    @cached_property
    def auxiliary_formulas(self) -> dict[str, Formula]:
        """The parsed formula of each of `zero_inflation`, `hurdle` and `dispersion` that is set."""
        return {
            option: parse_auxiliary_formula(option, text, self.parsed_formula.response)
            for option in AUXILIARY_OPTIONS
            if (text := getattr(self, option)) is not None
        }

    @property
    def auxiliary_variables(self) -> list[Node]:
        return [node for formula in self.auxiliary_formulas.values() for node in formula.variables]

    def build_auxiliary_designs(self, encoder: Encoder) -> dict[str, Design]:
        """Return the design of each of `auxiliary_formulas`, but for a constant dispersion."""
        return {
            option: encoder.build_design(formula)
            for option, formula in self.auxiliary_formulas.items()
            if formula.variables or option != "dispersion"
        }

    @cached_property
    def parsed_formula(self) -> Formula:
        """The parsed formula."""
        return parse_formula(self.formula)

    @cached_property
    def distribution(self) -> Distribution:
        """The response distribution, with its link, zero model and censoring.

        It is resolved on construction and pickled with the model, so that a worker process does
        not need the registry entry.
        """
        formulas = self.auxiliary_formulas
        return compose_distribution(
            self.family,
            self.link,
            formulas,
            has_varying_dispersion="dispersion" in formulas
            and formulas["dispersion"].terms != ((),),
            is_censored=self.parsed_formula.response.is_call_to("Surv"),
        )

    @property
    def name(self) -> str:
        options = [self.family] if self.family != DEFAULT_FAMILY else []
        if self.link and len(self.distribution.parameters[0].links) > 1:
            options.append(self.link)
        for option in ("weights", "offset"):
            if column_name := getattr(self, option):
                options.append(f"{option}={column_name}")
        for option in self.auxiliary_formulas:
            terms = " ".join(getattr(self, option).split()).removeprefix("~").strip()
            options.append(f"{option} ~ {terms}")
        options += format_prior_settings(self.prior)
        formula = " ".join(self.formula.split())
        return f"{formula} [{', '.join(options)}]" if options else formula

    @cached_property
    def needs(self) -> Needs:
        formula = self.parsed_formula
        nodes = (
            formula.response,
            *formula.variables,
            *self.offset_nodes,
            *formula.random_variables,
            *self.auxiliary_variables,
        )
        expressions = [item for node in nodes for item in iterate_row_expressions(node)]
        evaluated = [node for node in expressions if has_own_missing_rows(node, self.functions)]
        tolerant = [node for node in evaluated if accepts_missing_columns(node)]
        optional = _collect_columns(tolerant)
        required = _collect_columns(node for node in expressions if node not in tolerant)
        # The outcome's columns are always complete, because the comparability check reads them.
        required += formula.response.get_column_names()
        columns = formula.columns + (() if self.offset is None else (self.offset,))
        columns += tuple(
            name for name in _collect_columns(self.auxiliary_variables) if name not in columns
        )
        complete = tuple(name for name in columns if name in required or name not in optional)
        # cbind supplies the trials itself, so its weights can only count identical rows.
        is_frequency = self.distribution.weight_type == "frequency" or formula.response.is_call_to(
            "cbind"
        )
        return Needs(
            complete,
            weights=None if is_frequency else self.weights,
            frequency=self.weights if is_frequency else None,
            optional=tuple(name for name in optional if name not in complete),
            find_missing=partial(find_missing_rows, evaluated) if evaluated else None,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the model uses, starting with the outcome's."""
        return self.needs.columns

    @property
    def offset_nodes(self) -> tuple[Node, ...]:
        """The offsets in the formula, followed by the `offset` column."""
        return self.parsed_formula.offsets + (
            () if self.offset is None else (make_column_node(self.offset),)
        )

    @property
    def options(self) -> RegressionOptions:
        """The arguments that define a model of the same kind with another formula."""
        return RegressionOptions(
            family=self.family,
            link=self.link,
            weights=self.weights,
            offset=self.offset,
            prior=self.prior,
            draws=self.draws,
            zero_inflation=self.zero_inflation,
            hurdle=self.hurdle,
            dispersion=self.dispersion,
            functions=self.functions,
        )

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Self:
        model, names = self, data.names
        if isinstance(data, Dataset):
            names += tuple(
                name for name in data.labels.names if isinstance(name, str) and name not in names
            )
        is_plain = "-" not in self.formula and "pi" not in names
        if not (is_plain and set(self.parsed_formula.columns) <= set(names)):
            if (formula := resolve_constants(self.formula, names)) != self.formula:
                model = replace(self, formula=formula)
            validate_names(formula, names, model.parsed_formula.columns)
        if model.parsed_formula.has_unresolved_dot:
            model = model._expand_dot(data, reserved)
        return model._expand_auxiliary_dots() if model.auxiliary_formulas else model

    def _expand_auxiliary_dots(self) -> Self:
        """Replace "." in a one-sided formula by the terms of the main formula, as glmmTMB does."""
        terms = [format_term(term) for term in self.parsed_formula.terms if term]
        zero_inflation, hurdle, dispersion = (
            expand_auxiliary_dot(getattr(self, option), terms) for option in AUXILIARY_OPTIONS
        )
        if (zero_inflation, hurdle, dispersion) == (
            self.zero_inflation,
            self.hurdle,
            self.dispersion,
        ):
            return self
        return replace(self, zero_inflation=zero_inflation, hurdle=hurdle, dispersion=dispersion)

    def _expand_dot(self, data: Dataset | Moments, reserved: Collection[str]) -> Self:
        offset_names = [name for node in self.offset_nodes for name in node.get_column_names()]
        used_names = [
            *self.parsed_formula.response.get_column_names(),
            *offset_names,
            *_collect_columns(
                node for term in self.parsed_formula.random_terms for node in term.grouping
            ),
            *filter(None, [self.weights]),
        ]
        excluded = {resolve_column_name(name, data.names) for name in (*used_names, *reserved)}
        # Use the formula's spelling, so that "- ID" removes a column headed "id".
        spellings = {
            resolve_column_name(name, data.names): name
            for name in parse_expression(self.formula).get_column_names()
            if find_matching_names(name, data.names)
        }
        predictors = tuple(spellings.get(name, name) for name in data.names if name not in excluded)
        return replace(self, formula=str(parse_formula(self.formula, predictors)))

    def read_outcome(self, encoder: Encoder) -> Outcome:
        """Evaluate and validate the outcome on the training rows of `encoder`."""
        return Outcome(
            self.parsed_formula.response,
            self.distribution,
            self.needs.weights,
            self.offset_nodes,
            encoder.evaluator,
        )


def _collect_columns(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.get_column_names()))
