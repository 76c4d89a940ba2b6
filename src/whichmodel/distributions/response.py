"""The observed side of a likelihood, and the check that locates an invalid row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import Frequencies, count_cases, take_frequencies
from whichmodel.core.splits import Split
from whichmodel.core.table.dataset import Dataset

type ScalarOrArray = FloatArray | float
"""An array that broadcasts against the rows, or one number for all of them."""

type Auxiliary = Sequence[ScalarOrArray]
"""The values of a distribution's parameters after the first, each on the scale of its link."""


@dataclass(frozen=True, eq=False)
class Response:
    """The outcome values of a set of rows, with the known quantities that their density needs.

    Attributes:
        y: The outcome after any transformation, shape (n_rows,). For a distribution with
            trials, the number of successes.
        weights: Precisions or numbers of trials, as `Distribution.weight_type` declares.
        offset: The known part of the linear predictor.
        log_jacobian: The log absolute derivative of the outcome's transformation.
        frequencies: The number of identical cases in each row. Densities and their derivatives
            describe one case, so only a sum or a mean over rows uses these.
        is_censored: Whether each `y` is only a lower bound; None if the outcome is not `Surv`.
    """

    y: FloatArray
    weights: ScalarOrArray = 1.0
    offset: ScalarOrArray = 0.0
    log_jacobian: ScalarOrArray = 0.0
    frequencies: Frequencies = None
    is_censored: BoolArray | None = None

    @property
    def n_cases(self) -> int:
        return count_cases(len(self.y), self.frequencies)

    @cached_property
    def distinct_values(self) -> tuple[FloatArray, IntArray]:
        """The sorted distinct values of `y`, and each row's index into them."""
        return np.unique(self.y, return_inverse=True)

    @cached_property
    def typical_deviation(self) -> float:
        """The median distance between consecutive distinct values of `y`, times their number."""
        gaps = np.diff(self.distinct_values[0])
        return float(np.median(gaps)) * len(gaps) if len(gaps) else 0.0

    @cached_property
    def zero_rows(self) -> IntArray:
        return np.flatnonzero(self.y == 0)

    @cached_property
    def at_zero(self) -> Response:
        """The same rows, with every outcome set to zero."""
        return replace(self, y=np.zeros(len(self.y)))

    def take_rows(self, rows: IntArray | slice) -> Response:
        fields = (self.weights, self.offset, self.log_jacobian)
        weights, offset, log_jacobian = (
            values[rows] if isinstance(values, np.ndarray) else values for values in fields
        )
        frequencies = take_frequencies(self.frequencies, rows)
        is_censored = None if self.is_censored is None else self.is_censored[rows]
        return Response(self.y[rows], weights, offset, log_jacobian, frequencies, is_censored)

    def select_training_cases(self, split: Split) -> Response:
        response = self.take_rows(split.train)
        if split.withheld_cases is None:
            return response
        return replace(response, frequencies=split.select_training_frequencies(self.frequencies))


def take_auxiliary_rows(auxiliary: Auxiliary, rows: IntArray | BoolArray | slice) -> Auxiliary:
    """Select `rows` from each entry of `auxiliary` that has one value per row."""
    return [values[rows] if isinstance(values, np.ndarray) else values for values in auxiliary]


def validate_rows(
    is_invalid: BoolArray,
    values: FloatArray,
    data: Dataset,
    constraint: str,
    hint: str | None = None,
) -> None:
    """Raise `InputError` for the first row of `data` where `is_invalid` is true.

    The message is `constraint`, followed by the row's location and its entry in `values`.
    """
    if is_invalid.any():
        row_index = is_invalid.argmax()
        raise InputError(
            f"{constraint}: {data.format_row_location(row_index)} has {values[row_index]:g}.",
            hint=hint,
        )


def validate_positive_outcome(values: FloatArray, data: Dataset, subject: str) -> None:
    """Raise `InputError`, with a family that would suit, unless all `values` are positive."""
    hint = "Use the gaussian or student_t family."
    if (values >= 0).all():
        hint = 'For amounts with exact zeros, use the tweedie family, or add hurdle="~ 1".'
    validate_rows(values <= 0, values, data, f"{subject} must be positive", hint)
