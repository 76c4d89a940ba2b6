"""`python -m calibration.forecast_tests [DRAWS [SEED]]`: the rates of `compare_forecasts`.

An outcome that sums the next `horizon` returns is forecast from persistent predictors by
walk-forward folds. The predictors a, b and c have equal effects, so their models tie.
"""

import sys

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import whichmodel as wm
from calibration.simulation import SIGNIFICANCE_LEVEL

MODELS = {"mean": "y ~ 1"} | {name: f"y ~ {name}" for name in "abc"}
DESIGNS = {
    "No predictability": (600, 1, 0.0),
    "No predictability, horizon 6": (600, 6, 0.0),
    "Three predictors tie": (600, 1, 0.15),
    "Three predictors tie, horizon 6": (600, 6, 0.15),
}
"""The length, the horizon and the effect of each predictor."""


def run_draw(n: int, horizon: int, effect: float, rng: np.random.Generator) -> dict[str, bool]:
    predictors = lfilter([0.6], [1, -0.8], rng.standard_normal((3, n)))
    errors = np.convolve(rng.standard_normal(n + horizon - 1), np.ones(horizon), "valid")
    data = dict(zip("abc", predictors, strict=True)) | {"t": np.arange(n)}
    data["y"] = effect * predictors.sum(axis=0) + errors / np.sqrt(horizon)
    result = wm.compare(
        MODELS, data, criteria="cv_mse", time="t", horizon=horizon, folds=wm.WalkForward(10)
    )
    table = result.compare_forecasts("mean").table
    row = table.loc["a"]
    return {
        "DM favours a over the mean": row["p_dm"] <= SIGNIFICANCE_LEVEL and row["dm"] > 0,
        "Clark-West rejects": row["p_cw"] <= SIGNIFICANCE_LEVEL,
        "DM separates a and b": result.pair("a", "b").p_dm <= SIGNIFICANCE_LEVEL,
        "MCS has the best": table.loc["a" if effect else "mean", "p_mcs"] > SIGNIFICANCE_LEVEL,
    }


def main(draw_count: int = 1000, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    rates = {
        name: pd.DataFrame([run_draw(*design, rng) for _ in range(draw_count)]).mean()
        for name, design in DESIGNS.items()
    }
    print((100 * pd.DataFrame(rates).T).round(1).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
