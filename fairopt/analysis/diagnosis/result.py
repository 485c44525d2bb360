"""The result of `diagnose`, with its text and notebook representations."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import AnySeries
from fairopt._util.formatting import format_label, format_number, wrap_notebook_html, wrap_paragraph
from fairopt._util.messages import Note
from fairopt.reporting.plots.diagnosis import draw_learning_curves, draw_loss_decomposition
from fairopt.reporting.text import format_frame, join_blocks

_MAX_CLUSTERS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The decomposition of a learner's loss by group, as returned by `diagnose`.

    A quantity that the data do not identify is NaN.

    Attributes
    ----------
    loss : str
        The name of the loss.
    parts : DataFrame
        Per group: `people`, `loss`, `bias`, `variance`, `noise` and `bias_and_noise`, where
        loss = bias + variance + noise.
    domingos : DataFrame or None
        The parts under Domingos's weighting, if `truth` was given.
    between : tuple
        The group with the largest loss and the group with the smallest.
    gap : Series
        The parts of the first group in `between` minus those of the second.
    margin : float
        The half-width of a 95% interval for the gap in loss.
    noise_bounds : DataFrame
        Per group: `low` and `high` bounds on noise, and each method's bounds.
    curves, fits : DataFrame
        The loss by group and training size, and each group's fit of a * rows^-b + c.
    forecast : DataFrame
        The extrapolated gap by training size, with a 95% range.
    clusters : DataFrame
        The widest gap in each cluster, by descending gap minus margin.
    remedy : str or None
        The recommendation; None if the gap is not significant or its cause is not identified.
    reading : list of str
        The findings as sentences.
    notes : list of str
        The assumptions. Each has a `code` attribute.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> data = pd.DataFrame({"x": [0, 1] * 50, "y": [0] * 80 + [1] * 20})
    >>> data["group"] = ["a"] * 50 + ["b"] * 50
    >>> diagnosis = fo.diagnose(
    ...     DummyClassifier(), data, features="x", label="y", by="group", clusters="x", rows=50
    ... )
    >>> diagnosis.between
    ('b', 'a')
    """

    loss: str
    parts: pd.DataFrame
    domingos: pd.DataFrame | None
    between: tuple[Hashable, Hashable]
    gap: AnySeries
    margin: float
    noise_bounds: pd.DataFrame
    curves: pd.DataFrame
    fits: pd.DataFrame
    forecast: pd.DataFrame
    clusters: pd.DataFrame
    remedy: str | None
    reading: list[str]
    notes: list[Note]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the bias, variance and noise in each group's loss.

        Parameters
        ----------
        ax : Axes, optional
            The matplotlib axes to draw on. By default, a figure is created.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        return draw_loss_decomposition(self.parts, self.loss, ax)

    def plot_curves(self, ax: Axes | None = None) -> Axes:
        """Draw each group's measured losses and fitted learning curve.

        Parameters
        ----------
        ax : Axes, optional
            The matplotlib axes to draw on. By default, a figure is created.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        return draw_learning_curves(self.curves, self.fits, self.parts["people"], self.loss, ax)

    def _build_tables(self) -> dict[str, pd.DataFrame]:
        is_identified = self.parts["noise"].notna().all()
        parts = self.parts.drop(columns=["bias_and_noise"] if is_identified else ["bias", "noise"])
        bounds = self.noise_bounds
        ranges = {
            "noise": _format_ranges(bounds["low"], bounds["high"]),
            "neighbours": _format_ranges(bounds["neighbours_low"], bounds["neighbours_high"]),
            "Mahalanobis": _format_ranges(
                0 * bounds["mahalanobis_high"], bounds["mahalanobis_high"]
            ),
            "Bhattacharyya": _format_ranges(
                bounds["bhattacharyya_low"], bounds["bhattacharyya_high"]
            ),
        }
        clusters = self.clusters.head(_MAX_CLUSTERS).round({"people": 0})
        tables = {
            "Loss by group": parts.rename(columns={"bias_and_noise": "bias and noise"}),
            "Bounds on noise": pd.DataFrame(ranges, bounds.index),
            "Learning curves, a * rows^-b + c": self.fits,
            "Clusters": clusters.set_index("description")[["people", "worst", "gap", "margin"]],
        }
        return {title: _format_cells(table) for title, table in tables.items() if len(table)}

    def __repr__(self) -> str:
        tables = [[title, *format_frame(table)] for title, table in self._build_tables().items()]
        findings, notes = (list(map(wrap_paragraph, each)) for each in (self.reading, self.notes))
        return join_blocks([findings, *tables, notes])

    def _repr_html_(self) -> str:
        first, *rest = map(escape, self.reading)
        parts = [f"<p><strong>{first}</strong></p>", *(f"<p>{line}</p>" for line in rest)]
        for title, table in self._build_tables().items():
            parts += [f"<p><strong>{title}</strong></p>", table.to_html(border=0)]
        parts += [f"<p><small>{escape(note)}</small></p>" for note in self.notes]
        return wrap_notebook_html(parts)


def _format_ranges(lows: AnySeries, highs: AnySeries) -> list[str]:
    pairs = zip(lows, highs, strict=True)
    return [
        "-" if pd.isna(high) else f"{_format_cell(low)} to {_format_cell(high)}"
        for low, high in pairs
    ]


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(_format_cell).set_axis([format_label(key) for key in table.index])


def _format_cell(value: Any) -> str:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return f"{value + 0:,.0f}"
    return format_number(value, 3) if isinstance(value, float) else format_label(value)
