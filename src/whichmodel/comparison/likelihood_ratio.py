"""The tests of a regular nested pair, corrected for small n and misspecification.

The chi-square distribution requires a correct larger model. The robust test does not: if the extra
parameters are zero, (2 gain / se)^2 is asymptotically at most chi-square on their number, for any
variance of the scores (by Cauchy-Schwarz against the sandwich Wald statistic), with equality
when that variance is proportional to the information.

The same statistics test a weaker hypothesis, that the smaller model predicts at least as well.
Omitting the extra parameters costs their noncentrality in expected deviance, and estimating them
costs their number. So that hypothesis bounds the noncentrality (Wallace 1972).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import expm1, inf
from typing import Literal

from whichmodel.comparison.row_differences import RowDifferences
from whichmodel.comparison.small_sample import compute_optimism_factor
from whichmodel.core.capabilities.nesting import Restriction
from whichmodel.core.capabilities.random_effects import compute_approximation_margin
from whichmodel.core.model import Fit

type NestedMethod = Literal["exact F", "corrected chi-square", "boundary mixture", "robust F"]

_HETEROSKEDASTICITY_CRITICAL_Z = 1.645


def compute_chi_square_tail(statistic: float, df: float, noncentrality: float = 0.0) -> float:
    from scipy.special import chdtrc, chndtr

    if not noncentrality:
        return float(chdtrc(df, statistic))
    return float(1 - chndtr(statistic, df, noncentrality))


def compute_f_tail(statistic: float, df: float, error_df: float, noncentrality: float = 0) -> float:
    """Return the upper tail of F(`df`, `error_df`) at `statistic` / `df`."""
    from scipy.special import fdtrc, ncfdtr

    if not noncentrality:
        return float(fdtrc(df, error_df, statistic / df))
    return float(1 - ncfdtr(df, error_df, noncentrality, statistic / df))


@dataclass(frozen=True, eq=False)
class LikelihoodRatioTest:
    small: Fit
    large: Fit
    restriction: Restriction
    rows: RowDifferences | None
    """None where only totals are known."""

    @property
    def statistic(self) -> float:
        """The likelihood ratio, less what approximations to the two likelihoods can explain."""
        margin = compute_approximation_margin(self.large, self.small)
        return max(2 * (self.large.loglik - self.small.loglik) - margin, 0.0)

    @property
    def df(self) -> int:
        return int(self.large.n_params - self.small.n_params)

    @property
    def p_chisq(self) -> float:
        return self._compute_chi_square_p(self.statistic)

    @property
    def p_f(self) -> float | None:
        """The exact F test, or None if the models have none."""
        return None if self.restriction.unequal_variance is None else self._compute_exact_p(0.0)

    def compute_scaled_test(self, rows: RowDifferences) -> tuple[float, float] | None:
        """Return Satorra and Bentler's (2001) scale and p-value; None if the scale is negative."""
        scale = self._compute_extra_trace(rows) / self.df
        return (scale, self._compute_chi_square_p(self.statistic / scale)) if scale > 0 else None

    def select_p_value(self, level: float) -> tuple[float, NestedMethod]:
        """Return the p-value that the extra parameters are zero, and the name of its test."""
        method: NestedMethod = "exact F"
        if (p_model := self.p_f) is None:
            p_model = self._compute_chi_square_p(self._corrected_statistic)
            method = "boundary mixture" if self.restriction.on_bound else "corrected chi-square"
        if (rows := self.rows) is None or self.restriction.extra_variance_count:
            return p_model, method
        statistic = self._compute_robust_statistic(rows)
        p_robust = self._compute_mixture_p(lambda df: compute_f_tail(statistic, df, rows.df))
        # The variance test has low power, so any positive z counts if the two tests disagree.
        max_z = 0 if p_model <= level < p_robust else _HETEROSKEDASTICITY_CRITICAL_Z
        if method == "exact F" and not rows.is_independent:
            return max(p_model, p_robust), "robust F"
        if p_robust <= p_model or self._is_f_test_valid(rows, max_z):
            return p_model, method
        return p_robust, "robust F"

    @property
    def tail_count(self) -> int:
        """2 under dependence, where the paired test also rejects a tied larger model at times."""
        return 1 if self.rows is None or self.rows.is_independent or self.rows.is_modelled else 2

    @cached_property
    def p_prediction(self) -> float:
        """The p-value that the smaller model predicts at least as well, from n rows."""
        return min(self.tail_count * self._compute_prediction_tail(), 1.0)

    def _compute_prediction_tail(self) -> float:
        rows = self.rows
        assert rows is not None
        # Both the estimation error and the collinearity of the extra terms grow by this factor.
        inflation = max(compute_optimism_factor(self.large) ** 2, self.restriction.group_inflation)
        if inflation == inf or not 0 < rows.se < inf:
            return 1.0
        noncentrality = self.df * inflation
        if self.restriction.unequal_variance is None:
            p_model = compute_chi_square_tail(self._corrected_statistic, self.df, noncentrality)
        else:
            p_model = self._compute_exact_p(noncentrality)
        if self.restriction.extra_variance_count or self._is_f_test_valid(rows, max_z=0):
            return p_model
        # The robust form has its own allowance for small n, in its degrees of freedom.
        cost = float(self.df)
        if self.df > 1 and rows.has_scores:
            # Estimating all the extra parameters costs their trace. The statistic measures that
            # cost in units of the variance along the estimate, which may be their smallest.
            cost = max(cost, self._compute_extra_trace(rows) * self.statistic / rows.se**2)
        statistic = self._compute_robust_statistic(rows)
        return max(p_model, compute_f_tail(statistic, self.df, self.error_df, cost))

    @property
    def effective_df(self) -> float:
        """The difference in Takeuchi's trace, if it is known and exceeds `df`."""
        if self.rows is None or not self.rows.has_scores:
            return self.df
        return max(self._compute_extra_trace(self.rows), self.df)

    @property
    def error_df(self) -> float:
        """The denominator degrees of freedom of the robust form of `p_prediction`.

        For independent rows they are Satterthwaite's, which count half the kurtosis of `rows.df`.
        """
        rows = self.rows
        assert rows is not None
        return 2 / (1 / rows.error_df + 1 / rows.df) if rows.is_independent else rows.df

    @property
    def asymptotic_statistic(self) -> float:
        """The statistic behind `p_prediction`, without its corrections for small n."""
        rows = self.rows
        assert rows is not None
        if self.restriction.extra_variance_count:
            return self.statistic * (1 if rows.is_modelled else rows.effective_n / rows.n)
        return min(self.statistic, (self.statistic / rows.se) ** 2) if rows.se else 0.0

    def _is_f_test_valid(self, rows: RowDifferences, max_z: float) -> bool:
        if rows.is_modelled and (z := self.restriction.unequal_group_variance) is not None:
            return z < max_z
        z = self.restriction.unequal_variance
        return z is not None and rows.is_independent and z < max_z

    def _compute_exact_p(self, noncentrality: float) -> float:
        n = self.large.n_obs
        residual_df = n - self.large.n_params + 1
        statistic = expm1(self.statistic / n) * residual_df
        return compute_f_tail(statistic, self.df, residual_df, noncentrality)

    def _compute_extra_trace(self, rows: RowDifferences) -> float:
        first, second = rows.effective_params
        return first - second if rows.fits[0] is self.large else second - first

    def _compute_bartlett_factor(self, n: float) -> float:
        """Return the factor for a normal regression, with the parameters split among outcomes."""
        if self.restriction.bartlett_factor is not None:
            return self.restriction.bartlett_factor
        mean_params = (self.small.n_params + self.large.n_params) / 2
        return max(1 - (1 + mean_params / self.restriction.n_outcomes) / n, 0.0)

    @property
    def _corrected_statistic(self) -> float:
        """The statistic that is referred to chi-square if the larger model is correct.

        Extra variance is what a variance component is meant to detect, so a test of one is guarded
        only against dependence, by the design effect. On its own it is conservative at small n.
        """
        statistic, n = self.statistic, self.large.n_obs
        if self.restriction.extra_variance_count and self.rows is not None:
            statistic = self.asymptotic_statistic
        if self.restriction.extra_variance_count < self.df:
            statistic *= self._compute_bartlett_factor(n)
        return statistic

    def _compute_robust_statistic(self, rows: RowDifferences) -> float:
        t = self.statistic / rows.se if rows.se else 0.0
        # The direction of the extra parameters was itself estimated, which costs one block.
        return self._compute_bartlett_factor(rows.effective_n) * t**2 / (1 + 1 / rows.error_df)

    def _compute_chi_square_p(self, statistic: float) -> float:
        return self._compute_mixture_p(lambda df: compute_chi_square_tail(statistic, df))

    def _compute_mixture_p(self, tail_for_df: Callable[[int], float]) -> float:
        """Self and Liang's (1987) even mixture is exact for one bound, else conservative."""
        if self.statistic < 1e-8:
            return 1.0
        if not self.restriction.on_bound:
            return tail_for_df(self.df)
        return (tail_for_df(self.df) + (tail_for_df(self.df - 1) if self.df > 1 else 0)) / 2
