"""The Gaussian deviance of a structure, with its first and second derivatives.

Each derivative of the moments has the form uv' + vu', so every trace of two of them is a sum of
products of inner products, and no Kronecker product is ever formed.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.families.factor.data.moments import build_triangle_indices
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.specification.layout import Layout
from whichmodel.families.factor.specification.structure import ImpliedMoments, Structure
from whichmodel.numerics.linear_algebra import invert_with_log_determinant

MAX_PARAMETERS = 4000
_PATTERN_BATCH_SIZE = 500


class Deviance:
    """The deviance of `samples` at the parameter vector `theta`.

    Attributes:
        value: The deviance per row of the standardised data, without its 2 pi terms. It is
            infinite if an implied covariance matrix is not positive definite.
        n: The number of rows in all groups.
        groups: Each group's matrices and derivatives. Incomplete if `value` is infinite.
    """

    def __init__(self, structure: Structure, samples: Sequence[Sample], theta: FloatArray) -> None:
        self.structure, self.theta = structure, theta
        self.n = sum(sample.n for sample in samples)
        self.value = 0.0
        self.groups: list[_GroupDeviance] = []
        blocks, implied_by_group = structure.layout.blocks, structure.compute_implied(theta)
        for block, implied, sample in zip(blocks, implied_by_group, samples, strict=True):
            inversion = invert_with_log_determinant(implied.moments)
            if inversion is None:
                self.value = np.inf
                return
            deviance, scatter = sample.run_e_step(*inversion)
            self.groups.append(
                _GroupDeviance(block.u, block.v, implied, sample, inversion[0], scatter)
            )
            self.value += deviance / self.n

    def compute_gradient(self) -> FloatArray:
        """Return the gradient of `value`."""
        gradients = [
            self.structure.apply_chain_rule(index, group.compute_gradient())
            for index, group in enumerate(self.groups)
        ]
        return sum(gradients[1:], gradients[0]) / self.n

    def compute_curvature(self, kind: Curvature) -> FloatArray:
        """Return the Hessian of `value`, or an approximation. Times n / 2, it is information."""
        self._check_parameter_limit()
        return self._average_over_groups([group.compute_curvature(kind) for group in self.groups])

    def compute_expected_curvature(self) -> FloatArray:
        """Return the expected Hessian. Unlike `Curvature.FISHER`, it allows for missing values."""
        self._check_parameter_limit()
        by_cell = [group.compute_expected_curvature() for group in self.groups]
        return self._average_over_groups(by_cell)

    def compute_row_scores(self) -> list[FloatArray]:
        """Return, per group, the gradient of each row's log density, shape (row, parameter)."""
        self._check_parameter_limit()
        return [
            self.structure.apply_chain_rule(index, group.compute_row_scores(group.sample))
            for index, group in enumerate(self.groups)
        ]

    def sum_score_products(self) -> FloatArray:
        """Sum the outer products of the row scores, without storing all scores at once."""
        self._check_parameter_limit()
        totals = []
        for group in self.groups:
            chunks = map(group.compute_row_scores, group.sample.iterate_chunks())
            zero = np.zeros((len(group.u),) * 2)
            totals.append(sum((scores.T @ scores for scores in chunks), zero))
        return self._average_over_groups(totals) * self.n

    def differentiate_cells(self, cells: Layout) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood's gradient for a change in each of `cells` alone.

        The second result is the expected information of the parameters, followed by `cells`.
        """
        self._check_parameter_limit()
        k, weights = self.structure.n_free, np.where(cells.is_variance, 0.5, 1.0)
        gradient, information = np.zeros(len(weights)), np.zeros((k + len(weights),) * 2)
        for index, (group, block) in enumerate(zip(self.groups, cells.blocks, strict=True)):
            u, v = cells.get_basis_indices(block.cells)
            extended = _GroupDeviance(
                np.append(group.u, u),
                np.append(group.v, v),
                group.implied,
                group.sample,
                group.precision,
                group.scatter,
            )
            gradient[block.cells] = -extended.compute_gradient()[len(group.u) :] / 2
            targets = np.append(self.structure.layout.blocks[index].parameters, k + block.cells)
            scales = np.append(self.structure.cell_weights[index], weights[block.cells])
            by_cell = extended.compute_expected_curvature() * scales * scales[:, None] / 2
            np.add.at(information, np.ix_(targets, targets), by_cell)
        return gradient * weights, information

    def _check_parameter_limit(self) -> None:
        if self.structure.n_free > MAX_PARAMETERS:
            raise UnavailableError(
                f"Derivatives are computed for {MAX_PARAMETERS:,} parameters at most, and the "
                f"model has {self.structure.n_free:,}."
            )

    def _average_over_groups(self, by_cell: Sequence[FloatArray]) -> FloatArray:
        """Convert each group's (cell, cell) matrix to parameters, sum them, and divide by n."""
        structure = self.structure
        if len(by_cell) == 1:
            total = structure.apply_chain_rule(0, structure.apply_chain_rule(0, by_cell[0]).T)
            total /= self.n
            return total
        k, total = structure.n_free, np.zeros(structure.n_free**2)
        for block, weights, matrix in zip(
            structure.layout.blocks, structure.cell_weights, by_cell, strict=True
        ):
            parameters = block.parameters
            flat_indices = (parameters[:, None] * k + parameters).ravel()
            np.add.at(total, flat_indices, (matrix * weights * weights[:, None]).ravel())
        return total.reshape(k, k) / self.n


class _GroupDeviance:
    """The derivatives of one group's total deviance along D = uv' + vu' for each free cell."""

    def __init__(
        self,
        u: IntArray,
        v: IntArray,
        implied: ImpliedMoments,
        sample: Sample,
        precision: FloatArray,
        scatter: FloatArray,
    ) -> None:
        self.u, self.v, self.implied, self.sample = u, v, implied, sample
        self.precision, self.scatter = precision, scatter

    @cached_property
    def _gram_matrices(self) -> tuple[FloatArray, FloatArray]:
        """The inner products of the basis under the precision K, and under K `scatter` K."""
        weighted_basis = self.precision @ self.implied.basis
        model_gram = self.implied.basis.T @ weighted_basis
        return model_gram, weighted_basis.T @ (self.scatter @ weighted_basis)

    def compute_gradient(self) -> FloatArray:
        model_gram, data_gram = self._gram_matrices
        u, v = self.u, self.v
        gradient: FloatArray = 2 * (self.sample.n * model_gram[u, v] - data_gram[u, v])
        return gradient

    def compute_curvature(self, kind: Curvature) -> FloatArray:
        model_gram, data_gram = self._gram_matrices
        n = self.sample.n
        if kind is Curvature.FISHER:
            scaled_gram = n**0.5 * model_gram
            return self._compute_traces(scaled_gram, scaled_gram)
        residual_gram = 2 * (n * model_gram - data_gram)
        hessian = self._compute_traces(residual_gram, self._compute_basis_derivatives())
        if kind is Curvature.COMPLETED or not self.sample.has_missing:
            hessian += self._compute_traces(model_gram, 2 * data_gram - n * model_gram)
        else:
            hessian += self._sum_pattern_traces(is_observed=True)
        return hessian

    def compute_expected_curvature(self) -> FloatArray:
        if not self.sample.has_missing:
            return self.compute_curvature(Curvature.FISHER)
        return self._sum_pattern_traces(is_observed=False)

    def compute_row_scores(self, sample: Sample) -> FloatArray:
        """Return shape (row, cell) for `sample`, which is this group's sample or a chunk of it."""
        u, v, basis = self.u, self.v, self.implied.basis
        projected = sample.impute_rows(self.precision)[0] @ (self.precision @ basis)
        expectation = self._gram_matrices[0][u, v]
        scores: FloatArray = projected[:, u] * projected[:, v] - expectation
        for rows, precision in sample.iterate_patterns(self.precision):
            scores[rows] += expectation - (basis[:, u] * (precision @ basis)[:, v]).sum(axis=0)
        return scores

    def _sum_pattern_traces(self, is_observed: bool) -> FloatArray:
        """Sum tr(K D_a Y D_b) over the missing-value patterns, each with its own precision K.

        Y gives the observed Hessian if `is_observed`, and otherwise the expected one. With few
        variables it is cheapest to sum over the patterns first, in one matrix product.
        """
        pairs = (
            (k, 2 * k @ scatter @ k - n * k if is_observed else n * k)
            for n, scatter, k in self.sample.iterate_pattern_statistics(self.precision)
        )
        basis, u, v = self.implied.basis, self.u, self.v
        q = len(basis)
        if q**4 > 200 * len(u) ** 2:
            terms = (
                self._compute_traces(basis.T @ x @ basis, basis.T @ y @ basis) for x, y in pairs
            )
            return sum(terms, np.zeros((len(u), len(u))))
        rows, cols = np.triu_indices(q)
        products = np.zeros((len(rows), len(rows)))
        for batch in batched(pairs, _PATTERN_BATCH_SIZE, strict=False):
            x, y = np.array(batch)[:, :, rows, cols].swapaxes(0, 1)
            products += np.ascontiguousarray(x.T) @ np.ascontiguousarray(y)
        index, orders = build_triangle_indices(q), ((rows, cols), (cols, rows))
        traces = sum(products[index[i][:, k], index[j][:, m]] for i, j in orders for k, m in orders)
        jacobian = basis[rows][:, u] * basis[cols][:, v] + basis[rows][:, v] * basis[cols][:, u]
        jacobian[rows == cols] /= 2
        return np.asarray(jacobian.T @ traces @ jacobian)

    def _compute_basis_derivatives(self) -> FloatArray:
        """Return the coefficients by which a change in one cell changes another's u and v."""
        effects, m = self.implied.effects, len(self.implied.effects)
        derivatives = np.zeros((2 * m, 2 * m))
        derivatives[m:, :m], derivatives[:m, m:] = effects, effects.T
        derivatives[m:, m:] = self.implied.joint
        return derivatives

    def _compute_traces(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return tr(X D_a Y D_b) for all cells a and b, from the basis's Gram matrices x and y."""
        u, v = self.u, self.v
        xu, xv = x.take(u, 1), x.take(v, 1)
        yu, yv = (xu, xv) if y is x else (y.take(u, 1), y.take(v, 1))
        # In place, since allocating these matrices costs more than filling them.
        total: FloatArray = xu.take(u, 0)
        total *= yv.take(v, 0)
        cross = xu.take(v, 0)
        cross *= yv.take(u, 0)
        if y is x:
            total += cross
            total *= 2
            return total
        total += cross
        total += cross.T
        xv.take(v, 0, out=cross, mode="clip")
        cross *= yu.take(u, 0)
        total += cross
        return total
