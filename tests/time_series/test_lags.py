"""`lag(x, k)` in formulas."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from series_data import simulate_quarters
from sklearn.linear_model import LinearRegression

import whichmodel as wm


def test_lags_follow_time_and_share_rows():
    data = simulate_quarters()
    models = {"one": "y ~ lag(y)", "three": "log(y) ~ lag(log(y), k=3) + I(lag(x, 1)^2)"}
    shifted = data.assign(a=data.y.shift(), b=np.log(data.y).shift(3), c=data.x.shift() ** 2)
    expected = wm.compare({"one": "y ~ a", "three": "log(y) ~ b + c"}, shifted, criteria="aic")

    for time in ("date", None):
        result = wm.compare(models, data.sample(frac=1, random_state=0), time=time, criteria="aic")
        assert result.n_obs == 77
        assert_allclose(result.table["aic"], expected.table["aic"])


def test_lag_stays_within_groups_and_skips_no_absent_time():
    panel = pd.concat([simulate_quarters(30, seed).assign(firm=seed) for seed in range(4)])
    panel = panel.assign(before=panel.groupby("firm").y.shift()).reset_index(drop=True)
    fit = wm.fit("y ~ lag(y, 1)", panel.drop(index=40)[::-1], time="date", groups="firm")

    assert fit.n_obs == 120 - 4 - 2
    assert_allclose(fit.coefficients, wm.fit("y ~ before", panel.drop(index=[40, 41])).coefficients)
    with pytest.raises(wm.InputError, match="name their column as `groups`"):
        wm.compare(["y ~ lag(y, 1)"], panel, time="date")


def test_groups_with_their_own_times_use_their_previous_row(rng):
    data = pd.DataFrame({"id": np.arange(60) % 6, "day": rng.permutation(60), "y": rng.random(60)})
    data["before"] = data.sort_values("day").groupby("id").y.shift()

    fit = wm.fit("y ~ lag(y, 1)", data, time="day", groups="id")

    assert_allclose(fit.loglik, wm.fit("y ~ before", data).loglik)


def test_lag_works_beside_arima_and_in_an_estimator():
    data = simulate_quarters()
    models = {
        "arima": wm.ARIMA("y ~ lag(x, 2)", (1, 0, 0)),
        "line": "y ~ lag(y, 1) + .",
        "sklearn": wm.Estimator(LinearRegression(), "y ~ lag(y, 1) + x"),
    }
    result = wm.compare(models, data, time="date", folds=2, n_jobs=1)

    assert result.n_obs == 78
    assert_allclose(*result.table.loc[["line", "sklearn"], "cv_mse"])


def test_row_order_is_reported_and_new_rows_give_their_lags():
    fit = wm.fit("y ~ lag(y, 1)", simulate_quarters()[["y"]])

    assert "time_order" in get_diagnostic_codes(fit)
    assert_allclose(fit.predict({"lag(y, 1)": [30.0]}), [fit.coefficients @ [1, 30]])
    with pytest.raises(wm.InputError, match="column of that name"):
        fit.predict({"y": [30.0]})


@pytest.mark.parametrize(
    "term, horizon, message",
    [
        ("lag(x, 0)", 0, "never looks ahead"),
        ("lag(x, -1)", 0, "never looks ahead"),
        ("lag(x, 1:2)", 0, "one whole number"),
        ("lag(scale(x), 1)", 0, "would look ahead"),
        ("lag(y, 3)", 4, "lag of at least 4"),
        ("lag(z, 1)", 0, "no column 'z'"),
    ],
)
def test_invalid_lag_is_refused(term, horizon, message):
    with pytest.raises(wm.InputError, match=message):
        wm.compare([f"y ~ {term}"], simulate_quarters(), time="date", horizon=horizon)


def test_study_derives_lags_from_each_simulated_series():
    data = simulate_quarters(200, seasonality=0)
    models = {"mean": "y ~ 1", "lagged": "y ~ lag(y, 1)", "ar": wm.ARIMA("y", (1, 0, 0))}

    for truth in (wm.fit(models["ar"], data), wm.compare(models, data, criteria="aic").fits["ar"]):
        draws = wm.study(models, truth, n=300, draws=2, criteria="bic", n_jobs=1).replicates
        assert all(draw.fresh["lagged"] < draw.fresh["mean"] - 20 for draw in draws)
    with pytest.raises(wm.InputError, match="independent rows"):
        wm.study(models, wm.fit(models["lagged"], data), n=50, draws=2)


def test_user_function_named_lag_is_refused():
    with pytest.raises(wm.InputError, match="built in"):
        wm.Regression("y ~ lag(x)", functions={"lag": np.negative})


@pytest.mark.parametrize("search", ["all_subsets", "best_subsets"])
def test_subset_search_refuses_lag_by_name(search):
    data = {"y": np.arange(20.0) ** 2, "x": np.arange(20.0)}
    with pytest.raises(wm.InputError, match=r"cannot compute lag\(y, 1\)"):
        getattr(wm, search)("y ~ x + lag(y, 1)", data)
