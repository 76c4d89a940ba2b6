"""Functions `(n, rng)` that draw a study's data: simulations from a fit, and subsamples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isclose

import numpy as np

from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.comparison.compare import CompareOptions
from whichmodel.core.capabilities.common import Predicts, Simulates
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.dependence import Dependence
from whichmodel.core.frequencies import list_case_rows, sample_without_replacement
from whichmodel.core.model import Candidate, Fit, RowFit
from whichmodel.core.table.columns import Column
from whichmodel.core.table.dataset import Dataset, TableLike
from whichmodel.folds.timeline import build_timeline
from whichmodel.formulas.lags import split_lag_name
from whichmodel.formulas.names import iterate_source_columns
from whichmodel.reading.tables import load_data

type Sampler = Callable[[int, np.random.Generator], TableLike]
"""A function that returns a table of `n` rows, and takes all its randomness from `rng`."""

type Truth = Sampler | Fit | Simulates
"""A data-generating process: a function, or a fit or population that can simulate rows."""


@dataclass(frozen=True, eq=False)
class SimulationSampler:
    """A sampler of independent cases from `truth`, whose counts go in `frequency_columns`."""

    truth: Simulates
    frequency_columns: frozenset[str]

    def __call__(self, n: int, rng: np.random.Generator) -> Dataset:
        data = self.truth.simulate(n, rng)
        if data.frequencies is not None and not self.frequency_columns:
            rows = list_case_rows(data.frequencies, "data for models without weights")
            return data.take(rows).with_frequencies(None)
        return data.with_frequencies(data.frequencies, sorted(self.frequency_columns))


@dataclass(frozen=True, eq=False)
class Subsampler:
    """A sampler of about `n` cases of `data`, without replacement.

    It selects a contiguous interval if `dependence` has a timeline, otherwise whole groups if it
    has groups, and otherwise single cases, whose counts go in `frequency_columns`.
    """

    data: Dataset
    dependence: Dependence
    frequency_columns: frozenset[str] = frozenset()

    @property
    def source(self) -> str:
        """The value of `Plan.source`."""
        if self.dependence.timeline is not None:
            return "unbroken stretches of the data's time span"
        return f"subsamples of the data's {'rows' if self.dependence.groups is None else 'groups'}"

    def __call__(self, n: int, rng: np.random.Generator) -> Dataset:
        timeline, groups = self.dependence.timeline, self.dependence.groups
        if self.data.frequencies is not None and not self.dependence.is_declared:
            counts = sample_without_replacement(self.data.frequencies, n, rng)
            rows = np.flatnonzero(counts)
            return self.data.take(rows).with_frequencies(counts[rows], self.frequency_columns)
        if timeline is not None:
            unit_codes = timeline.starts
        else:
            unit_codes = np.arange(self.data.n_rows) if groups is None else groups
        unit_count = int(unit_codes.max()) + 1
        selected_count = max(1, min(round(unit_count * n / self.data.n_cases), unit_count - 1))
        is_selected = np.zeros(unit_count, dtype=bool)
        if timeline is None:
            is_selected[rng.choice(unit_count, selected_count, replace=False)] = True
        else:
            start = rng.integers(unit_count - selected_count + 1)
            is_selected[start : start + selected_count] = True
        return self.data.take(np.flatnonzero(is_selected[unit_codes]))


def build_truth_sampler(truth: Truth, candidates: Mapping[str, Candidate]) -> Sampler:
    """Return a sampler of data from `truth`, with the columns that `candidates` use."""
    if isinstance(truth, RowFit):
        truth = _refit_with_candidate_columns(truth, candidates)
    if isinstance(truth, Simulates):
        return SimulationSampler(truth, _get_frequency_columns(candidates))
    if callable(truth):
        return truth
    raise InputError(
        f"Data cannot be drawn from this truth, which is of type {type(truth).__name__}.",
        hint="Give the fit of a model from wm.fit, or a function (n, rng) that returns a table.",
    )


def build_subsampler(
    data: Dataset, dependence: Dependence, candidates: Mapping[str, Candidate]
) -> tuple[Subsampler, CompareOptions]:
    """Return a subsampler of `data`, and the keywords that declare `dependence` in its output.

    The group and time codes become columns, so that they are subsampled with their rows.
    """
    arguments = dependence.get_compare_arguments(np.arange(data.n_rows))
    options: CompareOptions = {"embargo": arguments["embargo"]} if "embargo" in arguments else {}
    code_columns = {}
    # The order of these columns is part of the probe in saved study files.
    for keyword in ("groups", "time", "horizon"):
        if keyword in arguments:
            column_name = f"({keyword})"
            options[keyword] = column_name
            code_columns[column_name] = arguments[keyword]
    frequency_columns = _get_frequency_columns(candidates)
    return Subsampler(data.with_columns(code_columns), dependence, frequency_columns), options


def build_series_subsampler(fit: Sequential) -> tuple[Subsampler, CompareOptions]:
    """Return a sampler of intervals of the whole series of `fit`, with its prefix and its gaps."""
    timeline = build_timeline(np.arange(fit.data.n_rows, dtype=float), 0.0, 0.0)
    return Subsampler(fit.data, Dependence(timeline=timeline)), {"time": None}


def adapt_to_simulation(options: CompareOptions, is_series: bool) -> CompareOptions:
    """Return the keywords for data that a fit simulates: a series in time order, or else rows.

    Raises:
        InputError: `options` declare a dependence that the fit cannot simulate.
    """
    if is_series:
        return options | {"time": None}
    if options.get("groups") is not None or options.get("time") is not None:
        raise InputError(
            "A fitted model draws independent rows, which lack the dependence that `groups` or "
            "`time` declares.",
            hint="Subsample the data, or write the truth as a function that draws groups or times. "
            "Random effects draw and declare their own groups, so a mixed model needs no `groups`.",
        )
    return options


def find_true_model(truth: Truth, candidates: Mapping[str, Candidate]) -> str | None:
    """Return the name of the candidate of which `truth` is a fit, or None."""
    true_candidate, data = getattr(truth, "candidate", None), getattr(truth, "data", None)
    if true_candidate is None or data is None:
        return None
    for name, candidate in candidates.items():
        if true_candidate in (candidate, candidate.resolve_columns(data, ())):
            return name
    return None


def _get_frequency_columns(candidates: Mapping[str, Candidate]) -> frozenset[str]:
    return frozenset(filter(None, (candidate.needs.frequency for candidate in candidates.values())))


def _refit_with_candidate_columns(truth: RowFit, candidates: Mapping[str, Candidate]) -> Fit:
    """Return the same fit on data that also hold the predictors that only `candidates` use."""
    if truth.source is None or not isinstance(truth, Predicts):
        return truth
    table = load_data(truth.source, truth.data.names)
    assert isinstance(table, Dataset)
    required_columns: dict[str, Column] = {}
    for model_name, candidate in candidates.items():
        with ModelErrorContext(model_name):
            column_names = candidate.resolve_columns(table, ()).needs.columns
            if isinstance(truth, Sequential):
                column_names = tuple(iterate_source_columns(column_names))
            elif lags := [name for name in column_names if split_lag_name(name)]:
                raise InputError(
                    f"The truth draws independent rows, in which {lags[0]} has no meaning.",
                    hint="Use the fit of a time-series model such as wm.ARIMA, or a function.",
                )
            required_columns |= {name: table[name] for name in column_names}
    extra_columns = {
        name: column for name, column in required_columns.items() if name not in truth.data.names
    }
    if not extra_columns:
        return truth
    if isinstance(truth, Sequential):
        steps = table.labels.get_indexer(truth.data.labels) if table.labels.is_unique else None
        extra_data = table.select_columns(extra_columns)
        extra_data = extra_data if steps is None else extra_data.take(steps)
        data = truth.data.with_columns({name: extra_data[name] for name in extra_columns})
    else:
        data = select_common_rows(table, {"truth": truth.candidate.needs}, None, extra_columns)[0]
    refit = truth.candidate.fit(data, truth.seed)
    if refit.n_obs != truth.n_obs or not isclose(refit.loglik, truth.loglik, rel_tol=1e-7):
        raise InputError(
            f"The other models also use {format_list(map(repr, extra_columns))}, which the rows "
            "that the truth was fitted to do not all have.",
            hint="Fit the truth to their common rows: wm.compare(models, data).fits[name].",
        )
    return refit
