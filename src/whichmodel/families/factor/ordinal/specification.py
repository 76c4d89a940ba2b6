"""Convert the layout of a normal model to the identified structure of an ordinal one.

A latent response has no location or scale of its own, so its intercept is 0 and its residual
variance that of the link. With groups the identification is that of Wu and Estabrook (2016): any
equality in the measurement model makes the thresholds equal too, and these then identify the
intercepts and residual variances of the later groups. The levels of invariance are thus nested.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.families.factor.ordinal.links import LINKS
from whichmodel.families.factor.ordinal.structure import OrdinalStructure
from whichmodel.families.factor.specification.layout import COVARIANCE, INTERCEPT, Layout

_THRESHOLD_PATTERN = re.compile(r"\s*`?(?P<item>[^|]+?)`?\s*\|\s*t(?P<number>[1-9]\d?)\s*")
_RANK_TOLERANCE = 1e-7


def list_unsupported_features(layout: Layout, link: str) -> Iterator[str]:
    """Yield each part of `layout` that an ordinal model cannot express, as a noun phrase."""
    p, is_first = layout.p, layout.is_present & (layout.group == 0)
    is_item_row, is_item_col = layout.row < p, layout.col < p
    is_covariance = layout.is_present & (layout.kind == COVARIANCE) & ~layout.is_variance
    is_path = layout.is_present & (layout.kind < INTERCEPT)
    is_intercept = layout.kind == INTERCEPT
    use_counts = np.bincount(layout.parameter[is_first] + 1, minlength=layout.n_free + 1)
    is_constrained = (layout.parameter < 0) | (use_counts[layout.parameter + 1] > 1)
    is_item_variance = layout.is_variance & is_item_row
    features = {
        "an observed predictor": is_path & is_item_col,
        "a covariance of an item with a factor": is_covariance & (is_item_row != is_item_col),
        "a residual covariance under the logit link": is_covariance & is_item_row
        if link == "logit"
        else np.zeros_like(is_path),
        "an item without a residual": is_item_variance & ~layout.is_present,
        "a fixed or equal residual variance": is_item_variance & is_first & is_constrained,
        "a mean structure": is_intercept
        & np.where(is_item_row, is_constrained & (layout.group == 0), is_first),
    }
    for feature, cells in features.items():
        if cells.any():
            yield f"{feature} ({layout.format_cell(cells.argmax())})"


@lru_cache(maxsize=64)
def build_ordinal_structure(
    layout: Layout,
    link: str,
    category_counts: tuple[int, ...],
    equal_thresholds: bool,
    exemptions: tuple[str, ...],
) -> OrdinalStructure:
    """Identify `layout` for items with `category_counts` categories.

    The groups share their thresholds if `equal_thresholds` is true or they share a parameter of an
    item, except for the `exemptions`, such as "x3 | t2".
    """
    items = np.repeat(np.arange(layout.p), np.array(category_counts) - 1)
    is_shared = np.full(len(items), equal_thresholds or _has_shared_item_parameters(layout))
    is_shared[_find_thresholds(exemptions, layout.observed, category_counts)] = False
    keys = np.arange(len(items)) + len(items) * np.outer(np.arange(layout.n_groups), ~is_shared)
    numbers = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)

    is_response = (layout.row < layout.p) & (layout.is_variance | (layout.kind == INTERCEPT))
    is_reference = is_response & (layout.group == 0) if is_shared.any() else is_response
    variance = LINKS[link].std ** 2
    fixed_layout = _fix_parameters(layout, is_reference, variance)
    structure = OrdinalStructure(fixed_layout, LINKS[link], items, numbers)
    if not is_shared.any():
        return structure
    is_redundant = _find_redundant_cells(structure, is_response)
    return structure.with_layout(_fix_parameters(fixed_layout, is_redundant, variance))


def _has_shared_item_parameters(layout: Layout) -> bool:
    is_free_item_cell = (layout.row < layout.p) & (layout.parameter >= 0)
    parameters, groups = layout.parameter[is_free_item_cell], layout.group[is_free_item_cell]
    return bool((layout.group[layout.first_cells][parameters] != groups).any())


def _find_thresholds(
    texts: Collection[str], names: tuple[str, ...], category_counts: tuple[int, ...]
) -> list[int]:
    """Return the index, among a group's thresholds, of each one that `texts` name."""
    indices = []
    for text in texts:
        match = _THRESHOLD_PATTERN.fullmatch(text)
        item = names.index(match["item"]) if match and match["item"] in names else None
        if match is None or item is None or int(match["number"]) >= category_counts[item]:
            raise InputError(
                f"group_partial names {text}, which the model does not have.",
                hint='Name one threshold in each entry, as in "x3 | t2".',
            )
        indices.append(sum(category_counts[:item]) - item + int(match["number"]) - 1)
    return indices


def _fix_parameters(layout: Layout, cells: BoolArray, variance: float) -> Layout:
    """Fix the parameters of `cells`: a variance at `variance`, and an intercept at 0."""
    is_fixed = (layout.parameter >= 0) & np.isin(layout.parameter, layout.parameter[cells])
    parameter = np.where(is_fixed, -1, layout.parameter)
    renumbered = np.unique(np.append(parameter, -1), return_inverse=True)[1][:-1] - 1
    value = np.where(is_fixed, layout.is_variance * variance, layout.value)
    return replace(layout, parameter=renumbered, value=value)


def _find_redundant_cells(structure: OrdinalStructure, is_optional: BoolArray) -> BoolArray:
    """Mark the free cells of `is_optional` that add nothing to the rank of the other parameters.

    Intercepts are tried before variances: the one threshold of a binary item may identify only one.
    """
    layout, jacobian = structure.layout, np.concatenate(structure.compute_generic_jacobian())
    jacobian /= np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    cells = layout.first_cells[is_optional[layout.first_cells]][::-1]
    cells = cells[np.argsort(layout.is_variance[cells], kind="stable")]
    vectors, values, _ = np.linalg.svd(
        np.delete(jacobian, layout.parameter[cells], axis=1), full_matrices=False
    )
    basis = vectors[:, values > _RANK_TOLERANCE]
    columns: FloatArray = jacobian[:, layout.parameter[cells]]
    residuals = columns - basis @ (basis.T @ columns)
    is_redundant = np.zeros_like(is_optional)
    for index, cell in enumerate(cells):
        if (norm := np.linalg.norm(residuals[:, index])) < _RANK_TOLERANCE:
            is_redundant[cell] = True
        else:
            direction = residuals[:, index] / norm
            residuals -= np.outer(direction, direction @ residuals)
    return is_redundant
