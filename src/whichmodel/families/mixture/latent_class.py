"""`LatentClass`: categorical items that are independent within unobserved classes."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from math import prod
from typing import ClassVar

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.core.model import Fit, Needs, Observed
from whichmodel.core.table.columns import Categories, Column, get_raw_values
from whichmodel.core.table.copies import reject_copies
from whichmodel.core.table.dataset import Dataset, normalise_name, resolve_column_name
from whichmodel.core.table.moments import Moments
from whichmodel.families.mixture import presentation
from whichmodel.families.mixture.candidate import MixtureCandidate, normalise_columns
from whichmodel.families.mixture.categorical import CategoricalEncoding, get_validated_item
from whichmodel.families.mixture.diagnostics import diagnose_class_estimates
from whichmodel.families.mixture.dimension import compute_dimension, count_nominal_parameters
from whichmodel.families.mixture.fit import MixtureFit
from whichmodel.families.mixture.limits import validate_component_count
from whichmodel.families.mixture.search_cache import MixtureSearchCache
from whichmodel.reading.column_selection import choose_columns
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Chart, MethodSentence

_FREQUENCY_COLUMN_NAMES = ("n", "count", "counts", "freq", "frequency", "weight", "weights")


@dataclass(frozen=True)
class LatentClass(MixtureCandidate[CategoricalEncoding]):
    """A latent class model for binary or polytomous items, in any coding.

    A missing answer is omitted from its row's likelihood, which assumes that it is missing at
    random.

    Args:
        classes: The number of classes, from 1 to 100.
        columns: Names and ranges such as "q1:q10". By default, every categorical column except IDs.
        weights: The name of a column that holds the number of respondents with each row's answers.
        column_diagnostic: A report of how the columns were selected. `resolve_columns` sets it.

    Raises:
        InputError: `classes` is not an integer in that range, `columns` is not a string or a list
            of names, or `weights` is not a string.
    """

    model_file_key: ClassVar[str | None] = "classes"
    has_categorical_outcomes: ClassVar[bool] = True

    classes: int
    columns: Sequence[str] | None = None
    weights: str | None = None
    _: KW_ONLY
    column_diagnostic: Diagnostic | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", validate_component_count(self.classes, "classes"))
        object.__setattr__(self, "columns", normalise_columns(self.columns))
        if not isinstance(self.weights, str | None):
            type_name = type(self.weights).__name__
            raise InputError(f"weights must be the name of a column, not {type_name}.")

    @property
    def name(self) -> str:
        return format_count(self.classes, "class", "classes")

    @property
    def needs(self) -> Needs:
        return Needs(partial=tuple(self.columns or ()), frequency=self.weights)

    @property
    def grid_key(self) -> Hashable:
        return "categorical", self.columns

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> LatentClass:
        rows = load_rows(data, "A mixture")
        weight_name = None
        if self.weights is not None:
            weight_name = resolve_column_name(self.weights, rows.names)
            reserved = (*reserved, weight_name)
        columns, diagnostic = choose_columns(rows, self.columns, "categorical", reserved)
        if weight_name is None:
            _reject_undeclared_frequencies(rows, columns)
        elif weight_name in columns:
            raise InputError(f"Column {weight_name!r} cannot be both the weights and an item.")
        return replace(self, columns=columns, column_diagnostic=diagnostic)

    def fit(self, data: Dataset, seed: int) -> LatentClassFit:
        """Fit every row of `data` by multistart EM.

        Args:
            data: A table that has the columns in `needs`, and the `frequencies` of `weights`.
            seed: Fixes the starts.

        Returns:
            The fitted model.

        Raises:
            InputError: There are fewer distinct rows than classes; or an item has fewer than 2 or
                more than 250 categories, looks like an ID, has rare text among numbers, or is a
                copy of another.
        """
        return self.fit_with_cache(self.create_search_cache(data, seed), data)

    def create_search_cache(
        self, data: Dataset, seed: int
    ) -> MixtureSearchCache[CategoricalEncoding]:
        items = [get_validated_item(data, name) for name in self.needs.partial]
        reject_copies(data, self.needs.partial)
        codes = np.array([item.codes for item in items], dtype=np.int16)
        encoding = CategoricalEncoding(codes, [item.levels for item in items], data.frequencies)
        return MixtureSearchCache(codes, encoding, seed, frequencies=data.frequencies)

    def fit_with_cache(
        self, cache: MixtureSearchCache[CategoricalEncoding], data: Dataset
    ) -> LatentClassFit:
        return LatentClassFit(self, cache, data)


def _reject_undeclared_frequencies(data: Dataset, item_names: Sequence[str]) -> None:
    """Raise `InputError` if `data` appears to be a frequency table.

    If each of its rows were treated as one respondent, the items would show no association.
    """
    for name in data.names:
        if normalise_name(name) not in _FREQUENCY_COLUMN_NAMES:
            continue
        counts, other_items = data[name], [item for item in item_names if item != name]
        if isinstance(counts, Categories) or counts.dtype.kind != "f" or not other_items:
            continue
        patterns = pd.DataFrame({item: data.categories(item).codes for item in other_items})
        n_cells = np.prod(patterns.nunique().to_numpy(dtype=float))
        is_frequency = (counts % 1 == 0).all() and counts.min() >= 0 and counts.max() > 1
        if is_frequency and 4 * len(patterns) > n_cells and not patterns.duplicated().any():
            raise InputError(
                f"Every row is a distinct pattern of answers, and {name!r} seems to count them.",
                hint=f"Name it as the weights (--weights {name}), or rename it if it does not hold "
                "frequencies.",
            )


class LatentClassFit(MixtureFit[CategoricalEncoding]):
    """A fitted `LatentClass`.

    The estimates are `proportions` and `probabilities`. Classes are in descending order of size.
    `n_params` counts only identified parameters. `MixtureFit` documents the other attributes.
    """

    family_label = "latent class model"
    noun, plural = "class", "classes"

    def __init__(
        self, candidate: LatentClass, cache: MixtureSearchCache[CategoricalEncoding], data: Dataset
    ) -> None:
        super().__init__(candidate, candidate.classes, cache, data)
        outcomes = {name: get_raw_values(data[name]) for name in self.columns}
        self.observed = Observed(data.labels, outcomes, "mass")
        is_saturated = self.n_params == prod(cache.encoding.level_counts.tolist()) - 1
        self.grid_index = self.grid_index and replace(self.grid_index, is_largest=is_saturated)

    @property
    def probabilities(self) -> dict[str, pd.DataFrame]:
        """The answer probabilities by item name, with a row per answer and a column per class."""
        return presentation.build_probability_tables(
            self.columns,
            self._encoding.levels,
            self._encoding.compute_probabilities(self._solution),
        )

    @property
    def _n_nominal_params(self) -> int:
        return count_nominal_parameters(self.n_components, self._encoding.level_counts)

    @cached_property
    def breakdown(self) -> Mapping[str, int]:
        n_proportions, n_nominal = self.n_components - 1, self._n_nominal_params
        is_answered = self._cache.sample.columns[1:].T >= 0
        dimension = compute_dimension(self.n_components, self._encoding.level_counts, is_answered)
        counts = {"proportions": n_proportions, "answer probabilities": n_nominal - n_proportions}
        if dimension != n_nominal:
            counts["not identified"] = dimension - n_nominal
        return counts

    def _extract_values(self, data: Dataset) -> AnyArray:
        item_codes = []
        for name, levels in zip(self.columns, self._encoding.levels, strict=True):
            item = data.categories(name)
            codes = item.recode_to_levels(levels).codes.astype(np.int16)
            if (is_unknown := (codes < 0) & (item.codes >= 0)).any():
                row_index = is_unknown.argmax()
                raise InputError(
                    f"Item {name!r} has {item.levels[item.codes[row_index]]!r} in "
                    f"{data.format_row_location(row_index)}, an answer that no fitted row gave."
                )
            item_codes.append(codes)
        return np.array(item_codes)

    def _convert_to_columns(self, values: AnyArray) -> dict[str, Column]:
        return {
            name: Categories(codes.astype(np.intp), levels, is_declared=True)
            for name, codes, levels in zip(self.columns, values, self._encoding.levels, strict=True)
        }

    def _diagnose_estimates(self) -> Iterator[Diagnostic]:
        return diagnose_class_estimates(self._solution, int(self.n_params), self._n_nominal_params)

    def profiles(self) -> pd.DataFrame:
        """Tabulate the estimates.

        Returns:
            A table with a column per class, indexed by (item, answer). Its rows are the proportion
            and the probability of each answer.
        """
        return presentation.build_class_profiles(self.proportions, self.probabilities)

    def build_charts(self) -> Sequence[Chart]:
        return [presentation.build_class_chart(self.probabilities)]

    def describe_methods(self) -> Sequence[MethodSentence]:
        return presentation.describe_class_methods()

    def contains(self, other: Fit) -> bool | None:
        """Determine whether `other` is nested in this model.

        Args:
            other: A fit of any family.

        Returns:
            Whether this model has at least as many classes, or enough to fit any table exactly. The
            result is None unless `other` is a latent class model of the same items.
        """
        if not isinstance(other, LatentClassFit) or {*other.columns} != {*self.columns}:
            return None
        # One class for each pattern of all items except the largest can reproduce any table.
        n_saturating_classes = prod(sorted(self._encoding.level_counts.tolist())[:-1])
        return self.n_components >= min(other.n_components, n_saturating_classes)
