"""Read the rows, outcome and reported statistics that every statsmodels result holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list
from whichmodel.base.warning_capture import ignore_warnings
from whichmodel.core.model import Fit
from whichmodel.core.table.columns import Column
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.regression.outcome import Outcome
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.syntax import Node, make_column_node, parse_expression

if TYPE_CHECKING:
    from statsmodels.base.model import Model, Results

REPORTED_HINT = (
    "If the model has a maximised likelihood, pass that with its parameter count and sample size "
    "as wm.Reported."
)
JACOBIAN_REASON = "the Jacobian of the outcome is included"
SCALE_REASON = "the log-likelihood is not divided by the scale"

_LOGLIK_TOLERANCE = 1e-3
_PARAMETER_COUNT_TOLERANCE = 1e-3


@contextmanager
def suppress_numeric_warnings() -> Iterator[None]:
    """Ignore the warnings, such as overflow, that statsmodels emits at trial parameter values."""
    with ignore_warnings(), np.errstate(all="ignore"):
        yield


def sanitise_name(name: object) -> str:
    """Convert `name` to a non-empty string without the characters that a formula must escape."""
    return str(name).replace("`", "'").replace("\\", "/") or "?"


@dataclass(frozen=True, eq=False)
class SourceResult:
    """A statsmodels result, with its validated data.

    Attributes:
        result: The object that the model's `fit` returned.
        endog: The outcome as the model holds it, shape (row,).
        exog: The design matrix, shape (column, row).
        labels: The row labels, or None if the model was fitted to arrays.
    """

    result: Results
    endog: FloatArray
    exog: FloatArray
    labels: pd.Index | None

    @classmethod
    def from_result(cls, result: Results) -> Self:
        """Read the data of `result`.

        Raises:
            InputError: The data were removed or truncated, or have several outcomes or
                non-finite values.
        """
        model = result.model
        if getattr(model, "endog", None) is None:
            raise InputError(
                "The result's data were removed.",
                hint="Do not call remove_data(), or use wm.Reported.",
            )
        endog = np.asarray(model.endog, dtype=float)
        if endog.ndim > 1:
            raise InputError(
                f"The model has several outcomes: endog has shape {endog.shape}.",
                hint="Fit one at a time.",
            )
        if model.exog is None:
            exog = np.empty((0, len(endog)))
        else:
            exog = np.array(np.transpose(model.exog), dtype=float, order="C")
        if not (np.isfinite(endog).all() and np.isfinite(exog).all()):
            raise InputError(
                "The model's data have missing values.", hint='Refit with missing="drop".'
            )
        return cls(result, endog, exog, _read_row_labels(model, len(endog)))

    @property
    def model(self) -> Model:
        return self.result.model

    @property
    def class_name(self) -> str:
        """The name of the model's class, such as "OLS"."""
        return type(self.model).__name__

    @property
    def is_glm(self) -> bool:
        return self.class_name == "GLM"

    @property
    def glm_class_names(self) -> tuple[str, str]:
        """The lower-case class names of a GLM's family and link."""
        family = self.model.family
        return type(family).__name__.lower(), type(family.link).__name__.lower()

    @property
    def n_rows(self) -> int:
        return len(self.endog)

    @property
    def params(self) -> FloatArray:
        """The estimates that statsmodels reports."""
        return np.asarray(self.result.params, dtype=float)

    @property
    def title(self) -> str:
        """The default model name: the formula, if there is one, and the kind of model."""
        formula = getattr(self.model, "formula", None)
        kind = ", ".join((self.class_name, *(self.glm_class_names if self.is_glm else ())))
        return f"{' '.join(formula.split())} [{kind}]" if isinstance(formula, str) else kind

    @property
    def outcome_name(self) -> str:
        names = self.model.endog_names
        return sanitise_name(names if isinstance(names, str) else names[0])

    @property
    def column_names(self) -> list[str]:
        """The names of the columns of `exog`. statsmodels lists other parameters with them."""
        names = [str(name) for name in self.model.exog_names or ()]
        if self.class_name == "HurdleCountModel":  # Fitting it replaces the names by x1, x2, ...
            names = list(map(str, getattr(self.model.data.orig_exog, "columns", names)))
        start = getattr(self.model, "k_inflate", 0)  # The zero model's columns are listed first.
        return [name.removeprefix("zm_") for name in names[start : start + len(self.exog)]]

    @property
    def offset(self) -> FloatArray:
        """The sum of the offset and the exposure, which statsmodels stores as its logarithm."""
        return self.get_row_values("offset", 0) + self.get_row_values("exposure", 0)

    @property
    def converged(self) -> bool:
        if (optimiser_output := getattr(self.result, "mle_retvals", None)) is not None:
            return bool(np.all(optimiser_output.get("converged", True)))
        return bool(getattr(self.result, "converged", True))

    @cached_property
    def continuous_outcome(self) -> tuple[Node, dict[str, FloatArray]]:
        """The left side of the formula, and the column that it reads, by name.

        The column is untransformed if evaluating the left side on the model's own data frame
        reproduces `endog`. Otherwise `endog` itself is the column.
        """
        with suppress(InputError, AttributeError, KeyError, TypeError, ValueError):
            node = parse_expression(self.outcome_name)
            (name,) = node.get_column_names()
            values = np.asarray(self.model.data.frame[name], dtype=float)
            values = np.delete(values, getattr(self.model.data, "missing_row_idx", []))
            data = Dataset.of({name: values})
            transformed = Evaluator(data, {}).evaluate_numeric_column(node, data)
            if np.allclose(transformed, self.endog, rtol=1e-6, atol=1e-12):
                return node, {name: values}
        return make_column_node(self.outcome_name), {self.outcome_name: self.endog}

    def read_continuous_outcome(self) -> Outcome:
        """Return `continuous_outcome` as an `Outcome`, which provides its Jacobian."""
        node, columns = self.continuous_outcome
        return Outcome(node, "gaussian", None, (), Evaluator(self.build_dataset(columns), {}))

    def build_dataset(self, columns: Mapping[str, Column]) -> Dataset:
        labels = pd.RangeIndex(self.n_rows) if self.labels is None else self.labels
        return Dataset(dict(columns), labels).select_columns(columns)

    def get_row_values(self, attribute: str, default: float) -> FloatArray:
        """Return the model's `attribute`, or `default` if it has none, broadcast to the rows."""
        values = getattr(self.model, attribute, None)
        return np.zeros(self.n_rows) + (default if values is None else np.asarray(values, float))

    def report_differences(self, fit: Fit, known_reasons: Sequence[str]) -> tuple[Diagnostic, ...]:
        """Return a `rebuilt` diagnostic if `fit` differs from the result in log-likelihood or k.

        `known_reasons` are clauses that name the conventions of `fit` that differ in statsmodels.
        """
        with suppress_numeric_warnings():
            loglik = float(self.result.llf)
            n_params = float(self.result.aic) / 2 + loglik
        differences, reasons = [], list(known_reasons)
        if not abs(fit.loglik - loglik) < _LOGLIK_TOLERANCE:
            differences.append(f"a log-likelihood of {loglik:.3f} (here {fit.loglik:.3f})")
            if not reasons:
                reasons.append(
                    "the optimisation was continued to the maximum"
                    if fit.loglik > loglik
                    else "that value is numerically unreliable, as with a dispersion near zero"
                )
        if abs(fit.n_params - n_params) > _PARAMETER_COUNT_TOLERANCE:
            differences.append(f"k = {round(n_params)} (here {fit.n_params})")
            reasons.append("k counts every identifiable parameter, variances included")
        if not differences:
            return ()
        message = f"statsmodels has {format_list(differences)}: {'; '.join(reasons)}."
        return (Diagnostic("rebuilt", message),)


def _read_row_labels(model: Model, n_rows: int) -> pd.Index | None:
    labels: pd.Index | None = model.data.row_labels
    if labels is not None and len(labels) == n_rows:
        return labels
    class_name = type(model).__name__
    if class_name.startswith("Truncated") and len(model.data.endog) > n_rows:
        raise InputError(
            f"{class_name} silently left out the rows at or below its truncation point.",
            hint="Remove them from the data, then refit every model.",
        )
    return None
