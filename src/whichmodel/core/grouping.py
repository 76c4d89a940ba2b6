"""The grouping factors of random effects, and the level at which each parameter is estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray

# A direction lies in a span if the squared sine of its angle to that span is below this.
_SPAN_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """A partition of the rows into groups, with the columns whose effects vary between them.

    Attributes:
        name: The factor as a formula writes it, such as "batch:cask".
        codes: Each row's index into `labels`. Every label occurs.
        labels: The name of each group.
        design: The columns of the random effects, shape (effect, row).
        variance_count: The number of identifiable variances and covariances of the effects.
    """

    name: str
    codes: IntArray
    labels: Sequence[object]
    design: FloatArray
    variance_count: int = 0

    @property
    def group_count(self) -> int:
        return len(self.labels)

    def is_nested_in(self, other: GroupingFactor) -> bool:
        """Return whether each of these groups lies within one group of `other`."""
        return self.group_count >= other.group_count and is_constant_within(other.codes, self.codes)

    def has_same_groups(self, other: GroupingFactor) -> bool:
        return self.group_count == other.group_count and self.is_nested_in(other)

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        """Sum `values`, shape (column, row), within each group. The result is (column, group)."""
        sums = [np.bincount(self.codes, column, self.group_count) for column in values]
        return np.array(sums).reshape(len(values), self.group_count)

    @cached_property
    def _group_basis(self) -> list[FloatArray]:
        """`design` made orthonormal within each group, with zeros where a column is aliased."""
        basis: list[FloatArray] = []
        for column in self.design:
            residual = column
            for vector in basis:
                residual = (
                    residual - vector * np.bincount(self.codes, vector * residual)[self.codes]
                )
            original_ss, ss = self.sum_by_group(np.square([column, residual]))
            norms = np.sqrt(np.where(ss > _SPAN_TOLERANCE**2 * original_ss, ss, np.inf))
            basis.append(residual / norms[self.codes])
        return basis

    def compute_projected_gram(self, matrix: FloatArray) -> FloatArray:
        """Return the Gram matrix of `matrix` after projection on the span of the random effects."""
        gram = np.zeros((len(matrix), len(matrix)))
        for vector in self._group_basis:
            sums = self.sum_by_group(matrix * vector)
            gram += sums @ sums.T
        return gram


@dataclass(frozen=True, eq=False)
class GroupStructure:
    """How the groups of a comparison's mixed models determine its folds, errors and penalties.

    Attributes:
        factors: The models' grouping factors with the effects of all models, fewest groups first.
        clusterings: The factors on which paired errors cluster. They are mutually crossed.
        held_out_factors: The factors whose groups the folds hold out; empty if they hold out rows.
        is_modelled: Whether some model has a random effect for every factor in `clusterings`.
        is_declared: Whether the user gave `groups`.
        row_hold_out_reason: Why rows are held out, if the user did not ask for that. It completes
            "because".
        has_parameter_levels: Whether the level of each parameter of each model is known.
    """

    factors: tuple[GroupingFactor, ...]
    clusterings: tuple[GroupingFactor, ...]
    held_out_factors: tuple[GroupingFactor, ...]
    is_modelled: bool
    is_declared: bool
    row_hold_out_reason: str | None
    has_parameter_levels: bool


def is_constant_within(values: IntArray, codes: IntArray) -> bool:
    """Return whether the rows that share one of `codes` share one of `values`."""
    representatives = np.empty(codes.max() + 1, dtype=values.dtype)
    representatives[codes] = values
    return bool(np.array_equal(representatives[codes], values))


def find_group_directions(
    gram: FloatArray, projected_grams: Sequence[FloatArray]
) -> list[FloatArray]:
    """Return, for each factor, a basis of the coefficients at its level or an earlier factor's.

    A direction is group-level if a factor's random effects span it, as they do the intercept, a
    predictor that is constant within groups, and one with a random slope (Delattre, Lavielle and
    Poursat 2014). A basis has shape (coefficient, direction).

    Args:
        gram: The Gram matrix of the design, which may have aliased columns.
        projected_grams: `GroupingFactor.compute_projected_gram` of the design, for each factor.
    """
    norms = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    is_kept = values > _SPAN_TOLERANCE
    whitener = vectors[:, is_kept] / np.sqrt(values[is_kept]) / norms[:, None]
    projector_sum, bases = np.zeros((whitener.shape[1],) * 2), []
    for projected in projected_grams:
        squared_cosines, directions = np.linalg.eigh(whitener.T @ projected @ whitener)
        spanned = directions[:, squared_cosines > 1 - np.sqrt(_SPAN_TOLERANCE)]
        projector_sum += spanned @ spanned.T
        weights, directions = np.linalg.eigh(projector_sum)
        bases.append(whitener @ directions[:, weights > np.sqrt(_SPAN_TOLERANCE)])
    return bases


def count_group_coefficients(gram: FloatArray, projected_grams: Sequence[FloatArray]) -> list[int]:
    """Return how many directions each factor adds in `find_group_directions`."""
    ranks = [0, *(basis.shape[1] for basis in find_group_directions(gram, projected_grams))]
    return [after - before for before, after in pairwise(ranks)]
