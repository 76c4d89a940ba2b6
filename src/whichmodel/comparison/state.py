"""The frozen outcome of the comparison pipeline, which checks, averaging and presentation read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan, nan

import numpy as np
import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.comparison.arguments import ComparisonConfig
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.comparison.ranking import CriterionRanking
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.dependence import Dependence
from whichmodel.core.intervals import ErrorModel
from whichmodel.core.model import Fit
from whichmodel.criteria.criterion import Criterion
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.criteria.registry import get_criterion

type _Column = tuple[str, list[float]]


@dataclass(frozen=True)
class UnavailableCriterion:
    criterion: Criterion
    reason: str
    """Completes "unavailable, because"."""

    @property
    def message(self) -> str:
        return f"{self.criterion.label} is unavailable, because {self.reason}"

    @property
    def diagnostic(self) -> Diagnostic:
        return Diagnostic("unavailable", self.message)


@dataclass(frozen=True, eq=False)
class ComparisonState:
    """`rankings` and `unavailable` are keyed by criterion name, in the order of the table."""

    config: ComparisonConfig
    aligned: AlignedFits
    held_out: HeldOutResults
    error_estimator: PairedErrorEstimator
    rankings: Mapping[str, CriterionRanking]
    unavailable: Mapping[str, UnavailableCriterion]
    diagnostics: tuple[Diagnostic, ...]
    """Those of the data and the criteria. Fits, scores and findings carry their own."""
    test_columns: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By column key, the value that a requested test gives each model that it tested."""

    @cached_property
    def fits(self) -> Mapping[str, Fit]:
        """Every fit by model name, failed ones included.

        Their standard errors allow for the comparison's dependence and overdispersion.
        """
        fits, c_hat = self.aligned.all_fits, self._c_hat
        if not self.dependence.is_declared and c_hat == 1:
            return fits
        errors = ErrorModel(self.dependence, c_hat=c_hat)
        return {
            name: fit.with_error_model(errors)
            if isinstance(fit, HasIntervals)
            and (c_hat > 1 or not self.dependence.is_covered_by(fit.modelled_dependence))
            else fit
            for name, fit in fits.items()
        }

    @property
    def _c_hat(self) -> float:
        for ranking in self.rankings.values():
            if ranking.criterion.allows_overdispersion:
                return next(iter(ranking.scores.values())).details.get("c_hat", 1.0)
        return 1.0

    @property
    def n_obs(self) -> int:
        return self.aligned.units.count

    @property
    def dependence(self) -> Dependence:
        return self.aligned.dependence

    def get_ranking(self, criterion: str) -> CriterionRanking:
        name = get_criterion(criterion).name
        if name in self.unavailable:
            raise UnavailableError(self.unavailable[name].message)
        if name not in self.rankings:
            raise InputError(f"{name!r} was not computed.", hint="Name it in `criteria`.")
        return self.rankings[name]

    def get_scored_labels(self, ranking: CriterionRanking) -> pd.Index:
        """Return the labels, or else the indices, of the units that `ranking` scored."""
        labels = self.aligned.units.labels
        if labels is None:
            labels = pd.RangeIndex(self.aligned.units.row_count)
        return labels if ranking.scored_units is None else labels[ranking.scored_units]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model, with its scores, differences and errors. A failed fit scores inf."""
        columns = dict(self._iterate_columns())
        index = pd.Index(list(self.fits), name="model")
        table = pd.DataFrame(np.array(list(columns.values())).T, index, list(columns))
        if all(isinstance(fit.n_params, int) for fit in self.fits.values()):
            table["n_params"] = np.array(columns["n_params"])
        return table

    def _iterate_columns(self) -> Iterator[_Column]:
        fits = self.fits.values()
        if not all(isnan(fit.loglik) for fit in fits):
            yield "n_params", [fit.n_params for fit in fits]
            yield "loglik", [fit.loglik for fit in fits]
        statistics = {name: fit.statistics for name, fit in self.aligned.fits.items()}
        yield from self._iterate_common_columns(statistics)
        for key, values in self.test_columns.items():
            yield key, [values.get(name, nan) for name in self.fits]
        for criterion, ranking in self.rankings.items():
            yield criterion, list(ranking.totals.values())
            yield f"{criterion}_diff", list(ranking.differences.values())
            if ranking.is_paired:
                yield f"{criterion}_se", [error.se for error in ranking.errors.values()]
            details = {name: score.details for name, score in ranking.scores.items()}
            yield from self._iterate_common_columns(details)

    def _iterate_common_columns(
        self, by_model: Mapping[str, Mapping[str, float]]
    ) -> Iterator[_Column]:
        """Yield a column for each key that every scored model has."""
        for key in next(iter(by_model.values())):
            if all(key in values for values in by_model.values()):
                yield key, [by_model[name][key] if name in by_model else nan for name in self.fits]
