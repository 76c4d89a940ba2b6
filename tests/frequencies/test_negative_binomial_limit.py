"""The negative binomial near its Poisson limit, where frequencies multiply any rounding error."""

import math

import numpy as np
import pytest
from scipy import stats

import whichmodel as wm


@pytest.mark.parametrize("theta", [0.5, 49.0, 50.0, 1e3, 1e6, 1e9, 1e14])
def test_log_constant_matches_finite_product(theta):
    counts = np.arange(15)
    expected = [
        math.fsum(math.log1p(j / theta) for j in range(y)) - math.lgamma(y + 1) for y in counts
    ]
    fit = wm.fit(wm.Regression("y ~ 1", "negbin"), {"y": counts})

    actual = fit.estimate.distribution.compute_log_constant(fit.response, (np.log(theta),))

    assert actual == pytest.approx(expected, abs=2e-13, rel=0)


def test_loo_with_infinite_theta_and_sixty_million_cases_needs_no_gradient_sampler():
    x, y = np.repeat([0, 1], 12), np.tile(np.arange(12), 2)
    counts = np.ceil(3e7 * stats.binom.pmf(y, 11, 0.2 + 0.1 * x))
    models = {name: wm.Regression("y ~ x", name, weights="w") for name in ("poisson", "negbin")}

    result = wm.compare(models, {"x": x, "y": y, "w": counts}, criteria="psis", n_jobs=1)

    # On underdispersed data, 1 / theta has a gamma posterior of shape 1/2, which costs 1/2 in elpd.
    elpd = result.table["elpd_psis"]
    assert elpd["poisson"] - elpd["negbin"] == pytest.approx(0.5, abs=0.15)
    assert "divergences" not in result.table
