"""Fitted statsmodels time-series results as our own fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from series_data import simulate_quarters
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

import whichmodel as wm

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
DATA = simulate_quarters().set_index("date").asfreq("QS")


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: ARIMA(DATA.y, DATA.x, order=(1, 0, 1)).fit(),
        lambda: ARIMA(DATA.y.to_numpy(), order=(1, 1, 0), trend="t").fit(),
        lambda: SARIMAX(DATA.y, order=(1, 0, 0), seasonal_order=(0, 1, 0, 4), trend="c").fit(
            disp=0
        ),
        lambda: SARIMAX(DATA.y, DATA.x, order=(1, 1, 0), simple_differencing=True).fit(disp=0),
        lambda: AutoReg(DATA.y, [1, 3], "ct", seasonal=True, exog=DATA[["x"]]).fit(),
        lambda: AutoReg(DATA.y.to_numpy(), 2, "n", hold_back=5).fit(),
        lambda: ETSModel(DATA.y, error="mul").fit(disp=0),
    ],
)
def test_converted_result_has_same_likelihood_and_size(fit_model):
    result = fit_model()
    fit = wm.fit(result)

    has_variance = "sigma2" in getattr(result, "param_names", ())
    assert fit.n_params == len(result.params) + (not has_variance)
    assert_allclose(fit.loglik, result.llf, atol=0.02)


def test_autoreg_lags_are_compared_on_common_rows():
    longest_count = 0
    for seed in range(10):
        y = 100 * lfilter([1], [1, -0.6], np.random.default_rng(seed).normal(size=120))
        result = wm.compare([AutoReg(y, lag).fit() for lag in range(1, 7)], criteria="aic")
        longest_count += result.best("aic") == "AR(6)"

    expected = [AutoReg(y, lag, hold_back=6).fit().aic for lag in range(1, 7)]
    assert_allclose(result.table["aic"], expected)
    assert longest_count <= 2
    assert result.pair("AR(1)", "AR(2)").relation == "nested"


def test_autoreg_forecast_matches_statsmodels():
    result = AutoReg(DATA.y, 3).fit()
    table = wm.fit(result).forecast(6).table

    assert_allclose(table["prediction"], result.forecast(6))
    assert list(table.index) == list(result.forecast(6).index)


def test_results_compare_with_our_candidates():
    models = {"theirs": ARIMA(DATA.y, order=(0, 1, 1)).fit(), "ours": wm.ARIMA("y", (0, 1, 1))}
    table = wm.compare(models | {"line": "y ~ x"}, DATA, folds=2, n_jobs=1).table

    assert_allclose(table.loc["theirs"], table.loc["ours"], atol=1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"order": ([2], 0, 0)}, "only some lags"),
        ({"measurement_error": True}, "measurement_error=True"),
        ({"trend": "t"}, "lacks its lower powers"),
    ],
)
def test_unsupported_option_is_refused_by_name(options, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(SARIMAX(DATA.y, **options).fit(disp=0, maxiter=1))
