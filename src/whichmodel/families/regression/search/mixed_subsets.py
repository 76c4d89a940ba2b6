"""Subsets of the fixed terms of a mixed model. Every subset keeps all the random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from whichmodel.base.arrays import AnyArray, BoolArray, IntArray
from whichmodel.core.grouping import count_group_coefficients
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.fitting import fit_subsets
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.families.regression.search.pool import TermPool
from whichmodel.parallel import seeded_map

# The solver iterates the subsets of a linear model together, and fits the others one by one.
_LINEAR_FITS_PER_TASK, _OTHER_FITS_PER_TASK = 256, 8


@dataclass(frozen=True, eq=False)
class MixedSubsets:
    """The estimates of many subsets, whose coefficients refer to their columns of `pool.matrix`."""

    pool: TermPool
    design: MixedDesign
    term_masks: BoolArray
    estimates: Sequence[PenalisedEstimate]

    @classmethod
    def from_masks(cls, pool: TermPool, term_masks: BoolArray, n_jobs: int | None) -> Self:
        design = MixedDesign.from_model(pool.full_model, pool.encoder)
        problem = replace(design.problem, fixed=pool.matrix)
        size = _LINEAR_FITS_PER_TASK if problem.is_linear else _OTHER_FITS_PER_TASK
        batches = np.split(pool.build_column_masks(term_masks), range(size, len(term_masks), size))
        task = partial(_fit_batch, problem)
        results = seeded_map(task, batches, seed=0, n_jobs=n_jobs, label="Fitting subsets")
        return cls(pool, design, term_masks, [item for batch in results for item in batch])

    @property
    def variance_count(self) -> int:
        return sum(factor.variance_count for factor in self.design.factors)

    def tabulate_estimates(self) -> tuple[AnyArray, ...]:
        """Return the fields of `SubsetFits` from `coefficients` to `auxiliary_coefficients`."""
        pool, estimates = self.pool, self.estimates
        column_masks = pool.build_column_masks(self.term_masks)
        coefficients = np.zeros(column_masks.shape)
        coefficients[column_masks] = np.concatenate([item.coefficients for item in estimates])
        ranks = column_masks.sum(axis=1)
        if len(self.design.basis.q) < len(pool.matrix):
            ranks = np.array([len(Basis(pool.matrix[mask]).q) for mask in column_masks])
        auxiliary = np.array([item.auxiliary for item in estimates])
        return (
            coefficients,
            ranks,
            np.array([item.loglik for item in estimates]),
            np.array([item.converged for item in estimates]),
            np.array([item.separated for item in estimates]),
            *(auxiliary[:, entries] for entries in self.design.problem.auxiliary_slices),
        )

    def count_group_parameters(self) -> list[tuple[IntArray, int]]:
        """Return, for each grouping factor, each subset's parameters at its level, and its size."""
        matrix = self.pool.matrix
        factors = [item for item in self.design.factors if item.group_count < self.pool.n_cases]
        grams = np.array([matrix @ matrix.T, *(f.compute_projected_gram(matrix) for f in factors)])
        counts = []
        for mask in self.pool.build_column_masks(self.term_masks):
            gram, *projected_grams = grams[:, mask][:, :, mask]
            counts.append(count_group_coefficients(gram, projected_grams))
        return [
            (column + factor.variance_count, factor.group_count)
            for column, factor in zip(np.transpose(counts), factors, strict=True)
        ]

    def build_fit(self, index: int) -> MixedFit:
        """Return subset `index` as a fit, without solving it again."""
        pool, term_mask = self.pool, self.term_masks[index]
        model = replace(pool.full_model, formula=pool.format_formula(term_mask))
        columns = pool.matrix[pool.build_column_masks(term_mask[None])[0]]
        return MixedFit(model, pool.encoder.training_data, (self.estimates[index], columns))


def _fit_batch(
    problem: PenalisedProblem, column_masks: BoolArray, _seed: int
) -> list[PenalisedEstimate]:
    return fit_subsets(problem, column_masks)
