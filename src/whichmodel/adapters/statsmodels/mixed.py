"""Convert a `MixedLM` result to a `Regression` with random effects, and refit it by ML.

A restricted likelihood describes contrasts that depend on the fixed effects, so it cannot be
compared with that of another design.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from whichmodel.adapters.statsmodels.regression import (
    assign_column_names,
    fit_imported_regression,
    format_terms,
)
from whichmodel.adapters.statsmodels.regression_fit import (
    INTERCEPT_NAME,
    ImportedRegression,
    SourceDesign,
)
from whichmodel.adapters.statsmodels.source import (
    JACOBIAN_REASON,
    REPORTED_HINT,
    SourceResult,
    sanitise_name,
)
from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.core.model import Fit
from whichmodel.core.table.columns import Categories, Column
from whichmodel.formulas.syntax import quote_name

CLASS_NAME = "MixedLM"

_REFITTED = Diagnostic(
    "refitted",
    "The model was fitted by REML, which cannot compare fixed effects, and has been refitted by "
    "ML.",
)


def convert_mixed_model(source: SourceResult) -> Fit:
    """Refit the `MixedLM` of `source` by maximum likelihood.

    Raises:
        InputError: The model has fixed parameters other than zero correlations, or a variance
            component that no formula can express.
    """
    node, outcome_columns = source.continuous_outcome
    columns: dict[str, Column] = dict(outcome_columns)
    names = assign_column_names(zip(source.column_names, source.exog, strict=True), columns)
    columns |= {
        name: values
        for name, values in zip(names, source.exog, strict=True)
        if name != INTERCEPT_NAME
    }
    random_terms = " + ".join(_iterate_random_terms(source, columns))
    candidate = ImportedRegression(
        f"{node.text} ~ {format_terms(names)} + {random_terms}",
        source_design=SourceDesign.from_source(source, names),
    )
    fit = fit_imported_regression(candidate, source.build_dataset(columns))
    reasons = [] if fit.outcome.transformation is None else [JACOBIAN_REASON]
    is_reml = source.result.method == "REML"
    diagnostics = (_REFITTED,) if is_reml else source.report_differences(fit, reasons)
    fit.diagnostics += diagnostics
    fit.candidate = replace(candidate, conversion_diagnostics=diagnostics)
    return fit


def _iterate_random_terms(source: SourceResult, columns: dict[str, Column]) -> Iterator[str]:
    """Yield the formula's random terms, and add the columns that they name to `columns`."""

    def add_column(name: str, values: Column) -> str:
        name = sanitise_name(name)
        while not _is_same_column(columns.setdefault(name, values), values):
            name += "'"
        return quote_name(name)

    def format_effects(effects: list[tuple[str, FloatArray]]) -> str:
        slopes = [add_column(name, values) for name, values in effects if np.any(values != 1)]
        return " + ".join(["0" if len(slopes) == len(effects) else "1", *slopes])

    model, codes = source.model, np.empty(source.n_rows, dtype=int)
    for code, label in enumerate(model.group_labels):
        codes[model.row_indices[label]] = code
    design = np.array(model.exog_re.T, dtype=float) if model.k_re else source.exog[:0]
    effects = list(zip(map(str, model.data.exog_re_names or ()), design, strict=False))
    # statsmodels names the random intercept after the column of groups.
    intercept_names = (name for name, values in effects if np.all(values == 1))
    group_name = next(intercept_names, "Group").removesuffix(" Var")
    labels = tuple(np.asarray(model.group_labels).tolist())
    group = add_column(group_name, Categories(codes, labels, is_declared=True))
    bar = "||" if _has_diagonal_covariance(source) else "|"
    if effects:
        yield f"({format_effects(effects)} {bar} {group})"
    for index, name in enumerate(model.exog_vc.names):
        levels, values = _read_variance_component(source, index)
        grouping = add_column(name, levels) if len(levels.levels) > 1 else group
        if len(labels) > 1 and grouping != group:  # One group is how statsmodels crosses factors.
            grouping = f"{group}:{grouping}"
        yield f"({format_effects([(f'{name} slope', values)])} | {grouping})"


def _is_same_column(first: Column, second: Column) -> bool:
    if isinstance(first, Categories) or isinstance(second, Categories):
        return first is second
    return np.array_equal(first, second)


def _read_variance_component(source: SourceResult, index: int) -> tuple[Categories, FloatArray]:
    """Return, for each row, which column of a variance component is not zero, and its value."""
    model, components = source.model, source.model.exog_vc
    codes, values = np.zeros(source.n_rows, dtype=int), np.zeros(source.n_rows)
    for label, matrix in zip(model.group_labels, components.mats[index], strict=True):
        rows = model.row_indices[label]
        row_indices, column_indices = matrix.nonzero()
        if len(np.unique(row_indices)) < len(row_indices):
            raise InputError(
                f"The variance component {components.names[index]!r} gives a row several effects "
                "that share one variance, which is not supported.",
                hint="Write a factor as '0 + C(name)', and give each slope a component of its own.",
            )
        codes[np.asarray(rows)[row_indices]] = column_indices
        values[rows] = np.ravel(matrix.sum(axis=1))
    return Categories(codes, tuple(range(1, codes.max() + 2)), is_declared=True), values


def _has_diagonal_covariance(source: SourceResult) -> bool:
    """Return whether `fit(free=...)` fixed the correlations at zero. Reject any other pattern."""
    free_pattern = source.model._freepat
    if free_pattern is None:
        return False
    is_free = np.tril(free_pattern.cov_re) != 0
    is_diagonal = (
        np.array_equal(is_free, np.eye(len(is_free)))
        and not np.tril(source.result.cov_re, -1).any()
    )
    is_unstructured = np.array_equal(is_free, np.tri(len(is_free)))
    are_others_free = np.all(free_pattern.fe_params) and np.all(free_pattern.vcomp)
    if not (are_others_free and (is_diagonal or is_unstructured)):
        raise InputError(
            "Some parameters of the MixedLM were held fixed. `free` may only set all the "
            "correlations of the random effects to zero.",
            hint=REPORTED_HINT,
        )
    return not is_unstructured
