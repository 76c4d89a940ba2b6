"""Fit every subset of a `TermPool` that respects marginality."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np

from whichmodel.base.arrays import AnyArray, BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import sum_cases
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response
from whichmodel.families.regression.auxiliary import (
    OptionMatrices,
    compute_auxiliary,
    project_auxiliary,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.basis import ALIASING_TOLERANCE, Basis
from whichmodel.families.regression.diagnostics import reproduces_outcome
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.newton import can_warm_start, maximise_likelihood
from whichmodel.families.regression.parts import FormulaPart, list_formula_parts
from whichmodel.families.regression.search.additive_subsets import AdditiveSubsets
from whichmodel.families.regression.search.mixed_subsets import MixedSubsets
from whichmodel.families.regression.search.pool import FORCED_INDEX, TermPool
from whichmodel.parallel import seeded_map

MAX_GLM_SUBSETS = 20_000
MAX_LEAST_SQUARES_SUBSETS = 300_000
_FITS_PER_TASK = 128
_NEGLIGIBLE_WEIGHT = 1e-12
_MAX_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class SubsetFits:
    """The maximum-likelihood fits of many subsets, as arrays with one row per subset.

    Attributes:
        pool: The terms and rows that were searched.
        term_masks: The free terms of each subset.
        coefficients: The coefficients of `pool.matrix`; zero for an absent or aliased column.
        ranks: The rank of each design, including the forced columns.
        loglik: The maximised log-likelihoods.
        converged: Whether each fit converged.
        separated: Whether some coefficients of each fit are infinite.
        auxiliary_coefficients: For each auxiliary parameter, shape (subset, coefficient). They
            apply to `pool.matrix` if the parameter shares the formula, or else to its own basis.
        mixed: The estimates of the random effects, if the formula has any.
        additive: The fits of a formula with smooths, in place of the coefficients and of `mixed`.
    """

    pool: TermPool
    term_masks: BoolArray
    coefficients: FloatArray
    ranks: IntArray
    loglik: FloatArray
    converged: BoolArray
    separated: BoolArray
    auxiliary_coefficients: Sequence[FloatArray]
    mixed: MixedSubsets | None = None
    additive: AdditiveSubsets | None = None

    @property
    def fit_source(self) -> MixedSubsets | AdditiveSubsets | None:
        """What builds each subset's own fit, if predictions and errors need one."""
        return self.mixed or self.additive

    @cached_property
    def n_params(self) -> AnyArray:
        """The parameter counts, which are integers unless there are smooths."""
        if self.additive is not None:
            levels = (summary.parameter_levels for summary in self.additive.summaries)
            return np.array([sum(count for count, _ in pairs) for pairs in levels], dtype=float)
        counts = self.ranks + (0 if self.mixed is None else self.mixed.variance_count)
        parameters = self.pool.distribution.parameters[1:]
        for parameter, values in zip(parameters, self.auxiliary_coefficients, strict=True):
            counts = counts + (self.ranks if parameter.option == "formula" else values.shape[1])
        return counts

    @cached_property
    def is_unidentified(self) -> BoolArray:
        """Whether separation or overlapping terms leave each fit's coefficients undetermined."""
        full_ranks = self.term_masks @ self.pool.coefficient_counts + self.pool.forced_rank
        is_rank_deficient: BoolArray = self.ranks < full_ranks
        return self.separated | is_rank_deficient

    @property
    def is_singular(self) -> BoolArray:
        """Whether the covariance of some random effects of each fit is singular."""
        if self.mixed is None:
            return np.zeros(len(self.ranks), dtype=bool)
        return np.array([estimate.is_singular for estimate in self.mixed.estimates])

    @property
    def blocks(self) -> list[FloatArray]:
        """The coefficients of each predictor, where 0 is eta."""
        return [self.coefficients, *self.auxiliary_coefficients]

    @cached_property
    def is_at_limit(self) -> BoolArray:
        """Whether each predictor is at its parameter's limit, shape (subset, predictor)."""
        pool, masks = self.pool, np.zeros((len(self.ranks), len(self.blocks)), dtype=bool)
        for index, parameter in enumerate(pool.distribution.parameters):
            if parameter.limit is not None:
                matrix = pool.auxiliary_bases.matrices.get(parameter.option or "")
                (limit,) = project_auxiliary([parameter.limit.predictor], [matrix])
                masks[:, index] = np.isclose(self.blocks[index], limit).all(axis=1)
        return masks

    @property
    def labels(self) -> list[str]:
        """The labels of the full model's coefficients."""
        design, smooth_terms = self.pool.design, self.pool.smooth_terms
        hidden = set(compress(design.names, (term in smooth_terms for term in design.terms)))
        return [label for part, _ in self.recodings for label in part.labels if label not in hidden]

    @cached_property
    def recodings(self) -> list[tuple[FormulaPart, FloatArray]]:
        """Each part, with the map from its block to its labelled coefficients; NaN if aliased."""
        pool, main_recoding, recodings = self.pool, self._recode_main_columns(), []
        for part in list_formula_parts(pool.distribution, pool.design, pool.auxiliary_bases):
            option, recoding = (
                pool.distribution.parameters[part.predictor_index].option,
                main_recoding,
            )
            if not part.has_main_formula:
                raw_matrix = pool.encoder.build_matrix(
                    part.design.raw_columns, pool.encoder.training_data
                )
                basis = Basis(raw_matrix)
                vectors = pool.auxiliary_bases.matrices.get(option or "", raw_matrix)
                recoding = np.full((len(vectors), len(raw_matrix)), np.nan)
                recoding[:, basis.kept_columns] = [
                    basis.recover_coefficients(basis.q @ vector) for vector in vectors
                ]
            recodings.append((part, recoding[:, part.first_column :]))
        return recodings

    def compute_raw_coefficients(self) -> FloatArray:
        """Return the coefficients of `labels`, shape (subset, label); NaN if absent or aliased."""
        if self.additive is not None:
            labels, summaries = self.labels, self.additive.summaries
            return np.array([summary.coefficients.reindex(labels) for summary in summaries])
        pool, blocks = self.pool, []
        is_present = pool.build_column_masks(self.term_masks)[:, np.argsort(pool.design_indices)]
        for part, recoding in self.recodings:
            values = self.blocks[part.predictor_index] @ recoding
            if part.has_main_formula:
                values[~is_present[:, part.first_column :]] = np.nan
            values[self.is_at_limit[:, part.predictor_index]] = np.nan
            blocks.append(values)
        return np.hstack(blocks)

    def _recode_main_columns(self) -> FloatArray:
        """Map coefficients of `pool.matrix` to those of the formula's columns, in its order."""
        pool = self.pool
        raw_matrix = pool.encode_columns(pool.design.raw_columns, pool.encoder.training_data)
        n_columns, n_free = len(raw_matrix), len(pool.free_terms)
        recoding, is_kept = np.zeros((n_columns, n_columns)), np.zeros(n_columns, bool)
        no_margins = np.zeros(n_free, dtype=bool)
        for term_index in (FORCED_INDEX, *range(n_free)):
            # Each column is a combination of the raw columns of its own term and its margins.
            in_term = pool.term_indices == term_index
            margin_mask = no_margins if term_index == FORCED_INDEX else pool.marginality[term_index]
            raw_indices = np.flatnonzero(in_term | np.append(margin_mask, True)[pool.term_indices])
            basis = Basis(raw_matrix[raw_indices])
            kept_indices = raw_indices[basis.kept_columns]
            is_kept[kept_indices] = True
            for column in np.flatnonzero(in_term):
                coordinates = basis.q @ pool.matrix[column]
                recoding[column, kept_indices] = basis.recover_coefficients(coordinates)
        return np.where(is_kept, recoding, np.nan)[:, np.argsort(pool.design_indices)]

    def encode_rows(self, data: Dataset) -> tuple[FloatArray, OptionMatrices, FloatArray | float]:
        """Return `pool.matrix`, the other formulas' coordinates and the offset, for `data`.

        Raises:
            InputError: The fitted rows do not determine the prediction for some row.
        """
        pool = self.pool
        matrix = pool.encode_columns(pool.design.columns, data)
        option_matrices, is_inestimable = pool.auxiliary_bases.project_rows(pool.encoder, data)
        if np.any(self.ranks < pool.build_column_masks(self.term_masks).sum(axis=1)):
            is_inestimable |= Basis(pool.matrix).find_inestimable_rows(matrix)
        if is_inestimable.any():
            location = data.format_row_location(is_inestimable.argmax())
            raise InputError(f"The fitted rows do not determine a prediction for {location}.")
        return matrix, option_matrices, pool.outcome.read_offset(data)

    def average_predictions(self, data: Dataset, weights: FloatArray) -> FloatArray:
        """Average the subsets' predictions for each row of `data`, with one weight per subset."""
        if (source := self.fit_source) is not None:
            indices = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT).tolist()
            return np.asarray(sum(weights[i] * source.build_fit(i).predict(data) for i in indices))
        pool, outcome = self.pool, self.pool.outcome
        matrix, option_matrices, offset = self.encode_rows(data)
        if pool.is_least_squares and outcome.transformation is None:
            return weights @ self.coefficients @ matrix + offset
        distribution = pool.distribution
        average = np.zeros((data.n_rows, *distribution.prediction_shape))
        matrices = select_auxiliary_matrices(distribution, matrix, option_matrices)
        subset_indices = np.flatnonzero(weights)
        block_size = max(_MAX_BLOCK_CELLS // max(data.n_rows, 1), 1)
        for block in np.split(subset_indices, range(block_size, len(subset_indices), block_size)):
            auxiliary = [
                values[block] if q is None else values[block] @ q
                for values, q in zip(self.auxiliary_coefficients, matrices, strict=True)
            ]
            eta = self.coefficients[block] @ matrix + offset
            means = distribution.compute_prediction(eta, auxiliary)
            average += np.tensordot(weights[block], outcome.invert_transformation(means), 1)
        return average


def fit_all_subsets(pool: TermPool, max_size: int, n_jobs: int | None) -> SubsetFits:
    """Fit every subset of `pool` whose size is at most `max_size`.

    Raises:
        InputError: There are too many subsets, or a subset reproduces the outcome exactly.
    """
    max_subsets = MAX_LEAST_SQUARES_SUBSETS if pool.is_least_squares else MAX_GLM_SUBSETS
    term_masks = _enumerate_subsets(pool, max_size, max_subsets)
    column_masks, n_subsets = pool.build_column_masks(term_masks), len(term_masks)
    if pool.smooth_terms:
        additive = AdditiveSubsets.from_masks(pool, term_masks, n_jobs)
        coefficients, ranks, loglik, converged, separated = additive.tabulate_estimates()
        return SubsetFits(
            pool,
            term_masks,
            coefficients,
            ranks,
            loglik,
            converged,
            separated,
            (),
            additive=additive,
        )
    mixed = None
    if pool.full_model.parsed_formula.random_terms:
        mixed = MixedSubsets.from_masks(pool, term_masks, n_jobs)
        coefficients, ranks, loglik, converged, separated, *auxiliary = mixed.tabulate_estimates()
    elif pool.is_least_squares:
        coefficients, ranks, loglik, log_sds = _fit_least_squares(pool, column_masks)
        auxiliary = [log_sds[:, None]]
        converged, separated = np.ones(n_subsets, bool), np.zeros(n_subsets, bool)
    else:
        fit_batch = partial(
            _fit_by_newton,
            pool.matrix,
            pool.distribution,
            pool.response,
            pool.auxiliary_bases.matrices,
        )
        batches = np.split(column_masks, range(_FITS_PER_TASK, n_subsets, _FITS_PER_TASK))
        results = seeded_map(fit_batch, batches, seed=0, n_jobs=n_jobs, label="Fitting subsets")
        coefficients, ranks, loglik, converged, separated, *auxiliary = map(
            np.concatenate, zip(*results, strict=True)
        )
    return SubsetFits(
        pool, term_masks, coefficients, ranks, loglik, converged, separated, auxiliary, mixed
    )


def _enumerate_subsets(pool: TermPool, max_size: int, max_subsets: int) -> BoolArray:
    """Return masks of shape (subset, free term), in which each subset follows its prefixes."""
    term_masks, sizes = np.zeros((1, len(pool.free_terms)), dtype=bool), np.zeros(1, dtype=int)
    # If one term spans part of another, sizes are not additive and each rank must be computed.
    can_overlap = pool.marginality.any() or (pool.term_widths > 1).any()
    has_overlap = can_overlap and not pool.has_additive_sizes
    columns = pool.scaled_triangle[0].T[:-1] if has_overlap else None
    for term_index, width in enumerate(pool.coefficient_counts):
        is_within_size = sizes + (min(width, 1) if has_overlap else width) <= max_size
        is_extensible = term_masks[:, pool.marginality[term_index]].all(axis=1) & is_within_size
        new_masks, new_sizes = term_masks[is_extensible], sizes[is_extensible] + width
        new_masks[:, term_index] = True
        if columns is not None:
            column_masks = pool.build_column_masks(new_masks)
            ranks = [len(Basis(columns[mask]).kept_columns) for mask in column_masks]
            new_sizes = np.array(ranks, dtype=int) - pool.forced_rank
        term_masks = np.concatenate([term_masks, new_masks[new_sizes <= max_size]])
        sizes = np.concatenate([sizes, new_sizes[new_sizes <= max_size]])
        if len(term_masks) > max_subsets:
            limit_text = f"{max_subsets:,} for fitting every {pool.full_model.family} model"
            raise pool.build_limit_error(max_size, limit_text)
    return term_masks[np.lexsort(term_masks.T[::-1])] if pool.free_terms else term_masks


def _fit_least_squares(
    pool: TermPool, column_masks: BoolArray
) -> tuple[FloatArray, IntArray, FloatArray, FloatArray]:
    """Return each subset's coefficients, rank, log-likelihood and log SD, by modified Gram-Schmidt.

    Subsets that agree on the columns processed so far share one state. For each remaining column,
    a state holds its residual, followed by the combination of the original columns that gives it.
    """
    triangle, norms = pool.scaled_triangle
    n_rows, n_columns = triangle.shape
    states = np.vstack([triangle, np.eye(n_columns)]).T[None]
    ranks, state_indices = np.zeros(1, dtype=int), np.zeros(len(column_masks), dtype=int)
    for uses_column in column_masks.T:
        keys, state_indices = np.unique(2 * state_indices + uses_column, return_inverse=True)
        parents = keys // 2
        pivots, states = states[parents, 0], states[parents, 1:]
        pivot_ss = np.einsum("sr,sr->s", pivots[:, :n_rows], pivots[:, :n_rows])
        adds_rank = (keys % 2 == 1) & (pivot_ss > ALIASING_TOLERANCE**2)
        slopes = np.einsum("scr,sr->sc", states[:, :, :n_rows], pivots[:, :n_rows])
        slopes *= np.divide(1, pivot_ss, out=np.zeros(len(keys)), where=adds_rank)[:, None]
        states -= slopes[:, :, None] * pivots[:, None]
        ranks = ranks[parents] + adds_rank
    outcome_states = states[state_indices, 0]
    residuals, combinations = outcome_states[:, :n_rows], outcome_states[:, n_rows:-1]
    relative_rss = np.einsum("sr,sr->s", residuals, residuals)
    pool.check_exact_fit(relative_rss.min())
    # The maximum is the log-likelihood of zero residuals at the estimated variance, minus n / 2.
    distribution, response, n = pool.distribution, pool.response, pool.n_cases
    log_densities = distribution.compute_log_density(response.y, response, (0.0,))
    unit_variance_loglik = sum_cases(log_densities, response.frequencies)
    log_sds = np.log(relative_rss * norms[-1] ** 2 / n) / 2
    loglik = unit_variance_loglik - n * (log_sds + 0.5)
    return -combinations * (norms[-1] / norms[:-1]), ranks[state_indices], loglik, log_sds


def _fit_by_newton(
    matrix: FloatArray,
    distribution: Distribution,
    response: Response,
    option_matrices: OptionMatrices,
    column_masks: BoolArray,
    seed: int,
) -> tuple[AnyArray, ...]:
    """Return the fields of `SubsetFits` from `coefficients` on, for `column_masks`.

    Each fit starts from the previous one, which differs from it in few columns. `seed` is unused.
    """
    n_subsets = len(column_masks)
    ranks, loglik = np.zeros(n_subsets, dtype=int), np.zeros(n_subsets)
    converged, separated = np.zeros((2, n_subsets), bool)
    blocks = [
        np.zeros((n_subsets, 1 if q is None else len(q)))
        for q in (matrix, *select_auxiliary_matrices(distribution, matrix, option_matrices))
    ]
    previous: tuple[FloatArray, Auxiliary] | None = None
    for index, column_indices in enumerate(map(np.flatnonzero, column_masks)):
        basis, start = Basis(matrix[column_indices]), None
        matrices = select_auxiliary_matrices(distribution, basis.q, option_matrices)
        if previous is not None:
            start = Solution(basis.q @ previous[0], project_auxiliary(previous[1], matrices))
        solution = maximise_likelihood(basis.q, distribution, response, start, matrices)
        if reproduces_outcome(solution, distribution):
            raise InputError("Some of the terms reproduce the outcome exactly.")
        all_coefficients = (solution.coefficients, *solution.auxiliary_coefficients)
        for block, values, q in zip(blocks, all_coefficients, (basis.q, *matrices), strict=True):
            if q is basis.q:
                block[index, column_indices[basis.kept_columns]] = basis.recover_coefficients(
                    values
                )
            else:
                block[index] = values
        ranks[index] = len(basis.q)
        converged[index], separated[index] = solution.converged, solution.separated
        predictor = solution.coefficients @ basis.q
        auxiliary = compute_auxiliary(solution.auxiliary_coefficients, matrices)
        log_density = distribution.compute_log_density(
            predictor + response.offset, response, auxiliary
        )
        loglik[index] = sum_cases(log_density, response.frequencies)
        is_usable = distribution.is_unconstrained and can_warm_start(distribution, solution)
        previous = (predictor, auxiliary) if is_usable else None
    return blocks[0], ranks, loglik, converged, separated, *blocks[1:]
