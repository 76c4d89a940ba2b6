"""Run the replicates of a plan, skipping those that its study file already holds."""

import os
from contextlib import nullcontext
from math import isfinite
from pathlib import Path

import numpy as np

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.comparison.result import Comparison
from whichmodel.core.table.columns import get_raw_values
from whichmodel.parallel import run_as_task, seeded_map
from whichmodel.studies.journal import (
    STUDY_FILE_EXTENSION,
    append_replicate,
    lock_journal,
    open_journal,
)
from whichmodel.studies.plan import ReplicateKey
from whichmodel.studies.replicate import Replicate, ReplicateRunner

_MAX_PILOT_DRAWS = 10


def run_replicates(
    runner: ReplicateRunner, out: str | os.PathLike[str] | None
) -> tuple[list[Replicate], tuple[Diagnostic, ...]]:
    """Return every replicate of `runner.plan`, in order, and any warning about the file `out`."""
    path = None if out is None else Path(out).expanduser()
    if path is not None and path.suffix.lower() != STUDY_FILE_EXTENSION:
        raise InputError(
            f"A study is saved as it runs to a file that ends in {STUDY_FILE_EXTENSION}, "
            f"not to {out}.",
            hint="Write a report or a table afterwards, with .save(path).",
        )
    try:
        with nullcontext() if path is None else lock_journal(path):
            return _run_pending_replicates(runner, path)
    except MemoryError as error:
        raise InputError(
            f"The study ran out of memory with n = {runner.plan.sizes[-1]:,}.",
            hint="Reduce n (--n), draws (--draws) or n_jobs (--jobs).",
        ) from error


def _run_pending_replicates(
    runner: ReplicateRunner, path: Path | None
) -> tuple[list[Replicate], tuple[Diagnostic, ...]]:
    pilot, pilot_scores = run_as_task(_run_pilot, runner)
    finished: dict[ReplicateKey, Replicate] = {}
    diagnostics: tuple[Diagnostic, ...] = ()
    if path is not None:
        # The content and order of the probe are part of the file format.
        probe = _compute_column_checksums(runner) + pilot_scores
        has_frequencies = any(model.needs.frequency for model in runner.candidates.values())
        saved_replicates, diagnostics = open_journal(
            path, runner.plan, probe, has_frequencies=has_frequencies
        )
        finished = {(replicate.n, replicate.draw): replicate for replicate in saved_replicates}

    def record_replicate(replicate: Replicate) -> None:
        finished[replicate.n, replicate.draw] = replicate
        if path is not None:
            append_replicate(path, replicate)

    if (pilot.n, pilot.draw) not in finished:
        record_replicate(pilot)
    keys = runner.plan.list_replicate_keys()
    pending_keys = [key for key in keys if key not in finished]
    n_jobs = runner.options.get("n_jobs")
    for replicate in seeded_map(
        runner.run_replicate, pending_keys, seed=0, n_jobs=n_jobs, label="Drawing"
    ):
        record_replicate(replicate)
    return [finished[key] for key in keys], diagnostics


def _run_pilot(runner: ReplicateRunner) -> tuple[Replicate, list[float]]:
    """Return the first replicate at the largest sample size, and its criterion scores.

    If a candidate raises on each of the first `_MAX_PILOT_DRAWS` draws at that size, the call is
    taken to be wrong, and the error is raised instead of being counted as a failure.
    """
    n = runner.plan.sizes[-1]
    comparison, errors = runner.compare_candidates(n, 0)
    persistent_errors = errors
    for draw in range(1, _MAX_PILOT_DRAWS):
        if not persistent_errors:
            break
        draw_errors = runner.compare_candidates(n, draw)[1]
        persistent_errors = {
            name: error for name, error in persistent_errors.items() if name in draw_errors
        }
    if persistent_errors:
        raise next(iter(persistent_errors.values()))
    scores = [] if comparison is None else _list_finite_scores(comparison)
    return runner.build_replicate(n, 0, comparison, errors), scores


def _list_finite_scores(comparison: Comparison) -> list[float]:
    """Return the finite total scores, ordered by criterion name and then by model."""
    rankings = comparison.state.rankings
    totals = (total for name in sorted(rankings) for total in rankings[name].totals.values())
    return [float(total) for total in totals if isfinite(total)]


def _compute_column_checksums(runner: ReplicateRunner) -> list[float]:
    """Sum the finite absolute values of each column, in the first draw at each sample size."""
    checksums = []
    for n in runner.plan.sizes:
        data = run_as_task(runner.get_data, n, 0)
        for name in data.names:
            values = get_raw_values(data[name])
            checksums.append(float(np.abs(values[np.isfinite(values)].astype(float)).sum()))
    return checksums
