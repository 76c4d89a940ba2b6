"""The held-out losses of a comparison against a benchmark, as a table and sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import nan

import numpy as np
import pandas as pd

from whichmodel.base.text_formatting import format_model_names
from whichmodel.comparison.forecasts.losses import HeldOutLosses
from whichmodel.comparison.forecasts.testing import (
    compute_confidence_set_p_values,
    run_clark_west,
    run_diebold_mariano,
)
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.shown import Shown
from whichmodel.criteria.cross_validation import MeanSquaredError
from whichmodel.report.document import Chart, Document, Heading, MethodSentence, Table

DIEBOLD_MARIANO = MethodSentence(
    "Held-out losses were compared by the test of Diebold and Mariano (1995), with paired errors "
    "that allow for any groups and times.",
    ("diebold1995",),
)
CLARK_WEST = MethodSentence(
    "Nested models were also compared by the one-sided test of Clark and West (2007).",
    ("clark2007",),
)
_CONFIDENCE_SET = MethodSentence(
    "The model confidence set (Hansen, Lunde and Nason 2011) used the range statistic, whose "
    "distribution was simulated from a multivariate t.",
    ("hansen2011",),
)
_HEADINGS = (
    Heading("r2_oos", "OOS R2", decimals=4, definition="1 - MSE / the benchmark's MSE"),
    Heading("dm", "t", "Diebold-Mariano", decimals=2),
    Heading("p_dm", "p", "Diebold-Mariano", style="p"),
    Heading("cw", "t", "Clark-West", decimals=2),
    Heading("p_cw", "p", "Clark-West", style="p"),
    Heading("p_mcs", "MCS p", style="p", definition="of the model confidence set"),
)


@dataclass(frozen=True, eq=False, repr=False)
class ForecastTests(Shown):
    """The result of `Comparison.compare_forecasts`.

    Attributes:
        state: The comparison's values.
        losses: Its held-out losses.
        benchmark: The name of the model that the others are tested against.
    """

    state: ComparisonState
    losses: HeldOutLosses
    benchmark: str

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model: its score, `r2_oos`, `dm`, `p_dm`, `cw`, `p_cw` and `p_mcs`.

        A positive statistic favours the model over the benchmark. `p_dm` is two-sided and `p_cw`
        one-sided. A value that does not apply is NaN.
        """
        state, losses, benchmark, rows = self.state, self.losses, self.benchmark, {}
        reference, p_values = (
            losses.scores[benchmark].total,
            compute_confidence_set_p_values(state, losses),
        )
        has_r2 = isinstance(losses.criterion, MeanSquaredError) and reference > 0
        for name, score in losses.scores.items():
            rows[name] = row = [score.total, 1 - score.total / reference if has_r2 else nan]
            for run_test in (run_diebold_mariano, run_clark_west):
                test = None if name == benchmark else run_test(state, losses, benchmark, name)
                row += [nan, nan] if test is None else [test.statistic, test.p]
            row.append(p_values[name])
        columns = [losses.criterion.name, *(heading.key for heading in _HEADINGS)]
        return pd.DataFrame(rows.values(), pd.Index(list(rows), name="model"), columns)

    @property
    def verdict(self) -> str:
        """The answer in sentences."""
        return "\n\n".join(self._iterate_paragraphs())

    def _iterate_paragraphs(self) -> Iterator[str]:
        units, benchmark = self.losses.scores[self.benchmark].units, f"'{self.benchmark}'"
        if reason := self.state.error_estimator.check_block_count(units):
            yield f"No model can be tested against {benchmark}, because {reason}."
            return
        table, column = self.table, self.losses.criterion.name
        rivals = table.drop(index=self.benchmark)
        is_lower = rivals[column] < table.loc[self.benchmark, column]
        is_different = _apply_holm(rivals["p_dm"])
        has_signal = _apply_holm(rivals["p_cw"]) & ~(is_lower & is_different)
        if better := list(rivals.index[is_lower & is_different]):
            verb = "forecasts" if len(better) == 1 else "forecast"
            yield f"{format_model_names(better)} {verb} better than {benchmark}."
        elif (has_signal & is_lower).any():
            yield f"There is predictability beyond {benchmark}, but no clear gain in accuracy."
        else:
            yield f"No model forecasts clearly better than {benchmark}."
        sentences = []
        if names := list(rivals.index[has_signal]):
            sentences.append(
                f"By the Clark-West test the extra terms of {format_model_names(names)} have "
                "predictive value, which the error of estimating them can outweigh."
            )
        if names := list(rivals.index[~is_lower & is_different]):
            sentences.append(f"{benchmark} forecasts better than {format_model_names(names)}.")
        retained = list(table.index[table["p_mcs"] > SIGNIFICANCE_LEVEL])
        sentences.append(f"The 95% model confidence set is {format_model_names(retained)}.")
        if len(rivals) > 1:
            sentences.append(
                f"These statements allow for testing {len(rivals)} models by Holm's method; the "
                "p-values of the two tests in the table do not."
            )
        yield " ".join(sentences)

    def _build_chart(self) -> Chart:
        losses, timeline = self.losses, self.state.dependence.timeline
        score = losses.scores[self.benchmark]
        reference = losses.get_pointwise(self.benchmark)
        units = np.arange(len(reference)) if score.units is None else score.units
        leaders = self.table[losses.criterion.name].drop(self.benchmark).nsmallest(5).index
        weights = 1 if score.frequencies is None else score.frequencies
        gains = pd.DataFrame(
            {name: weights * (reference - losses.get_pointwise(name)) for name in leaders}
        )
        table = gains.groupby(units if timeline is None else timeline.times[units]).sum().cumsum()
        table = table.rename_axis(
            index="Row" if timeline is None else "Time", columns="Cumulative gain"
        )
        caption = "A line rises while that model has a lower held-out loss than the benchmark."
        return Chart("cumulative", f"Gain over '{self.benchmark}'", table, caption)

    @property
    def document(self) -> Document:
        table, criterion, plan = self.table, self.losses.criterion, self.losses.held_out.fold_plan
        headings = [heading for heading in _HEADINGS if table[heading.key].notna().any()]
        methods = [
            DIEBOLD_MARIANO,
            *[CLARK_WEST] * table["cw"].notna().any().item(),
            _CONFIDENCE_SET,
        ]
        note = "A positive t favours the model over the benchmark."
        diagnostics = self.state.diagnostics + tuple(
            item.with_model(name)
            for name, score in self.losses.scores.items()
            for item in score.diagnostics
        )
        diagnostics = tuple(
            item for item in diagnostics if item.code not in ("set_aside", "unavailable")
        )
        return Document(
            title=f"Held-out forecasts against '{self.benchmark}'",
            subtitle=f"Cross-validation: {plan.description}."
            if plan and criterion.is_cross_validated
            else "",
            tables=[
                Table("", table, [Heading(criterion.name, criterion.label), *headings], note=note)
            ],
            verdict=self.verdict,
            diagnostics=diagnostics,
            charts=lambda: [self._build_chart()],
            methods=lambda: methods,
            data=lambda: {
                "benchmark": self.benchmark,
                "models": table.rename_axis("name"),
                "verdict": self.verdict,
                "diagnostics": diagnostics,
            },
            opens_with_verdict=True,
        )


def _apply_holm(p_values: pd.Series) -> pd.Series:
    """Return which of `p_values` Holm's method rejects. NaN is not a test."""
    ordered = p_values.dropna().sort_values()
    adjusted = (ordered * np.arange(len(ordered), 0, -1)).cummax()
    return (adjusted <= SIGNIFICANCE_LEVEL).reindex(p_values.index, fill_value=False)
