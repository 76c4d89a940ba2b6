"""`GaussianMixture`: numeric columns as a mixture of normal distributions."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count
from whichmodel.base.validation import validate_choice
from whichmodel.core.capabilities.components import Alternative
from whichmodel.core.model import Fit, Needs, Observed
from whichmodel.core.table.columns import Column
from whichmodel.core.table.copies import reject_copies
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.families.mixture import presentation
from whichmodel.families.mixture.alternatives import search_alternatives
from whichmodel.families.mixture.candidate import MixtureCandidate, normalise_columns
from whichmodel.families.mixture.diagnostics import (
    UNOBSERVED_PAIRS,
    diagnose_measurements,
    diagnose_sd_bounds,
)
from whichmodel.families.mixture.fit import MixtureFit
from whichmodel.families.mixture.limits import validate_component_count
from whichmodel.families.mixture.normal import (
    CORRELATED_STRUCTURES,
    COVARIANCE_STRUCTURES,
    TIED_STRUCTURES,
    NormalEncoding,
    count_normal_parameters,
    validate_measurements,
)
from whichmodel.families.mixture.resolution import is_rating_scale
from whichmodel.families.mixture.search_cache import MixtureSearchCache
from whichmodel.reading.column_selection import choose_columns
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Chart, MethodSentence


@dataclass(frozen=True)
class GaussianMixture(MixtureCandidate[NormalEncoding]):
    """A mixture of normal distributions, also called a latent profile model.

    Incomplete rows are kept, by full-information maximum likelihood, which assumes that values are
    missing at random. The columns may be rating items with four or more values.

    Args:
        components: The number of components, from 1 to 100.
        columns: Names and ranges such as "x1:x5". By default, every numeric column except IDs.
        covariance: "full", "diag" or "spherical" gives each component its own matrix of that form.
            "tied" gives all components one full matrix, and "tied_diag" one diagonal matrix.
        column_diagnostic: A report of how the columns were selected. `resolve_columns` sets it.

    Raises:
        InputError: `components` is not an integer in that range, `columns` is not a string or a
            list of names, or `covariance` is unknown.
    """

    model_file_key: ClassVar[str | None] = "components"

    components: int
    columns: Sequence[str] | None = None
    covariance: str = "full"
    _: KW_ONLY
    column_diagnostic: Diagnostic | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        n_components = validate_component_count(self.components, "components")
        object.__setattr__(self, "components", n_components)
        object.__setattr__(self, "columns", normalise_columns(self.columns))
        validate_choice(self.covariance, COVARIANCE_STRUCTURES, "covariance")

    @property
    def name(self) -> str:
        label = format_count(self.components, "component")
        return label if self.covariance == "full" else f"{label}, {self.covariance}"

    @property
    def needs(self) -> Needs:
        return Needs(partial=tuple(self.columns or ()), reports_outliers=True)

    @property
    def grid_key(self) -> Hashable:
        return "normal", self.columns, self.covariance

    def resolve_columns(
        self, data: Dataset | Moments, reserved: Collection[str]
    ) -> GaussianMixture:
        rows = load_rows(data, "A mixture")
        columns, diagnostic = choose_columns(rows, self.columns, "numeric", reserved)
        return replace(self, columns=columns, column_diagnostic=diagnostic)

    def fit(self, data: Dataset, seed: int) -> GaussianMixtureFit:
        """Fit every row of `data` by multistart EM.

        Args:
            data: A table that has the columns in `needs`.
            seed: Fixes the starts.

        Returns:
            The fitted mixture.

        Raises:
            InputError: There are too few distinct rows or more than 200 columns; a column is
                constant, extreme in magnitude or too coarse; or the columns are linearly
                dependent and `covariance` is "full" or "tied".
            FitError: The single-component model is degenerate.
        """
        return self.fit_with_cache(self.create_search_cache(data, seed), data)

    def create_search_cache(self, data: Dataset, seed: int) -> MixtureSearchCache[NormalEncoding]:
        columns = self.needs.partial
        values = data.get_matrix(columns)
        is_correlated = self.covariance in CORRELATED_STRUCTURES
        validate_measurements(values, columns, is_correlated=is_correlated)
        reject_copies(
            data, [n for n, row in zip(columns, values, strict=True) if is_rating_scale(row)]
        )
        encoding = NormalEncoding(values, self.covariance)
        diagnostics = tuple(diagnose_measurements(values, columns, data))
        return MixtureSearchCache(values, encoding, seed, diagnostics=diagnostics)

    def fit_with_cache(
        self, cache: MixtureSearchCache[NormalEncoding], data: Dataset
    ) -> GaussianMixtureFit:
        return GaussianMixtureFit(self, cache, data)


class GaussianMixtureFit(MixtureFit[NormalEncoding]):
    """A fitted `GaussianMixture`.

    The estimates are `proportions`, `means` and `covariances`, in the columns' own units.
    Components are in descending order of size. `MixtureFit` documents the other attributes.
    """

    family_label = "Gaussian mixture"
    noun, plural = "component", "components"

    def __init__(
        self, candidate: GaussianMixture, cache: MixtureSearchCache[NormalEncoding], data: Dataset
    ) -> None:
        super().__init__(candidate, candidate.components, cache, data)
        outcomes = dict(zip(self.columns, cache.values, strict=True))
        self.observed = Observed(data.labels, outcomes, "density")

    @property
    def means(self) -> FloatArray:
        """The mean of each component, shape (component, variable)."""
        standardised_means, _ = self._encoding.compute_standardised_moments(self._solution)
        means: FloatArray = standardised_means * self._encoding.scale + self._encoding.centre
        return means

    @property
    def covariances(self) -> FloatArray:
        """The covariance matrices, shape (component, variable, variable) for every structure."""
        _, standardised_covariances = self._encoding.compute_standardised_moments(self._solution)
        scale = self._encoding.scale
        covariances: FloatArray = standardised_covariances * np.outer(scale, scale)
        return covariances

    @cached_property
    def breakdown(self) -> Mapping[str, int]:
        """`n_params` by kind. The covariance of two columns that share no row is not identified."""
        p, missing = len(self.columns), self._cache.sample.missing
        counts = count_normal_parameters(self.n_components, p, self._encoding.covariance)
        if missing is not None and counts["covariances"]:
            n_unobserved = int(((1 - missing) @ (1 - missing).T == 0).sum())
            if n_unobserved:
                counts["not identified"] = -n_unobserved * counts["covariances"] // (p * (p - 1))
        return counts

    def _extract_values(self, data: Dataset) -> AnyArray:
        return data.get_matrix(self.columns)

    def _convert_to_columns(self, values: AnyArray) -> dict[str, Column]:
        return dict(zip(self.columns, values, strict=True))

    def _diagnose_estimates(self) -> Iterator[Diagnostic]:
        if "not identified" in self.breakdown:
            yield UNOBSERVED_PAIRS
        yield from diagnose_sd_bounds(self._solution, self._encoding, self.columns)

    def profiles(self) -> pd.DataFrame:
        """Tabulate the estimates.

        Returns:
            A table with a column per component, indexed by (variable, estimate). Its rows are the
            proportion, each variable's mean and SD, and any correlations that the model estimates.
        """
        return presentation.build_gaussian_profiles(
            self.columns,
            self.proportions,
            self.means,
            self.covariances,
            has_correlations=self.breakdown["covariances"] > 0,
        )

    def build_charts(self) -> Sequence[Chart]:
        standardised_means, _ = self._encoding.compute_standardised_moments(self._solution)
        z_scores = standardised_means / np.sqrt(np.diag(self._encoding.spec.total_covariance))
        return [presentation.build_gaussian_chart(self.columns, z_scores)]

    def describe_methods(self) -> Sequence[MethodSentence]:
        return presentation.describe_gaussian_methods(self._cache.sample.missing is not None)

    def find_alternative(self, counts: Collection[int]) -> Alternative | None:
        return search_alternatives(self._cache, self.n_components, int(self.n_params), counts)

    def describe_alternatives(self) -> Sequence[MethodSentence]:
        return presentation.describe_alternative_methods(
            self._cache.sample.missing is not None, all(map(is_rating_scale, self._cache.values))
        )

    def compute_separations(self) -> FloatArray:
        means, covariances = self._encoding.compute_standardised_moments(self._solution)
        differences = means[:, None] - means
        mean_covariances = (covariances[:, None] + covariances) / 2
        solved = np.linalg.solve(mean_covariances, differences[..., None])[..., 0]
        distances = np.sqrt((differences * solved).sum(axis=2))
        np.fill_diagonal(distances, np.inf)
        separations: FloatArray = distances.min(axis=1)
        return separations

    def contains(self, other: Fit) -> bool | None:
        """Determine whether `other` is nested in this model.

        Args:
            other: A fit of any family.

        Returns:
            Whether `other` has no more components and no more general a covariance structure. The
            result is None unless `other` is a Gaussian mixture of the same columns.
        """
        if not isinstance(other, GaussianMixtureFit) or {*other.columns} != {*self.columns}:
            return None
        return (
            self.n_components >= other.n_components
            and self._covariance_features >= other._covariance_features
        )

    @property
    def _covariance_features(self) -> set[str]:
        """The ways in which the covariance structure generalises one shared spherical matrix."""
        covariance, is_multivariate = self._encoding.covariance, len(self.columns) > 1
        features = {
            "varies by component": covariance not in TIED_STRUCTURES and self.n_components > 1,
            "varies by column": covariance != "spherical" and is_multivariate,
            "correlated": covariance in CORRELATED_STRUCTURES and is_multivariate,
        }
        return {feature for feature, is_present in features.items() if is_present}
