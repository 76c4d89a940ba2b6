"""Parallel analysis (Horn 1965): the correlations' eigenvalues, compared with those of noise.

The reference is the 95th percentile (Glorfeld 1995), and the eigenvalues are those of principal
components. With missing values, correlations are pairwise, and the noise has the same pattern.
Ordered items have polychoric correlations, and their noise is each item permuted on its own.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from whichmodel.base import limits
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.validation import validate_integer
from whichmodel.core.table.dataset import DataSource
from whichmodel.core.table.missing_codes import detect_missing_codes
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor.data.moments import sample_wishart_roots, split_moments
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.exploratory import EFA
from whichmodel.families.factor.ordinal.polychoric import Polychorics
from whichmodel.families.factor.ordinal.responses import Responses
from whichmodel.families.factor.presentation import ParallelAnalysis, build_parallel_analysis
from whichmodel.parallel import seeded_map
from whichmodel.reading.column_selection import choose_columns, list_named_columns
from whichmodel.reading.tables import load_data

_DEFAULT_DRAWS = 200
_PERMUTED_ROW_BOUNDS = (1000, 5000)
_MIN_EXPECTED_PAIRS = 20


def parallel_analysis(
    data: DataSource | Moments,
    columns: str | Sequence[str] | None = None,
    *,
    draws: int = _DEFAULT_DRAWS,
    seed: int = 0,
    ordered: bool | None = None,
) -> ParallelAnalysis:
    """Count the factors whose eigenvalues exceed the 95th percentile under independence.

    Args:
        data: A table, a path, or `Moments`.
        columns: Names, or ranges such as "A1:O5". By default, the items, as in `factor_ladder`.
        draws: The number of simulated samples of independent variables, at least 20.
        seed: Fixes those samples.
        ordered: Whether to use polychoric correlations. By default, as `EFA` decides.

    Returns:
        The count as `n_factors`, and the observed and reference values as `eigenvalues`.

    Raises:
        InputError: `draws` or `seed` is out of range; a column is absent, not numeric, constant
            or linearly dependent on others; or there are no more rows than columns.
    """
    validate_integer(draws, "draws", minimum=20)
    limits.check_size_limit(draws, limits.REPLICATES, "draws", "Reduce draws.")
    validate_integer(seed, "seed", minimum=0)
    table = load_data(data, list_named_columns(columns))
    names, _ = choose_columns(table, columns, "items")
    limits.check_size_limit(len(names), limits.FACTOR_VARIABLES, "variables")
    model = EFA(0, names, ordered=ordered)
    if isinstance(table, Moments):
        model.validate_moments()
        observations = Observations.from_moments(table.select_columns(names), zero_means=False)
    else:
        detect_missing_codes(table, names, names)
        if model.resolve_likelihood(table).is_ordinal:
            return run_polychoric_analysis(Responses.from_data(table, names), seed, draws)
        values = table.get_matrix(names)
        observations = Observations.from_rows(names, values, grouping=None, zero_means=False)
    return run_parallel_analysis(observations, seed, draws)


def run_parallel_analysis(
    observations: Observations, seed: int, n_draws: int = _DEFAULT_DRAWS
) -> ParallelAnalysis:
    """Run parallel analysis on single-group `observations`, with `n_draws` samples of noise."""
    (sample,) = observations.samples
    if sample.rows is None or sample.missing is None:
        observed = _compute_correlation_eigenvalues(split_moments(sample.pairwise_moments)[1])
    else:
        observed = _compute_pairwise_eigenvalues(sample.rows, sample)
    simulate = partial(_simulate_eigenvalues, sample)
    reference, n_factors = _compare_with_noise(observed, simulate, seed, n_draws)
    return build_parallel_analysis(observed, reference, n_factors, n_draws, sample.has_missing)


def run_polychoric_analysis(
    responses: Responses, seed: int, n_draws: int = _DEFAULT_DRAWS
) -> ParallelAnalysis:
    """Run parallel analysis on single-group `responses`, with `n_draws` permutations."""
    observed = _compute_correlation_eigenvalues(Polychorics(responses.codes).matrix)
    # The sampled rows must be enough for two items' uncommon answers to occur together.
    (counts,) = responses.answer_counts
    uncommon_share = (counts.sum(axis=1) - counts.max(axis=1)).min() / len(responses.codes)
    row_count = int(np.clip(_MIN_EXPECTED_PAIRS / uncommon_share**2, *_PERMUTED_ROW_BOUNDS))
    simulate = partial(_simulate_polychoric_eigenvalues, responses.codes, row_count)
    reference, n_factors = _compare_with_noise(observed, simulate, seed, n_draws)
    is_pairwise = bool((responses.codes < 0).any())
    return build_parallel_analysis(observed, reference, n_factors, n_draws, is_pairwise, True)


def _compare_with_noise(
    observed: FloatArray, simulate: Callable[[int, int], FloatArray], seed: int, n_draws: int
) -> tuple[FloatArray, int]:
    """Return the reference eigenvalues, and how many leading `observed` ones exceed them."""
    simulated = seeded_map(simulate, range(n_draws), seed=seed, n_jobs=1, label="Parallel analysis")
    reference = np.quantile(list(simulated), 0.95, axis=0)
    return reference, int(np.append(observed > reference + 1e-9, False).argmin())


def _simulate_polychoric_eigenvalues(
    codes: IntArray, row_count: int, _draw_index: int, seed: int
) -> FloatArray:
    """Permute each item's answers in at most `row_count` rows, and scale the noise to all rows."""
    rng, n = np.random.default_rng(seed), len(codes)
    rows = rng.choice(n, min(n, row_count), replace=False)
    permuted = codes[rows].T.copy()
    for column in permuted:
        column[column >= 0] = rng.permutation(column[column >= 0])
    eigenvalues = _compute_correlation_eigenvalues(Polychorics(permuted.T).matrix)
    return np.asarray(1 + (eigenvalues - 1) * (len(rows) / n) ** 0.5)


def _simulate_eigenvalues(sample: Sample, _draw_index: int, seed: int) -> FloatArray:
    """Return the eigenvalues of noise with the size and missing values of `sample`."""
    rng = np.random.default_rng(seed)
    if sample.missing is not None:
        noise = np.where(sample.missing, 0.0, rng.standard_normal(sample.missing.shape))
        return _compute_pairwise_eigenvalues(noise, sample)
    root = sample_wishart_roots(sample.n - 1, sample.p, rng)
    return _compute_correlation_eigenvalues(root @ root.T)


def _compute_pairwise_eigenvalues(rows: FloatArray, sample: Sample) -> FloatArray:
    """Use pairwise correlations of `rows`, which are 0 wherever `sample` has a missing value."""
    assert sample.missing is not None
    rows = rows[:, :-1]
    centred = np.where(sample.missing[:, :-1], 0.0, rows - rows.sum(axis=0) / sample.counts)
    cov = centred.T @ centred / np.maximum(sample.pair_counts[:-1, :-1], 1)
    return _compute_correlation_eigenvalues(cov)


def _compute_correlation_eigenvalues(cov: FloatArray) -> FloatArray:
    std = np.sqrt(cov.diagonal())
    return np.linalg.eigvalsh(cov / std / std[:, None])[::-1]
