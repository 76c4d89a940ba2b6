"""Random intercepts, random slopes and crossed factors, with 10 to 200 groups.

In a model's name, a and b are real predictors that vary between groups and have equal effects, x
is one that varies within groups, and z and w are noise between and within groups.
"""

from functools import partial

import numpy as np

import whichmodel as wm
from calibration.scenario import Columns, Scenario

CRITERIA = ("aic", "aicc", "cv")
GROUP_SIZE = 8
ITEM_COUNT = 12


def simulate_groups(
    n: int,
    rng: np.random.Generator,
    intercept_sd: float = 1.0,
    slope_sd: float = 0.0,
    between_effect: float = 0.5,
    within_effect: float = 0.5,
    family: str = "gaussian",
    unequal_sizes: bool = False,
    is_heteroscedastic: bool = False,
) -> Columns:
    """Simulate `n` rows in groups of `GROUP_SIZE` rows on average."""
    group_count = n // GROUP_SIZE
    g = np.arange(n) % group_count
    if unequal_sizes:
        g[2 * group_count :] = group_count * rng.random(n - 2 * group_count) ** 2
    a, b, z, intercepts, slopes = rng.standard_normal((5, group_count))[:, g]
    x, w = rng.standard_normal((2, n))
    if is_heteroscedastic:
        intercepts = intercepts * np.abs(z)
    eta = between_effect * (a + b) + intercept_sd * intercepts
    eta += (within_effect + slope_sd * slopes) * x
    if family == "binomial":
        y = (rng.logistic(size=n) < eta).astype(float)
    else:
        y = eta + rng.standard_normal(n)
    return {"y": y, "a": a, "b": b, "z": z, "x": x, "w": w, "g": g}


def simulate_crossed(n: int, rng: np.random.Generator, item_count: int = ITEM_COUNT) -> Columns:
    """Simulate subjects who each answer every item. a, b and z vary between the items."""
    subject, item = np.divmod(np.arange(n), item_count)
    a, b, z, item_effects = rng.standard_normal((4, item_count))[:, item]
    v, subject_effects = rng.standard_normal((2, subject[-1] + 1))[:, subject]
    x, errors = rng.standard_normal((2, n))
    y = 0.4 * (a + b + x) + 0.6 * item_effects + subject_effects + errors
    return {"y": y, "a": a, "b": b, "z": z, "v": v, "x": x, "subject": subject, "item": item}


def _build_models(
    names: str, random_terms: str, family: str = "gaussian"
) -> dict[str, wm.Candidate | str]:
    return {name: wm.Regression(f"y ~ {name} + {random_terms}", family) for name in names.split()}


def _get_sizes(*group_counts: int) -> tuple[int, ...]:
    return tuple(GROUP_SIZE * count for count in group_counts)


_INTERCEPT_NAMES = "a x+a x+b x+a+z x+a+w"
_INTERCEPT_NULLS = (("x+a", "x+a+z"), ("x+a", "x+a+w"), ("x+a", "x+b"))
_CROSSED_MODELS = _build_models("a x+a x+b x+a+z x+a+v", "(1 | subject) + (1 | item)")
_CROSSED_NULLS = (("x+a", "x+a+z"), ("x+a", "x+a+v"), ("x+a", "x+b"))

SCENARIOS = [
    Scenario(
        "Mixed: random intercepts",
        simulate_groups,
        _build_models(f"x {_INTERCEPT_NAMES}", "(1 | g)")
        | {"slope": "y ~ x + a + (x | g)", "pooled": "y ~ x + a"},
        _get_sizes(10, 24, 200),
        CRITERIA,
        (*_INTERCEPT_NULLS, ("x+a", "slope")),
        (("a", "x+a"), ("x", "x+a"), ("pooled", "x+a")),
    ),
    Scenario(
        "Mixed: unequal groups, two rivals only",
        partial(simulate_groups, unequal_sizes=True),
        _build_models("x+a x+b", "(1 | g)"),
        _get_sizes(10, 40),
        CRITERIA,
        (("x+a", "x+b"),),
        set_fraction=1,
    ),
    Scenario(
        "Mixed: group variance grows with z",
        partial(simulate_groups, is_heteroscedastic=True, between_effect=0),
        _build_models("x x+z", "(1 | g)"),
        _get_sizes(24),
        nulls=(("x", "x+z"),),
    ),
    Scenario(
        "Mixed: no group effects",
        partial(simulate_groups, intercept_sd=0, between_effect=0),
        {"pooled": "y ~ x", "intercept": "y ~ x + (1 | g)", "slope": "y ~ x + (x | g)"},
        _get_sizes(10, 100),
        CRITERIA,
        (("pooled", "intercept"), ("pooled", "slope")),
    ),
    Scenario(
        "Mixed: random slopes",
        partial(simulate_groups, slope_sd=0.5, between_effect=0, within_effect=0),
        _build_models("1 x x*z", "(x | g)")
        | {"no slope": "y ~ 1 + (1 | g)", "x, no slope": "y ~ x + (1 | g)"},
        _get_sizes(10, 40, 200),
        CRITERIA,
        (("1", "x"), ("x", "x*z"), ("no slope", "x, no slope")),
        (("no slope", "1"),),
    ),
    Scenario(
        "Mixed: binary outcome",
        partial(simulate_groups, family="binomial"),
        _build_models(_INTERCEPT_NAMES, "(1 | g)", "binomial"),
        _get_sizes(30),
        CRITERIA,
        _INTERCEPT_NULLS,
        (("a", "x+a"),),
        set_fraction=0.1,
    ),
    Scenario(
        "Mixed: crossed, 12 items",
        simulate_crossed,
        _CROSSED_MODELS,
        (10 * ITEM_COUNT, 200 * ITEM_COUNT),
        CRITERIA,
        _CROSSED_NULLS,
        (("a", "x+a"),),
        set_fraction=0.15,
        test_row_count=50 * ITEM_COUNT,
    ),
    Scenario(
        "Mixed: crossed, two rivals only",
        partial(simulate_crossed, item_count=30),
        {name: _CROSSED_MODELS[name] for name in ("x+a", "x+b")},
        (30 * 30,),
        CRITERIA,
        (("x+a", "x+b"),),
        set_fraction=0.4,
        best_models=("x+a", "x+b"),
    ),
]
