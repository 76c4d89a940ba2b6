"""What fits and checks contribute to a document, beyond scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.report.document import Chart, MethodSentence


class HasMethodDescription(ABC):
    """A fit that can describe how it was estimated."""

    @abstractmethod
    def describe_methods(self) -> Sequence[MethodSentence]:
        """Return sentences for the methods paragraph. Those that fits share are written once."""


@dataclass(frozen=True)
class Recommendation:
    """The answer that a comparison's output opens with.

    Attributes:
        model: The name of the recommended model, or None if none can be recommended.
        headline: One or two short sentences, such as "Keep 5 factors.".
        count: The number of factors or groups that exist, where that was the question.
    """

    model: str | None
    headline: str
    count: int | None = None


@dataclass(frozen=True, eq=False)
class Finding:
    """The result of one check on a comparison, such as parallel analysis.

    Attributes:
        title: The name of the check, and the title of `table`.
        sentences: Sentences that are added to the verdict.
        table: The figures behind them, if any.
        charts: Charts for the report.
        methods: Sentences for the methods paragraph.
        diagnostics: Warnings that are added to the comparison's.
        is_requested: Whether the user asked for it, so that the terminal prints `table`.
        recommendation: If given, it replaces the recommendation of the criteria.
        separated_models: Two models that a test in `sentences` finds significantly different.
        leading_chart_kind: The kind of the featured models' chart that is the default figure.
    """

    title: str
    sentences: Sequence[str] = ()
    table: pd.DataFrame | None = None
    charts: Sequence[Chart] = ()
    methods: Sequence[MethodSentence] = ()
    diagnostics: Sequence[Diagnostic] = ()
    is_requested: bool = False
    recommendation: Recommendation | None = None
    separated_models: tuple[str, ...] = ()
    leading_chart_kind: str | None = None
