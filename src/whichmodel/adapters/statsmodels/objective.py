"""A log-likelihood with one term per unit, and the fit that maximises it on all or some units.

The optimisers of statsmodels stop early by default, so each optimisation is continued here.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from whichmodel.adapters.statsmodels.source import suppress_numeric_warnings
from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.core.capabilities.common import Differentiable, Refittable
from whichmodel.core.model import Candidate, Fit, Needs, Observed, RowFit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import FOLD_NOT_CONVERGED, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.regression.basis import Basis
from whichmodel.numerics.finite_differences import approximate_jacobian
from whichmodel.report.document import MethodSentence

type ParameterFunction = Callable[[FloatArray], FloatArray]
"""A function of the parameter vector."""

_GRADIENT_STEP = 1e-5
_HESSIAN_STEP = 1e-3
_GRADIENT_TOLERANCE = 0.02  # In standard errors, so the maximum is within about 2e-4.
_INFEASIBLE_LOSS = 1e100
_NOT_CONVERGED = Diagnostic("not_converged", "The likelihood did not reach a maximum.")


@dataclass(frozen=True, eq=False)
class Objective:
    """A log-likelihood to maximise.

    Attributes:
        log_density: Returns the log density of every unit.
        start: The initial parameters.
        directions: A basis of the identifiable directions, shape (parameter, direction). A unit
            step along each changes a row's linear predictor by about 1.
        designs: The design matrices, each of shape (column, row). A row outside the span of the
            training rows cannot be forecast.
        scores: Returns the gradient of `log_density`, shape (unit, parameter). None selects
            finite differences.
        mean: Returns the expected outcome of every unit. None disables point forecasts.
        outcome_classes: The class codes of a categorical outcome. A unit whose class is absent
            from the training rows cannot be forecast.
    """

    log_density: ParameterFunction
    start: FloatArray
    directions: FloatArray
    designs: Sequence[FloatArray]
    scores: ParameterFunction | None = None
    mean: ParameterFunction | None = None
    outcome_classes: IntArray | None = None

    def compute_scores(self, params: FloatArray, directions: FloatArray) -> FloatArray:
        """Differentiate `log_density` along `directions`. The shape is (unit, direction)."""
        if self.scores is not None:
            return np.asarray(self.scores(params) @ directions)
        return approximate_jacobian(self.log_density, params, _GRADIENT_STEP, directions)

    def maximise_likelihood(self, units: IntArray | slice) -> tuple[FloatArray, bool]:
        """Run BFGS from `start` on `units`. Return the estimates, and whether they converged."""
        from scipy.optimize import minimize  # Slow to import.

        start = self.start
        scores = self.compute_scores(start, self.directions)[units]
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(scores.T @ scores))
        # Adding 1 limits the step along a direction that has reached a boundary and is flat.
        axes = self.directions @ eigenvectors / np.sqrt(np.abs(eigenvalues) + 1)

        def compute_loss(step: FloatArray) -> float:
            loglik = float(self.log_density(start + axes @ step)[units].sum())
            return -loglik if np.isfinite(loglik) else _INFEASIBLE_LOSS

        def compute_gradient(step: FloatArray) -> FloatArray:
            score: FloatArray = self.compute_scores(start + axes @ step, axes)[units].sum(axis=0)
            return -np.nan_to_num(score)

        solution = minimize(
            compute_loss, np.zeros(len(eigenvalues)), jac=compute_gradient, options={"gtol": 1e-4}
        )
        is_stationary = np.abs(solution.jac).max() < _GRADIENT_TOLERANCE
        return start + axes @ solution.x, bool(is_stationary and solution.fun < _INFEASIBLE_LOSS)


def build_directions(*blocks: FloatArray | None) -> FloatArray:
    """Return `Objective.directions` for consecutive blocks of parameters.

    A block is a design of shape (column, row), which stands for its coefficients, or None, which
    stands for one scalar parameter.
    """
    directions: FloatArray = block_diag(*map(_build_block_directions, blocks))
    return directions


def _build_block_directions(design: FloatArray | None) -> FloatArray:
    if design is None:
        return np.ones((1, 1))
    basis, (n_columns, n_rows) = Basis(design), design.shape
    rank = len(basis.kept_columns)
    directions = np.zeros((n_columns, rank))
    directions[basis.kept_columns] = basis.recover_coefficients(np.eye(rank)).T * n_rows**0.5
    return directions


@dataclass(frozen=True)
class _PlaceholderCandidate(Candidate):
    """Provides the name of a model that is already fitted, and cannot be fitted to other data."""

    title: str

    @property
    def name(self) -> str:
        return self.title

    @property
    def needs(self) -> Needs:
        return Needs()

    def fit(self, data: Dataset, seed: int) -> Fit:
        raise InputError("A statsmodels result of this kind cannot be fitted to other data.")


class ObjectiveFit(RowFit, Refittable, Differentiable, HasMethodDescription):
    """The maximum of an `Objective`.

    Attributes:
        objective: The log-likelihood.
        estimates: The parameters that maximise it on all units.
    """

    def __init__(self, title: str, objective: Objective, observed: Observed) -> None:
        self.candidate = _PlaceholderCandidate(title)
        self.objective, self.observed = objective, observed
        with suppress_numeric_warnings():
            if not np.isfinite(objective.log_density(objective.start)).all():
                raise InputError(
                    "The result's estimates give no finite likelihood.", hint="Refit the model."
                )
            self.estimates, self.converged = objective.maximise_likelihood(slice(None))
            self._log_densities = objective.log_density(self.estimates)
        self.loglik, self.n_obs = float(self._log_densities.sum()), len(self._log_densities)
        self.n_params = objective.directions.shape[1]
        self.diagnostics = () if self.converged else (_NOT_CONVERGED,)
        self._unit_order = np.arange(self.n_obs)
        """The index in `objective` of each of this fit's units."""

    @property
    def pointwise(self) -> FloatArray:
        return self._log_densities[self._unit_order]

    @property
    def outcome_classes(self) -> IntArray | None:
        classes = self.objective.outcome_classes
        return None if classes is None else classes[self._unit_order]

    def describe_methods(self) -> list[MethodSentence]:
        text = "The optimisation of each statsmodels model was continued to its maximum likelihood."
        return [MethodSentence(text)]

    def log_density(self, data: DataSource) -> FloatArray:
        raise UnavailableError("A statsmodels result of this kind can score only its own rows.")

    def reorder_units(self, rows: IntArray) -> Fit:
        assert self.observed is not None and self.observed.labels is not None
        fit = copy(self)
        outcomes = {name: values[rows] for name, values in self.observed.outcomes.items()}
        fit.observed = replace(self.observed, labels=self.observed.labels[rows], outcomes=outcomes)
        fit._unit_order = self._unit_order[rows]
        return fit

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        objective = self.objective
        train, test = self._unit_order[split.train], self._unit_order[split.test]
        with suppress_numeric_warnings():
            params, converged = objective.maximise_likelihood(train)
            nan_if_inestimable = np.where(self._find_inestimable_units(train)[test], np.nan, 0.0)
            compute_mean = objective.mean if ForecastOutputs.POINT in outputs else None
            return Forecast(
                objective.log_density(params)[test] + nan_if_inestimable,
                None if compute_mean is None else compute_mean(params)[test] + nan_if_inestimable,
                () if converged else (FOLD_NOT_CONVERGED,),
            )

    def _find_inestimable_units(self, train: IntArray) -> BoolArray:
        """Return a mask of the units whose forecasts the units in `train` do not determine.

        Those forecasts would depend on the initial parameters, which were fitted to every unit.
        """
        objective, is_inestimable = self.objective, np.zeros(self.n_obs, dtype=bool)
        for design in objective.designs:
            is_inestimable |= Basis(design[:, train]).find_inestimable_rows(design)
        if (classes := objective.outcome_classes) is not None:
            is_inestimable |= ~np.isin(classes, classes[train])
        return is_inestimable

    def row_scores(self) -> FloatArray:
        with suppress_numeric_warnings():
            scores = self.objective.compute_scores(self.estimates, self.objective.directions)
        return scores[self._unit_order]

    def information(self) -> FloatArray:
        objective, directions = self.objective, self.objective.directions

        def compute_total_score(params: FloatArray) -> FloatArray:
            score: FloatArray = objective.compute_scores(params, directions).sum(axis=0)
            return score

        with suppress_numeric_warnings():
            hessian = approximate_jacobian(
                compute_total_score, self.estimates, _HESSIAN_STEP, directions
            )
        information: FloatArray = -np.nan_to_num(hessian.T)
        return (information + information.T) / 2
