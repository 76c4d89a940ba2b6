"""`search_arima`, `compare_series` and `whichmodel series`."""

import json

import numpy as np
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from series_data import FROM_R, load_air_passengers, load_nile, simulate_quarters

import whichmodel as wm

QUICK = {"max_order": 2, "folds": 2, "n_jobs": 1}


def test_search_selects_airline_model_with_period_from_dates():
    result = wm.search_arima("y ~ 1", load_air_passengers().sample(frac=1, random_state=0))

    assert result.best("bic") == "ARIMA(0,1,1)(0,1,1)[12]"
    assert result.n_obs == 131 and len(result.fits) > 600
    assert_allclose(result.fits[result.best("bic")].loglik, FROM_R["airline"]["loglik"], atol=1e-3)


def test_searched_fits_match_separate_fits():
    data = simulate_quarters()
    data.loc[30, "y"] = np.nan
    result = wm.search_arima("y ~ x", data, 1, max_order=2)

    assert "post_selection" in get_diagnostic_codes(result)
    for name in result.table["aicc"].nsmallest(4).index:
        fit = result.fits[name]
        assert_allclose(
            fit.loglik, wm.fit(fit.candidate, data).pointwise[-fit.n_obs :].sum(), atol=0.05
        )


def test_search_does_not_depend_on_units():
    data = load_nile()
    original, rescaled = (
        wm.search_arima("y", rows, max_order=3).table["aicc_diff"]
        for rows in (data, data.assign(y=1e-5 * data.y - 3))
    )

    assert_allclose(rescaled[original.index], original, atol=0.02)


def test_compare_series_recommends_benchmark_only_for_a_random_walk():
    shocks = np.random.default_rng(0).normal(size=200)
    walk, noise = (wm.compare_series("y", {"y": y}, **QUICK) for y in (shocks.cumsum(), shocks))

    assert walk.recommended == "naive"
    assert noise.recommended == "ARIMA(0,0,0)" and "naive" not in noise.plausible("cv")


def test_in_sample_scores_of_selected_models_are_excluded():
    result = wm.search_arima("y", load_nile(), criteria="aic,cv", **QUICK)

    assert {"post_selection", "set_aside"} <= get_diagnostic_codes(result)
    assert len(result.fits) == 2


def test_short_series_is_searched_without_seasons_unless_period_is_given():
    data = load_air_passengers()[:20]

    assert "short_series" in get_diagnostic_codes(wm.search_arima("y", data))
    with pytest.raises(wm.InputError, match="too short for period=12"):
        wm.search_arima("y", data, 12)
    with pytest.raises(wm.InputError, match="too short"):
        wm.search_arima("y", data[:5])


def test_series_command_prints_comparison_and_forecast(command, tmp_path):
    simulate_quarters()[::-1].to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--max-order", 1, "--folds", 2, "--jobs", 1, "--forecast", 3, "--json"]

    output = json.loads(command("series", path, "y", *options, "-o", tmp_path / "f.csv").stdout)

    assert [model["name"] for model in output["models"]][2:] == ["naive", "seasonal naive"]
    assert [row["time"] for row in output["forecast"]] == ["2010-01-01", "2010-04-01", "2010-07-01"]
    assert (tmp_path / "f.csv").read_text("utf-8-sig").startswith("time,prediction,se,low,high")


def test_series_command_forecasts_with_future_regressors(command, tmp_path):
    data = simulate_quarters()
    data.assign(y=data.y + 10 * data.x).to_csv(path := tmp_path / "data.csv", index=False)
    (future := tmp_path / "future.csv").write_text("x\n0\n5\n")
    options = ["--period", 1, "--max-order", 1, "--folds", 2, "--jobs", 1, "--json"]

    output = json.loads(command("series", path, "y ~ x", *options, "--future", future).stdout)

    assert_allclose([row["prediction"] for row in output["forecast"]], [30, 85], atol=4)
