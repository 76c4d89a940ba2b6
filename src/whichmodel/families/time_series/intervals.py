"""Standard errors of a time-series model's parameters, and the intervals of its forecasts."""

from itertools import groupby

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.intervals import (
    DEFAULT_LEVEL,
    LOG_SCALE,
    ErrorModel,
    Estimates,
    compute_t_quantiles,
)
from whichmodel.families.time_series.predictive import Predictive
from whichmodel.families.time_series.process import Estimate
from whichmodel.families.time_series.series import SeriesEncoder
from whichmodel.numerics.covariance import ParameterCovariance, UnitScores
from whichmodel.numerics.finite_differences import approximate_jacobian

_JACOBIAN_STEP = 1e-6
_MIN_INFORMATION = 1e-4
"""A bound can leave another coordinate without any effect."""


def estimate_parameter_blocks(
    estimate: Estimate, scores: FloatArray, information: FloatArray, is_robust: bool
) -> list[Estimates]:
    """Return the conventional parameters, with standard errors by the delta method.

    A coordinate at its bound is held fixed, and a parameter that mainly depends on it has no error.
    """
    process, parameters = estimate.process, estimate.parameters
    values, (lower, upper) = process.list_estimates(parameters), process.bounds
    point, is_free = parameters[: len(lower)], information.diagonal() > _MIN_INFORMATION
    is_free[: len(point)] &= (lower < point) & (point < upper)
    jacobian = approximate_jacobian(
        lambda x: np.array(list(process.list_estimates(x).values())), parameters, _JACOBIAN_STEP
    )
    covariance = ParameterCovariance(
        information[np.ix_(is_free, is_free)],
        ErrorModel(is_robust=is_robust),
        lambda: UnitScores(scores[:, is_free]),
    )
    errors = covariance.compute_errors(jacobian[:, is_free])[0]
    errors[np.abs(jacobian) @ np.where(is_free, 1, -1) <= 0] = np.nan
    table = pd.DataFrame({"value": values.values(), "se": errors}, list(values))
    blocks = []
    for is_positive, names in groupby(values, process.positive_estimates.__contains__):
        rows = table.loc[list(names)]
        scale = LOG_SCALE if is_positive else None
        blocks.append(
            Estimates(rows["value"].to_numpy(), rows["se"].to_numpy(), np.inf, scale, rows.index)
        )
    return blocks


def _compute_limits(predictive: Predictive, level: float) -> FloatArray:
    return np.array([predictive.compute_quantiles((1 + sign * level) / 2) for sign in (-1, 1)])


def estimate_forecasts(
    encoder: SeriesEncoder, predictive: Predictive, indices: IntArray | slice
) -> Estimates:
    """Return the forecasts at `indices`, with the normal errors that give their 95% intervals."""
    low, high = _compute_limits(predictive, DEFAULT_LEVEL)[:, indices]
    means = predictive.compute_means()[indices]
    errors = (high - low) / (2 * compute_t_quantiles(DEFAULT_LEVEL, np.inf))
    if (scale := encoder.interval_scale) is None:
        return Estimates(means, errors)
    return Estimates.from_link_scale(means, errors, np.inf, scale)


def tabulate_forecasts(
    encoder: SeriesEncoder, predictive: Predictive, level: float
) -> pd.DataFrame:
    """Return the columns `prediction`, `se`, `low` and `high`. The limits are exact quantiles."""
    table = estimate_forecasts(encoder, predictive, slice(None)).to_frame("prediction", level)
    # A decreasing transformation exchanges the limits.
    table["low"], table["high"] = np.sort(
        encoder.invert_values(_compute_limits(predictive, level)), 0
    )
    return table
