"""Convert a result that `Regression` can fit, by refitting it to statsmodels' own arrays."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from whichmodel.adapters.statsmodels.equivalents import EquivalentModel, NamedColumns
from whichmodel.adapters.statsmodels.regression_fit import (
    INTERCEPT_NAME,
    ImportedRegression,
    SourceDesign,
)
from whichmodel.adapters.statsmodels.source import (
    JACOBIAN_REASON,
    SCALE_REASON,
    SourceResult,
    sanitise_name,
)
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, WhichModelError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.frequencies import convert_to_frequencies, sum_cases
from whichmodel.core.model import Fit
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.registry import create_distribution
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.newton import is_plain_glm
from whichmodel.formulas.syntax import make_column_node, quote_name

_WEIGHTS_COLUMN, _OFFSET_COLUMN = "(weights)", "(offset)"
# A result that reports convergence further than this below the maximum optimised something else.
_MAX_LOGLIK_DEFICIT = 1.0


@dataclass(frozen=True, eq=False)
class _WeightedOutcome:
    """A result's outcome and weights, under the conventions of `Regression`.

    Attributes:
        expression: The left side of the formula.
        columns: The data columns that `expression` reads.
        weights: The precision or the number of trials of each row.
        frequencies: The number of identical cases that each row represents.
    """

    expression: str
    columns: Mapping[str, Column]
    weights: FloatArray
    frequencies: FloatArray


def convert_regression(source: SourceResult, model: EquivalentModel) -> Fit:
    """Fit the `Regression` that `model` describes to the design matrices of `source`.

    Raises:
        InputError: The outcome or the weights are invalid for the family, or the estimates of
            `source` do not maximise the likelihood of its data.
    """
    assert model.family is not None
    distribution = create_distribution(model.family, model.link)
    outcome = _read_weighted_outcome(source, distribution)
    columns = dict(outcome.columns)
    if np.any(outcome.weights != 1):
        columns[_WEIGHTS_COLUMN] = outcome.weights
    if source.offset.any():
        columns[_OFFSET_COLUMN] = source.offset
    names = assign_column_names(zip(source.column_names, source.exog, strict=True), columns)
    predictors = dict(zip(names, source.exog, strict=True))
    columns |= {name: values for name, values in predictors.items() if name != INTERCEPT_NAME}
    options = {
        option: f"~ {format_terms(_add_auxiliary_columns(named_columns, predictors, columns))}"
        for option, named_columns in model.auxiliary_columns.items()
    }
    terms = format_terms([INTERCEPT_NAME, *names] if distribution.is_ordered else names)
    frequencies = np.where(outcome.weights == 0, 0, outcome.frequencies)
    _validate_frequencies(frequencies)
    row_indices = np.flatnonzero(frequencies)
    data = source.build_dataset(columns).take(row_indices)
    data = data.with_frequencies(convert_to_frequencies(frequencies[row_indices]))
    candidate = ImportedRegression(
        f"{outcome.expression} ~ {terms}",
        model.family,
        model.link,
        weights=_WEIGHTS_COLUMN if _WEIGHTS_COLUMN in columns else None,
        offset=_OFFSET_COLUMN if _OFFSET_COLUMN in columns else None,
        zero_inflation=options.get("zero_inflation"),
        hurdle=options.get("hurdle"),
        dispersion=options.get("dispersion"),
        zero_link=model.zero_link,
        source_design=SourceDesign.from_source(source, names),
    )
    fit = fit_imported_regression(candidate, data)
    assert isinstance(fit, RegressionFit)
    _validate_source_estimates(source, fit, row_indices)
    diagnostics = _collect_diagnostics(source, fit, n_dropped=int(np.sum(frequencies == 0)))
    fit.diagnostics += diagnostics
    fit.candidate = replace(candidate, conversion_diagnostics=diagnostics)
    return fit


def fit_imported_regression(candidate: ImportedRegression, data: Dataset) -> FormulaFit:
    try:
        return candidate.fit(data, seed=0)
    except WhichModelError as error:
        error.model = None  # The caller sets the name that the user gave the model.
        raise


def format_terms(names: Sequence[str]) -> str:
    terms = [quote_name(name) for name in names if name != INTERCEPT_NAME]
    return " + ".join(["1" if INTERCEPT_NAME in names else "0", *terms])


def _add_auxiliary_columns(
    named_columns: NamedColumns, predictors: Mapping[str, FloatArray], columns: dict[str, Column]
) -> list[str]:
    """Name each of `named_columns`, and add it to `columns` unless it is one of `predictors`."""
    names = []
    for source_name, values in named_columns:
        name = next((key for key, item in predictors.items() if np.array_equal(item, values)), None)
        if name is None:
            (name,) = assign_column_names([(source_name, values)], columns)
            if name != INTERCEPT_NAME:
                columns[name] = values
        names.append(name)
    return names


def _read_levels(source: SourceResult, is_ordered: bool) -> Categories:
    """A formula labels the level b of the column g as "g[b]". Numerals become numbers."""
    model = source.model
    names = model.labels if is_ordered else [model._ynames_map[code] for code in range(model.J)]
    labels = [
        text.partition("[")[2][:-1] if text.endswith("]") else text for text in map(str, names)
    ]
    levels: tuple[Hashable, ...] = tuple(labels)
    with suppress(ValueError):
        levels = tuple(int(x) if x.is_integer() else x for x in map(float, labels))
    return Categories(source.endog.astype(int), levels, is_declared=True, is_ordered=is_ordered)


def _read_weighted_outcome(source: SourceResult, distribution: Distribution) -> _WeightedOutcome:
    weights = source.get_row_values("weights" if source.class_name == "WLS" else "var_weights", 1)
    frequencies = source.get_row_values("freq_weights", 1)
    name, y, weight_type = source.outcome_name, source.endog, distribution.weight_type
    if distribution.is_categorical:
        name = name.partition("[")[0] if name.endswith("]") else name
        levels = _read_levels(source, distribution.is_ordered)
        return _WeightedOutcome(quote_name(name), {name: levels}, weights, frequencies)
    if weight_type == "precision":
        node, columns = source.continuous_outcome
        if distribution.measure != "density":  # It has no Jacobian.
            node, columns = make_column_node(name), {name: y}
        return _WeightedOutcome(node.text, columns, weights, frequencies)
    if weight_type == "frequency":
        weights, frequencies = np.ones(len(y)), frequencies * weights
    elif np.any((trials := source.get_row_values("n_trials", 1)) != 1):
        weights, frequencies = trials, frequencies * weights
    elif np.any(y % 1) and np.all(weights == 1):  # Frequencies of a proportion must be trials.
        weights, frequencies = frequencies, weights
    return _WeightedOutcome(quote_name(name), {name: y}, weights, frequencies)


def assign_column_names(
    named_columns: Iterable[tuple[str, FloatArray]], reserved_names: Collection[str]
) -> list[str]:
    """Name each of `named_columns`, appending primes until the name is unique."""
    names: dict[str, None] = {}
    for source_name, values in named_columns:
        name = INTERCEPT_NAME if np.all(values == 1) else sanitise_name(source_name)
        while name in names or name in reserved_names:
            name += "'"
        names[name] = None
    return list(names)


def _validate_frequencies(frequencies: FloatArray) -> None:
    if (is_invalid := (frequencies < 0) | (frequencies % 1 != 0)).any():
        raise InputError(
            "The model's weights count identical cases, so they must be whole numbers, but one is "
            f"{frequencies[is_invalid.argmax()]:g}.",
            hint="An exposure belongs in an offset, and sampling weights give no likelihood.",
        )


def _validate_source_estimates(
    source: SourceResult, fit: RegressionFit, row_indices: IntArray
) -> None:
    """Detect problems that no attribute reveals, such as data modified in place after fitting."""
    has_fixed_alpha = source.is_glm and hasattr(source.model.family, "alpha")
    is_comparable = is_plain_glm(fit.estimate.distribution) and not has_fixed_alpha
    if not (source.converged and is_comparable) or fit.estimate.separated:
        return
    eta = source.params[: len(source.exog)] @ source.exog + source.offset
    distribution, auxiliary = fit.estimate.distribution, fit.estimate.auxiliary
    log_densities = distribution.compute_log_density(eta[row_indices], fit.response, auxiliary)
    if (deficit := fit.loglik - sum_cases(log_densities, fit.frequencies)) > _MAX_LOGLIK_DEFICIT:
        raise InputError(
            f"The result's estimates are {deficit:.3g} short of the maximum likelihood for the "
            "data that it holds.",
            hint="Refit the model with no penalty, and leave its data unchanged. A badly scaled "
            "predictor can do this too: centre it, or give the formula to wm.Regression.",
        )


def _collect_diagnostics(
    source: SourceResult, fit: RegressionFit, n_dropped: int
) -> tuple[Diagnostic, ...]:
    """Report how `fit` differs from `source`, of which `n_dropped` rows have zero weight."""
    distribution, diagnostics = fit.estimate.distribution, []
    is_quasi_likelihood = source.is_glm and fit.outcome.is_discrete and source.result.scale != 1
    if is_quasi_likelihood:
        message = (
            f"The GLM's scale of {source.result.scale:.3g} makes it a quasi-likelihood, which "
            f"cannot be ranked, so it is scored as a plain {fit.candidate.family} model. QAICc "
            "shares one scale among all models."
        )
        diagnostics.append(Diagnostic("quasi_likelihood", message))
    if n_dropped:
        message = f"The model leaves out {format_count(n_dropped, 'row')} with a weight of zero."
        diagnostics.append(Diagnostic("rows_dropped", message))
    is_weighted = _WEIGHTS_COLUMN in fit.data.names
    dispersion_name = format_list([parameter.name for parameter in distribution.parameters[1:]])
    is_dispersion_reestimated = (
        source.is_glm and (is_weighted or not fit.is_least_squares) and bool(dispersion_name)
    )
    verb = "are" if len(distribution.parameters) > 2 else "is"
    applies_by_reason = {
        SCALE_REASON: is_quasi_likelihood,
        JACOBIAN_REASON: fit.outcome.transformation is not None,
        f"the {dispersion_name} {verb} estimated by maximum likelihood": is_dispersion_reestimated,
        "the binomial coefficients are included": distribution.has_trials and is_weighted,
        "rows of weight zero are left out": n_dropped > 0,
    }
    reasons = [reason for reason, applies in applies_by_reason.items() if applies]
    return (*diagnostics, *source.report_differences(fit, reasons))
