"""The `Regression` that has the same likelihood as a statsmodels model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from whichmodel.adapters.statsmodels.source import SourceResult
from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.links import LOGIT, LOGLOG, PROBIT, ProbabilityLink
from whichmodel.distributions.registry import DISTRIBUTIONS, create_distribution

type NamedColumns = list[tuple[str, FloatArray]]

# The GLM families and links whose lower-case class names differ from whichmodel's names.
_NAME_ALIASES = {
    "negativebinomial": "negbin",
    "inversepower": "inverse",
    "inverse_power": "inverse",
}
_FAMILY_BY_VARIANCE = {1: "negbin1", "nb1": "negbin1", 2: "negbin", "nb2": "negbin"}
_LINK_BY_LATENT_DISTRIBUTION = {"logistic": "logit", "norm": "probit", "gumbel_l": "cloglog"}


@dataclass(frozen=True, eq=False)
class EquivalentModel:
    """The arguments of a `Regression`, other than its main formula.

    Attributes:
        family: The family, which may be unknown to whichmodel, or None.
        link: The link of the mean, which may be unknown too.
        auxiliary_columns: The design matrix of each of the other formulas, by option.
        zero_link: The link of the probability of zero.
    """

    family: str | None
    link: str | None
    auxiliary_columns: dict[str, NamedColumns] = field(default_factory=dict)
    zero_link: ProbabilityLink = LOGIT


def find_equivalent_model(source: SourceResult) -> EquivalentModel | None:
    """Return the model that has the likelihood of `source`, or None if there is none."""
    if source.class_name not in _DESCRIBERS:
        return None
    model = _DESCRIBERS[source.class_name](source)
    if model is None or model.family not in DISTRIBUTIONS:
        return None
    links = create_distribution(model.family).parameters[0].links_by_name
    return model if model.link in links else None


def _name_columns(names: list[str], matrix: FloatArray) -> NamedColumns:
    """Pair `names` with the columns of `matrix`, shape (row, column)."""
    return list(zip(names, np.array(np.transpose(matrix), dtype=float), strict=True))


def _get_link_name(link: object) -> str:
    name = type(link).__name__.lower()
    return _NAME_ALIASES.get(name, name)


def _describe_glm(source: SourceResult) -> EquivalentModel | None:
    family, link = (_NAME_ALIASES.get(name, name) for name in source.glm_class_names)
    if family == "tweedie" and not 1 < source.model.family.var_power < 2:
        return None
    return EquivalentModel(family, link)


def _describe_zero_inflated(source: SourceResult) -> EquivalentModel:
    model = source.model
    is_poisson = source.class_name == "ZeroInflatedPoisson"
    family = "poisson" if is_poisson else _FAMILY_BY_VARIANCE.get(model.model_main.parameterization)
    names = [str(name).removeprefix("inflate_") for name in model.exog_names[: model.k_inflate]]
    columns = _name_columns(names, np.reshape(model.exog_infl, (source.n_rows, -1)))
    zero_link = LOGIT if model.inflation == "logit" else PROBIT
    return EquivalentModel(family, "log", {"zero_inflation": columns}, zero_link)


def _describe_hurdle(source: SourceResult) -> EquivalentModel | None:
    """Its zeros are those of a second count model. A Poisson's have the log-log link."""
    model = source.model
    if model.k_extra1:
        return None
    variance_power = getattr(model.model2.model_main, "parameterization", None)
    family = _FAMILY_BY_VARIANCE.get(variance_power) if model.k_extra2 else "poisson"
    columns = _name_columns(source.column_names, model.exog)
    return EquivalentModel(family, "log", {"hurdle": columns}, LOGLOG)


def _describe_beta(source: SourceResult) -> EquivalentModel | None:
    model = source.model
    if _get_link_name(model.link_precision) != "log":
        return None
    names = [str(name).removeprefix("precision-") for name in model.exog_names[len(source.exog) :]]
    columns = _name_columns(names, model.exog_precision)
    return EquivalentModel("beta", _get_link_name(model.link), {"dispersion": columns})


def _describe_negative_binomial(source: SourceResult) -> EquivalentModel:
    model = source.model
    variance = (
        model.parameterization if hasattr(model, "parameterization") else model.loglike_method
    )
    return EquivalentModel(_FAMILY_BY_VARIANCE.get(variance), "log")


def _describe_ordered(source: SourceResult) -> EquivalentModel:
    name = getattr(source.model.distr, "name", "")
    return EquivalentModel("ordinal", _LINK_BY_LATENT_DISTRIBUTION.get(name))


def _describe_student_t(source: SourceResult) -> EquivalentModel | None:
    return None if source.model.fix_df else EquivalentModel("student_t", "identity")


_DESCRIBERS: dict[str, Callable[[SourceResult], EquivalentModel | None]] = {
    "BetaModel": _describe_beta,
    "GLM": _describe_glm,
    "HurdleCountModel": _describe_hurdle,
    "Logit": lambda _: EquivalentModel("binomial", "logit"),
    "MNLogit": lambda _: EquivalentModel("multinomial", "logit"),
    "NegativeBinomial": _describe_negative_binomial,
    "NegativeBinomialP": _describe_negative_binomial,
    "OLS": lambda _: EquivalentModel("gaussian", "identity"),
    "OrderedModel": _describe_ordered,
    "Poisson": lambda _: EquivalentModel("poisson", "log"),
    "Probit": lambda _: EquivalentModel("binomial", "probit"),
    "TLinearModel": _describe_student_t,
    "WLS": lambda _: EquivalentModel("gaussian", "identity"),
    "ZeroInflatedNegativeBinomialP": _describe_zero_inflated,
    "ZeroInflatedPoisson": _describe_zero_inflated,
}

CLASS_NAMES = tuple(_DESCRIBERS)
"""The statsmodels model classes for which `find_equivalent_model` can find a match."""
