"""The posterior of a generalised linear model, sampled by MCMC."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.core.draws import ComputedDraws, Posterior
from whichmodel.core.frequencies import weight_rows
from whichmodel.core.priors import Prior
from whichmodel.distributions.base import Distribution
from whichmodel.distributions.response import Auxiliary, Response
from whichmodel.families.regression.diagnostics import PRIOR_SENSITIVITY
from whichmodel.families.regression.estimate import RegressionEstimate
from whichmodel.families.regression.presentation import describe_mcmc_posterior
from whichmodel.families.regression.prior import GlmPrior
from whichmodel.numerics.finite_differences import approximate_derivative
from whichmodel.posterior.samplers.escalation import sample_target
from whichmodel.posterior.samplers.laplace import TargetDensity

_TILE_ROWS, _TILE_CELLS = 1024, 16_000  # A tile of linear predictors stays in the L2 cache.
_LOG_DISPERSION_STEP = 1e-3
# The difference in the log dispersion has a rounding error of about 2e-13 for each case.
_HESSIAN_STEP_PER_CASE, _MAX_HESSIAN_STEP = 2e-11, 0.05
_MAX_INITIAL_DISPERSION = 1e12
_FALLBACK_DISPERSION = 100.0


def sample_glm_posterior(
    estimate: RegressionEstimate, prior_settings: Prior | None, n_draws: int, seed: int
) -> Posterior:
    """Return `n_draws` draws per chain, with a callback that refits without given rows."""
    prior = GlmPrior.from_estimate(estimate, prior_settings)
    start = _compute_initial_point(estimate, prior)
    model = _BayesianGlm(estimate.distribution, estimate.response, prior, start, n_draws)
    rows = np.arange(estimate.n_rows)
    return replace(
        model.sample_posterior(rows, rows, seed),
        refit=model.refit_without_rows,
        refit_without_cases=None
        if estimate.response.frequencies is None
        else model.refit_without_cases,
        diagnostics=(PRIOR_SENSITIVITY,) if estimate.separated else (),
    )


def _compute_initial_point(estimate: RegressionEstimate, prior: GlmPrior) -> FloatArray:
    """Return the estimate, moved inside the support if it may be on a bound or at infinity."""
    offset = estimate.response.offset
    weighted = weight_rows(prior.design, estimate.response.frequencies)
    start: FloatArray
    start = weighted @ (estimate.predictor - offset) / (weighted * prior.design).sum(axis=1)
    if not estimate.distribution.is_unconstrained:
        interior = 0.9 * start + 0.1 * prior.mean
        start = interior if (interior @ prior.design + offset).min() > 0 else start
    elif estimate.separated or not estimate.converged:
        start = prior.mean
    if estimate.distribution.dispersion_name is None:
        return start
    is_finite = estimate.dispersion < _MAX_INITIAL_DISPERSION
    return np.append(start, np.log(estimate.dispersion if is_finite else _FALLBACK_DISPERSION))


@dataclass(frozen=True, eq=False)
class _BayesianGlm:
    distribution: Distribution
    response: Response
    prior: GlmPrior
    start: FloatArray
    n_draws: int

    def refit_without_rows(self, rows: IntArray, seed: int) -> Posterior:
        return self.sample_posterior(np.delete(np.arange(len(self.response.y)), rows), rows, seed)

    def refit_without_cases(self, rows: IntArray, seed: int) -> Posterior:
        """Withhold one case of each of `rows`."""
        assert self.response.frequencies is not None
        remaining = self.response.frequencies.copy()
        remaining[rows] -= 1
        model = replace(self, response=replace(self.response, frequencies=remaining))
        return model.sample_posterior(np.flatnonzero(remaining), rows, seed)

    def sample_posterior(self, train_rows: IntArray, test_rows: IntArray, seed: int) -> Posterior:
        """Condition on `train_rows`, and return the log-likelihood draws of `test_rows`."""
        target = GlmTarget(self.distribution, self.response, self.prior, train_rows)
        run = sample_target(target, self.start, lambda states: states, self.n_draws, seed)
        n_chains, n_draws, n_params = run.states.shape
        points = run.states.reshape(n_chains * n_draws, n_params)
        coefficients, auxiliary = target.split_parameters(points)

        def compute_block(units: slice) -> FloatArray:
            response = self.response.take_rows(test_rows[units])
            eta = coefficients @ self.prior.design[:, test_rows[units]] + response.offset
            return self.distribution.compute_log_density(eta, response, auxiliary).T

        names = [f"orthogonal coefficient {index + 1}" for index in range(target.rank)]
        names += [f"log {self.distribution.dispersion_name}"] * (n_params - target.rank)
        return Posterior(
            ComputedDraws((n_chains, n_draws, len(test_rows)), compute_block),
            parameters=run.states if n_params else None,
            names=names,
            divergences=run.divergences,
            frequencies=self.response.take_rows(test_rows).frequencies,
            methods=describe_mcmc_posterior(
                self.distribution, self.prior.settings, run.description
            ),
        )


class _Tile(NamedTuple):
    """A block of points crossed with a block of training rows. `eta` has shape (point, row)."""

    point_slice: slice
    design: FloatArray
    response: Response
    eta: FloatArray
    auxiliary: Auxiliary


class GlmTarget(TargetDensity):
    """The log posterior given `train_rows`. Its support requires a valid mean in every row."""

    def __init__(
        self, distribution: Distribution, response: Response, prior: GlmPrior, train_rows: IntArray
    ) -> None:
        self.distribution, self.response = distribution, response
        self.prior, self.train_rows, self.rank = prior, train_rows, len(prior.design)
        self.has_bounded_support = not distribution.is_unconstrained
        if distribution.dispersion_name is not None:
            step = min(_HESSIAN_STEP_PER_CASE * response.n_cases, _MAX_HESSIAN_STEP)
            self.hessian_step = max(self.hessian_step, step)
        row_blocks = np.array_split(train_rows, len(train_rows) // _TILE_ROWS + 1)
        self._blocks = [(prior.design[:, rows], response.take_rows(rows)) for rows in row_blocks]
        self._points_per_tile = _TILE_CELLS // max(len(row_blocks[0]), 1)
        withheld_rows = np.delete(np.arange(len(response.y)), train_rows)
        self._withheld_design = prior.design[:, withheld_rows]
        self._withheld_offset = response.take_rows(withheld_rows).offset

    def regularise_mode(self) -> TargetDensity:
        """Add its leverage to each zero count, the only outcome whose mean can reach the bound."""
        is_zero = self.response.y == 0
        if not (self.has_bounded_support and is_zero.any()):
            return self
        squares = np.square(self.prior.design)
        leverages = (
            squares / weight_rows(squares, self.response.frequencies).sum(axis=1, keepdims=True)
        ).sum(axis=0)
        augmented = replace(self.response, y=self.response.y + is_zero * leverages)
        return GlmTarget(self.distribution, augmented, self.prior, self.train_rows)

    def split_parameters(self, points: FloatArray) -> tuple[FloatArray, Auxiliary]:
        """Return the coefficients (point, rank), and any log dispersions (point, 1)."""
        if self.distribution.dispersion_name is None:
            return points, ()
        return points[:, : self.rank], (points[:, self.rank :],)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        values = self.prior.compute_value_and_gradient(points)[0]
        for tile in self._iterate_tiles(points):
            values[tile.point_slice] += self._compute_loglik(tile, tile.auxiliary)
        if self.has_bounded_support:
            withheld_eta = points[:, : self.rank] @ self._withheld_design + self._withheld_offset
            values[(withheld_eta <= 0).any(axis=1)] = -np.inf
        return values

    def compute_gradient(self, points: FloatArray) -> FloatArray:
        """Return the gradient, by a central difference in the log dispersion.

        The approximation does not bias the sampler, because acceptance uses only the density.
        """
        gradients = self.prior.compute_value_and_gradient(points)[1]
        for tile in self._iterate_tiles(points):
            point_slice, design, response, eta, auxiliary = tile
            scores = self.distribution.compute_derivatives(eta, response, auxiliary)[0]
            gradients[point_slice, : self.rank] += (
                weight_rows(scores, response.frequencies) @ design.T
            )
            if self.distribution.dispersion_name is not None:
                gradients[point_slice, -1] += approximate_derivative(
                    partial(self._compute_shifted_loglik, tile), _LOG_DISPERSION_STEP
                )
        return gradients

    def _iterate_tiles(self, points: FloatArray) -> Iterator[_Tile]:
        for start in range(0, len(points), self._points_per_tile):
            point_slice = slice(start, start + self._points_per_tile)
            coefficients, auxiliary = self.split_parameters(points[point_slice])
            for design, response in self._blocks:
                eta = coefficients @ design
                eta += response.offset
                yield _Tile(point_slice, design, response, eta, auxiliary)

    def _compute_loglik(self, tile: _Tile, auxiliary: Auxiliary) -> FloatArray:
        """Return each point's log-likelihood, without constants that no parameter affects."""
        if self.distribution.dispersion_name is None:
            values = self.distribution.compute_log_kernel(tile.eta, tile.response, auxiliary)
        else:
            values = self.distribution.compute_log_density(tile.eta, tile.response, auxiliary)
        logliks: FloatArray = weight_rows(values, tile.response.frequencies).sum(axis=1)
        return logliks

    def _compute_shifted_loglik(self, tile: _Tile, log_dispersion_shift: float) -> FloatArray:
        return self._compute_loglik(tile, (tile.auxiliary[0] + log_dispersion_shift,))
