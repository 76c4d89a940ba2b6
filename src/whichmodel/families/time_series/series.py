"""A series as arrays, and its conversion from and to the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.intervals import IntervalScale
from whichmodel.core.model import Observed
from whichmodel.core.table.columns import get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.tie_inflation import TieInflation
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.functions.registry import FUNCTIONS, validate_calls
from whichmodel.formulas.names import iterate_source_columns
from whichmodel.formulas.syntax import Node, make_column_node, parse_expression
from whichmodel.formulas.terms import Formula, parse_formula
from whichmodel.formulas.transformation import Transformation

_CALL_PATTERN = re.compile(r"\s*(\w+)\(.+\)\s*")


def parse_outcome(text: object) -> Node:
    """Parse a call such as `log(y)`. Any other text is the name of a column."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"outcome must be the name of a column, not {text!r}.")
    if (match := _CALL_PATTERN.fullmatch(text)) is None or match[1] not in FUNCTIONS:
        return make_column_node(text)
    validate_calls(node := parse_expression(text), ())
    return node


def parse_series_formula(text: object) -> Formula:
    """Parse a formula, or an outcome alone, and raise `InputError` for what a series cannot use."""
    if not isinstance(text, str):
        raise InputError(f"formula must be text, not {type(text).__name__}.")
    return _parse_formula_text(text)


@lru_cache(maxsize=64)  # A search builds hundreds of models from one formula.
def _parse_formula_text(text: str) -> Formula:
    if "~" not in text:
        return Formula(parse_outcome(text), ((),), ())
    formula = parse_formula(text)
    if formula.random_terms:
        raise InputError(
            f"A time-series model takes no random effect, such as {formula.random_terms[0]}."
        )
    if formula.offsets:
        raise InputError("A time-series model takes no offset.", "Subtract it from the outcome.")
    if formula.random_terms or any(node.is_call_to("s") for node in formula.variables):
        raise InputError("A time-series model takes no random effects and no smooths.")
    for node in (formula.response, *formula.variables):
        validate_calls(node, ())
    for node in formula.variables:
        sources = iterate_source_columns(node.get_column_names())
        if set(sources) & set(formula.response.get_column_names()):
            raise InputError(
                f"The regressor {node.text} uses the outcome's column.",
                hint="For lags of the outcome, raise p in `order`.",
            )
    return formula


@dataclass(frozen=True, eq=False)
class Series:
    """Consecutive time steps.

    Attributes:
        values: The transformed outcomes, shape (outcome, step). A step at which an outcome or a
            regressor is missing is a gap, and is NaN in every outcome.
        regressors: The design without its intercept, shape (column, step); 0 where it is missing.
        regressor_names: The name of each regressor.
        log_jacobian: The log of the transformations' absolute slopes at each step.
        rows: The table that the steps were read from, which locates a step in an error message.
    """

    values: FloatArray
    regressors: FloatArray
    regressor_names: tuple[str, ...]
    log_jacobian: FloatArray
    rows: Dataset

    @property
    def y(self) -> FloatArray:
        """The first outcome."""
        y: FloatArray = self.values[0]
        return y

    @cached_property
    def is_observed(self) -> BoolArray:
        return ~np.isnan(self.y)

    @cached_property
    def observed_count(self) -> int:
        return int(self.is_observed.sum())

    @property
    def step_count(self) -> int:
        return len(self.y)

    def find_origins(self, targets: IntArray, horizon: int) -> IntArray:
        """Return the last observed step at least `horizon` before each of `targets`, or -1."""
        observed = np.append(-1, np.flatnonzero(self.is_observed))
        return observed[np.maximum(np.searchsorted(observed, targets - horizon, "right") - 1, 0)]

    def append_steps(self, later: Series) -> Series:
        """Return this series followed by `later`."""
        return replace(
            self,
            values=np.hstack([self.values, later.values]),
            regressors=np.hstack([self.regressors, later.regressors]),
            log_jacobian=np.append(self.log_jacobian, later.log_jacobian),
        )


class SeriesEncoder:
    """Learns transformations, levels and bases from `data`, and applies them to any steps.

    Attributes:
        data: The training steps.
        outcome_columns: The column of each outcome.
        regressor_columns: The columns that the regressors are computed from.
        series: The encoded training steps.
    """

    def __init__(self, outcomes: Sequence[Node], formula: Formula | None, data: Dataset) -> None:
        self.data, self._outcomes = data, tuple(outcomes)
        for node in outcomes:
            if len(node.get_column_names()) != 1:
                raise InputError(f"The outcome {node.text} must be a function of one column.")
        self.outcome_columns = tuple(node.get_column_names()[0] for node in outcomes)
        variables = () if formula is None else formula.variables
        names = (name for node in variables for name in node.get_column_names())
        self.regressor_columns = tuple(dict.fromkeys(names))
        for column in self.outcome_columns:
            data.numbers(column)  # Rejects text before any row is found to be missing.
        complete = _take_complete_rows(data, (*self.outcome_columns, *self.regressor_columns))[1]
        if not complete.n_rows:
            raise InputError("The series has no step with a value in every column of the model.")
        self._encoder = Encoder(complete, {})
        self._transformations = list(map(self._create_transformation, outcomes))
        self._design = None if formula is None else self._encoder.build_design(formula)
        self.series = self.read_series(data)
        self._observed_cache: tuple[IntArray, Observed] | None = None

    def _create_transformation(self, node: Node) -> Transformation | None:
        if node.kind == "name":
            return None
        evaluator = self._encoder.evaluator
        evaluator.evaluate_numeric_column(node, evaluator.training_data)
        if (transformation := Transformation.from_expression(node, evaluator)) is None:
            raise InputError(
                f"The outcome {node.text} is not a one-to-one function of its column, with a "
                "finite, non-zero slope at every step.",
                hint="To difference a series, set d in `order`.",
            )
        return transformation

    def read_series(self, data: Dataset) -> Series:
        """Encode the rows of `data` as consecutive steps."""
        count = data.n_rows
        regressors = np.zeros((0, count))
        names: tuple[str, ...] = ()
        if (design := self._design) is not None and self.regressor_columns:
            kept = [index for index, term in enumerate(design.terms) if term]
            names = tuple(design.names[index] for index in kept)
            indices, rows = _take_complete_rows(data, self.regressor_columns)
            regressors = np.zeros((len(kept), count))
            columns = [design.raw_columns[index] for index in kept]
            regressors[:, indices] = self._encoder.build_matrix(columns, rows)
        indices, rows = _take_complete_rows(data, (*self.outcome_columns, *self.regressor_columns))
        values, log_jacobian = np.full((len(self._outcomes), count), np.nan), np.zeros(count)
        for row, column, item in zip(
            values, self.outcome_columns, self._transformations, strict=True
        ):
            row[indices] = y = rows.numbers(column)
            if item is not None and len(indices):
                row[indices] = self._encoder.evaluator.evaluate_numeric_column(item.node, rows)
                log_jacobian[indices] += np.log(np.abs(item.evaluate_with_derivative(y)[1]))
        return Series(values, regressors, names, log_jacobian, data)

    def invert_values(self, values: FloatArray, outcome_index: int = 0) -> FloatArray:
        """Map `values` of one outcome, of any shape, to the scale of its column."""
        transformation = self._transformations[outcome_index]
        return values if transformation is None else transformation.invert_values(values)

    @property
    def interval_scale(self) -> IntervalScale | None:
        """The transformation of the first outcome, if it has one."""
        if (item := self._transformations[0]) is None:
            return None
        return IntervalScale(lambda y: item.evaluate_with_derivative(y)[0], item.invert_values)

    def describe_steps(self, steps: IntArray) -> Observed:
        """Return the labels and untransformed outcomes of `steps`, for the comparability check.

        The latest result is cached, because the fits of a search all ask for the same steps.
        """
        cache = self._observed_cache
        if cache is None or not (cache[0] is steps or np.array_equal(cache[0], steps)):
            outcomes = {name: self.data.numbers(name)[steps] for name in self.outcome_columns}
            inflation = None
            if len(outcomes) == 1 and self._transformations[0] is not None:
                ((name, y),), series = outcomes.items(), self.series
                slopes = np.exp(series.log_jacobian[steps])
                inflation = TieInflation.from_scale(name, y, series.y[steps], slopes)
            observed = Observed(self.data.labels[steps], outcomes, "density", "", inflation)
            cache = self._observed_cache = steps, observed
        return cache[1]


def _take_complete_rows(data: Dataset, columns: Sequence[str]) -> tuple[IntArray, Dataset]:
    is_missing = np.any([get_missing_mask(data[name]) for name in columns], axis=0)
    indices = np.flatnonzero(~is_missing)
    return indices, data.select_columns(columns).take(indices) if is_missing.any() else data
