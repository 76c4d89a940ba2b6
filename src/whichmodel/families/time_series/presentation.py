"""The tables, figures and methods text of the time-series families."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from whichmodel.base.text_formatting import format_count
from whichmodel.core.intervals import format_level
from whichmodel.core.showing.shown import Shown
from whichmodel.report.document import Chart, Document, MethodSentence, Table

_MIN_HISTORY_STEPS = 120
_HISTORY_PER_FORECAST_STEP = 5

ARIMA_METHOD = MethodSentence(
    "ARIMA models (Box and Jenkins 1970) were fitted by exact Gaussian maximum likelihood from "
    "several starts, conditionally on the steps that differencing consumes.",
    ("box1970",),
)
ETS_METHOD = MethodSentence(
    "Exponential smoothing models (Hyndman and others 2008) were fitted by maximum likelihood from "
    "several starts, with their initial states estimated and counted as parameters.",
    ("hyndman2008",),
)
GARCH_METHOD = MethodSentence(
    "GARCH models (Bollerslev 1986) with a constant mean were fitted by maximum likelihood, with "
    "the variance of the series as the presample variance.",
    ("bollerslev1986",),
)
HIDDEN_MARKOV_METHOD = MethodSentence(
    "Hidden Markov models (Zucchini and others 2016) started from their stationary distribution, "
    "and were fitted by maximum likelihood from ten starts. Solutions in which a state collapsed "
    "onto a few steps or onto repeated values were discarded.",
    ("zucchini2016",),
)
AUTOREGRESSION_METHOD = MethodSentence(
    "Autoregressions were fitted by least squares, conditionally on the steps before the first "
    "scored one."
)


def build_volatility_chart(volatility: pd.Series) -> Chart:
    table = volatility.to_frame().rename_axis(index="Time", columns="Standard deviation")
    return Chart("volatility", "Conditional volatility", table)


def build_state_chart(probabilities: pd.DataFrame) -> Chart:
    table = probabilities.rename_axis(index="Time", columns="Probability")
    caption = "Each state's probability, given the whole series."
    return Chart("states", "State probabilities", table, caption)


@dataclass(frozen=True, eq=False, repr=False)
class SeriesForecast(Shown):
    """Forecasts of the steps after a series, with prediction intervals.

    Attributes:
        model: The name of the model.
        table: A row per future time, with the columns `prediction`, `se`, `low` and `high`.
        level: The probability that an interval contains the outcome.
        history: The observed series.
        methods: The description of the model's estimation.
    """

    model: str
    table: pd.DataFrame
    level: float
    history: pd.Series
    methods: Sequence[MethodSentence] = ()

    @property
    def note(self) -> str:
        """The meaning of the limits."""
        return f"low and high: the {format_level(self.level)} prediction interval."

    @property
    def chart(self) -> Chart:
        """The end of the series, followed by the forecasts."""
        shown_count = max(_MIN_HISTORY_STEPS, _HISTORY_PER_FORECAST_STEP * len(self.table))
        table = pd.concat(
            [self.history.iloc[-shown_count:].to_frame("observed"), self.table.drop(columns="se")]
        )
        caption = f"The band is the {format_level(self.level)} prediction interval."
        table = table.rename_axis(index="Time", columns=self.history.name)
        return Chart("forecast", "Forecast", table, caption)

    @property
    def display_table(self) -> pd.DataFrame:
        """`table` with its dates as text."""
        index = self.table.index
        return self.table.set_axis(index.astype(str)) if index.dtype.kind == "M" else self.table

    @property
    def document(self) -> Document:
        return Document(
            title=f"Forecast of {self.history.name}",
            subtitle=f"{format_count(len(self.table), 'step')} ahead, by {self.model}.",
            tables=[Table("", self.display_table, note=self.note)],
            charts=lambda: [self.chart],
            methods=lambda: self.methods,
            data=lambda: {"model": self.model, "level": self.level, "forecast": self.display_table},
        )
