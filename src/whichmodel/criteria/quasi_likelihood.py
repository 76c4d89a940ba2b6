"""QAICc (Lebreton and others 1992), for counts that vary more than their family allows.

Every model's deviance is divided by one dispersion, c-hat, which counts as one more parameter. A
separate estimate for each model would absorb that model's lack of fit.
"""

from collections.abc import Iterator, Mapping
from math import nan

from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.dispersion import DispersionStatistics, HasDispersionStatistics
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.score import Score
from whichmodel.criteria.criterion import Criterion, CriterionScores
from whichmodel.criteria.inputs import AlignedFits, HeldOutResults
from whichmodel.report.document import MethodSentence


def compute_corrected_penalty(n_params: float, n_obs: int) -> float:
    """Return Hurvich and Tsai's (1989) small-sample penalty; NaN unless n_obs > n_params + 1."""
    return 2 * n_params * n_obs / (n_obs - n_params - 1) if n_obs > n_params + 1 else nan


def select_shared_dispersion(fits: Mapping[str, Fit]) -> tuple[str, DispersionStatistics]:
    """Return the name and dispersion of the highest likelihood: the global model, if there is one.

    Raises:
        UnavailableError: A fit has no dispersion statistics.
    """
    dispersions = {}
    for name, fit in fits.items():
        if (
            not isinstance(fit, HasDispersionStatistics)
            or (dispersion := fit.dispersion_statistics) is None
        ):
            raise UnavailableError(
                f"{name!r} is not a Poisson model, or a binomial one with several trials, that "
                "leaves residual degrees of freedom."
            )
        dispersions[name] = dispersion
    name = max(fits, key=lambda name: (round(fits[name].loglik, 8), -fits[name].n_params, name))
    return name, dispersions[name]


def is_overdispersed(fits: Mapping[str, Fit]) -> bool:
    """Return whether every model fixes its variance, and even the best fit clearly exceeds it."""
    try:
        return select_shared_dispersion(fits)[1].is_overdispersed
    except UnavailableError:
        return False


class QAICc(Criterion):
    name = "qaicc"
    label = "QAICc"
    question = "prediction"
    priority = 30
    weight_type = "akaike"
    description = "quasi-likelihood AICc (QAICc; Burnham and Anderson 2002)"
    citation_keys = ("burnham2002",)
    allows_overdispersion = True

    def compute_penalty(self, n_params: float, n_obs: int) -> float:
        """Return the penalty with c-hat counted as a parameter; NaN if `n_obs` is too small."""
        return compute_corrected_penalty(n_params + 1, n_obs)

    def is_default(self, aligned: AlignedFits) -> bool:
        return is_overdispersed(aligned.fits)

    def compute_scores(self, aligned: AlignedFits, held_out: HeldOutResults) -> CriterionScores:
        c_hat = select_shared_dispersion(aligned.fits)[1].c_hat
        scores = {}
        for name, fit in aligned.fits.items():
            assert isinstance(fit, RowFit)
            penalty = self.compute_penalty(fit.n_params, fit.n_obs)
            if not penalty > 0:
                raise UnavailableError(
                    f"{name!r} has {fit.n_params + 1:g} parameters with the dispersion, and the "
                    f"correction needs more than {fit.n_params + 2:g} rows, where there are "
                    f"{fit.n_obs}."
                )
            pointwise = penalty / fit.n_obs - 2 * fit.pointwise / c_hat
            total = penalty - 2 * fit.loglik / c_hat
            scores[name] = Score(
                total, pointwise, details={"c_hat": c_hat}, frequencies=fit.frequencies
            )
        return CriterionScores(scores)

    def describe_scores(self, scores: Mapping[str, Score]) -> Iterator[MethodSentence]:
        c_hat = next(iter(scores.values())).details["c_hat"]
        yield MethodSentence(
            f"QAICc used c-hat = {c_hat:.2f} for every model, and counted it as a parameter."
        )
