"""The sparse representation of categories with many levels, against dense indicators."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.base import limits
from whichmodel.core.splits import FoldPlan, ForecastOutputs, Split
from whichmodel.families.regression import level_basis, nested_designs

RIGHT_SIDES = [
    ["g"],
    ["x", "x + g", "x + g + z", "g * h + x + z"],
    ["0 + g", "0 + g + x", "0 + h + g"],
    ["level_value + g", "level_value + g + x", "0 + level_value + g"],
    ["g + level_value + x + twice + region", "region + g"],
    ["g + rare", "g + rare + poly(x, 3)", "g + timestamp"],
    ["g + ns(x, 3)", "x + x:g + g"],
]
CROSSED_RIGHT_SIDES = [
    ["g + crossed", "g + crossed + x", "g + crossed + x + rare + level_value"],
    ["level_value + crossed + region + g + x", "0 + crossed + third + g"],
    ["g + block", "block + g + x", "nested + g", "g + nested + crossed"],
    ["g:h + x", "h + g:h + crossed"],
]
OUTCOMES = [
    ("y", {}),
    ("y", {"weights": "w", "offset": "o"}),
    ("count", {"family": "poisson", "offset": "o"}),
    ("count", {"family": "negbin"}),
    ("cbind(successes, 6 - successes)", {"family": "binomial"}),
    ("size", {"family": "gamma", "link": "log", "weights": "w"}),
]


def simulate_sites(seed, n=400, n_levels=45, n_singletons=0):
    """Return unbalanced levels, columns that they determine, and a column with one nonzero row."""
    rng = np.random.default_rng(seed)
    codes = np.r_[np.arange(n // 2) % n_levels, rng.integers(n_levels // 2, size=n - n // 2)]
    codes = np.r_[np.arange(n_singletons), codes[n_singletons:] + n_singletons]
    x, z, o = rng.normal(size=(3, n))
    eta = 1 + 0.3 * x + 0.2 * o + 0.5 * rng.normal(size=codes.max() + 1)[codes]
    columns = {
        "g": pd.Categorical(codes),
        "h": rng.choice(["a", "b"], n),
        "region": pd.Categorical(codes % 3),
        "level_value": rng.normal(size=codes.max() + 1)[codes],
        "rare": np.arange(n) == n - 1,
        "timestamp": 1.7e9 + 1e4 * z,
        "w": rng.lognormal(size=n),
        "y": eta + rng.normal(size=n),
        "count": rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, n)) * (codes != 7),
        "successes": rng.binomial(6, 1 / (1 + np.exp(1 - eta))),
        "size": rng.gamma(5, np.exp(eta) / 5),
    }
    columns |= {
        "crossed": pd.Categorical(rng.integers(43, size=n)),
        "third": pd.Categorical(rng.integers(42, size=n)),
        "block": pd.Categorical(codes % 3 * 15 + rng.integers(15, size=n)),  # Three components.
        "nested": pd.Categorical(np.minimum(codes, 41)),
    }
    return pd.DataFrame(columns).assign(x=x, z=z, o=0.2 * o, twice=2 * x)


class FitResults(NamedTuple):
    values: list
    diagnostics: tuple
    sparse_terms: object


def collect_results(models, data):
    """Return each model's estimates, predictions and held-out scores, by model name."""
    level_basis.find_sparse_terms.cache_clear()
    nested_designs.group_nested_designs.cache_clear()
    rows, models_by_name = np.arange(len(data)), {model.name: model for model in models}
    test_sets = [rows[start::4] for start in range(4)]
    test_sets += [rows[-9:], rows[data.g == 0], rows[data.g == 9]]
    splits = [Split(test_rows, test_rows, len(rows)) for test_rows in test_sets]
    plan = FoldPlan(len(rows), "folds", [*splits, Split(rows[-3:], rows[-30:], len(rows))])
    results = {}
    for name, fit in wm.compare(models_by_name, data, criteria="aic").fits.items():
        held_out = fit.forecast_all_folds(plan, ForecastOutputs.POINT | ForecastOutputs.DENSITY, 1)
        values = [fit.n_params, fit.loglik, fit.pointwise, fit.predict(data[::7])]
        values += [np.square(fit.q).sum(axis=0), held_out.point, held_out.log_density]
        values += [fit.coefficients.isna(), *([] if fit.estimate.separated else [fit.coefficients])]
        values += [fit.forecast_all_folds(plan, ForecastOutputs.POINT, 1).point]
        values += fit.compute_exact_loo(None) or []
        values += fit.compute_exact_loo(np.minimum(rows // 7, 45)) or []
        diagnostics = fit.diagnostics + held_out.diagnostics
        results[name] = FitResults(values, diagnostics, fit.solver.design.sparse_terms)
    level_basis.find_sparse_terms.cache_clear()
    nested_designs.group_nested_designs.cache_clear()
    return results


CASES = [
    *((*sides, *outcome) for sides in enumerate(RIGHT_SIDES) for outcome in OUTCOMES),
    *((*sides, *outcome) for sides in enumerate(CROSSED_RIGHT_SIDES) for outcome in OUTCOMES[:2]),
    (0, ["g + crossed + x"], *OUTCOMES[2]),
    (1, ["g + block + x"], *OUTCOMES[5]),
]


@pytest.mark.parametrize(("seed", "right_sides", "outcome", "options"), CASES)
def test_sparse_basis_matches_dense_basis(seed, right_sides, outcome, options, monkeypatch):
    data = simulate_sites(seed, n_singletons=2 * (seed % 2))
    models = [wm.Regression(f"{outcome} ~ {terms}", **options) for terms in right_sides]

    sparse_results = collect_results(models, data)
    monkeypatch.setattr(limits, "MIN_SPARSE_COLUMNS", np.inf)
    dense_results = collect_results(models, data)

    assert any(result.sparse_terms for result in sparse_results.values())
    for name, dense in dense_results.items():
        assert dense.sparse_terms is None
        assert sparse_results[name].diagnostics == dense.diagnostics
        for actual, expected in zip(sparse_results[name].values, dense.values, strict=True):
            assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("terms", ["x + g + h", "0 + g + x", "crossed + x + g + third"])
def test_sparse_coefficients_match_statsmodels(terms):
    data = simulate_sites(0, n_singletons=2).assign(count=lambda data: data["count"] + 1)
    poisson = smf.glm(f"count ~ {terms}", data, offset=data.o, family=sm.families.Poisson())
    for model, reference in (
        (
            wm.Regression(f"y ~ {terms}", weights="w"),
            smf.wls(f"y ~ {terms}", data, weights=data.w).fit(),
        ),
        (wm.Regression(f"count ~ {terms}", "poisson", offset="o"), poisson.fit(tol=1e-12)),
    ):
        fit = wm.fit(model, data)
        expected = reference.params.rename(lambda name: name.replace("[T.", "["))
        expected = expected.rename({"Intercept": "(Intercept)"})[fit.coefficients.index]
        assert fit.loglik == pytest.approx(reference.llf, rel=1e-10)
        assert_allclose(fit.coefficients, expected, atol=1e-7)


def test_outcome_constant_within_levels_raises():
    data = simulate_sites(0, n=100_000)
    with pytest.raises(wm.WhichModelError, match="reproduces level_value exactly"):
        wm.fit("level_value ~ g + x", data)


def test_peak_memory_is_below_dense_design_size():
    data = simulate_sites(0, n=20_000, n_levels=1000)
    models = [wm.Regression(f"successes ~ {terms}", "poisson") for terms in ("x", "x + g")]
    wm.compare(models, simulate_sites(0), criteria="aic,cv", folds=2, n_jobs=1)
    tracemalloc.start()
    wm.compare(models, data, criteria="aic,cv", folds=2, n_jobs=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 20_000 * 1000 / 5


def test_crossed_categories_beyond_dense_limit_have_exact_rank():
    rng, row_count = np.random.default_rng(0), 60_000
    a = np.arange(row_count) % 6000
    b = a % 4 * 50 + rng.integers(50, size=row_count)  # Four connected components.
    y = rng.normal(size=6000)[a] + rng.normal(size=200)[b] + rng.normal(size=row_count)
    data = pd.DataFrame({"y": y, "a": pd.Categorical(a), "b": pd.Categorical(b)})

    result = wm.compare({"both": "y ~ a + b", "one": "y ~ a"}, data, folds=2, n_jobs=1)

    fit = result.fits["both"]
    assert result.recommended == "both"
    assert fit.n_params == 6000 + 200 - 4 + 1
    assert list(fit.coefficients.index[fit.coefficients.isna()]) == ["b[99]", "b[149]", "b[199]"]
    for codes in (a, b):  # The normal equations.
        assert_allclose(np.bincount(codes, fit.residuals), 0, atol=1e-8)


def test_point_forecasts_match_refits_on_weakly_connected_levels():
    rng = np.random.default_rng(1)
    a = np.arange(1500) // 5
    b = a + rng.integers(2, size=len(a))  # A path, which most folds disconnect.
    data = pd.DataFrame({"y": rng.normal(size=len(a)), "x": rng.normal(size=len(a))})
    fit = wm.fit("y ~ a + b + x", data.assign(a=pd.Categorical(a), b=pd.Categorical(b)))
    splits = [Split(rows, rows, len(a)) for rows in np.split(rng.permutation(len(a)), 10)]

    actual = fit.forecast_all_folds(FoldPlan(len(a), "folds", splits), ForecastOutputs.POINT, 1)

    expected = np.concatenate([fit.forecast(s, ForecastOutputs.POINT, 0).point for s in splits])
    assert 0 < np.isnan(expected).mean() < 0.5
    assert_allclose(actual.point, expected, atol=1e-6)
