"""Figures with a value per observational unit. `Chart` documents the layout of each table."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from whichmodel.base.arrays import IntArray
from whichmodel.report.document import RowRole
from whichmodel.report.figures import style
from whichmodel.report.figures.style import BLUE, DARK_GREY, GREY, ORANGE, VERMILION

_LABEL_AND_COLOUR_BY_ROLE = {
    RowRole.TRAIN: ("training", "#C9DDEB"),
    RowRole.TEST: ("test", BLUE),
    RowRole.PURGED: ("purged", DARK_GREY),
    RowRole.EMBARGOED: ("embargoed", ORANGE),
    RowRole.UNUSED: ("unused", "white"),
}
_MAX_POINTWISE_ANNOTATIONS = 3
_MAX_PARETO_K_ANNOTATIONS = 6
_MAX_SPLIT_TICKS = 15


def draw_pointwise(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each unit's score difference, and label the largest in absolute value."""
    x, y = table.index.to_numpy(), table["difference"].to_numpy()
    ax.axhline(0, color=DARK_GREY, linewidth=0.8)
    style.draw_points(ax, x[y >= 0], y[y >= 0], BLUE)
    style.draw_points(ax, x[y < 0], y[y < 0], VERMILION)
    extreme_indices = np.argsort(-abs(y))[:_MAX_POINTWISE_ANNOTATIONS]
    labels = table["label"].iloc[extreme_indices].tolist()
    style.annotate_points(ax, x[extreme_indices], y[extreme_indices], labels)
    style.configure_axes(ax, table.index.name, table.columns.name)


def draw_cumulative(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each column of cumulative score differences as a line over time."""
    ax.axhline(0, color=DARK_GREY, linewidth=0.8)
    line_styles = style.cycle_line_styles()
    handles = [ax.plot(table.index, values, **next(line_styles))[0] for _, values in table.items()]
    style.set_date_ticks(ax, table.index)
    style.configure_axes(ax, table.index.name, table.columns.name)
    style.add_legend(ax, handles, table.columns)


def draw_curves(ax: Axes, table: pd.DataFrame) -> None:
    """Draw the observed outcome as points and the fitted curves as lines, the first on top."""
    observed = table.iloc[:, 0].dropna()
    style.draw_points(ax, observed.index, observed, "#A3AAB2")
    line_styles, handles = style.cycle_line_styles(), []
    for column_index in range(1, table.shape[1]):
        curve = table.iloc[:, column_index].dropna()
        handles += ax.plot(curve.index, curve, zorder=10 - column_index, **next(line_styles))
    # Clip a diverging curve, such as a high-degree polynomial, so that the data stay legible.
    margin = np.ptp(observed) * 0.25
    y_min, y_max = ax.get_ylim()
    ax.set_ylim(max(y_min, observed.min() - margin), min(y_max, observed.max() + margin))
    style.configure_axes(ax, table.index.name, table.columns[0], grid_axis=None)
    style.add_legend(ax, handles, table.columns[1:])


def draw_residuals(ax: Axes, table: pd.DataFrame) -> None:
    """Draw sorted residuals against normal quantiles, over the band that the model expects."""
    x = table.index.to_numpy()
    band = ax.fill_between(x, table["low"], table["high"], color="#C9DDEB", linewidth=0)
    ax.plot(x, x, color=DARK_GREY, linewidth=0.8)
    style.draw_points(ax, x, table["residual"].to_numpy(), BLUE)
    style.configure_axes(ax, table.index.name, table.columns.name, grid_axis=None)
    style.add_legend(ax, [band], ["pointwise 95% band under the model"])


def draw_smooth(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a curve in its band, over the partial residuals or else a rug of the observed values."""
    is_observation = table["estimate"].isna()
    curve, observations = table[~is_observation], table[is_observation]
    ax.axhline(0, color=GREY, linewidth=0.7)
    if "residual" in table:
        style.draw_points(ax, observations.index, observations["residual"], "#A3AAB2")
    else:
        rug = np.full(len(observations), 0.015)
        ax.plot(observations.index, rug, "|", color=GREY, transform=ax.get_xaxis_transform())
    ax.fill_between(curve.index, curve["low"], curve["high"], color=BLUE, alpha=0.2, lw=0, zorder=3)
    ax.plot(curve.index, curve["estimate"], color=BLUE, zorder=4)
    style.configure_axes(ax, table.index.name, table.columns.name, grid_axis=None)


def draw_forecast(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a series, and after it the forecasts within their prediction intervals."""
    future = table.dropna(subset="prediction")
    marker = "o" if len(future) == 1 else ""
    handles = [
        ax.plot(table.index, table["observed"], color=DARK_GREY, linewidth=1)[0],
        ax.plot(future.index, future["prediction"], marker=marker, color=BLUE, linewidth=1.5)[0],
        ax.fill_between(future.index, future["low"], future["high"], color=BLUE, alpha=0.2),
    ]
    style.set_date_ticks(ax, table.index)
    style.configure_axes(ax, table.index.name, table.columns.name)
    style.add_legend(ax, handles, ["observed", "forecast", "prediction interval"])


def draw_volatility(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a standard deviation over time."""
    ax.plot(table.index, table.iloc[:, 0], color=BLUE, linewidth=1)
    ax.set_ylim(bottom=0)
    style.set_date_ticks(ax, table.index)
    style.configure_axes(ax, table.index.name, table.columns.name)


def draw_states(ax: Axes, table: pd.DataFrame) -> None:
    """Stack the probabilities of the hidden states at each time."""
    line_styles = style.cycle_line_styles()
    colours = [next(line_styles)["color"] for _ in table]
    handles = ax.stackplot(table.index, table.to_numpy().T, colors=colours, linewidth=0, alpha=0.8)
    ax.set(xlim=(table.index[0], table.index[-1]), ylim=(0, 1))
    style.set_date_ticks(ax, table.index)
    style.configure_axes(ax, table.index.name, table.columns.name, grid_axis=None)
    style.add_legend(ax, handles, table.columns)


def draw_folds(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each split as a horizontal band, coloured by the `RowRole` of each data row."""
    roles, (n_splits, n_rows) = table.to_numpy(), table.shape
    colourmap = ListedColormap([colour for _, colour in _LABEL_AND_COLOUR_BY_ROLE.values()])
    ax.imshow(
        roles, colourmap, vmin=0, vmax=len(RowRole) - 1, aspect="auto", interpolation="nearest"
    )
    ax.hlines(np.arange(n_splits + 1) - 0.5, -0.5, n_rows - 0.5, "white", lw=min(30 / n_splits, 4))
    step = ceil(n_splits / _MAX_SPLIT_TICKS)
    ax.set_yticks(range(0, n_splits, step), list(map(str, table.index[::step])))
    ax.set_xticks(*_choose_row_ticks(table.columns))
    style.configure_axes(ax, table.columns.name, table.index.name, grid_axis=None)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    handles = {
        label: Patch(facecolor=colour, edgecolor=GREY, linewidth=0.5)
        for role, (label, colour) in _LABEL_AND_COLOUR_BY_ROLE.items()
        if (roles == role).any()
    }
    style.add_legend(ax, handles.values(), handles)


def _choose_row_ticks(keys: pd.Index) -> tuple[IntArray, list[str]]:
    """Return tick positions and labels for the sorted `keys`.

    Dates get four evenly spaced ticks. Numbers get a tick at the first key at or above each of a
    few round values.
    """
    if isinstance(keys, pd.DatetimeIndex):
        positions = np.unique(np.linspace(0, len(keys) - 1, 4).round().astype(int))
        return positions, keys[positions].floor("s").astype(str).str.replace(" ", "\n").tolist()
    round_values = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(keys[0], keys[-1])
    tick_values = [value for value in round_values if keys[0] <= value <= keys[-1]]
    return keys.searchsorted(tick_values), [f"{value:.10g}" for value in tick_values]


def draw_pareto_k(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each unit's Pareto k, and label the largest above the threshold.

    An infinite k is drawn as a triangle above the largest finite value.
    """
    k, threshold = table["k"].to_numpy(), table["threshold"].iloc[0]
    has_numeric_index = table.index.dtype.kind in "iuf"
    x = table.index.to_numpy() if has_numeric_index else np.arange(len(k))
    y = np.minimum(k, max(k[np.isfinite(k)].max(initial=0), threshold) * 1.15)
    high_k_indices = np.flatnonzero(k > threshold)
    style.draw_points(ax, x[k <= threshold], k[k <= threshold], BLUE)
    threshold_line = ax.axhline(threshold, color=VERMILION, linestyle="--", linewidth=1)
    handles = {f"threshold, {threshold:.2f}": threshold_line}
    for label, marker, indices in (
        ("above it", "D", high_k_indices[np.isfinite(k[high_k_indices])]),
        ("infinite", "^", high_k_indices[np.isinf(k[high_k_indices])]),
    ):
        if len(indices):
            (handles[label],) = ax.plot(x[indices], y[indices], marker, color=VERMILION, ms=4.5)
    extreme_indices = high_k_indices[np.argsort(-k[high_k_indices])][:_MAX_PARETO_K_ANNOTATIONS]
    labels = table.index[extreme_indices].tolist()
    style.annotate_points(ax, x[extreme_indices], y[extreme_indices], labels)
    style.set_integer_ticks(ax)
    style.configure_axes(ax, table.index.name or "Unit", "Pareto k")
    style.add_legend(ax, handles.values(), handles)
