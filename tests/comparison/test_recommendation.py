"""The rule for `recommended`, and the output that follows it."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LinearRegression

import whichmodel as wm


def simulate_regression(noncentrality, seed, n=200):
    """Return data in which the extra predictor `z` has exactly this noncentrality, given `x`."""
    x, z, noise = np.random.default_rng(seed).normal(size=(3, n))
    residual = z - np.polyval(np.polyfit(x, z, 1), x)
    slope = np.sqrt(noncentrality) / np.linalg.norm(residual)
    return {"x": x, "z": z, "y": 1 + x + slope * z + noise}


@pytest.mark.parametrize(
    "large_loglik, expected",
    [
        (-98.0, "small"),  # Both criteria prefer the small model.
        (-93.0, "small"),  # AIC prefers the large model by 6, which does not reject BIC's choice.
        (-91.0, "large"),  # BIC prefers the small model, but it is 10 behind in AIC.
        (-80.0, "large"),
    ],
)
def test_recommended_is_bic_choice_unless_prediction_rejects_it(large_loglik, expected):
    models = {"small": wm.Reported(-100, 2, 1000), "large": wm.Reported(large_loglik, 6, 1000)}

    assert wm.compare(models).recommended == expected


def test_recommended_is_simplest_retained_model_when_bic_choice_is_rejected():
    # AIC is 204, 193 and 190.
    models = {
        "small": wm.Reported(-100, 2, 74_000),
        "medium": wm.Reported(-90.5, 6, 74_000),
        "large": wm.Reported(-87, 8, 74_000),
    }

    result = wm.compare(models)

    assert (result.best("bic"), result.best("aic")) == ("small", "large")
    assert result.recommended == "medium"


def test_recommended_prefers_parametric_model_to_learner_that_ties():
    learner = wm.Estimator(LinearRegression(), "y ~ x + z")

    result = wm.compare({"learner": learner, "line": "y ~ x + z"}, simulate_regression(50, 0))

    assert result.recommended == "line"


def test_recommended_is_none_with_too_few_groups_to_reject_a_model():
    result = wm.compare(["y ~ 1", "y ~ x"], simulate_regression(0, 1), groups=np.arange(200) % 3)

    assert result.recommended is None
    assert str(result).startswith("No model can be recommended.")


@pytest.mark.parametrize("seed", range(25))
def test_recommendation_is_plausible_and_independent_of_model_order(seed):
    data = simulate_regression(seed, seed)
    formulas = ["y ~ 1", "y ~ x", "y ~ x + z", "y ~ x * z", "y ~ poly(x, 3)", "y ~ z"]

    result = wm.compare(formulas, data)

    assert result.recommended in result.plausible("loo")
    assert result.recommended == wm.compare(formulas[::-1], data).recommended
    assert f"'{result.recommended}'" in str(result).splitlines()[0]


def test_verdict_never_calls_a_significantly_different_pair_inseparable():
    results = [
        wm.compare(["y ~ x", "y ~ x + z"], simulate_regression(6, seed)) for seed in range(30)
    ]

    retained = [result for result in results if len(result.plausible("loo")) == 2]
    is_significant = [result.pair("y ~ x", "y ~ x + z").p_lrt <= 0.05 for result in retained]
    assert set(is_significant) == {False, True}
    assert ["cannot separate" not in result.verdict for result in retained] == is_significant


def test_every_output_follows_the_recommended_model(command, tmp_path):
    data = simulate_regression(100, 120)
    result = wm.compare(["y ~ x", "y ~ x + z"], data)
    path = tmp_path / "data.csv"
    result.fits["y ~ x + z"].data.to_frame().to_csv(path, index=False)

    cli_result = command("compare", path, "-m", "y ~ x", "-m", "y ~ x + z", "--json")

    assert json.loads(cli_result.stdout)["recommended"] == result.recommended == "y ~ x + z"
    assert str(result).startswith("Use 'y ~ x + z'")
    assert "Comparison of 2 models of y: Gaussian regression" in str(result)
    assert str(result).count("\nmodel ") == 1
    html = result._repr_html_()
    assert html.index("Use &#39;y ~ x + z&#39;") < html.index("<table")


@pytest.mark.parametrize("n", [400, 20_000])
def test_default_weights_match_normal_approximation_to_bootstrap(n):
    a, b, noise = np.random.default_rng(122).normal(size=(3, n))
    result = wm.compare(["y ~ a", "y ~ b"], {"a": a, "b": b, "y": a + b + noise})
    table = result.table

    # The bootstrapped gap is normal, with the observed gap as mean and the paired error as SD.
    gaps = np.random.default_rng(0).normal(table.loo_diff.max(), table.loo_se.max(), 100_000)
    expected = softmax([-gaps / 2, np.zeros_like(gaps)], axis=0)[0].mean()
    assert result.weights("loo").min() == pytest.approx(expected, abs=0.03)
    assert expected > 0.05
    assert result.weights("aic").min() < 0.01
    new_row = {"a": [2.0], "b": [-2.0]}
    predictions = [fit.predict(new_row)[0] for fit in result.fits.values()]
    assert_allclose(result.predict(new_row), result.weights("loo") @ predictions)
    assert_allclose(result.predict(new_row, "aic"), result.weights("aic") @ predictions)


def test_count_output_is_one_short_table_with_the_recommended_model(rng):
    values = rng.normal(size=(200, 2)) + np.repeat([[0, 0], [0, 8]], 100, axis=0)
    models = [
        wm.GaussianMixture(count, covariance=structure)
        for structure in ("full", "tied", "diag", "spherical")
        for count in range(1, 4)
    ]

    result = wm.compare(models, dict(zip("ab", values.T, strict=True)), criteria="aic,bic,caic")

    text = str(result)
    assert result.to_dict()["recommended_count"] == 2
    assert f"\n{result.recommended} " in text
    assert text.count("\nmodel ") == 1
    assert "The leading 10 of 12 rows are shown." in " ".join(text.split())


def test_recommended_count_is_null_when_no_mixture_can_be_recommended(rng):
    models = [wm.GaussianMixture(count) for count in (1, 2)]

    result = wm.compare(
        models, {"a": rng.normal(size=90)}, criteria="bic", groups=np.arange(90) % 9
    )

    assert (result.to_dict()["recommended"], result.to_dict()["recommended_count"]) == (None, None)


def test_verdict_explains_why_saturated_winner_is_not_recommended():
    data = dict(zip("abcdefghijkly", np.random.default_rng(0).normal(size=(16, 13)).T, strict=True))
    result = wm.compare({"null": "y ~ 1", "all": "y ~ ."}, data, criteria="aic,bic", n_jobs=1)
    assert (result.best("aic"), result.best("bic"), result.recommended) == ("all", "all", "null")
    assert "14 parameters for n = 16, so its lead in AIC and BIC is unreliable" in result.verdict
