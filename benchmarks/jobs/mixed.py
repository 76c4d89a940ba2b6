"""Mixed models, against R's lme4, glmmTMB and MuMIn, and mixedlm, gpboost and lme-python."""

import io
import subprocess
from collections.abc import Callable
from functools import cache, partial
from itertools import compress, product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import whichmodel as wm
from benchmarks.timing import Benchmark, build_r_workload, register_job

INSTEVAL_FORMULA = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
VERBAGG_FORMULA = "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
SALAMANDER_FORMULA = "count ~ spp + mined + (1 | site)"
PREDICTORS = [f"x{index}" for index in range(6)]
SIMULATED_FORMULA = f"y ~ {' + '.join(PREDICTORS)} + (1 | g)"


@cache
def load_r_data(expression: str) -> pd.DataFrame:
    command = ["Rscript", "-e", f"write.csv({expression}, row.names = FALSE)"]
    return pd.read_csv(io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout))


def load_verbagg() -> pd.DataFrame:
    data = load_r_data("lme4::VerbAgg")
    return data.assign(y=(data.r2 == "Y").astype(int))


def simulate_grouped_data() -> pd.DataFrame:
    """Simulate 50 groups of 20 rows. Three of the six predictors have an effect."""
    rng = np.random.default_rng(0)
    x, groups = rng.normal(size=(1000, 6)), np.arange(1000) % 50
    y = x[:, :3] @ [1, 0.5, 0.2] + rng.normal(size=50)[groups] + rng.normal(size=1000)
    return pd.DataFrame(x, columns=PREDICTORS).assign(y=y, g=[f"g{index}" for index in groups])


def is_no_worse(loglik: ArrayLike, peer_loglik: ArrayLike, max_gain: float = 0.1) -> bool:
    """Check that our maximum is at least the peer's, and close enough to be of the same model."""
    gains = np.subtract(loglik, peer_loglik)
    return bool(np.all((gains > -1e-4) & (gains < max_gain)))


def build_fit_benchmark(
    model: wm.Regression, data: pd.DataFrame, run_peer: Callable[[], object]
) -> Benchmark:
    return Benchmark(lambda: wm.fit(model, data).loglik, run_peer, is_no_worse)


INSTEVAL_TITLE = "InstEval: 73,421 rows, three crossed factors"


@register_job(INSTEVAL_TITLE, "lme4 (R)", 3)
def build_insteval_lme4_benchmark() -> Benchmark:
    data = load_r_data("lme4::InstEval")
    code = f"c(logLik(lmer({INSTEVAL_FORMULA}, rows, REML = FALSE)))"
    run_peer = build_r_workload("library(lme4)", code, warm_up=False, rows=data)
    return build_fit_benchmark(wm.Regression(INSTEVAL_FORMULA), data, run_peer)


@register_job(INSTEVAL_TITLE, "mixedlm", 2)
def build_insteval_mixedlm_benchmark() -> Benchmark:
    import mixedlm

    data = load_r_data("lme4::InstEval")

    def run_peer() -> float:
        return float(mixedlm.lmer(INSTEVAL_FORMULA, data, REML=False).logLik())

    return build_fit_benchmark(wm.Regression(INSTEVAL_FORMULA), data, run_peer)


VERBAGG_TITLE = "VerbAgg: binomial, two crossed factors"


@register_job(VERBAGG_TITLE, "glmmTMB (R)", 15)
def build_verbagg_glmmtmb_benchmark() -> Benchmark:
    data = load_verbagg()
    code = f"c(logLik(glmmTMB({VERBAGG_FORMULA}, d, binomial)))"
    run_peer = build_r_workload("library(glmmTMB)", code, d=data)
    return build_fit_benchmark(wm.Regression(VERBAGG_FORMULA, family="binomial"), data, run_peer)


@register_job(VERBAGG_TITLE, "gpboost", 1)
def build_verbagg_gpboost_benchmark() -> Benchmark:
    import gpboost

    data = load_verbagg()
    columns = pd.get_dummies(data[["Anger", "Gender", "btype", "situ"]], drop_first=True)
    design = columns.assign(intercept=1).to_numpy(float)

    def run_peer() -> float:
        model = gpboost.GPModel(
            group_data=data[["id", "item"]],
            likelihood="bernoulli_logit",
            matrix_inversion_method="cholesky",  # The default is stochastic, and slower here.
            num_parallel_threads=1,
        )
        model.fit(y=data.y, X=design)
        return -float(model.get_current_neg_log_likelihood())

    return build_fit_benchmark(wm.Regression(VERBAGG_FORMULA, family="binomial"), data, run_peer)


@register_job("Salamanders: zero-inflated negative binomial", "glmmTMB (R)", 5)
def build_salamander_benchmark() -> Benchmark:
    """glmmTMB uses the Laplace approximation, which is 0.05 below the integral."""
    data = load_r_data("glmmTMB::Salamanders")
    code = f"c(logLik(glmmTMB({SALAMANDER_FORMULA}, d, nbinom2, ziformula = ~mined)))"
    model = wm.Regression(SALAMANDER_FORMULA, family="negbin", zero_inflation="~ mined")
    return build_fit_benchmark(model, data, build_r_workload("library(glmmTMB)", code, d=data))


SUBSETS_TITLE = "All 64 subsets with a random intercept, n=1,000"


def build_subsets_benchmark(data: pd.DataFrame, run_peer: Callable[[], object]) -> Benchmark:
    def run_whichmodel() -> object:
        return np.sort(wm.all_subsets(SIMULATED_FORMULA, data, "aic", n_jobs=1).table.aic)

    return Benchmark(run_whichmodel, run_peer, partial(np.allclose, rtol=0, atol=1e-3))


@register_job(SUBSETS_TITLE, "MuMIn (R)", 30)
def build_subsets_mumin_benchmark() -> Benchmark:
    data = simulate_grouped_data()
    setup_code = 'library(lme4); library(MuMIn); options(na.action = "na.fail")'
    code = f'dredge(lmer({SIMULATED_FORMULA}, d, REML = FALSE), rank = "AIC")$AIC'
    return build_subsets_benchmark(data, build_r_workload(setup_code, code, d=data))


@register_job(SUBSETS_TITLE, "a loop over lme-python", 1)
def build_subsets_loop_benchmark() -> Benchmark:
    import lme_python
    import polars

    data = simulate_grouped_data()
    table = polars.DataFrame(data.to_dict("list"))
    subsets = [compress(PREDICTORS, mask) for mask in product([False, True], repeat=6)]
    formulas = [f"y ~ {' + '.join(['1', *subset])} + (1 | g)" for subset in subsets]

    def run_peer() -> object:
        return sorted(lme_python.lmer(formula, table, reml=False).aic for formula in formulas)

    return build_subsets_benchmark(data, run_peer)


HELD_OUT_DEVIANCE_CODE = f"""
compute_deviance <- function(k) {{
  model <- lmer({SIMULATED_FORMULA}, d[d$fold != k, ], REML = FALSE)
  test <- d[d$fold == k, ]
  errors <- split(test$y - predict(model, test, re.form = NA), test$g)
  covariance <- diag(sigma(model)^2, 20) + c(VarCorr(model)$g)
  log_determinant <- determinant(2 * pi * covariance)$modulus
  sum(sapply(errors, function(e) log_determinant + e %*% solve(covariance, e)))
}}
"""


@register_job("10-fold cross-validation of a linear mixed model, n=1,000", "lme4 (R)", 20)
def build_cross_validation_benchmark() -> Benchmark:
    """Both hold out the same whole groups, and sum their joint log densities."""
    folds = np.arange(1000) % 10
    data = simulate_grouped_data().assign(fold=folds)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(10)]

    def run_whichmodel() -> object:
        result = wm.compare([SIMULATED_FORMULA], data, criteria="cv", folds=splits, n_jobs=1)
        return result.table.cv.iloc[0]

    setup_code = f"library(lme4)\n{HELD_OUT_DEVIANCE_CODE}"
    run_peer = build_r_workload(setup_code, "sum(sapply(0:9, compute_deviance))", d=data)
    return Benchmark(run_whichmodel, run_peer)
