"""The paths and covariances of a model, independent of the data's units.

The notation is the reticular action model (McArdle and McDonald 1984): v = A v + e, with
cov(e) = S. Variables are indexed with the observed ones first, then the constant 1, then the
factors. An intercept is a path from the constant, so means need no separate algebra.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.families.factor.specification.labels import Definitions

LOADING, REGRESSION, INTERCEPT, COVARIANCE = range(4)


@dataclass(frozen=True, eq=False)
class Layout:
    """The cells of A and S that a model mentions. Each array has one entry per cell.

    Attributes:
        observed: The names of the observed variables.
        latent: The names of the factors.
        n_groups: The number of groups.
        group: The index of the cell's group.
        kind: `LOADING`, `REGRESSION`, `INTERCEPT` or `COVARIANCE`.
        row: The index of the variable at which a path ends.
        col: The index of the variable at which a path starts.
        parameter: The parameter index, which equal cells share; -1 for a fixed cell.
        value: A fixed cell's value in the data's units; 0 for a free cell.
        predictors: The observed variables that only predict others. They covary freely, in the
            baseline of CFI and TLI too.
        label_cells: The index of the first cell that has each written label.
        definitions: The defined parameters, which are functions of those cells.
    """

    observed: tuple[str, ...]
    latent: tuple[str, ...]
    n_groups: int
    group: IntArray
    kind: IntArray
    row: IntArray
    col: IntArray
    parameter: IntArray
    value: FloatArray
    predictors: tuple[str, ...] = ()
    label_cells: Mapping[str, int] = field(default_factory=dict)
    definitions: Definitions = field(default_factory=lambda: Definitions({}, ()))

    @property
    def p(self) -> int:
        """The number of observed variables, which is also the constant's index."""
        return len(self.observed)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.observed, "1", *self.latent)

    @property
    def factor_indices(self) -> range:
        return range(self.p + 1, len(self.names))

    @cached_property
    def first_cells(self) -> IntArray:
        """The index of each parameter's first cell."""
        parameters, cells = np.unique(self.parameter, return_index=True)
        return cells[parameters >= 0]

    @property
    def n_free(self) -> int:
        """The number of free parameters as written, identified or not."""
        return len(self.first_cells)

    @cached_property
    def is_variance(self) -> BoolArray:
        mask: BoolArray = (self.kind == COVARIANCE) & (self.row == self.col)
        return mask

    @cached_property
    def is_present(self) -> BoolArray:
        """Whether each cell is free, or is fixed at a value other than zero."""
        mask: BoolArray = (self.parameter >= 0) | (self.value != 0)
        return mask

    @cached_property
    def lower_bounds(self) -> FloatArray:
        """Per parameter: 0 for a variance, and -inf otherwise."""
        bounds = np.full(self.n_free, -np.inf)
        bounds[self.parameter[self.is_variance & (self.parameter >= 0)]] = 0
        return bounds

    @cached_property
    def has_means(self) -> bool:
        return bool((self.is_present & (self.kind == INTERCEPT)).any())

    @cached_property
    def has_free_means(self) -> bool:
        """Whether each observed variable has its own intercept in each group, and no factor has."""
        is_intercept = self.is_present & (self.kind == INTERCEPT)
        parameters = self.parameter[is_intercept]
        return bool(
            len(parameters) == self.p * self.n_groups
            and (self.row[is_intercept] < self.p).all()
            and (parameters >= 0).all()
            and (np.bincount(self.parameter + 1)[parameters + 1] == 1).all()
        )

    @cached_property
    def loading_cells(self) -> dict[int, IntArray]:
        """By factor index, the factor's loading cells in the first group.

        A factor follows the factors that measure it. Otherwise, more indicators come first.
        """
        is_loading = (self.kind == LOADING) & (self.group == 0) & self.is_present
        cells = {
            factor: np.flatnonzero(is_loading & (self.col == factor))
            for factor in self.factor_indices
        }
        latent_indicators = {
            factor: {row for row in self.row[cells[factor]].tolist() if row > self.p}
            for factor in cells
        }
        ordered: dict[int, IntArray] = {}

        def get_sort_key(factor: int) -> tuple[bool, int]:
            return bool(latent_indicators[factor] - ordered.keys()), -len(cells[factor])

        while len(ordered) < len(cells):
            next_factor = min((key for key in cells if key not in ordered), key=get_sort_key)
            ordered[next_factor] = cells[next_factor]
        return ordered

    @cached_property
    def scaling_cells(self) -> dict[int, int]:
        """By factor index, its first fixed loading or else its fixed variance, if it has either."""
        cell_by_factor = {}
        for factor, loadings in self.loading_cells.items():
            variances = np.flatnonzero(self.is_variance & (self.row == factor))
            fixed = [cell for cell in (*loadings.tolist(), *variances.tolist()) if self.value[cell]]
            if fixed:
                cell_by_factor[factor] = fixed[0]
        return cell_by_factor

    @cached_property
    def max_path_length(self) -> int | None:
        """The number of steps in the longest directed path; None if the paths have a cycle."""
        is_path = self.is_present & (self.kind != COVARIANCE)
        rows, cols = self.row[is_path], self.col[is_path]
        is_reachable = np.ones(len(self.names), dtype=bool)
        for length in range(len(self.names)):
            is_reachable = np.bincount(rows[is_reachable[cols]], minlength=len(is_reachable)) > 0
            if not is_reachable.any():
                return length
        return None

    @cached_property
    def blocks(self) -> tuple[GroupBlock, ...]:
        return tuple(GroupBlock(self, group) for group in range(self.n_groups))

    def compute_cell_units(self, row_units: FloatArray, col_units: FloatArray) -> FloatArray:
        """Return each cell's unit, given the units of the variables in its row and its column."""
        return np.where(self.kind == COVARIANCE, row_units * col_units, row_units / col_units)

    def get_basis_indices(self, cells: IntArray) -> tuple[IntArray, IntArray]:
        """Return the u and v of `GroupBlock` for each of `cells`."""
        return self.row[cells], self.col[cells] + len(self.names) * (self.kind[cells] != COVARIANCE)

    def take_cells(self, cells: IntArray) -> Layout:
        """Return the same variables with only `cells`, as fixed ones."""
        group, kind, row, col = (
            self.group[cells],
            self.kind[cells],
            self.row[cells],
            self.col[cells],
        )
        parameter, value = np.full(len(cells), -1), self.value[cells]
        return Layout(
            self.observed, self.latent, self.n_groups, group, kind, row, col, parameter, value
        )

    def compute_defined_values(self, cell_values: FloatArray) -> list[float]:
        """Return the value of each of `definitions`, given a value for each cell."""
        values = {label: float(cell_values[cell]) for label, cell in self.label_cells.items()}
        return self.definitions.compute_values(values)

    def repeat_for_groups(self, n_groups: int) -> Layout:
        """Copy a one-group layout to `n_groups` groups that share no parameter."""
        group = np.repeat(np.arange(n_groups), len(self.kind))
        kind, row, col, indices = np.tile((self.kind, self.row, self.col, self.parameter), n_groups)
        parameter = np.where(indices < 0, -1, indices + group * self.n_free)
        value = np.tile(self.value, n_groups)
        return Layout(self.observed, self.latent, n_groups, group, kind, row, col, parameter, value)

    def format_cell(self, cell: int | np.integer) -> str:
        """Return the cell's name in lavaan's syntax."""
        row, col = self.names[self.row[cell]], self.names[self.col[cell]]
        if self.kind[cell] == LOADING:
            return f"{col} =~ {row}"
        return f"{row} {'~~' if self.kind[cell] == COVARIANCE else '~'} {col}"


class GroupBlock:
    """One group's cells, indexed for the derivatives.

    The derivative of the moments with respect to a free cell is a multiple of uv' + vu', where u
    and v are columns of `ImpliedMoments.basis`.

    Attributes:
        cells: The indices of the group's cells.
        flat_indices: The position of each of `cells` in A and S, stacked and flattened.
        free_cells: The free cells among `cells`.
        u: The column index of u for each of `free_cells`.
        v: The column index of v for each of `free_cells`.
        parameters: The parameter index of each of `free_cells`.
        is_identity_map: Whether `free_cells` holds every parameter once, in order.
    """

    def __init__(self, layout: Layout, group: int) -> None:
        m = len(layout.names)
        self.cells = np.flatnonzero(layout.group == group)
        is_covariance = layout.kind == COVARIANCE
        self.flat_indices = ((is_covariance * m + layout.row) * m + layout.col)[self.cells]
        self.free_cells = self.cells[layout.parameter[self.cells] >= 0]
        self.u, self.v = layout.get_basis_indices(self.free_cells)
        self.parameters = layout.parameter[self.free_cells]
        self.is_identity_map = np.array_equal(self.parameters, np.arange(layout.n_free))


@lru_cache(maxsize=128)
def build_exploratory_layout(observed: tuple[str, ...], n_factors: int, free_means: bool) -> Layout:
    """Order the parameters as the loadings row by row, the unique variances, and any means."""
    p = len(observed)
    rows, factors = np.divmod(np.arange(p * n_factors), max(n_factors, 1))
    free_cells = [(LOADING, rows, factors + p + 1), (COVARIANCE, np.arange(p), np.arange(p))]
    latent = tuple(f"F{index + 1}" for index in range(n_factors))
    return _build_single_group_layout(observed, latent, free_cells, free_means)


def build_baseline_layout(
    observed: tuple[str, ...], predictors: tuple[str, ...], free_means: bool
) -> Layout:
    """Free the variances, the covariances of `predictors`, and any means, in that order."""
    diagonal, indices = np.arange(len(observed)), np.flatnonzero(np.isin(observed, predictors))
    rows, cols = indices[np.array(np.triu_indices(len(indices), 1))]
    free_cells = [(COVARIANCE, diagonal, diagonal), (COVARIANCE, rows, cols)]
    return _build_single_group_layout(observed, (), free_cells, free_means)


@lru_cache(maxsize=16)
def build_saturated_layout(observed: tuple[str, ...], free_means: bool) -> Layout:
    """Order the parameters as the covariances' upper triangle row by row, and any means."""
    rows, cols = np.triu_indices(len(observed))
    return _build_single_group_layout(observed, (), [(COVARIANCE, rows, cols)], free_means)


def _build_single_group_layout(
    observed: tuple[str, ...],
    latent: tuple[str, ...],
    free_cells: list[tuple[int, IntArray, IntArray]],
    free_means: bool,
) -> Layout:
    """Append any intercepts, and factor variances of 1, to the (kind, rows, cols) `free_cells`."""
    p = len(observed)
    factors = np.arange(len(latent)) + p + 1
    intercepts = [(INTERCEPT, np.arange(p), np.full(p, p))] if free_means else []
    parts = [*free_cells, *intercepts, (COVARIANCE, factors, factors)]
    kind = np.concatenate([np.full(len(rows), kind) for kind, rows, _ in parts])
    row, col = (np.concatenate([part[axis] for part in parts]) for axis in (1, 2))
    is_fixed = np.arange(len(kind)) >= len(kind) - len(latent)
    parameter = np.where(is_fixed, -1, np.arange(len(kind)))
    return Layout(observed, latent, 1, 0 * kind, kind, row, col, parameter, is_fixed * 1.0)
