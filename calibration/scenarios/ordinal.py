"""Rating items behind which lie one or two factors. The default rule chooses the likelihood."""

from functools import partial

import numpy as np

import whichmodel as wm
from calibration.scenario import Columns, Scenario

CRITERIA = ("aic", "cv")
SKEWED = ((0.25, 0.85, 1.35, 1.9), (-1.9, -1.35, -0.85, -0.25))
BINARY = ((0.9,), (-0.9,), (0.4,), (-0.2,))
ONE_FACTOR_SYNTAX = "f =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8"
# Each factor has the items of one direction of skew, which the normal likelihood would separate.
TWO_FACTOR_SYNTAX = "f =~ x1 + x3 + x5 + x7; g =~ x2 + x4 + x6 + x8"
_ONE_OR_TWO = {"one": wm.CFA(ONE_FACTOR_SYNTAX), "two": wm.CFA(TWO_FACTOR_SYNTAX)}
_CROSS_LOADINGS = {
    "f=~x2": wm.CFA(f"{TWO_FACTOR_SYNTAX}; f =~ x2"),
    "f=~x4": wm.CFA(f"{TWO_FACTOR_SYNTAX}; f =~ x4"),
}
_DRAW_FRACTIONS = {"test_fraction": 0.2, "set_fraction": 0.03}


def simulate_ratings(
    n: int,
    rng: np.random.Generator,
    thresholds: tuple[tuple[float, ...], ...],
    correlation: float = 1.0,
    cross_loading: float = 0.0,
) -> Columns:
    """Cut odd items of one factor and even items of another at each of `thresholds` in turn."""
    first = rng.standard_normal(n)
    second = correlation * first + np.sqrt(1 - correlation**2) * rng.standard_normal(n)
    columns = {"group": np.arange(n) % 2}
    for item in range(8):
        latent = (second if item % 2 else first) + cross_loading * first * (item in (1, 3))
        latent = 0.7 * latent + np.sqrt(0.51) * rng.standard_normal(n)
        columns[f"x{item + 1}"] = np.searchsorted(thresholds[item % len(thresholds)], latent)
    return columns


SCENARIOS = [
    *(
        Scenario(
            f"Ordinal: one factor, {name} items",
            partial(simulate_ratings, thresholds=thresholds),
            _ONE_OR_TWO,
            (300, 2500),
            CRITERIA,
            (("one", "two"),),
            best_models=("one",),
            **_DRAW_FRACTIONS,
        )
        for name, thresholds in (("skewed", SKEWED), ("binary", BINARY))
    ),
    Scenario(
        "Ordinal: two close factors",
        partial(simulate_ratings, thresholds=SKEWED, correlation=0.8),
        _ONE_OR_TWO,
        (300,),
        alternatives=(("one", "two"),),
        test_fraction=0.1,
    ),
    Scenario(
        "Ordinal: cross-loadings tie",
        partial(simulate_ratings, thresholds=SKEWED, correlation=0.3, cross_loading=0.4),
        _CROSS_LOADINGS,
        (500,),
        nulls=(("f=~x2", "f=~x4"),),
        **_DRAW_FRACTIONS,
    ),
    Scenario(
        "Ordinal: invariance",
        partial(simulate_ratings, thresholds=((-0.8, 0.0, 0.8),)),
        {level: wm.CFA(ONE_FACTOR_SYNTAX, "group", level) for level in ("configural", "scalar")},
        (400,),
        nulls=(("scalar", "configural"),),
        **_DRAW_FRACTIONS,
    ),
]
