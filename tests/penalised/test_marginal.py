"""The marginal likelihood at given parameters, against dense algebra and dense grids."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from penalised_problems import (
    STRUCTURES,
    build_scaled_columns,
    compute_dense_laplace,
    compute_normal_covariance,
    compute_normal_loglik,
    draw_parameters,
    simulate_problem,
)
from scipy import special, stats

from whichmodel.distributions.registry import create_distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.penalised import laplace_error
from whichmodel.families.regression.penalised.fitting import fit_penalised
from whichmodel.families.regression.penalised.inference import (
    compute_information,
    compute_predictive_log_density,
    evaluate_new_groups,
)
from whichmodel.families.regression.penalised.laplace_error import estimate_laplace_error
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.penalised.problem import Grouping, PenalisedProblem
from whichmodel.numerics.finite_differences import approximate_jacobian


def assert_gradient_matches_differences(problem, parameters, node_count=1):
    def compute_loglik(vector):
        return np.array([evaluate_marginal(problem, vector, node_count).loglik])

    point = evaluate_marginal(problem, parameters, node_count)
    expected = approximate_jacobian(compute_loglik, parameters, 1e-4)[0]
    assert_allclose(point.gradient, expected, atol=1e-3, rtol=1e-4)
    assert_allclose(point.compute_row_scores().sum(axis=1), point.gradient, atol=1e-8)


def integrate_on_grid(problem, parameters):
    """Return each level's log integral by the trapezoidal rule."""
    coefficients, auxiliary, factor = problem.split_parameters(parameters)
    (grouping,), axis = problem.groupings, np.linspace(-7, 7, 141)
    grid = np.reshape(np.meshgrid(*[axis] * len(factor)), (len(factor), -1)).T
    eta = coefficients @ problem.fixed + problem.response.offset + grid @ factor.T @ grouping.design
    densities = problem.distribution.compute_log_density(
        eta, problem.response, problem.predict_auxiliary(auxiliary)
    )
    log_weights = (stats.norm.logpdf(grid) + np.log(0.1)).sum(axis=1, keepdims=True)
    by_level = densities @ np.eye(grouping.level_count)[grouping.levels]
    return special.logsumexp(by_level + log_weights, axis=0)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_normal_likelihood_is_exact(structure):
    problem = simulate_problem(structure)
    parameters = draw_parameters(problem)

    point = evaluate_marginal(problem, parameters)

    assert_allclose(point.loglik, compute_normal_loglik(problem, parameters))
    assert_allclose(point.compute_row_logliks().sum(), point.loglik)


@pytest.mark.usefixtures("coupling_storage")
@pytest.mark.parametrize(
    ("structure", "family", "link", "restricted"),
    [
        ("crossed", "binomial", "probit", False),
        ("crossed_slopes", "negbin", None, False),
        ("everything", "poisson+zeros", None, False),
        ("everything", "gamma", "log", True),
        ("blocks", "binomial", None, True),
    ],
)
def test_laplace_matches_dense_algebra(structure, family, link, restricted):
    problem = simulate_problem(structure, family, link, restricted=restricted)
    parameters = draw_parameters(problem)

    loglik = evaluate_marginal(problem, parameters).loglik

    assert_allclose(loglik, compute_dense_laplace(problem, parameters), atol=1e-6)
    assert_gradient_matches_differences(problem, parameters)


@pytest.mark.parametrize(
    ("structure", "family"), [("intercept", "negbin+zeros"), ("slopes", "binomial")]
)
def test_quadrature_matches_dense_grid(structure, family):
    problem = simulate_problem(structure, family, row_count=60)
    parameters = draw_parameters(problem)

    shares = evaluate_marginal(problem, parameters, 27).compute_row_logliks()

    by_level = np.bincount(problem.groupings[0].levels, shares)
    assert_allclose(by_level, integrate_on_grid(problem, parameters), atol=1e-6)


@pytest.mark.parametrize(
    ("structure", "family"), [("intercept", "negbin+zeros"), ("slopes", "binomial")]
)
def test_gradient_is_that_of_an_inaccurate_rule(structure, family):
    problem = simulate_problem(structure, family, row_count=30)

    assert_gradient_matches_differences(problem, 4 * draw_parameters(problem), node_count=3)


def test_nested_clusters_get_their_own_loglik_and_score():
    problem = simulate_problem("intercept", "poisson")
    (inner,) = problem.groupings
    outer_groupings = [
        Grouping(inner.levels // size, 12 // size, inner.design, (1,)) for size in (2, 4)
    ]
    problem = replace(problem, groupings=(*outer_groupings, inner))
    parameters, rows = draw_parameters(problem), np.flatnonzero(inner.levels < 4)

    whole = evaluate_marginal(problem, parameters)
    cluster = evaluate_marginal(problem.take_rows(rows), parameters)

    assert_allclose(whole.compute_row_logliks()[rows].sum(), cluster.loglik)
    assert_allclose(whole.compute_row_scores()[:, rows].sum(axis=1), cluster.gradient, atol=1e-6)


def test_crossed_row_logliks_ignore_level_order():
    problem = simulate_problem("crossed", "poisson")
    reversed_groupings = tuple(
        replace(grouping, levels=grouping.level_count - 1 - grouping.levels)
        for grouping in problem.groupings
    )
    problems = problem, replace(problem, groupings=reversed_groupings)

    points = [evaluate_marginal(each, draw_parameters(problem)) for each in problems]

    assert_allclose(*[point.compute_row_logliks() for point in points])


@pytest.mark.usefixtures("coupling_storage")
@pytest.mark.parametrize("structure", ["slopes", "crossed_slopes", "everything", "blocks"])
def test_new_rows_get_the_conditional_normal_density(structure):
    problem = simulate_problem(structure)
    estimate = fit_penalised(problem)
    is_new = np.arange(problem.row_count) < 10
    if problem.groupings:  # This level is absent from the training rows.
        is_new |= problem.groupings[0].levels == 2
    new, known = np.flatnonzero(is_new), np.flatnonzero(~is_new)

    point = evaluate_marginal(problem.take_rows(known), estimate.parameters)
    moments = point.predict_rows(problem.take_rows(new))
    densities = compute_predictive_log_density(problem.take_rows(new), estimate, *moments)

    covariance = compute_normal_covariance(problem, estimate.parameters)
    residuals = problem.response.y - problem.response.offset - estimate.coefficients @ problem.fixed
    slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[np.ix_(known, new)])
    variances = (covariance[np.ix_(new, new)] - covariance[np.ix_(new, known)] @ slopes).diagonal()
    expected = stats.norm.logpdf(residuals[new], residuals[known] @ slopes, np.sqrt(variances))
    assert_allclose(densities, expected)


def test_new_count_gets_nearly_the_ratio_of_integrals():
    problem = simulate_problem("intercept", "poisson")
    estimate = fit_penalised(problem)
    new, known = problem.take_rows(np.array([0])), problem.take_rows(np.arange(1, 120))

    moments = evaluate_marginal(known, estimate.parameters, 17).predict_rows(new)

    joint, marginal = (integrate_on_grid(each, estimate.parameters) for each in (problem, known))
    density = compute_predictive_log_density(new, estimate, *moments)
    assert_allclose(density, joint.sum() - marginal.sum(), atol=2e-3)


@pytest.mark.usefixtures("coupling_storage")
def test_modes_and_covariances_match_dense_algebra():
    problem = simulate_problem("crossed_slopes")
    parameters = draw_parameters(problem)
    coefficients, (log_deviation,), factor = problem.split_parameters(parameters)
    columns, response = build_scaled_columns(problem, factor), problem.response
    weighted = columns * response.weights / np.exp(2 * log_deviation)
    covariance = np.linalg.inv(weighted @ columns.T + np.eye(len(columns)))
    variables = (
        covariance @ weighted @ (response.y - response.offset - coefficients @ problem.fixed)
    )

    point = evaluate_marginal(problem, parameters)

    for index, last_level in enumerate([slice(10, 12), slice(36, 39)]):
        block = factor[problem.effect_slices[index], problem.effect_slices[index]]
        assert_allclose(point.modes[index][-1], block @ variables[last_level])
        expected = block @ covariance[last_level, last_level] @ block.T
        assert_allclose(point.compute_mode_covariances()[index][-1], expected)


def test_information_matches_second_differences():
    problem = simulate_problem("slopes", row_count=60)
    estimate = fit_penalised(problem)

    def compute_gradient(vector):
        return approximate_jacobian(
            lambda x: np.array([compute_normal_loglik(problem, x)]), vector, 1e-4
        )[0]

    expected = -approximate_jacobian(compute_gradient, estimate.parameters, 1e-4)
    assert_allclose(compute_information(problem, estimate), expected, atol=1e-3, rtol=1e-4)


def test_laplace_error_recovers_the_integral_if_one_factor_varies():
    single = simulate_problem("intercept", "binomial", row_count=40)
    other = Grouping(np.arange(40) % 2, 2, single.fixed[:1], (1,))
    problem = replace(single, groupings=(*single.groupings, other))
    estimate = replace(fit_penalised(problem), factor=np.diag([2.0, 0.0]))
    laplace = evaluate_marginal(problem, estimate.parameters).loglik

    error = estimate_laplace_error(problem, estimate)

    assert error > 0.05
    assert_allclose(
        laplace + error, integrate_on_grid(single, estimate.parameters[:-1]).sum(), atol=1e-3
    )


@pytest.mark.parametrize("max_pair_count", [10**6, 0])
def test_laplace_error_matches_nested_quadrature(max_pair_count, monkeypatch):
    monkeypatch.setattr(laplace_error, "_MAX_PAIR_COUNT", max_pair_count)
    rng, levels, ones = np.random.default_rng(0), np.arange(200) // 4, np.ones((1, 200))
    y = rng.poisson(np.exp(rng.normal(size=50)[levels] + rng.normal(0, 0.7, 200))).astype(float)
    groupings = Grouping(levels, 50, ones, (1,)), Grouping(np.arange(200), 200, ones, (1,))
    problem = PenalisedProblem(create_distribution("poisson"), Response(y), ones, groupings)
    estimate = fit_penalised(problem)

    error = estimate_laplace_error(problem, estimate)

    axis, (intercept, outer, inner) = np.linspace(-6, 6, 81), estimate.parameters
    weights = stats.norm.pdf(axis) * 0.15
    means = np.exp(intercept + outer * axis[:, None] + inner * axis)
    by_row = stats.poisson.pmf(y[:, None, None], means) @ weights
    exact = np.log(by_row.reshape(50, 4, -1).prod(axis=1) @ weights).sum()
    assert_allclose(error, exact - estimate.loglik, rtol=0.25)


@pytest.mark.parametrize(("structure", "node_count"), [("everything", 1), ("slopes", 7)])
def test_sampled_predictors_have_the_conditional_moments(structure, node_count):
    problem, rng = simulate_problem(structure, "poisson"), np.random.default_rng(0)
    point = evaluate_marginal(problem, draw_parameters(problem), node_count)

    draws = np.array([point.sample_predictor(rng) for _ in range(500)])

    means, variances = point.predict_rows(problem)
    standardised = (draws - means) / np.sqrt(variances)
    assert_allclose(standardised.mean(axis=0), 0, atol=0.2)
    assert_allclose(standardised.std(axis=0), 1, atol=0.15)


@pytest.mark.parametrize(
    ("structure", "family"), [("slopes", "negbin+zeros"), ("crossed_slopes", "gaussian")]
)
def test_new_groups_evaluated_together_equal_separate_evaluations(structure, family):
    problem, row_sets = simulate_problem(structure, family), [np.arange(30), np.arange(20, 70)]
    first = fit_penalised(problem)
    second = replace(first, factor=first.factor / 2, auxiliary=first.auxiliary - 0.3)

    values = evaluate_new_groups(problem, row_sets, [first, second])

    for actual, rows, estimate in zip(values, row_sets, [first, second], strict=True):
        point = evaluate_marginal(problem.take_rows(rows), estimate.parameters, estimate.node_count)
        assert_allclose(actual, point.compute_row_logliks())
