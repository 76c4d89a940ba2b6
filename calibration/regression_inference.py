"""`python -m calibration.regression_inference`: interval coverage and residual check rates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import click
import numpy as np
import pandas as pd
from scipy.special import expit

import whichmodel as wm
from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import has_code
from whichmodel.core.capabilities.intervals import HasIntervals

type Sampler = Callable[[FloatArray, np.random.Generator], FloatArray]
"""Draws an outcome for each value of the linear predictor 1 + x / 2."""

_SLOPE, _GROUP_COUNT = 0.5, 12
_RESIDUAL_SIZES, _COVERAGE_SIZES = (50, 200, 1000, 20_000), (36, 240)


@dataclass(frozen=True)
class Case:
    """`dependence` is the argument of `compare` that declares it: "groups", "time" or None."""

    family: str
    sample: Sampler
    options: Mapping[str, str] | None = None
    dependence: str | None = None

    def compare_models(
        self, formulas: list[str], n: int, rng: np.random.Generator
    ) -> wm.Comparison:
        samplers = {"groups": _sample_grouped_noise, "time": _sample_serial_noise}
        x = samplers[self.dependence](n, rng) if self.dependence else rng.normal(size=n)
        data = {"x": x, "z": 0.5 * x + rng.normal(size=n), "y": self.sample(1 + _SLOPE * x, rng)}
        options = dict(self.options or {})
        return wm.compare(
            [wm.Regression(formula, self.family, **options) for formula in formulas],  # type: ignore[arg-type]
            data,
            criteria="cv" if self.dependence else "aicc",
            folds=4,
            groups=np.arange(n) % _GROUP_COUNT if self.dependence == "groups" else None,
            time=np.arange(n) if self.dependence == "time" else None,
            detect_dependence=False,
            n_jobs=1,
        )


def _sample_grouped_noise(n: int, rng: np.random.Generator) -> FloatArray:
    """Half of the variance lies between the groups."""
    return (
        rng.normal(size=_GROUP_COUNT)[np.arange(n) % _GROUP_COUNT] + rng.normal(size=n)
    ) / 2**0.5


def _sample_serial_noise(n: int, rng: np.random.Generator) -> FloatArray:
    """An AR(1) series with coefficient 0.6."""
    from scipy.signal import lfilter

    return np.asarray(lfilter([0.8], [1, -0.6], rng.normal(size=n + 20)))[20:]


def _sample_counts(theta: float, zero_share: float = 0.0) -> Sampler:
    def sample_counts(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
        counts = rng.poisson(rng.gamma(theta, np.exp(eta) / theta))
        return counts * (rng.random(len(eta)) >= zero_share).astype(float)

    return sample_counts


def _sample_t(df: float) -> Sampler:
    return lambda eta, rng: eta + rng.standard_t(df, len(eta))


def _sample_gamma(shape: float) -> Sampler:
    return lambda eta, rng: rng.gamma(shape, np.exp(eta) / shape)


CORRECT_MODELS = {
    "gaussian": Case("gaussian", lambda eta, rng: rng.normal(eta)),
    "gamma": Case("gamma", _sample_gamma(2)),
    "poisson": Case("poisson", _sample_counts(1e9)),
    "sparse poisson": Case("poisson", lambda eta, rng: rng.poisson(np.exp(eta - 2)).astype(float)),
    "negbin": Case("negbin", _sample_counts(2)),
    "zero-inflated negbin": Case("negbin", _sample_counts(2, 0.3), {"zero_inflation": "~ 1"}),
    "gaussian, 12 groups": Case(
        "gaussian", lambda eta, rng: eta + _sample_grouped_noise(len(eta), rng), None, "groups"
    ),
    "gaussian, AR(1)": Case(
        "gaussian", lambda eta, rng: eta + _sample_serial_noise(len(eta), rng), None, "time"
    ),
}
WRONG_MODELS = {
    "trivial: t(30) as gaussian": Case("gaussian", _sample_t(30)),
    "trivial: theta 40 as poisson": Case("poisson", _sample_counts(40)),
    "t(3) as gaussian": Case("gaussian", _sample_t(3)),
    "gamma(4) as gaussian": Case("gaussian", lambda eta, rng: eta + rng.gamma(4, 1, len(eta))),
    "theta 2 as poisson": Case("poisson", _sample_counts(2)),
    "15% extra zeros as poisson": Case("poisson", _sample_counts(1e9, 0.15)),
    "30% extra zeros as negbin": Case("negbin", _sample_counts(20, 0.3)),
}
_BINARY = Case("binomial", lambda eta, rng: rng.binomial(1, expit(eta)).astype(float))


def measure_flag_rate(case: Case, n: int, draws: int, rng: np.random.Generator) -> float:
    results = (case.compare_models(["y ~ x"], n, rng) for _ in range(draws))
    return float(np.mean([has_code(result.diagnostics, "poor_fit") for result in results]))


def measure_coverage(case: Case, n: int, draws: int, rng: np.random.Generator) -> pd.Series:
    """Return how often 95% intervals cover the slope: in the true model, and on average.

    A sample without an interval, as under separation, is left out.
    """
    covered = []
    for _ in range(draws):
        result = case.compare_models(["y ~ x", "y ~ x + z"], n, rng)
        fit = next(iter(result.fits.values()))
        assert isinstance(fit, HasIntervals)
        tables = fit.estimates(), result.coefficients(interval=True)
        limits = [table.reindex(["x"]).iloc[0] for table in tables]
        covered.append(
            [abs(_SLOPE - row["estimate"]) / (row["high"] - row["estimate"]) for row in limits]
        )
    ratios = pd.DataFrame(covered, columns=["single", "averaged"])
    return (ratios <= 1).sum() / ratios.count()


@click.command()
@click.option("--draws", default=400, show_default=True, type=click.IntRange(min=10))
@click.option("--seed", default=0, show_default=True, type=click.IntRange(min=0))
def main(draws: int, seed: int) -> None:
    """Print the rates. The largest sample size uses a tenth of the draws."""
    rng = np.random.default_rng(seed)
    flag_rates = {
        name: {
            n: measure_flag_rate(case, n, draws // (10 if n > 1000 else 1), rng)
            for n in _RESIDUAL_SIZES
        }
        for name, case in (CORRECT_MODELS | WRONG_MODELS).items()
    }
    click.echo(f"Share with poor_fit, by n\n{pd.DataFrame(flag_rates).T.round(3)}\n")
    coverage = {
        name: pd.concat({n: measure_coverage(case, n, draws, rng) for n in _COVERAGE_SIZES})
        for name, case in (CORRECT_MODELS | {"binomial": _BINARY}).items()
    }
    click.echo(f"Coverage of 95% intervals, by n\n{pd.DataFrame(coverage).T.round(3)}")


if __name__ == "__main__":
    main()
