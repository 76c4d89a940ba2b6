"""The base class of fitted Gaussian mixtures and latent class models."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import repeat, starmap
from math import isclose, log

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.base.validation import validate_simulation_size
from whichmodel.core.capabilities.common import Nests, ScoresAllFolds, Simulates
from whichmodel.core.capabilities.components import HasComponents
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.model import Fit, GridIndex, RowFit
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.core.table.columns import Column
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.mixture import presentation
from whichmodel.families.mixture.candidate import MixtureCandidate
from whichmodel.families.mixture.diagnostics import diagnose_search
from whichmodel.families.mixture.em import estimate_loglik_gain
from whichmodel.families.mixture.encoding import Encoding
from whichmodel.families.mixture.sample import Sample
from whichmodel.families.mixture.search_cache import MixtureSearchCache
from whichmodel.reading.tables import load_rows


class MixtureFit[EncodingType: Encoding](
    RowFit, ScoresAllFolds, Simulates, Nests, HasComponents, HasMethodDescription
):
    """A fitted finite mixture. Components are numbered in descending order of size.

    Attributes:
        columns: The names of the modelled columns.
        n_components: The number of components or classes.
        proportions: The mixing proportions, shape (component,).
        n_starts: The number of EM starts for this number of components.
        n_reached: The number of starts that ended within 0.01 of `loglik`. If it is 1, another
            seed may find a higher likelihood.
    """

    candidate: MixtureCandidate[EncodingType]

    def __init__(
        self,
        candidate: MixtureCandidate[EncodingType],
        n_components: int,
        cache: MixtureSearchCache[EncodingType],
        data: Dataset,
    ) -> None:
        if n_components > len(cache.sample):
            raise InputError(
                f"{format_count(n_components, self.noun, self.plural)} cannot be identified from "
                f"only {format_count(len(cache.sample), 'distinct row')}.",
                hint=f"Set {self.plural} <= {len(cache.sample)}.",
            )
        solution = cache.path.get_solution(n_components)
        cache.fitted_counts.add(n_components)
        self._cache, self._encoding, self._solution = cache, cache.encoding, solution
        self.candidate, self.data, self.seed = candidate, data, cache.seed
        self.columns = tuple(candidate.columns or ())
        self.n_components, self.n_obs = n_components, data.n_cases
        self.frequencies = data.frequencies
        self.proportions = solution.term_sums[:, 0] / solution.term_sums[:, 0].sum()
        self.loglik = cache.compute_loglik(n_components)
        self.n_params = sum(self.breakdown.values())
        self.n_starts, self.n_reached = solution.n_starts, solution.n_reached
        self.converged = solution.converged and solution.n_finished > 0
        self.grid_index = GridIndex(candidate.grid_key, n_components, self.plural)
        self.diagnostics = (
            *filter(None, [candidate.column_diagnostic]),
            *cache.diagnostics,
            *diagnose_search(solution, cache, data, self.noun),
            *self._diagnose_estimates(),
        )

    @abstractmethod
    def _extract_values(self, data: Dataset) -> AnyArray:
        """Return the modelled columns of `data`, shape (variable, row)."""

    @abstractmethod
    def _convert_to_columns(self, values: AnyArray) -> dict[str, Column]:
        """Return `values` as named columns. This is the inverse of `_extract_values`."""

    @abstractmethod
    def _diagnose_estimates(self) -> Iterator[Diagnostic]:
        """Yield the warnings that are specific to the family."""

    def _evaluate_mixture(self, values: AnyArray) -> tuple[FloatArray, FloatArray]:
        """Return membership probabilities, shape (component, row), and each row's log density."""
        return self._cache.evaluate_mixture(self._solution.coefficients, values)

    def _load_rows(self, data: DataSource) -> Dataset:
        return load_rows(data, "A mixture", self.columns)

    def log_density(self, data: DataSource) -> FloatArray:
        """Compute the log density of each row under the fitted mixture.

        Args:
            data: A table or a path, with the modelled columns.

        Returns:
            One value per row, with all normalising constants. Missing values are integrated out.

        Raises:
            InputError: A column is absent, or an item has an answer that no fitted row gave.
        """
        return self._evaluate_mixture(self._extract_values(self._load_rows(data)))[1]

    @cached_property
    def pointwise(self) -> FloatArray:
        """The log density of each fitted row. Weighted by `frequencies`, they sum to `loglik`."""
        return self._evaluate_mixture(self._cache.values)[1]

    def compute_membership_probabilities(self) -> FloatArray:
        return self._evaluate_mixture(self._cache.values)[0]

    def memberships(self, data: DataSource | None = None) -> pd.DataFrame:
        """Classify rows by their posterior membership probabilities.

        Args:
            data: A table or a path, with the modelled columns. By default, the fitted rows.

        Returns:
            A table with the row labels of `data`. Its first column, "component" or "class", holds
            the number from 1 of the most probable component. One column of probabilities follows
            for each component.

        Raises:
            InputError: As for `log_density`.
        """
        rows = self.data if data is None else self._load_rows(data)
        probabilities, _ = self._evaluate_mixture(self._extract_values(rows))
        return presentation.build_membership_table(probabilities, rows.labels, self.noun)

    @cached_property
    def entropy(self) -> float:
        """The relative entropy 1 + sum(p log p) / (n log K) of the membership probabilities p.

        It is 1 if every row's component is certain, and 0 if all components are equally probable.
        """
        if self.n_components == 1:
            return 1.0
        sample = self._cache.sample
        memberships, _ = sample.evaluate_mixture(self._solution.coefficients)
        total_entropy = -sum(float(p * np.log(p) @ sample.weights) for p in memberships)
        return 1 - total_entropy / (self.n_obs * log(self.n_components))

    @property
    def statistics(self) -> Mapping[str, float]:
        return {
            "entropy": self.entropy,
            "smallest": float(self.proportions.min()),
            "reached": self.n_reached,
        }

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        return presentation.build_report_tables(self.profiles(), self._solution)

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        return self._cache.forecast_split([self.n_components], split, seed)[self.n_components]

    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> Forecast:
        return self._cache.forecast_all_folds(plan, n_jobs)[self.n_components]

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Sample new rows from the fitted mixture.

        Args:
            n: The number of rows, whose patterns of missing values are resampled from the fitted
                rows. None keeps the fitted rows' number and patterns.
            rng: The source of randomness.

        Returns:
            The modelled columns and, if the model has frequency weights, each row's number of
            identical cases, which `n` then counts.
        """
        validate_simulation_size(n, self.frequencies is not None)
        values, frequencies = self._cache.sample_replicate(self._solution, n, rng)
        data = Dataset.of(self._convert_to_columns(values))
        return data.with_frequencies(frequencies, filter(None, [self.candidate.needs.frequency]))

    def refit_memberships(
        self,
        rows: IntArray,
        complexity_penalties: Mapping[int, float],
        seed: int,
        frequencies: Frequencies,
    ) -> FloatArray:
        return self._cache.refit_memberships(rows, complexity_penalties, seed, frequencies)

    def compute_loglik_gains(
        self, count: int, simulated: bool, times: int, seed: int
    ) -> list[float]:
        rng, solution = np.random.default_rng(seed), self._cache.path.get_solution(count)
        samples: Iterator[Sample] = repeat(self._cache.sample)
        if simulated:
            replicates = (self._cache.sample_replicate(solution, None, rng) for _ in range(times))
            samples = starmap(self._encoding.encode_distinct_rows, replicates)
        return [
            estimate_loglik_gain(next(samples), solution, self.n_components, rng)
            for _ in range(times)
        ]

    def reduces_to_single(self, other: Fit) -> bool:
        loglik = self._cache.compute_loglik(1)
        is_single = isinstance(other, MixtureFit) and other.n_components == 1
        return is_single and bool(self.contains(other)) and isclose(other.loglik, loglik)

    def overlaps_with(self, other: Fit) -> bool | None:
        return True if self.contains(other) is not None else None
