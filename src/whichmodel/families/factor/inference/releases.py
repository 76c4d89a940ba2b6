"""Score tests of the measurement parameters that the groups share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.families.factor.inference.misfit import CellScores
from whichmodel.families.factor.specification.layout import INTERCEPT, LOADING, Layout
from whichmodel.formulas.lavaan_tokens import quote_name


@dataclass(frozen=True)
class ReleaseTest:
    """The score test of letting one shared parameter differ between the groups.

    Attributes:
        parameter: The parameter, as `group_partial` names it.
        constraint: Its entry of `group_equal`, such as "intercepts".
        indicator: The variable that it belongs to.
        statistic: The expected fall in the deviance.
        df: The number of parameters that the release adds.
        difference: The largest expected difference between two groups, standardised.
    """

    parameter: str
    constraint: str
    indicator: str
    statistic: float
    df: int
    difference: float


class HasGroupConstraints(ABC):
    """A fit to several groups that can say which of its equalities the data contradict."""

    @abstractmethod
    def compute_release_tests(self, constraints: tuple[str, ...]) -> list[ReleaseTest]:
        """Test each shared parameter of the kinds `constraints`, which `group_equal` names."""


def compute_release_tests(
    layout: Layout, constraints: tuple[str, ...], compute_scores: Callable[[Layout], CellScores]
) -> list[ReleaseTest]:
    """Test the shared cells of `layout`, given a function that differentiates for any cells."""
    shared = [item for item in _iterate_shared_cells(layout) if item[0] in constraints]
    if not shared:
        return []
    scores = compute_scores(layout.take_cells(np.concatenate([cells[1:] for _, cells in shared])))
    observed, latent = (tuple(map(quote_name, names)) for names in (layout.observed, layout.latent))
    quoted_layout = replace(layout, observed=observed, latent=latent)
    tests, n_later_groups = [], layout.n_groups - 1
    for index, (constraint, cells) in enumerate(shared):
        indices = index * n_later_groups + np.arange(n_later_groups)
        statistic, df, changes = scores.compute_test(indices)
        if df:
            name = quoted_layout.format_cell(cells[0])
            indicator = layout.names[layout.row[cells[0]]]
            difference = float(np.ptp(np.append(changes, 0.0)))
            tests.append(ReleaseTest(name, constraint, indicator, statistic, df, difference))
    return tests


def _iterate_shared_cells(layout: Layout) -> Iterator[tuple[str, IntArray]]:
    """Yield the kind and each group's cell of each equal loading, intercept or residual variance.

    A marker is equal too, unless the factor's other loadings are fixed, as in a growth model.
    """
    is_loading = layout.kind == LOADING
    factors_with_free_loadings = layout.col[is_loading & (layout.parameter >= 0)]
    markers = [cell for f, cell in layout.scaling_cells.items() if f in factors_with_free_loadings]
    for cells in np.transpose([block.cells for block in layout.blocks]):
        cell, parameters = cells[0], layout.parameter[cells]
        if np.ptp(parameters) or (parameters[0] < 0 and cell not in markers):
            continue
        if is_loading[cell]:
            yield "loadings", cells
        elif layout.row[cell] < layout.p and layout.kind[cell] == INTERCEPT:
            yield "intercepts", cells
        elif layout.row[cell] < layout.p and layout.is_variance[cell]:
            yield "residuals", cells
