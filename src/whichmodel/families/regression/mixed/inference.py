"""The predictions of a fitted mixed model, with its derivatives and standard errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, overload

import numpy as np
import pandas as pd

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import Differentiable, Predicts
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.capabilities.random_effects import HasRandomEffects
from whichmodel.core.dependence import Dependence
from whichmodel.core.grouping import GroupingFactor
from whichmodel.core.intervals import DEFAULT_LEVEL, ErrorModel, Estimates
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.regression.additive.grouped import compute_grouped_information
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.intervals import estimate_parameter_blocks, label_predictions
from whichmodel.families.regression.mixed.design import MixedDesign
from whichmodel.families.regression.mixed.intervals import (
    StratifiedCovariance,
    estimate_covariances,
    estimate_prediction,
)
from whichmodel.families.regression.mixed.levels import list_strata
from whichmodel.families.regression.mixed.prediction import PredictionRows, PredictionTarget
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate
from whichmodel.families.regression.penalised.inference import compute_information
from whichmodel.families.regression.penalised.marginal import MarginalPoint, evaluate_marginal
from whichmodel.numerics.covariance import UnitScores


class MixedInference(FormulaFit, HasRandomEffects, Predicts, Differentiable, HasIntervals):
    """The part of `MixedFit` that predicts, and that measures uncertainty."""

    mixed_design: MixedDesign
    mixed_estimate: PenalisedEstimate

    @property
    def grouping_factors(self) -> Sequence[GroupingFactor]:
        return self.mixed_design.factors

    @cached_property
    def _marginal(self) -> MarginalPoint:
        estimate = self.mixed_estimate
        problem = self.mixed_design.problem
        return evaluate_marginal(problem, estimate.parameters, estimate.node_count)

    @overload
    def predict(
        self,
        data: DataSource,
        *,
        target: PredictionTarget = "auto",
        interval: Literal[False] = False,
        level: float = DEFAULT_LEVEL,
    ) -> FloatArray: ...
    @overload
    def predict(
        self,
        data: DataSource,
        *,
        target: PredictionTarget = "auto",
        interval: Literal[True],
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame: ...
    def predict(
        self,
        data: DataSource,
        *,
        target: PredictionTarget = "auto",
        interval: bool = False,
        level: float = DEFAULT_LEVEL,
    ) -> FloatArray | pd.DataFrame:
        """Predict the outcome of each row, on the scale that `RegressionFit.predict` does.

        Args:
            data: A table or file with the model's predictors. Grouping columns are optional.
            target: "group" uses the conditional modes of each row's groups, "population" averages
                the mean over new groups, and "typical" sets the random effects to zero. "auto" is
                "group" for the factors whose group in that row was fitted, and else "population".
            interval: Whether to add standard errors and confidence limits for the mean.
            level: The coverage of those limits.

        Returns:
            The predictions or, with `interval`, a table of `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: A predictor is missing or has an unseen level, or `target` is "group" and
                a row has no fitted group.
        """
        rows = self._load_predictor_rows(data)
        if interval:
            estimates = self.estimate_predictions(rows, self.error_model, target)
            return estimates.to_frame("prediction", level)
        encoded = PredictionRows.from_data(self.mixed_design, rows, target)
        predictors = encoded.compute_predictors(self.mixed_estimate.parameters)
        return self.outcome.invert_transformation(encoded.compute_predictions(predictors))

    def predict_probabilities(
        self,
        data: DataSource,
        *,
        target: PredictionTarget = "auto",
        interval: bool = False,
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame:
        """Predict the probability of each level of an ordinal outcome.

        Args:
            data: A table or file with the model's predictors. Grouping columns are optional.
            target: As for `predict`.
            interval: Whether to add standard errors and confidence intervals.
            level: The coverage of the intervals.

        Returns:
            A row for each row of `data`, and a column for each level. With `interval`, a row for
            each row and level, with `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: As for `predict`.
            UnavailableError: The family is not ordinal.
        """
        distribution, rows = self._require_categorical(), self._load_predictor_rows(data)
        encoded = PredictionRows.from_data(self.mixed_design, rows, target)
        encoded = replace(encoded, gives_probabilities=True)
        if interval:
            return self._estimate_rows(encoded, rows, self.error_model).to_frame(
                "prediction", level
            )
        predictors = encoded.compute_predictors(self.mixed_estimate.parameters)
        return pd.DataFrame(
            encoded.compute_predictions(predictors), rows.labels, list(distribution.levels)
        )

    @cached_property
    def _is_free(self) -> BoolArray:
        """A mask of the solver's parameters, without those at a limit of the distribution."""
        problem = self.mixed_design.problem
        is_free = np.ones(problem.parameter_count, dtype=bool)
        for index in self.estimate.boundary_indices:
            is_free[self.estimate.rank :][problem.auxiliary_slices[index - 1]] = False
        return is_free

    def row_scores(self) -> FloatArray:
        return self._marginal.compute_row_scores()[self._is_free].T

    @cached_property
    def _information(self) -> FloatArray:
        problem, estimate = self.mixed_design.problem, self.mixed_estimate
        information = (
            compute_grouped_information(problem, estimate, self.estimate.unpenalised_rank)
            if self.is_penalised
            else compute_information(problem, estimate)
        )
        return information[np.ix_(self._is_free, self._is_free)]

    def information(self) -> FloatArray:
        return self._information

    def estimates(self, robust: bool = False, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
        """Tabulate the coefficients, and the standard deviations and correlations of the effects.

        Args:
            robust: Whether to use a sandwich estimator that clusters on the outermost groups.
            level: The coverage of the intervals.

        Returns:
            A row per parameter, with `estimate`, `se`, `low`, `high`, `t`, `df` and `p`.

        Raises:
            InputError: `level` is not between 0 and 1.
            UnavailableError: `robust` is true, and the grouping factors are crossed.
        """
        if not robust or self.error_model.dependence.groups is not None:
            return super().estimates(robust, level)
        outer, *others = self.grouping_factors
        if not all(factor.is_nested_in(outer) for factor in others):
            raise UnavailableError("Robust errors are unavailable for crossed random effects.")
        dependence = Dependence(outer.codes, self.error_model.dependence.timeline)
        return self.with_error_model(ErrorModel(dependence)).estimates(robust, level)

    def _compute_covariance(self, errors: ErrorModel) -> StratifiedCovariance:
        # The covariance of a model with smooths comes from REML, and so needs no correction.
        is_linear = self.mixed_design.problem.is_linear and not self.is_penalised
        return StratifiedCovariance(
            self.information() * (1 if self.converged else np.nan),
            errors,
            lambda: UnitScores(self.row_scores(), frequencies=self.frequencies),
            list_strata(self.fixed_design, self.grouping_factors, self.n_obs),
            self.mixed_estimate.covariance if is_linear else None,
        )

    def estimate_parameters(self, errors: ErrorModel) -> Sequence[Estimates]:
        covariance, linearised = self._compute_covariance(errors), self.labelled.linearise()
        fixed_count, count = linearised.jacobian.shape[1], int(self._is_free.sum())
        jacobian = np.pad(linearised.jacobian, ((0, 0), (0, count - fixed_count)))
        values = linearised.values.set_axis(self.list_parameter_labels())
        blocks, factors = self.mixed_design.blocks, self.mixed_estimate.factors
        return [
            *estimate_parameter_blocks(
                linearised._replace(values=values, jacobian=jacobian), covariance
            ),
            *estimate_covariances(blocks, factors, covariance, fixed_count, count),
        ]

    def estimate_predictions(
        self, data: DataSource, errors: ErrorModel, target: PredictionTarget = "auto"
    ) -> Estimates:
        rows = self._load_predictor_rows(data)
        return self._estimate_rows(
            PredictionRows.from_data(self.mixed_design, rows, target), rows, errors
        )

    def _estimate_rows(
        self, encoded: PredictionRows, rows: Dataset, errors: ErrorModel
    ) -> Estimates:
        curvatures = np.abs(self.information().diagonal())
        parameters = self.mixed_estimate.parameters
        sizes = np.fmin(np.where(curvatures, curvatures, 1.0) ** -0.5, np.abs(parameters).max())
        estimates = estimate_prediction(
            encoded,
            self.outcome,
            parameters,
            np.eye(len(parameters))[self._is_free] * sizes[:, None],
            self._compute_covariance(errors),
        )
        labels = label_predictions(self.outcome.distribution, rows.labels, len(estimates.values))
        return replace(estimates, labels=labels)
