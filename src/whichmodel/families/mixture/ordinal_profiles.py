"""Latent profiles of rating items, each of which is a normal variable cut at thresholds.

The groups share the thresholds, and differ in the means of the normal variables, which are
independent within a group or share one factor. A ceiling or a floor is then a property of the item,
and needs no group.
"""

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.distributions.normal import compute_normal_log_density
from whichmodel.families.mixture.nonnormal_em import NonNormalSolution

_MAX_ITERATIONS = 300
_FACTOR_NODES = np.linspace(-4, 4, 21)
"""Evenly spaced, since many items make a row's posterior too narrow for Gauss-Hermite nodes."""
_MIN_PROBABILITY = 1e-200


def fit_ordinal_profiles(
    codes: IntArray, memberships: FloatArray, has_factor: bool
) -> NonNormalSolution:
    """Maximise the probability of `codes`, shape (item, row), from `memberships`.

    Each item's codes count from 0, and every code occurs. If `has_factor`, the items load on one
    factor within the groups, which share its loadings.
    """
    from scipy.optimize import minimize

    likelihood = _ProfileLikelihood(codes, len(memberships), has_factor)
    result = minimize(
        likelihood.evaluate_with_gradient,
        likelihood.compute_start(memberships),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-8},
    )
    n_params = int(codes.max(axis=1).sum()) + (len(memberships) - 1) * (len(codes) + 1)
    n_params += len(codes) * has_factor
    loglik, fitted_memberships, _ = likelihood.evaluate_parameters(result.x)
    kind = "common-factor" if has_factor else "ordinal"
    return NonNormalSolution(loglik, n_params, fitted_memberships, kind)


class _ProfileLikelihood:
    """The parameters are each group's log weight and item means, the loadings, and the log widths.

    A width is the gap between two thresholds, and each item's first threshold is 0. The categories
    of all items are numbered in one sequence. Without a factor, the loadings have no effect.
    """

    def __init__(self, codes: IntArray, n_groups: int, has_factor: bool) -> None:
        self._nodes = _FACTOR_NODES if has_factor else np.zeros(1)
        level_counts = codes.max(axis=1) + 1
        self._codes, self._n_groups = codes, n_groups
        self._items = np.repeat(np.arange(len(codes)), level_counts)
        levels = np.concatenate([np.arange(count) for count in level_counts])
        self._is_first, self._is_last = levels == 0, levels == level_counts[self._items] - 1
        self._indicators = (codes[self._items] == levels[:, None]).astype(float)
        # An upper threshold is the sum of the widths of its item's middle categories up to it.
        is_summed = np.tril(self._items[:, None] == self._items)
        self._summation = is_summed[:, ~(self._is_first | self._is_last)].astype(float)

    def compute_start(self, memberships: FloatArray) -> FloatArray:
        """Take thresholds from the margins, and means from each group's mean normal scores."""
        shares = self._indicators.mean(axis=1)
        cumulative = shares.cumsum() - self._items
        thresholds = ndtri(cumulative.clip(1e-9, 1 - 1e-9))
        widths = np.diff(thresholds, prepend=0)[~(self._is_first | self._is_last)]
        sizes = memberships.sum(axis=1, keepdims=True) + 1e-6
        scores = memberships @ self._indicators.T / sizes * ndtri(cumulative - shares / 2)
        means = np.add.reduceat(scores, np.flatnonzero(self._is_first), axis=1)
        by_group = np.hstack((np.log(sizes), means - thresholds[self._is_first]))
        residuals = self._codes - (self._codes @ (memberships / sizes).T) @ memberships
        loadings = np.linalg.eigh(residuals @ residuals.T)[1][:, -1] * np.sqrt(len(residuals)) / 2
        return np.concatenate((by_group.ravel(), loadings, np.log(widths)))

    def evaluate_parameters(self, theta: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the log-likelihood, the memberships, shape (group, row), and the gradient."""
        n_items, first_levels = len(self._codes), np.flatnonzero(self._is_first)
        by_group, loadings, log_widths = np.split(
            theta, np.cumsum([self._n_groups * (n_items + 1), n_items])
        )
        by_group, widths = by_group.reshape(self._n_groups, -1), np.exp(log_widths.clip(max=10))
        # Each pair of a group and a node is one class, within which the items are independent.
        means = (by_group[:, None, 1:] + np.outer(self._nodes, loadings)).reshape(-1, n_items)
        proportions = softmax(by_group[:, 0])
        class_weights = np.outer(proportions, softmax(-(self._nodes**2) / 2)).reshape(-1, 1)
        upper = np.where(self._is_last, np.inf, self._summation @ widths) - means[:, self._items]
        lower = np.where(self._is_first, -np.inf, np.roll(upper, 1, axis=1))
        signs = np.where(lower > 0, -1, 1)  # The smaller tails keep their precision.
        probabilities = signs * (ndtr(signs * upper) - ndtr(signs * lower)) + _MIN_PROBABILITY
        log_joint = np.log(probabilities) @ self._indicators
        log_joint += np.log(class_weights + _MIN_PROBABILITY)
        posterior = softmax(log_joint, axis=0)
        loglik = float((log_joint.max(axis=0) - np.log(posterior.max(axis=0))).sum())
        memberships = posterior.reshape(self._n_groups, len(self._nodes), -1).sum(axis=1)

        ratios = posterior @ self._indicators.T / probabilities
        densities = np.exp(compute_normal_log_density(upper, 1.0))
        by_threshold = densities * (ratios - np.roll(ratios, -1, axis=1))
        by_mean = -np.add.reduceat(by_threshold, first_levels, axis=1)
        by_mean = by_mean.reshape(self._n_groups, -1, n_items)
        by_weight = memberships.sum(axis=1) - proportions * memberships.shape[1]
        gradients = (
            np.column_stack((by_weight, by_mean.sum(axis=1))).ravel(),
            self._nodes @ by_mean.sum(axis=0),
            by_threshold.sum(axis=0) @ self._summation * widths,
        )
        return loglik, memberships, np.concatenate(gradients)

    def evaluate_with_gradient(self, theta: FloatArray) -> tuple[float, FloatArray]:
        """Return minus the mean log-likelihood, and its gradient."""
        loglik, memberships, gradient = self.evaluate_parameters(theta)
        return -loglik / memberships.shape[1], -gradient / memberships.shape[1]
