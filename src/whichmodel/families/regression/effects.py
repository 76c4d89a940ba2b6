"""A regression's terms and dispersion, in the forms that model averaging and QAICc require."""

from collections.abc import Hashable
from itertools import groupby

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.capabilities.dispersion import DispersionStatistics
from whichmodel.core.capabilities.effects import Effect
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.outcome import Outcome
from whichmodel.formulas.expansion import Design


def build_effects(design: Design, prefix: str = "") -> list[Effect]:
    """Return one `Effect` per term of `design`. `prefix` marks those of an auxiliary predictor."""
    columns_by_term = groupby(zip(design.terms, design.names, strict=True), lambda pair: pair[0])
    return [
        Effect(
            frozenset(prefix + variable.text for variable in term),
            frozenset(prefix + name for variable in term for name in variable.get_column_names()),
            tuple(prefix + label for _, label in pairs),
        )
        for term, pairs in columns_by_term
    ]


def build_scale_key(outcome: Outcome, distribution: Distribution) -> Hashable:
    """Return a key that is equal for models whose coefficients describe the same quantity."""
    transformation = outcome.transformation is not None and outcome.node.text
    offset = np.round(np.asarray(outcome.response.offset), 9)
    offset_key = offset.tobytes() if offset.any() else None
    return transformation, distribution.link.name, offset_key, distribution.coefficient_key


def compute_dispersion_statistics(
    distribution: Distribution, response: Response, eta: FloatArray, rank: float
) -> DispersionStatistics | None:
    """Return the residuals at `eta`, with the cumulants that `distribution` implies.

    The result is None if `rank` leaves no residual degrees of freedom, or if the mean does not
    determine the variance.
    """
    df = round(response.n_cases - rank)
    if df < 1 or (cumulants := distribution.compute_cumulants(eta, response)) is None:
        return None
    variances, fourth_cumulants = cumulants
    residuals = response.y - distribution.compute_mean(eta, response.weights)
    return DispersionStatistics(residuals, variances, fourth_cumulants, df, response.frequencies)
