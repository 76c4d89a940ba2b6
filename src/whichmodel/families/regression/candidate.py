"""`Regression` and `polynomials`: the public entry points of the regression family."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, Unpack

from whichmodel.base.errors import FitError, InputError, ModelErrorContext
from whichmodel.base.limits import DESIGN_COLUMNS, check_size_limit
from whichmodel.base.validation import validate_integer
from whichmodel.core.model import FailedFit, Fit, GridIndex, fit_each
from whichmodel.core.priors import DEFAULT_DRAWS
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.additive.solver import SmoothSolver
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.least_squares import LeastSquaresSolver
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.families.regression.nested_designs import group_nested_designs
from whichmodel.families.regression.newton_solver import NewtonSolver
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.smooth.terms import SmoothDesign
from whichmodel.families.regression.specification import RegressionOptions, RegressionSpecification
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import parse_formula


@dataclass(frozen=True)
class Regression(RegressionSpecification):
    """A regression model, written as in R.

    Args:
        formula: The outcome and terms, such as `"log(y) ~ x + poly(z, 2)"`. Random effects
            have lme4's syntax, as in `"y ~ x + (1 + x | subject) + (1 | item)"`.
        family: The response distribution: "gaussian", "binomial", "poisson", "negbin", "negbin1",
            "gamma", "tweedie", "beta", "betabinomial", "student_t", "ordinal", "multinomial",
            "lognormal", "weibull", "loglogistic" or "exponential". The last four also take the
            right-censored outcome `Surv(time, event)`.
        link: The link function, such as "probit". None selects the family's default.
        weights: A column of precisions for gaussian, student_t, gamma and tweedie, of trials for
            a binomial or betabinomial proportion, and otherwise of frequencies.
        offset: A column that is added to the linear predictor, on the link scale.
        prior: Scales of a GLM's prior, by the keys "coefficients", "intercept" and "dispersion".
        draws: The number of posterior draws per chain, for a GLM.
        zero_inflation: A one-sided formula, such as "~ mined", for the logit of the probability
            of an extra zero.
        hurdle: A one-sided formula for the logit of the probability of any zero. The other
            outcomes then follow the family, truncated at zero.
        dispersion: A one-sided formula for the logarithm of the family's dispersion, which for
            gaussian is the standard deviation.
        functions: Further functions that the formula may call, by name.
        grid_index: The model's position in a grid of models. `polynomials` sets it.

    Raises:
        InputError: The formula is malformed or calls an unknown function, the family or link is
            unknown, or the family does not support one of the other arguments.
    """

    model_file_key: ClassVar[str | None] = "formula"

    @property
    def fit_type(self) -> type[RegressionFit]:
        """The class of this model's fits, which a subclass can replace."""
        return RegressionFit

    @property
    def mixed_fit_type(self) -> type[MixedFit]:
        """The same as `fit_type`, for a formula with random effects."""
        return MixedFit

    def fit(self, data: Dataset, seed: int) -> RegressionFit | MixedFit:
        """Fit every row of `data` by maximum likelihood.

        Args:
            data: A table that has the columns in `needs`, without missing values.
            seed: Unused, because the fit is deterministic.

        Returns:
            The fitted model, which is a `MixedFit` if the formula has random effects.

        Raises:
            InputError: An outcome is outside the family's support, the model has more parameters
                than `data` has rows, or the model reproduces the outcome exactly.
            FitError: No estimate of a mixed or additive model was found.
        """
        name = self.name
        fit = self.fit_batch({name: self}, data, seed)[name]
        if isinstance(fit, FailedFit):
            raise FitError(fit.diagnostics[0].message, model=name)
        assert isinstance(fit, RegressionFit | MixedFit)
        return fit

    @classmethod
    def fit_batch(cls, candidates: Mapping[str, Self], data: Dataset, seed: int) -> dict[str, Fit]:
        """Encode each shared column once, and decompose each sequence of nested designs once."""
        groups: dict[Hashable, dict[str, Regression]] = {}
        mixed = []
        for name, candidate in candidates.items():
            if candidate.parsed_formula.random_terms:
                mixed.append((name, candidate))
                continue
            key = (
                candidate.parsed_formula.response,
                candidate.family,
                candidate.link,
                candidate.needs.weights,
                candidate.offset_nodes,
                *candidate.auxiliary_formulas.items(),
                *candidate.functions.items(),
            )
            groups.setdefault(key, {})[name] = candidate
        fits = fit_each(mixed, data, lambda model: model.mixed_fit_type(model, data))
        for group in groups.values():
            fits.update(_fit_candidate_group(group, data))
        return fits


def _fit_candidate_group(candidates: Mapping[str, Regression], data: Dataset) -> dict[str, Fit]:
    """Fit `candidates` that differ only in their terms."""
    first_name, first = next(iter(candidates.items()))
    encoder = Encoder(data, first.functions)
    with ModelErrorContext(first_name):
        outcome = first.read_outcome(encoder)
        auxiliary_designs = first.build_auxiliary_designs(encoder)
    designs, fits = {}, dict[str, Fit]()
    for name, candidate in candidates.items():
        with ModelErrorContext(name):
            design = encoder.build_design(candidate.parsed_formula, allows_smooths=True)
            smooth_design = SmoothDesign.from_design(design, encoder)
        if smooth_design is None:
            designs[name] = design
        else:
            fit_model = partial(
                _fit_additive_model, smooth_design, encoder, outcome, auxiliary_designs
            )
            fits |= fit_each([(name, candidate)], data, fit_model)
    for nested_design in group_nested_designs(tuple(designs.items())):
        with ModelErrorContext(nested_design.model_names[-1]):
            arguments = nested_design, outcome.distribution, encoder, outcome.response
            solver = (
                LeastSquaresSolver(*arguments)
                if outcome.distribution.supports_least_squares
                else NewtonSolver(*arguments, auxiliary_designs)
            )
        for index, name in enumerate(nested_design.model_names):
            candidate = candidates[name]
            with ModelErrorContext(name):
                fits[name] = candidate.fit_type(candidate, designs[name], outcome, solver, index)
    return fits


def _fit_additive_model(
    design: SmoothDesign,
    encoder: Encoder,
    outcome: Outcome,
    auxiliary_designs: Mapping[str, Design],
    candidate: Regression,
) -> RegressionFit:
    if candidate.prior or candidate.draws != DEFAULT_DRAWS:
        raise InputError(
            "A model with a smooth has no posterior, and takes neither prior nor draws."
        )
    solver = SmoothSolver(
        design, outcome.distribution, encoder, outcome.response, auxiliary_designs
    )
    return candidate.fit_type(candidate, design.design, outcome, solver, 0)


def polynomials(
    formula: str, degrees: Iterable[int], **options: Unpack[RegressionOptions]
) -> dict[str, Regression]:
    """Build one `Regression` per polynomial degree in the formula's first predictor.

    Args:
        formula: A formula such as `"y ~ x + group"`. Terms without its first predictor are
            unchanged.
        degrees: Non-negative degrees. Degree 0 omits the predictor.
        **options: Arguments of `Regression`, such as `family`.

    Returns:
        The models, named "degree 1", "degree 2" and so on.

    Raises:
        InputError: `formula` names no predictor or contains ".", or a degree is not a
            non-negative integer.
    """
    parsed = parse_formula(formula)
    if not parsed.variables or parsed.has_unresolved_dot:
        raise InputError(f"{formula!r} must name the predictor to raise to each degree.")
    predictor = parsed.variables[0]
    # Without an intercept, centred polynomials would not span x, x^2, ...
    raw_argument = "" if parsed.has_intercept else ", raw=TRUE"
    models: dict[str, Regression] = {}
    for degree in degrees:
        validate_integer(degree, "A degree", minimum=0)
        check_size_limit(degree, DESIGN_COLUMNS, "polynomial terms", "Reduce the highest degree.")
        polynomial = Node(f"poly({predictor.text}, {degree}{raw_argument})", "call", "poly")
        terms = tuple(
            tuple(polynomial if variable == predictor else variable for variable in term)
            for term in parsed.terms
            if degree or predictor not in term
        )
        models[f"degree {degree}"] = Regression(
            str(replace(parsed, terms=terms)),
            **options,
            grid_index=GridIndex(formula, degree, "degree"),
        )
    return models
