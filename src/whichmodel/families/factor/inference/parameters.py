"""Estimates in the data's units and standardised, with standard errors by the delta method.

As in lavaan, standard errors use expected information for complete data and observed information
with missing values; the robust ones are the sandwich of its MLR. A variance on its bound is fixed
there and has no standard error, and neither has a parameter that is not identified.
"""

from dataclasses import dataclass

import numpy as np

from whichmodel.base.arrays import BoolArray, FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference.rotation import Rotation
from whichmodel.families.factor.specification.layout import COVARIANCE, INTERCEPT, Layout
from whichmodel.families.factor.specification.structure import ImpliedMoments, Structure
from whichmodel.numerics.finite_differences import approximate_jacobian

_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class ParameterEstimates:
    """Values with their standard errors, which are NaN where there is none."""

    values: FloatArray
    standard_errors: FloatArray


def estimate_cells(
    estimate: FactorEstimate, cells: IntArray, cov: FloatArray
) -> tuple[ParameterEstimates, ParameterEstimates]:
    """Return the estimates in the data's units, and standardised.

    Each holds `cells` and then the defined parameters. `cov` is the covariance of `theta`.
    """
    structure, layout, theta = estimate.structure, estimate.layout, estimate.theta

    def compute_values(theta: FloatArray) -> FloatArray:
        scales = (_convert_to_data_units(structure, theta), standardise_cells(structure, theta))
        return np.concatenate(
            [np.append(values[cells], layout.compute_defined_values(values)) for values in scales]
        )

    raw, standardised = compute_values(theta).reshape(2, -1)
    jacobian = approximate_jacobian(compute_values, theta, _DIFFERENCE_STEP)
    raw_se, standardised_se = apply_delta_method(jacobian, cov).reshape(2, -1)
    # A fixed cell's parameter index, -1, selects the appended True.
    lacks_se = np.append(estimate.is_unidentified | (theta <= layout.lower_bounds), True)
    raw_se[: len(cells)][lacks_se[layout.parameter[cells]]] = np.nan
    is_unidentified = _find_unidentified_functions(estimate, jacobian).reshape(2, -1)
    raw_se[len(cells) :][is_unidentified[0, len(cells) :]] = np.nan
    standardised_se[(standardised_se < 1e-8) | is_unidentified[1]] = np.nan
    return ParameterEstimates(raw, raw_se), ParameterEstimates(standardised, standardised_se)


def estimate_rotated_parameters(
    estimate: FactorEstimate, rotation: Rotation, cov: FloatArray
) -> ParameterEstimates:
    """Return the rotated loadings by factor, any factor correlations, and the uniquenesses.

    The optimal rotation matrix is an implicit function of the loadings, and the standard errors
    allow for that by differentiating its optimality conditions.
    """
    layout, k, m = estimate.layout, len(estimate.theta), len(estimate.layout.latent)
    pairs = get_correlated_pairs(rotation, m)

    def compute_conditions_and_values(point: FloatArray) -> FloatArray:
        """`point` holds the parameters and then the entries of the rotation matrix."""
        loadings, uniquenesses = standardise_exploratory(layout, point[:k])
        unconstrained = point[k:].reshape(m, m)
        matrix = rotation.project_matrix(unconstrained)
        conditions = rotation.evaluate_criterion(loadings, matrix)[1] + unconstrained - matrix
        rotated, correlations = rotation.rotate_loadings(loadings, matrix), matrix.T @ matrix
        parts = (conditions, rotated.T, correlations[pairs], uniquenesses)
        return np.concatenate([part.ravel() for part in parts])

    unrotated = standardise_exploratory(layout, estimate.theta)[0]
    optimum = np.append(estimate.theta, rotation.find_optimal_matrix(unrotated))
    jacobian = approximate_jacobian(compute_conditions_and_values, optimum, _DIFFERENCE_STEP)
    condition_jacobian, value_jacobian = np.split(jacobian, [m * m])
    matrix_jacobian = np.linalg.lstsq(condition_jacobian[:, k:], -condition_jacobian[:, :k])[0]
    total_jacobian = value_jacobian[:, :k] + value_jacobian[:, k:] @ matrix_jacobian
    standard_errors = apply_delta_method(total_jacobian, cov)
    if estimate.n_params < k - m * (m - 1) // 2:
        standard_errors[:] = np.nan
    return ParameterEstimates(compute_conditions_and_values(optimum)[m * m :], standard_errors)


def get_correlated_pairs(rotation: Rotation, n_factors: int) -> tuple[IntArray, ...]:
    """Return the row and column indices of the factor correlations that `rotation` estimates."""
    return np.triu_indices(n_factors if rotation.is_oblique else 0, 1)


def standardise_exploratory(layout: Layout, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return an exploratory model's standardised, unrotated loadings and its uniquenesses."""
    p, m = layout.p, len(layout.latent)
    loadings, unique_variances = theta[: p * m].reshape(p, m), theta[p * m : p * m + p]
    variances = (loadings**2).sum(axis=1) + unique_variances
    return loadings / np.sqrt(variances)[:, None], unique_variances / variances


def standardise_cells(structure: Structure, theta: FloatArray) -> FloatArray:
    """Return lavaan's std.all, in which a residual covariance is the residuals' correlation."""
    values = _convert_to_data_units(structure, theta) / structure.cell_units
    return values * compute_standardising_factors(structure, theta, structure.layout)


def compute_standardising_factors(
    structure: Structure, theta: FloatArray, cells: Layout
) -> FloatArray:
    """Return what converts each of `cells` from the units of `structure` to std.all, or NaN."""
    layout, is_variance = structure.layout, structure.layout.is_variance
    groups = structure.compute_implied(theta)
    variances = np.array([_compute_joint_cov(implied, layout.p).diagonal() for implied in groups])
    variances[:, layout.p] = 1.0
    residual_variances, values = np.zeros_like(variances), structure.compute_cell_values(theta)
    residual_variances[layout.group[is_variance], layout.row[is_variance]] = values[is_variance]
    rows, cols = (cells.group, cells.row), (cells.group, cells.col)
    with np.errstate(all="ignore"):
        products = residual_variances[rows] * residual_variances[cols]
        factors = np.where(
            cells.kind == COVARIANCE,
            np.where(cells.is_variance, 1 / variances[rows], products**-0.5),
            (variances[cols] / variances[rows]) ** 0.5,
        )
    return np.where(np.isfinite(factors), factors, np.nan)


def compute_joint_correlations(estimate: FactorEstimate) -> FloatArray:
    """Return the implied correlations, factors included, shape (group, variable, variable)."""
    cov = np.array([_compute_joint_cov(implied, estimate.layout.p) for implied in estimate.implied])
    variances = cov.diagonal(axis1=1, axis2=2)
    std = np.sqrt(np.where(variances > 0, variances, np.nan))
    return np.asarray(cov / std[:, None] / std[:, :, None])


def invert_information(information: FloatArray) -> FloatArray:
    """Return the inverse, or NaNs if `information` is not numerically positive definite."""
    scales = np.sqrt(np.abs(information.diagonal())) + 1e-150
    eigenvalues, eigenvectors = np.linalg.eigh(information / scales / scales[:, None])
    if eigenvalues.min(initial=1.0) < 1e-11:
        return np.full_like(information, np.nan)
    inverse: FloatArray = (eigenvectors / eigenvalues) @ eigenvectors.T / scales / scales[:, None]
    return inverse


def compute_parameter_cov(estimate: FactorEstimate, robust: bool) -> FloatArray:
    """Return the covariance of `theta`: 0 where a parameter is held fixed, and NaN if singular."""
    theta, observations = estimate.theta, estimate.observations
    if robust and not observations.has_rows:
        raise UnavailableError("Robust standard errors need rows of data, not a covariance matrix.")
    point, identified = estimate.evaluate_deviance(theta), estimate.identified_indices
    interior = identified[(theta > estimate.layout.lower_bounds)[identified]]
    block = np.ix_(interior, interior)
    kind = Curvature.EXACT if robust or observations.has_missing else Curvature.FISHER
    inverse = invert_information(point.compute_curvature(kind)[block] * observations.n / 2)
    cov = np.zeros((len(theta),) * 2)
    cov[block] = inverse @ point.sum_score_products()[block] @ inverse if robust else inverse
    return cov


def apply_delta_method(jacobian: FloatArray, cov: FloatArray) -> FloatArray:
    """Return the standard error of each row's function, or NaN if the function is constant."""
    variances = ((jacobian @ cov) * jacobian).sum(axis=1)
    return np.sqrt(np.where(variances > 0, variances, np.nan))


def _convert_to_data_units(structure: Structure, theta: FloatArray) -> FloatArray:
    """Return each cell's value, with the intercepts of the uncentred columns."""
    layout, values = structure.layout, structure.compute_cell_values(theta).copy()
    if structure.offset is None:
        p = layout.p
        for block, implied in zip(layout.blocks, structure.compute_implied(theta), strict=True):
            cells = block.free_cells[layout.kind[block.free_cells] == INTERCEPT]
            offsets = np.linalg.solve(implied.effects[:p, :p], structure.shift / structure.scale)
            values[cells] += offsets[layout.row[cells]]
    return np.asarray(values * structure.cell_units)


def _compute_joint_cov(implied: ImpliedMoments, p: int) -> FloatArray:
    return np.asarray(implied.joint - np.outer(implied.joint[p], implied.joint[p]))


def _find_unidentified_functions(estimate: FactorEstimate, jacobian: FloatArray) -> BoolArray:
    """Return whether each row's function varies along the null space of the information."""
    nullity = estimate.layout.n_free - estimate.n_params
    if not nullity:
        return np.zeros(len(jacobian), dtype=bool)
    information = estimate.evaluate_deviance(estimate.theta).compute_expected_curvature()
    null_space = np.linalg.eigh(information)[1][:, :nullity]
    return np.asarray(np.abs(jacobian @ null_space).max(axis=1) > 1e-5)
