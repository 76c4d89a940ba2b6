"""`python -m calibration.mixed_models`: recommendations and intervals under random effects."""

import click
import numpy as np
from scipy.special import stdtrit

import whichmodel as wm
from calibration.scenarios.mixed import GROUP_SIZE, simulate_crossed, simulate_groups

MAX_NOISE_RATE = 0.12
_GROUP_COUNT = 24
_ITEM_COUNT = 20


def measure_recommendation_rate(predictor: str, draws: int, rng: np.random.Generator) -> float:
    """Return how often the default comparison recommends adding the group-level `predictor`."""
    models = {"without": "y ~ x + (1 | g)", "with": f"y ~ x + {predictor} + (1 | g)"}
    samples = (simulate_groups(_GROUP_COUNT * GROUP_SIZE, rng) for _ in range(draws))
    choices = [wm.compare(models, data, n_jobs=1).recommended == "with" for data in samples]
    return float(np.mean(choices))


def measure_crossed_coverage(draws: int, rng: np.random.Generator) -> float:
    """Return how often a 95% interval for the AIC difference of two tied models covers zero."""
    models = {name: f"y ~ x + {name} + (1 | subject) + (1 | item)" for name in "ab"}
    is_covered = []
    for _ in range(draws):
        data = simulate_crossed(30 * _ITEM_COUNT, rng, _ITEM_COUNT)
        ranking = wm.compare(models, data, criteria="aic").state.get_ranking("aic")
        (rival,) = set(models) - {ranking.best}
        error = ranking.errors[rival]
        is_covered.append(ranking.differences[rival] <= stdtrit(error.df, 0.975) * error.se)
    return float(np.mean(is_covered))


@click.command()
@click.option("--draws", default=1000, show_default=True, type=click.IntRange(min=1))
@click.option("--seed", default=0, show_default=True, type=click.IntRange(min=0))
def main(draws: int, seed: int) -> None:
    """Print the rates, and exit with 1 if noise is recommended too often."""
    rng = np.random.default_rng(seed)
    noise_rate = measure_recommendation_rate("z", draws, rng)
    click.echo(f"Group-level noise recommended, {_GROUP_COUNT} groups: {noise_rate:.1%}")
    power = measure_recommendation_rate("a", max(draws // 4, 1), rng)
    click.echo(f"Real group-level predictor recommended: {power:.1%}")
    coverage = measure_crossed_coverage(draws, rng)
    click.echo(f"Coverage of two-way intervals, 30 by {_ITEM_COUNT} groups: {coverage:.1%}")
    raise SystemExit(int(noise_rate > MAX_NOISE_RATE))


if __name__ == "__main__":
    main()
