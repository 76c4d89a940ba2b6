"""The `mixtures` and `classes` commands."""

import json

import numpy as np
import pandas as pd
import pytest
from mixture_data import simulate_clusters, simulate_survey
from numpy.testing import assert_allclose

import whichmodel as wm

FAST_OPTIONS = ("--max", 3, "--folds", 3, "--jobs", 1)


@pytest.fixture
def write_data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_table(table):
        table.to_csv("data.csv", index=False)
        return "data.csv"

    return write_table


@pytest.mark.parametrize(
    "name, data", [("mixtures", simulate_clusters()), ("classes", simulate_survey())]
)
def test_count_command_reports_standard_statistics(command, write_data_file, name, data):
    path = write_data_file(data.assign(id=range(len(data))))
    output = json.loads(command(name, path, *FAST_OPTIONS, "--replicates", 19, "--json").stdout)

    expected_keys = {"loglik", "n_params", "aic", "bic", "sabic", "caic", "icl", "cv", "entropy"}
    assert {*expected_keys, "smallest", "reached"} <= output["models"][0].keys()
    assert output["best"]["bic"].startswith("2 c")
    assert output["recommended_count"] == 2
    assert "bootstrap likelihood-ratio test" in output["verdict"]
    assert "'id'" in output["diagnostics"][0]["message"]


def test_memberships_export_aligns_with_input_rows(command, write_data_file):
    data = simulate_clusters()
    data.loc[1, "x"] = np.nan
    command(
        "mixtures",
        "--missing=listwise",
        write_data_file(data),
        *FAST_OPTIONS,
        "--memberships",
        "m.csv",
        "--profiles",
        "p.csv",
    )
    memberships, profiles = pd.read_csv("m.csv"), pd.read_csv("p.csv", index_col=[0, 1])

    assert memberships["row"].tolist() == list(range(1, 241))
    assert memberships["component"].isna().tolist() == data["x"].isna().tolist()
    assert (memberships["component"] == (data["x"] > 3) + 1).mean() > 0.98
    assert_allclose(profiles.loc["x", "mean"], [0, 6], atol=0.3)


def test_memberships_export_has_one_row_per_weighted_pattern(
    command, write_data_file, pattern_counts
):
    options = ("--weights", "count", "--memberships", "m.csv", "--export", 3)
    command("classes", write_data_file(pattern_counts), *FAST_OPTIONS, *options)
    fit = wm.fit(wm.LatentClass(3, weights="count"), pattern_counts)

    assert_allclose(pd.read_csv("m.csv", index_col="row"), fit.memberships(pattern_counts))


def test_classes_default_grid_ends_at_saturated_model(command, write_data_file, respondents):
    output = json.loads(
        command("classes", write_data_file(respondents), "--criteria", "bic", "--json").stdout
    )

    assert [model["n_params"] for model in output["models"]] == [4, 9, 13, 15]


def test_mixtures_default_grid_has_every_distinct_structure(command, write_data_file):
    options = ("--criteria", "bic", "--max", 2, "--json")
    output = json.loads(command("mixtures", write_data_file(simulate_clusters()), *options).stdout)

    assert [model["n_params"] for model in output["models"]] == [5, 11, 8, 4, 9, 3, 7, 7]


@pytest.mark.parametrize(
    "options, expected_max", [((), 4), (("--export", 5, "--profiles", "p.csv"), 5)]
)
def test_mixtures_default_grid_ends_two_above_bic_count(
    command, write_data_file, options, expected_max
):
    path = write_data_file(simulate_clusters()[["x"]])
    output = json.loads(command("mixtures", path, "--criteria", "bic", "--json", *options).stdout)

    assert output["models"][-1]["name"] == f"{expected_max} components, tied"


def test_exports_follow_overruled_count(command, write_data_file, rng):
    path = write_data_file(pd.DataFrame({"x": rng.lognormal(0, 0.7, 400)}))
    options = ("--profiles", "p.csv", "--memberships", "m.csv", "--criteria", "bic", "--json")
    output = json.loads(command("mixtures", path, *FAST_OPTIONS, *options).stdout)

    assert not output["best"]["bic"].startswith("1 ")
    assert output["recommended_count"] == 1
    assert pd.read_csv("p.csv").columns[2:].tolist() == ["component 1"]
    assert set(pd.read_csv("m.csv")["component"]) == {1}


def test_single_model_has_recommended_count(command, write_data_file):
    path = write_data_file(simulate_survey())

    assert (
        json.loads(command("classes", path, "--max", 1, "--json").stdout)["recommended_count"] == 1
    )


def test_prior_option_replaces_grid(command, write_data_file):
    output = command(
        "mixtures", write_data_file(simulate_clusters()), "--prior", "--draws", 200, "--json"
    ).stdout

    assert json.loads(output)["best"] == 2


@pytest.mark.parametrize(
    "options, expected_message",
    [
        (("--prior", "--lrt"), "--lrt does not apply to --prior"),
        (("--draws", 100), "--draws applies only to --prior"),
        (("--export", 2), "nothing to save"),
        (
            ("--export", 7, "--profiles", "p.csv", *FAST_OPTIONS),
            "No converged fit has 7 components",
        ),
        (("--memberships", "data.csv"), "never overwritten"),
        (("--profiles", "a.csv", "-o", "./a.csv"), "Two outputs"),
        (("--covariance", "diagonal"), "Did you mean 'diag'"),
    ],
)
def test_mixtures_command_rejects_invalid_options(
    command, write_data_file, options, expected_message
):
    result = command("mixtures", write_data_file(simulate_clusters()), *options)

    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_classes_demo_selects_three_classes(command):
    output = json.loads(command("demo", "classes", "--json").stdout)

    assert output["best"]["bic"] == "3 classes"
    assert "recur on subsamples" in output["verdict"]
