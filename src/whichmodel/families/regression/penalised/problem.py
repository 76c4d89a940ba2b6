"""A regression some of whose coefficients are normal random variables.

Matrices have shape (column, row). A *component* is a grouping or a block: a set of levels whose
coefficient vectors are independent, with one covariance matrix LL'. The factors L of all
components form one block-diagonal matrix, with the groupings first.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.core.splits import Split
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response, ScalarOrArray

_MIN_DIVERGENT_RANGE = 8.0


def build_slices(sizes: list[int] | tuple[int, ...]) -> list[slice]:
    """Return consecutive slices from 0, with the lengths `sizes`."""
    return [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


@cache
def build_factor_mask(term_sizes: tuple[int, ...]) -> BoolArray:
    """Return the mask of the free entries of a factor: the lower triangle of each term."""
    terms = np.repeat(np.arange(len(term_sizes)), term_sizes)
    mask: BoolArray = np.tril(terms[:, None] == terms)
    mask.flags.writeable = False
    return mask


@dataclass(frozen=True, eq=False)
class Grouping:
    """All the random effects of one grouping factor.

    Attributes:
        levels: Each row's level, from 0.
        level_count: The number of levels, some of which may have no rows.
        design: The columns whose coefficients vary between levels, shape (effect, row).
        term_sizes: The number of effects in each term. Different terms are uncorrelated.
    """

    levels: IntArray
    level_count: int
    design: FloatArray
    term_sizes: tuple[int, ...]

    def take_rows(self, rows: IntArray) -> Grouping:
        return Grouping(self.levels[rows], self.level_count, self.design[:, rows], self.term_sizes)


@dataclass(frozen=True, eq=False)
class PenalisedProblem:
    """The data and the structure of a mixed or additive model.

    Attributes:
        distribution: The distribution of the outcome, given all coefficients.
        response: The outcome. A frequency repeats its row within the row's levels.
        fixed: The unpenalised columns. One that is aliased gets the coefficient 0.
        groupings: One entry for each distinct grouping factor.
        blocks: Dense sets of columns, each with independent coefficients of equal variance.
        auxiliary: The design of each further parameter of the distribution. If it is empty, each
            of those parameters is constant.
        restricted: Whether the coefficients of `fixed` are integrated out too (REML).
    """

    distribution: Distribution
    response: Response
    fixed: FloatArray
    groupings: tuple[Grouping, ...] = ()
    blocks: tuple[FloatArray, ...] = ()
    auxiliary: tuple[FloatArray, ...] = ()
    restricted: bool = False

    @property
    def row_count(self) -> int:
        return len(self.response.y)

    @cached_property
    def case_counts(self) -> FloatArray:
        frequencies = self.response.frequencies
        return np.ones(self.row_count) if frequencies is None else frequencies.astype(float)

    @cached_property
    def auxiliary_designs(self) -> tuple[FloatArray, ...]:
        """`auxiliary`, with its default of one intercept for each parameter filled in."""
        intercept = np.ones((1, self.row_count))
        return self.auxiliary or (intercept,) * (len(self.distribution.parameters) - 1)

    @cached_property
    def is_auxiliary_constant(self) -> list[bool]:
        """For each further parameter, whether its design is an intercept alone."""
        return [len(design) == 1 and bool((design == 1).all()) for design in self.auxiliary_designs]

    @cached_property
    def auxiliary_slices(self) -> list[slice]:
        return build_slices([len(design) for design in self.auxiliary_designs])

    @property
    def has_empty_level(self) -> bool:
        """Whether a level of a categorical outcome has no row, so that its thresholds diverge."""
        if not self.distribution.is_categorical:
            return False
        return len(np.unique(self.response.y)) <= len(self.distribution.parameters)

    def may_auxiliary_diverge(self, auxiliary: FloatArray) -> bool:
        """Return whether a predictor of `auxiliary` spans enough to need a test for separation."""
        predictors = self.predict_auxiliary(auxiliary)
        return any(np.ptp(values) > _MIN_DIVERGENT_RANGE for values in predictors)

    @property
    def is_linear(self) -> bool:
        """Whether the outcome is normal with one variance parameter, which can be profiled out."""
        return self.distribution.supports_least_squares and all(self.is_auxiliary_constant)

    @property
    def supports_quadrature(self) -> bool:
        """Whether the likelihood is a product of integrals over levels that have no closed form."""
        is_separable = len(self.groupings) == 1 and not self.blocks and not self.restricted
        return is_separable and not self.distribution.supports_least_squares

    @cached_property
    def term_sizes(self) -> tuple[int, ...]:
        sizes = [size for grouping in self.groupings for size in grouping.term_sizes]
        return (*sizes, *[1] * len(self.blocks))

    @cached_property
    def effect_slices(self) -> list[slice]:
        """Each component's rows and columns in the block-diagonal factor."""
        sizes = [len(grouping.design) for grouping in self.groupings]
        return build_slices(sizes + [1] * len(self.blocks))

    @property
    def factor_mask(self) -> BoolArray:
        return build_factor_mask(self.term_sizes)

    @property
    def parameter_count(self) -> int:
        auxiliary_count = sum(map(len, self.auxiliary_designs))
        return len(self.fixed) + auxiliary_count + int(self.factor_mask.sum())

    def split_parameters(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the fixed coefficients, the auxiliary ones, and the block-diagonal factor."""
        mask = self.factor_mask
        factor_start = len(parameters) - int(mask.sum())
        factor = np.zeros(mask.shape)
        factor[mask] = parameters[factor_start:]
        return parameters[: len(self.fixed)], parameters[len(self.fixed) : factor_start], factor

    def predict_auxiliary(self, coefficients: FloatArray) -> list[ScalarOrArray]:
        """Return each further parameter on its link scale, as a scalar if it is constant."""
        parts = zip(
            self.auxiliary_slices, self.auxiliary_designs, self.is_auxiliary_constant, strict=True
        )
        return [
            coefficients[part.start] if is_constant else coefficients[part] @ design
            for part, design, is_constant in parts
        ]

    def take_rows(self, rows: IntArray) -> PenalisedProblem:
        return PenalisedProblem(
            self.distribution,
            self.response.take_rows(rows),
            self.fixed[:, rows],
            tuple(grouping.take_rows(rows) for grouping in self.groupings),
            tuple(block[:, rows] for block in self.blocks),
            tuple(design[:, rows] for design in self.auxiliary),
            self.restricted,
        )

    def replace_columns(self, offset: FloatArray, *groupings: Grouping) -> PenalisedProblem:
        """Return the problem whose eta is `offset` plus the effects of `groupings` alone."""
        response = replace(self.response, offset=offset)
        return PenalisedProblem(
            self.distribution, response, self.fixed[:0], groupings, (), self.auxiliary
        )

    def select_training_cases(self, split: Split) -> PenalisedProblem:
        response = self.response.select_training_cases(split)
        return replace(self.take_rows(split.train), response=response)
