"""Weighted rows in the form that the EM kernels take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.limits import DESIGN_CELLS, check_size_limit
from whichmodel.core.frequencies import Frequencies
from whichmodel.families.mixture import kernels
from whichmodel.families.mixture.kernels import ComponentSpecification


def count_distinct_rows(
    values: AnyArray, frequencies: Frequencies = None
) -> tuple[AnyArray, FloatArray]:
    """Return the sorted distinct rows of `values`, shape (variable, row), and their frequencies.

    Sorting makes the result of a seeded search independent of the row order.
    """
    order = np.argsort(values[0])
    counts = np.ones(len(order)) if frequencies is None else frequencies.astype(float)
    if (np.diff(values[0, order]) > 0).all():
        return values[:, order], counts[order]
    order = np.lexsort(values[::-1])
    sorted_values = values[:, order]
    earlier, later = sorted_values[:, :-1], sorted_values[:, 1:]
    is_new_row = ((earlier != later) & ~(np.isnan(earlier) & np.isnan(later))).any(axis=0)
    first_indices = np.flatnonzero(np.append(True, is_new_row))
    return sorted_values[:, first_indices], np.add.reduceat(counts[order], first_indices)


@dataclass(frozen=True, eq=False)
class Sample:
    """Encoded rows with frequency weights. `kernels` defines terms, term sums and coefficients.

    Attributes:
        spec: The distribution of a component.
        columns: A row of ones, then the encoded values; shape (1 + variable, row).
        weights: The number of units that each row represents.
        missing: 1 where a number is missing, shape (variable, row); None if none is. `columns` has
            0 there, so the starts, which are computed from `terms`, take it to be the mean.
    """

    spec: ComponentSpecification
    columns: FloatArray
    weights: FloatArray
    missing: FloatArray | None = None

    @classmethod
    def from_values(
        cls, spec: ComponentSpecification, values: AnyArray, weights: FloatArray | None = None
    ) -> Self:
        """Create a sample from `values`, shape (variable, row). `weights` default to 1."""
        columns = np.ones((len(values) + 1, values.shape[1]))
        columns[1:] = values
        is_missing = np.isnan(columns[1:])
        missing = is_missing.astype(float) if is_missing.any() else None
        columns[1:][is_missing] = 0.0
        return cls(spec, columns, columns[0] if weights is None else weights, missing)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_categorical(self) -> bool:
        return self.spec.kind == kernels.CATEGORICAL

    @property
    def n_terms(self) -> int:
        return len(self.spec.term_indices)

    @cached_property
    def terms(self) -> FloatArray:
        """The dense array of terms, shape (term, row). Its size is limited by `DESIGN_CELLS`."""
        check_size_limit(
            self.n_terms * len(self),
            DESIGN_CELLS,
            "cells in the search for starts",
            "Use fewer columns, or diagonal covariance.",
        )
        terms = np.empty((self.n_terms, len(self)))
        kernels.compute_terms(self.spec, self.columns, 0, len(self), terms)
        return terms

    @property
    def coordinates(self) -> FloatArray:
        """The rows as points whose distances measure dissimilarity, shape (dimension, row)."""
        return self.terms[1:] if self.is_categorical else self.columns[1:]

    @cached_property
    def squared_norms(self) -> FloatArray:
        """The squared Euclidean norm of each row's `coordinates`."""
        squared_norms: FloatArray = np.einsum("ji,ji->i", self.coordinates, self.coordinates)
        return squared_norms

    def take_rows(self, row_indices: IntArray, weights: FloatArray) -> Self:
        """Return the subsample at `row_indices`, with new `weights`."""
        missing = None if self.missing is None else self.missing.take(row_indices, axis=1)
        return type(self)(self.spec, self.columns.take(row_indices, axis=1), weights, missing)

    def compute_term_sums(self, memberships: FloatArray) -> FloatArray:
        """Return the term sums, shape (..., term), for `memberships` of shape (..., row)."""
        term_sums: FloatArray = (memberships * self.weights).reshape(-1, len(self)) @ self.terms.T
        return term_sums.reshape(*memberships.shape[:-1], -1)

    def compute_total_term_sums(self) -> FloatArray:
        """Return the term sums of one component that holds every row, shape (1, term)."""
        start = np.zeros((1, self.n_terms))
        term_sums = np.empty_like(start)
        if self.missing is not None:  # Missing values have a standard normal distribution.
            start[0, 1:] = -0.5 * np.equal(*self.spec.term_indices[1:].T)
        kernels.run_e_step(
            self.spec, self.columns, self.missing, self.weights, start, term_sums, start[:0]
        )
        return term_sums

    def estimate_coefficients(self, term_sums: FloatArray) -> FloatArray | None:
        """Return the M step's coefficients, or None if a component is degenerate."""
        coefficients = np.empty_like(term_sums)
        return coefficients if kernels.run_m_step(self.spec, term_sums, coefficients) else None

    def evaluate_mixture(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return membership probabilities, shape (component, row), and each row's log density."""
        row_results = np.empty((len(coefficients) + 1, len(self)))
        term_sums = np.empty_like(coefficients)
        if len(self):
            kernels.run_e_step(
                self.spec,
                self.columns,
                self.missing,
                self.weights,
                coefficients,
                term_sums,
                row_results,
            )
        return row_results[:-1], row_results[-1]
