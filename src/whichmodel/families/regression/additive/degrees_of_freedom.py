"""The degrees of freedom that estimating the smoothing parameters adds.

Wood, Pya and Säfken (2016) add two terms to the covariance V of the coefficients: the variation of
their mode with the log smoothing parameters, and that of a square root of V. The corrected count is
the trace of that sum times the information, which is V^-1 minus the penalty. The root is the
symmetric one after whitening by V, which unlike a Cholesky factor does not depend on the basis.
"""

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate

# A prior precision of the log smoothing parameters, whose likelihood is flat near a straight line.
_PRIOR_PRECISION = 0.1


def compute_smoothing_correction(estimate: PenalisedEstimate) -> float:
    """Return the corrected degrees of freedom minus those at known smoothing parameters."""
    assert estimate.smoothing_hessian is not None
    sizes = [len(coefficients) for coefficients in estimate.block_coefficients]
    scales = np.repeat(estimate.block_scales, sizes)
    if not len(columns := np.flatnonzero(scales)):
        return 0.0
    # In units of the prior, the penalty is the identity.
    indices, scales = len(estimate.coefficients) + columns, scales[columns]
    covariance = estimate.covariance[np.ix_(indices, indices)] / np.outer(scales, scales)
    sampling_covariance = covariance - covariance @ covariance
    membership: FloatArray = np.repeat(np.eye(len(sizes)), sizes, axis=1)[:, columns]
    modes = membership * (np.concatenate(estimate.block_coefficients)[columns] / scales)
    curvatures, axes = np.linalg.eigh(estimate.smoothing_hessian)
    curvatures = curvatures.clip(0)
    variances = np.divide(1, curvatures, np.zeros(len(sizes)), where=curvatures > 1e-12)
    mode_terms = np.diag(axes.T @ modes @ sampling_covariance @ modes.T @ axes)
    root_terms = np.diag(
        axes.T @ membership @ (covariance * sampling_covariance) @ membership.T @ axes
    )
    correction = mode_terms @ variances + root_terms @ (0.25 / (curvatures + _PRIOR_PRECISION))
    # The upper bound is the count of the bias-corrected smoother, trace(2F - F^2).
    return float(np.clip(correction, 0, max(np.trace(sampling_covariance), 0.0)))
