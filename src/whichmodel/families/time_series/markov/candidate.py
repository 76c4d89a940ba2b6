"""`HiddenMarkov`: a series that switches between states, each with its own distribution."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.base.validation import validate_choice, validate_integer
from whichmodel.core.model import GridIndex
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.families.mixture.candidate import normalise_columns
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.markov.coordinates import ChainLayout
from whichmodel.families.time_series.markov.fit import HiddenMarkovFit
from whichmodel.families.time_series.markov.process import MarkovProcess
from whichmodel.families.time_series.presentation import HIDDEN_MARKOV_METHOD
from whichmodel.families.time_series.process import validate_length
from whichmodel.families.time_series.series import Series
from whichmodel.formulas.syntax import Node, make_column_node
from whichmodel.reading.column_selection import choose_columns
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import MethodSentence

MAX_STATES = 12
_MAX_PARAMETERS = 600


@dataclass(frozen=True)
class HiddenMarkov(TimeSeriesModel):
    """A hidden Markov model that starts from its stationary distribution.

    Each state has its own means and full covariance matrix.

    Args:
        states: The number of states.
        columns: Names or ranges. By default, every numeric column but IDs and dates.
        distribution: "normal", or "t" for Student-t emissions whose df the states share.
        independent: Whether a step's state is independent of the last. That is a plain mixture,
            which can describe skewness but no regime.
        column_diagnostic: A report of how the columns were selected. `resolve_columns` sets it.

    Raises:
        InputError: An argument is invalid.
    """

    states: int
    columns: Sequence[str] | None = None
    distribution: str = "normal"
    independent: bool = False
    _: KW_ONLY
    column_diagnostic: Diagnostic | None = field(default=None, repr=False, compare=False)

    model_file_key: ClassVar[str | None] = "states"
    family_label: ClassVar[str] = "Hidden Markov"

    def __post_init__(self) -> None:
        limits.check_size_limit(validate_integer(self.states, "states"), MAX_STATES, "states")
        validate_choice(self.distribution, ("normal", "t"), "distribution")
        if self.independent not in (True, False):
            raise InputError(f"independent must be True or False, not {self.independent!r}.")
        object.__setattr__(self, "columns", normalise_columns(self.columns))

    @property
    def name(self) -> str:
        label = format_count(self.states, "state")
        if self.independent:
            label = f"mixture of {self.states}"
        return f"{label}, t" if self.distribution == "t" else label

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return tuple(map(make_column_node, self.columns or ()))

    @property
    def grid_index(self) -> GridIndex | None:
        if self.independent or self.distribution == "t":
            return None
        return GridIndex((HiddenMarkov, self.columns), self.states, "states")

    @property
    def fit_type(self) -> type[HiddenMarkovFit]:
        return HiddenMarkovFit

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> HiddenMarkov:
        rows = load_rows(data, "A hidden Markov model")
        columns, diagnostic = choose_columns(rows, self.columns, "numeric", reserved)
        return replace(
            self, columns=columns, column_diagnostic=diagnostic or self.column_diagnostic
        )

    def fit(self, data: Dataset, seed: int) -> TimeSeriesFit:
        """Fit the series by maximum likelihood, from several starts.

        Args:
            data: Every step, in time order. A step with a missing value is a gap.
            seed: Fixes the starts.

        Returns:
            The fitted model.

        Raises:
            InputError: The series is too short, or its columns are constant or linearly dependent.
            FitError: A state collapses from every start.
        """
        fit = super().fit(data, seed)
        fit.diagnostics += tuple(filter(None, [self.column_diagnostic]))
        return fit

    def build_process(self, series: Series) -> MarkovProcess:
        layout = ChainLayout(
            int(self.states), len(series.values), self.distribution == "t", bool(self.independent)
        )
        limits.check_size_limit(layout.parameter_count, _MAX_PARAMETERS, "parameters")
        validate_length(series, 0, -(-layout.parameter_count // layout.outcome_count))
        return MarkovProcess(layout, series)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [HIDDEN_MARKOV_METHOD]
