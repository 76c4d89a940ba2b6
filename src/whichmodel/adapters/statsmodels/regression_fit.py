"""A `Regression` whose terms are the columns of a statsmodels design matrix, and its fit."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from whichmodel.adapters.statsmodels.source import SourceResult
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.base.warning_capture import record_warnings
from whichmodel.core.capabilities.effects import Effect
from whichmodel.core.model import Fit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.links import LOGIT, ProbabilityLink
from whichmodel.distributions.zero_modified import ZeroModified
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.fit import RegressionFit
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.mixed.fit import MixedFit
from whichmodel.formulas.syntax import parse_expression
from whichmodel.reading.tables import load_rows

if TYPE_CHECKING:
    from statsmodels.base.model import Results

INTERCEPT_NAME = "(Intercept)"

_MAX_RARE_LEVEL_ROWS = 5
_LEVEL_SUFFIX_PATTERN = r"(\[[^\[\]]*\])+(?=:|$)"  # Matches "[T.b]" in "C(g)[T.b]:x".


@dataclass(frozen=True, eq=False)
class SourceDesign:
    """The description of a result's design matrix, and the means to encode new rows.

    Attributes:
        title: The default model name.
        column_names: The unique name of each column of the design matrix.
        has_labels: Whether the fitted rows have labels.
        has_formula: Whether the model was built from a formula.
        has_column_names: Whether the names are the user's, and not statsmodels' defaults.
        outcome_note: The hint for an outcome that differs from another model's, or "".
        result: The statsmodels result, or None after unpickling.
    """

    title: str
    column_names: Sequence[str]
    has_labels: bool
    has_formula: bool
    has_column_names: bool
    outcome_note: str
    result: Results | None = field(repr=False)

    @classmethod
    def from_source(cls, source: SourceResult, column_names: Sequence[str]) -> Self:
        has_formula, outcome_note = hasattr(source.model, "formula"), ""
        if source.is_glm and source.outcome_name.endswith("]"):
            outcome_note = (
                f"statsmodels takes the first label for a success, here {source.outcome_name}. "
                "Code the outcome as 0 and 1 in every model."
            )
        return cls(
            title=source.title,
            column_names=column_names,
            has_labels=source.labels is not None,
            has_formula=has_formula,
            has_column_names=has_formula or hasattr(source.model.data.orig_exog, "columns"),
            outcome_note=outcome_note,
            result=source.result,
        )

    def __getstate__(self) -> dict[str, object]:
        """Omit `result`, which holds the user's whole table and a formula that may not unpickle."""
        return vars(self) | {"result": None}

    def encode_rows(self, frame: pd.DataFrame) -> dict[str, FloatArray]:
        """Evaluate the model's formula on `frame`, and return the design columns by name.

        Raises:
            InputError: statsmodels cannot evaluate the formula on `frame`.
            UnavailableError: This object was unpickled.
        """
        if self.result is None:
            raise UnavailableError("A stored statsmodels fit cannot encode new rows.")
        # statsmodels rejects a categorical column unless it declares exactly the fitted levels.
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
        try:
            with record_warnings() as caught_warnings, np.errstate(all="ignore"):
                matrix, _ = self.result._transform_predict_exog(frame.reset_index(drop=True))
        except Exception as error:  # Each formula engine raises its own exception classes.
            raise InputError(f"statsmodels cannot encode these rows: {error}") from error
        for warning in caught_warnings:
            # formulaic only warns of an unseen level, which it encodes as the reference level.
            if type(warning).__name__ == "DataMismatchWarning":
                raise InputError(
                    f"These rows have a level that the model was not fitted to. {warning}"
                )
        return dict(zip(self.column_names, matrix.T, strict=True))


@dataclass(frozen=True)
class ImportedRegression(Regression):
    """A regression with one term per column of a statsmodels design, under that column's name.

    Attributes:
        source_design: The description of that design.
        conversion_diagnostics: The differences from the statsmodels result, which refits retain.
        zero_link: The link of any model of zeros.
    """

    _: KW_ONLY
    source_design: SourceDesign = field(repr=False)
    conversion_diagnostics: tuple[Diagnostic, ...] = field(default=(), repr=False)
    zero_link: ProbabilityLink = field(default=LOGIT, repr=False)

    @cached_property
    def distribution(self) -> Distribution:
        distribution = super().distribution
        if isinstance(distribution, ZeroModified):
            return replace(distribution, zero_link=self.zero_link)
        return distribution

    @property
    def name(self) -> str:
        return self.source_design.title

    @property
    def fit_type(self) -> type[RegressionFit]:
        return _ImportedRegressionFit

    @property
    def mixed_fit_type(self) -> type[MixedFit]:
        return _ImportedMixedFit

    @classmethod
    def fit_batch(cls, candidates: Mapping[str, Self], data: Dataset, seed: int) -> dict[str, Fit]:
        fits = super().fit_batch(candidates, data, seed)
        for fit in fits.values():
            if isinstance(fit, _ImportedFit):
                fit.apply_source_design()
        return fits


class _ImportedFit(FormulaFit):
    """A fit that accepts new rows in the user's columns, and groups design columns into terms."""

    candidate: ImportedRegression

    def apply_source_design(self) -> None:
        """Restore the diagnostics, row labels and outcome note of the statsmodels result."""
        candidate = self.candidate
        self.diagnostics += candidate.conversion_diagnostics
        source_design, observed = candidate.source_design, self.outcome.observed
        self.observed = replace(
            observed,
            labels=observed.labels if source_design.has_labels else None,
            note=source_design.outcome_note or observed.note,
        )

    @cached_property
    def coefficients(self) -> pd.Series:
        return super().coefficients.rename(lambda name: name.replace("`", ""))

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        """The indicator columns of rare levels, which the folds must distribute evenly."""
        candidate = self.candidate
        variables = (*candidate.parsed_formula.variables, *candidate.auxiliary_variables)
        columns = ((node.value, self.data.numbers(node.value)) for node in variables)
        return {
            name: values.astype(int)
            for name, values in columns
            if np.count_nonzero(values) <= _MAX_RARE_LEVEL_ROWS and np.isin(values, (0, 1)).all()
        }

    @property
    def effects(self) -> Sequence[Effect]:
        """The terms of the statsmodels formula, recovered from the names of their columns."""
        if not self.candidate.source_design.has_column_names:
            raise UnavailableError(
                "Terms are unavailable, because a model was fitted to columns with no names."
            )
        labels_by_term: dict[tuple[str, frozenset[_Variable]], list[str]] = {}
        for part in self.labelled.parts:
            for label in (label.replace("`", "") for label in part.labels):
                name = label.removeprefix(part.prefix)
                expressions = re.sub(_LEVEL_SUFFIX_PATTERN, "", name).split(":")
                term = frozenset(
                    () if name == INTERCEPT_NAME else map(_parse_variable, expressions)
                )
                labels_by_term.setdefault((part.prefix, term), []).append(label)
        return [
            Effect(
                frozenset(prefix + variable.text for variable in term),
                frozenset(prefix + name for variable in term for name in variable.column_names),
                tuple(labels),
            )
            for (prefix, term), labels in labels_by_term.items()
        ]

    def _load_predictor_rows(self, data: DataSource) -> Dataset:
        return super()._load_predictor_rows(self._encode_rows(data))

    def _encode_rows(self, data: DataSource) -> Dataset:
        """Convert a table of the user's columns to one of the design columns and the outcome."""
        dataset, source_design = load_rows(data, "A regression"), self.candidate.source_design
        if dataset is self.data:
            return dataset
        if self.candidate.offset is not None:
            raise UnavailableError(
                "New rows cannot be scored, because statsmodels does not record which column the "
                "offset came from.",
                hint="Write the model as a wm.Regression, with offset() in its formula.",
            )
        if not source_design.has_formula:
            return dataset
        if names := [
            node.value
            for node in self.candidate.auxiliary_variables
            if node.value not in (*source_design.column_names, *dataset.names)
        ]:
            raise UnavailableError(
                f"New rows cannot be scored, because statsmodels has no formula for {names[0]}.",
                hint="Add that column to the rows, or write the model as a wm.Regression.",
            )
        frame = data if isinstance(data, pd.DataFrame) else dataset.to_frame()
        design_columns = source_design.encode_rows(frame)
        other_names = (name for name in self.candidate.needs.columns if name not in design_columns)
        other_columns = {name: dataset[name] for name in other_names if name in dataset.names}
        return Dataset(design_columns | other_columns, dataset.labels, dataset.lines)


class _ImportedRegressionFit(_ImportedFit, RegressionFit):
    def log_density(self, data: DataSource) -> FloatArray:
        return super().log_density(self._encode_rows(data))


class _ImportedMixedFit(_ImportedFit, MixedFit):
    def log_density(self, data: DataSource) -> FloatArray:
        return super().log_density(self._encode_rows(data))


class _Variable(NamedTuple):
    """A variable of a term, in whichmodel's formula syntax, and the data columns that it reads."""

    text: str
    column_names: tuple[str, ...]


def _parse_variable(expression: str) -> _Variable:
    """Translate `expression`, such as "C(g, Sum)". If it does not parse, treat it as a name."""
    with suppress(InputError):
        without_contrast = re.sub(r"^(C\(\w+),.*", r"\1)", expression)
        node = parse_expression(re.sub(r"^C\(", "factor(", without_contrast))
        return _Variable(node.text, node.get_column_names() or (expression,))
    return _Variable(expression, (expression,))
