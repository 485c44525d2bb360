"""Render a report as one self-contained HTML page, with all text escaped and no scripts."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from typing import Protocol, runtime_checkable

import pandas as pd
lazy from jinja2 import Environment, PackageLoader

from fairopt._util.atomic_write import open_atomic_writer
from fairopt._util.formatting import format_label
from fairopt.reporting.plots.style import DrawFunction, render_svg

_MAX_COLUMNS = 7
EXAMINED, FIGURES, DEFINITIONS = "What was examined", "Figures", "What the definitions mean"
NOTES, LIMITS = "Notes", "Limits of this analysis"
RULE_LIMITATIONS = [
    "The recorded outcomes and groups are taken as true. If they are biased or incomplete, so are "
    "these figures.",
    "The figures carry over to new people only as far as these people are a random sample of them. "
    "They are least certain for small groups.",
    "Only the groups named here were examined. Parts of them, or other groups, may differ.",
    "The definitions conflict, and the data cannot say which is right. Meeting one does not make a "
    "decision fair or lawful, and deciding by a protected attribute is unlawful in many settings.",
]


@dataclass(frozen=True)
class FigureBlock:
    """A matplotlib figure, embedded as an SVG data URI."""

    draw: DrawFunction
    caption: str

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{b64encode(render_svg(self.draw)).decode()}"


@dataclass(frozen=True)
class TableBlock:
    """A table. A cell is a string or a (value, annotation) pair. `text_columns` align left."""

    caption: str
    cells: pd.DataFrame
    text_columns: Sequence[str] = ()

    @property
    def parts(self) -> list[pd.DataFrame]:
        """The table in slices of at most `_MAX_COLUMNS` columns, which fit a printed page."""
        starts = range(0, self.cells.shape[1], _MAX_COLUMNS)
        return [self.cells.iloc[:, start : start + _MAX_COLUMNS] for start in starts]


type Block = str | list[str] | dict[str, str] | FigureBlock | TableBlock | None
"""A paragraph, a list, a glossary, a figure or a table. Empty blocks are omitted."""


@dataclass(frozen=True)
class HtmlReport:
    """A page with a title, a highlighted main finding, and blocks under section headings."""

    title: str
    finding: str
    sections: Mapping[str, Sequence[Block]]

    def write_file(self, path: str | PathLike[str]) -> None:
        templates = Environment(
            loader=PackageLoader("fairopt.reporting", "."),
            autoescape=True,
            trim_blocks=True,
            finalize=format_label,
        )
        text = templates.get_template("page.html").render(page=self, version=version("fairopt"))
        with open_atomic_writer(path) as file:
            file.write(text)


@runtime_checkable
class Reportable(Protocol):
    """A result that `write_report` accepts."""

    def build_report(self, source: str | None = None) -> HtmlReport:
        """Return the report. `source` names the input data."""
        ...


def format_decimal(value: float, decimals: int = 3) -> str:
    return "-" if pd.isna(value) else f"{value:z,.{decimals}f}"


def format_heading(name: object) -> str:
    """Format the name of a built-in measure as a column heading."""
    return str(name).replace("_", " ")


def describe_source(source: str | None) -> str:
    return f" in {source!r}" if source else ""
