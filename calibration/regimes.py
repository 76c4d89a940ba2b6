"""`python -m calibration.regimes`: how often `compare_regimes` finds the true number of regimes."""

from collections.abc import Callable

import click
import numpy as np
from scipy.signal import lfilter

import whichmodel as wm
from whichmodel.base.arrays import FloatArray, IntArray

STEP_COUNT = 1000


def simulate_states(state_count: int, rng: np.random.Generator) -> IntArray:
    """Simulate spells of 30 steps on average, each in another state than the last."""
    spells = rng.integers(1, state_count, STEP_COUNT).cumsum() % state_count
    return np.repeat(spells, rng.geometric(1 / 30, STEP_COUNT))[:STEP_COUNT]


def simulate_garch(rng: np.random.Generator) -> FloatArray:
    y, variance = rng.standard_normal(STEP_COUNT), 1.0
    for step in range(STEP_COUNT):
        y[step] *= np.sqrt(variance)
        variance = 0.03 + 0.1 * y[step] ** 2 + 0.87 * variance
    return y


DESIGNS: dict[str, tuple[int, Callable[[np.random.Generator], FloatArray]]] = {
    "t on 3 df": (1, lambda rng: rng.standard_t(3, STEP_COUNT)),
    "Gamma of shape 2": (1, lambda rng: rng.gamma(2, size=STEP_COUNT)),
    "AR(0.8)": (1, lambda rng: lfilter([1], [1, -0.8], rng.standard_normal(STEP_COUNT))),
    "GARCH": (1, simulate_garch),
    "SDs 1 and 2": (2, lambda rng: rng.normal(0, 1 + simulate_states(2, rng))),
    "Means 0 and 2, t on 4 df": (
        2,
        lambda rng: 2 * simulate_states(2, rng) + rng.standard_t(4, STEP_COUNT),
    ),
    "Means 0, 1.5 and 3": (3, lambda rng: rng.normal(1.5 * simulate_states(3, rng))),
}


@click.command()
@click.option("--draws", default=20, show_default=True, type=click.IntRange(min=1))
@click.option("--seed", default=0, show_default=True, type=click.IntRange(min=0))
def main(draws: int, seed: int) -> None:
    """Print the number of right counts in each design, with up to 4 states."""
    rng = np.random.default_rng(seed)
    click.echo("| Truth | Regimes | Right |\n|---|---|---|")
    for name, (count, simulate) in DESIGNS.items():
        results = (wm.compare_regimes({"y": simulate(rng)}, max_states=4) for _ in range(draws))
        counts = [result.findings[0].recommendation.count for result in results]
        click.echo(f"| {name} | {count} | {counts.count(count)} of {draws} |")


if __name__ == "__main__":
    main()
