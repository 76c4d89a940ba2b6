"""Unconditional errors of model averages, against MuMIn (`from_r.R`) and between our two routes."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import whichmodel as wm
from whichmodel.search import subset_averages

RIGHT_SIDES = [" + ".join(terms) or "1" for size in range(4) for terms in combinations("xzg", size)]


def compare_subsets(outcome, data, criterion="aicc", **options):
    models = [wm.Regression(f"{outcome} ~ {terms}", **options) for terms in RIGHT_SIDES]
    return wm.compare(models, data, criteria=criterion)


@pytest.mark.parametrize(("outcome", "family"), [("mass", "gaussian"), ("present", "binomial")])
def test_averages_match_mumin(outcome, family, outcomes, r_results):
    result, expected = (
        compare_subsets(outcome, outcomes, family=family),
        r_results[f"{family}_subsets"],
    )

    for kind in ("full", "conditional"):
        table = result.coefficients(interval=True, conditional=kind == "conditional")
        reference = pd.DataFrame(expected[kind]).set_index("_row")
        reference = reference.rename({"gb": "g[b]", "gc": "g[c]"}).loc[table.index]
        assert_allclose(table[["estimate", "se"]], reference, rtol=1e-5)
    assert_allclose(
        result.predict(outcomes[:3], interval=True)["se"], expected["prediction_se"], 1e-5
    )


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("log(mass)", {"weights": "precision"}),
        ("count", {"family": "poisson"}),
        ("count", {"family": "negbin", "zero_inflation": "~ z"}),
        ("count", {"family": "poisson", "hurdle": "~ 1"}),
        ("precision", {"family": "negbin"}),
        ("rating", {"family": "ordinal"}),
        ("rating", {"family": "multinomial"}),
    ],
)
def test_all_subsets_match_comparison_of_the_same_models(outcome, options, outcomes):
    every = wm.all_subsets(f"{outcome} ~ x + z + g", outcomes, **options)
    result = compare_subsets(outcome, outcomes, every.criterion, **options)

    for conditional in (False, True):
        expected = result.coefficients(interval=True, conditional=conditional).sort_index()
        assert len(expected) >= 4
        pd.testing.assert_frame_equal(
            every.average_coefficients(conditional).sort_index(), expected, rtol=1e-3, atol=1e-6
        )
    pd.testing.assert_frame_equal(
        every.predict(outcomes[:3], interval=True),
        result.predict(outcomes[:3], interval=True),
        rtol=1e-3,
    )


def test_rows_can_be_selected_by_r_names(outcomes):
    table = wm.compare(["mass ~ x * g", "mass ~ x * g + z"], outcomes).coefficients(interval=True)

    selected = table.loc[["gb", "x:gc", "z"], "se"]

    assert list(selected.index) == ["g[b]", "g[c]:x", "z"]
    with pytest.raises(KeyError):
        table.loc["gd"]


def test_qaicc_multiplies_variances_by_c_hat(outcomes):
    model = wm.Regression("count ~ x", "poisson")

    result = wm.compare({"m": model}, outcomes)

    ratios = result.fits["m"].estimates()["se"] / wm.fit(model, outcomes).estimates()["se"]
    assert_allclose(ratios**2, result.table["c_hat"]["m"])


def test_sampled_subsets_give_nearly_the_exact_errors(monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 9)), columns=list("yabcdefgh"))
    exact = wm.all_subsets("y ~ .", data).average_coefficients()

    monkeypatch.setattr(subset_averages, "MAX_ERROR_SUBSETS", 32)

    assert_allclose(wm.all_subsets("y ~ .", data).average_coefficients()["se"], exact["se"], 0.01)


def test_averaged_probability_limits_stay_inside_the_unit_interval(outcomes):
    result = compare_subsets("present", outcomes, family="binomial")

    table = result.predict(outcomes.assign(x=outcomes["x"] * 4), interval=True)

    assert (table["prediction"] + 1.96 * table["se"]).max() > 1
    assert table["low"].min() > 0 and table["high"].max() <= 1


def test_interval_names_the_model_without_errors(outcomes):
    models = {"null": "mass ~ 1", "learner": wm.Estimator(LinearRegression(), "mass ~ x")}

    with pytest.raises(wm.UnavailableError, match="'learner' has no standard errors"):
        wm.compare(models, outcomes, n_jobs=1).predict(outcomes, interval=True)


def test_predict_option_saves_the_intervals(outcomes, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcomes.to_csv("data.csv", index=False)
    formulas = ["rating ~ x", "rating ~ x + z"]
    arguments = ["data.csv", "-m", formulas[0], "-m", formulas[1], "--criteria", "aic"]

    for family in ("poisson", "multinomial"):
        command("compare", *arguments, "--family", family, "--predict", "data.csv", "-o", "out.csv")

        result = wm.compare(
            [wm.Regression(item, family) for item in formulas], outcomes, criteria="aic"
        )
        expected = result.predict(outcomes, interval=True).to_numpy().reshape(len(outcomes), -1)
        assert_allclose(pd.read_csv("out.csv").iloc[:, outcomes.shape[1] :], expected)


def test_report_has_estimates_and_both_averages_with_limits(outcomes):
    document = compare_subsets("mass", outcomes).document

    titles = [table.title for table in document.details() if "low" in table.frame]

    assert titles == [
        "Estimates: mass ~ x",
        "Averaged coefficients",
        "Conditionally averaged coefficients",
    ]
