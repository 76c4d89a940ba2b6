"""The columns of a mixed model, and the solver's problem for the fitted rows or for others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.grouping import GroupingFactor
from whichmodel.core.splits import Split
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.response import Response
from whichmodel.families.regression.additive.grouped import fit_grouped_smooths
from whichmodel.families.regression.auxiliary import (
    AuxiliaryBases,
    OptionMatrices,
    select_auxiliary_matrices,
)
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.mixed.random_design import RandomBlock, encode_random_terms
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.fitting import fit_penalised
from whichmodel.families.regression.penalised.problem import Grouping, PenalisedProblem
from whichmodel.families.regression.smooth.curves import FittedSmooths, SmoothEstimate
from whichmodel.families.regression.smooth.terms import SmoothDesign
from whichmodel.families.regression.solver import build_undetermined_error
from whichmodel.families.regression.specification import RegressionSpecification
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design


@dataclass(frozen=True, eq=False)
class MixedDesign:
    """A mixed model's outcome and columns, learned from the training rows of `encoder`.

    Attributes:
        encoder: Evaluates the columns on any rows.
        outcome: The outcome, with its distribution.
        fixed: The columns of the fixed effects.
        basis: Their orthonormal basis, to which the solver's coefficients refer.
        auxiliary_bases: The designs of formulas such as `zero_inflation`.
        blocks: The random effects of each grouping factor, fewest groups first.
        smooths: The penalised columns of `fixed`, if any, which end `basis` as they are.
    """

    encoder: Encoder
    outcome: Outcome
    fixed: Design
    basis: Basis
    auxiliary_bases: AuxiliaryBases
    blocks: tuple[RandomBlock, ...]
    smooths: SmoothDesign | None

    @classmethod
    def from_model(cls, model: RegressionSpecification, encoder: Encoder) -> MixedDesign:
        """Encode `model`, or raise `InputError` if the rows cannot identify its random effects."""
        formula, outcome = model.parsed_formula, model.read_outcome(encoder)
        if any(parameter.option == "formula" for parameter in outcome.distribution.parameters):
            raise InputError(
                f"The {model.family} family has several predictors, and so cannot have the random "
                f"effect {formula.random_terms[0]}."
            )
        if any(variable.is_call_to("s") for variable in formula.random_variables):
            raise InputError("A smooth cannot be a random slope or a grouping.")
        fixed = encoder.build_design(formula, allows_smooths=True)
        smooths = SmoothDesign.from_design(fixed, encoder)
        return cls(
            encoder,
            outcome,
            fixed,
            _decompose_design(fixed, smooths, encoder),
            AuxiliaryBases.from_designs(model.build_auxiliary_designs(encoder), encoder),
            encode_random_terms(formula, encoder, outcome.distribution),
            smooths,
        )

    @property
    def factors(self) -> list[GroupingFactor]:
        return [block.factor for block in self.blocks]

    @property
    def is_data_dependent(self) -> bool:
        """Whether a fold must learn some column again, as it must the knots of a spline."""
        is_fixed_adaptive = self.fixed.is_data_dependent or self.auxiliary_bases.is_adaptive
        return is_fixed_adaptive or any(block.is_data_dependent for block in self.blocks)

    @cached_property
    def problem(self) -> PenalisedProblem:
        groupings = [block.grouping for block in self.blocks]
        return self._build_problem(
            self.outcome.response, self.basis.q, self.auxiliary_bases.matrices, groupings
        )

    def _build_problem(
        self,
        response: Response,
        fixed: FloatArray,
        matrices: OptionMatrices,
        groupings: Sequence[Grouping],
    ) -> PenalisedProblem:
        distribution, intercept = self.outcome.distribution, np.ones((1, len(response.y)))
        auxiliary = tuple(
            intercept if matrix is None else matrix
            for matrix in select_auxiliary_matrices(distribution, fixed, matrices)
        )
        return PenalisedProblem(distribution, response, fixed, tuple(groupings), (), auxiliary)

    def _encode_rows(
        self, data: Dataset, response: Response, groupings: Sequence[Grouping]
    ) -> tuple[PenalisedProblem, BoolArray]:
        columns = (self.smooths or self.fixed).columns
        fixed, widths = self.basis.project_rows(self.encoder.build_matrix(columns, data))
        matrices, is_undetermined = self.auxiliary_bases.project_rows(self.encoder, data)
        problem = self._build_problem(response, fixed, matrices, groupings)
        return problem, is_undetermined | (widths < len(columns))

    def encode_new_rows(
        self, data: Dataset, response: Response, groupings: Sequence[Grouping]
    ) -> PenalisedProblem:
        """Return the problem of `data`, or raise `InputError` for a row that is undetermined."""
        problem, is_undetermined = self._encode_rows(data, response, groupings)
        if is_undetermined.any():
            raise build_undetermined_error(data, is_undetermined)
        return problem

    def encode_from_training_rows(self, split: Split) -> tuple[PenalisedProblem, BoolArray]:
        """Encode all fitted rows as the training rows of `split` define the columns.

        The mask marks the rows that those do not determine.
        """
        data = self.encoder.training_data
        encoder = self.encoder.with_training_data(split.select_training_data(data))
        fold = replace(
            self,
            encoder=encoder,
            basis=_decompose_design(self.fixed, self.smooths, encoder),
            auxiliary_bases=AuxiliaryBases.from_designs(self.auxiliary_bases.designs, encoder),
        )
        groupings = [
            replace(block.grouping, design=encoder.build_matrix(block.columns, data))
            for block in self.blocks
        ]
        return fold._encode_rows(data, self.outcome.response, groupings)

    def fit_problem(
        self, problem: PenalisedProblem
    ) -> tuple[PenalisedEstimate, SmoothEstimate | None]:
        """Fit `problem`, which has the columns of this design on some training rows."""
        if self.smooths is None:
            return fit_penalised(problem), None
        return fit_grouped_smooths(problem, self.smooths.block_sizes)

    def convert_estimate(
        self, estimate: PenalisedEstimate, columns: FloatArray
    ) -> PenalisedEstimate:
        """Express in `basis` an `estimate` for other `columns` that have the same span."""
        recoding = self.basis.q @ columns.T
        return replace(
            estimate,
            coefficients=recoding @ estimate.coefficients,
            covariance=recoding @ estimate.covariance @ recoding.T,
        )

    def build_fixed_estimate(
        self, estimate: PenalisedEstimate, smooths: SmoothEstimate | None
    ) -> RegressionEstimate:
        """Return the regression that `estimate` gives a group whose random effects are zero."""
        problem = self.problem
        auxiliary = tuple(estimate.auxiliary[part] for part in problem.auxiliary_slices)
        parameters = problem.distribution.parameters[1:]
        boundary_indices = tuple(
            index + 1
            for index, (parameter, values) in enumerate(zip(parameters, auxiliary, strict=True))
            if parameter.limit is not None
            and np.allclose(values @ problem.auxiliary_designs[index], parameter.limit.predictor)
        )
        return RegressionEstimate(
            estimate.coefficients,
            auxiliary,
            estimate.converged,
            estimate.separated,
            boundary_indices=boundary_indices,
            distribution=problem.distribution,
            response=problem.response,
            basis=self.basis,
            root_weights=1.0,
            auxiliary_bases=self.auxiliary_bases,
            smooths=FittedSmooths(self.smooths, self.encoder, self.basis, smooths)
            if self.smooths and smooths
            else None,
        )


def _decompose_design(design: Design, smooths: SmoothDesign | None, encoder: Encoder) -> Basis:
    matrix = encoder.build_matrix((smooths or design).columns, encoder.training_data)
    return Basis(matrix, overwrite=True, penalised_count=sum(smooths.block_sizes) if smooths else 0)
