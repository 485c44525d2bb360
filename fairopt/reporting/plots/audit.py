"""The plot of an audit. Every table has a row per group."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import format_label, format_number
from fairopt.reporting.plots import style
from fairopt.reporting.plots.group_rates import ROC_AXES

_MAX_PLOTTED_DECISIONS = 6
_DECISION_MEASURES = ["selection_rate", *reversed(ROC_AXES)]
_SCORE_MEASURES = ["mean_output", "positive_class_score", "negative_class_score"]


def draw_rates(
    rates: pd.DataFrame,
    low: pd.DataFrame,
    high: pd.DataFrame,
    confidence: float,
    ax: Axes | None = None,
) -> Axes:
    """Draw each group's rates, or its mean scores, with confidence intervals [low, high]."""
    indices, title_suffix = style.select_largest_groups(rates["people"], style.MAX_ROWS)
    rates, low, high = (table.iloc[indices] for table in (rates, low, high))
    has_decisions = _DECISION_MEASURES[0] in rates
    measures = [
        name for name in (_DECISION_MEASURES if has_decisions else _SCORE_MEASURES) if name in rates
    ]
    if not measures:  # the rates of several decisions, of which none is selected
        has_decisions, measures = True, list(low.columns[:_MAX_PLOTTED_DECISIONS])
    labels = (f"{format_label(group)} ({size:,.0f})" for group, size in rates["people"].items())
    ax, handles = style.prepare_row_axes(ax, labels, len(measures)), []
    style.draw_stripes(ax, len(rates))
    for index, name in enumerate(measures):
        rows, series_style = (
            np.arange(len(rates)) + style.compute_marker_offset(index, len(measures)),
            style.get_series_style(index),
        )
        ax.hlines(rows, low[name].to_numpy(), high[name].to_numpy(), color=series_style["color"])
        handles += ax.plot(rates[name].to_numpy(), rows, linestyle="", markersize=5, **series_style)
    if has_decisions:
        ax.set_xlim(-0.02, 1.02)
    style.draw_legend(ax, handles, (name.replace("_", " ") for name in measures))
    noun = "rate" if has_decisions else "mean score"
    style.set_labels(
        ax,
        f"Each group's {noun}s{title_suffix}",
        f"{noun}, with its {format_number(100 * confidence)}% interval",
        "group (people)",
    )
    return ax
