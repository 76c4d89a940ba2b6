"""Hidden Markov models, against sums over all paths, and the count of regimes."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from series_data import simulate_garch, simulate_regimes

import whichmodel as wm
from whichmodel.base.diagnostics import has_code
from whichmodel.cli.main import main
from whichmodel.families.time_series.markov.chain import Observations, StateFilter
from whichmodel.families.time_series.markov.coordinates import ChainLayout
from whichmodel.numerics.finite_differences import approximate_jacobian


def draw_problem(layout, step_count):
    rng = np.random.default_rng(layout.parameter_count)
    values = rng.normal(size=(layout.outcome_count, step_count))
    values[:, 2] = np.nan
    return rng.uniform(0.3, 1.2, layout.parameter_count), values


@pytest.mark.parametrize("has_t_emissions", [False, True])
def test_filter_matches_sum_over_all_paths(has_t_emissions):
    layout = ChainLayout(3, 2, has_t_emissions, False)
    point, values = draw_problem(layout, 5)
    chain = layout.build_chain(point)
    emissions = [
        np.nan_to_num(stats.multivariate_t(mean, root @ root.T, chain.df).pdf(values.T), nan=1)
        for mean, root in zip(chain.means, chain.roots, strict=True)
    ]
    start = np.linalg.matrix_power(chain.transitions, 500)[0]
    paths = np.array(list(product(range(3), repeat=5)))
    weights = start[paths[:, 0]] * chain.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    weights *= np.array(emissions)[paths, np.arange(5)].prod(axis=1)

    states = StateFilter(chain, Observations.from_values(values))

    assert_allclose(states.loglik, np.log(weights.sum()))
    assert_allclose(states.smoothed, [weights @ (paths == k) / weights.sum() for k in range(3)])
    assert_allclose(layout.build_point(chain), point)


@pytest.mark.parametrize(
    "layout",
    [
        ChainLayout(3, 2, True, False),
        ChainLayout(3, 1, False, True),
        ChainLayout(1, 2, True, False),
    ],
)
def test_gradient_matches_finite_differences(layout):
    point, values = draw_problem(layout, 30)
    observations = Observations.from_values(values)

    def run_filter(x):
        return StateFilter(layout.build_chain(x), observations)

    expected = approximate_jacobian(lambda x: np.array([run_filter(x).loglik]), point, 1e-6)[0]
    assert_allclose(layout.compute_gradient(point, run_filter(point)), expected, atol=1e-5)


def test_fit_recovers_states_and_durations():
    y, is_volatile = simulate_regimes(3000, seed=0)
    fit = wm.fit(wm.HiddenMarkov(2), {"y": y})

    states = fit.states()
    assert_allclose(states["sd of y"], [1, 3], rtol=0.08)
    assert_allclose(states["duration"], [50, 25], rtol=0.3)
    assert_allclose(states["share"] @ fit.transitions(), states["share"], atol=1e-8)
    assert ((fit.state_probabilities()["state 2"] > 0.5) == is_volatile).mean() > 0.95
    assert fit.estimates()["se"].gt(0).all()


def test_one_state_is_the_multivariate_normal():
    values = np.random.default_rng(0).normal(size=(80, 2)) @ [[1, 50], [0, 20]]

    fit = wm.fit(wm.HiddenMarkov(1), pd.DataFrame(values, columns=["a", "b"]))

    normal = stats.multivariate_normal(values.mean(axis=0), np.cov(values.T, ddof=0))
    assert_allclose(fit.pointwise, normal.logpdf(values), rtol=1e-6)


def test_far_apart_states_are_not_degenerate():
    _, is_high = simulate_regimes(300, seed=1)
    y = 500 * is_high + np.random.default_rng(0).normal(size=300)

    assert_allclose(wm.fit(wm.HiddenMarkov(2), {"y": y}).states()["sd of y"], 1, rtol=0.25)


def test_single_break_is_two_states():
    y = np.random.default_rng(0).normal(size=200) + 4 * (np.arange(200) >= 50)

    fit = wm.fit(wm.HiddenMarkov(2), {"y": y})

    assert fit.converged
    assert_allclose(fit.states()["mean of y"], [y[50:].mean(), y[:50].mean()], atol=0.02)


def test_dependent_columns_are_refused():
    y = simulate_regimes(100, seed=0)[0]
    with pytest.raises(wm.InputError, match="linearly dependent"):
        wm.fit(wm.HiddenMarkov(2), {"a": y, "b": 2 * y + 1})


ONE_REGIME = {
    "heavy tails": lambda rng: rng.standard_t(3, 600),
    "skewed": lambda rng: rng.gamma(2, size=600),
    "rounded": lambda rng: rng.normal(0, 1.5, 600).round(),
    "autoregression": lambda rng: lfilter([1], [1, -0.8], rng.normal(size=600)),
    "GARCH": lambda rng: simulate_garch(1000, seed=0),
}


@pytest.mark.parametrize("simulate", ONE_REGIME.values(), ids=ONE_REGIME)
def test_imitations_count_as_one_regime(simulate):
    result = wm.compare_regimes({"y": simulate(np.random.default_rng(0))}, max_states=3)

    assert result.verdict.startswith("Keep 1 regime ")


def test_command_counts_regimes_and_saves_states_in_date_order(tmp_path):
    y, is_volatile = simulate_regimes(800, seed=2)
    data = pd.DataFrame({"day": pd.bdate_range("2020", periods=800), "y": y})
    data.iloc[::-1].to_csv(tmp_path / "returns.csv", index=False)
    outputs = ["--states", str(tmp_path / "states.csv"), "-o", str(tmp_path / "report.html")]

    result = CliRunner().invoke(
        main, ["regimes", str(tmp_path / "returns.csv"), "--max", "3", "--json", *outputs]
    )

    document, states = json.loads(result.stdout), pd.read_csv(tmp_path / "states.csv")
    assert (document["recommended"], document["recommended_count"]) == ("2 states", 2)
    assert ((states["state 2"] > 0.5) == is_volatile).mean() > 0.9
    assert "State probabilities" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("order, is_serial", [("time", True), ("group", False), ("value", False)])
def test_mixture_points_to_regimes_only_for_a_series(order, is_serial):
    y, is_volatile = simulate_regimes(1000, seed=3)
    rng = np.random.default_rng(0)
    keys = {"time": np.arange(1000), "group": is_volatile + rng.random(1000), "value": y}
    data = {"y": y[np.argsort(keys[order])]}

    result = wm.compare([wm.GaussianMixture(1), wm.GaussianMixture(2)], data, criteria="bic")

    assert has_code(result.diagnostics, "serial_dependence") == is_serial
    assert ("whichmodel regimes" in result.verdict) == is_serial
