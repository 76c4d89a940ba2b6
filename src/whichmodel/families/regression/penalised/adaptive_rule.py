"""Adaptive Gauss-Hermite quadrature over each level of a problem's only grouping.

A level's nodes are m + W'x, where m is its conditional mode, W whitens the curvature there, and x
runs over the standard normal rule (Pinheiro and Bates 1995). The curvature omits negative
weights: with them it can vanish at a flat mode, which would spread the nodes without bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.families.regression.penalised.cross_products import apply_level_blocks
from whichmodel.families.regression.penalised.modes import ConditionalPoint
from whichmodel.numerics.quadrature import build_gauss_hermite_rule

_CHUNK_SIZE = 2**15
_MIN_CHUNK_NODE_COUNT = 4


class PosteriorScores(NamedTuple):
    """The conditional expectations from which the gradient of an integral is assembled.

    Attributes:
        scores: Those of each row's scores in eta and in each further parameter.
        displaced_scores: That of the score in eta times the variables' displacement from the
            mode, shape (effect, row).
        mode_gradient: The derivative of the log integral in the centre of the nodes.
        kernels: The matrices K with which a change dA of a level's curvature changes its log
            integral by -tr(K dA) / 2. For the Laplace approximation, K is the inverse of A.
    """

    scores: list[FloatArray]
    displaced_scores: FloatArray
    mode_gradient: FloatArray
    kernels: FloatArray


@dataclass(frozen=True, eq=False)
class AdaptiveRule:
    """The rule with `node_count` nodes on each axis, centred on `mode`."""

    mode: ConditionalPoint
    node_count: int

    @property
    def _levels(self) -> IntArray:
        return self.mode.integrand.problem.groupings[0].levels

    @property
    def _whiteners(self) -> FloatArray:
        whiteners: FloatArray = self.mode.convex_system.level_whiteners[0]
        return whiteners

    @property
    def _centres(self) -> FloatArray:
        return self.mode.variables.reshape(self._whiteners.shape[:2])

    @property
    def _nodes(self) -> FloatArray:
        return build_gauss_hermite_rule(self.node_count, self._whiteners.shape[1])[0]

    @cached_property
    def _level_indicators(self) -> csc_array:
        problem = self.mode.integrand.problem
        entries = (problem.case_counts, self._levels, np.arange(problem.row_count + 1))
        return csc_array(entries, shape=(len(self._whiteners), problem.row_count))

    @cached_property
    def _slopes(self) -> FloatArray:
        """The derivative of each row's eta in x, shape (effect, row)."""
        integrand = self.mode.integrand
        scaled = integrand.factor.T.dot(integrand.design.values)
        return apply_level_blocks(self._whiteners, self._levels, scaled)

    def _iterate_predictors(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield ranges of nodes, with eta at those nodes, shape (node, row)."""
        step = max(_CHUNK_SIZE // len(self._levels), _MIN_CHUNK_NODE_COUNT)
        for start in range(0, len(self._nodes), step):
            chunk = slice(start, start + step)
            yield chunk, self.mode.eta + self._nodes[chunk].dot(self._slopes)

    @cached_property
    def _integrals(self) -> tuple[FloatArray, FloatArray]:
        mode, problem = self.mode, self.mode.integrand.problem
        nodes, log_weights = build_gauss_hermite_rule(self.node_count, self._whiteners.shape[1])
        displacements = nodes @ self._whiteners
        terms = log_weights + np.square(nodes).sum(axis=1) / 2
        terms = terms - np.vecdot(displacements, displacements / 2 + self._centres[:, None])
        for chunk, eta in self._iterate_predictors():
            kernels = problem.distribution.compute_log_kernel(eta, problem.response, mode.auxiliary)
            terms[:, chunk] += self._level_indicators @ (kernels - mode.row_kernels).T
        terms[np.isnan(terms)] = -np.inf  # A mean outside its bounds makes the outcome impossible.
        maxima = terms.max(axis=1, keepdims=True)
        probabilities = np.exp(terms - maxima)
        totals = probabilities.sum(axis=1, keepdims=True)
        return (maxima + np.log(totals))[:, 0], probabilities / totals

    @property
    def corrections(self) -> FloatArray:
        """Each level's log integral minus the approximation by one node."""
        return self._integrals[0]

    @cached_property
    def _node_moments(self) -> tuple[FloatArray, FloatArray]:
        """Each level's conditional expectations of x and of xx'."""
        probabilities, nodes = self._integrals[1], self._nodes
        products = probabilities @ (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)
        return probabilities @ nodes, products.reshape(self._whiteners.shape)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the conditional mean and covariance of each level's variables."""
        (means, products), whiteners = self._node_moments, self._whiteners
        covariances = whiteners.mT @ (products - means[:, :, None] * means[:, None]) @ whiteners
        return self._centres + np.vecmat(means, whiteners), covariances

    def average_scores(self) -> PosteriorScores:
        integrand, whiteners, levels = self.mode.integrand, self._whiteners, self._levels
        distribution, response = integrand.problem.distribution, integrand.problem.response
        scores = np.zeros((1 + len(integrand.auxiliary), len(levels)))
        node_scores = np.zeros(self._slopes.shape)
        for chunk, eta in self._iterate_predictors():
            probabilities = self._integrals[1].T[chunk].take(levels, axis=1)
            values = (
                distribution.compute_joint_derivatives(eta, response, integrand.auxiliary).scores
                if integrand.auxiliary
                else distribution.compute_derivatives(eta, response, ())[:1]
            )
            for index, node_values in enumerate(values):
                weighted = np.where(probabilities > 0, probabilities * node_values, 0.0)
                scores[index] += weighted.sum(axis=0)
                if index == 0:
                    node_scores += self._nodes[chunk].T @ weighted
        means, products = self._node_moments
        totals = integrand.sum_scaled_rows(scores[0] * integrand.problem.case_counts)[0, 0]
        mode_gradient = totals - (self._centres + np.vecmat(means, whiteners)).ravel()
        # This is I + E[W g x'], for the gradient g of the log integrand. It vanishes if the rule
        # is exact, and only its upper triangle matters, because W' is upper triangular.
        pairs = (self._slopes[:, None] * node_scores).reshape(-1, len(levels))
        moments = (self._level_indicators @ pairs.T).reshape(whiteners.shape)
        moments -= whiteners @ (
            self._centres[:, :, None] * means[:, None] + whiteners.mT @ products
        )
        upper = np.triu(moments, 1)
        identity = np.eye(whiteners.shape[1])
        symmetric = upper + upper.mT + identity * (moments + 1)
        displaced = apply_level_blocks(whiteners.mT, levels, node_scores)
        kernels = whiteners.mT @ symmetric @ whiteners
        return PosteriorScores(list(scores), displaced, mode_gradient, kernels)
