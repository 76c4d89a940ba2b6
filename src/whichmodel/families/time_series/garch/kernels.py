"""The compiled variance recursion of GARCH models."""

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.numerics.compilation import compile_view_kernel


@compile_view_kernel
def fill_variances(
    coefficients: FloatArray, p: int, y: FloatArray, shocks: FloatArray, variances: FloatArray
) -> None:
    """Write the conditional variances of each row of `coefficients` to `variances`.

    Before the first step, the variance and the expected squared error are 1.

    Args:
        coefficients: Each row's mean and omega, then `p` weights of positive errors, `p` of
            negative errors, and the weights of the earlier variances.
        p: The number of lagged errors.
        y: The standardised observations.
        shocks: The standardised error of each step at which `y` is NaN. If that is NaN too, the
            squared error is replaced by its expectation.
        variances: Shape (row, step).
    """
    q = coefficients.shape[1] - 2 - 2 * p
    for step in range(len(y)):
        for row in range(len(coefficients)):  # Rows are independent, so their latencies overlap.
            variance = coefficients[row, 1]
            for lag in range(p):
                positive, negative = coefficients[row, 2 + lag], coefficients[row, 2 + p + lag]
                past = step - 1 - lag
                if past < 0:
                    variance += (positive + negative) / 2
                    continue
                error = y[past] - coefficients[row, 0]
                if np.isnan(error):
                    error = shocks[past] * np.sqrt(variances[row, past])
                if np.isnan(error):
                    variance += (positive + negative) / 2 * variances[row, past]
                else:
                    variance += (negative if error < 0 else positive) * error * error
            for lag in range(q):
                earlier = variances[row, step - 1 - lag] if step > lag else 1.0
                variance += coefficients[row, 2 + 2 * p + lag] * earlier
            variances[row, step] = variance
