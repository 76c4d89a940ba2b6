"""Regressions that record the search that selected them, and repeat it in each fold.

The best subset of 38 noise predictors nearly always beats the empty model on the rows that
selected it, even under leave-one-out. "The best of size 3" is therefore cross-validated as a
procedure: each training fold is searched again, and its own best of size 3 forecasts the test rows.
"""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import ModelErrorContext, WhichModelError
from whichmodel.core.capabilities.common import ScoresAllFolds
from whichmodel.core.capabilities.exclusion import POST_SELECTION, SelectedBySearch
from whichmodel.core.model import Fit, GridIndex, Needs
from whichmodel.core.splits import FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.families.regression.search.pool import TermPool
from whichmodel.families.regression.search.selection import check_search_size, select_best_subsets
from whichmodel.parallel import seeded_map


class SubsetKey(NamedTuple):
    """A subset's size, and its zero-based position among the best subsets of that size."""

    size: int
    position: int

    @property
    def model_name(self) -> str:
        return f"size {self.size} #{self.position + 1}" if self.position else f"size {self.size}"


@dataclass(frozen=True)
class SelectedRegression(Regression):
    """A `Regression` that a subset search selected.

    Attributes:
        full_model: The model whose terms were searched.
        force: The names of the forced terms.
        subset_key: The size and position of this model in the result of the search.
    """

    _: KW_ONLY
    full_model: Regression = field(repr=False)
    force: tuple[str, ...] = field(repr=False)
    subset_key: SubsetKey = field(repr=False)

    @cached_property
    def needs(self) -> Needs:
        """Every column of the full model, because each fold searches them again."""
        return self.full_model.needs

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns of the selected formula only."""
        return Regression(self.formula, **self.options).columns

    @property
    def fit_type(self) -> type[RegressionFit]:
        return _SelectedRegressionFit

    @property
    def mixed_fit_type(self) -> type[MixedFit]:
        return _SelectedMixedFit

    @classmethod
    def fit_batch(cls, candidates: Mapping[str, Self], data: Dataset, seed: int) -> dict[str, Fit]:
        """Fit `candidates`. Those from the same search share one search per fold."""
        fits = super().fit_batch(candidates, data, seed)
        caches: dict[tuple[Regression, tuple[str, ...]], _FoldSearchCache] = {}
        for name, candidate in candidates.items():
            search_key, fit = (candidate.full_model, candidate.force), fits[name]
            if not isinstance(fit, _SelectedFit):  # The fit failed.
                continue
            if search_key not in caches:
                with ModelErrorContext(name):
                    pool = TermPool.from_model(candidate.full_model, data, candidate.force)
                caches[search_key] = _FoldSearchCache(pool)
            fit.attach_search_cache(caches[search_key])
        return fits


def select_regressions(
    pool: TermPool, keep: int, max_size: int | None, n_jobs: int | None
) -> dict[str, Regression]:
    """Search `pool`, and return the `keep` best models of each size up to `max_size`, by name."""
    check_search_size(pool, max_size)
    masks_by_size = select_best_subsets(pool, keep, max_size, n_jobs)
    is_truncated = max_size is not None and max_size < pool.resolve_max_size(None)
    full_model = pool.full_model
    models: dict[str, Regression] = {}
    for size, term_masks in masks_by_size.items():
        for position, term_mask in enumerate(term_masks):
            key = SubsetKey(size, position)
            models[key.model_name] = SelectedRegression(
                pool.format_formula(term_mask),
                **full_model.options,
                grid_index=GridIndex(full_model.name, size, "size", is_largest=not is_truncated),
                full_model=full_model,
                force=pool.forced_names,
                subset_key=key,
            )
    return models


class _FoldSelection(NamedTuple):
    """The formula that a training fold selected (None if its search failed), and its forecast."""

    formula: str | None
    forecast: Forecast


class _FoldSearchCache:
    """Runs one search per fold for all of `subset_keys`, and caches the latest plan's results."""

    def __init__(self, pool: TermPool) -> None:
        self.pool = pool
        self.subset_keys: set[SubsetKey] = set()
        self.fold_formulas: dict[SubsetKey, list[str | None]] = {}
        self._forecasts: dict[SubsetKey, Forecast] = {}
        self._request: tuple[FoldPlan, ForecastOutputs] | None = None

    def forecast_subsets(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> dict[SubsetKey, Forecast]:
        if self._request != (plan, outputs):
            keys, label = self.subset_keys, "Searching each fold"
            task = partial(_search_fold, self.pool, keys, outputs)
            folds = list(seeded_map(task, plan.splits, seed=0, n_jobs=n_jobs, label=label))
            self.fold_formulas = {key: [fold[key].formula for fold in folds] for key in keys}
            self._forecasts = {
                key: Forecast.concatenate_parts([fold[key].forecast for fold in folds])
                for key in keys
            }
            self._request = plan, outputs
        return self._forecasts


def _search_fold(
    pool: TermPool, keys: Collection[SubsetKey], outputs: ForecastOutputs, split: Split, seed: int
) -> dict[SubsetKey, _FoldSelection]:
    """Select a formula for each of `keys` on the training rows, and forecast the test rows."""
    max_size, keep = max(key.size for key in keys), 1 + max(key.position for key in keys)
    missing = np.full(len(split.test), np.nan)
    selections = dict.fromkeys(keys, _FoldSelection(None, Forecast(missing, missing)))
    try:
        masks_by_size = select_best_subsets(
            pool.select_training_cases(split), keep, max_size, n_jobs=1
        )
    except WhichModelError:  # The training rows are too few, or too similar, to search.
        return selections
    formulas = {}
    for key in keys:
        # If the training rows cannot support a size, use the largest size that they support.
        term_masks = masks_by_size[max(size for size in masks_by_size if size <= key.size)]
        formulas[key] = pool.format_formula(term_masks[min(key.position, len(term_masks) - 1)])
    options = pool.full_model.options
    models = {formula: Regression(formula, **options) for formula in formulas.values()}
    fits = Regression.fit_batch(models, pool.encoder.training_data, seed)
    plan = FoldPlan(split.n_rows, "one fold", [split])
    for key, formula in formulas.items():
        fit = fits[formula]
        if isinstance(fit, ScoresAllFolds):
            forecast = fit.forecast_all_folds(plan, outputs, n_jobs=1)
            selections[key] = _FoldSelection(formula, forecast)
    return selections


class _SelectedFit(FormulaFit, ScoresAllFolds, SelectedBySearch):
    """A fit whose forecasts repeat the search on the training rows."""

    candidate: SelectedRegression

    def attach_search_cache(self, cache: _FoldSearchCache) -> None:
        """Register with `cache`, and mark the fit as post-selection if it has a free term."""
        self._search_cache = cache
        cache.subset_keys.add(self.candidate.subset_key)
        if len(cache.pool.forced_terms) < len(self.candidate.parsed_formula.terms):
            self.diagnostics = (*self.diagnostics, POST_SELECTION)

    @property
    def selected_formula(self) -> str:
        return self.candidate.formula

    @property
    def fold_agreement(self) -> float | None:
        formulas = self._search_cache.fold_formulas.get(self.candidate.subset_key)
        return None if formulas is None else formulas.count(self.selected_formula) / len(formulas)

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        return self._search_cache.pool.category_codes

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        key = self.candidate.subset_key
        return _search_fold(self._search_cache.pool, [key], outputs, split, seed)[key].forecast

    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> Forecast:
        return self._search_cache.forecast_subsets(plan, outputs, n_jobs)[self.candidate.subset_key]


class _SelectedRegressionFit(_SelectedFit, RegressionFit):
    pass


class _SelectedMixedFit(_SelectedFit, MixedFit):
    pass
