"""`HiddenMarkovFit`: the states of a fitted hidden Markov model."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from whichmodel.core.capabilities.common import Nests
from whichmodel.core.model import Fit
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.markov.chain import Chain
from whichmodel.families.time_series.markov.process import MarkovProcess
from whichmodel.families.time_series.presentation import build_state_chart
from whichmodel.families.time_series.white_noise import is_white_noise
from whichmodel.report.document import Chart


class HiddenMarkovFit(TimeSeriesFit, Nests):
    """A fitted `HiddenMarkov` model. Its states are numbered from the most frequent."""

    heavy_tail_remedy = 'distribution="t"'

    @property
    def process(self) -> MarkovProcess:
        """The model and its training series."""
        assert isinstance(self.estimate.process, MarkovProcess)
        return self.estimate.process

    @property
    def regime_count(self) -> int:
        """The number of states, or 1 if they are independent over time."""
        layout = self.process.layout
        return 1 if layout.is_independent else layout.state_count

    @cached_property
    def _chain(self) -> Chain:
        return self.process.layout.build_chain(self.estimate.parameters)

    @property
    def _state_labels(self) -> list[str]:
        return [f"state {index + 1}" for index in range(self.process.layout.state_count)]

    def states(self) -> pd.DataFrame:
        """Return each state's long-run share, expected duration in steps, means and spreads."""
        chain, (means, scales) = self._chain, self.process.describe_states(self._chain)
        exits = (chain.transitions * (1 - np.eye(len(means)))).sum(axis=1)
        with np.errstate(divide="ignore"):
            columns = {"share": chain.stationary, "duration": 1 / exits}
        spread = "scale" if self.process.layout.has_t_emissions else "sd"
        for index, node in enumerate(self.candidate.outcome_nodes):
            columns[f"mean of {node.text}"] = means[:, index]
            columns[f"{spread} of {node.text}"] = scales[:, index]
        return pd.DataFrame(columns, pd.Index(self._state_labels, name="state"))

    def transitions(self) -> pd.DataFrame:
        """Return the probability of each column's state, one step after each row's."""
        labels = self._state_labels
        return pd.DataFrame(
            self._chain.transitions.round(10), pd.Index(labels, name="from"), labels
        )

    def state_probabilities(self, smoothed: bool = True) -> pd.DataFrame:
        """Return the probability of each state at each time.

        Args:
            smoothed: Whether to use the whole series. If false, each probability uses only the
                steps up to its own, though the parameters are still those of the whole series.
        """
        states = self.process.filter_states(self.estimate.parameters, self.encoder.series)
        probabilities = states.smoothed if smoothed else states.filtered
        return pd.DataFrame(probabilities.T, self.time_index, self._state_labels)

    def contains(self, other: Fit) -> bool | None:
        """Normal states are only a limit of t states, whose df is bounded."""
        own = self.process.layout
        if not isinstance(other, HiddenMarkovFit):
            return (own.state_count > 1 and is_white_noise(other, self)) or None
        rival = other.process.layout
        if rival.state_count > own.state_count or other.regime_count > self.regime_count:
            return None
        if rival.has_t_emissions == own.has_t_emissions:
            return True
        return (own.has_t_emissions and rival.state_count < own.state_count) or None

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        if self.regime_count == 1:
            return super().build_tables()
        tables = {"States": self.states(), "Transitions": self.transitions()}
        return tables | dict(super().build_tables())

    def build_charts(self) -> Sequence[Chart]:
        if self.regime_count == 1:
            return super().build_charts()
        return [build_state_chart(self.state_probabilities()), *super().build_charts()]
