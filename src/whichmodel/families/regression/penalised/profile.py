"""The profiled likelihood of a linear mixed model (Bates et al. 2015), for a batch of models.

The last trailing column is the outcome, so the last pivot of the factorisation is the penalised
residual sum of squares. No evaluation reads the rows. Factors are relative to the residual
standard deviation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.families.regression.penalised.coordinates import (
    FactorCoordinates,
    compute_working_coefficients,
)
from whichmodel.families.regression.penalised.cross_products import CrossProducts, multiply_blocks
from whichmodel.families.regression.penalised.descent import LocalModels
from whichmodel.families.regression.penalised.design import ColumnLayout, ColumnScaling
from whichmodel.families.regression.penalised.elimination import BlockCholesky


@dataclass(frozen=True, eq=False)
class ProfiledLikelihood:
    """Models that share their random terms, and differ in their rows or their fixed columns.

    Attributes:
        layout: The columns, whose unpenalised ones are a basis of the fixed effects and an outcome.
        coordinates: The parametrisation of the factors.
        cross_products: Those of each model's rows.
        combinations: Each model's own fixed columns and outcome, as combinations of the
            unpenalised columns, shape (batch, column, column).
        is_used: Whether each of the model's own fixed columns exists. The others are zero.
        residual_counts: The number of cases, less that of the fixed columns if `restricted`.
        restricted: Whether the fixed effects are integrated out.
    """

    layout: ColumnLayout
    coordinates: FactorCoordinates
    cross_products: CrossProducts
    combinations: FloatArray
    is_used: BoolArray
    residual_counts: FloatArray
    restricted: bool

    @cached_property
    def _penalties(self) -> FloatArray:
        penalties = np.ones((len(self.is_used), self.layout.width - self.layout.leading_width))
        penalties[:, -1 - self.is_used.shape[1] : -1], penalties[:, -1] = ~self.is_used, 0.0
        return penalties

    @property
    def _integrated_count(self) -> int:
        """The number of trailing columns whose coefficients are integrated out."""
        stop = self.layout.width - 1 if self.restricted else self.layout.penalised_width
        return stop - self.layout.leading_width

    def factorise_system(self, factors: FloatArray) -> BlockCholesky:
        scaling = ColumnScaling(self.layout, factors, self.combinations)
        return BlockCholesky(self.cross_products, scaling, self._penalties)

    def compute_variances(self, system: BlockCholesky) -> FloatArray:
        variances: FloatArray = system.whitener[:, -1, -1] ** -2 / self.residual_counts
        return variances

    def compute_losses(self, system: BlockCholesky) -> FloatArray:
        """Return minus each log-likelihood, without the terms of the weights and the Jacobian."""
        variances = self.compute_variances(system)
        deviances: FloatArray = self.residual_counts * (1 + np.log(2 * np.pi * variances))
        deviances += system.level_log_determinants.sum(axis=1)
        deviances += system.log_pivots[:, : self._integrated_count].sum(axis=1)
        return deviances / 2

    def solve_residuals(self, system: BlockCholesky) -> FloatArray:
        """Return the x with residuals ZTx: minus the solution, then 1. Shape (batch, 1, column)."""
        unit = np.zeros((len(self.is_used), 1, self.layout.width))
        unit[:, 0, -1] = 1 / system.whitener[:, -1, -1]
        return system.substitute_back(unit)

    def evaluate_coordinates(self, coordinates: FloatArray) -> LocalModels:
        """Return the losses, their gradients, and the average information as their Hessians."""
        factors = self.coordinates.build_factors(coordinates)
        system = self.factorise_system(factors)
        scaling, variances = system.scaling, self.compute_variances(system)[:, None, None]
        residuals = self.solve_residuals(system)
        scores = self.cross_products.multiply_vectors(scaling.multiply_vectors(residuals))[:, 0]
        factor_gradients = self._differentiate_determinant(system)
        factor_gradients += self.layout.sum_outer_products(scores, residuals[:, 0]) / variances
        tangents = self.coordinates.compute_tangents(coordinates)
        gradients, hessians = self.coordinates.convert_derivatives(
            factors, tangents, factor_gradients
        )
        working = compute_working_coefficients(self.layout, factors, tangents, scores)
        products = self.cross_products.multiply_vectors(working)
        explained = system.whiten_vectors(scaling.multiply_vectors(products, transposed=True))
        hessians += (working @ products.mT - explained @ explained.mT) / (2 * variances)
        return LocalModels(self.compute_losses(system), gradients, hessians)

    def _differentiate_determinant(self, system: BlockCholesky) -> FloatArray:
        """Differentiate half the log-determinant in every entry of each component's factor."""
        layout, leading, split = self.layout, self.layout.leading, self.layout.leading_width
        gradients = np.zeros(system.scaling.factors.shape)
        blocks = self.cross_products.leading
        if self._integrated_count:
            inverse = system.invert_trailing(self._integrated_count)
            for segment in layout.segments:
                if segment is not leading:
                    rows = slice(segment.columns.start - split, segment.columns.stop - split)
                    shape = (len(inverse), segment.level_count, segment.effect_count, -1)
                    gradients[:, segment.effects, segment.effects] = np.einsum(
                        "blir,bljr->bij",
                        system.half_scaled[:, rows].reshape(shape),
                        inverse[:, rows].reshape(shape),
                    )
            if split:
                forms = self.cross_products.coupling.compute_forms(system.scale_inverse(inverse))
                mapped = multiply_blocks(system.level_maps, forms)
                shrunk = multiply_blocks(blocks, multiply_blocks(system.level_maps.mT, mapped))
                blocks = blocks - forms + shrunk
        maps = multiply_blocks(system.level_maps.mT, system.level_whiteners)
        gradients[:, leading.effects, leading.effects] = multiply_blocks(blocks, maps).sum(axis=1)
        return gradients
