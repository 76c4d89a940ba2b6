"""The part of a time-series candidate that its fit refers to."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.sequential import SequentialCandidate
from whichmodel.core.model import GridIndex, Needs
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.time_series.process import Estimate, Process, estimate_process
from whichmodel.families.time_series.series import Series, SeriesEncoder
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula
from whichmodel.report.document import MethodSentence


class TimeSeriesSpecification(SequentialCandidate):
    """Subclasses are frozen dataclasses. `family_label` names the family in headings."""

    family_label: ClassVar[str]

    @property
    @abstractmethod
    def outcome_nodes(self) -> tuple[Node, ...]:
        """The outcomes: each a column, or a one-to-one function of one."""

    @property
    def regressor_formula(self) -> Formula | None:
        """The formula whose terms are the regressors, if the family has any."""
        return None

    @property
    def grid_index(self) -> GridIndex | None:
        """The model's position on a grid of models, if it has one."""
        return None

    @abstractmethod
    def build_process(self, series: Series) -> Process:
        """Bind the model to its training `series`, or raise `InputError` if it cannot describe it.

        `process.validate_length` gives the error for a series that is too short.
        """

    @abstractmethod
    def describe_methods(self) -> Sequence[MethodSentence]:
        """Describe the estimation, for the methods paragraph."""

    @cached_property
    def needs(self) -> Needs:
        formula = self.regressor_formula
        nodes = (*self.outcome_nodes, *(() if formula is None else formula.variables))
        return Needs(
            tuple(dict.fromkeys(name for node in nodes for name in node.get_column_names()))
        )

    def encode_series(self, data: Dataset) -> SeriesEncoder:
        """Encode the steps of `data`, and raise `InputError` if an outcome is constant."""
        encoder = SeriesEncoder(self.outcome_nodes, self.regressor_formula, data)
        series = encoder.series
        for column, values in zip(encoder.outcome_columns, series.values, strict=True):
            if series.observed_count > 1 and np.ptp(values[series.is_observed]) == 0:
                raise InputError(f"The outcome {column!r} is constant, so it has no density.")
        return encoder

    def estimate_series(self, series: Series, seed: int) -> Estimate:
        """Maximise the likelihood of `series`. Each fold of a cross-validation calls this too."""
        return estimate_process(self.build_process(series), seed)
