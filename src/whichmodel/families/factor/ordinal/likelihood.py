"""The marginal likelihood of an ordinal model, as a function of its parameter vector.

For a fixed seed it is smooth and deterministic. The proposals are fitted anew at each parameter
vector: under fixed ones, an optimiser moves to where the integration error is in its favour.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.factor.ordinal.integration import Patterns, Proposals
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint
from whichmodel.families.factor.ordinal.responses import Responses


def collect_patterns(responses: Responses, empty_weight: float) -> list[Patterns]:
    """Return each group's patterns, which begin with those of its rows.

    A category that a group lacks gets one more row, with that answer alone and `empty_weight`. Its
    thresholds then stay finite and distinct.
    """
    patterns, empty = [], responses.empty_categories
    for group, codes in enumerate(responses.codes_by_group):
        _, items, categories = empty[empty[:, 0] == group].T
        extra = np.full((len(items), codes.shape[1]), -1, dtype=codes.dtype)
        extra[np.arange(len(items)), items] = categories
        weights = np.append(np.ones(len(codes)), np.full(len(items), empty_weight))
        patterns.append(Patterns.from_rows(np.vstack((codes, extra)), weights))
    return patterns


class LikelihoodLoss:
    """Minus the log-likelihood of each group's `patterns` at its point, with derivatives.

    Attributes:
        value: The loss, by `point_count` points for each row; infinite for unordered thresholds.
        groups: Each group's masses and scores. Empty if `value` is infinite.
    """

    def __init__(
        self, patterns: Sequence[Patterns], point_count: int, seed: int, points: Sequence[ItemPoint]
    ) -> None:
        self.value = np.inf
        self.groups: list[_GroupLikelihood] = []
        if points[0].item_map.structure.has_ordered_thresholds(points[0].theta):
            self.groups = [
                _GroupLikelihood(Proposals(group_patterns, point), point, point_count, seed)
                for group_patterns, point in zip(patterns, points, strict=True)
            ]
            self.value = -sum(float(item.patterns.counts @ item.log_masses) for item in self.groups)

    @cached_property
    def gradient(self) -> FloatArray:
        return -np.sum([group.compute_total_score() for group in self.groups], axis=0)

    def compute_curvature(self) -> FloatArray:
        """Return the sum of the scores' outer products (Berndt, Hall, Hall and Hausman 1974)."""
        products = []
        for group in self.groups:
            scores = group.compute_pattern_scores() * np.sqrt(group.patterns.counts)[:, None]
            products.append(scores.T @ scores)
        return np.asarray(np.sum(products, axis=0))


class _GroupLikelihood:
    """One group's log masses, and the chain rule from the kernel's scores to the parameters."""

    def __init__(self, proposals: Proposals, point: ItemPoint, point_count: int, seed: int) -> None:
        self.proposals, self.patterns, self._point = proposals, proposals.patterns, point
        self.log_masses, scores = proposals.integrate_patterns(point, point_count, seed, True)
        self._cells = point.find_lower_cuts(self.patterns.codes)
        self._lower, self._upper = scores[..., -2].copy(), scores[..., -1].copy()
        thresholds = point.thresholds.ravel()
        scores[..., -2] = -self._lower - self._upper
        scores[..., -1] = (
            self._lower * thresholds[self._cells] + self._upper * thresholds[self._cells + 1]
        )
        self._by_coefficient = scores.reshape(len(scores), -1)

    def compute_total_score(self) -> FloatArray:
        counts, size = self.patterns.counts, self._point.thresholds.size
        cells = self._cells.ravel()
        by_cut = np.bincount(cells, (counts[:, None] * self._lower).ravel(), size)
        by_cut += np.bincount(cells + 1, (counts[:, None] * self._upper).ravel(), size)
        return self._apply_chain_rule(counts @ self._by_coefficient, by_cut)

    def compute_pattern_scores(self) -> FloatArray:
        """Return the gradient of each pattern's log mass, shape (pattern, parameter)."""
        by_cut = np.zeros((len(self._cells), self._point.thresholds.size))
        np.put_along_axis(by_cut, self._cells, self._lower, axis=1)
        np.put_along_axis(by_cut, self._cells + 1, self._upper, axis=1)
        return self._apply_chain_rule(self._by_coefficient, by_cut)

    def _apply_chain_rule(self, by_coefficient: FloatArray, by_cut: FloatArray) -> FloatArray:
        point, item_map = self._point, self._point.item_map
        structure, items = item_map.structure, item_map.structure.threshold_items
        scores = np.zeros((*by_cut.shape[:-1], structure.n_free))
        jacobian = point.derivatives.coefficients.reshape(-1, by_coefficient.shape[-1])
        scores[..., item_map.parameters] = by_coefficient @ jacobian.T
        scores[..., structure.threshold_indices[item_map.group]] = (
            by_cut[..., point.threshold_cuts] * point.items.coefficients[items, -1]
        )
        return scores
