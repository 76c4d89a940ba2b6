"""Simulation of new outcomes from the estimate of a regression."""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.frequencies import (
    CaseBlocks,
    Frequencies,
    list_case_rows,
    sample_with_replacement,
    weight_rows,
)
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import (
    Auxiliary,
    Response,
    ScalarOrArray,
    take_auxiliary_rows,
)
from whichmodel.families.regression.estimate import RegressionEstimate


def sample_outcomes(
    estimate: RegressionEstimate, n: int | None, rng: np.random.Generator
) -> tuple[IntArray, FloatArray, Frequencies]:
    """Draw outcomes for `n` resampled cases, or for the fitted ones if `n` is None.

    Returns:
        For each new row: the index of the fitted row, the outcome, and the number of cases.
    """
    response, distribution = estimate.response, estimate.distribution
    eta, auxiliary, counts = estimate.predictor, estimate.auxiliary, response.frequencies
    if counts is None:
        rows = np.arange(len(eta)) if n is None else rng.integers(len(eta), size=n)
        weights, auxiliary = response.take_rows(rows).weights, take_auxiliary_rows(auxiliary, rows)
        return rows, distribution.sample_response(eta[rows], weights, auxiliary, rng), None
    counts = counts if n is None else sample_with_replacement(counts, n, rng)
    blocks, y = sample_case_outcomes(distribution, eta, response.weights, auxiliary, counts, rng)
    return blocks.rows, y, blocks.frequencies


def sample_censoring_times(
    response: Response, rows: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Draw a censoring time for each of `rows`, given what was observed of it.

    A censored row keeps its own. For an event, it is drawn from the Kaplan-Meier estimate of the
    censoring times, given that it is not earlier than the event. It may be infinite.
    """
    assert response.is_censored is not None
    times, indices = response.distinct_values
    cases = weight_rows(np.ones(len(indices)), response.frequencies)
    censored_counts = np.bincount(indices, cases * response.is_censored)
    later_counts = response.n_cases - np.bincount(indices, cases).cumsum()
    at_risk = np.maximum(later_counts + censored_counts, 1)  # A tied event precedes the censoring.
    survival = np.cumprod(1 - censored_counts / at_risk)
    levels = np.append(1.0, survival)[indices[rows]] * (1 - rng.random(len(rows)))
    drawn = np.append(times, np.inf)[np.searchsorted(-survival, -levels, side="right")]
    return np.where(response.is_censored[rows], response.y[rows], drawn)


def sample_case_outcomes(
    distribution: Distribution,
    eta: FloatArray,
    weights: ScalarOrArray,
    auxiliary: Auxiliary,
    counts: IntArray,
    rng: np.random.Generator,
) -> tuple[CaseBlocks, FloatArray]:
    """Draw `counts[row]` outcomes for each row, and return blocks of equal ones with their value.

    The cases in an interval of counts are divided between its halves by one binomial draw, until
    every interval holds one value. Continuous outcomes all differ, so each is its own block.
    """
    weights = np.broadcast_to(weights, eta.shape)
    is_count = distribution.measure == "mass"
    if (
        not is_count
        or distribution.compute_cdf(np.zeros(len(eta)), eta, weights, auxiliary) is None
    ):
        rows = list_case_rows(counts, "a simulation")
        y = distribution.sample_response(
            eta[rows], weights[rows], take_auxiliary_rows(auxiliary, rows), rng
        )
        return CaseBlocks(rows, np.ones_like(rows)), y
    rows = np.flatnonzero(counts)
    counts = counts[rows]
    # Each column is an interval (lower, upper], with the distribution function at its two ends.
    intervals = np.tile([[-1.0], [np.inf], [0.0], [1.0]], len(rows))
    while (intervals[1] - intervals[0] > 1).any():
        lower, upper, lower_cdf, upper_cdf = intervals
        middle = np.where(upper < np.inf, np.ceil((lower + upper) / 2), 4 * lower + 5)
        middle_cdf = distribution.compute_cdf(
            middle, eta[rows], weights[rows], take_auxiliary_rows(auxiliary, rows)
        )
        assert middle_cdf is not None
        share = np.ones(len(rows))
        is_divisible = (middle < upper) & (lower_cdf < upper_cdf)
        np.divide(middle_cdf - lower_cdf, upper_cdf - lower_cdf, out=share, where=is_divisible)
        lower_counts = rng.binomial(counts, share.clip(0, 1))
        counts = np.concatenate([lower_counts, counts - lower_counts])
        halves = [lower, middle, lower_cdf, middle_cdf], [middle, upper, middle_cdf, upper_cdf]
        intervals, rows = np.hstack(halves)[:, counts > 0], np.tile(rows, 2)[counts > 0]
        counts = counts[counts > 0]
    return CaseBlocks(rows, counts), intervals[1]
