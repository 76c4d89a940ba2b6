"""The thresholds and correlations that an ordinal model's parameters imply.

The parameter vector holds those of a `Structure` and then the thresholds. Latent responses are in
units of the link's residual standard deviation, so both links have parameters of one size.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.ordinal.links import Link
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.families.factor.specification.structure import ImpliedMoments, Structure


@dataclass(frozen=True, eq=False)
class OrdinalStructure:
    """A model of the latent responses, with each item's thresholds in each group.

    A group's *moments* are its standardised thresholds, item by item, and then its correlations in
    the order of `np.triu_indices(p, 1)`.

    Attributes:
        layout: The latent responses' model, in which items have no free location or scale in the
            first group.
        link: The residual distribution.
        threshold_items: The item of each of a group's thresholds, in ascending order.
        threshold_numbers: The index of each threshold among the threshold parameters, shape
            (group, threshold). Equal thresholds share one.
    """

    layout: Layout
    link: Link
    threshold_items: IntArray
    threshold_numbers: IntArray

    @cached_property
    def responses(self) -> Structure:
        """The mean and covariance structure of the latent responses."""
        p = self.layout.p
        return Structure(self.layout, np.zeros(p), np.full(p, self.link.std))

    @cached_property
    def threshold_indices(self) -> IntArray:
        """The index of each threshold in the parameter vector, shape (group, threshold)."""
        return self.threshold_numbers + self.layout.n_free

    @cached_property
    def threshold_ranks(self) -> IntArray:
        """The position of each threshold within its item, from 0."""
        items = self.threshold_items
        return np.asarray(np.arange(len(items)) - items.searchsorted(items))

    @property
    def n_free(self) -> int:
        """The length of the parameter vector."""
        return int(self.threshold_indices.max()) + 1

    def with_layout(self, layout: Layout) -> OrdinalStructure:
        return replace(self, layout=layout)

    def compute_moments(self, theta: FloatArray) -> FloatArray:
        """Return the implied moments, shape (group, moment)."""
        implied = self.responses.compute_implied(theta[: self.layout.n_free])
        thresholds = theta[self.threshold_indices]
        return np.array(list(map(self._standardise_moments, implied, thresholds, strict=True)))

    def compute_jacobian(self, theta: FloatArray) -> FloatArray:
        """Differentiate the implied moments, to shape (group, moment, parameter)."""
        p, k, items = self.layout.p, self.layout.n_free, self.threshold_items
        jacobian = np.zeros((self.layout.n_groups, len(items) + p * (p - 1) // 2, self.n_free))
        for group, implied in enumerate(self.responses.compute_implied(theta[:k])):
            block, indices = self.layout.blocks[group], self.threshold_indices[group]
            by_cell = self._differentiate_moments(implied, theta[indices], block.u, block.v)
            jacobian[group, :, :k] = self.responses.apply_chain_rule(group, by_cell)
            variances = split_moments(implied.moments)[1].diagonal()
            jacobian[group, np.arange(len(items)), indices] = variances[items] ** -0.5
        return jacobian

    def compute_cell_jacobian(self, theta: FloatArray, cells: Layout) -> FloatArray:
        """Differentiate for a change in each of `cells` alone, to shape (group, moment, cell)."""
        jacobians = []
        for group, implied in enumerate(
            self.responses.compute_implied(theta[: self.layout.n_free])
        ):
            u, v = cells.get_basis_indices(np.arange(len(cells.kind)))
            by_cell = self._differentiate_moments(
                implied, theta[self.threshold_indices[group]], u, v
            )
            jacobians.append(by_cell * (cells.group == group) * np.where(cells.is_variance, 0.5, 1))
        return np.array(jacobians)

    def _standardise_moments(self, implied: ImpliedMoments, thresholds: FloatArray) -> FloatArray:
        (mean, cov), items = split_moments(implied.moments), self.threshold_items
        std = np.sqrt(cov.diagonal())
        correlations = (cov / std / std[:, None])[np.triu_indices(self.layout.p, 1)]
        return np.append((thresholds - mean[items]) / std[items], correlations)

    def _differentiate_moments(
        self, implied: ImpliedMoments, thresholds: FloatArray, u: IntArray, v: IntArray
    ) -> FloatArray:
        """Differentiate along uv' + vu' for columns of `implied.basis`: shape (moment, cell)."""
        p, items = self.layout.p, self.threshold_items
        (mean, cov), constant_row = split_moments(implied.moments), implied.basis[p]
        basis = (implied.basis[:p] - mean[:, None] * constant_row) / np.sqrt(cov.diagonal())[
            :, None
        ]
        left, right, (first, second) = basis[:, u], basis[:, v], np.triu_indices(p, 1)
        mean_changes = left * constant_row[v] + right * constant_row[u]
        log_std_changes = left * right
        moments = self._standardise_moments(implied, thresholds)[:, None]
        by_threshold = -mean_changes[items] - moments[: len(items)] * log_std_changes[items]
        by_pair = left[first] * right[second] + right[first] * left[second]
        by_pair -= moments[len(items) :] * (log_std_changes[first] + log_std_changes[second])
        return np.vstack((by_threshold, by_pair))

    def compute_generic_jacobian(self) -> FloatArray:
        """Return `compute_jacobian` at a random point, at which it has its usual rank."""
        rng = np.random.default_rng(0)
        thresholds = rng.uniform(-2, 2, self.n_free - self.layout.n_free)
        jacobian = self.compute_jacobian(
            np.append(self.responses.sample_generic_point(rng), thresholds)
        )
        # Rounding error in a column of zeros would otherwise be normalised into a direction.
        jacobian[np.abs(jacobian) < 1e-13] = 0.0
        return jacobian

    def has_ordered_thresholds(self, theta: FloatArray) -> bool:
        gaps = np.diff(theta[self.threshold_indices], axis=1)
        return bool((gaps[:, self.threshold_ranks[1:] > 0] > 0).all())
