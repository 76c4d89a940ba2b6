"""Gauss-Hermite rules, against the moments of the normal distribution."""

import numpy as np
from numpy.testing import assert_allclose

from whichmodel.numerics.quadrature import build_gauss_hermite_rule


def test_gauss_hermite_rule_integrates_polynomials_exactly():
    nodes, log_weights = build_gauss_hermite_rule(4, dimension=2)
    x, y = nodes.T

    moments = np.array([x**0, x * y, x**2 * y**4, y**6]) @ np.exp(log_weights)

    assert nodes.shape == (16, 2)
    assert_allclose(moments, [1, 0, 3, 15], atol=1e-12)


def test_gauss_hermite_rule_keeps_tail_weights_accurate():
    nodes, log_weights = build_gauss_hermite_rule(121)

    assert_allclose(np.logaddexp.reduce(log_weights + 8 * nodes[:, 0]), 32)
