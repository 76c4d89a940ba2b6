"""The fitted smooths of a model: their degrees of freedom, values and diagnostics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.smooth.terms import SmoothDesign, SmoothTerm
from whichmodel.formulas.design import Encoder

_MAX_USED_FRACTION = 0.9


@dataclass(frozen=True, eq=False)
class SmoothEstimate:
    """The REML estimate of unpenalised vectors that are followed by penalised blocks.

    Attributes:
        coefficients: The coefficients of all of them.
        covariance: Their Bayesian covariance, given the smoothing parameters.
        block_scales: The prior standard deviation of each block; 0 for a straight line.
        block_edfs: The effective degrees of freedom of each block.
        correction: The degrees of freedom that estimating `block_scales` adds.
        variance: The residual variance of a Gaussian model, or 1.
    """

    coefficients: FloatArray
    covariance: FloatArray
    block_scales: FloatArray
    block_edfs: FloatArray
    correction: float
    variance: float


@dataclass(frozen=True, eq=False)
class FittedSmooths:
    """The smooths of one fit.

    Attributes:
        design: The model's columns.
        encoder: The encoder of the fitted rows.
        basis: The basis of `design.columns`, whose vectors `estimate` refers to.
        estimate: The REML estimate.
    """

    design: SmoothDesign
    encoder: Encoder
    basis: Basis
    estimate: SmoothEstimate

    @cached_property
    def df(self) -> float:
        """The corrected degrees of freedom of all the curves."""
        return sum(self.edfs.values()) + self.estimate.correction

    @property
    def unpenalised_rank(self) -> int:
        return len(self.basis.kept_columns) - sum(self.design.block_sizes)

    @property
    def parametric_rank(self) -> int:
        return int(self.basis.kept_columns.searchsorted(self.design.parametric_count))

    def list_aliased_labels(self) -> list[str]:
        """Name the curves whose straight line the other columns determine."""
        aliased = self.design.order[self.basis.aliased_columns]
        terms = (term for term in self.design.terms if np.isin(term.indices, aliased).any())
        return [f"the linear part of {term.label}" for term in terms]

    def compute_parametric_vectors(self) -> FloatArray:
        """Return each basis vector without its part in the curves, shape (vector, row)."""
        design, encoder = self.design, self.encoder
        matrix = encoder.build_matrix(design.parametric_design.columns, encoder.training_data)
        return self._recoding[:, design.order[: design.parametric_count]] @ matrix

    @cached_property
    def edfs(self) -> dict[SmoothTerm, float]:
        """The effective degrees of freedom of each curve, which are 1 for a straight line."""
        by_block = dict(zip(self.design.penalised_terms, self.estimate.block_edfs, strict=True))
        kept_indices = self.design.order[self.basis.kept_columns]
        return {
            term: float(by_block.get(term, 0.0))
            + int(np.isin(term.indices, kept_indices).sum())
            - len(term.penalised_indices)
            for term in self.design.terms
        }

    @cached_property
    def _recoding(self) -> FloatArray:
        """The map from the basis coefficients to those of the design, shape (vector, column)."""
        rank = len(self.basis.kept_columns)
        recoding = np.zeros((rank, len(self.design.order)))
        kept_indices = self.design.order[self.basis.kept_columns]
        recoding[:, kept_indices] = self.basis.recover_coefficients(np.eye(rank))
        return recoding

    def compute_precisions(self) -> FloatArray:
        """Return the penalty of each penalised coefficient; infinite for a straight line."""
        with np.errstate(divide="ignore"):
            return np.repeat(self.estimate.block_scales, self.design.block_sizes) ** -2

    def get_observations(self, term: SmoothTerm) -> tuple[IntArray, FloatArray]:
        """Return the fitted rows to which `term` applies, and their values of its variable."""
        data = self.encoder.training_data
        arguments = self.encoder.get_smooth_basis(term.source).arguments
        rows = np.arange(data.n_rows)
        if term.level is not None and arguments.by is not None:
            rows = rows[self.encoder.get_level_codes(arguments.by.text, data) == term.level]
        return rows, self.encoder.evaluator.evaluate_numeric_column(arguments.variable, data)[rows]

    def evaluate_curve(self, term: SmoothTerm, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the curve at `x`, on the link scale, and its Bayesian standard error."""
        functions = self.encoder.get_smooth_basis(term.source).evaluate_at(x)
        columns = np.vstack([functions, np.ones(len(x))])[term.numbers]
        recoding, estimate = self._recoding[:, term.indices], self.estimate
        covariance = recoding.T @ estimate.covariance @ recoding
        variances = np.vecdot(columns.T, columns.T @ covariance)
        return estimate.coefficients @ recoding @ columns, np.sqrt(variances.clip(0))

    def iterate_diagnostics(self) -> Iterator[Diagnostic]:
        """Name the curves that have no curvature, and those that their basis may restrict."""
        straight_labels, restricted_labels = [], []
        for term, edf in zip(self.design.penalised_terms, self.estimate.block_edfs, strict=True):
            if not edf:
                straight_labels.append(term.label)
            elif (
                edf > _MAX_USED_FRACTION * len(term.penalised_indices)
                and not self.encoder.get_smooth_basis(term.source).is_saturated
            ):
                restricted_labels.append(term.label)
        if straight_labels:
            yield Diagnostic(
                "smooth_linear", f"REML finds no curvature in {format_list(straight_labels)}."
            )
        if restricted_labels:
            yield Diagnostic(
                "smooth_basis",
                f"The basis of {format_list(restricted_labels)} is nearly used up, so it may limit "
                "the fit. Compare with a larger k in s().",
            )
