"""The answers to ordered items, as category codes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.factor.data.observations import Grouping

MAX_CATEGORIES = 20


@dataclass(frozen=True, eq=False)
class Responses:
    """Each row's category of each item.

    Attributes:
        names: The items.
        categories: Each item's distinct values, in ascending order.
        codes: Indices into `categories`, shape (row, item); -1 for a missing answer.
        grouping: The group of each row; None for a single group.
    """

    names: tuple[str, ...]
    categories: tuple[FloatArray, ...]
    codes: IntArray
    grouping: Grouping | None = None

    @classmethod
    def from_data(
        cls, data: Dataset, names: tuple[str, ...], grouping: Grouping | None = None
    ) -> Responses:
        """Encode the columns `names`, or raise `InputError` if one cannot be an ordered item."""
        categories = []
        for name in names:
            values = read_item_values(data, name)
            categories.append(np.unique(values[~np.isnan(values)]))
            if (count := len(categories[-1])) > MAX_CATEGORIES:
                raise InputError(
                    f"Column {name!r} has {count:,} distinct values, and an ordered item can have "
                    f"{MAX_CATEGORIES} at most.",
                    hint="If it is an ID or a background variable, remove it from the model. If "
                    "it is a continuous score, set ordered=False.",
                )
        empty = cls(names, tuple(categories), np.empty((0, len(names)), dtype=np.int8))
        responses = empty.encode_rows(data, grouping)
        responses._validate_variation()
        return responses

    def encode_rows(self, data: Dataset, grouping: Grouping | None) -> Responses:
        """Encode `data` against these categories, or raise `InputError` for any other value."""
        codes = np.empty((data.n_rows, len(self.names)), dtype=np.int8)
        for item, (name, categories) in enumerate(zip(self.names, self.categories, strict=True)):
            values = read_item_values(data, name)
            is_missing = np.isnan(values)
            codes[:, item] = np.where(is_missing, -1, categories.searchsorted(values))
            if (is_unknown := ~is_missing & ~np.isin(values, categories)).any():
                row = is_unknown.argmax()
                raise InputError(
                    f"In {data.format_row_location(row)}, {name!r} is {values[row]:g}, which is "
                    "none of the fitted categories."
                )
        return replace(self, codes=codes, grouping=grouping)

    def take_rows(self, rows: IntArray) -> Responses:
        """Select `rows`, and keep every category and group even if they do not contain it."""
        grouping = None if self.grouping is None else self.grouping.take_rows(rows)
        return replace(self, codes=self.codes[rows], grouping=grouping)

    @property
    def category_counts(self) -> tuple[int, ...]:
        """The number of categories of each item."""
        return tuple(map(len, self.categories))

    @cached_property
    def codes_by_group(self) -> list[IntArray]:
        if self.grouping is None:
            return [self.codes]
        return [self.codes[rows] for rows in self.grouping.row_indices]

    @cached_property
    def answer_counts(self) -> IntArray:
        """The number of answers, shape (group, item, category), padded with zeros."""
        width = max(self.category_counts) + 1
        by_group = [
            [np.bincount(column + 1, minlength=width)[1:] for column in codes.T]
            for codes in self.codes_by_group
        ]
        return np.array(by_group)

    @property
    def empty_categories(self) -> IntArray:
        """The (group, item, category) of each category that has no answer in a group."""
        exists = np.arange(max(self.category_counts)) < np.array(self.category_counts)[:, None]
        return np.argwhere(exists & (self.answer_counts == 0))

    def to_values(self) -> FloatArray:
        """Return the answers as numbers, shape (item, row), with NaN for a missing one."""
        columns = zip(self.categories, self.codes.T, strict=True)
        return np.array([np.append(values, np.nan)[codes] for values, codes in columns])

    def format_group_location(self, group: int) -> str:
        """Return a phrase such as " where sex is 'f'", which is empty for a single group."""
        if self.grouping is None:
            return ""
        return f" where {self.grouping.column} is {self.grouping.levels[group]!r}"

    def _validate_variation(self) -> None:
        used_counts = np.count_nonzero(self.answer_counts, axis=2)
        for group, item in np.argwhere(used_counts < 2).tolist():
            problem = "only one category" if used_counts[group, item] else "no values"
            raise InputError(
                f"Column {self.names[item]!r} has {problem}{self.format_group_location(group)}, "
                "so it cannot measure a factor.",
                hint="Remove it from the model.",
            )
        for group, codes in enumerate(self.codes_by_group):
            if len(codes) <= len(self.names):
                raise InputError(
                    f"There are {format_count(len(codes), 'row')}"
                    f"{self.format_group_location(group)} for {len(self.names)} items, and a "
                    "factor model needs more rows than items.",
                    hint="Model fewer columns.",
                )


def is_ranked_text(data: Dataset, name: str) -> bool:
    """Return whether column `name` has declared an order for categories that are not numbers."""
    column = data.get_validated_column(name)
    if not isinstance(column, Categories) or not column.is_ordered:
        return False
    return bool(np.isnan(column.parse_level_numbers()).any())


def read_item_values(data: Dataset, name: str) -> FloatArray:
    """Return column `name` as numbers. Ordered text categories become their ranks, from 1."""
    column = data[name]
    if isinstance(column, Categories) and is_ranked_text(data, name):
        return np.where(column.codes < 0, np.nan, column.codes + 1.0)
    return data.numbers(name)
