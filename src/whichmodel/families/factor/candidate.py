"""The part of `CFA`, `EFA` and `Saturated` that validates options and builds fits."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Self

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.base.text_formatting import format_list
from whichmodel.base.validation import validate_choice
from whichmodel.core.model import Candidate, Fit, fit_each
from whichmodel.core.priors import format_prior_settings, validate_sampling_options
from whichmodel.core.table.dataset import Dataset
from whichmodel.core.table.moments import Moments
from whichmodel.families.factor.data.observations import Grouping, Observations
from whichmodel.families.factor.fit import FactorFit, FactorRowFit
from whichmodel.families.factor.model import FactorModel, LikelihoodChoice
from whichmodel.families.factor.ordinal.default_rule import choose_likelihood
from whichmodel.families.factor.ordinal.estimation import OrdinalSample, estimate_ordinal_model
from whichmodel.families.factor.ordinal.fit import OrdinalFit
from whichmodel.families.factor.ordinal.links import LINKS
from whichmodel.families.factor.ordinal.responses import Responses
from whichmodel.families.factor.ordinal.specification import (
    build_ordinal_structure,
    list_unsupported_features,
)


@dataclass(frozen=True, eq=False)
class _SampleCache:
    """Data by the modelled columns, the group column and, if normal, whether the means are 0."""

    normal: dict[tuple[tuple[str, ...], str | None, bool], Observations] = field(
        default_factory=dict
    )
    ordinal: dict[tuple[tuple[str, ...], str | None], OrdinalSample] = field(default_factory=dict)


class FactorCandidate(FactorModel):
    """A `FactorModel` that can be fitted to rows or to a covariance matrix."""

    def _build_grouping(self, data: Dataset) -> Grouping | None:
        return None

    @property
    def _threshold_constraints(self) -> tuple[bool, tuple[str, ...]]:
        """Whether the user holds the groups' thresholds equal, and which ones are exempt."""
        return False, ()

    @property
    def _requested_ordinal(self) -> bool | None:
        """`ordered`, which an option that only ordered items have implies."""
        return True if self.link != "probit" or any(self._threshold_constraints) else self.ordered

    @property
    def is_ordinal(self) -> bool:
        """Whether the likelihood is the ordinal one, by request or by `likelihood_choice`."""
        if (requested := self._requested_ordinal) is not None:
            return requested
        return self.likelihood_choice is not None and self.likelihood_choice.is_ordinal

    def _validate_options(self) -> None:
        if not isinstance(self.ordered, bool | None):
            raise InputError(
                f"ordered must be true, false or None, not {self.ordered!r}.",
                hint="Either all of a model's variables are ordered, or none is.",
            )
        validate_choice(self.link, LINKS, "link")
        if self.ordered is False and self._requested_ordinal:
            option = "A constraint on thresholds" if self.link == "probit" else 'link="logit"'
            raise InputError(f"{option} needs ordered items, but ordered is false.")
        if self.mean not in ("free", "zero"):
            raise InputError(f'mean must be "free" or "zero", not {self.mean!r}.')
        validate_sampling_options(self.prior, self.draws, self.posterior_type.default_prior)

    def _format_options(self) -> list[str]:
        """Return the non-default options as phrases for the model's name."""
        mean_phrases = ["zero means"] if self.mean == "zero" else []
        link_phrases = [] if self.link == "probit" else [self.link]
        return [*mean_phrases, *link_phrases, *format_prior_settings(self.prior)]

    @staticmethod
    def resolve_jointly(
        models: Mapping[str, Candidate | Fit], data: Dataset
    ) -> tuple[Mapping[str, Candidate], tuple[Diagnostic, ...]]:
        """Give every factor model that leaves `ordered` open the same likelihood."""
        own = {name: model for name, model in models.items() if isinstance(model, FactorCandidate)}
        undecided = {name: model for name, model in own.items() if model._requested_ordinal is None}
        if not undecided:
            return {}, ()
        if any(map(_requires_ordinal_rivals, models.values())):
            choice = LikelihoodChoice(is_ordinal=True, has_ratings=True)
        else:
            names = dict.fromkeys(name for model in undecided.values() for name in model.variables)
            obstacles = (
                f"{name!r} {obstacle}"
                for name, model in models.items()
                for obstacle in _iterate_obstacles(model, data)
            )
            with ModelErrorContext(next(iter(undecided))):
                choice = choose_likelihood(data, list(names), obstacles)
        decided = {name: model._with_choice(choice) for name, model in undecided.items()}
        return decided, () if choice.diagnostic is None else (choice.diagnostic,)

    def resolve_likelihood(self, data: Dataset) -> Self:
        """Return the model with the likelihood that it has if it is fitted to `data` alone."""
        model = self.resolve_jointly({self.name: self}, data)[0].get(self.name, self)
        assert isinstance(model, type(self))
        return model

    def validate_moments(self) -> None:
        """Raise `InputError` if the model's items are ordered, which a covariance matrix hides."""
        if self._requested_ordinal:
            raise InputError("Ordered items need rows of data, not a covariance matrix.")

    def _with_choice(self, choice: LikelihoodChoice) -> Self:
        model = copy(self)  # `replace` would validate and parse the model again.
        object.__setattr__(model, "likelihood_choice", choice)
        return model

    def _list_unsupported_features(self, data: Dataset) -> list[str]:
        """Return each part of the model that the ordinal likelihood cannot express."""
        grouping = self._build_grouping(data)
        layout = self.build_layout(len(grouping.levels) if grouping else 1)
        if not layout.has_means:
            return ['mean="zero"']
        return [*list_unsupported_features(layout, self.link), *(["a prior"] if self.prior else [])]

    def fit(self, data: Dataset, seed: int) -> FactorRowFit | OrdinalFit:
        """Fit the model to rows, by full-information maximum likelihood.

        Args:
            data: The rows. The modelled columns may have missing values.
            seed: Fixes any restarts.

        Returns:
            The fit, under the likelihood that `ordered` selects.

        Raises:
            InputError: A group has no more rows than variables, a column is constant or linearly
                dependent on others, or `ordered` is true of a model or column that cannot be.
            FitError: No parameter values give a positive definite covariance matrix.
        """
        return self._fit_rows(data, seed, _SampleCache())

    @classmethod
    def fit_batch(cls, candidates: Mapping[str, Self], data: Dataset, seed: int) -> dict[str, Fit]:
        """Fit `candidates`, sharing the moments, patterns and saturated fit of equal columns."""
        cache = _SampleCache()
        return fit_each(candidates.items(), data, lambda model: model._fit_rows(data, seed, cache))

    def _fit_rows(self, data: Dataset, seed: int, cache: _SampleCache) -> FactorRowFit | OrdinalFit:
        if self._requested_ordinal is None and self.likelihood_choice is None:
            return self.resolve_likelihood(data)._fit_rows(data, seed, cache)
        if self.is_ordinal:
            return self._fit_ordinal(data, seed, cache)
        grouping, names = self._build_grouping(data), self.variables
        zero_means = not self.build_layout(len(grouping.levels) if grouping else 1).has_means
        key = (names, grouping.column if grouping else None, zero_means)
        if key not in cache.normal:
            values = data.get_matrix(names)
            cache.normal[key] = Observations.from_rows(names, values, grouping, zero_means)
        return FactorRowFit(self, data, self.compute_estimate(cache.normal[key], seed), seed)

    def _fit_ordinal(self, data: Dataset, seed: int, cache: _SampleCache) -> OrdinalFit:
        if features := self._list_unsupported_features(data):
            raise InputError(
                f"A model of ordered items cannot have {format_list(features, conjunction='or')}.",
                hint="Remove that, or set ordered=False (--no-ordered) for every model.",
            )
        grouping = self._build_grouping(data)
        key = (self.variables, grouping.column if grouping else None)
        if key not in cache.ordinal:
            responses = Responses.from_data(data, self.variables, grouping)
            cache.ordinal[key] = OrdinalSample(responses)
        sample = cache.ordinal[key]
        structure = build_ordinal_structure(
            self.build_layout(len(grouping.levels) if grouping else 1),
            self.link,
            sample.responses.category_counts,
            *self._threshold_constraints,
        )
        estimate = estimate_ordinal_model(self, structure, sample, seed)
        return OrdinalFit(self, data, estimate, seed)

    def fit_moments(self, moments: Moments, seed: int) -> FactorFit:
        """Fit the model to a covariance matrix.

        Args:
            moments: The matrix, its sample size and any means.
            seed: Fixes any restarts.

        Returns:
            A fit that allows no cross-validation, posterior or robust statistics.

        Raises:
            InputError: The model has groups or ordered items, it constrains means that `moments`
                lacks, or the matrix of its variables is not positive definite.
            FitError: No parameter values give a positive definite covariance matrix.
        """
        self.validate_moments()
        if self.needs.complete:
            raise InputError("Groups need rows of data, not one covariance matrix.")
        layout = self.build_layout(1)
        if moments.means is None and layout.has_means and not layout.has_free_means:
            raise InputError(
                "The model constrains the means, but the covariance matrix has means=None.",
                hint="Pass them as Moments(cov, n_obs, means).",
            )
        selected = moments.select_columns(self.variables)
        observations = Observations.from_moments(selected, not layout.has_means)
        return FactorFit(self, selected, self.compute_estimate(observations, seed), seed)


def _requires_ordinal_rivals(model: Candidate | Fit) -> bool:
    """Return whether `model` gives the probability of the answers, and not a density."""
    if isinstance(model, Fit):
        return model.observed is not None and model.observed.measure == "mass"
    if isinstance(model, FactorCandidate):
        return bool(model._requested_ordinal)
    return model.has_categorical_outcomes


def _iterate_obstacles(model: Candidate | Fit, data: Dataset) -> Iterator[str]:
    """Yield predicates that say why the rivals of `model` must have the normal likelihood."""
    if not isinstance(model, FactorCandidate) or model._requested_ordinal is False:
        yield "treats them so"
    else:
        yield from (f"has {feature}" for feature in model._list_unsupported_features(data))
