"""Compiled products with a CSR matrix C. Importing this module loads numba.

SciPy's routines would form a sparse result, or every entry of a dense one.
"""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.numerics.compilation import compile_fast_kernel


@compile_fast_kernel
def accumulate_gram(
    starts: IntArray, columns: IntArray, values: FloatArray, blocks: FloatArray, gram: FloatArray
) -> None:
    """Add C'BC to `gram`, where B is the block-diagonal matrix of `blocks`."""
    size = blocks.shape[1]
    for row in range(len(starts) - 1):
        level, effect = divmod(row, size)
        for other_effect in range(size):
            other, weight = level * size + other_effect, blocks[level, effect, other_effect]
            for entry in range(starts[row], starts[row + 1]):
                target, scale = gram[columns[entry]], weight * values[entry]
                for index in range(np.uint64(starts[other]), np.uint64(starts[other + 1])):
                    target[np.uint64(columns[index])] += scale * values[index]


@compile_fast_kernel
def sample_product(
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    right: FloatArray,
    positions: IntArray,
    products: FloatArray,
) -> None:
    """Fill `products` with the entries of C `right`' at `positions`, shape (2, entry)."""
    for entry in range(len(products)):
        row, source, total = positions[0, entry], right[positions[1, entry]], 0.0
        for index in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[index] * source[np.uint64(columns[index])]
        products[entry] = total
