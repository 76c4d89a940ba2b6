"""What the fits of all regression formulas share, with or without random effects."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.core.capabilities.common import Refittable
from whichmodel.core.capabilities.effects import Effect, HasEffects
from whichmodel.core.capabilities.nesting import Restricts
from whichmodel.core.capabilities.random_effects import HasFixedDesign
from whichmodel.core.frequencies import Frequencies
from whichmodel.core.model import Fit, RowFit
from whichmodel.core.table.dataset import Dataset, DataSource
from whichmodel.distributions.categorical import CategoricalDistribution
from whichmodel.distributions.response import Response
from whichmodel.families.regression.effects import build_effects, build_scale_key
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.nesting import overlaps_model
from whichmodel.families.regression.outcome import Outcome
from whichmodel.families.regression.parts import LabelledEstimates
from whichmodel.families.regression.simulation import sample_censoring_times
from whichmodel.families.regression.specification import RegressionSpecification
from whichmodel.formulas.expansion import Design
from whichmodel.reading.tables import load_rows


class FormulaFit(RowFit, Refittable, Restricts, HasEffects, HasFixedDesign):
    """The fixed effects of a fitted `Regression`.

    Attributes:
        design: The columns of the main formula's fixed effects.
        outcome: The outcome, with its distribution.
        estimate: The parameter values, in an orthonormal basis of the design.
        labelled: The same values, in the terms of the formulas.
    """

    candidate: RegressionSpecification
    design: Design
    outcome: Outcome
    estimate: RegressionEstimate
    labelled: LabelledEstimates

    @cached_property
    def coefficients(self) -> pd.Series:
        """The coefficients of the columns as the formulas write them; NaN if aliased, as in R.

        Those of another parameter than the mean have a prefix, as in "zero: x" or "dispersion: x".
        """
        return self.labelled.coefficients.copy()

    @property
    def response(self) -> Response:
        """The outcome, weights and offset of the fitted rows."""
        return self.estimate.response

    @property
    def breakdown(self) -> Mapping[str, float]:
        labelled, distribution = self.labelled, self.estimate.distribution
        counts: dict[str, float] = {
            "coefficients": sum(len(part.labels) for part in labelled.parts)
        }
        constant_indices = labelled.list_constant_indices()
        counts["aliased"] = (
            self.estimate.parametric_count - labelled.column_count - len(constant_indices)
        )
        if distribution.is_ordered:
            counts["thresholds"] = len(constant_indices) + 1
        else:
            counts |= {distribution.parameters[index].name: 1 for index in constant_indices}
        if self.estimate.smooths is not None:
            counts["smooths"] = self.estimate.smooths.df
        return {kind: count for kind, count in counts.items() if count}

    def list_parameter_labels(self) -> pd.Index:
        labels = self.labelled.values.index
        return pd.Index([*self.coefficients.index, *labels[len(self.coefficients) :]])

    @property
    def outcome_classes(self) -> IntArray | None:
        distribution = self.estimate.distribution
        is_binary = distribution.has_trials and np.all(self.response.weights == 1)
        return self.response.y.astype(int) if is_binary or distribution.is_categorical else None

    @property
    def category_codes(self) -> Mapping[str, IntArray]:
        designs = (self.design, *self.estimate.auxiliary_bases.designs.values())
        compute_codes = self.labelled.encoder.compute_category_codes
        return {name: codes for design in designs for name, codes in compute_codes(design).items()}

    @property
    def effects(self) -> Sequence[Effect]:
        effects = [
            effect
            for part in self.labelled.parts
            for effect in build_effects(part.design, part.prefix)[part.first_column :]
        ]
        smooths = self.estimate.smooths
        return effects if smooths is None else effects + smooths.design.effects

    @property
    def coefficient_scale(self) -> Hashable:
        return build_scale_key(self.outcome, self.estimate.distribution)

    def overlaps_with(self, other: Fit) -> bool | None:
        if not isinstance(other, FormulaFit):
            return None
        return overlaps_model(self.estimate.remove_penalty(), other.estimate.remove_penalty())

    @property
    def predicted_levels(self) -> tuple[Hashable, ...] | None:
        """The outcome's levels, if `predict` gives their probabilities."""
        distribution, labels = self.outcome.distribution, self.outcome.class_labels
        if labels is None and distribution.has_trials and np.any(self.outcome.response.weights > 1):
            return "failure", "success"
        has_scores = isinstance(distribution, CategoricalDistribution) and distribution.has_scores
        return None if has_scores else labels

    def _require_categorical(self) -> CategoricalDistribution:
        distribution = self.estimate.distribution
        if not isinstance(distribution, CategoricalDistribution):
            raise UnavailableError(
                f"A {self.candidate.family} model has no levels to give probabilities to.",
                hint="Use predict.",
            )
        return distribution

    def _load_predictor_rows(self, data: DataSource) -> Dataset:
        return load_rows(data, "A prediction", self.candidate.needs.columns)

    @property
    def fixed_design(self) -> FloatArray:
        return self.estimate.q[: self.estimate.unpenalised_rank] / self.estimate.root_weights

    def _build_simulated_rows(
        self,
        data: Dataset,
        rows: IntArray,
        y: FloatArray,
        frequencies: Frequencies,
        rng: np.random.Generator,
    ) -> Dataset:
        """Write the outcomes `y` into `data`, which has the predictors of the fitted `rows`."""
        columns: dict[str, object] = {name: data.get_typed_column(name) for name in data.names}
        weights, is_censored = self.response.take_rows(rows).weights, None
        if self.response.is_censored is not None:
            censoring_times = sample_censoring_times(self.response, rows, rng)
            y, is_censored = np.minimum(y, censoring_times), censoring_times < y
        columns |= self.outcome.build_columns(y, weights, is_censored)
        simulated = Dataset(columns, pd.RangeIndex(len(y)))
        weight_columns = filter(None, [self.candidate.needs.frequency])
        return simulated.with_frequencies(frequencies, weight_columns)
