"""The held-out losses and point forecasts of a comparison, computed on request if it lacks them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.comparison.evaluation import EvaluationPlan, evaluate_held_out, plan_evaluation
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.score import Score
from whichmodel.core.splits import ForecastOutputs
from whichmodel.criteria.criterion import Criterion
from whichmodel.criteria.cross_validation import LogScore, MeanSquaredError
from whichmodel.criteria.inputs import HeldOutResults
from whichmodel.criteria.registry import get_criterion


@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    """The `scores` of one held-out criterion by model, with the forecasts behind them."""

    criterion: Criterion
    scores: Mapping[str, Score]
    held_out: HeldOutResults

    def get_pointwise(self, name: str) -> FloatArray:
        pointwise = self.scores[name].pointwise
        assert pointwise is not None
        return pointwise


def compute_losses(state: ComparisonState, criterion: str | None) -> HeldOutLosses:
    """Score the models by `criterion`; by default squared error, or else another held-out score.

    Raises:
        InputError: `criterion` is not a held-out score.
        UnavailableError: It cannot be computed for these models.
    """
    if criterion is None:
        try:
            return compute_losses(state, MeanSquaredError.name)
        except UnavailableError:
            names = (name for name, item in state.rankings.items() if item.criterion.is_held_out)
            return compute_losses(state, next(names, LogScore.name))
    selected, held_out = get_criterion(criterion), state.held_out
    if not selected.is_held_out:
        raise InputError(f"{selected.label} is not a held-out score.", "Use cv_mse, cv_mae or cv.")
    if selected.name in state.rankings or selected.forecast_output is None:
        return HeldOutLosses(selected, state.get_ranking(selected.name).scores, held_out)
    try:
        selected.check_requirements(state.aligned)
        plan = EvaluationPlan((selected,), {}, held_out.fold_plan, selected.forecast_output)
        if held_out.fold_plan is None:
            plan = plan_evaluation(state.aligned, replace(state.config, criteria=(selected,)))
        if not _has_output(held_out, selected.forecast_output):
            held_out = evaluate_held_out(state.aligned, plan, state.config)
        for reason in (*plan.unavailable_reasons.values(), *held_out.unavailable_reasons.values()):
            if not held_out.forecasts:
                raise UnavailableError(reason)
        scores = selected.compute_scores(state.aligned, held_out).by_model
    except UnavailableError as error:
        raise UnavailableError(f"{selected.label} is unavailable, because {error}") from error
    return HeldOutLosses(selected, scores, held_out)


def _has_output(held_out: HeldOutResults, output: ForecastOutputs) -> bool:
    forecasts = held_out.forecasts.values()
    parts = (
        item.point if output is ForecastOutputs.POINT else item.log_density for item in forecasts
    )
    return bool(forecasts) and all(part is not None for part in parts)


def is_walk_forward(state: ComparisonState, held_out: HeldOutResults) -> bool:
    """Return whether every fold trains only on earlier times, or rows, than it tests."""
    plan, timeline = held_out.fold_plan, state.dependence.timeline
    if plan is None or plan.leave_one_out or not held_out.forecasts:
        return False
    if timeline is None and len(plan.splits) < 2:  # One test set of independent rows has no order.
        return False
    steps = np.arange(plan.n_rows) if timeline is None else timeline.starts
    return all(steps[split.train].max() < steps[split.test].min() for split in plan.splits)


def tabulate_predictions(state: ComparisonState) -> pd.DataFrame:
    """Return each tested row's point forecast by each model, averaged over any repeats."""
    held_out = compute_losses(state, MeanSquaredError.name).held_out
    assert held_out.fold_plan is not None
    points = {name: forecast.point for name, forecast in held_out.forecasts.items()}
    if any(point is None or point.ndim != 1 for point in points.values()):
        raise UnavailableError("An outcome with more than two classes has no single prediction.")
    table = pd.DataFrame(points).groupby(held_out.fold_plan.test_rows).mean()
    labels = state.aligned.units.labels
    return table if labels is None else table.set_axis(labels[table.index])
