"""The division of a design into unpenalised columns and one penalised block per smooth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.capabilities.effects import Effect
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design, DesignColumn


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """One curve: a call to s(), or one level of its `by` factor.

    Attributes:
        label: The text of the call, followed by any level.
        source: The text of the call.
        level: The code of the level, or None.
        indices: The curve's columns in the model's `Design`.
        numbers: The basis function of each column: 0 for the line, and -1 for a constant.
        is_penalised: False under `fx=TRUE`.
    """

    label: str
    source: str
    level: int | None
    indices: IntArray
    numbers: IntArray
    is_penalised: bool

    @property
    def penalised_indices(self) -> IntArray:
        return self.indices[(self.numbers > 0) & self.is_penalised]


@dataclass(frozen=True, eq=False)
class SmoothDesign:
    """A design with at least one penalised block."""

    design: Design
    terms: tuple[SmoothTerm, ...]

    @classmethod
    def from_design(cls, design: Design, encoder: Encoder) -> SmoothDesign | None:
        """Return None if no column of `design` is penalised."""
        if not design.is_data_dependent:
            return None
        indices_by_label: dict[tuple[str, str], list[int]] = {}
        for index, (term, name) in enumerate(zip(design.terms, design.names, strict=True)):
            if len(term) == 1 and encoder.is_smooth(term[0]):
                key = term[0].text, name.rpartition(".")[0]
                indices_by_label.setdefault(key, []).append(index)
        terms = []
        for (source, label), indices in indices_by_label.items():
            arguments = encoder.get_smooth_basis(source).arguments
            factors = [{f.kind: f.number for f in design.raw_columns[index]} for index in indices]
            terms.append(
                SmoothTerm(
                    label,
                    source,
                    factors[0].get("level"),
                    np.array(indices),
                    np.array([numbers.get("smooth", -1) for numbers in factors]),
                    not encoder.evaluator.evaluate_flag(arguments.is_fixed, arguments.call),
                )
            )
        return cls(design, tuple(terms)) if any(term.is_penalised for term in terms) else None

    @cached_property
    def penalised_terms(self) -> tuple[SmoothTerm, ...]:
        return tuple(term for term in self.terms if term.is_penalised)

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        return tuple(len(term.penalised_indices) for term in self.penalised_terms)

    @cached_property
    def order(self) -> IntArray:
        """The index in `design` of each of `columns`."""
        kinds = np.zeros(len(self.design.columns), dtype=int)
        for term in self.terms:
            kinds[term.indices], kinds[term.penalised_indices] = 1, 2
        return np.argsort(kinds, kind="stable")

    @property
    def parametric_count(self) -> int:
        """The number of columns that belong to no curve."""
        return len(self.order) - sum(len(term.indices) for term in self.terms)

    @cached_property
    def columns(self) -> tuple[DesignColumn, ...]:
        """The parametric columns, then the curves' unpenalised ones, then the blocks."""
        design, count = self.design, self.parametric_count
        parametric = (design.columns[index] for index in self.order[:count])
        return (*parametric, *(design.raw_columns[index] for index in self.order[count:]))

    @cached_property
    def parametric_design(self) -> Design:
        """The design of the columns that belong to no curve."""
        return self._select_columns(self.order[: self.parametric_count])

    @property
    def unpenalised_design(self) -> Design:
        """The design in which each penalised curve is a straight line."""
        return self._select_columns(np.sort(self.order[: -sum(self.block_sizes)]))

    def _select_columns(self, indices: IntArray) -> Design:
        design = self.design
        return Design(
            tuple(design.raw_columns[index] for index in indices),
            tuple(design.columns[index] for index in indices),
            tuple(design.names[index] for index in indices),
            tuple(design.terms[index] for index in indices),
            is_data_dependent=True,
        )

    @property
    def effects(self) -> list[Effect]:
        """One effect per call to s(), without labels: its coefficients mean nothing alone."""
        calls = dict.fromkeys(self.design.terms[term.indices[0]][0] for term in self.terms)
        return [
            Effect(frozenset([call.text]), frozenset(call.get_column_names()), ()) for call in calls
        ]


def split_blocks(
    matrix: FloatArray, block_sizes: tuple[int, ...]
) -> tuple[FloatArray, tuple[FloatArray, ...]]:
    """Return the leading columns of `matrix` (column, row), and its last ones as blocks."""
    starts = len(matrix) - np.cumsum(block_sizes[::-1], dtype=int)[::-1]
    fixed, *blocks = np.split(matrix, starts)
    return fixed, tuple(blocks)
