"""Crossed families, the note on a default Gaussian, and the check of quantile residuals."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import whichmodel as wm
from whichmodel.comparison.checks import residual_tests
from whichmodel.core.capabilities.residuals import OutcomeProbabilities
from whichmodel.distributions.count import Poisson

FORMS = [
    f"{form}{family}"
    for form in ("", "zero-inflated ", "hurdle ")
    for family in ("poisson", "negbin")
]


def get_message(result, code):
    return next((item.message for item in result.diagnostics if item.code == code), None)


@pytest.fixture
def run_compare(outcomes, command, tmp_path, monkeypatch):
    """A function that returns the scores of `whichmodel compare` by model name."""
    monkeypatch.chdir(tmp_path)
    outcomes.to_csv("data.csv", index=False)

    def run_command(*arguments):
        command("compare", "data.csv", "--criteria", "aic", "-o", "out.json", *arguments)
        rows = json.loads((tmp_path / "out.json").read_text())["models"]
        return {row["name"]: row["aic"] for row in rows}

    return run_command


def test_family_list_and_zero_options_give_the_six_forms(run_compare, outcomes):
    options = ["--family", "poisson, negbin", "--zero-inflation", "~ z", "--hurdle", "~ z"]

    scores = run_compare("-m", "count ~ x", *options)

    models = wm.cross_families("count ~ x", "poisson,negbin", zero_inflation="~ z", hurdle="~ z")
    assert list(scores) == list(models) == FORMS
    assert models["hurdle negbin"] == wm.Regression("count ~ x", "negbin", hurdle="~ z")
    assert_allclose(
        list(scores.values()), wm.compare(models, outcomes, criteria="aic").table["aic"]
    )


def test_entry_with_its_own_family_is_not_crossed(run_compare, tmp_path):
    (tmp_path / "models.toml").write_text(
        '[models]\nline = "count ~ x"\nown = { formula = "count ~ z", family = "negbin1" }\n'
    )

    scores = run_compare(
        "--models", "models.toml", "--family", "poisson,negbin", "--dispersion", "~ g"
    )

    assert list(scores) == ["line [poisson]", "line [negbin]", "own"]


@pytest.mark.parametrize(("families", "message"), [(",", "empty"), ("poisson,negbim", "negbim")])
def test_invalid_family_list_is_refused(families, message):
    with pytest.raises(wm.InputError, match=message):
        wm.cross_families("y ~ x", families)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("count ~ x", "--family poisson,negbin"),
        (pickle.loads(pickle.dumps(wm.Regression("present ~ x"))), "--family binomial"),
        (wm.Regression("count ~ x", "gaussian"), None),
        ("mass ~ x", None),
    ],
)
def test_default_gaussian_note_names_the_command(model, expected, outcomes):
    for result in wm.fit(model, outcomes), wm.compare(model, outcomes):
        message = get_message(result, "assumed_gaussian")
        assert message is None if expected is None else expected in message


@pytest.mark.parametrize(
    ("family", "n", "sample", "expected"),
    [
        ("gaussian", 50_000, lambda rng, n: rng.standard_t(30, n), None),
        ("poisson", 50_000, lambda rng, n: rng.poisson(rng.gamma(50, 3 / 50, n)), None),
        ("negbin", 500, lambda rng, n: rng.poisson(rng.gamma(1, 3, n)), None),
        ("gaussian", 500, lambda rng, n: rng.gamma(2, 1, n), "skewness"),
        ("gaussian", 500, lambda rng, n: rng.laplace(size=n), "kurtosis"),
        (
            "poisson",
            500,
            lambda rng, n: rng.poisson(rng.gamma(2, 3, n)),
            "Try a family with a disp",
        ),
        ("poisson", 500, lambda rng, n: rng.binomial(6, 0.6, n), "times the expected variance"),
        ("negbin", 500, lambda rng, n: rng.poisson(6, n) * (rng.random(n) > 0.3), "zeros where"),
    ],
)
def test_poor_fit_is_reported_only_for_a_material_misfit(family, n, sample, expected):
    data = {"y": sample(np.random.default_rng(0), n)}

    result = wm.compare({"m": wm.Regression("y ~ 1", family)}, data, criteria="aic")

    message = get_message(result, "poor_fit")
    assert message is None if expected is None else expected in message


def test_verdict_and_figure_concern_the_recommended_model(outcomes):
    result = wm.compare({"null": "mass ~ 1", "line": "mass ~ x"}, outcomes)

    assert "Even 'line' fits poorly" in result.verdict
    assert result.plot("residuals").get_title("left") == "Quantile residuals: line"


def test_frequency_weights_give_the_finding_of_repeated_rows(outcomes):
    repeated = outcomes.loc[outcomes.index.repeat(outcomes["precision"])].reset_index(drop=True)
    messages = [
        get_message(
            wm.compare(
                wm.Regression("count ~ x", "poisson", weights=weights),
                data,
                criteria="aic",
                detect_dependence=False,
            ),
            "poor_fit",
        )
        for data, weights in ((outcomes, "precision"), (repeated, None))
    ]

    assert messages[0] is not None and messages[0] == messages[1]


def test_distribution_without_cdf_is_simulated(outcomes, monkeypatch):
    monkeypatch.setattr(Poisson, "compute_cdf", lambda *arguments: None)

    result = wm.compare(wm.Regression("count ~ x", "poisson"), outcomes, criteria="aic")

    assert "times the expected variance" in get_message(result, "poor_fit")


def test_expected_powers_of_a_partition_are_normal_moments():
    edges = np.array([0, 0.01, 0.4, 0.4001, 0.9, 1])

    powers = residual_tests.compute_expected_powers(OutcomeProbabilities(edges[:-1], edges[1:]))

    assert_allclose(powers @ np.diff(edges), [0, 1, 0, 3], atol=1e-3)


@pytest.mark.parametrize("n", [20, 300])
def test_shape_p_values_match_scipy(n):
    sample = special.ndtri(np.random.default_rng(n).beta(2, 1, n))

    skewness_p = residual_tests.compute_skewness_p(stats.skew(sample), n)
    kurtosis_p = residual_tests.compute_kurtosis_p(stats.kurtosis(sample), n)

    assert_allclose(
        [skewness_p, kurtosis_p], [stats.skewtest(sample)[1], stats.kurtosistest(sample)[1]]
    )
