"""A scikit-learn estimator as a candidate model, and its fit."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from math import inf, nan
from typing import Any, ClassVar

import numpy as np

from whichmodel.adapters.sklearn.components import (
    find_group_splitter,
    has_missing_seed,
    infers_categories_from_dtype,
    requires_dataframe,
    set_missing_seeds,
)
from whichmodel.adapters.sklearn.features import FeatureBuilder, FeatureFormat
from whichmodel.adapters.sklearn.interface import (
    Features,
    SklearnEstimator,
    clone_estimator,
    format_first_paragraph,
    is_classifier,
)
from whichmodel.adapters.sklearn.targets import ClassificationTarget, RegressionTarget, Target
from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import FitError, InputError, UnavailableError, WhichModelError
from whichmodel.base.warning_capture import (
    ignore_warnings,
    isolate_warning_filters,
    record_warnings,
)
from whichmodel.core.capabilities.common import Learner, Predicts
from whichmodel.core.model import GROUPS_COLUMN, Candidate, Fit, Needs
from whichmodel.core.showing.findings import HasMethodDescription
from whichmodel.core.splits import Forecast, ForecastOutputs, Split
from whichmodel.core.table.columns import Categories, get_missing_mask
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.core.table.moments import Moments
from whichmodel.families.regression.candidate import Regression
from whichmodel.formulas.design import Encoder
from whichmodel.formulas.evaluation import Evaluator, UserFunctions
from whichmodel.formulas.functions.factors import CATEGORICAL_FUNCTIONS
from whichmodel.reading.tables import load_rows
from whichmodel.report.document import MethodSentence

_MAX_REPR_LENGTH = 60
_MAX_NATIVE_LEVELS = 255  # The limit of scikit-learn's histogram-based gradient boosting.
_TRIAL_ROW_COUNT, _TRIAL_GROUP_COUNT = 200, 20
_NOT_CONVERGED_DIAGNOSTIC = Diagnostic(
    "not_converged",
    "The fit to a training fold did not converge. Raise max_iter, or scale the inputs.",
)


@dataclass(frozen=True, eq=False)
class Estimator(Candidate):
    """A scikit-learn regressor, classifier, pipeline or hyperparameter search, as a candidate.

    An estimator has no likelihood and no parameter count, so only cross-validation can score it:
    `cv_mse` and `cv_mae` for a regressor, `cv_mse` for a classifier, and also `cv` for a
    classifier with `predict_proba`. Each fold fits a clone, so the caller's object is never
    modified. Every `random_state` that is None, including that of an inner splitter, is set from
    the comparison's `seed`, and an inner splitter that needs `groups` receives the comparison's.
    Rows with a missing predictor are kept if every model that reads it accepts missing values.

    An estimator that raises an exception or a `ConvergenceWarning` in any fold gets the
    diagnostic `not_converged`, and cannot be the best model. Other warnings become diagnostics.

    Attributes:
        estimator: An estimator instance, or the class name of one of scikit-learn's own regressors
            or classifiers, such as "Ridge". After construction it is an unfitted clone with
            `params` set.
        formula: The outcome and the features, as in "y ~ x + g". `scale()`, `poly()` and splines
            are learned from the training rows of each fold. Predictions of a transformed outcome,
            such as `log(y)`, are mapped back to its original scale.
        params: Hyperparameters to pass to the clone's `set_params`.
        as_table: If True, the estimator receives a DataFrame in the data's dtypes. If False,
            it receives a numeric matrix with a column for every level of each category. By
            default it receives a DataFrame only if it, or one of its steps, selects or encodes
            columns: a column transformer, a function transformer, an encoder, a transformer from
            outside scikit-learn, or a step that lists or infers its `categorical_features`.
        functions: Additional functions that `formula` may call, by name.

    Raises:
        InputError: If scikit-learn is not installed; if `estimator` is a class, an unknown name or
            not a regressor or classifier; if a part of it is frozen or prefit; if `params` has an
            unknown key; or if `formula` is invalid or has an `offset()`.
    """

    model_file_key: ClassVar[str | None] = "estimator"

    estimator: SklearnEstimator | str
    formula: str
    params: Mapping[str, object] | None = None
    _: KW_ONLY
    as_table: bool | None = None
    functions: UserFunctions = field(default_factory=dict, repr=False)
    _incomplete_columns: tuple[str, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if random_terms := self._regression.parsed_formula.random_terms:
            raise InputError(
                f"An estimator cannot have the random effect {random_terms[0]}.",
                hint="Remove it. Beside a mixed model, the folds still follow its groups.",
            )
        if self._regression.parsed_formula.offsets:
            raise InputError(
                f"The formula {self.formula!r} has an offset(), which a scikit-learn estimator "
                "does not support."
            )
        object.__setattr__(self, "estimator", clone_estimator(self.estimator, self.params or {}))

    @cached_property
    def _regression(self) -> Regression:
        """A regression that parses `formula` and resolves its columns. It is never fitted."""
        return Regression(self.formula, functions=self.functions)

    @cached_property
    def name(self) -> str:
        """The formula and the estimator, as in "y ~ x [StandardScaler > Ridge]"."""
        if steps := getattr(self.estimator, "steps", ()):
            label = " > ".join(type(step).__name__ for _, step in steps)
        elif len(label := repr(self.estimator)) > _MAX_REPR_LENGTH:
            label = type(self.estimator).__name__
        return f"{self._regression.name} [{label.removesuffix('()')}]"

    @cached_property
    def _group_splitter(self) -> object | None:
        return find_group_splitter(self.estimator)

    @property
    def needs(self) -> Needs:
        needs, incomplete = self._regression.needs, self._incomplete_columns
        return replace(
            needs,
            complete=tuple(name for name in needs.complete if name not in incomplete),
            optional=(*needs.optional, *incomplete),
            groups=self._group_splitter is not None,
        )

    def resolve_columns(self, data: Dataset | Moments, reserved: Collection[str]) -> Estimator:
        """Expand "." in `formula`, and find the incomplete predictors that `estimator` accepts."""
        formula = self._regression.resolve_columns(data, reserved).formula
        resolved = self if formula == self.formula else replace(self, formula=formula)
        if isinstance(data, Moments):
            return resolved
        outcome_names = resolved._regression.parsed_formula.response.get_column_names()
        incomplete_columns = tuple(
            name
            for name in resolved.needs.complete
            if name not in outcome_names and get_missing_mask(data[name]).any()
        )
        if not incomplete_columns:
            return resolved
        imputing = copy(resolved)
        object.__setattr__(
            imputing, "_incomplete_columns", (*resolved._incomplete_columns, *incomplete_columns)
        )
        return imputing if _accepts_missing_values(imputing, data) else resolved

    def fit(self, data: Dataset, seed: int) -> EstimatorFit:
        """Encode the outcome and the features in `data`. Training is deferred until it is needed.

        Args:
            data: The rows to fit, with the columns in `needs`.
            seed: The `random_state` for the fit to all rows, where the estimator leaves it None.

        Returns:
            A fit that can be cross-validated, and that can predict new rows.

        Raises:
            InputError: If a term cannot be evaluated, a regressor's outcome is not numeric, or a
                classifier's outcome is fractional or has only one class, or if an inner splitter
                needs groups and none were declared.
        """
        return EstimatorFit(self, data, seed)


def _accepts_missing_values(candidate: Estimator, data: Dataset) -> bool:
    """Return whether a trial fit to a sample of `data`, with its missing values, can predict it.

    scikit-learn's `allow_nan` tag cannot answer this: a pipeline does not derive it from its steps,
    and a column transformer may impute only some columns.
    """
    needs = candidate.needs
    is_dropped = np.any([get_missing_mask(data[name]) for name in needs.complete], axis=0)
    usable_rows = np.flatnonzero(~is_dropped)
    rows = np.random.default_rng(0).permutation(usable_rows)[:_TRIAL_ROW_COUNT]
    for name in candidate._incomplete_columns:
        is_missing = get_missing_mask(data[name])[usable_rows]
        rows = np.union1d(rows, [*usable_rows[is_missing][:1], *usable_rows[~is_missing][:1]])
    sample = data.select_columns(needs.columns).take(rows.astype(int))
    sample = sample.with_columns({GROUPS_COLUMN: np.arange(len(rows)) % _TRIAL_GROUP_COUNT})
    try:
        with ignore_warnings():
            candidate.fit(sample, seed=0).predict(sample)
    except WhichModelError:
        return False
    return True


def _select_feature_format(candidate: Estimator, data: Dataset) -> FeatureFormat:
    if candidate.as_table is False:
        return "matrix"
    if requires_dataframe(candidate.estimator):
        return "table"
    evaluator = Evaluator(data, candidate.functions)
    level_counts = [
        len(values.levels)
        for variable in candidate._regression.parsed_formula.variables
        if variable.kind == "name" or variable.is_call_to(*CATEGORICAL_FUNCTIONS)
        if isinstance(values := evaluator.evaluate_node(variable, data), Categories)
    ]
    has_native_levels = 0 < max(level_counts, default=0) <= _MAX_NATIVE_LEVELS
    if has_native_levels and infers_categories_from_dtype(candidate.estimator):
        return "categorical_table"
    return "table" if candidate.as_table else "matrix"


class EstimatorFit(Fit, Learner, Predicts, HasMethodDescription):
    """An `Estimator` with its encoded data.

    No score needs a fit to all rows, so that fit is made on first use of `model`, `predict` or
    `residuals`.

    Attributes:
        candidate: The `Estimator` that was fitted.
        data: The fitted rows.
        seed: The seed of the fit to all rows.
        n_obs: The number of fitted rows.
        loglik: NaN, because an estimator has no likelihood.
        n_params: NaN, because an estimator has no parameter count.
    """

    family_label = "scikit-learn estimator"

    def __init__(self, candidate: Estimator, data: Dataset, seed: int) -> None:
        self.candidate, self.data, self.seed = candidate, data, seed
        self.loglik, self.n_params, self.n_obs = nan, nan, data.n_rows
        template = candidate.estimator
        assert not isinstance(template, str)  # `Estimator` has replaced a name with an instance.
        self._has_missing_seed = has_missing_seed(template)
        self._groups: IntArray | None = None
        if (splitter := candidate._group_splitter) is not None:
            if GROUPS_COLUMN not in data.names:
                raise InputError(
                    f"The estimator's {type(splitter).__name__} needs groups, but none were "
                    "declared.",
                    hint="Pass `groups` to compare.",
                )
            self._groups = data.categories(GROUPS_COLUMN).codes
        formula = candidate._regression.parsed_formula
        encoder = Encoder(data, candidate.functions)
        self._target: Target
        if is_classifier(template):
            has_proba = hasattr(template, "predict_proba")
            self._target = ClassificationTarget(formula.response, encoder.evaluator, has_proba)
        else:
            self._target = RegressionTarget(formula.response, encoder.evaluator)
        self._feature_builder = FeatureBuilder(
            formula, encoder, _select_feature_format(candidate, data), candidate._incomplete_columns
        )
        self.observed = self._target.observed
        self.forecast_outputs = self._target.forecast_outputs

    @property
    def outcome_classes(self) -> IntArray | None:
        return self._target.class_codes

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        return self._feature_builder.category_codes

    @cached_property
    def model(self) -> Any:
        """A clone of the scikit-learn estimator, fitted to all rows on first access.

        Raises:
            FitError: If the estimator raises an exception during training.
        """
        features = self._feature_builder.build_features(self.data)
        try:
            with isolate_warning_filters():  # scikit-learn changes the filters as it runs.
                return self._fit_clone(features, slice(None), self.seed)
        except Exception as error:
            raise FitError(f"The fit failed: {format_first_paragraph(error)}") from error

    def predict(self, data: DataSource) -> FloatArray:
        """Predict each row of `data` with `model`.

        Args:
            data: A table, or a file that holds one, with the columns of the formula's terms.

        Returns:
            For a regressor, the untransformed outcome, with shape (n_rows,). For two classes, the
            probability of the second level, with shape (n_rows,). For more classes, the
            probabilities, with shape (n_rows, n_classes). A classifier without `predict_proba`
            gives its predicted class a probability of 1.

        Raises:
            InputError: If `data` cannot be encoded, or the estimator cannot predict its rows.
            FitError: If the fit to all rows fails.
        """
        rows = load_rows(data, "A prediction", self.candidate.needs.columns)
        features = self._feature_builder.build_features(rows)
        try:
            with isolate_warning_filters():
                predictions = self._target.compute_forecast(self.model, features, None).point
        except WhichModelError:
            raise
        except Exception as error:
            raise InputError(
                f"The estimator cannot predict these rows: {format_first_paragraph(error)}"
            ) from error
        assert predictions is not None
        return predictions

    @property
    def predicted_levels(self) -> tuple[Hashable, ...] | None:
        """A classifier's classes, in the order of its probabilities."""
        return self._target.class_labels

    @property
    def residuals(self) -> FloatArray:
        """The outcome minus the prediction, for each fitted row. Two classes are coded 0 and 1.

        Raises:
            UnavailableError: If the outcome has more than two classes.
        """
        if self._target.prediction_shape:
            raise UnavailableError("An outcome with more than two classes has no residuals.")
        (outcome,) = self._target.observed.outcomes.values()
        residuals: FloatArray = outcome - self.predict(self.data)
        return residuals

    def forecast(self, split: Split, outputs: ForecastOutputs, seed: int) -> Forecast:
        """Fit a clone to `split.train` and forecast `split.test`. Warnings become diagnostics."""
        train = split.train
        with record_warnings() as caught_warnings:
            try:
                x_train, x_test = self._feature_builder.build_fold_features(train, split.test)
                model = self._fit_clone(x_train, train, seed)
                forecast = self._target.compute_forecast(model, x_test, split.test)
            except Exception as error:  # Third-party code may raise any exception.
                # An invalid hyperparameter is an input error. Other exceptions exclude only
                # this model, and the comparison continues.
                if type(error).__name__ == "InvalidParameterError":
                    raise InputError(format_first_paragraph(error)) from error
                return self._build_failed_forecast(error, len(split.test))
        if not caught_warnings:
            return forecast
        diagnostics = (*forecast.diagnostics, *map(_convert_warning, caught_warnings))
        return replace(forecast, diagnostics=diagnostics)

    def describe_methods(self) -> Sequence[MethodSentence]:
        from sklearn import __version__

        description = format_first_paragraph(repr(self.candidate.estimator))
        return [
            MethodSentence(
                f"The estimator {description} was refitted in each fold, with scikit-learn "
                f"{__version__}."
            )
        ]

    def _fit_clone(self, features: Features, rows: IntArray | slice, seed: int) -> SklearnEstimator:
        from sklearn import clone, config_context

        model: SklearnEstimator = clone(self.candidate.estimator)
        if self._has_missing_seed:
            set_missing_seeds(model, seed % 2**31)
        if self._groups is None:
            model.fit(features, self._target.y[rows])
        else:
            from whichmodel.adapters.sklearn.grouped_stacking import enable_group_routing

            enable_group_routing(model)
            with config_context(enable_metadata_routing=True):
                model.fit(features, self._target.y[rows], groups=self._groups[rows])
        return model

    def _build_failed_forecast(self, error: Exception, n_rows: int) -> Forecast:
        """Return a forecast with an infinite loss for each row, and `error` as its diagnostic."""
        message = (
            f"The estimator failed in a fold ({type(error).__name__}): "
            f"{format_first_paragraph(error)}"
        )
        return Forecast(
            np.full(n_rows, -inf) if ForecastOutputs.DENSITY in self.forecast_outputs else None,
            np.full((n_rows, *self._target.prediction_shape), inf),
            (Diagnostic("not_converged", message),),
        )


def _convert_warning(warning: Warning) -> Diagnostic:
    if type(warning).__name__ == "ConvergenceWarning":
        return _NOT_CONVERGED_DIAGNOSTIC
    message = f"The estimator warned: {format_first_paragraph(warning)}"
    return Diagnostic("estimator_warning", message)
