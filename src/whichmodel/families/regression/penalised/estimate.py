"""The result of fitting a `PenalisedProblem`."""

from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.penalised.problem import build_factor_mask, build_slices


@dataclass(frozen=True, eq=False)
class PenalisedEstimate:
    """The maximum of a marginal likelihood, in the units of the problem's columns.

    Attributes:
        loglik: The maximum, with all constants; the REML criterion for a restricted problem.
        coefficients: The fixed effects.
        auxiliary: The coefficients of the distribution's further parameters, on their link scales.
        factor: The block-diagonal, lower triangular factor of the covariances of all components.
            A singular covariance has exact zeros on its diagonal.
        term_sizes: The sizes of the diagonal blocks of `factor`.
        modes: For each grouping, the conditional modes, shape (level, effect).
        block_coefficients: For each block, the conditional modes.
        covariance: The covariance of the fixed and then the block coefficients, given all other
            parameters, with the groupings' effects integrated out.
        converged: Whether the optimiser met its tolerance.
        node_count: The number of quadrature nodes on each axis. 1 is the Laplace approximation.
        quadrature_error: The difference in `loglik` from the next coarser rule.
        separated: Whether some fixed effects diverge. `loglik` is then near its supremum.
        smoothing_hessian: The Hessian of `-loglik` in the blocks' log smoothing parameters, with
            all other parameters profiled out. A block with scale 0 has a row of zeros. It is None
            without blocks, and for a fold or a subset.
    """

    loglik: float
    coefficients: FloatArray
    auxiliary: FloatArray
    factor: FloatArray
    term_sizes: tuple[int, ...]
    modes: tuple[FloatArray, ...]
    block_coefficients: tuple[FloatArray, ...]
    covariance: FloatArray
    converged: bool
    node_count: int = 1
    quadrature_error: float = 0.0
    separated: bool = False
    smoothing_hessian: FloatArray | None = None

    @property
    def factors(self) -> tuple[FloatArray, ...]:
        """For each grouping, the lower triangular L whose LL' is the covariance of its effects."""
        slices = build_slices([modes.shape[1] for modes in self.modes])
        return tuple(self.factor[effects, effects] for effects in slices)

    @property
    def block_scales(self) -> FloatArray:
        """For each block, the standard deviation of its coefficients."""
        return self.factor.diagonal()[len(self.factor) - len(self.block_coefficients) :]

    @property
    def is_singular(self) -> bool:
        """Whether the covariance of some grouping's effects is singular."""
        return any(not factor.diagonal().all() for factor in self.factors)

    @property
    def parameters(self) -> FloatArray:
        """The vector that `PenalisedProblem.split_parameters` splits."""
        entries = self.factor[build_factor_mask(self.term_sizes)]
        return np.concatenate([self.coefficients, self.auxiliary, entries])

    @property
    def block_edfs(self) -> FloatArray:
        """The effective degrees of freedom of each block, given the smoothing parameters."""
        edfs = np.zeros(len(self.block_coefficients))
        for index, columns, precision in self._list_active_blocks():
            edfs[index] = (1 - precision * self.covariance.diagonal()[columns]).sum()
        return edfs

    def compute_smoothing_derivatives(self) -> FloatArray:
        """Differentiate the fixed and block coefficients in each log smoothing parameter.

        Returns:
            An array of shape (coefficient, block).
        """
        derivatives = np.zeros((len(self.covariance), len(self.block_coefficients)))
        for index, columns, precision in self._list_active_blocks():
            penalty_gradient = precision * self.block_coefficients[index]
            derivatives[:, index] = -self.covariance[:, columns] @ penalty_gradient
        return derivatives

    def _list_active_blocks(self) -> list[tuple[int, slice, float]]:
        """Return the index, columns and prior precision of each block with a positive scale."""
        slices = build_slices([len(self.coefficients), *map(len, self.block_coefficients)])[1:]
        return [
            (index, slices[index], scale**-2)
            for index, scale in enumerate(self.block_scales.tolist())
            if scale
        ]
