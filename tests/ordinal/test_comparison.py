"""The default rule, the verdicts, groups, and the errors of ordinal factor models."""

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from ordinal_data import (
    ODD_AND_EVEN,
    ONE_FACTOR,
    OPPOSITE_SKEWS,
    TWO_FACTORS,
    load_ratings,
    simulate_ratings,
)

import whichmodel as wm

RIVALS = {"one": ONE_FACTOR, "two": ODD_AND_EVEN}
SYMMETRIC = [(-1.3, -0.5, 0.5, 1.3)]


def get_measures(result):
    return {fit.observed.measure for fit in result.fits.values()}


def test_opposite_skews_give_one_factor_by_default_and_two_if_normal():
    data = simulate_ratings(2500, [0.7] * 8, OPPOSITE_SKEWS)
    normal_models = {name: wm.CFA(syntax, ordered=False) for name, syntax in RIVALS.items()}

    result, normal = (wm.compare(m, data, criteria="aic,bic") for m in (RIVALS, normal_models))

    assert (result.recommended, normal.recommended) == ("one", "two")
    assert "ordinal likelihood, probit" in result.document.title
    assert "ordinal_likelihood" in get_diagnostic_codes(result)


def test_factor_ladder_and_parallel_analysis_find_one_factor_behind_skewed_items():
    data = simulate_ratings(1000, [0.8] * 8, OPPOSITE_SKEWS)

    result = wm.factor_ladder(data)

    assert result.recommended == "1 factor"
    assert list(result.fits) == ["0 factors", "1 factor", "2 factors"]
    assert get_measures(result) == {"mass"}
    counts = [wm.parallel_analysis(data, draws=20, ordered=o).n_factors for o in (None, False)]
    assert counts == [1, 2]


def test_factor_ladder_finds_correlated_factors_that_parallel_analysis_misses():
    loadings = 0.8 * np.linalg.cholesky([[1, 0.8], [0.8, 1]]).repeat(4, axis=0)
    data = simulate_ratings(1000, loadings)

    assert wm.parallel_analysis(data, draws=20).n_factors == 1
    assert wm.factor_ladder(data).recommended == "2 factors"


def test_symmetric_five_point_items_stay_continuous():
    result = wm.compare(RIVALS, simulate_ratings(2500, [0.7] * 8, SYMMETRIC), criteria="bic")

    assert get_measures(result) == {"density"}
    assert "normal likelihood" in result.document.title


@pytest.mark.parametrize(
    "thresholds, rival, measure",
    [
        (SYMMETRIC, wm.EFA(1, ordered=True), "mass"),
        (SYMMETRIC, wm.LatentClass(1, "x1:x8"), "mass"),
        ([(0.0,)], wm.EFA(1), "mass"),
        ([(0.0,)], wm.EFA(1, ordered=False), "density"),
        ([(0.0,)], wm.Saturated(), "density"),
        ([(0.0,)], wm.CFA(f"{ONE_FACTOR}; x1 ~ x2"), "density"),
    ],
)
def test_one_decision_covers_every_candidate(thresholds, rival, measure):
    data = simulate_ratings(200, [0.7] * 8, thresholds)

    result = wm.compare([ONE_FACTOR, rival], data, criteria="bic")

    assert get_measures(result) == {measure}
    assert ("ratings_as_continuous" in get_diagnostic_codes(result)) == (measure == "density")


def test_equivalent_models_tie_despite_monte_carlo_error():
    loadings = 0.7 * np.linalg.cholesky(0.5 + 0.5 * np.eye(3)).repeat(3, axis=0)
    lines = ["a =~ x1 + x2 + x3", "b =~ x4 + x5 + x6", "c =~ x7 + x8 + x9"]
    models = {
        "correlated": "; ".join(lines),
        "second-order": "; ".join([*reversed(lines), "g =~ a + b + c"]),
    }

    result = wm.compare(models, simulate_ratings(400, loadings), criteria="aic,bic")

    assert result.fits["correlated"].loglik != result.fits["second-order"].loglik
    assert result.pair("correlated", "second-order").relation == "equivalent"
    assert result.state.rankings["bic"].tied == list(models)


@pytest.mark.parametrize(
    "first, second, relation",
    [
        (TWO_FACTORS, f"{TWO_FACTORS}; f =~ x5", "nested"),
        (TWO_FACTORS, wm.EFA(2, "x1:x8"), "nested"),
        (wm.CFA(TWO_FACTORS, "group", "scalar"), wm.CFA(TWO_FACTORS, "group", "metric"), "nested"),
        (f"{TWO_FACTORS}; x1 ~~ x6", f"{TWO_FACTORS}; f =~ x5", "overlapping"),
        (TWO_FACTORS, wm.CFA(TWO_FACTORS, link="logit"), "non-nested"),
    ],
)
def test_pair_classifies_the_relation(first, second, relation):
    pair = wm.compare({"a": first, "b": second}, load_ratings(), criteria="aic").pair("a", "b")

    assert pair.relation == relation
    assert (pair.p_lrt is not None) == (relation == "nested")


def test_modification_index_finds_the_omitted_covariance():
    data = simulate_ratings(800, [[0.6, 0.45]] * 2 + [[0.7, 0]] * 6)
    fit, freed = (wm.fit(syntax, data) for syntax in (ONE_FACTOR, f"{ONE_FACTOR}; x1 ~~ x2"))

    indices = fit.modification_indices()

    assert indices.index[0] == "x1 ~~ x2"
    assert_allclose(indices["mi"].iloc[0], 2 * (freed.loglik - fit.loglik), rtol=0.25)


def test_compare_invariance_releases_the_shifted_item():
    shifts = np.outer(np.arange(1200) % 2, 0.3 * 0.7 + 0.5 * (np.arange(8) == 2))
    data = simulate_ratings(1200, [0.7] * 8, shifts=shifts).assign(group=np.arange(1200) % 2)

    result = wm.compare_invariance(ONE_FACTOR, data, "group", criteria="bic")

    assert result.recommended == "metric"
    assert result.releases.index.tolist() == [("scalar", "x3 ~ 1")]


def test_binary_items_cannot_test_metric_invariance():
    data = simulate_ratings(300, [0.7] * 8, [(0.2,)]).assign(group=np.arange(300) % 2)
    levels = ("configural", "metric", "scalar", "strict")

    counts = [wm.fit(wm.CFA(ONE_FACTOR, "group", level), data).n_params for level in levels]

    assert counts == [32, 32, 26, 18]


def test_category_that_a_group_lacks_gives_the_supremum():
    data = simulate_ratings(400, [0.7] * 8).assign(group=np.arange(400) % 2)
    data.loc[(data.group == 1) & (data.x1 == 2), "x1"] = 3
    data.loc[(data.group == 0) & (data.x2 == 4), "x2"] = 3
    separate = [wm.fit(ONE_FACTOR, rows) for _, rows in data.groupby("group")]

    fit = wm.fit(wm.CFA(ONE_FACTOR, "group"), data)

    assert "empty_category" in get_diagnostic_codes(fit)
    assert_allclose(fit.loglik, sum(part.loglik for part in separate), atol=0.04)
    assert fit.n_params == sum(part.n_params for part in separate) + 2
    assert fit.indices["df"] == 40


def test_category_that_a_fold_lacks_has_a_finite_score():
    data = simulate_ratings(200, [0.7] * 8)
    data.loc[0, "x1"] = 5

    result = wm.compare([ONE_FACTOR], data, criteria="cv", folds=2)

    assert "empty_category" in get_diagnostic_codes(result)
    assert np.isfinite(result.pointwise("cv")).all(axis=None)
    assert len(result.pointwise("cv")) == 200


def test_study_draws_from_an_ordinal_fit():
    truth = wm.fit(TWO_FACTORS, load_ratings())
    models = {"one": ONE_FACTOR, "two": TWO_FACTORS}

    study = wm.study(models, truth, n=300, draws=2, criteria="bic", n_jobs=1)

    assert "the true model, 'two', is chosen 100% by BIC" in str(study)


@pytest.mark.parametrize(
    "syntax, options, message",
    [
        (f"{ONE_FACTOR} + constant", {}, "'constant' has only one category"),
        (f"{ONE_FACTOR} + id", {}, "'id' looks like an ID"),
        (f"{ONE_FACTOR} + id", {"ordered": True}, "'id' has 600 distinct values"),
        (f"{ONE_FACTOR} + level", {"group": "group"}, "one category where group is 'a'"),
        (f"{ONE_FACTOR}; f ~ level", {"ordered": True}, r"observed predictor \(f ~ level\)"),
        (f"{ONE_FACTOR}; x1 ~~ x2", {"link": "logit"}, "residual covariance under the logit link"),
        (f"{ONE_FACTOR}; f ~ 1", {"ordered": True}, r"mean structure \(f ~ 1\)"),
        (f"{ONE_FACTOR}; x1 ~~ 0.5*x1", {"ordered": True}, "fixed or equal residual variance"),
        (ONE_FACTOR, {"ordered": True, "mean": "zero"}, 'mean="zero"'),
        (ONE_FACTOR, {"ordered": ["x1"]}, "ordered must be true, false or None"),
        (ONE_FACTOR, {"link": "cloglog"}, "cloglog"),
        (ONE_FACTOR, {"ordered": False, "link": "logit"}, "needs ordered items"),
        (ONE_FACTOR, {"group": "group", "group_partial": "x1 | t4"}, r"names x1 \| t4"),
    ],
)
def test_fit_refuses_by_name(syntax, options, message):
    data = load_ratings().assign(constant=1, id=range(600), level=np.arange(600) // 400)

    with pytest.raises(wm.InputError, match=message):
        wm.fit(wm.CFA(syntax, **options), data)


def test_ordered_model_refuses_a_covariance_matrix():
    moments = wm.Moments(pd.DataFrame(np.eye(3), list("abc"), list("abc")), 100)

    with pytest.raises(wm.InputError, match="need rows"):
        wm.fit(wm.EFA(1, ordered=True), moments)


def test_log_density_refuses_an_unfitted_category():
    data = load_ratings()

    with pytest.raises(wm.InputError, match="'x1' is 7"):
        wm.fit(ONE_FACTOR, data).log_density(data.assign(x1=7))


@pytest.mark.parametrize(
    "arguments, heading",
    [
        (["compare", "-m", ONE_FACTOR, "--criteria", "bic"], "ordinal likelihood, probit"),
        (
            ["compare", "-m", ONE_FACTOR, "--criteria", "bic", "--link", "logit"],
            "likelihood, logit",
        ),
        (["compare", "-m", ONE_FACTOR, "--criteria", "bic", "--no-ordered"], "factor model\n"),
        (["factors", "--max", "1", "--criteria", "bic", "--no-ordered"], "factor model\n"),
    ],
)
def test_command_line_options_select_the_likelihood(arguments, heading, tmp_path, command):
    simulate_ratings(200, [0.7] * 8).to_csv(tmp_path / "ratings.csv", index=False)

    result = command(*arguments, tmp_path / "ratings.csv")

    assert heading in result.output
