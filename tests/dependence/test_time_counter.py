"""Undeclared serial dependence when the predictor is a column of consecutive integers."""

import numpy as np
import pytest
from scipy.signal import lfilter

import whichmodel as wm
from whichmodel.base.diagnostics import has_code


def simulate_serial_counts(seed):
    rng = np.random.default_rng(seed)
    latent = lfilter([1], [1, -0.9], rng.normal(size=400))[100:]
    return {"x": np.arange(300), "y": rng.poisson(np.exp(1 + 0.3 * latent))}


def test_latent_autoregression_in_counts_rarely_supports_trend():
    models = {"mean": wm.Regression("y ~ 1", "poisson"), "trend": wm.Regression("y ~ x", "poisson")}
    results = [wm.compare(models, simulate_serial_counts(s), n_jobs=1) for s in range(500, 520)]
    assert sum(result.recommended == "mean" for result in results) >= 18


@pytest.mark.parametrize("noise_sd", [0.001, 0.5, 2])
def test_smooth_lack_of_fit_is_not_dependence(noise_sd):
    x = np.arange(200)
    y = x / 50 + np.sin(3 * x / 50) + np.random.default_rng(1).normal(0, noise_sd, 200)
    result = wm.compare(["y ~ 1", "y ~ x"], {"x": x, "y": y}, n_jobs=1)
    assert not has_code(result.diagnostics, "serial_dependence")
    assert result.recommended == "y ~ x"
