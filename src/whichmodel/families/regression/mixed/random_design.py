"""Encode the random terms of a formula as one block of columns per grouping factor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.core.grouping import GroupingFactor
from whichmodel.core.table.columns import Categories
from whichmodel.core.table.dataset import Dataset, find_matching_names
from whichmodel.distributions.base import Distribution
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.penalised.problem import (
    Grouping,
    build_factor_mask,
    build_slices,
)
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import DesignColumn
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula, RandomTerm, Term, format_term
from whichmodel.formulas.values import convert_to_factor, format_level

_RANK_TOLERANCE = 1e-11

type _GroupKey = tuple[Hashable, ...]
"""The value of each variable of a grouping factor."""


@dataclass(frozen=True, eq=False)
class RandomBlock:
    """All the random effects of one grouping factor, on the fitted rows.

    Attributes:
        variables: The variables whose combinations of values are the groups.
        keys: The values of `variables` in each group.
        factor: The groups of the fitted rows, with the values of `columns`.
        columns: The design column of each effect.
        effect_names: The name of each effect, as for a fixed coefficient.
        term_sizes: The sizes of consecutive sets of effects that are correlated.
        is_data_dependent: Whether a fold must learn `columns` again from its training rows.
    """

    variables: Term
    keys: Sequence[_GroupKey]
    factor: GroupingFactor
    columns: tuple[DesignColumn, ...]
    effect_names: tuple[str, ...]
    term_sizes: tuple[int, ...]
    is_data_dependent: bool

    @property
    def grouping(self) -> Grouping:
        factor = self.factor
        return Grouping(factor.codes, factor.group_count, factor.design, self.term_sizes)

    @property
    def written_variance_count(self) -> int:
        """The number of variances and covariances, whether or not they are identifiable."""
        return sum(size * (size + 1) // 2 for size in self.term_sizes)

    @cached_property
    def term_bases(self) -> list[FloatArray]:
        """An orthonormal basis for the columns of each set of correlated effects."""
        return [Basis(self.factor.design[effects]).q for effects in build_slices(self.term_sizes)]

    @cached_property
    def _code_by_key(self) -> dict[tuple[str, ...], int]:
        return {tuple(map(format_level, key)): code for code, key in enumerate(self.keys)}

    def encode_new_groups(self, encoder: Encoder, data: Dataset) -> Grouping:
        """Encode `data`, whose groups are taken to be none of the fitted ones."""
        codes, keys = _read_groups(self.variables, encoder, data)
        if codes.min(initial=0) < 0:
            location = data.format_row_location(codes.argmin())
            raise InputError(f"The grouping {self.factor.name} is missing in {location}.")
        return Grouping(codes, len(keys), encoder.build_matrix(self.columns, data), self.term_sizes)

    def match_fitted_groups(self, encoder: Encoder, data: Dataset) -> IntArray:
        """Return each row's fitted group, or -1 if its group is new, missing or not given."""
        names = (*data.names, *(name for name in data.labels.names if isinstance(name, str)))
        required = (name for node in self.variables for name in node.get_column_names())
        if not all(find_matching_names(name, names) for name in required):
            return np.full(data.n_rows, -1)
        codes, keys = _read_groups(self.variables, encoder, data)
        fitted_codes = [self._code_by_key.get(tuple(map(format_level, key)), -1) for key in keys]
        matched: IntArray = np.array([*fitted_codes, -1])[codes]
        return matched


def encode_random_terms(
    formula: Formula, encoder: Encoder, distribution: Distribution
) -> tuple[RandomBlock, ...]:
    """Encode the random terms of `formula` on the training rows, fewest groups first.

    Raises:
        InputError: A factor has one group, or its effects could reproduce a continuous outcome.
    """
    terms_by_grouping: dict[frozenset[Node], list[RandomTerm]] = {}
    for term in formula.random_terms:
        terms_by_grouping.setdefault(frozenset(term.grouping), []).append(term)
    blocks: list[RandomBlock] = []
    for terms in terms_by_grouping.values():
        block = _encode_block(formula, terms, encoder)
        _validate_block(block, encoder.training_data.n_cases, distribution)
        twins = [other for other in blocks if other.factor.has_same_groups(block.factor)]
        count = _count_variances([*twins, block]) - sum(b.factor.variance_count for b in twins)
        blocks.append(replace(block, factor=replace(block.factor, variance_count=count)))
    return tuple(sorted(blocks, key=lambda block: block.factor.group_count))


def _encode_block(formula: Formula, terms: Sequence[RandomTerm], encoder: Encoder) -> RandomBlock:
    data, variables = encoder.training_data, terms[0].grouping
    columns: list[DesignColumn] = []
    names: list[str] = []
    term_sizes: list[int] = []
    matrices, is_data_dependent = [], False
    for term in terms:
        design = encoder.build_design(
            replace(formula, terms=term.terms, offsets=(), random_terms=())
        )
        matrix = encoder.build_matrix(design.raw_columns, data)
        kept = Basis(matrix).kept_columns if term.terms != ((),) else np.arange(1)
        if not len(kept):
            raise InputError(f"The columns of {term} are zero in every row.")
        columns += [design.raw_columns[index] for index in kept]
        names += [design.names[index] for index in kept]
        term_sizes += [len(kept)] if term.is_correlated else [1] * len(kept)
        matrices.append(matrix[kept])
        is_data_dependent |= design.is_data_dependent
    codes, keys = _read_groups(variables, encoder, data)
    labels = [key[0] if len(key) == 1 else ":".join(map(format_level, key)) for key in keys]
    name = ":".join(variable.display_name for variable in variables)
    factor = GroupingFactor(name, codes, labels, np.concatenate(matrices))
    return RandomBlock(
        variables, keys, factor, tuple(columns), tuple(names), tuple(term_sizes), is_data_dependent
    )


def find_label_column(variable: Node) -> str | None:
    """Return the column whose values are the groups of `variable`, as g is of factor(g)."""
    if variable.is_call_to("factor", "as.factor", "C") and len(variable.children) == 1:
        (variable,) = variable.children
    return variable.value if variable.kind == "name" else None


def _read_categories(variable: Node, encoder: Encoder, data: Dataset) -> Categories:
    if (name := find_label_column(variable)) is not None:
        return data.categories(name)
    values = encoder.evaluator.evaluate_variable(variable, data)
    return convert_to_factor(values).drop_unused_levels()


def _read_groups(
    variables: Term, encoder: Encoder, data: Dataset
) -> tuple[IntArray, list[_GroupKey]]:
    """Return each row's group, or -1 if a variable is missing, and the key of each group."""
    first, *others = (_read_categories(variable, encoder, data) for variable in variables)
    codes = first.codes.astype(np.intp)
    keys: list[_GroupKey] = [(level,) for level in first.levels]
    for column in others:
        is_complete, level_count = (codes >= 0) & (column.codes >= 0), len(column.levels)
        cells = (codes * level_count + column.codes)[is_complete]
        distinct_cells, cell_codes = np.unique(cells, return_inverse=True)
        codes = np.full(data.n_rows, -1)
        codes[is_complete] = cell_codes
        pairs = (divmod(cell, level_count) for cell in distinct_cells.tolist())
        keys = [(*keys[outer], column.levels[inner]) for outer, inner in pairs]
    return codes, keys


def _validate_block(block: RandomBlock, n_cases: int, distribution: Distribution) -> None:
    factor, name = block.factor, format_term(block.variables)
    if factor.group_count < 2:
        raise InputError(
            f"The grouping {name} has only one level, {factor.labels[0]!r}, so no variance between "
            "groups can be estimated.",
            hint="Remove its random effects.",
        )
    if distribution.measure == "mass":
        return
    if factor.group_count == n_cases:
        raise InputError(
            f"The grouping {name} has one row per level ({n_cases:,}), so its variance cannot be "
            "separated from the residual variance.",
            hint="Remove its random effects, or group by a column whose values repeat.",
        )
    if len(factor.design) * factor.group_count < n_cases:
        return
    # The levels of a categorical effect count only in the groups that have them.
    effect_count = np.count_nonzero(factor.sum_by_group(np.square(factor.design)))
    if effect_count >= n_cases:
        raise InputError(
            f"The model has {effect_count:,} random effects for {name} "
            f"({len(factor.design)} in each of {factor.group_count:,} groups) and only "
            f"{format_count(n_cases, 'row')}, so their variances cannot be separated from the "
            "residual variance.",
            hint="Remove a random slope. There must be more rows than random effects.",
        )


def _count_variances(blocks: Sequence[RandomBlock]) -> int:
    """Return the dimension of the covariances that `blocks`, which share their groups, can give."""
    if len(blocks) == len(blocks[0].columns) == 1:
        return 1
    design = np.concatenate([basis for block in blocks for basis in block.term_bases])
    products = np.array([blocks[0].factor.sum_by_group(design * column) for column in design])
    term_sizes = tuple(size for block in blocks for size in block.term_sizes)
    rows, columns = np.nonzero(build_factor_mask(term_sizes))
    # The inner products of the matrices z_a z_b' + z_b z_a', summed over the groups.
    moments = np.tensordot(products, products, (2, 2))
    a, b, c, d = rows[:, None], columns[:, None], rows, columns
    gram = moments[a, c, b, d] + moments[a, d, b, c]
    is_used = gram.diagonal() > _RANK_TOLERANCE * gram.diagonal().max()
    norms = np.sqrt(np.where(is_used, gram.diagonal(), np.inf))
    return int(np.linalg.matrix_rank(gram / np.outer(norms, norms), _RANK_TOLERANCE))
