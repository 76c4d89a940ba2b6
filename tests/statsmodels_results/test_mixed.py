"""MixedLM results are refitted by maximum likelihood, with clusters as the units."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from diagnostic_helpers import get_diagnostic_codes
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from statsmodels.regression.mixed_linear_model import MixedLMParams

import whichmodel as wm

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")


@pytest.fixture
def pupils(rng):
    school = np.repeat(np.arange(24), rng.integers(6, 12, 24))
    room, (x, z, noise) = rng.integers(2, size=len(school)), rng.normal(size=(3, len(school)))
    intercept, slope, *room_effects = rng.normal(size=(4, 24))[:, school]
    y = 10 + intercept + (1 + 0.6 * slope) * x + np.choose(room, room_effects) + noise
    return pd.DataFrame({"y": y, "x": x, "z": z, "school": school, "room": room})


def fit_mixed_model(formula, data, reml=False, free=None, **options):
    return smf.mixedlm(formula, data, groups="school", **options).fit(reml=reml, free=free)


DIAGONAL_PATTERN = MixedLMParams.from_components(np.ones(2), np.eye(2), vcomp=np.empty(0))


@pytest.mark.parametrize(
    "options, n_params",
    [
        ({}, 4),
        ({"re_formula": "~x"}, 6),
        ({"re_formula": "~x", "free": DIAGONAL_PATTERN}, 5),
        ({"re_formula": "1", "vc_formula": {"room": "0 + C(room)"}}, 5),
        ({"vc_formula": {"room": "0 + C(room)"}}, 4),
        ({"re_formula": "1", "vc_formula": {"duplicate": "1"}}, 4),
    ],
)
def test_mixed_model_refits_reml_by_ml(pupils, options, n_params):
    fit = wm.fit(fit_mixed_model("y ~ x", pupils, reml=True, **options))

    assert_allclose(fit.loglik, fit_mixed_model("y ~ x", pupils, **options).llf, atol=1e-4)
    assert (fit.n_params, fit.n_obs) == (n_params, len(pupils))
    assert get_diagnostic_codes(fit) - {"rank_deficient"} == {"refitted"}


def test_mixed_model_scores_held_out_cluster_by_marginal_density(pupils):
    training_result = fit_mixed_model("y ~ x", pupils[pupils.school >= 4])
    expected = [
        multivariate_normal.logpdf(
            rows.y,
            training_result.predict(rows),
            training_result.scale * np.eye(len(rows)) + training_result.cov_re.iloc[0, 0],
        )
        for _, rows in pupils[pupils.school < 4].groupby("school")
    ]

    split = np.flatnonzero(pupils.school >= 4), np.flatnonzero(pupils.school < 4)

    result = wm.compare({"m": fit_mixed_model("y ~ x", pupils)}, folds=[split])

    assert_allclose(result.pointwise("cv")["m"] / -2, expected, atol=2e-3)


def test_compare_aggregates_regressions_by_mixed_model_clusters(pupils):
    shuffled = pupils.sample(frac=1, random_state=0)
    models = {
        "native": "y ~ x",
        "ols": smf.ols("y ~ x", shuffled).fit(),
        "intercept": fit_mixed_model("y ~ x", shuffled),
        "slope": fit_mixed_model("y ~ x", pupils, re_formula="~x"),
        "extra": fit_mixed_model("y ~ x + z", pupils, re_formula="~x"),
    }

    result = wm.compare(models, pupils, groups="school", folds=4)

    assert result.n_obs == 24 and "cluster_units" in get_diagnostic_codes(result)
    assert_allclose(*result.table.loc[["native", "ols"], ["bic", "cv"]].to_numpy())
    # The intercept and the slope of x have random effects in some model, and so are group-level.
    penalty = 2 * np.log(24) + np.log(len(pupils))
    assert_allclose(result.table.bic["ols"], -2 * models["ols"].llf + penalty)
    assert result.best("bic") == "slope" and "'slope'" in result.verdict
    for smaller, larger in (("ols", "intercept"), ("intercept", "slope"), ("slope", "extra")):
        assert result.pair(smaller, larger).relation == "nested"
    assert result.pair("ols", "intercept").p_lrt < 0.05 < result.pair("slope", "extra").p_lrt


def test_mixed_model_includes_jacobian_of_log_outcome(pupils):
    source_result = fit_mixed_model("np.log(y) ~ x", pupils)

    result = wm.compare(
        {"log": source_result, "plain": fit_mixed_model("y ~ x", pupils)}, criteria="aic"
    )

    expected = source_result.llf - np.log(pupils.y).sum()
    assert_allclose(result.table.loglik["log"], expected, atol=1e-4)


def test_mixed_model_with_zero_variance_matches_least_squares(pupils):
    pupils["y"] = pupils.z - pupils.groupby("school").z.transform("mean")

    fit = wm.fit(fit_mixed_model("y ~ 1", pupils))

    assert_allclose(fit.loglik, wm.fit("y ~ 1", pupils).loglik, atol=1e-6)
    assert "boundary" in get_diagnostic_codes(fit) and fit.converged


def test_mixed_models_with_nested_clusters_share_the_outer_ones(pupils):
    by_district = fit_mixed_model("y ~ x", pupils.assign(school=pupils.school // 2))

    result = wm.compare([fit_mixed_model("y ~ x", pupils), by_district], criteria="aic")

    assert result.n_obs == 12


def test_mixed_model_with_one_cluster_has_crossed_effects(pupils):
    pupils = pupils.assign(day=np.arange(len(pupils)) % 6, whole=1)
    components = {"school": "0 + C(school)", "day": "0 + C(day)"}
    source = smf.mixedlm("y ~ x", pupils, groups="whole", vc_formula=components).fit(reml=False)

    result = wm.compare({"a": source, "b": "y ~ x + (1 | school) + (1 | day)"}, pupils, folds=4)

    assert result.pair("a", "b").relation == "equivalent"


def test_mixed_model_predicts_as_statsmodels_does(pupils):
    source = fit_mixed_model("y ~ x + C(room)", pupils)

    predictions = wm.fit(source).predict(pupils[:5], target="population")

    assert_allclose(predictions, source.predict(pupils[:5]), rtol=1e-4)


def test_variance_shared_by_two_slopes_is_refused(pupils):
    source = fit_mixed_model("y ~ x", pupils, vc_formula={"slopes": "0 + x + z"})

    with pytest.raises(wm.InputError, match="'slopes' gives a row several effects"):
        wm.fit(source)
