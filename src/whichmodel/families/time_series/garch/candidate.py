"""`GARCH`: a constant mean, and a variance that follows the earlier errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from whichmodel.base import limits
from whichmodel.base.diagnostics import has_code
from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_choice, validate_integer
from whichmodel.core.capabilities.nesting import Restriction, Restricts
from whichmodel.core.model import Fit
from whichmodel.families.time_series.candidate import TimeSeriesModel
from whichmodel.families.time_series.fit import TimeSeriesFit
from whichmodel.families.time_series.garch.process import GarchProcess, GarchStructure
from whichmodel.families.time_series.presentation import GARCH_METHOD, build_volatility_chart
from whichmodel.families.time_series.process import validate_length
from whichmodel.families.time_series.series import Series, parse_outcome
from whichmodel.families.time_series.white_noise import is_white_noise
from whichmodel.formulas.syntax import Node
from whichmodel.report.document import Chart, MethodSentence

_MAX_LAGS = 20


class GarchFit(TimeSeriesFit, Restricts):
    """A fitted `GARCH` model."""

    candidate: GARCH
    heavy_tail_remedy = 'distribution="t"'

    def volatility(self) -> pd.Series:
        """Return each step's standard deviation, given the earlier steps, indexed by time."""
        process = self.estimate.process
        assert isinstance(process, GarchProcess)
        variances = process.forecast_variances(self.estimate.parameters, self.encoder.series, 1)
        return pd.Series(np.sqrt(variances), self.time_index, name="volatility")

    def contains(self, other: Fit) -> bool | None:
        if not isinstance(other, GarchFit):
            return is_white_noise(other, self) or None
        own, rival = self.candidate, other.candidate
        if own.outcome_nodes != rival.outcome_nodes:
            return None
        sizes = (
            (*model.order, model.asymmetric, model.distribution == "t") for model in (own, rival)
        )
        return all(size >= rival_size for size, rival_size in zip(*sizes, strict=True))

    def overlaps_with(self, other: Fit) -> bool | None:
        return isinstance(other, GarchFit) or None

    def get_restriction(self, smaller: Fit) -> Restriction | None:
        """One extra parameter has a test.

        An extra lag is on its bound too, but under heavy tails the boundary mixture rejects too
        often, so it gets the plain chi-square.
        """
        if not isinstance(smaller, GarchFit) or self.n_params - smaller.n_params != 1:
            return None
        own, rival = self.candidate, smaller.candidate
        if own.distribution != rival.distribution:
            return Restriction(on_bound=True, extra_variance_count=1)
        if has_code(smaller.diagnostics, "boundary"):
            return None
        return Restriction()

    def build_charts(self) -> Sequence[Chart]:
        return [build_volatility_chart(self.volatility()), *super().build_charts()]


@dataclass(frozen=True)
class GARCH(TimeSeriesModel):
    """A GARCH model with a constant mean, and a persistence of at most 1.

    Args:
        outcome: A column of returns, or a function of one.
        order: The numbers of lagged squared errors and of lagged variances.
        asymmetric: Whether negative errors have their own weights, as in the GJR model.
        distribution: "normal", or "t" for Student-t errors of unit variance.

    Raises:
        InputError: An argument is invalid, or there are lagged variances but no lagged errors.
    """

    outcome: str
    order: tuple[int, int] = (1, 1)
    asymmetric: bool = False
    distribution: str = "normal"

    model_file_key: ClassVar[str | None] = "garch"
    family_label: ClassVar[str] = "GARCH"

    def __post_init__(self) -> None:
        parse_outcome(self.outcome)
        if np.array(self.order, dtype=object).shape != (2,):
            raise InputError(f"order must be two integers, such as (1, 1), not {self.order!r}.")
        p, q = (validate_integer(lags, "Each entry of order", minimum=0) for lags in self.order)
        limits.check_size_limit(max(p, q), _MAX_LAGS, "lags")
        object.__setattr__(self, "order", (p, q))
        if self.asymmetric not in (True, False):
            raise InputError(f"asymmetric must be True or False, not {self.asymmetric!r}.")
        if not p and (q or self.asymmetric):
            raise InputError(
                f"order={self.order} has no lagged error, so the variance cannot change.",
                hint="The first entry counts the lagged errors, as in order=(1, 0) for ARCH(1).",
            )
        validate_choice(self.distribution, ("normal", "t"), "distribution")

    @property
    def outcome_nodes(self) -> tuple[Node, ...]:
        return (parse_outcome(self.outcome),)

    @property
    def name(self) -> str:
        (node,), (p, q) = self.outcome_nodes, self.order
        label = f"{'GJR-' * self.asymmetric}GARCH({p},{q}){'-t' * (self.distribution == 't')}"
        return label if node.kind == "name" else f"{label}: {node.text}"

    @property
    def fit_type(self) -> type[GarchFit]:
        return GarchFit

    def build_process(self, series: Series) -> GarchProcess:
        structure = GarchStructure(*self.order, bool(self.asymmetric), self.distribution == "t")
        validate_length(series, 0, sum(structure.breakdown.values()))
        return GarchProcess(structure, series)

    def describe_methods(self) -> Sequence[MethodSentence]:
        return [GARCH_METHOD]
