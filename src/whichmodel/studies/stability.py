"""`stability`, which repeats a comparison on resamples of the user's data.

Rows are drawn without replacement. The ordinary bootstrap duplicates rows, which puts the same row
in both training and test folds, and doubles the apparent gain from an irrelevant parameter. An
estimate from half the rows varies about the full-sample estimate as much as that estimate varies
about the true value.
"""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Unpack

from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_choice
from whichmodel.comparison.compare import CompareOptions, compare
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.studies.execution import run_replicates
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
    adapt_to_simulation,
    build_series_subsampler,
    build_subsampler,
    build_truth_sampler,
)

_DEFAULT_SUBSAMPLE_FRACTION = 0.5


def stability(
    models: object,
    data: DataSource | Moments,
    *,
    draws: int | Mapping[str, int] = 200,
    fraction: float | None = None,
    simulate: bool | str = False,
    n: int | Iterable[int] | None = None,
    criteria: str | Iterable[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Study:
    """Compare the models on `data`, and count how often each winner wins again on resamples.

    By default a resample is a subsample without replacement: whole groups under `groups`, a
    contiguous interval under `time`, and otherwise single rows.

    Args:
        models: As for `compare`. Every model must be one that can be refitted.
        data: As for `compare`. `Moments` requires `simulate`.
        draws: The number of resamples at each sample size, or a number for each criterion, such as
            `{"aic": 2000, "psis": 200}`.
        fraction: The size of a resample, as a proportion of the rows, groups or time span, strictly
            between 0 and 1. By default, a subsample is half the data and a simulation is all of it.
        simulate: Draw from a fit instead of subsampling: that of the named model or, if True, that
            of the best model under the criterion that leads the verdict.
        n: One sample size or several, instead of `fraction`. Only a simulation may have as many
            rows as `data`, or more.
        criteria: As for `compare`. By default, the keys of `draws` if it is a mapping.
        out: A .jsonl file to which each replicate is appended when it finishes. If the file
            exists, the same call resumes it.
        options: Keywords of `compare`, such as `folds`, `groups`, `time` or `missing`. `seed` (0 by
            default) fixes every replicate, for any number of workers. `n_jobs` is the number of
            workers, for both the first comparison and the replicates.

    Returns:
        The study, with `rates`, `intervals`, `failures`, and the `comparison` on all of `data`.
        With `simulate` it also has `outcomes`, `cost` and `optimism`.

    Raises:
        InputError: An argument is invalid, a model cannot be refitted, `simulate` is combined with
            `groups` or `time`, or `out` is in use or is not a study with the same settings.
        WhichModelError: `compare` raised an error on `data`, or for the same model on each of the
            first ten resamples at the largest sample size.
    """
    candidates, options = parse_candidates(models), collect_one_shot_folds(options)
    draw_count, draws_by_criterion = parse_draws(draws, criteria)
    # A size that does not depend on the data is validated before the first comparison.
    sizes = None if n is None else parse_sample_sizes(n)
    may_have_frequencies = any(candidate.needs.frequency for candidate in candidates.values())
    validate_size = partial(validate_study_size, draw_count=draw_count, is_simulated=bool(simulate))
    validate_size(sizes or [0], has_frequencies=may_have_frequencies)
    comparison = compare(candidates, data, criteria=draws_by_criterion, **options)
    state = comparison.state
    sizes = _resolve_sample_sizes(sizes, fraction, state.n_obs, is_simulated=bool(simulate))
    validate_size(sizes, has_frequencies=state.aligned.units.frequencies is not None)
    true_model = None
    replicate_options = options
    if simulate:
        replicate_options = adapt_to_simulation(options, state.aligned.is_series)
        true_model = simulate if isinstance(simulate, str) else comparison.leading_ranking.best
        validate_choice(true_model, candidates, "model")
        sampler = build_truth_sampler(comparison.fits[true_model], candidates)
        source = f"the fit of '{true_model}'"
    elif isinstance(state.aligned.data, Dataset):
        series_fit = next((fit for fit in state.fits.values() if isinstance(fit, Sequential)), None)
        sampler, dependence_options = (
            build_subsampler(state.aligned.data, state.dependence, candidates)
            if series_fit is None
            else build_series_subsampler(series_fit)
        )
        source = sampler.source
        replicate_options = options | dependence_options
    else:
        raise InputError(
            "A covariance matrix has no rows to subsample.", hint="Simulate from a fit instead."
        )
    plan = Plan(
        models=list(candidates),
        sizes=sizes,
        draws=draw_count,
        draws_by_criterion=draws_by_criterion or dict.fromkeys(comparison.criteria, draw_count),
        seed=parse_seed(options),
        settings=serialise_settings(options),
        source=source,
        true_model=true_model,
        winners={
            name: ranking.best for name, ranking in state.rankings.items() if ranking.eligible
        },
    )
    # The fits' candidates were resolved on the whole table, so every resample has the same columns.
    resolved_candidates = {
        name: getattr(comparison.fits[name], "candidate", candidate)
        for name, candidate in candidates.items()
    }
    runner = ReplicateRunner(
        plan, resolved_candidates, sampler, replicate_options, has_independent_draws=bool(simulate)
    )
    replicates, file_diagnostics = run_replicates(runner, out)
    return Study(plan, replicates, comparison, file_diagnostics)


def _resolve_sample_sizes(
    n: int | Iterable[int] | None, fraction: float | None, n_obs: int, *, is_simulated: bool
) -> list[int]:
    """Return the sizes of the resamples of data with `n_obs` rows."""
    if fraction is None:
        fraction = 1 if is_simulated else _DEFAULT_SUBSAMPLE_FRACTION
    elif n is not None:
        raise InputError("Give `fraction` or `n`, not both.")
    elif not (isinstance(fraction, Real) and 0 < fraction < 1):
        raise InputError(f"fraction must lie between 0 and 1, not {fraction!r}.")
    if n is None and round(n_obs * fraction) < 2:
        raise InputError(f"fraction={fraction!r} leaves fewer than 2 of the {n_obs:,} rows.")
    sizes = parse_sample_sizes(round(n_obs * fraction) if n is None else n)
    if not is_simulated and sizes[-1] >= n_obs:
        raise InputError(
            f"A subsample must have fewer rows than the data's {n_obs:,}, not {sizes[-1]:,}.",
            hint="For larger samples, simulate from a fit.",
        )
    return sizes
