"""Standard errors of a regression's parameters and predictions, from the observed information."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from math import inf

import numpy as np
import pandas as pd
from scipy import special

from whichmodel.base.arrays import FloatArray
from whichmodel.core.intervals import ErrorModel, Estimates, IntervalScale, apply_delta_method
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.categorical import CategoricalDistribution
from whichmodel.distributions.links import Link
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import Auxiliary
from whichmodel.families.regression.auxiliary import convert_to_dense
from whichmodel.families.regression.likelihood import RegressionLikelihood
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.parts import LinearisedEstimates, LinearisedPredictors
from whichmodel.numerics.covariance import ParameterCovariance, UnitScores
from whichmodel.numerics.finite_differences import approximate_derivative

_SEPARATED_INFORMATION = 1e-6
"""The solver stops once a diverging direction has about 1e-9 of information, or less."""
_PREDICTOR_STEP = 1e-5


def compute_covariance(
    likelihood: RegressionLikelihood,
    theta: FloatArray,
    errors: ErrorModel,
    *,
    separated: bool = False,
    converged: bool = True,
) -> ParameterCovariance:
    """Return the covariance of `theta`, the estimate that maximises `likelihood`."""
    distribution, derivatives = likelihood.distribution, likelihood.compute_derivatives(theta)
    information, min_information = likelihood.compute_information(derivatives), None
    if not converged or (separated and not distribution.is_unconstrained):
        information = information * np.nan  # The estimate is not a stationary point.
    elif separated:
        min_information = np.full(len(theta), _SEPARATED_INFORMATION)
        eta_scale = distribution.compute_predictor_scale(likelihood.compute_predictors(theta)[1])
        min_information[likelihood.slices[0]] /= eta_scale**2

    def compute_unit_scores() -> UnitScores:
        scores = likelihood.compute_row_scores(derivatives)
        roots = np.zeros((len(scores), len(likelihood.slices), len(theta)))
        matrices = [convert_to_dense(likelihood.q), *likelihood.auxiliary_matrices]
        for position, (index, entries) in enumerate(likelihood.slices.items()):
            root_weights, matrix = (
                np.sqrt(derivatives.get_curvature(index, index).clip(0)),
                matrices[index],
            )
            roots[:, position, entries] = (
                root_weights * (np.ones((1, len(scores))) if matrix is None else matrix)
            ).T
        return UnitScores(scores, roots, likelihood.response.frequencies)

    n_cases = likelihood.response.n_cases
    df, factor = compute_residual_df(distribution, n_cases, likelihood.effective_rank)
    return ParameterCovariance(
        information,
        errors,
        compute_unit_scores,
        df=df,
        variance_factor=factor,
        min_information=min_information,
    )


def compute_residual_df(
    distribution: Distribution, n_cases: int, rank: float
) -> tuple[float, float]:
    """Return the degrees of freedom of t, and the factor that corrects the dispersion's bias.

    As in R, only a GLM whose dispersion scales its variance has them: the Gaussian and the gamma.
    """
    if distribution.is_glm and distribution.weight_type == "precision" and n_cases > rank:
        return n_cases - rank, n_cases / (n_cases - rank)
    return inf, 1.0


def estimate_parameter_blocks(
    linearised: LinearisedEstimates, covariance: ParameterCovariance
) -> Iterator[Estimates]:
    """Yield each run of estimates that share a link, on whose scale intervals are symmetric."""
    values, labels = linearised.values.to_numpy(), linearised.values.index
    se, df = covariance.compute_errors(linearised.jacobian)
    se[~np.isfinite(values)], start = np.nan, 0
    for link, run in groupby(linearised.links):
        rows = slice(start, start := start + len(list(run)))
        scale = IntervalScale(link.compute_predictor, link.compute_mean) if link else None
        yield Estimates(values[rows], se[rows], df[rows], scale, labels[rows])


def estimate_prediction(
    outcome: Outcome, predictors: LinearisedPredictors, covariance: ParameterCovariance
) -> Estimates:
    """Return the prediction of each row or, if that is a probability per level, of each pair."""
    distribution, (eta, auxiliary, _) = outcome.distribution, predictors
    if isinstance(distribution, CategoricalDistribution):
        bounds = (0.0, 1.0)
        if distribution.has_scores:
            scores = np.array(distribution.levels, dtype=float)
            bounds = scores.min(), scores.max()
        values, se, df = _propagate(distribution.compute_prediction, predictors, covariance)
        return Estimates(values, se, df, build_logit_scale(*bounds))
    scale = build_outcome_scale(outcome)
    means = distribution.compute_prediction(eta, auxiliary)
    if np.allclose(means, distribution.link.compute_mean(eta), rtol=1e-14, atol=0):
        slopes = [np.ones(len(eta)), *(np.zeros(len(eta)) for _ in auxiliary)]
        se, df = covariance.compute_errors(_build_jacobian(slopes, predictors))
        return Estimates.from_link_scale(eta, se, df, scale)
    means, se, df = _propagate(distribution.compute_prediction, predictors, covariance)
    values, signed_se = apply_delta_method(outcome.invert_transformation, means, se)
    return Estimates(values, np.abs(signed_se), df, scale)


def estimate_probabilities(
    distribution: CategoricalDistribution,
    predictors: LinearisedPredictors,
    covariance: ParameterCovariance,
) -> Estimates:
    """Return the probability of each pair of a row and a level, with the levels varying fastest."""
    values, se, df = _propagate(
        lambda eta, auxiliary: distribution.compute_probabilities(eta, auxiliary).T,
        predictors,
        covariance,
    )
    return Estimates(values, se, df, build_logit_scale(0.0, 1.0))


def label_predictions(distribution: Distribution, rows: pd.Index, value_count: int) -> pd.Index:
    """Return `rows`, crossed with the levels if each row has several of `value_count` values."""
    if value_count == len(rows) or not isinstance(distribution, CategoricalDistribution):
        return rows
    levels = list(distribution.levels)
    pairs = [rows.to_flat_index().repeat(len(levels)), levels * len(rows)]
    return pd.MultiIndex.from_arrays(pairs, names=["row", "level"])


def build_outcome_scale(outcome: Outcome) -> IntervalScale:
    """Return the map from the untransformed outcome to the scale of the linear predictor."""
    link, transformation = outcome.distribution.link, outcome.transformation
    invert_link = partial(_invert_link, link, outcome.distribution.parameters[0])

    def apply_link(values: FloatArray) -> FloatArray:
        if transformation is not None:
            values = transformation.evaluate_with_derivative(values)[0]
        return link.compute_predictor(values)

    def invert(eta: FloatArray) -> FloatArray:
        means = invert_link(eta)
        is_infinite = np.isinf(means)
        values = outcome.invert_transformation(np.where(is_infinite, np.nan, means))
        return np.where(is_infinite, means, values)

    return IntervalScale(apply_link, invert)


def _invert_link(link: Link, mean: Parameter, eta: FloatArray) -> FloatArray:
    """Stop at the bound of `mean` where `link`, such as the square root, does not do so itself."""
    if link.domain != mean.bounds:
        with np.errstate(divide="ignore"):
            eta = eta.clip(*np.sort(link.compute_predictor(np.array(mean.bounds, dtype=float))))
    return link.compute_mean(eta)


def build_logit_scale(low: float, high: float) -> IntervalScale:
    return IntervalScale(
        lambda values: special.logit((values - low) / (high - low)),
        lambda logits: low + (high - low) * special.expit(logits),
    )


def _propagate(
    function: Callable[[FloatArray, Auxiliary], FloatArray],
    predictors: LinearisedPredictors,
    covariance: ParameterCovariance,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the flattened values of `function`, with errors by the delta method and their df."""
    eta, auxiliary, _ = predictors

    def evaluate(index: int, shift: float) -> FloatArray:
        shifted = [values + shift * (index == i) for i, values in enumerate(auxiliary, start=1)]
        return function(eta + shift * (index == 0), shifted)

    with np.errstate(all="ignore"):
        slopes = [
            approximate_derivative(partial(evaluate, index), _PREDICTOR_STEP)
            for index in range(len(auxiliary) + 1)
        ]
        values = function(eta, auxiliary).ravel()
    return values, *covariance.compute_errors(_build_jacobian(slopes, predictors))


def _build_jacobian(slopes: Sequence[FloatArray], predictors: LinearisedPredictors) -> FloatArray:
    """Apply the chain rule to `slopes`, one array (row, ...) per predictor; shape (value, k)."""
    size = max(entries.stop for entries, _ in predictors.jacobians)
    values_per_row = int(np.prod(slopes[0].shape[1:]))
    jacobian = np.zeros((slopes[0].size, size))
    for slope, (entries, matrix) in zip(slopes, predictors.jacobians, strict=True):
        jacobian[:, entries] = slope.reshape(-1, 1) * matrix.T.repeat(values_per_row, axis=0)
    return jacobian
