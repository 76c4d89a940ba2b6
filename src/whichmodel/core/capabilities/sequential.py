"""Models of one time series, whose units are time steps and whose densities are one-step-ahead."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.model import Candidate, Fit
from whichmodel.core.table.dataset import Dataset, DataSource

TIME_COLUMN = "(time of step)"
"""The column in which a `SequentialCandidate` receives the time of each step."""


class SequentialCandidate(Candidate):
    """A candidate whose fit is `Sequential`.

    Its `fit` receives every time step in order, with missing values left in as gaps.
    """


class Sequential(ABC):
    """A fit whose likelihood is the product of each step's density, given the earlier steps.

    Attributes:
        data: Every step of the series, in time order.
        steps: The indices in `data` of the units. Gaps are not units, and neither is the prefix on
            which the likelihood conditions.
    """

    data: Dataset
    steps: IntArray

    @abstractmethod
    def select_steps(self, steps: IntArray, horizon: int = 1) -> Self:
        """Return the fit with only `steps` as its units. Earlier steps still condition them.

        Its held-out forecasts of a step use the values at least `horizon` steps before it.
        """

    @abstractmethod
    def compute_step_log_densities(self, data: DataSource) -> FloatArray:
        """Return each row's one-step log density; NaN at a gap and in the conditioning prefix."""


def list_sequential_models(models: Mapping[str, Candidate | Fit]) -> list[str]:
    """Return the names of the time-series models among `models`."""
    return [
        name for name, item in models.items() if isinstance(item, SequentialCandidate | Sequential)
    ]
