"""Standard errors of linear functions of an estimate: model-based, or by a sandwich estimator.

Independent units get HC2. Groups get CR2, with the degrees of freedom of Bell and McCaffrey (2002).
Times get the equal-weighted cosine estimate of Lazarus, Lewis, Stock and Watson (2018). Scores and
Jacobians are whitened by the information, so that the model-based covariance is the identity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.core.dependence import Timeline
from whichmodel.core.frequencies import Frequencies, weight_rows
from whichmodel.core.intervals import ErrorModel
from whichmodel.numerics.linear_algebra import compute_inverse_cholesky, compute_matrix_power

MIN_GROUPS = 5
MIN_HORIZONS = 8
"""Either minimum leaves four degrees of freedom. With fewer, a variance is mostly noise."""
_SINGULAR_EIGENVALUE = 1e-11
_NULL_COMPONENT_TOLERANCE = 1e-4
_MAX_LEVERAGE = 1 - 1e-8
_MAX_DF_OPERATIONS = 1e9
_MAX_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class UnitScores:
    """What a sandwich estimator needs of each unit.

    Attributes:
        scores: The gradient of one case's log density, shape (unit, k).
        information_roots: Vectors whose outer products sum to about one case's information, shape
            (unit, vector, k). They give the leverages. By default, `scores` serve.
        frequencies: The number of cases in each unit.
    """

    scores: FloatArray
    information_roots: FloatArray | None = None
    frequencies: Frequencies = None


class ParameterCovariance:
    """The covariance of k estimated parameters, under an `ErrorModel`."""

    def __init__(
        self,
        information: FloatArray,
        errors: ErrorModel,
        compute_unit_scores: Callable[[], UnitScores],
        *,
        df: float = inf,
        variance_factor: float = 1.0,
        min_information: FloatArray | None = None,
    ) -> None:
        """Invert `information`, the negated Hessian of the (penalised) log-likelihood.

        `compute_unit_scores` is called only if `errors` needs a sandwich. `df` is the model's
        residual degrees of freedom, and `variance_factor` multiplies a model-based variance. A
        direction with less than `min_information`, which has a value per parameter, is
        undetermined, as under separation.
        """
        self._whitener, self._null_space = _whiten_information(information, min_information)
        self._df, self._variance_factor = df, variance_factor * errors.c_hat
        self._sandwich = None
        if errors.needs_sandwich:
            self._sandwich = _Sandwich(compute_unit_scores(), self._whitener, errors)

    def compute_errors(self, jacobian: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the standard error and degrees of freedom for each row of `jacobian`, (m, k).

        The error is NaN for a row that has NaN or that depends on an undetermined direction, and
        for every row if there are too few groups or times.
        """
        whitened = jacobian @ self._whitener.T
        if self._sandwich is None:
            variances = self._variance_factor * np.square(whitened).sum(axis=1)
            df = np.full(len(jacobian), self._df)
        else:
            variances, df = self._sandwich.compute_variances(whitened, self._variance_factor)
        null_norms = np.linalg.norm(jacobian @ self._null_space.T, axis=1)
        is_undetermined = null_norms > _NULL_COMPONENT_TOLERANCE * np.linalg.norm(jacobian, axis=1)
        return np.where(is_undetermined, np.nan, np.sqrt(variances)), np.fmin(df, self._df)


def _whiten_information(
    information: FloatArray, min_information: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return W such that W'W inverts `information`, and unit vectors that span its null space."""
    if not np.isfinite(information).all():
        return information[:0], np.eye(len(information))
    threshold = _SINGULAR_EIGENVALUE if min_information is None else 1.0
    scales = np.sqrt(np.abs(information.diagonal()) if min_information is None else min_information)
    scales[scales == 0] = 1
    scaled = information / scales / scales[:, None]
    whitener = compute_inverse_cholesky(scaled)
    if whitener is not None and np.vdot(whitener, whitener) < 1 / threshold:
        return whitener / scales, information[:0]
    eigenvalues, vectors = np.linalg.eigh(scaled)
    is_kept, directions = eigenvalues > threshold, vectors.T / scales
    null_space = directions[~is_kept] / np.linalg.norm(directions[~is_kept], axis=1, keepdims=True)
    return directions[is_kept] / np.sqrt(eigenvalues[is_kept, None]), null_space


class _Sandwich:
    """The robust covariance, in whitened coordinates.

    Residuals vanish in a direction of leverage 1, such as that of a group's own intercept, so such
    a direction keeps its model-based variance.
    """

    def __init__(self, units: UnitScores, whitener: FloatArray, errors: ErrorModel) -> None:
        scores, frequencies = units.scores @ whitener.T, units.frequencies
        roots = units.information_roots
        roots = scores[:, None] if roots is None else roots @ whitener.T
        root_counts = np.sqrt(weight_rows(np.ones(len(scores)), frequencies))[:, None]
        stacked = np.concatenate((roots * root_counts[:, None]).swapaxes(0, 1))
        roots = roots @ compute_matrix_power(stacked.T @ stacked, -0.5)
        groups, timeline = errors.dependence.groups, errors.dependence.timeline
        self._clusters = None
        self._time_meat: tuple[FloatArray, float] | None = None
        if groups is not None:
            totals = weight_rows(scores.T, frequencies).T
            self._clusters = _AdjustedClusters(totals, roots * root_counts[:, None], groups)
            self._saturated = self._clusters.saturated_directions
            if timeline is None:
                return
        cases = _AdjustedClusters(scores, roots, np.arange(len(scores)))
        totals = weight_rows(cases.sums.T, frequencies).T
        self._cell_meat = totals.T @ cases.sums
        if groups is None:
            self._saturated = cases.saturated_directions
        if timeline is not None:
            self._time_meat = _compute_time_meat(totals, timeline)
        if timeline is not None and groups is not None:
            cells = np.unique(groups * timeline.n_steps + timeline.starts, return_inverse=True)[1]
            cell_sums = _sum_by_code(totals, cells)
            self._cell_meat = cell_sums.T @ cell_sums

    def compute_variances(
        self, jacobian: FloatArray, variance_factor: float
    ) -> tuple[FloatArray, FloatArray]:
        def apply_meat(meat: FloatArray) -> FloatArray:
            variances: FloatArray = ((jacobian @ meat) * jacobian).sum(axis=1).clip(min=0)
            return variances

        df = np.full(len(jacobian), inf)
        if self._clusters is not None:
            variances, df = apply_meat(self._clusters.meat), self._clusters.compute_df(jacobian)
        elif self._time_meat is None:
            variances = apply_meat(self._cell_meat)
        if self._time_meat is not None:
            time_variances, df = apply_meat(self._time_meat[0]), np.fmin(df, self._time_meat[1])
            if self._clusters is not None:  # Subtract the cells that both count.
                total = variances + time_variances - apply_meat(self._cell_meat)
                time_variances = np.maximum(total, np.maximum(variances, time_variances))
            variances = time_variances
        return variances + variance_factor * np.square(jacobian @ self._saturated.T).sum(axis=1), df


class _AdjustedClusters:
    """Each cluster's score sum, multiplied by (I - A)^(-1/2), where A is its share of information.

    The eigenvectors of every A are stacked by cluster, and its eigenvalues are the leverages.
    """

    def __init__(self, scores: FloatArray, roots: FloatArray, codes: IntArray) -> None:
        self.sums, sizes = _sum_by_code(scores, codes), np.bincount(codes)
        order, first_rows = np.argsort(codes, kind="stable"), sizes.cumsum() - sizes
        self._blocks: list[tuple[FloatArray, FloatArray]] = []
        saturated = []
        for size in np.unique(sizes[sizes > 0]):
            clusters = np.flatnonzero(sizes == size)
            stacked = roots[order[first_rows[clusters, None] + np.arange(size)]]
            stacked = stacked.reshape(len(clusters), size * roots.shape[1], roots.shape[2])
            _, singular_values, vectors = np.linalg.svd(stacked, full_matrices=False)
            is_saturated = singular_values**2 > _MAX_LEVERAGE
            leverages = np.where(is_saturated, 0.0, singular_values**2)
            factors = np.where(is_saturated, 0.0, (1 - leverages) ** -0.5)
            components = np.einsum("gvk,gk->gv", vectors, self.sums[clusters])
            self.sums[clusters] += np.einsum("gv,gvk->gk", (factors - 1) * components, vectors)
            self._blocks.append((leverages, vectors))
            saturated.append(vectors[is_saturated])
        self.saturated_directions: FloatArray = np.concatenate(saturated)

    @property
    def meat(self) -> FloatArray:
        meat: FloatArray = self.sums.T @ self.sums
        return meat if len(self.sums) >= MIN_GROUPS else meat * np.nan

    def compute_df(self, jacobian: FloatArray) -> FloatArray:
        """Return Satterthwaite's df for each row of `jacobian`.

        If that is too costly, the rows that depend least on saturated directions, such as slopes
        beside group intercepts, get their own, and the others get the least of those.
        """
        size, cell_count = jacobian.shape[1], sum(vectors.size for _, vectors in self._blocks)
        max_rows = max(int(_MAX_DF_OPERATIONS / (cell_count + self.sums.size * size + 1)), 1)
        saturated_norms = np.linalg.norm(jacobian @ self.saturated_directions.T, axis=1)
        is_saturated = saturated_norms > _NULL_COMPONENT_TOLERANCE * np.linalg.norm(
            jacobian, axis=1
        )
        rows = np.argsort(is_saturated, kind="stable")[:max_rows]
        block_size = max(_MAX_BLOCK_CELLS // max(cell_count, size**2, 1), 1)
        blocks = np.split(rows, range(block_size, len(rows), block_size))
        exact_df = np.concatenate([self._compute_block_df(jacobian[block]) for block in blocks])
        df = np.full(len(jacobian), np.fmin.reduce(exact_df, initial=max(len(self.sums) - 1, 1)))
        df[rows] = exact_df
        return df

    def _compute_block_df(self, jacobian: FloatArray) -> FloatArray:
        """The adjusted sums have the covariance M, and df is trace(M)^2 / trace(M^2)."""
        trace_of_square, products = np.zeros(len(jacobian)), 0.0
        for leverages, vectors in self._blocks:
            components = np.einsum("gvk,mk->mgv", vectors, jacobian, optimize=True)
            factors = np.einsum(
                "mgv,gvk->mgk", components * (leverages / np.sqrt(1 - leverages)), vectors
            )
            trace_of_square += np.square((leverages * components**2).sum(axis=2)).sum(axis=1)
            trace_of_square -= np.square(np.square(factors).sum(axis=2)).sum(axis=1)
            products = products + factors.mT @ factors
        trace_of_square += np.square(products).sum(axis=(1, 2))
        with np.errstate(all="ignore"):
            df: FloatArray = np.square(jacobian).sum(axis=1) ** 2 / trace_of_square.clip(min=0)
        return df


def _sum_by_code(values: FloatArray, codes: IntArray) -> FloatArray:
    sums = np.zeros((int(codes.max()) + 1, values.shape[1]))
    for total, column in zip(sums.T, values.T, strict=True):
        total[:] = np.bincount(codes, column)
    return sums


def _compute_time_meat(scores: FloatArray, timeline: Timeline) -> tuple[FloatArray, float]:
    horizon = max(timeline.horizon, 1.0)
    if timeline.n_steps < MIN_HORIZONS * horizon:
        return np.full((scores.shape[1], scores.shape[1]), np.nan), 1.0
    coefficients = compute_cosine_coefficients(_sum_by_code(scores, timeline.starts).T, horizon)
    return coefficients @ coefficients.T, coefficients.shape[1]


def compute_cosine_coefficients(series: AnyArray, horizon: float) -> FloatArray:
    """Return the lowest-frequency coefficients, one per degree of freedom.

    Their squares sum to the variance. The rule 0.4 n^(2/3) ignores the horizon, so a cap keeps
    every period above four horizons, where the spectrum of overlapping labels is nearly flat.
    """
    from scipy.fft import dct

    n = series.shape[-1]
    df = int(min(0.4 * n ** (2 / 3), n / (2 * horizon)) + 1e-9)
    coefficients: FloatArray = dct(series, norm="ortho")[..., 1 : df + 1] * sqrt(n / df)
    return coefficients
