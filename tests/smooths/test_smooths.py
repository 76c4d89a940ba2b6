"""The behaviour of s() in folds, comparisons, searches and errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import whichmodel as wm
from whichmodel.core.splits import ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.terms import parse_formula

DATA = pd.read_csv(Path(__file__).parent / "curves.csv")
BOTH_OUTPUTS = ForecastOutputs.POINT | ForecastOutputs.DENSITY


def get_codes(fit):
    return {diagnostic.code for diagnostic in fit.diagnostics}


def simulate_line():
    """Return rows whose residuals from a line alternate, so that REML finds no curvature."""
    x = np.linspace(0, 1, 60)
    return pd.DataFrame({"x": x, "y": 3 * x + 0.5 * (-1) ** np.arange(60)})


@pytest.mark.parametrize("basis_type", ["tp", "cr", "cc"])
def test_basis_has_identity_roughness_penalty(basis_type):
    call, data = f"s(z, bs='{basis_type}')", Dataset.of(DATA)
    encoder = Encoder(data, {})
    design = encoder.build_design(parse_formula(f"y ~ 0 + {call}"), allows_smooths=True)
    basis = encoder.get_smooth_basis(design.terms[0][0].text)
    knots = basis.knots
    values = basis.evaluate_at(knots)[1:]
    if basis_type == "cc":
        values[:, -1] = values[:, 0]
    spline = CubicSpline(knots, values.T, bc_type="periodic" if basis_type == "cc" else "natural")
    grid = np.linspace(knots[0], knots[-1], 100_001)

    curvatures = spline(grid, 2) * np.ptp(knots) ** 2

    assert_allclose(basis.evaluate_at(grid[::997])[1:], spline(grid[::997]).T, atol=1e-9)
    assert_allclose(curvatures.T @ curvatures / len(grid), np.eye(8), atol=5e-3)
    assert_allclose(basis.evaluate_at(None).sum(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_fold_selects_knots_and_smoothness_from_training_rows(outcome, family):
    model = wm.Regression(f"{outcome} ~ s(x) + s(z, bs='cr')", family)
    test_rows = np.flatnonzero(DATA.z > 1.5)

    forecast = wm.fit(model, DATA).forecast(Split(test_rows, test_rows, len(DATA)), BOTH_OUTPUTS, 0)

    expected = wm.fit(model, DATA.drop(test_rows)).predict(DATA.iloc[test_rows])
    assert_allclose(forecast.point, expected, rtol=1e-8)


def test_smooth_without_curvature_equals_line_and_is_not_recommended():
    data, rows = simulate_line(), np.array([20, 21])

    result = wm.compare(["y ~ s(x)", "y ~ x"], data)

    smooth, line = result.fits.values()
    assert result.recommended == "y ~ x"
    assert (smooth.n_params, smooth.loglik) == (3, pytest.approx(line.loglik))
    assert "smooth_linear" in get_codes(smooth)
    assert_allclose(smooth.predict(data, interval=True), line.predict(data, interval=True), 1e-6)
    split = Split(rows, rows, len(data))
    assert_allclose(*(fit.forecast(split, BOTH_OUTPUTS, 0).log_density for fit in (smooth, line)))


def test_smooth_without_curvature_equals_line_beside_random_intercept():
    data = simulate_line().assign(g=np.arange(60) // 2 % 5)
    data["y"] += data.g

    result = wm.compare(["y ~ s(x) + (1 | g)", "y ~ x + (1 | g)"], data, folds=2)

    smooth, line = result.fits.values()
    assert result.recommended == "y ~ x + (1 | g)"
    assert (smooth.n_params, smooth.loglik) == (4, pytest.approx(line.loglik))


def test_line_is_nested_in_smooth_with_only_bootstrap_test():
    result = wm.compare({"line": "y ~ x", "smooth": "y ~ s(x)", "other": "y ~ z"}, DATA, folds=3)

    pair = result.pair("line", "smooth")

    assert result.recommended == "smooth"
    assert (pair.relation, pair.larger) == ("nested", "smooth")
    assert pair.p_lrt is pair.p_chisq is result.pair("other", "smooth").p_closer is None
    assert result.pair("line", "smooth", replicates=19).p_bootstrap == 0.05


@pytest.mark.parametrize("template", ["y ~ {}", "y_site ~ {} + (1 | site)"])
def test_all_subsets_equal_comparison_of_each_subset(template):
    right_sides = ["1", "s(x)", "z", "s(x) + z"]
    models = {terms: template.format(terms) for terms in right_sides}

    subsets = wm.all_subsets(models["s(x) + z"], DATA, "bic", n_jobs=1)

    expected = wm.compare(models, DATA, criteria="bic")
    columns = ["n_params", "loglik", "bic"]
    assert_allclose(subsets.table.loc[right_sides, columns], expected.table[columns], rtol=1e-8)
    assert_allclose(
        subsets.predict(DATA[:3], interval=True),
        expected.predict(DATA[:3], "bic", interval=True),
        rtol=1e-4,
    )
    averages = expected.coefficients("bic", interval=True).loc["z", ["estimate", "se"]]
    assert_allclose(subsets.average_coefficients().loc["z", ["estimate", "se"]], averages, 1e-4)


def test_best_subsets_count_smooth_as_one_term():
    models = wm.best_subsets("y_site ~ z + s(x) + w", DATA, max_size=1, n_jobs=1)

    result = wm.compare(models, DATA, folds=2, n_jobs=1)

    assert models["size 1"].formula == "y_site ~ s(x)"
    assert result.recommended == "size 1"


def test_frequency_weights_equal_repeated_rows():
    data = DATA.assign(n=np.arange(len(DATA)) % 3 + 1)

    weighted = wm.fit(wm.Regression("count ~ s(x)", "poisson", weights="n"), data)

    repeated = wm.fit(wm.Regression("count ~ s(x)", "poisson"), data.loc[data.index.repeat(data.n)])
    assert_allclose(
        [weighted.loglik, weighted.n_params], [repeated.loglik, repeated.n_params], atol=1e-3
    )


def test_fit_is_invariant_to_location_and_scale():
    moved = DATA.assign(x=1.7e9 + 1e7 * DATA.x, y=DATA.y + 1e6)

    original, actual = (wm.fit("y ~ s(x)", data) for data in (DATA, moved))

    assert_allclose([actual.loglik, actual.n_params], [original.loglik, original.n_params], 1e-6)


def test_few_distinct_values_reduce_basis_in_fit_and_folds():
    data = DATA.assign(x=(DATA.x * 3).round())
    data.loc[0, "x"] = 5

    result = wm.compare(["y ~ s(x)"], data, folds=3)

    assert result.fits["y ~ s(x)"].build_tables()["Smooths"]["max_edf"].tolist() == [4]
    assert np.isfinite(result.pointwise("cv")).all(axis=None)
    assert len(result.pointwise("cv")) == len(data)


def test_exhausted_basis_has_diagnostic():
    data = DATA.assign(y=np.sin(16 * DATA.x) + 0.1 * DATA.w)

    assert "smooth_basis" in get_codes(wm.fit("y ~ s(x)", data))
    assert "smooth_basis" not in get_codes(wm.fit("y ~ s(x, k=40)", data))


def test_separated_level_has_diagnostic_and_finite_held_out_scores():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "c"))

    result = wm.compare([wm.Regression("count ~ s(x) + g", "poisson")], data, folds=3)

    assert "separation" in get_codes(result)
    assert np.isfinite(result.table["cv"]).all()


def test_curve_that_separates_all_rows_has_diagnostic():
    data = DATA.assign(event=DATA.x.between(0.3, 0.7) * 1)

    result = wm.compare([wm.Regression("event ~ s(x)", "binomial")], data, folds=3)

    assert "separation" in get_codes(*result.fits.values())
    assert np.isfinite(result.table["cv"]).all()


def test_prior_with_smooth_raises():
    with pytest.raises(wm.InputError, match="neither prior nor draws"):
        wm.fit(wm.Regression("count ~ s(x)", "poisson", prior={"coefficients": 1}), DATA)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, z)", "takes one variable"),
        ("te(x, z)", "tensor product"),
        ("s(x, sp=1)", "'sp' is not supported"),
        ("s(g, bs='re')", r"write \(1 \| g\)"),
        ("s(x, k=2)", "k must be at least 3"),
        ("s(x):g", "cannot be in an interaction"),
        ("log(s(x))", "cannot be used in this position"),
        ("s(event)", "at least 3 distinct values of event"),
        ("s(x, bs='cc', knots=c(0.2, 1))", "two ends of the cycle"),
    ],
)
def test_unsupported_smooth_raises(terms, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(f"y ~ {terms}", DATA)


def test_user_function_named_s_takes_precedence():
    fit = wm.fit(wm.Regression("y ~ s(x)", functions={"s": np.sin}), DATA)

    assert fit.loglik == pytest.approx(wm.fit("y ~ sin(x)", DATA).loglik)
