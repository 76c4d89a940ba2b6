"""The first stage of a comparison: its validated options, and its models by name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral

from whichmodel.adapters.dispatch import convert_to_model
from whichmodel.adapters.posteriors.inference_data import is_xarray_like
from whichmodel.adapters.posteriors.sampled import Sampled
from whichmodel.base import limits
from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.base.validation import validate_choice, validate_integer, validate_n_jobs
from whichmodel.comparison.grouping import HOLD_OUT_CHOICES, HoldOut
from whichmodel.core.capabilities.sequential import list_sequential_models
from whichmodel.core.model import MAX_NAME_LENGTH, Candidate, Fit
from whichmodel.criteria.criterion import Criterion
from whichmodel.criteria.registry import parse_criteria
from whichmodel.folds.declaration import (
    ColumnArgument,
    DependenceDeclaration,
    EmbargoArgument,
    HorizonArgument,
    ImplicitTime,
)
from whichmodel.folds.plan import FoldsArgument
from whichmodel.folds.splitter import validate_repeats
from whichmodel.folds.temporal import TemporalSplitter


@dataclass(frozen=True, eq=False)
class ComparisonConfig:
    """The options of `compare`."""

    criteria: tuple[Criterion, ...]
    """The requested criteria; empty for the defaults."""
    folds: FoldsArgument
    repeats: int
    hold_out: HoldOut | None
    detect_dependence: bool
    missing: str | None
    seed: int
    n_jobs: int | None

    @property
    def has_fixed_folds(self) -> bool:
        """Whether `folds` is a splitter or its splits, and not a number or "loo"."""
        return not isinstance(self.folds, Integral | str)


def parse_arguments(
    models: object,
    *,
    criteria: str | Iterable[str] | None,
    folds: FoldsArgument,
    repeats: int,
    groups: ColumnArgument | None,
    hold_out: HoldOut | None,
    time: ColumnArgument | None,
    horizon: HorizonArgument | None,
    embargo: EmbargoArgument | None,
    detect_dependence: bool,
    missing: str | None,
    seed: int,
    n_jobs: int | None,
) -> tuple[ComparisonConfig, dict[str, Candidate | Fit], DependenceDeclaration]:
    """Validate the arguments of `compare`. A splitter's own `time` joins the declaration."""
    validate_integer(seed, "seed", minimum=0)
    validate_n_jobs(n_jobs)
    validate_repeats(repeats)
    if detect_dependence not in (True, False):
        raise InputError(f"detect_dependence must be True or False, not {detect_dependence!r}.")
    if hold_out is not None:
        validate_choice(hold_out, HOLD_OUT_CHOICES, "hold_out option")
    requested_criteria = tuple(parse_criteria(criteria))
    named_models = assign_model_names(models)
    build_declaration: Callable[..., DependenceDeclaration] = DependenceDeclaration.from_arguments
    order: ColumnArgument | ImplicitTime | None = time
    if isinstance(folds, TemporalSplitter):
        build_declaration = folds.build_declaration
        folds = replace(folds, time=None, horizon=0, embargo=0)
    elif time is None and list_sequential_models(named_models):
        order = ImplicitTime.ROW_ORDER
    declaration = build_declaration(groups=groups, time=order, horizon=horizon, embargo=embargo)
    config = ComparisonConfig(
        requested_criteria, folds, repeats, hold_out, detect_dependence, missing, seed, n_jobs
    )
    return config, named_models, declaration


def assign_model_names(models: object) -> dict[str, Candidate | Fit]:
    """Convert a dict of models, a list of models or one model to candidates and fits by name."""
    if not isinstance(models, Mapping | list | tuple) or is_xarray_like(models):
        return assign_model_names([models])
    if not models:
        raise InputError("There are no models to compare.")
    limits.check_size_limit(len(models), limits.CANDIDATES, "models")
    named_models: dict[str, Candidate | Fit] = {}
    if isinstance(models, Mapping):
        for key, specification in models.items():
            if (name := str(key)) in named_models:
                raise InputError(f"Two models are named {name!r}.")
            with ModelErrorContext(name):
                named_models[name] = convert_to_model(specification)
        return named_models
    for number, specification in enumerate(models, start=1):
        name = f"model {number}"
        error_name = specification[:MAX_NAME_LENGTH] if isinstance(specification, str) else name
        with ModelErrorContext(error_name):
            model = convert_to_model(specification)
        candidate = getattr(model, "candidate", model)
        if isinstance(candidate, Candidate) and len(candidate.name) <= MAX_NAME_LENGTH:
            name = candidate.name
        elif isinstance(model, Sampled) and model.name:
            name = model.name
        named_models[name if name not in named_models else f"{name} ({number})"] = model
    return named_models
