"""Batches of ARMA points, and the lag polynomials and roots that they stand for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray

AR, MA, SEASONAL_AR, SEASONAL_MA = FACTORS = range(4)
MAX_AR_COORDINATE = 6.0
"""It keeps a partial autocorrelation 1e-5 from 1, where the filter is still accurate."""


@dataclass(frozen=True, eq=False)
class ArmaPoints:
    """Points with equally many coordinates, whose layout `kernels` describes.

    Attributes:
        points: Shape (point, coordinate).
        orders: Each point's p, q, P and Q.
        period: The seasonal period.
    """

    points: FloatArray
    orders: IntArray
    period: int

    @cached_property
    def sizes(self) -> IntArray:
        """The size of each point's state."""
        return compute_state_sizes(self.orders, self.period)

    @cached_property
    def expansions(self) -> FloatArray:
        """The result of `expand_points`."""
        from whichmodel.families.time_series.arima.kernels import expand_points

        size = int(self.sizes.max())
        out, points = np.zeros((len(self.points), 3, size + 1)), np.ascontiguousarray(self.points)
        expand_points(points, self.orders, self.period, out, np.zeros((2, 2 * size + 1)))
        return out

    def get_expansion(self, index: int) -> FloatArray:
        """Return one point's expansion without its padding."""
        return self.expansions[index, :, : self.sizes[index] + 1]

    @cached_property
    def factors(self) -> IntArray:
        """The one of `FACTORS` that each coordinate belongs to."""
        ends = self.orders.cumsum(axis=1)
        return np.asarray((np.arange(self.points.shape[1])[:, None] >= ends[:, None]).sum(axis=2))

    @property
    def upper_bounds(self) -> FloatArray:
        """The lower bounds are their negatives."""
        return np.where(self.factors % 2, np.inf, MAX_AR_COORDINATE)

    def _get_padded_mask(self, factor: int) -> BoolArray:
        orders = self.orders[:, factor]
        return np.asarray(np.arange(orders.max()) < orders[:, None])

    def get_coefficients(self, factor: int) -> FloatArray:
        """Return the coefficients of one factor's lag polynomial from lag 1, padded with zeros."""
        is_present = self._get_padded_mask(factor)
        values = np.zeros(is_present.shape)
        values[is_present] = self.points[self.factors == factor]
        return values if factor % 2 else convert_partial_autocorrelations(np.tanh(values))

    def compute_inverse_roots(self, factor: int) -> NDArray[np.complex128]:
        """Return the inverse roots of one factor, padded with zeros."""
        coefficients = self.get_coefficients(factor)
        count, order = coefficients.shape
        companions = np.tile(np.eye(order, k=-1), (count, 1, 1))
        companions[:, :1] = -coefficients[:, None]
        return np.linalg.eigvals(companions).astype(complex)

    def make_invertible(self, max_modulus: float = 1.0) -> ArmaPoints:
        """Reflect the MA roots that are not invertible, which leaves the likelihood unchanged.

        Inverse roots beyond `max_modulus` are then shrunk to it.
        """
        points = self.points.copy()
        for factor in (MA, SEASONAL_MA):
            if not self.orders[:, factor].any():
                continue
            roots = self.compute_inverse_roots(factor)
            moduli = np.maximum(np.abs(roots), 1e-100)
            roots *= np.minimum(np.minimum(moduli, 1 / moduli), max_modulus) / moduli
            polynomials = np.eye(1, roots.shape[1] + 1, dtype=complex).repeat(len(roots), axis=0)
            for root in roots.T:
                polynomials[:, 1:] -= root[:, None] * polynomials[:, :-1]
            points[self.factors == factor] = polynomials[:, 1:].real[self._get_padded_mask(factor)]
        return ArmaPoints(points, self.orders, self.period)


def compute_state_sizes(orders: IntArray, period: int) -> IntArray:
    degrees = orders[:, :2] + period * orders[:, 2:]
    return np.asarray(np.maximum(degrees[:, 0], degrees[:, 1] + 1))


def convert_partial_autocorrelations(partials: FloatArray) -> FloatArray:
    """Return the lag polynomials, from lag 1, of `partials`; both have shape (point, lag)."""
    coefficients = -partials
    for lag in range(1, partials.shape[1]):
        coefficients[:, :lag] += coefficients[:, lag, None] * coefficients[:, lag - 1 :: -1]
    return coefficients


def draw_points(orders: IntArray, rng: np.random.Generator) -> FloatArray:
    """Draw a stationary and invertible point for each row of `orders`, whose sums are equal."""
    partials = rng.uniform(-0.95, 0.95, (len(orders), orders[0].sum()))
    drawn = ArmaPoints(np.arctanh(partials), orders, 1)
    points = drawn.points.copy()
    for factor in (MA, SEASONAL_MA):
        is_present = np.arange(orders[:, factor].max()) < orders[:, factor, None]
        padded = np.zeros(is_present.shape)
        padded[is_present] = partials[drawn.factors == factor]
        points[drawn.factors == factor] = convert_partial_autocorrelations(padded)[is_present]
    return points
