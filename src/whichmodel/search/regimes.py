"""`compare_regimes`: the number of regimes in a series, against what imitates them.

Hidden states can also describe heavy tails, skewness, smooth changes in volatility and plain
autocorrelation. So a model of each stands beside them, and each counts as one regime.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import Unpack

import pandas as pd

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import UnavailableError
from whichmodel.base.progress import track_progress
from whichmodel.base.text_formatting import format_count, format_model_names
from whichmodel.base.validation import validate_integer
from whichmodel.comparison.compare import CompareOptions, compare, list_dependence_columns
from whichmodel.comparison.compare import fit as fit_model
from whichmodel.comparison.criterion_selection import (
    select_leading_rankings,
    select_verdict_rankings,
)
from whichmodel.comparison.ranking import STRONG_EVIDENCE, CriterionRanking
from whichmodel.comparison.recommendation import recommend_by_criteria
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.model import Candidate, Fit, fit_each
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.mixture.candidate import normalise_columns
from whichmodel.families.time_series.arima.candidate import ARIMA
from whichmodel.families.time_series.garch.candidate import GARCH
from whichmodel.families.time_series.markov.candidate import MAX_STATES, HiddenMarkov
from whichmodel.families.time_series.markov.coordinates import ChainLayout
from whichmodel.families.time_series.markov.fit import HiddenMarkovFit
from whichmodel.families.time_series.markov.persistence import fit_vector_autoregression
from whichmodel.reading.column_selection import choose_columns, list_named_columns
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import MethodSentence
from whichmodel.search.defaults import DEFAULT_MAX_STATES

_TITLE = "Regimes"
_MAX_T_STATES = 3
_MIN_VALUES_PER_PARAMETER = 3
_METHOD = MethodSentence(
    "Hidden Markov models were compared with models of one regime, which describe heavy tails, "
    "skewness and, for a single series, gradually changing volatility and autocorrelation."
)


@dataclass(frozen=True)
class _Baseline:
    """A model of one regime. `feature` is what it describes, as a noun phrase."""

    model: Candidate
    feature: str


def compare_regimes(
    data: DataSource,
    columns: str | Sequence[str] | None = None,
    max_states: int | None = None,
    *,
    criteria: str | Iterable[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Compare hidden Markov models of a series with models of one regime.

    Args:
        data: As for `compare`.
        columns: As for `HiddenMarkov`. The GARCH and ARMA baselines need a single column.
        max_states: The largest number of states. By default 5, or fewer for a short series.
        criteria: By default AIC and BIC. The count is that of BIC's choice.
        options: Keywords of `compare`, such as `time` or `seed`.

    Returns:
        The comparison, which recommends a number of regimes. It recommends none if no switching
        model can be fitted, or if the series drifts as prices do.

    Raises:
        InputError: An argument is invalid, the times are irregular, or the series is too short.
    """
    columns, reserved = normalise_columns(columns), list_dependence_columns(options)
    rows = load_rows(data, "A search for regimes", (*list_named_columns(columns), *reserved))
    names, column_diagnostic = choose_columns(rows, columns, "numeric", reserved)
    if max_states is None:
        max_states = _choose_max_states(rows.n_rows, len(names))
    limits.check_size_limit(validate_integer(max_states, "max_states", 2), MAX_STATES, "states")
    # A pandas table stays one, so that a Series as `time` is matched to it by label.
    table, seed = data if isinstance(data, pd.DataFrame) else rows, options.get("seed", 0)
    normal = fit_model(HiddenMarkov(1, names), table, seed=seed, time=options.get("time"))
    baselines, omitted = _build_baselines(names), list[str]()
    models = {name: item.model for name, item in baselines.items()} | {
        model.name: model for model in _iterate_switching_models(names, max_states)
    }
    fits = _fit_regular_models(models, normal.data, seed, omitted)
    # Independent states can imitate only as many regimes as they have components.
    for count in range(2, _get_regime_count(min(fits.values(), key=_compute_bic)) + 1):
        mixture = HiddenMarkov(count, names, independent=True)
        baselines[mixture.name] = _Baseline(mixture, "independent steps of a non-normal shape")
        fits |= _fit_regular_models({mixture.name: mixture}, normal.data, seed, omitted)
    comparison = compare(fits, table, criteria=criteria or ("aic", "bic"), **options)
    if omitted:
        message = f"Left out {format_model_names(omitted)}: a state collapses, or the fit failed."
        comparison.add_diagnostic(Diagnostic("models_omitted", message))
    if column_diagnostic is not None:
        comparison.add_diagnostic(column_diagnostic)
    finding = _count_regimes(comparison.state, baselines, len(names))
    if (obstacle := _explain_unknown_count(fits, normal, names)) is not None:
        recommendation = Recommendation(None, f"The number of regimes is unknown: {obstacle}")
        finding = Finding(_TITLE, methods=[_METHOD], recommendation=recommendation)
    if finding is not None:
        comparison.add_finding(finding, first=True)
    return comparison


def select_switching_model(comparison: Comparison) -> tuple[str, HiddenMarkovFit]:
    """Return the recommended model if it has several regimes, and else the best that has."""
    ranking = select_leading_rankings(comparison.state)[-1]
    fits = {
        name: fit
        for name in ranking.eligible
        if isinstance(fit := comparison.fits[name], HiddenMarkovFit) and fit.regime_count > 1
    }
    if not fits:
        raise UnavailableError("No model of several regimes could be fitted.")
    name = min(fits, key=lambda name: (name != comparison.recommended, ranking.totals[name]))
    return name, fits[name]


def _choose_max_states(step_count: int, column_count: int) -> int:
    max_parameters = step_count * column_count / _MIN_VALUES_PER_PARAMETER
    counts = (
        count
        for count in range(2, DEFAULT_MAX_STATES + 1)
        if ChainLayout(count, column_count, False, False).parameter_count <= max_parameters
    )
    return max(counts, default=2)


def _build_baselines(columns: Sequence[str]) -> dict[str, _Baseline]:
    baselines = {
        "normal": _Baseline(HiddenMarkov(1, columns), "independent normal steps"),
        "Student t": _Baseline(HiddenMarkov(1, columns, "t"), "heavy tails alone"),
    }
    if len(columns) == 1:
        garch, arma = GARCH(columns[0], distribution="t"), ARIMA(columns[0], (1, 0, 1))
        baselines["GARCH-t"] = _Baseline(garch, "gradual changes in volatility")
        baselines["ARMA(1,1)"] = _Baseline(arma, "autocorrelated steps")
    return baselines


def _iterate_switching_models(columns: Sequence[str], max_states: int) -> Iterator[HiddenMarkov]:
    for distribution, max_count in (("normal", max_states), ("t", min(max_states, _MAX_T_STATES))):
        for count in range(2, max_count + 1):
            yield HiddenMarkov(count, columns, distribution)


def _fit_regular_models(
    models: Mapping[str, Candidate], steps: Dataset, seed: int, omitted: list[str]
) -> dict[str, Fit]:
    """Return the fits that converge, and append the names of the others to `omitted`."""
    named_models = track_progress(models.items(), len(models), "Fitting")
    fits = fit_each(named_models, steps, lambda model: model.fit(steps, seed))
    omitted += (name for name, item in fits.items() if not item.converged)
    return {name: item for name, item in fits.items() if item.converged}


def _compute_bic(fitted: Fit) -> float:
    return fitted.n_params * log(fitted.n_obs) - 2 * fitted.loglik


def _get_regime_count(fitted: Fit) -> int:
    return fitted.regime_count if isinstance(fitted, HiddenMarkovFit) else 1


def _explain_unknown_count(
    fits: Mapping[str, Fit], normal: Fit, columns: Sequence[str]
) -> str | None:
    """Return why the ranking of `fits` does not give the number of regimes, if it does not."""
    assert isinstance(normal, HiddenMarkovFit)
    if all(_get_regime_count(item) == 1 for item in fits.values()):
        return (
            "no switching model could be fitted, because a state collapses onto a few steps or "
            "onto repeated values."
        )
    best, values = min(fits.values(), key=_compute_bic), normal.encoder.series.values
    if (autoregression := fit_vector_autoregression(values)) is None:
        return None
    margin = _compute_bic(best) - autoregression.bic
    is_imitation = _get_regime_count(best) > 1 and margin > 0
    if is_imitation or _get_regime_count(best) == 1:
        for column, has_unit_root in zip(columns, autoregression.has_unit_roots, strict=True):
            if has_unit_root:
                return (
                    f"{column!r} drifts like a random walk, and a state has a constant mean. "
                    "Model its changes or, for prices, its returns."
                )
    if is_imitation and len(columns) > 1:
        return (
            f"BIC prefers a vector autoregression to any switching model, by {margin:,.1f}. Name "
            "one column, to compare with the ARMA and GARCH baselines."
        )
    return None


def _count_regimes(
    state: ComparisonState, baselines: dict[str, _Baseline], column_count: int
) -> Finding | None:
    consistent = next(iter(select_verdict_rankings(state, "truth")), None)
    ranking = consistent or next(iter(select_verdict_rankings(state, "prediction")), None)
    name = consistent.best if consistent else recommend_by_criteria(state).model
    if ranking is None or name is None:
        return None
    fit, label = state.fits[name], ranking.criterion.label
    count = _get_regime_count(fit)
    rivals = [item for item in ranking.eligible if _get_regime_count(state.fits[item]) != count]
    margin = _format_margin(ranking, name, rivals)
    if consistent is None:
        reason = f"no other count predicts clearly better by {label}"
    elif count == 1:
        reason = f"{label} prefers {baselines[name].feature} to any switching model{margin}"
    else:
        reason = f"{label} prefers that count to every other{margin}"
    headline = f"Keep {format_count(count, 'regime')} (model '{name}'): {reason}."
    recommendation = Recommendation(name, headline, count)
    if not isinstance(fit, HiddenMarkovFit) or count == 1:
        return Finding(_TITLE, methods=[_METHOD], recommendation=recommendation)
    sentences, fitted_counts = [], set(map(_get_regime_count, state.fits.values()))
    if unfitted := [str(item) for item in range(2, count) if item not in fitted_counts]:
        sentences.append(f"No model of {' or '.join(unfitted)} states could be fitted.")
    if eligible := [item for item in baselines if item in ranking.eligible and consistent]:
        nearest = min(eligible, key=ranking.totals.__getitem__)
        gap = ranking.compute_gap(nearest, name)
        sentences.append(f"The best model of one regime, '{nearest}', is {gap:,.1f} behind.")
    if column_count > 1:
        sentences.append(
            "With several columns there is no GARCH baseline, so the states may describe gradual "
            "changes in volatility. To check that, name one column."
        )
    return Finding(
        _TITLE,
        sentences,
        fit.states(),
        methods=[_METHOD],
        is_requested=True,
        leading_chart_kind="states",
        recommendation=recommendation,
    )


def _format_margin(ranking: CriterionRanking, name: str, rivals: Sequence[str]) -> str:
    if not rivals:
        return ""
    gap = min(ranking.compute_gap(rival, name) for rival in rivals)
    return f", by {'only ' * (gap < STRONG_EVIDENCE)}{gap:,.1f}"
