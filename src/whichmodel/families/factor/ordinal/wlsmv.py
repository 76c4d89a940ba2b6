"""Absolute fit and its score tests, by lavaan's WLSMV.

The model is refitted to the thresholds and polychoric correlations by diagonally weighted least
squares. The statistic is scaled and shifted to have the mean and variance of a chi-square
(Asparouhov and Muthen 2010). The latent responses are normal here, whatever the link.
"""

from functools import cached_property
from math import sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.families.factor.inference.indices import compute_cfi, compute_rmsea, compute_tli
from whichmodel.families.factor.inference.misfit import CellScores
from whichmodel.families.factor.inference.parameters import compute_standardising_factors
from whichmodel.families.factor.inference.releases import ReleaseTest
from whichmodel.families.factor.ordinal.estimation import OrdinalEstimate, OrdinalSample
from whichmodel.families.factor.ordinal.least_squares import fit_least_squares
from whichmodel.families.factor.ordinal.starts import compute_smoothed_thresholds
from whichmodel.families.factor.ordinal.structure import OrdinalStructure
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.formulas.lavaan_tokens import quote_name
from whichmodel.numerics.identification import compute_identification

MAX_MOMENTS = 6000
"""In each group, since their covariance matrix is stored. About 100 items have so many."""
_BARRIER_WEIGHTS = (0.1, 1e-2, 1e-3)


def has_fit_indices(estimate: OrdinalEstimate) -> bool:
    p = estimate.structure.layout.p
    return len(estimate.structure.threshold_items) + p * (p - 1) // 2 <= MAX_MOMENTS


class WeightedFit:
    """The least-squares fit of the model of `estimate`.

    Attributes:
        theta: The minimum, in the parameters of `estimate.structure`.
        effective_n: The rows in a group on average, minus one.
    """

    def __init__(self, estimate: OrdinalEstimate) -> None:
        if not has_fit_indices(estimate):
            raise UnavailableError(
                f"WLSMV indices need at most {MAX_MOMENTS:,} thresholds and correlations."
            )
        self._estimate, structure, sample = estimate, estimate.structure, estimate.sample
        self._threshold_count = len(structure.threshold_items)
        threshold_indices = _locate_thresholds(estimate)
        self._is_used = np.hstack((threshold_indices >= 0, sample.is_observed))
        sizes = np.array([len(codes) for codes in sample.responses.codes_by_group])
        self._sizes, self.effective_n = sizes, float(sizes.mean() - 1)
        self._stds, self._correlations = _split_covariances(sample, threshold_indices)
        # A weight of 1e-9 leaves the thresholds that the sample has unchanged to that precision.
        thresholds = compute_smoothed_thresholds(structure, sample.responses, 1e-9)
        correlations = [group.correlations for group in sample.polychorics]
        self._targets = np.hstack((thresholds, correlations))
        self._weights = np.zeros_like(self._targets)
        self._weights[self._is_used] = self._stds**-2
        self._weights *= (1 - 1 / sizes)[:, None]
        self.theta = fit_least_squares(
            structure,
            self._targets,
            self._weights,
            estimate.theta,
            estimate.identified_indices,
            _BARRIER_WEIGHTS,
        ).theta
        self._residuals = self._targets - structure.compute_moments(self.theta)

    @cached_property
    def _basis(self) -> FloatArray:
        """An orthonormal basis of the changes that the model can make to the scaled moments."""
        structure, rank = self._estimate.structure, self._estimate.n_params
        if not self._is_used[:, : self._threshold_count].all():
            rank = compute_identification(structure.compute_generic_jacobian()[self._is_used]).rank
        jacobian = structure.compute_jacobian(self.theta)[self._is_used] / self._stds[:, None]
        jacobian /= np.maximum(np.linalg.norm(jacobian, axis=0), 1e-8)
        return np.linalg.svd(jacobian, full_matrices=False)[0][:, :rank]

    def _multiply_by_correlations(self, matrix: FloatArray) -> FloatArray:
        """Multiply by the sampling correlations of the moments, which have a block per group."""
        parts = np.split(matrix, np.cumsum([len(block) for block in self._correlations])[:-1])
        return np.concatenate(list(map(np.matmul, self._correlations, parts, strict=True)))

    def compute_point_indices(self) -> dict[str, float]:
        """Return the scaled chi-square, its df, and the CFI, TLI, RMSEA and SRMR."""
        basis, squares = self._basis, sum(float(np.vdot(item, item)) for item in self._correlations)
        df, product = len(basis) - basis.shape[1], self._multiply_by_correlations(basis)
        projection = basis.T @ product
        chisq = _scale_and_shift(
            float(np.vdot(self._weights, self._residuals**2)),
            df,
            len(basis) - float(projection.trace()),
            squares - 2 * float(np.vdot(product, product)) + float(np.vdot(projection, projection)),
        )
        baseline_chisq, baseline_df = self._compute_baseline_test()
        noncentrality, baseline_noncentrality = chisq - df, baseline_chisq - baseline_df
        residuals, p = self.compute_residual_correlations(), self._estimate.structure.layout.p
        entry_counts = np.isfinite(residuals).sum(axis=(1, 2)) + p
        srmr = np.sqrt(np.nansum(residuals**2, axis=(1, 2)) / entry_counts)
        return {
            "chisq": chisq,
            "df": df,
            "cfi": compute_cfi(noncentrality, baseline_noncentrality),
            "tli": compute_tli(noncentrality, df, baseline_noncentrality, baseline_df),
            "rmsea": compute_rmsea(noncentrality, df, self.effective_n),
            "srmr": float(np.average(srmr, weights=self._sizes)),
        }

    def _compute_baseline_test(self) -> tuple[float, int]:
        """Test independence, with free thresholds."""
        pairs = slice(self._threshold_count, None)
        statistic = float(np.vdot(self._weights[:, pairs], self._targets[:, pairs] ** 2))
        starts = self._is_used[:, : self._threshold_count].sum(axis=1)
        blocks = [item[i:, i:] for item, i in zip(self._correlations, starts, strict=True)]
        df, squares = sum(map(len, blocks)), sum(float((block**2).sum()) for block in blocks)
        return _scale_and_shift(statistic, df, df, squares), df

    def compute_residual_correlations(self) -> FloatArray:
        """Return polychoric minus implied correlations, shape (group, item, item), or NaN."""
        layout = self._estimate.structure.layout
        residuals = np.where(self._is_used, self._residuals, np.nan)[:, self._threshold_count :]
        matrices = np.zeros((layout.n_groups, layout.p, layout.p))
        first, second = np.triu_indices(layout.p, 1)
        matrices[:, first, second] = matrices[:, second, first] = residuals
        return matrices

    def compute_cell_scores(self, cells: Layout) -> CellScores:
        """Return score tests that use the moments' full covariance, and so are chi-square."""
        written, theta = self._estimate.written, self._estimate.restore_markers(self.theta)
        factors = compute_standardising_factors(
            written.responses, theta[: written.layout.n_free], cells
        )
        return self._compute_scores(written.compute_cell_jacobian(theta, cells), factors)

    def compute_threshold_scores(self, groups: IntArray, thresholds: IntArray) -> CellScores:
        """Return the same for a standardised change in each of `thresholds` in its group alone."""
        jacobian = np.zeros((*self._is_used.shape, len(groups)))
        jacobian[groups, thresholds, np.arange(len(groups))] = 1.0
        return self._compute_scores(jacobian, np.ones(len(groups)))

    def _compute_scores(self, changes: FloatArray, factors: FloatArray) -> CellScores:
        jacobian = changes[self._is_used] / self._stds[:, None]
        directions = jacobian - self._basis @ (self._basis.T @ jacobian)
        gradient = (self._residuals[self._is_used] / self._stds) @ directions
        cov = directions.T @ self._multiply_by_correlations(directions)
        # Rescale each cell so that gradient / information is its least-squares change.
        curvatures = (directions**2).sum(axis=0)
        scales = (curvatures + 1e-100) / (cov.diagonal() + 1e-100)
        totals = (jacobian**2).sum(axis=0) * scales
        return CellScores(gradient * scales, cov * scales * scales[:, None], totals, factors)


def _locate_thresholds(estimate: OrdinalEstimate) -> IntArray:
    """Map each group's thresholds to those of its `Polychorics`; -1 if no answer lies on one side.

    The two thresholds around an empty category are the same one in the sample.
    """
    structure, is_used = estimate.structure, estimate.sample.responses.answer_counts > 0
    items, counts = structure.threshold_items, is_used.sum(axis=2) - 1
    ranks = is_used.cumsum(axis=2)[:, items, structure.threshold_ranks] - 1
    offsets = counts.cumsum(axis=1) - counts
    return np.where((ranks >= 0) & (ranks < counts[:, items]), offsets[:, items] + ranks, -1)


def _split_covariances(
    sample: OrdinalSample, threshold_indices: IntArray
) -> tuple[FloatArray, list[FloatArray]]:
    """Return the standard errors of all groups' moments, and each group's correlations."""
    stds: list[FloatArray] = []
    correlations: list[FloatArray] = []
    for group, thresholds in zip(sample.polychorics, threshold_indices, strict=True):
        pairs = len(group.covariance) - len(group.is_observed) + np.flatnonzero(group.is_observed)
        indices = np.append(thresholds[thresholds >= 0], pairs)
        cov = group.covariance[np.ix_(indices, indices)]
        stds.append(np.sqrt(np.maximum(cov.diagonal(), 1e-12)))
        correlations.append(cov / stds[-1] / stds[-1][:, None])
    return np.concatenate(stds), correlations


def _scale_and_shift(statistic: float, df: int, trace: float, trace_of_square: float) -> float:
    """Match the mean `trace` and variance 2 `trace_of_square` to those of a chi-square on `df`."""
    if not df or trace_of_square <= 0:
        return statistic
    return max((statistic - trace) * sqrt(df / trace_of_square) + df, 0.0)


def compute_threshold_release_tests(
    structure: OrdinalStructure, fit: WeightedFit
) -> list[ReleaseTest]:
    """Test each threshold that the groups share, if freeing it would change the model."""
    shared = np.flatnonzero(np.ptp(structure.threshold_numbers, axis=0) == 0)
    later_groups = np.arange(1, structure.layout.n_groups)
    scores = fit.compute_threshold_scores(
        np.tile(later_groups, len(shared)), np.repeat(shared, len(later_groups))
    )
    tests = []
    for index, threshold in enumerate(shared):
        statistic, df, changes = scores.compute_test(index * len(later_groups) + later_groups - 1)
        item = structure.layout.observed[structure.threshold_items[threshold]]
        name = f"{quote_name(item)} | t{structure.threshold_ranks[threshold] + 1}"
        difference = float(np.ptp(np.append(changes, 0.0)))
        tests.append(ReleaseTest(name, "thresholds", item, statistic, df, difference))
    return [test for test in tests if test.df]
