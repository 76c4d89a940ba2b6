"""`ARIMA`, and its fit's relation to other models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from whichmodel.base import limits
from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_integer
from whichmodel.core.capabilities.nesting import Restriction, Restricts
from whichmodel.core.model import Fit
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.time_series.arima.likelihood import Differencing, RegressionDesign
from whichmodel.families.time_series.arima.process import ArimaProcess, ArmaOrders
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.presentation import ARIMA_METHOD
from whichmodel.families.time_series.process import validate_length
from whichmodel.families.time_series.series import Series, parse_series_formula
from whichmodel.folds.calendar import holds_dates
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula
from whichmodel.report.document import MethodSentence

_MAX_LAG = 1000
_MAX_COEFFICIENTS = 100
_MAX_DIFFERENCES = 4


@dataclass(frozen=True)
class ARIMA(TimeSeriesModel):
    """A regression with seasonal ARIMA errors, fitted by exact maximum likelihood.

    Args:
        formula: The outcome and regressors, such as `"log(y) ~ 1"` or `"y ~ price"`. The regressors
            are differenced with the outcome.
        order: (p, d, q): the AR order, the number of differences and the MA order.
        seasonal_order: (P, D, Q): the same at multiples of `period`.
        period: The number of steps in a season's cycle, such as 12 for months.
        constant: Whether the differenced series has a mean, which is a drift after differencing.
            By default it has one only if there are no differences and the formula has an intercept.

    Raises:
        InputError: The formula is malformed, an order is not three whole numbers, or there is a
            `seasonal_order` without a `period`.
    """

    formula: str
    order: Sequence[int]
    seasonal_order: Sequence[int] = (0, 0, 0)
    period: int = 1
    constant: bool | None = None

    model_file_key: ClassVar[str | None] = "order"
    family_label: ClassVar[str] = "ARIMA"

    def __post_init__(self) -> None:
        parse_series_formula(self.formula)
        object.__setattr__(self, "order", _validate_order(self.order, "order", "p, d, q"))
        seasonal_order = _validate_order(self.seasonal_order, "seasonal_order", "P, D, Q")
        object.__setattr__(self, "seasonal_order", seasonal_order)
        object.__setattr__(self, "period", validate_integer(self.period, "period"))
        if any(seasonal_order) and self.period == 1:
            raise InputError(
                f"seasonal_order={seasonal_order} needs a period of 2 or more.",
                hint="Give period=12 for months, or period=4 for quarters.",
            )
        if self.constant not in (None, True, False):
            raise InputError(f"constant must be True, False or None, not {self.constant!r}.")
        longest_lag = max(self.order) + self.period * max(seasonal_order)
        limits.check_size_limit(longest_lag, _MAX_LAG, "lags")
        limits.check_size_limit(sum(self.arma_orders), _MAX_COEFFICIENTS, "ARMA coefficients")
        limits.check_size_limit(self.order[1] + seasonal_order[1], _MAX_DIFFERENCES, "differences")

    @property
    def regressor_formula(self) -> Formula:
        return parse_series_formula(self.formula)

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return (self.regressor_formula.response,)

    @property
    def arma_orders(self) -> ArmaOrders:
        """p, q, P and Q."""
        return self.order[0], self.order[2], self.seasonal_order[0], self.seasonal_order[2]

    @cached_property
    def differencing(self) -> Differencing:
        """The differences, with the default of `constant` resolved."""
        d, seasonal_d, constant = self.order[1], self.seasonal_order[1], self.constant
        if constant is None:
            constant = not (d or seasonal_d) and self.regressor_formula.has_intercept
        return Differencing(d, seasonal_d, self.period, bool(constant))

    @property
    def label(self) -> str:
        """The orders and the constant, as in "ARIMA(0,1,1)(0,1,1)[12] with drift"."""
        label = "ARIMA({},{},{})".format(*self.order)
        if any(self.seasonal_order):
            label += "({},{},{})[{}]".format(*self.seasonal_order, self.period)
        differencing = self.differencing
        if differencing.prefix_length:
            return f"{label} with drift" if differencing.constant else label
        return label if differencing.constant else f"{label} with zero mean"

    @property
    def name(self) -> str:
        formula = self.regressor_formula
        if formula.variables or formula.has_unresolved_dot:
            return f"{self.label}: {' '.join(self.formula.split())}"
        response = formula.response
        return self.label if response.kind == "name" else f"{self.label}: {response.text}"

    @property
    def fit_type(self) -> type[TimeSeriesFit]:
        return ArimaFit

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Self:
        if "~" not in self.formula:
            return self
        if self.regressor_formula.has_unresolved_dot and isinstance(data, Dataset):
            reserved = [*reserved, *(name for name in data.names if holds_dates(data, name))]
        formula = Regression(self.formula).resolve_columns(data, reserved).formula
        return self if formula == self.formula else replace(self, formula=formula)

    def build_process(self, series: Series) -> ArimaProcess:
        differencing, size = self.differencing, sum(self.arma_orders) + 1
        validate_length(series, differencing.prefix_length, size + differencing.constant)
        design = RegressionDesign(differencing, series)
        size += len(design.kept)
        if design.unit_count <= size:
            size = max(size, sum(self.arma_orders) + 1 + len(series.regressors))
        validate_length(series, series.observed_count - design.unit_count, size)
        return ArimaProcess(design, self.arma_orders)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [ARIMA_METHOD]


def _validate_order(order: object, parameter: str, letters: str) -> tuple[int, ...]:
    values = order.tolist() if hasattr(order, "tolist") else order
    if not isinstance(values, tuple | list) or len(values) != 3:
        has_period = parameter != "order" and isinstance(values, tuple | list) and len(values) == 4
        raise InputError(
            f"{parameter} must be three whole numbers ({letters}), not {order!r}.",
            hint="Give the fourth number as `period`." if has_period else None,
        )
    return tuple(validate_integer(value, f"Each of {parameter}", minimum=0) for value in values)


class ArimaFit(TimeSeriesFit, Restricts):
    """A fitted `ARIMA`, which knows the ARIMA models and regressions that are nested in it."""

    candidate: ARIMA

    def contains(self, other: Fit) -> bool | None:
        """The answer is unknown across differencing orders, where a unit root is a limit."""
        model, rival = self.candidate, _convert_to_arima(other)
        if rival is None or not self.overlaps_with(other):
            return None
        if any(rival.arma_orders[2:]) and rival.period != model.period:
            return None
        pairs = zip(rival.arma_orders, model.arma_orders, strict=True)
        if any(rivals > own for rivals, own in pairs):
            return False
        terms, rival_terms = (
            {frozenset(term) for term in item.regressor_formula.terms if term}
            for item in (model, rival)
        )
        if rival_terms <= terms and rival.differencing.constant <= model.differencing.constant:
            return True
        is_spanned = set(rival.needs.columns) <= set(model.needs.columns)
        return None if terms and is_spanned else False

    def overlaps_with(self, other: Fit) -> bool | None:
        model, rival = self.candidate, _convert_to_arima(other)
        if rival is None or rival.outcome_nodes != model.outcome_nodes:
            return None
        return rival.differencing.lags == model.differencing.lags or None

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        """An extra AR root and an extra MA root cancel anywhere, and so are not identified."""
        rival = _convert_to_arima(smaller)
        assert rival is not None
        p, q, seasonal_p, seasonal_q = (
            own > rivals
            for own, rivals in zip(self.candidate.arma_orders, rival.arma_orders, strict=True)
        )
        return None if (p and q) or (seasonal_p and seasonal_q) else Restriction()


def _convert_to_arima(fit: Fit) -> ARIMA | None:
    """Return the model of `fit` as an `ARIMA`; a plain regression has white-noise errors."""
    candidate = getattr(fit, "candidate", None)
    if type(candidate) is Regression and candidate == Regression(candidate.formula):
        try:
            return ARIMA(candidate.formula, (0, 0, 0))
        except InputError:
            return None
    return candidate if isinstance(candidate, ARIMA) else None
