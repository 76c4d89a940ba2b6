"""Beta distributions with unknown bounds, for the columns of one light-tailed population."""

from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import FloatArray

_SHAPE_BOUNDS = (1.0, 50.0)
"""With both shapes at 1 or more the density is log-concave, so it cannot imitate two modes."""
_MAX_PADDING = 3.0
"""The largest distance from an extreme value to its bound, as a multiple of the range."""
_INITIAL_SHAPE, _INITIAL_PADDING = 2.5, 0.05


@dataclass(frozen=True, eq=False)
class BetaMargin:
    """A fitted beta distribution (Pearson's type I).

    Attributes:
        loglik: The log-likelihood of the column.
        normal_scores: The standard normal quantile of each value's cumulative probability.
    """

    loglik: float
    normal_scores: FloatArray

    @property
    def log_jacobian(self) -> float:
        """The summed log derivative of `normal_scores` with respect to the column."""
        return self.loglik + float((self.normal_scores**2 + np.log(2 * np.pi)).sum()) / 2


def fit_beta_margin(column: FloatArray, *, is_symmetric: bool) -> BetaMargin:
    """Fit both bounds and both shapes, which are equal if `is_symmetric`, by maximum likelihood."""
    from scipy.optimize import minimize
    from scipy.special import betainc, betaln, digamma, ndtri

    width, row_count = np.ptp(column), len(column)
    distances = np.array([column - column.min(), column.max() - column]) / width

    def compute_loss(log_params: FloatArray) -> tuple[float, FloatArray]:
        params = np.exp(log_params)
        paddings, shapes = params[:2], np.resize(params[2:], 2)
        padded, span = distances + paddings[:, None], 1 + paddings.sum()
        mean_logs = np.log(padded / span).mean(axis=1)
        loglik = (shapes - 1) @ mean_logs - betaln(*shapes) - np.log(span)
        padding_slopes = (shapes - 1) * (1 / padded).mean(axis=1) - (shapes.sum() - 1) / span
        shape_slopes = mean_logs - digamma(shapes) + digamma(shapes.sum())
        slopes = np.append(padding_slopes, shape_slopes.sum() if is_symmetric else shape_slopes)
        return -row_count * float(loglik), -row_count * slopes * params

    shape_count = 1 if is_symmetric else 2
    # The smallest padding is the expected one of a uniform sample.
    bounds = [(1 / (row_count - 1), _MAX_PADDING)] * 2 + [_SHAPE_BOUNDS] * shape_count
    start = np.log([_INITIAL_PADDING] * 2 + [_INITIAL_SHAPE] * shape_count)
    optimum = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=np.log(bounds))
    paddings, shapes = np.exp(optimum.x[:2]), np.resize(np.exp(optimum.x[2:]), 2)
    fractions = (distances + paddings[:, None]) / (1 + paddings.sum())
    lower_tails, upper_tails = betainc(shapes[:, None], shapes[::-1, None], fractions)
    scores = np.where(lower_tails < upper_tails, ndtri(lower_tails), -ndtri(upper_tails))
    return BetaMargin(-float(optimum.fun + row_count * np.log(width)), scores)
