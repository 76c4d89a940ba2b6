import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import whichmodel as wm
from whichmodel.report.document import Chart, RowRole
from whichmodel.report.figures.drawing import draw_chart, render_chart

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def time_series_comparison(cubic, rng):
    cubic["day"] = rng.permutation(pd.date_range("2024-01-01", periods=150))
    models = {"line": "y ~ x", "cubic": "y ~ poly(x, 3)"}
    return wm.compare(models, cubic, criteria="cv,cv_mse", time="day", horizon=4, embargo=2)


def get_segments(ax):
    return [segment for collection in ax.collections for segment in collection.get_segments()]


def test_plot_creates_axes_by_default(polynomial_comparison):
    ax = polynomial_comparison.plot()
    pyplot.close(ax.figure)

    assert ax.get_title("left") == "Differences from the best by LOO"


def test_differences_chart_shows_paired_standard_errors(polynomial_comparison, ax):
    assert polynomial_comparison.plot("differences", ax, criterion="cv") is ax

    error_bars = {(round(start[1]), end[0] - start[0]) for start, end in get_segments(ax)}
    scores = polynomial_comparison.pointwise("cv")
    paired_se = (scores["degree 1"] - scores["degree 3"]).std() * np.sqrt(150)
    assert_allclose(
        sorted(width for row, width in error_bars if row == 0), [2 * paired_se, 4 * paired_se]
    )


def test_complexity_chart_shows_criterion_and_in_sample_deviance(polynomial_comparison, ax):
    polynomial_comparison.plot("complexity", ax, criterion="bic")

    bic, ring, in_sample = ax.lines
    assert_allclose(bic.get_xydata(), polynomial_comparison.table[["n_params", "bic"]])
    assert_allclose(in_sample.get_ydata(), -2 * polynomial_comparison.table["loglik"])
    assert_allclose(ring.get_xydata(), [[5, 797.69]], atol=0.01)


def test_curves_chart_matches_least_squares_cubic(polynomial_comparison, cubic, ax):
    points, curve = polynomial_comparison.plot("curves", ax, model="degree 3").lines

    assert_allclose(points.get_xydata(), cubic[["x", "y"]])
    x, y = curve.get_data()
    assert_allclose(y, np.polyval(np.polyfit(cubic.x, cubic.y, 3), x), atol=1e-9)


def test_pointwise_chart_sums_to_total_difference(polynomial_comparison, ax):
    _, positive, negative = polynomial_comparison.plot("pointwise", ax, model="degree 1").lines

    total = positive.get_ydata().sum() + negative.get_ydata().sum()
    assert_allclose(total, polynomial_comparison.table.loc["degree 1", "loo_diff"])


@pytest.mark.parametrize("criterion", ["cv", "cv_mse"])
def test_cumulative_chart_follows_time_order(time_series_comparison, cubic, ax, criterion):
    _, line = time_series_comparison.plot("cumulative", ax, criterion=criterion).lines

    scores = time_series_comparison.pointwise(criterion).loc[cubic.sort_values("day").index]
    contributions = (scores["line"] - scores["cubic"]) / (150 if criterion == "cv_mse" else 1)
    assert_allclose(line.get_ydata(), contributions.cumsum())
    assert_allclose(
        line.get_ydata()[-1], time_series_comparison.table.loc["line", f"{criterion}_diff"]
    )


def test_folds_chart_shows_purged_and_embargoed_rows(time_series_comparison, ax):
    (image,) = time_series_comparison.plot("folds", ax).images

    expected = np.repeat(
        [
            RowRole.TRAIN,
            RowRole.PURGED,
            RowRole.TEST,
            RowRole.PURGED,
            RowRole.EMBARGOED,
            RowRole.TRAIN,
        ],
        [11, 4, 15, 4, 2, 114],
    )
    assert_array_equal(image.get_array()[1], expected)


def test_pareto_k_chart_labels_units_above_threshold(ax):
    table = pd.DataFrame({"k": [0.1, 0.9, np.nan, np.inf], "threshold": 0.7}, list("abcd"))

    draw_chart(Chart("pareto_k", "", table), ax)

    assert {text.get_text() for text in ax.texts} == {"b", "d"}


def test_pareto_k_chart_is_available_for_selected_model(cubic, ax):
    result = wm.compare({"line": "y ~ x", "cubic": "y ~ poly(x, 3)"}, cubic, criteria="psis")

    k = result.plot("pareto_k", ax, model="line").lines[0].get_ydata()

    assert (len(k), k.max()) == (150, result.table.loc["line", "max_k"])


def test_scree_chart_retains_only_leading_run(ax):
    table = pd.DataFrame({"observed": [3, 1.1, 1.05], "reference": [1.3, 1.2, 1.0]}, [1, 2, 3])

    assert_array_equal(draw_chart(Chart("scree", "", table), ax).lines[1].get_xdata(), [1])


def test_loadings_chart_omits_fixed_loadings(ax):
    table = pd.DataFrame({"f1": [0.8, np.nan], "f2": [-0.25, 0.5]}, ["a", "b"])

    draw_chart(Chart("loadings", "", table), ax)

    text_by_position = {text.get_position(): text.get_text() for text in ax.texts}
    assert text_by_position == {(0, 0): "0.80", (1, 0): "−0.25", (1, 1): "0.50"}


@pytest.mark.parametrize("sample_sizes", [[100], [400, 100]])
def test_rates_chart_shows_intervals(ax, sample_sizes):
    index = pd.MultiIndex.from_product([sample_sizes, ["AIC", "BIC"], ["true model"]])
    table = pd.DataFrame({"rate": 0.7, "low": 0.6, "high": 0.75}, index)

    draw_chart(Chart("rates", "", table), ax)

    endpoints = [segment[:, len(sample_sizes) - 1] for segment in get_segments(ax)]
    assert_allclose(endpoints, [[0.6, 0.75]] * len(table))


@pytest.mark.parametrize("kind", ["differences", "curves", "pointwise"])
def test_plot_escapes_mathtext_in_model_names(markup_comparison, markup_names, ax, kind):
    markup_comparison.plot(kind, ax, model=markup_names[2]).figure.savefig(
        io.BytesIO(), format="svg"
    )

    texts = [text.get_text() for text in ax.findobj(lambda artist: hasattr(artist, "get_text"))]
    assert any(r"\$\frac{\$" in text for text in texts)


@pytest.mark.parametrize("kind", ["profiles", "bars", "loadings"])
def test_render_chart_preserves_labels_in_svg(kind):
    table = pd.DataFrame({"_$a$": [0.2, 0.4]}, ["$x^2$", "<模型>"])

    svg = render_chart(Chart(kind, "$t$", table), "svg").decode()

    assert all(f">{text}<" in svg for text in ("_$a$", "$x^2$", "&lt;模型&gt;", "$t$"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"kind": "curve"}, "Did you mean 'curves'"),
        ({"kind": "scree"}, "no 'scree' figure. Choose from 'differences'"),
        ({"model": "degree 9"}, "no model 'degree 9'"),
        ({"criterion": "caic"}, "was not computed"),
    ],
)
def test_plot_rejects_invalid_options_without_opening_figure(
    polynomial_comparison, options, expected_message
):
    with pytest.raises(wm.InputError, match=expected_message):
        polynomial_comparison.plot(**options)
    assert not pyplot.get_fignums()


def test_plot_rejects_option_that_result_does_not_take(cubic, polynomial_comparison):
    with pytest.raises(wm.InputError, match="no option 'criterion'"):
        wm.fit("y ~ x", cubic).plot(criterion="aic")
    with pytest.raises(wm.InputError, match="no option 'colour'") as error:
        polynomial_comparison.plot(colour="red")
    assert error.value.hint == "`plot` takes kind, ax, criterion and model."
