"""Multistart EM: many short runs, of which the best are continued to convergence.

The starts for each component count derive partly from the solution with one component fewer, so a
search always proceeds upwards from one component. The likelihood therefore never decreases with the
count, and a model's fit does not depend on the models that it is compared with.
"""

from dataclasses import dataclass, replace

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import FitError
from whichmodel.families.mixture import kernels
from whichmodel.families.mixture.initialisation import generate_starts
from whichmodel.families.mixture.sample import Sample
from whichmodel.numerics.multistart import MultistartResult, run_multistart

_MIN_SCREENING_ROWS, _MAX_SCREENING_ROWS = 1000, 10_000
"""Bounds on the size of the first subsample on which starts are screened."""
_MAX_CYCLES = 3000
_MAX_ROUNDS = 3
_N_APPENDED_STARTS = 4
_N_REFINED_STARTS = 4
"""The number of starts that are run to the full tolerance."""
_MAX_TOLERANCE = 0.1
_FINALIST_LOGLIK_MARGIN = 2.0
"""In a large sample, only starts within this margin of the best are run to convergence."""
_OPTIMUM_TOLERANCE = 0.01
"""Log-likelihoods that differ by less than this count as the same optimum."""


@dataclass(frozen=True)
class MultistartConfig:
    """The budget of a search.

    Small samples get the most starts, because starts are cheap there and local optima are many.

    Attributes:
        min_starts: The lower bound on the number of starts in a round.
        max_starts: The upper bound.
        operation_budget: The number of starts times the multiplications in one EM step.
        tolerance: The log-likelihood gain below which a start has converged, in a small sample.
        min_reached: A small sample gets further rounds until this many starts reach the optimum.
    """

    min_starts: int
    max_starts: int
    operation_budget: float
    tolerance: float
    min_reached: int = 1

    def compute_start_count(self, sample: Sample, n_components: int) -> int:
        step_cost = len(sample) * n_components * (sample.n_terms + 10)
        return int(min(max(self.operation_budget / step_cost, self.min_starts), self.max_starts))

    def compute_tolerance(self, sample: Sample) -> float:
        """Return `tolerance`, relaxed for the size of `sample`.

        In a large sample, a surplus component takes thousands of steps for a negligible gain.
        """
        relaxed_tolerance = min(self.tolerance * max(len(sample) / 500, 1) ** 2, _MAX_TOLERANCE)
        return float(relaxed_tolerance + 1e-10 * sample.weights.sum())


FULL_FIT_CONFIG = MultistartConfig(24, 450, operation_budget=5e6, tolerance=1e-6, min_reached=10)
REFIT_CONFIG = MultistartConfig(12, 36, operation_budget=1e6, tolerance=1e-4)
"""For folds and subsamples."""
BOOTSTRAP_CONFIG = MultistartConfig(6, 6, operation_budget=0, tolerance=3e-3)
"""For the hundreds of replicates in a bootstrap."""


@dataclass(frozen=True, eq=False)
class Solution:
    """A local maximum of the likelihood, with components in descending order of size.

    Attributes:
        term_sums: The expected sufficient statistics, shape (component, term).
        coefficients: The natural parameters, shape (component, term).
        loglik: The log-likelihood of the encoded rows.
        converged: Whether EM met its tolerance.
        n_starts: The number of starts that were generated.
        n_finished: The number of starts that were run to the end without degenerating.
        n_reached: The number of those that ended at this optimum. It is 0 if the solution only
            duplicates a component of the smaller model.
    """

    term_sums: FloatArray
    coefficients: FloatArray
    loglik: float
    converged: bool = True
    n_starts: int = 1
    n_finished: int = 1
    n_reached: int = 1

    @property
    def n_components(self) -> int:
        return len(self.term_sums)

    def sample_components(self, n_rows: int, rng: np.random.Generator) -> IntArray:
        """Sample a component index for each of `n_rows` new rows."""
        cumulative_sizes = self.term_sums[:, 0].cumsum()
        return np.asarray(cumulative_sizes.searchsorted(rng.random(n_rows) * cumulative_sizes[-1]))


class SolutionPath:
    """The best solution for each component count, computed on first use."""

    def __init__(self, sample: Sample, seed: int, config: MultistartConfig) -> None:
        self._sample, self._config, self._rng = sample, config, np.random.default_rng(seed)
        single_component = run_single_start(sample, sample.compute_total_term_sums(), config)
        if single_component is None:
            raise FitError("The covariance matrix of the rows is singular.")
        self._solutions = [single_component]

    def get_solution(self, n_components: int) -> Solution:
        while len(self._solutions) < n_components:
            largest = self._solutions[-1]
            self._solutions.append(add_component(self._sample, largest, self._rng, self._config))
        return self._solutions[n_components - 1]


def estimate_loglik_gain(
    sample: Sample, start: Solution, n_components: int, rng: np.random.Generator
) -> float:
    """Return the log-likelihood that a short search gains from `start`'s size to `n_components`."""
    smaller = run_single_start(sample, start.term_sums, BOOTSTRAP_CONFIG)
    if smaller is None:
        path = SolutionPath(sample, int(rng.integers(2**32)), BOOTSTRAP_CONFIG)
        smaller = path.get_solution(start.n_components)
    larger = smaller
    while larger.n_components < n_components:
        larger = add_component(sample, larger, rng, BOOTSTRAP_CONFIG)
    return max(larger.loglik - smaller.loglik, 0.0)


def run_single_start(
    sample: Sample, term_sums: FloatArray, config: MultistartConfig
) -> Solution | None:
    """Run EM from `term_sums` to convergence. Return None if a component degenerates."""
    return _run_to_convergence(sample, term_sums[None].copy(), 1, config)


def add_component(
    sample: Sample, smaller: Solution, rng: np.random.Generator, config: MultistartConfig
) -> Solution:
    """Search for the best solution with one more component than `smaller`."""
    stages = _sample_screening_stages(sample, smaller, rng)
    first_stage, is_subsampled = stages[0], len(stages) > 1
    n_starts = config.compute_start_count(first_stage, smaller.n_components + 1)

    def run_round(state: MultistartResult[Solution], rng: np.random.Generator) -> Solution:
        """Run one batch of starts, and return the best solution of all rounds so far."""
        best = state.best
        if best.n_reached:
            starts = _generate_replacement_starts(first_stage, best, n_starts, rng)
        else:
            memberships, _ = first_stage.evaluate_mixture(smaller.coefficients)
            starts = generate_starts(first_stage, memberships, n_starts, rng)
        best = replace(best, n_starts=best.n_starts + len(starts))
        best = _merge_solutions(best, _run_successive_halving(stages, starts, config))
        if is_subsampled and not best.n_reached:
            fallback = _refit_with_appended_component(sample, smaller, starts, config)
            best = _merge_solutions(best, fallback)
        return best

    return run_multistart(
        _duplicate_largest_component(smaller),
        run_round,
        lambda _, merged: merged,
        seed=rng,
        max_restarts=1 if is_subsampled else _MAX_ROUNDS,
        should_stop=lambda state: state.best.n_reached >= config.min_reached,
    ).best


def _generate_replacement_starts(
    sample: Sample, best: Solution, n_starts: int, rng: np.random.Generator
) -> FloatArray:
    """Return starts that remove each component of `best` in turn and add a new one."""
    batches = []
    for k in range(best.n_components):
        memberships, _ = sample.evaluate_mixture(np.delete(best.coefficients, k, axis=0))
        batches.append(generate_starts(sample, memberships, n_starts // best.n_components, rng))
    return np.concatenate(batches)


def _refit_with_appended_component(
    sample: Sample, smaller: Solution, starts: FloatArray, config: MultistartConfig
) -> Solution | None:
    """Append the last component of several `starts` to `smaller`, and run EM on all rows.

    A run on a subsample can lose the rarest components of `smaller`, and so end below it.
    """
    new_components = starts[:: len(starts) // _N_APPENDED_STARTS, -1:] / 10
    appended = np.array([np.concatenate([smaller.term_sums, sums]) for sums in new_components])
    appended, _, _ = _run_starts(sample, appended, _N_APPENDED_STARTS, 3, config)
    return _run_to_convergence(sample, appended, 1, config)


def _merge_solutions(best: Solution, challenger: Solution | None) -> Solution:
    """Return the solution with the higher likelihood, with the start counts of both combined."""
    if challenger is None:
        return best
    threshold = max(best.loglik, challenger.loglik) - _OPTIMUM_TOLERANCE
    keeps_best = best.loglik > challenger.loglik + (0 if best.n_reached else _OPTIMUM_TOLERANCE)
    return replace(
        best if keeps_best else challenger,
        n_starts=best.n_starts,
        n_finished=best.n_finished + challenger.n_finished,
        n_reached=sum(run.n_reached for run in (best, challenger) if run.loglik > threshold),
    )


def _run_successive_halving(
    stages: list[Sample], starts: FloatArray, config: MultistartConfig
) -> Solution | None:
    """Run all `starts` briefly, then run the best of each stage for longer on the next stage."""
    n_survivors, n_finalists = len(starts) // 3, max(len(starts) // 12, 1)
    starts, logliks, _ = _run_starts(stages[0], starts, len(starts), 3, config)
    for stage in stages[1:] or stages:
        starts, logliks, _ = _run_starts(stage, starts, n_survivors, 7, config)
        n_survivors = max(n_survivors // 2, 2)
    if len(stages) > 1:
        # In a large sample convergence is expensive, and a real component gains a wide margin.
        starts = starts[: len(logliks)]
        n_finalists = min(n_finalists, int((logliks > logliks[:1] - _FINALIST_LOGLIK_MARGIN).sum()))
    return _run_to_convergence(stages[-1], starts, n_finalists, config)


def _run_starts(
    sample: Sample, starts: FloatArray, n_required: int, max_cycles: int, config: MultistartConfig
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Run `starts` in place and in order, until `n_required` have ended without degenerating.

    Return the surviving starts by descending likelihood, followed by those that were not run; the
    survivors' log-likelihoods; and whether each survivor has converged.
    """
    logliks, converged = np.empty(len(starts)), np.empty(len(starts), dtype=bool)
    n_run = kernels.run_accelerated_em(
        sample.spec,
        sample.columns,
        sample.missing,
        sample.weights,
        starts,
        n_required,
        max_cycles,
        config.compute_tolerance(sample),
        logliks,
        converged,
    )
    order = np.argsort(-logliks[:n_run], kind="stable")
    order = order[logliks[order] > -np.inf]
    return np.concatenate([starts[order], starts[n_run:]]), logliks[order], converged[order]


def _run_to_convergence(
    sample: Sample, starts: FloatArray, n_required: int, config: MultistartConfig
) -> Solution | None:
    """Run `n_required` of `starts` to convergence, and return the best; None if all degenerate.

    Only the best `_N_REFINED_STARTS` are run to the full tolerance.
    """
    coarse_logliks: FloatArray = np.empty(0)
    if n_required > _N_REFINED_STARTS:
        coarse_config = replace(config, tolerance=100 * config.tolerance)
        starts, logliks, _ = _run_starts(sample, starts, n_required, _MAX_CYCLES, coarse_config)
        n_required, coarse_logliks = _N_REFINED_STARTS, logliks[_N_REFINED_STARTS:]
    starts, logliks, converged = _run_starts(sample, starts, n_required, _MAX_CYCLES, config)
    if not len(logliks):
        return None
    logliks = np.append(logliks, coarse_logliks)
    term_sums = starts[0, np.argsort(-starts[0, :, 0], kind="stable")]
    coefficients = sample.estimate_coefficients(term_sums)
    if coefficients is None:
        return None
    return Solution(
        term_sums,
        coefficients,
        float(logliks[0]),
        converged=bool(converged[0]),
        n_finished=len(logliks),
        n_reached=int((logliks > logliks[0] - _OPTIMUM_TOLERANCE).sum()),
    )


def _duplicate_largest_component(solution: Solution) -> Solution:
    """Return the same distribution, with its largest component written as two equal halves."""
    component_indices = [0, *range(solution.n_components)]
    term_sums = solution.term_sums[component_indices]
    coefficients = solution.coefficients[component_indices]
    term_sums[:2] /= 2
    coefficients[:2, 0] -= np.log(2)
    order = np.argsort(-term_sums[:, 0], kind="stable")
    return replace(
        solution,
        term_sums=term_sums[order],
        coefficients=coefficients[order],
        n_starts=0,
        n_finished=0,
        n_reached=0,
    )


def _sample_screening_stages(
    sample: Sample, smaller: Solution, rng: np.random.Generator
) -> list[Sample]:
    """Return nested importance subsamples of increasing size, followed by `sample` itself.

    Rows with a low density under `smaller` have a higher inclusion probability and a lower weight,
    so that a rare group is not lost.
    """
    n_dimensions = sample.n_terms if sample.is_categorical else len(sample.columns)
    n_parameters = n_dimensions * (smaller.n_components + 1)
    stage_size = int(np.clip(10 * n_parameters, _MIN_SCREENING_ROWS, _MAX_SCREENING_ROWS))
    if len(sample) < 2 * stage_size:
        return [sample]
    _, log_density = sample.evaluate_mixture(smaller.coefficients)
    misfit = np.maximum(np.median(log_density) - log_density, 0) ** 2 * sample.weights
    importance = 3 * sample.weights / sample.weights.sum() + misfit / (misfit.sum() + 1e-300)
    uniform_draws, stages = rng.random(len(sample)), []
    while len(sample) >= 2 * stage_size:
        inclusion_probabilities = np.minimum(importance * stage_size / 4, 1)
        row_indices = np.flatnonzero(uniform_draws < inclusion_probabilities)
        weights = sample.weights[row_indices] / inclusion_probabilities[row_indices]
        stages.append(sample.take_rows(row_indices, weights))
        stage_size *= 8
    return [*stages, sample]
