"""Encode the left side of a formula as an estimator's `y`, and its predictions as forecasts."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Protocol, cast

import numpy as np

from whichmodel.adapters.sklearn.interface import (
    Features,
    ProbabilisticClassifier,
    SklearnEstimator,
)
from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.core.model import Observed
from whichmodel.core.splits import Forecast, ForecastOutputs
from whichmodel.core.table.columns import Categories, convert_to_categories
from whichmodel.families.regression.outcome import Outcome
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.syntax import Node

_MIN_PROBABILITY = float(np.finfo(float).eps)
_ZERO_PROBABILITY_DIAGNOSTIC = Diagnostic(
    "zero_probability",
    "The classifier gave zero probability to the true class of a held-out row. That probability "
    "is clipped to 2.2e-16, as in scikit-learn's log_loss, and may dominate the log score. "
    "Calibrate the classifier, or use cv_mse.",
)


class Target(Protocol):
    """The outcome of a regressor or a classifier.

    Attributes:
        y: The value that the estimator is trained on, for each fitted row.
        observed: The row labels and outcome values that tag the scores.
        class_codes: The class index of each fitted row, or None for a regressor.
        class_labels: The label of each class, or None for a regressor.
        forecast_outputs: The parts of a `Forecast` that the estimator can provide.
        prediction_shape: The shape of one row's point forecast: (n_classes,) for more than two
            classes, and otherwise ().
    """

    y: AnyArray
    observed: Observed
    class_codes: IntArray | None
    class_labels: tuple[Hashable, ...] | None
    forecast_outputs: ForecastOutputs
    prediction_shape: tuple[int, ...]

    def compute_forecast(
        self, model: SklearnEstimator, features: Features, row_indices: IntArray | None
    ) -> Forecast:
        """Forecast the rows of `features` with the fitted `model`.

        `row_indices` are the indices of those rows in `y`. For new rows it is None, and the
        forecast has no log density. A prediction that is not finite raises `ValueError`.
        """


class RegressionTarget(Target):
    """A numeric outcome. Predictions of a transformed outcome are mapped to its original scale."""

    def __init__(self, response: Node, evaluator: Evaluator) -> None:
        # Reject categories here, since `Outcome` would suggest the binomial family for them.
        evaluator.evaluate_numeric_column(response, evaluator.training_data)
        self._outcome = Outcome(response, "gaussian", None, (), evaluator)
        self.y = self._outcome.response.y
        self.observed = replace(self._outcome.observed, measure=None)
        self.class_codes = self.class_labels = None
        self.forecast_outputs = ForecastOutputs.POINT
        self.prediction_shape = ()

    def compute_forecast(
        self, model: SklearnEstimator, features: Features, row_indices: IntArray | None
    ) -> Forecast:
        predictions = np.asarray(model.predict(features), dtype=float).reshape(len(features))
        if not np.isfinite(predictions).all():
            raise ValueError("a prediction is not finite")
        return Forecast(point=self._outcome.invert_transformation(predictions))


class ClassificationTarget(Target):
    """A categorical outcome.

    With two classes the point forecast is the probability of the second level, as in a binomial
    regression. With more classes it has a column per class. Without `has_predict_proba`, the
    predicted class has probability 1.
    """

    def __init__(self, response: Node, evaluator: Evaluator, has_predict_proba: bool) -> None:
        labels = _evaluate_class_labels(response, evaluator)
        self._codes = labels.codes
        self._levels = np.array(labels.levels)
        self._has_predict_proba = has_predict_proba
        self.y = self._levels[labels.codes]
        outcomes = {response.display_name: labels.codes.astype(float)}
        self.observed = Observed(evaluator.training_data.labels, outcomes, "mass")
        self.class_codes, self.class_labels = labels.codes, labels.levels
        self.forecast_outputs = ForecastOutputs.POINT
        if has_predict_proba:
            self.forecast_outputs |= ForecastOutputs.DENSITY
        self.prediction_shape = () if len(self._levels) == 2 else (len(self._levels),)

    def compute_forecast(
        self, model: SklearnEstimator, features: Features, row_indices: IntArray | None
    ) -> Forecast:
        probabilities = self._predict_probabilities(model, features)
        point = probabilities if self.prediction_shape else probabilities[:, 1]
        if row_indices is None or not self._has_predict_proba:
            return Forecast(point=point)
        likelihoods = probabilities[np.arange(len(row_indices)), self._codes[row_indices]]
        is_clipped = likelihoods.min() < _MIN_PROBABILITY
        diagnostics = (_ZERO_PROBABILITY_DIAGNOSTIC,) if is_clipped else ()
        return Forecast(np.log(np.maximum(likelihoods, _MIN_PROBABILITY)), point, diagnostics)

    def _predict_probabilities(self, model: SklearnEstimator, features: Features) -> FloatArray:
        """Return shape (n_rows, n_classes), with zeros for a class absent from the training set."""
        if not self._has_predict_proba:
            predictions = np.ravel(model.predict(features))
            return np.asarray(np.equal.outer(predictions, self._levels), float)
        classifier = cast(ProbabilisticClassifier, model)
        predicted = np.asarray(classifier.predict_proba(features), dtype=float)
        if not np.isfinite(predicted).all():
            raise ValueError("a probability is not finite")
        probabilities: FloatArray = predicted @ np.equal.outer(classifier.classes_, self._levels)
        return probabilities


def _evaluate_class_labels(response: Node, evaluator: Evaluator) -> Categories:
    """Evaluate `response` on the fitted rows, and validate that it has two or more classes."""
    data = evaluator.training_data
    values = evaluator.evaluate_column(response, data)
    if not isinstance(values, Categories) and (is_fractional := values % 1 != 0).any():
        row_index = is_fractional.argmax()
        raise InputError(
            f"A classifier needs classes, but {response.text} is {values[row_index]:g} in "
            f"{data.format_row_location(row_index)}.",
            hint="Use a regressor.",
        )
    labels = convert_to_categories(values).drop_unused_levels()
    if len(labels.levels) < 2:
        raise InputError(f"A classifier needs two or more classes, but {response.text} has one.")
    return labels
