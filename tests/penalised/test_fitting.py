"""Maxima of marginal likelihoods, against closed forms, dense algebra and refits."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from penalised_problems import (
    STRUCTURES,
    compute_dense_laplace,
    compute_normal_covariance,
    compute_normal_loglik,
    simulate_problem,
)
from scipy import optimize

from whichmodel.base.errors import FitError, InputError
from whichmodel.core.frequencies import CaseBlocks
from whichmodel.core.splits import Split
from whichmodel.distributions.registry import create_distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.penalised.fitting import fit_folds, fit_penalised, fit_subsets
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.penalised.problem import Grouping, PenalisedProblem
from whichmodel.numerics.finite_differences import approximate_jacobian


def build_one_way_problem(y, family="gaussian"):
    """Return a random-intercept problem for `y`, which has shape (level, replicate)."""
    ones, levels = np.ones((1, y.size)), np.repeat(np.arange(len(y)), y.shape[1])
    grouping = Grouping(levels, len(y), ones, (1,))
    return PenalisedProblem(create_distribution(family), Response(y.ravel()), ones, (grouping,))


def assert_same_estimate(actual, expected):
    assert actual.converged
    assert_allclose(actual.loglik, expected.loglik, atol=5e-4)
    assert_allclose(actual.parameters, expected.parameters, atol=2e-3)
    assert_allclose(actual.covariance, expected.covariance, atol=1e-4)


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("deviation", [2.0, 30.0, 1e4])
def test_balanced_layout_matches_the_closed_form(deviation, restricted):
    rng = np.random.default_rng(1)
    y = 1e5 + rng.normal(0, deviation, (15, 1)) + rng.normal(size=(15, 6))

    estimate = fit_penalised(replace(build_one_way_problem(y), restricted=restricted))

    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=int(restricted)) - within / 6
    assert estimate.converged
    assert_allclose(
        [np.exp(2 * estimate.auxiliary[0]), estimate.factor[0, 0] ** 2],
        [within, between],
        rtol=1e-3,
    )


@pytest.mark.usefixtures("coupling_storage")
@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_normal_estimate_is_stationary_for_the_dense_likelihood(structure, restricted):
    problem = simulate_problem(structure, restricted=restricted)

    estimate = fit_penalised(problem)

    point = evaluate_marginal(problem, estimate.parameters)
    covariance = compute_normal_covariance(problem, estimate.parameters)
    expected = np.linalg.inv(problem.fixed @ np.linalg.solve(covariance, problem.fixed.T))
    assert estimate.converged
    assert_allclose(estimate.loglik, compute_normal_loglik(problem, estimate.parameters))
    assert_allclose(point.gradient, 0, atol=2e-2)
    assert_allclose(estimate.covariance[:3, :3], expected)
    for actual_modes, expected_modes in zip(estimate.modes, point.modes, strict=True):
        assert_allclose(actual_modes, expected_modes, atol=1e-6)


@pytest.mark.parametrize(
    ("structure", "family", "restricted"),
    [
        ("crossed", "binomial", False),
        ("everything", "negbin", False),
        ("everything", "poisson", True),
        ("blocks", "poisson+zeros", True),
        ("blocks", "student_t", True),
    ],
)
def test_laplace_estimate_is_stationary(structure, family, restricted):
    problem = simulate_problem(structure, family, restricted=restricted)

    estimate = fit_penalised(problem)

    assert estimate.converged
    assert_allclose(estimate.loglik, compute_dense_laplace(problem, estimate.parameters), atol=1e-6)
    assert_allclose(evaluate_marginal(problem, estimate.parameters).gradient, 0, atol=2e-2)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_equal_level_means_give_a_variance_of_exactly_zero(family):
    estimate = fit_penalised(build_one_way_problem(np.tile([1.0, 2, 6], (8, 1)), family))

    assert estimate.is_singular
    assert estimate.factor[0, 0] == 0
    assert not estimate.modes[0].any()


@pytest.mark.parametrize("seed", range(6))
def test_rank_one_effects_reach_the_optimum_of_a_general_search(seed):
    problem = simulate_problem("slopes", seed=seed, row_count=40)
    (grouping,), rng = problem.groupings, np.random.default_rng(seed)
    y = rng.normal(size=10)[grouping.levels] * grouping.design[seed % 2] + rng.normal(size=40)
    problem = replace(problem, response=Response(y), fixed=problem.fixed[:1])

    estimate = fit_penalised(problem)

    search = optimize.minimize(lambda x: -compute_normal_loglik(problem, x), [0, 0, 1, 0, 1])
    assert estimate.loglik > -search.fun - 1e-6
    assert estimate.is_singular == (abs(search.x[2] * search.x[4]) < 1e-3)


def test_underdispersed_counts_reach_the_poisson_limit():
    y = np.arange(2.0, 12)[:, None] + np.array([0, 1, 0, 1])

    poisson, negbin = (fit_penalised(build_one_way_problem(y, f)) for f in ("poisson", "negbin"))

    assert negbin.converged
    assert negbin.auxiliary[0] == create_distribution("negbin").parameters[1].limit.predictor
    assert_allclose(negbin.loglik, poisson.loglik, atol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_estimate_ignores_units_and_origins(family):
    problem = simulate_problem("slopes", family)
    (grouping,), change = problem.groupings, np.array([[1, 0, 0], [2e7, 1e4, 0], [0, 0, 1e-5]])
    moved_grouping = replace(grouping, design=change[:2, :2] @ grouping.design)
    moved = replace(problem, fixed=change @ problem.fixed, groupings=(moved_grouping,))

    expected, actual = fit_penalised(problem), fit_penalised(moved)

    assert_allclose(actual.loglik, expected.loglik, atol=1e-6)
    assert_allclose(actual.coefficients @ change, expected.coefficients, atol=1e-5)
    assert_allclose(actual.modes[0] @ change[:2, :2], expected.modes[0], atol=1e-5)


@pytest.mark.parametrize(
    ("structure", "family"),
    [("crossed", "gaussian"), ("slopes", "negbin"), ("everything", "poisson")],
)
def test_frequencies_equal_repeated_rows(structure, family):
    problem, frequencies = simulate_problem(structure, family), 1 + np.arange(120) % 3
    weighted = replace(problem, response=replace(problem.response, frequencies=frequencies))
    withheld = CaseBlocks(np.arange(30), np.ones(30, dtype=int))
    split = Split.from_cases(withheld.rows, withheld, frequencies)

    estimate = fit_penalised(weighted)
    (fold,) = fit_folds(weighted, [split], estimate)

    for actual, counts in (
        (estimate, frequencies),
        (fold, frequencies - withheld.count_by_row(120)),
    ):
        assert_same_estimate(
            actual, fit_penalised(problem.take_rows(np.arange(120).repeat(counts)))
        )


@pytest.mark.usefixtures("coupling_storage")
@pytest.mark.parametrize(
    ("structure", "family", "restricted"),
    [
        ("everything", "gaussian", False),
        ("everything", "gaussian", True),
        ("crossed", "poisson", False),
    ],
)
def test_folds_and_subsets_equal_separate_fits(structure, family, restricted):
    problem = simulate_problem(structure, family, restricted=restricted)
    tests = [np.arange(20), np.flatnonzero(problem.groupings[0].levels == 0)]
    splits = [Split(rows, rows, 120) for rows in tests]
    masks = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]], dtype=bool)

    folds, subsets = fit_folds(problem, splits, fit_penalised(problem)), fit_subsets(problem, masks)

    for fold, split in zip(folds, splits, strict=True):
        assert_same_estimate(fold, fit_penalised(problem.take_rows(split.train)))
    for subset, mask in zip(subsets, masks, strict=True):
        assert_same_estimate(subset, fit_penalised(replace(problem, fixed=problem.fixed[mask])))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_fold_without_a_column_equals_the_smaller_model(family):
    problem, rows = simulate_problem("intercept", family), np.arange(5)
    extended = replace(problem, fixed=np.vstack([problem.fixed, np.arange(120) < 5]))
    split = Split(rows, rows, 120)

    (fold,) = fit_folds(extended, [split], fit_penalised(extended))

    expected = fit_penalised(problem.take_rows(split.train))
    assert_allclose(fold.loglik, expected.loglik, atol=5e-4)
    assert_allclose(fold.coefficients[:3], expected.coefficients, atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_smoothing_derivatives_match_differences(family):
    problem = simulate_problem("blocks", family, restricted=True)
    estimate = fit_penalised(problem)

    def evaluate_shift(shift):
        """Add `shift` to the log smoothing parameters, and then to the log residual scale."""
        parameters = estimate.parameters
        parameters[-2:] *= np.exp(shift[2:].sum() - shift[:2] / 2)
        parameters[3:-2] += shift[2:]
        return evaluate_marginal(problem, parameters)

    def compute_gradient(shift):
        return approximate_jacobian(lambda x: np.array([evaluate_shift(x).loglik]), shift, 1e-2)[0]

    def compute_coefficients(shift):
        mode = evaluate_shift(shift).mode
        return np.roll(mode.integrand.scale_variables(mode.variables), 3)

    origin = np.zeros(2 + len(estimate.auxiliary))
    hessian = -approximate_jacobian(compute_gradient, origin, 1e-2)
    expected = np.linalg.inv(np.linalg.inv(hessian)[:2, :2])
    assert_allclose(estimate.smoothing_hessian, expected, atol=2e-3)
    expected = approximate_jacobian(compute_coefficients, origin, 1e-3)[:, :2]
    assert_allclose(estimate.compute_smoothing_derivatives(), expected, atol=1e-5)


def test_large_counts_give_the_variance_of_the_log_means():
    rng = np.random.default_rng(0)
    y = rng.poisson(1e7 * np.exp(rng.normal(size=(20, 1))), (20, 6)).astype(float)

    estimate = fit_penalised(build_one_way_problem(y, "poisson"))

    assert estimate.converged
    assert not estimate.separated
    assert_allclose(estimate.factor[0, 0], np.log(y.mean(axis=1)).std(), rtol=1e-4)


def test_column_of_zero_counts_is_separated():
    problem = simulate_problem("intercept", "poisson")
    is_zero = problem.groupings[0].levels < 2
    response = replace(problem.response, y=problem.response.y * ~is_zero)
    fixed = np.vstack([problem.fixed, is_zero])

    estimate = fit_penalised(replace(problem, response=response, fixed=fixed))

    remainder = fit_penalised(problem.take_rows(np.flatnonzero(~is_zero)))
    assert estimate.separated
    assert_allclose(estimate.loglik, remainder.loglik, atol=5e-4)


def test_too_many_crossed_effects_raise():
    problem = build_one_way_problem(np.random.default_rng(0).normal(size=(5001, 2)))
    crossed = replace(problem.groupings[0], levels=np.arange(10_002) % 5001)

    with pytest.raises(InputError, match="5,001 random effects outside the largest"):
        fit_penalised(replace(problem, groupings=(crossed, *problem.groupings)))


@pytest.mark.parametrize("level_values", [[2.0] * 4, [1.0, 2, 4, 8]])
def test_exact_fit_raises(level_values):
    with pytest.raises(FitError, match="exactly"):
        fit_penalised(build_one_way_problem(np.outer(level_values, np.ones(3))))


def test_memory_is_linear_in_the_levels_of_the_largest_factor():
    def measure_peak_bytes(level_count):
        rng = np.random.default_rng(0)
        problem = build_one_way_problem(
            rng.normal(size=(level_count, 3)) + rng.normal(size=(level_count, 1))
        )
        crossed = Grouping(rng.integers(100, size=3 * level_count), 100, problem.fixed, (1,))
        tracemalloc.start()
        fit_penalised(replace(problem, groupings=(crossed, *problem.groupings)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(20_000) < 5 * measure_peak_bytes(5_000)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_subset_can_use_a_column_that_is_aliased_in_the_full_model(family):
    problem = simulate_problem("intercept", family)
    extended = replace(problem, fixed=problem.fixed[[0, 1, 2, 1]])

    estimates = fit_subsets(extended, np.array([[1, 0, 1, 1], [1, 1, 1, 1]], dtype=bool))

    assert_allclose([estimate.loglik for estimate in estimates], fit_penalised(problem).loglik)
    assert estimates[1].coefficients[3] == 0
