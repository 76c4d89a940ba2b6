"""The check that the recommended model of a series leaves no autocorrelation, such as a season."""

from collections.abc import Sequence

import numpy as np

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.comparison.recommendation import list_featured_models
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.showing.findings import Finding

_MAX_LAG = 60
_MIN_CYCLES = 3
_MIN_SEASONAL_LAG = 4
_MIN_CORRELATION = 0.2
_SIGNIFICANCE_LEVEL = 0.01


def check_series_residuals(
    state: ComparisonState, findings: Sequence[Finding] = ()
) -> Finding | None:
    """Test each lag by a statistic that allows for changing variance, with Bonferroni's bound."""
    if not state.aligned.is_series:
        return None
    from scipy.special import ndtri

    name = list_featured_models(state, findings)[0]
    steps = next(fit.steps for fit in state.fits.values() if isinstance(fit, Sequential))
    lags = np.arange(1, min(_MAX_LAG, len(steps) // _MIN_CYCLES) + 1)
    if not isinstance(fit := state.fits[name], Predicts) or not len(lags):
        return None
    errors, residuals = np.zeros(steps[-1] + 1), fit.residuals
    errors[steps] = np.nan_to_num(residuals - np.nanmean(residuals))
    errors /= np.abs(errors).max() or 1.0  # Fourth powers overflow in extreme units.
    squares = errors**2
    sums = np.array([errors[lag:] @ errors[:-lag] for lag in lags])
    variances = np.array([squares[lag:] @ squares[:-lag] for lag in lags])
    is_flagged = sums**2 > ndtri(_SIGNIFICANCE_LEVEL / 2 / len(lags)) ** 2 * variances
    is_flagged &= np.abs(sums) > _MIN_CORRELATION * squares.sum()
    if not is_flagged.any():
        return None
    index = np.where(is_flagged, np.abs(sums), 0).argmax()
    lag, correlation = lags[index], sums[index] / squares.sum()
    remedy = "Try more AR or MA terms."
    if lag >= _MIN_SEASONAL_LAG and correlation > 0:
        remedy = f"If that is a season, try a seasonal model with period={lag} (--period {lag})."
    message = f"The residuals have an autocorrelation of {correlation:.2f} at lag {lag}. {remedy}"
    return Finding(
        "Residual autocorrelation",
        [f"The residuals of '{name}' are still correlated at lag {lag}, so it misses a pattern."],
        diagnostics=[Diagnostic("residual_autocorrelation", message, name)],
    )
