"""Convert each kind of value that a user can pass as a model to a `Candidate` or a `Fit`."""

from whichmodel.adapters.posteriors.sampled import Sampled
from whichmodel.adapters.posteriors.sources import is_posterior_source
from whichmodel.adapters.statsmodels.conversion import (
    convert_statsmodels_result,
    is_statsmodels_object,
)
from whichmodel.base.errors import InputError
from whichmodel.core.model import Candidate, Fit
from whichmodel.families.regression.candidate import Regression
from whichmodel.formulas.lavaan_tokens import tokenise_model
from whichmodel.posterior.loo_fit import ComparableLooResult, LooResultFit


def is_lavaan_syntax(text: str) -> bool:
    """Return whether `text` is lavaan syntax rather than a regression formula.

    A formula has one `~`. A path model has several, and others have `=~`, `~~`, `<~` or `:=`.
    """
    operators = [token.text for token in tokenise_model(text) if token.text.endswith(("~", ":="))]
    return operators not in ([], ["~"])


def convert_to_model(model: object) -> Candidate | Fit:
    """Convert `model` to a candidate if it must still be fitted, and otherwise to a fit.

    Args:
        model: A `Candidate` or `Fit`, which is returned unchanged; a result of `loo`; a
            statsmodels result; posterior draws or their files; lavaan syntax; or a formula.

    Raises:
        InputError: If `model` is none of these, or its adapter rejects it.
    """
    if isinstance(model, Candidate | Fit):
        return model
    if isinstance(model, ComparableLooResult):
        return LooResultFit(model)
    if is_statsmodels_object(model):
        return convert_statsmodels_result(model)
    if is_posterior_source(model):
        return Sampled(model)
    if isinstance(model, str) and is_lavaan_syntax(model):
        from whichmodel.families.factor.confirmatory import CFA

        return CFA(model)
    if isinstance(model, str):
        return Regression(model)
    if hasattr(model, "get_params"):
        raise InputError(
            f"A {type(model).__name__} does not specify which columns it uses.",
            hint='Wrap it as wm.Estimator(model, "y ~ x").',
        )
    raise InputError(
        f"A {type(model).__name__} is not a model that whichmodel can score.",
        hint="Pass its log-likelihood, parameter count and sample size as wm.Reported, or draws "
        "of its log-likelihood as wm.Sampled.",
    )
