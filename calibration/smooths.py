"""How often a smooth beats a straight line: `python -m calibration.smooths [SEED]`."""

import sys

import numpy as np

import whichmodel as wm

ROW_COUNT = 100
DRAW_COUNT = 400
CROSS_VALIDATED_DRAW_COUNT = 60
MODELS = {"line": "y ~ x", "smooth": "y ~ s(x)"}


def measure_rates(amplitude: float, rng: np.random.Generator) -> list[float]:
    """Return the rates at which AIC, BIC and the default verdict select the smooth.

    The mean is x + amplitude * sin(2 pi x), and the errors are standard normal.
    """
    by_criterion, by_verdict = [], []
    for draw in range(DRAW_COUNT):
        x = rng.uniform(size=ROW_COUNT)
        data = {"x": x, "y": rng.normal(x + amplitude * np.sin(2 * np.pi * x))}
        result = wm.compare(MODELS, data, criteria="aic,bic")
        by_criterion.append([result.best(name) == "smooth" for name in ("aic", "bic")])
        if draw < CROSS_VALIDATED_DRAW_COUNT:
            by_verdict.append(wm.compare(MODELS, data, n_jobs=1).recommended == "smooth")
    return [*np.mean(by_criterion, axis=0), float(np.mean(by_verdict))]


def main(seed: int) -> None:
    rng = np.random.default_rng(seed)
    print("| Truth | AIC | BIC | Recommended |\n|---|--:|--:|--:|")
    for truth, amplitude in (("x", 0.0), ("x + sin(2 pi x)", 1.0)):
        rates = " | ".join(f"{rate:.0%}" for rate in measure_rates(amplitude, rng))
        print(f"| {truth} | {rates} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
