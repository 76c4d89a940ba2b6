"""Information criteria whose penalty depends only on the parameter count and the sample size.

Each row carries -2 times its log density and an equal share of the penalty, so that the rows sum
to the criterion and two models can be paired.
"""

from abc import abstractmethod
from functools import partial
from math import isnan, log

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.capabilities.random_effects import list_parameter_levels
from whichmodel.core.dependence import Dependence
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.score import Score
from whichmodel.criteria.criterion import Criterion, CriterionScores
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.criteria.quasi_likelihood import compute_corrected_penalty, is_overdispersed

# Burnham and Anderson's (2002) rule: with fewer rows, the small-sample correction matters.
_MIN_ROWS_PER_PARAMETER = 40


def compute_penalised_score(fit: Fit, penalty: float) -> Score:
    """Return the deviance of `fit` plus `penalty`, with each row's share if it has rows."""
    by_row = partial(_compute_row_scores, fit, penalty) if isinstance(fit, RowFit) else None
    return Score(penalty - 2 * fit.loglik, by_row, frequencies=fit.frequencies)


def _compute_row_scores(fit: RowFit, penalty: float) -> FloatArray:
    pointwise = fit.pointwise * -2
    pointwise += penalty / fit.n_obs
    return pointwise


def _have_likelihoods(aligned: AlignedFits) -> bool:
    return not any(isnan(fit.loglik) for fit in aligned.fits.values())


class InformationCriterion(Criterion):
    """The deviance plus `compute_penalty`."""

    @abstractmethod
    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        """Return what is added to the deviance, or NaN if `n_obs` is too small for it."""

    def compute_fit_penalty(self, fit: Fit, dependence: Dependence) -> float:
        """Return the penalty of `fit`, summed over its levels if `uses_parameter_levels`."""
        structure = dependence.structure
        if not (self.uses_parameter_levels and structure and structure.has_parameter_levels):
            return self.compute_penalty(fit.n_params, fit.n_obs)
        levels = list_parameter_levels(fit, structure.factors)
        return sum(self.compute_penalty(n_params, n_obs) for n_params, n_obs in levels)

    def compute_scores(self, aligned: AlignedFits, held_out: HeldOutResults) -> CriterionScores:
        scores = {}
        for name, fit in aligned.fits.items():
            if isnan(fit.loglik):
                raise UnavailableError(f"{name!r} has no maximised likelihood.")
            penalty = self.compute_fit_penalty(fit, aligned.dependence)
            if isnan(penalty):
                raise UnavailableError(
                    f"{name!r} has {fit.n_params} parameters, and the correction needs more than "
                    f"{fit.n_params + 1} rows, where there are {fit.n_obs}."
                )
            scores[name] = compute_penalised_score(fit, penalty)
        return CriterionScores(scores)

    def check_assumptions(self, aligned: AlignedFits) -> str | None:
        if not is_overdispersed(aligned.fits):
            return None
        return "the counts are overdispersed, which makes every gain in likelihood look too large"

    def compute_required_gain(self, small: Fit, large: Fit, dependence: Dependence) -> float:
        small_penalty = self.compute_fit_penalty(small, dependence)
        return (self.compute_fit_penalty(large, dependence) - small_penalty) / 2


class AIC(InformationCriterion):
    name = "aic"
    label = "AIC"
    question = "prediction"
    priority = 10
    weight_type = "akaike"
    description = "Akaike's information criterion (AIC; Akaike 1974)"
    citation_keys = ("akaike1974",)
    is_fallback = True

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        return 2 * n_params

    def is_default(self, aligned: AlignedFits) -> bool:
        return _have_likelihoods(aligned)


class AICc(InformationCriterion):
    name = "aicc"
    label = "AICc"
    question = "prediction"
    priority = 20
    weight_type = "akaike"
    description = "AIC corrected for small samples (AICc; Hurvich and Tsai 1989)"
    citation_keys = ("hurvich1989",)
    supersedes = (AIC.name,)

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        return compute_corrected_penalty(n_params, n_obs)

    def is_default(self, aligned: AlignedFits) -> bool:
        fits = aligned.fits.values()
        return (
            _have_likelihoods(aligned)
            and aligned.units.count < _MIN_ROWS_PER_PARAMETER * max(fit.n_params for fit in fits)
            and all(isinstance(fit, Predicts) for fit in fits)
        )


class BIC(InformationCriterion):
    name = "bic"
    label = "BIC"
    question = "truth"
    priority = 40
    weight_type = "consistent"
    description = "the Bayesian information criterion (BIC; Schwarz 1978)"
    citation_keys = ("schwarz1978",)
    uses_parameter_levels = True

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        return n_params * log(n_obs)

    def is_default(self, aligned: AlignedFits) -> bool:
        return _have_likelihoods(aligned)


class SABIC(InformationCriterion):
    name = "sabic"
    label = "SABIC"
    question = "truth"
    priority = 10
    weight_type = "consistent"
    description = "sample-size-adjusted BIC (SABIC; Sclove 1987)"
    citation_keys = ("sclove1987",)
    uses_parameter_levels = True

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        return n_params * log((n_obs + 2) / 24)


class CAIC(InformationCriterion):
    name = "caic"
    label = "CAIC"
    question = "truth"
    priority = 20
    weight_type = "consistent"
    description = "consistent AIC (CAIC; Bozdogan 1987)"
    citation_keys = ("bozdogan1987",)
    uses_parameter_levels = True

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        return n_params * (log(n_obs) + 1)
