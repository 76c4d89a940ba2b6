"""`compare` and `fit`, the entry points of the pipeline."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, TypedDict, overload

from whichmodel.base.validation import validate_integer
from whichmodel.comparison.alignment import align_units
from whichmodel.comparison.arguments import assign_model_names, parse_arguments
from whichmodel.comparison.dependence.detection import resolve_undeclared_dependence
from whichmodel.comparison.evaluation import evaluate_held_out, plan_evaluation
from whichmodel.comparison.fitting import fit_models, prepare_data, select_successful_fits
from whichmodel.comparison.grouping import HoldOut, resolve_grouping
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.scoring import compute_scores, rank_models
from whichmodel.core.model import Candidate, Fit, RowFit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.folds.declaration import (
    ColumnArgument,
    DependenceDeclaration,
    EmbargoArgument,
    HorizonArgument,
)
from whichmodel.folds.plan import FoldsArgument

if TYPE_CHECKING:
    from whichmodel.families.factor.fit import FactorFit


class CompareOptions(TypedDict, total=False):
    """The keywords of `compare` after `criteria`, for functions that pass them on."""

    folds: FoldsArgument
    repeats: int
    groups: ColumnArgument | None
    hold_out: HoldOut | None
    time: ColumnArgument | None
    horizon: HorizonArgument | None
    embargo: EmbargoArgument | None
    detect_dependence: bool
    missing: str | None
    seed: int
    n_jobs: int | None


def list_dependence_columns(options: CompareOptions) -> list[str]:
    """Return the column names that `options` give as `groups`, `time` or `horizon`."""
    values = (options.get("groups"), options.get("time"), options.get("horizon"))
    return [value for value in values if isinstance(value, str)]


def compare(
    models: object,
    data: DataSource | Moments | None = None,
    *,
    criteria: str | Iterable[str] | None = None,
    folds: FoldsArgument = 10,
    repeats: int = 1,
    groups: ColumnArgument | None = None,
    hold_out: HoldOut | None = None,
    time: ColumnArgument | None = None,
    horizon: HorizonArgument | None = 0,
    embargo: EmbargoArgument | None = 0,
    detect_dependence: bool = True,
    missing: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Fit the models to their common rows, and score them by each criterion.

    Args:
        models: A dict of name to model, a list of models, or one model. A model is a formula,
            lavaan syntax, a `Candidate`, a fit, a statsmodels result or a posterior.
        data: A pandas, polars or Arrow table, a dict of arrays, a path, a `DataFile` or `Moments`.
            It can be omitted if every model is already fitted.
        criteria: Names, or "all". By default, those of AIC, BIC, CV and LOO that need no MCMC.
        folds: A number of folds, "loo", a scikit-learn-style splitter, or its splits. A
            number or "loo" follows any dependence that is detected, and the others are kept.
        repeats: How many times to shuffle the folds.
        groups: A column, or a value per row. A group is held out whole, and errors cluster on it.
            Random effects such as (1 | site) declare their groups themselves.
        hold_out: "groups" to cross-validate on new groups, or "rows" on new rows of known groups.
            By default groups, unless there are under five or a model has a fixed effect for each.
        time: A column, or a number or date per row. Folds are then purged time blocks.
        horizon: How far a label reaches past its time: a number of rows (of distinct times, in
            a panel), a duration such as "20 days", or a column of end times. With a time-series
            model, how many steps ahead cross-validation forecasts; by default one.
        embargo: How much more to withhold after the test labels end: a number of rows, a duration
            or a fraction of the rows.
        detect_dependence: Whether to look for dependence beyond what is declared. If false, rows
            are independent unless `groups` or `time` is given, and `horizon` is used as given.
        missing: "listwise" or "fiml". By default, "fiml" for the families that support it.
        seed: Fixes folds, restarts and draws.
        n_jobs: The number of worker processes, or -1 for all cores. By default, all cores are
            used once the work proves long enough.

    Returns:
        The comparison, whose errors, checks and verdict are computed when first read.

    Raises:
        InputError: The data, a model or an option cannot be used as given.
        IncomparableError: The models describe different data.
        UnavailableError: None of the criteria can be computed for these models.
        FitError: Every model failed. If only some fail, they are shown as failed.
    """
    config, named_models, declaration = parse_arguments(
        models,
        criteria=criteria,
        folds=folds,
        repeats=repeats,
        groups=groups,
        hold_out=hold_out,
        time=time,
        horizon=horizon,
        embargo=embargo,
        detect_dependence=detect_dependence,
        missing=missing,
        seed=seed,
        n_jobs=n_jobs,
    )
    prepared = prepare_data(named_models, data, config.missing, declaration)
    fitted = fit_models(prepared, config.seed)
    candidate_names = (name for name, model in named_models.items() if isinstance(model, Candidate))
    if prepared.series is not None:
        declaration = prepared.series.declaration
    aligned = align_units(fitted, declaration, next(candidate_names, None))
    aligned = resolve_grouping(aligned, config.hold_out)
    aligned = resolve_undeclared_dependence(aligned, prepared.table, config)
    plan = plan_evaluation(aligned, config)
    held_out = evaluate_held_out(aligned, plan, config)
    scored = compute_scores(aligned, plan, held_out)
    return Comparison(rank_models(aligned, held_out, scored, config))


class _CandidateOf[FitType: Fit](Protocol):
    def fit(self, data: Dataset, seed: int) -> FitType: ...


@overload
def fit(
    candidate: str,
    data: DataSource | Moments | None = None,
    missing: str | None = None,
    seed: int = 0,
    *,
    time: ColumnArgument | None = None,
    groups: ColumnArgument | None = None,
) -> RegressionFit | MixedFit | FactorFit: ...
@overload
def fit[FitType: Fit](
    candidate: _CandidateOf[FitType],
    data: DataSource | Moments | None = None,
    missing: str | None = None,
    seed: int = 0,
    *,
    time: ColumnArgument | None = None,
    groups: ColumnArgument | None = None,
) -> FitType: ...
@overload
def fit(
    candidate: object,
    data: DataSource | Moments | None = None,
    missing: str | None = None,
    seed: int = 0,
    *,
    time: ColumnArgument | None = None,
    groups: ColumnArgument | None = None,
) -> Fit: ...
def fit(
    candidate: object,
    data: DataSource | Moments | None = None,
    missing: str | None = None,
    seed: int = 0,
    *,
    time: ColumnArgument | None = None,
    groups: ColumnArgument | None = None,
) -> Fit:
    """Fit one model.

    Args:
        candidate: Any model that `compare` takes.
        data: As for `compare`.
        missing: "listwise" or "fiml". By default, "fiml" for the families that support it.
        seed: Fixes restarts.
        time: A column, or a number or date per row, which orders the steps of a time series. By
            default, the dates in the index or in a column, or else the row order.
        groups: A column, or a value per row, within whose groups lag() is taken.

    Returns:
        The family's fit, with `loglik`, `n_params`, `n_obs`, `log_density` and `diagnostics`.

    Raises:
        InputError: The data, the model or an option cannot be used as given.
        FitError: No estimate was found.
    """
    validate_integer(seed, "seed", minimum=0)
    declaration = DependenceDeclaration.from_arguments(groups, time)
    prepared = prepare_data(assign_model_names([candidate]), data, missing, declaration)
    fitted = fit_models(prepared, seed)
    (result,) = select_successful_fits(fitted.fits).values()
    if fitted.diagnostics:
        result.diagnostics = (*fitted.diagnostics, *result.diagnostics)
    if isinstance(result, RowFit) and data is not None:
        result.source = data
    return result
