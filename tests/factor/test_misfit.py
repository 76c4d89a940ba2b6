"""Modification indices and residual correlations, against misfit_and_invariance.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import whichmodel as wm
from whichmodel.cli.main import main

CASES = json.loads((Path(__file__).parent / "misfit_and_invariance.json").read_text())["misfit"]
THREE_FACTORS = CASES["correlated"]["model"]


def normalise_parameter(name):
    return " ~~ ".join(sorted(name.split(" ~~ ")))


@pytest.mark.parametrize("name", CASES)
def test_modification_indices_match_lavaan(name, fit_case):
    expected = CASES[name]

    table = fit_case(expected).modification_indices()

    assert table["mi"].is_monotonic_decreasing
    table = table.rename(normalise_parameter, level="parameter")
    rows = list(map(normalise_parameter, expected["parameter"]))
    if "group" in expected:
        schools = [("Pasteur", "Grant-White")[group - 1] for group in expected["in_group"]]
        rows = list(zip(schools, rows, strict=True))
    assert set(table.index) == set(rows)
    for column in table:
        assert_allclose(table.loc[rows, column], np.array(expected[column], float), 2e-3, 2e-4)


@pytest.mark.parametrize("name", CASES)
def test_residual_correlations_match_lavaan(name, fit_case):
    expected = CASES[name]

    table = fit_case(expected).residual_correlations()

    table = table.loc["Pasteur"] if "group" in expected else table
    variables = expected["variables"]
    assert_allclose(table.loc[variables, variables], expected["residuals"], atol=5e-5)


def test_modification_indices_do_not_depend_on_units_or_on_the_factor_scale(pupils):
    expected = wm.fit(THREE_FACTORS, pupils).modification_indices()
    rescaled = pupils.assign(x1=pupils.x1 * 1e4, x9=pupils.x9 * 1e-3 + 2000)

    table = wm.fit(THREE_FACTORS.replace("x1", "NA*x1"), rescaled).modification_indices()

    assert_allclose(table.loc[expected.index, "mi"], expected["mi"], 1e-4, 1e-5)


def test_saturated_model_has_no_modification_index(pupils):
    fit = wm.fit("f =~ x1 + x2 + x3", pupils)

    assert fit.modification_indices().empty
    assert_allclose(fit.residual_correlations(), 0, atol=1e-6)


def test_report_lists_the_largest_misfits(pupils):
    tables = wm.fit(THREE_FACTORS, pupils).build_tables()

    assert tables["Largest modification indices"].index[0] == "visual =~ x9"
    assert tables["Largest residual correlations"].index[0] == ("x2", "x7")


def test_misfit_option_prints_both_tables_and_refuses_a_regression(pupils, tmp_path):
    pupils.to_csv(path := tmp_path / "pupils.csv", index=False)
    arguments = ["compare", str(path), "--misfit", "1", "--json", "-m"]

    output = json.loads(CliRunner().invoke(main, [*arguments, THREE_FACTORS]).stdout)
    refusal = CliRunner().invoke(main, [*arguments, "x1 ~ x2"])

    assert output["modification_indices"][0]["mi"] == pytest.approx(36.411, abs=1e-2)
    assert len(output["residual_correlations"]) == 9
    assert "factor or path model" in refusal.stderr
