"""Shared axes setup, colours, labels and SVG rendering."""

import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from io import BytesIO
from typing import Any

lazy from matplotlib import pyplot, style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from fairopt._util.formatting import format_label
from fairopt.errors import SpecError

# The Okabe-Ito palette, which is safe for colour-blind readers. Markers encode the series too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
GREY, GRID_COLOUR = "#666666", "#E5E5E5"
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties for user-supplied strings, in which `$` would otherwise start mathtext."""
MAX_ROWS = 30
_MARKERS = "osD^vPX"
_FIGURE_WIDTH = 8.0  # inches
_LABEL_WIDTH = 30  # characters per line
_OWN_AXES_LABEL = "fairopt"  # marks the axes whose figure may be resized

# A `type` alias is evaluated lazily, so dataclass fields can use it without importing matplotlib.
type DrawFunction = Callable[[Axes], object]


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise SpecError('plots and reports need matplotlib. In a clone, run: pip install ".[plot]"')


def prepare_axes(ax: Axes | None, height: float) -> Axes:
    """Style `ax`, or new axes if it is None. `height`, in inches, applies to new figures only."""
    if ax is None:
        require_matplotlib()
        ax = pyplot.figure(layout="constrained").add_subplot(label=_OWN_AXES_LABEL)
    if ax.get_label() == _OWN_AXES_LABEL:
        ax.figure.figure.set_size_inches(_FIGURE_WIDTH, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def prepare_row_axes(ax: Axes | None, labels: Iterable[object], marker_count: int = 1) -> Axes:
    """Return axes with labelled rows at y = 0, 1, ... from the top, each for `marker_count`."""
    tick_labels = truncate_labels(labels)
    label_height = 0.42 if any("\n" in label for label in tick_labels) else 0.32
    row_height = max(label_height, 0.13 * marker_count + 0.12)
    ax = prepare_axes(ax, 1.6 + row_height * len(tick_labels))
    ax.set_yticks(range(len(tick_labels)), tick_labels, **LITERAL_TEXT)
    ax.set_ylim(len(tick_labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return ax


def render_svg(draw: DrawFunction) -> bytes:
    """Render `draw` to a reproducible SVG, independent of the back end and of rcParams."""
    require_matplotlib()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "fairopt"}
    with style.context(["default", settings]), warnings.catch_warnings():
        # Text stays text in the SVG, so the browser supplies any missing glyph.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        figure, buffer = Figure(layout="constrained"), BytesIO()
        draw(figure.add_subplot(label=_OWN_AXES_LABEL))
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def get_series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def truncate_labels(labels: Iterable[object], line_count: int = 2) -> list[str]:
    """Elide the middle of labels longer than `line_count` lines, and number any duplicates."""
    limit = _LABEL_WIDTH * line_count - 2
    truncated = [
        text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
        for text in map(format_label, labels)
    ]
    counts = Counter(truncated)
    return [
        textwrap.fill(text if counts[text] == 1 else f"{text} [{number}]", _LABEL_WIDTH + 6)
        for number, text in enumerate(truncated, 1)
    ]


def compute_marker_offset(index: int, marker_count: int) -> float:
    """Return the vertical offset of marker `index` from the centre of its row."""
    return (index - (marker_count - 1) / 2) * 0.7 / marker_count


def draw_stripes(ax: Axes, row_count: int) -> None:
    for row in range(0, row_count, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    ax.grid(axis="x", color="#DDDDDD")


def set_labels(ax: Axes, title: str, x_label: str = "", y_label: str = "") -> None:
    ax.set_title(textwrap.fill(format_label(title), 60), loc="left", fontsize=11, **LITERAL_TEXT)
    ax.set_xlabel(textwrap.fill(format_label(x_label), 64), **LITERAL_TEXT)
    ax.set_ylabel(textwrap.fill(format_label(y_label), 44), **LITERAL_TEXT)


def draw_legend(ax: Axes, handles: Sequence[Any], labels: Iterable[object]) -> None:
    """Draw a legend to the right of `ax`."""
    # Labels are set afterwards, because `legend` omits those that start with an underscore.
    legend = ax.legend(
        handles, ["-"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), truncate_labels(labels), strict=True):
        text.set(text=label, fontsize=9, **LITERAL_TEXT)


def select_largest_groups(sizes: Any, max_count: int) -> tuple[list[int], str]:
    """Return the sorted indices of the `max_count` largest `sizes`, and a suffix for the title."""
    indices = sorted((-sizes.to_numpy()).argsort(kind="stable")[:max_count].tolist())
    is_truncated = len(sizes) > max_count
    return indices, f" (the {max_count} largest of {len(sizes):,} groups)" if is_truncated else ""
