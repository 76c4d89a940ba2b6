"""Select the best subsets of each size, by enumeration or by branch and bound."""

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.search.enumeration import fit_all_subsets
from whichmodel.families.regression.search.pool import FORCED_INDEX, TermPool

MAX_FREE_TERMS = 50
MAX_UNPRUNED_SUBSETS = 100_000_000
"""The limit beyond `MAX_FREE_TERMS`, or with too few rows for the full model to give a bound."""

# Within both limits, fitting every subset is faster than loading the compiled search.
_MAX_ENUMERATED_SUBSETS = 2**15
_MAX_ENUMERATED_CELLS = 1e7
_MIN_RESIDUAL_DF = 5
# Of several subsets with the same span, the one with the fewest terms ranks first.
_LOSS_PER_TERM = 1e-7


def select_best_subsets(
    pool: TermPool, keep: int, max_size: int | None, n_jobs: int | None
) -> dict[int, list[BoolArray]]:
    """Map each size, in increasing order, to the term masks of its `keep` best subsets.

    Each list is in order of increasing AIC. Size 0 has one subset.
    """
    max_size = pool.resolve_max_size(max_size)
    n_subsets = sum(pool.count_subsets(max_size))
    if pool.is_least_squares and (
        n_subsets > _MAX_ENUMERATED_SUBSETS
        or n_subsets * len(pool.matrix) ** 2 > _MAX_ENUMERATED_CELLS
    ):
        sizes, losses, term_masks = _search_with_pruning(pool, min(keep, n_subsets), max_size)
    else:
        fits = fit_all_subsets(pool, max_size, n_jobs)
        sizes, term_masks = fits.ranks - pool.forced_rank, fits.term_masks
        # Smooths make subsets of one size differ in their effective parameter counts.
        losses = np.where(fits.converged, fits.n_params - fits.loglik, np.inf)
    masks_by_size = {}
    for size in np.unique(sizes).tolist():
        indices = np.flatnonzero(sizes == size)
        penalised_losses = losses[indices] + _LOSS_PER_TERM * term_masks[indices].sum(axis=1)
        order = np.argsort(penalised_losses, kind="stable")
        masks_by_size[size] = list(term_masks[indices[order[: keep if size else 1]]])
    return masks_by_size


def check_search_size(pool: TermPool, max_size: int | None) -> None:
    """Raise `InputError` for a least-squares search that branch and bound is unlikely to finish."""
    max_size = pool.resolve_max_size(max_size)
    has_many_terms = len(pool.free_terms) > MAX_FREE_TERMS
    can_prune = not has_many_terms and pool.n_cases >= len(pool.matrix) + _MIN_RESIDUAL_DF
    if can_prune or not pool.is_least_squares:
        return
    if sum(pool.count_subsets(max_size)) > MAX_UNPRUNED_SUBSETS:
        cause = f"more than {MAX_FREE_TERMS} terms" if has_many_terms else "so few rows"
        raise pool.build_limit_error(max_size, f"{MAX_UNPRUNED_SUBSETS:,} for {cause}")


def _search_with_pruning(
    pool: TermPool, keep: int, max_size: int
) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return the best subsets' sizes, negative log-likelihoods up to a constant, and term masks."""
    # The import loads numba, which a small search does not need.
    from whichmodel.families.regression.search.branch_and_bound import run_branch_and_bound

    triangle = pool.scaled_triangle[0]
    n_forced = int(np.sum(pool.term_indices == FORCED_INDEX))
    forced_q, free_columns = Basis(triangle.T[:n_forced]).q, triangle[:, n_forced:]
    free_residuals = free_columns - forced_q.T @ (forced_q @ free_columns)
    free_triangle = np.asarray(np.linalg.qr(free_residuals, mode="r"))
    full_basis = Basis(triangle.T[:-1])
    if len(full_basis.kept_columns) < pool.n_cases:
        residuals = triangle[:, -1] - (full_basis.q @ triangle[:, -1]) @ full_basis.q
        pool.check_exact_fit(float(residuals @ residuals))
    # A size that no subset has would keep an infinite threshold, which would prevent pruning.
    size_mask = np.array(
        [count > 0 or not pool.has_additive_sizes for count in pool.count_subsets(max_size)]
    )
    rss, term_masks = run_branch_and_bound(
        free_triangle, pool.term_widths, pool.marginality, size_mask, keep
    )
    is_filled = np.isfinite(rss)
    pool.check_exact_fit(float(rss.min()))
    return (
        np.nonzero(is_filled)[0],
        pool.n_cases / 2 * np.log(rss[is_filled]),
        term_masks[is_filled],
    )
