"""The table, figures and methods text of a model's smooths."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from whichmodel.base.arrays import FloatArray
from whichmodel.base.text_formatting import format_list
from whichmodel.base.validation import validate_choice
from whichmodel.families.regression.smooth.curves import FittedSmooths
from whichmodel.families.regression.smooth.terms import SmoothTerm
from whichmodel.formulas.smooths import BASIS_LABELS
from whichmodel.report.document import Chart, MethodSentence

SMOOTHING_METHOD = MethodSentence(
    "Smoothness was selected by REML (Wood 2011), and again, with the knots, in any "
    "training fold. A smooth model's log-likelihood is that of its fitted curves, and its "
    "parameter count is the effective degrees of freedom, corrected for the uncertainty "
    "of the smoothness (Wood, Pya and Säfken 2016).",
    ("wood2011", "wood2016"),
)

_GRID_SIZE = 200
_MAX_POINTS = 2_000


def build_smooth_tables(smooths: FittedSmooths | None) -> dict[str, pd.DataFrame]:
    """Return each curve's effective degrees of freedom, and the most that its basis allows."""
    if smooths is None:
        return {}
    terms = smooths.design.terms
    columns = {"edf": list(smooths.edfs.values()), "max_edf": [len(t.indices) for t in terms]}
    return {"Smooths": pd.DataFrame(columns, pd.Index([t.label for t in terms], name="smooth"))}


def build_smooth_charts(
    smooths: FittedSmooths | None, residuals: FloatArray | None, label: str | None = None
) -> list[Chart]:
    """Return the chart of the curve `label`, or of each curve if that is None.

    `residuals` are on the link scale, or None to draw a rug.
    """
    terms = {} if smooths is None else {term.label: term for term in smooths.design.terms}
    if label is not None:
        validate_choice(label, terms, "smooth")
    if smooths is None:
        return []
    return [_build_chart(smooths, terms[key], residuals) for key in terms if label in (None, key)]


def _build_chart(smooths: FittedSmooths, term: SmoothTerm, residuals: FloatArray | None) -> Chart:
    arguments = smooths.encoder.get_smooth_basis(term.source).arguments
    rows, x = smooths.get_observations(term)
    grid = np.linspace(x.min(), x.max(), _GRID_SIZE)
    values, se = smooths.evaluate_curve(term, grid)
    margin = ndtri(0.975) * se
    curve = pd.DataFrame(
        {"estimate": values, "low": values - margin, "high": values + margin}, grid
    )
    shown = np.linspace(0, len(x) - 1, min(len(x), _MAX_POINTS)).round().astype(int)
    points = pd.DataFrame(np.nan, x[shown], curve.columns)
    caption = "The term's part of the linear predictor, centred, with a pointwise 95% interval."
    if arguments.by is not None and term.level is None:
        caption = f"The coefficient of {arguments.by.text}, with a pointwise 95% interval."
    elif residuals is not None:
        points["residual"] = smooths.evaluate_curve(term, x[shown])[0] + residuals[rows[shown]]
        caption += " The points are partial residuals."
    table = pd.concat([curve, points]).rename_axis(
        index=arguments.variable.text, columns=term.label
    )
    return Chart("smooth", f"{term.label}, edf {smooths.edfs[term]:.2f}", table, caption)


def describe_smoothing(smooths: FittedSmooths | None) -> list[MethodSentence]:
    """Describe the bases, the choice of smoothness and the parameter count."""
    if smooths is None:
        return []
    bases = (smooths.encoder.get_smooth_basis(term.source) for term in smooths.design.terms)
    basis_types = dict.fromkeys(basis.arguments.basis_type for basis in bases)
    labels = [
        f"{BASIS_LABELS[name]}s{' (Wood 2003)' if name == 'tp' else ''}" for name in basis_types
    ]
    return [
        MethodSentence(
            f"Additive models were fitted by penalised likelihood, with {format_list(labels)}.",
            ("wood2003",) if "tp" in basis_types else (),
        ),
        SMOOTHING_METHOD,
    ]
