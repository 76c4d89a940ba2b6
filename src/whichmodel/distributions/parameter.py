"""The description of one parameter of a distribution."""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Literal

from whichmodel.distributions.links import Bounds, Link

type FormulaOption = Literal["formula", "dispersion", "zero_inflation", "hurdle"]
"""An argument of `Regression` that holds a formula."""

LOG_INFINITY = log(1e20)
"""On a log or logit scale, no data distinguish this value from infinity."""


@dataclass(frozen=True)
class Limit:
    """A boundary of a parameter at which the distribution becomes a simpler one.

    Attributes:
        predictor: The link-scale value that represents the boundary. Its sign is the direction.
        value: The parameter's value at the boundary, for tables.
        message: The text of the `boundary` diagnostic.
    """

    predictor: float
    value: float
    message: str


@dataclass(frozen=True)
class Parameter:
    """One parameter of a distribution.

    Attributes:
        name: The label in tables and methods text.
        links: The supported links, with the default first. Only the first parameter has a choice.
        bounds: The open interval of valid values.
        option: The argument of `Regression` whose formula can model the parameter. It is None for
            the mean, and for a parameter that is always constant.
        limit: The boundary that an estimate can reach, if any.
    """

    name: str
    links: tuple[Link, ...]
    bounds: Bounds
    option: FormulaOption | None = None
    limit: Limit | None = None

    @cached_property
    def links_by_name(self) -> dict[str, Link]:
        return {link.name: link for link in self.links}

    @property
    def link(self) -> Link:
        return self.links[0]

    @property
    def prefix(self) -> str:
        """The text that precedes the labels of this parameter's coefficients."""
        if self.option is None:
            return ""
        return "dispersion: " if self.option == "dispersion" else f"{self.name}: "

    def is_valid(self, value: float) -> bool:
        return self.bounds[0] < value < self.bounds[1]
