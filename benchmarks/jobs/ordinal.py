"""Factor models of ratings. Our time covers the likelihood's maximum and its precise value."""

from functools import partial
from itertools import count

import numpy as np
import pandas as pd

import whichmodel as wm
from benchmarks.timing import Benchmark, build_r_workload, register_job
from whichmodel.core.model import Fit

FIT_COUNTER = count()


def simulate_ratings(
    n: int, factor_count: int, items_per_factor: int, missing_rate: float
) -> tuple[str, pd.DataFrame]:
    """Return the syntax and `n` rows of skewed six-point items that measure correlated factors."""
    rng, p = np.random.default_rng(0), factor_count * items_per_factor
    scores = 0.85 * rng.normal(size=(n, factor_count)) + 0.5 * rng.normal(size=(n, 1))
    loadings = rng.uniform(0.45, 0.8, p)
    latent = np.repeat(scores, items_per_factor, axis=1) * loadings + rng.uniform(-0.6, 0.6, p)
    latent += rng.normal(size=(n, p)) * np.sqrt(1 - loadings**2)
    data = pd.DataFrame(1.0 + np.digitize(latent, (-1.4, -0.7, -0.2, 0.4, 1.1))).add_prefix("x")
    lines = (
        f"f{factor} =~ {' + '.join(names)}"
        for factor, names in enumerate(np.reshape(data.columns, (factor_count, -1)))
    )
    return "\n".join(lines), data.mask(rng.random(data.shape) < missing_rate)


def fit_uncached_cfa(syntax: str, data: pd.DataFrame, link: str) -> Fit:
    """Fit `syntax` with a unique comment appended, which bypasses the cache of parsed models."""
    return wm.fit(wm.CFA(f"{syntax} # {next(FIT_COUNTER)}", ordered=True, link=link), data)


def build_lavaan_benchmark(n: int, factor_count: int, items: int, link: str) -> Benchmark:
    """Time our maximum-likelihood fit together with the WLSMV statistic that lavaan computes."""
    syntax, data = simulate_ratings(n, factor_count, items, 0.01)
    call = f'cfa("{syntax}", d, ordered = TRUE, missing = "pairwise", se = "none")'
    return Benchmark(
        lambda: fit_uncached_cfa(syntax, data, link).statistics["chisq"],
        build_r_workload(
            "suppressMessages(library(lavaan))", f"{call}@test$scaled.shifted$stat", d=data
        ),
        partial(np.allclose, rtol=1e-3),
    )


for n, factor_count, items in ((2800, 5, 5), (1000, 8, 6)):
    for link in ("probit", "logit"):
        title = (
            f"Ordinal CFA, {factor_count * items} items, {factor_count} factors, n={n:,}, {link}"
        )
        register_job(title, "lavaan WLSMV", 1)(
            partial(build_lavaan_benchmark, n, factor_count, items, link)
        )


@register_job("Graded response model, 25 items, 5 factors, n=2,800", "mirt QMCEM", 100)
def build_mirt_benchmark() -> Benchmark:
    """Compare the slopes, since mirt's log-likelihood has a large integration error."""
    syntax, data = simulate_ratings(2800, 5, 5, 0.01)
    factors = [f"F{k} = {5 * k + 1}-{5 * k + 5}" for k in range(5)]
    model = "\n".join([*factors, "COV = F0*F1*F2*F3*F4"])
    timed_code = (
        f'fit <- mirt(d, mirt.model("{model}"), "graded", method = "QMCEM", verbose = FALSE); '
        "unname(rowSums(coef(fit, simplify = TRUE)$items[, 1:5]))"
    )
    return Benchmark(
        lambda: fit_uncached_cfa(syntax, data, "logit").slopes.sum(axis=1),
        build_r_workload("suppressMessages(library(mirt))", timed_code, warm_up=False, d=data),
        partial(np.allclose, rtol=0.1),
    )
