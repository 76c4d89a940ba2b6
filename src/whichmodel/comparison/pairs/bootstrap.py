"""The parametric bootstrap of a likelihood ratio, for nested models with no chi-square test."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from whichmodel.base.errors import UnavailableError, WhichModelError
from whichmodel.base.limits import REPLICATES, check_size_limit
from whichmodel.base.validation import validate_integer
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.relation import LOGLIK_TOLERANCE
from whichmodel.core.capabilities.common import Simulates
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.table.columns import Categories, Column, get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.parallel import seeded_map

_MIN_REPLICATES = 19


def validate_replicates(replicates: object) -> None:
    hint = f"With fewer, p cannot reach {SIGNIFICANCE_LEVEL}."
    count = validate_integer(replicates, "replicates", _MIN_REPLICATES, hint)
    check_size_limit(count, REPLICATES, "replicates", "Reduce replicates (--replicates).")


def compute_monte_carlo_p(observed: float, simulated: Collection[float]) -> float:
    """The data count as one more replicate, so p is never zero and the test keeps its size."""
    return (1 + sum(value >= observed for value in simulated)) / (1 + len(simulated))


def compute_bootstrap_p(
    small: Fit, large: Fit, replicates: int, seed: int, n_jobs: int | None
) -> float:
    """Test `small` against `large`. A replicate that cannot be fitted counts for `small`."""
    validate_replicates(replicates)
    if not (
        isinstance(small, Simulates) and isinstance(small, RowFit) and isinstance(large, RowFit)
    ):
        raise UnavailableError("The bootstrap needs models that were fitted here, to rows of data.")
    if small.frequencies is not None:
        # Simulated cases form other rows than the fitted ones, so they must carry every column.
        extra_names = [name for name in large.data.names if name not in small.data.names]
        if extra_columns := {name: large.data.get_typed_column(name) for name in extra_names}:
            small = cast(RowFit, small.candidate.fit(small.data.with_columns(extra_columns), seed))
    simulate_gain = partial(_simulate_gain, small, large)
    gains = seeded_map(
        simulate_gain, range(replicates), seed=seed, n_jobs=n_jobs, label="Bootstrapping"
    )
    return compute_monte_carlo_p(large.loglik - small.loglik - LOGLIK_TOLERANCE, list(gains))


def _simulate_gain(small: RowFit, large: RowFit, _replicate_index: int, seed: int) -> float:
    assert isinstance(small, Simulates)
    simulated = small.simulate(None, np.random.default_rng(seed))
    if isinstance(large, Sequential) and not isinstance(small, Sequential):
        return _compute_series_gain(small, large, simulated, seed)
    data = simulated if small.frequencies is not None else _merge_columns(simulated, small, large)
    try:
        return large.candidate.fit(data, seed).loglik - small.candidate.fit(data, seed).loglik
    except WhichModelError:
        return np.inf


def _compute_series_gain(small: RowFit, large: RowFit, simulated: Dataset, seed: int) -> float:
    """`small` has only the scored steps of the series of `large`, whose other steps become gaps."""
    assert isinstance(large, Sequential) and large.observed is not None
    outcomes = {name: np.full(large.data.n_rows, np.nan) for name in large.observed.outcomes}
    for name, values in outcomes.items():
        values[large.steps] = simulated.numbers(name)
    try:
        large_fit = large.candidate.fit(large.data.with_columns(outcomes), seed)
        return large_fit.loglik - small.candidate.fit(simulated, seed).loglik
    except WhichModelError:
        return np.inf


def _merge_columns(simulated: Dataset, small: RowFit, large: RowFit) -> Dataset:
    """Return the rows of `large`, with the values that were simulated from `small`."""
    columns: dict[str, object] = {
        name: large.data.get_typed_column(name) for name in large.data.names
    }
    for name in simulated.names:
        if not simulated.is_logical(name):  # A Boolean column is a predictor, which is kept.
            columns[name] = _copy_missingness(simulated[name], small.data[name])
    return Dataset(columns, large.data.labels)


def _copy_missingness(simulated: Column, original: Column) -> Column:
    is_missing = get_missing_mask(original)
    if not is_missing.any():
        return simulated
    if isinstance(simulated, Categories):
        return replace(simulated, codes=np.where(is_missing, -1, simulated.codes))
    return np.where(is_missing, np.nan, simulated)
