"""The checks that run when a comparison's verdict or diagnostics are first read."""

from collections.abc import Callable, Sequence
from functools import partial

from whichmodel.comparison.checks.component_count import check_component_count
from whichmodel.comparison.checks.factor_models import check_absolute_fit, check_surplus_factors
from whichmodel.comparison.checks.overdispersion import check_overdispersion
from whichmodel.comparison.checks.pairwise_tests import check_equivalence, check_leading_pair
from whichmodel.comparison.checks.quantile_residuals import check_quantile_residuals
from whichmodel.comparison.checks.random_effects import check_approximation_bias, check_grouping
from whichmodel.comparison.checks.sampling import check_sampling
from whichmodel.comparison.checks.searched_models import check_searched_models
from whichmodel.comparison.checks.serial_components import check_serial_components
from whichmodel.comparison.checks.series_residuals import check_series_residuals
from whichmodel.comparison.checks.undeclared_dependence import check_undeclared_dependence
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding

CHECKS: tuple[Callable[[ComparisonState], Finding | None], ...] = (
    check_component_count,
    check_serial_components,
    check_surplus_factors,
    check_absolute_fit,
    check_sampling,
    check_searched_models,
    check_grouping,
    check_approximation_bias,
    check_overdispersion,
    check_quantile_residuals,
    check_series_residuals,
    check_equivalence,
    check_leading_pair,
    check_undeclared_dependence,
)
"""In the order of the verdict. Each returns None if it has nothing to report."""


def run_checks(state: ComparisonState, leading_findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A recommendation in `leading_findings` selects the model whose absolute fit is checked."""
    fit_checks = (check_absolute_fit, check_quantile_residuals, check_series_residuals)
    bound_checks: dict[object, Callable[[ComparisonState], Finding | None]] = {
        check: partial(check, findings=leading_findings) for check in fit_checks
    }
    checks = (bound_checks.get(check, check) for check in CHECKS)
    return tuple(finding for check in checks if (finding := check(state)) is not None)
