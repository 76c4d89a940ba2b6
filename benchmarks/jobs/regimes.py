"""Hidden Markov and GARCH models, against hmmlearn and arch."""

import numpy as np

import whichmodel as wm
from benchmarks.timing import Benchmark, register_job


@register_job("Hidden Markov models of 1 to 5 states, n=5,000, 10 starts", "hmmlearn", 10)
def build_hidden_markov_benchmark() -> Benchmark:
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(0)
    spells = np.repeat(rng.integers(3, size=5000), rng.geometric(0.05, 5000))[:5000]
    y = rng.normal(np.array([0.1, 0, -0.3])[spells], np.array([0.5, 1.1, 2.5])[spells])

    def run_whichmodel() -> object:
        return [wm.fit(wm.HiddenMarkov(count), {"y": y}).loglik for count in range(1, 6)]

    def score_peer(count: int, seed: int) -> float:
        """Score the estimate from its stationary distribution, as ours is."""
        model = GaussianHMM(count, n_iter=100, random_state=seed, implementation="scaling")
        model.fit(y[:, None])
        model.startprob_ = model.get_stationary_distribution()
        return model.score(y[:, None])

    def run_peer() -> object:
        return [max(score_peer(count, seed) for seed in range(10)) for count in range(1, 6)]

    return Benchmark(run_whichmodel, run_peer, lambda a, b: (np.subtract(a, b) > -0.01).all())


@register_job("GARCH(1,1) with t errors, n=2,000", "arch", 2)
def build_garch_benchmark() -> Benchmark:
    from arch import arch_model

    y, variance = np.random.default_rng(0).standard_t(6, 2000) * np.sqrt(4 / 6), 1.0
    for step in range(len(y)):
        y[step] *= np.sqrt(variance)
        variance = 0.03 + 0.09 * y[step] ** 2 + 0.88 * variance
    return Benchmark(
        lambda: wm.fit(wm.GARCH("y", distribution="t"), {"y": y}).loglik,
        lambda: arch_model(y, dist="t").fit(disp="off", backcast=y.var()).loglikelihood,
        lambda ours, theirs: abs(ours - theirs) < 0.01,
    )
