"""Averages over models: of predictions always, and of a coefficient only where that has a meaning.

The coefficient of x is a slope everywhere in y ~ x + z, but only at z = 0 in y ~ x * z, and the
mean of the two estimates nothing (Cade 2015).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.diagnostics import has_code
from whichmodel.base.errors import ModelErrorContext, UnavailableError
from whichmodel.comparison.averaging.levels import (
    find_level_permutations,
    permute_estimates,
    permute_predictions,
)
from whichmodel.comparison.averaging.unconditional import average_estimates
from whichmodel.comparison.averaging.weights import Weighting, compute_weights
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.common import Predicts, require_capability
from whichmodel.core.capabilities.effects import Effect, HasEffects
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.coefficient_table import sort_interaction
from whichmodel.core.intervals import Estimates
from whichmodel.core.table.dataset import DataSource
from whichmodel.reading.tables import load_rows


def compute_averaging_weights(state: ComparisonState, weighting: Weighting) -> pd.Series:
    """Return the weights of the models that can win."""
    return compute_weights(state, weighting)[weighting.ranking.eligible]


def average_predictions(
    state: ComparisonState, data: DataSource, weighting: Weighting
) -> FloatArray:
    weights = compute_averaging_weights(state, weighting)
    fits = _get_weighted_fits(
        Predicts, state, weights, "An average prediction", "makes no predictions"
    )
    rows, permutations = load_rows(data, "A prediction"), find_level_permutations(fits)
    weighted_predictions = []
    for name, fit in fits.items():
        if weights[name] > 0:
            with ModelErrorContext(name):
                predictions = permute_predictions(fit.predict(rows), permutations.get(name))
            weighted_predictions.append(weights[name] * predictions)
    return np.asarray(sum(weighted_predictions))


def estimate_average_predictions(
    state: ComparisonState, data: DataSource, weighting: Weighting
) -> Estimates:
    """Add unconditional errors. The intervals use the scale of the model with the most weight."""
    weights = compute_averaging_weights(state, weighting)
    permutations = find_level_permutations(
        {name: item for name in weights.index if isinstance(item := state.fits[name], Predicts)}
    )
    weights = weights[weights > 0].sort_index()
    fits = _get_weighted_fits(HasIntervals, state, weights, "An interval", "has no standard errors")
    rows, estimates = load_rows(data, "A prediction"), {}
    for name, fit in fits.items():
        with ModelErrorContext(name):
            own_estimates = fit.estimate_predictions(rows, fit.error_model)
        estimates[name] = permute_estimates(own_estimates, permutations.get(name))
    names = sorted(fits, key=lambda name: -weights[name])
    leading = estimates[names[0]]
    if len(names) == 1:
        return leading
    batches = (
        (
            np.array([weights[name]]),
            Estimates(estimates[name].values[None], estimates[name].se[None], estimates[name].df),
        )
        for name in names
    )
    return replace(average_estimates(batches), scale=leading.scale, labels=leading.labels)


def compute_importance(state: ComparisonState, weighting: Weighting) -> pd.Series:
    weights = compute_averaging_weights(state, weighting)
    fits = _get_weighted_fits(HasEffects, state, weights, "Term importance", "has no terms")
    weight_by_term: dict[str, float] = {}
    for name, fit in fits.items():
        terms = {":".join(sorted(effect.variables)) for effect in fit.effects if effect.variables}
        for term in terms:
            weight_by_term[term] = weight_by_term.get(term, 0.0) + weights[name]
    return sort_by_importance(weight_by_term)


def sort_by_importance(weight_by_term: Mapping[str, float]) -> pd.Series:
    ordered = dict(sorted(weight_by_term.items(), key=lambda item: (-item[1], item[0])))
    return pd.Series(ordered, name="importance", dtype=float).clip(upper=1).rename_axis("term")


def average_coefficients(
    state: ComparisonState, weighting: Weighting, conditional: bool, with_errors: bool
) -> Estimates:
    """Average the coefficients that mean the same in every model.

    `conditional` is as for `average_estimates`. Unless `with_errors` is true, `se` is NaN.
    """
    weights = compute_averaging_weights(state, weighting).sort_index()
    labels, fit_labels = _match_coefficients(state, weights)
    if with_errors:
        _get_weighted_fits(HasIntervals, state, weights, "An interval", "has no standard errors")
    values, se, df = np.full((3, len(weights), len(labels)), np.nan)
    for index, name in enumerate(weights.index):
        fit, own_labels = state.fits[name], [fit_labels[name].get(label) for label in labels]
        assert isinstance(fit, HasEffects)
        values[index] = fit.coefficients.reindex(own_labels)
        if with_errors and weights[name] > 0 and isinstance(fit, HasIntervals):
            blocks = fit.estimate_parameters(fit.error_model)
            errors = pd.concat(
                pd.DataFrame({"se": block.se, "df": block.df}, block.index) for block in blocks
            )
            se[index], df[index] = errors.reindex(own_labels).to_numpy().T
    batch = weights.to_numpy(), Estimates(values, se, df)
    return replace(average_estimates([batch], conditional), labels=labels)


def _match_coefficients(
    state: ComparisonState, weights: pd.Series
) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Return the averageable labels, and by model its own label for each of those that it has.

    The labels differ in the order of an interaction's variables.
    """
    fits = _get_weighted_fits(
        HasEffects, state, weights, "An average coefficient", "has no coefficients"
    )
    model_by_scale = {fit.coefficient_scale: name for name, fit in fits.items()}
    if len(model_by_scale) > 1:
        first, second, *_ = model_by_scale.values()
        raise UnavailableError(
            f"An average coefficient is unavailable, because {first!r} and {second!r} differ in "
            "their family, link, offset, zero model or transformation of the outcome.",
            hint="Average their predictions instead.",
        )
    labels_by_effect: dict[Effect, dict[str, dict[str, str]]] = {}
    undetermined_effects = set()
    for name, fit in fits.items():
        # Beside an aliased or an infinite coefficient, the others are not determined either.
        is_determined = not has_code(state.fits[name].diagnostics, "separation", "rank_deficient")
        finite_labels = set(fit.coefficients.index[np.isfinite(fit.coefficients) & is_determined])
        for effect in fit.effects:
            own_labels = {sort_interaction(label): label for label in effect.labels}
            key = replace(effect, labels=tuple(sorted(own_labels)))
            labels_by_effect.setdefault(key, {})[name] = own_labels
            if not finite_labels.issuperset(effect.labels):
                undetermined_effects.add(key)
    is_present = np.array([[name in item for item in labels_by_effect.values()] for name in fits])
    is_averageable = find_averageable_effects(list(labels_by_effect), is_present)
    labels: list[str] = []
    fit_labels: dict[str, dict[str, str]] = {name: {} for name in fits}
    for effect, by_model in compress(labels_by_effect.items(), is_averageable):
        if effect not in undetermined_effects:
            labels += effect.labels
            for name, own_labels in by_model.items():
                fit_labels[name] |= own_labels
    return labels, fit_labels


def find_averageable_effects(effects: Sequence[Effect], is_present: BoolArray) -> BoolArray:
    """Return which `effects` mean the same in every model. `is_present` is (model, effect).

    An effect's related terms are the others that read all of its columns. Every model that has the
    effect must have the same related terms, and a model that lacks it, where it counts as zero,
    must have no further ones. The intercept qualifies if every model has it and all others qualify.
    """
    is_averageable = np.ones(len(effects), dtype=bool)
    for index, effect in enumerate(effects):
        if effect.variables:
            related = [
                other_index
                for other_index, other in enumerate(effects)
                if other_index != index and effect.columns <= other.columns
            ]
            has_related = is_present[:, related]
            always_beside_effect = has_related[is_present[:, index]].all(axis=0)
            is_averageable[index] = np.array_equal(always_beside_effect, has_related.any(axis=0))
    for index, effect in enumerate(effects):
        if not effect.variables:
            is_averageable[index] = is_averageable.all() and is_present[:, index].all()
    return is_averageable


def _get_weighted_fits[Capability](
    capability: Callable[..., Capability],
    state: ComparisonState,
    weights: pd.Series,
    quantity: str,
    limitation: str,
) -> dict[str, Capability]:
    fits = {name: state.fits[name] for name in weights.index}
    try:
        return require_capability(capability, fits, limitation)
    except UnavailableError as error:
        raise UnavailableError(f"{quantity} is unavailable, because {error}") from None
