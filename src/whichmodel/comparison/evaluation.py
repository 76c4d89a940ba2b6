"""The stages that choose the criteria and folds, and compute the refits and posteriors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from whichmodel.base.errors import ModelErrorContext, UnavailableError
from whichmodel.comparison.arguments import ComparisonConfig
from whichmodel.comparison.series import plan_walk_forward
from whichmodel.core.capabilities.common import HasPosterior, Refittable, ScoresAllFolds
from whichmodel.core.splits import FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.criteria.bayesian import BayesianCriterion
from whichmodel.criteria.criterion import Criterion
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.criteria.registry import CRITERIA
from whichmodel.folds.plan import FoldPlanner, check_repeats
from whichmodel.parallel import seeded_map
from whichmodel.posterior.assessment import PosteriorAssessment
from whichmodel.posterior.estimates import ElpdEstimate
from whichmodel.posterior.loo_fit import LooResultFit


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    criteria: tuple[Criterion, ...]
    """The requested or default criteria, in the order of the table."""
    unavailable_reasons: Mapping[str, str]
    """By name, why some of `criteria` cannot be computed for these fits."""
    fold_plan: FoldPlan | None
    """None if no available criterion is cross-validated."""
    forecast_outputs: ForecastOutputs

    @property
    def available_criteria(self) -> list[Criterion]:
        return [item for item in self.criteria if item.name not in self.unavailable_reasons]


def plan_evaluation(aligned: AlignedFits, config: ComparisonConfig) -> EvaluationPlan:
    criteria = config.criteria or _select_default_criteria(aligned)
    criteria += _select_substitute_criteria(aligned, criteria)
    unavailable_reasons, fold_plan, outputs = {}, None, ForecastOutputs(0)
    for criterion in criteria:
        outputs |= criterion.forecast_output or ForecastOutputs(0)
        try:
            criterion.check_requirements(aligned)
            if criterion.is_cross_validated and fold_plan is None:
                fold_plan = _plan_folds(aligned, config)
        except UnavailableError as error:
            unavailable_reasons[criterion.name] = str(error)
    return EvaluationPlan(criteria, unavailable_reasons, fold_plan, outputs)


def _select_default_criteria(aligned: AlignedFits) -> tuple[Criterion, ...]:
    defaults = tuple(criterion for criterion in CRITERIA.values() if criterion.is_default(aligned))
    return defaults or tuple(criterion for criterion in CRITERIA.values() if criterion.is_fallback)


def _select_substitute_criteria(
    aligned: AlignedFits, criteria: tuple[Criterion, ...]
) -> tuple[Criterion, ...]:
    """Return cross-validation if dependence that the user did not declare excludes `criteria`."""
    is_detected = any(item.code != "short_horizon" for item in aligned.dependence_evidence)
    if not is_detected or any(criterion.allows_dependence(aligned) for criterion in criteria):
        return ()
    return tuple(item for item in _select_default_criteria(aligned) if item.is_cross_validated)


def _plan_folds(aligned: AlignedFits, config: ComparisonConfig) -> FoldPlan:
    """Models and categories are taken in sorted order, so that the user's order has no effect."""
    if aligned.is_series:
        return plan_walk_forward(aligned, config)
    fits = [fit for _, fit in sorted(aligned.fits.items()) if isinstance(fit, Refittable)]
    classes = next((codes for fit in fits if (codes := fit.outcome_classes) is not None), None)
    codes_by_category = {name: codes for fit in fits for name, codes in fit.category_codes.items()}
    categories = [codes_by_category[name] for name in sorted(codes_by_category)]
    units = aligned.units
    planner = FoldPlanner(
        units.row_count, config.seed, classes, categories, aligned.dependence, units.frequencies
    )
    is_detected = any(item.code == "serial_dependence" for item in aligned.dependence_evidence)
    if is_detected and aligned.dependence.timeline is not None:
        # The user could not know that the folds would be in time order, so this is no error.
        plan = planner.build_plan(config.folds, 1)
        plan.diagnostics += check_repeats(config.repeats, plan.description)
        return plan
    return planner.build_plan(config.folds, config.repeats)


def evaluate_held_out(
    aligned: AlignedFits, plan: EvaluationPlan, config: ComparisonConfig
) -> HeldOutResults:
    """Compute each forecast and posterior once, however many criteria use it."""
    forecasts: dict[str, Forecast] = {}
    exact_loo: dict[str, ElpdEstimate] = {}
    posteriors: dict[str, PosteriorAssessment] = {}
    unavailable_reasons = {}
    for criterion in plan.available_criteria:
        try:
            if criterion.is_cross_validated and not forecasts:
                forecasts = _forecast_folds(aligned, plan, config)
            if isinstance(criterion, BayesianCriterion):
                if criterion.uses_closed_form:
                    exact_loo = _compute_exact_loo(aligned)
                for name in aligned.fits:
                    is_exact = criterion.uses_closed_form and name in exact_loo
                    if not is_exact and name not in posteriors:
                        posteriors[name] = _assess_posterior(name, aligned, config)
        except UnavailableError as error:
            unavailable_reasons[criterion.name] = str(error)
    return HeldOutResults(plan.fold_plan, forecasts, exact_loo, posteriors, unavailable_reasons)


def _forecast_folds(
    aligned: AlignedFits, plan: EvaluationPlan, config: ComparisonConfig
) -> dict[str, Forecast]:
    fits = cast(Mapping[str, Refittable], aligned.fits)
    fold_plan, outputs, forecasts = plan.fold_plan, plan.forecast_outputs, {}
    assert fold_plan is not None
    for name, fit in fits.items():
        if isinstance(fit, ScoresAllFolds):
            with ModelErrorContext(name):
                forecasts[name] = fit.forecast_all_folds(fold_plan, outputs, config.n_jobs)
    if remaining := sorted(fits.keys() - forecasts.keys()):
        # Each split has one seed, so that a model's score does not depend on the other models.
        seeds = np.random.SeedSequence(config.seed).generate_state(len(fold_plan.splits)).tolist()
        tasks = [
            (name, fits[name], split, seed)
            for split, seed in zip(fold_plan.splits, seeds, strict=True)
            for name in remaining
        ]
        run_task = partial(_forecast_split, outputs)
        parts = list(
            seeded_map(run_task, tasks, seed=0, n_jobs=config.n_jobs, label="Cross-validating")
        )
        for model_index, name in enumerate(remaining):
            forecasts[name] = Forecast.concatenate_parts(parts[model_index :: len(remaining)])
    return {name: forecasts[name] for name in fits}


def _forecast_split(
    outputs: ForecastOutputs, task: tuple[str, Refittable, Split, int], _task_seed: int
) -> Forecast:
    name, fit, split, seed = task
    with ModelErrorContext(name):
        return fit.forecast(split, outputs, seed)


def _compute_exact_loo(aligned: AlignedFits) -> dict[str, ElpdEstimate]:
    estimates = {}
    frequencies = aligned.units.frequencies if aligned.dependence.groups is None else None
    for name, fit in cast(Mapping[str, HasPosterior], aligned.fits).items():
        with ModelErrorContext(name):
            if (log_densities := fit.compute_exact_loo(aligned.dependence.groups)) is not None:
                estimates[name] = ElpdEstimate(*log_densities, frequencies=frequencies)
    return estimates


def _assess_posterior(
    name: str, aligned: AlignedFits, config: ComparisonConfig
) -> PosteriorAssessment:
    fit, groups = aligned.fits[name], aligned.dependence.groups
    if isinstance(fit, LooResultFit) and groups is None:
        return fit.assessment
    assert isinstance(fit, HasPosterior)
    if groups is None:
        labels = None if fit.observed is None else fit.observed.labels
    else:
        group_names = aligned.dependence.group_names
        labels = pd.Index(group_names, name="group") if group_names else None
    with ModelErrorContext(name):
        return PosteriorAssessment(
            fit.posterior(config.seed),
            groups=groups,
            labels=labels,
            compute_exact_loo=partial(fit.compute_exact_loo, groups),
            seed=config.seed,
            n_jobs=config.n_jobs,
        )
