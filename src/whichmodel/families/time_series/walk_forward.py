"""The held-out forecasts of one fold, for which everything is learned from the earlier steps."""

import numpy as np

from whichmodel.base.arrays import IntArray
from whichmodel.base.errors import FitError, InputError
from whichmodel.core.splits import FOLD_NOT_CONVERGED, Forecast, Split
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.time_series.specification import TimeSeriesSpecification


def forecast_split(
    model: TimeSeriesSpecification,
    data: Dataset,
    steps: IntArray,
    split: Split,
    horizon: int,
    seed: int,
) -> Forecast:
    """Refit `model` up to the last training step, and forecast each test step `horizon` ahead.

    `split` indexes `steps`, the scored rows of `data`. The parameters stay fixed over the test
    block, while the state follows the values that each forecast may use. The forecasts are NaN if
    the training steps are too few for the model.
    """
    training_steps, targets = steps[split.train], steps[split.test]
    # A rolling window keeps a prefix as long as that of the first scored step.
    first_step = training_steps[0] - steps[0]
    order = np.argsort(targets)
    try:
        encoder = model.encode_series(data.take(np.arange(first_step, training_steps[-1] + 1)))
        estimate = model.estimate_series(encoder.series, seed)
        series = encoder.read_series(data.take(np.arange(first_step, targets.max() + 1)))
    except InputError, FitError:
        missing = np.full(len(targets), np.nan)
        return Forecast(missing, missing)
    targets, rng = targets[order] - first_step, np.random.default_rng(seed)
    predictive = estimate.process.predict_steps(estimate.parameters, series, targets, horizon, rng)
    log_densities = predictive.compute_log_densities(series.values[:, targets])
    log_densities += series.log_jacobian[targets]
    points, ranks = encoder.invert_values(predictive.compute_means()), np.argsort(order)
    diagnostics = () if estimate.converged else (FOLD_NOT_CONVERGED,)
    return Forecast(log_densities[ranks], points[ranks], diagnostics)
