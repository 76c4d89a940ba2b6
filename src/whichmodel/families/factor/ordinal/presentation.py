"""The tables and methods text that only ordinal factor models have."""

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.families.factor import presentation as shared
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.inference.parameters import ParameterEstimates, apply_delta_method
from whichmodel.families.factor.ordinal.estimation import OrdinalEstimate, identify_structure
from whichmodel.numerics.finite_differences import approximate_jacobian
from whichmodel.report.document import MethodSentence

_DIFFERENCE_STEP = 1e-6


def build_threshold_estimates(estimate: OrdinalEstimate, cov: FloatArray) -> pd.DataFrame:
    """Return a row for each threshold, with the columns of `build_parameter_table`."""
    structure, theta = estimate.structure, estimate.theta
    indices, items = structure.threshold_indices.ravel(), structure.threshold_items
    std, variances = structure.link.std, cov.diagonal()[indices]
    raw = ParameterEstimates(std * theta[indices], std * np.sqrt(variances))
    jacobian = np.concatenate(structure.compute_jacobian(theta)[:, : len(items)])
    columns = shared.build_wald_columns(raw) | {
        "standardised": structure.compute_moments(theta)[:, : len(items)].ravel(),
        "standardised_se": apply_delta_method(jacobian, cov),
    }
    names = [
        f"{structure.layout.observed[item]} | t{rank + 1}"
        for item, rank in zip(items, structure.threshold_ranks, strict=True)
    ]
    return pd.DataFrame(columns, shared.build_stacked_index(estimate.normal, names, "parameter"))


def keep_standardised_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Return the standardised columns of `table` as its estimates, as an `EFA` reports them."""
    values = ParameterEstimates(*table[["standardised", "standardised_se"]].to_numpy().T)
    return pd.DataFrame(shared.build_wald_columns(values), table.index)


def clear_unidentified_errors(estimate: OrdinalEstimate, table: pd.DataFrame) -> pd.DataFrame:
    """Remove the standard errors of the rows that involve a variable of an unidentified cell."""
    layout = estimate.written.layout
    is_unidentified = identify_structure(estimate.written, estimate.sample.is_observed).unidentified
    cells = layout.first_cells[is_unidentified[: layout.n_free]]
    names = {layout.names[index] for index in (*layout.row[cells], *layout.col[cells])}
    is_involved = np.isin(layout.names, list(names))
    labels = set(map(layout.format_cell, np.flatnonzero(is_involved[layout.row])))
    labels |= set(layout.definitions.statements)
    rows = [
        label in labels or label.rpartition(" | ")[0] in names
        for label in table.index.get_level_values("parameter")
    ]
    cleared = table.copy()
    cleared.loc[rows, ["se", "z", "p", "standardised_se"]] = np.nan
    return cleared


def build_threshold_table(estimate: OrdinalEstimate) -> pd.DataFrame:
    """Return the standardised thresholds, with a row per item; NaN where an item has fewer."""
    structure, layout = estimate.structure, estimate.structure.layout
    items, ranks = structure.threshold_items, structure.threshold_ranks
    values = np.full((layout.n_groups, layout.p, ranks.max() + 1), np.nan)
    values[:, items, ranks] = structure.compute_moments(estimate.theta)[:, : len(items)]
    index = shared.build_stacked_index(estimate.normal, list(layout.observed), "variable")
    columns = [f"t{rank + 1}" for rank in range(values.shape[2])]
    return pd.DataFrame(np.concatenate(values), index, columns)


def build_slope_table(solution: shared.StandardisedSolution, residual_std: float) -> pd.DataFrame:
    """Convert the items' standardised loadings to slopes in the link's units."""
    loadings = solution.loadings[solution.loadings.index.isin(solution.uniquenesses.index)]
    return residual_std * loadings.div(solution.uniquenesses[loadings.index] ** 0.5, axis=0)


def convert_covariance(estimate: OrdinalEstimate, cov: FloatArray, size: int) -> FloatArray:
    """Carry `cov` to the written parameters, without thresholds and padded with 0 to `size`."""
    k = estimate.structure.layout.n_free

    def restore_markers(theta: FloatArray) -> FloatArray:
        return estimate.restore_markers(theta)[: estimate.written.layout.n_free]

    jacobian = approximate_jacobian(restore_markers, estimate.theta[:k], _DIFFERENCE_STEP)
    return np.pad(jacobian @ cov[:k, :k] @ jacobian.T, (0, size - len(jacobian)))


def count_parameters_by_kind(
    estimate: OrdinalEstimate, latent: FactorEstimate, is_rotated: bool
) -> dict[str, int]:
    """Split `estimate.n_params` by kind, as for a normal model."""
    counts = shared.count_parameters_by_kind(latent, is_rotated)
    counts["thresholds"] = estimate.written.n_free - estimate.written.layout.n_free
    counts["not identified"] = 0
    counts["not identified"] = estimate.n_params - sum(counts.values())
    return {name: count for name, count in counts.items() if count}


def describe_estimation(
    estimate: OrdinalEstimate, rotation_name: str | None
) -> list[MethodSentence]:
    """Return the methods text of a fit."""
    structure, responses = estimate.structure, estimate.sample.responses
    missing = ", using every answer that was given" if (responses.codes < 0).any() else ""
    sentences = [
        MethodSentence(
            "Items were treated as ordered categories, in graded response models (Samejima 1969) "
            f"with the {structure.link.name} link that were fitted by marginal maximum "
            f"likelihood{missing}.",
            ("samejima1969",),
        ),
        MethodSentence(
            "Likelihoods were integrated by adaptive quadrature over one factor and by importance "
            "sampling over more, and scores within their Monte Carlo error were treated as tied."
        ),
        MethodSentence(
            "Fit indices came from a separate fit to the polychoric correlations by diagonally "
            "weighted least squares, with a scaled and shifted chi-square (WLSMV)."
        ),
    ]
    if len(np.unique(structure.threshold_numbers)) < structure.threshold_numbers.size:
        sentences.append(
            MethodSentence(
                "Groups that shared item parameters also shared thresholds, and were identified "
                "as in Wu and Estabrook (2016).",
                ("wu2016",),
            )
        )
    return [*sentences, *shared.describe_rotation(structure.layout, rotation_name)]
