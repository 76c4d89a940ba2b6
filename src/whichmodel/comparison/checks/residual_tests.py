"""Tests of quantile residuals, which are standard normal if the model is right.

A discrete or censored outcome gives an interval of residuals. The tests use the expected powers
within each interval, so that they do not depend on a randomisation, and are conservative there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import asinh, copysign, log, sqrt

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.capabilities.residuals import OutcomeProbabilities
from whichmodel.distributions.normal import compute_standard_normal_log_density

MAX_RESIDUAL = 5.0
"""Residuals are clipped here, so that one outlier in thousands of rows is not a misfit."""
MIN_CASES = 20
"""With fewer cases, the normal approximation of the kurtosis test fails."""
_MIN_INTERVAL_WIDTH = 1e-3

type Test = Callable[[float, float], float]
"""Maps a statistic and a sample size to a p-value."""


@dataclass(frozen=True)
class ResidualMoments:
    variance: float
    skewness: float
    excess_kurtosis: float

    @classmethod
    def from_raw_moments(cls, moments: FloatArray) -> ResidualMoments:
        """Convert the means of the first four powers."""
        m1, m2, m3, m4 = moments.tolist()
        variance = max(m2 - m1**2, 1e-12)
        third = m3 - 3 * m1 * m2 + 2 * m1**3
        fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        return cls(variance, third / variance**1.5, fourth / variance**2 - 3)


def convert_to_residuals(probabilities: FloatArray) -> FloatArray:
    residuals: FloatArray = special.ndtri(probabilities.clip(0, 1))
    return residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL)


def compute_expected_powers(probabilities: OutcomeProbabilities) -> FloatArray:
    """Return each row's expected residual to the powers 1 to 4, shape (power, row)."""
    lower, upper = map(convert_to_residuals, (probabilities.lower, probabilities.upper))
    powers: FloatArray = np.cumprod(np.tile((lower + upper) / 2, (4, 1)), axis=0)
    if (is_wide := upper - lower > _MIN_INTERVAL_WIDTH).any():
        ends = np.array([lower[is_wide], upper[is_wide]])
        mass = special.ndtr(ends[1]) - special.ndtr(ends[0])
        terms = np.exp(compute_standard_normal_log_density(ends)) / mass
        moments = [np.zeros(len(mass)), np.ones(len(mass))]
        for order in range(4):  # The recurrence of the truncated normal's moments.
            moments.append(order * moments[-2] + terms[0] - terms[1])
            terms = terms * ends
        powers[:, is_wide] = moments[2:]
    return powers


def compute_variance_p(variance: float, n: float) -> float:
    """Return the two-sided p-value of the chi-square test that the variance is 1."""
    upper_tail = float(special.chdtrc(n - 1, n * variance))
    return 2 * min(upper_tail, 1 - upper_tail)


def compute_zero_p(observed_share: float, expected_share: float, n: float) -> float:
    """Return the two-sided binomial p-value, which is conservative for unequal probabilities."""
    count = observed_share * n
    upper_tail = special.betainc(count, n - count + 1, expected_share) if count else 1.0
    lower_tail = special.betaincc(count + 1, n - count, expected_share) if count < n else 1.0
    return min(2 * float(min(upper_tail, lower_tail)), 1.0)


def compute_skewness_p(skewness: float, n: float) -> float:
    """Return the two-sided p-value of D'Agostino's (1970) test."""
    scaled = skewness * sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    kurtosis = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3)
    kurtosis /= (n - 2) * (n + 5) * (n + 7) * (n + 9)
    shape = sqrt(2 * (kurtosis - 1)) - 1
    z = asinh(scaled * sqrt((shape - 1) / 2)) / sqrt(log(shape) / 2)
    return float(2 * special.ndtr(-abs(z)))


def compute_kurtosis_p(excess_kurtosis: float, n: float) -> float:
    """Return the two-sided p-value of the test of Anscombe and Glynn (1983)."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    scaled = (excess_kurtosis + 6 / (n + 1)) / sqrt(variance)
    skewness = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    skewness *= sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skewness * (2 / skewness + sqrt(1 + 4 / skewness**2))
    ratio = (1 - 2 / df) / (1 + scaled * sqrt(2 / (df - 4)))
    z = (1 - 2 / (9 * df) - copysign(abs(ratio) ** (1 / 3), ratio)) / sqrt(2 / (9 * df))
    return float(2 * special.ndtr(-abs(z)))
