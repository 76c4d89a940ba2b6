"""Measurement invariance: one factor model under growing constraints across groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Unpack

import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.comparison.compare import CompareOptions, compare
from whichmodel.comparison.fitting import prepare_data
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.model import Fit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.factor.confirmatory import CFA
from whichmodel.families.factor.specification.defaults import INVARIANCE_LEVELS, parse_specification
from whichmodel.folds.declaration import DependenceDeclaration
from whichmodel.formulas.lavaan_tokens import quote_name
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import Document
from whichmodel.search import invariance_presentation as presentation
from whichmodel.search.invariance_steps import InvarianceLadder

_DEFAULT_CRITERIA = "aic,bic"


class InvarianceComparison(Comparison):
    """The result of `compare_invariance`.

    `recommended` is the highest full level that holds. `fits` and `table` also hold any partial
    levels. Those were found by a search, and so take no part in `best`, `plausible` or `weights`.
    """

    def __init__(self, state: ComparisonState, ladder: InvarianceLadder) -> None:
        super().__init__(state)
        self._ladder = ladder
        self.add_finding(presentation.build_finding(ladder), first=True)

    @property
    def fits(self) -> Mapping[str, Fit]:
        """Each fit, by names such as "metric" and "partial scalar"."""
        return self._ladder.fits

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model, with the columns of `Comparison.table` and those of its step.

        `against` is the model that it is tested against. `chisq_diff` is the scaled difference, on
        `df_diff` degrees of freedom, with the p-value `p_diff`. `cfi_diff` and `rmsea_diff` are the
        changes in those indices. `outcome` is "holds", "fails", "skipped" after a failure,
        or "no test" for a step that adds no constraint.
        """
        return presentation.build_ladder_frame(self._ladder)

    @cached_property
    def releases(self) -> pd.DataFrame:
        """The constraints to release, indexed by level and by their names for `group_partial`.

        The columns are the scaled score statistic `chisq` at the time of release, its `df` and `p`,
        and the largest standardised `difference` between two groups.
        """
        return presentation.build_release_frame(self._ladder)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings about the data, the criteria and each model."""
        return (*super().diagnostics, *presentation.list_partial_diagnostics(self._ladder))

    @property
    def verdict(self) -> str:
        """The answer in sentences."""
        return presentation.format_verdict(self._ladder)

    @property
    def document(self) -> Document:
        return presentation.build_document(self._ladder, super().document)


def compare_invariance(
    model: str | CFA,
    data: DataSource,
    group: str,
    *,
    criteria: str | Iterable[str] | None = None,
    **options: Unpack[CompareOptions],
) -> InvarianceComparison:
    """Test configural, metric, scalar and strict invariance, each against the level before it.

    A step fails if its scaled chi-square difference is significant, and either CFI falls by more
    than 0.01 or one parameter differs significantly by 0.2 standardised units or more. Constraints
    are then released one at a time, until a partial level holds.

    Args:
        model: lavaan syntax, or a `CFA`, whose options such as `group_partial` apply at each level.
        data: A table or a path.
        group: The column that splits the rows into groups.
        criteria: Criteria to report instead of AIC and BIC. They do not decide a step.
        options: The other keywords of `compare`.

    Returns:
        The comparison, with the steps in `table` and the constraints to release in `releases`.

    Raises:
        InputError: `model` has no factor, sets `group_equal` or names another group, `data` is a
            covariance matrix, or `group` has fewer than two values.
    """
    grouped_model = _build_grouped_model(model, group)
    table = load_rows(data, "A test of invariance", grouped_model.needs.columns)
    missing, declaration = options.get("missing"), DependenceDeclaration()
    rows = prepare_data({"configural": grouped_model}, table, missing, declaration).data
    assert isinstance(rows, Dataset)
    if len(levels := rows.categories(group).levels) < 2:
        raise InputError(
            f"Invariance needs two groups or more, but {group!r} is {levels[0]!r} in every row."
        )
    binary_items = []
    if grouped_model.resolve_likelihood(rows).is_ordinal:
        items = grouped_model.variables
        binary_items = [name for name in items if len(rows.categories(name).levels) == 2]
    models = {
        level: _constrain_model(grouped_model, level, binary_items) for level in INVARIANCE_LEVELS
    }
    state = compare(models, table, criteria=criteria or _DEFAULT_CRITERIA, **options).state
    return InvarianceComparison(state, InvarianceLadder.from_state(state, group, binary_items))


def _build_grouped_model(model: object, group: object) -> CFA:
    if not isinstance(group, str):
        raise InputError(f"group must be the name of a column, not {type(group).__name__}.")
    if not isinstance(model, str | CFA):
        raise InputError(f"model must be lavaan syntax or a CFA, not {type(model).__name__}.")
    model = CFA(model) if isinstance(model, str) else model
    if model.group not in (None, group):
        raise InputError(f"The model has group={model.group!r}, but group is {group!r}.")
    if model.group_equal:
        raise InputError(
            "The model sets group_equal, but each level of invariance sets its own.",
            hint="Remove it. To exempt a parameter from every level, use group_partial.",
        )
    if not parse_specification(model.model).latent:
        raise InputError(
            "The model has no factor, so it has no measurement to test for invariance.",
            hint="Write one, such as f =~ x1 + x2 + x3.",
        )
    return replace(model, group=group)


def _constrain_model(model: CFA, level: str, binary_items: Sequence[str]) -> CFA:
    """Return `model` at `level`.

    Equal loadings carry the first group's scale, so a variance that sets a factor's scale is free
    in the other groups. Otherwise the metric step would also test equal factor variances.

    A binary item has no second threshold to fix its scale, and a free residual variance would
    absorb a difference in its loading or threshold. So it is equal from the metric level on.
    """
    if level == "configural":
        return model
    factors = map(quote_name, model.list_variance_scaled_factors())
    constraints, exemptions = [level], [f"{name} ~~ NA*{name}" for name in factors]
    if binary_items and level != "strict":
        other_items = (quote_name(name) for name in model.variables if name not in binary_items)
        constraints.append("residuals")
        exemptions += [f"{name} ~~ {name}" for name in other_items]
    return replace(
        model, group_equal=constraints, group_partial=[*model.group_partial, *exemptions]
    )
