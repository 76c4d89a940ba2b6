"""Time-series models in a comparison and in studies: common steps, folds and tests."""

import numpy as np
import pytest
from diagnostic_helpers import get_diagnostic_message
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from series_data import load_air_passengers, load_nile, simulate_quarters
from sklearn.linear_model import Ridge

import whichmodel as wm

AR1, WALK = wm.ARIMA("y", (1, 0, 0)), wm.ARIMA("y", (0, 1, 0))


def test_models_are_scored_after_the_longest_prefix():
    data = simulate_quarters()
    models = {"ar": AR1, "seasonal": wm.ARIMA("y", (0, 0, 0), (0, 1, 0), 4), "line": "y ~ x"}
    result = wm.compare(models, data, criteria="aic,bic")

    assert result.n_obs == 76 and list(result.pointwise("aic").index) == list(range(4, 80))
    assert_allclose(result.fits["ar"].loglik, wm.fit(AR1, data).pointwise[4:].sum())
    assert_allclose(result.fits["line"].loglik, wm.fit("y ~ x", data[4:]).loglik)
    assert "from step 5, because 'seasonal'" in get_diagnostic_message(
        result, "conditioning_prefix"
    )


def test_fitted_models_compare_like_their_candidates():
    data, models = simulate_quarters(), {"ar": AR1, "walk": WALK, "line": "y ~ x"}
    fits = {name: wm.fit(model, data) for name, model in models.items()}

    assert_allclose(wm.compare(fits, folds=2).table, wm.compare(models, data, folds=2).table)
    with pytest.raises(wm.IncomparableError, match="series of 79 steps"):
        wm.compare({"all": fits["ar"], "later": wm.fit(AR1, data[1:])})


def test_missing_predictor_of_a_rival_deletes_no_time_step():
    data = simulate_quarters()
    data.loc[[10, 40], "x"] = np.nan
    result = wm.compare({"ar": AR1, "line": "y ~ x"}, data, criteria="aic")

    expected = np.delete(wm.fit(AR1, data).pointwise, [10, 40])
    assert_allclose(result.fits["ar"].pointwise, expected)


@pytest.mark.parametrize("scale, shift", [(1e-6, 0), (1e3, 0), (1.8, 1e5)])
def test_choice_of_differencing_does_not_depend_on_units(scale, shift):
    data, models = simulate_quarters(), [AR1, WALK, wm.ARIMA("y", (0, 1, 1)), wm.ETS("y")]
    original, rescaled = (
        wm.compare(models, rows, criteria="aic,cv", folds=2, n_jobs=1).table
        for rows in (data, data.assign(y=scale * data.y + shift))
    )

    columns = ["aic_diff", "aic_se", "cv_diff", "cv_se"]
    assert_allclose(rescaled[columns], original[columns], atol=0.01)


def test_equivalent_arima_and_ets_models_of_the_nile_are_close():
    result = wm.compare([wm.ARIMA("y", (0, 1, 1)), wm.ETS("y")], load_nile(), criteria="aic")

    assert np.ptp(result.table["loglik"]) < 1
    assert len(result.plausible("aic")) == 2


@pytest.mark.parametrize("horizon, lead", [(0, 1), (1, 1), (3, 3), ("9 months", 3)])
def test_random_walk_forecast_is_the_value_at_the_horizon(horizon, lead):
    data = simulate_quarters()
    errors = wm.compare({"m": WALK}, data, criteria="cv_mse", horizon=horizon).pointwise("cv_mse")

    assert_allclose(errors["m"], data.y.diff(lead)[errors.index] ** 2)
    assert errors.index[-1] == 79 and len(errors) == 40


def test_white_noise_and_regression_have_the_same_held_out_scores():
    models = {"arima": wm.ARIMA("y ~ x", (0, 0, 0)), "line": "y ~ x"}
    for folds in (4, wm.WalkForward(3, train_size=20)):
        scores = wm.compare(models, simulate_quarters(), folds=folds).pointwise("cv")

        assert_allclose(scores["arima"], scores["line"])


def test_learner_is_compared_by_walk_forward_errors():
    result = wm.compare(
        {"ar": AR1, "ridge": wm.Estimator(Ridge(), "y ~ x")}, simulate_quarters(), folds=2, n_jobs=1
    )

    assert result.criteria == ("cv_mse", "cv_mae")
    assert all(
        split.train.max() < split.test.min() for split in result.state.held_out.fold_plan.splits
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"folds": wm.PurgedKFold(3)}, "only on earlier steps"),
        ({"folds": wm.KFold(3)}, "number of folds"),
        ({"groups": np.arange(80) % 8}, "`groups` cannot be given"),
        ({"horizon": "date"}, "number of steps ahead"),
        ({"missing": "fiml"}, "no likelihood for an incomplete row"),
    ],
)
def test_unsupported_option_is_refused(options, message):
    with pytest.raises(wm.InputError, match=message):
        wm.compare([AR1, WALK], simulate_quarters(), **options)


def test_pair_gives_the_test_that_the_relation_allows():
    models = {"mean": "y ~ 1", "ar": AR1, "arma": wm.ARIMA("y", (1, 0, 1)), "walk": WALK}
    result = wm.compare(models, simulate_quarters(200, seasonality=0), criteria="aic", n_jobs=1)

    assert result.pair("mean", "ar").p_lrt < 1e-3
    assert result.pair("ar", "arma").relation == "nested"
    assert result.pair("mean", "arma").p_lrt is None  # The two extra roots can cancel.
    assert result.pair("mean", "arma", replicates=19).p_bootstrap == 0.05
    assert result.pair("ar", "walk").p_lrt is None  # A unit root has no chi-square test.


@pytest.mark.parametrize("seasonal_order, is_flagged", [((0, 0, 0), True), ((0, 1, 1), False)])
def test_missed_season_is_reported_with_its_period(seasonal_order, is_flagged):
    model = wm.ARIMA("y", (0, 1, 1), seasonal_order, 12)
    result = wm.compare([model, WALK], load_air_passengers(), criteria="bic")

    assert ("period=12" in get_diagnostic_message(result, "residual_autocorrelation")) == is_flagged


def test_averaged_forecasts_have_intervals():
    data, future = load_nile(), {"year": [1971, 1972]}
    result = wm.compare([wm.ARIMA("log(y)", (0, 1, 1)), wm.ETS("y")], data, criteria="aic")

    table, weights = result.predict(future, interval=True), result.weights("aic")
    tables = [weights[name] * fit.forecast(2).table for name, fit in result.fits.items()]
    assert_allclose(table["prediction"], sum(tables)["prediction"])
    assert_allclose(table["se"], sum(tables)["se"], rtol=0.05)


def test_report_has_forecast_figure_and_methods(tmp_path):
    airline = wm.ARIMA("log(passengers) ~ 1", (0, 1, 1), (0, 1, 1), 12)
    result = wm.compare([airline, wm.ETS("passengers")], load_air_passengers(), criteria="bic")
    result.save(tmp_path / "report.md")

    observed, forecast = result.plot("forecast").lines
    assert len(forecast.get_ydata()) == 24 and np.nanmax(observed.get_ydata()) == 622
    assert "Hyndman" in (tmp_path / "report.md").read_text()


def test_study_recovers_order_and_scores_common_steps():
    y = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=300))
    truth = wm.fit(AR1, {"y": y, "x": np.sin(np.arange(300))})
    models = {"line": "y ~ x", "ar": AR1, "walk": wm.ARIMA("y", (0, 0, 0), (0, 1, 0), 50)}

    study = wm.study(models, truth, n=200, draws=10, criteria="bic", n_jobs=1)

    assert all(draw.choices["bic"] == ["ar"] for draw in study.replicates)
    losses = np.mean([[draw.fresh["ar"], draw.fresh["line"]] for draw in study.replicates], axis=0)
    assert_allclose(losses / 150, np.log(2 * np.pi * np.e * np.array([1, 4 / 3])), atol=0.15)


@pytest.mark.parametrize("simulate", [False, True])
def test_stability_keeps_time_order_and_gaps(simulate):
    data = simulate_quarters(200, seasonality=0).sample(frac=1, random_state=0)
    data.loc[100, "y"] = np.nan
    models = {"mean": "y ~ 1", "ar": AR1}

    study = wm.stability(
        models, data, draws=6, simulate=simulate, criteria="bic", time="date", n_jobs=1
    )

    assert [draw.choices["bic"] for draw in study.replicates] == [["ar"]] * 6


def test_model_file_builds_time_series_models(command, tmp_path):
    simulate_quarters().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "models.toml").write_text(
        '[models]\nar = { formula = "y ~ x", order = [1, 0, 1] }\n'
        'smooth = { ets = true, outcome = "y", season = "A", period = 4 }\n'
    )

    arguments = ["--models", tmp_path / "models.toml", "--horizon", 2, "--folds", 2]
    output = command("compare", tmp_path / "data.csv", *arguments).output

    assert "ARIMA and ETS" in output and "forecasting 2 steps ahead" in " ".join(output.split())
