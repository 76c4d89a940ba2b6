"""`cross_families`: each formula under each response distribution and model of zeros."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Unpack, cast

from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.distributions.registry import DEFAULT_FAMILY, create_distribution
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.specification import RegressionOptions

_PREFIX_BY_ZERO_OPTION = {"zero_inflation": "zero-inflated", "hurdle": "hurdle"}
ZERO_OPTIONS = frozenset(_PREFIX_BY_ZERO_OPTION)


def cross_families(
    formulas: str | Iterable[str],
    families: str | Iterable[str],
    **options: Unpack[RegressionOptions],
) -> dict[str, Regression]:
    """Build one `Regression` for each formula, family and model of zeros.

    Args:
        formulas: One formula or several.
        families: Names of families, as a list or separated by commas.
        **options: Arguments of `Regression`. `zero_inflation` and `hurdle` each add that form of
            every family, beside the plain one. `dispersion` applies to the families that have one.

    Returns:
        The models, named "poisson", "zero-inflated poisson" and so on. If there are several
        formulas, the names are like "y ~ x [hurdle negbin]".

    Raises:
        InputError: There is no formula or family, or one of the models is invalid.
    """
    if "family" in options:
        raise InputError("cross_families takes `families`, not `family`.")
    formula_list = [formulas] if isinstance(formulas, str) else list(formulas)
    if not formula_list:
        raise InputError("formulas is empty.")
    models = {}
    for label, variant in iterate_family_variants(split_families(families), options):
        for formula in formula_list:
            name = format_variant_name(formula, label) if len(formula_list) > 1 else label
            with ModelErrorContext(name):
                models[name] = Regression(formula, **cast(RegressionOptions, variant))
    return models


def split_families(families: str | Iterable[str]) -> list[str]:
    """Return the distinct names in `families`, or raise `InputError` if there are none."""
    items = families.split(",") if isinstance(families, str) else families
    if not (names := list(dict.fromkeys(filter(None, (str(item).strip() for item in items))))):
        raise InputError("The list of families is empty.", hint="Write, say, poisson,negbin.")
    return names


def iterate_family_variants(
    families: Iterable[str], options: Mapping[str, object]
) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield a label and the arguments for each of `families`, in each form that `options` give."""
    shared = {key: value for key, value in options.items() if key not in ZERO_OPTIONS}
    forms: dict[str, dict[str, object]] = {"": {}}
    for key, prefix in _PREFIX_BY_ZERO_OPTION.items():
        if options.get(key) is not None:
            forms[f"{prefix} "] = {key: options[key]}
    has_dispersion = {
        family: any(item.option == "dispersion" for item in create_distribution(family).parameters)
        for family in families
    }
    for prefix, form in forms.items():
        for family in has_dispersion:
            arguments = {**shared, "family": family, **form}
            # If no family has a dispersion, `Regression` refuses the option.
            if not has_dispersion[family] and any(has_dispersion.values()):
                arguments.pop("dispersion", None)
            yield prefix + family, arguments


def list_crossed_variants(options: Mapping[str, object]) -> list[tuple[str, dict[str, object]]]:
    """Cross command-line `options` if they list several families or both models of zeros.

    Otherwise the only variant is `options` itself, with an empty label.
    """
    families = split_families(str(options.get("family", DEFAULT_FAMILY)))
    if len(families) > 1 or options.keys() >= ZERO_OPTIONS:
        return list(iterate_family_variants(families, options))
    return [("", {**options, "family": families[0]} if "family" in options else dict(options))]


def format_variant_name(name: str, label: str) -> str:
    return f"{name} [{label}]"
