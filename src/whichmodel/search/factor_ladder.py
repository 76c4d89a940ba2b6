"""The number of factors: exploratory models from zero factors upward, and the major ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count
from whichmodel.base.validation import validate_integer
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.comparison.compare import CompareOptions, compare, list_dependence_columns
from whichmodel.comparison.criterion_selection import select_leading_rankings
from whichmodel.comparison.result import Comparison
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.exploratory import EFA, compute_max_factors
from whichmodel.families.factor.fit import FactorFit
from whichmodel.families.factor.major_factors import (
    MajorFactors,
    count_major_factors,
    count_ordinal_factors,
)
from whichmodel.families.factor.ordinal.fit import OrdinalFit
from whichmodel.families.factor.ordinal.responses import Responses
from whichmodel.families.factor.parallel_analysis import (
    run_parallel_analysis,
    run_polychoric_analysis,
)
from whichmodel.families.factor.presentation import ParallelAnalysis, build_solution_tables
from whichmodel.families.factor.solution import FactorSolution
from whichmodel.reading.column_selection import choose_columns, list_named_columns
from whichmodel.reading.tables import load_data
from whichmodel.report.document import MethodSentence

# Wide data can identify dozens of factors, and each surplus factor needs many restarts.
_DEFAULT_MAX_FACTORS = 20
_METHOD = (
    "The number of major factors was that of parallel analysis, less one if a factor had no item "
    "of its own. It was raised while further factors were significant, stood out from the "
    "remaining misfit and had items of their own under oblimin rotation."
)
_SKEW_METHOD = "Where rows were available, correlations were first corrected for the items' skew."


def factor_ladder(
    data: DataSource | Moments,
    columns: str | Sequence[str] | None = None,
    *,
    most: int | None = None,
    rotation: str = "oblimin",
    show: int | Iterable[int] = (),
    ordered: bool | None = None,
    link: str = "probit",
    criteria: str | Iterable[str] | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Recommend the number of major factors, and compare 0, 1, 2, ... by AIC, BIC, sBIC and CV.

    Args:
        data: A table, a path, or `Moments`, which allows no CV.
        columns: Names, or ranges such as "A1:O5". By default, the items: the columns that share
            a rating scale, or else the numeric ones without IDs, totals and background variables.
        most: The largest number of factors. By default, what the columns can identify, up to 20.
            Ordered items, whose fits are slower, stop at one more than a quick count finds.
        rotation: The rotation of the reported loadings.
        show: The numbers of factors whose solutions are printed beside the recommended one.
        ordered: Whether the items are ordered categories. By default, as `EFA` decides.
        link: The link of ordered items.
        criteria: Criteria to use instead of the four above. Ordered items have CV only if named.
        options: The other keywords of `compare`.

    Returns:
        The comparison. Its `recommended` model has the major factors, whatever the `criteria`.

    Raises:
        InputError: There are fewer than 3 columns, or `most` or `show` exceeds what they identify.
    """
    table = load_data(data, list_named_columns(columns))
    names, diagnostic = choose_columns(table, columns, "items", list_dependence_columns(options))
    max_factors = _resolve_max_factors(most, len(names))
    displayed_counts = list(show) if isinstance(show, Iterable) else [show]
    for count in displayed_counts:
        if count not in range(1, max_factors + 1):
            raise InputError(
                f"The ladder has no solution with {count!r} factors: it ends at {max_factors}."
            )
    independence = EFA(0, names, rotation=rotation, ordered=ordered, link=link)
    max_count = max(max_factors, _resolve_max_factors(None, len(names)))
    analysis = None
    if (responses := _find_ordinal_responses(independence, table, options)) is not None:
        seed = validate_integer(options.get("seed", 0), "seed", minimum=0)
        analysis = run_polychoric_analysis(responses, seed)
        if most is None:
            likely_count = max(analysis.n_factors, _screen_count(responses, seed, max_count))
            max_factors = min(max(likely_count + 1, 2, *displayed_counts), max_factors)
    if criteria is None:
        has_quick_folds = not isinstance(table, Moments) and responses is None
        criteria = "aic,bic,sbic,cv" if has_quick_folds else "aic,bic,sbic"
    models = [replace(independence, factors=count) for count in range(max_factors + 1)]
    result = compare(models, table, criteria=criteria, **options)
    if diagnostic is not None:
        result.add_diagnostic(diagnostic)
    fits = list(result.fits.values())
    if analysis is not None and isinstance(fits[0], OrdinalFit):
        ordinal_fits = [fit for fit in fits if isinstance(fit, OrdinalFit)]
        major = count_ordinal_factors(ordinal_fits, analysis.n_factors)
        method = _METHOD
    else:
        observations = next(fit for fit in fits if isinstance(fit, FactorFit)).observations
        analysis = run_parallel_analysis(observations, result.state.config.seed)
        major = count_major_factors(observations, _compute_margins(analysis), max_count)
        method = f"{_METHOD} {_SKEW_METHOD}"
    kept_count = min(major.count, max_factors)
    model = models[kept_count].name
    finding = Finding(
        "Major factors",
        sentences=list(_explain_disagreement(result.state, model, major)),
        methods=[MethodSentence(method)],
        recommendation=Recommendation(
            model, _format_headline(major, kept_count, len(names)), kept_count
        ),
    )
    result.add_finding(replace(analysis, sentences=()), first=True)
    result.add_finding(finding, first=True)
    for count in dict.fromkeys([kept_count, *map(int, displayed_counts)]):
        name = models[count].name
        for title, estimates in _build_tables(result, name, count in displayed_counts).items():
            result.add_finding(Finding(f"{title}: {name}", table=estimates, is_requested=True))
    return result


def _find_ordinal_responses(
    model: EFA, table: Dataset | Moments, options: CompareOptions
) -> Responses | None:
    """Return the answers of the rows that a comparison would use, if `model` is ordinal there."""
    if isinstance(table, Moments) or (model.ordered is False):
        return None
    columns = {
        name: table[name] for name in list_dependence_columns(options) if name in table.names
    }
    rows = select_common_rows(table, {model.name: model.needs}, options.get("missing"), columns)[0]
    if not model.resolve_likelihood(rows).is_ordinal:
        return None
    return Responses.from_data(rows, model.variables)


def _screen_count(responses: Responses, seed: int, max_count: int) -> int:
    """Count the factors under the normal likelihood, which is quick and seldom finds too few."""
    observations = Observations.from_rows(responses.names, responses.to_values(), None, False)
    margins = _compute_margins(run_parallel_analysis(observations, seed))
    return count_major_factors(observations, margins, max_count).count


def _compute_margins(analysis: ParallelAnalysis) -> FloatArray:
    return np.asarray(analysis.eigenvalues["observed"] - analysis.eigenvalues["reference"])


def _build_tables(result: Comparison, name: str, is_complete: bool) -> Mapping[str, pd.DataFrame]:
    """Return all the tables of model `name`, or only its loadings and factor correlations."""
    fit = result.fits[name]
    if is_complete:
        return fit.build_tables()
    if isinstance(fit, FactorSolution) and fit.latent_estimate.layout.latent:
        return build_solution_tables(fit.standardised, fit.candidate.rotation)
    return {}


def _format_headline(major: MajorFactors, kept_count: int, n_columns: int) -> str:
    if not kept_count:
        return "Keep no factor: the columns have no major factor in common."
    advice = f"Keep {format_count(kept_count, 'factor')}"
    if major.count == kept_count:
        return f"{advice}: that is the number of major factors in these {n_columns} columns."
    if kept_count == compute_max_factors(n_columns):
        return f"{advice}, the most that {n_columns} columns can identify. The data have more."
    return (
        f"{advice} at least: the ladder ends there, and the data have {major.count} major ones. "
        "Raise --max (most= in Python)."
    )


def _explain_disagreement(state: ComparisonState, model: str, major: MajorFactors) -> Iterator[str]:
    """Explain why a leading criterion prefers another count to the recommended `model`."""
    index_by_name = {name: index for index, name in enumerate(state.fits)}
    offsets = [
        index_by_name[ranking.best] - index_by_name[model]
        for ranking in select_leading_rankings(state)
        if model not in ranking.tied
    ]
    if max(offsets, default=0) > 0 and major.has_minor_factors:
        yield (
            "The likelihood also finds minor factors, such as pairs of like-worded items. They "
            "improve the fit, but are too small or have too few items to keep."
        )
    elif max(offsets, default=0) > 0:
        yield "Further factors are no larger than those that noise or skewed items produce."
    elif offsets:
        yield "The last factors are weak: they exceed noise, but not every criterion's penalty."


def _resolve_max_factors(requested: int | None, n_columns: int) -> int:
    identifiable = compute_max_factors(n_columns)
    if not identifiable:
        raise InputError(f"A factor needs 3 columns or more, and the data have {n_columns}.")
    if requested is None:
        return min(identifiable, _DEFAULT_MAX_FACTORS)
    if validate_integer(requested, "most") > identifiable:
        raise InputError(
            f"{format_count(n_columns, 'column')} can identify "
            f"{format_count(identifiable, 'factor')} at most, not {requested}."
        )
    return requested
