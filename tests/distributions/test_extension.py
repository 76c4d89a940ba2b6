"""A new response distribution needs one class and one registry entry, and no other edit."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.model_selection import KFold

import whichmodel as wm
from whichmodel.distributions.count import CountDistribution, Poisson
from whichmodel.distributions.registry import DISTRIBUTIONS


class Geometric(CountDistribution):
    """The number of failures before the first success, whose probability is 1 / (1 + mean)."""

    label = "Geometric"

    def compute_log_mean_kernel(self, log_mean, response, auxiliary):
        return response.y * log_mean - (response.y + 1) * np.log1p(np.exp(log_mean))

    def compute_log_mean_derivatives(self, mean, response, auxiliary):
        return (response.y - mean) / (1 + mean), (response.y + 1) * mean / (1 + mean) ** 2

    def sample_response(self, eta, weights, auxiliary, rng):
        return rng.geometric(1 / (1 + self.compute_mean(eta))) - 1.0


class PoissonCopy(Poisson):
    pass


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(DISTRIBUTIONS, "geometric", Geometric)
    return wm.Regression("y ~ x", "geometric")


@pytest.fixture
def counts(rng):
    x = rng.normal(size=300)
    return pd.DataFrame({"x": x, "y": rng.geometric(1 / (1 + np.exp(1 + 0.5 * x))) - 1})


def compute_reference_log_mass(coefficients, data):
    mean = np.exp(coefficients[0] + coefficients[1] * data.x)
    return stats.geom.logpmf(data.y + 1, 1 / (1 + mean))


def find_reference_optimum(data):
    return optimize.minimize(
        lambda coefficients: -compute_reference_log_mass(coefficients, data).sum(),
        x0=[0, 0],
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-11},
    ).x


def test_new_distribution_fit_matches_independent_optimum(model, counts):
    fit = wm.fit(model, counts)

    expected = find_reference_optimum(counts)
    assert_allclose(fit.coefficients, expected, atol=1e-6)
    assert_allclose(fit.pointwise, compute_reference_log_mass(expected, counts), atol=1e-5)
    assert_allclose(fit.predict(counts), np.exp(expected[0] + expected[1] * counts.x), rtol=1e-5)
    assert fit.n_params == 2
    assert fit.describe_methods()[0].text.startswith("Geometric regressions with the log link")


def test_new_distribution_cross_validation_matches_refits(model, counts):
    splitter = KFold(3, shuffle=True, random_state=0)
    models = {"geometric": model, "poisson": wm.Regression("y ~ x", "poisson")}

    result = wm.compare(models, counts, criteria=["cv", "aic"], folds=splitter)

    held_out = [
        compute_reference_log_mass(find_reference_optimum(counts.iloc[train]), counts.iloc[test])
        for train, test in splitter.split(counts)
    ]
    assert_allclose(result.table.loc["geometric", "cv"], -2 * np.concatenate(held_out).sum(), 1e-7)
    assert result.best("cv") == result.best("aic") == "geometric"


def test_new_distribution_simulates_from_fitted_model(model, counts, rng):
    fit = wm.fit(model, counts)

    simulated = fit.simulate(50_000, rng).to_frame()

    assert_allclose(wm.fit(model, simulated).coefficients, fit.coefficients, atol=0.02)
    zero_probabilities = 1 / (1 + fit.predict(simulated))
    assert np.mean(simulated.y == 0) == pytest.approx(zero_probabilities.mean(), abs=0.01)


@pytest.mark.parametrize(
    ("value", "constraint"), [(1.5, "must be a whole number"), (-1.0, "cannot be negative")]
)
def test_new_distribution_rejects_values_outside_support(model, counts, value, constraint):
    invalid = counts.assign(y=np.where(counts.index == 7, value, counts.y))

    with pytest.raises(wm.InputError, match=f"{constraint}: row 7 has {value:g}"):
        wm.fit(model, invalid)


def test_new_distribution_supports_posterior_and_subset_search(model, counts, rng):
    table = wm.compare(model, counts, criteria=["aic", "loo"]).table
    noisy = counts.assign(z=rng.normal(size=len(counts)))
    subsets = wm.all_subsets("y ~ x + z", noisy, "aic", family="geometric")

    assert_allclose(table["loo"], table["aic"], atol=1.5)
    assert_allclose(subsets.table.loc["x", "aic"], table["aic"].iloc[0])


def test_new_distribution_is_accepted_by_family_option(model, counts, command, tmp_path):
    path = tmp_path / "counts.csv"
    counts.to_csv(path, index=False)

    result = command("compare", path, "-m", "y ~ x", "--family", "geometric", "--json")

    assert result.exit_code == 0
    loglik = json.loads(result.stdout)["models"][0]["loglik"]
    assert loglik == pytest.approx(wm.fit(model, counts).loglik)


def test_new_distribution_accepts_zero_inflation(model, counts):
    counts.loc[::4, "y"] = 0

    fit = wm.fit(wm.Regression("y ~ x", "geometric", zero_inflation="~ 1"), counts)

    def compute_loss(parameters):
        masses = np.exp(compute_reference_log_mass(parameters, counts))
        probability = special.expit(parameters[2])
        return -np.log((1 - probability) * masses + probability * (counts.y == 0)).sum()

    assert fit.loglik == pytest.approx(-optimize.minimize(compute_loss, [1, 0, -1]).fun, abs=1e-6)


def test_poisson_copy_is_a_mass_and_ties_with_poisson(counts, monkeypatch):
    monkeypatch.setitem(DISTRIBUTIONS, "poisson_copy", PoissonCopy)
    models = {family: wm.Regression("y ~ x", family) for family in ("poisson", "poisson_copy")}
    criteria = ["aic", "bic", "cv"]

    result = wm.compare(models, counts, criteria=criteria)

    assert result.fits["poisson_copy"].observed.measure == "mass"
    assert_allclose(*result.table[["loglik", *criteria]].to_numpy(), rtol=1e-12)
    assert set(result.plausible("cv")) == set(models)
    assert result.verdict
    with pytest.raises(wm.IncomparableError):
        wm.compare([models["poisson_copy"], "y ~ x"], counts)
