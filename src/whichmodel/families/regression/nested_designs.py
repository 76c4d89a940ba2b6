"""Partition designs into nested sequences, each of which needs only one decomposition."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.indicators import Matrix
from whichmodel.families.regression.level_basis import (
    CodedRows,
    LevelBasis,
    SparseTerms,
    find_sparse_terms,
)
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design, DesignColumn

type _Representation = tuple[bool, SparseTerms | None]
"""The `is_adaptive` and `sparse_terms` on which the models of one sequence must agree."""

type _Chain = tuple[dict[DesignColumn, None], dict[str, int]]
"""A sequence's columns in order of entry, and the width of each of its models by name."""


@dataclass(frozen=True, eq=False)
class NestedDesign:
    """A sequence of designs, each of which consists of the leading columns of the next.

    Attributes:
        model_names: The models, from narrowest to widest.
        columns: The columns of the widest model.
        widths: The number of leading columns that each model uses.
        is_adaptive: Whether the columns depend on the training rows, as spline knots do.
        sparse_terms: The categorical terms with many levels, which every model includes.
        penalised_count: The number of last columns that are penalised. There is then one model.
    """

    model_names: tuple[str, ...]
    columns: tuple[DesignColumn, ...]
    widths: IntArray
    is_adaptive: bool
    sparse_terms: SparseTerms | None
    penalised_count: int = 0

    def build_basis(self, encoder: Encoder, root_weights: FloatArray | float) -> Basis | LevelBasis:
        """Decompose the widest design on the training rows, each multiplied by `root_weights`."""
        data = encoder.training_data
        if self.sparse_terms is None:
            matrix = encoder.build_matrix(self.columns, data)
            return Basis(matrix, root_weights, True, penalised_count=self.penalised_count)
        return LevelBasis(self._encode_sparse_rows(encoder, data, len(self.columns)), root_weights)

    def project_rows(
        self, basis: Basis | LevelBasis, encoder: Encoder, data: Dataset, width: int
    ) -> tuple[Matrix, IntArray]:
        """Return the coordinates of the first `width` columns of `data` in `basis`.

        The second result is the largest width that can predict each row.
        """
        if isinstance(basis, Basis):
            return basis.project_rows(encoder.build_matrix(self.columns[:width], data))
        return basis.project_rows(self._encode_sparse_rows(encoder, data, width))

    def _encode_sparse_rows(self, encoder: Encoder, data: Dataset, width: int) -> CodedRows:
        assert self.sparse_terms is not None
        dense_columns = self._dense_columns[: width - len(self.sparse_terms.columns)]
        return self.sparse_terms.encode_rows(encoder, dense_columns, data)

    @cached_property
    def _dense_columns(self) -> list[DesignColumn]:
        assert self.sparse_terms is not None
        return self.sparse_terms.select_dense_columns(self.columns)


@lru_cache(maxsize=16)  # A study requests the same designs in every replicate.
def group_nested_designs(designs: tuple[tuple[str, Design], ...]) -> list[NestedDesign]:
    """Partition `designs`, given as (model name, design) pairs, into nested sequences."""
    designs_by_name = dict(designs)
    return [
        NestedDesign(
            tuple(widths),
            tuple(columns),
            np.array(list(widths.values())),
            *_get_representation(designs_by_name[next(iter(widths))]),
        )
        for columns, widths in _build_chains(designs_by_name)
    ]


def _get_representation(design: Design) -> _Representation:
    return design.is_data_dependent, find_sparse_terms(design)


def _build_chains(designs: Mapping[str, Design]) -> list[_Chain]:
    """Append each design to a chain whose widest model it contains, or start a new chain.

    Sorting first makes the result independent of the order of `designs`. Chains are indexed by
    their last column, which any design that extends the chain must have.
    """
    chains: list[_Chain] = []
    spans_by_key: dict[tuple[int, DesignColumn | None], dict[int, frozenset[DesignColumn]]] = {}
    representation_ids: dict[_Representation, int] = {}
    for name, design in sorted(
        designs.items(), key=lambda item: (len(item[1].columns), item[1].columns, item[0])
    ):
        design_columns, span = dict.fromkeys(design.columns), frozenset(design.columns)
        representation_id = representation_ids.setdefault(
            _get_representation(design), len(representation_ids)
        )
        keys = ((representation_id, column) for column in (*reversed(design_columns), None))
        extensible_chains = (
            (key, chain_index)
            for key in keys
            for chain_index, chain_span in spans_by_key.get(key, {}).items()
            if chain_span <= span
        )
        key, chain_index = next(extensible_chains, (None, len(chains)))
        if key is None:
            chains.append(({}, {}))
        else:
            del spans_by_key[key][chain_index]
        columns, widths = chains[chain_index]
        columns.update(design_columns)
        widths[name] = len(columns)
        last_column = next(reversed(columns), None)
        spans_by_key.setdefault((representation_id, last_column), {})[chain_index] = span
    return chains
