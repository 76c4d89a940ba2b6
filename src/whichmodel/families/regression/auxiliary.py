"""The parsing and the designs of the `zero_inflation`, `hurdle` and `dispersion` formulas."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.indicators import IndicatorMatrix, Matrix
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula, parse_formula

AUXILIARY_OPTIONS = ("zero_inflation", "hurdle", "dispersion")
_DOT_PATTERN = re.compile(r"(?<![\w.`\"'])\.(?![\w.`\"'])")

type OptionMatrices = Mapping[str, FloatArray]
"""By option, a design in its basis, shape (rank, row). A constant parameter has no entry."""

type AuxiliaryMatrices = Sequence[FloatArray | None]
"""The design of each auxiliary parameter, shape (rank, row), or None if it is constant."""


def parse_auxiliary_formula(option: str, text: str, response: Node) -> Formula:
    """Parse `text`, the value of `option`, in a model of `response`. Its "~" may be omitted.

    Raises:
        InputError: `text` is not a one-sided formula, or has no terms, or has an offset, a smooth
            or a random effect.
    """
    terms = text.strip().removeprefix("~")
    if not terms.strip() or "~" in re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", "", terms):
        raise InputError(
            f'{option} must be a one-sided formula, such as "~ x" or "~ 1", not {text!r}.'
        )
    formula = parse_formula(f"{response.text} ~ {terms}")
    has_smooth = any(variable.is_call_to("s") for variable in formula.variables)
    if formula.offsets or formula.random_terms or has_smooth:
        raise InputError(
            f"{option}={text!r}: this formula takes no offset, smooth or random effect."
        )
    if not (formula.terms or formula.has_unresolved_dot):
        raise InputError(f"{option}={text!r} has no terms.", hint=f'Omit {option}, or write "~ 1".')
    return formula


def expand_auxiliary_dot(text: str | None, terms: Sequence[str]) -> str | None:
    """Replace each "." in the one-sided formula `text` by the sum of `terms`."""
    if text is None:
        return None
    summands = " + ".join(terms) or "1"
    if text.strip().removeprefix("~").strip() == ".":
        return f"~ {summands}"
    return _DOT_PATTERN.sub(lambda _: f"({summands})", text)


@dataclass(frozen=True, eq=False)
class AuxiliaryBases:
    """The design of each option that has a formula, and its basis unless it is an intercept."""

    designs: Mapping[str, Design] = field(default_factory=dict)
    bases: Mapping[str, Basis] = field(default_factory=dict)

    @classmethod
    def from_designs(cls, designs: Mapping[str, Design], encoder: Encoder) -> AuxiliaryBases:
        """Decompose `designs` on the training rows of `encoder`."""
        bases = {
            option: Basis(
                encoder.build_matrix(design.columns, encoder.training_data), overwrite=True
            )
            for option, design in designs.items()
            if design.columns != ((),)
        }
        for option, basis in bases.items():
            if not len(basis.q):
                raise InputError(f"Every column of the {option} formula is zero.")
        return cls(designs, bases)

    @property
    def matrices(self) -> OptionMatrices:
        """The orthonormal vectors at the training rows."""
        return {option: basis.q for option, basis in self.bases.items()}

    @property
    def is_adaptive(self) -> bool:
        return any(design.is_data_dependent for design in self.designs.values())

    def project_rows(self, encoder: Encoder, data: Dataset) -> tuple[OptionMatrices, BoolArray]:
        """Return the coordinates of the rows of `data`, and a mask of the undetermined rows."""
        matrices, is_undetermined = {}, np.zeros(data.n_rows, dtype=bool)
        for option, basis in self.bases.items():
            columns = self.designs[option].columns
            matrices[option], widths = basis.project_rows(encoder.build_matrix(columns, data))
            is_undetermined |= widths < len(columns)
        return matrices, is_undetermined


NO_AUXILIARY_BASES = AuxiliaryBases()


def convert_to_dense(matrix: Matrix) -> FloatArray:
    return matrix.array if isinstance(matrix, IndicatorMatrix) else matrix


def select_auxiliary_matrices(
    distribution: Distribution, q: Matrix, matrices: OptionMatrices
) -> AuxiliaryMatrices:
    """Return the design of each auxiliary parameter, given `q`, that of the main formula."""
    return [
        convert_to_dense(q)
        if parameter.option == "formula"
        else matrices.get(parameter.option or "")
        for parameter in distribution.parameters[1:]
    ]


def compute_auxiliary(coefficients: Sequence[FloatArray], matrices: AuxiliaryMatrices) -> Auxiliary:
    """Apply each auxiliary parameter's `coefficients` to its design."""
    return [
        float(values[0]) if matrix is None else values @ matrix
        for values, matrix in zip(coefficients, matrices, strict=True)
    ]


def project_auxiliary(auxiliary: Auxiliary, matrices: AuxiliaryMatrices) -> tuple[FloatArray, ...]:
    """Return the coefficients that best reproduce `auxiliary` from orthonormal `matrices`."""
    return tuple(
        np.array([np.mean(values)]) if matrix is None else matrix @ np.full(matrix.shape[1], values)
        for values, matrix in zip(auxiliary, matrices, strict=True)
    )
