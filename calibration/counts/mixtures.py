"""`whichmodel mixtures` beside mclust's BIC, on normal groups and on groups that are not normal."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from calibration.counts.grid import Design, Grid, run_peer
from whichmodel.core.table.dataset import Dataset
from whichmodel.search.mixture_grid import compare_gaussian_mixtures

type NoiseGenerator = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def sample_normal(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.normal(size=size)


def sample_t(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Sample a multivariate t with 4 degrees of freedom and unit variances."""
    return rng.normal(size=size) / np.sqrt(rng.chisquare(4, (size[0], 1)) / 2)


def sample_lognormal(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.lognormal(0, 0.6, size) / 0.79


def sample_gamma(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.gamma(3, size=size) / np.sqrt(3)


def sample_uniform(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.uniform(0, np.sqrt(12), size)


def sample_beta(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.beta(2, 2, size) * np.sqrt(20)


def sample_contaminated(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Sample normal rows, of which 4% have 5 times the SD."""
    return rng.normal(size=size) * np.where(rng.random((size[0], 1)) < 0.04, 5, 1)


def sample_rounded(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Sample negative binomial counts, which are skewed and tied."""
    return rng.negative_binomial(3, 0.35, size) / 4


NOISE_GENERATORS: dict[str, NoiseGenerator] = {
    "normal": sample_normal,
    "correlated normal": sample_normal,
    "unequal-SD normal": sample_normal,
    "t(4)": sample_t,
    "lognormal": sample_lognormal,
    "gamma(3)": sample_gamma,
    "uniform": sample_uniform,
    "beta(2, 2)": sample_beta,
    "4% outliers": sample_contaminated,
    "counts": sample_rounded,
}


def simulate_groups(
    shape: str,
    shares: Sequence[float],
    separation: float,
    size: tuple[int, int],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Simulate groups whose neighbouring means are `separation` SDs apart, in arbitrary units."""
    n_rows, n_columns = size
    groups = rng.choice(len(shares), n_rows, p=shares)
    if len(shares) <= n_columns:
        axes = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
        means = axes[: len(shares)] * separation / np.sqrt(2)
    else:
        means = np.outer(range(len(shares)), np.ones(n_columns)) * separation / np.sqrt(n_columns)
    noise = NOISE_GENERATORS[shape](rng, size)
    if shape == "unequal-SD normal":
        noise *= np.linspace(0.7, 1.3, len(shares))[groups, None]
    values = means[groups] + noise
    if shape == "correlated normal":
        values = values @ np.linalg.cholesky(0.5 + 0.5 * np.eye(n_columns)).T
    return pd.DataFrame(values * 1.5 ** np.arange(n_columns)).add_prefix("x")


def create_design(
    shape: str, shares: Sequence[float], separation: float, n_rows: int, n_columns: int
) -> Design:
    name = f"{shape}, n = {n_rows:,}, d = {n_columns}"
    if len(shares) > 1:
        name += f", {'/'.join(f'{100 * share:.0f}' for share in shares)}%, {separation:g} SD apart"
    simulate_data = partial(simulate_groups, shape, shares, separation, (n_rows, n_columns))
    return Design(name, len(shares), simulate_data, shape.split()[-1] == "normal")


def recommend_count(sample: pd.DataFrame) -> int | None:
    data = Dataset.of({name: column.to_numpy() for name, column in sample.items()})
    result = compare_gaussian_mixtures(data, list(sample), ["all"], None, "bic", n_jobs=1)
    return result.recommended and result.fits[result.recommended].n_components


ONE, HALVES, UNEQUAL, THIRDS = (1.0,), (0.5, 0.5), (0.8, 0.2), (0.4, 0.35, 0.25)
DESIGNS = [
    create_design(*arguments)
    for arguments in [
        ("normal", ONE, 0, 100, 1),
        ("correlated normal", ONE, 0, 300, 4),
        ("normal", HALVES, 3, 100, 1),
        ("normal", HALVES, 3, 300, 2),
        ("normal", HALVES, 2.5, 600, 2),
        ("normal", UNEQUAL, 3, 300, 1),
        ("normal", UNEQUAL, 3, 200, 4),
        ("normal", (0.95, 0.05), 5, 300, 2),
        ("normal", THIRDS, 4, 60, 2),
        ("normal", THIRDS, 3, 400, 6),
        ("normal", (0.25,) * 4, 4, 200, 4),
        ("correlated normal", THIRDS, 4, 300, 4),
        ("unequal-SD normal", HALVES, 3, 300, 2),
        ("unequal-SD normal", THIRDS, 5, 300, 1),
        ("t(4)", ONE, 0, 400, 1),
        ("t(4)", THIRDS, 5, 400, 3),
        ("lognormal", ONE, 0, 100, 1),
        ("lognormal", ONE, 0, 400, 4),
        ("lognormal", HALVES, 5, 300, 2),
        ("gamma(3)", ONE, 0, 200, 2),
        ("gamma(3)", ONE, 0, 1000, 1),
        ("gamma(3)", THIRDS, 5, 400, 3),
        ("uniform", ONE, 0, 300, 2),
        ("beta(2, 2)", ONE, 0, 400, 1),
        ("counts", ONE, 0, 300, 2),
        ("4% outliers", ONE, 0, 300, 2),
        ("4% outliers", HALVES, 5, 300, 2),
    ]
]
GRID = Grid(
    DESIGNS,
    recommend_count,
    "mclust's BIC",
    partial(
        run_peer,
        "function(data) { suppressMessages(library(mclust))\n"
        "Mclust(data, G = 1:6, verbose = FALSE)$G }",
    ),
    draws=10,
)
