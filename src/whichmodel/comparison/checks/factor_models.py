"""Checks on factor models: the winner's absolute fit, and surplus factors among its rivals."""

from collections.abc import Mapping, Sequence

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.fit_indices import HasFitIndices
from whichmodel.core.capabilities.nesting import Singular
from whichmodel.core.model import Fit
from whichmodel.core.showing.findings import Finding
from whichmodel.criteria.information import AIC, BIC
from whichmodel.criteria.latent_variable import SingularBIC

# The lenient conventional cut-offs, so that only a model that a referee would question is named.
_MIN_CFI, _MAX_RMSEA = 0.9, 0.08


def check_absolute_fit(state: ComparisonState, findings: Sequence[Finding] = ()) -> Finding | None:
    """Report if the recommended model fits poorly, although no candidate is preferable.

    A recommendation in `findings` overrides that of the criteria.
    """
    if state.dependence.is_declared:
        return None
    sentences = [
        f"'{name}' does not fit well in itself: {format_list(failures)}."
        for name in list_featured_models(state, findings)
        if (failures := list_significant_failures(state.fits[name]))
    ]
    return Finding("Absolute fit", sentences) if sentences else None


def list_significant_failures(fit: Fit) -> list[str]:
    """Return nothing for a misfit that any estimator's chi-square attributes to chance."""
    if not isinstance(fit, HasFitIndices) or not (failures := _list_failed_cutoffs(fit.statistics)):
        return []
    p_values = (indices["pvalue"] for indices in fit.compute_indices_by_estimator().values())
    return failures if all(p < SIGNIFICANCE_LEVEL for p in p_values) else []


def _list_failed_cutoffs(indices: Mapping[str, float]) -> list[str]:
    """Return a clause for each of `indices` that fails its conventional cut-off."""
    failures = []
    if (cfi := indices.get("cfi", 1)) < _MIN_CFI:
        failures.append(f"CFI is {cfi:.3f} (the conventional cut-off is {_MIN_CFI:.2f} or more)")
    if (rmsea := indices.get("rmsea", 0)) > _MAX_RMSEA:
        failures.append(f"RMSEA is {rmsea:.3f} (the conventional cut-off is {_MAX_RMSEA} or less)")
    return failures


def check_surplus_factors(state: ComparisonState) -> Finding | None:
    """Warn if some candidates have more factors than the most reliable criterion selects."""
    names = (criterion.name for criterion in (SingularBIC, BIC, AIC))
    ranking = next((state.rankings[name] for name in names if name in state.rankings), None)
    if ranking is None or not ranking.eligible:
        return None
    best = state.fits[ranking.best]
    if not any(
        isinstance(fit, Singular)
        and fit.get_learning_coefficient(best)
        and fit.n_params > best.n_params
        for fit in state.fits.values()
    ):
        return None
    has_sbic = isinstance(ranking.criterion, SingularBIC)
    remedy = "sBIC and CV do not rest on it" if has_sbic else "Add sBIC or CV"
    message = (
        "With more factors than the data hold, a model is singular, and the regular theory behind "
        f"AIC, BIC and chi-square fails: AIC then tends to take too many. {remedy}."
    )
    return Finding("Surplus factors", diagnostics=[Diagnostic("surplus_factors", message)])
