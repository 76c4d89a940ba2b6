"""From a structure's parameters to each item's slopes on independent standard normal variables.

Those variables are the integration dimensions: one for each factor that has an item, and one for
each residual covariance. Higher-order factors only shape their covariance, and so cost nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.factor.ordinal.structure import OrdinalStructure
from whichmodel.families.factor.specification.layout import COVARIANCE

MIN_UNIQUENESS = 0.01
"""The bound on an item's share of residual variance, at which its probit slope is about 10."""
EIGENVALUE_OFFSET = 1e-6
"""Keeps the factors' covariance matrix positive definite where the syntax makes it singular."""
_DIFFERENCE_STEP = 1e-7


@dataclass(frozen=True, eq=False)
class ItemParameters:
    """One group's model, in the link's units. Each array may have a leading batch axis.

    Given the dimensions z, P(category <= c) = F(threshold_c precision - location - slopes z).

    Attributes:
        coefficients: Each item's slopes, location and precision, shape (item, dimension + 2).
        uniqueness_margins: Each item's share of residual variance, minus `MIN_UNIQUENESS`.
        factor_margins: The standardised residual covariance of the factors, which must be positive
            definite.
    """

    coefficients: FloatArray
    uniqueness_margins: FloatArray
    factor_margins: FloatArray

    @property
    def slopes(self) -> FloatArray:
        return self.coefficients[..., :-2]


class ItemMap:
    """The map from the parameter vector to the `ItemParameters` of one group.

    Attributes:
        parameters: The indices of the parameters that the map depends on.
        measured_factors: The index among the factors of each one that has an item.
    """

    def __init__(self, structure: OrdinalStructure, group: int) -> None:
        self.structure, self.group = structure, group
        layout, p = structure.layout, structure.layout.p
        self.parameters: IntArray = np.unique(layout.blocks[group].parameters)
        is_used = layout.is_present & (layout.group == group)
        is_covariance, is_item = layout.kind == COVARIANCE, layout.row < p
        self._paths = np.flatnonzero(is_used & ~is_covariance)
        self._factor_covariances = np.flatnonzero(is_used & is_covariance & ~is_item)
        self._item_variances = np.flatnonzero(is_used & layout.is_variance & is_item)
        self._item_pairs = np.flatnonzero(is_used & is_covariance & ~layout.is_variance & is_item)
        sources = layout.col[is_used & ~is_covariance & is_item]
        self.measured_factors: IntArray = np.unique(sources[sources > p]) - p - 1

    def compute_items(self, theta: FloatArray) -> ItemParameters:
        """Evaluate the map at `theta`, shape (..., parameter). Invalid values give NaN or inf."""
        layout, p, batch = self.structure.layout, self.structure.layout.p, theta.shape[:-1]
        values = self.structure.responses.compute_cell_values(theta[..., : layout.n_free])
        size = len(layout.latent) + 1  # The constant precedes the factors.
        paths, cells = np.zeros((*batch, p + size, size)), self._paths
        paths[..., layout.row[cells], layout.col[cells] - p] = values[..., cells]
        residual_cov, cells = np.zeros((*batch, size, size)), self._factor_covariances
        rows, cols = layout.row[cells] - p, layout.col[cells] - p
        residual_cov[..., rows, cols] = residual_cov[..., cols, rows] = values[..., cells]
        effects = np.linalg.inv(np.eye(size) - paths[..., p:, :])
        factor_cov = (effects @ residual_cov @ effects.mT)[..., 1:, 1:]

        measured = self.measured_factors
        root = _compute_symmetric_root(factor_cov[..., measured[:, None], measured])
        pair_loadings = self._compute_pair_loadings(values)
        loadings = np.concatenate((paths[..., :p, measured + 1] @ root, pair_loadings), axis=-1)
        variances = -(pair_loadings**2).sum(axis=-1)
        variances[..., layout.row[self._item_variances]] += values[..., self._item_variances]
        locations = paths[..., :p, :] @ effects[..., :1]
        coefficients = np.concatenate((loadings, locations, np.ones_like(locations)), axis=-1)
        coefficients *= (self.structure.link.std / np.sqrt(variances))[..., None]

        # The constant keeps a variance that shrinks to zero from being standardised away.
        std = np.sqrt(np.diagonal(factor_cov, axis1=-2, axis2=-1) + 0.01)
        standardised = residual_cov[..., 1:, 1:] / std[..., None] / std[..., None, :]
        return ItemParameters(
            coefficients,
            variances / (np.abs(variances) + (loadings**2).sum(axis=-1)) - MIN_UNIQUENESS,
            standardised + EIGENVALUE_OFFSET * np.eye(size - 1),
        )

    def _compute_pair_loadings(self, values: FloatArray) -> FloatArray:
        """Give each residual covariance a dimension, with two loadings whose product it is.

        The first loading stays away from zero, so that both are smooth where the sign changes. A
        model with no other dimension gets one without loadings.
        """
        layout, cells = self.structure.layout, self._item_pairs
        count = max(len(cells), int(not len(self.measured_factors)))
        loadings = np.zeros((*values.shape[:-1], layout.p, count))
        first = (values[..., cells] ** 2 + 0.01) ** 0.25
        loadings[..., layout.row[cells], np.arange(len(cells))] = first
        loadings[..., layout.col[cells], np.arange(len(cells))] = values[..., cells] / first
        return loadings


class ItemPoint:
    """An `ItemMap` at one parameter vector, with its derivatives when first read."""

    def __init__(self, item_map: ItemMap, theta: FloatArray) -> None:
        self.item_map, self.theta, self.items = item_map, theta, item_map.compute_items(theta)

    @cached_property
    def derivatives(self) -> ItemParameters:
        """Central differences, with a leading axis for `item_map.parameters`."""
        parameters = self.item_map.parameters
        steps = np.zeros((len(parameters), self.item_map.structure.layout.n_free))
        steps[np.arange(len(parameters)), parameters] = _DIFFERENCE_STEP
        displaced = self.item_map.compute_items(
            self.theta[: steps.shape[1]] + np.array([steps, -steps])
        )
        arrays = displaced.coefficients, displaced.uniqueness_margins, displaced.factor_margins
        return ItemParameters(*((high - low) / (2 * _DIFFERENCE_STEP) for high, low in arrays))

    @cached_property
    def thresholds(self) -> FloatArray:
        """Each item's thresholds between zeros, shape (item, category + 1)."""
        return self._arrange_thresholds(0.0)

    @cached_property
    def cut_points(self) -> FloatArray:
        """The bounds of each category's residual plus slopes z, shape (item, category + 1)."""
        location, precision = self.items.coefficients[:, -2:].T[:, :, None]
        return np.asarray(self._arrange_thresholds(1e4) * precision - location)

    @property
    def threshold_cuts(self) -> IntArray:
        """The flat index of each threshold in `cut_points`."""
        structure, width = self.item_map.structure, self.cut_points.shape[1]
        return np.asarray(structure.threshold_items * width + structure.threshold_ranks + 1)

    def find_lower_cuts(self, codes: IntArray) -> IntArray:
        """Return the flat index in `cut_points` below each of `codes`; the first if missing."""
        item_count, width = self.cut_points.shape
        return np.asarray(np.maximum(codes, 0) + width * np.arange(item_count))

    def _arrange_thresholds(self, infinity: float) -> FloatArray:
        structure = self.item_map.structure
        ranks = structure.threshold_ranks
        table = np.full((structure.layout.p, ranks.max() + 3), infinity)
        table[:, 0] = -infinity
        indices = structure.threshold_indices[self.item_map.group]
        table[structure.threshold_items, ranks + 1] = self.theta[indices]
        return table


def build_item_maps(structure: OrdinalStructure) -> list[ItemMap]:
    return [ItemMap(structure, group) for group in range(structure.layout.n_groups)]


def _compute_symmetric_root(cov: FloatArray) -> FloatArray:
    """Return R with RR' = `cov`, which changes with the factors' order and scale as they do."""
    std = np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 1e-300))[..., None]
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(cov / std / std.mT))
    scaled = vectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]
    return np.asarray(std * (scaled @ vectors.mT))
