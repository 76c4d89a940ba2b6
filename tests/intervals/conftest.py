import json
from pathlib import Path

import pandas as pd
import pytest

DIRECTORY = Path(__file__).parent


@pytest.fixture
def outcomes():
    """Simulated outcomes of several kinds, written by `from_r.R`."""
    return pd.read_csv(DIRECTORY / "outcomes.csv")


@pytest.fixture(scope="session")
def r_results():
    return json.loads((DIRECTORY / "from_r.json").read_text())
