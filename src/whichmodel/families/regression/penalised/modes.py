"""The conditional mode of the random coefficients, for any distribution of the outcome.

The variables are standard normal a priori, and `ColumnScaling` maps them to coefficients. Those
of a restricted problem end with increments of the fixed effects, which have a flat prior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import sum_cases, weight_rows
from whichmodel.distributions.base import JointDistribution
from whichmodel.distributions.derivatives import JointDerivatives
from whichmodel.distributions.response import Auxiliary
from whichmodel.families.regression.penalised.design import ColumnScaling, RandomDesign
from whichmodel.families.regression.penalised.elimination import BlockCholesky
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.numerics.newton import NewtonStatus, backtrack_step, minimise_newton

# The log-determinant is not stationary at the mode, so its error is the root of the decrement.
# Quadrature only centres its nodes there.
_LAPLACE_TOLERANCE, _QUADRATURE_TOLERANCE = 1e-15, 1e-9
_QUADRATIC_DECREMENT = 1e-3  # Below this, a Newton step needs no line search.
_MAX_CONVERGED_DECREMENT = 1e-8
_MAX_ITERATIONS = 100


class Integrand:
    """The joint density of the outcome and the variables, at fixed values of the parameters.

    Attributes:
        offset: The part of the linear predictor that does not depend on the variables.
        auxiliary: The distribution's further parameters, on their link scales.
        penalties: The prior precision of each variable.
    """

    def __init__(
        self,
        problem: PenalisedProblem,
        design: RandomDesign,
        parameters: FloatArray,
        fixed_precision: float = 0.0,
    ) -> None:
        """A tiny `fixed_precision` keeps a restricted problem's mode finite under separation."""
        self.problem, self.design, self.parameters = problem, design, parameters
        parts = problem.split_parameters(parameters)
        self.coefficients, self.auxiliary_coefficients, self.factor = parts
        self.offset: FloatArray = self.coefficients @ problem.fixed + problem.response.offset
        self.auxiliary = problem.predict_auxiliary(self.auxiliary_coefficients)
        self.scaling = ColumnScaling(design.layout, self.factor[None])
        self.penalties = np.ones(design.layout.width)
        self.penalties[design.layout.penalised_width :] = fixed_precision

    def scale_variables(self, variables: FloatArray) -> FloatArray:
        coefficients: FloatArray = self.scaling.multiply_vectors(variables[None, None])[0, 0]
        return coefficients

    def sum_scaled_rows(self, row_values: FloatArray) -> FloatArray:
        """Return T'Z'v with shape (1, vector, column), for v of shape (row,) or (vector, row)."""
        sums = self.design.sum_rows(row_values)
        return self.scaling.multiply_vectors(sums[None], transposed=True)

    def factorise_system(self, weights: FloatArray) -> BlockCholesky:
        penalties = self.penalties[self.design.layout.leading_width :]
        return BlockCholesky(self.design.compute_cross_products(weights), self.scaling, penalties)

    def find_mode(
        self, previous: ConditionalPoint | None = None, node_count: int = 1
    ) -> ConditionalPoint:
        """Run Newton's method from the mode at other parameters, or from zero if that fails."""
        if self.problem.distribution.supports_least_squares:  # One step is exact.
            origin = ConditionalPoint(self, np.zeros(self.design.layout.width))
            return ConditionalPoint(self, origin.compute_newton_step(), origin.system)
        tolerance = _LAPLACE_TOLERANCE if node_count == 1 else _QUADRATURE_TOLERANCE
        if previous is not None:
            point = self._iterate_from(self._extrapolate_mode(previous), tolerance)
            if point.is_converged:
                return point
        return self._iterate_from(np.zeros(self.design.layout.width), tolerance)

    def _extrapolate_mode(self, previous: ConditionalPoint) -> FloatArray:
        """Solve the quadratic approximation of the rows' log densities at `previous`."""
        frequencies, (scores, weights) = self.problem.response.frequencies, previous.derivatives
        penalties = self.penalties[self.design.layout.leading_width :]
        system = BlockCholesky(previous.system.cross_products, self.scaling, penalties)
        working = weight_rows(scores + weights * (previous.eta - self.offset), frequencies)
        whitened = system.whiten_vectors(self.sum_scaled_rows(working))
        variables: FloatArray = system.substitute_back(whitened)[0, 0]
        return variables

    def _iterate_from(self, start: FloatArray, tolerance: float) -> ConditionalPoint:
        last_decrement = np.inf

        def build_step(point: ConditionalPoint) -> FloatArray | NewtonStatus:
            nonlocal last_decrement
            decrement = point.decrement
            if not np.isfinite(decrement):
                return NewtonStatus.NON_FINITE
            is_rounding_error = last_decrement / 2 < decrement < _MAX_CONVERGED_DECREMENT
            last_decrement = decrement
            if decrement < tolerance or is_rounding_error:
                return NewtonStatus.CONVERGED
            return point.compute_newton_step()

        def search_line(
            point: ConditionalPoint, step: FloatArray
        ) -> ConditionalPoint | NewtonStatus:
            def try_step(step_size: float) -> ConditionalPoint | None:
                trial = ConditionalPoint(self, point.variables + step_size * step)
                is_safe = point.decrement < _QUADRATIC_DECREMENT
                return trial if is_safe or trial.log_kernel > point.log_kernel else None

            return backtrack_step(try_step, 40)

        first = ConditionalPoint(self, start)
        return minimise_newton(first, build_step, search_line, None, _MAX_ITERATIONS).point


@dataclass(frozen=True, eq=False)
class ConditionalPoint:
    """The integrand at one value of the `variables`, with its `system` if that is a constant."""

    integrand: Integrand
    variables: FloatArray
    constant_system: BlockCholesky | None = None

    @cached_property
    def eta(self) -> FloatArray:
        integrand = self.integrand
        coefficients = integrand.scale_variables(self.variables)
        return integrand.offset + integrand.design.multiply_coefficients(coefficients)

    @property
    def auxiliary(self) -> Auxiliary:
        return self.integrand.auxiliary

    @cached_property
    def row_kernels(self) -> FloatArray:
        distribution, response = (
            self.integrand.problem.distribution,
            self.integrand.problem.response,
        )
        if isinstance(distribution, JointDistribution):  # The next step needs the derivatives.
            constants = distribution.compute_log_constant(response, self.auxiliary)
            return self.joint_derivatives.log_density - constants
        return distribution.compute_log_kernel(self.eta, response, self.auxiliary)

    @cached_property
    def log_kernel(self) -> float:
        """The log integrand, without the terms that do not depend on the variables."""
        total = sum_cases(self.row_kernels, self.integrand.problem.response.frequencies)
        return total - float(self.integrand.penalties @ np.square(self.variables)) / 2

    @cached_property
    def derivatives(self) -> tuple[FloatArray, FloatArray]:
        """The score and the negated second derivative in eta, for one case of each row."""
        problem = self.integrand.problem
        if isinstance(problem.distribution, JointDistribution):  # It computes them all anyway.
            return self.joint_derivatives.scores[0], self.joint_derivatives.get_curvature(0, 0)
        return problem.distribution.compute_derivatives(self.eta, problem.response, self.auxiliary)

    @cached_property
    def joint_derivatives(self) -> JointDerivatives:
        distribution, response = (
            self.integrand.problem.distribution,
            self.integrand.problem.response,
        )
        return distribution.compute_joint_derivatives(self.eta, response, self.auxiliary)

    @cached_property
    def system(self) -> BlockCholesky:
        """The factorisation of the negated Hessian in the variables."""
        if self.constant_system is not None:
            return self.constant_system
        frequencies = self.integrand.problem.response.frequencies
        return self.integrand.factorise_system(weight_rows(self.derivatives[1], frequencies))

    @cached_property
    def convex_system(self) -> BlockCholesky:
        """`system` without the negative weights of a density that is not log-concave."""
        weights, frequencies = self.derivatives[1], self.integrand.problem.response.frequencies
        if not (weights < 0).any():
            return self.system
        return self.integrand.factorise_system(weight_rows(np.maximum(weights, 0), frequencies))

    @cached_property
    def whitened_gradient(self) -> tuple[BlockCholesky, FloatArray]:
        """A positive definite system, and the gradient whitened by it."""
        integrand, scores = self.integrand, self.derivatives[0]
        frequencies = integrand.problem.response.frequencies
        gradient = integrand.sum_scaled_rows(weight_rows(scores, frequencies))
        gradient -= integrand.penalties * self.variables
        system = self.system
        whitened = system.whiten_vectors(gradient)
        if not integrand.problem.distribution.is_concave and np.isnan(whitened).any():
            system = self.convex_system
            whitened = system.whiten_vectors(gradient)
        return system, whitened

    def compute_newton_step(self) -> FloatArray:
        system, whitened = self.whitened_gradient
        step: FloatArray = system.substitute_back(whitened)[0, 0]
        return step

    @cached_property
    def decrement(self) -> float:
        whitened = self.whitened_gradient[1]
        return float(np.vdot(whitened, whitened))

    @property
    def is_converged(self) -> bool:
        return self.decrement < _MAX_CONVERGED_DECREMENT
