"""`all_subsets`: every subset of a formula's terms, weighted by an information criterion.

This is the table for multimodel inference (Burnham and Anderson 2002). It is built from arrays,
without a `Fit` per model, and so has no paired errors and no plausible set.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Unpack, overload

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.averaging.averages import sort_by_importance
from whichmodel.comparison.checks.overdispersion import build_overdispersion_diagnostic
from whichmodel.core.capabilities.dispersion import DispersionStatistics, HasDispersionStatistics
from whichmodel.core.coefficient_table import CoefficientTable
from whichmodel.core.intervals import DEFAULT_LEVEL
from whichmodel.core.showing.shown import Shown
from whichmodel.core.table.dataset import DataSource
from whichmodel.criteria.information import AICc, InformationCriterion
from whichmodel.criteria.quasi_likelihood import QAICc
from whichmodel.criteria.registry import CRITERIA, get_criterion
from whichmodel.distributions.registry import is_default_family
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.effects import compute_dispersion_statistics
from whichmodel.families.regression.search.enumeration import SubsetFits, fit_all_subsets
from whichmodel.families.regression.specification import RegressionOptions
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Document
from whichmodel.search.best_subsets import load_term_pool
from whichmodel.search.subset_averages import SubsetAverages
from whichmodel.search.subset_presentation import build_ranking_document, build_ranking_table
from whichmodel.search.subset_ranking import (
    SubsetCriterion,
    SubsetRanking,
    rank_subsets,
)


@dataclass(frozen=True, repr=False, eq=False)
class AllSubsets(Shown):
    """The result of `all_subsets`, which can be printed, plotted and saved.

    The weights are Akaike weights. They are not the probabilities that the models are true.

    Attributes:
        diagnostics: Warnings about dropped rows and overdispersion, and the counts of models that
            are separated or were left out of `table`.
    """

    _ranking: SubsetRanking
    diagnostics: tuple[Diagnostic, ...]

    @property
    def criterion(self) -> str:
        """The name of the criterion that ranks the models, such as "aicc"."""
        return self._ranking.criterion.name

    @property
    def c_hat(self) -> float | None:
        """The dispersion by which QAICc divides the deviance; None for other criteria."""
        return self._ranking.c_hat

    @property
    def n_obs(self) -> int:
        """The number of fitted rows."""
        return self._ranking.fits.pool.n_cases

    @property
    def best(self) -> str:
        """The formula with the lowest score. A tie goes to the formula with fewer terms."""
        return self._ranking.best_formula

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per model, best first, indexed by its free terms ("1" if it has none).

        The columns are `n_params`, `loglik`, the criterion (such as `aicc`), its difference from
        the lowest score (`aicc_diff`) and `weight`. A model is left out if it did not converge or
        has too many parameters for the criterion.
        """
        return build_ranking_table(self._ranking)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Each model's coefficients, with the index of `table`; NaN if absent or aliased."""
        coefficients = self._averages.raw_coefficients[self._ranking.order]
        return pd.DataFrame(coefficients, self.table.index, self._ranking.fits.labels)

    @cached_property
    def _averages(self) -> SubsetAverages:
        return SubsetAverages(self._ranking)

    @cached_property
    def importance(self) -> pd.Series:
        """The total weight of the models that have each free term, in decreasing order."""
        fits = self._ranking.fits
        total_weights = self._ranking.weights @ fits.term_masks
        return sort_by_importance(dict(zip(fits.pool.free_names, total_weights, strict=True)))

    @cached_property
    def coefficients(self) -> pd.Series:
        """The weighted mean of each coefficient, counting zero for a model without its term.

        A coefficient is omitted if its meaning differs between models, as that of x does beside
        x:z, or if aliasing or separation leaves it undetermined in some model.
        """
        averages = self._averages.average_coefficients(conditional=False, with_errors=False)
        return pd.Series(averages.values, averages.index, name="estimate")

    def average_coefficients(
        self, conditional: bool = False, level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame:
        """Tabulate `coefficients` with unconditional standard errors and confidence intervals.

        Args:
            conditional: Whether to average only over the models that have each term.
            level: The coverage of the intervals.

        Returns:
            A row per coefficient, with `estimate`, `se`, `low` and `high`. Under QAICc, each
            model's variances are multiplied by `c_hat`.
        """
        averages = self._averages.average_coefficients(conditional, with_errors=True)
        return CoefficientTable(averages.to_frame("estimate", level))

    @overload
    def predict(self, data: DataSource, *, interval: Literal[False] = False) -> FloatArray: ...
    @overload
    def predict(
        self, data: DataSource, *, interval: Literal[True], level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame: ...
    def predict(
        self, data: DataSource, *, interval: bool = False, level: float = DEFAULT_LEVEL
    ) -> FloatArray | pd.DataFrame:
        """Average the predictions of all the models, by their weights.

        Args:
            data: A table or a path, with the predictors and offset of the full model.
            interval: Whether to add unconditional standard errors and confidence intervals.
            level: The coverage of the intervals.

        Returns:
            The weighted mean on the scale of the untransformed outcome, shape (n_rows,). With
            `interval`, a DataFrame with `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: A column is missing, or the fitted rows do not determine a prediction,
                as for an unseen level.
        """
        dataset = load_rows(data, "A prediction")
        if interval:
            return self._averages.estimate_predictions(dataset).to_frame("prediction", level)
        return self._ranking.fits.average_predictions(dataset, self._ranking.weights)

    @property
    def document(self) -> Document:
        return build_ranking_document(
            self._averages,
            table=self.table,
            estimates=self.estimates,
            importance=self.importance,
            diagnostics=self.diagnostics,
        )


def all_subsets(
    formula: str,
    data: DataSource,
    criterion: str | None = None,
    max_size: int | None = None,
    *,
    force: str | Iterable[str] = (),
    n_jobs: int | None = None,
    **options: Unpack[RegressionOptions],
) -> AllSubsets:
    """Fit every subset of a formula's terms, and weight the subsets by an information criterion.

    Every subset keeps the formula's random effects, and the rows are otherwise assumed to be
    independent. The scores are post-selection, so use `best_subsets` and `compare` to estimate
    prediction error.

    Args:
        formula: The full model. A term enters with all its columns, and only with its margins.
        data: A table or a path. Rows with a missing value in a column of the full model are
            dropped.
        criterion: The name of an information criterion, such as "bic" or "qaicc". None selects
            AICc, or QAICc if the counts are clearly overdispersed.
        max_size: The largest number of coefficients beyond the intercept and the forced terms.
            None allows every size that leaves a residual degree of freedom.
        force: One term or several that every model has, together with their margins.
        n_jobs: The number of worker processes for GLMs, as for `compare`.
        **options: Arguments of `Regression`, such as `family`.

    Returns:
        The ranked models, with their weights, term importances and model averages.

    Raises:
        InputError: An argument or the data are invalid, `criterion` is not an information
            criterion, a forced term is not in the formula, a categorical term's coding depends
            on the other terms, a subset reproduces the outcome exactly, or there are more than
            300,000 Gaussian subsets or 20,000 of another family.
        UnavailableError: No subset has a score, or `criterion` is "qaicc" and the outcome cannot
            show overdispersion.
    """
    ranking_criterion = None if criterion is None else _get_subset_criterion(criterion)
    pool, diagnostics = load_term_pool(Regression(formula, **options), data, force, max_size)
    fits = fit_all_subsets(pool, pool.resolve_max_size(max_size), n_jobs)
    if is_default_family(pool.full_model.family):
        diagnostics += pool.outcome.family_advice
    dispersion = _compute_best_fit_dispersion(fits)
    if dispersion is not None and dispersion.is_overdispersed:
        diagnostics += (build_overdispersion_diagnostic(dispersion, "even the closest fit"),)
        ranking_criterion = ranking_criterion or QAICc()
    c_hat = None
    if isinstance(ranking_criterion, QAICc):
        if dispersion is None:
            raise UnavailableError(
                "QAICc is unavailable, because it needs Poisson counts, or binomial ones with "
                "several trials, and no random effects."
            )
        c_hat = dispersion.c_hat
    ranking = rank_subsets(fits, ranking_criterion or AICc(), c_hat)
    return AllSubsets(ranking, diagnostics + ranking.diagnostics)


def _get_subset_criterion(name: str) -> SubsetCriterion:
    criterion = get_criterion(name)
    if isinstance(criterion, InformationCriterion | QAICc):
        return criterion
    names = [key for key, entry in CRITERIA.items() if isinstance(entry, InformationCriterion)]
    choices = format_list([QAICc.name, *names], conjunction="or")
    raise InputError(
        f"All subsets can be ranked by {choices}, not by {criterion.name}.",
        hint="To cross-validate a search, use best_subsets.",
    )


def _compute_best_fit_dispersion(fits: SubsetFits) -> DispersionStatistics | None:
    """Return the dispersion statistics of the converged subset with the highest likelihood."""
    if fits.mixed is not None:  # Its random effects add to the variance that the mean implies.
        return None
    pool, best_index = fits.pool, np.where(fits.converged, fits.loglik, -np.inf).argmax()
    if fits.additive is not None:
        fit = fits.additive.build_fit(int(best_index))
        return fit.dispersion_statistics if isinstance(fit, HasDispersionStatistics) else None
    eta = fits.coefficients[best_index] @ pool.matrix + pool.response.offset
    rank = int(fits.ranks[best_index])
    return compute_dispersion_statistics(pool.distribution, pool.response, eta, rank)
