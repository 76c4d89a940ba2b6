"""Sizes beyond the limits are refused before memory is allocated."""

import numpy as np
import pytest

import whichmodel as wm

DATA = {"x": [0, 1, 2, 3, 4], "y": [1, 0, 3, 2, 6], "count": [5, 4, 3, 2, 1]}


@pytest.mark.parametrize(
    ("n", "message"), [(10**10, "exceed the limit"), (-1, "n must be"), (2.5, "n must be")]
)
def test_simulate_rejects_invalid_size(n, message):
    population = wm.CFA("f =~ .7*x1 + .7*x2 + .7*x3").population()
    for truth in (wm.fit("y ~ x", DATA), population):
        with pytest.raises(wm.InputError, match=message):
            truth.simulate(n, np.random.default_rng(0))


def test_simulate_applies_case_limit_under_frequency_weights():
    fit = wm.fit(wm.Regression("y ~ x", "poisson", weights="count"), DATA)

    assert fit.simulate(10**10, np.random.default_rng(0)).n_cases == 10**10
    with pytest.raises(wm.InputError, match="simulated cases exceed the limit"):
        fit.simulate(10**20, np.random.default_rng(0))


def test_study_rejects_too_many_sample_sizes():
    with pytest.raises(wm.InputError, match="sample sizes in n exceed the limit"):
        wm.study(["y ~ x"], wm.fit("y ~ x", DATA), n=range(2, 10**10), draws=1)


def test_polynomials_rejects_unbounded_degree():
    with pytest.raises(wm.InputError, match="polynomial terms exceed the limit"):
        wm.polynomials("y ~ x", range(10**10))
