"""`compare_forecasts`, `get_held_out_predictions`, and `pair` on held-out losses."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.fft import dct
from scipy.stats import t, ttest_rel
from series_data import simulate_quarters
from sklearn.linear_model import Ridge

import whichmodel as wm

MODELS = {"mean": "y ~ 1", "line": "y ~ x", "ridge": wm.Estimator(Ridge(50), "y ~ x")}


def compute_cosine_t(values):
    df = int(0.4 * len(values) ** (2 / 3))
    variance = np.mean(dct(values, norm="ortho")[1 : df + 1] ** 2)
    return values.mean() / np.sqrt(variance / len(values)), df


def test_walk_forward_table_follows_the_definitions():
    data = simulate_quarters(240)
    result = wm.compare(MODELS, data, time="date", folds=wm.WalkForward(5), detect_dependence=False)
    points, table = result.get_held_out_predictions(), result.compare_forecasts("mean").table

    errors = points.rsub(data.y[points.index], axis=0) ** 2
    gains = (errors["mean"] - errors["line"]).to_numpy()
    dm, df = compute_cosine_t(gains)
    cw = compute_cosine_t(gains + (points["mean"] - points["line"]).to_numpy() ** 2)[0]
    assert_allclose(points["mean"].iloc[0], data.y[:40].mean())
    assert_allclose(table["r2_oos"], 1 - errors.mean() / errors["mean"].mean())
    expected = [dm, 2 * t.sf(dm, df), cw, t.sf(cw, df)]
    assert_allclose(table.loc["line", ["dm", "p_dm", "cw", "p_cw"]], expected)
    assert np.isnan(table.loc["ridge", "cw"]) and table["p_mcs"].max() == 1


def test_shuffled_folds_give_a_paired_t_test_and_no_clark_west(cubic):
    result = wm.compare({"line": "y ~ x", "square": "y ~ poly(x, 2)"}, cubic, criteria="aic")
    table = result.compare_forecasts("line").table

    errors = result.get_held_out_predictions().rsub(cubic.y, axis=0) ** 2
    p = ttest_rel(errors["line"], errors["square"]).pvalue
    assert_allclose(table.loc["square", "p_dm"], p)
    assert_allclose(table["p_mcs"].min(), p, atol=0.015)
    assert table["cw"].isna().all()


def test_verdict_names_winner_and_keeps_copies_in_the_confidence_set(cubic):
    models = {"mean": "y ~ 1", "cubic": "y ~ poly(x, 3)", "copy": "y ~ x + I(x^2) + I(x^3)"}
    tests = wm.compare(models, cubic).compare_forecasts("mean")

    assert str(tests).startswith("'cubic' and 'copy' forecast better than 'mean'.")
    assert_allclose(tests.table["p_mcs"], [0, 1, 1], atol=0.01)
    assert len(tests.plot().lines) == 3


def test_models_without_point_forecasts_use_the_log_score(cubic):
    result = wm.compare({k: wm.GaussianMixture(k, ["x", "y"]) for k in (1, 2)}, cubic, folds=2)

    table = result.compare_forecasts("1").table

    assert_allclose(table["cv"], result.table["cv"])
    with pytest.raises(wm.InputError, match="not a held-out score"):
        result.compare_forecasts("1", "aic")


def test_pair_uses_held_out_losses_for_a_learner_and_under_walk_forward():
    data = simulate_quarters(240)
    shuffled = wm.compare(MODELS, data[["x", "y"]], detect_dependence=False)
    forward = wm.compare(["y ~ 1", "y ~ x"], data, time="date", folds=wm.WalkForward(5))

    pair, nested = shuffled.pair("ridge", "mean"), forward.pair("y ~ 1", "y ~ x")

    assert_allclose(pair.loss_difference, -shuffled.table["cv_mse"].diff(-2)["mean"])
    assert "'ridge' predicts better than 'mean' by CV MSE" in str(pair)
    assert nested.p_lrt is None and nested.p_cw < 0.01 and "Clark-West" in str(nested)
    assert "F test" not in forward.verdict


def test_benchmark_option_prints_the_tests(command, tmp_path):
    simulate_quarters(240).to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--time", "date", "--walk-forward", "all", "--benchmark", 1, "--json"]

    result = command("compare", path, "-m", "y ~ 1", "-m", "y ~ x + lag(y, 4)", *options)

    output = json.loads(result.stdout)
    assert output["benchmark"] == "y ~ 1" and output["models"][1]["r2_oos"] > 0.1
