"""Held-out densities that allow for the estimation of a continuous outcome's spread.

The maximum-likelihood spread of a large model is too small, so in small samples a plug-in density
favours the empty model. As in the Student-t predictive of least squares, the variance is therefore
multiplied by (1 + leverage) n / chi-square(n - rank), and the density is averaged over that
chi-square. For normal errors this is the exact predictive, up to the error of the quadrature.
"""

import numpy as np
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import sum_cases, weight_rows
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.estimate import Solution
from whichmodel.families.regression.indicators import Matrix, compute_gram_whitener
from whichmodel.families.regression.solver import RowCoordinates
from whichmodel.numerics.quadrature import build_gauss_hermite_rule

_NODE_COUNT = 12


def compute_predictive_log_density(
    distribution: Distribution,
    solution: Solution,
    train_q: Matrix,
    train_response: Response,
    rows: RowCoordinates,
    response: Response,
) -> FloatArray:
    """Return the log density of `response` at `rows`, given the training rows' `solution`.

    `distribution` must declare a `variance_slope`. Censored rows add no degrees of freedom.
    """
    assert distribution.variance_slope is not None
    rank, frequencies = len(solution.coefficients), train_response.frequencies
    q = rows.main[:rank]
    train_weights = weight_rows(np.full(len(train_response.y), train_response.weights), frequencies)
    whitened = compute_gram_whitener(train_q[:rank], train_weights) @ q
    leverages = response.weights * (whitened**2).sum(axis=0)
    case_count: float = train_response.n_cases
    if train_response.is_censored is not None:
        case_count -= sum_cases(1.0 * train_response.is_censored, frequencies)
    nodes, log_weights = build_gauss_hermite_rule(_NODE_COUNT)
    chi_squares = 2 * special.gammaincinv(max(case_count - rank, 1) / 2, special.ndtr(nodes))
    log_factors = np.log(max(case_count, 1) / chi_squares) + np.log1p(leverages)
    dispersion, *others = rows.compute_auxiliary(distribution, solution)
    eta = np.broadcast_to(solution.coefficients @ q + response.offset, log_factors.shape)
    log_densities = distribution.compute_log_density(
        eta, response, [dispersion + distribution.variance_slope * log_factors, *others]
    )
    return np.asarray(np.logaddexp.reduce(log_densities + log_weights[:, None], axis=0))
