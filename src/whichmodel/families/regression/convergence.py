"""The termination test that the Newton solvers of a regression share."""

from math import inf

from whichmodel.numerics.newton import NewtonStatus

MAX_ITERATIONS = 200
MIN_DIVERGENT_CHANGE = 1e-2
"""With a negligible decrement, a predictor changes by more only if its optimum is at infinity."""
STALLED_DECREMENT = 1e-6
"""An iteration that rounding error stops below this decrement has converged."""


def check_termination(decrement: float, max_change: float, n_rows: int) -> NewtonStatus | None:
    """Judge a Newton step by its decrement, and by the largest change in a row's predictor."""
    if not max_change < inf:
        return NewtonStatus.NON_FINITE
    if decrement < 1e-9 and max_change > MIN_DIVERGENT_CHANGE:
        return NewtonStatus.UNBOUNDED
    # Convergence is quadratic, so the decrement after this step would be about this product.
    if decrement * max_change**2 < 1e-14 * n_rows and max_change < MIN_DIVERGENT_CHANGE:
        return NewtonStatus.CONVERGED
    return None
