"""The left side of a formula, evaluated with its weights and offset and validated."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.model import Observed
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.numerals import is_number
from whichmodel.core.tie_inflation import TieInflation
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.categorical import CategoricalDistribution
from whichmodel.distributions.count import validate_counts
from whichmodel.distributions.registry import create_distribution
from whichmodel.distributions.response import Response, ScalarOrArray, validate_rows
from whichmodel.families.regression.family_advice import suggest_family
from whichmodel.families.regression.outcome_coding import (
    SurvivalOutcome,
    copy_outcome_columns,
    find_outcome_levels,
    read_outcome_codes,
)
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.transformation import Transformation


class Outcome:
    """Converts between the columns of a table and the `Response` of one distribution.

    Attributes:
        node: The left side of the formula.
        distribution: The distribution whose support the outcome must lie in.
        transformation: The one-to-one function of a column that `node` applies, or that the
            family implies, if any.
        class_labels: The levels of a categorical outcome, or of a binary one written as text.
        response: The response of the training rows.
    """

    def __init__(
        self,
        node: Node,
        family: Distribution | str,
        weights: str | None,
        offsets: tuple[Node, ...],
        evaluator: Evaluator,
    ) -> None:
        """Read the training rows of `evaluator`. `weights` names the precisions or trials."""
        self.node = node
        self.distribution = create_distribution(family) if isinstance(family, str) else family
        self._weights_column, self._offsets, self._evaluator = weights, offsets, evaluator
        self.transformation: Transformation | None = None
        self.class_labels: tuple[Hashable, ...] | None = None
        self._survival: SurvivalOutcome | None = None
        self._positive_distribution: Distribution | None = None
        training = evaluator.training_data
        if node.is_call_to("cbind"):
            if not self.distribution.has_trials or len(node.args) != 2:
                raise InputError(
                    f"{node.text} must be cbind(successes, failures), with the binomial or "
                    "betabinomial family."
                )
        elif node.is_call_to("Surv"):
            self._survival = SurvivalOutcome(node, evaluator)
        elif self.distribution.is_categorical:
            self.class_labels = find_outcome_levels(node, evaluator, self.distribution.is_ordered)
            self.distribution = self.distribution.with_levels(self.class_labels)
        elif self.distribution.has_trials:
            self.class_labels = self._find_class_labels(training)
        elif node.kind == "name" and (equivalent := self.distribution.get_log_scale_equivalent()):
            self._positive_distribution, self.distribution = self.distribution, equivalent
            logarithm = Node(f"log({node.text})", "call", "log", (node,), depth=1)
            self.transformation = Transformation(logarithm, node.value, evaluator)
        elif node.kind != "name" and self.distribution.measure == "density":
            self._read_values(training)  # Its errors are more specific than the transformation's.
            self.transformation = Transformation.from_expression(node, evaluator)
        self.response = replace(self.read_response(training), frequencies=training.frequencies)
        self.distribution.validate_sample(self.response, node.text)

    @property
    def is_discrete(self) -> bool:
        return self.distribution.measure == "mass"

    @cached_property
    def total_ss(self) -> float:
        """The weighted sum of squares about the mean."""
        y, response = self.response.y, self.response
        weights = weight_rows(np.broadcast_to(response.weights, y.shape), response.frequencies)
        return float(np.sum(weights * np.square(y - np.sum(weights * y) / weights.sum())))

    @cached_property
    def observed(self) -> Observed:
        """The training rows and their untransformed outcome, for the comparability check."""
        training, note = self._evaluator.training_data, ""
        if self.transformation is not None:
            name = self.transformation.column
            outcomes = {name: training.numbers(name)}
        elif self._survival is not None:
            return self._survival.build_observed(self.response)
        elif isinstance(distribution := self.distribution, CategoricalDistribution):
            y = self.response.y
            y = (
                np.array(distribution.levels, float)[y.astype(int)]
                if distribution.has_scores
                else y
            )
            outcomes = {self.node.display_name: y}
            return Observed(training.labels, outcomes, "mass", is_categorical=True)
        else:
            outcomes = {self.node.display_name: self.response.y}
            if self.node.kind != "name" and not self.is_discrete:
                note = (
                    f"{self.node.text} is not a one-to-one function of one column with a finite, "
                    "non-zero slope at every row, so no Jacobian can put it on another scale."
                )
        ((name, y),) = outcomes.items()
        inflation = self._measure_tie_inflation(name, y)
        measure = self.distribution.measure
        if measure == "mixed" and y.all():  # Only the density of the positive values is evaluated.
            measure = "density"
        return Observed(training.labels, outcomes, measure, note, inflation)

    def _measure_tie_inflation(self, name: str, y: FloatArray) -> TieInflation | None:
        """Measure the effect of ties in the untransformed `y` on the density of the response."""
        distribution = self.distribution
        # A density on the positive numbers, such as the gamma, is smooth in the logarithm.
        is_log_scale = distribution.is_scale_family and not distribution.is_location_family
        if self.is_discrete or not (self.transformation is not None or (is_log_scale and y.all())):
            return None
        z, slopes = self.response.y, np.exp(self.response.log_jacobian) + np.zeros(len(y))
        if is_log_scale:
            z, slopes = np.log(z), slopes / z
        return TieInflation.from_scale(name, y, z, slopes)

    @cached_property
    def family_advice(self) -> tuple[Diagnostic, ...]:
        """The note for a Gaussian default, if an untransformed outcome is a count or is binary."""
        if self.transformation is not None:
            return ()
        return suggest_family(self.node.text, self.response.y)

    def invert_transformation(self, values: FloatArray) -> FloatArray:
        """Map `values` of the formula's left side to the scale of the untransformed column."""
        return values if self.transformation is None else self.transformation.invert_values(values)

    def read_offset(self, data: Dataset) -> ScalarOrArray:
        """Return the sum of the offsets in each row of `data`, or 0 if the model has none."""
        return sum(
            (self._evaluator.evaluate_numeric_column(node, data) for node in self._offsets), 0.0
        )

    def read_response(self, data: Dataset) -> Response:
        """Evaluate the outcome, weights and offset on `data`.

        Raises:
            InputError: A weight is not positive, or an outcome is outside the support.
        """
        weights, offset = self._read_weights(data), self.read_offset(data)
        if self.node.is_call_to("cbind"):
            successes, failures = (
                validate_counts(
                    self._evaluator.evaluate_numeric_column(node, data), node.text, data
                )
                for node in self.node.args
            )
            return Response(successes, successes + failures, offset)
        if self._survival is not None:
            times, is_censored = self._survival.read_columns(data)
            times = self.distribution.validate_response(times, weights, self.node.text, data)
            return Response(times, weights, offset, is_censored=is_censored)
        if self.distribution.is_categorical:
            assert self.class_labels is not None
            codes = read_outcome_codes(self.node, self._evaluator, self.class_labels, data)
            return Response(codes.astype(float), weights, offset)
        values = self._read_values(data)
        if (positive := self._positive_distribution) is not None:
            log_y = np.log(positive.validate_response(values, weights, self.node.text, data))
            return Response(log_y, weights, offset, -log_y)
        y = self.distribution.validate_response(values, weights, self.node.text, data)
        if self.transformation is None:
            return Response(y, weights, offset)
        slope = self.transformation.evaluate_with_derivative(
            data.numbers(self.transformation.column)
        )[1]
        return Response(y, weights, offset, np.log(np.abs(slope)))

    def build_columns(
        self, y: FloatArray, weights: ScalarOrArray, is_censored: BoolArray | None = None
    ) -> dict[str, Column]:
        """Return the data columns from which `read_response` would recover a simulated `y`."""
        node = self.node
        if self._survival is not None:
            return self._survival.build_columns(y, is_censored)
        if self.distribution.is_categorical:
            return copy_outcome_columns(node, self._evaluator.training_data, self.response.y, y)
        if self.transformation is not None:
            return {self.transformation.column: self.invert_transformation(y)}
        if node.is_call_to("cbind") and all(argument.kind == "name" for argument in node.args):
            return {node.args[0].value: y, node.args[1].value: weights - y}
        if node.kind != "name":
            raise InputError(f"No column can be simulated from the outcome {node.text}.")
        if self.class_labels is not None and np.ndim(weights) == 0:
            return {node.value: Categories(y.astype(int), self.class_labels, is_declared=True)}
        return {node.value: y / weights if self.distribution.has_trials else y}

    def _read_weights(self, data: Dataset) -> ScalarOrArray:
        if self._weights_column is None:
            return 1.0
        weights = data.numbers(self._weights_column)
        constraint = f"The weights {self._weights_column!r} must be positive"
        validate_rows(~(weights > 0), weights, data, constraint)
        return weights

    def _read_values(self, data: Dataset) -> FloatArray:
        """Evaluate the left side as numbers, with `class_labels` coded as 0 and 1."""
        values = self._evaluator.evaluate_column(self.node, data)
        if isinstance(values, Categories):
            if self.class_labels is not None:
                return values.recode_to_levels(self.class_labels).codes.astype(float)
            levels = values.drop_unused_levels().levels
            if len(levels) > 2 and not any(is_number(str(level)) for level in levels):
                raise InputError(
                    f"The outcome {self.node.text} must hold numbers, but "
                    f"{data.format_row_location(0)} has {values.levels[values.codes[0]]!r}.",
                    hint="For labels, use the ordinal or multinomial family.",
                )
            if not self.is_discrete and len(levels) == 2:
                raise InputError(
                    f"The outcome {self.node.text} has the two labels {format_list(levels)}.",
                    hint="Use the binomial family.",
                )
        return self._evaluator.convert_to_numbers(self.node, values, data)

    def _find_class_labels(self, data: Dataset) -> tuple[Hashable, ...] | None:
        values = self._evaluator.evaluate_column(self.node, data)
        if not isinstance(values, Categories):
            return None
        levels = values.drop_unused_levels().levels
        if len(levels) != 2:
            raise InputError(
                f"A binomial outcome needs two labels, but {self.node.text} has "
                f"{len(levels)}: {format_list(map(repr, levels))}.",
                hint="Use the ordinal or multinomial family." if len(levels) > 2 else None,
            )
        return levels
