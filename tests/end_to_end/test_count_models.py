"""Count models from a CSV file to an exported table and model-averaged predictions.

`from_mumin.R` prints the expected values.
"""

import json
import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.report.sections import build_methods

EXPECTED_WEIGHTS = [
    7.7805976e-85,
    1.2685187e-60,
    6.8296299e-61,
    5.8122666e-04,
    0.88215318,
    0.11726559,
]
EXPECTED_PREDICTIONS = [1.8403771, 5.2419995]
MODEL_OPTIONS = {
    f"{family} {terms}": {"formula": f"count ~ {terms} + offset(log(t))", "family": family}
    for family in ("poisson", "negbin")
    for terms in ("1", "x", "x + g")
}


@pytest.fixture
def compare_command(command, plots, tmp_path, monkeypatch):
    """A function that runs `whichmodel compare` on plots.csv with further `arguments`."""
    monkeypatch.chdir(tmp_path)
    plots.to_csv("plots.csv", index=False, sep=";", decimal=",")
    entries = (
        f'"{name}" = {{ formula = "{model["formula"]}", family = "{model["family"]}" }}\n'
        for name, model in MODEL_OPTIONS.items()
    )
    (tmp_path / "models.toml").write_text("[models]\n" + "".join(entries))
    (tmp_path / "new.csv").write_text(
        "plot,x,g,t,count\n007,0.5,elm,2,\n010,-99,elm,3,1\n011,2,elm,4,\n"
    )
    return lambda *arguments: command("compare", "plots.csv", "--models", "models.toml", *arguments)


def build_models(family=""):
    """Build the regressions whose name contains `family`; all six by default."""
    return {name: wm.Regression(**model) for name, model in MODEL_OPTIONS.items() if family in name}


def test_exported_table_matches_mumin_weights_and_sorts_best_first(compare_command, tmp_path):
    compare_command("--criteria", "aicc", "-o", "table.csv", "-o", "table.tex")

    assert_allclose(pd.read_csv("table.csv")["aicc_weight"], EXPECTED_WEIGHTS, rtol=1e-5)
    rows = re.findall(
        r"^(.+?) &.* (\S+) \\tabularnewline", (tmp_path / "table.tex").read_text(), re.M
    )
    assert rows[:3] == [("negbin x", "0.882"), ("negbin x + g", "0.117"), ("negbin 1", "0.001")]


def test_overdispersion_uses_qaicc_weights_and_reports_c_hat(plots):
    result = wm.compare(build_models("poisson"), plots, criteria="aicc,qaicc")

    assert [key for key in result.to_dict()["models"][0] if "weight" in key] == ["qaicc_weight"]
    assert (
        f"c-hat = {result.table['c_hat'].iloc[0]:.2f} for every"
        in build_methods(result.document)[0]
    )


def test_grouped_comparison_uses_pseudo_bma_weights(plots):
    text = str(wm.compare(build_models("negbin"), plots, groups=plots.index % 15))

    assert "weight: bootstrapped pseudo-BMA." in " ".join(text.split())


def test_predict_matches_r_and_preserves_input_cells(compare_command):
    cli_result = compare_command(
        "--criteria",
        "aicc",
        "--predict",
        "new.csv",
        "--na",
        "x=-99",
        "--na",
        "z=-9",
        "-o",
        "out.csv",
    )

    output = pd.read_csv("out.csv", dtype={"plot": str})
    assert output["plot"].tolist() == ["007", "010", "011"]
    assert_allclose(
        output["prediction"],
        [EXPECTED_PREDICTIONS[0], float("nan"), EXPECTED_PREDICTIONS[1]],
        rtol=1e-6,
    )
    assert "no prediction for 1 new row: 'x' is missing in 1" in cli_result.stdout


def test_predict_preserves_columns_with_blank_or_duplicate_headers(compare_command, tmp_path):
    (tmp_path / "new.csv").write_text("note,note,,x,g,t,prediction\na,b,c,0.5,elm,2,d\n")

    (row,) = json.loads(
        compare_command("--criteria", "aicc", "--predict", "new.csv", "--json").stdout
    )["predictions"]

    assert list(row)[-3:] == ["se", "low", "high"]
    assert list(row.values())[:-3] == [
        "a",
        "b",
        "c",
        0.5,
        "elm",
        2,
        "d",
        pytest.approx(EXPECTED_PREDICTIONS[0]),
    ]


@pytest.mark.parametrize(
    ("new_csv", "arguments", "expected_message"),
    [
        ("x,g,t\n1,elm,2\n1,palm,2\n", (), "line 3"),
        ("x,g,t\n,elm,2\n1,elm,2\n1,palm,2\n", (), "line 4"),
        ("x,g\n1,elm\n", (), "no column 't'"),
        ("x,g,t\n,elm,2\n", (), "Every new row lacks 'x'"),
        ("x,g,t\n1,elm,2\n", ("-o", "new.csv"), "never overwritten"),
        ("x,g,t\n1,elm,2\n", ("--pair", 1, 2), "not both"),
    ],
)
def test_predict_rejects_invalid_input(
    compare_command, tmp_path, new_csv, arguments, expected_message
):
    (tmp_path / "new.csv").write_text(new_csv)

    cli_result = compare_command("--criteria", "aicc", "--predict", "new.csv", *arguments)

    assert (cli_result.exit_code, (tmp_path / "new.csv").read_text()) == (2, new_csv)
    assert expected_message in cli_result.stderr


def test_pair_option_accepts_model_index_or_name(compare_command, plots):
    output = json.loads(compare_command("--pair", 5, "negbin x+g", "--json").stdout)

    pair = wm.compare(build_models(), plots, criteria="aic").pair("negbin x", "negbin x + g")
    assert (output["relation"], output["p_lrt"]) == ("nested", pytest.approx(pair.p_lrt))
    assert "no model '7'" in compare_command("--pair", 1, 7).stderr


@pytest.mark.parametrize("formula", ["y ~ x + I(y^3)", "log(y) ~ y", "y ~ x + offset(y / 2)"])
def test_fit_rejects_outcome_among_predictors(formula, plots):
    with pytest.raises(wm.InputError, match="y is on both sides"):
        wm.fit(formula, plots)


def test_equivalent_formulas_tie_despite_different_refits(plots):
    median_x = plots["x"].median()
    formulas = {"learned": "y ~ I(x > median(x))", "fixed": f"y ~ I(x > {median_x})"}

    ranking = wm.compare(formulas, plots, criteria="cv").state.get_ranking("cv")

    assert max(ranking.differences.values()) > 0.1
    assert ranking.tied == ranking.plausible == ["learned", "fixed"]


def test_verdict_names_nearest_rejected_model_in_any_order(plots):
    models = build_models()
    forward, reverse = (
        wm.compare(dict(items), plots, criteria="aicc")
        for items in (models.items(), reversed(models.items()))
    )

    assert "the nearest, 'negbin 1', is" in forward.verdict
    assert forward.verdict == reverse.verdict


def test_verdict_without_selection_states_each_reason_once(plots):
    result = wm.compare(
        ["y ~ x", "y ~ x + factor(site)"], plots.assign(site=plots.index % 9), groups="site"
    )

    text = " ".join(str(result).split())
    assert result.verdict.startswith("No model can be recommended.\n\nCV is unavailable, because")
    assert result.recommended is None
    assert text.count("CV is unavailable") == text.count("independent rows are assumed") == 1
    assert "set_aside" in [diagnostic["code"] for diagnostic in result.to_dict()["diagnostics"]]
