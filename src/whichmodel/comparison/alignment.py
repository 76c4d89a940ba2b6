"""The stage that brings every fit to the same units, in the same order."""

from whichmodel.comparison.comparability import align_fits, detect_mean_logliks, get_unit_labels
from whichmodel.comparison.fitting import FittedModels, select_successful_fits
from whichmodel.criteria.inputs import AlignedFits, UnitIndex
from whichmodel.folds.declaration import DependenceDeclaration


def align_units(
    fitted: FittedModels, declaration: DependenceDeclaration, reference_model: str | None
) -> AlignedFits:
    """Align the fits to the order of `reference_model`, and resolve the declared dependence.

    Raises:
        IncomparableError: The fits describe different data.
        FitError: Every model failed.
    """
    all_fits = align_fits(fitted.fits, reference_model)
    fits = select_successful_fits(all_fits)
    frequencies = next(
        (counts for fit in fits.values() if (counts := fit.frequencies) is not None), None
    )
    units = UnitIndex(next(iter(all_fits.values())).n_obs, get_unit_labels(fits), frequencies)
    dependence = declaration.resolve_dependence(fitted.data, units.labels, units.row_count)
    diagnostics = (*fitted.diagnostics, *detect_mean_logliks(all_fits))
    return AlignedFits(fits, all_fits, units, dependence, fitted.data, diagnostics)
