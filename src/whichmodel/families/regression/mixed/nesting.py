"""Whether one model's random effects include another's, judged from the fitted rows."""

from collections.abc import Sequence

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.mixed.random_design import RandomBlock

_SPAN_TOLERANCE = 1e-6


def contains_random_effects(larger: Sequence[RandomBlock], smaller: Sequence[RandomBlock]) -> bool:
    """Return whether each set of correlated effects in `smaller` lies within one in `larger`."""
    return all(
        any(
            _spans_columns(outer_basis, basis)
            for outer in larger
            if outer.factor.has_same_groups(block.factor)
            for outer_basis in outer.term_bases
        )
        or _is_sum_of_cell_effects(block, basis, larger)
        for block in smaller
        for basis in block.term_bases
    )


def _is_sum_of_cell_effects(
    block: RandomBlock, basis: FloatArray, larger: Sequence[RandomBlock]
) -> bool:
    """Recognise (1 | g:f) within (0 + f | g), whose covariance can be a multiple of the identity.

    Each group of `block` must be one value of a term of a coarser factor, within one of its groups.
    """
    if len(basis) > 1 or np.ptp(basis) > _SPAN_TOLERANCE * np.abs(basis).max():
        return False
    for outer in larger:
        if not block.factor.is_nested_in(outer.factor):
            continue
        for outer_basis in outer.term_bases:
            patterns = np.unique(np.round(outer_basis, 9) + 0.0, axis=1, return_inverse=True)[1]
            cells = np.unique([outer.factor.codes, patterns, block.factor.codes], axis=1)
            is_same_partition = cells.shape[1] == block.factor.group_count
            is_same_partition &= cells.shape[1] == np.unique(cells[:2], axis=1).shape[1]
            if is_same_partition and patterns.max() + 1 == len(outer_basis):
                return True
    return False


def _spans_columns(q: FloatArray, columns: FloatArray) -> bool:
    residuals = columns - columns @ q.T @ q
    return bool(np.linalg.norm(residuals) <= _SPAN_TOLERANCE * np.linalg.norm(columns))
