"""The entry points of the solver: fit one problem, its folds, or subsets of its fixed columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whichmodel.base.arrays import BoolArray
from whichmodel.core.splits import Split
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.generalised import GeneralisedSolver
from whichmodel.families.regression.penalised.linear import LinearSolver
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.numerics.linear_algebra import compute_cholesky_whitener


@np.errstate(all="ignore")
def fit_penalised(
    problem: PenalisedProblem, start: PenalisedEstimate | None = None
) -> PenalisedEstimate:
    """Maximise the marginal likelihood of `problem`, from `start` if it is given.

    A normal outcome is integrated exactly. Any other is integrated by adaptive quadrature if
    `problem.supports_quadrature`, and otherwise by the Laplace approximation.

    Raises:
        FitError: The likelihood is not finite at the initial values.
    """
    if problem.is_linear:
        return LinearSolver(problem).fit_model(start)
    return GeneralisedSolver(problem, start).fit_model(with_hessian=bool(problem.blocks))


@np.errstate(all="ignore")
def fit_folds(
    problem: PenalisedProblem, splits: Sequence[Split], start: PenalisedEstimate | None = None
) -> list[PenalisedEstimate]:
    """Fit the training cases of each of `splits`, starting from the estimate for all rows.

    If a fold's rows do not determine all fixed effects, its `coefficients` are one of the
    solutions.

    Raises:
        FitError: A likelihood is not finite at the initial values.
    """
    if problem.is_linear:
        return LinearSolver(problem).fit_folds(splits, start)
    return [_fit_generalised(problem.select_training_cases(split), start) for split in splits]


@np.errstate(all="ignore")
def fit_subsets(problem: PenalisedProblem, column_masks: BoolArray) -> list[PenalisedEstimate]:
    """Fit one model for each row of `column_masks`, with those of the fixed columns.

    A column that is aliased with earlier ones of its own model gets the coefficient 0.

    Raises:
        FitError: A likelihood is not finite at the initial values.
    """
    subsets = (replace(problem, fixed=problem.fixed[mask]) for mask in column_masks)
    if len(Basis(problem.fixed).aliased_columns):
        return [fit_penalised(subset) for subset in subsets]
    if problem.is_linear:
        return LinearSolver(problem).fit_subsets(column_masks)
    distribution, full = problem.distribution, _fit_generalised(problem, None)
    is_regular = full.converged and not full.separated
    if not (is_regular and distribution.is_unimodal and distribution.is_unconstrained):
        return [_fit_generalised(subset, None) for subset in subsets]
    # Each subset starts at the maximum of the full model's quadratic approximation.
    fixed = slice(len(problem.fixed))
    whitener = compute_cholesky_whitener(full.covariance[fixed, fixed])
    target = whitener @ full.coefficients
    return [
        _fit_generalised(
            subset, replace(full, coefficients=np.linalg.lstsq(whitener[:, mask], target)[0])
        )
        for subset, mask in zip(subsets, column_masks, strict=True)
    ]


def _fit_generalised(
    problem: PenalisedProblem, start: PenalisedEstimate | None
) -> PenalisedEstimate:
    return GeneralisedSolver(problem, start).fit_model(with_hessian=False)
