"""Fit a problem with any distribution, by maximising its `MarginalPoint.loglik`.

The optimiser's vector has the coefficients of an orthonormal basis of the fixed columns (none if
the problem is restricted), those of bases of the auxiliary designs, and the factor's coordinates.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import FitError
from whichmodel.distributions.response import ScalarOrArray
from whichmodel.families.regression.newton import maximise_likelihood
from whichmodel.families.regression.penalised.coordinates import (
    FactorCoordinates,
    compute_smoothing_hessian,
    compute_working_coefficients,
    orthonormalise_columns,
)
from whichmodel.families.regression.penalised.descent import LocalModels, minimise_batch
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.marginal import MarginalPoint, build_design
from whichmodel.families.regression.penalised.modes import ConditionalPoint, Integrand
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.numerics.finite_differences import approximate_hessian
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener

_NODE_COUNTS = (3, 5, 7, 11, 17, 27, 43, 69, 111)
_MAX_TOTAL_NODE_COUNT = 1400
_QUADRATURE_TOLERANCE = 2e-4
_QUADRATURE_TOLERANCE_PER_LEVEL = 1e-6
_MAX_FACTOR_STEP, _MAX_AUXILIARY_STEP = 1.0, 2.0
# Near a limit the likelihood is flat. These bound a cold and a warm start, on the link scale.
_MAX_START = (2.0, 6.0)
_RELATIVE_ROUNDING = 2e-15
_MIN_SEPARATED_VARIANCE = 1e5
_FIXED_PRECISION = 1e-10
_DIFFERENCE_STEP = 1e-4
_MAX_LIMIT_CURVATURE, _MAX_LIMIT_LOSS = 1e-2, 1e-6


def _list_node_counts(problem: PenalisedProblem) -> list[int]:
    if not problem.supports_quadrature:
        return []
    dimension = len(problem.groupings[0].design)
    return [count for count in _NODE_COUNTS if count**dimension <= _MAX_TOTAL_NODE_COUNT]


class GeneralisedSolver:
    """One fit of one problem. Each evaluation starts from the mode of the best one so far."""

    def __init__(self, problem: PenalisedProblem, start: PenalisedEstimate | None) -> None:
        distribution, response, counts = problem.distribution, problem.response, problem.case_counts
        fixed, self.to_columns = orthonormalise_columns(problem.fixed, counts)
        designs, converters = list(problem.auxiliary_designs), []
        for index, is_constant in enumerate(problem.is_auxiliary_constant):
            converter: FloatArray = np.eye(1)
            if not is_constant:
                weights = counts / counts.sum()
                designs[index], converter = orthonormalise_columns(designs[index], weights)
            converters.append(converter)
        self.to_auxiliary = block_diag(np.empty((0, 0)), *converters)
        if start is None:
            solution = maximise_likelihood(fixed, distribution, response, None)
            coefficients, auxiliary = (
                solution.coefficients,
                list[ScalarOrArray](solution.get_auxiliary()),
            )
        else:
            coefficients = fixed @ (start.coefficients @ problem.fixed * counts)
            auxiliary = problem.predict_auxiliary(start.auxiliary)
        eta = coefficients @ fixed + response.offset
        for index, parameter in enumerate(distribution.parameters[1:]):
            if parameter.limit is not None:
                sign, bound = np.sign(parameter.limit.predictor), _MAX_START[start is not None]
                auxiliary[index] = sign * np.minimum(sign * auxiliary[index], bound)
        curvatures = np.abs(distribution.compute_derivatives(eta, response, auxiliary)[1])
        information = max(float(curvatures @ counts / counts.sum()), 1e-300)
        if distribution.measure == "mass":  # Separation leaves no information.
            information = max(information, 1e-2)
        # This is the information of all rows about a substantial change in eta.
        scale = distribution.compute_predictor_scale(
            [float(np.mean(values)) for values in auxiliary]
        )
        scale = scale if distribution.is_unconstrained else float(np.abs(eta).mean())
        self._information = information * float(counts.sum()) * scale**2
        self.to_columns /= np.sqrt(information)
        self.initial_coefficients = coefficients * np.sqrt(information)
        self.coordinates = FactorCoordinates.from_problem(problem, counts * information)
        self.problem = replace(
            self.coordinates.whiten_problem(problem),
            fixed=fixed / np.sqrt(information),
            auxiliary=tuple(designs),
        )
        self.design = build_design(self.problem)
        self.fixed_count = 0 if problem.restricted else len(fixed)
        self.factor_start = self.fixed_count + self.to_auxiliary.shape[1]
        self.initial = np.concatenate(
            [
                self.initial_coefficients[: self.fixed_count],
                *(
                    design @ (values * counts) / counts.sum()
                    for design, values in zip(designs, auxiliary, strict=True)
                ),
                self.coordinates.compute_start(
                    None if start is None else start.factor, self._information / 16
                ),
            ]
        )
        kernels = np.abs(distribution.compute_log_kernel(eta, response, auxiliary))
        self._rounding_error = _RELATIVE_ROUNDING * float(kernels @ counts)
        self.node_counts, self.node_count = _list_node_counts(problem), 1
        if start is not None and start.node_count in self.node_counts[1:]:
            self.node_count = self.node_counts[self.node_counts.index(start.node_count) - 1]
        self._best: MarginalPoint | None = None

    def fit_model(self, with_hessian: bool) -> PenalisedEstimate:
        """Maximise the likelihood, and refine the quadrature rule until it is accurate there.

        Raises:
            FitError: The likelihood is not finite at the initial values.
        """
        max_steps = np.full(len(self.initial), _MAX_FACTOR_STEP)
        max_steps[: self.factor_start] = _MAX_AUXILIARY_STEP
        max_steps[: self.fixed_count] = 2 * np.sqrt(self._information)
        vector, error = self.initial, 0.0
        if self.node_counts and self.node_count == 1:  # A rough maximum selects the rule.
            self.node_count = 1 if self.problem.distribution.is_concave else self.node_counts[0]
            vector = minimise_batch(self._evaluate_batch, vector[None], max_steps, 1.0).parameters[
                0
            ]
            self._refine_rule(MarginalPoint(self._find_mode(vector), self.node_counts[0]))
        while True:
            self._best = self._best and MarginalPoint(self._best.mode, self.node_count)
            minimum = minimise_batch(
                self._evaluate_batch, vector[None], max_steps, rounding_error=self._rounding_error
            )
            if not np.isfinite(minimum.models.values[0]):
                raise FitError("The marginal likelihood is not finite at the initial values.")
            vector, node_count = minimum.parameters[0], self.node_count
            point = self._reach_boundaries(vector, minimum.models.hessians[0].diagonal())
            if self.node_counts:
                point, error = self._refine_rule(point)
            if self.node_count == node_count:
                break
        estimate = self._build_estimate(point, bool(minimum.converged[0]), error)
        if not with_hessian:
            return estimate
        hessian = approximate_hessian(
            lambda points: np.vstack([self._evaluate_batch(row[None]).gradients for row in points]),
            vector,
            _DIFFERENCE_STEP,
        )[1]
        hessian = compute_smoothing_hessian(hessian, vector[-len(self.problem.blocks) :])
        return replace(estimate, smoothing_hessian=hessian)

    def _refine_rule(self, point: MarginalPoint) -> tuple[MarginalPoint, float]:
        """Set `node_count` to the first rule, from that of `point`, that agrees with the next.

        Returns:
            The point under the finest rule that was tried, and its difference from the one before.
        """
        level_count = self.problem.groupings[0].level_count
        tolerance = max(_QUADRATURE_TOLERANCE, _QUADRATURE_TOLERANCE_PER_LEVEL * level_count)
        index = self.node_counts.index(point.node_count)
        if point.node_count == self.node_counts[-1]:
            self.node_count = point.node_count
            coarser = MarginalPoint(point.mode, [1, *self.node_counts][index])
            return point, abs(point.loglik - coarser.loglik)
        finer = MarginalPoint(point.mode, self.node_counts[index + 1])
        error = abs(finer.loglik - point.loglik)
        if not error < tolerance:
            return self._refine_rule(finer)
        self.node_count = point.node_count
        return finer, error

    def _find_mode(self, vector: FloatArray, factor: FloatArray | None = None) -> ConditionalPoint:
        if factor is None:
            factor = self.coordinates.build_factors(vector[None, self.factor_start :])[0]
        parts = [self.initial_coefficients[self.fixed_count :], vector[: self.factor_start]]
        parameters = np.concatenate([*parts, factor[self.problem.factor_mask]])
        if self._best and np.array_equal(parameters, self._best.mode.integrand.parameters):
            return self._best.mode
        integrand = Integrand(self.problem, self.design, parameters, _FIXED_PRECISION)
        return integrand.find_mode(None if self._best is None else self._best.mode, self.node_count)

    def _reach_boundaries(self, vector: FloatArray, curvatures: FloatArray) -> MarginalPoint:
        """Evaluate `vector`, with the parameters that converged to a boundary set exactly to it."""
        factor = self.coordinates.round_factors(vector[None, self.factor_start :])[0]
        point = MarginalPoint(self._find_mode(vector, factor), self.node_count)
        problem = self.problem
        for index, parameter in enumerate(problem.distribution.parameters[1:]):
            position = self.fixed_count + problem.auxiliary_slices[index].start
            is_flat = abs(curvatures[position]) < _MAX_LIMIT_CURVATURE
            if parameter.limit is not None and problem.is_auxiliary_constant[index] and is_flat:
                moved = vector.copy()
                moved[position] = parameter.limit.predictor
                trial = MarginalPoint(self._find_mode(moved, factor), self.node_count)
                if trial.loglik > point.loglik - _MAX_LIMIT_LOSS:
                    vector, point = moved, trial
        return point

    def _evaluate_batch(self, vectors: FloatArray) -> LocalModels:
        point = MarginalPoint(self._find_mode(vectors[0]), self.node_count)
        if not (np.isfinite(point.loglik) and point.mode.is_converged):
            return LocalModels(np.full(1, np.inf), 0 * vectors, np.eye(vectors.shape[1])[None])
        if self._best is None or not point.loglik < self._best.loglik:
            self._best = point
        factors = point.mode.integrand.factor[None]
        tangents = self.coordinates.compute_tangents(vectors[:, self.factor_start :])
        coefficient_gradient, factor_gradient = point.compute_gradients()
        gradients, curvatures = self.coordinates.convert_derivatives(
            factors, tangents, -factor_gradient[None]
        )
        hessian = self._approximate_information(point.mode, tangents)
        hessian[self.factor_start :, self.factor_start :] += curvatures[0]
        free = coefficient_gradient[len(coefficient_gradient) - self.factor_start :]
        return LocalModels(
            -np.array([point.loglik]), np.hstack([-free[None], gradients]), hessian[None]
        )

    def _approximate_information(self, mode: ConditionalPoint, tangents: FloatArray) -> FloatArray:
        """Return the curvature of the joint density, with the variables profiled out.

        A coordinate of the factor acts through its working variate, which for a normal outcome
        gives the average information.
        """
        problem, integrand, counts = self.problem, mode.integrand, self.problem.case_counts
        scores = self.design.sum_rows(mode.derivatives[0] * counts)
        working = compute_working_coefficients(
            self.design.layout, integrand.factor[None], tangents, scores
        )
        variates = self.design.multiply_coefficients(working[0] * np.sqrt(0.5))
        columns = np.concatenate([problem.fixed[: self.fixed_count], variates])
        weighted = columns * (mode.derivatives[1] * counts)
        hessian = np.zeros((len(self.initial), len(self.initial)))
        is_mean = np.ones(len(hessian), dtype=bool)
        is_mean[self.fixed_count : self.factor_start] = False
        couplings = np.empty((len(hessian), len(counts)))
        couplings[is_mean] = weighted
        parts = [
            slice(part.start + self.fixed_count, part.stop + self.fixed_count)
            for part in problem.auxiliary_slices
        ]
        for index, design in enumerate(problem.auxiliary_designs, 1):
            # Like a variance component, a dispersion acts through a working variate.
            is_dispersion = problem.distribution.parameters[index].option == "dispersion"
            curvature = mode.joint_derivatives.get_curvature(0, index) * counts
            couplings[parts[index - 1]] = design * (curvature * np.sqrt(0.5) ** is_dispersion)
            for other, other_design in enumerate(problem.auxiliary_designs, 1):
                curvature = mode.joint_derivatives.get_curvature(index, other) * counts
                hessian[parts[index - 1], parts[other - 1]] = design * curvature @ other_design.T
        hessian[:, is_mean] = couplings @ columns.T
        hessian[is_mean] = hessian[:, is_mean].T
        explained = mode.system.whiten_vectors(integrand.sum_scaled_rows(couplings))[0]
        hessian -= explained @ explained.T
        return hessian

    def _build_estimate(
        self, point: MarginalPoint, converged: bool, quadrature_error: float
    ) -> PenalisedEstimate:
        problem, mode, layout = self.problem, point.mode, self.design.layout
        integrand, loglik = mode.integrand, point.loglik
        solution = integrand.scale_variables(mode.variables)
        coefficients = integrand.coefficients
        if problem.restricted:
            coefficients = coefficients + solution[layout.penalised_width :]
            kept_rows = self.to_columns[self.to_columns.any(axis=1)]
            loglik += float(np.log(np.abs(kept_rows.diagonal())).sum())
        modes = self.coordinates.restore_coefficients(layout, solution)
        roots = self._compute_covariance_root(mode)
        roots = self.coordinates.restore_dense_columns(layout, roots, self.to_columns)
        return PenalisedEstimate(
            loglik,
            self.to_columns @ coefficients,
            self.to_auxiliary @ integrand.auxiliary_coefficients,
            self.coordinates.restore_factors(integrand.factor[None])[0],
            problem.term_sizes,
            tuple(modes[: len(problem.groupings)]),
            tuple(values[:, 0] for values in modes[len(problem.groupings) :]),
            roots.T @ roots,
            converged and mode.is_converged,
            point.node_count,
            quadrature_error,
            self._is_separated(mode),
        )

    def _is_separated(self, mode: ConditionalPoint) -> bool:
        """Return whether the rows leave some eta without information, as when it diverges."""
        fixed, distribution = self.problem.fixed, self.problem.distribution
        if distribution.measure != "mass" or not len(fixed):
            return False
        information = fixed * (np.abs(mode.derivatives[1]) * self.problem.case_counts) @ fixed.T
        variances = np.square(compute_cholesky_whitener(information) @ fixed).sum(axis=0)
        return not variances.max() < _MIN_SEPARATED_VARIANCE

    def _compute_covariance_root(self, mode: ConditionalPoint) -> FloatArray:
        """Return R such that R'R is the covariance of the block and then the fixed coefficients."""
        layout, system, problem = self.design.layout, mode.system, self.problem
        first = layout.grouped_width - layout.leading_width
        roots: FloatArray = system.whitener[:, first:]
        roots = system.scaling.multiply_vectors(roots)[0, :, first:]
        if not self.fixed_count:
            return roots
        weighted = problem.fixed * (mode.derivatives[1] * problem.case_counts)
        explained = system.whiten_vectors(mode.integrand.sum_scaled_rows(weighted))
        whitener = compute_cholesky_whitener(
            weighted @ problem.fixed.T - explained[0] @ explained[0].T
        )
        slopes = system.scaling.multiply_vectors(system.substitute_back(explained))[0]
        coupled = -whitener @ slopes[:, layout.grouped_width :]
        return np.block([[roots, np.zeros((len(roots), len(whitener)))], [coupled, whitener]])
