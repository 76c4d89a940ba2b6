"""The distribution of rows under a fitted factor model or a stated population."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.base.limits import TABLE_CELLS, check_size_limit
from whichmodel.base.validation import validate_simulation_size
from whichmodel.core.capabilities.common import Simulates
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.factor.data.moments import split_moments
from whichmodel.families.factor.data.observations import (
    Grouping,
    merge_groups,
    split_by_group,
    standardise_values,
)
from whichmodel.families.factor.specification.structure import ImpliedMoments, Structure
from whichmodel.reading.tables import load_rows


@dataclass(frozen=True, eq=False)
class FactorDistribution(Simulates):
    """A multivariate normal distribution for each group.

    Attributes:
        names: The variables.
        shift: The value that standardisation subtracts from each variable.
        scale: The value by which it then divides each variable.
        moments: Each group's augmented moments of the standardised variables.
        grouping: The groups of the fitted rows; None for a single group.
    """

    names: tuple[str, ...]
    shift: FloatArray
    scale: FloatArray
    moments: Sequence[FloatArray]
    grouping: Grouping | None = None

    @classmethod
    def from_implied(
        cls,
        structure: Structure,
        implied: Sequence[ImpliedMoments],
        grouping: Grouping | None = None,
    ) -> FactorDistribution:
        moments = [group.moments for group in implied]
        return cls(structure.layout.observed, structure.shift, structure.scale, moments, grouping)

    def log_density(self, data: DataSource) -> FloatArray:
        """Evaluate the log density of each row's observed values, given the row's group.

        Args:
            data: A table or a path with the columns in `names`, and any group column.

        Returns:
            The log densities, shape (row,).

        Raises:
            InputError: A column is absent or not numeric, or a row's group was not fitted.
        """
        rows = load_rows(data, "A density", self.names)
        return self.compute_log_density(
            rows.get_matrix(self.names), encode_groups(self.grouping, rows)
        )

    def compute_log_density(self, values: FloatArray, grouping: Grouping | None) -> FloatArray:
        """Return the log density of each row of `values`, which has shape (variable, row)."""
        densities = []
        for part, moments in zip(split_by_group(values, grouping), self.moments, strict=True):
            sample = standardise_values(part, self.shift, self.scale)
            densities.append(sample.compute_log_density(moments, self.scale))
        return merge_groups(densities, grouping)

    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw complete rows.

        Args:
            n: The number of rows, whose groups are resampled from the fitted rows. None keeps
                the fitted rows' groups.
            rng: The source of randomness.

        Returns:
            The rows, with any group column. `to_frame()` converts them to a DataFrame.

        Raises:
            InputError: `n` is negative or exceeds the size limit, or it is None and there are no
                groups to set the number of rows.
        """
        grouping, group_sizes, group_columns = sample_groups(self.grouping, n, len(self.names), rng)
        by_group = [
            mean + rng.standard_normal((size, len(cov))) @ np.linalg.cholesky(cov).T
            for size, (mean, cov) in zip(group_sizes, map(split_moments, self.moments), strict=True)
        ]
        values = self.shift + self.scale * merge_groups(by_group, grouping)
        return Dataset.of(dict(zip(self.names, values.T, strict=True)) | group_columns)


def encode_groups(fitted: Grouping | None, data: Dataset) -> Grouping | None:
    """Assign each row of `data` to one of the `fitted` groups, or raise `InputError`."""
    if fitted is None:
        return None
    codes = data.categories(fitted.column).recode_to_levels(fitted.levels).codes
    if (codes < 0).any():
        location = data.format_row_location(codes.argmin())
        raise InputError(f"In {location}, {fitted.column!r} is none of the fitted groups.")
    return Grouping(fitted.column, fitted.levels, codes)


def sample_groups(
    fitted: Grouping | None, n: int | None, column_count: int, rng: np.random.Generator
) -> tuple[Grouping | None, list[int], dict[str, Categories]]:
    """Return the groups of `n` simulated rows, each group's size, and any group column by name."""
    validate_simulation_size(n, has_frequencies=False)
    check_size_limit((n or 0) * column_count, TABLE_CELLS, "simulated cells", "Reduce n.")
    if fitted is None:
        if n is None:
            raise InputError("A population has no sample size of its own.", hint="Give n.")
        return None, [n], {}
    grouping = fitted if n is None else fitted.take_rows(rng.integers(len(fitted.codes), size=n))
    column = Categories(grouping.codes, grouping.levels, is_declared=True)
    return grouping, [len(rows) for rows in grouping.row_indices], {grouping.column: column}
