"""`Comparison`, the public facade over a `ComparisonState`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal, overload

import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.base.limits import check_size_limit
from whichmodel.base.validation import validate_choice
from whichmodel.comparison.averaging.averages import (
    average_coefficients,
    average_predictions,
    compute_importance,
    estimate_average_predictions,
)
from whichmodel.comparison.averaging.weights import compute_weights, select_weighting
from whichmodel.comparison.checks.registry import run_checks
from whichmodel.comparison.criterion_selection import select_leading_rankings
from whichmodel.comparison.forecasts.losses import compute_losses, tabulate_predictions
from whichmodel.comparison.grouping import sum_by_cluster
from whichmodel.comparison.pairs.held_out import compare_held_out_pair, needs_held_out_test
from whichmodel.comparison.pairs.testing import add_bootstrap_test, compare_pair
from whichmodel.comparison.presentation.document import build_document
from whichmodel.comparison.presentation.forecasts import ForecastTests
from whichmodel.comparison.presentation.pair import Pair
from whichmodel.comparison.presentation.verdict import collect_diagnostics, format_verdict
from whichmodel.comparison.ranking import CriterionRanking
from whichmodel.comparison.recommendation import recommend_model
from whichmodel.comparison.sample_size import RowsNeeded, estimate_rows_needed
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.coefficient_table import CoefficientTable
from whichmodel.core.frequencies import list_case_rows
from whichmodel.core.intervals import DEFAULT_LEVEL
from whichmodel.core.model import Fit
from whichmodel.core.showing.findings import Finding
from whichmodel.core.showing.shown import Shown
from whichmodel.core.table.dataset import DataSource
from whichmodel.report.document import Document

_MAX_TESTED_FORECASTS = 200


class Comparison(Shown):
    """The result of `compare`. Smaller is better under every criterion.

    Everything beyond the scores is computed when it is first read. A method that takes a
    `criterion` raises `InputError` if that criterion was not computed, and `UnavailableError` if
    it could not be. One that takes model names raises `InputError` for an unknown name.

    Attributes:
        state: The frozen values of the pipeline. Its members are not part of the public interface.
    """

    def __init__(self, state: ComparisonState) -> None:
        self.state = state
        self._leading_findings: dict[str, Finding] = {}
        self._trailing_findings: dict[str, Finding] = {}

    @property
    def fits(self) -> Mapping[str, Fit]:
        """Each fit, by model name."""
        return self.state.fits

    @property
    def n_obs(self) -> int:
        """The number of units: rows or, under random effects, independent groups of them."""
        return self.state.aligned.units.reported_count

    @property
    def criteria(self) -> tuple[str, ...]:
        """The names of the criteria that were computed."""
        return tuple(self.state.rankings)

    @property
    def table(self) -> pd.DataFrame:
        """A row per model: `n_params`, `loglik`, and per criterion `c`, `c_diff` and `c_se`."""
        return self.state.table

    @property
    def leading_ranking(self) -> CriterionRanking:
        """The ranking that leads the verdict: a predictive one, if any is active."""
        if rankings := select_leading_rankings(self.state):
            return rankings[0]
        raise UnavailableError("No criterion here can choose a model.", hint=self.verdict)

    @property
    def recommended(self) -> str | None:
        """The name of the model to use, or None if no criterion can choose.

        It is the leading consistent criterion's choice if the leading predictive criterion does
        not reject that, and otherwise the simplest model that is not rejected. For a grid of
        mixtures or a factor ladder, it has the number of groups or major factors that exist.
        """
        return recommend_model(self.state, self.findings).model

    def best(self, criterion: str) -> str:
        """Return the name of the model with the lowest score. A tie goes to fewer parameters.

        Args:
            criterion: The name of a computed criterion, such as "aic".

        Raises:
            UnavailableError: Every model failed or did not converge.
        """
        return self.state.get_ranking(criterion).best

    def plausible(self, criterion: str) -> list[str]:
        """Return the models that no rival clearly beats. The best is among them.

        Args:
            criterion: The name of a computed criterion.

        Raises:
            UnavailableError: No model can win, or a predictive criterion has only totals.
        """
        return list(self.state.get_ranking(criterion).plausible)

    def weights(
        self, criterion: str, method: str | None = None, bootstrap: bool = False
    ) -> pd.Series:
        """Compute model weights. None of them is the probability that a model is true.

        Args:
            criterion: The name of a computed criterion.
            method: "akaike", "stacking" or "pseudo_bma". By default, bootstrapped pseudo-BMA for a
                held-out log score, stacking for `cv_mse`, and otherwise Akaike weights.
            bootstrap: Whether "pseudo_bma" averages over a Bayesian bootstrap of the units.

        Returns:
            A weight per model name. They sum to one, and a model that cannot win has zero.

        Raises:
            UnavailableError: `criterion` does not support `method`.
        """
        return compute_weights(
            self.state, select_weighting(self.state, criterion, method, bootstrap)
        )

    @overload
    def predict(
        self,
        data: DataSource,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: Literal[False] = False,
    ) -> FloatArray: ...
    @overload
    def predict(
        self,
        data: DataSource,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: Literal[True],
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame: ...
    def predict(
        self,
        data: DataSource,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: bool = False,
        level: float = DEFAULT_LEVEL,
    ) -> FloatArray | pd.DataFrame:
        """Average the models' predictions, on the scale of the outcome.

        Args:
            data: A table or a file with the predictors.
            criterion: The criterion for the weights. By default, a held-out score if one suits.
            method: The kind of weights, as for `weights`.
            interval: Whether to add unconditional standard errors and confidence intervals. For
                regressions they concern the predicted value, not a new observation.
            level: The coverage of the intervals.

        Returns:
            A prediction for each row of `data`. With `interval`, a DataFrame with `prediction`,
            `se`, `low` and `high`.

        Raises:
            UnavailableError: A model makes no predictions, or `interval` is true and a model with
                weight has no standard errors.
        """
        weighting = select_weighting(self.state, criterion, method)
        if not interval:
            return average_predictions(self.state, data, weighting)
        estimates = estimate_average_predictions(self.state, data, weighting)
        return estimates.to_frame("prediction", level)

    def importance(self, criterion: str | None = None, method: str | None = None) -> pd.Series:
        """Return, for each term, the total weight of the models that have it, in descending order.

        Args:
            criterion: The criterion for the weights. By default, a held-out score if one suits.
            method: The kind of weights, as for `weights`.

        Raises:
            UnavailableError: A model has no terms.
        """
        return compute_importance(self.state, select_weighting(self.state, criterion, method))

    @overload
    def coefficients(
        self,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: Literal[False] = False,
        conditional: bool = False,
    ) -> pd.Series: ...
    @overload
    def coefficients(
        self,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: Literal[True],
        conditional: bool = False,
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame: ...
    def coefficients(
        self,
        criterion: str | None = None,
        method: str | None = None,
        *,
        interval: bool = False,
        conditional: bool = False,
        level: float = DEFAULT_LEVEL,
    ) -> pd.Series | pd.DataFrame:
        """Average the coefficients that mean the same in every model.

        Args:
            criterion: The criterion for the weights. By default, a held-out score if one suits.
            method: The kind of weights, as for `weights`.
            interval: Whether to add unconditional standard errors and confidence intervals.
            conditional: Whether to average only over the models that have each term. By default,
                the others count as zero, which gives the full average.
            level: The coverage of the intervals.

        Returns:
            The averages by label. With `interval`, a DataFrame with `estimate`, `se`, `low` and
            `high`.

        Raises:
            UnavailableError: A model has no coefficients, the models differ in their scale, or
                `interval` is true and a model has no standard errors.
        """
        weighting = select_weighting(self.state, criterion, method)
        averages = average_coefficients(self.state, weighting, conditional, interval)
        if interval:
            return CoefficientTable(averages.to_frame("estimate", level))
        return pd.Series(averages.values, averages.index, name="estimate")

    def pointwise(self, criterion: str) -> pd.DataFrame:
        """Return each scored unit's contribution to a criterion, with a column per model.

        A row with a frequency weight is that many units, and so appears that often. Where the
        units are groups, a log score has one row for each.

        Args:
            criterion: The name of a computed criterion.

        Raises:
            UnavailableError: Only totals are known.
        """
        ranking = self.state.get_ranking(criterion)
        if not ranking.is_paired:
            raise UnavailableError("Scores per row are unavailable, because only totals are known.")
        columns = {name: score.pointwise for name, score in ranking.scores.items()}
        table = pd.DataFrame(columns, index=self.state.get_scored_labels(ranking))
        frequencies, clusters = ranking.scored_frequencies, self.state.aligned.units.clusters
        if clusters is not None and not ranking.criterion.is_mean_error:
            return sum_by_cluster(table, clusters, ranking.scored_units, frequencies)
        if frequencies is None:
            return table
        return table.iloc[list_case_rows(frequencies, "a table with a row for each")]

    def pair(self, a: str, b: str, replicates: int | None = None) -> Pair:
        """Compare two models by the tests that are valid for their relation.

        Under walk-forward folds, or if a model has no likelihood, held-out losses are tested.

        Args:
            a: The name of one model.
            b: The name of the other.
            replicates: If given, the size of a parametric bootstrap test of a nested pair.

        Returns:
            The relation and the tests. A test that is not valid for the pair is None.

        Raises:
            UnavailableError: A model failed or has no score to test, or the bootstrap is not valid.
        """
        self._validate_model_names(a, b)
        if replicates is None and needs_held_out_test(self.state, a, b):
            return Pair(**vars(compare_held_out_pair(self.state, a, b)))
        statistics = compare_pair(a, b, self.fits, self.state.error_estimator)
        if replicates is not None:
            statistics = add_bootstrap_test(statistics, self.state, replicates)
        return Pair(**vars(statistics))

    def compare_forecasts(self, benchmark: str, criterion: str | None = None) -> ForecastTests:
        """Test every model's held-out losses against those of a benchmark, on the same folds.

        Args:
            benchmark: The name of a model, such as the historical mean.
            criterion: A held-out criterion. By default "cv_mse", if the models predict a number.

        Returns:
            The result, whose `table` has the out-of-sample R-squared, the Diebold-Mariano and
            Clark-West tests, and the p-values of the model confidence set.

        Raises:
            UnavailableError: The benchmark failed, or the models have no held-out score.
        """
        self._validate_model_names(benchmark)
        if benchmark not in self.state.aligned.fits:
            raise UnavailableError(f"The benchmark {benchmark!r} could not be fitted.")
        check_size_limit(
            len(self.fits), _MAX_TESTED_FORECASTS, "models to test against a benchmark"
        )
        return ForecastTests(self.state, compute_losses(self.state, criterion), benchmark)

    def get_held_out_predictions(self) -> pd.DataFrame:
        """Return the cross-validated prediction of each tested row, with a column per model.

        Raises:
            UnavailableError: A model cannot be cross-validated, or predicts no single number.
        """
        return tabulate_predictions(self.state)

    def rows_needed(
        self, a: str, b: str, criterion: str | None = None, power: float = 0.8
    ) -> RowsNeeded:
        """Estimate how many observations a predictive criterion would need to separate two models.

        Args:
            a: The name of one model.
            b: The name of the other.
            criterion: A predictive criterion. By default, the one that leads the verdict.
            power: The probability of separating them, at least 0.5 and under 1.

        Returns:
            The estimate, with an interval.

        Raises:
            UnavailableError: The criterion is not predictive, or a model did not converge.
        """
        self._validate_model_names(a, b)
        ranking = self.leading_ranking if criterion is None else self.state.get_ranking(criterion)
        return estimate_rows_needed(ranking, a, b, power)

    def _validate_model_names(self, *names: str) -> None:
        for name in names:
            validate_choice(name, self.fits, "model")

    @cached_property
    def _automatic_findings(self) -> tuple[Finding, ...]:
        return run_checks(self.state, tuple(self._leading_findings.values()))

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The results of the automatic checks, and of those that were run on request."""
        leading, trailing = self._leading_findings.values(), self._trailing_findings.values()
        return (*leading, *self._automatic_findings, *trailing)

    def add_finding(self, finding: Finding, *, first: bool = False) -> None:
        """Add a check's result to the verdict and the report, in place of one of the same title.

        Args:
            finding: The result of the check.
            first: Whether it comes before the automatic checks.
        """
        (self._leading_findings if first else self._trailing_findings)[finding.title] = finding
        if first and finding.recommendation:  # The cached checks concern another model.
            vars(self).pop("_automatic_findings", None)

    def add_column(self, key: str, values: Mapping[str, float]) -> None:
        """Add a test's `values`, by model name, to `table` as the column `key`."""
        self.state = replace(self.state, test_columns={**self.state.test_columns, key: values})

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Put `diagnostic`, which concerns the data, before the comparison's others."""
        self.state = replace(self.state, diagnostics=(diagnostic, *self.state.diagnostics))

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings about the data, the criteria and each model."""
        return collect_diagnostics(self.state, self.findings)

    @property
    def verdict(self) -> str:
        """The answer in sentences."""
        return format_verdict(self.state, self.findings)

    @property
    def document(self) -> Document:
        return build_document(self.state, self.findings)
