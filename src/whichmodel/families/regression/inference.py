"""The predictions of a fitted regression, with its standard errors and quantile residuals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, overload

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import Predicts
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.capabilities.residuals import HasQuantileResiduals, OutcomeProbabilities
from whichmodel.core.intervals import DEFAULT_LEVEL, ErrorModel, Estimates
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.families.regression import intervals
from whichmodel.families.regression.auxiliary import convert_to_dense, select_auxiliary_matrices
from whichmodel.families.regression.formula_fit import FormulaFit
from whichmodel.families.regression.parts import (
    LinearisedEstimates,
    LinearisedPredictors,
)
from whichmodel.families.regression.residuals import compute_outcome_probabilities
from whichmodel.families.regression.solver import NestedRegressionSolver
from whichmodel.numerics.covariance import ParameterCovariance

_MAX_COVARIANCE_SIZE = 5000


class RegressionInference(FormulaFit, Predicts, HasIntervals, HasQuantileResiduals):
    """The part of `RegressionFit` that predicts, and that measures uncertainty and misfit."""

    solver: NestedRegressionSolver
    _model_index: int

    @overload
    def predict(self, data: DataSource, *, interval: Literal[False] = False) -> FloatArray: ...
    @overload
    def predict(
        self, data: DataSource, *, interval: Literal[True], level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame: ...
    def predict(
        self, data: DataSource, *, interval: bool = False, level: float = DEFAULT_LEVEL
    ) -> FloatArray | pd.DataFrame:
        """Predict the outcome of each row.

        Args:
            data: A table or file with the model's predictors and offset.
            interval: Whether to add standard errors and confidence intervals. They concern the
                predicted value, not a new observation.
            level: The coverage of the intervals.

        Returns:
            The mean, shape (n_rows,). For a binomial this is the success probability, and for a
            transformed Gaussian outcome it is the median on the untransformed scale. For
            `Surv` it is the median time. For three or more levels that are not ordered numbers,
            it is the probability of each, shape (n_rows, n_levels). With `interval`, a DataFrame
            with `prediction`, `se`, `low` and `high`, by row, or by row and level.

        Raises:
            InputError: A column is missing, or the fitted rows do not determine a prediction,
                as for an unseen level.
        """
        if interval:
            return self.build_prediction_table(data, level)
        rows = self._load_predictor_rows(data)
        predictions = self.solver.project_rows(self._model_index, rows).compute_predictions(
            self.estimate.distribution, [self.estimate], self.outcome.read_offset(rows)
        )
        return self.outcome.invert_transformation(predictions[0])

    def predict_probabilities(
        self, data: DataSource, *, interval: bool = False, level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame:
        """Predict the probability of each level of an ordinal or multinomial outcome.

        Args:
            data: A table or file with the model's predictors.
            interval: Whether to add standard errors and confidence intervals.
            level: The coverage of the intervals.

        Returns:
            A row for each row of `data`, and a column for each level. With `interval`, a row for
            each row and level, with `prediction`, `se`, `low` and `high`.

        Raises:
            InputError: As for `predict`.
            UnavailableError: The family is neither ordinal nor multinomial.
        """
        distribution, rows = self._require_categorical(), self._load_predictor_rows(data)
        predictors = self._linearise_rows(rows)
        if interval:
            covariance = self.compute_covariance(self.error_model)
            estimates = intervals.estimate_probabilities(distribution, predictors, covariance)
            labels = intervals.label_predictions(distribution, rows.labels, len(estimates.values))
            return replace(estimates, labels=labels).to_frame("prediction", level)
        probabilities = distribution.compute_probabilities(predictors.eta, predictors.auxiliary)
        return pd.DataFrame(probabilities.T, rows.labels, list(distribution.levels))

    def linearise_estimates(self) -> LinearisedEstimates:
        """Return every labelled estimate, and its derivatives in `estimate.theta`."""
        return self.labelled.linearise()

    def linearise_predictors(self, data: DataSource) -> LinearisedPredictors:
        """Return the predictors of `data`, with derivatives in `estimate.theta`."""
        return self._linearise_rows(self._load_predictor_rows(data))

    def _linearise_rows(self, rows: Dataset) -> LinearisedPredictors:
        estimate = self.estimate
        coordinates = self.solver.project_rows(self._model_index, rows)
        q = convert_to_dense(coordinates.main[: estimate.rank])
        matrices = [q, *select_auxiliary_matrices(estimate.distribution, q, coordinates.options)]
        jacobians = []
        for index, matrix in enumerate(matrices):
            entries = estimate.likelihood.slices.get(index, slice(0, 0))
            matrix = np.ones((1, rows.n_rows)) if matrix is None else matrix
            jacobians.append((entries, matrix[: entries.stop - entries.start]))
        eta = estimate.coefficients @ q + self.outcome.read_offset(rows)
        auxiliary = coordinates.compute_auxiliary(estimate.distribution, estimate)
        return LinearisedPredictors(eta, auxiliary, jacobians)

    def compute_covariance(self, errors: ErrorModel) -> ParameterCovariance:
        """Return the covariance of `estimate.theta`.

        Raises:
            UnavailableError: There are too many parameters to invert their information.
        """
        estimate = self.estimate
        if estimate.n_params > _MAX_COVARIANCE_SIZE:
            raise UnavailableError(
                f"Standard errors are unavailable for {estimate.n_params:,} parameters. The limit "
                f"is {_MAX_COVARIANCE_SIZE:,}."
            )
        return intervals.compute_covariance(
            estimate.likelihood,
            estimate.theta,
            errors,
            separated=estimate.separated,
            converged=estimate.converged,
        )

    def estimate_parameters(self, errors: ErrorModel) -> Sequence[Estimates]:
        covariance, linearised = self.compute_covariance(errors), self.linearise_estimates()
        values = linearised.values.set_axis(self.list_parameter_labels())
        return list(
            intervals.estimate_parameter_blocks(linearised._replace(values=values), covariance)
        )

    def estimate_predictions(self, data: DataSource, errors: ErrorModel) -> Estimates:
        rows, covariance = self._load_predictor_rows(data), self.compute_covariance(errors)
        estimates = intervals.estimate_prediction(
            self.outcome, self._linearise_rows(rows), covariance
        )
        distribution = self.estimate.distribution
        labels = intervals.label_predictions(distribution, rows.labels, len(estimates.values))
        return replace(estimates, labels=labels)

    @property
    def residual_count(self) -> int:
        return self.estimate.n_rows

    def compute_outcome_probabilities(
        self, rows: IntArray, rng: np.random.Generator
    ) -> OutcomeProbabilities | None:
        estimate = self.estimate
        auxiliary = [
            item[rows] if isinstance(item, np.ndarray) else item for item in estimate.auxiliary
        ]
        eta, response = estimate.predictor[rows], estimate.response.take_rows(rows)
        return compute_outcome_probabilities(estimate.distribution, eta, response, auxiliary, rng)
