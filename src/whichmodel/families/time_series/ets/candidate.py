"""`ETS`: exponential smoothing as a state-space model with a likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from whichmodel.base import limits
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.base.validation import validate_integer
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.ets.process import KINDS, Components, EtsProcess
from whichmodel.families.time_series.presentation import ETS_METHOD
from whichmodel.families.time_series.process import validate_length
from whichmodel.families.time_series.series import Series, parse_outcome
from whichmodel.formulas.syntax import Node
from whichmodel.report.document import MethodSentence

_MAX_PERIOD = 366


@dataclass(frozen=True)
class ETS(TimeSeriesModel):
    """An exponential smoothing model, whose initial states are estimated and counted.

    Each component is "N" for none, "A" for additive or "M" for multiplicative.

    Args:
        outcome: A column, or a function of one such as `"log(y)"`.
        error: "A" or "M".
        trend: "N", "A" or "M".
        season: "N", "A" or "M".
        damped: Whether the trend is damped.
        period: The number of steps in a season's cycle, such as 12 for months.

    Raises:
        InputError: A component is unknown, `damped` has no trend, or a season has no `period`.
    """

    outcome: str
    error: str = "A"
    trend: str = "N"
    season: str = "N"
    damped: bool = False
    period: int = 1

    model_file_key: ClassVar[str | None] = "ets"
    family_label: ClassVar[str] = "ETS"

    def __post_init__(self) -> None:
        parse_outcome(self.outcome)
        for parameter, kinds in (("error", KINDS[1:]), ("trend", KINDS), ("season", KINDS)):
            if (value := getattr(self, parameter)) not in kinds:
                choices = format_list(map(repr, kinds), conjunction="or")
                hint = 'Write trend="A", damped=True.' if value == "Ad" else None
                raise InputError(f"{parameter} must be {choices}, not {value!r}.", hint)
        if self.damped not in (True, False):
            raise InputError(f"damped must be True or False, not {self.damped!r}.")
        if self.damped and self.trend == "N":
            raise InputError('damped=True needs a trend, but trend is "N".')
        period = validate_integer(self.period, "period")
        if self.season != "N":
            limits.check_size_limit(period, _MAX_PERIOD, "seasonal states")
            if period == 1:
                raise InputError(
                    f"season={self.season!r} needs a period of 2 or more.",
                    hint="Give period=12 for months, or period=4 for quarters.",
                )

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return (parse_outcome(self.outcome),)

    @property
    def label(self) -> str:
        """The components, as in "ETS(M,Ad,M)[12]"."""
        label = f"ETS({self.error},{self.trend}{'d' * self.damped},{self.season})"
        return label if self.season == "N" else f"{label}[{self.period}]"

    @property
    def name(self) -> str:
        (node,) = self.outcome_nodes
        return self.label if node.kind == "name" else f"{self.label}: {node.text}"

    def build_process(self, series: Series) -> EtsProcess:
        period = 1 if self.season == "N" else int(self.period)
        components = Components(self.error, self.trend, self.season, bool(self.damped), period)
        validate_length(series, 0, sum(components.breakdown.values()))
        counts = np.bincount(np.flatnonzero(series.is_observed) % period, minlength=period)
        if not counts.all():
            raise InputError(
                f"Season {counts.argmin() + 1} of {period} is never observed, so its state cannot "
                "be estimated."
            )
        return EtsProcess(components, series)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [ETS_METHOD]
