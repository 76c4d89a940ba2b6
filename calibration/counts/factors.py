"""`whichmodel factors` beside `psych::fa.parallel` with its defaults."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import whichmodel as wm
from calibration.counts.grid import Design, Grid, run_peer
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.exploratory import compute_max_factors
from whichmodel.families.factor.major_factors import count_major_factors
from whichmodel.families.factor.parallel_analysis import run_parallel_analysis

_RATING_THRESHOLDS = (-1.2, -0.4, 0.4, 1.2)
_LOADING_SPREAD = 0.1
_MINOR_FACTOR_COUNT, _MINOR_FACTOR_DECAY = 30, 0.9
_DOUBLET_SHARE = 0.3


@dataclass(frozen=True)
class Population:
    """A simple structure, with optional minor factors and skewed ratings.

    Attributes:
        factor_count: The number of major factors.
        items_per_factor: The number of items of each. With no factors, the number of all items.
        loading: The mean loading. Each sample's loadings are uniform within 0.1 of it.
        correlation: The correlation of each pair of factors.
        row_count: The sample size.
        minor_share: The share of unique variance in many minor factors of decreasing size.
        doublet_count: The number of factors with two like-worded items, whose residuals
            correlate at 0.3.
        shifts: If given, items are five-point ratings, shifted by these amounts in turn.
    """

    factor_count: int
    items_per_factor: int
    loading: float
    correlation: float
    row_count: int
    minor_share: float = 0.0
    doublet_count: int = 0
    shifts: tuple[float, ...] = ()

    def simulate_data(self, rng: np.random.Generator) -> pd.DataFrame:
        correlations = self._sample_correlations(rng)
        item_count = len(correlations)
        values = rng.multivariate_normal(
            np.zeros(item_count), correlations, self.row_count, method="cholesky"
        )
        if self.shifts:
            values = 1 + np.digitize(
                values + np.resize(self.shifts, item_count), _RATING_THRESHOLDS
            )
        return pd.DataFrame(values).add_prefix("item")

    def _sample_correlations(self, rng: np.random.Generator) -> np.ndarray:
        if not self.factor_count:
            return np.eye(self.items_per_factor)
        loadings = np.eye(self.factor_count).repeat(self.items_per_factor, axis=0)
        item_count = len(loadings)
        loadings *= self.loading + rng.uniform(-_LOADING_SPREAD, _LOADING_SPREAD, (item_count, 1))
        factor_correlations = self.correlation + (1 - self.correlation) * np.eye(self.factor_count)
        common = loadings @ factor_correlations @ loadings.T
        minor = rng.normal(size=(item_count, _MINOR_FACTOR_COUNT))
        minor *= _MINOR_FACTOR_DECAY ** np.arange(_MINOR_FACTOR_COUNT)
        minor /= np.linalg.norm(minor, axis=1, keepdims=True)
        residual = self.minor_share * minor @ minor.T + (1 - self.minor_share) * np.eye(item_count)
        for first in self.items_per_factor * np.arange(self.doublet_count):
            residual[first, first + 1] = residual[first + 1, first] = _DOUBLET_SHARE
        unique_stds = np.sqrt(1 - common.diagonal())
        return np.asarray(common + residual * np.outer(unique_stds, unique_stds))

    def build_design(self) -> Design:
        parts = [
            f"{self.factor_count} x {self.items_per_factor} items, loadings {self.loading}"
            if self.factor_count
            else f"{self.items_per_factor} independent items",
            f"r = {self.correlation}" if self.factor_count > 1 else "",
            f"n = {self.row_count}",
            f"minor factors ({self.minor_share:.0%})" if self.minor_share else "",
            "like-worded pairs" if self.doublet_count else "",
            ("", "skewed ratings", "ratings of opposite skew")[len(self.shifts)],
        ]
        is_normal = not (self.minor_share or self.doublet_count or self.shifts)
        name = ", ".join(filter(None, parts))
        return Design(name, self.factor_count, self.simulate_data, is_normal)


POPULATIONS = (
    Population(0, 8, 0, 0, 200),
    Population(1, 6, 0.6, 0, 100),
    Population(1, 8, 0.35, 0, 300),
    Population(2, 3, 0.6, 0.3, 200),
    Population(3, 2, 0.7, 0.2, 300),
    Population(3, 4, 0.7, 0.3, 100),
    Population(3, 4, 0.4, 0, 300),
    Population(3, 4, 0.4, 0.3, 1000),
    Population(3, 3, 0.6, 0.5, 300),
    Population(2, 5, 0.7, 0.7, 200),
    Population(3, 4, 0.7, 0.7, 500),
    Population(2, 4, 0.8, 0.85, 1000),
    Population(5, 4, 0.6, 0.3, 300),
    Population(1, 10, 0.6, 0, 1000, minor_share=0.2),
    Population(3, 4, 0.6, 0.3, 300, minor_share=0.2),
    Population(3, 5, 0.6, 0.3, 2000, minor_share=0.2),
    Population(3, 5, 0.7, 0.3, 1000, doublet_count=2),
    Population(2, 5, 0.7, 0.3, 300, shifts=(1.6,)),
    Population(1, 10, 0.8, 0, 1000, shifts=(1.6, -1.6)),
    Population(2, 6, 0.7, 0.4, 500, shifts=(1.6, -1.6)),
)


def _recommend_count(data: pd.DataFrame) -> int:
    """Return the count of `factor_ladder`, without the fits that only ordered items need."""
    if wm.EFA(0, list(data)).resolve_likelihood(wm.Dataset.of(data)).is_ordinal:
        return int(wm.factor_ladder(data, list(data), n_jobs=1).recommended.split()[0])
    observations = Observations.from_rows(
        tuple(data), data.to_numpy(float).T, grouping=None, zero_means=False
    )
    eigenvalues = run_parallel_analysis(observations, seed=0).eigenvalues
    margins = (eigenvalues["observed"] - eigenvalues["reference"]).to_numpy()
    max_count = compute_max_factors(data.shape[1])
    return min(count_major_factors(observations, margins, max_count).count, max_count)


_PEER_SOURCE = (
    "function(data) { set.seed(1); options(mc.cores = 1); "
    'suppressMessages(suppressWarnings(psych::fa.parallel(data, fa = "fa", plot = FALSE)$nfact)) }'
)
GRID = Grid(
    designs=[population.build_design() for population in POPULATIONS],
    recommend_count=_recommend_count,
    peer_name="psych::fa.parallel",
    count_by_peer=partial(run_peer, _PEER_SOURCE),
    draws=10,
)
