"""The model of independent normal steps, which GARCH and hidden Markov models contain."""

from math import isclose, log, pi

from whichmodel.core.model import Fit
from whichmodel.families.time_series.fit import TimeSeriesFit

_LOGLIK_TOLERANCE = 1e-5


def is_white_noise(other: Fit, series_fit: TimeSeriesFit) -> bool:
    """Return whether `other` is one normal distribution for the steps that `series_fit` scores."""
    series, steps = series_fit.encoder.series, series_fit.steps
    if other.n_params != 2 or len(series.values) > 1:
        return False
    loglik = -len(steps) / 2 * (log(2 * pi * series.y[steps].var()) + 1)
    log_jacobian = (series_fit.pointwise - series_fit.estimate.log_densities[steps]).sum()
    return isclose(other.loglik, loglik + log_jacobian, abs_tol=_LOGLIK_TOLERANCE)
