"""`compare_invariance`, against misfit_and_invariance.R and on populations with known bias."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm
from whichmodel.cli.main import main

FROM_R = json.loads((Path(__file__).parent / "misfit_and_invariance.json").read_text())
THREE_FACTORS = FROM_R["misfit"]["correlated"]["model"]
STEPS = ["metric", "scalar", "strict"]


def simulate_groups(n=400, p=6, n_groups=2, loading=0.0, intercept=0.0, error_sd=0.0, items=(2,)):
    """Groups differ in the factor's mean and SD. The last adds the given amounts to `items`."""
    rng, frames = np.random.default_rng(1), []
    for group in range(n_groups):
        is_biased = np.isin(np.arange(1, p + 1), items) * (group == n_groups - 1)
        factor = rng.normal(0.4 * group, 1 + 0.3 * group, (n, 1))
        errors = rng.normal(0, 0.6 + error_sd * is_biased, (n, p))
        values = intercept * is_biased + (0.8 + loading * is_biased) * factor + errors
        frames.append(pd.DataFrame(values, columns=[f"x{j + 1}" for j in range(p)]).assign(g=group))
    return pd.concat(frames, ignore_index=True)


def run_ladder(data, model=None):
    model = model or "f =~ " + " + ".join(data.columns[:-1])
    return wm.compare_invariance(model, data, "g", criteria="bic")


@pytest.mark.parametrize("name", ["complete", "incomplete"])
def test_steps_match_lavaan_mlr(name, pupils, incomplete_pupils):
    data, expected = pupils if name == "complete" else incomplete_pupils, FROM_R["invariance"][name]

    table = wm.compare_invariance(THREE_FACTORS, data, "school", criteria="bic").table

    for column in ("chisq_diff", "df_diff", "p_diff", "cfi_diff", "rmsea_diff"):
        assert_allclose(table.loc[STEPS, column], expected[column], 2e-3, 1e-6, err_msg=column)


def test_release_tests_match_lavaan(pupils):
    fit = wm.fit(wm.CFA(THREE_FACTORS, "school", "scalar"), pupils)

    tests = fit.compute_release_tests(("loadings", "intercepts"))

    statistics = {test.parameter: test.statistic for test in tests}
    assert len(statistics) == 18
    for parameter, expected in FROM_R["score_tests"].items():
        assert_allclose(statistics[parameter], expected, 1e-3, 1e-3, err_msg=parameter)


def test_schools_have_metric_and_partial_scalar_invariance(pupils):
    result = wm.compare_invariance(THREE_FACTORS, pupils, "school")

    assert result.recommended == result.to_dict()["recommended"] == "metric"
    assert result.table.loc[STEPS, "outcome"].tolist() == ["holds", "fails", "skipped"]
    assert result.releases.index.tolist() == [("scalar", "x3 ~ 1"), ("scalar", "x7 ~ 1")]
    partial = result.table.loc["partial scalar"]
    expected = FROM_R["invariance"]["complete"]["partial_chisq_diff"]
    assert (partial["against"], partial["chisq_diff"]) == ("metric", pytest.approx(expected, 1e-3))
    marked = {item.model for item in result.diagnostics if item.code == "post_selection"}
    assert marked == {"partial scalar", "partial strict"}
    assert result.best("bic") == "strict"
    assert "configural model does not fit well" in result.verdict


@pytest.mark.parametrize(
    ("options", "level", "releases"),
    [
        ({}, "strict", []),
        ({"loading": -0.4}, "configural", ["f =~ x2"]),
        ({"loading": -0.4, "items": (1,)}, "configural", ["f =~ x1"]),
        ({"intercept": 0.5}, "metric", ["x2 ~ 1"]),
        ({"intercept": 0.5, "n_groups": 4, "n": 200}, "metric", ["x2 ~ 1"]),
        ({"intercept": 0.5, "p": 24}, "metric", ["x2 ~ 1"]),
        ({"error_sd": 0.4}, "scalar", ["x2 ~~ x2"]),
        ({"intercept": 0.08, "n": 10_000}, "strict", []),
    ],
)
def test_ladder_finds_the_level_and_the_biased_parameter(options, level, releases):
    result = run_ladder(simulate_groups(**options))

    assert result.recommended == level
    assert result.releases.index.get_level_values("parameter").tolist() == releases


@pytest.mark.parametrize(
    ("thresholds", "options", "level", "releases"),
    [
        ([-0.8, 0, 0.8], {}, "strict", []),
        ([-0.8, 0, 0.8], {"intercept": 0.6}, "metric", ["x2 ~ 1"]),
        ([-0.8, 0, 0.8], {"loading": -0.5}, "configural", ["f =~ x2"]),
        ([0.2], {}, "scalar", []),
        ([0.2], {"intercept": 0.6}, "metric", ["x2 ~ 1"]),
        ([0.2], {"loading": -0.6}, "configural", ["f =~ x2"]),
    ],
)
def test_ladder_finds_the_biased_ordinal_item(thresholds, options, level, releases):
    data = simulate_groups(n=600, **options)
    data.iloc[:, :-1] = np.digitize(data.iloc[:, :-1], thresholds)

    result = run_ladder(data)

    assert result.fits["metric"].observed.measure == "mass"
    assert result.recommended == level
    assert result.releases.index.get_level_values("parameter").tolist() == releases


def test_released_loading_frees_its_intercept():
    result = run_ladder(simulate_groups(loading=-0.4))

    assert result.fits["partial scalar"].candidate.group_partial == ("f =~ x2", "x2 ~ 1")


@pytest.mark.parametrize("scale", ["1*x1", "NA*x1; f ~~ 1*f"])
def test_ladder_does_not_depend_on_how_the_factor_is_scaled(scale):
    data = simulate_groups(loading=-0.4, items=(1,))

    table = run_ladder(data, f"f =~ {scale}; f =~ x2 + x3 + x4 + x5 + x6").table

    columns = ["n_params", "loglik", "chisq_diff"]
    assert_allclose(table[columns], run_ladder(data).table[columns], 1e-3)


def test_partial_level_needs_two_invariant_indicators():
    data = simulate_groups(p=3, intercept=0.6)
    data.loc[data.g == 1, "x3"] -= 0.6

    result = run_ladder(data)

    assert result.table.loc["partial scalar", "outcome"] == "fails"
    assert "too few invariant indicators" in result.verdict


def test_step_without_new_constraints_is_untestable():
    result = run_ladder(simulate_groups(p=3), "f =~ 1*x1 + 1*x2 + 1*x3")

    assert result.table.loc["metric", "outcome"] == "no test"


def test_written_exemption_is_not_post_selection_and_names_may_need_quotes():
    data = simulate_groups(intercept=0.6).rename(columns={"x2": "my item"})
    syntax = "f =~ x1 + `my item` + x3 + x4"

    (release,) = run_ladder(data, syntax).releases.index.get_level_values("parameter")
    result = run_ladder(data, wm.CFA(syntax, "g", group_partial=release))

    assert result.recommended == "strict"
    assert not result.diagnostics


@pytest.mark.parametrize(
    ("model", "group", "message"),
    [
        ("x1 ~ x2; x2 ~ x3", "school", "no factor"),
        (wm.EFA(2), "school", "lavaan syntax or a CFA"),
        (wm.CFA(THREE_FACTORS, "school", "metric"), "school", "sets group_equal"),
        (wm.CFA(THREE_FACTORS, "school"), "constant", "has group='school'"),
        (THREE_FACTORS, "constant", "two groups or more"),
        (THREE_FACTORS, "schol", "school"),
        (THREE_FACTORS, None, "name of a column"),
    ],
)
def test_invalid_arguments_are_refused(model, group, message, pupils):
    with pytest.raises(wm.InputError, match=message):
        wm.compare_invariance(model, pupils.assign(constant="a"), group, criteria="bic")


def test_command_reports_variable_labels_of_a_stata_file(pupils, tmp_path):
    data, models, report = (tmp_path / name for name in ("a.dta", "m.toml", "report.html"))
    labels = {"x1": "Visual perception", "x3": "Lozenges <3>"}
    pupils.to_stata(data, write_index=False, variable_labels=labels)
    models.write_text(f'[models]\none = "g =~ x1 + x2 + x3"\nthree = """{THREE_FACTORS}"""')
    arguments = ["invariance", str(data), "--models", str(models), "--group", "school"]

    result = CliRunner().invoke(main, [*arguments, "-m", "three", "-o", str(report)])
    refusal = CliRunner().invoke(main, arguments)

    assert result.stdout.startswith("Metric invariance holds across school")
    assert "Lozenges <3>" in result.stdout
    assert report.read_text().count("Visual perception") >= 3
    assert "Lozenges &lt;3&gt;" in report.read_text()
    assert "must name one of the models" in refusal.stderr


def test_step_under_clusters_needs_the_robust_test_too():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(40), 8)
    values = rng.normal(size=(320, 1)) + rng.normal(size=(320, 4))
    data = pd.DataFrame(values + rng.normal(size=(40, 4))[clusters]).add_prefix("x")
    data = data.assign(g=clusters % 2, cluster=clusters)

    result = wm.compare_invariance(
        "f =~ x0 + x1 + x2 + x3", data, "g", groups="cluster", criteria="aic"
    )

    steps = result.table.loc[["metric", "scalar", "strict"]]
    excess = steps["p_diff"] - stats.chi2.sf(steps["chisq_diff"], steps["df_diff"])
    assert excess.min() > -1e-12 and excess.max() > 0.01
