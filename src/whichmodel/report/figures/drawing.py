"""Selection and sizing of a chart, and its rendering on axes or to an image file."""

import inspect
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from math import ceil

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whichmodel.base.errors import InputError, UnavailableError
from whichmodel.base.text_formatting import format_list
from whichmodel.base.validation import validate_choice
from whichmodel.base.warning_capture import isolate_warning_filters
from whichmodel.report.document import Chart, ChartKind, Document
from whichmodel.report.figures import scores, structure, style, units

_DRAW_FUNCTIONS: Mapping[ChartKind, Callable[[Axes, pd.DataFrame], None]] = {
    "differences": scores.draw_differences,
    "complexity": scores.draw_complexity,
    "rates": scores.draw_rates,
    "bars": scores.draw_bars,
    "pointwise": units.draw_pointwise,
    "cumulative": units.draw_cumulative,
    "curves": units.draw_curves,
    "smooth": units.draw_smooth,
    "forecast": units.draw_forecast,
    "volatility": units.draw_volatility,
    "states": units.draw_states,
    "folds": units.draw_folds,
    "pareto_k": units.draw_pareto_k,
    "residuals": units.draw_residuals,
    "scree": structure.draw_scree,
    "loadings": structure.draw_loadings,
    "profiles": structure.draw_profiles,
}
_WIDTH_INCHES, _DEFAULT_HEIGHT_INCHES = 5.2, 3.4
_POINTS_PER_INCH = 72
# Omitting the timestamp makes the files reproducible.
_METADATA_BY_FORMAT = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def plot_document(document: Document, kind: str | None, ax: Axes | None, **options: object) -> Axes:
    """Draw the chart that `select_chart` returns on `ax`, or on new pyplot axes if `ax` is None."""
    chart = select_chart(document, kind, **options)
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=compute_figure_size(chart), layout="constrained")
    return draw_chart(chart, ax)


def select_chart(document: Document, kind: str | None = None, **options: object) -> Chart:
    """Return the first chart of `kind` in `document.charts(**options)`. None matches any kind.

    Raises:
        InputError: `kind` is not a `ChartKind`, or `document.charts` does not take an option.
        UnavailableError: `document` has no matching chart.
    """
    if kind is not None:
        validate_choice(kind, _DRAW_FUNCTIONS, "figure")
    _validate_chart_options(document, options)
    available_kinds = []
    for chart in document.charts(**options):
        if kind in (None, chart.kind):
            return chart
        available_kinds.append(repr(chart.kind))
    if not available_kinds:
        raise UnavailableError("This result has no figures.")
    raise UnavailableError(
        f"This result has no {kind!r} figure.",
        hint=f"Choose from {format_list(dict.fromkeys(available_kinds), 20, conjunction='or')}.",
    )


def _validate_chart_options(document: Document, options: Mapping[str, object]) -> None:
    parameters = inspect.signature(document.charts).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    names = [item.name for item in parameters if item.kind is not item.POSITIONAL_ONLY]
    if unknown_names := [name for name in options if name not in names]:
        raise InputError(
            f"The figures of this result have no option {unknown_names[0]!r}.",
            hint=f"`plot` takes {format_list(['kind', 'ax', *names], 20)}.",
        )


def compute_figure_size(chart: Chart) -> tuple[float, float]:
    """Return (width, height) in inches. Charts with a row per model or variable grow in height."""
    n_rows = len(chart.table)
    if chart.kind == "differences":
        height = max(1.3 + 0.23 * n_rows, 2.2)
    elif chart.kind == "loadings":
        height = max(0.9 + 0.2 * min(n_rows, structure.MAX_LABELLED_ROWS), _DEFAULT_HEIGHT_INCHES)
    elif chart.kind == "rates" and len(chart.table.index.unique(0)) == 1:
        height = min(max(1.2 + 0.09 * n_rows, _DEFAULT_HEIGHT_INCHES), 12)
    else:
        height = _DEFAULT_HEIGHT_INCHES
    return _WIDTH_INCHES, height


def draw_chart(chart: Chart, ax: Axes, show_title: bool = True) -> Axes:
    """Draw `chart` on `ax`, with the title above any legend, and return `ax`."""
    _DRAW_FUNCTIONS[chart.kind](ax, chart.table)
    if show_title:
        padding = 7.0
        if (legend := ax.get_legend()) is not None:
            padding += ceil(legend.get_window_extent().height * _POINTS_PER_INCH / ax.figure.dpi)
        title = textwrap.fill(style.format_label(chart.title, max_width=96), width=48)
        ax.set_title(title, loc="left", pad=padding, fontsize="medium", fontweight="bold")
    return ax


def render_chart(chart: Chart, file_format: str, show_title: bool = True) -> bytes:
    """Render `chart` as the content of a "png", "svg" or "pdf" file.

    This bypasses pyplot, so that no window opens and no figure stays registered.
    """
    with (
        isolate_warning_filters(),  # Its lock also protects rcParams, which are process-wide too.
        mpl.rc_context(
            {
                "svg.fonttype": "none",
                "svg.hashsalt": "whichmodel",
                "pdf.fonttype": 42,  # TrueType, because journals reject the default Type 3 fonts.
                "text.usetex": False,
            }
        ),
    ):
        if file_format == "svg":  # The viewer renders SVG text, and has more fonts than matplotlib.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = Figure(compute_figure_size(chart), layout="constrained")
        draw_chart(chart, figure.subplots(), show_title)
        buffer = io.BytesIO()
        figure.savefig(
            buffer,
            format=file_format,
            dpi=200 if file_format == "svg" else 300,
            metadata=_METADATA_BY_FORMAT.get(file_format),
        )
    return buffer.getvalue()
