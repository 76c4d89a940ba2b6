"""Averaged predictions as a document: the new rows, and the weights that produced them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whichmodel.base.arrays import BoolArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.comparison.averaging.averages import (
    average_predictions,
    compute_averaging_weights,
    estimate_average_predictions,
)
from whichmodel.comparison.averaging.weights import Weighting, select_weighting
from whichmodel.comparison.presentation.averages import UNCONDITIONAL_METHOD
from whichmodel.comparison.presentation.document import build_document
from whichmodel.comparison.presentation.verdict import collect_diagnostics
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.intervals import DEFAULT_LEVEL, format_level
from whichmodel.core.showing.findings import Finding
from whichmodel.core.showing.shown import Shown
from whichmodel.core.table.columns import get_missing_mask
from whichmodel.core.table.dataset import Dataset, find_matching_names
from whichmodel.report.document import Document, Heading, MethodSentence, Table

_NOTE = (
    f"low and high: {format_level(DEFAULT_LEVEL)} confidence limits of the prediction, which allow "
    "for the uncertainty in the choice of model."
)


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Shown):
    state: ComparisonState
    findings: Sequence[Finding]
    rows: Dataset
    original_rows: pd.DataFrame
    """`rows` as the user wrote them, which are shown beside the predictions."""

    @property
    def document(self) -> Document:
        state, weighting = self.state, select_weighting(self.state)
        criterion, label = weighting.ranking.criterion, weighting.label
        weights = compute_averaging_weights(state, weighting).rename_axis("model")
        missing_masks = dict(self._iterate_missing_predictors(weighting))
        limitations = [
            f"{name!r} has no standard errors"
            for name in weights.index[weights > 0]
            if not isinstance(state.fits[name], HasIntervals)
        ]
        predictions = self._predict_complete_rows(weighting, missing_masks, not limitations)
        note = f"There are no intervals, because {limitations[0]}." if limitations else _NOTE
        table = replace(self._build_table(predictions), note=note)
        description = (
            f"averaged on the scale of the outcome, with {label} weights from {criterion.label}"
        )
        sorted_weights = weights.sort_values(ascending=False, kind="stable").to_frame("weight")
        comparison = build_document(state, self.findings)
        diagnostics = (*self.rows.diagnostics, *_iterate_missing_diagnostics(missing_masks))
        return Document(
            title=f"Predictions for {format_count(self.rows.n_rows, 'row')}",
            subtitle=f"They are {description}.",
            tables=[
                table,
                Table("Weights", sorted_weights, [Heading("weight", "weight", decimals=3)]),
            ],
            verdict=comparison.verdict,
            diagnostics=(*comparison.diagnostics, *diagnostics),
            details=lambda: comparison.tables,
            methods=lambda: [
                *comparison.methods(),
                MethodSentence(f"Predictions were {description}."),
                *([] if limitations else [UNCONDITIONAL_METHOD]),
            ],
            data=lambda: {
                "predictions": table.frame,
                "weights": weights,
                "diagnostics": (*collect_diagnostics(state, self.findings), *diagnostics),
            },
        )

    def _predict_complete_rows(
        self, weighting: Weighting, missing_masks: Mapping[str, BoolArray], interval: bool
    ) -> pd.DataFrame:
        """Return a prediction per row, which is NaN where a predictor is missing."""
        is_incomplete = np.any([np.zeros(self.rows.n_rows), *missing_masks.values()], axis=0)
        complete_indices, rows = np.flatnonzero(~is_incomplete), self.rows
        if not len(complete_indices):
            columns = format_list(map(repr, missing_masks), conjunction="or")
            raise InputError(f"Every new row lacks {columns}.")
        if missing_masks:
            rows = rows.select_columns(self._modelled_columns).take(complete_indices)
        if interval:
            estimates = estimate_average_predictions(self.state, rows, weighting)
            predictions = estimates.to_frame("prediction", DEFAULT_LEVEL)
            if (level_count := len(predictions) // rows.n_rows) > 1:
                levels = predictions.index.get_level_values(-1)[:level_count]
                names = [f"{level}: {name}" for level in levels for name in predictions]
                predictions = pd.DataFrame(
                    predictions.to_numpy().reshape(-1, len(names)), columns=names
                )
        elif (values := average_predictions(self.state, rows, weighting)).ndim > 1:
            raise InputError("An outcome with more than two classes has no single prediction.")
        else:
            predictions = pd.DataFrame({"prediction": values})
        return predictions.set_axis(complete_indices).reindex(range(self.rows.n_rows))

    @property
    def _modelled_columns(self) -> list[str]:
        fitted_data = self.state.aligned.data
        names = fitted_data.names if isinstance(fitted_data, Dataset) else ()
        return [name for name in names if find_matching_names(name, self.rows.names)]

    def _iterate_missing_predictors(self, weighting: Weighting) -> Iterator[tuple[str, BoolArray]]:
        """Skip a column that predictions do not need, such as an outcome, a weight or a time."""
        fitted_data = self.state.aligned.data
        for name in self._modelled_columns:
            if (is_missing := get_missing_mask(self.rows[name])).any():
                assert isinstance(fitted_data, Dataset)
                others = fitted_data.select_columns(key for key in fitted_data.names if key != name)
                try:
                    average_predictions(self.state, others.take(np.arange(1)), weighting)
                except InputError:
                    yield name, is_missing

    def _build_table(self, predictions: pd.DataFrame) -> Table:
        """Display the first column, which often names the rows, and the modelled ones."""
        names: list[str] = []
        for number, name in enumerate([*self.original_rows, *predictions], start=1):
            names.append(name if name and name not in names else f"{name or 'column'} ({number})")
        new_names = names[-predictions.shape[1] :]
        frame = self.original_rows.set_axis(names[: -len(new_names)], axis="columns")
        frame[new_names] = predictions.to_numpy()
        displayed = {names[0], *new_names}
        for name in self._modelled_columns:
            displayed.update(find_matching_names(name, names))
        return Table("", frame, [Heading(name, name) for name in names if name in displayed])


def _iterate_missing_diagnostics(missing_masks: Mapping[str, BoolArray]) -> Iterator[Diagnostic]:
    if missing_masks:
        row_count = int(np.any(list(missing_masks.values()), axis=0).sum())
        causes = format_list(
            f"{name!r} is missing in {int(mask.sum()):,}" for name, mask in missing_masks.items()
        )
        message = f"There is no prediction for {format_count(row_count, 'new row')}: {causes}."
        yield Diagnostic("rows_dropped", message)
