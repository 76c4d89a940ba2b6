"""The contract that every registered distribution must satisfy with each of its links."""

import pickle
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import whichmodel as wm
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.registry import (
    DISTRIBUTIONS,
    compose_distribution,
    create_distribution,
)
from whichmodel.distributions.response import Response

N_ROWS = 12
LEVELS = (0, 1, 2, 3)
AUXILIARY = {
    "student_t": (0.4, 2.5),
    "tweedie": (0.3, -0.2),
    "ordinal": (0.2, -0.5),
    "multinomial": (0.2, -0.5),
    **dict.fromkeys(("lognormal", "weibull", "loglogistic"), (-1.7,)),
}
ZERO_LOGIT = -0.7

# A new distribution needs one entry: its SciPy equivalent, from the inverse link of eta, the
# weights and the exponentials of the auxiliary parameters. None means that SciPy has none.
SCIPY_DISTRIBUTIONS = {
    "gaussian": lambda mean, weights, sd: stats.norm(mean, sd / np.sqrt(weights)),
    "binomial": lambda probability, trials: stats.binom(np.int64(trials), probability),
    "poisson": lambda mean, _: stats.poisson(mean),
    "negbin": lambda mean, _, theta: stats.nbinom(theta, theta / (theta + mean)),
    "negbin1": lambda mean, _, phi: stats.nbinom(mean / phi, 1 / (1 + phi)),
    "gamma": lambda mean, weights, shape: stats.gamma(
        weights * shape, scale=mean / (weights * shape)
    ),
    "beta": lambda p, _, precision: stats.beta(p * precision, (1 - p) * precision),
    "betabinomial": lambda p, trials, precision: stats.betabinom(
        np.int64(trials), p * precision, (1 - p) * precision
    ),
    "student_t": lambda mean, weights, scale, df: stats.t(df, mean, scale / np.sqrt(weights)),
    "lognormal": lambda location, _, scale: stats.lognorm(scale, scale=location),
    "weibull": lambda location, _, scale: stats.weibull_min(1 / scale, scale=location),
    "loglogistic": lambda location, _, scale: stats.fisk(1 / scale, scale=location),
    "exponential": lambda mean, _: stats.expon(scale=mean),
    "tweedie": None,
    "ordinal": None,
    "multinomial": None,
}
REFERENCE_LINKS = {
    "identity": lambda mean: mean,
    "log": np.log,
    "sqrt": np.sqrt,
    "inverse": np.reciprocal,
    "logit": special.logit,
    "probit": stats.norm.ppf,
    "cloglog": stats.gumbel_l.ppf,
}
PLAIN_CONFIGURATIONS = [
    (family, link.name, is_weighted, "")
    for family, distribution_type in DISTRIBUTIONS.items()
    for link in create_distribution(family).parameters[0].links
    for is_weighted in ((False,) if distribution_type.weight_type == "frequency" else (False, True))
]
WRAPPED_CONFIGURATIONS = [
    *(
        (family, None, family == "betabinomial", option)
        for family in ("poisson", "negbin", "negbin1", "betabinomial", "gamma", "beta")
        for option in ("zero_inflation", "hurdle")
    ),
    ("tweedie", None, False, "zero_inflation"),
    ("student_t", None, False, "hurdle"),
]
CENSORED_CONFIGURATIONS = [
    (family, None, False, "Surv")
    for family in ("weibull", "lognormal", "loglogistic", "exponential")
]
UNCENSORED_CONFIGURATIONS = PLAIN_CONFIGURATIONS + WRAPPED_CONFIGURATIONS
SCIPY_CONFIGURATIONS = [item for item in PLAIN_CONFIGURATIONS if SCIPY_DISTRIBUTIONS[item[0]]]


def format_id(values):
    return "-".join(str(value) for value in values if value)


def use_configurations(configurations):
    return pytest.mark.parametrize("case", configurations, ids=format_id, indirect=True)


@dataclass(frozen=True)
class Case:
    family: str
    distribution: Distribution
    mean: np.ndarray
    eta: np.ndarray
    auxiliary: tuple
    response: Response

    @property
    def reference(self):
        create_reference = SCIPY_DISTRIBUTIONS[self.family]
        return create_reference(self.mean, self.response.weights, *np.exp(self.auxiliary))

    def compute_log_density(self, shifts=()):
        """Evaluate after adding each (index, step) of `shifts` to that predictor."""
        predictors = [self.eta, *self.auxiliary]
        for index, step in shifts:
            predictors[index] = predictors[index] + step
        return self.distribution.compute_log_density(predictors[0], self.response, predictors[1:])

    def integrate_first_row(self, function, upper=np.inf):
        """Return the expectation of `function`(y) over y <= `upper`, for the first row."""
        distribution, weights = self.distribution, self.response.take_rows([0]).weights

        def compute_terms(y):
            flat = np.ravel(y).astype(float)
            response = Response(flat, np.full(flat.shape, weights))
            eta = np.full(flat.shape, self.eta[0])
            densities = np.exp(distribution.compute_log_density(eta, response, self.auxiliary))
            return np.reshape(function(flat) * densities, np.shape(y))

        if distribution.measure == "mass":
            largest = len(LEVELS) - 1 if distribution.is_categorical else 400
            largest = np.max(weights) if distribution.has_trials else largest
            return compute_terms(np.arange(min(upper, largest) + 1)).sum()
        end = 1 if self.family == "beta" else 300
        total = compute_terms(0.0) if distribution.measure == "mixed" and upper >= 0 else 0
        pieces = [(0, min(end, max(upper, 0)))]
        if distribution.is_location_family:
            pieces.append((-np.inf, min(upper, 0)))
        return total + sum(integrate.tanhsinh(compute_terms, *piece).integral for piece in pieces)


@pytest.fixture(params=UNCENSORED_CONFIGURATIONS + CENSORED_CONFIGURATIONS, ids=format_id)
def case(request, rng):
    family, link, is_weighted, wrapper = request.param
    options = [wrapper] if wrapper in ("zero_inflation", "hurdle") else []
    distribution = compose_distribution(family, link, options, False, wrapper == "Surv")
    distribution = distribution.with_levels(LEVELS)
    auxiliary = AUXILIARY.get(family, (1.5,) * (len(create_distribution(family).parameters) - 1))
    auxiliary += (ZERO_LOGIT,) * len(options)
    lower, upper = distribution.parameters[0].bounds
    mean = rng.uniform(max(lower + 0.3, -6), min(upper - 0.3, 6), N_ROWS)
    eta = REFERENCE_LINKS[distribution.link.name](mean)
    weights = rng.integers(1, 9, N_ROWS).astype(float) if is_weighted else 1.0
    y = distribution.sample_response(eta, weights, auxiliary, rng)
    is_censored = np.arange(N_ROWS) % 2 == 0 if wrapper == "Surv" else None
    response = Response(y, weights, is_censored=is_censored)
    return Case(family, distribution, mean, eta, auxiliary, response)


@use_configurations(PLAIN_CONFIGURATIONS)
def test_link_matches_reference(case):
    link = case.distribution.link

    assert_allclose(link.compute_predictor(case.mean), case.eta, rtol=1e-12)
    assert_allclose(link.compute_mean(case.eta), case.mean, rtol=1e-12)


@use_configurations(SCIPY_CONFIGURATIONS)
def test_log_density_and_mean_match_scipy(case):
    is_mass = case.distribution.measure == "mass"
    compute_expected = case.reference.logpmf if is_mass else case.reference.logpdf

    mean = case.distribution.compute_mean(case.eta, case.response.weights, case.auxiliary)

    assert_allclose(case.compute_log_density(), compute_expected(case.response.y), 1e-10)
    assert_allclose(mean, case.reference.mean(), rtol=1e-12)


@use_configurations(CENSORED_CONFIGURATIONS)
def test_censored_log_density_and_median_match_scipy(case):
    reference, y = case.reference, case.response.y

    median = case.distribution.compute_prediction(case.eta, case.auxiliary)

    expected = np.where(case.response.is_censored, reference.logsf(y), reference.logpdf(y))
    assert_allclose(case.compute_log_density(), expected, rtol=1e-10)
    assert_allclose(median, reference.median(), rtol=1e-12)


@use_configurations(UNCENSORED_CONFIGURATIONS)
def test_density_integrates_to_one_and_gives_mean_and_cdf(case):
    distribution, response = case.distribution, case.response

    mean = distribution.compute_mean(case.eta, response.weights, case.auxiliary)
    cdf = distribution.compute_cdf(response.y, case.eta, response.weights, case.auxiliary)

    assert case.integrate_first_row(np.ones_like) == pytest.approx(1, abs=1e-7)
    assert case.integrate_first_row(lambda y: y) == pytest.approx(mean[0], abs=1e-6)
    assert case.integrate_first_row(np.ones_like, response.y[0]) == pytest.approx(cdf[0], abs=1e-7)


def test_methods_broadcast_over_leading_axes(case):
    distribution, etas = case.distribution, np.outer([0.9, 1.1], case.eta)
    auxiliary = [value + np.array([[-0.1], [0.2]]) for value in case.auxiliary]

    log_density = distribution.compute_log_density(etas, case.response, auxiliary)
    scores = distribution.compute_joint_derivatives(etas, case.response, auxiliary).scores

    for draw in range(2):
        arguments = etas[draw], case.response, [float(values[draw, 0]) for values in auxiliary]
        assert_allclose(log_density[draw], distribution.compute_log_density(*arguments), 1e-11)
        expected = distribution.compute_joint_derivatives(*arguments).scores
        assert_allclose(np.array(scores)[:, draw], expected, atol=1e-9)


def test_log_density_is_impossible_only_outside_mean_bounds(case):
    eta = np.full(N_ROWS, -1.0)

    values = case.distribution.compute_log_density(eta, case.response, case.auxiliary)

    assert np.all(np.isfinite(values) if case.distribution.is_unconstrained else values == -np.inf)


def test_derivatives_match_finite_differences(case):
    step, arguments = 1e-4, (case.eta, case.response, case.auxiliary)

    with np.errstate(all="ignore"):
        derivatives = case.distribution.compute_joint_derivatives(*arguments)
        eta_derivatives = case.distribution.compute_derivatives(*arguments)

    assert_allclose(derivatives.log_density, case.compute_log_density(), atol=1e-12)
    assert_allclose(
        eta_derivatives, [derivatives.scores[0], derivatives.get_curvature(0, 0)], atol=1e-12
    )
    assert len(derivatives.scores) == len(case.distribution.parameters)
    for j, score in enumerate(derivatives.scores):
        above, below = (case.compute_log_density([(j, h)]) for h in (step, -step))
        assert_allclose(score, (above - below) / (2 * step), rtol=1e-5, atol=1e-5)
    for j, k in combinations_with_replacement(range(len(derivatives.scores)), 2):
        difference = sum(
            first * second * case.compute_log_density([(j, first * step), (k, second * step)])
            for first in (1, -1)
            for second in (1, -1)
        )
        assert_allclose(derivatives.get_curvature(k, j), -difference / (2 * step) ** 2, 1e-4, 1e-4)


def test_samples_have_uniform_quantile_residuals(case, rng):
    distribution, rows = case.distribution, np.arange(N_ROWS).repeat(300)
    eta, weights = case.eta[rows], case.response.take_rows(rows).weights

    y = distribution.sample_response(eta, weights, case.auxiliary, rng)

    lower, upper = distribution.compute_cdf_interval(eta, Response(y, weights), case.auxiliary)
    assert stats.kstest(lower + rng.random(len(y)) * (upper - lower), "uniform").pvalue > 1e-4


@use_configurations(SCIPY_CONFIGURATIONS)
def test_cumulants_match_scipy_if_declared(case):
    cumulants = case.distribution.compute_cumulants(case.eta, case.response)

    if cumulants is not None:
        variance, excess_kurtosis = case.reference.stats("vk")
        assert_allclose(cumulants, [variance, excess_kurtosis * variance**2], atol=1e-10)


def test_initial_predictors_have_finite_log_density(case):
    distribution, response = case.distribution, case.response

    eta = distribution.compute_initial_predictor(response)
    auxiliary = distribution.compute_initial_auxiliary(case.eta, response)

    assert np.isfinite(distribution.compute_log_density(eta, response, auxiliary)).all()


@use_configurations([item for item in PLAIN_CONFIGURATIONS if item[0] in ("gaussian", "gamma")])
def test_dispersion_estimate_matches_generic_search(case):
    actual = case.distribution.estimate_dispersion(case.eta, case.response, 0.0)

    expected = Distribution.estimate_dispersion(case.distribution, case.eta, case.response, 0.0)
    assert actual == pytest.approx(expected, abs=1e-5)


def test_theta_estimate_matches_generic_search(rng):
    distribution, eta = create_distribution("negbin"), rng.normal(1, 0.5, 200)
    response = Response(distribution.sample_response(eta, 1.0, (0.5,), rng))

    actual = distribution.estimate_dispersion(eta, response, 0.0)

    expected = Distribution.estimate_dispersion(distribution, eta, response, 0.0)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "family", [name for name in DISTRIBUTIONS if create_distribution(name).special_case]
)
def test_special_case_has_the_same_density(family, rng):
    distribution = create_distribution(family)
    simpler = distribution.special_case(distribution.link)
    eta, auxiliary = rng.normal(size=N_ROWS), (0.3,) * (len(simpler.parameters) - 1)
    weights = np.full(N_ROWS, 5.0) if distribution.has_trials else 1.0
    response = Response(simpler.sample_response(eta, weights, auxiliary, rng), weights)

    eta, converted = distribution.convert_predictors(simpler, eta, auxiliary, weights)

    actual = distribution.compute_log_density(eta, response, converted)
    assert_allclose(actual, simpler.compute_log_density(eta, response, auxiliary), atol=1e-12)


def test_distribution_is_equal_after_pickling(case):
    assert pickle.loads(pickle.dumps(case.distribution)) == case.distribution


@pytest.mark.parametrize(
    ("family", "link", "pattern"),
    [
        ("poison", None, "no family 'poison'.*'poisson'"),
        ("quasipoisson", None, "quasi-likelihood cannot be ranked"),
        ("binomial", "probitt", "no link 'probitt'.*'probit'"),
    ],
)
def test_create_distribution_rejects_unknown_names(family, link, pattern):
    with pytest.raises(wm.InputError, match=pattern):
        create_distribution(family, link)
