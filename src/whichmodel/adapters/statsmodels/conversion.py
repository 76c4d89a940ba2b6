"""Check that a statsmodels result has a usable likelihood, and select its converter."""

from typing import TYPE_CHECKING

from whichmodel.adapters.statsmodels.source import REPORTED_HINT, SourceResult
from whichmodel.base.errors import InputError
from whichmodel.core.model import Fit

if TYPE_CHECKING:
    from statsmodels.base.model import Results

_TIME_SERIES_CLASS_NAMES = ("ARIMA", "SARIMAX", "AutoReg", "ETSModel")


def is_statsmodels_object(value: object) -> bool:
    """Return whether the class of `value`, or one of its bases, is defined in statsmodels."""
    return any(map(_is_statsmodels_class, type(value).__mro__))


def convert_statsmodels_result(result: Results) -> Fit:
    """Convert `result` to a fit whose likelihood, parameter count and rows are rebuilt.

    Model classes are matched exactly, because a subclass can lack its parent's likelihood: GEE
    inherits from GLM, for example.

    Raises:
        InputError: `result` is not a fitted result, its model is unsupported, its fit is penalised
            or constrained, or its data are unusable.
    """
    # Every comparison imports this module, but few need the converters.
    from whichmodel.adapters.statsmodels import equivalents, mixed, regression, row_densities

    if not (hasattr(result, "params") and hasattr(result, "model")):
        raise InputError(
            f"A statsmodels {type(result).__name__} is not a fitted result.",
            hint="Pass what its fit() returns.",
        )
    model_type = type(result.model)
    class_name = model_type.__name__
    if class_name in _TIME_SERIES_CLASS_NAMES and _is_statsmodels_class(model_type):
        from whichmodel.adapters.statsmodels.time_series import convert_time_series

        return convert_time_series(result)
    supported_names = (*equivalents.CLASS_NAMES, *row_densities.CLASS_NAMES, mixed.CLASS_NAME)
    if not _is_statsmodels_class(model_type) or class_name not in supported_names:
        raise InputError(
            f"A statsmodels {class_name} is not a model that whichmodel can score.",
            hint=REPORTED_HINT,
        )
    if _is_penalised_or_constrained(result):
        raise InputError(
            f"This {class_name} fit is penalised or constrained, so its parameters cannot be "
            "counted.",
            hint="Pass an unpenalised, unconstrained fit, or your own values as wm.Reported.",
        )
    source = SourceResult.from_result(result)
    if class_name == mixed.CLASS_NAME:
        return mixed.convert_mixed_model(source)
    if (equivalent := equivalents.find_equivalent_model(source)) is not None:
        return regression.convert_regression(source, equivalent)
    if class_name not in row_densities.CLASS_NAMES:
        raise InputError(
            f"The likelihood of a {class_name} with these settings cannot be rebuilt.",
            hint=REPORTED_HINT,
        )
    return row_densities.convert_by_row_density(source)


def _is_statsmodels_class(value_type: type) -> bool:
    return value_type.__module__.startswith("statsmodels.")


def _is_penalised_or_constrained(result: Results) -> bool:
    result_class_name = type(getattr(result, "_results", result)).__name__
    penalties = (getattr(result.model, name, None) for name in ("fe_pen", "cov_pen"))
    return (
        result_class_name.startswith(("L1", "Regularized"))
        or getattr(result, "regularized", False)
        or hasattr(result, "constraints")
        # Only the L1 fit of a MixedLM omits this attribute, and nothing else marks it.
        or (result_class_name == "MixedLMResults" and not hasattr(result, "reml"))
        or any(penalty is not None for penalty in penalties)
    )
