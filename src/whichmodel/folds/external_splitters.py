"""Validation and purging of splits that were made without the declared groups and times."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.warning_capture import ignore_warnings
from whichmodel.core.dependence import Timeline
from whichmodel.core.splits import Split
from whichmodel.folds.splitter import IndexPair, SplitSource
from whichmodel.folds.temporal import build_purged_split

# If purging removes a larger fraction of the training rows, the test rows are scattered in time.
_MAX_PURGED_FRACTION = 0.5


def get_source_name(source: SplitSource) -> str:
    """Return the name by which messages refer to a splitter or a list of splits."""
    return type(source).__name__ if hasattr(source, "split") else "`folds`"


def collect_external_splits(
    source: SplitSource, n_rows: int, classes: IntArray | None, groups: IntArray | None
) -> list[Split]:
    """Return the validated splits of another library's splitter, or of explicit index pairs.

    A splitter receives `classes` as its `y`, and `groups` unless that is None.
    """
    name, group_arguments = get_source_name(source), () if groups is None else (groups,)
    try:
        if hasattr(source, "split") and not isinstance(source, str):
            with ignore_warnings(UserWarning, message="The groups parameter is ignored"):
                index_pairs = list(source.split(np.empty((n_rows, 1)), classes, *group_arguments))
        elif isinstance(source, Iterable) and not isinstance(source, str):
            index_pairs = list(source)
        else:
            raise InputError(f'folds must be a number, "loo" or a splitter, not {source!r}.')
        splits = [_convert_to_split(index_pair, n_rows) for index_pair in index_pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"{name} could not split the rows: {error}") from error
    if not splits:
        hint = "A generator can be used only once. Pass list(...) of it, or the splitter itself."
        raise InputError(f"{name} gave no splits.", hint if isinstance(source, Iterator) else None)
    return splits


def _convert_to_split(index_pair: IndexPair, n_rows: int) -> Split:
    train, test = index_pair
    if isinstance(test, list) and test:
        test = np.hstack(test)
    row_indices = np.arange(n_rows)
    train_rows, test_rows = row_indices[train], row_indices[test]
    train_counts = np.bincount(train_rows, minlength=n_rows)
    if not (len(train_rows) and len(test_rows)) or train_counts[test_rows].any():
        raise InputError(
            "Each split in `folds` needs training rows and test rows, with none in both."
        )
    if train_counts.max() > 1:
        raise InputError(
            "A split in `folds` lists a training row twice. Resampling with replacement is not "
            "supported."
        )
    return Split.from_train_test(train_rows, test_rows, n_rows)


def has_group_leakage(splits: Sequence[Split], groups: IntArray) -> bool:
    """Return whether any split has a group in both its training rows and its test rows."""
    sizes = np.bincount(groups)
    return any(
        (sizes - np.bincount(groups[split.withheld], minlength=len(sizes)))[
            groups[split.test]
        ].any()
        for split in splits
    )


def has_reversed_time_order(splits: Sequence[Split], timeline: Timeline) -> bool:
    """Return whether every split trains only on rows at or after its last test time.

    A splitter that walks forward through the rows does this if they are sorted newest first.
    """
    steps = ((timeline.starts[split.train], timeline.starts[split.test].max()) for split in splits)
    return all(
        training_steps.min() >= last_test_step < training_steps.max()
        for training_steps, last_test_step in steps
    )


def purge_splits(splits: Sequence[Split], timeline: Timeline) -> list[Split] | None:
    """Apply purging and the embargo to `splits`, and keep their test rows.

    Return None if that removes more than `_MAX_PURGED_FRACTION` of all the training rows.
    """
    purged_splits = []
    for split in splits:
        training_mask = np.ones(split.n_rows, dtype=bool)
        training_mask[split.withheld] = False
        test_rows = split.test[np.argsort(timeline.starts[split.test])]
        block_starts = np.flatnonzero(np.diff(timeline.starts[test_rows]) > 1) + 1
        test_blocks = np.split(test_rows, block_starts)
        purged_splits.append(build_purged_split(timeline, test_blocks, training_mask))
    min_training_rows = (1 - _MAX_PURGED_FRACTION) * _count_training_rows(splits)
    return purged_splits if _count_training_rows(purged_splits) >= min_training_rows else None


def _count_training_rows(splits: Sequence[Split]) -> int:
    return sum(split.n_rows - len(split.withheld) for split in splits)
