"""The loss of fitted models on an independent test set."""

from collections.abc import Mapping
from contextlib import suppress
from math import nan

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import WhichModelError
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.comparison.series import STEP_COLUMN, order_series, select_complete_steps
from whichmodel.core.capabilities.common import Predicts, ScoresInBatch
from whichmodel.core.capabilities.sequential import Sequential, list_sequential_models
from whichmodel.core.frequencies import sum_cases
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.table.dataset import Dataset
from whichmodel.folds.declaration import DependenceDeclaration

# Study files store these names in `Replicate.loss`, so they must not change.
DEVIANCE = "deviance"
SQUARED_ERROR = "mean squared error"


def compute_test_losses(
    fits: Mapping[str, Fit], test_data: Dataset, missing: str | None
) -> tuple[str, dict[str, float]]:
    """Evaluate `fits` on the rows of `test_data` that all of them can use under `missing`.

    Returns:
        The name of the loss, which is `DEVIANCE` if every fit has a density and `SQUARED_ERROR`
        otherwise, and its value by model. A fit that cannot predict every row is omitted.
    """
    needs = {name: fit.candidate.needs for name, fit in fits.items() if isinstance(fit, RowFit)}
    has_densities = len(needs) == len(fits)
    if list_sequential_models(fits):
        return _compute_series_losses(fits, test_data, missing, has_densities)
    compute_loss = _compute_deviance if has_densities else _compute_mean_squared_error
    losses: dict[str, float] = {}
    with suppress(WhichModelError):
        common_rows = select_common_rows(test_data, needs, missing, {})[0]
        if has_densities:
            losses = _compute_batch_deviances(fits, common_rows)
        for name in fits.keys() - losses.keys():
            with suppress(WhichModelError):
                losses[name] = compute_loss(fits[name], common_rows)
    loss_name = DEVIANCE if has_densities else SQUARED_ERROR
    return loss_name, {name: losses[name] for name in fits if name in losses}


def _compute_series_losses(
    fits: Mapping[str, Fit], test_data: Dataset, missing: str | None, has_densities: bool
) -> tuple[str, dict[str, float]]:
    """Score the steps of another series that follow every model's conditioning prefix."""
    candidates = {name: fit.candidate for name, fit in fits.items() if hasattr(fit, "candidate")}
    losses: dict[str, FloatArray] = {}
    with suppress(WhichModelError):
        series = order_series(test_data, test_data, candidates, DependenceDeclaration())
        rows = select_complete_steps(series, candidates, missing)[0]
        steps = rows.numbers(STEP_COLUMN).astype(int)
        for name, fit in fits.items():
            with suppress(WhichModelError):
                if isinstance(fit, Sequential) and has_densities:
                    losses[name] = -2 * fit.compute_step_log_densities(series.data)[steps]
                elif isinstance(fit, Sequential):
                    losses[name] = _compute_squared_errors(fit, series.data)[steps]
                elif isinstance(fit, RowFit) and has_densities:
                    losses[name] = -2 * fit.log_density(rows)
                else:
                    losses[name] = _compute_squared_errors(fit, rows)
    is_scored = ~np.isnan(list(losses.values())).any(axis=0)
    reduce = np.sum if has_densities else np.mean
    totals = {
        name: float(reduce(loss[is_scored])) for name, loss in losses.items() if is_scored.any()
    }
    return DEVIANCE if has_densities else SQUARED_ERROR, totals


def _compute_batch_deviances(fits: Mapping[str, Fit], data: Dataset) -> dict[str, float]:
    """Score the `ScoresInBatch` fits, one batch per class. A batch that raises is omitted."""
    batches: dict[type[ScoresInBatch], dict[str, ScoresInBatch]] = {}
    for name, fit in fits.items():
        if isinstance(fit, ScoresInBatch):
            batches.setdefault(type(fit), {})[name] = fit
    logliks: dict[str, float] = {}
    for fit_class, batch in batches.items():
        with suppress(WhichModelError):
            logliks |= fit_class.compute_batch_logliks(batch, data)
    return {name: -2 * loglik for name, loglik in logliks.items()}


def _compute_deviance(fit: Fit, data: Dataset) -> float:
    assert isinstance(fit, RowFit)
    return -2 * sum_cases(fit.log_density(data), data.frequencies)


def _compute_squared_errors(fit: Fit, data: Dataset) -> FloatArray:
    if not isinstance(fit, Predicts) or fit.observed is None:
        return np.full(data.n_rows, nan)
    return (data.numbers(next(iter(fit.observed.outcomes))) - fit.predict(data)) ** 2


def _compute_mean_squared_error(fit: Fit, data: Dataset) -> float:
    return float(np.mean(_compute_squared_errors(fit, data)))
