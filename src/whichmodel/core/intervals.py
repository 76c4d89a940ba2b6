"""Estimates with standard errors, and the Wald intervals that follow from them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.dependence import INDEPENDENT, Dependence

DEFAULT_LEVEL = 0.95
_DERIVATIVE_STEP = 1e-4
"""The step of the delta method's central difference, in standard errors."""
_MIN_RELATIVE_STEP = 1e-8

type ArrayFunction = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class ErrorModel:
    """What standard errors must allow for, beyond a fit's own likelihood.

    Attributes:
        dependence: Groups or times of the fit's units, which call for a sandwich estimator.
        is_robust: Whether to use a sandwich estimator for independent units too.
        c_hat: The overdispersion that multiplies a model-based variance.
    """

    dependence: Dependence = INDEPENDENT
    is_robust: bool = False
    c_hat: float = 1.0

    @property
    def needs_sandwich(self) -> bool:
        return self.is_robust or self.dependence.is_declared

    def __str__(self) -> str:
        """Complete the sentence "Standard errors are ..."."""
        allowances = {
            "clustered by group (CR2)": self.dependence.groups,
            "robust to serial correlation": self.dependence.timeline,
        }
        if phrases := [phrase for phrase, part in allowances.items() if part is not None]:
            return " and ".join(phrases)
        if self.is_robust:
            return "robust to a misspecified variance (HC2)"
        if self.c_hat > 1:
            return f"scaled for overdispersion (c-hat = {self.c_hat:.2f})"
        return "model-based"


@dataclass(frozen=True)
class IntervalScale:
    """A monotonic map to the scale on which an estimate is nearly normal, and its inverse."""

    to_link: ArrayFunction
    from_link: ArrayFunction


LOG_SCALE = IntervalScale(np.log, np.exp)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates of several quantities, whose intervals are symmetric on one scale.

    Attributes:
        values: The estimates, on the scale on which they are reported.
        se: Their standard errors on that scale; NaN where there is none.
        df: The degrees of freedom of Student's t; infinite for a normal interval.
        scale: The scale of the intervals, or None for that of `values`.
        labels: A label per value, or None to number them.
        linked: `values` and `se` on `scale`, if they are known more precisely than by conversion.
    """

    values: FloatArray
    se: FloatArray
    df: FloatArray | float = np.inf
    scale: IntervalScale | None = None
    labels: Sequence[Hashable] | pd.Index | None = None
    linked: tuple[FloatArray, FloatArray] | None = None

    @classmethod
    def from_link_scale(
        cls, values: FloatArray, se: FloatArray, df: FloatArray | float, scale: IntervalScale
    ) -> Estimates:
        """Convert `values` and `se`, which are on the link scale, by the delta method."""
        means, signed_se = apply_delta_method(scale.from_link, values, se)
        return cls(means, np.abs(signed_se), df, scale, linked=(values, se))

    @property
    def index(self) -> pd.Index:
        if isinstance(self.labels, pd.Index):
            return self.labels
        return pd.RangeIndex(len(self.values)) if self.labels is None else pd.Index(self.labels)

    def compute_limits(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper confidence limits at `level`."""
        quantiles = compute_t_quantiles(level, self.df)
        low, high = self.values - quantiles * self.se, self.values + quantiles * self.se
        if self.scale is None:
            return low, high
        linked, se = self.linked or apply_delta_method(self.scale.to_link, self.values, self.se)
        # An average over models may lie outside the domain of one model's link.
        is_valid = np.isfinite(linked) & np.isfinite(se)
        linked, se = np.where(is_valid, linked, np.nan), np.abs(se)
        slopes = apply_delta_method(self.scale.from_link, linked, se)[1]
        widths = np.where(slopes < 0, -1, 1) * quantiles * se
        with np.errstate(all="ignore"):
            lower, upper = (self.scale.from_link(linked + sign * widths) for sign in (-1, 1))
        # A limit on the wrong side has passed a pole of the inverse link, as of 1 / y at zero.
        margins = _DERIVATIVE_STEP * self.se + 1e-12 * np.abs(self.values)
        lower = np.where(lower > self.values + margins, -np.inf, lower)
        upper = np.where(upper < self.values - margins, np.inf, upper)
        return np.where(is_valid, lower, low), np.where(is_valid, upper, high)

    def to_frame(self, name: str, level: float) -> pd.DataFrame:
        """Return the columns `name`, `se`, `low` and `high`."""
        low, high = self.compute_limits(level)
        columns = {name: self.values, "se": self.se, "low": low, "high": high}
        return pd.DataFrame(columns, self.index)


def apply_delta_method(
    function: ArrayFunction, values: FloatArray, se: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `function(values)`, and `se` times the derivative of `function`."""
    with np.errstate(all="ignore"):
        # A step must survive rounding beside `values`, however small `se` is.
        steps = np.maximum(_DERIVATIVE_STEP * se, _MIN_RELATIVE_STEP * np.abs(values) + 1e-300)
        slopes = (function(values + steps) - function(values - steps)) / (2 * steps)
        return function(values), slopes * se


def compute_t_quantiles(level: float, df: FloatArray | float) -> FloatArray:
    """Return the half-width of a central interval at `level`, in standard errors.

    Raises:
        InputError: `level` is not strictly between 0 and 1.
    """
    from scipy.special import stdtrit

    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    distinct_df, indices = np.unique(df, return_inverse=True)
    quantiles: FloatArray = stdtrit(distinct_df, (1 + level) / 2)[indices]
    return quantiles


def format_level(level: float) -> str:
    return f"{100 * level:g}%"
