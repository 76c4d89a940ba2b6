"""Sampling of cases, and analyses whose memory does not depend on the frequencies."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm
from whichmodel.core.frequencies import compute_case_quantiles, sample_without_replacement
from whichmodel.distributions.registry import create_distribution
from whichmodel.families.regression.simulation import sample_case_outcomes
from whichmodel.folds.case_folds import build_block_splits

COUNTS = pd.DataFrame({"c": [1, 2, 3] * 2, "x": [0, 0, 0, 1, 1, 1], "w": [14, 10, 3, 5, 12, 16]})


@pytest.fixture
def bounded_memory():
    """Fail if the test allocates as much as one byte for each of 10^9 cases."""
    tracemalloc.start()
    yield
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 300e6


def test_sample_without_replacement_is_hypergeometric():
    rng, counts = np.random.default_rng(0), np.array([3, 0, 5, 4])

    samples = np.array([sample_without_replacement(counts, 5, rng) for _ in range(4000)])

    outcomes, observed = np.unique(samples, axis=0, return_counts=True)
    expected = stats.multivariate_hypergeom.pmf(outcomes, counts, 5)
    assert expected.sum() == pytest.approx(1)
    assert stats.chisquare(observed, 4000 * expected).pvalue > 0.01


def test_case_quantiles_match_repeated_values():
    rng = np.random.default_rng(0)
    values, frequencies, levels = rng.normal(size=9), rng.integers(1, 5, 9), np.linspace(0, 1, 12)

    actual = compute_case_quantiles(values, levels, frequencies)

    assert_allclose(actual, np.quantile(values.repeat(frequencies), levels))


@pytest.mark.parametrize(
    "family, mean, trials, dispersion, expected",
    [
        ("poisson", 40, 1, 1, stats.poisson(40)),
        ("negbin", 3, 1, 2, stats.nbinom(2, 2 / 5)),
        ("negbin", 3, 1, 1e20, stats.poisson(3)),
        ("binomial", 0.3, 7, 1, stats.binom(7, 0.3)),
    ],
)
def test_sample_case_outcomes_follows_distribution(family, mean, trials, dispersion, expected):
    distribution, counts = create_distribution(family), np.array([10**10, 0])
    eta = distribution.link.compute_predictor(np.full(2, float(mean)))
    auxiliary, rng = (np.log(dispersion),), np.random.default_rng(0)

    blocks, y = sample_case_outcomes(distribution, eta, trials, auxiliary, counts, rng)

    assert blocks.count_by_row(2).tolist() == counts.tolist() and len(np.unique(y)) == len(y)
    assert_allclose(blocks.frequencies / 10**10, expected.pmf(y), atol=2e-5)


@pytest.mark.parametrize("seed", range(20))
def test_block_splits_are_balanced_and_spread_rare_levels(seed):
    frequencies, classes = np.array([2, 1, 1, 30, 17]), np.array([0, 0, 1, 0, 1])
    levels = np.array([0, 1, 1, 2, 2])

    blocks, splits = build_block_splits(
        wm.KFold(3, repeats=2), frequencies, seed, classes, [levels]
    )

    counts = np.array([blocks.take_blocks(split.test).count_by_row(5) for split in splits])
    assert (counts.reshape(2, 3, 5).sum(axis=1) == frequencies).all()
    assert (counts @ np.eye(2)[classes] == [11, 6]).all()
    assert (counts @ np.eye(3)[levels])[:, :2].max() == 1


@pytest.mark.usefixtures("bounded_memory")
def test_regressions_of_billions_of_cases(tmp_path):
    data = COUNTS.assign(w=COUNTS.w * 10**8)
    models = {term: wm.Regression(f"c ~ {term}", "poisson", weights="w") for term in ("1", "x")}
    means = np.repeat([43 / 27, 77 / 33], 3)

    result = wm.compare(models, data, criteria="aic,bic,cv,loo", repeats=3, n_jobs=1)

    deviance = -2 * stats.poisson.logpmf(data.c, means) @ data.w
    assert result.n_obs == 6 * 10**9 and "6,000,000,000" in str(result)
    assert_allclose(result.table.loc["x", ["aic", "cv", "loo"]], deviance + 2, rtol=0, atol=3)
    assert result.pair("1", "x", replicates=19).p_bootstrap == 0.05
    assert result.weights("cv", "stacking")["x"] == pytest.approx(1)
    assert result.weights("loo", "pseudo_bma", bootstrap=True)["x"] == pytest.approx(1)
    result.save(tmp_path / "report.html")
    for simulate in (False, True):
        check = wm.stability(models, data, draws=4, simulate=simulate, criteria="bic,cv", n_jobs=1)
        assert (check.rates["x"] == 1).all()
    assert wm.all_subsets("c ~ x", data, family="poisson", weights="w").n_obs == result.n_obs
    with pytest.raises(wm.InputError, match="cases in a table with a row for each"):
        result.pointwise("aic")


@pytest.mark.usefixtures("bounded_memory")
def test_latent_classes_of_billions_of_cases():
    data = pd.DataFrame(product((0, 1), repeat=4), columns=list("abcd"))
    densities = stats.bernoulli.pmf(data.to_numpy(), [[[0.2]], [[0.9]]]).prod(axis=2)
    data["w"] = np.random.default_rng(0).multinomial(10**9, [0.7, 0.3] @ densities)
    models = [wm.LatentClass(count, weights="w") for count in (1, 2)]

    result = wm.compare(models, data, n_jobs=1)

    assert result.recommended == "2 classes" and "1,000,000,000" in str(result)
    assert_allclose(result.fits["2 classes"].proportions, [0.7, 0.3], atol=1e-3)
    assert wm.bootstrap_lrt(result, 19).p.item() == 0.05
    assert result.pair("1 class", "2 classes", replicates=19).p_bootstrap == 0.05
    check = wm.stability(models, data, draws=2, simulate=True, criteria="bic", n_jobs=1)
    assert check.rates["2 classes"].item() == 1


def test_latent_class_simulation_keeps_missing_answers():
    data = pd.DataFrame({"a": [0, 1, 1, None], "b": [0, 0, 1, 1], "w": [3e6, 1e6, 2e6, 4e6]})
    fit = wm.fit(wm.LatentClass(1, "a,b", weights="w"), data)

    drawn = fit.simulate(None, np.random.default_rng(0)).to_frame()

    assert drawn.w.sum() == 1e7 and drawn.w[drawn.a.isna()].sum() == 4e6
    assert drawn.w[drawn.b == 1].sum() == pytest.approx(6e6, rel=1e-3)


def test_separation_is_detected_at_large_frequencies():
    data = COUNTS.assign(c=COUNTS.c * COUNTS.x, w=COUNTS.w * 10**7)

    fit = wm.fit(wm.Regression("c ~ x", "poisson", weights="w"), data)

    expected = stats.poisson.logpmf([1, 2, 3], 77 / 33) @ data.w[3:]
    assert fit.estimate.separated and fit.loglik == pytest.approx(expected, abs=1e-3)
