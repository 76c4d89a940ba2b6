"""A table of coefficients whose rows can also be selected by the names that R gives them."""

import re
from typing import Any

import pandas as pd


def sort_interaction(label: str) -> str:
    """Sort the variables of `label`, after any prefix such as "zero: "."""
    prefix, separator, term = label.rpartition(": ")
    return prefix + separator + ":".join(sorted(term.split(":")))


class CoefficientTable(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame in which `loc["x:gb"]`, as R spells it, finds the row "g[b]:x".

    A label of the table itself always takes precedence. Derived tables are plain DataFrames.
    """

    @property
    def loc(self) -> _AliasIndexer:
        return _AliasIndexer(super().loc, self.index)


class _AliasIndexer:
    """Translates row labels, and otherwise acts as the `indexer` of pandas."""

    def __init__(self, indexer: Any, labels: pd.Index) -> None:
        self._indexer, self._labels = indexer, labels

    def __getitem__(self, key: object) -> Any:
        return self._indexer[self._translate_key(key)]

    def __setitem__(self, key: object, value: object) -> None:
        self._indexer[self._translate_key(key)] = value

    def __call__(self, axis: object = None) -> Any:
        return self._indexer(axis)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._indexer, name)

    def _translate_key(self, key: object) -> object:
        if isinstance(key, tuple) and key:
            return self._translate_key(key[0]), *key[1:]
        if isinstance(key, list):
            return list(map(self._translate_key, key))
        if not isinstance(key, str) or key in self._labels:
            return key
        alias = _convert_to_r_name(key)
        matches = [label for label in self._labels if _convert_to_r_name(str(label)) == alias]
        return matches[0] if len(matches) == 1 else key


def _convert_to_r_name(label: str) -> str:
    return sort_interaction(re.sub(r"[\[\]]", "", label)).replace(" ", "")
