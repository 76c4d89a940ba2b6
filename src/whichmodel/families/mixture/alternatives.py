"""The search for fewer non-normal populations that fit as well as a Gaussian mixture.

BIC accepts any normal component that improves the density, so it gives several to one skewed,
heavy-tailed or flat population. Here such populations are fitted, and compete with it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from math import log

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray
from whichmodel.base.errors import FitError, InputError
from whichmodel.core.capabilities.components import Alternative
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.normal import compute_normal_log_density
from whichmodel.families.mixture.beta_margins import fit_beta_margin
from whichmodel.families.mixture.em import REFIT_CONFIG, Solution, run_single_start
from whichmodel.families.mixture.nonnormal_em import NonNormalEM, NonNormalSolution
from whichmodel.families.mixture.normal import NormalEncoding
from whichmodel.families.mixture.ordinal_profiles import fit_ordinal_profiles
from whichmodel.families.mixture.resolution import find_point_mass, is_rating_scale
from whichmodel.families.mixture.search_cache import MixtureSearchCache
from whichmodel.families.mixture.shape_transforms import (
    ComponentArcsinh,
    ComponentLog,
    SharedPower,
    compute_skew_axes,
)

_PARAMS_PER_UNIFORM = 4
"""Each of two bounds is estimated at a rate of 1 / n, and so has twice BIC's usual penalty."""
_EXTRA_PARAMS_PER_BETA = {True: 3, False: 4}
"""By symmetry: a uniform's parameters and one or two shapes, minus a mean and a variance."""
_WINSORISED_FRACTION = 0.02
_DUPLICATE_START_AGREEMENT = 0.97
_MAX_FACTORS = 6
_AIC_PENALTY = 1.0
_MIN_COUNT_GAIN = 5.0
"""An alternative yields to one with more populations only for 10 in BIC, which is very strong
evidence (Kass and Raftery 1995), because neither's shape is exactly right."""
_MAX_FAILED_COUNTS = 2
"""After an alternative has won, the search ends when this many larger counts do not improve it."""


def search_alternatives(
    cache: MixtureSearchCache[NormalEncoding],
    n_components: int,
    n_params: int,
    counts: Collection[int],
) -> Alternative | None:
    """Return the best alternative to the mixture of `n_components` in `cache`, if it has fewer.

    That mixture has `n_params` parameters. The alternative has one of `counts` populations. It must
    do as well as the mixture by both BIC and AIC. Since the components may be real groups that are
    not normal, it also competes with that many non-normal populations.
    """
    encoding, solution = cache.encoding, cache.path.get_solution(n_components)
    rng, completed = np.random.default_rng(cache.seed), cache.values
    if cache.sample.missing is not None:
        completed = encoding.impute_values(solution, completed, rng)
    dequantised = _dequantise_values(completed, encoding.rounding_steps, rng)
    sample = encoding.encode_rows(dequantised)
    solution = run_single_start(sample, solution.term_sums, REFIT_CONFIG) or solution
    penalty = log(len(sample)) / 2
    loglik = sample.evaluate_mixture(solution.coefficients)[1].sum()
    normal_score = float(loglik - penalty * n_params)
    has_point_mass = np.array([find_point_mass(column) is not None for column in cache.values])
    values = sample.columns[1:]
    searches: list[_Search] = [
        _ColumnSearch(values, has_point_mass, np.zeros(len(values), bool), cache.seed),
        _UniformSearch(values),
        _BoundedSearch(values),
    ]
    is_uniform = _detect_uniform_columns(values, encoding, solution)
    if is_uniform.any() and not is_uniform.all():
        searches.append(_ColumnSearch(values, has_point_mass, is_uniform, cache.seed))
    if len(values) > 1:
        searches.append(_RotatedSearch(values))
    rating_searches: list[_Search] = []
    if all(map(is_rating_scale, completed)):
        steps = encoding.rounding_steps / encoding.scale
        rating_searches.append(_RatingSearch(completed, steps, cache.seed))

    best, n_failures = None, 0
    for count in sorted(count for count in counts if count <= n_components):
        # Several counts of profiles in a row can lose to common factors, and the next one win.
        active = [*rating_searches, *(searches if n_failures < _MAX_FAILED_COUNTS else ())]
        if not active or (count == n_components and best is None):
            break
        starts = [
            sample.evaluate_mixture(coefficients)[0]
            for coefficients in (
                cache.path.get_solution(count).coefficients,
                solution.coefficients[:count],
            )
        ]
        target = normal_score if best is None else best.compute_score(penalty) + _MIN_COUNT_GAIN
        n_failures += best is not None
        for search in active:
            for challenger in search.iterate_improvements(starts, penalty, target):
                if challenger.compute_score(_AIC_PENALTY) >= loglik - _AIC_PENALTY * n_params:
                    best, target, n_failures = challenger, challenger.compute_score(penalty), 0
    if best is None or len(best.memberships) == n_components:
        return None
    bic_gain = 2 * (best.compute_score(penalty) - normal_score)
    return Alternative(best.kind, bic_gain, best.memberships)


def _dequantise_values(
    values: FloatArray, steps: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Spread each value uniformly over its rounding interval, whatever the order of the rows.

    No density can then gain likelihood from tied values.
    """
    noise = np.empty(values.shape)
    noise[:, np.lexsort(values)] = rng.uniform(-0.5, 0.5, noise.shape)
    dequantised: FloatArray = values + noise * steps[:, None]
    return dequantised


def _compute_log_ranges(values: FloatArray) -> FloatArray:
    """Return the log of each column's unbiased estimate of a uniform distribution's width."""
    n_rows = values.shape[1]
    log_ranges: FloatArray = np.log(np.ptp(values, axis=1) * (n_rows + 1) / (n_rows - 1))
    return log_ranges


def _detect_uniform_columns(
    values: FloatArray, encoding: NormalEncoding, solution: Solution
) -> BoolArray:
    """Mark the columns that one uniform distribution fits better than the margin of `solution`."""
    means, covariances = encoding.compute_standardised_moments(solution)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    log_densities = compute_normal_log_density(values - means[..., None], variances[..., None])
    log_proportions = np.log(solution.term_sums[:, 0] / values.shape[1])
    margins = np.logaddexp.reduce(log_densities + log_proportions[:, None, None])
    is_uniform: BoolArray = -_compute_log_ranges(values) > margins.mean(axis=1)
    return is_uniform


class _Search(ABC):
    """One kind of alternative, for fixed values."""

    @abstractmethod
    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        """Yield fits from the memberships in `starts`, with ascending scores above `target`."""


def _iterate_improving_runs(
    runs: Iterable[NonNormalEM], penalty: float, target: float, loglik: float, n_params: int
) -> Iterator[NonNormalSolution]:
    """Yield the ascending results of `runs` above `target`, with `loglik` and `n_params` added."""
    target -= loglik - penalty * n_params
    for run in runs:
        if solution := run.maximise_score(target):
            target = solution.compute_score(penalty)
            yield replace(
                solution, loglik=solution.loglik + loglik, n_params=solution.n_params + n_params
            )


class _UniformSearch(_Search):
    """Populations that are uniform over the range of their rows, in every column."""

    def __init__(self, values: FloatArray) -> None:
        self._values = values

    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        n_variables, n_rows = self._values.shape
        for start in starts:
            is_member = start.argmax(axis=0) == np.arange(len(start))[:, None]
            if (sizes := is_member.sum(axis=1)).min() <= n_variables:
                continue
            log_volumes = [_compute_log_ranges(self._values[:, rows]).sum() for rows in is_member]
            loglik = float(sizes @ (np.log(sizes / n_rows) - log_volumes))
            n_params = len(start) * (_PARAMS_PER_UNIFORM * n_variables + 1) - 1
            solution = NonNormalSolution(loglik, n_params, is_member.astype(float), "uniform")
            if solution.compute_score(penalty) > target:
                target = solution.compute_score(penalty)
                yield solution


class _BoundedSearch(_Search):
    """One population with a beta margin in each column where BIC prefers it to a normal one."""

    def __init__(self, values: FloatArray) -> None:
        self._values = values

    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        if len(memberships := starts[0]) > 1:
            return
        values, log_jacobian, n_params = self._values.copy(), 0.0, 0
        for index, column in enumerate(self._values):
            residuals = column - column.mean()
            normal_loglik = compute_normal_log_density(residuals, column.var()).sum()
            margins = {
                size: fit_beta_margin(column, is_symmetric=is_symmetric)
                for is_symmetric, size in _EXTRA_PARAMS_PER_BETA.items()
            }
            size, margin = max(margins.items(), key=lambda item: item[1].loglik - penalty * item[0])
            if margin.loglik - penalty * size > normal_loglik:
                values[index] = margin.normal_scores
                log_jacobian += margin.log_jacobian
                n_params += size
        if not n_params:
            return
        runs = (
            NonNormalEM(values, memberships, penalty, transform)
            for transform in (None, ComponentLog(values, memberships))
        )
        # A run counts degrees of freedom, which light tails leave at their upper bound.
        for fit in _iterate_improving_runs(runs, penalty, target, log_jacobian, n_params - 1):
            yield replace(fit, kind="bounded")


class _RotatedSearch(_Search):
    """One population that is skewed along other axes than the columns, such as a common factor."""

    def __init__(self, values: FloatArray) -> None:
        axes = compute_skew_axes(values)
        self._values = axes @ values
        self._log_jacobian = values.shape[1] * float(np.linalg.slogdet(axes)[1])

    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        values, n_variables = self._values, len(self._values)
        if len(memberships := starts[0]) > 1:
            return
        runs = []
        power = SharedPower(values, has_point_mass=np.zeros(n_variables, bool))
        for transform in (power, ComponentLog(values, memberships)):
            transform.params_per_shape += n_variables - 1  # The direction of its axis.
            runs.append(NonNormalEM(values, memberships, penalty, transform))
        n_correlations = n_variables * (n_variables - 1) // 2
        yield from _iterate_improving_runs(
            runs, penalty, target, self._log_jacobian, n_correlations
        )


class _RatingSearch(_Search):
    """Ordinal models of rating items: profiles, and one population with common factors.

    Components that are low, middling and high on every item can imitate a common factor, and a
    ceiling attracts a component of its own. `values` are not dequantised, and `steps` are their
    rounding steps on the standardised scale, which convert a probability to a density there.
    """

    def __init__(self, values: FloatArray, steps: FloatArray, seed: int) -> None:
        self._codes = np.array([np.unique(column, return_inverse=True)[1] for column in values])
        self._log_jacobian, self._seed = -values.shape[1] * float(np.log(steps).sum()), seed

    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        fits = [
            fit_ordinal_profiles(self._codes, memberships, has_factor)
            for memberships in _select_distinct_starts(starts)
            for has_factor in (False, True)
        ]
        if len(starts[0]) == 1:
            fits += self._iterate_factor_fits(fits[-1], penalty)
        for fit in fits:
            if (score := fit.compute_score(penalty) + self._log_jacobian) > target:
                target = score
                yield replace(fit, loglik=fit.loglik + self._log_jacobian)

    def _iterate_factor_fits(
        self, one_factor: NonNormalSolution, penalty: float
    ) -> Iterator[NonNormalSolution]:
        """Add factors to the single population `one_factor`, while they improve its score."""
        from whichmodel.families.factor.exploratory import EFA, compute_max_factors

        data = Dataset.of({f"x{index}": codes for index, codes in enumerate(self._codes)})
        previous = one_factor
        for n_factors in range(2, min(compute_max_factors(len(data.names)), _MAX_FACTORS) + 1):
            try:
                fit = EFA(n_factors, data.names, ordered=True).fit(data, self._seed)
            except InputError, FitError:
                return
            solution = replace(previous, loglik=fit.loglik, n_params=int(fit.n_params))
            if solution.compute_score(penalty) <= previous.compute_score(penalty):
                return
            yield (previous := solution)


class _ColumnSearch(_Search):
    """Every kind of `NonNormalEM`. The columns in `is_uniform` are uniform and independent."""

    def __init__(
        self, values: FloatArray, has_point_mass: BoolArray, is_uniform: BoolArray, seed: int
    ) -> None:
        self._values, self._n_uniform = values[~is_uniform], int(is_uniform.sum())
        log_volume = float(_compute_log_ranges(values[is_uniform]).sum())
        self._uniform_loglik = -values.shape[1] * log_volume
        self._power = SharedPower(self._values, has_point_mass[~is_uniform])
        self._robust_cache = _create_robust_cache(self._values, seed)

    def iterate_improvements(
        self, starts: list[FloatArray], penalty: float, target: float
    ) -> Iterator[NonNormalSolution]:
        runs, n_params = self._iterate_runs(starts, penalty), _PARAMS_PER_UNIFORM * self._n_uniform
        for fit in _iterate_improving_runs(runs, penalty, target, self._uniform_loglik, n_params):
            yield replace(fit, kind="partly uniform") if self._n_uniform else fit

    def _iterate_runs(self, starts: list[FloatArray], penalty: float) -> Iterator[NonNormalEM]:
        values, cache = self._values, self._robust_cache
        if cache is not None:
            coefficients = cache.path.get_solution(len(starts[0])).coefficients
            starts = [*starts, cache.evaluate_mixture(coefficients, cache.values)[0]]
        for memberships in _select_distinct_starts(starts):
            yield NonNormalEM(values, memberships, penalty, self._power)
            for create_transform in (ComponentLog, ComponentArcsinh):
                yield NonNormalEM(
                    values, memberships, penalty, create_transform(values, memberships)
                )
            yield NonNormalEM(values, memberships, penalty)
            yield NonNormalEM(values, memberships, penalty, has_outliers=True)


def _create_robust_cache(
    values: FloatArray, seed: int
) -> MixtureSearchCache[NormalEncoding] | None:
    """Return a search for starts that spends no component on the tails, or None if it fails."""
    bounds = np.quantile(values, [_WINSORISED_FRACTION, 1 - _WINSORISED_FRACTION], axis=1)
    winsorised = values.clip(*bounds[..., None])
    try:
        encoding = NormalEncoding(winsorised, "tied_diag")
        return MixtureSearchCache(winsorised, encoding, seed, REFIT_CONFIG)
    except FitError:
        return None


def _select_distinct_starts(starts: list[FloatArray]) -> list[FloatArray]:
    """Return the memberships in `starts` that partition the rows differently from earlier ones."""
    distinct: list[FloatArray] = []
    for start in starts:
        labels = start.argmax(axis=0)
        if all(
            np.mean(labels == other.argmax(axis=0)) < _DUPLICATE_START_AGREEMENT
            for other in distinct
        ):
            distinct.append(start)
    return distinct
