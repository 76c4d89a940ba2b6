"""The optional interfaces that most families implement.

These are base classes, not protocols, because `isinstance` on a protocol evaluates properties and
costs more than fitting a small regression.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Self, cast

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.draws import Posterior
from whichmodel.core.model import Fit
from whichmodel.core.splits import FoldPlan, Forecast, ForecastOutputs, Split
from whichmodel.core.table.dataset import Dataset, DataSource


class Refittable(ABC):
    """A fit that can be cross-validated."""

    @abstractmethod
    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        """Refit on `split.train` and forecast `split.test`.

        Args:
            split: The row indices. Everything that is estimated must come from `split.train`.
            outputs: The parts of the forecast that will be used. The others may be omitted.
            seed: Fixes any randomness in the refit.

        Returns:
            One value per test row, which is NaN where the training rows do not determine it.
        """

    @property
    def outcome_classes(self) -> IntArray | None:
        """The class code of each row, by which folds are stratified; None unless categorical."""
        return None

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        """By category, each row's level. A level can be predicted only if it was trained on."""
        return {}


class ScoresAllFolds(Refittable):
    """A fit that shares work between the folds of a plan."""

    @abstractmethod
    def forecast_all_folds(
        self, plan: FoldPlan, outputs: ForecastOutputs, n_jobs: int | None
    ) -> Forecast:
        """Return the concatenation of what `forecast` gives for each split of `plan`."""


class Learner(Refittable):
    """A fit that has no likelihood, and so can be scored only on held-out rows."""

    forecast_outputs: ForecastOutputs
    """The parts of a forecast that it can give."""


class HasPosterior(ABC):
    """A fit that the Bayesian criteria can score."""

    needs_mcmc: bool = True
    """If true, the posterior is drawn only when a Bayesian criterion is requested by name."""
    posterior_limitation: str | None = None
    """Why this fit has no posterior after all, as a clause that follows the model's name."""

    @abstractmethod
    def posterior(self, seed: int) -> Posterior:
        """Draw from the posterior. `seed` fixes the draws."""

    def compute_exact_loo(self, groups: IntArray | None) -> tuple[FloatArray, FloatArray] | None:
        """Return each unit's log predictive density given the other units, and given all units.

        A unit is a row or, if `groups` gives each row a code from 0, a whole group. The first
        array is NaN for a unit that the others do not determine. Return None if the posterior has
        no closed form.
        """
        return None


class Predicts(ABC):
    """A fit that gives point predictions."""

    @abstractmethod
    def predict(self, data: DataSource) -> FloatArray:
        """Return a point prediction of the untransformed outcome for each row of `data`."""

    @property
    def predicted_levels(self) -> tuple[Hashable, ...] | None:
        """The outcome's levels, if `predict` gives the probability of each or of the second of two.

        It is None if `predict` gives a value of the outcome.
        """
        return None

    @property
    @abstractmethod
    def residuals(self) -> FloatArray:
        """The outcome minus the prediction, for each fitted row."""


class Simulates(ABC):
    """A fit that can generate data."""

    @abstractmethod
    def simulate(self, n: int | None, rng: np.random.Generator) -> Dataset:
        """Draw `n` rows with new outcomes from the fitted model.

        The columns that the model conditions on are resampled from the fitted rows with
        replacement, or are kept unchanged if `n` is None. A fit with `frequencies` draws `n` cases,
        and merges identical ones into rows with `Dataset.frequencies`.
        """


class Differentiable(ABC):
    """A fit with derivatives. Both methods use one fully identified parameterisation."""

    @abstractmethod
    def row_scores(self) -> FloatArray:
        """Return the gradient of each row's log density at the estimate, shape (n, k)."""

    @abstractmethod
    def information(self) -> FloatArray:
        """Return the observed or expected information of all rows together, shape (k, k)."""


class Nests(ABC):
    """A fit that can determine its relation to another model."""

    @abstractmethod
    def contains(self, other: Fit) -> bool | None:
        """Return whether this model includes every distribution of `other`; None if unknown."""

    def overlaps_with(self, other: Fit) -> bool | None:
        """Return whether the two models have any distribution in common; None if unknown."""
        return None


class ScoresInBatch(ABC):
    """Fits that score new rows faster together than one by one."""

    @classmethod
    @abstractmethod
    def compute_batch_logliks(cls, fits: Mapping[str, Self], data: Dataset) -> dict[str, float]:
        """Return the sum of each fit's `log_density(data)`, and raise if any of them would."""


def require_capability[Capability](
    capability: Callable[..., Capability], fits: Mapping[str, Fit], limitation: str
) -> dict[str, Capability]:
    """Return `fits` as instances of the class `capability`, or raise `UnavailableError`.

    `limitation` follows the model's name in the message, as in "has no posterior". `capability` is
    typed as a callable because mypy rejects an abstract class as a `type[...]` argument.
    """
    for name, fit in fits.items():
        if not isinstance(fit, cast(type, capability)):
            raise UnavailableError(f"{name!r} {limitation}.")
    return cast(dict[str, Capability], dict(fits))
