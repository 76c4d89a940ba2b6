"""Integration over the factors, for each distinct response pattern.

Each pattern has a normal proposal with the mean and covariance of its posterior. One dimension
uses the trapezoidal rule, which converges exponentially for these integrands and, unlike
Gauss-Hermite nodes, resolves a steep item. More dimensions use importance sampling with antithetic
Sobol points. Their digital shift is a hash of the pattern and the seed, so the errors of different
patterns are independent, and no result depends on the order of the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from scipy.special import ndtri

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint

_INFLATION_RATE = 0.42
"""Proposals are widened by 1 + this / sqrt(dimension), which gave the least variance in trials."""
_TABLE_BITS = 18
_MAX_POINT_BITS = 14
_MAX_CHUNK_ELEMENTS = 200_000
_GRID_RADIUS = 8.0
_MAX_GRID_POINTS = 256
_TARGET_VARIANCE_PER_ROW = 1.6e-6
"""The Monte Carlo variance of a log-likelihood is held to this times max(rows, 1000)."""
_SCORING_POINTS = (256, 1024, 4096)


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct rows of a group.

    Attributes:
        codes: The answers, shape (pattern, item).
        keys: A 64-bit hash of each pattern.
        counts: The number of rows with each pattern, which may be fractional.
        row_patterns: The index of each row's pattern.
    """

    codes: IntArray
    keys: AnyArray
    counts: FloatArray
    row_patterns: IntArray

    @classmethod
    def from_rows(cls, codes: IntArray, row_weights: FloatArray | None = None) -> Patterns:
        keys = np.zeros(len(codes), dtype=np.uint64)
        for column in codes.T:
            keys = _mix_bits(keys + (column + 2).astype(np.uint64))
        keys, first_rows, row_patterns = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(row_patterns, row_weights, len(keys)).astype(float)
        return cls(np.ascontiguousarray(codes[first_rows]), keys, counts, row_patterns)


@dataclass(frozen=True, eq=False)
class PointScores:
    """The integration points of the patterns `rows`. Each array has shape (row, ..., point).

    Attributes:
        weights: The posterior weights, with a middle axis of length 1.
        points: The values of each dimension.
        lower: For each item, the density at its answer's lower cut point divided by the answer's
            probability; 0 if the answer is missing.
        upper: The same at the upper cut point.
    """

    rows: IntArray
    weights: AnyArray
    points: AnyArray
    lower: AnyArray
    upper: AnyArray


class Proposals:
    """The approximate posterior of each of `patterns` at `point`."""

    def __init__(self, patterns: Patterns, point: ItemPoint) -> None:
        from whichmodel.families.factor.ordinal.kernels import propagate_expectations

        slopes, link = np.ascontiguousarray(point.items.slopes), point.item_map.structure.link
        self.patterns, self.dimension = patterns, slopes.shape[1]
        self._means = np.zeros((len(patterns.keys), self.dimension))
        covariances = np.tile(np.eye(self.dimension), (len(patterns.keys), 1, 1))
        propagate_expectations(
            patterns.codes,
            slopes,
            point.cut_points,
            np.array(link.mixture),
            self._means,
            covariances,
            np.empty((3, max(slopes.shape))),
        )
        self._roots = np.linalg.cholesky(covariances)
        self._log_determinants = np.log(self._roots.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def integrate_patterns(
        self, point: ItemPoint, point_count: int, seed: int, with_scores: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log masses and the scores, as `kernels.integrate_patterns` describes them.

        `point_count` is a power of two. A pattern that several rows share gets about that many
        points for each row, since its error counts once for each.
        """
        size, p = self.patterns.codes.shape
        log_masses, scores = np.empty(size), np.empty((size * with_scores, p, self.dimension + 2))
        for rows, rule in self._assign_rules(point_count):
            log_masses[rows], row_scores, _ = self._run_kernel(point, rows, rule, seed, with_scores)
            scores[rows[: len(row_scores)]] = row_scores
        return log_masses + self._log_determinants, scores

    def iterate_point_scores(
        self, point: ItemPoint, point_count: int, seed: int
    ) -> Iterator[PointScores]:
        """Yield the integration points of a few patterns at a time, with their scores."""
        p, q = self.patterns.codes.shape[1], self.dimension
        for all_rows, rule in self._assign_rules(point_count):
            size = max(_MAX_CHUNK_ELEMENTS // (rule.node_indices.size * p), 1)
            for rows in np.split(all_rows, range(size, len(all_rows), size)):
                workspaces = self._run_kernel(point, rows, rule, seed, True, len(rows))[2]
                _, weights, _, points, lower, upper = np.split(
                    workspaces, np.cumsum([1, 1, 1 + q, q, p]), axis=1
                )
                yield PointScores(rows, weights, points, lower, upper)

    def _assign_rules(self, point_count: int) -> Iterator[tuple[IntArray, _Rule]]:
        multiples = np.maximum(self.patterns.counts * (self.dimension > 1), 1)
        bits = np.minimum(np.log2(point_count * multiples).round().astype(int), _MAX_POINT_BITS)
        for level in np.unique(bits).tolist():
            yield np.flatnonzero(bits == level), _build_rule(self.dimension, 2**level)

    def _run_kernel(
        self,
        point: ItemPoint,
        rows: IntArray,
        rule: _Rule,
        seed: int,
        with_scores: bool,
        workspace_count: int = 1,
    ) -> tuple[FloatArray, FloatArray, AnyArray]:
        from whichmodel.families.factor.ordinal.kernels import integrate_patterns

        slopes, count = np.ascontiguousarray(point.items.slopes), 2 * rule.node_indices.shape[1]
        p, q = slopes.shape
        log_masses, scores = np.empty(len(rows)), np.zeros((len(rows) * with_scores, p, q + 2))
        workspaces = np.zeros((workspace_count, 2 * (p + q) + 3, count), dtype=np.float32)
        integrate_patterns(
            self.patterns.codes[rows],
            slopes,
            point.cut_points,
            point.item_map.structure.link.name == "logit",
            self._means[rows],
            self._roots[rows],
            rule.nodes,
            rule.node_indices,
            _compute_shifts(self.patterns.keys[rows], q, seed),
            rule.node_precision,
            workspaces,
            np.empty(count),
            log_masses,
            scores,
        )
        return log_masses, scores, workspaces


class MassFunction:
    """One group's probability of each response pattern, as precise as the rows `codes` need.

    Points are added until the Monte Carlo variance of those rows' sum is on target. For the rows of
    a fold, if `is_fold`, the target is their share of the whole sample's.

    Attributes:
        log_masses: The log probability of each row of `codes`.
        variance: The Monte Carlo variance of their sum.
    """

    def __init__(self, codes: IntArray, point: ItemPoint, seed: int, is_fold: bool = False) -> None:
        self._point, self._seed, self._patterns = point, seed, Patterns.from_rows(codes)
        proposals = Proposals(self._patterns, point)
        target = _TARGET_VARIANCE_PER_ROW * max(len(codes), 100 if is_fold else 1000)
        for point_count in _SCORING_POINTS:
            self._point_count = point_count
            self.log_masses, errors = self._integrate_twice(proposals)
            self.variance = float(np.sum((self._patterns.counts * errors) ** 2))
            if self.variance <= target:
                break

    def compute_log_masses(self, codes: IntArray) -> FloatArray:
        """Return the log probability of any rows, each by a rule that depends on no other row."""
        patterns = Patterns.from_rows(codes)
        _, shared, fitted = np.intersect1d(patterns.keys, self._patterns.keys, return_indices=True)
        counts = np.ones(len(patterns.keys))
        counts[shared] = self._patterns.counts[fitted]
        return self._integrate_twice(Proposals(replace(patterns, counts=counts), self._point))[0]

    def _integrate_twice(self, proposals: Proposals) -> tuple[FloatArray, FloatArray]:
        """Return each row's mean of two independent estimates, and each pattern's error."""
        # The estimate has adapted to the optimiser's seed, so these are others.
        first, second = (
            proposals.integrate_patterns(self._point, self._point_count, self._seed + offset)[0]
            for offset in (1, 2)
        )
        log_masses = np.logaddexp(first, second) - np.log(2)
        return log_masses[proposals.patterns.row_patterns], (first - second) / 2


@dataclass(frozen=True, eq=False)
class _Rule:
    """Half of a symmetric set of points, as `kernels.integrate_patterns` describes it."""

    nodes: AnyArray
    node_indices: IntArray
    node_precision: float


@lru_cache(maxsize=32)
def _build_rule(dimension: int, point_count: int) -> _Rule:
    if dimension == 1:
        indices = np.arange(min(point_count, _MAX_GRID_POINTS) // 2, dtype=np.int32)
        nodes = (indices + 0.5) * _GRID_RADIUS / len(indices)
        return _Rule(nodes.astype(np.float32), indices[None], 0.0)
    from scipy.stats import qmc

    points = qmc.Sobol(dimension, scramble=False).random(point_count // 2)
    cells = _reverse_bits((points.T * 2**_TABLE_BITS).astype(np.int32))
    inflation = 1 + _INFLATION_RATE / dimension**0.5
    return _Rule(inflation * _build_quantile_table(), np.ascontiguousarray(cells), inflation**-2)


@cache
def _build_quantile_table() -> AnyArray:
    """Tabulate normal quantiles by bit-reversed index, so that a shifted rule reads one block."""
    cells = _reverse_bits(np.arange(2**_TABLE_BITS, dtype=np.int32))
    return np.asarray(ndtri((cells + 0.5) / len(cells)), dtype=np.float32)


def _reverse_bits(values: IntArray) -> IntArray:
    result = np.zeros_like(values)
    for bit in range(_TABLE_BITS):
        result |= ((values >> bit) & 1) << (_TABLE_BITS - 1 - bit)
    return result


def _compute_shifts(keys: AnyArray, dimension: int, seed: int) -> IntArray:
    if dimension == 1:
        return np.zeros((len(keys), 1), dtype=np.int32)
    streams = np.random.SeedSequence(seed).generate_state(dimension, np.uint64)
    return np.asarray(_mix_bits(keys[:, None] ^ streams) >> (64 - _TABLE_BITS), dtype=np.int32)


def _mix_bits(values: AnyArray) -> AnyArray:
    """Hash 64-bit integers with the output function of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))
