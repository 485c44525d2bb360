"""Plots of the expected outcome of a lottery."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_number
from fairopt.reporting.plots import style

_MAX_ANNOTATED_COLUMNS = 14


def draw_shares(shares: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a heat map with a row per agent and a column per item."""
    values, (agent_count, item_count) = shares.to_numpy(dtype=float), shares.shape
    item_labels = (
        style.truncate_labels(shares.columns, line_count=1) if item_count <= style.MAX_ROWS else []
    )
    max_label_length = max(map(len, item_labels), default=0)
    is_rotated = max_label_length * item_count > 60
    has_agent_labels = agent_count <= style.MAX_ROWS
    ax = style.prepare_axes(
        ax, 1.4 + 0.42 * min(agent_count, 20) + 0.06 * max_label_length * is_rotated
    )
    max_value = max(1, values.max())
    has_units = max_value > 1 + 1e-9
    image = ax.imshow(
        values, "Blues", vmin=0, vmax=max_value, aspect="auto", interpolation="nearest"
    )
    if has_agent_labels:
        ax.set_yticks(
            range(agent_count),
            style.truncate_labels(shares.index, 1 + (agent_count <= 20)),
            **style.LITERAL_TEXT,
        )
        ax.hlines(np.arange(1, agent_count) - 0.5, -0.5, item_count - 0.5, color="white")
    if item_labels:
        rotation: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(
            range(item_count), item_labels, **style.LITERAL_TEXT, **(rotation if is_rotated else {})
        )
        ax.vlines(np.arange(1, item_count) - 0.5, -0.5, agent_count - 0.5, color="white")
    if has_agent_labels and item_count <= _MAX_ANNOTATED_COLUMNS:
        for agent, item in np.argwhere(values > 0):
            share = values[agent, item]
            text_colour = "white" if share > 0.55 * max_value else "black"
            text = f"{share:.0%}" if share >= 0.005 else "<1%"
            text = format_number(share, 3) if has_units else text
            ax.text(
                int(item), int(agent), text, ha="center", va="center", color=text_colour, fontsize=9
            )
    else:
        ax.figure.colorbar(image, ax=ax, label="units" if has_units else "share or chance")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    style.set_labels(
        ax,
        "Each agent's expected units of each item"
        if has_units
        else "Each agent's share of each item, or chance of it",
        "" if item_labels else "items, in order",
        "" if has_agent_labels else "agents, in order",
    )
    return ax


def draw_selection_probabilities(probabilities: pd.Series[float], ax: Axes | None = None) -> Axes:
    """Draw the sorted selection probabilities as steps, with their mean."""
    ax = style.prepare_axes(ax, 4)
    levels, row_counts = np.unique(probabilities.to_numpy(), return_counts=True)
    steps = ax.stairs(levels, np.r_[0, row_counts.cumsum()], fill=True, color=style.COLOURS[5])
    mean_line = ax.axhline(probabilities.mean(), color="black", linestyle="--", linewidth=1)
    ax.set_xlim(0, len(probabilities))
    ax.locator_params(axis="x", integer=True)
    style.draw_legend(ax, [steps, mean_line], ["a person's chance", "if all were equal"])
    style.set_labels(
        ax, "Each person's chance of selection", "people, from least to most likely", "chance"
    )
    return ax


def draw_rank_counts(counts: pd.Series[float], ax: Axes | None = None) -> Axes:
    """Draw a bar with the expected number of assigned pairs of each rank."""
    ax = style.prepare_axes(ax, 4)
    bars = ax.bar(counts.index, counts.to_numpy(), color=style.COLOURS[0])
    if len(counts) <= _MAX_ANNOTATED_COLUMNS:
        ax.bar_label(bars, [format_number(count, 3) for count in counts])
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    style.set_labels(ax, "The choices that agents get", "rank (1 is best)", "assigned pairs")
    return ax


def draw_utilities(utilities: Floats, ax: Axes | None = None) -> Axes:
    """Draw the agents' sorted utilities as steps."""
    ax = style.prepare_axes(ax, 4)
    levels, agent_counts = np.unique(utilities, return_counts=True)
    ax.stairs(levels, np.r_[0, agent_counts.cumsum()], fill=True, color=style.COLOURS[5])
    ax.set_xlim(0, len(utilities))
    ax.locator_params(axis="x", integer=True)
    title = "Each agent's value of what they get"
    style.set_labels(ax, title, "agents, from lowest to highest value", "value")
    return ax
