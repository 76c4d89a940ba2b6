"""The basis of a design that has categorical terms with many levels.

Their indicators are factorised through their counts, and only the other columns are decomposed,
after projecting the indicators out (the Frisch-Waugh-Lovell theorem).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from whichmodel.base import limits
from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.indicator_factor import IndicatorFactor, combine_slots
from whichmodel.families.regression.indicators import IndicatorMatrix
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design, DesignColumn

_NULL_TOLERANCE = 1e-7
_PROBE_COUNT = 2


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Rows of a design, as the slots of its indicators and its other columns (column, row)."""

    codes: IntArray
    first_count: int
    indicator_count: int
    dense_columns: FloatArray

    def __len__(self) -> int:
        return self.indicator_count + len(self.dense_columns)


class SparseTerm(NamedTuple):
    """A category, or an interaction of categories.

    Attributes:
        sources: The categorical variables.
        columns: Its indicators. The intercept may represent the level that the design omits.
    """

    sources: tuple[str, ...]
    columns: tuple[DesignColumn, ...]


@dataclass(frozen=True)
class SparseTerms:
    """The terms of a design that are stored as codes, starting with the largest."""

    terms: tuple[SparseTerm, ...]

    @cached_property
    def columns(self) -> dict[DesignColumn, int]:
        """The slot of each indicator."""
        columns = (column for term in self.terms for column in term.columns)
        return {column: slot for slot, column in enumerate(columns)}

    @cached_property
    def _level_numbers(self) -> list[IntArray]:
        """For each term, the levels of its indicators, shape (variable, indicator)."""
        return [
            np.array([[factor.number for factor in column] or [0] for column in term.columns]).T
            for term in self.terms
        ]

    def select_dense_columns(self, columns: Sequence[DesignColumn]) -> list[DesignColumn]:
        return [column for column in columns if column not in self.columns]

    def encode_rows(
        self, encoder: Encoder, dense_columns: Sequence[DesignColumn], data: Dataset
    ) -> CodedRows:
        codes, start = np.empty((len(self.terms), data.n_rows), dtype=np.intp), 0
        for term_codes, term, numbers in zip(codes, self.terms, self._level_numbers, strict=True):
            levels = tuple(encoder.get_level_codes(source, data) for source in term.sources)
            shape = np.maximum(numbers.max(axis=1), [level.max(initial=0) for level in levels]) + 1
            slots = np.full(shape, len(self.columns))
            slots[tuple(numbers)] = np.arange(start, start + len(term.columns))
            term_codes[:] = slots[levels]
            start += len(term.columns)
        dense_matrix = encoder.build_matrix(dense_columns, data)
        return CodedRows(codes, len(self.terms[0].columns), start, dense_matrix)


@lru_cache(maxsize=256)
def find_sparse_terms(design: Design) -> SparseTerms | None:
    """Return the categorical terms with at least `limits.MIN_SPARSE_COLUMNS` columns, if any."""
    if len(design.columns) < limits.MIN_SPARSE_COLUMNS:
        return None
    columns_by_sources: dict[tuple[str, ...], set[DesignColumn]] = {}
    for column in design.columns:
        if column and all(factor.kind == "level" for factor in column):
            sources = tuple(factor.source for factor in column)
            columns_by_sources.setdefault(sources, set()).add(column)
    terms = [
        SparseTerm(sources, tuple(sorted(columns)))
        for sources, columns in columns_by_sources.items()
        if len(columns) >= limits.MIN_SPARSE_COLUMNS
    ]
    if not terms:
        return None
    first, *others = sorted(terms, key=lambda term: (-len(term.columns), term.sources))
    if len(first.sources) == 1 and first.columns[0][0].number == 1 and () in design.columns:
        first = first._replace(columns=((), *first.columns))
    return SparseTerms((first, *others))


class LevelBasis:
    """The counterpart of `Basis` for `CodedRows`, whose indicators precede the dense columns."""

    def __init__(self, rows: CodedRows, root_weights: FloatArray | float = 1.0) -> None:
        self._indicator_count = rows.indicator_count
        self._factor = factor = IndicatorFactor.from_rows(
            rows.codes, rows.first_count, rows.indicator_count + 1, root_weights**2
        )
        unweighted = self._build_indicator_block(rows)
        levels = unweighted * root_weights
        self._projections = levels.project_on_indicators(rows.dense_columns * root_weights)
        centred = rows.dense_columns - unweighted.combine_indicators(self._projections)
        if factor.crossed is not None:  # Normal equations square the condition number.
            correction = levels.project_on_indicators(centred * root_weights)
            centred -= unweighted.combine_indicators(correction)
            self._projections += correction
        projected_ss = np.square(self._projections).sum(axis=1)
        self._dense_basis = Basis(centred, root_weights, overwrite=True, projected_ss=projected_ss)
        # Project again: nearly aliased columns magnify the rounding error of the first projection.
        dense_q = self._dense_basis.q
        dense_q = dense_q - levels.combine_indicators(levels.project_on_indicators(dense_q))
        self.q = replace(levels, dense_columns=dense_q)
        self.kept_columns = np.concatenate(
            [factor.kept_slots, rows.indicator_count + self._dense_basis.kept_columns]
        )

    def _build_indicator_block(self, rows: CodedRows) -> IndicatorMatrix:
        """Return the leading vectors of the basis at `rows`, without weights."""
        values = np.ones(rows.codes.shape[1])
        return IndicatorMatrix(self._factor, rows.codes, values, rows.dense_columns[:0])

    def get_ranks(self, widths: IntArray) -> IntArray:
        """Return the rank of the first `width` columns, for each of `widths`."""
        return self._factor.rank + self._dense_basis.get_ranks(widths - self._indicator_count)

    def project_rows(self, rows: CodedRows) -> tuple[IndicatorMatrix, IntArray]:
        """Return the coordinates of new rows, and the largest width that can predict each."""
        levels = self._build_indicator_block(rows)
        projections = self._projections[: len(rows.dense_columns)]
        centred = rows.dense_columns - levels.combine_indicators(projections)
        coordinates, widths = self._dense_basis.project_rows(centred)
        widths = np.where(self._find_inestimable_rows(rows), 0, self._indicator_count + widths)
        return replace(levels, dense_columns=coordinates), widths

    def _find_inestimable_rows(self, rows: CodedRows) -> BoolArray:
        """Mark the rows with an unseen level, or with levels that no training rows connect."""
        if self._factor.rank == self._indicator_count:
            return np.zeros(rows.codes.shape[1], dtype=bool)
        violations = np.abs(combine_slots(rows.codes, self._null_probes))
        is_inestimable: BoolArray = violations.max(axis=0) > 1e3 * _NULL_TOLERANCE
        return is_inestimable

    @cached_property
    def _null_probes(self) -> FloatArray:
        """Generic coefficients of the indicators whose combination is zero on the training rows."""
        probes = np.random.default_rng(0).normal(size=(_PROBE_COUNT, self._indicator_count + 1))
        probes[:, -1] = 0
        products = combine_slots(self.q.codes, probes) * self.q.values
        return probes - self._factor.expand_coordinates(self.q.project_on_indicators(products))

    def solve_least_squares(self, target: FloatArray) -> FloatArray:
        """Return a coefficient per column for the weighted `target`; zero unless it is kept."""
        coordinates, rank = self.q @ target, self._factor.rank
        slopes = np.zeros(len(self._projections))
        slopes[self._dense_basis.kept_columns] = self._dense_basis.recover_coefficients(
            coordinates[rank:]
        )
        leading = self._factor.expand_coordinates(coordinates[:rank] - slopes @ self._projections)
        return np.concatenate([leading[:-1], slopes])


def solve_coefficients(encoder: Encoder, design: Design, target: FloatArray) -> FloatArray:
    """Return the coefficients that combine the raw columns of `design` into `target`.

    A column that earlier columns determine on the training rows has the coefficient NaN.
    """
    columns, sparse_terms = design.raw_columns, find_sparse_terms(design)
    if sparse_terms is not None:
        return _solve_sparse_coefficients(encoder, columns, sparse_terms, target)
    basis = Basis(encoder.build_matrix(columns, encoder.training_data), overwrite=True)
    coefficients = np.full(len(columns), np.nan)
    coefficients[basis.kept_columns] = basis.recover_coefficients(basis.q @ target)
    return coefficients


def _solve_sparse_coefficients(
    encoder: Encoder, columns: Sequence[DesignColumn], sparse_terms: SparseTerms, target: FloatArray
) -> FloatArray:
    """Solve in the order of the factorisation, then alias the columns that R's order would."""
    first_indices: dict[DesignColumn, int] = {}
    for index, column in enumerate(columns):
        first_indices.setdefault(column, index)
    dense_columns = sparse_terms.select_dense_columns(list(first_indices))
    rows = sparse_terms.encode_rows(encoder, dense_columns, encoder.training_data)
    basis = LevelBasis(rows)
    counts = np.bincount(rows.codes.ravel(), minlength=rows.indicator_count)
    norms = np.concatenate(
        [np.sqrt(counts[: rows.indicator_count]), np.linalg.norm(rows.dense_columns, axis=1)]
    )
    aliased = np.setdiff1d(np.flatnonzero(norms), basis.kept_columns)
    # The solution is followed by one null vector for each aliased column.
    vectors = np.empty((1 + len(aliased), len(rows)))
    vectors[0] = basis.solve_least_squares(target)
    for vector, index in zip(vectors[1:], aliased.tolist(), strict=True):
        is_indicator = index < rows.indicator_count
        vector[:] = basis.solve_least_squares(
            (rows.codes == index).any(axis=0).astype(float)
            if is_indicator
            else rows.dense_columns[index - rows.indicator_count]
        )
        vector[index] = -1
        vector /= norms[index]
    if () in sparse_terms.columns:
        vectors[:, 1 : rows.first_count] -= vectors[:, :1]
        norms[0] = np.sqrt(len(target))
    indices = np.array([first_indices[c] for c in (*sparse_terms.columns, *dense_columns)])
    order = np.flatnonzero(norms)[np.argsort(indices[norms > 0])]
    coefficients = np.full(len(columns), np.nan)
    coefficients[indices[order]] = (
        _eliminate_last_columns(vectors[:, order] * norms[order]) / norms[order]
    )
    return coefficients


def _eliminate_last_columns(vectors: FloatArray) -> FloatArray:
    """Add null vectors to a solution so that it omits the latest columns, which become NaN.

    `vectors` has the solution, then a basis of the null space, for columns of unit norm.
    """
    solution: FloatArray = vectors[0]
    null_vectors = vectors[1:]
    is_unused = np.ones(len(null_vectors), dtype=bool)
    pivots: list[int] = []
    for column in reversed(range(len(solution))):
        if len(pivots) == len(null_vectors):
            break
        sizes = np.abs(null_vectors[:, column]) * is_unused
        if sizes[pivot := sizes.argmax()] <= _NULL_TOLERANCE:
            continue
        is_unused[pivot], sizes[pivot] = False, 0
        pivot_vector = null_vectors[pivot] / null_vectors[pivot, column]
        others = np.flatnonzero(sizes > 1e-6 * _NULL_TOLERANCE)
        null_vectors[others] -= null_vectors[others, column, None] * pivot_vector
        solution -= solution[column] * pivot_vector
        pivots.append(column)
    solution[pivots] = np.nan
    return solution
