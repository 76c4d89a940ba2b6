"""One replicate of a study: a drawn data set, a comparison on it, and each fit's test loss.

Draws 2i and 2i + 1 are each other's test data. The sampling noise of a data set thus enters the
optimism once as training data and once as test data, and cancels.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import isfinite

import numpy as np

from whichmodel.base.errors import WhichModelError
from whichmodel.comparison.compare import CompareOptions, compare
from whichmodel.comparison.lagged_columns import add_lagged_columns
from whichmodel.comparison.result import Comparison
from whichmodel.core.model import Candidate
from whichmodel.core.table.dataset import Dataset
from whichmodel.folds.declaration import DependenceDeclaration
from whichmodel.studies.out_of_sample import compute_test_losses
from whichmodel.studies.plan import Plan, ReplicateKey
from whichmodel.studies.samplers import Sampler


@dataclass(frozen=True)
class Replicate:
    """The results of one draw. The field names are keys of the study file, and must not change.

    Attributes:
        n: The requested sample size.
        draw: The zero-based index of the draw at this sample size.
        choices: By criterion, the chosen model, followed by any models that tie with it.
        undecided: By criterion, the reason why it made no choice.
        failed: By model, the reason why it has no converged fit.
        n_params: By model, the parameter count.
        loglik: By model, the training log-likelihood.
        loss: The loss in `fresh`: "deviance" or "mean squared error". None without test data.
        fresh: By model, the loss on an independent test set of the same size.
    """

    n: int
    draw: int
    choices: dict[str, list[str]] = field(default_factory=dict)
    undecided: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    n_params: dict[str, float] = field(default_factory=dict)
    loglik: dict[str, float] = field(default_factory=dict)
    loss: str | None = None
    fresh: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ReplicateRunner:
    """The inputs from which a worker can compute any replicate.

    Attributes:
        plan: The plan of the study.
        candidates: The models to compare, by name.
        sampler: Draws each data set.
        options: Keywords of `compare`. Each replicate overrides `seed` and `n_jobs`.
        has_independent_draws: Whether one draw's data are a valid test set for another's fits.
    """

    plan: Plan
    candidates: Mapping[str, Candidate]
    sampler: Sampler
    options: CompareOptions
    has_independent_draws: bool

    def __getstate__(self) -> dict[str, object]:
        """Omit the cache, which cannot be pickled."""
        return {key: value for key, value in vars(self).items() if key != "_cached_sampler"}

    @cached_property
    def _cached_sampler(self) -> Callable[[int, int], tuple[Dataset, int]]:
        """`_sample_data` with a cache that holds both draws of the current pair."""
        return lru_cache(maxsize=2)(self._sample_data)

    def _sample_data(self, n: int, draw: int) -> tuple[Dataset, int]:
        """Return the data and the comparison's seed, which depend on no other draw."""
        rng = np.random.default_rng(np.random.SeedSequence(self.plan.seed, spawn_key=(n, draw)))
        comparison_seed = int(rng.integers(2**31))
        return Dataset.of(self.sampler(n, rng)), comparison_seed

    def get_data(self, n: int, draw: int) -> Dataset:
        """Return the data of a draw, from the cache if possible."""
        return self._cached_sampler(n, draw)[0]

    def _get_test_data(self, n: int, draw: int) -> Dataset:
        """Return the data of a draw with the candidates' lags, if those can be derived."""
        data, options = self.get_data(n, draw), self.options
        with suppress(WhichModelError):
            declared = DependenceDeclaration.from_arguments(
                options.get("groups"), options.get("time")
            )
            return add_lagged_columns(data, data, self.candidates, declared)[0]
        return data

    def compare_candidates(
        self, n: int, draw: int
    ) -> tuple[Comparison | None, dict[str, WhichModelError]]:
        """Compare the candidates on one draw, dropping each one that raises an error.

        Returns:
            The comparison, or None if no candidate remains, and the error of each dropped
            candidate. An error that names no candidate applies to all that remain.
        """
        data, seed = self._cached_sampler(n, draw)
        criteria = self.plan.select_criteria(draw)
        options: CompareOptions = self.options | {
            "seed": seed,
            "n_jobs": 1,
            "detect_dependence": False,
        }
        candidates = dict(self.candidates)
        errors: dict[str, WhichModelError] = {}
        while candidates:
            try:
                return compare(candidates, data, criteria=criteria, **options), errors
            except WhichModelError as error:
                for name in [error.model] if error.model in candidates else list(candidates):
                    errors[name] = error
                    del candidates[name]
        return None, errors

    def run_replicate(self, key: ReplicateKey, _task_seed: int) -> Replicate:
        """Compute one replicate. Its seed derives from `key`, so that of `seeded_map` is unused."""
        return self.build_replicate(*key, *self.compare_candidates(*key))

    def build_replicate(
        self,
        n: int,
        draw: int,
        comparison: Comparison | None,
        errors: Mapping[str, WhichModelError],
    ) -> Replicate:
        """Reduce the result of `compare_candidates` to plain values, and add the test losses."""
        failed = {name: error.message for name, error in errors.items()}
        if comparison is None:
            return Replicate(n, draw, failed=failed)
        fits = {name: fit for name, fit in comparison.fits.items() if fit.converged}
        failed |= {
            name: "The fit did not converge." for name in comparison.fits if name not in fits
        }
        choices = {}
        undecided = {name: reason.message for name, reason in comparison.state.unavailable.items()}
        for criterion, ranking in comparison.state.rankings.items():
            if ranking.eligible:
                choices[criterion] = list(dict.fromkeys((ranking.best, *ranking.tied)))
            else:
                undecided[criterion] = "No model could win."
        loss_name = None
        test_losses: dict[str, float] = {}
        if self.has_independent_draws and fits:
            paired_draw = draw ^ 1
            loss_name, test_losses = compute_test_losses(
                fits, self._get_test_data(n, paired_draw), self.options.get("missing")
            )
        return Replicate(
            n=n,
            draw=draw,
            choices=choices,
            undecided=undecided,
            failed=failed,
            n_params=_drop_non_finite({name: fit.n_params for name, fit in fits.items()}),
            loglik=_drop_non_finite({name: fit.loglik for name, fit in fits.items()}),
            loss=loss_name,
            fresh=_drop_non_finite(test_losses),
        )


def _drop_non_finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if isfinite(value)}
