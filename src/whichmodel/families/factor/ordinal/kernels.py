"""The compiled loops over response patterns: fitting a proposal, and integrating under it.

The loops over points use single precision and polynomials, so that they vectorise. The relative
error of a probability is about 1e-7, far below the integration error.
"""

import math

import numpy as np
from scipy.special import erfcx

from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.numerics.compilation import compile_fast_kernel, compile_kernel_callee

_SWEEP_COUNT = 2
_RESCALING_INTERVAL = 8  # So many probabilities cannot underflow a double-precision product.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_MIN_EXPONENT, _MIN_PROBABILITY = np.float32(-50), np.float32(1e-25)
_LOG_2, _INVERSE_LOG_2 = np.float32(math.log(2)), np.float32(1 / math.log(2))
_DENSITY_AT_ZERO = np.float32(1 / math.sqrt(2 * math.pi))
_TAIL_RATE = np.float32(0.25)
_EXP_COEFFICIENTS = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))


def _fit_tail_coefficients() -> tuple[np.float32, ...]:
    """Fit P, in which the normal tail is exp(-x^2 / 2) t P(t - 1/2) for t = 1 / (1 + x / 4)."""
    t = 0.625 + 0.375 * np.cos(np.linspace(0, np.pi, 60))
    ratios = erfcx((1 / t - 1) / _TAIL_RATE / math.sqrt(2)) / 2 / t
    return tuple(np.polyfit(t - 0.5, ratios, 8, w=1 / ratios).astype(np.float32))


_TAIL_COEFFICIENTS = _fit_tail_coefficients()


@compile_kernel_callee
def _compute_exp(x: np.float32) -> np.float32:
    """Return exp(x) for x <= 80, with x clipped below at `_MIN_EXPONENT`."""
    x = max(x, _MIN_EXPONENT)
    power = np.floor(x * _INVERSE_LOG_2 + _HALF)
    remainder, value = x - power * _LOG_2, _ZERO
    for coefficient in _EXP_COEFFICIENTS:
        value = value * remainder + coefficient
    return value * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@compile_kernel_callee
def _compute_normal_tail(x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the probability beyond |x|, and the density at x."""
    exponential, t = _compute_exp(-_HALF * x * x), _ONE / (_ONE + _TAIL_RATE * abs(x))
    ratio = _ZERO
    for coefficient in _TAIL_COEFFICIENTS:
        ratio = ratio * (t - _HALF) + coefficient
    return exponential * t * ratio, exponential * _DENSITY_AT_ZERO


@compile_kernel_callee
def _compute_logistic_tail(x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the probability beyond |x|, and the density at x."""
    exponential = _compute_exp(-abs(x))
    tail = exponential / (_ONE + exponential)
    return tail, tail * (_ONE - tail)


@compile_kernel_callee
def _match_moments(
    low: float, high: float, variance: float, mixture: FloatArray
) -> tuple[float, float]:
    """Return the slope and minus the curvature of log P(low < x < high) in the mean of x.

    x is the sum of a normal variable with this `variance` and a residual from `mixture`.
    """
    sign = 1.0
    if low + high > 0:  # Lower tails can be subtracted without cancellation.
        low, high, sign = -high, -low, -1.0
    mass = first = second = 0.0
    for component in range(len(mixture)):
        weight, scale = mixture[component, 0], 1 / math.sqrt(variance + mixture[component, 1])
        lower, upper = max(low * scale, -40.0), high * scale
        lower_tail, lower_density = _compute_normal_tail(np.float32(lower))
        upper_tail, upper_density = _compute_normal_tail(np.float32(upper))
        mass += weight * ((1.0 - upper_tail if upper > 0 else upper_tail) - lower_tail)
        first += weight * scale * (lower_density - upper_density)
        second += weight * scale * scale * (upper_density * upper - lower_density * lower)
    if mass < 1e-18:
        return 0.0, 0.0
    return sign * first / mass, max((first / mass) ** 2 + second / mass, 0.0)


@compile_fast_kernel
def propagate_expectations(
    codes: IntArray,
    slopes: FloatArray,
    cut_points: FloatArray,
    mixture: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    workspace: FloatArray,
) -> None:
    """Update each pattern's `means` and `covariances` from the prior's to the posterior's.

    The method is expectation propagation (Minka 2001). `workspace` has shape
    (3, max(item, dimension)).
    """
    item_count, dimension = slopes.shape
    site_precisions, site_shifts, direction = workspace[0], workspace[1], workspace[2]
    for row in range(len(codes)):
        mean, cov = means[row], covariances[row]
        for update in range(_SWEEP_COUNT * item_count):
            item = update % item_count
            if update < item_count:
                site_precisions[item] = site_shifts[item] = 0.0
            code, centre, variance = codes[row, item], 0.0, 0.0
            for i in range(dimension):
                total = 0.0
                for j in range(dimension):
                    total += cov[i, j] * slopes[item, j]
                direction[i] = total
                variance += total * slopes[item, i]
                centre += mean[i] * slopes[item, i]
            if code < 0 or variance < 1e-12:
                continue
            cavity_variance = 1 / (1 / variance - site_precisions[item])
            cavity_mean = cavity_variance * (centre / variance - site_shifts[item])
            low, high = cut_points[item, code], cut_points[item, code + 1]
            slope, curvature = _match_moments(
                low - cavity_mean, high - cavity_mean, cavity_variance, mixture
            )
            shrinkage = max(1 - cavity_variance * curvature, 1e-6)
            site_precisions[item] = curvature / shrinkage
            site_shifts[item] = (slope + cavity_mean * curvature) / shrinkage
            mean_step = (cavity_mean + cavity_variance * slope - centre) / variance
            cov_step = (variance - cavity_variance * shrinkage) / (variance * variance)
            for i in range(dimension):
                mean[i] += mean_step * direction[i]
                for j in range(dimension):
                    cov[i, j] -= cov_step * direction[i] * direction[j]


@compile_kernel_callee
def _evaluate_tails(
    cut: np.float32, is_logit: bool, predictors: AnyArray, tails: AnyArray, densities: AnyArray
) -> None:
    """Fill `tails` and `densities` at `cut` minus each of `predictors`."""
    if abs(cut) > 2000:
        for m in range(len(predictors)):
            tails[m] = densities[m] = _ZERO
    elif is_logit:
        for m in range(len(predictors)):
            tails[m], densities[m] = _compute_logistic_tail(cut - predictors[m])
    else:
        for m in range(len(predictors)):
            tails[m], densities[m] = _compute_normal_tail(cut - predictors[m])


@compile_kernel_callee
def _add_multiple(target: AnyArray, multiplier: float, source: AnyArray) -> None:
    factor = np.float32(multiplier)
    if factor != 0:
        for m in range(len(target)):
            target[m] += factor * source[m]


@compile_kernel_callee
def _sum_products(first: AnyArray, second: AnyArray) -> np.float32:
    total = _ZERO
    for m in range(len(first)):
        total += first[m] * second[m]
    return total


@compile_kernel_callee
def _fill_array(target: AnyArray, value: float) -> None:
    for m in range(len(target)):
        target[m] = value


@compile_kernel_callee
def _normalise_weights(weights: FloatArray) -> float:
    """Divide `weights` by their sum, and return the sum's logarithm."""
    total = 1e-300
    for m in range(len(weights)):
        total += weights[m]
    inverse = 1 / total
    for m in range(len(weights)):
        weights[m] *= inverse
    return math.log(total)


@compile_fast_kernel
def integrate_patterns(
    codes: IntArray,
    slopes: FloatArray,
    cut_points: FloatArray,
    is_logit: bool,
    means: FloatArray,
    roots: FloatArray,
    nodes: AnyArray,
    node_indices: IntArray,
    shifts: IntArray,
    node_precision: float,
    workspaces: AnyArray,
    weights: FloatArray,
    log_masses: FloatArray,
    scores: FloatArray,
) -> None:
    """Fill each pattern's `log_masses` and, unless they are empty, its `scores`.

    A pattern's points are z = means + roots u and z = means - roots u, where dimension d of u is
    `nodes[node_indices[d] ^ shifts[d]]`, and u has a normal density with `node_precision`. The sum
    is divided by the same rule's integral of the standard normal density, which cancels its error
    for a posterior that equals the proposal.

    Args:
        codes: The answers, shape (pattern, item); -1 where missing.
        slopes: Shape (item, dimension).
        cut_points: Shape (item, category + 1), in which 1e4 or so stands for infinity.
        is_logit: Whether residuals are logistic and not normal.
        means: The proposals' means, shape (pattern, dimension).
        roots: Their lower Cholesky factors.
        nodes: The table of one-dimensional nodes.
        node_indices: Shape (dimension, point / 2).
        shifts: Shape (pattern, dimension).
        node_precision: 0 for evenly spaced nodes.
        workspaces: Single precision, shape (1 or pattern, 3 + 2 dimension + 2 item, point). Each
            ends with two temporary rows around the weights, then u, z, and the density at each
            lower and then upper cut point divided by the answer's probability.
        weights: A workspace of shape (point,).
        log_masses: The output, shape (pattern,), without the log-determinants of `roots`.
        scores: The output, shape (pattern, item, dimension + 2): the derivatives of the log mass
            in the item's slopes, and in the lower and upper cut points of its answer.
    """
    item_count, dimension = slopes.shape
    half, count = node_indices.shape[1], len(weights)
    for row in range(len(codes)):
        workspace = workspaces[row % len(workspaces)]
        predictors, first, second = workspace[0], workspace[1], workspace[2]
        standard, points = workspace[3:], workspace[3 + dimension :]
        lower_scores = workspace[3 + 2 * dimension :]
        upper_scores = lower_scores[item_count:]
        _fill_array(first, 0.0)
        _fill_array(second, 0.0)
        for d in range(dimension):
            u, z, indices, shift = standard[d], points[d], node_indices[d], shifts[row, d]
            for m in range(half):
                u[m] = nodes[np.uint32(indices[m] ^ shift)]
                u[half + m] = -u[m]
            _fill_array(z, means[row, d])
            for j in range(d + 1):
                _add_multiple(z, roots[row, d, j], standard[j])
            for m in range(count):
                first[m] += u[m] * u[m]
                second[m] += z[m] * z[m]
        # The offset keeps the exponents in range for a pattern whose mean is far from zero.
        offset, precision, reference = _ZERO, np.float32(node_precision), _ZERO
        for d in range(dimension):
            offset += np.float32(means[row, d] * means[row, d])
        for m in range(count):
            reference += _compute_exp(_HALF * (precision - _ONE) * first[m])
            exponent = _HALF * (precision * first[m] - second[m] + offset)
            weights[m] = _compute_exp(min(exponent, -_MIN_EXPONENT))
        log_mass = -0.5 * offset - math.log(np.float64(reference))

        for item in range(item_count):
            if item % _RESCALING_INTERVAL == _RESCALING_INTERVAL - 1:
                log_mass += _normalise_weights(weights)
            code = codes[row, item]
            if code < 0:
                continue
            _fill_array(predictors, 0.0)
            for d in range(dimension):
                _add_multiple(predictors, slopes[item, d], points[d])
            low, high = np.float32(cut_points[item, code]), np.float32(cut_points[item, code + 1])
            lower, upper = lower_scores[item], upper_scores[item]
            _evaluate_tails(low, is_logit, predictors, first, lower)
            _evaluate_tails(high, is_logit, predictors, second, upper)
            for m in range(count):
                straddling = _ONE - first[m] - second[m]
                is_inside = (low < predictors[m]) & (predictors[m] < high)
                mass = (straddling if is_inside else abs(first[m] - second[m])) + _MIN_PROBABILITY
                weights[m] *= mass
                inverse = _ONE / mass
                lower[m] *= inverse
                upper[m] *= inverse
        log_masses[row] = log_mass + _normalise_weights(weights)

        if not len(scores):
            continue
        for m in range(count):
            first[m] = weights[m] if weights[m] > 1e-12 else 0.0  # Subnormal numbers are slow.
        for item in range(item_count):
            if codes[row, item] < 0:
                continue
            lower, upper = lower_scores[item], upper_scores[item]
            lower_sum = upper_sum = _ZERO
            for m in range(count):
                lower_sum += first[m] * lower[m]
                upper_sum += first[m] * upper[m]
                second[m] = first[m] * (lower[m] - upper[m])
            scores[row, item, dimension], scores[row, item, dimension + 1] = -lower_sum, upper_sum
            for d in range(dimension):
                scores[row, item, d] = _sum_products(second, points[d])
