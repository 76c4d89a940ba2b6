"""Cross-validated criteria: the held-out log score, squared error and absolute error.

A row that is tested more than once, as in repeated folds, gets the mean of its losses, so that
each row counts once in a total and in a standard error.
"""

from abc import abstractmethod
from itertools import pairwise
from typing import ClassVar

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import has_code
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import Learner, Refittable, require_capability
from whichmodel.core.frequencies import count_cases, sum_cases, take_frequencies
from whichmodel.core.score import Score
from whichmodel.core.splits import ForecastOutputs
from whichmodel.criteria.criterion import Criterion, CriterionScores, select_predictable_rows
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults


class CrossValidatedCriterion(Criterion):
    """A loss on the forecasts of the shared fold plan."""

    question = "prediction"

    @abstractmethod
    def compute_losses(
        self, aligned: AlignedFits, held_out: HeldOutResults, test_rows: IntArray
    ) -> dict[str, FloatArray]:
        """Return each model's loss on each of `test_rows`; NaN where it has no forecast."""

    def check_requirements(self, aligned: AlignedFits) -> None:
        require_capability(Refittable, aligned.fits, "cannot be refitted to part of the rows")

    def allows_dependence(self, aligned: AlignedFits) -> bool:
        return True

    def compute_scores(self, aligned: AlignedFits, held_out: HeldOutResults) -> CriterionScores:
        assert held_out.fold_plan is not None
        plan, blocks = held_out.fold_plan, held_out.fold_plan.case_blocks
        losses = self.compute_losses(aligned, held_out, plan.test_rows)
        # Where the folds divide the cases of a row, each block of cases is scored as a row.
        rows, n_units = plan.test_units, plan.unit_count
        frequencies = aligned.units.frequencies if blocks is None else blocks.frequencies
        is_predictable, diagnostics = select_predictable_rows(
            losses, "cross-validation", take_frequencies(frequencies, rows)
        )
        if is_predictable is not None:
            rows = rows[is_predictable]
            losses = {name: loss[is_predictable] for name, loss in losses.items()}
        test_counts = np.bincount(rows, minlength=n_units)
        units = None if test_counts.all() else np.flatnonzero(test_counts)
        frequencies = take_frequencies(frequencies, units)
        scored_rows: IntArray | None = units
        if blocks is not None:
            scored_rows = blocks.rows if units is None else blocks.rows[units]
        scores = {}
        for name, loss in losses.items():
            pointwise = np.asarray(np.bincount(rows, loss, n_units), dtype=float)
            if units is not None:
                pointwise = pointwise[units] / test_counts[units]
            elif len(rows) > n_units:
                pointwise = pointwise / test_counts
            divisor = count_cases(len(pointwise), frequencies) if self.is_mean_error else 1
            fold_diagnostics = held_out.forecasts[name].diagnostics
            scores[name] = Score(
                sum_cases(pointwise, frequencies) / divisor,
                pointwise,
                scored_rows,
                frequencies=frequencies,
                diagnostics=fold_diagnostics,
                is_reliable=not has_code(fold_diagnostics, "not_converged"),
            )
        return CriterionScores(scores, diagnostics)


class LogScore(CrossValidatedCriterion):
    name = "cv"
    label = "CV"
    priority = 80
    weight_type = "pseudo_bma"
    description = "the cross-validated log score (CV; Stone 1974)"
    citation_keys = ("stone1974",)
    is_fallback = True
    forecast_output = ForecastOutputs.DENSITY

    def is_default(self, aligned: AlignedFits) -> bool:
        return _are_refittable(aligned) and not _list_learners_without_density(aligned)

    def check_requirements(self, aligned: AlignedFits) -> None:
        if names := _list_learners_without_density(aligned):
            raise _build_no_density_error(names[0])
        super().check_requirements(aligned)

    def compute_losses(
        self, aligned: AlignedFits, held_out: HeldOutResults, test_rows: IntArray
    ) -> dict[str, FloatArray]:
        losses = {}
        for name, forecast in held_out.forecasts.items():
            if forecast.log_density is None:
                raise _build_no_density_error(name)
            losses[name] = -2 * forecast.log_density
        return losses


class PointError(CrossValidatedCriterion):
    """The mean of `loss_function` over the errors of the point forecasts."""

    forecast_output = ForecastOutputs.POINT
    loss_function: ClassVar[np.ufunc]

    def is_default(self, aligned: AlignedFits) -> bool:
        """Return true beside a learner, which may have no log score."""
        return _are_refittable(aligned) and bool(_get_learners(aligned))

    def check_requirements(self, aligned: AlignedFits) -> None:
        outcomes, has_categories = {}, False
        for name, fit in aligned.fits.items():
            if fit.observed is None or len(fit.observed.outcomes) != 1:
                raise _build_no_point_error(name)
            (outcomes[name],) = fit.observed.outcomes.values()
            has_categories |= fit.observed.is_categorical
        for (first, expected), (name, actual) in pairwise(
            outcomes.items() if has_categories else ()
        ):
            if not np.array_equal(actual, expected):
                raise UnavailableError(
                    f"{first!r} and {name!r} code the outcome's levels differently, so their "
                    "errors are on different scales.",
                    hint="Use cv.",
                )
        super().check_requirements(aligned)

    def compute_losses(
        self, aligned: AlignedFits, held_out: HeldOutResults, test_rows: IntArray
    ) -> dict[str, FloatArray]:
        observed = next(iter(aligned.fits.values())).observed
        assert observed is not None
        (outcome,) = observed.outcomes.values()
        actual, losses, names_by_ndim = outcome[test_rows], {}, {}
        for name, forecast in held_out.forecasts.items():
            if (point := forecast.point) is None:
                raise _build_no_point_error(name)
            names_by_ndim[point.ndim] = name
            if len(names_by_ndim) > 1:
                raise UnavailableError(
                    f"{names_by_ndim[1]!r} predicts a number and {names_by_ndim[2]!r} a "
                    "probability for each class, so their errors are on different scales."
                )
            if point.ndim == 2:  # Summed over the classes, as in Brier's (1950) score.
                indicators = np.equal.outer(actual, range(point.shape[1]))
                losses[name] = self.loss_function(indicators - point).sum(axis=1)
            else:
                errors = actual - point
                losses[name] = self.loss_function(errors, out=errors)
        return losses


class MeanSquaredError(PointError):
    name = "cv_mse"
    label = "CV MSE"
    priority = 50
    weight_type = "least_squares"
    description = "cross-validated mean squared error"
    deviance_per_log = 1
    loss_function = np.square


class MeanAbsoluteError(PointError):
    name = "cv_mae"
    label = "CV MAE"
    priority = 40
    weight_type = None
    description = "cross-validated mean absolute error"
    deviance_per_log = 2
    loss_function = np.abs

    def is_default(self, aligned: AlignedFits) -> bool:
        """Return false for classes, where this loss rewards probabilities of 0 and 1."""
        learners = _get_learners(aligned).values()
        return super().is_default(aligned) and all(fit.outcome_classes is None for fit in learners)


def _are_refittable(aligned: AlignedFits) -> bool:
    return all(isinstance(fit, Refittable) for fit in aligned.fits.values())


def _get_learners(aligned: AlignedFits) -> dict[str, Learner]:
    return {name: fit for name, fit in aligned.fits.items() if isinstance(fit, Learner)}


def _list_learners_without_density(aligned: AlignedFits) -> list[str]:
    learners = _get_learners(aligned).items()
    return [name for name, fit in learners if ForecastOutputs.DENSITY not in fit.forecast_outputs]


def _build_no_density_error(name: str) -> UnavailableError:
    return UnavailableError(f"{name!r} gives no probabilities.", "Use cv_mse or cv_mae.")


def _build_no_point_error(name: str) -> UnavailableError:
    return UnavailableError(f"{name!r} does not predict a single numeric outcome.")
