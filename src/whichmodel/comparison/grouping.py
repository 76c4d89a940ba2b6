"""Derive the units, folds and clustering of a comparison from its models' random effects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.capabilities.common import Refittable
from whichmodel.core.capabilities.random_effects import HasFixedDesign, get_grouping_factors
from whichmodel.core.dependence import Dependence
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.grouping import GroupingFactor, GroupStructure, is_constant_within
from whichmodel.core.model import Fit
from whichmodel.criteria.inputs import AlignedFits
from whichmodel.numerics.covariance import MIN_GROUPS

type HoldOut = Literal["groups", "rows"]

HOLD_OUT_CHOICES = ("groups", "rows")


def resolve_grouping(aligned: AlignedFits, hold_out: HoldOut | None) -> AlignedFits:
    """Return `aligned` with the dependence and units that its random effects and `hold_out` imply.

    Raises:
        InputError: `hold_out` is "groups", and there are none.
    """
    dependence = _add_group_structure(aligned.dependence, aligned.fits, hold_out)
    if dependence is aligned.dependence:
        return aligned
    units = replace(aligned.units, clusters=_select_cluster_units(dependence))
    return replace(aligned, dependence=dependence, units=units)


def _add_group_structure(
    declared: Dependence, fits: Mapping[str, Fit], hold_out: HoldOut | None
) -> Dependence:
    factors = _merge_factors(fits)
    if not factors and (declared.groups is None or hold_out != "rows"):
        if hold_out == "groups" and declared.groups is None:
            raise InputError(
                'hold_out="groups" needs groups to hold out.',
                hint="Give `groups`, or a model with a random effect such as (1 | site).",
            )
        return declared
    declared_factor = _match_declared_groups(declared, factors)
    # An error cannot cluster on very few groups, so such a factor is treated as fixed.
    candidates = [factor for factor in factors if factor.group_count >= MIN_GROUPS]
    if declared_factor is not None:
        candidates.append(declared_factor)
    elif hold_out == "groups" and not candidates:
        candidates = factors
    clusterings = _select_outermost_factors(candidates)
    held_out = clusterings[:2] if declared_factor is None else (declared_factor,)
    reason = None
    if hold_out is None and declared_factor is None:
        reason = _find_row_hold_out_reason(fits, factors, held_out)
    structure = GroupStructure(
        tuple(factors),
        clusterings,
        () if reason or hold_out == "rows" else held_out,
        is_modelled=bool(factors) and all(factor in factors for factor in clusterings),
        is_declared=declared_factor is not None,
        row_hold_out_reason=reason,
        has_parameter_levels=all(isinstance(fit, HasFixedDesign) for fit in fits.values()),
    )
    if (primary := declared_factor or next(iter(clusterings), None)) is None:
        return replace(declared, structure=structure)
    return Dependence(primary.codes, declared.timeline, tuple(primary.labels), structure)


def _select_cluster_units(dependence: Dependence) -> GroupingFactor | None:
    """Return the factor whose groups are independent and scored whole, if there is one."""
    structure = dependence.structure
    if structure is None or dependence.timeline is not None or len(structure.clusterings) != 1:
        return None
    return structure.clusterings[0] if structure.clusterings == structure.held_out_factors else None


def sum_by_cluster(
    table: pd.DataFrame, clusters: GroupingFactor, rows: IntArray | None, frequencies: Frequencies
) -> pd.DataFrame:
    """Sum `table`, which describes one case of each of `rows` (None for all), by cluster."""
    weighted = table if frequencies is None else table.mul(frequencies, axis=0)
    sums = weighted.groupby(clusters.codes if rows is None else clusters.codes[rows]).sum()
    return sums.set_axis(pd.Index(clusters.labels, name=clusters.name)[sums.index])


def _merge_factors(fits: Mapping[str, Fit]) -> list[GroupingFactor]:
    """Return one factor per partition, without those whose every group is a single observation."""
    merged: list[GroupingFactor] = []
    for _, fit in sorted(fits.items()):
        for factor in get_grouping_factors(fit):
            if factor.group_count == fit.n_obs:
                continue
            index = next((i for i, item in enumerate(merged) if item.has_same_groups(factor)), None)
            if index is None:
                merged.append(factor)
                continue
            design = merged[index].design
            if extra := [new for new in factor.design if not (design == new).all(axis=1).any()]:
                merged[index] = replace(merged[index], design=np.vstack([design, *extra]))
    return sorted(merged, key=lambda factor: (factor.group_count, factor.name))


def _match_declared_groups(
    declared: Dependence, factors: Sequence[GroupingFactor]
) -> GroupingFactor | None:
    if declared.groups is None:
        return None
    intercept = np.ones((1, len(declared.groups)))
    factor = GroupingFactor("`groups`", declared.groups, declared.group_names, intercept)
    return next((item for item in factors if item.has_same_groups(factor)), factor)


def _select_outermost_factors(factors: Iterable[GroupingFactor]) -> tuple[GroupingFactor, ...]:
    """Return the factors that are nested in no other, most groups first."""
    outermost: list[GroupingFactor] = []
    for factor in sorted(factors, key=lambda factor: factor.group_count):
        if not any(factor.is_nested_in(other) for other in outermost):
            outermost.append(factor)
    return tuple(reversed(outermost))


def _find_row_hold_out_reason(
    fits: Mapping[str, Fit], factors: Sequence[GroupingFactor], held_out: Sequence[GroupingFactor]
) -> str | None:
    """Return why new groups cannot be the target of cross-validation, or None if they can."""
    if not held_out:
        return f"{factors[-1].name} has only {factors[-1].group_count} groups"
    for name, fit in sorted(fits.items()):
        for codes in fit.category_codes.values() if isinstance(fit, Refittable) else ():
            for factor in held_out:
                if is_constant_within(factor.codes, codes):
                    return f"'{name}' has a fixed effect for each {factor.name}"
    return None
