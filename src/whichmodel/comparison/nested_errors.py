"""The dependence that the test of a nested pair must allow for."""

from whichmodel.comparison.dependence.statistics import compute_autocorrelations, is_white_noise
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.capabilities.sequential import Sequential
from whichmodel.core.model import Fit

_MIN_STEPS = 20


def select_nested_estimator(large: Fit, estimator: PairedErrorEstimator) -> PairedErrorEstimator:
    """Treat the steps as uncorrelated if the larger model of a series leaves white residuals.

    Its scores are then martingale differences, whose sum has the variance of independent terms. An
    autocorrelation-robust error would be valid too, but has far fewer degrees of freedom.
    """
    if not (isinstance(large, Sequential) and isinstance(large, Predicts)):
        return estimator
    residuals = large.residuals
    is_white = len(residuals) >= _MIN_STEPS and is_white_noise(compute_autocorrelations(residuals))
    return PairedErrorEstimator() if is_white else estimator
