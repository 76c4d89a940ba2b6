"""The derivatives of a log density in all of its linear predictors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.links import Derivatives
from whichmodel.distributions.response import Auxiliary, ScalarOrArray
from whichmodel.numerics.finite_differences import (
    approximate_derivative,
    approximate_second_derivative,
)

_AUXILIARY_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class JointDerivatives:
    """Each row's log density and its derivatives. Index 0 is eta, and j is `auxiliary[j - 1]`.

    Attributes:
        log_density: The log density, without `Response.log_jacobian`.
        scores: The first derivative in each predictor.
        compute_upper_curvature: Maps j <= k to the negated second derivative in predictors j and
            k. It is a function because the number of pairs is quadratic in that of categories.
    """

    log_density: FloatArray
    scores: Sequence[FloatArray]
    compute_upper_curvature: Callable[[int, int], FloatArray]

    @classmethod
    def from_table(
        cls,
        log_density: FloatArray,
        scores: Sequence[FloatArray],
        curvatures: Mapping[tuple[int, int], FloatArray],
    ) -> JointDerivatives:
        """Build the derivatives from `curvatures`, which has an entry for each pair j <= k."""
        return cls(log_density, scores, lambda j, k: curvatures[j, k])

    def get_curvature(self, j: int, k: int) -> FloatArray:
        """Return the negated second derivative in the predictors `j` and `k`."""
        return self.compute_upper_curvature(min(j, k), max(j, k))


def approximate_joint_derivatives(
    compute_log_density: Callable[[Auxiliary], FloatArray],
    compute_derivatives: Callable[[Auxiliary], Derivatives],
    auxiliary: Auxiliary,
) -> JointDerivatives:
    """Complete the exact derivatives in eta with central differences in `auxiliary`."""

    def shift(distance: float, *indices: int) -> list[ScalarOrArray]:
        return [value + distance * (j in indices) for j, value in enumerate(auxiliary, start=1)]

    def compute_curvature_along(*indices: int) -> FloatArray:
        return -approximate_second_derivative(
            lambda step: compute_log_density(shift(step, *indices)), log_density, _AUXILIARY_STEP
        )

    def differentiate(function: Callable[[Auxiliary], FloatArray], index: int) -> FloatArray:
        return approximate_derivative(lambda step: function(shift(step, index)), _AUXILIARY_STEP)

    log_density, indices = compute_log_density(auxiliary), range(1, len(auxiliary) + 1)
    score, curvature = compute_derivatives(auxiliary)
    curvatures = {(0, 0): curvature}
    for j in indices:
        curvatures[0, j] = -differentiate(lambda values: compute_derivatives(values)[0], j)
        curvatures[j, j] = compute_curvature_along(j)
    for j, k in combinations(indices, 2):
        curvatures[j, k] = (compute_curvature_along(j, k) - curvatures[j, j] - curvatures[k, k]) / 2
    scores = [score, *(differentiate(compute_log_density, j) for j in indices)]
    return JointDerivatives.from_table(np.asarray(log_density), scores, curvatures)
