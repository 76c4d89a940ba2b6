"""The exhaustive search over ARIMA orders, differencing included.

All models with equally many ARMA coefficients are optimised in one batch. Each starts from the best
of the models that have one coefficient fewer, so its likelihood is at least theirs. The leading
models with both AR and MA terms get random starts too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.families.time_series.arima.candidate import ARIMA
from whichmodel.families.time_series.arima.likelihood import (
    ArmaObjective,
    Differencing,
    RegressionDesign,
)
from whichmodel.families.time_series.arima.polynomials import (
    AR,
    MA,
    ArmaPoints,
    compute_state_sizes,
    draw_points,
)
from whichmodel.families.time_series.arima.process import ArimaProcess
from whichmodel.families.time_series.process import Estimate, validate_length
from whichmodel.families.time_series.series import Series, parse_series_formula
from whichmodel.numerics.batched_bfgs import minimise_batch

DEFAULT_MAX_ORDER = 5
_MAX_SEASONAL_ORDER = 2
_MAX_SHORT_PERIOD = 24
"""A longer period gets seasonal orders of at most 1."""
_MIN_SCORED_STEPS = 6
_MIN_STEPS_PER_COEFFICIENT = 4
_EXACT_GAP = 2.0
_TOLERANCE_PER_GAP = 2e-3
_TOLERANCE_RANGE = (1e-5, 0.05)
_MAX_ITERATIONS = 40
_MAX_START_MODULUS = 0.97
"""By symmetry the gradient across the unit circle is zero, so an MA root must start inside it."""
_RESTARTED_MODELS = 4
_RESTARTED_STEPS = 2000
"""The limit on steps times restarted models. A long series has fewer competitive local maxima."""
_RESTARTS = 3
_RESTART_MARGIN = 6.0
_BOUNDARY_MODULUS = 0.99
_COMMON_ROOT_DISTANCE = 0.2


@dataclass(frozen=True, eq=False)
class OrderSearch:
    """The models of a search with their estimates, and the number that were left out."""

    estimates: Sequence[tuple[ARIMA, Estimate]]
    omitted_count: int


@dataclass(frozen=True, eq=False)
class _Level:
    """The runs whose orders have one sum, sorted by `sources`, their indices among the designs."""

    sources: IntArray
    batch: ArmaPoints
    scores: FloatArray
    is_valid: BoolArray
    best_score: float
    """The lowest valid score at this level or an earlier one."""


def count_required_steps(period: int, series: Series) -> int:
    """Return the number of observed steps below which no seasonal model is searched."""
    return 2 * period + len(series.regressors) + _MIN_SCORED_STEPS


def search_orders(
    formula: str, series: Series, period: int, max_order: int, seed: int
) -> OrderSearch:
    """Fit every model with p + q + P + Q <= `max_order` that `series` is long enough for.

    Raises:
        InputError: The series is too short for any search, or is reproduced exactly.
    """
    size = len(series.regressors)
    validate_length(series, 1, size + _MIN_SCORED_STEPS - 1)
    period = period if series.observed_count >= count_required_steps(period, series) else 1
    has_intercept = parse_series_formula(formula).has_intercept
    designs = [
        RegressionDesign(differencing, series)
        for differencing in _iterate_differencings(period, has_intercept)
    ]
    scored_count = min(design.unit_count for design in designs) - size
    max_order = min(max_order, scored_count // _MIN_STEPS_PER_COEFFICIENT)
    max_seasonal = 0 if period == 1 else 1 if period > _MAX_SHORT_PERIOD else _MAX_SEASONAL_ORDER
    max_seasonal = min(max_seasonal, max(scored_count // period - 1, 1))
    estimates: list[tuple[ARIMA, Estimate]] = []
    rng, omitted_count = np.random.default_rng(seed), 0
    level = None
    for total in range(max_order + 1):
        level = _fit_level(designs, _list_orders(total, max_seasonal), level, rng)
        estimates += _iterate_estimates(formula, designs, level)
        omitted_count += int((~level.is_valid).sum())
    return OrderSearch(estimates, omitted_count)


def _iterate_differencings(period: int, has_intercept: bool) -> Iterator[Differencing]:
    """An undifferenced series keeps its mean, since a zero mean would depend on the origin."""
    for seasonal_order, order in product(range(1 + (period > 1)), range(3)):
        constants = [(has_intercept,), (False, True)[: 1 + has_intercept], (False,), ()]
        for constant in constants[order + seasonal_order]:
            yield Differencing(order, seasonal_order, period, constant)


def _list_orders(total: int, max_seasonal: int) -> IntArray:
    ranges = [range(total + 1)] * 2 + [range(max_seasonal + 1)] * 2
    return np.array([orders for orders in product(*ranges) if sum(orders) == total], dtype=np.intp)


class _SearchObjective(ArmaObjective):
    """An objective whose runs need less precision the further their AIC is from the best."""

    def __init__(
        self,
        designs: Sequence[RegressionDesign],
        sources: IntArray,
        orders: IntArray,
        best_score: float,
    ) -> None:
        super().__init__(designs, sources, orders)
        self.best_score = best_score
        counts, scales, sizes = np.array(
            [(design.unit_count, design.scale, len(design.kept)) for design in designs]
        ).T
        offsets = counts.min() * np.log(scales**2 / counts) + 2 * sizes
        self._offsets = offsets[sources] + 2 * orders.sum(axis=1)
        self._slopes = (2 * counts.min() / counts)[sources]

    def compute_scores(self, runs: IntArray, values: FloatArray) -> FloatArray:
        """Return AIC up to a constant, with each likelihood scaled to the common steps."""
        return np.asarray(self._offsets[runs] + self._slopes[runs] * values)

    def compute_tolerances(self, runs: IntArray, values: FloatArray) -> FloatArray:
        scores = self.compute_scores(runs, values)
        self.best_score = min(self.best_score, float(scores.min()))
        gaps = scores - self.best_score
        return np.asarray(np.clip(_TOLERANCE_PER_GAP * (gaps - _EXACT_GAP), *_TOLERANCE_RANGE))


def _fit_level(
    designs: Sequence[RegressionDesign],
    orders: IntArray,
    previous: _Level | None,
    rng: np.random.Generator,
) -> _Level:
    period = designs[0].differencing.period
    # Points that are filtered together all pay for the largest state among them.
    orders = orders[np.argsort(compute_state_sizes(orders, period), kind="stable")]
    sources = np.arange(len(designs)).repeat(len(orders))
    models = np.arange(len(sources))
    points: FloatArray = np.zeros((len(sources), 0))
    all_orders = np.tile(orders, (len(designs), 1))
    if previous is not None:
        points, parents = _extend_parents(previous, orders)
        count = int(np.clip(_RESTARTED_STEPS // designs[0].unit_count, 1, _RESTARTED_MODELS))
        gaps = previous.scores[parents] - previous.best_score
        restarted = _select_restarted_models(all_orders, gaps, count)
        if len(restarted):
            drawn = draw_points(all_orders[restarted], rng)
            order = np.argsort(models := np.append(models, restarted), kind="stable")
            models, points = models[order], np.vstack([points, drawn])[order]
    best_score = np.inf if previous is None else previous.best_score
    objective = _SearchObjective(designs, sources[models], all_orders[models], best_score)
    upper = ArmaPoints(points, all_orders[models], period).upper_bounds
    result = minimise_batch(objective, points, -upper, upper, _MAX_ITERATIONS)
    batch = ArmaPoints(result.points, all_orders[models], period).make_invertible()
    is_valid = result.converged & ~_has_common_boundary_root(batch)
    runs = np.lexsort((result.values, ~is_valid, models))
    runs = runs[np.searchsorted(models[runs], range(len(sources)))]
    scores = objective.compute_scores(runs, result.values[runs])
    best_score = float(scores[is_valid[runs]].min(initial=best_score))
    batch = ArmaPoints(batch.points[runs], all_orders, period)
    return _Level(sources, batch, scores, is_valid[runs], best_score)


def _extend_parents(previous: _Level, orders: IntArray) -> tuple[FloatArray, IntArray]:
    """Return a start for each design and each of `orders`, and the model that it extends by 0."""
    parents, design_count = (
        previous.batch.make_invertible(_MAX_START_MODULUS),
        previous.sources[-1] + 1,
    )
    parent_count, indices = len(parents.points) // design_count, np.arange(len(orders))
    extra_orders = orders[:, None] - parents.orders[:parent_count]
    scores = np.fmin(previous.scores, 1e300).reshape(design_count, 1, parent_count)
    best = np.where((extra_orders >= 0).all(axis=2), scores, np.inf).argmin(axis=2)
    new_indices = orders.cumsum(axis=1)[indices, extra_orders.argmax(axis=2)[indices, best]] - 1
    rows = (best + parent_count * np.arange(design_count)[:, None]).ravel()
    starts = np.zeros((len(rows), orders[0].sum()))
    starts[np.arange(starts.shape[1]) != new_indices.reshape(-1, 1)] = parents.points[rows].ravel()
    return starts, rows


def _select_restarted_models(orders: IntArray, gaps: FloatArray, count: int) -> IntArray:
    """Return the model of each further start: a mixed one whose parent's gap is among the least."""
    gaps = np.where((orders[:, ::2] * orders[:, 1::2]).any(axis=1), gaps, np.inf)
    leaders = np.argsort(gaps, kind="stable")[:count]
    return np.asarray(leaders[gaps[leaders] < _RESTART_MARGIN].repeat(_RESTARTS))


def _has_common_boundary_root(batch: ArmaPoints) -> BoolArray:
    """Flag the fits in which an MA root on the unit circle nearly cancels an AR root.

    Such a pair fits one ordinate of the periodogram. Among many orders some always do, and gain
    more likelihood than any criterion charges for.
    """
    ar, ma = batch.compute_inverse_roots(AR)[..., None], batch.compute_inverse_roots(MA)[:, None]
    is_common = (np.abs(ma) > _BOUNDARY_MODULUS) & (np.abs(ar - ma) < _COMMON_ROOT_DISTANCE)
    return np.asarray(is_common.any(axis=(1, 2)))


def _iterate_estimates(
    formula: str, designs: Sequence[RegressionDesign], level: _Level
) -> Iterator[tuple[ARIMA, Estimate]]:
    for source, design in enumerate(designs):
        if not len(rows := np.flatnonzero(level.is_valid & (level.sources == source))):
            continue
        batch = ArmaPoints(level.batch.points[rows], level.batch.orders[rows], level.batch.period)
        differencing = design.differencing
        for (p, q, seasonal_p, seasonal_q), parameters, log_densities in zip(
            batch.orders.tolist(), *design.complete_points(batch), strict=True
        ):
            seasonal_order = (seasonal_p, differencing.seasonal_order, seasonal_q)
            order, period = (p, differencing.order, q), batch.period if any(seasonal_order) else 1
            model = ARIMA(formula, order, seasonal_order, period, differencing.constant)
            process = ArimaProcess(design, model.arma_orders)
            yield model, Estimate(process, parameters, log_densities)
