"""The registry of response distributions, by the name that `family=` and `--family` accept."""

from collections.abc import Collection
from dataclasses import replace

from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list, suggest_choice
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.beta import Beta, BetaBinomial
from whichmodel.distributions.binomial import Binomial
from whichmodel.distributions.categorical import Multinomial, Ordinal
from whichmodel.distributions.censored import Censored
from whichmodel.distributions.count import LinearNegativeBinomial, NegativeBinomial, Poisson
from whichmodel.distributions.gamma import Gamma
from whichmodel.distributions.gaussian import Gaussian
from whichmodel.distributions.links import LOGIT
from whichmodel.distributions.student import StudentT
from whichmodel.distributions.survival import (
    Exponential,
    LogLocationScale,
    LogLogistic,
    LogNormal,
    Weibull,
)
from whichmodel.distributions.tweedie import Tweedie
from whichmodel.distributions.zeros import Hurdle, ZeroInflated

DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "negbin": NegativeBinomial,
    "gamma": Gamma,
    "negbin1": LinearNegativeBinomial,
    "beta": Beta,
    "betabinomial": BetaBinomial,
    "tweedie": Tweedie,
    "lognormal": LogNormal,
    "student_t": StudentT,
    "ordinal": Ordinal,
    "multinomial": Multinomial,
    "weibull": Weibull,
    "loglogistic": LogLogistic,
    "exponential": Exponential,
}


class _DefaultFamily(str):
    """Equals the name of a family, but shows that the caller did not choose it."""

    __slots__ = ()


DEFAULT_FAMILY: str = _DefaultFamily("gaussian")


def is_default_family(family: str) -> bool:
    """Return whether `family` is the default, and not the same name given by the caller."""
    return isinstance(family, _DefaultFamily)


def create_distribution(family: str, link: str | None = None) -> Distribution:
    """Look up `family` in `DISTRIBUTIONS`, and instantiate it with a link.

    Args:
        family: A key of `DISTRIBUTIONS`.
        link: The name of a link of the distribution's mean. None selects the default.

    Returns:
        The distribution.

    Raises:
        InputError: `family` is not registered, or does not support `link`.
    """
    if family not in DISTRIBUTIONS:
        hint = suggest_choice(family, DISTRIBUTIONS)
        if family.startswith("quasi"):
            hint = "A quasi-likelihood cannot be ranked as a likelihood. Use negbin, or QAICc."
        raise InputError(f"There is no family {family!r}.", hint=hint)
    # The parameters of some distributions depend on the instance, but their links do not.
    mean_parameter = DISTRIBUTIONS[family](LOGIT).parameters[0]
    if link is not None and link not in mean_parameter.links_by_name:
        raise InputError(
            f"The {family} family has no link {link!r}.",
            hint=suggest_choice(link, mean_parameter.links_by_name),
        )
    return DISTRIBUTIONS[family](mean_parameter.links_by_name[link or mean_parameter.link.name])


def compose_distribution(
    family: str,
    link: str | None,
    options: Collection[str],
    has_varying_dispersion: bool,
    is_censored: bool,
) -> Distribution:
    """Create the distribution of `family`, and wrap it for a zero model or censoring.

    Args:
        family: A key of `DISTRIBUTIONS`.
        link: The name of the mean's link, or None.
        options: Those of "zero_inflation", "hurdle" and "dispersion" that have a formula.
        has_varying_dispersion: Whether the dispersion's formula has a predictor.
        is_censored: Whether the outcome is `Surv(time, event)`.

    Raises:
        InputError: `family` or `link` is unknown, or the combination is not supported.
    """
    distribution = create_distribution(family, link)
    for option in options:
        _validate_option(distribution, family, option, is_censored)
    if has_varying_dispersion:
        distribution = replace(distribution, has_varying_dispersion=True)
    if "zero_inflation" in options and "hurdle" in options:
        raise InputError("A model takes zero_inflation or hurdle, not both.")
    if is_censored:
        if not isinstance(distribution, LogLocationScale):
            names = [
                key for key, kind in DISTRIBUTIONS.items() if issubclass(kind, LogLocationScale)
            ]
            raise InputError(
                f"The {family} family does not support Surv(time, event).",
                hint=f"Use the family {format_list(names, conjunction='or')}.",
            )
        return Censored(distribution)
    if "zero_inflation" in options:
        return ZeroInflated(distribution)
    return Hurdle(distribution) if "hurdle" in options else distribution


def _validate_option(
    distribution: Distribution, family: str, option: str, is_censored: bool
) -> None:
    if distribution.measure == "mass" and not distribution.is_unconstrained:
        raise InputError(
            f"{option} is not supported with the {distribution.link.name} link of {family}.",
            hint="Use the log link.",
        )
    if option == "dispersion":
        if all(parameter.option != option for parameter in distribution.parameters):
            names = [
                key
                for key, kind in DISTRIBUTIONS.items()
                if kind.special_case is type(distribution) and not kind.is_categorical
            ]
            raise InputError(
                f"The {family} family has no dispersion for a formula to model.",
                hint=f"Use the family {format_list(names, conjunction='or')}." if names else None,
            )
    elif is_censored or distribution.is_categorical:
        subject = "Surv(time, event)" if is_censored else f"the {family} family"
        raise InputError(f"{option} is not supported with {subject}.")
    elif option == "hurdle" and distribution.measure == "mixed":
        raise InputError(
            f"hurdle is not supported with the {family} family, which has its own zeros.",
            hint="Use zero_inflation, or hurdle with the gamma or lognormal family.",
        )
