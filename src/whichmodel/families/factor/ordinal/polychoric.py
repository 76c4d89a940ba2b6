"""Thresholds and polychoric correlations by the two-step method of Olsson (1979).

Each correlation uses the rows that answer both items. As in lavaan, a 2 x 2 table with one empty
cell has half an answer moved into that cell, in a way that keeps the margins.
"""

from functools import cached_property
from math import pi, sqrt

import numpy as np
from scipy.special import ndtr, ndtri

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray

_MAX_CORRELATION = 0.999
_INFINITE_THRESHOLD = 40.0
_MIN_PROBABILITY = 1e-15
_MIN_INFORMATION = 1e-6
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-4  # On the last step, whose error under Newton's method is about its square.
_MAX_CHUNK_ELEMENTS = 2_000_000
_QUADRATURE_RULES = {count: np.polynomial.legendre.leggauss(count) for count in (6, 24)}


class Polychorics:
    """The sample moments of one group's latent responses.

    Pairs of items are in the order of `np.triu_indices(p, 1)`.

    Attributes:
        codes: The answers, shape (row, item), renumbered without the categories that none uses.
        thresholds: Each item's cut points between two infinite ones, shape (item, category + 1).
        tables: Each pair's counts, shape (pair, category, category).
        correlations: Each pair's correlation; 0 where `is_observed` is false.
        is_observed: Whether both items of a pair vary in the rows that answer both.
    """

    def __init__(self, codes: IntArray) -> None:
        self.codes = _drop_unused_categories(codes)
        self.pairs = first, second = np.triu_indices(codes.shape[1], 1)
        counts = _cross_tabulate(self.codes)
        self._margins = np.einsum("jcjc->jc", counts)
        self.thresholds = compute_thresholds(self._margins)
        self.tables = counts[first, :, second]
        self.is_observed: BoolArray = self.tables.sum(axis=(1, 2)) > 1
        is_binary = np.count_nonzero(self._margins, axis=1) == 2
        varies = np.count_nonzero(self._margins, axis=1) > 1
        self.is_observed &= varies[first] & varies[second]
        self._fill_empty_cells(np.flatnonzero(is_binary[first] & is_binary[second]))
        self.correlations = self._solve_correlations()

    @property
    def matrix(self) -> FloatArray:
        """The correlation matrix, which need not be positive definite."""
        matrix = np.eye(self.codes.shape[1])
        matrix[self.pairs] = matrix.T[self.pairs] = self.correlations
        return matrix

    def _fill_empty_cells(self, binary_pairs: IntArray) -> None:
        if not len(binary_pairs):
            return
        tables, signs = self.tables[binary_pairs, :2, :2], np.array([[1, -1], [-1, 1]])
        is_empty = tables == 0
        directions = (is_empty * signs).sum(axis=(1, 2)) * (is_empty.sum(axis=(1, 2)) == 1)
        self.tables[binary_pairs, :2, :2] += 0.5 * directions[:, None, None] * signs

    def _solve_correlations(self) -> FloatArray:
        """Find each score's root by Newton's method, and bisect where a step leaves the bracket."""
        correlations = np.zeros(len(self.tables))
        low, high = correlations - _MAX_CORRELATION, correlations + _MAX_CORRELATION
        active = np.flatnonzero(self.is_observed)
        for _ in range(_MAX_ITERATIONS):
            if not len(active):
                break
            rho, counts = correlations[active], self.tables[active]
            cells = _BivariateCells(self, active, rho)
            score = (counts * cells.scores).sum(axis=(1, 2))
            information = (counts * (cells.scores**2 - cells.compute_curvatures())).sum(axis=(1, 2))
            low[active] = np.where(score > 0, rho, low[active])
            high[active] = np.where(score < 0, rho, high[active])
            proposal = rho + score / np.maximum(information, 1e-12)
            is_inside = (low[active] <= proposal) & (proposal <= high[active])
            correlations[active] = np.where(is_inside, proposal, (low + high)[active] / 2)
            active = active[np.abs(correlations[active] - rho) > _TOLERANCE]
        return correlations

    @cached_property
    def covariance(self) -> FloatArray:
        """The sampling covariance of the finite thresholds and the correlations (Muthen 1984)."""
        cells = _BivariateCells(self, np.arange(len(self.tables)), self.correlations)
        counts = _cross_tabulate(self.codes)[self.pairs[0], :, self.pairs[1]]
        weighted_scores = counts * cells.scores
        information = (weighted_scores * cells.scores).sum(axis=(1, 2))
        is_informative = self.is_observed & (information > _MIN_INFORMATION)
        precision = is_informative / np.maximum(information, _MIN_INFORMATION)
        influences, is_finite = self._compute_threshold_influences()
        # By category of either item: the effect on a pair's score through that item's thresholds.
        corrections = [
            np.einsum("pct,pt->pc", influences[items], derivatives)
            for items, derivatives in zip(
                self.pairs, cells.sum_threshold_scores(weighted_scores), strict=True
            )
        ]
        # The code of a missing answer, -1, selects the appended zeros.
        scores = np.pad(cells.scores, ((0, 0), (0, 1), (0, 1)))
        scores -= np.pad(corrections[0], ((0, 0), (0, 1)))[:, :, None]
        scores -= np.pad(corrections[1], ((0, 0), (0, 1)))[:, None, :]
        scores *= precision[:, None, None]
        influences = np.pad(influences, ((0, 0), (0, 1), (0, 0)))
        size = int(is_finite.sum()) + len(scores)
        total = np.zeros((size, size))
        for codes in _split_rows(self.codes, size):
            by_threshold = influences[np.arange(len(influences)), codes][:, is_finite]
            by_pair = scores[np.arange(len(scores)), *(codes[:, items] for items in self.pairs)]
            rows = np.hstack((by_threshold, by_pair))
            total += rows.T @ rows
        # Empty cells can leave a likelihood flat up to a correlation of 1, and its score zero.
        flat = size - len(scores) + np.flatnonzero(~is_informative)
        total[flat, flat] = 1 / _MIN_INFORMATION
        return total

    def _compute_threshold_influences(self) -> tuple[FloatArray, BoolArray]:
        """Return an answer's effect, shape (item, category, threshold), and the finite ones."""
        thresholds = self.thresholds[:, 1:-1]
        is_finite = np.abs(thresholds) < _INFINITE_THRESHOLD
        is_below = np.arange(self._margins.shape[1])[:, None] <= np.arange(thresholds.shape[1])
        slopes = self._margins.sum(axis=1, keepdims=True) * _compute_normal_density(thresholds)
        scales = np.divide(1, slopes, out=np.zeros_like(slopes), where=is_finite)
        return (is_below - ndtr(thresholds)[:, None]) * scales[:, None], is_finite


class _BivariateCells:
    """The cell probabilities of some `pairs` of `sample` at the correlations `rho`.

    Attributes:
        scores: The derivative of each log probability in rho, shape (pair, category, category).
    """

    def __init__(self, sample: Polychorics, pairs: IntArray, rho: FloatArray) -> None:
        first, second = (sample.thresholds[items[pairs]] for items in sample.pairs)
        self._x, self._y, self._rho = first[:, :, None], second[:, None, :], rho[:, None, None]
        cumulative = ndtr(self._x) * ndtr(self._y)
        cumulative[:, 1:-1, 1:-1] += _integrate_density(self._x[:, 1:-1], self._y[..., 1:-1], rho)
        self._probabilities = np.maximum(_difference_corners(cumulative), _MIN_PROBABILITY)
        self._variance = 1 - self._rho**2
        self._distance = (
            self._x**2 - 2 * self._rho * self._x * self._y + self._y**2
        ) / self._variance
        self._density = np.exp(-self._distance / 2) / (2 * pi * np.sqrt(self._variance))
        self.scores = _difference_corners(self._density) / self._probabilities

    def compute_curvatures(self) -> FloatArray:
        """Return each probability's second derivative in rho, divided by the probability."""
        slope = (self._x * self._y + self._rho * (1 - self._distance)) / self._variance
        return _difference_corners(self._density * slope) / self._probabilities

    def sum_threshold_scores(self, weights: FloatArray) -> list[FloatArray]:
        """Sum `weights` times the cells' scores for each item's thresholds: (pair, threshold)."""
        ratios, sums = weights / self._probabilities, []
        for own, other, table in ((self._x, self._y, ratios), (self._y.mT, self._x.mT, ratios.mT)):
            cuts = own[:, 1:-1]
            conditional = ndtr((other - self._rho * cuts) / np.sqrt(self._variance))
            edges = _compute_normal_density(cuts) * np.diff(conditional, axis=2)
            sums.append(-(edges * np.diff(table, axis=1)).sum(axis=2))
        return sums


def compute_thresholds(counts: FloatArray | IntArray) -> FloatArray:
    """Convert `counts`, shape (..., category), to normal cut points, shape (..., category + 1)."""
    cumulative = np.cumulative_sum(counts, axis=-1, include_initial=True)
    quantiles = ndtri(cumulative / np.maximum(cumulative[..., -1:], 1e-12))
    return np.asarray(np.clip(quantiles, -_INFINITE_THRESHOLD, _INFINITE_THRESHOLD))


def _integrate_density(x: FloatArray, y: FloatArray, rho: FloatArray) -> FloatArray:
    """Integrate the bivariate normal density at (x, y) over the correlations from 0 to `rho`.

    The substitution rho = sin(angle) removes the singularity (Drezner and Wesolowsky 1990).
    """
    nodes, weights = _QUADRATURE_RULES[6 if np.abs(rho).max(initial=0) < 0.3 else 24]
    half_angles = np.arcsin(rho)[:, None, None] / 2
    products, half_squares = x * y, (x**2 + y**2) / 2
    total = np.zeros_like(products)
    for node, weight in zip(nodes, weights, strict=True):
        sine = np.sin(half_angles * (node + 1))
        total += weight * np.exp((sine * products - half_squares) / (1 - sine**2))
    return np.asarray(total * half_angles / (2 * pi))


def _difference_corners(values: FloatArray) -> FloatArray:
    return np.diff(np.diff(values, axis=1), axis=2)


def _compute_normal_density(x: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-(x**2) / 2) / sqrt(2 * pi))


def _drop_unused_categories(codes: IntArray) -> IntArray:
    renumbered = np.empty_like(codes)
    for item, column in enumerate(codes.T):
        ranks = np.cumsum(np.bincount(column + 1, minlength=1)[1:] > 0) - 1
        renumbered[:, item] = np.append(ranks, -1)[column]
    return renumbered


def _cross_tabulate(codes: IntArray) -> FloatArray:
    """Count the rows with each pair of answers, shape (item, category, item, category)."""
    p, width = codes.shape[1], max(int(codes.max(initial=0)) + 1, 2)
    counts = np.zeros((p * width, p * width))
    for chunk in _split_rows(codes, p * width):
        indicators = np.eye(width + 1, width, dtype=np.float32).take(chunk, axis=0)
        indicators = indicators.reshape(len(chunk), p * width)
        counts += indicators.T @ indicators
    return counts.reshape(p, width, p, width)


def _split_rows(codes: IntArray, width: int) -> list[IntArray]:
    """Split `codes` into chunks that fit in memory when each row has `width` values."""
    return np.array_split(codes, 1 + len(codes) * width // _MAX_CHUNK_ELEMENTS)
