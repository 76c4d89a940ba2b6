"""Functions of log gamma that keep their precision when a shape parameter tends to infinity."""

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray

_MIN_STIRLING_SIZE = 50.0  # The truncation error of the series is then below 1e-15.
_TRIGAMMA_SHIFT = 10


def compute_trigamma(x: FloatArray | float) -> FloatArray:
    """Return the second derivative of log gamma at `x` > 0, to 12 digits.

    SciPy's `zeta(2, x)` takes ten times as long.
    """
    shifted, total = np.array(x, dtype=float), np.zeros(np.shape(x))
    for _ in range(_TRIGAMMA_SHIFT):
        total += 1 / (shifted * shifted)
        shifted += 1
    inverse = 1 / shifted
    square = inverse * inverse
    series = 1 / 6 - (1 / 30 - (1 / 42 - (1 / 30 - 5 / 66 * square) * square) * square) * square
    values: FloatArray = total + inverse + square * (0.5 + inverse * series)
    return values


def compute_log_rising_coefficient(
    counts: FloatArray | float, size: FloatArray | float
) -> FloatArray:
    """Return log(gamma(size + counts) / (gamma(size) gamma(counts + 1) size^counts)).

    For a large `size`, Stirling's series keeps the rounding error constant. That of `betaln`
    reaches 1e-9, which frequency weights multiply by the number of cases.
    """

    def compute_remainder(x: FloatArray) -> FloatArray:
        inverse_square = (1 / x) ** 2
        return (1 / 12 - (1 / 360 - inverse_square / 1260) * inverse_square) / x

    positive = np.where(np.greater(counts, 0), counts, 1.0)
    values = -special.betaln(positive, size) - np.log(positive) - positive * np.log(size)
    if (is_large := np.greater_equal(size, _MIN_STIRLING_SIZE)).any():
        large_size = np.maximum(size, _MIN_STIRLING_SIZE)
        total = large_size + positive
        series = (total - 0.5) * np.log1p(positive / large_size) - positive
        series = series + compute_remainder(total) - compute_remainder(large_size)
        values = np.where(is_large, series - special.gammaln(positive + 1), values)
    return np.where(np.greater(counts, 0), values, 0.0)


def differentiate_log_rising_coefficient(
    counts: FloatArray | float, size: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """Return the first two derivatives of `compute_log_rising_coefficient` in log(`size`)."""

    def differentiate_remainder(x: FloatArray) -> tuple[FloatArray, FloatArray]:
        square = (1 / x) ** 2
        first = -(1 / 12 - (1 / 120 - square / 252) * square) * square
        return first, (1 / 6 - (1 / 30 - square / 42) * square) * square / x

    slope = size * (special.digamma(size + counts) - special.digamma(size))
    first = slope - counts
    second = slope + size * size * (compute_trigamma(size + counts) - compute_trigamma(size))
    if (is_large := np.greater_equal(size, _MIN_STIRLING_SIZE)).any():
        large_size = np.maximum(size, _MIN_STIRLING_SIZE)
        total = large_size + counts
        upper, lower = differentiate_remainder(total), differentiate_remainder(large_size)
        common = large_size * (np.log1p(counts / large_size) + upper[0] - lower[0])
        fraction = counts / total
        first = np.where(is_large, common - counts + fraction / 2, first)
        remainder = large_size * (large_size * (upper[1] - lower[1]) - fraction * (1 + 0.5 / total))
        second = np.where(is_large, common + remainder, second)
    return first, second
