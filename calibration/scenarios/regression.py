"""Gaussian regressions, some misspecified. `a` and `b` have equal effects, and no `z` has any."""

from collections.abc import Callable
from functools import partial

import numpy as np

import whichmodel as wm
from calibration.scenario import Columns, Scenario
from whichmodel.cli.demos.cubic import simulate_cubic

CRITERIA = ("aic", "aicc", "cv", "loo", "cv_mse", "cv_mae")
NOISE_PREDICTORS = [f"z{j}" for j in range(1, 9)]
MODELS = {
    "none": "y ~ 1",
    "a": "y ~ a",
    "b": "y ~ b",
    "a+z": "y ~ a + z1",
    "b+8z": f"y ~ b + {' + '.join(NOISE_PREDICTORS)}",
}
NULLS = (("a", "a+z"), ("b", "b+8z"), ("a", "b"), ("a", "b+8z"))


def simulate_predictors(n: int, rng: np.random.Generator) -> Columns:
    return {name: rng.standard_normal(n) for name in ("a", "b", *NOISE_PREDICTORS)}


def simulate_normal_errors(
    n: int, rng: np.random.Generator, compute_effect: Callable[[int], float]
) -> Columns:
    """Simulate effects of size `compute_effect(n)`, which can track the detection threshold."""
    x = simulate_predictors(n, rng)
    return x | {"y": compute_effect(n) * (x["a"] + x["b"]) + rng.standard_normal(n)}


def simulate_heavy_tails(n: int, rng: np.random.Generator) -> Columns:
    x = simulate_predictors(n, rng)
    return x | {"y": x["a"] + x["b"] + rng.standard_t(3, n)}


def simulate_heteroskedastic_errors(n: int, rng: np.random.Generator) -> Columns:
    """Simulate skewed errors whose scale grows with `z1`, which has no effect on the mean."""
    x = simulate_predictors(n, rng)
    errors = np.exp(0.5 * x["z1"]) * (rng.exponential(size=n) - 1)
    return x | {"y": 0.3 * (x["a"] + x["b"]) + errors}


def simulate_high_leverage(n: int, rng: np.random.Generator) -> Columns:
    """Simulate a lognormal `z1` with no effect, whose outlying rows have the largest errors."""
    x = simulate_predictors(n, rng) | {"z1": rng.lognormal(size=n)}
    return x | {"y": 0.3 * (x["a"] + x["b"]) + np.sqrt(x["z1"]) * rng.standard_normal(n)}


def simulate_balanced_groups(n: int, rng: np.random.Generator) -> Columns:
    """Simulate five groups of equal size and mean. One has five times the standard deviation."""
    groups = np.arange(n) % 5
    return {"g": groups, "y": np.where(groups, 1, 5) * rng.standard_normal(n)}


def simulate_one_effect(n: int, rng: np.random.Generator) -> Columns:
    x = simulate_predictors(n, rng)
    return x | {"y": 3.5 / np.sqrt(n) * x["a"] + rng.standard_normal(n)}


def simulate_unequal_effects(n: int, rng: np.random.Generator) -> Columns:
    x = simulate_predictors(n, rng)
    return x | {"y": (1 + 6 / np.sqrt(n)) * x["a"] + x["b"] + rng.standard_normal(n)}


def simulate_tapering_effects(n: int, rng: np.random.Generator) -> Columns:
    """Simulate decreasing effects, so that the best model size grows with `n`."""
    x = simulate_predictors(n, rng)
    signal = sum(values / j**1.5 for j, values in enumerate(x.values(), start=1))
    return x | {"y": signal + rng.standard_normal(n)}


_simulate_strong_effects = partial(simulate_normal_errors, compute_effect=lambda n: 1.0)
_SAMPLE_SIZES = (50, 300, 2500)
_NESTED_MODELS = {
    f"{k}": "y ~ " + " + ".join(["a", "b", *NOISE_PREDICTORS][:k]) for k in (1, 2, 3, 5, 7, 10)
}

SCENARIOS = [
    Scenario(
        "Regression: cubic",
        simulate_cubic,
        wm.polynomials("y ~ x", range(1, 7)),
        _SAMPLE_SIZES,
        CRITERIA,
        nulls=(("degree 3", "degree 4"),),
    ),
    Scenario(
        "Regression: tapering effects",
        simulate_tapering_effects,
        _NESTED_MODELS,
        _SAMPLE_SIZES,
        CRITERIA,
    ),
    Scenario(
        "Regression: two rivals tie",
        _simulate_strong_effects,
        {name: MODELS[name] for name in "ab"},
        _SAMPLE_SIZES,
        CRITERIA,
        (("a", "b"),),
    ),
    Scenario(
        "Regression: two rivals tie, by draws",
        _simulate_strong_effects,
        {name: MODELS[name] for name in "ab"},
        (50, 200),
        ("psis", "waic"),
    ),
    Scenario(
        "Regression: no effects",
        partial(simulate_normal_errors, compute_effect=lambda n: 0.0),
        MODELS,
        (50, 300),
        nulls=NULLS,
    ),
    Scenario(
        "Regression: faint effects",
        partial(simulate_normal_errors, compute_effect=lambda n: 4 / np.sqrt(n)),
        MODELS,
        (50, 300),
        nulls=NULLS[2:],
    ),
    Scenario("Regression: heavy tails", simulate_heavy_tails, MODELS, (50, 300), CRITERIA, NULLS),
    Scenario(
        "Regression: heteroskedastic",
        simulate_heteroskedastic_errors,
        MODELS,
        _SAMPLE_SIZES,
        CRITERIA,
        NULLS,
        test_row_count=50_000,
    ),
    Scenario(
        "Regression: high leverage", simulate_high_leverage, MODELS, (50, 300), CRITERIA, NULLS[:2]
    ),
    Scenario(
        "Regression: one noisy group",
        simulate_balanced_groups,
        {"none": "y ~ 1", "groups": "y ~ factor(g)"},
        (50, 300),
        nulls=(("none", "groups"),),
    ),
    Scenario(
        "Regression: one effect",
        simulate_one_effect,
        {name: MODELS[name] for name in ("none", "a")},
        (50, 300),
        alternatives=(("none", "a"),),
    ),
    Scenario(
        "Regression: unequal effects",
        simulate_unequal_effects,
        {name: MODELS[name] for name in "ab"},
        (50, 300),
        alternatives=(("a", "b"),),
    ),
]
