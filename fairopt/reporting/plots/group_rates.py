"""Plots of a rule's rates and action distribution. Every table has a row per group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_label
from fairopt.reporting.plots import style

ROC_AXES = ["false_positive_rate", "true_positive_rate"]


def draw_roc(rates: pd.DataFrame, regions: Sequence[Floats], ax: Axes | None = None) -> Axes:
    """Draw each group's operating point, and its attainable polygon unless `regions` is empty."""
    ax, points = style.prepare_axes(ax, 5.4), rates[ROC_AXES].to_numpy()
    indices, title_suffix = style.select_largest_groups(rates["people"], len(style.COLOURS))
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", linewidth=1)
    handles, labels = [], []
    for index, group in enumerate(indices):
        series_style, is_defined = style.get_series_style(index), np.isfinite(points[group]).all()
        if regions and is_defined:
            fill_colour = series_style["color"], 0.15 / len(indices)
            ax.fill(*regions[group].T, facecolor=fill_colour, edgecolor=series_style["color"])
        # Unfilled markers of increasing size keep coincident points visible.
        handles += ax.plot(
            *points[group], ls="", ms=6 + 2.2 * index, mfc="none", mew=1.6, zorder=3, **series_style
        )
        label = format_label(rates.index[group])
        labels.append(label if is_defined else f"{label} (one outcome only)")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), aspect="equal", anchor="W")
    style.draw_legend(ax, handles, labels)
    for handle in ax.get_legend().get_lines():  # type: ignore[union-attr]
        handle.set_markersize(7)
    title = "Each group's ROC region and chosen point" if regions else "Each group's error rates"
    style.set_labels(ax, title + title_suffix, "false positive rate", "true positive rate")
    return ax


def draw_outputs(
    shares: pd.DataFrame, group_sizes: pd.Series[float], ax: Axes | None = None
) -> Axes:
    """Draw each group's output CDF. `shares` has a column per output, in ascending order."""
    ax, lines = style.prepare_axes(ax, 4.5), []
    indices, title_suffix = style.select_largest_groups(group_sizes, len(style.COLOURS))
    outputs = shares.columns.to_numpy(dtype=float)
    for index, group in enumerate(indices):
        lines += ax.step(
            np.r_[outputs[0], outputs],
            np.r_[0, shares.iloc[group].cumsum()],
            where="post",
            markevery=(index % len(outputs), max(len(indices), len(outputs) // 6)),
            markersize=5,
            **style.get_series_style(index),
        )
    ax.grid(color=style.GRID_COLOUR)
    style.draw_legend(ax, lines, shares.index[indices])
    style.set_labels(
        ax,
        f"Each group's predictions{title_suffix}",
        "prediction",
        "share with this prediction or less",
    )
    return ax


def draw_actions(
    shares: pd.DataFrame, group_sizes: pd.Series[float], ax: Axes | None = None
) -> Axes:
    """Draw each group's action shares. The rarest actions are merged if they outnumber colours."""
    indices, title_suffix = style.select_largest_groups(group_sizes, style.MAX_ROWS)
    if shares.shape[1] > len(style.COLOURS):
        frequent, _ = style.select_largest_groups(group_sizes @ shares, len(style.COLOURS) - 1)
        remainder = 1 - shares.iloc[:, frequent].sum(axis=1)
        others = remainder.rename(f"{shares.shape[1] - len(frequent)} others")
        shares = pd.concat([shares.iloc[:, frequent], others], axis=1)
    ax = draw_stacked_bars(shares.iloc[indices], ax)
    ax.set_xlim(0, 1)
    style.set_labels(ax, f"What each group gets{title_suffix}", "share of the group")
    return ax


def draw_stacked_bars(components: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw a bar per row with a segment per column. Negative values extend left of zero."""
    ax = style.prepare_row_axes(
        ax, components.index, marker_count=-(-2 * components.shape[1] // len(components))
    )
    values, bars = np.nan_to_num(components.to_numpy(dtype=float)), []
    min_labelled_width = 0.09 * np.abs(values).sum(axis=1).max()
    for index, widths in enumerate(values.T):
        preceding = values[:, :index]
        left = (preceding * ((preceding < 0) == (widths < 0)[:, None])).sum(axis=1)
        colour = style.COLOURS[index]
        bars.append(ax.barh(range(len(widths)), widths, 0.7, left, color=colour, ec="white"))
        labels = [f"{width:.2g}" if abs(width) > min_labelled_width else "" for width in widths]
        text_colour = "white" if index in (0, 1, 2, 6) else "black"
        ax.bar_label(bars[-1], labels, label_type="center", color=text_colour, fontsize=8)
    style.draw_legend(ax, bars, components.columns)
    return ax
