"""Standard errors of a mixed model's parameters and predictions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.intervals import (
    LOG_SCALE,
    ErrorModel,
    Estimates,
    IntervalScale,
    apply_delta_method,
)
from whichmodel.distributions.categorical import CategoricalDistribution
from whichmodel.families.regression.intervals import build_logit_scale, build_outcome_scale
from whichmodel.families.regression.mixed.levels import Stratum, adjust_variances
from whichmodel.families.regression.mixed.prediction import PredictionRows
from whichmodel.families.regression.mixed.random_design import RandomBlock
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.penalised.problem import build_factor_mask, build_slices
from whichmodel.numerics.covariance import ParameterCovariance, UnitScores
from whichmodel.numerics.finite_differences import approximate_derivative

_CORRELATION_SCALE = IntervalScale(np.arctanh, np.tanh)
_STEP = 1e-3
"""The step of a central difference, in standard errors."""
_MAX_CORRELATION = 1 - 1e-9


class StratifiedCovariance(ParameterCovariance):
    """A covariance whose model-based errors have the degrees of freedom of their strata."""

    def __init__(
        self,
        information: FloatArray,
        errors: ErrorModel,
        compute_unit_scores: Callable[[], UnitScores],
        strata: Sequence[Stratum],
        gaussian_covariance: FloatArray | None,
    ) -> None:
        """`gaussian_covariance` is that of a linear model's coefficients, given its variances."""
        self._strata, self._rank = strata, len(strata[-1].directions)
        self._is_gaussian, self._is_model_based = (
            gaussian_covariance is not None,
            not errors.needs_sandwich,
        )
        if gaussian_covariance is not None:  # The expected information is block diagonal.
            information, rank = information.copy(), self._rank
            information[:rank], information[:, :rank] = 0, 0
            information[:rank, :rank] = np.linalg.pinv(gaussian_covariance, hermitian=True)
        super().__init__(information, errors, compute_unit_scores)
        self._fixed_covariance = (self._whitener.T @ self._whitener)[: self._rank, : self._rank]

    def compute_errors(self, jacobian: FloatArray) -> tuple[FloatArray, FloatArray]:
        se, df = super().compute_errors(jacobian)
        if not (self._is_model_based and self._rank):
            return se, df
        fixed, covariance = np.nan_to_num(jacobian[:, : self._rank]), self._fixed_covariance
        adjusted, df = adjust_variances(fixed, covariance, self._strata, self._is_gaussian)
        variances = se**2 + adjusted - ((fixed @ covariance) * fixed).sum(axis=1)
        return np.sqrt(variances), df


def estimate_covariances(
    blocks: Sequence[RandomBlock],
    factors: Sequence[FloatArray],
    covariance: ParameterCovariance,
    first_index: int,
    parameter_count: int,
) -> Iterator[Estimates]:
    """Yield the standard deviations of each block's effects, and then their correlations.

    The free entries of `factors` are the parameters from `first_index` on.
    """
    for block, factor in zip(blocks, factors, strict=True):
        rows, columns = build_factor_mask(block.term_sizes).nonzero()
        matrix, identity = factor @ factor.T, np.eye(len(factor))
        # The derivatives of the covariance matrix, shape (effect, effect, parameter).
        slopes = np.zeros((*matrix.shape, parameter_count))
        products = identity[:, None, rows] * factor[None, :, columns]
        entries = slice(first_index, first_index := first_index + len(rows))
        slopes[:, :, entries] = products + products.swapaxes(0, 1)
        variances, names = matrix.diagonal(), block.effect_names
        log_sd_slopes = slopes.diagonal().T / (2 * np.where(variances, variances, np.nan)[:, None])
        sds, group = np.sqrt(variances), block.factor.name
        se = covariance.compute_errors(log_sd_slopes * sds[:, None])[0]
        yield Estimates(sds, se, scale=LOG_SCALE, labels=[f"sd({x} | {group})" for x in names])
        pairs = [
            pair
            for term in build_slices(block.term_sizes)
            for pair in combinations(range(term.start, term.stop), 2)
        ]
        if not pairs:
            continue
        first, second = np.transpose(pairs)
        scales = sds[first] * sds[second]
        scales = np.where(scales, scales, np.nan)
        correlations = np.clip(matrix[first, second] / scales, -1, 1)
        jacobian = slopes[first, second] / scales[:, None]
        jacobian -= correlations[:, None] * (log_sd_slopes[first] + log_sd_slopes[second])
        jacobian[np.abs(correlations) > _MAX_CORRELATION] = np.nan
        labels = [f"cor({names[i]}, {names[j]} | {group})" for i, j in pairs]
        se = covariance.compute_errors(jacobian)[0]
        yield Estimates(correlations, se, scale=_CORRELATION_SCALE, labels=labels)


def estimate_prediction(
    rows: PredictionRows,
    outcome: Outcome,
    parameters: FloatArray,
    steps: FloatArray,
    covariance: ParameterCovariance,
) -> Estimates:
    """Return the predictions, with errors for the parameters and for the known groups' effects.

    Each row of `steps` moves `parameters` by about a standard error of one of those in
    `covariance`. The conditional modes move with them.
    """

    def predict_at(step: FloatArray, shift: float) -> FloatArray:
        return rows.compute_predictions(rows.compute_predictors(parameters + shift * step)).ravel()

    predictors = rows.compute_predictors(parameters)
    values = rows.compute_predictions(predictors).ravel()
    slopes = [
        approximate_derivative(partial(predict_at, step), _STEP) / step.sum() for step in steps
    ]
    se, df = covariance.compute_errors(np.transpose(slopes))
    effect_sd = np.sqrt(np.maximum(predictors.known_variance, 0))
    effect_se = approximate_derivative(
        lambda shift: rows.compute_predictions(
            predictors._replace(eta=predictors.eta + shift * effect_sd)
        ).ravel(),
        _STEP,
    )
    with np.errstate(all="ignore"):  # Satterthwaite's rule, with no error in `effect_se`.
        df = np.where(effect_se, df * np.square(1 + np.square(effect_se / se)), df)
    se = np.hypot(se, effect_se)
    if isinstance(distribution := outcome.distribution, CategoricalDistribution):
        bounds = (0.0, 1.0)
        if distribution.has_scores and not rows.gives_probabilities:
            scores = np.array(distribution.levels, dtype=float)
            bounds = scores.min(), scores.max()
        return Estimates(values, se, df, build_logit_scale(*bounds))
    values, signed_se = apply_delta_method(outcome.invert_transformation, values, se)
    return Estimates(values, np.abs(signed_se), df, build_outcome_scale(outcome))
