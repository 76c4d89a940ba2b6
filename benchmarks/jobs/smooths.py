"""Additive models, against mgcv."""

import numpy as np
import pandas as pd

import whichmodel as wm
from benchmarks.timing import Benchmark, build_r_workload, register_job
from whichmodel.core.capabilities.common import Predicts


def simulate_additive_data(row_count: int) -> pd.DataFrame:
    """Return Gu and Wahba's four test functions, of which the last is zero, with normal noise."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.uniform(size=(4, row_count))
    mean = 2 * np.sin(np.pi * a) + np.exp(2 * b)
    mean += 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "y": rng.normal(mean, 2)})


def build_additive_benchmark(basis_type: str) -> Benchmark:
    data = simulate_additive_data(20_000)
    formula = "y ~ " + " + ".join(f's({name}, bs="{basis_type}")' for name in "abcd")
    timed_code = f"fitted(bam({formula}, data=data, discrete=TRUE))[1:100]"

    def match_predictions(fit: object, expected: list[float]) -> bool:
        """bam rounds each predictor to 1,000 values, which moves a prediction by up to this."""
        assert isinstance(fit, Predicts)
        actual = fit.predict(data[:100])
        return bool(np.abs(actual - expected).max() < 0.05)

    run_peer = build_r_workload("library(mgcv)", timed_code, data=data)
    return Benchmark(lambda: wm.fit(formula, data), run_peer, match_predictions)


@register_job("Four Gaussian smooths, n=20,000", "mgcv, discrete bam", 2)
def build_thin_plate_benchmark() -> Benchmark:
    return build_additive_benchmark("tp")


@register_job("Four Gaussian smooths, cubic splines, n=20,000", "mgcv, discrete bam", 2)
def build_cubic_benchmark() -> Benchmark:
    return build_additive_benchmark("cr")
