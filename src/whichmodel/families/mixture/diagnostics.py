"""Warnings about a mixture's data, its search and its estimates."""

from collections.abc import Iterator, Sequence

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.mixture.em import Solution
from whichmodel.families.mixture.encoding import Encoding
from whichmodel.families.mixture.normal import NormalEncoding
from whichmodel.families.mixture.resolution import MIN_SD_IN_STEPS, find_point_mass
from whichmodel.families.mixture.search_cache import MixtureSearchCache

_OUTLIER_VARIANCE_FRACTION, _OUTLIER_Z_SCORE = 0.25, 4.0
"""An outlier exceeds both this fraction of its column's variance and this z score."""
_BOUNDARY_PROBABILITY = 1e-6
"""An answer probability below this is reported as an estimate of zero."""
UNOBSERVED_PAIRS = Diagnostic(
    "unobserved_pairs",
    "No row has some pairs of columns, so their correlations are arbitrary, and do not count in k.",
)


def diagnose_measurements(
    values: FloatArray, columns: Sequence[str], data: Dataset
) -> Iterator[Diagnostic]:
    """Report spikes and outliers in `values`, shape (variable, row).

    Only a degenerate component could fit them, so they distort all other components.
    """
    for name, column in zip(columns, values, strict=True):
        if point_mass := find_point_mass(column):
            value, n_rows = point_mass
            yield Diagnostic(
                "degenerate_data",
                f"{name!r} is exactly {value:g} in {n_rows:,} rows, a spike that no normal "
                "component can describe. Model those rows separately, or declare a missing code.",
            )
        squares = np.nan_to_num(np.square(column - np.nanmean(column)))
        variance_fraction = squares.max() / squares.sum()
        n_values = np.isfinite(column).sum()
        if variance_fraction > max(_OUTLIER_VARIANCE_FRACTION, _OUTLIER_Z_SCORE**2 / n_values):
            row_index = squares.argmax()
            yield Diagnostic(
                "degenerate_data",
                f"The value {column[row_index]:g} in {data.format_row_location(row_index)} "
                f"accounts for {variance_fraction:.0%} of the variance of {name!r}. It cannot have "
                "a component of its own, and may hide groups among the other rows. Check it, or "
                "leave it out.",
            )


def diagnose_search[EncodingType: Encoding](
    solution: Solution, cache: MixtureSearchCache[EncodingType], data: Dataset, noun: str
) -> Iterator[Diagnostic]:
    """Report a search that did not converge or did not improve on the smaller model.

    `noun` is the term for one component, such as "class".
    """
    if not solution.converged:
        yield Diagnostic("not_converged", "EM reached its iteration limit before it converged.")
    if not solution.n_finished:
        _, log_density = cache.evaluate_mixture(solution.coefficients, cache.values)
        yield Diagnostic(
            "not_converged",
            f"In every start a {noun} collapsed onto too few rows or too little variance, so the "
            "estimates are those of a smaller model. Look for repeated values or an outlier: the "
            f"least likely is {data.format_row_location(log_density.argmin())}.",
        )
    elif not solution.n_reached:
        yield Diagnostic(
            "boundary",
            f"No start improved on the model with one {noun} fewer, so two are identical.",
        )


def diagnose_sd_bounds(
    solution: Solution, encoding: NormalEncoding, columns: Sequence[str]
) -> Iterator[Diagnostic]:
    """Report the normal components whose SD is at the lower bound that rounding implies."""
    _, covariances = encoding.compute_standardised_moments(solution)
    bound_products = np.outer(encoding.spec.min_sd, encoding.spec.min_sd)
    # In units of the bound, the precision has an eigenvalue of 1 in each bounded direction.
    eigenvalues, eigenvectors = np.linalg.eigh(np.linalg.inv(covariances) * bound_products)
    is_bounded = eigenvalues > 1 - 1e-6
    if not is_bounded.any():
        return
    squared_loadings = (eigenvectors.swapaxes(1, 2)[is_bounded] ** 2).max(axis=0)
    steps = format_list(
        f"{encoding.rounding_steps[j]:.3g} in {columns[j]!r}"
        for j in np.flatnonzero(squared_loadings > 0.5 / len(columns)).tolist()
    )
    component_numbers = np.flatnonzero(is_bounded.any(axis=1)) + 1
    noun = "component" if len(component_numbers) == 1 else "components"
    yield Diagnostic(
        "boundary",
        f"The SD of {noun} {format_list(component_numbers)} is held at {MIN_SD_IN_STEPS} of the "
        f"rounding step ({steps}).",
    )


def diagnose_class_estimates(
    solution: Solution, n_identified: int, n_nominal: int
) -> Iterator[Diagnostic]:
    """Report a latent class model's unidentified parameters and boundary estimates."""
    if n_identified != n_nominal:
        yield Diagnostic(
            "under_identified",
            f"Only {n_identified} of its {n_nominal} parameters are identified, and only those are "
            "counted. Other profiles fit exactly as well as the ones shown.",
        )
    if solution.coefficients[:, 1:].min() < np.log(_BOUNDARY_PROBABILITY):
        yield Diagnostic(
            "boundary", "Some answer probabilities are estimated at 0 or 1. They still count in k."
        )
