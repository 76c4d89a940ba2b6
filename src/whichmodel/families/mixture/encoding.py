"""The interface between a family's data and the EM search."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.core.frequencies import Frequencies, list_case_rows
from whichmodel.families.mixture.em import Solution
from whichmodel.families.mixture.sample import Sample


class Encoding(ABC):
    """A transformation, estimated from the data, between a family's values and a `Sample`.

    Every array of values has shape (variable, row).
    """

    def compute_log_jacobians(self, values: AnyArray) -> FloatArray:
        """Return the term that converts each encoded row's log density to that of `values`."""
        return np.zeros(values.shape[1])

    @abstractmethod
    def refit_encoding(self, values: AnyArray, frequencies: Frequencies = None) -> Self:
        """Return an encoding with the same options, estimated from `values` alone."""

    @abstractmethod
    def encode_rows(self, values: AnyArray) -> Sample:
        """Encode every row of `values`, in order and with a weight of 1."""

    @abstractmethod
    def encode_distinct_rows(self, values: AnyArray, frequencies: Frequencies = None) -> Sample:
        """Encode each distinct row of `values` once, with its frequency as its weight."""

    @abstractmethod
    def generate_replicates(
        self, solution: Solution, template: AnyArray, rng: np.random.Generator
    ) -> Iterator[AnyArray]:
        """Yield an unlimited number of arrays of values that are sampled from `solution`.

        Each has the shape and the missing-value pattern of `template`.
        """

    def sample_cases(
        self, solution: Solution, template: AnyArray, counts: IntArray, rng: np.random.Generator
    ) -> tuple[AnyArray, IntArray]:
        """Sample `counts[row]` cases like each row of `template`; return rows and frequencies."""
        rows = list_case_rows(counts, "a simulation")
        return next(self.generate_replicates(solution, template[:, rows], rng)), np.ones_like(rows)

    def compute_predictive_coefficients(self, solution: Solution) -> FloatArray:
        """Return the coefficients with which held-out rows are scored."""
        return solution.coefficients
