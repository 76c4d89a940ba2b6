"""The count of regimes in series that the switching models describe badly or barely."""

import numpy as np
import pytest
from scipy.signal import lfilter

import whichmodel as wm
from whichmodel.families.time_series.markov.persistence import fit_vector_autoregression
from whichmodel.report.figures.drawing import select_chart

IS_VOLATILE = np.repeat(np.arange(10) % 2, [50, 30, 70, 20, 40, 45, 25, 60, 35, 25])
NOISE = np.random.default_rng(18).normal(size=(2, len(IS_VOLATILE)))
RETURNS = NOISE[0] * (1 + 3 * IS_VOLATILE)


@pytest.mark.parametrize(
    "values",
    [NOISE[0] * (1 + 200 * IS_VOLATILE), np.append(RETURNS, 1e4), RETURNS * 1e150],
    ids=["narrow state", "outlier", "extreme units"],
)
@pytest.mark.filterwarnings("error")
def test_two_regimes_are_counted_and_drawn(values):
    result = wm.compare_regimes({"y": values}, max_states=3)
    assert result.verdict.startswith("Keep 2 regimes")
    assert select_chart(result.document).kind == "states"
    assert [chart.title for chart in result.document.charts()].count(
        f"State probabilities: {result.recommended}"
    ) == 1


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"y": 1.0 * (NOISE[0] < 3 * IS_VOLATILE - 1.5)}, "no switching model could be fitted"),
        ({"y": RETURNS.cumsum()}, "'y' drifts like a random walk"),
        ({"x": NOISE[1], "y": RETURNS.cumsum()}, "'y' drifts like a random walk"),
        (dict(zip("xy", lfilter([1], [1, -0.7], NOISE), strict=True)), "vector autoregression"),
    ],
    ids=["binary", "prices", "prices in one column", "autocorrelated columns"],
)
def test_no_count_without_an_adequate_switching_model(data, reason):
    result = wm.compare_regimes(data, list(data), max_states=2)
    assert result.recommended is None
    assert reason in result.verdict


def test_lasting_level_shifts_are_not_a_random_walk():
    result = wm.compare_regimes({"y": NOISE[0] + 50 * IS_VOLATILE}, max_states=2)
    assert result.verdict.startswith("Keep 2 regimes")


def test_autoregression_bic_matches_regression_on_previous_step():
    count = len(RETURNS)
    regression = wm.fit("y ~ x", {"y": RETURNS[1:], "x": RETURNS[:-1]})
    expected = -2 * regression.loglik * count / (count - 1) + 3 * np.log(count)
    assert fit_vector_autoregression(RETURNS[None]).bic == pytest.approx(expected)


def test_ragged_garch_order_is_an_input_error():
    with pytest.raises(wm.InputError, match="order"):
        wm.GARCH("y", order=(1, (1, 2)))


@pytest.mark.parametrize(
    ("smaller", "larger", "method"),
    [
        (wm.HiddenMarkov(1, "y"), wm.HiddenMarkov(2, "y"), None),
        ("y ~ 1", wm.HiddenMarkov(2, "y"), None),
        ("y ~ 1", wm.GARCH("y"), None),
        (wm.GARCH("y"), wm.GARCH("y", distribution="t"), "boundary mixture"),
    ],
)
def test_nested_pairs_get_only_a_valid_test(smaller, larger, method):
    pair = wm.compare({"a": smaller, "b": larger}, {"y": RETURNS}, criteria="aic").pair("a", "b")
    assert pair.relation == "nested"
    if method is None:
        assert "parametric bootstrap" in str(pair)
        assert "distinguishable" not in str(pair)
    else:
        assert method in str(pair)


def test_state_does_not_collapse_onto_zero_returns():
    returns = np.where(NOISE[1] > 1, 0.0, RETURNS)
    fitted = wm.fit(wm.HiddenMarkov(3, "y"), {"y": returns})
    states = fitted.states()
    pooled_sd = np.sqrt(states["share"] @ states["sd of y"] ** 2)
    assert states["sd of y"].min() >= 0.0199 * pooled_sd


def test_local_maximum_beats_start_that_diverges_onto_zero_returns():
    assert wm.fit(wm.HiddenMarkov(3, "y"), {"y": np.where(NOISE[1] > 1.3, 0.0, RETURNS)}).converged
