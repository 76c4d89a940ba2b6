"""Searches over a family's models as candidates, so that each fold repeats the search."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from whichmodel.base.errors import FitError, InputError
from whichmodel.core.capabilities.exclusion import (
    POST_SELECTION,
    POST_SELECTION_REASON,
    HasExclusionReason,
)
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.time_series.arima.candidate import ARIMA
from whichmodel.families.time_series.arima.search import search_orders
from whichmodel.families.time_series.ets.candidate import ETS
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.presentation import ARIMA_METHOD, ETS_METHOD
from whichmodel.families.time_series.process import Estimate, Process
from whichmodel.families.time_series.series import Series, parse_series_formula
from whichmodel.families.time_series.specification import TimeSeriesSpecification
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula
from whichmodel.report.document import MethodSentence

_MAX_ETS_PERIOD = 24
"""A longer period has more seasonal states than a series of ordinary length can estimate."""

type SearchedModel = ARIMA | ETS


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The fitted models of a search, and the number that were left out."""

    estimates: Sequence[tuple[SearchedModel, Estimate]]
    omitted_count: int = 0

    def select_best(self) -> tuple[SearchedModel, Estimate]:
        """Return the model with the lowest BIC on the steps that all of them score."""
        log_densities = np.array([estimate.log_densities for _, estimate in self.estimates])
        log_densities = log_densities[:, ~np.isnan(log_densities).any(axis=0)]
        sizes = np.array([len(estimate.parameters) for _, estimate in self.estimates])
        scores = sizes * np.log(log_densities.shape[1]) - 2 * log_densities.sum(axis=1)
        return self.estimates[int(scores.argmin())]


@dataclass(frozen=True)
class FamilySearch(TimeSeriesSpecification):
    """The model of a family that has the lowest BIC on whichever steps it is fitted to."""

    formula: str
    period: int

    @property
    def name(self) -> str:
        return f"selected {self.family_label}"

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return (parse_series_formula(self.formula).response,)

    @abstractmethod
    def search_series(self, series: Series, seed: int) -> SearchResult:
        """Fit every model of the family, or raise `InputError` if `series` suits none."""

    def build_process(self, series: Series) -> Process:
        return self.estimate_series(series, 0).process

    def estimate_series(self, series: Series, seed: int) -> Estimate:
        return self.search_series(series, seed).select_best()[1]

    def fit(self, data: Dataset, seed: int) -> SelectedSeriesFit:
        encoder = self.encode_series(data)
        search = self.search_series(encoder.series, seed)
        selected, estimate = search.select_best()
        fit = SelectedSeriesFit(self, encoder, estimate, seed)
        fit.selected, fit.model_count = selected, len(search.estimates)
        fit.diagnostics += (POST_SELECTION,)
        return fit


@dataclass(frozen=True)
class ArimaSearch(FamilySearch):
    max_order: int

    family_label: ClassVar[str] = ARIMA.family_label

    @property
    def regressor_formula(self) -> Formula:
        return parse_series_formula(self.formula)

    def search_series(self, series: Series, seed: int) -> SearchResult:
        search = search_orders(self.formula, series, self.period, self.max_order, seed)
        return SearchResult(search.estimates, search.omitted_count)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [ARIMA_METHOD]


@dataclass(frozen=True)
class EtsSearch(FamilySearch):
    """It omits the unstable forms: multiplicative trends, and such seasons with additive errors."""

    family_label: ClassVar[str] = ETS.family_label

    def search_series(self, series: Series, seed: int) -> SearchResult:
        (outcome,) = self.outcome_nodes
        text = outcome.value if outcome.kind == "name" else outcome.text
        is_positive = outcome.kind == "name" and np.nanmin(series.y) > 0
        has_seasons = 1 < self.period <= min(_MAX_ETS_PERIOD, series.observed_count // 2)
        estimates, errors = [], "AM" if is_positive else "A"
        for error, trend, season in product(errors, ("N", "A", "Ad"), "NAM"):
            if season != "N" and (not has_seasons or (error, season) == ("A", "M")):
                continue
            model = ETS(text, error, trend[0], season, trend == "Ad", self.period)
            with suppress(InputError, FitError):  # The series may suit only the smaller models.
                estimate = model.estimate_series(series, seed)
                if estimate.converged and len(estimate.parameters) + 2 < series.observed_count:
                    estimates.append((model, estimate))
        if not estimates:
            raise InputError("No exponential smoothing model can be fitted to this series.")
        return SearchResult(estimates)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [ETS_METHOD]


class SelectedSeriesFit(TimeSeriesFit, HasExclusionReason):
    """The fit of the model that a `FamilySearch` selected.

    Attributes:
        selected: That model.
        model_count: The number of models that it was selected from.
    """

    selected: SearchedModel
    model_count: int

    @property
    def model_name(self) -> str:
        return self.selected.name

    def get_exclusion_reason(self, refits: bool) -> str | None:
        return None if refits else POST_SELECTION_REASON
