"""The compiled exact likelihood of ARMA processes, for many parameter points at once.

A point holds the AR, MA, seasonal AR and seasonal MA coordinates in that order. The AR coordinates
are the inverse hyperbolic tangents of partial autocorrelations, so every point is stationary. The
MA coordinates are the coefficients: the exact likelihood does not need them to be invertible.

The state is Harvey's, whose first element is the series, and the innovation variance is 1.
"""

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.numerics.compilation import compile_view_kernel

LANES = 32
"""The number of points that are filtered together, as the elements of vector instructions."""
_CHECK_INTERVAL = 16
_NEGLIGIBLE = 1e-11


@compile_view_kernel
def expand_points(
    points: FloatArray, orders: IntArray, period: int, out: FloatArray, scratch: FloatArray
) -> None:
    """Write three rows for each point to the zeroed `out`, shape (point, 3, state size + 1).

    They are the AR polynomial, the MA polynomial, and the stationary covariance of each element of
    the state with the first. `orders` has each point's p, q, P and Q. `scratch` has two rows of
    twice the state size plus 1.
    """
    table, gamma = scratch[0], scratch[1]
    for index in range(len(points)):
        ar, ma, covariances, first, p, q = out[index, 0], out[index, 1], out[index, 2], 0, 0, 0
        for factor in range(4):
            order, is_ma, spacing = orders[index, factor], factor % 2, period if factor > 1 else 1
            for j in range(order):
                value = points[index, first + j]
                if not is_ma:  # The Levinson-Durbin recursion.
                    value = 2.0 / (np.exp(2.0 * value) + 1.0) - 1.0
                    for i in range((j + 1) // 2):
                        left, right = table[i], table[j - 1 - i]
                        table[i], table[j - 1 - i] = left + value * right, right + value * left
                table[j] = value
            polynomial, degree = (ma, q) if is_ma else (ar, p)
            polynomial[0], first = 1.0, first + order
            for lag in range(degree, -1, -1):
                for j in range(order):
                    polynomial[lag + spacing * (j + 1)] += polynomial[lag] * table[j]
            p, q = (p, q + spacing * order) if is_ma else (p + spacing * order, q)
        # For the autocovariances of the AR part, the Levinson recursion runs down to the partial
        # autocorrelations, up again, and on with the whole polynomial.
        size, variance = max(p, q + 1), 1.0
        for lag in range(p + 1):
            table[lag] = ar[lag]
        for sweep in range(p + size + q):
            order = p - sweep if sweep < p else sweep - p + 1
            reflection, scale, total = table[order] if order <= p else 0.0, 1.0, 0.0
            if sweep < p:
                reflection, scale = -reflection, 1.0 / (1.0 - reflection * reflection)
            gamma[0] = variance = variance * scale
            for i in range(1, order // 2 + 1 if reflection else 0):
                left, right = scale * table[i], scale * table[order - i]
                table[i], table[order - i] = left + reflection * right, right + reflection * left
            for i in range(min(order, p) if sweep >= p else 0, 0, -1):
                total -= table[i] * gamma[order - i]
            gamma[order] = total
        for lag in range(-q, q + 1):
            moment = 0.0
            for i in range(q + 1 - abs(lag)):
                moment += ma[i] * ma[i + abs(lag)]
            for i in range(size if moment else 0):
                covariances[i] += moment * gamma[abs(i + lag)]
        for lag in range(size - 1, 0, -1):
            total = 0.0
            for i in range(min(lag, p) + 1):
                total += ar[i] * covariances[lag - i]
            covariances[lag] = total


@compile_view_kernel
def filter_columns(
    expansions: FloatArray,
    sizes: IntArray,
    columns: FloatArray,
    work: FloatArray,
    sums: FloatArray,
    errors: FloatArray,
    results: FloatArray,
) -> None:
    """Whiten series without gaps by the Chandrasekhar recursions (Morf, Sidhu and Kailath 1974).

    These update the gains without the covariance of the state, so a step costs O(state size).

    Args:
        expansions: From `expand_points`.
        sizes: Each point's state size.
        columns: The series, shape (step, column).
        work: Shape (3 + column, row, `LANES`), with a power of 2 above every state size as rows.
        sums: Shape (len(results[0]), `LANES`).
        errors: Receives each column's innovation and then their variance, for the last `LANES`
            points; shape (step or 1, column + 1, `LANES`).
        results: Receives a row per point: the last variance, the product of all variances as a
            factor and a logarithm, one scratch value, and the lower triangle of the products of
            the whitened columns.
    """
    count, mask = columns.shape[1], work.shape[1] - 1
    ar, gains, increments = work[0], work[1], work[2]
    variances, factors, logarithms, weights = sums[0], sums[1], sums[2], sums[3]
    for first in range(0, len(sizes), LANES):
        used, size = min(LANES, len(sizes) - first), 1
        lanes = (used + 3) & ~3
        for i in range((3 + count) * (mask + 1) * LANES):
            work.flat[i] = 0.0
        for lane in range(used):
            expansion, size = expansions[first + lane], max(size, sizes[first + lane])
            for i in range(len(sums)):
                sums[i, lane] = 0.0
            variances[lane], factors[lane] = expansion[2, 0], 1.0
            for i in range(sizes[first + lane]):
                ar[i, lane], gains[i, lane] = expansion[0, i + 1], expansion[2, i + 1]
                increments[i, lane] = gains[i, lane] - ar[i, lane] * variances[lane]
        changing_size = size
        # To shift a vector by one element, its start moves around a circular buffer.
        for step in range(len(columns)):
            record, start, pair = errors[step if len(errors) > 1 else 0], step & mask, 4
            for column in range(count):
                state, value = work[3 + column], columns[step, column]
                for lane in range(lanes):
                    error, state[start, lane] = value - state[start, lane], 0.0
                    record[column, lane], weights[lane] = error, error / variances[lane]
                for other in range(column + 1):
                    for lane in range(lanes):
                        sums[pair, lane] += weights[lane] * record[other, lane]
                    pair += 1
                for i in range(size):
                    row, term = state[(step + i + 1) & mask], ar[i]
                    for lane in range(lanes):
                        row[lane] += gains[i, lane] * weights[lane] - term[lane] * value
            for lane in range(lanes):
                variance, increment = variances[lane], increments[start, lane]
                weights[lane], increments[start, lane] = increment / variance, 0.0
                record[count, lane], factors[lane] = variance, factors[lane] * variance
                variances[lane] = variance - weights[lane] * increment
            for i in range(changing_size):
                row = increments[(step + i + 1) & mask]
                for lane in range(lanes):
                    gain, increment, ratio = gains[i, lane], row[lane], weights[lane]
                    gains[i, lane], row[lane] = gain - ratio * increment, increment - ratio * gain
            if step % _CHECK_INTERVAL == 0:  # Prevents overflow and underflow.
                checked_size, changing_size = changing_size, 0
                for lane in range(used):
                    if factors[lane] > 1e50:
                        logarithms[lane] += np.log(factors[lane])
                        factors[lane] = 1.0
                    for i in range(step + 1, step + 1 + checked_size):
                        if abs(increments[i & mask, lane]) > _NEGLIGIBLE:
                            changing_size = size
                            break
                        increments[i & mask, lane] = 0.0
        for lane in range(used):
            for i in range(len(sums)):
                results[first + lane, i] = sums[i, lane]
