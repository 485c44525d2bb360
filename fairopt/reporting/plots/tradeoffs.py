"""Plots of comparisons and frontiers, and a DataFrame subclass with its own plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt.reporting.plots import style


def draw_comparison(tables: Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """Draw each definition's optimum for each rule class. Held-out values are unfilled markers."""
    first = next(iter(tables.values()))
    ax = style.prepare_row_axes(ax, first.index, len(tables))
    style.draw_stripes(ax, len(first))
    handles = {}
    for index, (rule_class, table) in enumerate(tables.items()):
        rows, series_style = (
            np.arange(len(table)) + style.compute_marker_offset(index, len(tables)),
            style.get_series_style(index),
        )
        optima, prefix = (
            table["objective"].to_numpy(dtype=float),
            f"{rule_class}, " if rule_class else "",
        )
        ax.axvline(optima[0], color=series_style["color"], linestyle=":", linewidth=1)
        (handles[f"{prefix}these rows"],) = ax.plot(
            optima, rows, linestyle="", zorder=3, **series_style
        )
        if "held_out" in table:
            held_out = table["held_out"].to_numpy(dtype=float)
            ax.hlines(rows, optima, held_out, color=series_style["color"], linewidth=1)
            (handles[f"{prefix}held out"],) = ax.plot(
                held_out, rows, linestyle="", markerfacecolor="white", markersize=8, **series_style
            )
        text_style = {"va": "center", "size": 8, "color": series_style["color"]}
        for row, value, status in zip(rows, optima, table["status"], strict=True):
            if np.isnan(value):
                ax.text(0.01, row, status, transform=ax.get_yaxis_transform(), **text_style)
            elif status != "optimal":
                ax.annotate(
                    "not proved best",
                    (value, row),
                    (8, 0),
                    textcoords="offset points",
                    **text_style,
                )
    if len(handles) > 1:
        style.draw_legend(ax, list(handles.values()), handles)
    objective = first.attrs.get("objective", "objective")
    ax.margins(x=0.1)
    ax.locator_params(axis="x", nbins=6)
    style.set_labels(ax, "The best result under each definition", f"{objective} (dotted: baseline)")
    return ax


def draw_frontier(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a line per definition: solid with breakpoints if exact, and dashed if sampled."""
    ax = style.prepare_axes(ax, max(4.5, 0.35 * table["definition"].nunique()))
    lines, labels = [], []
    for index, (name, points) in enumerate(table.groupby("definition", sort=False)):
        is_exact = points["exact"].all()
        lines += ax.plot(
            points["slack"].to_numpy(),
            points["objective"].to_numpy(),
            linestyle="-" if is_exact else "--",
            markersize=4.5 if len(points) < 40 else 2.5,
            markevery=None if is_exact else [0, -1],
            **style.get_series_style(index),
        )
        labels.append(name if is_exact else f"{name} (sampled)")
    ax.grid(color=style.GRID_COLOUR)
    style.draw_legend(ax, lines, labels)
    style.set_labels(
        ax,
        "The best result as each requirement is loosened",
        "slack: the gap, ratio or limit that is allowed",
        table.attrs.get("objective", "objective"),
    )
    return ax


class _PlotAccessor(pd.plotting.PlotAccessor):
    """Calls the table's `draw_figure` if the only argument is `ax`, and pandas otherwise."""

    _parent: PlottableTable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        has_only_axes = all(arg is None or hasattr(arg, "get_figure") for arg in args)
        if not has_only_axes or kwargs.keys() - {"ax"}:
            return super().__call__(*args, **kwargs)
        return self._parent.draw_figure(*args, **kwargs)


class PlottableTable(pd.DataFrame):
    """A DataFrame with its own default plot. Slices and other derived tables are DataFrames."""

    def draw_figure(self, ax: Axes | None = None) -> Axes:
        raise NotImplementedError

    @property
    def plot(self) -> _PlotAccessor:
        return _PlotAccessor(self)


class FrontierTable(PlottableTable):
    """A DataFrame whose `plot()` draws each definition's frontier."""

    def draw_figure(self, ax: Axes | None = None) -> Axes:
        return draw_frontier(self, ax)
