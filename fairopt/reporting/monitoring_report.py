"""The result of `Rule.check_requirements`, as a table, text, JSON and an HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import escape_control_characters, format_list
from fairopt.engine.generalization.violation_tests import BROKEN, NOT_MEASURED, WITHIN_ERROR
from fairopt.reporting import html, text
from fairopt.reporting.plots import style
from fairopt.reporting.solution_summary import format_rounded

_LEGEND = (
    "The interval is a 95% interval for the value in the population that these rows come from. A "
    "requirement is broken only if sampling error cannot explain its violation, including that of "
    "the rows that the rule was solved on."
)
_SHIFT_LEGEND = (
    "The population stability index is near 0 for an unchanged column; over 0.1 is usually read as "
    "a moderate shift, and over 0.25 as a large one. The p-value tests for any change."
)


@dataclass(frozen=True)
class MonitoringContext:
    """`meanings` has each requirement's label and description, in words."""

    people_count: float
    meanings: Mapping[str, tuple[str, str]]
    shifts: pd.DataFrame
    notes: Sequence[str]
    row_noun: str


class RequirementChecks(pd.DataFrame):
    """A DataFrame with a row per requirement, as `Rule.check_requirements` describes."""

    _metadata = ["context"]  # noqa: RUF012
    context: MonitoringContext

    @property
    def shifts(self) -> pd.DataFrame:
        """A row per input column, with its shift since the solve."""
        return self.context.shifts

    @property
    def notes(self) -> Sequence[str]:
        return self.context.notes

    @property
    def _labels(self) -> dict[str, str]:
        return {name: label for name, (label, _) in self.context.meanings.items()}

    def describe_finding(self, labels: Mapping[str, str] = frozendict()) -> str:
        phrases = {
            BROKEN: "Broken",
            NOT_MEASURED: "Not measured",
            WITHIN_ERROR: "Past the limit, but within sampling error",
        }
        sentences = [
            f"{phrase}: {format_list(labels.get(name, name) for name in names)}."
            for verdict, phrase in phrases.items()
            if len(names := self.index[self["verdict"] == verdict])
        ]
        people = f"On {self.context.people_count:,.0f} {self.context.row_noun}"
        if not sentences:
            return (
                f"{people}, every requirement holds."
                if len(self)
                else "The rule has no requirements."
            )
        broken_count = int((self["verdict"] == BROKEN).sum())
        return " ".join(
            [f"{people}, {broken_count} of {len(self)} requirements are broken.", *sentences]
        )

    def format_cells(self) -> pd.DataFrame:
        def format_value(value: float) -> str:
            return "-" if np.isnan(value) else format_rounded(value, 4)

        cells = pd.DataFrame({"value": self["value"].map(format_value)})
        cells["interval"] = [
            "-" if np.isnan(low) else f"{format_value(low)} to {format_value(high)}"
            for low, high in zip(self["low"], self["high"], strict=True)
        ]
        cells["limit"] = [
            f"{s} {format_value(v)}" for s, v in zip(self["sense"], self["limit"], strict=True)
        ]
        cells["when solved"] = self["when_solved"].map(format_value)
        if "current" in self:
            cells["current decisions"] = self["current"].map(format_value)
        return cells.assign(verdict=self["verdict"])

    def format_shift_cells(self) -> pd.DataFrame:
        cells = self.shifts[["before", "now"]].rename(columns={"before": "when solved"})
        cells["stability index"] = self.shifts["stability_index"].map(html.format_decimal)
        cells["p-value"] = self.shifts["p_value"].map(
            lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}"
        )
        return cells

    def format_text(self) -> str:
        def format_block(cells: pd.DataFrame, stop: int) -> list[str]:
            rows = [[str(cells.index.name), *cells.columns], *cells.itertuples()]
            return text.format_table(rows, range(1, stop)) if len(cells) else []

        cells, shifts = self.format_cells(), self.format_shift_cells()
        return text.join_blocks(
            [
                [escape_control_characters(self.describe_finding())],
                format_block(cells, cells.shape[1]),
                format_block(shifts, shifts.shape[1] + 1),
                list(map(escape_control_characters, self.notes)),
            ]
        )

    def build_document(self) -> dict[str, Any]:
        """Return the table, the shifts and the notes as JSON-compatible data."""

        def encode_table(table: pd.DataFrame) -> Any:
            finite = table.replace([np.inf, -np.inf], np.nan)
            return finite.astype(object).where(finite.notna(), None).to_dict("index")

        return {
            "people": self.context.people_count,
            "requirements": encode_table(self.drop(columns="action", errors="ignore")),
            "shifts": encode_table(self.shifts),
            "notes": list(map(str, self.notes)),
        }

    def draw_figure(self, ax: Axes | None = None) -> Axes:
        """Draw each value and interval, as its distance past the limit in interval widths."""
        ax = style.prepare_row_axes(ax, self.index.map(self._labels), 1)
        factor = np.where(self["sense"] == "<=", 1, -1) / (self["high"] - self["low"]).replace(0, 1)
        value, low, high = (
            (self[name] - self["limit"]) * factor for name in ("value", "low", "high")
        )
        rows, series_style = np.arange(len(self)), style.get_series_style(0)
        ax.hlines(rows, low, high, color=series_style["color"])
        ax.plot(value, rows, linestyle="", **series_style)
        ax.axvline(0, color="black", linestyle=":", linewidth=1)
        ax.set_xlabel("distance past the limit, in widths of the 95% interval")
        return ax

    def build_report(self, source: str | None = None) -> html.HtmlReport:
        examined = (
            f"A saved rule was applied to {self.context.people_count:,.0f} {self.context.row_noun}"
            f"{html.describe_source(source)}. The figures are its expected results."
        )
        has_values = self["value"].notna().any()
        sections: dict[str, list[html.Block]] = {
            html.EXAMINED: [examined],
            "Requirements": [
                {
                    label: meaning
                    for label, meaning in self.context.meanings.values()
                    if not meaning.startswith(label)
                },
                html.TableBlock(
                    "Each requirement, as measured",
                    self.format_cells().rename(index=self._labels),
                    ["verdict"],
                )
                if len(self)
                else None,
                html.FigureBlock(self.draw_figure, "Right of the line is past the limit.")
                if has_values
                else None,
                _LEGEND,
            ],
            "Shift in the inputs": [
                html.TableBlock("Each column, then and now", self.format_shift_cells()),
                _SHIFT_LEGEND,
            ]
            if len(self.shifts)
            else [],
            html.NOTES: [list(self.notes)],
            html.LIMITS: [html.RULE_LIMITATIONS],
        }
        return html.HtmlReport("Monitoring report", self.describe_finding(self._labels), sections)
