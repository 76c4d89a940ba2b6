"""One group's data as the likelihood needs them: standardised, with a column of ones appended.

Missing values are handled through the precision matrix K of the whole row. With M the missing
entries, their conditional covariance is K_MM^-1 and log|cov of the rest| = log|cov| + log|K_MM|.
A pattern therefore costs one inverse of size |M|, and patterns of equal size are batched.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.distributions.normal import compute_incomplete_normal_log_density
from whichmodel.numerics.linear_algebra import invert_with_log_determinant

_MAX_BATCH_ELEMENTS = 2_000_000


@dataclass(frozen=True, eq=False)
class _PatternBatch:
    """Consecutive incomplete rows that all have the same number of missing values.

    Attributes:
        rows: The slice of the incomplete rows.
        missing_columns: The missing columns of each pattern, shape (pattern, missing value).
        row_counts: The number of rows with each pattern.
        pattern_codes: The index of each row's pattern.
        block_indices: The flat indices of each pattern's K_MM in K.
        missing_indices: The flat indices of each row's missing values in the incomplete rows.
    """

    rows: slice
    missing_columns: IntArray
    row_counts: IntArray
    pattern_codes: IntArray
    block_indices: IntArray
    missing_indices: IntArray


class Sample:
    """The sufficient statistics of one group, and its rows if they are available.

    Attributes:
        n: The number of rows.
        p: The number of variables.
        scatter: The sums of squares and products of the complete rows, shape (p + 1, p + 1).
        counts: The number of observed values of each variable.
        rows: The rows, shape (n, p + 1), with 0 for a missing value; None for a covariance matrix.
        missing: The mask of missing values in `rows`; None if there are none.
        incomplete_indices: The indices of the rows with missing values, sorted by pattern.
    """

    def __init__(self, n: int, scatter: FloatArray) -> None:
        self.n, self.scatter, self.p = n, scatter, len(scatter) - 1
        self.counts = np.full(self.p, n)
        self.rows: FloatArray | None = None
        self.missing: BoolArray | None = None
        self.incomplete_indices: IntArray = np.empty(0, dtype=int)
        self._batches: list[_PatternBatch] = []

    @classmethod
    def from_moments(cls, moments: FloatArray, n: int) -> Sample:
        """Return a sample of `n` complete rows that has the augmented `moments`."""
        return cls(n, moments * n)

    @classmethod
    def from_rows(cls, rows: FloatArray) -> Sample:
        """Take ownership of `rows`, shape (n, p + 1), and overwrite its NaNs with 0."""
        missing = np.isnan(rows)
        if not missing.any():
            sample = cls(len(rows), rows.T @ rows)
        else:
            rows[missing] = 0.0
            missing_counts = missing.sum(axis=1)
            complete_rows = rows[missing_counts == 0]
            sample = cls(len(rows), complete_rows.T @ complete_rows)
            sample._index_patterns(rows, missing, missing_counts)
        sample.rows = rows
        return sample

    def _index_patterns(
        self, rows: FloatArray, missing: BoolArray, missing_counts: IntArray
    ) -> None:
        self.missing, self.counts = missing, self.n - missing[:, :-1].sum(axis=0)
        indices = np.flatnonzero(missing_counts)
        pattern_keys = np.packbits(missing[indices], axis=1)
        indices = indices[np.lexsort((*pattern_keys.T, missing_counts[indices]))]
        self.incomplete_indices, self._incomplete_rows = indices, rows[indices]
        masks, width = missing[indices], self.p + 1
        is_new_pattern = np.append(True, (masks[1:] != masks[:-1]).any(axis=1))
        for n_missing, batch in _split_into_batches(missing_counts[indices]):
            columns = np.nonzero(masks[batch])[1].reshape(-1, n_missing)
            is_first = is_new_pattern[batch].copy()
            is_first[0] = True
            patterns, codes = columns[is_first], np.cumsum(is_first) - 1
            self._batches.append(
                _PatternBatch(
                    rows=batch,
                    missing_columns=patterns,
                    row_counts=np.bincount(codes),
                    pattern_codes=codes,
                    block_indices=patterns[:, :, None] * width + patterns[:, None, :],
                    missing_indices=np.arange(batch.start, batch.stop)[:, None] * width + columns,
                )
            )

    def select_variables(self, indices: IntArray) -> Sample:
        """Return the same rows, with only the variables at `indices`."""
        columns = np.append(indices, self.p)
        if self.missing is None:
            return Sample(self.n, self.scatter[np.ix_(columns, columns)])
        assert self.rows is not None
        return Sample.from_rows(np.where(self.missing[:, columns], np.nan, self.rows[:, columns]))

    @property
    def has_missing(self) -> bool:
        return self.missing is not None

    @property
    def n_complete(self) -> int:
        return self.n - len(self.incomplete_indices)

    @cached_property
    def pair_counts(self) -> FloatArray:
        """The number of rows that observe each pair of variables, shape (p + 1, p + 1)."""
        if self.missing is None:
            return np.full_like(self.scatter, self.n)
        is_observed = 1.0 - self.missing[self.incomplete_indices]
        return np.asarray(self.n_complete + is_observed.T @ is_observed)

    @cached_property
    def pairwise_moments(self) -> FloatArray:
        """Augmented moments: exact for complete data, else a positive definite starting value."""
        if self.missing is None:
            return self.scatter / self.n
        assert self.rows is not None
        means = self.rows.sum(axis=0) / self.pair_counts.diagonal()
        centred = np.where(self.missing, 0.0, self.rows - means)
        root_counts = np.sqrt(self.pair_counts.diagonal())
        cov: FloatArray = centred.T @ centred / np.outer(root_counts, root_counts)
        return np.asarray(cov + np.outer(means, means))

    def _impute_incomplete_rows(
        self, precision: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Replace the missing values of the incomplete rows by their conditional means.

        Return those rows, each row's log|K_MM|, and the sum of their conditional covariances.
        """
        imputed, weighted_rows = self._incomplete_rows.copy(), self._incomplete_rows @ precision
        log_dets, cov_sum = np.empty(len(imputed)), np.zeros(precision.size)
        for batch in self._batches:
            blocks, codes = precision.take(batch.block_indices), batch.pattern_codes
            covs = np.linalg.inv(blocks)
            log_dets[batch.rows] = np.linalg.slogdet(blocks)[1][codes]
            gradients = weighted_rows.take(batch.missing_indices)
            imputed.put(batch.missing_indices, -np.einsum("rij,rj->ri", covs[codes], gradients))
            totals = covs * batch.row_counts[:, None, None]
            cov_sum += np.bincount(batch.block_indices.ravel(), totals.ravel(), precision.size)
        return imputed, log_dets, cov_sum.reshape(precision.shape)

    def run_e_step(self, precision: FloatArray, log_det: float) -> tuple[float, FloatArray]:
        """Return the deviance without its 2 pi terms, and the expected complete-data scatter.

        `precision` and `log_det` are the inverse and log determinant of the augmented moments.
        """
        deviance, scatter = self.n * (log_det - 1), self.scatter
        if self.missing is None:
            return deviance + float(np.vdot(precision, scatter)), scatter
        imputed, log_dets, cov_sum = self._impute_incomplete_rows(precision)
        scatter = scatter + imputed.T @ imputed
        return deviance + float(np.vdot(precision, scatter) + log_dets.sum()), scatter + cov_sum

    def impute_rows(self, precision: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return all rows with conditional means for missing values, and each row's log|K_MM|."""
        assert self.rows is not None
        rows, log_dets = self.rows, np.zeros(self.n)
        if self.has_missing:
            rows, indices = rows.copy(), self.incomplete_indices
            rows[indices], log_dets[indices], _ = self._impute_incomplete_rows(precision)
        return rows, log_dets

    def compute_log_density(self, moments: FloatArray, scale: FloatArray) -> FloatArray:
        """Return the log density of each row's observed values, in the data's units."""
        inversion = invert_with_log_determinant(moments)
        assert inversion is not None
        precision, log_det = inversion
        rows, block_log_dets = self.impute_rows(precision)
        deviances = np.einsum("ij,ij->i", rows @ precision, rows) + log_det + block_log_dets
        return compute_incomplete_normal_log_density(deviances, self.missing, scale)

    def iterate_patterns(self, precision: FloatArray) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield each incomplete pattern's row indices, and its marginal precision padded with 0."""
        for batch in self._batches:
            boundaries = np.cumsum(batch.row_counts)[:-1]
            row_indices = np.split(self.incomplete_indices[batch.rows], boundaries)
            covs = np.linalg.inv(precision.take(batch.block_indices))
            for rows, columns, cov in zip(row_indices, batch.missing_columns, covs, strict=True):
                yield rows, precision - precision[columns].T @ cov @ precision[columns]

    def iterate_pattern_statistics(
        self, precision: FloatArray
    ) -> Iterator[tuple[int, FloatArray, FloatArray]]:
        """Yield each pattern's row count, scatter and padded precision, the complete one first."""
        assert self.rows is not None
        yield self.n_complete, self.scatter, precision
        for row_indices, marginal_precision in self.iterate_patterns(precision):
            rows = self.rows[row_indices]
            yield len(rows), rows.T @ rows, marginal_precision

    def iterate_chunks(self) -> Iterator[Sample]:
        """Yield the rows as samples that are small enough for their scores to fit in memory."""
        assert self.rows is not None
        chunk_size = 20 * _MAX_BATCH_ELEMENTS // (self.p + 10) ** 2
        for start in range(0, self.n, chunk_size):
            chunk = slice(start, start + chunk_size)
            missing = False if self.missing is None else self.missing[chunk]
            yield Sample.from_rows(np.where(missing, np.nan, self.rows[chunk]))


def _split_into_batches(missing_counts: IntArray) -> Iterator[tuple[int, slice]]:
    """Yield runs of the sorted `missing_counts`, cut so that a K_MM per row fits in memory."""
    runs = np.unique(missing_counts, return_index=True, return_counts=True)
    for n_missing, run_start, run_length in zip(*(part.tolist() for part in runs), strict=True):
        batch_size, run_stop = max(1, _MAX_BATCH_ELEMENTS // n_missing**2), run_start + run_length
        for start in range(run_start, run_stop, batch_size):
            yield n_missing, slice(start, min(start + batch_size, run_stop))
