"""Comparisons with mixed models: units, folds, penalties, tests, searches and studies."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from diagnostic_helpers import get_diagnostic_codes
from mixed_data import CROSSED, FROM_R, INTERCEPTS, SLOPES, load_data, simulate_groups
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm
from whichmodel.cli.main import main


def test_grouping_sets_units_and_keeps_every_criterion_in_the_verdict():
    models = {"pooled": "reaction ~ days", "intercepts": INTERCEPTS, "slopes": SLOPES}

    result = wm.compare(models, load_data("sleepstudy"))

    assert result.criteria == ("aic", "aicc", "bic", "cv") and result.recommended == "slopes"
    assert "set_aside" not in get_diagnostic_codes(result) and result.n_obs == 18
    assert "predicted new groups of subject" in result.verdict
    by_subject = result.pointwise("aic")
    assert_allclose(by_subject.sum(), result.table.aic)
    differences = by_subject.pooled - by_subject.slopes
    assert_allclose(result.table.aic_se["pooled"], differences.std() * np.sqrt(18))


def test_cv_scores_new_groups_by_joint_density():
    result = wm.compare({"m": SLOPES}, load_data("sleepstudy"), criteria="cv", folds="loo")

    assert_allclose(result.pointwise("cv").m / -2, FROM_R["new_subjects"], atol=1e-3)


def test_hold_out_rows_scores_each_row_given_its_group():
    splits = [(np.delete(np.arange(180), row), [row]) for row in range(12)]

    result = wm.compare(
        [SLOPES, INTERCEPTS], load_data("sleepstudy"), folds=splits, hold_out="rows"
    )

    assert_allclose(result.pointwise("cv")[SLOPES] / -2, FROM_R["new_rows"], atol=1e-3)
    assert "new rows of known groups of subject" in result.verdict
    assert "AIC and AICc are excluded" in result.verdict and result.n_obs == 180


def test_declared_groups_select_the_crossed_factor_to_hold_out():
    data = load_data("penicillin")

    result = wm.compare([CROSSED, "diameter ~ (1 | plate)"], data, groups="plate", folds="loo")

    by_plate = result.pointwise("cv")[CROSSED].groupby(data.plate).sum()
    assert_allclose(by_plate / -2, FROM_R["new_plates"], atol=1e-3)
    assert "new groups of plate, within known groups of sample" in result.verdict


def test_crossed_folds_hold_out_both_factors_and_errors_cluster_on_both(rng):
    data = simulate_groups(rng, 12, 8)
    models = {"a": "y ~ x + (1 | g) + (1 | h)", "b": "y ~ z + (1 | g) + (1 | h)"}

    result = wm.compare(models, data, repeats=2)

    splits = result.state.held_out.fold_plan.splits
    assert (np.bincount(np.concatenate([split.test for split in splits])) == 2).all()
    for split in splits:
        assert not any(data[f][split.train].isin(data[f][split.test]).any() for f in "gh")
    differences = result.pointwise("aic").diff(axis=1).b
    differences -= differences.mean()
    by_g, by_h = (differences.groupby(data[f]).sum().var() * data[f].nunique() for f in "gh")
    expected = max(by_g, by_h, by_g + by_h - differences @ differences)
    assert_allclose(result.table.aic_se.max() ** 2, expected)


def test_nested_groupings_use_the_outermost_as_units():
    models = ["strength ~ 1", "strength ~ (1 | batch:cask)", "strength ~ (1 | batch / cask)"]

    result = wm.compare(models, load_data("pastes"))

    assert result.n_obs == 10 and result.recommended == models[1]
    assert result.pair(*models[1:]).relation == "nested"


@pytest.mark.parametrize(
    "models, reason",
    [
        (
            ["y ~ x + factor(g)", "y ~ x + (1 | g)"],
            "'y ~ x + factor(g)' has a fixed effect for each g",
        ),
        (["y ~ x", "y ~ x + (1 | f)"], "f has only 3 groups"),
    ],
)
def test_rows_are_held_out_if_new_groups_cannot_be(rng, models, reason):
    result = wm.compare(models, simulate_groups(rng))

    assert reason in result.verdict and np.isfinite(result.table.cv_se).all()


def test_bic_counts_groups_for_group_level_parameters(rng):
    # The intercept, z and each variance of g are group-level, in every model of the table.
    counts = {"y ~ x + z": (2, 2), "y ~ x + z + (1 | g)": (3, 2), "y ~ f + (1 | g)": (2, 3)}

    table = wm.compare(list(counts), simulate_groups(rng), criteria="bic").table

    assert_allclose(table.bic + 2 * table.loglik, np.array([*counts.values()]) @ np.log([20, 120]))


def test_bic_counts_rows_beside_a_reported_model():
    fit = wm.fit(SLOPES, load_data("sleepstudy"))

    table = wm.compare([fit, wm.Reported(fit.loglik, 6, 180)], criteria="bic").table

    assert_allclose(table.bic, 6 * np.log(180) - 2 * fit.loglik)


def test_bic_counts_groups_for_a_coefficient_with_a_random_slope():
    table = wm.compare(SLOPES, load_data("sleepstudy"), criteria="bic").table

    assert_allclose(table.bic + 2 * table.loglik, 5 * np.log(18) + np.log(180))


@pytest.mark.parametrize(
    "smaller, larger, dfs",
    [
        ("x", "x + (1 | g)", (0, 1)),
        ("x + (1 | g)", "x + (x | g)", (1, 2)),
        ("x + (x || g)", "x + (x | g)", (1, 1)),
    ],
)
def test_variance_test_uses_the_boundary_mixture(rng, smaller, larger, dfs):
    data = simulate_groups(rng).assign(y=lambda d: d.y + 0.3 * d.x * d.z)

    pair = wm.compare({"a": f"y ~ {smaller}", "b": f"y ~ {larger}"}, data, criteria="aic").pair(
        "a", "b"
    )

    tails = [stats.chi2.sf(2 * pair.gain, df) if df else 0 for df in dfs]
    assert_allclose(pair.p_lrt, np.mean(tails))


def test_bootstrap_simulates_random_effects(rng):
    models = {"a": "y ~ z + (1 | g)", "b": "y ~ z + x + (1 | g)"}

    pair = wm.compare(models, simulate_groups(rng), criteria="aic", n_jobs=1).pair("a", "b", 19)

    assert pair.p_bootstrap == 0.05


def test_laplace_error_cannot_reject_a_rival():
    """Counts are negative binomial, and the Laplace approximation overstates the rival's fit."""
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), 40)
    means = np.exp(-0.7 + 0.5 * rng.normal(size=30)[g]) * rng.gamma(0.4, 1 / 0.4, len(g))
    data = {"count": rng.poisson(means), "g": g, "row": np.arange(len(g))}
    models = {
        "negbin": wm.Regression("count ~ (1 | g)", "negbin"),
        "lognormal": wm.Regression("count ~ (1 | g) + (1 | row)", "poisson"),
    }

    result = wm.compare(models, data, criteria="aic,bic")

    assert result.table.aic_diff["negbin"] > 10
    assert "negbin" in result.plausible("aic") and "negbin" in result.plausible("bic")
    assert result.recommended == "negbin" and "laplace_error" in get_diagnostic_codes(result)


def test_cv_learns_spline_knots_from_training_rows(rng):
    data, formula = simulate_groups(rng), "y ~ ns(x, 3) + (1 | g)"
    train, test = np.arange(30, 120), np.arange(30)

    result = wm.compare(formula, data, criteria="cv", folds=[(train, test)])

    expected = wm.fit(formula, data.iloc[train]).log_density(data.iloc[test]).sum()
    assert_allclose(result.table.cv, -2 * expected)


def test_cv_omits_rows_whose_level_the_training_groups_lack(rng):
    data = simulate_groups(rng)
    data.loc[:1, "f"] = "rare"

    result = wm.compare(["y ~ f + (1 | g)", "y ~ x + (1 | g)"], data)

    assert "scoring 118 of the 120 rows" in result.document.subtitle


def test_undeclared_groups_point_to_a_random_effect():
    result = wm.compare(["reaction ~ 1", "reaction ~ days"], load_data("sleepstudy"))

    assert any("add (1 | subject)" in item.message for item in result.diagnostics)


def test_coarser_declared_groups_exclude_information_criteria(rng):
    data = simulate_groups(rng).assign(region=lambda d: d.g // 2)

    result = wm.compare(["y ~ (1 | g)", "y ~ x + (1 | g)"], data, groups="region")

    assert result.n_obs == 10 and "set_aside" in get_diagnostic_codes(result)


@pytest.mark.parametrize("hold_out, pattern", [("groups", "needs groups"), ("row", "'rows'")])
def test_invalid_hold_out_is_refused(rng, hold_out, pattern):
    with pytest.raises(wm.InputError, match=pattern):
        wm.compare("y ~ x", simulate_groups(rng), hold_out=hold_out)


@pytest.mark.parametrize("outcome, family", [("y", "gaussian"), ("count", "poisson")])
def test_all_subsets_equals_a_comparison_of_its_models(rng, outcome, family):
    data = simulate_groups(rng, 12)

    subsets = wm.all_subsets(f"{outcome} ~ x + z + (1 | g)", data, "bic", family=family)

    models = {
        terms: wm.Regression(f"{outcome} ~ {terms} + (1 | g)", family)
        for terms in subsets.table.index
    }
    result = wm.compare(models, data, criteria="bic")
    assert len(models) == 4 and "(1 | g)" in subsets.best
    assert_allclose(
        subsets.table[["n_params", "bic"]], result.table[["n_params", "bic"]], atol=1e-3
    )
    averages = result.coefficients("bic")
    assert_allclose(subsets.coefficients[averages.index], averages, atol=1e-3)
    for rows in (data[:8], data[["x", "z"]][:8]):
        assert_allclose(subsets.predict(rows), result.predict(rows, "bic"), rtol=1e-3)


def test_best_subsets_repeats_the_search_in_group_folds(rng):
    data = simulate_groups(rng).assign(y=lambda d: d.y + d.x + d.z)

    result = wm.compare(wm.best_subsets("y ~ x + z + h + (1 | g)", data), data, folds=4)

    assert result.fits["size 2"].selected_formula == "y ~ x + z + (1 | g)"
    assert result.fits["size 1"].selected_formula == "y ~ x + (1 | g)"
    assert result.fits["size 2"].fold_agreement == 1 and result.n_obs == 20
    expected = wm.compare("y ~ x + z + (1 | g)", data, folds=4).table.cv
    assert_allclose(result.table.cv["size 2"], expected)


def test_study_and_stability_draw_whole_groups():
    data, models = load_data("sleepstudy"), {"intercepts": INTERCEPTS, "slopes": SLOPES}
    options = {"draws": 6, "criteria": "bic", "n_jobs": 1}

    study = wm.study(models, wm.fit(SLOPES, data), n=300, **options)
    stability = wm.stability(models, data, **options)

    assert [item.choices["bic"] for item in study.replicates] == [["slopes"]] * 6
    assert stability.plan.sizes == [90] and stability.plan.source.endswith("groups")


def test_command_line_reads_model_file_and_hold_out(tmp_path):
    load_data("sleepstudy").to_csv(tmp_path / "sleep.csv", index=False)
    (tmp_path / "models.toml").write_text(f'[models]\na = "{INTERCEPTS}"\nb = "{SLOPES}"\n')
    arguments = [tmp_path / "sleep.csv", "--models", tmp_path / "models.toml", "--hold-out", "rows"]

    output = CliRunner().invoke(main, ["compare", *map(str, arguments), "--json"]).stdout

    assert json.loads(output)["recommended"] == "b" and "new rows of known groups" in output
