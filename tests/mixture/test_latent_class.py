"""`LatentClass`: estimates, identifiable dimension, missing answers and input validation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from diagnostic_helpers import get_diagnostic_codes, get_diagnostic_message
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_data import simulate_survey
from numpy.testing import assert_allclose
from scipy import stats

import whichmodel as wm
from whichmodel.families.mixture.dimension import compute_dimension


def create_class_models(max_classes, *arguments):
    return [wm.LatentClass(k, *arguments) for k in range(1, max_classes + 1)]


@pytest.mark.parametrize("case", ["two", "skipped"])
def test_fit_matches_polca(respondents, r_reference, case):
    data, expected = respondents.astype(float), r_reference[case]
    if case == "skipped":
        data.iloc[::5, 0] = data.iloc[1::7, 2] = np.nan
    fit = wm.fit(wm.LatentClass(2), data)

    assert (fit.n_obs, fit.n_params) == (216, 9)
    assert_allclose(fit.loglik, expected["loglik"], atol=1e-5)
    assert_allclose(fit.proportions, expected["proportions"], atol=1e-3)
    assert_allclose(fit.probabilities["B"].T, expected["B"], atol=1e-3)
    assert_allclose(fit.entropy, expected["entropy"], atol=1e-3)


def test_n_params_is_13_for_goodman_three_class_model(respondents, r_reference):
    fit = wm.fit(wm.LatentClass(3), respondents)

    assert fit.n_params == 13
    assert_allclose(fit.loglik, r_reference["three"]["loglik"], atol=1e-4)
    assert "13 of its 14" in get_diagnostic_message(fit, "under_identified")


def test_frequency_weights_match_repeated_rows(pattern_counts, respondents):
    weighted = wm.compare(create_class_models(3, None, "count"), pattern_counts, criteria="aic,bic")
    repeated = wm.compare(create_class_models(3), respondents, criteria="aic,bic")

    assert weighted.n_obs == 216
    pd.testing.assert_frame_equal(weighted.table, repeated.table)
    assert weighted.fits["2 classes"].simulate(50, np.random.default_rng(0))["count"].sum() == 50


def test_frequency_weights_match_repeated_rows_in_cross_validation(pattern_counts, respondents):
    def compute_cv(weights, data, **options):
        result = wm.compare(create_class_models(1, None, weights), data, criteria="cv", **options)
        return result.table["cv"].iloc[0]

    assert compute_cv("count", pattern_counts, folds="loo") == pytest.approx(
        compute_cv(None, respondents, folds="loo")
    )
    # Shuffled folds divide a row's cases at random, so they agree in distribution.
    weighted = [compute_cv("count", pattern_counts, folds=3, seed=seed) for seed in range(100)]
    repeated = [compute_cv(None, respondents, folds=3, seed=seed) for seed in range(100)]
    assert stats.ks_2samp(weighted, repeated).pvalue > 0.01


@pytest.mark.parametrize(
    "recode",
    [
        lambda item: item + 1,
        lambda item: 5 - 2 * item,
        lambda item: item.map({0: "no", 1: "yes", 2: "?!"}),
    ],
)
def test_comparison_is_invariant_to_answer_coding(recode):
    first, second = (
        wm.compare(create_class_models(4), data, folds=3).table
        for data in (simulate_survey(), simulate_survey().apply(recode))
    )

    pd.testing.assert_frame_equal(first, second)


def test_fit_accepts_frequent_text_among_numbers_and_rejects_rare_text():
    data, model = simulate_survey(), wm.LatentClass(2, "q1:q6")
    text_data = data.assign(q6=data.q6.map({0: "0", 1: "1", 2: "2+"}))

    assert wm.fit(model, text_data).loglik == wm.fit(model, data).loglik
    text_data.loc[7, "q6"] = "l"
    with pytest.raises(wm.InputError, match="'q6' holds numbers"):
        wm.fit(model, text_data)


@settings(max_examples=20)
@given(st.lists(st.integers(2, 4), min_size=2, max_size=4), st.integers(1, 3), st.integers(0, 99))
def test_log_density_is_normalised_and_marginalises_missing_items(level_counts, n_classes, seed):
    data = pd.DataFrame(
        np.random.default_rng(seed).integers(level_counts, size=(80, len(level_counts)))
    )
    data = data.add_prefix("q")
    fit = wm.fit(wm.LatentClass(n_classes, list(data)), data)
    patterns = pd.DataFrame(product(*map(range, level_counts)), columns=list(data))
    cells = np.exp(fit.log_density(patterns)).reshape(level_counts[0], -1)
    marginals = np.exp(fit.log_density(patterns.assign(q0=np.nan)))[: len(cells.T)]

    assert_allclose(cells.sum(), 1)
    assert_allclose(marginals, cells.sum(0))


@pytest.mark.parametrize(
    "level_counts, n_classes, expected",
    [
        ([4], 3, 3),
        ([5, 6], 3, 3 * (5 + 6 - 3) - 1),  # Matrices of rank 3 that sum to one.
        ([3, 3, 3], 4, 25),  # Strassen's hypersurface, in a space of 26 dimensions.
        ([2] * 5, 5, 29),
        ([2] * 6, 12, 63),
        ([5] * 60, 9, 9 * 241 - 1),
    ],
)
def test_compute_dimension_matches_algebraic_results(level_counts, n_classes, expected):
    assert (
        compute_dimension(
            n_classes, np.array(level_counts), np.ones((1, len(level_counts)), dtype=bool)
        )
        == expected
    )


def test_compute_dimension_adds_disjoint_item_sets():
    is_answered = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]], dtype=bool)

    assert compute_dimension(2, np.full(4, 2), is_answered) == 3 + 3


def test_cross_validation_score_is_finite_for_singleton_answer():
    data = simulate_survey()
    data.loc[0, "q6"] = 3

    result = wm.compare(create_class_models(3), data, criteria="cv", folds=3)

    assert result.pointwise("cv").max().max() < 40
    assert "unscored_rows" not in get_diagnostic_codes(result)


def test_simulate_preserves_missing_value_pattern():
    data = simulate_survey().astype(float)
    data.iloc[::3, 0] = np.nan

    simulated = wm.fit(wm.LatentClass(2), data).simulate(None, np.random.default_rng(0)).to_frame()

    assert simulated.isna().equals(data.isna())


@pytest.mark.parametrize(
    "n_classes, transform, pattern",
    [
        (2, lambda data: data.assign(q1="yes"), "'q1' has only one category, 'yes'"),
        (2, lambda data: data.assign(q1=np.nan), "'q1' has no answers"),
        (2, lambda data: data.assign(q1=data.index), "'q1' has 300 distinct values.*ID"),
        (
            2,
            lambda data: data.assign(q1=[f"r{i}" for i in data.index]).head(15),
            "looks like an ID",
        ),
        (
            5,
            lambda data: data.assign(q2=data.q1, q3=data.q1).head(40),
            "5 classes.*only 2 distinct rows",
        ),
    ],
)
def test_fit_rejects_invalid_items(n_classes, transform, pattern):
    with pytest.raises(wm.InputError, match=pattern):
        wm.fit(wm.LatentClass(n_classes, "q1:q3"), transform(simulate_survey()))


def test_default_columns_exclude_identifier():
    fit = wm.fit(wm.LatentClass(2), simulate_survey().assign(respondent=range(300)))

    assert fit.loglik == wm.fit(wm.LatentClass(2), simulate_survey()).loglik
    assert "'respondent'" in get_diagnostic_message(fit, "columns_chosen")


def test_log_density_rejects_unknown_answer():
    with pytest.raises(wm.InputError, match="'q2' has 9 in row 0"):
        wm.fit(wm.LatentClass(2), simulate_survey()).log_density(simulate_survey().assign(q2=9))
