"""The frozen values that a criterion scores: aligned fits, and their held-out results."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.dependence import Dependence, DependenceEvidence
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.grouping import GroupingFactor
from whichmodel.core.model import Fit
from whichmodel.core.splits import FoldPlan, Forecast
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.posterior.assessment import PosteriorAssessment
from whichmodel.posterior.estimates import ElpdEstimate


@dataclass(frozen=True, eq=False)
class UnitIndex:
    """The observational units that every fit describes: rows, or clusters of rows."""

    count: int
    labels: pd.Index | None
    """A label per unit, or None if every fit knows its units only by position."""
    frequencies: Frequencies = None
    """The number of units in each row. `labels` and per-unit arrays then have an entry per row."""
    clusters: GroupingFactor | None = None
    """Under random effects, the independent groups of rows, which results report as the units.

    The other fields, and per-unit arrays, still describe the rows.
    """

    @property
    def reported_count(self) -> int:
        return self.count if self.clusters is None else self.clusters.group_count

    @property
    def row_count(self) -> int:
        """The length of a per-unit array."""
        return self.count if self.frequencies is None else len(self.frequencies)


@dataclass(frozen=True, eq=False)
class AlignedFits:
    """Fits to the same units in the same order."""

    fits: Mapping[str, Fit]
    """The fits that can be scored, by model name."""
    all_fits: Mapping[str, Fit]
    """`fits` with the failed ones, in the user's order."""
    units: UnitIndex
    dependence: Dependence
    data: Dataset | Moments | None
    """The common rows, or None if no table was given or the units are clusters."""
    diagnostics: tuple[Diagnostic, ...] = ()
    dependence_evidence: tuple[DependenceEvidence, ...] = ()
    """The undeclared dependence that was found. `dependence` has it, unless `folds` forbids."""
    has_white_residuals: bool = False
    """Whether the best-fitting model leaves no correlation along the declared time."""

    @property
    def is_series(self) -> bool:
        """Whether the units are the steps of one series, and each density is given the past."""
        return any(isinstance(fit, Sequential) for fit in self.fits.values())


@dataclass(frozen=True, eq=False)
class HeldOutResults:
    """The refits and posteriors that criteria share. A mapping is empty if none needs it."""

    fold_plan: FoldPlan | None = None
    forecasts: Mapping[str, Forecast] = field(default_factory=dict)
    """By model name, the forecasts of `fold_plan.test_rows`."""
    exact_loo: Mapping[str, ElpdEstimate] = field(default_factory=dict)
    """By model name, leave-one-out in closed form, for the models that have it."""
    posteriors: Mapping[str, PosteriorAssessment] = field(default_factory=dict)
    unavailable_reasons: Mapping[str, str] = field(default_factory=dict)
    """By criterion name, why its refits or posteriors could not be computed."""
