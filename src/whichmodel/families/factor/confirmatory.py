"""`CFA`: a mean and covariance structure written in lavaan's syntax."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list, suggest_choice
from whichmodel.base.validation import validate_choice
from whichmodel.core.model import Candidate, Needs
from whichmodel.core.priors import DEFAULT_DRAWS, Prior
from whichmodel.core.table.aggregates import reject_aggregates
from whichmodel.core.table.dataset import Dataset, normalise_name, resolve_column_name
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor.candidate import FactorCandidate
from whichmodel.families.factor.data.observations import Grouping, Observations
from whichmodel.families.factor.distribution import FactorDistribution
from whichmodel.families.factor.estimation.estimate import FactorEstimate, Solution
from whichmodel.families.factor.estimation.likelihood import MAX_PARAMETERS
from whichmodel.families.factor.estimation.search import solve_confirmatory
from whichmodel.families.factor.inference.diagnostics import collect_confirmatory_diagnostics
from whichmodel.families.factor.model import LikelihoodChoice
from whichmodel.families.factor.posterior.sampling import ConfirmatoryPosterior
from whichmodel.families.factor.specification.defaults import (
    DEFAULTS,
    EQUALITY_CONSTRAINTS,
    INVARIANCE_LEVELS,
    build_confirmatory_layout,
    build_population_layout,
    parse_specification,
)
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.families.factor.specification.structure import Structure
from whichmodel.numerics.linear_algebra import invert_with_log_determinant

_MAX_GROUPS = 500
_CONSTRAINT_NAMES = ("thresholds", *EQUALITY_CONSTRAINTS)


@dataclass(frozen=True)
class CFA(FactorCandidate):
    """A confirmatory factor or structural equation model, in lavaan's syntax.

    The likelihood is joint over every observed variable, predictors included, and is normal unless
    they are `ordered`. Rows with missing values are kept, and variances are bounded at zero.

    Args:
        model: lavaan syntax, such as "f =~ x1 + x2 + x3".
        group: A column that splits the rows into groups, each of which is given the model.
        group_equal: The parameters that the groups share: any of "loadings", "intercepts",
            "means", "residuals", "residual.covariances", "lv.variances", "lv.covariances" and
            "regressions", or a level of invariance: "configural", "metric", "scalar" or "strict".
            Ordered items also have "thresholds", which any equal parameter of an item implies.
        mean: "free", or "zero" to fix at 0 every intercept that the syntax does not free. If
            the syntax has an intercept, as a growth model does, predictors keep free means.
        group_partial: Parameters that are exempt from `group_equal`, such as "x3 ~ 1". With
            `NA*`, as in "f ~~ NA*f", a written value holds in the first group only.
        prior: Settings of the posterior's prior: the standard deviations "loadings" (1),
            "regressions" (2.5) and "means" (10), the degrees of freedom "variances" (1), and the
            Beta shape "correlations" (2).
        draws: The number of draws in each of the posterior's four chains.
        orthogonal: If true, factors covary only where the syntax says so, as in a bifactor model.
        ordered: If true, the variables are ordered categories in a graded response model, and if
            false they are normal. By default they are ordered if all are ratings with four
            categories or fewer, or with enough skew to create spurious factors.
        link: "probit" or "logit", for ordered categories. "logit" implies `ordered=True`.
        defaults: The lavaan function that the syntax was written for. "cfa" and "sem" free the
            observed intercepts. "growth" fixes those at 0 and frees the factors' means. "lavaan"
            fixes no marker, and adds no variance or covariance except those of the predictors.
        extra_predictors: Observed predictors of rival models, which this model describes as
            having no effect. `compare` sets it.
        likelihood_choice: The outcome of `ordered`, which `compare` sets for all its models.

    Raises:
        InputError: `model` has a syntax error or an unsupported operator, an option is invalid,
            or `group_equal` or `group_partial` is given without `group`.
    """

    model_file_key: ClassVar[str | None] = "model"
    posterior_type = ConfirmatoryPosterior

    model: str
    group: str | None = None
    group_equal: str | Sequence[str] = ()
    mean: str = "free"
    group_partial: str | Sequence[str] = ()
    prior: Prior | None = field(default=None, hash=False)
    draws: int = DEFAULT_DRAWS
    orthogonal: bool = False
    ordered: bool | None = None
    link: str = "probit"
    defaults: str = "cfa"
    extra_predictors: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    likelihood_choice: LikelihoodChoice | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )

    def __post_init__(self) -> None:
        if not isinstance(self.model, str):
            raise InputError(f"model must be lavaan syntax, not {type(self.model).__name__}.")
        if not isinstance(self.group, str | None):
            raise InputError(
                f"group must be the name of a column, not {type(self.group).__name__}."
            )
        if not isinstance(self.orthogonal, bool):
            raise InputError(f"orthogonal must be true or false, not {self.orthogonal!r}.")
        validate_choice(self.defaults, DEFAULTS, "defaults")
        object.__setattr__(self, "group_equal", _parse_group_equal(self.group_equal))
        group_partial = _parse_string_list(self.group_partial, "group_partial")
        object.__setattr__(self, "group_partial", group_partial)
        self._validate_options()
        if self.group is None and (self.group_equal or self.group_partial):
            option = "group_equal" if self.group_equal else "group_partial"
            raise InputError(
                f"{option} needs groups, but group is None.", "Name their column as group."
            )
        if self.group in self.variables:
            raise InputError(f"{self.group!r} cannot be both the group and a modelled variable.")

    @property
    def name(self) -> str:
        lines = (" ".join(line.split("#")[0].split()) for line in self.model.splitlines())
        syntax = "; ".join(filter(None, lines)).replace("+; ", "+ ").replace("; +", " +")
        options = [f"by {self.group}"] if self.group else []
        options += [f"equal {format_list(self.group_equal)}"] if self.group_equal else []
        options += [f"except {format_list(self.group_partial)}"] if self.group_partial else []
        options += ["orthogonal"] if self.orthogonal else []
        options += [f"{self.defaults} defaults"] if self.defaults != "cfa" else []
        options += self._format_options()
        return f"{syntax} [{', '.join(options)}]" if options else syntax

    @property
    def variables(self) -> tuple[str, ...]:
        return parse_specification(self.model, self.extra_predictors).observed

    @property
    def needs(self) -> Needs:
        return Needs(() if self.group is None else (self.group,), self.variables)

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Self:
        spellings: dict[str, str] = {}
        for name in self.variables:
            first_spelling = spellings.setdefault(resolve_column_name(name, data.names), name)
            if first_spelling != name:
                raise InputError(
                    f"The model spells one column both {first_spelling!r} and {name!r}."
                )
        if isinstance(data, Dataset):
            reject_aggregates(data, self.variables)
        return self

    def reconcile_with(self, rivals: Sequence[Candidate]) -> Self:
        """Add the rivals' observed predictors, so that every likelihood has the same variables."""
        predictors = {
            normalise_name(name): name
            for rival in rivals
            if isinstance(rival, CFA)
            for name in parse_specification(rival.model).predictors
        }
        own_names = (*self.needs.columns, *parse_specification(self.model).latent)
        for name in own_names:
            predictors.pop(normalise_name(name), None)
        if not predictors:
            return self
        return replace(self, extra_predictors=(*self.extra_predictors, *predictors.values()))

    def list_variance_scaled_factors(self) -> list[str]:
        """Return the factors whose scale is set by one fixed variance, and by no fixed loading."""
        specification = parse_specification(self.model)
        fixed_terms = [
            term
            for term, default in specification.complete_terms(True, self.defaults)
            if any(value and not isnan(value) for value in term.modifiers.values or (default,))
        ]
        with_markers = {term.left for term in fixed_terms if term.operator == "=~"}
        return [
            term.left
            for term in fixed_terms
            if term.left == term.right and term.left in set(specification.latent) - with_markers
        ]

    def _build_grouping(self, data: Dataset) -> Grouping | None:
        if self.group is None:
            return None
        column = data.categories(self.group)
        codes, level_indices = pd.factorize(column.codes)
        limits.check_size_limit(len(level_indices), _MAX_GROUPS, f"groups in {self.group!r}")
        return Grouping(self.group, tuple(column.levels[index] for index in level_indices), codes)

    @property
    def _threshold_constraints(self) -> tuple[bool, tuple[str, ...]]:
        exemptions = tuple(text for text in self.group_partial if "|" in text)
        return "thresholds" in self.group_equal, exemptions

    def build_layout(self, n_groups: int) -> Layout:
        return build_confirmatory_layout(
            self.model,
            n_groups,
            group_equal=tuple(name for name in self.group_equal if name != "thresholds"),
            group_partial=tuple(text for text in self.group_partial if "|" not in text),
            free_means=self.mean == "free",
            orthogonal=self.orthogonal,
            defaults=self.defaults,
            extra_predictors=self.extra_predictors,
        )

    def maximise_likelihood(
        self, structure: Structure, observations: Observations, seed: int, is_fold: bool = False
    ) -> Solution:
        limits.check_size_limit(structure.n_free, MAX_PARAMETERS, "parameters")
        return solve_confirmatory(structure, observations.samples, seed)

    def collect_diagnostics(self, estimate: FactorEstimate) -> Iterable[Diagnostic]:
        return collect_confirmatory_diagnostics(estimate)

    def collect_specification_diagnostics(self) -> Iterator[Diagnostic]:
        if self.extra_predictors:
            yield Diagnostic(
                "predictors_added",
                f"The model includes {format_list(map(repr, self.extra_predictors))} with effects "
                "fixed at 0, so that it describes the same variables as its rivals. Its "
                "chi-square also tests those zeros.",
            )
        if any(term.modifiers.starts for term in parse_specification(self.model).terms):
            yield Diagnostic(
                "start_unused",
                "The starting values of free parameters were not used: the search makes its own "
                "starts, and keeps the highest maximum.",
            )

    def population(self) -> FactorDistribution:
        """Build the distribution that the syntax states, to simulate or to use as a study's truth.

        Every written path and covariance needs a value. Other variances are 1, and other
        covariances and intercepts are 0.

        Returns:
            The distribution, which has `simulate(n, rng)` and `log_density(data)`.

        Raises:
            InputError: `group` is set, a written path or covariance has no value, or the values
                give a covariance matrix that is not positive definite.
        """
        if self.group is not None:
            raise InputError(
                f"A population has one group, but group is {self.group!r}.",
                hint="Fit the model, and use the fit.",
            )
        structure = Structure.from_layout(build_population_layout(self.model))
        implied = structure.compute_implied(np.empty(0))
        if invert_with_log_determinant(implied[0].moments) is None:
            raise InputError("The stated values give no positive definite covariance matrix.")
        return FactorDistribution.from_implied(structure, implied)


def _parse_string_list(value: object, option: str) -> tuple[str, ...]:
    """Convert None, a comma-separated string or an iterable of strings to a tuple."""
    items = value.split(",") if isinstance(value, str) else () if value is None else value
    entries = list(items) if isinstance(items, Iterable) else [items]
    stripped = [entry.strip() for entry in entries if isinstance(entry, str)]
    if len(stripped) < len(entries):
        raise InputError(f"{option} must be a string or a list of strings, not {value!r}.")
    return tuple(filter(None, stripped))


def _parse_group_equal(value: object) -> tuple[str, ...]:
    """Expand levels of invariance, and return the constraints in canonical order."""
    choices = (*_CONSTRAINT_NAMES, *INVARIANCE_LEVELS)
    constraints: set[str] = set()
    entries = _parse_string_list(value, "group_equal")
    if len(levels := [level for level in INVARIANCE_LEVELS if level in entries]) > 1:
        raise InputError(
            f"group_equal describes one model, but {format_list(levels)} are {len(levels)} levels "
            "of invariance.",
            hint="To test each against the last, use whichmodel invariance "
            "(wm.compare_invariance in Python).",
        )
    for entry in entries:
        if entry not in choices:
            hint = suggest_choice(entry, choices)
            raise InputError(f"group_equal has no option {entry!r}.", hint)
        constraints.update(INVARIANCE_LEVELS.get(entry, [entry]))
    return tuple(name for name in _CONSTRAINT_NAMES if name in constraints)
