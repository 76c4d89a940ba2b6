"""Ratings for the tests of ordinal factor models."""

from pathlib import Path

import numpy as np
import pandas as pd

ONE_FACTOR = "f =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8"
TWO_FACTORS = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7 + x8"
ODD_AND_EVEN = "f =~ x1 + x3 + x5 + x7; g =~ x2 + x4 + x6 + x8"
OPPOSITE_SKEWS = [(0.25, 0.85, 1.35, 1.9), (-1.9, -1.35, -0.85, -0.25)]


def load_ratings():
    """Two factors behind four-point items x1 to x8, with gaps and a group, from from_r.R."""
    return pd.read_csv(Path(__file__).parent / "ordinal" / "ratings.csv")


def simulate_ratings(n, loadings, thresholds=((-0.8, 0.0, 0.8),), seed=0, shifts=0.0):
    """Cut items with `loadings` on independent factors at each of `thresholds` in turn."""
    rng = np.random.default_rng(seed)
    loadings = np.reshape(loadings, (len(loadings), -1))
    residuals = rng.normal(size=(n, len(loadings))) * np.sqrt(1 - (loadings**2).sum(axis=1))
    latent = rng.normal(size=(n, loadings.shape[1])) @ loadings.T + residuals + shifts
    return pd.DataFrame(
        {
            f"x{item + 1}": 1 + np.searchsorted(thresholds[item % len(thresholds)], values)
            for item, values in enumerate(latent.T)
        }
    )
