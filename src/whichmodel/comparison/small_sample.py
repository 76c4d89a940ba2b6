"""How far a model is from having as many parameters as observations."""

from math import inf

from whichmodel.core.capabilities.dispersion import HasDispersionStatistics
from whichmodel.core.model import Fit

_MAX_UNSATURATED_FACTOR = 2.0


def compute_optimism_factor(fit: Fit, sample_multiple: float = 1.0) -> float:
    """Return the ratio of the optimism of `fit` to the 2k that holds asymptotically.

    It is Hurvich and Tsai's (1989) n / (n - k - 1), with the parameters divided among the outcomes,
    and is infinite if n <= k + 1. It is 1 for counts whose mean fixes their variance, as in a
    contingency table, because their likelihood stays bounded at saturation. `sample_multiple`
    multiplies n.
    """
    if isinstance(fit, HasDispersionStatistics) and fit.has_fixed_dispersion:
        return 1.0
    row_count = sample_multiple * fit.n_obs
    outcome_count = max(len(fit.observed.outcomes), 1) if fit.observed else 1
    residual_df = row_count - fit.n_params / outcome_count - 1
    return row_count / residual_df if residual_df > 0 else inf


def is_nearly_saturated(fit: Fit) -> bool:
    """Return whether the parameters of `fit` use more than half of the degrees of freedom."""
    return compute_optimism_factor(fit) > _MAX_UNSATURATED_FACTOR
