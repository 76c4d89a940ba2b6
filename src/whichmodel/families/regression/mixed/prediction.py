"""Predictions of a mixed model, for known groups or averaged over the population of groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_choice
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.categorical import CategoricalDistribution
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.penalised.marginal import evaluate_marginal
from whichmodel.families.regression.penalised.problem import PenalisedProblem
from whichmodel.numerics.quadrature import build_gauss_hermite_rule

type PredictionTarget = Literal["auto", "group", "population", "typical"]

_TARGETS = ("auto", "group", "population", "typical")
_NODE_COUNT = 41


class RowPredictors(NamedTuple):
    """The predictors of some rows.

    Attributes:
        eta: The first predictor, with the conditional modes of the known groups.
        known_variance: The conditional variance of those groups' effects on `eta`.
        new_variance: The variance of the effects of the other groups, which are averaged over.
        auxiliary: The predictors of the distribution's further parameters.
    """

    eta: FloatArray
    known_variance: FloatArray
    new_variance: FloatArray
    auxiliary: Auxiliary


@dataclass(frozen=True, eq=False)
class PredictionRows:
    """Rows to predict, with the columns of their random effects divided into two problems.

    Attributes:
        fitted: The problem of the fitted rows.
        known: The rows, with zeros for the effects that are not conditioned on.
        new: The rows, with zeros for the effects that are not averaged over.
        gives_probabilities: Whether to predict the probability of each level of the outcome.
    """

    fitted: PenalisedProblem
    known: PenalisedProblem
    new: PenalisedProblem
    gives_probabilities: bool = False

    @classmethod
    def from_data(
        cls, design: MixedDesign, data: Dataset, target: PredictionTarget
    ) -> PredictionRows:
        """Encode `data`. Raise `InputError` if `target` is "group" and a row has no fitted one."""
        validate_choice(target, _TARGETS, "target")
        known, new = [], []
        for block in design.blocks:
            codes = np.full(data.n_rows, -1)
            if target in ("auto", "group"):
                codes = block.match_fitted_groups(design.encoder, data)
            if target == "group" and (codes < 0).any():
                raise InputError(
                    f"There is no fitted group of {block.factor.name} in "
                    f"{data.format_row_location(codes.argmin())}.",
                    hint='Use target="auto" to predict such a row for the population.',
                )
            matrix: FloatArray = np.zeros((len(block.columns), data.n_rows))
            is_averaged = target != "typical" and _depends_on_variance(design.outcome.distribution)
            if is_averaged or (codes >= 0).any():
                matrix = design.encoder.build_matrix(block.columns, data)
            grouping = replace(block.grouping, levels=np.maximum(codes, 0))
            known.append(replace(grouping, design=matrix * (codes >= 0)))
            new.append(replace(grouping, design=matrix * (codes < 0)))
        response = Response(np.zeros(data.n_rows), offset=design.outcome.read_offset(data))
        problem = design.encode_new_rows(data, response, known)
        return cls(design.problem, problem, replace(problem, groupings=tuple(new)))

    def compute_predictors(self, parameters: FloatArray) -> RowPredictors:
        if any(grouping.design.any() for grouping in self.known.groupings):
            eta, variance = evaluate_marginal(self.fitted, parameters).predict_rows(self.known)
        else:
            eta = compute_fixed_predictor(self.known, parameters)
            variance = np.zeros_like(eta)
        new_variance = compute_prior_variances(self.new, parameters)
        return RowPredictors(eta, variance, new_variance, compute_auxiliary(self.new, parameters))

    def compute_predictions(self, predictors: RowPredictors) -> FloatArray:
        """Return the predictions on the scale of the formula's left side."""
        eta, _, variance, auxiliary = predictors
        distribution = self.fitted.distribution
        if self.gives_probabilities and isinstance(distribution, CategoricalDistribution):
            compute = partial(distribution.compute_probabilities, auxiliary=auxiliary)
            return _average_over_normal(compute, eta, variance).T
        return average_prediction(distribution, eta, variance, auxiliary)


def compute_fixed_predictor(problem: PenalisedProblem, parameters: FloatArray) -> FloatArray:
    return problem.split_parameters(parameters)[0] @ problem.fixed + problem.response.offset


def compute_auxiliary(problem: PenalisedProblem, parameters: FloatArray) -> Auxiliary:
    coefficients = problem.split_parameters(parameters)[1]
    parts = (problem.auxiliary_slices, problem.auxiliary_designs, problem.is_auxiliary_constant)
    return [
        float(coefficients[entries][0]) if is_constant else coefficients[entries] @ design
        for entries, design, is_constant in zip(*parts, strict=True)
    ]


def compute_prior_variances(problem: PenalisedProblem, parameters: FloatArray) -> FloatArray:
    """Return the variance of each row's eta between new groups."""
    design = np.concatenate([grouping.design for grouping in problem.groupings])
    factor = problem.split_parameters(parameters)[2][: len(design), : len(design)]
    variances: FloatArray = np.square(factor.T @ design).sum(axis=0)
    return variances


def _depends_on_variance(distribution: Distribution) -> bool:
    """Return whether the prediction for the population differs from that at zero effects.

    It does not under the identity link, or for a median. A link with a restricted domain has no
    average over normal effects.
    """
    if distribution.is_categorical:
        return True
    if distribution.link.name == "identity" or not distribution.is_unconstrained:
        return False
    eta, auxiliary = np.ones(1), (0.5,) * (len(distribution.parameters) - 1)
    with np.errstate(all="ignore"):
        means = distribution.compute_mean(eta, 1.0, auxiliary)
    return bool(np.allclose(distribution.compute_prediction(eta, auxiliary), means))


def average_prediction(
    distribution: Distribution,
    mean: FloatArray,
    variance: FloatArray,
    auxiliary: Auxiliary,
    weights: ScalarOrArray = 1.0,
) -> FloatArray:
    """Return the prediction for rows whose eta is normal with `mean` and `variance`."""
    predict = partial(distribution.compute_prediction, auxiliary=auxiliary, weights=weights)
    if not (variance.any() and _depends_on_variance(distribution)):
        return predict(mean)
    return _average_over_normal(predict, mean, variance)


def _average_over_normal(
    function: Callable[[FloatArray], FloatArray], mean: FloatArray, variance: FloatArray
) -> FloatArray:
    nodes, log_weights = build_gauss_hermite_rule(_NODE_COUNT)
    sd = np.sqrt(np.maximum(variance, 0))
    with np.errstate(over="ignore"):
        terms = (
            weight * function(mean + node * sd)
            for node, weight in zip(nodes[:, 0], np.exp(log_weights), strict=True)
        )
        return np.asarray(sum(terms))
