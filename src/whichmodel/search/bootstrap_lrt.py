"""The parametric bootstrap test of the number of components (McLachlan 1987).

The likelihood ratio has no chi-square distribution here, and it grows with the number of starts.
Comparing a thorough search of the data with short searches of the replicates would reject too
often, so the tested ratio comes from the same short search as the replicates'.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from whichmodel.base.errors import UnavailableError
from whichmodel.comparison.checks.component_stability import get_models_by_count
from whichmodel.comparison.pairs.bootstrap import compute_monte_carlo_p, validate_replicates
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.components import HasComponents
from whichmodel.core.showing.findings import Finding
from whichmodel.parallel import seeded_map
from whichmodel.report.document import MethodSentence
from whichmodel.search.defaults import DEFAULT_REPLICATES
from whichmodel.search.mixture_grid import get_recommended_mixture

# The observed ratio is the median of several searches, so that one poor search cannot decide.
_N_OBSERVED_SEARCHES = 15
_BATCH_SIZE = 20
_TIE_TOLERANCE = 1e-6


def bootstrap_lrt(result: Comparison, replicates: int = DEFAULT_REPLICATES) -> pd.DataFrame:
    """Test each number of components against the next smaller, until one is not significant.

    The p-values join `result.table` as `blrt_p`, and the outcome joins the verdict. Where the
    models also differ in covariance structure, those with the recommended one are tested.

    Args:
        result: A comparison of mixtures or latent class models.
        replicates: The number of simulated data sets for each test, at least 19.

    Returns:
        A row per test: the smaller model (`against`), twice the gain in log-likelihood (`lr`), the
        same from the replicates' search (`lr_tested`), its 95% quantile (`critical`) and `p`.

    Raises:
        UnavailableError: Dependence was declared, or `result` has no two mixtures that differ
            only in their number of components.
    """
    validate_replicates(replicates)
    state = result.state
    if state.dependence.is_declared:
        raise UnavailableError("The bootstrap test simulates independent rows, and these are not.")
    selection = get_recommended_mixture(result)
    if selection is None or len(models_by_count := get_models_by_count(state, selection[0])) < 2:
        raise UnavailableError(
            "The bootstrap test needs mixtures that differ only in their number of components."
        )
    table = pd.DataFrame(_run_tests(state, models_by_count, replicates)).set_index("model")
    method = MethodSentence(
        f"Each number of {selection[1].plural} was tested against the next smaller by a parametric "
        f"bootstrap of the likelihood ratio with {replicates:,} replicates (McLachlan 1987), with "
        "the same search for the observed ratio as for the replicates.",
        ("mclachlan1987",),
    )
    title = "Bootstrap likelihood-ratio test"
    sentences = [_format_conclusion(table, models_by_count, selection[1])]
    result.add_finding(Finding(title, sentences, table, methods=[method]))
    result.add_column("blrt_p", dict(zip(table.index, table["p"], strict=True)))
    return table


def _run_tests(
    state: ComparisonState, models_by_count: dict[int, str], replicates: int
) -> Iterator[dict[str, str | float]]:
    seed, n_jobs = state.config.seed, state.config.n_jobs
    batches = [min(_BATCH_SIZE, replicates - start) for start in range(0, replicates, _BATCH_SIZE)]
    for (null_count, null_model), (_, model) in pairwise(models_by_count.items()):
        null_fit, fit = state.fits[null_model], state.fits[model]
        assert isinstance(fit, HasComponents)
        observed_gains = fit.compute_loglik_gains(null_count, False, _N_OBSERVED_SEARCHES, seed)
        observed = 2 * float(np.median(observed_gains))
        simulate_gains = partial(fit.compute_loglik_gains, null_count, True)
        label = f"Bootstrapping {model}"
        gains = seeded_map(simulate_gains, batches, seed=seed, n_jobs=n_jobs, label=label)
        simulated = 2 * np.concatenate(list(gains))
        p = compute_monte_carlo_p(observed - _TIE_TOLERANCE, simulated.tolist())
        yield {
            "model": model,
            "against": null_model,
            "lr": max(2 * (fit.loglik - null_fit.loglik), 0.0),
            "lr_tested": observed,
            "critical": float(np.quantile(simulated, 1 - SIGNIFICANCE_LEVEL)),
            "p": p,
        }
        if p > SIGNIFICANCE_LEVEL:
            return


def _format_conclusion(
    table: pd.DataFrame, models_by_count: dict[int, str], recommended: HasComponents
) -> str:
    """Relate the last test to the `recommended` count, which the tests do not change."""
    model, last_test = table.index[-1], table.iloc[-1]
    if last_test["p"] > SIGNIFICANCE_LEVEL:
        selected = last_test["against"]
        outcome = f"stops at '{selected}': '{model}' fits no better than chance allows"
    else:
        selected, outcome = model, f"prefers each larger model, up to '{model}'"
    sentence = f"The bootstrap likelihood-ratio test {outcome} (p = {last_test['p']:.2g})."
    count = next(count for count, name in models_by_count.items() if name == selected)
    if count > recommended.n_components:
        return f"{sentence} It detects any misfit of the model, not only further groups."
    if count < recommended.n_components:
        return f"{sentence} So the evidence for the recommended count is weak."
    return sentence
