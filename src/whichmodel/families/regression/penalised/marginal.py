"""The marginal likelihood of any `PenalisedProblem`, as a function of one parameter vector.

It is the Laplace approximation with the observed curvature, which is exact for a normal outcome,
times the corrections of an adaptive quadrature rule if there is more than one node. The gradient
is that of the approximation itself: it follows the mode and the curvature as they move.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.normal import LOG_2PI
from whichmodel.families.regression.penalised.adaptive_rule import AdaptiveRule
from whichmodel.families.regression.penalised.cross_products import apply_level_blocks
from whichmodel.families.regression.penalised.design import RandomDesign
from whichmodel.families.regression.penalised.modes import ConditionalPoint, Integrand
from whichmodel.families.regression.penalised.problem import PenalisedProblem

_RELATIVE_STEP = 1e-4


class RowGradients(NamedTuple):
    """The derivatives of the log-likelihood, attributed to one case of each row.

    Attributes:
        predictors: Those in the row's eta, and then in each of its further parameters.
        grouped: With shape (effect, row). Its outer product with the row's values of the
            groupings' columns is the derivative in their factors.
        blocks: Those in each block's scale, shape (block, row).
    """

    predictors: list[FloatArray]
    grouped: FloatArray
    blocks: FloatArray


def build_design(problem: PenalisedProblem) -> RandomDesign:
    """Return the columns whose coefficients are integrated out."""
    unpenalised = problem.fixed if problem.restricted else problem.fixed[:0]
    return RandomDesign.from_problem(problem, unpenalised)


def evaluate_marginal(
    problem: PenalisedProblem, parameters: FloatArray, node_count: int = 1
) -> MarginalPoint:
    """Integrate out the random coefficients, with `PenalisedEstimate.parameters` held fixed.

    The rows may be any that have the columns of the fitted ones. A `node_count` above 1 requires
    `problem.supports_quadrature`.
    """
    with np.errstate(all="ignore"):
        mode = Integrand(problem, build_design(problem), parameters).find_mode()
    return MarginalPoint(mode, node_count)


@dataclass(frozen=True, eq=False)
class MarginalPoint:
    """The marginal likelihood at the parameters of `mode`. It is NaN if they are infeasible."""

    mode: ConditionalPoint
    node_count: int = 1

    @property
    def problem(self) -> PenalisedProblem:
        return self.mode.integrand.problem

    @cached_property
    def _rule(self) -> AdaptiveRule | None:
        return AdaptiveRule(self.mode, self.node_count) if self.node_count > 1 else None

    @cached_property
    def _row_log_densities(self) -> FloatArray:
        distribution, response = self.problem.distribution, self.problem.response
        constants = distribution.compute_log_constant(response, self.mode.auxiliary)
        return self.mode.row_kernels + constants + response.log_jacobian

    @cached_property
    def _level_terms(self) -> FloatArray:
        """Each leading level's log integral, less the log densities of its rows at the mode."""
        variables = self.mode.integrand.design.layout.leading.get_levels(self.mode.variables)
        system = self.mode.system if self._rule is None else self.mode.convex_system
        terms: FloatArray = (
            -(np.square(variables).sum(axis=1) + system.level_log_determinants[0]) / 2
        )
        return terms if self._rule is None else terms + self._rule.corrections

    @property
    def _trailing_log_priors(self) -> FloatArray:
        layout = self.mode.integrand.design.layout
        terms = -self.mode.integrand.penalties * np.square(self.mode.variables) / 2
        terms[layout.penalised_width :] += LOG_2PI / 2
        return terms[layout.leading_width :]

    @cached_property
    @np.errstate(all="ignore")
    def loglik(self) -> float:
        trailing = self._trailing_log_priors.sum() - self.mode.system.log_pivots.sum() / 2
        rows = self._row_log_densities @ self.problem.case_counts
        return float(rows + self._level_terms.sum() + trailing)

    @np.errstate(all="ignore")
    def compute_row_logliks(self) -> FloatArray:
        """Divide `loglik` among the cases, and return the share of one case of each row.

        A case has its log density at the mode, and an equal part of each of its levels' terms.
        The total of a cluster that is independent of the other rows is therefore exactly its own
        marginal log-likelihood. The determinant of the trailing columns is divided by the
        diagonal of the matrix logarithm, which does not depend on the order of the levels.
        """
        layout, counts = self.mode.integrand.design.layout, self.problem.case_counts
        if not np.isfinite(self.loglik):
            return np.full(len(counts), self.loglik)
        terms = np.zeros(layout.width)
        eigenvalues, eigenvectors = np.linalg.eigh(self.mode.system.schur_complement[0])
        log_diagonal = np.square(eigenvectors) @ np.log(eigenvalues)
        terms[layout.leading_width :] = self._trailing_log_priors - log_diagonal / 2
        shares = self._row_log_densities.copy()
        for grouping, segment in zip(self.problem.groupings, layout.segments, strict=False):
            is_leading = segment is layout.leading
            level_terms = self._level_terms if is_leading else segment.get_levels(terms).sum(axis=1)
            sizes = np.bincount(grouping.levels, counts, grouping.level_count)
            shares += (level_terms / sizes)[grouping.levels]
        if layout.width > layout.grouped_width:
            shares += (self.loglik - shares @ counts) / counts.sum()
        return shares

    @property
    def modes(self) -> tuple[FloatArray, ...]:
        """For each grouping, the conditional modes of its effects, shape (level, effect)."""
        coefficients = self.mode.integrand.scale_variables(self.mode.variables)
        segments = self.mode.integrand.design.layout.segments[: len(self.problem.groupings)]
        return tuple(segment.get_levels(coefficients) for segment in segments)

    def compute_mode_covariances(self) -> tuple[FloatArray, ...]:
        """Invert the curvature at `modes`. Each result has shape (level, effect, effect)."""
        system, layout = self.mode.system, self.mode.integrand.design.layout
        trailing = system.scale_inverse(system.invert_trailing())
        covariances = []
        for segment in layout.segments[: len(self.problem.groupings)]:
            if segment is layout.leading:
                factor = self.mode.integrand.factor[segment.effects, segment.effects]
                blocks = system.compute_level_covariances(trailing)
                covariances.append(factor @ blocks[0] @ factor.T)
            else:
                indices = np.arange(layout.width)[segment.columns] - layout.leading_width
                indices = indices.reshape(segment.level_count, segment.effect_count)
                covariances.append(trailing[0, indices[:, :, None], indices[:, None]])
        return tuple(covariances)

    @np.errstate(all="ignore")
    def predict_rows(self, new: PenalisedProblem) -> tuple[FloatArray, FloatArray]:
        """Return the conditional mean and variance of eta, with its offset, for the rows of `new`.

        `new` has the same level codes as this point's problem. A level with no rows there has its
        prior distribution. The outcome of `new` is not read.
        """
        integrand, design = self.mode.integrand, build_design(new)
        values, dense = self._scale_rows(design)
        if self._rule is None:
            variables = self.mode.variables
            solved_values, solved_dense = self.mode.system.solve_rows(design)
            variances = (values * solved_values).sum(axis=0) + (dense * solved_dense).sum(axis=0)
        else:
            variables, covariances = self._rule.compute_moments()
            products = apply_level_blocks(covariances, new.groupings[0].levels, values)
            variances = (values * products).sum(axis=0)
        means = design.multiply_coefficients(integrand.scale_variables(variables.ravel()))
        return means + integrand.coefficients @ new.fixed + new.response.offset, variances

    @np.errstate(all="ignore")
    def sample_predictor(self, rng: np.random.Generator) -> FloatArray:
        """Draw the coefficients from a normal approximation of their posterior, and return eta."""
        noise = rng.standard_normal(len(self.mode.variables))
        if self._rule is None:
            variables = self.mode.variables + self.mode.system.substitute_back(noise[None, None])
        else:
            means, covariances = self._rule.compute_moments()
            eigenvalues, eigenvectors = np.linalg.eigh(covariances)
            scaled = np.sqrt(eigenvalues.clip(0)) * noise.reshape(means.shape)
            variables = means + np.matvec(eigenvectors, scaled)
        return ConditionalPoint(self.mode.integrand, variables.ravel()).eta

    def _scale_rows(self, design: RandomDesign) -> tuple[FloatArray, FloatArray]:
        """Return the `values` and the `dense` columns of ZT."""
        integrand, count = self.mode.integrand, len(design.values)
        scales = integrand.scale_variables(np.ones(design.layout.width))
        dense = design.dense * scales[design.layout.grouped_width :, None]
        return integrand.factor[:count, :count].T.dot(design.values), dense

    def compute_curvatures(self, eta: FloatArray) -> list[FloatArray]:
        """Return the negated second derivatives in eta and each predictor, beginning with eta."""
        distribution, response = self.problem.distribution, self.problem.response
        if not self.mode.auxiliary:
            return [distribution.compute_derivatives(eta, response, ())[1]]
        joint = distribution.compute_joint_derivatives(eta, response, self.mode.auxiliary)
        return [joint.get_curvature(0, index) for index in range(len(joint.scores))]

    @property
    def predictor_scale(self) -> float:
        """A change in eta over which the rows' weights vary smoothly."""
        distribution, eta = self.problem.distribution, self.mode.eta
        if not distribution.is_unconstrained:  # Such an eta must stay positive.
            return float(np.abs(eta).min())
        auxiliary = [float(np.mean(values)) for values in self.mode.auxiliary]
        return distribution.compute_predictor_scale(auxiliary) / 2

    def _differentiate_weights(self) -> list[FloatArray]:
        """Differentiate the rows' weights in each predictor, by a central difference in eta."""
        eta, step = self.mode.eta, _RELATIVE_STEP * self.predictor_scale
        curvatures = self.compute_curvatures(eta + np.array([[step], [-step]]))
        pairs = [np.broadcast_to(values, (2, len(eta))) for values in curvatures]
        return [(above - below) / (2 * step) for above, below in pairs]

    @cached_property
    @np.errstate(all="ignore")
    def _row_gradients(self) -> RowGradients:
        mode, integrand, design = self.mode, self.mode.integrand, self.mode.integrand.design
        layout, (mode_scores, weights) = design.layout, mode.derivatives
        values, dense = self._scale_rows(design)
        scores, curvatures = [mode_scores], [weights]
        if mode.auxiliary:
            scores = list(mode.joint_derivatives.scores)
            curvatures = [mode.joint_derivatives.get_curvature(0, k) for k in range(len(scores))]
        displaced: FloatArray | float = 0.0
        mode_gradient: FloatArray | float = 0.0
        if self._rule is None:
            solved_values, solved_dense = mode.system.solve_rows(design)
        else:
            scores, displaced, mode_gradient, kernels = self._rule.average_scores()
            solved_values = apply_level_blocks(kernels, self.problem.groupings[0].levels, values)
            solved_values, solved_dense = solved_values * (weights >= 0), dense
        variances = (values * solved_values).sum(axis=0) + (dense * solved_dense).sum(axis=0)
        determinant_terms = [-variances * slopes / 2 for slopes in self._differentiate_weights()]
        # The adjoint of the equations that define the mode accounts for its movement.
        source = integrand.sum_scaled_rows(determinant_terms[0] * self.problem.case_counts)
        adjoint = mode.system.substitute_back(mode.system.whiten_vectors(source + mode_gradient))[
            0, 0
        ]
        adjoint_eta = design.multiply_coefficients(integrand.scale_variables(adjoint))
        predictors: list[FloatArray] = [
            score + term - curvature * adjoint_eta
            for score, term, curvature in zip(scores, determinant_terms, curvatures, strict=True)
        ]
        grouped = predictors[0] * mode.variables[design.indices] + displaced
        grouped += mode_scores * adjoint[design.indices] - weights * solved_values
        blocks = np.empty((len(self.problem.blocks), len(weights)))
        for index, segment in enumerate(layout.segments[len(self.problem.groupings) :]):
            block, columns = self.problem.blocks[index], segment.columns
            rows = slice(columns.start - layout.grouped_width, columns.stop - layout.grouped_width)
            blocks[index] = predictors[0] * (mode.variables[columns] @ block)
            blocks[index] += mode_scores * (adjoint[columns] @ block)
            blocks[index] -= weights * np.einsum("kn,kn->n", block, solved_dense[rows])
        return RowGradients(predictors, grouped, blocks)

    def compute_row_scores(self) -> FloatArray:
        """Divide `gradient` among the cases, with shape (parameter, row).

        As with `compute_row_logliks`, the total of an independent cluster is exactly its own.
        """
        problem, gradients = self.problem, self._row_gradients
        designs = (problem.fixed, *problem.auxiliary_designs)
        parts = list(map(np.multiply, designs, gradients.predictors, strict=True))
        count = len(gradients.grouped)
        rows, columns = problem.factor_mask[:count].nonzero()
        grouped = self.mode.integrand.design.values[rows] * gradients.grouped[columns]
        return np.concatenate([*parts, grouped, gradients.blocks])

    def compute_gradients(self) -> tuple[FloatArray, FloatArray]:
        """Return the gradient in all coefficients, and that in every entry of the factor."""
        problem, gradients = self.problem, self._row_gradients
        counts, count = problem.case_counts, len(gradients.grouped)
        designs = zip(
            (problem.fixed, *problem.auxiliary_designs), gradients.predictors, strict=True
        )
        coefficient_gradient = np.concatenate([matrix @ (row * counts) for matrix, row in designs])
        factor_gradient = np.diag(np.concatenate([np.zeros(count), gradients.blocks @ counts]))
        values = self.mode.integrand.design.values
        for effects in problem.effect_slices[: len(problem.groupings)]:
            factor_gradient[effects, effects] = (
                values[effects] * counts @ gradients.grouped[effects].T
            )
        return coefficient_gradient, factor_gradient

    @property
    def gradient(self) -> FloatArray:
        coefficient_gradient, factor_gradient = self.compute_gradients()
        return np.concatenate([coefficient_gradient, factor_gradient[self.problem.factor_mask]])
