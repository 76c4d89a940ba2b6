"""Outcomes that are coded before they are modelled: levels, and `Surv(time, event)`."""

from collections.abc import Hashable

import numpy as np

from whichmodel.base.arrays import AnyArray, BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.core.model import Observed
from whichmodel.core.table.columns import Categories, Column, convert_to_categories
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.numerals import is_number
from whichmodel.distributions.response import Response, validate_rows
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.functions.registry import bind_arguments
from whichmodel.formulas.syntax import Node

MAX_LEVELS = 100


def find_outcome_levels(node: Node, evaluator: Evaluator, is_ordered: bool) -> tuple[Hashable, ...]:
    """Return the levels of the outcome `node` in the training rows, in order if `is_ordered`.

    Raises:
        InputError: There is one level or too many, or an order is needed and none is known.
    """
    data = evaluator.training_data
    column = evaluator.evaluate_column(node, data)
    categories = convert_to_categories(column).drop_unused_levels()
    levels = categories.levels
    if len(levels) < 2:
        raise InputError(
            f"The outcome {node.text} has one level: {data.format_row_location(0)} and every other "
            f"row have {levels[0]!r}.",
            hint="The binomial family needs two levels, and ordinal and multinomial two or more.",
        )
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"The outcome {node.text} has {len(levels):,} levels, past the limit of {MAX_LEVELS}.",
            hint="Merge levels, or for a numeric outcome use the gaussian or negbin family.",
        )
    if not is_ordered or not isinstance(column, Categories) or column.is_ordered:
        return levels
    if (scores := column.scores) is not None and all(level in scores for level in levels):
        return tuple(sorted(levels, key=scores.__getitem__))
    labels = list(map(str, levels))
    if all(map(is_number, labels)):
        return tuple(sorted(levels, key=lambda level: float(str(level))))
    # A declared order is the user's own, unless it is merely alphabetical.
    if len(levels) == 2 or (column.is_declared and labels not in _list_default_orders(labels)):
        return levels
    example = ", ".join(f'"{label}"' for label in labels)
    raise InputError(
        f"The order of the levels of {node.text} is unknown: {format_list(map(repr, labels))}.",
        hint=f"Write ordered({node.text}, levels=c({example})), rearranged from lowest to highest. "
        "If they have no order, use the multinomial family.",
    )


def _list_default_orders(labels: list[str]) -> list[list[str]]:
    return [sorted(labels), sorted(labels, key=str.casefold)]


def read_outcome_codes(
    node: Node, evaluator: Evaluator, levels: tuple[Hashable, ...], data: Dataset
) -> IntArray:
    """Return each row's index into `levels`, or raise `InputError` for another value."""
    categories = convert_to_categories(evaluator.evaluate_column(node, data))
    codes = categories.recode_to_levels(levels).codes
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{node.text} is {categories.levels[categories.codes[row]]!r} in "
            f"{data.format_row_location(row)}, a level that the model was not fitted to."
        )
    return codes


def copy_outcome_columns(
    node: Node, training: Dataset, training_codes: AnyArray, codes: AnyArray
) -> dict[str, Column]:
    """Return the column that makes `node` give `codes`, by copying a training row of each code."""
    names = node.get_column_names()
    if len(names) != 1:
        raise InputError(f"No column can be simulated from the outcome {node.text}.")
    distinct_codes, first_rows = np.unique(training_codes, return_index=True)
    return {names[0]: training[names[0]][first_rows[distinct_codes.searchsorted(codes)]]}


class SurvivalOutcome:
    """Reads `Surv(time, event)`. As in R, the event is 0/1, FALSE/TRUE or 1/2."""

    def __init__(self, node: Node, evaluator: Evaluator) -> None:
        arguments = bind_arguments(node)[0]
        self._node, self._evaluator = node, evaluator
        self._time, self._event = arguments["time"], arguments.get("event")
        codes = self._read_event_codes(evaluator.training_data)
        self._event_code = 2 if codes.max() == 2 and codes.min() >= 1 else 1

    def _read_event_codes(self, data: Dataset) -> FloatArray:
        if self._event is None:
            return np.ones(data.n_rows)
        values = self._evaluator.evaluate_column(self._event, data)
        if isinstance(values, Categories) and not all(is_number(str(v)) for v in values.levels):
            labels, example = format_list(map(repr, values.levels)), values.levels[-1]
            raise InputError(
                f"The event in {self._node.text} has the labels {labels}.",
                hint=f'Name the label of an event, as in {self._event.text} == "{example}".',
            )
        return self._evaluator.convert_to_numbers(self._event, values, data)

    def read_columns(self, data: Dataset) -> tuple[FloatArray, BoolArray]:
        """Return each row's time, and whether it is censored."""
        codes, event_code = self._read_event_codes(data), self._event_code
        is_censored = codes == event_code - 1
        validate_rows(
            ~is_censored & (codes != event_code),
            codes,
            data,
            f"The event in {self._node.text} must be {event_code}, or {event_code - 1} if censored",
            hint="Select one kind of event with a comparison, as in Surv(time, status == 2).",
        )
        return self._evaluator.evaluate_numeric_column(self._time, data), is_censored

    def build_observed(self, response: Response) -> Observed:
        """Without a censored row, the likelihood is that of the times alone."""
        outcomes = {self._time.display_name: response.y}
        if (
            self._event is not None
            and response.is_censored is not None
            and response.is_censored.any()
        ):
            outcomes[self._event.display_name] = 1.0 - response.is_censored
        note = f"Give every model the outcome {self._node.text}: a censored time is not an event."
        return Observed(self._evaluator.training_data.labels, outcomes, "density", note)

    def build_columns(self, times: FloatArray, is_censored: BoolArray | None) -> dict[str, Column]:
        """Return the data columns from which `read_columns` would recover the arguments."""
        if self._time.kind != "name":
            raise InputError(f"No column can be simulated from the time in {self._node.text}.")
        columns: dict[str, Column] = {self._time.value: times}
        if self._event is None:
            return columns
        training = self._evaluator.training_data
        codes = np.zeros(len(times), dtype=bool) if is_censored is None else is_censored
        training_codes = self.read_columns(training)[1]
        return columns | copy_outcome_columns(self._event, training, training_codes, codes)
