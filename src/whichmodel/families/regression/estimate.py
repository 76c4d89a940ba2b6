"""The maximum-likelihood estimate of one regression, as an immutable value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray
from whichmodel.families.regression.auxiliary import (
    NO_AUXILIARY_BASES,
    AuxiliaryBases,
    AuxiliaryMatrices,
    compute_auxiliary,
    convert_to_dense,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.indicators import Matrix
from whichmodel.families.regression.level_basis import LevelBasis
from whichmodel.families.regression.likelihood import RegressionLikelihood
from whichmodel.families.regression.smooth.curves import FittedSmooths
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener


@dataclass(frozen=True, eq=False)
class Solution:
    """Parameter values, with the status of the solver that produced them.

    Attributes:
        coefficients: The coefficients of the orthonormal basis vectors.
        auxiliary_coefficients: The same for each auxiliary parameter. That of a constant parameter
            is its value on the link scale.
        converged: Whether the solver reached a maximum or a supremum.
        separated: Whether some means reach a bound, for which most links need infinite
            coefficients. The log-likelihood is then within about 1e-8 of its supremum.
        boundary_indices: The predictors that are at their parameter's limit, where 0 is eta.
        divergent_indices: The predictors that make a joint solution `separated`.
        is_degenerate: Whether the solver stopped because the likelihood has no upper bound.
    """

    coefficients: FloatArray
    auxiliary_coefficients: tuple[FloatArray, ...] = ()
    converged: bool = True
    separated: bool = False
    boundary_indices: tuple[int, ...] = ()
    divergent_indices: tuple[int, ...] = ()
    is_degenerate: bool = False

    def get_auxiliary(self) -> tuple[float, ...]:
        """Return the auxiliary parameters on the link scale, provided that all are constant."""
        return tuple(values.item() for values in self.auxiliary_coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionEstimate(Solution):
    """A `Solution` with the model and rows that it describes.

    Diagnostics, derivatives, nesting and posteriors are functions of this value.

    Attributes:
        distribution: The response distribution and its link.
        response: The fitted rows' outcome.
        basis: The basis of a design whose leading columns are this model's. Nested models that
            were fitted together share it.
        root_weights: The factor by which each row was multiplied before the decomposition.
        auxiliary_bases: The designs of the other formulas.
        smooths: The smooths, if any. Their penalised columns end `basis`, and are not orthonormal.
    """

    distribution: Distribution
    response: Response
    basis: Basis | LevelBasis
    root_weights: ScalarOrArray
    auxiliary_bases: AuxiliaryBases = NO_AUXILIARY_BASES
    smooths: FittedSmooths | None = None

    @property
    def rank(self) -> int:
        return len(self.coefficients)

    @property
    def n_rows(self) -> int:
        return len(self.response.y)

    @property
    def unpenalised_rank(self) -> int:
        return self.rank if self.smooths is None else self.smooths.unpenalised_rank

    @property
    def parametric_count(self) -> int:
        """The number of parameters that belong to no smooth."""
        rank = self.rank if self.smooths is None else self.smooths.parametric_rank
        return rank + sum(map(len, self.auxiliary_coefficients))

    @property
    def n_params(self) -> float:
        """The number of parameters, which is an integer unless there are smooths."""
        return self.parametric_count + (0 if self.smooths is None else self.smooths.df)

    def remove_penalty(self) -> RegressionEstimate:
        """Return the same predictor in an orthonormal basis, as if no column were penalised."""
        if self.smooths is None:
            return self
        basis = Basis(self.q)
        coefficients = basis.q @ (self.coefficients @ self.q)
        return replace(self, coefficients=coefficients, basis=basis, smooths=None)

    @property
    def dispersion(self) -> float:
        """The dispersion of a GLM on its natural scale, or 1 if it has none."""
        return self.compute_constant(1) if self.auxiliary_coefficients else 1.0

    def compute_constant(self, index: int) -> float:
        """Return the value of the constant parameter `index` on its natural scale."""
        parameter = self.distribution.parameters[index]
        if parameter.limit is not None and index in self.boundary_indices:
            return parameter.limit.value
        return parameter.link.compute_mean(self.auxiliary_coefficients[index - 1]).item()

    @property
    def basis_vectors(self) -> Matrix:
        """An orthonormal basis for the weighted design, shape (rank, row)."""
        return self.basis.q[: len(self.coefficients)]

    @property
    def q(self) -> FloatArray:
        """`basis_vectors` as a dense array."""
        return convert_to_dense(self.basis.q)[: self.rank]

    @property
    def case_q(self) -> FloatArray:
        """`q`, made orthonormal over cases. Least squares has already weighted its basis."""
        q, frequencies = self.q, self.response.frequencies
        if frequencies is None or self.distribution.supports_least_squares:
            return q
        return compute_cholesky_whitener((q * frequencies) @ q.T) @ q

    @property
    def predictor(self) -> FloatArray:
        """The linear predictor eta at the fitted rows, including the offset."""
        eta = self.coefficients @ self.basis_vectors
        if not isinstance(self.root_weights, float):
            eta /= self.root_weights
        eta += self.response.offset
        return eta

    @property
    def auxiliary_matrices(self) -> AuxiliaryMatrices:
        matrices = self.auxiliary_bases.matrices
        return select_auxiliary_matrices(self.distribution, self.basis_vectors, matrices)

    @property
    def auxiliary(self) -> Auxiliary:
        """The auxiliary parameters at the fitted rows, on the link scale."""
        return compute_auxiliary(self.auxiliary_coefficients, self.auxiliary_matrices)

    @cached_property
    def likelihood(self) -> RegressionLikelihood:
        """The log-likelihood, as a function of the coefficients that are not at a limit."""
        q = self.basis_vectors
        if not isinstance(self.root_weights, float):
            q = q * np.reciprocal(self.root_weights)
        likelihood = RegressionLikelihood(
            self.distribution, self.response, q, self.auxiliary_matrices, self.boundary_indices
        )
        if self.smooths is None:
            return likelihood
        penalty, penalised = self.smooths.compute_precisions(), self.smooths.estimate
        if self.distribution.supports_least_squares:  # REML's variance is not `dispersion`.
            penalty *= penalised.variance / self.dispersion
        shrinkage = len(penalty) - float(penalised.block_edfs.sum())
        return replace(likelihood, penalty=penalty, shrinkage=shrinkage)

    @property
    def theta(self) -> FloatArray:
        """The estimate, as the argument of `likelihood`."""
        return self.likelihood.join_coefficients(self.coefficients, self.auxiliary_coefficients)

    def compute_row_scores(self) -> FloatArray:
        """Return the gradient of one case's log density in each row, shape (row, parameter).

        The parameters are those of bases that are orthonormal over cases, so that frequency
        weights give the same values as repeated rows.
        """
        scores = self.likelihood.compute_row_scores(self.likelihood.compute_derivatives(self.theta))
        return (
            scores if (whitener := self._compute_case_whitener()) is None else scores @ whitener.T
        )

    def compute_information(self) -> FloatArray:
        """Return the observed information, in the parameters of `compute_row_scores`."""
        likelihood, whitener = self.likelihood, self._compute_case_whitener()
        information = likelihood.compute_information(likelihood.compute_derivatives(self.theta))
        return information if whitener is None else whitener @ information @ whitener.T

    def _compute_case_whitener(self) -> FloatArray | None:
        frequencies = self.response.frequencies
        if frequencies is None or self.distribution.supports_least_squares:
            return None
        whitener, matrices = np.eye(len(self.theta)), [self.q, *self.auxiliary_matrices]
        for index, entries in self.likelihood.slices.items():
            if (q := matrices[index]) is not None:
                whitener[entries, entries] = compute_cholesky_whitener((q * frequencies) @ q.T)
        return whitener

    @property
    def residuals(self) -> FloatArray:
        """`response.y` minus its fitted mean, unless the distribution defines other residuals."""
        return self.distribution.compute_residuals(self.predictor, self.response, self.auxiliary)
