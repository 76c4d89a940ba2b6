"""The labelled estimates of a regression: its coefficients, thresholds and constant parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.categorical import Ordinal
from whichmodel.distributions.links import Link
from whichmodel.distributions.response import Auxiliary
from whichmodel.families.regression.auxiliary import AuxiliaryBases
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.indicators import (
    IndicatorMatrix,
    project_vectors,
    split_columns,
)
from whichmodel.families.regression.level_basis import solve_coefficients
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design
from whichmodel.numerics.finite_differences import approximate_derivative

_LINK_STEP = 1e-5


class FormulaPart(NamedTuple):
    """A predictor that has a formula.

    Attributes:
        predictor_index: The predictor, where 0 is eta.
        prefix: The text before each of its labels, such as "zero: ".
        design: Its columns.
        first_column: 1 if thresholds replace its intercept, and otherwise 0.
        has_main_formula: Whether `design` is that of the main formula, not of an option.
    """

    predictor_index: int
    prefix: str
    design: Design
    first_column: int
    has_main_formula: bool

    @property
    def labels(self) -> list[str]:
        return [self.prefix + name for name in self.design.names[self.first_column :]]


def list_formula_parts(
    distribution: Distribution, design: Design, auxiliary_bases: AuxiliaryBases
) -> list[FormulaPart]:
    """Return the predictors that have a formula. `design` is that of the main formula."""
    designs, parts = {"formula": design, **auxiliary_bases.designs}, []
    for index, parameter in enumerate(distribution.parameters):
        if (own_design := designs.get(parameter.option or "") if index else design) is not None:
            first_column = int(distribution.is_ordered and not index)
            is_main = not index or parameter.option == "formula"
            parts.append(FormulaPart(index, parameter.prefix, own_design, first_column, is_main))
    return parts


class LinearisedEstimates(NamedTuple):
    """Every labelled estimate, with its derivatives in `estimate.theta`.

    Attributes:
        values: The estimates. A label in parentheses, but for an intercept, is a constant parameter
            on its natural scale.
        jacobian: Shape (label, parameter). The row of an aliased or boundary estimate is NaN.
        links: For a constant parameter its link, on whose scale an interval is symmetric.
    """

    values: pd.Series
    jacobian: FloatArray
    links: tuple[Link | None, ...]


class LinearisedPredictors(NamedTuple):
    """The predictors of some rows, with their derivatives in `estimate.theta`.

    Attributes:
        eta: The first predictor, with its offset.
        auxiliary: The other predictors.
        jacobians: For each predictor, the parameters that it depends on, and its derivatives in
            them, shape (parameter, row). There are none if it is at a limit.
    """

    eta: FloatArray
    auxiliary: Auxiliary
    jacobians: Sequence[tuple[slice, FloatArray]]


@dataclass(frozen=True, eq=False)
class LabelledEstimates:
    """Converts an estimate, which is in orthonormal bases, to the terms of its formulas.

    `design` is that of the main formula, without the columns of any smooths.
    """

    estimate: RegressionEstimate
    design: Design
    encoder: Encoder

    @cached_property
    def parts(self) -> list[FormulaPart]:
        estimate = self.estimate
        return list_formula_parts(estimate.distribution, self.design, estimate.auxiliary_bases)

    @cached_property
    def _part_coefficients(self) -> list[FloatArray]:
        estimate = self.estimate
        if estimate.smooths is None:
            eta = estimate.predictor - estimate.response.offset
        else:
            eta = estimate.coefficients @ estimate.smooths.compute_parametric_vectors()
        targets = [eta, *estimate.auxiliary]
        return [
            solve_coefficients(
                self.encoder, part.design, np.full(estimate.n_rows, targets[part.predictor_index])
            )
            for part in self.parts
        ]

    @cached_property
    def coefficients(self) -> pd.Series:
        """The coefficients of every formula; NaN if aliased, or if at a limit."""
        values = [
            np.full(len(part.labels), np.nan)
            if part.predictor_index in self.estimate.boundary_indices
            else coefficients[part.first_column :]
            for part, coefficients in zip(self.parts, self._part_coefficients, strict=True)
        ]
        labels = [label for part in self.parts for label in part.labels]
        return pd.Series(np.concatenate(values), index=labels, name="estimate")

    @property
    def column_count(self) -> int:
        """The number of columns in all the parts, including aliased ones."""
        return sum(len(part.design.columns) for part in self.parts)

    def list_aliased_labels(self) -> list[str]:
        if self.estimate.parametric_count == self.column_count + len(self.list_constant_indices()):
            return []
        return [
            part.prefix + name
            for part, coefficients in zip(self.parts, self._part_coefficients, strict=True)
            for name, value in zip(part.design.names, coefficients, strict=True)
            if np.isnan(value)
        ]

    def list_constant_indices(self) -> list[int]:
        """Return the predictors that have no formula."""
        with_formula = {part.predictor_index for part in self.parts}
        indices = range(len(self.estimate.distribution.parameters))
        return [index for index in indices if index not in with_formula]

    @cached_property
    def values(self) -> pd.Series:
        """`coefficients`, followed by the thresholds or the constant parameters."""
        estimate, distribution = self.estimate, self.estimate.distribution
        if isinstance(distribution, Ordinal):
            thresholds = distribution.compute_thresholds(estimate.auxiliary)
            others = thresholds - self._part_coefficients[0][0]
            labels = distribution.threshold_labels
        else:
            indices = self.list_constant_indices()
            others = np.array([estimate.compute_constant(index) for index in indices])
            labels = [f"({distribution.parameters[index].name})" for index in indices]
        values = np.concatenate([self.coefficients, others])
        for part in self.parts:
            limit = distribution.parameters[part.predictor_index].limit
            if limit is not None and part.predictor_index in estimate.boundary_indices:
                is_intercept = self.coefficients.index == f"{part.prefix}(Intercept)"
                values[np.flatnonzero(is_intercept)] = np.sign(limit.predictor) * np.inf
        return pd.Series(values, index=[*self.coefficients.index, *labels], name="estimate")

    def linearise(self) -> LinearisedEstimates:
        """Differentiate `values` in the parameter vector of `estimate.likelihood`."""
        blocks = [self._differentiate_part(part) for part in self.parts]
        rows = [block[part.first_column :] for part, block in zip(self.parts, blocks, strict=True)]
        links: list[Link | None] = [None] * len(self.coefficients)
        constants = np.vstack([blocks[0][:0], *self._differentiate_constants()])
        if self.estimate.distribution.is_ordered:  # Each threshold sums the gaps below it.
            constants = np.vstack([-blocks[0][0], constants]).cumsum(axis=0)
            links += [None] * len(constants)
        else:
            parameters = self.estimate.distribution.parameters
            links += [parameters[index].link for index in self.list_constant_indices()]
        return LinearisedEstimates(self.values, np.vstack([*rows, constants]), tuple(links))

    def _differentiate_part(self, part: FormulaPart) -> FloatArray:
        estimate, index = self.estimate, part.predictor_index
        jacobian = np.full((len(part.design.columns), len(estimate.theta)), np.nan)
        if index in estimate.boundary_indices:
            return jacobian
        data = self.encoder.training_data
        if not index and isinstance(estimate.basis_vectors, IndicatorMatrix):
            kept = np.flatnonzero(~np.isnan(self._part_coefficients[0]))
            if len(kept) == estimate.rank:
                jacobian[kept] = 0
                jacobian[kept, : estimate.rank] = np.linalg.inv(self._project_raw_columns(kept).T)
                return jacobian
        basis = Basis(self.encoder.build_matrix(part.design.raw_columns, data), overwrite=True)
        q = estimate.auxiliary_matrices[index - 1] if index else estimate.q / estimate.root_weights
        if not index and estimate.smooths is not None:
            q = estimate.smooths.compute_parametric_vectors()
        coordinates = basis.q.sum(axis=1)[None] if q is None else q @ basis.q.T
        jacobian[basis.kept_columns] = 0
        jacobian[basis.kept_columns, estimate.likelihood.slices[index]] = np.transpose(
            [basis.recover_coefficients(row) for row in coordinates]
        )
        return jacobian

    def _project_raw_columns(self, indices: IntArray) -> FloatArray:
        """Return the coordinates of some raw columns of `design`, shape (column, rank)."""
        estimate, data, coordinates = self.estimate, self.encoder.training_data, []
        for block in split_columns(len(indices), data.n_rows):
            columns = [self.design.raw_columns[index] for index in indices[block]]
            matrix = self.encoder.build_matrix(columns, data) * estimate.root_weights
            coordinates.append(project_vectors(estimate.basis_vectors, matrix))
        return np.vstack(coordinates)

    def _differentiate_constants(self) -> Iterator[FloatArray]:
        estimate = self.estimate
        for index in self.list_constant_indices():
            if index in estimate.boundary_indices:
                yield np.full(len(estimate.theta), np.nan)
                continue
            link, row = estimate.distribution.parameters[index].link, np.zeros(len(estimate.theta))
            value = estimate.auxiliary_coefficients[index - 1]
            row[estimate.likelihood.slices[index]] = approximate_derivative(
                lambda shift: link.compute_mean(value + shift),  # noqa: B023
                _LINK_STEP,
            )
            yield row
