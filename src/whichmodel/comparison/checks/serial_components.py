"""The check that the rows of a mixture are not a time series, whose groups would be regimes.

Rows that are sorted by group are dependent too. So the rows are cut into blocks, and most blocks
must show the dependence: of the level on the last row, or of the spread on the last few.
"""

from math import pi, sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.components import HasComponents
from whichmodel.core.showing.findings import Finding

_BLOCK_COUNT, _MIN_BLOCK_LENGTH = 7, 14
_SPREAD_LAGS = 5
_CRITICAL_Z = 3.7
_MIN_CORRELATION = 0.1
_MAX_MONOTONE_FRACTION = 0.9


def check_serial_components(state: ComparisonState) -> Finding | None:
    fit = next((fit for fit in state.fits.values() if isinstance(fit, HasComponents)), None)
    if fit is None or fit.frequencies is not None or fit.observed is None:
        return None
    if fit.observed.measure != "density" or fit.n_obs < _BLOCK_COUNT * _MIN_BLOCK_LENGTH:
        return None
    timeline = state.aligned.dependence.timeline
    order = slice(None) if timeline is None else np.argsort(timeline.starts, kind="stable")
    columns = {name: values[order] for name, values in fit.observed.outcomes.items()}
    if any(map(_is_sorted, columns.values())):
        return None
    if (name := next((key for key in columns if _is_serial(columns[key])), None)) is None:
        return None
    message = (
        f"Each value of {name!r} depends on those just before it, and a mixture ignores their "
        "order. If the rows are a time series, `whichmodel regimes` (compare_regimes) counts its "
        "regimes."
    )
    return Finding(
        "Serial dependence",
        ["The rows are serially dependent: for a time series, use `whichmodel regimes`."],
        diagnostics=[Diagnostic("serial_dependence", message)],
    )


def _is_sorted(values: FloatArray) -> bool:
    changes = np.diff(values)
    return bool(max((changes >= 0).mean(), (changes <= 0).mean()) > _MAX_MONOTONE_FRACTION)


def _is_serial(values: FloatArray) -> bool:
    values = values[~np.isnan(values)]
    if (length := len(values) // _BLOCK_COUNT) < _MIN_BLOCK_LENGTH:
        return False
    blocks = values[: length * _BLOCK_COUNT].reshape(_BLOCK_COUNT, length)
    spreads = np.abs(blocks - np.median(blocks, axis=1, keepdims=True))
    # The median of normal estimates has pi / 2 times the variance of their mean.
    threshold = max(_CRITICAL_Z * sqrt(pi / 2 / blocks.size), _MIN_CORRELATION)
    level, spread = _measure_dependence(blocks, 1), _measure_dependence(spreads, _SPREAD_LAGS)
    return abs(level) > threshold or spread > threshold


def _measure_dependence(blocks: FloatArray, lag_count: int) -> float:
    """Return the blocks' median sum of autocorrelations, scaled to the variance of one lag."""
    centred = blocks - blocks.mean(axis=1, keepdims=True)
    products = sum(
        np.vecdot(centred[:, lag:], centred[:, :-lag]) for lag in range(1, lag_count + 1)
    )
    correlations = products / np.maximum(np.vecdot(centred, centred), np.finfo(float).tiny)
    return float(np.median(correlations) + lag_count / blocks.shape[1]) / sqrt(lag_count)
