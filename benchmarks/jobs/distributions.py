"""Regressions with several linear predictors, against statsmodels and R's ordinal."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import whichmodel as wm
from benchmarks.timing import Benchmark, build_r_workload, register_job

ROW_COUNT = 50_000
TERMS = "x0 + x1 + x2 + x3 + x4"


def simulate_outcomes() -> pd.DataFrame:
    """Return five predictors, a zero-inflated count and a rating with five levels."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5))).add_prefix("x")
    eta = data.to_numpy() @ [0.3, -0.2, 0.1, 0.4, 0]
    counts = rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2))
    is_extra_zero = rng.random(ROW_COUNT) < special.expit(0.8 * data["x0"] - 1)
    latent = 2 * eta + rng.logistic(size=ROW_COUNT)
    return data.assign(
        count=np.where(is_extra_zero, 0, counts), rating=np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])
    )


def match_logliks(actual: float, expected: float) -> bool:
    return abs(actual - expected) < 1e-2


@register_job(f"Zero-inflated negative binomial, n={ROW_COUNT:,}", "statsmodels", 20)
def build_zero_inflated_benchmark() -> Benchmark:
    data = simulate_outcomes()
    design = sm.add_constant(data[TERMS.split(" + ")].to_numpy())

    def run_whichmodel() -> object:
        model = wm.Regression(f"count ~ {TERMS}", "negbin", zero_inflation="~ x0 + x1")
        return wm.fit(model, data).loglik

    def run_peer() -> object:
        model = sm.ZeroInflatedNegativeBinomialP(data["count"].to_numpy(), design, design[:, :3])
        return model.fit(maxiter=200, disp=False, skip_hessian=True).llf

    return Benchmark(run_whichmodel, run_peer, match_logliks)


@register_job(f"Ordinal logit with 5 levels, n={ROW_COUNT:,}", "R ordinal", 8)
def build_ordinal_benchmark() -> Benchmark:
    data = simulate_outcomes()
    run_peer = build_r_workload(
        "library(ordinal); data$rating <- ordered(data$rating)",
        f"clm(rating ~ {TERMS}, data = data)$logLik",
        data=data,
    )
    return Benchmark(
        lambda: wm.fit(wm.Regression(f"rating ~ {TERMS}", "ordinal"), data).loglik,
        run_peer,
        match_logliks,
    )
