"""The relation between two models' sets of distributions, which determines the valid test."""

from math import hypot
from typing import Literal

from whichmodel.core.capabilities.common import Nests
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.model import Fit, RowFit

type Relation = Literal["equivalent", "nested", "overlapping", "non-nested", "unknown"]

LOGLIK_TOLERANCE = 2e-3
"""Two maxima that are closer than this may differ by the optimiser's tolerance alone."""
_SIMULATED_TOLERANCE = 0.1


def compute_loglik_tolerance(*fits: Fit) -> float:
    """Return the largest gap between the `loglik` of `fits` that could share one maximum.

    A simulated likelihood has its Monte Carlo error, and is also maximised less precisely.
    """
    error = hypot(*(fit.loglik_mcse for fit in fits))
    return _SIMULATED_TOLERANCE + 4 * error if error else LOGLIK_TOLERANCE


def classify_relation(small: Fit, large: Fit) -> Relation:
    """Classify two fits, where `large` has at least as many parameters as `small`.

    Models of equal dimension are nested if they differ only in bounds, such as those on variances.
    """
    if not isinstance(large, Nests) or not isinstance(small, Nests):
        return "unknown"
    containments = [large.contains(small)]
    if small.n_params == large.n_params or small.is_penalised:
        containments.append(small.contains(large))
    tolerance = compute_loglik_tolerance(small, large)
    if containments == [True, True] and abs(large.loglik - small.loglik) < tolerance:
        return "equivalent"
    if any(containments):
        return "nested"
    if None in containments:
        return "unknown"
    return "overlapping" if large.overlaps_with(small) else "non-nested"


def is_larger_model(fit: Fit, other: Fit) -> bool:
    """Order by parameter count, unless a penalised model contains the other despite its count."""
    if (fit.is_penalised or other.is_penalised) and isinstance(fit, Nests):
        contains_other = bool(fit.contains(other))
        if isinstance(other, Nests) and contains_other != bool(other.contains(fit)):
            return contains_other
    return fit.n_params > other.n_params


def are_equivalent(a: Fit, b: Fit) -> bool:
    """Cheap conditions are tested first, since among many models totals often agree by chance."""
    tolerance = compute_loglik_tolerance(a, b)
    if a.n_params != b.n_params or abs(a.loglik - b.loglik) >= tolerance:
        return False
    if isinstance(a, RowFit) and isinstance(b, RowFit):
        differences = a.pointwise - b.pointwise
        if weight_rows(differences, a.frequencies) @ differences > tolerance:
            return False
    return classify_relation(a, b) == "equivalent"
