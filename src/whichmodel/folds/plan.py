"""Construction of the `FoldPlan` from the `folds` argument and the declared dependence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import ceil, sqrt
from numbers import Integral
from typing import Literal

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.base.text_formatting import format_count
from whichmodel.core.dependence import Dependence, Timeline
from whichmodel.core.frequencies import CaseBlocks, Frequencies, count_cases, list_case_rows
from whichmodel.core.grouping import GroupStructure
from whichmodel.core.splits import FoldPlan, Split
from whichmodel.folds.case_folds import build_block_splits
from whichmodel.folds.external_splitters import (
    collect_external_splits,
    get_source_name,
    has_group_leakage,
    has_reversed_time_order,
    purge_splits,
)
from whichmodel.folds.grouped import GroupKFold
from whichmodel.folds.kfold import KFold
from whichmodel.folds.splitter import SplitSource, format_repeats, validate_fold_count
from whichmodel.folds.temporal import PurgedKFold, TemporalSplitter, has_training_rows

type FoldsArgument = int | Literal["loo"] | SplitSource
"""A fold count, "loo", a scikit-learn-style splitter, or (train, test) pairs of row indices."""

_SHARED_GROUPS = Diagnostic(
    "shared_folds",
    "The requested folds train on the groups that they test, so the scores are for other times "
    "in the same groups.",
)
_SHARED_TIMES = Diagnostic(
    "shared_folds",
    "The requested folds train on the times that they test, so the scores are for other groups "
    "at the same times.",
)


@dataclass(frozen=True, eq=False)
class FoldPlanner:
    """Builds the folds that all the models of a comparison share.

    Attributes:
        n_rows: The number of units to split.
        seed: The seed for splitters that have none of their own.
        classes: The outcome class of each row, by which random folds are stratified, or None.
        category_codes: One array of per-row codes for each categorical term. Random folds spread
            each category over two or more folds where they can.
        dependence: The declared groups and times, which the folds must respect.
        frequencies: The number of cases in each row. Folds divide the cases of independent rows.
    """

    n_rows: int
    seed: int
    classes: IntArray | None
    category_codes: Sequence[IntArray]
    dependence: Dependence
    frequencies: Frequencies = None

    def build_plan(self, folds: FoldsArgument, repeats: int) -> FoldPlan:
        """Return the plan for `folds`. `repeats` must be 1 unless `folds` is an integer.

        Raises:
            InputError: If the arguments are invalid, or the splits ignore the declared dependence.
            UnavailableError: If the groups or times allow no split with training rows.
        """
        if (structure := self.dependence.structure) is not None:
            return self._plan_from_structure(folds, repeats, structure)
        if isinstance(folds, int | Integral):
            validate_fold_count(folds)
            return self._plan_from_count(int(folds), repeats)
        if repeats != 1:
            raise InputError(
                f"repeats={repeats!r} requires `folds` to be a number of folds.",
                hint="A splitter sets its own repeats.",
            )
        if isinstance(folds, str) and folds == "loo":
            return self._plan_from_count(count_cases(self.n_rows, self.frequencies), repeats)
        return self._plan_from_splitter(folds)

    def _plan_from_structure(
        self, folds: FoldsArgument, repeats: int, structure: GroupStructure
    ) -> FoldPlan:
        """Hold out rows, the groups of one factor, or those of two crossed factors at once."""
        timeline, held_out = self.dependence.timeline, structure.held_out_factors
        if not held_out:  # A group that is spread over the folds is known in each of them.
            codes = [*self.category_codes, *(factor.codes for factor in structure.factors)]
            planner = replace(self, category_codes=codes, dependence=Dependence(timeline=timeline))
            return planner.build_plan(folds, repeats)
        first, *others = (
            replace(self, dependence=Dependence(factor.codes, timeline)) for factor in held_out
        )
        if not others or timeline is not None or not isinstance(folds, int | Integral):
            return first.build_plan(folds, repeats)
        validate_fold_count(folds)
        # The crossed folds then cost about as much as `folds` of one factor would.
        counts = [min(ceil(sqrt(folds)), factor.group_count) for factor in held_out]
        first_splits, second_splits = (
            planner._run_splitter(GroupKFold(count, repeats, self.seed + index))[1]
            for index, (planner, count) in enumerate(zip((first, *others), counts, strict=True))
        )
        splits = [
            split
            for pair in zip(
                batched(first_splits, counts[0], strict=True),
                batched(second_splits, counts[1], strict=True),
                strict=True,
            )
            for split in _cross_splits(*pair, held_out[1].codes)
            if has_training_rows(split)
        ]
        if not splits:
            raise UnavailableError("holding out groups of both factors leaves no training rows.")
        description = (
            f"{counts[0]} folds of {held_out[0].name} crossed with {counts[1]} of "
            f"{held_out[1].name}{format_repeats(repeats)}"
        )
        return FoldPlan(self.n_rows, description, splits)

    def _plan_from_count(self, n_folds: int, repeats: int) -> FoldPlan:
        if (timeline := self.dependence.timeline) is not None:
            if repeats != 1:
                raise InputError(
                    f"repeats={repeats!r} cannot be used with `time`: folds in time order are the "
                    "same in every repeat.",
                    hint="For more splits, use wm.CombinatorialPurgedKFold.",
                )
            return self._plan_by_time(n_folds, timeline)
        if (groups := self.dependence.groups) is not None:
            return self._plan_by_group(n_folds, repeats, groups)
        if n_folds >= count_cases(self.n_rows, self.frequencies):
            description, splits = "each row left out in turn", None
            if self.frequencies is not None:  # All the cases of a row have the same forecast.
                rows = np.arange(self.n_rows)[:, None]
                splits = [
                    Split.without_one_case(row, self.n_rows, self.frequencies) for row in rows
                ]
            return FoldPlan(self.n_rows, description, splits, check_repeats(repeats, description))
        return self._plan_from_splitter(KFold(n_folds, repeats=repeats))

    def _plan_by_group(self, n_folds: int, repeats: int, groups: IntArray) -> FoldPlan:
        n_groups = int(groups.max()) + 1
        if n_groups < 2:
            raise UnavailableError("all the rows are in one group, and so none can be held out.")
        if n_folds < n_groups:
            return FoldPlan(self.n_rows, *self._run_splitter(GroupKFold(n_folds, repeats)))
        splits = GroupKFold(n_groups).build_splits(groups, self.seed)
        description = f"each of {n_groups:,} groups left out in turn"
        return FoldPlan(self.n_rows, description, splits, check_repeats(repeats, description))

    def _plan_by_time(self, n_folds: int, timeline: Timeline) -> FoldPlan:
        if timeline.n_steps < 2:
            raise UnavailableError("all the rows have one time, and so none can be held out.")
        description, splits = self._run_splitter(PurgedKFold(min(n_folds, timeline.n_steps)))
        if (groups := self.dependence.groups) is not None:
            group_plan = self._plan_by_group(n_folds, 1, groups)
            description += f", crossed with {group_plan.description}"
            splits = _cross_splits(splits, group_plan.splits, groups)
        return self._build_purged_plan(description, splits)

    def _plan_from_splitter(self, source: SplitSource) -> FoldPlan:
        """Return the plan of a splitter, whose splits must respect the declared groups or times.

        If both were declared and the splits respect only one, the plan has a diagnostic.
        """
        groups, timeline = self.dependence.groups, self.dependence.timeline
        if (
            self.frequencies is not None
            and not self.dependence.is_declared
            and hasattr(source, "split")
        ):
            return self._plan_by_case(source, self.frequencies)
        description, splits = self._run_splitter(source)
        if not self.dependence.is_declared:
            return FoldPlan(self.n_rows, description, splits)
        respects_groups = groups is not None and not has_group_leakage(splits, groups)
        if timeline is not None:
            diagnostics = () if respects_groups or groups is None else (_SHARED_GROUPS,)
            if isinstance(source, TemporalSplitter):
                return self._build_purged_plan(description, splits, diagnostics)
            if has_reversed_time_order(splits, timeline):
                raise InputError(
                    f"Every split from {get_source_name(source)} trains on later rows than it "
                    "tests.",
                    hint="Sort the rows oldest first, or use wm.WalkForward, which sorts them.",
                )
            if purged_splits := purge_splits(splits, timeline):
                return self._build_purged_plan(f"{description}, purged", purged_splits, diagnostics)
        if not respects_groups:
            raise InputError(
                f"The rows are {self.dependence}, and {get_source_name(source)} scatters related "
                "rows over training and test, which would make the scores of flexible models "
                "optimistic.",
                hint="Give a number of folds, and they will follow `groups` and `time`. To predict "
                'new rows of known groups, give hold_out="rows".',
            )
        diagnostics = () if timeline is None else (_SHARED_TIMES,)
        return FoldPlan(self.n_rows, description, splits, diagnostics)

    def _plan_by_case(self, splitter: SplitSource, frequencies: IntArray) -> FoldPlan:
        if isinstance(splitter, KFold):
            blocks, splits = build_block_splits(
                splitter, frequencies, self.seed, self.classes, self.category_codes
            )
            return FoldPlan.from_blocks(self._describe_k_fold(splitter), blocks, splits)
        # Another library's splitter returns an index for every case.
        rows = list_case_rows(frequencies, f"the splits of {get_source_name(splitter)}")
        classes = None if self.classes is None else self.classes[rows]
        planner = replace(
            self, n_rows=len(rows), classes=classes, category_codes=(), frequencies=None
        )
        description, splits = planner._run_splitter(splitter)
        return FoldPlan.from_blocks(description, CaseBlocks(rows, np.ones_like(rows)), splits)

    def _describe_k_fold(self, splitter: KFold) -> str:
        return (
            f"{splitter}{', stratified' if self.classes is not None and splitter.shuffle else ''}"
        )

    def _run_splitter(self, source: SplitSource) -> tuple[str, list[Split]]:
        """Return the description and the splits of `source`."""
        groups = self.dependence.groups
        if isinstance(source, KFold):
            splits = source.build_splits(self.n_rows, self.seed, self.classes, self.category_codes)
            return self._describe_k_fold(source), splits
        if isinstance(source, GroupKFold):
            splits = source.build_splits(
                groups, self.seed, self.classes, self.category_codes, self.frequencies
            )
            return str(source), splits
        if isinstance(source, TemporalSplitter):
            assert self.dependence.timeline is not None
            return str(source), source.build_splits(self.dependence.timeline)
        splits = collect_external_splits(source, self.n_rows, self.classes, groups)
        return f"{format_count(len(splits), 'split')} from {get_source_name(source)}", splits

    def _build_purged_plan(
        self, description: str, splits: list[Split], diagnostics: tuple[Diagnostic, ...] = ()
    ) -> FoldPlan:
        """Return a plan without the splits whose training rows were all purged."""
        trainable_splits = [split for split in splits if has_training_rows(split)]
        if not trainable_splits:
            raise UnavailableError(
                "purging leaves no training rows: the horizon and the embargo are too long for "
                "these data."
            )
        if n_skipped := len(splits) - len(trainable_splits):
            message = (
                f"Purging leaves no training rows in {n_skipped:,} of {len(splits):,} splits, so "
                "cross-validation skips those for every model."
            )
            diagnostics += (Diagnostic("unscored_rows", message),)
        return FoldPlan(self.n_rows, description, trainable_splits, diagnostics)


def check_repeats(repeats: int, description: str) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if `repeats` was set for a plan that has nothing to shuffle."""
    if repeats == 1:
        return ()
    message = (
        f"repeats={repeats:,} has no effect: every repeat would have the same folds "
        f"({description})."
    )
    return (Diagnostic("repeats_ignored", message),)


def _cross_splits(
    time_splits: Sequence[Split], group_splits: Sequence[Split], groups: IntArray
) -> list[Split]:
    """Test each group fold within each time block, and train on other groups at other times."""
    splits = []
    for time_split in time_splits:
        for group_split in group_splits:
            test = np.intersect1d(time_split.test, group_split.test, assume_unique=True)
            if len(test):
                is_withheld = np.isin(groups, groups[test])
                is_withheld[time_split.withheld] = True
                splits.append(replace(time_split, test=test, withheld=np.flatnonzero(is_withheld)))
    return splits
