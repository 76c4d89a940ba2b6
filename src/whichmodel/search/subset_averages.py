"""Averages over all subsets, by Akaike weight, with unconditional standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.comparison.averaging.averages import find_averageable_effects
from whichmodel.comparison.averaging.unconditional import NEGLIGIBLE_WEIGHT, average_estimates
from whichmodel.core.capabilities.effects import Effect
from whichmodel.core.intervals import ErrorModel, Estimates
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.effects import build_effects
from whichmodel.families.regression.intervals import estimate_prediction, label_predictions
from whichmodel.families.regression.search.pool import FORCED_INDEX, append_forced_column
from whichmodel.families.regression.search.uncertainty import SubsetUncertainty
from whichmodel.search.subset_ranking import SubsetRanking

MAX_ERROR_SUBSETS = 1024
"""If more subsets have weight, those beyond the heaviest half of this are sampled by weight."""


@dataclass(frozen=True, eq=False)
class SubsetAverages:
    ranking: SubsetRanking

    @property
    def error_model(self) -> ErrorModel:
        return ErrorModel(c_hat=self.ranking.c_hat or 1.0)

    @cached_property
    def raw_coefficients(self) -> FloatArray:
        """Shape (subset, label), for the labels of the fits; NaN if absent or aliased."""
        return self.ranking.fits.compute_raw_coefficients()

    def average_coefficients(self, conditional: bool, with_errors: bool) -> Estimates:
        """Average the coefficients that have one meaning. `se` is NaN unless `with_errors`."""
        order, is_averageable = self.ranking.order, self._is_averageable
        values = self.raw_coefficients[np.ix_(order, np.flatnonzero(is_averageable))]
        estimates = Estimates(values, np.full(values.shape[1], np.nan))
        if with_errors:
            within = self._within_model_errors
            df = np.broadcast_to(within.df, within.se.shape)
            estimates = Estimates(values, within.se[is_averageable], df[is_averageable])
        averages = average_estimates([(self.ranking.weights[order], estimates)], conditional)
        return replace(averages, labels=list(compress(self.ranking.fits.labels, is_averageable)))

    def estimate_predictions(self, data: Dataset) -> Estimates:
        """Average the predictions for `data`, with unconditional errors."""
        fits, scales = self.ranking.fits, []
        values = fits.average_predictions(data, self.ranking.weights).ravel()
        outcome, encoded = fits.pool.outcome, fits.encode_rows(data)

        def iterate_batches() -> Iterator[tuple[FloatArray, Estimates]]:
            for index, weight in self._error_weights.items():
                if fits.fit_source is not None:
                    fit = fits.fit_source.build_fit(index)
                    estimates = fit.estimate_predictions(data, self.error_model)
                else:
                    subset = SubsetUncertainty.from_fits(fits, index, self.error_model)
                    predictors = subset.linearise_predictors(*encoded)
                    estimates = estimate_prediction(outcome, predictors, subset.covariance)
                scales.append(estimates.scale)
                yield np.array([weight]), replace(estimates, values=estimates.values[None])

        averages = average_estimates(iterate_batches())
        labels = label_predictions(outcome.distribution, data.labels, len(values))
        return replace(averages, values=values, scale=scales[0], labels=labels)

    @cached_property
    def _error_weights(self) -> dict[int, float]:
        """The subsets whose own errors are computed, with the weight that each represents."""
        fits, order = self.ranking.fits, self.ranking.order
        weights = self.ranking.weights[order]
        count = int(np.sum(weights[::-1].cumsum() > NEGLIGIBLE_WEIGHT / 10))
        shares = np.zeros(len(order))
        if count > MAX_ERROR_SUBSETS:
            count, sample_size = (MAX_ERROR_SUBSETS // 2,) * 2
            totals = weights[count:].cumsum()
            points = (np.arange(sample_size) + 0.5) / sample_size * totals[-1]
            np.add.at(shares, count + totals.searchsorted(points), totals[-1] / sample_size)
        shares[:count] = weights[:count]
        # A conditional average needs the best subset with each term, however little its weight.
        firsts = fits.term_masks[order].argmax(axis=0)
        shares[firsts] = np.where(shares[firsts] > 0, shares[firsts], weights[firsts])
        return dict(zip(order[shares > 0].tolist(), shares[shares > 0].tolist(), strict=True))

    @cached_property
    def _within_model_errors(self) -> Estimates:
        """The root mean square of each coefficient's error, over the subsets that have it."""
        indices = list(self._error_weights)
        se, df = np.stack([self._compute_subset_errors(index) for index in indices], axis=1)
        estimates = Estimates(0 * self.raw_coefficients[indices], se, df)
        weights = np.array(list(self._error_weights.values()))
        return average_estimates([(weights, estimates)], conditional=True)

    def _compute_subset_errors(self, index: int) -> tuple[FloatArray, FloatArray]:
        fits = self.ranking.fits
        if fits.fit_source is not None:
            blocks = fits.fit_source.build_fit(index).estimate_parameters(self.error_model)
            errors = {
                label: (se, df)
                for block in blocks
                for label, se, df in zip(
                    block.index, block.se, np.broadcast_to(block.df, block.se.shape), strict=True
                )
            }
            pairs = [errors.get(label, (np.nan, np.inf)) for label in fits.labels]
            se, df = np.reshape(pairs, (-1, 2)).T
            return se, df
        subset = SubsetUncertainty.from_fits(fits, index, self.error_model)
        return subset.compute_coefficient_errors()

    @cached_property
    def _is_averageable(self) -> BoolArray:
        """Whether each label means the same in every subset, and is determined wherever present."""
        fits, order = self.ranking.fits, self.ranking.order
        effects, masks = zip(*self._iterate_effects(), strict=True) if fits.labels else ((), ())
        effect_masks = np.array(masks, dtype=bool).reshape(len(masks), len(order)).T
        is_used = effect_masks.sum(axis=0) > 0
        has_one_meaning = np.zeros(len(effects), dtype=bool)
        has_one_meaning[is_used] = find_averageable_effects(
            list(compress(effects, is_used)), effect_masks[:, is_used]
        )
        is_missing = np.isnan(self.raw_coefficients)[order] | fits.is_unidentified[order, None]
        labels, is_averageable = pd.Index(fits.labels), np.zeros(len(fits.labels), dtype=bool)
        for effect, has_effect in compress(zip(effects, masks, strict=True), has_one_meaning):
            is_own = labels.isin(effect.labels)
            is_averageable[is_own] = not is_missing[:, is_own][has_effect].any()
        return is_averageable

    def _iterate_effects(self) -> Iterator[tuple[Effect, BoolArray]]:
        """Yield each effect of the full model, with a mask of the ranked subsets that have it."""
        fits, pool = self.ranking.fits, self.ranking.fits.pool
        term_masks = append_forced_column(fits.term_masks)[self.ranking.order]
        for part, _ in fits.recodings:
            pairs = zip(
                build_effects(part.design, part.prefix),
                dict.fromkeys(part.design.terms),
                strict=True,
            )
            for effect, term in list(pairs)[part.first_column :]:
                is_free = part.has_main_formula and term in pool.free_terms
                yield (
                    effect,
                    term_masks[:, pool.free_terms.index(term) if is_free else FORCED_INDEX],
                )
