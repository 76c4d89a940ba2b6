"""What every family implements: a `Candidate` that becomes a `Fit`.

Optional interfaces are in `capabilities`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isnan, nan
from typing import ClassVar, Literal, Self

import pandas as pd

from whichmodel.base.arrays import AnyArray, BoolArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, IncomparableError, InputError, ModelErrorContext
from whichmodel.core.dependence import DependenceKind
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.showing.shown import Shown
from whichmodel.core.showing.variable_labels import add_variable_labels
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.core.tie_inflation import TieInflation
from whichmodel.report.document import Chart, Document, Table, get_default_heading

type Measure = Literal["density", "mass", "mixed"]

MAX_NAME_LENGTH = 200
"""A longer `Candidate.name` is used neither as a model's name nor as a title."""

GROUPS_COLUMN = "(groups)"
"""The column in which a candidate with `Needs.groups` receives the declared groups."""


@dataclass(frozen=True)
class Needs:
    """The columns that a candidate reads, which determine the rows common to all candidates.

    Attributes:
        complete: A row with a missing value in any of these columns is dropped.
        partial: The likelihood allows missing values in these, unless `missing="listwise"`.
        weights: A column of weights. A row whose weight is zero is dropped.
        optional: The model accepts missing values in these, unless `missing="listwise"`.
        find_missing: Returns masks of further rows to drop, by the text of the expression that is
            missing in them.
        frequency: A column of case counts. `fit` receives them as `Dataset.frequencies`.
        groups: Whether the model reads the declared groups, if there are any, in `GROUPS_COLUMN`.
        reports_outliers: Whether the fit names an outlier in `partial`, so that a single value
            that looks like a missing-value code needs no error.
    """

    complete: tuple[str, ...] = ()
    partial: tuple[str, ...] = ()
    weights: str | None = None
    frequency: str | None = None
    groups: bool = False
    optional: tuple[str, ...] = ()
    find_missing: Callable[[Dataset], Mapping[str, BoolArray]] | None = field(
        default=None, compare=False
    )
    reports_outliers: bool = False

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column above, once."""
        weight_columns = (name for name in (self.weights, self.frequency) if name is not None)
        return tuple(
            dict.fromkeys((*self.complete, *self.optional, *self.partial, *weight_columns))
        )


@dataclass(frozen=True, eq=False)
class Observed:
    """The units and outcome values that a likelihood describes. Compared fits must agree on it.

    Attributes:
        labels: One label per unit, or None where units are known only by position.
        outcomes: The untransformed values by outcome name; empty where they were not stored.
        measure: Whether the likelihood is a "density", a "mass", or "mixed", which is a mass at
            zero and a density elsewhere; None if unknown.
        note: A hint for the error that is raised when another model's outcome differs.
        tie_inflation: The log-likelihood that the density owes to tied outcomes, if any.
        is_categorical: Whether the outcomes only label classes, so that any relabelling is equal.
    """

    labels: pd.Index | None
    outcomes: Mapping[str, AnyArray] = field(default_factory=dict)
    measure: Measure | None = None
    note: str = ""
    tie_inflation: TieInflation | None = None
    is_categorical: bool = False


@dataclass(frozen=True)
class GridIndex:
    """A model's position on a grid of models, such as degree 3 among the polynomials."""

    grid: Hashable
    """A key that the models of one grid share."""
    step: int
    unit: str
    """What `step` counts, such as "degree" or "factors"."""
    is_largest: bool = False
    """Whether no larger model exists, so that a win here is no reason to extend the grid."""


class Fit(Shown):
    """A model whose parameters have been estimated.

    Attributes:
        loglik: The log-likelihood, with all constants, on the scale of the untransformed outcome.
            It is NaN only for a model that has none, such as external posterior draws.
        loglik_mcse: The Monte Carlo standard error of `loglik`, if it was simulated.
        n_params: The identifiable dimension, in which variances count and rotations do not. It is
            NaN where `loglik` is.
        n_obs: The number of units. A row with a frequency weight is that many units.
        frequencies: The number of units in each fitted row, or None if every row is one unit. An
            array with a value per row, such as `pointwise`, describes one unit of that row.
        observed: The units and outcomes, or None where only totals are known.
        diagnostics: Warnings about the fit.
        converged: If false, the model is shown but cannot win.
        is_penalised: Whether the estimate maximises a penalised likelihood, as a smooth's does.
            `n_params` is then an effective count, and no likelihood ratio is chi-square.
        grid_index: The model's position on a grid of models, if it has one.
        modelled_dependence: The dependence that the likelihood accounts for. Information criteria
            stay in the verdict if it covers the declared dependence in every fit.
        family_label: The kind of model, such as "Poisson regression", for a comparison's heading.
    """

    loglik: float
    loglik_mcse: float = 0.0
    n_params: int | float
    n_obs: int
    frequencies: Frequencies = None
    observed: Observed | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    converged: bool = True
    is_penalised: bool = False
    grid_index: GridIndex | None = None
    modelled_dependence: DependenceKind = "none"
    family_label: str | None = None

    @property
    def statistics(self) -> Mapping[str, float]:
        """Further columns for the comparison table. One is shown if every model has it."""
        return {}

    @property
    def breakdown(self) -> Mapping[str, float]:
        """`n_params` by kind of parameter. Entries for unidentified parameters are negative."""
        return {}

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables of estimates for a report, by title."""
        return {}

    def build_charts(self) -> Sequence[Chart]:
        """Return the charts of the estimates for a report."""
        return ()

    def reorder_units(self, rows: IntArray) -> Fit:
        """Return the same fit with its units permuted by `rows`, or raise `IncomparableError`."""
        raise IncomparableError(
            "The model was fitted to the same rows as the other models, but in another order.",
            hint="Sort the data once, then refit.",
        )

    @property
    def document(self) -> Document:
        return _build_fit_document(self)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: loglik={self.loglik:.3f}, "
            f"n_params={self.n_params}, n_obs={self.n_obs}>"
        )


def _build_fit_document(fit: Fit) -> Document:
    values = {"n_obs": fit.n_obs, "n_params": fit.n_params, "loglik": fit.loglik, **fit.statistics}
    known_values = {key: value for key, value in values.items() if not isnan(value)}
    breakdown = ", ".join(f"{kind} {round(count, 2)}" for kind, count in fit.breakdown.items())
    overview = Table(
        "",
        pd.DataFrame([known_values]),
        list(map(get_default_heading, known_values)),
        note=breakdown and f"Parameters: {breakdown}.",
    )
    data = getattr(fit, "data", None)
    estimates = {
        title: add_variable_labels(table, data) for title, table in fit.build_tables().items()
    }
    name = getattr(getattr(fit, "candidate", None), "name", "")
    return Document(
        title=name if 0 < len(name) <= MAX_NAME_LENGTH else "Fitted model",
        tables=[overview, *(Table(title, table) for title, table in estimates.items())],
        diagnostics=fit.diagnostics,
        charts=fit.build_charts,
        methods=fit.describe_methods if isinstance(fit, HasMethodDescription) else tuple,
        data=lambda: {**values, "tables": estimates, "diagnostics": fit.diagnostics},
    )


class FailedFit(Fit):
    """The placeholder in a comparison for a model that raised `FitError`."""

    def __init__(self, error: FitError, n_obs: int, frequencies: Frequencies = None) -> None:
        self.loglik, self.n_params, self.n_obs = -inf, nan, n_obs
        self.frequencies = frequencies
        self.converged = False
        self.diagnostics = (Diagnostic("not_converged", f"The fit failed. {error.message}"),)


class Candidate(ABC):
    """A model specification, before it is fitted. It must be immutable and picklable."""

    model_file_key: ClassVar[str | None] = None
    """The key that marks a model-file entry as this family. Its other keys are the arguments."""
    has_categorical_outcomes: ClassVar[bool] = False
    """Whether the family describes every column as categories, so that its rivals must too."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name when the user gives none."""

    @property
    @abstractmethod
    def needs(self) -> Needs:
        """The columns that the model reads. The list is complete after `resolve_columns`."""

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Candidate:
        """Return the candidate with "all other columns" expanded to those not in `reserved`."""
        return self

    def reconcile_with(self, rivals: Sequence[Candidate]) -> Candidate:
        """Return the candidate in the form in which it is comparable with `rivals`.

        `rivals` holds all candidates of the comparison, this one included, with resolved columns.
        """
        return self

    @staticmethod
    def resolve_jointly(
        models: Mapping[str, Candidate | Fit], data: Dataset
    ) -> tuple[Mapping[str, Candidate], tuple[Diagnostic, ...]]:
        """Make this family's decisions for all `models` together, on their common rows.

        It is called once for a comparison, however many classes share the implementation. It
        returns the candidates that change, and any diagnostics that explain why.
        """
        return {}, ()

    @abstractmethod
    def fit(self, data: Dataset, seed: int) -> Fit:
        """Fit the model to every row of `data`.

        Args:
            data: The common rows, with the columns in `needs`.
            seed: Fixes the result.

        Returns:
            The fit. A `RowFit` gets paired errors.

        Raises:
            InputError: The model cannot describe these data.
            FitError: No estimate was found.
        """

    def fit_moments(self, moments: Moments, seed: int) -> Fit:
        """Fit the model to a covariance matrix, or raise `InputError` if it needs rows."""
        raise InputError("The model needs rows of data, not a covariance matrix.")

    @classmethod
    def fit_batch(cls, candidates: Mapping[str, Self], data: Dataset, seed: int) -> dict[str, Fit]:
        """Fit several candidates of this class. A family may override this to share work."""
        return fit_each(candidates.items(), data, lambda candidate: candidate.fit(data, seed))


def fit_each[CandidateType: Candidate](
    candidates: Iterable[tuple[str, CandidateType]],
    data: Dataset,
    fit: Callable[[CandidateType], Fit],
) -> dict[str, Fit]:
    """Apply `fit` to each named candidate. Errors name the model; a `FitError` is a `FailedFit`."""
    fits: dict[str, Fit] = {}
    for name, candidate in candidates:
        with ModelErrorContext(name):
            try:
                fits[name] = fit(candidate)
            except FitError as error:
                fits[name] = FailedFit(error, data.n_cases, data.frequencies)
    return fits


class RowFit(Fit):
    """A fit of a candidate to rows, which can give the density of any row.

    Attributes:
        candidate: The model that was fitted.
        data: The fitted rows.
        seed: The seed of the fit.
        source: The table that the user gave to `wm.fit`, in which a study finds the columns that
            other candidates use.
    """

    candidate: Candidate
    data: Dataset
    seed: int = 0
    source: DataSource | Moments | None = None

    def __getstate__(self) -> dict[str, object]:
        """Omit `source`, so that a pickled fit holds only the columns that its model uses."""
        return {key: value for key, value in vars(self).items() if key != "source"}

    @abstractmethod
    def log_density(self, data: DataSource) -> FloatArray:
        """Return the log density of each row of `data`, with all normalising constants."""

    @property
    def pointwise(self) -> FloatArray:
        """The log density of each fitted row. Weighted by `frequencies`, they sum to `loglik`."""
        return self.log_density(self.data)

    def reorder_units(self, rows: IntArray) -> Fit:
        return self.candidate.fit(self.data.take(rows), self.seed)
