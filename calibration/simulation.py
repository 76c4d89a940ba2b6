"""Run one scenario at one sample size, and reduce its draws to coverage and rejection rates.

The best model has the lowest expected out-of-sample loss when fitted to n rows. That loss is
estimated from the same draws, each scored on an independent test sample. If several models tie
within simulation error, the confidence set must cover each, and the lowest coverage is reported.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil

import numpy as np
from scipy.special import chdtrc

import whichmodel as wm
from calibration.scenario import ModelPair, Scenario
from whichmodel.base.arrays import BoolArray
from whichmodel.comparison.pairs.testing import compare_pair
from whichmodel.parallel import seeded_map

SIGNIFICANCE_LEVEL = 0.05
MIN_COVERAGE = 0.93
MAX_TYPE_I_ERROR = 0.075
MIN_INFERIOR_DEVIANCE = 30.0
"""The excess expected deviance over n rows at which a model counts as clearly inferior."""
MAX_TIED_DEVIANCE = 4.0
"""The excess expected deviance over n rows below which a model can tie with the best."""
_NORMAL_CRITICAL_VALUE = 1.96
_RESIDUAL_EXPONENTS = {"cv_mse": 2, "cv_mae": 1}


@dataclass(frozen=True)
class TestDecision:
    """Whether a pair's test, and its uncorrected textbook version, reject on one draw."""

    test_name: str
    rejects: bool
    textbook_rejects: bool


@dataclass(frozen=True)
class DrawResult:
    """The results on one simulated data set.

    Attributes:
        is_plausible: By criterion, whether each model is in the confidence set.
        test_losses: By criterion, each model's mean loss on the test sample.
        decisions: By pair, the test's decision, or None if no test is valid.
    """

    is_plausible: dict[str, list[bool]]
    test_losses: dict[str, list[float]]
    decisions: dict[ModelPair, TestDecision | None]


@dataclass(frozen=True)
class ConfidenceSetRates:
    """How often a criterion's set covers the best model, and rejects a clearly inferior one."""

    criterion: str
    coverage: float
    inferior_rejection_rate: float | None

    @property
    def meets_bound(self) -> bool:
        return self.coverage >= MIN_COVERAGE


@dataclass(frozen=True)
class RejectionRates:
    """How often a pair's test rejects, among the `test_count` draws on which it is valid."""

    pair: ModelPair
    is_null: bool
    test_name: str
    test_count: int
    rejection_rate: float
    textbook_rejection_rate: float

    @property
    def meets_bound(self) -> bool:
        return self.test_count > 0 and (not self.is_null or self.rejection_rate <= MAX_TYPE_I_ERROR)


@dataclass(frozen=True)
class ScenarioResult:
    """The rates of one scenario at `n` rows."""

    scenario_name: str
    n: int
    set_draw_count: int
    set_rates: list[ConfidenceSetRates]
    test_rates: list[RejectionRates]

    @property
    def meets_bounds(self) -> bool:
        return all(rates.meets_bound for rates in (*self.set_rates, *self.test_rates))


def run_scenario(
    scenario: Scenario, n: int, draw_count: int, seed: int, n_jobs: int | None
) -> ScenarioResult:
    """Measure `scenario` on data sets of `n` rows, using its fractions of `draw_count`.

    `seed` is offset by a hash of the name and `n`, so the result does not depend on which other
    scenarios are run.
    """
    label = f"{scenario.name}, n = {n}"
    set_draw_count = ceil(draw_count * scenario.set_fraction) if scenario.criteria else 0
    test_draw_count = ceil(draw_count * scenario.test_fraction) if scenario.pairs else 0
    draws = list(
        seeded_map(
            partial(_run_draw, scenario, n),
            [index < set_draw_count for index in range(max(set_draw_count, test_draw_count))],
            seed=seed + zlib.crc32(label.encode()),
            n_jobs=n_jobs,
            label=label,
        )
    )
    set_rates = [
        _compute_set_rates(scenario, criterion, draws[:set_draw_count], n)
        for criterion in scenario.criteria
    ]
    test_rates = [
        _compute_rejection_rates(pair, pair in scenario.nulls, draws) for pair in draws[0].decisions
    ]
    return ScenarioResult(scenario.name, n, set_draw_count, set_rates, test_rates)


def _run_draw(scenario: Scenario, n: int, with_sets: bool, seed: int) -> DrawResult:
    rng = np.random.default_rng(seed)
    criteria = scenario.criteria if with_sets else ()
    model_names = scenario.models if with_sets else dict.fromkeys(chain(*scenario.pairs))
    comparison = wm.compare(
        {name: scenario.models[name] for name in model_names},
        scenario.simulate_data(n, rng),
        criteria=criteria or ["aic"],
        seed=seed,
        n_jobs=1,
        **scenario.options,
    )
    plausible_sets = {criterion: comparison.plausible(criterion) for criterion in criteria}
    needs_losses = with_sets and not scenario.best_models
    return DrawResult(
        {
            criterion: [name in plausible_names for name in scenario.models]
            for criterion, plausible_names in plausible_sets.items()
        },
        _compute_test_losses(scenario, comparison, rng) if needs_losses else {},
        {pair: _run_pair_test(comparison, pair) for pair in scenario.pairs},
    )


def _compute_test_losses(
    scenario: Scenario, comparison: wm.Comparison, rng: np.random.Generator
) -> dict[str, list[float]]:
    test_data = wm.Dataset.of(scenario.simulate_data(scenario.test_row_count, rng))
    fits = comparison.fits.values()
    deviances = [-2 * fit.log_density(test_data).mean() for fit in fits]
    losses = dict.fromkeys(scenario.criteria, deviances)
    if error_criteria := [name for name in scenario.criteria if name in _RESIDUAL_EXPONENTS]:
        absolute_errors = np.abs([test_data.numbers("y") - fit.predict(test_data) for fit in fits])
        for name in error_criteria:
            losses[name] = (absolute_errors ** _RESIDUAL_EXPONENTS[name]).mean(axis=1).tolist()
    return losses


def _run_pair_test(comparison: wm.Comparison, pair: ModelPair) -> TestDecision | None:
    # `Comparison.pair` would also run the secondary tests, which are slow and are not measured.
    statistics = compare_pair(
        *pair, comparison.fits, comparison.state.error_estimator, main_test_only=True
    )
    if statistics.p_lrt is not None:
        textbook_p = chdtrc(statistics.extra_params, max(2 * statistics.gain, 0))
        return TestDecision(
            "p_lrt", statistics.p_lrt <= SIGNIFICANCE_LEVEL, textbook_p <= SIGNIFICANCE_LEVEL
        )
    if statistics.p_closer is not None:
        return TestDecision(
            "p_closer",
            statistics.p_closer <= SIGNIFICANCE_LEVEL,
            abs(statistics.z) > _NORMAL_CRITICAL_VALUE,
        )
    return None


def _compute_set_rates(
    scenario: Scenario, criterion: str, draws: Sequence[DrawResult], n: int
) -> ConfidenceSetRates:
    inclusion_rates = np.mean([draw.is_plausible[criterion] for draw in draws], axis=0)
    if scenario.best_models:
        is_tied = np.isin(list(scenario.models), scenario.best_models)
        is_inferior = np.isin(list(scenario.models), scenario.inferior_models)
    else:
        is_tied, is_inferior = _classify_models(criterion, draws, n)
    rejection_rate = 1 - inclusion_rates[is_inferior].mean() if is_inferior.any() else None
    return ConfidenceSetRates(criterion, inclusion_rates[is_tied].min(), rejection_rate)


def _classify_models(
    criterion: str, draws: Sequence[DrawResult], n: int
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the models that tie for the lowest test loss, and that are clearly worse."""
    losses = np.array([draw.test_losses[criterion] for draw in draws])
    mean_losses = losses.mean(axis=0)
    excess_losses = losses - losses[:, [mean_losses.argmin()]]
    if criterion in _RESIDUAL_EXPONENTS:
        # Per row, the Gaussian deviance is log(MSE) and the Laplace deviance is 2 log(MAE).
        deviance_scale = 2 / _RESIDUAL_EXPONENTS[criterion]
        excess_deviances = n * deviance_scale * np.log(mean_losses / mean_losses.min())
    else:
        excess_deviances = n * (mean_losses - mean_losses.min())
    # Outlying fits can inflate the simulation error, so a tie also needs a small excess deviance.
    error_margins = 2 * excess_losses.std(axis=0) / np.sqrt(len(draws))
    is_tied = (excess_losses.mean(axis=0) <= error_margins) & (excess_deviances < MAX_TIED_DEVIANCE)
    return is_tied, excess_deviances >= MIN_INFERIOR_DEVIANCE


def _compute_rejection_rates(
    pair: ModelPair, is_null: bool, draws: Sequence[DrawResult]
) -> RejectionRates:
    decisions = [decision for draw in draws if (decision := draw.decisions[pair]) is not None]
    if not decisions:
        return RejectionRates(pair, is_null, "none", 0, np.nan, np.nan)
    test_names = [decision.test_name for decision in decisions]
    return RejectionRates(
        pair,
        is_null,
        test_name=max(sorted(set(test_names)), key=test_names.count),
        test_count=len(decisions),
        rejection_rate=np.mean([decision.rejects for decision in decisions]),
        textbook_rejection_rate=np.mean([decision.textbook_rejects for decision in decisions]),
    )
