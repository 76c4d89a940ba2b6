"""The bases of s(): cubic splines in one variable, with the identity as their roughness penalty.

Every basis is defined by its second derivatives at knots, between which they are linear. Those are
orthonormalised under the penalty and integrated twice. The straight line has no roughness, and is a
separate, unpenalised column (Wood 2017, chapter 5).
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.core.frequencies import Frequencies, weight_rows
from whichmodel.formulas.bases import evaluate_basis_size
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.functions.registry import bind_arguments, varies_by_row
from whichmodel.formulas.syntax import Node

if TYPE_CHECKING:
    from scipy.sparse import coo_array

DEFAULT_BASIS_SIZE = 10
BASIS_LABELS = {
    "tp": "thin plate regression spline",
    "cr": "cubic regression spline",
    "ps": "P-spline",
    "cc": "cyclic cubic spline",
}

_MIN_DISTINCT_VALUES = 3
_LOOKUP_CELLS = 2048
_MAX_EXACT_KNOTS = 200
"""A thin plate spline has a knot at each of this many values. With more, it has half as many."""
_SUBSPACE_ITERATIONS = 3


@dataclass(frozen=True)
class SmoothCall:
    """The arguments of a call to s(), which are those of mgcv's, and `knots`."""

    call: Node
    variable: Node
    basis_type: str
    size: Node | None
    by: Node | None
    is_fixed: Node | None
    period_ends: Node | None


@lru_cache(maxsize=1024)
def parse_smooth_call(call: Node) -> SmoothCall:
    """Return the arguments of `call`, or raise `InputError` for one that is not supported."""
    arguments, further_arguments = bind_arguments(call)
    if further_arguments:
        raise InputError(
            f"In {call.text}, s() takes one variable, and its other arguments by name.",
            hint="Write s(x, k=10), or add one smooth per variable: s(x) + s(z).",
        )
    for name in ("m", "sp", "id", "xt", "pc"):
        if name in arguments:
            raise InputError(
                f"In {call.text}, mgcv's argument {name!r} is not supported.",
                hint="s() takes x, k, bs, by, fx and knots.",
            )
    basis_node = arguments.get("bs")
    basis_type = "tp" if basis_node is None else basis_node.value
    if basis_type not in BASIS_LABELS or (basis_node is not None and basis_node.kind != "string"):
        choices = format_list([f'"{name}"' for name in BASIS_LABELS], conjunction="or")
        hint = f"For a random intercept, write (1 | {arguments['x'].text})."
        raise InputError(
            f"In {call.text}, bs must be {choices}.", hint=hint if basis_type == "re" else None
        )
    if "knots" in arguments and basis_type != "cc":
        raise InputError(f'In {call.text}, knots gives the ends of a cycle, and needs bs="cc".')
    size, by, is_fixed, period_ends = map(arguments.get, ("k", "by", "fx", "knots"))
    return SmoothCall(call, arguments["x"], basis_type, size, by, is_fixed, period_ends)


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The basis of a call to s(). Each function has the mean zero on the training rows.

    Attributes:
        arguments: The call.
        knots: The increasing knots. Beyond them a function is linear, or repeats if it is cyclic.
        table: The values of the functions at the knots, followed by their second derivatives,
            shape (2 * knot, function). The first function is the line. The others are penalised.
        penalised_count: The number of penalised functions that are not zero. A training fold
            with few distinct values has fewer than the model has columns.
        is_saturated: Whether the basis can fit any value at each distinct training value.
        training_weights: The result of `_weight_knots` for the training values.
    """

    arguments: SmoothCall
    knots: FloatArray
    table: FloatArray
    penalised_count: int
    is_saturated: bool
    training_weights: coo_array

    @classmethod
    def from_call(cls, call: Node, evaluator: Evaluator) -> SmoothBasis:
        """Build the basis from the training rows of `evaluator`."""
        arguments, data = parse_smooth_call(call), evaluator.training_data
        x = evaluator.evaluate_numeric_column(arguments.variable, data)
        is_cyclic, values = arguments.basis_type == "cc", np.unique(x)
        if len(values) < _MIN_DISTINCT_VALUES:
            raise InputError(
                f"{call.text} needs at least {_MIN_DISTINCT_VALUES} distinct values of "
                f"{arguments.variable.text}, which has {len(values)}.",
                hint=f"Write {arguments.variable.text} without s().",
            )
        if arguments.period_ends is not None:
            values = np.union1d(values, _evaluate_period_ends(arguments, evaluator, values))
        size = _evaluate_size(arguments, evaluator)
        if arguments.basis_type == "ps":  # As in mgcv, the knots extend a little beyond the data.
            values[[0, -1]] += np.array([-0.001, 0.001]) * np.ptp(values)
        span = values[-1] - values[0]
        positions, curvatures = _build_curvatures(
            arguments.basis_type, (values - values[0]) / span, min(size, len(values))
        )
        knots = values[0] + span * positions
        table = np.zeros((2 * len(knots), size - 1))
        table[: len(knots), 0] = 0 if is_cyclic else positions
        penalised = np.vstack([_integrate_twice(positions, curvatures), curvatures])
        table[:, 1 : 1 + curvatures.shape[1]] = penalised
        weights = _weight_knots(knots, x, is_cyclic)
        _remove_trend(table, weights, data.frequencies)
        return cls(arguments, knots, table, curvatures.shape[1], size >= len(values), weights)

    @property
    def is_cyclic(self) -> bool:
        return self.arguments.basis_type == "cc"

    def evaluate_at(self, x: FloatArray | None) -> FloatArray:
        """Return the functions at `x`, or at the training values if it is None: (function, row)."""
        weights = self.training_weights
        if x is not None:
            weights = _weight_knots(self.knots, x, self.is_cyclic)
        values: FloatArray = (weights @ self.table).T
        return values


def _evaluate_size(arguments: SmoothCall, evaluator: Evaluator) -> int:
    if arguments.size is None or arguments.size.text == "-1":
        return DEFAULT_BASIS_SIZE
    size = evaluate_basis_size(arguments.call, arguments.size, evaluator)
    if size < (minimum := 4 if arguments.basis_type in ("ps", "cc") else 3):
        raise InputError(f"In {arguments.call.text}, k must be at least {minimum}.")
    return size


def _evaluate_period_ends(
    arguments: SmoothCall, evaluator: Evaluator, values: FloatArray
) -> FloatArray:
    assert arguments.period_ends is not None
    ends = evaluator.evaluate_constant(arguments.period_ends)
    if (
        varies_by_row(arguments.period_ends)
        or len(ends) != 2
        or not ends[0] <= values[0] < values[-1] <= ends[1]
    ):
        raise InputError(
            f"In {arguments.call.text}, knots must be the two ends of the cycle, which enclose "
            f"{values[0]:g} and {values[-1]:g}."
        )
    return ends


def _build_curvatures(
    basis_type: str, values: FloatArray, size: int
) -> tuple[FloatArray, FloatArray]:
    """Return knots, and second derivatives (knot, function) that are orthonormal in the penalty.

    `values` are the distinct training values, scaled to run from 0 to 1.
    """
    if basis_type == "ps" and size > _MIN_DISTINCT_VALUES:
        # The second differences of the B-spline coefficients are proportional to these.
        return np.linspace(0, 1, size - 2), np.eye(size - 2)
    knot_count = size
    if basis_type == "tp":
        is_exact = len(values) <= max(_MAX_EXACT_KNOTS, 5 * size)
        knot_count = len(values) if is_exact else max(_MAX_EXACT_KNOTS // 2, 5 * size)
    indices = np.linspace(0, len(values) - 1, knot_count)
    knots = np.interp(indices, np.arange(len(values)), values)
    widths = np.diff(knots)[:, None]
    curvatures: FloatArray = np.eye(knot_count)[:, 1:-1]
    if basis_type == "cc":  # The slope returns to its start if the curvature integrates to zero.
        curvatures -= (widths[:-1] + widths[1:]).T / 2
    elif knot_count > size:
        curvatures = _compute_thin_plate_curvatures(knots, size, indices[1])
    # The integral of a squared linear piece is a sum of squares of its mean and its change.
    left, right = curvatures[:-1], curvatures[1:]
    root = np.vstack([np.sqrt(widths / 4) * (left + right), np.sqrt(widths / 12) * (right - left)])
    return knots, np.linalg.solve(np.linalg.qr(root, mode="r").T, curvatures.T).T


def _compute_thin_plate_curvatures(knots: FloatArray, size: int, spacing: float) -> FloatArray:
    """Truncate the full spline to the leading eigenvectors of its kernel, as Wood (2003) does.

    Each knot stands for `spacing` distinct values, and the two at the ends for about half as many.
    """
    roots = np.ones(len(knots))
    roots[[0, -1]] = np.sqrt((1 + 1 / spacing) / 2)
    distances = np.abs(knots[:, None] - knots)
    kernel = distances * distances * distances * np.outer(roots, roots)
    # The eigenvalues fall as the fourth power of their index, so subspace iteration is quick.
    frequencies = np.arange(min(2 * size, len(knots)))
    vectors = np.cos(np.outer(np.arange(len(knots)) + 0.5, frequencies) * (np.pi / len(knots)))
    for _ in range(_SUBSPACE_ITERATIONS):
        vectors = np.linalg.qr(kernel @ vectors)[0]
    eigenvalues, rotation = np.linalg.eigh(vectors.T @ kernel @ vectors)
    vectors = roots[:, None] * vectors @ rotation[:, np.argsort(-np.abs(eigenvalues))[:size]]
    moments = np.column_stack([vectors.sum(axis=0), knots @ vectors])
    curvatures: FloatArray = distances @ (vectors @ np.linalg.qr(moments, "complete")[0][:, 2:])
    return curvatures


def _integrate_twice(knots: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Return the values at `knots` of the splines that are zero at the first and the last."""
    widths, left, right = np.diff(knots)[:, None], curvatures[:-1], curvatures[1:]
    slope_changes = widths * (left + right) / 2
    slopes = slope_changes.cumsum(axis=0) - slope_changes
    values = np.zeros_like(curvatures)
    values[1:] = (widths * (slopes + widths * (2 * left + right) / 6)).cumsum(axis=0)
    values -= knots[:, None] * values[-1]
    return values


def _find_intervals(knots: FloatArray, x: FloatArray) -> IntArray:
    """Return `knots[1:-1].searchsorted(x)`, by a lookup for the values in cells without a knot."""
    scale = _LOOKUP_CELLS / (knots[-1] - knots[0])
    knot_cells, cells = (
        ((values - knots[0]) * scale).clip(0, _LOOKUP_CELLS).astype(np.intp)
        for values in (knots[1:-1], x)
    )
    counts = np.bincount(knot_cells, minlength=_LOOKUP_CELLS + 1)
    intervals: IntArray = np.where(counts, -1, counts.cumsum())[cells]
    rows = np.flatnonzero(intervals < 0)
    intervals[rows] = knots[1:-1].searchsorted(x[rows])
    return intervals


def _weight_knots(knots: FloatArray, x: FloatArray, is_cyclic: bool) -> coo_array:
    """Return the matrix that maps `SmoothBasis.table` to the values at `x`."""
    from scipy.sparse import coo_array

    span = knots[-1] - knots[0]
    if is_cyclic:
        x = knots[0] + (x - knots[0]) % span
    intervals = _find_intervals(knots, x)
    widths = np.maximum(np.diff(knots), np.finfo(float).tiny)[intervals]
    weights = np.empty((4, len(x)))
    right = np.divide(x - knots[intervals], widths, out=weights[1])
    left = np.subtract(1, right, out=weights[0])
    scales = np.square(widths / span) / 6
    for column, fraction in ((2, left), (3, right)):
        # Outside the knots, the cubic is replaced by its tangent.
        inside = fraction.clip(0, 1)
        weights[column] = scales * (inside * inside * (3 * fraction - 2 * inside) - fraction)
    offsets = np.array([[0], [1], [len(knots)], [len(knots) + 1]], dtype=np.int32)
    rows, columns = (
        np.tile(np.arange(len(x), dtype=np.int32), 4),
        intervals.astype(np.int32) + offsets,
    )
    return coo_array((weights.ravel(), (rows, columns.ravel())), shape=(len(x), 2 * len(knots)))


def _remove_trend(table: FloatArray, weights: coo_array, frequencies: Frequencies) -> None:
    """Centre the functions on the training rows, and make the others orthogonal to the line."""
    knot_count, cases = len(table) // 2, weight_rows(np.ones(weights.shape[0]), frequencies)
    table[:knot_count] -= (weights.T @ cases) @ table / cases.sum()
    products = (weights.T @ (cases * (weights @ table[:, 0]))) @ table
    if products[0] > 0:
        table[:, 1:] -= np.outer(table[:, 0], products[1:] / products[0])
