"""`EFA` and `Saturated`: structures that treat all their columns symmetrically."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.base.validation import validate_integer
from whichmodel.core.model import GridIndex, Needs
from whichmodel.core.priors import DEFAULT_DRAWS, Prior
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor.candidate import FactorCandidate
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.estimation.estimate import FactorEstimate, Solution
from whichmodel.families.factor.estimation.profile import solve_exploratory
from whichmodel.families.factor.inference.diagnostics import check_singularity
from whichmodel.families.factor.inference.rotation import get_rotation
from whichmodel.families.factor.model import LikelihoodChoice
from whichmodel.families.factor.posterior.sampling import ExploratoryPosterior, SaturatedPosterior
from whichmodel.families.factor.specification.layout import (
    Layout,
    build_exploratory_layout,
    build_saturated_layout,
)
from whichmodel.families.factor.specification.structure import Structure
from whichmodel.reading.column_selection import choose_columns, list_named_columns

_MAX_SINGULARITY_CHECK_PARAMETERS = 1000


class _ColumnSetModel(FactorCandidate):
    """A model that is specified by a set of columns.

    Attributes:
        columns: The user's selection, or the resolved names after `resolve_columns`.
        column_diagnostic: The diagnostic that lists the columns, if they were chosen by default.
    """

    columns: str | Sequence[str] | None
    column_diagnostic: Diagnostic | None

    def __post_init__(self) -> None:
        self._validate_options()
        if self.columns is None or isinstance(self.columns, str):
            return
        if not isinstance(self.columns, Iterable):
            raise InputError(f"columns must be a list of names, not {self.columns!r}.")
        object.__setattr__(self, "columns", tuple(map(str, self.columns)))

    @property
    def variables(self) -> tuple[str, ...]:
        return self.columns if isinstance(self.columns, tuple) else list_named_columns(self.columns)

    @property
    def needs(self) -> Needs:
        return Needs(partial=self.variables)

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Self:
        columns, diagnostic = choose_columns(data, self.columns, "numeric", reserved)
        limits.check_size_limit(len(columns), limits.FACTOR_VARIABLES, "variables")
        diagnostic = diagnostic or self.column_diagnostic
        return replace(self, columns=columns, column_diagnostic=diagnostic)  # type: ignore[type-var]

    def collect_diagnostics(self, estimate: FactorEstimate) -> Iterable[Diagnostic]:
        return ()

    def collect_specification_diagnostics(self) -> Iterator[Diagnostic]:
        if self.column_diagnostic is not None:
            yield self.column_diagnostic


@dataclass(frozen=True)
class EFA(_ColumnSetModel):
    """Exploratory factor analysis by maximum likelihood. Rows with missing values are kept.

    Args:
        factors: The number of factors. 0 gives the independence model.
        columns: Names, or ranges such as "A1:O5". By default, every numeric column but IDs.
        mean: "free", or "zero" for data that are known to be centred.
        rotation: The rotation of the reported loadings: "oblimin", "geomin", "varimax" or "none".
        prior: Settings of the posterior's prior: the standard deviations "loadings" (1) and
            "means" (10), and the degrees of freedom "variances" (1).
        draws: The number of draws in each of the posterior's four chains.
        ordered: If true, the variables are ordered categories in a graded response model, and if
            false they are normal. By default they are ordered if all are ratings with four
            categories or fewer, or with enough skew to create spurious factors.
        link: "probit" or "logit", for ordered categories. "logit" implies `ordered=True`.
        column_diagnostic: A report of how the columns were selected. `resolve_columns` sets it.
        likelihood_choice: The outcome of `ordered`, which `compare` sets for all its models.

    Raises:
        InputError: `factors` is not a non-negative integer, or another option is invalid.
    """

    model_file_key: ClassVar[str | None] = "factors"
    posterior_type = ExploratoryPosterior

    factors: int
    columns: str | Sequence[str] | None = None
    mean: str = "free"
    rotation: str = "oblimin"
    prior: Prior | None = field(default=None, hash=False)
    draws: int = DEFAULT_DRAWS
    ordered: bool | None = None
    link: str = "probit"
    column_diagnostic: Diagnostic | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )
    likelihood_choice: LikelihoodChoice | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )

    def __post_init__(self) -> None:
        validate_integer(self.factors, "factors", minimum=0)
        get_rotation(self.rotation)
        super().__post_init__()

    @property
    def name(self) -> str:
        return ", ".join([format_count(self.factors, "factor"), *self._format_options()])

    @property
    def grid_index(self) -> GridIndex:
        grid = ("EFA", frozenset(self.variables), self.mean)
        is_largest = self.factors >= compute_max_factors(len(self.variables))
        return GridIndex(grid, self.factors, "factors", is_largest)

    def build_layout(self, n_groups: int) -> Layout:
        p = len(self.variables)
        if self.factors > p:
            max_factors = compute_max_factors(p)
            raise InputError(
                f"factors={self.factors} exceeds the column count ({p}).",
                hint=f"Set factors <= {max_factors}, the identifiable maximum for "
                f"{format_count(p, 'column')}.",
            )
        return build_exploratory_layout(self.variables, int(self.factors), self.mean == "free")

    def maximise_likelihood(
        self, structure: Structure, observations: Observations, seed: int, is_fold: bool = False
    ) -> Solution:
        return solve_exploratory(structure, observations, seed, is_fold)

    def collect_specification_diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().collect_specification_diagnostics()
        p = len(self.variables)
        if self.factors > (max_factors := compute_max_factors(p)):
            yield Diagnostic(
                "under_identified",
                f"{format_count(p, 'column')} can identify {format_count(max_factors, 'factor')} "
                "at most, so these loadings have no unique estimate. The parameter count is that "
                "of the saturated model.",
            )

    def collect_diagnostics(self, estimate: FactorEstimate) -> Iterable[Diagnostic]:
        is_identified = self.factors <= compute_max_factors(len(self.variables))
        if is_identified and estimate.layout.n_free <= _MAX_SINGULARITY_CHECK_PARAMETERS:
            yield from check_singularity(estimate)

    def count_parameters(self, layout: Layout, observations: Observations) -> int:
        """Use the closed form of the Jacobian's rank (Drton, Sturmfels and Sullivant 2007)."""
        if observations.coverage is not None:
            return super().count_parameters(layout, observations)
        n_rotations = int(self.factors * (self.factors - 1)) // 2
        return min(layout.n_free - n_rotations, observations.n_moments)


def compute_max_factors(p: int) -> int:
    """Return Ledermann's bound: the largest factor count that leaves `p` variables df >= 0."""
    return max(m for m in range(p + 1) if (p - m) ** 2 >= p + m)


@dataclass(frozen=True)
class Saturated(_ColumnSetModel):
    """The multivariate normal model with an unrestricted covariance matrix.

    Args:
        columns: Names, or ranges such as "A1:O5". By default, every numeric column but IDs.
        mean: "free", or "zero" for data that are known to be centred.
        prior: Settings of the posterior's prior: the standard deviation "means" (10), and the
            degrees of freedom "variances" (1).
        draws: The number of draws in each of the posterior's four chains.
        column_diagnostic: A report of how the columns were selected. `resolve_columns` sets it.

    Raises:
        InputError: An option is invalid.
    """

    model_file_key: ClassVar[str | None] = "saturated"
    posterior_type = SaturatedPosterior

    columns: str | Sequence[str] | None = None
    mean: str = "free"
    prior: Prior | None = field(default=None, hash=False)
    draws: int = DEFAULT_DRAWS
    column_diagnostic: Diagnostic | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )

    @property
    def name(self) -> str:
        return ", ".join(["saturated", *self._format_options()])

    def build_layout(self, n_groups: int) -> Layout:
        return build_saturated_layout(self.variables, self.mean == "free")

    def maximise_likelihood(
        self, structure: Structure, observations: Observations, seed: int, is_fold: bool = False
    ) -> Solution:
        (saturated,) = observations.saturated_estimates
        theta = saturated.to_parameters(structure.n_free)
        return Solution(theta, saturated.deviance / observations.n, saturated.converged)

    def count_parameters(self, layout: Layout, observations: Observations) -> int:
        return observations.n_moments
