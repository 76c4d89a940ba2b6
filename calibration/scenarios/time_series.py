"""Models of one series, scored on common steps and cross-validated by walk-forward folds."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.signal import lfilter

import whichmodel as wm
from calibration.scenario import Columns, Scenario

_BURN_IN = 100
_CRITERIA = ("aicc", "cv", "cv_mse")
_OPTIONS = {"folds": 3}
_ORDERS = {
    "mean": (0, 0, 0),
    "AR(1)": (1, 0, 0),
    "AR(2)": (2, 0, 0),
    "AR(4)": (4, 0, 0),
    "walk": (0, 1, 0),
}
_AUTOREGRESSIONS = {name: wm.ARIMA("y ~ 1", order) for name, order in _ORDERS.items()}
_NESTED_NULLS = (("AR(1)", "AR(2)"), ("AR(1)", "AR(4)"))


def simulate_arma(
    n: int,
    rng: np.random.Generator,
    ar: Sequence[float],
    ma: Sequence[float] = (1,),
    volatility: float = 0.0,
) -> Columns:
    """Simulate the lag polynomials `ar` and `ma`, with persistent log-normal `volatility`."""
    shocks, drivers = rng.standard_normal((2, n + _BURN_IN))
    scales = np.exp(volatility * lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], drivers))
    return {"y": lfilter(ma, ar, shocks * scales)[_BURN_IN:]}


def simulate_rival_regressors(n: int, rng: np.random.Generator) -> Columns:
    """Simulate two persistent regressors with equal effects, and autoregressive errors."""
    a, b, errors = (simulate_arma(n, rng, (1, -0.6))["y"] for _ in range(3))
    return {"y": 0.7 * (a + b) + errors, "a": a, "b": b}


def _build_tie_scenario(name: str, horizon: int) -> Scenario:
    """Compare two models only, so that no multiplicity adjustment widens `plausible`."""
    return Scenario(
        name,
        simulate_rival_regressors,
        {column: wm.ARIMA(f"y ~ {column}", (1, 0, 0)) for column in "ab"},
        (200,),
        _CRITERIA,
        nulls=(("a", "b"),),
        options=_OPTIONS | {"horizon": horizon},
        set_fraction=1,
        best_models=("a", "b"),
    )


SCENARIOS = [
    Scenario(
        "Series: order of an autoregression",
        partial(simulate_arma, ar=(1, -0.5)),
        _AUTOREGRESSIONS,
        (60, 300),
        _CRITERIA,
        _NESTED_NULLS,
        (("mean", "AR(1)"),),
        _OPTIONS,
        best_models=("AR(1)",),
        inferior_models=("mean", "walk"),
    ),
    Scenario(
        "Series: changing volatility",
        partial(simulate_arma, ar=(1, -0.5), volatility=0.5),
        _AUTOREGRESSIONS,
        (300,),
        nulls=_NESTED_NULLS,
        alternatives=(("mean", "AR(1)"),),
    ),
    _build_tie_scenario("Series: rivals tie", 1),
    _build_tie_scenario("Series: rivals tie, four steps ahead", 4),
]
