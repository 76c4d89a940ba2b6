"""Convert results that `Regression` cannot fit, by using statsmodels' own density of each row."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from whichmodel.adapters.statsmodels.objective import (
    Objective,
    ObjectiveFit,
    ParameterFunction,
    build_directions,
)
from whichmodel.adapters.statsmodels.source import (
    JACOBIAN_REASON,
    REPORTED_HINT,
    SCALE_REASON,
    SourceResult,
    suppress_numeric_warnings,
)
from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.model import Fit, Observed
from whichmodel.distributions.response import ScalarOrArray

if TYPE_CHECKING:
    from statsmodels.base.model import Model
    from statsmodels.discrete.truncated_model import HurdleCountModel
    from statsmodels.genmod.generalized_linear_model import GLM

_MEASURE_BY_GLM_FAMILY = {
    "Binomial": "mass",
    "Gamma": "density",
    "Gaussian": "density",
    "InverseGaussian": "density",
    "Poisson": "mass",
}
_SIGNED_ALPHA_CLASS_NAMES = ("GeneralizedPoisson", "ZeroInflatedGeneralizedPoisson")
# Below this, the negative binomial density of statsmodels loses its precision to cancellation.
_MIN_ALPHA = 1e-6
# Near `_MIN_ALPHA` the likelihood is flat in log alpha, so a fold could never move away from it.
_MIN_INITIAL_ALPHA = 1e4 * _MIN_ALPHA
_INTEGER_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class _RebuiltLikelihood:
    """A result's likelihood and outcome, with the known reasons that statsmodels' value differs."""

    objective: Objective
    observed: Observed
    difference_reasons: tuple[str, ...] = ()


def convert_by_row_density(source: SourceResult) -> Fit:
    """Maximise the density that statsmodels gives for the rows of `source`.

    Raises:
        InputError: The outcome is outside the support, or a GLM has an unsupported family or
            unsupported weights.
    """
    likelihood = _LIKELIHOOD_BUILDERS[source.class_name](source)
    fit = ObjectiveFit(source.title, likelihood.objective, likelihood.observed)
    fit.diagnostics += source.report_differences(fit, likelihood.difference_reasons)
    return fit


def _copy_without_formula(model: Model) -> Model:
    """Return a copy that a worker can unpickle, without evaluating the formula again."""
    model = copy(model)
    model.data = model.model_spec = model.design_info = None
    return model


def _build_observed_counts(source: SourceResult, y: FloatArray) -> Observed:
    if np.any(is_invalid := (np.abs(y - np.round(y)) > _INTEGER_TOLERANCE) | (y < 0)):
        raise InputError(
            f"The outcome {source.outcome_name} must be a count, but one value is "
            f"{y[is_invalid.argmax()]:g}."
        )
    return Observed(source.labels, {source.outcome_name: np.round(y)}, "mass")


@dataclass(frozen=True, eq=False)
class _LogTransform:
    """Represents each parameter in `mask` by the logarithm of its excess over `_MIN_ALPHA`."""

    mask: BoolArray

    def transform_start(self, params: FloatArray) -> FloatArray:
        """Convert statsmodels' estimates to initial values on the transformed scale."""
        return np.where(self.mask, np.log(np.maximum(params, _MIN_INITIAL_ALPHA)), params)

    def evaluate_function(self, function: ParameterFunction, params: FloatArray) -> FloatArray:
        """Call `function`, which takes untransformed parameters, at the transformed `params`."""
        return np.asarray(function(np.where(self.mask, np.exp(params) + _MIN_ALPHA, params)))

    def evaluate_scores(self, function: ParameterFunction, params: FloatArray) -> FloatArray:
        """Evaluate the gradient `function`, and apply the chain rule."""
        return self.evaluate_function(function, params) * np.where(self.mask, np.exp(params), 1.0)


def _build_count_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    model = _copy_without_formula(source.model)
    return _assemble_count_likelihood(
        source, model, [source.exog], model.loglikeobs, getattr(model, "score_obs", None)
    )


def _build_truncated_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    """Rebuild a truncated Poisson with an exposure, whose logarithm statsmodels takes twice."""
    model = source.model
    if getattr(model, "exposure", None) is None:
        return _build_count_likelihood(source)
    model = type(model)(model.endog, model.exog, offset=source.offset, truncation=model.truncation)
    with suppress_numeric_warnings():
        refitted = replace(source, result=model.fit(disp=False))
    return replace(
        _build_count_likelihood(refitted),
        observed=_build_observed_counts(source, source.endog),
        difference_reasons=("the logarithm of the exposure is taken once, not twice",),
    )


def _build_zero_inflated_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    model = _copy_without_formula(source.model)
    blocks = [np.array(model.exog_infl.T, dtype=float), source.exog]
    scores = model.score_obs if model.inflation == "logit" else None
    return _assemble_count_likelihood(source, model, blocks, model.loglikeobs, scores)


def _build_hurdle_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    model, x = _copy_without_formula(source.model), source.exog
    log_density = partial(_compute_hurdle_log_density, model, len(x) + model.k_extra1)
    blocks = [x, *[None] * model.k_extra1, x]
    return _assemble_count_likelihood(source, model, blocks, log_density, None)


def _assemble_count_likelihood(
    source: SourceResult,
    model: Model,
    leading_blocks: Sequence[FloatArray | None],
    log_density: ParameterFunction,
    scores: ParameterFunction | None,
) -> _RebuiltLikelihood:
    """Build a count model's objective from functions of its untransformed parameters.

    `leading_blocks` are as for `build_directions`. Every scalar parameter, including any after
    those blocks, is a dispersion alpha.
    """
    params = source.params
    n_leading = sum(1 if block is None else len(block) for block in leading_blocks)
    blocks = [*leading_blocks, *[None] * (len(params) - n_leading)]
    is_alpha = np.concatenate(
        [[True] if block is None else [False] * len(block) for block in blocks]
    )
    # A generalised Poisson's alpha may be negative. A negative binomial's needs the log scale.
    transform = _LogTransform(is_alpha & (source.class_name not in _SIGNED_ALPHA_CLASS_NAMES))
    objective = Objective(
        log_density=partial(transform.evaluate_function, log_density),
        start=transform.transform_start(params),
        directions=build_directions(*blocks),
        designs=[block for block in blocks if block is not None],
        scores=None if scores is None else partial(transform.evaluate_scores, scores),
        mean=partial(transform.evaluate_function, model.predict),
    )
    return _RebuiltLikelihood(objective, _build_observed_counts(source, source.endog))


def _compute_hurdle_log_density(
    model: HurdleCountModel, n_zero_params: int, params: FloatArray
) -> FloatArray:
    """Combine the zero model, a count model censored at 1, with the model of positive counts."""
    from statsmodels.discrete.discrete_model import NegativeBinomialP, Poisson

    zero_model_type = NegativeBinomialP if model.k_extra1 else Poisson
    is_positive = model.endog > 0
    zero_model = zero_model_type(np.zeros(len(is_positive)), model.exog)
    log_p_zero = zero_model.loglikeobs(params[:n_zero_params])
    log_density: FloatArray = np.where(is_positive, np.log(-np.expm1(log_p_zero)), log_p_zero)
    log_density[is_positive] += model.model2.loglikeobs(params[n_zero_params:])
    return log_density


def _build_ordinal_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    """Rebuild a model whose latent distribution is not logistic, normal or extreme value."""
    model, x, codes = _copy_without_formula(source.model), source.exog, source.endog.astype(int)
    # The thresholds act as an intercept. Shifting the first with each slope decorrelates them.
    column_means = x.mean(axis=1)
    directions = build_directions(x - column_means[:, None], *[None] * (len(model.labels) - 1))
    directions[len(x)] += column_means @ directions[: len(x)]
    objective = Objective(
        log_density=model.loglikeobs,
        start=source.params,
        directions=directions,
        designs=[np.vstack([np.ones(len(codes)), x])],
        outcome_classes=codes,
    )
    outcomes = {source.outcome_name: source.endog}
    observed = Observed(source.labels, outcomes, "mass", is_categorical=True)
    return _RebuiltLikelihood(objective, observed)


def _build_glm_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    family_name = type(source.model.family).__name__
    if family_name not in _MEASURE_BY_GLM_FAMILY:
        raise InputError(
            f"The likelihood of this {family_name} GLM cannot be rebuilt.", hint=REPORTED_HINT
        )
    is_continuous = _MEASURE_BY_GLM_FAMILY[family_name] == "density"
    weights = source.get_row_values("var_weights", 1)
    has_unsupported_weights = np.any(weights <= 0 if is_continuous else weights != 1)
    if has_unsupported_weights or np.any(source.get_row_values("freq_weights", 1) != 1):
        raise InputError(
            f"The likelihood of a {family_name} GLM with this link and weights cannot be rebuilt.",
            hint=REPORTED_HINT,
        )
    if is_continuous:
        return _build_continuous_glm_likelihood(source)
    return _build_discrete_glm_likelihood(source)


def _build_discrete_glm_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    model, trials = _copy_without_formula(source.model), source.get_row_values("n_trials", 1)
    objective = Objective(
        log_density=partial(_compute_glm_log_density, model, source.offset, 0.0),
        start=source.params,
        directions=build_directions(source.exog),
        designs=[source.exog],
        mean=partial(_compute_glm_mean, model, source.offset, trials),
    )
    observed = _build_observed_counts(source, source.endog * trials)
    reasons = (SCALE_REASON,) if source.result.scale != 1 else ()
    return _RebuiltLikelihood(objective, observed, reasons)


def _build_continuous_glm_likelihood(source: SourceResult) -> _RebuiltLikelihood:
    model, params, scale = _copy_without_formula(source.model), source.params, source.result.scale
    outcome = source.read_continuous_outcome()
    log_jacobian, is_transformed = outcome.response.log_jacobian, outcome.transformation is not None
    # The units of the link scale are arbitrary, so the directions are scaled to one residual SD.
    precisions = np.asarray(source.model.hessian_factor(params, scale, observed=False))
    objective = Objective(
        log_density=partial(_compute_glm_log_density, model, source.offset, log_jacobian),
        start=np.append(params, np.log(scale)),
        directions=build_directions(source.exog * np.sqrt(precisions), None),
        designs=[source.exog],
        mean=None if is_transformed else partial(_compute_glm_mean, model, source.offset, 1.0),
    )
    reasons = ["the dispersion is estimated by maximum likelihood"]
    if is_transformed:
        reasons.append(JACOBIAN_REASON)
    observed = replace(outcome.observed, labels=source.labels)
    return _RebuiltLikelihood(objective, observed, tuple(reasons))


def _compute_glm_mean(
    model: GLM, offset: FloatArray, trials: ScalarOrArray, params: FloatArray
) -> FloatArray:
    eta = model.exog @ params[: model.exog.shape[1]] + offset
    return np.asarray(trials * model.family.link.inverse(eta))


def _compute_glm_log_density(
    model: GLM, offset: FloatArray, log_jacobian: ScalarOrArray, params: FloatArray
) -> FloatArray:
    """Evaluate each row. `params` has the coefficients, and then any log dispersion."""
    mean = _compute_glm_mean(model, offset, 1.0, params)
    scale = np.exp(params[model.exog.shape[1] :].sum())
    log_density = model.family.loglike_obs(model.endog, mean, model.var_weights, scale)
    return np.asarray(log_density + log_jacobian)


_LIKELIHOOD_BUILDERS: dict[str, Callable[[SourceResult], _RebuiltLikelihood]] = {
    "GLM": _build_glm_likelihood,
    "GeneralizedPoisson": _build_count_likelihood,
    "HurdleCountModel": _build_hurdle_likelihood,
    "NegativeBinomial": _build_count_likelihood,
    "NegativeBinomialP": _build_count_likelihood,
    "OrderedModel": _build_ordinal_likelihood,
    "TruncatedLFNegativeBinomialP": _build_count_likelihood,
    "TruncatedLFPoisson": _build_truncated_likelihood,
    "ZeroInflatedGeneralizedPoisson": _build_zero_inflated_likelihood,
    "ZeroInflatedNegativeBinomialP": _build_zero_inflated_likelihood,
}

CLASS_NAMES = tuple(_LIKELIHOOD_BUILDERS)
"""The statsmodels model classes that `convert_by_row_density` accepts."""
