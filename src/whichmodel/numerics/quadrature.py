"""Gauss-Hermite rules for expectations under the standard normal distribution."""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from whichmodel.base.arrays import FloatArray


@cache
def build_gauss_hermite_rule(node_count: int, dimension: int = 1) -> tuple[FloatArray, FloatArray]:
    """Return the product rule with `node_count` nodes on each of `dimension` axes.

    The rule is exact for polynomials of degree below 2 * `node_count` in each variable.

    Returns:
        The nodes, shape (node_count ** dimension, dimension), and the logarithms of their
        weights, which sum to 1. Both arrays are cached, and therefore read-only.
    """
    axis_nodes, axis_weights = hermegauss(node_count)
    indices = np.indices((node_count,) * dimension).reshape(dimension, node_count**dimension).T
    nodes = axis_nodes[indices]
    log_weights = np.log(axis_weights / axis_weights.sum())[indices].sum(axis=1)
    nodes.flags.writeable = log_weights.flags.writeable = False
    return nodes, log_weights
