"""The dependence between units, as the user declared it or as their residuals show it.

Time is counted in steps: a step is one distinct time, so all the rows of a panel's date share
one. Durations and end times are converted to steps once, and folds and errors use only steps.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

import numpy as np

from whichmodel.base.arrays import AnyArray, IntArray
from whichmodel.core.grouping import GroupingFactor, GroupStructure

type DependenceKind = Literal["none", "groups", "time"]


@dataclass(frozen=True, eq=False)
class Timeline:
    """One entry per unit. A unit's label covers the steps from `starts` to `ends`, inclusive."""

    times: AnyArray
    """The numbers or dates that the user gave."""
    starts: IntArray
    """0 for the earliest time, 1 for the next, and so on."""
    ends: IntArray
    """The last step that the label reaches, which may lie beyond the data."""
    embargo_ends: IntArray
    """The last step that is withheld from training when this unit is tested."""

    @property
    def n_steps(self) -> int:
        return int(self.starts.max()) + 1

    @property
    def horizon(self) -> float:
        """The mean length of a label, in steps."""
        return float((self.ends - self.starts).mean())

    def with_min_horizon(self, horizon: int) -> Timeline:
        """Return a copy whose labels last at least `horizon` steps, with the same embargo."""
        ends = np.maximum(self.ends, self.starts + horizon)
        return replace(self, ends=ends, embargo_ends=ends + self.embargo_ends - self.ends)


@dataclass(frozen=True)
class DependenceEvidence:
    """One kind of dependence that was found, and had not been declared."""

    code: Literal["serial_dependence", "group_dependence", "duplicate_rows", "short_horizon"]
    observation: str
    """What was found, as a sentence without its full stop."""
    treatment: str
    """Completes "the models were compared"."""
    model_advice: str = ""
    """A sentence on how a model could account for it."""


class DependenceArguments(TypedDict, total=False):
    groups: IntArray
    time: IntArray
    horizon: IntArray
    embargo: int


@dataclass(frozen=True, eq=False)
class Dependence:
    """Groups, a timeline or both. With neither, the units are independent."""

    groups: IntArray | None = None
    """A code per unit, consecutive from 0, in the sorted order of the groups' names."""
    timeline: Timeline | None = None
    group_names: tuple[Hashable, ...] = ()
    """The name of each code in `groups`."""
    structure: GroupStructure | None = None
    """What random effects, or holding out rows of known groups, add to `groups`."""

    @property
    def grouping_factors(self) -> tuple[GroupingFactor, ...]:
        """The factors for which some model has random effects."""
        return () if self.structure is None else self.structure.factors

    @property
    def clusterings(self) -> list[IntArray]:
        """The codes of each factor on which errors cluster. Several are mutually crossed."""
        if self.structure is not None:
            return [factor.codes for factor in self.structure.clusterings]
        return [] if self.groups is None else [self.groups]

    @property
    def has_modelled_groups(self) -> bool:
        """Whether some model has random effects for all the groups on which errors cluster."""
        return self.structure is not None and self.structure.is_modelled

    @property
    def is_modelled(self) -> bool:
        """Whether random effects account for all of the dependence."""
        return self.has_modelled_groups and self.timeline is None

    @property
    def predicts_known_groups(self) -> bool:
        """Whether the folds hold out rows of groups that they also train on."""
        return self.structure is not None and not self.structure.held_out_factors

    @property
    def is_declared(self) -> bool:
        """Whether there are groups or times, from the user or from detection."""
        return self.groups is not None or self.timeline is not None

    def is_covered_by(self, kind: DependenceKind) -> bool:
        """Return whether a likelihood that models `kind` accounts for all of this dependence."""
        covers_groups = self.groups is None or (
            kind == "groups" and (self.has_modelled_groups or not self.grouping_factors)
        )
        return covers_groups and (self.timeline is None or kind == "time")

    def get_compare_arguments(self, units: IntArray) -> DependenceArguments:
        """Return the keywords of `compare` that declare the same dependence among `units`."""
        arguments: DependenceArguments = {}
        if self.groups is not None and (self.structure is None or self.structure.is_declared):
            arguments["groups"] = self.groups[units]
        if (timeline := self.timeline) is not None:
            arguments["time"] = timeline.starts[units]
            arguments["horizon"] = timeline.ends[units]
            arguments["embargo"] = int((timeline.embargo_ends - timeline.ends).max())
        return arguments

    def __str__(self) -> str:
        parts = {"within groups": self.groups, "over time": self.timeline}
        description = " and ".join(phrase for phrase, part in parts.items() if part is not None)
        return f"dependent {description}" if description else "independent"


INDEPENDENT = Dependence()
