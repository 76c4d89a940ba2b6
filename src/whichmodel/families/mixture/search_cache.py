"""The EM search and the refits that mixtures share when they differ only in component count."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError
from whichmodel.core.frequencies import Frequencies, sample_with_replacement, sum_cases
from whichmodel.core.splits import FoldPlan, Forecast, Split
from whichmodel.families.mixture.em import (
    FULL_FIT_CONFIG,
    REFIT_CONFIG,
    MultistartConfig,
    Solution,
    SolutionPath,
    run_single_start,
)
from whichmodel.families.mixture.encoding import Encoding
from whichmodel.parallel import seeded_map


class MixtureSearchCache[EncodingType: Encoding]:
    """The solutions and forecasts for every component count, on one set of rows.

    Attributes:
        values: The modelled columns, shape (variable, row).
        frequencies: The number of cases in each row of `values`.
        encoding: The transformation from `values` to `sample`.
        seed: The seed of the search.
        sample: The distinct encoded rows.
        path: The solution for each component count.
        diagnostics: Warnings about the rows, which apply to every component count.
        fitted_counts: The component counts for which a fit exists, and so a forecast is needed.
    """

    def __init__(
        self,
        values: AnyArray,
        encoding: EncodingType,
        seed: int,
        config: MultistartConfig = FULL_FIT_CONFIG,
        diagnostics: tuple[Diagnostic, ...] = (),
        frequencies: Frequencies = None,
    ) -> None:
        self.frequencies = frequencies
        self.values, self.encoding, self.seed = values, encoding, seed
        self.sample = encoding.encode_distinct_rows(values, frequencies)
        self.path = SolutionPath(self.sample, seed, config)
        self.diagnostics = diagnostics
        self.fitted_counts: set[int] = set()
        self._forecast_plan: FoldPlan | None = None
        self._forecasts: dict[int, Forecast] = {}

    def compute_loglik(self, n_components: int) -> float:
        """Return the log-likelihood of `values`, in their own units."""
        log_jacobian = sum_cases(self.encoding.compute_log_jacobians(self.values), self.frequencies)
        return self.path.get_solution(n_components).loglik + log_jacobian

    def evaluate_mixture(
        self, coefficients: FloatArray, values: AnyArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return membership probabilities, shape (component, row), and each row's log density."""
        memberships, log_density = self.encoding.encode_rows(values).evaluate_mixture(coefficients)
        return memberships, log_density + self.encoding.compute_log_jacobians(values)

    def sample_replicate(
        self, solution: Solution, n: int | None, rng: np.random.Generator
    ) -> tuple[AnyArray, Frequencies]:
        """Sample `n` cases, or as many as were fitted, and return their values and frequencies."""
        values, counts = self.values, self.frequencies
        if counts is not None:
            counts = counts if n is None else sample_with_replacement(counts, n, rng)
            return self.encoding.sample_cases(solution, values, counts, rng)
        template = values if n is None else values[:, rng.integers(values.shape[1], size=n)]
        return next(self.encoding.generate_replicates(solution, template, rng)), None

    def refit_memberships(
        self,
        row_indices: IntArray,
        complexity_penalties: Mapping[int, float],
        seed: int,
        frequencies: Frequencies,
    ) -> FloatArray:
        """Refit on `row_indices` and return the selected model's membership probabilities.

        The selected count maximises log-likelihood minus its entry in `complexity_penalties`. The
        solutions for all rows are among the starts, so that a missed optimum is not mistaken for
        instability.
        """
        subset = MixtureSearchCache(
            self.values[:, row_indices], self.encoding, seed, REFIT_CONFIG, frequencies=frequencies
        )
        solutions = [subset.path.get_solution(count) for count in complexity_penalties]
        for count in complexity_penalties:
            warm_start = self.path.get_solution(count).term_sums
            if solution := run_single_start(subset.sample, warm_start, REFIT_CONFIG):
                solutions.append(solution)
        best = max(solutions, key=lambda run: run.loglik - complexity_penalties[run.n_components])
        return subset.evaluate_mixture(best.coefficients, subset.values)[0]

    def forecast_split(
        self, component_counts: Collection[int], split: Split, seed: int
    ) -> dict[int, Forecast]:
        """Refit on `split.train`, and return the forecast of `split.test` by component count.

        The search has no warm start, because the solutions for all rows depend on the test rows.
        """
        train_values = self.values[:, split.train]
        frequencies = split.select_training_frequencies(self.frequencies)
        try:
            encoding = self.encoding.refit_encoding(train_values, frequencies)
            fold = MixtureSearchCache(
                train_values, encoding, seed, REFIT_CONFIG, frequencies=frequencies
            )
        except FitError:
            return dict.fromkeys(component_counts, Forecast(np.full(len(split.test), np.nan)))
        not_converged = Diagnostic("not_converged", "EM did not converge on a training fold.")
        forecasts = {}
        for count in component_counts:
            solution = fold.path.get_solution(count)
            coefficients = encoding.compute_predictive_coefficients(solution)
            _, log_density = fold.evaluate_mixture(coefficients, self.values[:, split.test])
            diagnostics = () if solution.converged else (not_converged,)
            forecasts[count] = Forecast(log_density, None, diagnostics)
        return forecasts

    def forecast_all_folds(self, plan: FoldPlan, n_jobs: int | None) -> dict[int, Forecast]:
        """Return the forecasts of `plan` for each of `fitted_counts`, from one search per fold."""
        if plan is not self._forecast_plan:
            forecast_fold = partial(self.forecast_split, self.fitted_counts)
            fold_forecasts = list(
                seeded_map(
                    forecast_fold,
                    plan.splits,
                    seed=self.seed,
                    n_jobs=n_jobs,
                    label="Cross-validating",
                )
            )
            self._forecasts = {
                count: Forecast.concatenate_parts([fold[count] for fold in fold_forecasts])
                for count in self.fitted_counts
            }
            self._forecast_plan = plan
        return self._forecasts
