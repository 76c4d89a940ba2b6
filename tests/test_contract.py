"""Invariants of every model family. A new family adds one entry to `FAMILIES`."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mixed_data import simulate_groups
from mixture_data import simulate_clusters, simulate_survey
from numpy.testing import assert_allclose
from ordinal_data import TWO_FACTORS, load_ratings
from series_data import simulate_quarters

import whichmodel as wm
from whichmodel.core.capabilities.common import Simulates
from whichmodel.core.capabilities.random_effects import HasRandomEffects
from whichmodel.core.capabilities.sequential import Sequential


def load_plots():
    return pd.read_csv(Path(__file__).parent / "regression" / "plots.csv")


def load_outcomes():
    return pd.read_csv(Path(__file__).parent / "distributions" / "outcomes.csv")


def build_regressions(outcome, family, **options):
    return [
        wm.Regression(f"{outcome} ~ {terms}", family, **options)
        for terms in ("z", "x + z", "x * g")
    ]


def load_holzinger_swineford():
    return pd.read_csv(Path(wm.__file__).parent / "cli" / "demos" / "holzinger_swineford.csv")


def load_holzinger_swineford_with_missing():
    data = load_holzinger_swineford()
    data.loc[::7, "x2"] = data.loc[::5, "x6"] = np.nan
    return data


TWO_FACTOR_SYNTAX = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6"
FACTOR_MODELS = [
    wm.EFA(1, "x1:x6"),
    wm.CFA(TWO_FACTOR_SYNTAX),
    wm.Saturated("x1:x6"),
    wm.CFA(TWO_FACTOR_SYNTAX, "school", "scalar"),
]

MIXED_TERMS = ("x", "x + z + (1 | g)", "x + (1 | g) + (1 | h)")

# Each entry holds the candidates, a data factory, and the columns that can be rescaled.
FAMILIES = {
    "gaussian": (build_regressions("y", "gaussian"), load_plots, ["x", "y"]),
    "transformed": (build_regressions("log(y)", "gaussian"), load_plots, ["x", "y"]),
    "binomial": (build_regressions("alive", "binomial"), load_plots, ["x", "z"]),
    "poisson": (build_regressions("count", "poisson"), load_plots, ["x", "z"]),
    "negbin": (build_regressions("count", "negbin"), load_plots, ["x", "z"]),
    "gamma": (build_regressions("y", "gamma"), load_plots, ["x", "y"]),
    **{
        " ".join([family, *options]): (
            build_regressions(outcome, family, **options),
            load_outcomes,
            ["x", scalable_column],
        )
        for outcome, family, options, scalable_column in (
            ("count", "negbin1", {}, "z"),
            ("count", "negbin", {"zero_inflation": "~ z"}, "z"),
            ("count", "poisson", {"hurdle": "~ z"}, "z"),
            ("amount", "lognormal", {"hurdle": "~ x"}, "amount"),
            ("amount", "tweedie", {}, "amount"),
            ("share", "beta", {}, "z"),
            ("cbind(s, f)", "betabinomial", {}, "z"),
            ("heavy", "student_t", {}, "heavy"),
            ("heavy", "gaussian", {"dispersion": "~ g"}, "heavy"),
            ("rating", "ordinal", {}, "z"),
            ("label", "multinomial", {}, "z"),
            ("size", "lognormal", {}, "size"),
            ("size", "loglogistic", {}, "size"),
            ("Surv(time, event)", "weibull", {}, "time"),
            ("Surv(time, event)", "exponential", {}, "time"),
        )
    },
    "smooths": (
        [wm.Regression(f"y ~ {terms}") for terms in ("z", "s(x) + z", "g + s(x, by=g)")],
        load_plots,
        ["x", "y"],
    ),
    **{
        f"mixed {family}": (
            [wm.Regression(f"{outcome} ~ {terms}", family) for terms in MIXED_TERMS],
            lambda: simulate_groups(np.random.default_rng(0), 12),
            ["x", "z"],
        )
        for outcome, family in (("y", "gaussian"), ("count", "poisson"))
    },
    "factor": (FACTOR_MODELS, load_holzinger_swineford, ["x1", "x5"]),
    "factor with missing values": (
        FACTOR_MODELS,
        load_holzinger_swineford_with_missing,
        ["x1", "x5"],
    ),
    "ordinal factor": (
        [wm.EFA(1, "x1:x8"), wm.CFA(TWO_FACTORS), wm.CFA(TWO_FACTORS, "group", "scalar")],
        load_ratings,
        ["x1", "x5"],
    ),
    "gaussian mixture": (
        [wm.GaussianMixture(k, ["x", "y"]) for k in (1, 2, 3)],
        simulate_clusters,
        ["x", "y"],
    ),
    "gaussian mixture with missing values": (
        [wm.GaussianMixture(k, "x1:x6", "tied_diag") for k in (1, 2, 3)],
        load_holzinger_swineford_with_missing,
        ["x1", "x5"],
    ),
    "ARIMA": (
        [wm.ARIMA("y ~ x", order) for order in ((0, 0, 0), (1, 0, 1), (2, 0, 0))],
        simulate_quarters,
        ["x", "y"],
    ),
    "ETS": (
        [wm.ETS("y"), wm.ETS("y", season="A", period=4), wm.ETS("y", "M")],
        simulate_quarters,
        ["y"],
    ),
    "latent class": ([wm.LatentClass(k, "q1:q6") for k in (1, 2, 3)], simulate_survey, []),
}

pytestmark = pytest.mark.parametrize(
    "models, make_data, scalable_columns", FAMILIES.values(), ids=FAMILIES
)


def test_log_density_sums_to_loglik(models, make_data, scalable_columns):
    data = make_data()
    for fit in (wm.fit(model, data) for model in models):
        assert_allclose(fit.log_density(data).sum(), fit.loglik, rtol=1e-9)
        assert_allclose(fit.pointwise, fit.log_density(data), rtol=1e-8, atol=1e-10)
        assert fit.n_obs == len(data)
        assert sum(fit.breakdown.values()) == fit.n_params


def test_log_density_is_independent_of_other_rows(models, make_data, scalable_columns):
    data = make_data()
    fit = wm.fit(models[-1], data)

    rows = [1, 0] if isinstance(fit, Sequential) else [7, 3]  # A step depends on the earlier ones.
    if isinstance(fit, HasRandomEffects):  # Only whole groups of one factor are independent.
        fit, rows = wm.fit(models[1], data), np.flatnonzero(data["g"] == 1)
    assert_allclose(fit.log_density(data.iloc[rows]), fit.log_density(data)[rows])


def test_compare_differences_are_invariant_to_row_order_and_scale(
    models, make_data, scalable_columns
):
    data = make_data()
    transformed_data = data.sample(frac=1, random_state=1)
    for column, scale in zip(scalable_columns, (1e-4, 1e5), strict=False):
        transformed_data[column] = transformed_data[column] * scale
    original_table, transformed_table = (
        wm.compare(models, rows, criteria=["aic", "bic"]).table for rows in (data, transformed_data)
    )

    for column in ("n_params", "aic_diff", "aic_se", "bic_diff"):
        assert_allclose(original_table[column], transformed_table[column], atol=5e-3)


def test_pickle_round_trip_preserves_candidate_and_fit(models, make_data, scalable_columns):
    fit = wm.fit(models[-1], make_data())

    assert wm.fit(pickle.loads(pickle.dumps(models[-1])), make_data()).loglik == fit.loglik
    assert pickle.loads(pickle.dumps(fit)).loglik == fit.loglik


def test_pickle_round_trip_preserves_comparison_table(models, make_data, scalable_columns):
    result = wm.compare(models[:2], make_data(), folds=2)

    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).table, result.table)


def test_seeded_compare_is_invariant_to_candidate_order(models, make_data, scalable_columns):
    models_by_name = dict(zip("abcdef", models, strict=False))
    forward_table, reversed_table = (
        wm.compare(ordered_models, make_data(), folds=3, seed=4).table
        for ordered_models in (models_by_name, dict(reversed(models_by_name.items())))
    )

    assert "cv" in forward_table
    pd.testing.assert_frame_equal(
        forward_table, reversed_table.loc[forward_table.index], check_exact=True
    )


def test_refit_on_simulated_data_recovers_generating_model(models, make_data, scalable_columns):
    """The likelihood-ratio statistic is approximately chi-square with df = `n_params`."""
    generating_fit = wm.fit(models[1], make_data())
    assert isinstance(generating_fit, Simulates)
    simulated_data = generating_fit.simulate(3000, np.random.default_rng(0)).to_frame()

    refit = wm.fit(models[1], simulated_data)

    likelihood_ratio = 2 * (refit.loglik - generating_fit.log_density(simulated_data).sum())
    df = generating_fit.n_params
    assert 0 <= likelihood_ratio < df + 5 * np.sqrt(2 * df)
