"""The Kalman filter of an ARIMA process in levels, for gaps and for forecasts.

The state is that of the differences, followed by the earlier levels. Those start exactly diffuse
(Koopman 1997), so nothing depends on the units of the series.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.numerics.compilation import compile_view_kernel

_DIFFUSE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class StateSpace:
    """An ARIMA process with unit innovation variance.

    Attributes:
        expansion: One point's result of `expand_points`, shape (3, ARMA state size + 1).
        differencing: The differencing polynomial, from lag 0.
    """

    expansion: FloatArray
    differencing: FloatArray

    @cached_property
    def arma_covariance(self) -> FloatArray:
        """The stationary covariance of the ARMA state, which its first row determines."""
        ar, ma, first = self.expansion
        cross = np.outer(ar[1:], first[1:])
        covariance: FloatArray = np.outer(ma[:-1], ma[:-1]) + first[0] * np.outer(ar[1:], ar[1:])
        covariance -= cross + cross.T
        for row in range(len(covariance) - 2, -1, -1):
            covariance[row, :-1] += covariance[row + 1, 1:]
        return covariance

    def predict_columns(self, columns: FloatArray, lead: int = 1) -> FloatArray:
        """Predict each column `lead - 1` steps after each step, from the steps before that one.

        `columns` has shape (column, step), and a step is a gap if the first column is NaN there.
        The result has a further row, for the variance, and is NaN where that is infinite.
        """
        (ar, ma, _), count = self.expansion, len(columns)
        arma_size = len(ar) - 1
        size = arma_size + len(self.differencing) - 1
        loadings = np.concatenate([[1.0], np.zeros(arma_size - 1), -self.differencing[1:]])
        transition = np.eye(size, k=-1)
        transition[:arma_size] = 0.0
        transition[:arma_size, :arma_size] = np.eye(arma_size, k=1)
        transition[:arma_size, 0], transition[arma_size : arma_size + 1] = -ar[1:], loadings
        projection, shock_variance = loadings, 0.0
        for _ in range(lead - 1):
            shock_variance += (projection[:arma_size] @ ma[:-1]) ** 2
            projection = projection @ transition
        # Two further rows make the products with the state part of the product with the transition.
        operator = np.vstack([transition, loadings, projection])
        moments = np.zeros((2, size, size + count))
        moments[0, :arma_size, :arma_size] = self.arma_covariance
        moments[1, arma_size:, arma_size:size] = np.eye(size - arma_size)
        results = np.empty((count + 1, columns.shape[1]))
        _filter_levels(
            np.ascontiguousarray(columns),
            np.ascontiguousarray(np.argwhere(operator)),
            operator,
            np.append(ma[:-1], np.zeros(size - arma_size)),
            size - arma_size,
            moments,
            np.zeros((2, size + 2, size + count)),
            np.zeros((2, size + 2, size + 2)),
            results,
        )
        results[-1] += shock_variance
        return results


@compile_view_kernel
def _filter_levels(
    columns: FloatArray,
    nonzeros: IntArray,
    operator: FloatArray,
    shock: FloatArray,
    diffuse_rank: int,
    moments: FloatArray,
    products: FloatArray,
    forms: FloatArray,
    results: FloatArray,
) -> None:
    """`moments` is [P, a], the covariance and the means, of the finite and of the diffuse state.

    With the sparse `operator` as M, `products` receives M [P, a] and `forms` receives M P M'.
    """
    size, count = len(shock), len(columns)
    for step in range(columns.shape[1]):
        part_count = 2 if diffuse_rank else 1
        for part in range(part_count):
            product, form, moment = products[part], forms[part], moments[part]
            for i in range(product.size):
                product.flat[i] = 0.0
            for i in range(form.size):
                form.flat[i] = 0.0
            for index in range(len(nonzeros)):
                row, source = nonzeros[index, 0], nonzeros[index, 1]
                for j in range(size + count):
                    product[row, j] += operator[row, source] * moment[source, j]
            for index in range(len(nonzeros)):
                row, source = nonzeros[index, 0], nonzeros[index, 1]
                for j in range(size + 2):
                    form[row, j] += operator[row, source] * product[j, source]
        finite, diffuse, means = forms[0], forms[1], products[0]
        is_known = not diffuse_rank or diffuse[size + 1, size + 1] < _DIFFUSE_TOLERANCE
        for column in range(count + 1):
            value = means[size + 1, size + column] if column < count else finite[size + 1, size + 1]
            results[column, step] = value if is_known else np.nan
        is_observed, variance = not np.isnan(columns[0, step]), finite[size, size]
        is_diffuse = is_observed and diffuse_rank > 0 and diffuse[size, size] > _DIFFUSE_TOLERANCE
        informative = diffuse if is_diffuse else finite
        precision = 1.0 / informative[size, size] if is_observed else 0.0
        for i in range(size):
            gain = informative[size, i] * precision
            # The second term is zero except at a diffuse step.
            excess = (finite[size, i] - gain * variance) * precision if is_diffuse else 0.0
            for part in range(part_count):
                form, weight = forms[part], gain if is_diffuse or not part else 0.0
                added, removed = (0.0, 0.0) if part else (shock[i], excess)
                for j in range(size):
                    change = (
                        added * shock[j] - weight * form[size, j] - removed * informative[size, j]
                    )
                    moments[part, i, j] = form[i, j] + change
            for column in range(count):
                error = columns[column, step] - means[size, size + column] if is_observed else 0.0
                moments[0, i, size + column] = means[i, size + column] + gain * error
        diffuse_rank -= is_diffuse
