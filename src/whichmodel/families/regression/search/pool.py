"""The terms that a subset search can select, and the constraints on a subset of them.

The size of a subset is the number of coefficients that it adds to the forced terms. Models of one
size then have the same penalty, so the best model by any information criterion is the best of its
size. A subset is represented by a mask over the free terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import suggest_choice
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.splits import Split
from whichmodel.core.table.dataset import Dataset, normalise_name
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.auxiliary import AuxiliaryBases
from whichmodel.families.regression.basis import Basis
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.smooth.terms import SmoothDesign
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.expansion import Design, DesignColumn
from whichmodel.formulas.terms import Formula, Term, format_term, parse_formula

FORCED_INDEX = -1
"""The term index of a forced column. It selects the entry that is appended to a term mask."""

_MIN_RELATIVE_RSS = 1e-24


@dataclass(frozen=True, eq=False)
class TermPool:
    """The terms of a full model, divided into forced and free terms, with the rows to search.

    Attributes:
        full_model: The model that has every term.
        encoder: The encoder of the searched rows.
        response: The outcome, weights and offset of the searched rows.
        distribution: The distribution of that outcome.
        design: The design of `full_model`, in which a smooth counts as its straight line.
        forced_terms: The terms of every subset, including the intercept and their own margins.
        free_terms: The terms that the search can omit. Each comes after its margins.
        marginality: Shape (free term, free term). Entry (i, j) is true if term i requires term j.
    """

    full_model: Regression
    encoder: Encoder
    response: Response
    distribution: Distribution
    design: Design
    forced_terms: tuple[Term, ...]
    free_terms: tuple[Term, ...]
    marginality: BoolArray

    @classmethod
    def from_model(cls, full_model: Regression, data: Dataset, force: Sequence[str]) -> Self:
        """Encode `full_model` on `data`, and force the terms in `force` and their margins.

        Raises:
            InputError: An entry of `force` is not one term of the formula, or the coding of a
                categorical term depends on the other terms.
        """
        encoder = Encoder(data, full_model.functions)
        outcome = full_model.read_outcome(encoder)
        design = _build_unpenalised_design(full_model.parsed_formula, encoder)
        terms = tuple(dict.fromkeys(design.terms))
        marginality = _compute_marginality(design, terms)
        is_forced = np.isin(range(len(terms)), [_find_term_index(text, terms) for text in force])
        is_intercept = np.array([not term for term in terms], bool)
        is_forced |= marginality[is_forced].any(axis=0) | is_intercept
        free_indices = np.flatnonzero(~is_forced)
        margin_counts = marginality[free_indices].sum(axis=1)
        free_indices = free_indices[np.argsort(margin_counts, kind="stable")]
        pool = cls(
            full_model,
            encoder,
            outcome.response,
            outcome.distribution,
            design,
            forced_terms=tuple(terms[index] for index in np.flatnonzero(is_forced)),
            free_terms=tuple(terms[index] for index in free_indices),
            marginality=marginality[np.ix_(free_indices, free_indices)],
        )
        pool._validate_categorical_terms()
        return pool

    def select_training_cases(self, split: Split) -> Self:
        """Return a pool of the same terms, whose encoding is learned from the training cases."""
        data = split.select_training_data(self.encoder.training_data)
        encoder = self.encoder.with_training_data(data)
        return replace(self, encoder=encoder, response=self.response.select_training_cases(split))

    @property
    def n_cases(self) -> int:
        return self.response.n_cases

    @property
    def is_least_squares(self) -> bool:
        has_random_effects = bool(self.full_model.parsed_formula.random_terms)
        is_plain = not (has_random_effects or self.smooth_terms)
        return self.distribution.supports_least_squares and is_plain

    @cached_property
    def smooth_terms(self) -> frozenset[Term]:
        terms = self.full_model.parsed_formula.terms
        return frozenset(term for term in terms if any(map(self.encoder.is_smooth, term)))

    @cached_property
    def auxiliary_bases(self) -> AuxiliaryBases:
        """The designs of the other formulas, which every subset keeps whole."""
        designs = self.full_model.build_auxiliary_designs(self.encoder)
        return AuxiliaryBases.from_designs(designs, self.encoder)

    @cached_property
    def outcome(self) -> Outcome:
        return self.full_model.read_outcome(self.encoder)

    @property
    def forced_names(self) -> tuple[str, ...]:
        """The names of the forced terms, without the intercept."""
        return tuple(format_term(term) for term in self.forced_terms if term)

    @property
    def free_names(self) -> tuple[str, ...]:
        return tuple(map(format_term, self.free_terms))

    def select_terms(self, term_mask: BoolArray) -> tuple[Term, ...]:
        """Return the forced terms and the free terms in `term_mask`, in the formula's order."""
        free_terms = (self.free_terms[index] for index in np.flatnonzero(term_mask))
        selected_terms = {*self.forced_terms, *free_terms}
        return tuple(
            term for term in self.full_model.parsed_formula.terms if term in selected_terms
        )

    def format_formula(self, term_mask: BoolArray) -> str:
        return str(replace(self.full_model.parsed_formula, terms=self.select_terms(term_mask)))

    def build_column_masks(self, term_masks: BoolArray) -> BoolArray:
        """Convert masks of shape (subset, free term) to masks over the columns of `matrix`."""
        return append_forced_column(term_masks)[:, self.term_indices]

    @cached_property
    def design_indices(self) -> IntArray:
        """The index in `design` of each column of `matrix`."""
        terms = (*self.forced_terms, *self.free_terms)
        index_by_term = {term: index for index, term in enumerate(terms)}
        return np.argsort([index_by_term[term] for term in self.design.terms], kind="stable")

    @cached_property
    def term_indices(self) -> IntArray:
        """The index of the free term of each column of `matrix`, or `FORCED_INDEX`."""
        index_by_term = {term: index for index, term in enumerate(self.free_terms)}
        terms = (self.design.terms[index] for index in self.design_indices)
        return np.array([index_by_term.get(term, FORCED_INDEX) for term in terms], dtype=int)

    @cached_property
    def term_widths(self) -> IntArray:
        """The number of columns of each free term."""
        return np.bincount(self.term_indices + 1, minlength=len(self.free_terms) + 1)[1:]

    @cached_property
    def matrix(self) -> FloatArray:
        """The design matrix, shape (column, row), with the forced columns first."""
        return self.encode_columns(self.design.columns, self.encoder.training_data)

    def encode_columns(self, columns: Sequence[DesignColumn], data: Dataset) -> FloatArray:
        """Evaluate `columns`, which are in the order of `design`, in the order of `matrix`."""
        return self.encoder.build_matrix([columns[index] for index in self.design_indices], data)

    @cached_property
    def category_codes(self) -> dict[str, IntArray]:
        return self.encoder.compute_category_codes(self.design)

    @cached_property
    def forced_rank(self) -> int:
        return len(Basis(self.matrix[self.term_indices == FORCED_INDEX]).kept_columns)

    @cached_property
    def coefficient_counts(self) -> list[int]:
        """The rank that each free term adds to its margins. Empty cells, for example, reduce it."""
        counts = []
        for term_index, margin_mask in enumerate(self.marginality):
            if self.term_widths[term_index] == 1:
                counts.append(1)
                continue
            margin_columns = self.matrix[np.append(margin_mask, True)[self.term_indices]]
            term_columns = self.matrix[self.term_indices == term_index]
            basis = Basis(np.vstack([margin_columns, term_columns]))
            counts.append(int(np.sum(basis.kept_columns >= len(margin_columns))))
        return counts

    @cached_property
    def has_additive_sizes(self) -> bool:
        """Whether no terms overlap, so that a subset's size sums its `coefficient_counts`."""
        rank = len(Basis(self.matrix).kept_columns)
        return rank == self.forced_rank + sum(self.coefficient_counts)

    def resolve_max_size(self, max_size: int | None) -> int:
        """Return the largest size up to `max_size` that leaves a residual degree of freedom."""
        row_limit = max(self.n_cases - self.forced_rank - 1, 0)
        feasible_size = min(int(self.term_widths.sum()), row_limit)
        return feasible_size if max_size is None else min(feasible_size, max_size)

    def count_subsets(self, max_size: int) -> list[int]:
        """Return the number of subsets of each size up to `max_size`, ignoring marginality."""
        counts = [1] + [0] * max_size
        for width in self.coefficient_counts:
            counts = [
                count + (counts[size - width] if size >= width else 0)
                for size, count in enumerate(counts)
            ]
        return counts

    @cached_property
    def scaled_triangle(self) -> tuple[FloatArray, FloatArray]:
        """The triangular factor of the weighted columns and outcome, and its column norms.

        The outcome is the last column. Each column of the factor is divided by its norm.
        """
        response = self.response
        weights = weight_rows(np.asarray(response.weights), response.frequencies)
        stacked = np.vstack([self.matrix, response.y - response.offset]) * np.sqrt(weights)
        triangle = np.linalg.qr(stacked.T, mode="r")
        norms = np.linalg.norm(triangle, axis=0)
        norms[norms == 0] = 1.0
        return triangle / norms, norms

    def check_exact_fit(self, relative_rss: float) -> None:
        """Raise `InputError` if the residual sum of squares, relative to the outcome's, is zero."""
        if relative_rss < _MIN_RELATIVE_RSS:
            outcome_name = self.full_model.parsed_formula.response.text
            raise InputError(
                f"Some of the terms reproduce {outcome_name} exactly, so the likelihood is "
                "unbounded.",
                hint="Check for a constant outcome, or a predictor computed from the outcome.",
            )

    def build_limit_error(self, max_size: int, limit_text: str) -> InputError:
        """Return the error for a search up to `max_size` that has too many subsets."""
        n_subsets = sum(self.count_subsets(max_size))
        qualifier = "up to " if self.marginality.any() else ""
        exponent = len(str(n_subsets)) - 1
        count_text = f"{n_subsets:,}" if exponent < 18 else f"about 10^{exponent}"
        return InputError(
            f"The {len(self.free_terms):,} free terms give {qualifier}{count_text} subsets, past "
            f"the limit of {limit_text}.",
            hint="Set max_size, force some terms in, or drop some.",
        )

    def _validate_categorical_terms(self) -> None:
        """Reject a term whose coding, by R's rules, changes when other terms are dropped."""
        categorical_terms = {
            term
            for term, column in zip(self.design.terms, self.design.raw_columns, strict=True)
            if any(factor.kind == "level" for factor in column)
        }
        n_free = len(self.free_terms)
        for index, term in enumerate(self.free_terms):
            if term in categorical_terms:
                self._validate_coding(term, self.marginality[index] | (np.arange(n_free) == index))
        for term in categorical_terms.intersection(self.forced_terms):
            self._validate_coding(term, np.zeros(n_free, dtype=bool))

    def _validate_coding(self, term: Term, minimal_mask: BoolArray) -> None:
        formula = replace(self.full_model.parsed_formula, terms=self.select_terms(minimal_mask))
        if _build_unpenalised_design(formula, self.encoder).terms.count(
            term
        ) != self.design.terms.count(term):
            raise InputError(
                f"The columns of {format_term(term)} depend on which other terms are present, so "
                "it cannot be searched as one term.",
                hint="Keep the intercept, and add the main effects of each interaction.",
            )


def _build_unpenalised_design(formula: Formula, encoder: Encoder) -> Design:
    design = encoder.build_design(formula, allows_smooths=True)
    smooths = SmoothDesign.from_design(design, encoder)
    return design if smooths is None else smooths.unpenalised_design


def append_forced_column(term_masks: BoolArray) -> BoolArray:
    """Append a true column to `term_masks`, shape (subset, free term), for `FORCED_INDEX`."""
    return np.column_stack([term_masks, np.ones(len(term_masks), dtype=bool)])


def _compute_marginality(design: Design, terms: Sequence[Term]) -> BoolArray:
    """Return whether term j is marginal to term i, as x is to x:z and to I(x^2)."""
    degrees_by_term: dict[Term, dict[str, int]] = {term: {} for term in terms}
    for term, column in zip(design.terms, design.raw_columns, strict=True):
        degrees = degrees_by_term[term]
        for source in {factor.source for factor in column}:
            degree = sum(
                factor.number if factor.kind in ("power", "orthogonal") else 1
                for factor in column
                if factor.source == source
            )
            degrees[source] = max(degrees.get(source, 0), degree)
    indices_by_source: dict[str, list[int]] = {}
    for index, term in enumerate(terms):
        for source in degrees_by_term[term]:
            indices_by_source.setdefault(source, []).append(index)
    marginality = np.zeros((len(terms), len(terms)), dtype=bool)
    for j, margin_degrees in enumerate(degrees_by_term.values()):
        for i in indices_by_source.get(next(iter(margin_degrees), ""), ()):
            degrees = degrees_by_term[terms[i]]
            marginality[i, j] = degrees != margin_degrees and all(
                degrees.get(source, 0) >= degree for source, degree in margin_degrees.items()
            )
    return marginality


def _find_term_index(text: str, terms: Sequence[Term]) -> int:
    """Return the index of the term that `text` names, with its variables in any order."""
    names = [format_term(term) for term in terms]
    if not isinstance(text, str):
        raise InputError(f"`force` lists terms as text, not as {type(text).__name__}.")
    if (quoted_text := f"`{text}`") in names:
        return names.index(quoted_text)
    parsed_terms = [term for term in parse_formula(f"`(outcome)` ~ {text}").terms if term]
    if len(parsed_terms) > 1:
        raise InputError(f"{text!r} is several terms.", hint="List the forced terms one by one.")
    for normalise in (str, normalise_name):
        keys = [sorted(normalise(variable.text) for variable in term) for term in terms]
        key = sorted(normalise(variable.text) for term in parsed_terms for variable in term)
        if key in keys:
            return keys.index(key)
    raise InputError(
        f"The forced term {text!r} is not in the formula.", hint=suggest_choice(text, names)
    )
