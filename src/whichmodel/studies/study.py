"""`study`, which repeats a comparison on data from a known truth, and `open_study`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Unpack

from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_choice
from whichmodel.comparison.compare import CompareOptions
from whichmodel.core.capabilities.common import Simulates
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.model import Fit
from whichmodel.studies.execution import run_replicates
from whichmodel.studies.journal import read_journal
from whichmodel.studies.plan import (
    Plan,
    collect_one_shot_folds,
    parse_candidates,
    parse_draws,
    parse_sample_sizes,
    parse_seed,
    serialise_settings,
    validate_study_size,
)
from whichmodel.studies.replicate import ReplicateRunner
from whichmodel.studies.result import Study
from whichmodel.studies.samplers import (
    Truth,
    adapt_to_simulation,
    build_truth_sampler,
    find_true_model,
)


def study(
    models: object,
    truth: Truth,
    *,
    n: int | Iterable[int],
    draws: int | Mapping[str, int],
    criteria: str | Iterable[str] | None = None,
    true_model: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Study:
    """Draw data sets from `truth`, compare the models on each, and count each criterion's choices.

    A model that fails on a draw is counted in `failures`, and the others are still compared.

    Args:
        models: As for `compare`. Every model must be one that can be refitted.
        truth: A fit from `fit`, or a function `(n, rng)` that returns a table of `n` rows and takes
            all its randomness from the NumPy generator `rng`. A regression fit samples its
            predictors from the fitted rows, with replacement.
        n: One sample size or several, each 2 or more.
        draws: The number of data sets at each sample size, or a number for each criterion, such as
            `{"aic": 2000, "psis": 200}`.
        criteria: As for `compare`. By default, the keys of `draws` if it is a mapping.
        true_model: The name of the data-generating candidate, which `outcomes` requires. By
            default, the candidate of which `truth` is a fit, if any.
        out: A .jsonl file to which each replicate is appended when it finishes. If the file
            exists, the same call resumes it.
        options: Keywords of `compare`, such as `folds`, `groups` or `missing`. Column names refer
            to the drawn tables. `seed` (0 by default) fixes every replicate, for any number of
            workers. `n_jobs` is the number of workers over which the replicates are distributed.

    Returns:
        The study, with `rates`, `intervals`, `outcomes`, `cost`, `optimism` and `failures`.

    Raises:
        InputError: An argument is invalid, a model cannot be refitted, `truth` is a fit and
            `groups` or `time` is given, or `out` is in use or is not a study with the same
            settings.
        WhichModelError: `compare` raised an error for the same model on each of the first ten draws
            at the largest sample size. The first such error is raised again.
    """
    candidates, options = parse_candidates(models), collect_one_shot_folds(options)
    if true_model is not None:
        validate_choice(true_model, candidates, "model")
    if isinstance(truth, Simulates):
        options = adapt_to_simulation(options, isinstance(truth, Sequential))
    sizes = parse_sample_sizes(n)
    draw_count, draws_by_criterion = parse_draws(draws, criteria)
    has_frequencies = isinstance(truth, Fit) and truth.frequencies is not None
    validate_study_size(sizes, draw_count, is_simulated=True, has_frequencies=has_frequencies)
    plan = Plan(
        models=list(candidates),
        sizes=sizes,
        draws=draw_count,
        draws_by_criterion=draws_by_criterion,
        seed=parse_seed(options),
        settings=serialise_settings(options),
        source="the truth",
        true_model=true_model or find_true_model(truth, candidates),
    )
    sampler = build_truth_sampler(truth, candidates)
    runner = ReplicateRunner(plan, candidates, sampler, options, has_independent_draws=True)
    replicates, file_diagnostics = run_replicates(runner, out)
    return Study(plan, replicates, None, file_diagnostics)


def open_study(path: str | os.PathLike[str]) -> Study:
    """Read a saved study or stability check, whether or not it has finished.

    Args:
        path: The .jsonl file that was given as `out`. It is not modified.

    Returns:
        The study of the finished replicates, with an `unfinished` diagnostic if any are missing,
        and `damaged_file` if any lines were skipped. Its `comparison` is None, because the file
        does not hold the original data.

    Raises:
        InputError: The file is unreadable, is not a saved study, has a damaged header or a newer
            format, or holds no finished replicate.
    """
    saved = read_journal(Path(path).expanduser())
    if not saved.replicates:
        raise InputError(f"{os.fspath(path)} holds no finished replicate yet.")
    replicates = sorted(saved.replicates, key=lambda replicate: (replicate.draw, replicate.n))
    return Study(saved.plan, replicates, None, saved.describe_damage("They are ignored."))
