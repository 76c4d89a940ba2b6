"""Linear and generalised linear regressions, against statsmodels and scikit-learn."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.preprocessing import OneHotEncoder

import whichmodel as wm
from benchmarks.timing import Benchmark, register_job
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.cli.demos.cubic import simulate_cubic


def score_polynomials_with_peers(
    data: pd.DataFrame | Mapping[str, FloatArray], splits: Sequence[tuple[IntArray, IntArray]]
) -> FloatArray:
    """Return the AIC, BIC and cross-validated MSE of degrees 1 to 10, shape (10, 3).

    statsmodels does not count the variance as a parameter, so its penalty is added.
    """
    x, y, rows = np.asarray(data["x"]), np.asarray(data["y"]), []
    for degree in range(1, 11):
        design = np.vander(x, degree + 1, increasing=True)
        fit = sm.OLS(y, design).fit()
        model = LinearRegression(fit_intercept=False, tol=0)
        scores = cross_val_score(model, design, y, cv=splits, scoring="neg_mean_squared_error")
        rows.append([fit.aic + 2, fit.bic + np.log(len(y)), -scores.mean()])
    return np.array(rows)


def build_polynomial_benchmark(n: int) -> Benchmark:
    data, folds = pd.DataFrame(simulate_cubic(n, np.random.default_rng(0))), wm.KFold(5, seed=0)
    criteria = ["aic", "bic", "cv_mse"]

    def run_whichmodel() -> object:
        models = wm.polynomials("y ~ x", range(1, 11))
        return wm.compare(models, data, criteria=criteria, folds=folds).table[criteria]

    return Benchmark(
        run_whichmodel, partial(score_polynomials_with_peers, data, list(folds.split(data)))
    )


for n, target_speedup in ((150, 10), (100_000, 8)):
    title = f"Degrees 1-10: AIC, BIC and 5-fold MSE, n={n:,}"
    register_job(title, "statsmodels + scikit-learn", target_speedup)(
        partial(build_polynomial_benchmark, n)
    )


@register_job("10 nested logistic formulas: AIC and BIC, n=100,000", "statsmodels", 3)
def build_logistic_benchmark() -> Benchmark:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100_000, 10))).add_prefix("x")
    data["y"] = (data @ np.linspace(1, 0, 10) > rng.logistic(size=len(data))).astype(int)
    formulas = ["y ~ " + " + ".join(data.columns[:n_predictors]) for n_predictors in range(1, 11)]

    def run_whichmodel() -> object:
        models = [wm.Regression(formula, "binomial") for formula in formulas]
        return wm.compare(models, data, criteria=["aic", "bic"]).table[["aic", "bic"]]

    def run_peer() -> object:
        fits = (smf.logit(formula, data).fit(disp=False) for formula in formulas)
        return [[fit.aic, fit.bic] for fit in fits]

    return Benchmark(run_whichmodel, run_peer)


def simulate_counts(n: int, n_predictors: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, n_predictors))).add_prefix("x")
    return data.assign(y=rng.poisson(np.exp(0.5 * data.x0 + 0.3 * data.x1)))


def build_poisson_cv_benchmark(n: int, n_predictors: int, n_splits: int) -> Benchmark:
    data, folds = simulate_counts(n, n_predictors), wm.KFold(n_splits, seed=0)
    design, y = data.drop(columns="y").to_numpy(), data.y.to_numpy()

    def run_whichmodel() -> object:
        model = wm.Regression("y ~ .", "poisson")
        return wm.compare([model], data, criteria="cv_mse", folds=folds, n_jobs=1).table["cv_mse"]

    def run_peer() -> object:
        model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
        return np.mean((y - cross_val_predict(model, design, y, cv=folds)) ** 2)

    return Benchmark(run_whichmodel, run_peer)


register_job("Poisson, 500 predictors: 10-fold MSE, n=5,000", "scikit-learn", 1)(
    partial(build_poisson_cv_benchmark, 5000, 500, 10)
)
register_job("Poisson, 5 predictors: exact leave-one-out MSE, n=1,000", "scikit-learn", 5)(
    partial(build_poisson_cv_benchmark, 1000, 5, 1000)
)


@register_job("2,000 non-nested formulas: AIC and BIC, n=1,000", "statsmodels", 5)
def build_many_formulas_benchmark() -> Benchmark:
    data = simulate_counts(1000, 15)
    subsets = islice(combinations(data.columns[:-1], 5), 2000)
    formulas = ["y ~ " + " + ".join(subset) for subset in subsets]

    def run_peer() -> object:
        fits = (smf.ols(formula, data).fit() for formula in formulas)
        return [[fit.aic + 2, fit.bic + np.log(len(data))] for fit in fits]

    return Benchmark(
        lambda: wm.compare(formulas, data, criteria="aic,bic").table[["aic", "bic"]], run_peer
    )


@register_job("A category of 1,000 levels: log-likelihood, n=10,000", "scikit-learn, sparse", 1)
def build_many_levels_benchmark() -> Benchmark:
    data = simulate_counts(10_000, 2)
    data["site"] = pd.Categorical(np.arange(len(data)) % 1000)

    def run_peer() -> object:
        design = sparse.hstack(
            [data[["x0"]].to_numpy(), OneHotEncoder().fit_transform(data[["site"]])]
        )
        model = LinearRegression(fit_intercept=False, tol=1e-10).fit(design, data.y)
        variance = np.mean((data.y - model.predict(design)) ** 2)
        return -len(data) / 2 * (np.log(2 * np.pi * variance) + 1)

    return Benchmark(lambda: wm.fit("y ~ x0 + site", data).loglik, run_peer)


@register_job(
    "Two crossed categories of 1,000 levels: 10-fold MSE, n=20,000", "scikit-learn, sparse", 1
)
def build_crossed_levels_benchmark() -> Benchmark:
    rng, folds = np.random.default_rng(0), wm.KFold(10, seed=0)
    a, b = rng.integers(1000, size=(2, 20_000))
    y = rng.normal(size=1000)[a] + rng.normal(size=1000)[b] + rng.normal(size=len(a))
    data = pd.DataFrame({"y": y, "a": pd.Categorical(a), "b": pd.Categorical(b)})
    splits = list(folds.split(data))

    def run_whichmodel() -> object:
        result = wm.compare(["y ~ a + b"], data, criteria="cv_mse", folds=folds, n_jobs=1)
        return result.table["cv_mse"].iloc[0]

    def run_peer() -> object:
        design = OneHotEncoder().fit_transform(data[["a", "b"]])
        return np.mean((y - cross_val_predict(LinearRegression(), design, y, cv=splits)) ** 2)

    return Benchmark(run_whichmodel, run_peer)


@register_job(
    "Poisson, a category of 1,000 levels: log-likelihood, n=20,000", "scikit-learn, sparse", 1
)
def build_many_levels_poisson_benchmark() -> Benchmark:
    data = simulate_counts(20_000, 2)
    data["site"] = pd.Categorical(np.arange(len(data)) % 1000)

    def run_peer() -> object:
        site_indicators = OneHotEncoder().fit_transform(data[["site"]])
        design = sparse.hstack([data[["x0"]].to_numpy(), site_indicators], format="csr")
        model = PoissonRegressor(alpha=0, fit_intercept=False, tol=1e-8, max_iter=1000)
        return stats.poisson.logpmf(data.y, model.fit(design, data.y).predict(design)).sum()

    return Benchmark(
        lambda: wm.fit(wm.Regression("y ~ x0 + site", "poisson"), data).loglik, run_peer
    )
