"""Cross-validated forecasts of a mixed model.

Test rows from new groups are scored by their joint density, in which the groups' effects are
integrated out. Test rows from known groups are scored one by one, given the training rows. Either
way the parameters are those of the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import WhichModelError
from whichmodel.core.frequencies import count_cases, sum_cases, take_frequencies
from whichmodel.core.splits import FOLD_NOT_CONVERGED, Forecast, ForecastOutputs, Split
from whichmodel.families.regression.diagnostics import describe_separated_fold
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.mixed.prediction import (
    average_prediction,
    compute_auxiliary,
    compute_fixed_predictor,
    compute_prior_variances,
)
from whichmodel.families.regression.mixed.separation import penalise_separated_fold
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.fitting import fit_folds
from whichmodel.families.regression.penalised.inference import (
    compute_predictive_log_density,
    evaluate_new_groups,
)
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.parallel import seeded_map

_MAX_BATCH_ROWS = 200_000
_MIN_TRAINING_SHARE = 1e-10
"""A direction with less of its sum of squares in the training rows is not determined by them."""


@dataclass(frozen=True, eq=False)
class _Fold:
    """A split and the estimate from its training rows.

    Attributes:
        is_inestimable: Marks the test rows that the training rows do not determine.
        rows: The other test rows.
        are_new: For each grouping, whether no level of `rows` has a training row.
    """

    split: Split
    estimate: PenalisedEstimate
    is_inestimable: BoolArray
    rows: IntArray
    are_new: list[bool]

    @classmethod
    def from_split(
        cls,
        design: MixedDesign,
        problem: PenalisedProblem,
        split: Split,
        estimate: PenalisedEstimate,
        is_inestimable: BoolArray,
    ) -> _Fold:
        if problem.distribution.measure != "density":
            rank = len(problem.fixed) - (sum(design.smooths.block_sizes) if design.smooths else 0)
            estimate = penalise_separated_fold(problem.select_training_cases(split), estimate, rank)
        rows, train = split.test[~is_inestimable], split.train
        are_new = [
            not np.bincount(item.levels[train], minlength=item.level_count)[item.levels[rows]].any()
            for item in problem.groupings
        ]
        return cls(split, estimate, is_inestimable, rows, are_new)


def forecast_splits(
    design: MixedDesign,
    estimate: PenalisedEstimate,
    splits: Sequence[Split],
    outputs: ForecastOutputs,
    n_jobs: int | None,
) -> Forecast:
    """Refit to each of `splits`, starting from the `estimate` for all rows."""
    # The solver iterates the folds of a linear model together.
    is_batched = design.problem.is_linear and not design.is_data_dependent
    size = max(_MAX_BATCH_ROWS // design.problem.row_count, 1) if is_batched else 1
    parts = seeded_map(
        partial(_forecast_batch, design, estimate, outputs),
        list(batched(splits, size, strict=False)),
        seed=0,
        n_jobs=n_jobs,
        label="Cross-validating",
    )
    return Forecast.concatenate_parts(list(parts))


def _forecast_batch(
    design: MixedDesign,
    estimate: PenalisedEstimate,
    outputs: ForecastOutputs,
    splits: Sequence[Split],
    _seed: int,
) -> Forecast:
    if design.is_data_dependent:
        parts = [_forecast_by_encoding(design, split, outputs) for split in splits]
        return Forecast.concatenate_parts(parts)
    estimates = fit_folds(design.problem, splits, estimate)
    folds = [
        _Fold.from_split(
            design, design.problem, split, fitted, _find_inestimable_rows(design, split)
        )
        for split, fitted in zip(splits, estimates, strict=True)
    ]
    return _forecast_folds(design, design.problem, folds, outputs)


def _forecast_by_encoding(design: MixedDesign, split: Split, outputs: ForecastOutputs) -> Forecast:
    """Learn the columns, such as spline knots, from the training rows too."""
    try:
        problem, is_inestimable = design.encode_from_training_rows(split)
        estimate = design.fit_problem(problem.select_training_cases(split))[0]
    except WhichModelError:  # The training rows have too few distinct values for the knots.
        return Forecast(*_create_missing_values(design.problem, split))
    fold = _Fold.from_split(design, problem, split, estimate, is_inestimable[split.test])
    return _forecast_folds(design, problem, [fold], outputs)


def _create_missing_values(
    problem: PenalisedProblem, split: Split
) -> tuple[FloatArray, FloatArray]:
    """Return NaN for the log density and for the prediction of each test row."""
    shape = (len(split.test), *problem.distribution.prediction_shape)
    return np.full(len(split.test), np.nan), np.full(shape, np.nan)


def _find_inestimable_rows(design: MixedDesign, split: Split) -> BoolArray:
    is_inestimable = np.zeros(len(split.test), dtype=bool)
    for q in (design.basis.q, *design.auxiliary_bases.matrices.values()):
        withheld = q[:, split.withheld]
        if np.vdot(withheld, withheld) < 1 - _MIN_TRAINING_SHARE:  # This is the sum of all shares.
            continue
        withheld_shares, directions = np.linalg.eigh(withheld @ withheld.T)
        lost_directions = directions[:, withheld_shares > 1 - _MIN_TRAINING_SHARE]
        is_inestimable |= (
            np.square(lost_directions.T @ q[:, split.test]).sum(axis=0) > _MIN_TRAINING_SHARE
        )
    return is_inestimable


def _forecast_folds(
    design: MixedDesign, problem: PenalisedProblem, folds: Sequence[_Fold], outputs: ForecastOutputs
) -> Forecast:
    needs_density = ForecastOutputs.DENSITY in outputs
    new = [fold for fold in folds if needs_density and len(fold.rows) and all(fold.are_new)]
    values = evaluate_new_groups(
        problem, [fold.rows for fold in new], [fold.estimate for fold in new]
    )
    logliks = dict(zip(new, values, strict=True))
    return Forecast.concatenate_parts(
        [_forecast_fold(design, problem, fold, logliks.get(fold), outputs) for fold in folds]
    )


def _forecast_fold(
    design: MixedDesign,
    problem: PenalisedProblem,
    fold: _Fold,
    new_group_logliks: FloatArray | None,
    outputs: ForecastOutputs,
) -> Forecast:
    split, estimate, rows, are_new = fold.split, fold.estimate, fold.rows, fold.are_new
    log_density, point = _create_missing_values(problem, split)
    diagnostics: tuple[Diagnostic, ...] = () if estimate.converged else (FOLD_NOT_CONVERGED,)
    if estimate.separated:
        diagnostics += (describe_separated_fold(problem.distribution),)
    if not len(rows):
        return Forecast(log_density, point, diagnostics)
    n_cases = problem.response.n_cases
    is_joint = any(
        is_new and item.level_count < n_cases
        for is_new, item in zip(are_new, problem.groupings, strict=True)
    ) or all(are_new)
    if not is_joint or ForecastOutputs.POINT in outputs:
        test = problem.take_rows(rows)
        if all(are_new):
            mean = compute_fixed_predictor(test, estimate.parameters)
            variance = compute_prior_variances(test, estimate.parameters)
        else:
            training = problem.select_training_cases(split)
            marginal = evaluate_marginal(training, estimate.parameters, estimate.node_count)
            mean, variance = marginal.predict_rows(test)
        auxiliary = compute_auxiliary(test, estimate.parameters)
        prediction = average_prediction(
            problem.distribution, mean, variance, auxiliary, test.response.weights
        )
        point[~fold.is_inestimable] = design.outcome.invert_transformation(prediction)
    if ForecastOutputs.DENSITY not in outputs:
        return Forecast(None, point, diagnostics)
    if not is_joint:
        values = compute_predictive_log_density(test, estimate, mean, variance)
    elif new_group_logliks is not None:
        values = new_group_logliks
    else:
        values = _compute_conditional_logliks(
            problem.take_rows(np.append(rows, split.train)), rows, estimate
        )
    log_density[~fold.is_inestimable] = values
    return Forecast(log_density, point if ForecastOutputs.POINT in outputs else None, diagnostics)


def _compute_conditional_logliks(
    problem: PenalisedProblem, test_rows: IntArray, fold: PenalisedEstimate
) -> FloatArray:
    """Divide the joint density of the test rows, given the training rows that follow them."""
    marginal = evaluate_marginal(problem, fold.parameters, fold.node_count)
    values = marginal.compute_row_logliks()[: len(test_rows)]
    frequencies = take_frequencies(problem.response.frequencies, slice(len(values)))
    remainder = marginal.loglik - fold.loglik - sum_cases(values, frequencies)
    return values + remainder / count_cases(len(values), frequencies)
