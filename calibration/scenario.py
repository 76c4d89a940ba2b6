"""A data-generating process, the models that are compared on it, and the hypotheses to test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

import whichmodel as wm
from whichmodel.base.arrays import AnyArray

type Columns = dict[str, AnyArray]
type DataGenerator = Callable[[int, np.random.Generator], Columns]
type ModelPair = tuple[str, str]


@dataclass(frozen=True)
class Scenario:
    """One simulation design.

    Attributes:
        name: The row label. It is also part of the seed, so renaming a scenario changes its draws.
        simulate_data: A function of the row count and a random generator.
        models: The candidates or formulas, by name.
        sample_sizes: The row counts at which the scenario is measured.
        criteria: The criteria whose `plausible` set is measured.
        nulls: Pairs of models that are equally close to the truth at their best parameter values,
            so that a rejection is a type I error.
        alternatives: Pairs that are not equally close, so that the rejection rate is the power.
        options: Keyword arguments for `wm.compare`.
        test_fraction: The fraction of the requested draws on which the tests are run.
        set_fraction: The fraction that is also cross-validated and scored on an independent test
            sample, which is slower.
        best_models: The models that predict best by construction. If empty, the best and the
            inferior models are determined from the test samples.
        inferior_models: With `best_models`, those whose rejection rate is the power.
        test_row_count: The size of each test sample. Heavy-tailed losses need more rows, or their
            simulation error hides which model is best.
    """

    name: str
    simulate_data: DataGenerator
    models: Mapping[str, wm.Candidate | str]
    sample_sizes: tuple[int, ...]
    criteria: tuple[str, ...] = ()
    nulls: tuple[ModelPair, ...] = ()
    alternatives: tuple[ModelPair, ...] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    test_fraction: float = 1.0
    set_fraction: float = 0.3
    best_models: tuple[str, ...] = ()
    inferior_models: tuple[str, ...] = ()
    test_row_count: int = 1000

    @property
    def pairs(self) -> tuple[ModelPair, ...]:
        """All pairs that are tested."""
        return (*self.nulls, *self.alternatives)
