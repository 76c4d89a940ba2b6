from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import whichmodel as wm


@pytest.fixture
def pupils():
    """Holzinger and Swineford's (1939) nine tests, x1 to x9, and each pupil's school."""
    return pd.read_csv(Path(wm.__file__).parent / "cli" / "demos" / "holzinger_swineford.csv")


@pytest.fixture
def incomplete_pupils(pupils):
    """`pupils` with 13% of each test missing, by the rule in from_r.R."""
    data = pupils.copy()
    for j in range(1, 10):
        data.loc[((data.index + 1) * (2 * j + 1) + j * j) % 23 < 3, f"x{j}"] = float("nan")
    return data


@pytest.fixture
def fit_case(pupils, incomplete_pupils):
    """A function that fits one case of misfit_and_invariance.json."""
    for time in range(4):
        errors = 1.5 * np.sin((pupils.index + 1) ** 2 * (time + 1))
        pupils[f"y{time}"] = pupils.x1 + time * pupils.x4 / 2 + errors

    def fit_model(case):
        options = {key: case[key] for key in ("group", "group_equal", "defaults") if key in case}
        data = pupils if case["data"] == "complete" else incomplete_pupils
        return wm.fit(wm.CFA(case["model"], **options), data)

    return fit_model
