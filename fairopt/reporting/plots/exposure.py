"""The plot of each group's exposure in a ranking."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt.reporting.plots import style


def draw_exposure(
    exposures: pd.DataFrame, group_sizes: pd.Series[float], ax: Axes | None = None
) -> Axes:
    """Draw a bar per group (row) and ranking (column). The last ranking is emphasized."""
    indices, title_suffix = style.select_largest_groups(group_sizes, style.MAX_ROWS)
    table, count = exposures.iloc[indices], exposures.shape[1]
    ax, bars = style.prepare_row_axes(ax, table.index, marker_count=2 * count), []
    for index, (_, column) in enumerate(table.items()):
        rows = np.arange(len(table)) + style.compute_marker_offset(index, count)
        colour = style.COLOURS[0] if index == count - 1 else style.GREY
        bars.append(ax.barh(rows, column.to_numpy(), 0.7 / count, color=colour))
        ax.bar_label(bars[-1], fmt="%.3g", padding=2, fontsize=8)
    ax.margins(x=0.1)
    style.draw_legend(ax, bars, table.columns)
    style.set_labels(ax, f"Each group's exposure{title_suffix}", "mean position weight per item")
    return ax
