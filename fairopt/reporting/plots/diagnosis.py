"""The plots of a diagnosis. Every table except `curves` has a row per group."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt.reporting.plots import style
from fairopt.reporting.plots.group_rates import draw_stacked_bars

_EXTRAPOLATION_FACTOR = 10  # relative to the largest training size


def draw_loss_decomposition(parts: pd.DataFrame, loss: str, ax: Axes | None = None) -> Axes:
    """Draw each group's bias, variance and noise. Unidentified noise is merged with the bias."""
    indices, title_suffix = style.select_largest_groups(parts["people"], style.MAX_ROWS)
    is_noise_identified = parts["noise"].notna().all()
    names = ["bias", "variance", "noise"] if is_noise_identified else ["bias_and_noise", "variance"]
    components = parts.iloc[indices][names].rename(columns=lambda name: name.replace("_", " "))
    ax = draw_stacked_bars(components, ax)
    ax.use_sticky_edges = False
    totals = ax.plot(parts["loss"].to_numpy()[indices], range(len(indices)), "k|", ms=18, mew=2)
    style.draw_legend(
        ax, [*ax.containers[-len(names) :], *totals], [*components.columns, "their sum"]
    )
    style.set_labels(ax, f"Where each group's loss comes from{title_suffix}", f"{loss} loss")
    return ax


def draw_learning_curves(
    curves: pd.DataFrame,
    fits: pd.DataFrame,
    group_sizes: pd.Series[float],
    loss: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw each group's measured losses and fitted power law, dashed where it is extrapolated."""
    ax, handles = style.prepare_axes(ax, 4.5), []
    indices, title_suffix = style.select_largest_groups(group_sizes, len(style.COLOURS))
    min_size, max_size = curves["rows"].min(), curves["rows"].max()
    measured = dict(iter(curves.groupby("group", sort=False)))
    for index, (group, a, b, c) in enumerate(fits.iloc[indices][["a", "b", "c"]].itertuples()):
        series_style = style.get_series_style(index)
        handles += ax.plot(
            *measured[group][["rows", "loss"]].to_numpy().T, linestyle="", **series_style
        )
        for size_range, linestyle in (
            ((min_size, max_size), "-"),
            ((max_size, _EXTRAPOLATION_FACTOR * max_size), "--"),
        ):
            rows = np.geomspace(*size_range)
            ax.plot(rows, a * rows**-b + c, linestyle=linestyle, color=series_style["color"])
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.grid(color=style.GRID_COLOUR)
    style.draw_legend(ax, handles, fits.index[indices])
    style.set_labels(
        ax,
        f"Each group's loss as training data grow{title_suffix}",
        "training rows (dashed: extrapolated)",
        f"{loss} loss",
    )
    return ax
