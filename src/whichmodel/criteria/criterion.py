"""The interface of a criterion. To add one, subclass `Criterion` and list it in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import nan
from typing import ClassVar, Literal

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.capabilities.exclusion import HasExclusionReason
from whichmodel.core.dependence import Dependence
from whichmodel.core.frequencies import Frequencies, count_cases
from whichmodel.core.model import Fit
from whichmodel.core.score import Score
from whichmodel.core.splits import ForecastOutputs
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.report.document import MethodSentence

type Question = Literal["prediction", "truth"]
"""Which model predicts best, or which model generated the data."""

type WeightType = Literal["akaike", "pseudo_bma", "consistent", "least_squares"]
"""The first three are proportional to exp(-difference / 2). The last stacks point forecasts."""

# Dropping more would let one model determine the rows on which all the others are scored.
_MAX_UNSCORED_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class CriterionScores:
    by_model: Mapping[str, Score]
    diagnostics: tuple[Diagnostic, ...] = ()
    """Warnings about the criterion as a whole."""


class Criterion(ABC):
    """A way to score fits. Subclasses are stateless.

    Attributes:
        name: The key in `criteria=` and in the table.
        label: The name in headings and sentences.
        question: The question that it answers in the verdict.
        priority: Among the criteria of one question, the highest priority leads the verdict.
        weight_type: The kind of model weights that it gives, or None.
        description: A noun phrase for the methods paragraph, with author-year citations.
        citation_keys: The keys of those citations in `report/references.toml`.
        supersedes: The names of criteria that are omitted from the verdict when this one is in it.
        may_equal: The names of criteria that are omitted only if their totals equal this one's.
        is_fallback: Whether it is attempted when no criterion is a default for the models.
        deviance_per_log: For a mean error, the factor of n log(ratio) that converts a ratio of
            two scores to deviance units. None for a total on the deviance scale.
        forecast_output: For a cross-validated criterion, the part of the forecast that it scores.
        allows_overdispersion: Whether it corrects the likelihood for overdispersed counts.
        uses_parameter_levels: Whether a group-level parameter's sample size is the group count.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    question: ClassVar[Question]
    priority: ClassVar[int]
    weight_type: ClassVar[WeightType | None]
    description: ClassVar[str]
    citation_keys: ClassVar[tuple[str, ...]] = ()
    supersedes: ClassVar[tuple[str, ...]] = ()
    may_equal: ClassVar[tuple[str, ...]] = ()
    is_fallback: ClassVar[bool] = False
    deviance_per_log: ClassVar[float | None] = None
    forecast_output: ClassVar[ForecastOutputs | None] = None
    allows_overdispersion: ClassVar[bool] = False
    uses_parameter_levels: ClassVar[bool] = False

    @abstractmethod
    def compute_scores(self, aligned: AlignedFits, held_out: HeldOutResults) -> CriterionScores:
        """Score every fit in `aligned.fits`, or raise `UnavailableError` with the reason."""

    def is_default(self, aligned: AlignedFits) -> bool:
        """Return whether it is computed when the user names no criteria."""
        return False

    def check_requirements(self, aligned: AlignedFits) -> None:  # noqa: B027 (an optional hook)
        """Raise `UnavailableError` for a reason that is known before any model is refitted."""

    @property
    def is_cross_validated(self) -> bool:
        return self.forecast_output is not None

    @property
    def is_mean_error(self) -> bool:
        return self.deviance_per_log is not None

    @property
    def is_held_out(self) -> bool:
        """Whether a unit's score is, or estimates, that of a model which has not seen the unit."""
        return self.is_cross_validated

    def allows_dependence(self, aligned: AlignedFits) -> bool:
        """Return whether the scores are valid under the groups and times of `aligned`."""
        dependence = aligned.dependence
        allows_groups = dependence.groups is None or dependence.has_modelled_groups
        if allows_groups and (aligned.has_white_residuals or dependence.timeline is None):
            return True
        if aligned.is_series:  # A model of independent rows is one more model of the series.
            return True
        return all(
            aligned.dependence.is_covered_by(fit.modelled_dependence)
            for fit in aligned.fits.values()
        )

    def get_exclusion_reason(self, aligned: AlignedFits) -> str | None:
        """Return None, or a clause that completes "excluded from the verdict, because"."""
        if aligned.dependence.is_declared and not self.allows_dependence(aligned):
            return f"independent rows are assumed, and these are {aligned.dependence}"
        if (
            aligned.dependence.predicts_known_groups
            and aligned.dependence.groups is not None
            and self.question == "prediction"
            and not self.is_cross_validated
        ):
            return "the question is the prediction of known groups, not of new ones"
        fit_reasons = (
            fit.get_exclusion_reason(self.is_cross_validated)
            for fit in aligned.fits.values()
            if isinstance(fit, HasExclusionReason)
        )
        return self.check_assumptions(aligned) or min(filter(None, fit_reasons), default=None)

    def check_assumptions(self, aligned: AlignedFits) -> str | None:
        """Return an exclusion reason that is particular to this criterion, or None."""
        return None

    def compute_required_gain(self, small: Fit, large: Fit, dependence: Dependence) -> float:
        """Return the log-likelihood gain above which `large` wins; NaN without a fixed penalty."""
        return nan

    def describe_scores(self, scores: Mapping[str, Score]) -> Iterable[MethodSentence]:
        """Return methods sentences on how `scores` were computed, beyond `description`."""
        return ()


def select_predictable_rows(
    losses: Mapping[str, FloatArray], method_name: str, frequencies: Frequencies = None
) -> tuple[BoolArray | None, tuple[Diagnostic, ...]]:
    """Return a mask of the rows where no model's loss is NaN, or None if that is every row.

    Raises:
        UnavailableError: More than `_MAX_UNSCORED_FRACTION` of the rows would be dropped.
    """
    nan_masks = {name: np.isnan(loss) for name, loss in losses.items() if np.isnan(loss.sum())}
    if not nan_masks:
        return None, ()
    is_unscored: BoolArray = np.logical_or.reduce(list(nan_masks.values()))
    unscored_count = int(is_unscored.sum() if frequencies is None else is_unscored @ frequencies)
    cause = (
        f"{format_list(map(repr, sorted(nan_masks)))} cannot predict "
        f"{format_count(unscored_count, 'held-out row')} from the training rows "
        "(a level or a direction that they lack, or too few of them)"
    )
    if unscored_count / count_cases(len(is_unscored), frequencies) > _MAX_UNSCORED_FRACTION:
        raise UnavailableError(f"{cause}.")
    message = f"{cause}, so {method_name} leaves those out for every model."
    return ~is_unscored, (Diagnostic("unscored_rows", message),)
