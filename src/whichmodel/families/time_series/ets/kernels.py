"""The compiled recursion of the exponential smoothing models of Hyndman and others (2008)."""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.numerics.compilation import compile_view_kernel

NONE, ADDITIVE, MULTIPLICATIVE = range(3)


@compile_view_kernel
def advance_states(
    kinds: IntArray,
    smoothing: FloatArray,
    states: FloatArray,
    y: FloatArray,
    shocks: FloatArray,
    first_step: int,
    means: FloatArray,
) -> None:
    """Advance each row of `states` in place, and write its one-step means to `means`.

    Args:
        kinds: The kinds of error, trend and season.
        smoothing: Each row's alpha, beta, gamma and phi.
        states: Each row's level, trend, and seasonal state for each step modulo the period.
        y: The observations. Where one is NaN, the row's error is its shock, which is relative to
            the mean if the error is multiplicative.
        shocks: Shape (row, step), or (1, step) if all rows share them.
        first_step: The index of `y[0]` in the series.
        means: Shape (row, step).
    """
    error_kind, trend_kind, season_kind, period = kinds[0], kinds[1], kinds[2], states.shape[1] - 2
    for step in range(len(y)):
        slot = 2 + (first_step + step) % period
        for row in range(len(states)):  # Rows are independent, so their latencies overlap.
            level, trend, season = states[row, 0], states[row, 1], states[row, slot]
            phi = smoothing[row, 3]
            if trend_kind == MULTIPLICATIVE:
                trend = trend**phi
                base = level * trend
            else:
                trend *= phi
                base = level + trend
            mean = base * season if season_kind == MULTIPLICATIVE else base + season
            error = y[step] - mean
            if np.isnan(y[step]):
                error = shocks[min(row, len(shocks) - 1), step]
                error *= mean if error_kind == MULTIPLICATIVE else 1.0
            seasonal_error = error
            if season_kind == MULTIPLICATIVE:
                error, seasonal_error = error / season, error / base
            trend_error = error / level if trend_kind == MULTIPLICATIVE else error
            states[row, 0] = base + smoothing[row, 0] * error
            states[row, 1] = trend + smoothing[row, 1] * trend_error
            states[row, slot] = season + smoothing[row, 2] * seasonal_error
            means[row, step] = mean
