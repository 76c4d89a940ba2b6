"""The interface through which a fit's outcome distribution is checked against the data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class OutcomeProbabilities:
    """The position of each observed outcome y in its fitted distribution.

    Attributes:
        lower: P(Y < y).
        upper: P(Y <= y), or 1 for a right-censored outcome.
        zero_probabilities: P(Y = 0), or None if the distribution has no mass at zero.
        is_zero: Whether y is zero; None where `zero_probabilities` is.
    """

    lower: FloatArray
    upper: FloatArray
    zero_probabilities: FloatArray | None = None
    is_zero: BoolArray | None = None


class HasQuantileResiduals(ABC):
    """A fit that has a distribution function for each row's outcome."""

    heavy_tail_remedy: str = "student_t or a dispersion formula"
    """Completes "Try", if the residuals have too many extreme values."""

    @property
    @abstractmethod
    def residual_count(self) -> int:
        """The number of fitted rows, which may exceed the number of units."""

    @abstractmethod
    def compute_outcome_probabilities(
        self, rows: IntArray, rng: np.random.Generator
    ) -> OutcomeProbabilities | None:
        """Return the probabilities of the fitted `rows`, or None if they can show no misfit.

        Under the model, uniform draws between `lower` and `upper` must be nearly independent. A
        time series therefore conditions on its past, and a mixed model on one draw, by `rng`, of
        its random effects given the data.
        """
