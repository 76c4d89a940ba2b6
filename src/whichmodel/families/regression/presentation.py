"""The tables and methods text of a regression."""

import pandas as pd

from whichmodel.core.intervals import ErrorModel
from whichmodel.core.priors import Prior
from whichmodel.distributions.base import Distribution
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.report.document import NOTE_ATTRIBUTE, MethodSentence

_MAX_TABULATED_SIZE = 300
_MAX_TABULATED_CELLS, _MAX_SANDWICH_CELLS = 20_000_000, 2_000_000


def is_cheap_to_tabulate(estimate: RegressionEstimate, errors: ErrorModel) -> bool:
    """Return whether standard errors are quick enough for a printed fit to have them."""
    max_cells = _MAX_SANDWICH_CELLS if errors.needs_sandwich else _MAX_TABULATED_CELLS
    size = estimate.n_params
    return size <= _MAX_TABULATED_SIZE and (size <= 50 or size * estimate.n_rows <= max_cells)


def build_point_tables(values: pd.Series) -> dict[str, pd.DataFrame]:
    """Return the table of the labelled estimates, for a model too large to print their errors."""
    table = values.to_frame()
    table.attrs[NOTE_ATTRIBUTE] = "The model is large, so only estimates() gives standard errors."
    return {"Estimates": table}


def describe_errors(errors: ErrorModel) -> MethodSentence:
    """Describe the standard errors and intervals of regression estimates."""
    text = f"Estimates have Wald intervals, whose standard errors are {errors}"
    if errors.dependence.groups is None:
        return MethodSentence(f"{text}.")
    return MethodSentence(
        f"{text}, with the degrees of freedom of Bell and McCaffrey (2002).", ("bell2002",)
    )


def describe_estimation(distribution: Distribution) -> list[MethodSentence]:
    """Describe how regressions with `distribution` are fitted."""
    if distribution.supports_least_squares:
        text = (
            f"{distribution.label} regressions were fitted by least squares. Their predictive "
            "density, where one was needed, was the Student t that follows from a prior "
            "proportional to 1 / variance."
        )
    else:
        text = (
            f"{distribution.label} regressions with the {distribution.link.name} link were fitted "
            "by maximum likelihood."
        )
        if distribution.variance_slope is not None:
            text += (
                " Their predictive density, where one was needed, was averaged over the "
                "uncertainty in the variance, as the Student t predictive of least squares is."
            )
    return [MethodSentence(text)]


def describe_conjugate_posterior(n_draws: int) -> list[MethodSentence]:
    """Describe the exact posterior of a Gaussian regression."""
    text = (
        f"Gaussian regressions had {n_draws:,} exact posterior draws, under a prior that is flat "
        "in the coefficients and in the log of the variance."
    )
    return [MethodSentence(text)]


def describe_mcmc_posterior(
    distribution: Distribution, prior_settings: Prior, sampler_description: str
) -> list[MethodSentence]:
    """Describe the sampler and the prior of a generalised linear model."""
    text = (
        f"Posteriors of {distribution.label} regressions were drawn by {sampler_description}, "
        f"under normal priors with standard deviation {prior_settings['coefficients']:g} for the "
        "coefficients of the standardised, orthogonalised predictors and "
        f"{prior_settings['intercept']:g} for the intercept, centred on the link of the mean "
        "outcome"
    )
    if not distribution.is_unconstrained:
        text += ", in units of the linked outcome's root mean square"
    if distribution.dispersion_name is not None:
        text += (
            f", and an exponential prior with mean {prior_settings['dispersion']:g} for "
            f"1 / sqrt({distribution.dispersion_name})"
        )
    return [MethodSentence(f"{text}.")]
