"""Reject fits that describe different data, and put the units of the others in one order."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from whichmodel.base.arrays import AnyArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import IncomparableError, ModelErrorContext
from whichmodel.base.text_formatting import format_count, format_list, format_model_names
from whichmodel.core.coordinates import Coordinates, is_range_from
from whichmodel.core.model import Fit, Observed, RowFit
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.tie_inflation import check_tie_inflation

_REFIT_HINT = "Drop incomplete rows once, then refit both models to what remains."
_MEASURE_HINT = "Treat the outcome as discrete in every model, or as continuous in every model."
_MIXED_HINT = (
    "Give zero a probability in every model: use tweedie, or a continuous family with a hurdle."
)
_MEASURE_NAMES = {
    "density": "a probability density",
    "mass": "a probability mass",
    "mixed": "a probability mass at zero beside a density",
}


def match_coordinates_to_rows(fits: Mapping[str, Fit], data: Dataset) -> dict[str, Fit]:
    """Give the labels of `data` to units whose coordinate is one of its columns, such as `site`."""
    matched_fits = dict(fits)
    for name, observed in _get_observations(fits).items():
        if not isinstance(observed, Coordinates) or observed.labels is None:
            continue
        if data.labels.is_unique and (column := observed.labels.name) in data.names:
            keys = pd.Index(data.select_columns([column]).to_frame()[column].tolist())
            if keys.is_unique and (row_indices := keys.get_indexer(observed.labels)).min() >= 0:
                matched_fits[name] = copy(fits[name])
                matched_fits[name].observed = replace(observed, labels=data.labels[row_indices])
    return matched_fits


def align_fits(fits: Mapping[str, Fit], reference_model: str | None = None) -> dict[str, Fit]:
    """Return the fits with their units in the order of `reference_model`.

    If that model has no labels, the order is that of the first labelled fit by name.

    Raises:
        IncomparableError: The fits differ in their units, outcomes or measure.
    """
    first_name, first_fit = next(iter(fits.items()))
    for name, fit in fits.items():
        if fit.n_obs != first_fit.n_obs:
            raise IncomparableError(
                f"{first_name!r} was fitted to {first_fit.n_obs:,} rows and {name!r} to "
                f"{fit.n_obs:,}, so their likelihoods describe different data.",
                hint=_REFIT_HINT,
            )
    aligned_fits, observations = dict(fits), _get_observations(fits)
    labels_by_model = {
        name: item.labels for name, item in observations.items() if item.labels is not None
    }
    has_table_order = reference_model in labels_by_model
    if not has_table_order:
        labels_by_model |= _get_default_labels(observations, first_fit.n_obs)
        reference_model = _select_reference_model(observations, labels_by_model)
    for name, labels in labels_by_model.items():
        assert reference_model is not None
        expected_labels, reference = labels_by_model[reference_model], observations[reference_model]
        if labels is expected_labels or labels.equals(expected_labels):
            continue
        if not _can_pair_by_position(reference, expected_labels, observations[name], labels):
            with ModelErrorContext(name):
                permutation = _find_permutation(reference_model, expected_labels, name, labels)
                aligned_fits[name] = fits[name].reorder_units(permutation)
            if not has_table_order:
                _check_all_labelled(observations, labels_by_model, reference_model, name)
    _check_same_frequencies(aligned_fits)
    _check_same_outcomes(_get_observations(aligned_fits))
    return aligned_fits


def get_unit_labels(fits: Mapping[str, Fit]) -> pd.Index | None:
    """Return the labels of aligned `fits`, or None if all know their units only by position."""
    observations = _get_observations(fits).values()
    return next((item.labels for item in observations if item.labels is not None), None)


def _get_observations(fits: Mapping[str, Fit]) -> dict[str, Observed]:
    return {name: fit.observed for name, fit in fits.items() if fit.observed is not None}


def _get_default_labels(observations: Mapping[str, Observed], n_obs: int) -> dict[str, pd.Index]:
    """Treat the coordinates 0, 1, 2 and so on as labels, unless a fit has the labels of a table."""
    if any(
        item.labels is not None and not isinstance(item, Coordinates)
        for item in observations.values()
    ):
        return {}
    return {
        name: pd.RangeIndex(n_obs)
        for name, item in observations.items()
        if isinstance(item, Coordinates) and item.has_default_labels
    }


def _select_reference_model(
    observations: Mapping[str, Observed], labels_by_model: Mapping[str, pd.Index]
) -> str | None:
    """Prefer a table's labels to coordinates, then a range from 0, then the first name."""

    def get_sort_key(name: str) -> tuple[bool, bool, str]:
        is_coordinates = isinstance(observations[name], Coordinates)
        return is_coordinates, not is_range_from(labels_by_model[name], 0), name

    return min(labels_by_model, key=get_sort_key, default=None)


def _can_pair_by_position(
    reference: Observed, expected_labels: pd.Index, observed: Observed, labels: pd.Index
) -> bool:
    """Return whether two sets of labels differ only because a sampler had labels of its own.

    Stored outcomes will then show whether the units match. Without them, one index must be a plain
    range, and the other must not be a different numbering of the same table's rows.
    """
    is_permutation = (
        expected_labels.nlevels == labels.nlevels and expected_labels.isin(labels).all()
    )
    if not isinstance(observed, Coordinates) or is_permutation:
        return False
    indexes = (expected_labels, labels)
    is_range = [is_range_from(index, 0) or is_range_from(index, 1) for index in indexes]
    if reference.outcomes and observed.outcomes:
        return any(is_range) or not isinstance(reference, Coordinates)
    are_integers = all(index.dtype.kind in "iu" for index in indexes)
    return all(is_range) if are_integers else any(is_range)


def _check_all_labelled(
    observations: Mapping[str, Observed], labelled_models: Collection[str], first: str, second: str
) -> None:
    """Raise if a fit cannot show whether it follows the order of `first` or that of `second`."""
    for name, observed in observations.items():
        if name not in labelled_models and not observed.outcomes:
            raise IncomparableError(
                f"{first!r} and {second!r} have their units in different orders, and {name!r} has "
                "no labels to show which order it follows.",
                hint="Put the units of every model in one order.",
            )


def _find_permutation(
    reference_model: str, expected_labels: pd.Index, name: str, labels: pd.Index
) -> IntArray:
    absent_labels = expected_labels
    if expected_labels.nlevels == labels.nlevels:
        absent_labels = expected_labels[~expected_labels.isin(labels)]
    if len(absent_labels):
        cause = (
            f"{name!r} lacks {format_count(len(absent_labels), 'row')} that {reference_model!r} "
            f"has ({format_list(absent_labels, 4)})"
        )
    elif not (expected_labels.is_unique and labels.is_unique):
        cause = (
            f"{reference_model!r} and {name!r} have their rows in different orders, and labels "
            "repeat"
        )
    else:
        permutation: IntArray = labels.get_indexer(expected_labels)
        return permutation
    raise IncomparableError(f"{cause}, so their scores cannot be paired.", hint=_REFIT_HINT)


def _check_same_frequencies(fits: Mapping[str, Fit]) -> None:
    """A fit that is known only by its totals has no rows, and needs only the same `n_obs`."""
    frequencies = {
        name: fit.frequencies
        for name, fit in fits.items()
        if fit.observed is not None or isinstance(fit, RowFit)
    }
    for (first, expected), (name, actual) in pairwise(frequencies.items()):
        if actual is not expected and (
            actual is None or expected is None or not np.array_equal(actual, expected)
        ):
            raise IncomparableError(
                f"{first!r} and {name!r} have different frequency weights, so their scores cannot "
                "be paired.",
                hint="Give every model the same rows and the same frequency weights.",
            )


def _check_same_outcomes(observations: Mapping[str, Observed]) -> None:
    with_outcomes = [(name, item) for name, item in observations.items() if item.outcomes]
    for name, observed in with_outcomes[1:]:
        reference_model, reference = with_outcomes[0]
        if observed is reference:
            continue
        if difference := _describe_outcome_difference(reference_model, reference, name, observed):
            notes = " ".join(dict.fromkeys(filter(None, (reference.note, observed.note))))
            raise IncomparableError(
                f"{difference}, so their likelihoods describe different data.",
                hint=notes or "Compare models of the same outcome.",
            )
    models = {item.measure: name for name, item in observations.items() if item.measure is not None}
    if len(models) > 1:
        clauses = (f"{name!r} gives {_MEASURE_NAMES[measure]}" for measure, name in models.items())
        raise IncomparableError(
            f"{format_list(clauses)}, and a density changes with the unit of measure, so the two "
            "cannot be compared.",
            hint=_MIXED_HINT if "mixed" in models else _MEASURE_HINT,
        )
    check_tie_inflation(
        {name: item.tie_inflation for name, item in with_outcomes if item.measure == "density"}
    )


def _describe_outcome_difference(
    first_name: str, first: Observed, second_name: str, second: Observed
) -> str | None:
    """Outcomes are matched by value, since another program may know them by another name."""
    only_first, only_second = [], dict(second.outcomes)
    are_equal = _are_relabelled if first.is_categorical or second.is_categorical else _are_equal
    for column, values in first.outcomes.items():
        same_name_first = sorted(only_second, key=lambda other: other != column)
        matches = (other for other in same_name_first if are_equal(values, only_second[other]))
        if (match := next(matches, None)) is None:
            only_first.append(column)
        else:
            del only_second[match]
    if not (only_first or only_second):
        return None
    first_columns, second_columns = format_list(only_first), format_list(only_second)
    if set(only_first) == set(only_second):
        return f"{first_name!r} and {second_name!r} have different values of {first_columns}"
    if only_first and only_second:
        return (
            f"{first_name!r} models {first_columns} where {second_name!r} models {second_columns}"
        )
    wider, narrower = (first_name, second_name) if only_first else (second_name, first_name)
    return f"{wider!r} models {first_columns or second_columns} and {narrower!r} does not"


def _are_relabelled(a: AnyArray, b: AnyArray) -> bool:
    """Return whether `a` and `b` divide the units into the same classes, by whatever labels."""
    return a.shape == b.shape and np.array_equal(pd.factorize(a)[0], pd.factorize(b)[0])


def _are_equal(a: AnyArray, b: AnyArray) -> bool:
    if a is b or a.shape != b.shape:
        return a is b
    if a.dtype.kind not in "fiub" or b.dtype.kind not in "fiub":
        return bool(((a == b) | (pd.isna(a) & pd.isna(b))).all())
    # Another library may have stored the data in single precision.
    tolerance = 1e-6 if np.float32 in (a.dtype, b.dtype) else 1e-12
    return bool(np.allclose(a, b, rtol=tolerance, atol=0, equal_nan=True))


def detect_positional_pairing(fits: Mapping[str, Fit]) -> tuple[Diagnostic, ...]:
    """Report the fits whose pairing with the others neither labels nor stored outcomes confirm."""
    observations = _get_observations(fits)
    if len(observations) < 2:
        return ()
    n_with_outcomes = sum(bool(item.outcomes) for item in observations.values())
    names = [
        name
        for name, item in observations.items()
        if item.labels is None and not (n_with_outcomes > 1 and _has_distinct_outcomes(item))
    ]
    if not names:
        return ()
    message = (
        f"The units of {format_model_names(names)} have no labels, so they are paired by position. "
        "Check that every model has the same observations in the same order."
    )
    return (Diagnostic("paired_by_position", message),)


def _has_distinct_outcomes(observed: Observed) -> bool:
    """Return whether most units differ in an outcome, so that another order would be detected."""
    return any(
        2 * len(pd.unique(values.ravel())) > values.size for values in observed.outcomes.values()
    )


def detect_mean_logliks(fits: Mapping[str, Fit]) -> tuple[Diagnostic, ...]:
    """Flag a reported log-likelihood that looks like a mean per row beside another's total."""
    sizes = {name: abs(fit.loglik) for name, fit in fits.items() if 0 < abs(fit.loglik) < np.inf}
    largest = max(sizes, key=sizes.__getitem__, default="")
    return tuple(
        Diagnostic(
            "total_or_mean",
            f"The log-likelihood is about n = {fits[name].n_obs:,} times smaller than that of "
            f"{largest!r}. If it is a mean per row, multiply it by n: this ranking means nothing.",
            name,
        )
        for name, size in sizes.items()
        if None in (fits[name].observed, fits[largest].observed)
        and max(fits[name].n_obs / 2, 4) < sizes[largest] / size < 2 * fits[name].n_obs
    )
