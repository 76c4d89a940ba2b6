"""The data sets of the mixed-model tests, and the values that mixed/from_r.R computed for them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from whichmodel.cli.demos.mixed import load_grouse_ticks

DIRECTORY = Path(__file__).parent / "mixed"
FROM_R = json.loads((DIRECTORY / "from_r.json").read_text())
INTERCEPTS = "reaction ~ days + (1 | subject)"
SLOPES = "reaction ~ days + (days | subject)"
CROSSED = "diameter ~ (1 | plate) + (1 | sample)"


def load_data(name):
    return load_grouse_ticks() if name == "ticks" else pd.read_csv(DIRECTORY / f"{name}.csv")


def simulate_groups(rng, group_count=20, group_size=6):
    """x varies within groups and z between them. h is crossed with g, and f has three levels."""
    g = np.repeat(np.arange(group_count), group_size)
    z, effects = rng.normal(size=(2, group_count))[:, g]
    x, noise = rng.normal(size=(2, len(g)))
    eta = 0.5 * x + 0.5 * z + 0.8 * effects
    columns = {"g": g, "h": np.tile(np.arange(group_size), group_count), "x": x, "z": z}
    outcomes = {"y": eta + noise, "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame(columns | outcomes | {"f": rng.choice(list("abc"), len(g))})
