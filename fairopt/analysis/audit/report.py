"""Render the sections of an audit as text, as notebook HTML, and as blocks of an HTML report."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairopt._util.formatting import wrap_notebook_html, wrap_paragraph
from fairopt.analysis.audit import definitions
from fairopt.reporting import html
from fairopt.reporting.descriptions import MEANINGS
from fairopt.reporting.html import Block, TableBlock
from fairopt.reporting.text import format_wide_table, join_blocks

MAX_LISTED_GROUPS = 30
LIMITATIONS = [
    "A gap shows that groups fare differently. It does not show why, or that the system uses the "
    "group.",
    "A large p does not show that there is no gap: with few people, even a wide one can go "
    "undetected. The interval shows how wide it may be between the two groups named.",
    "These tables do not establish compliance with any law. A legal bias audit has further "
    "conditions, such as an independent auditor and prescribed categories and data.",
    *html.RULE_LIMITATIONS,
]
_MEASURE_DESCRIPTIONS = MEANINGS | {
    "base_rate": "the share whose true outcome is positive",
    "mean_output": "the average score",
    definitions.CONDITIONAL_SELECTION_RATE: "the share who are selected within any one stratum",
    definitions.BINNED_LABEL_RATE: "the share of positive outcomes among people with about the "
    "same score",
}
_DEFINITION_DESCRIPTIONS = {
    definitions.CALIBRATION: "In each group, the share of positive outcomes among people with a "
    "score is that score. The gap is the largest departure.",
    definitions.MUTUAL_INFORMATION: "How much the decision tells about the group, in nats. It is 0 "
    "if every group is selected at the same rate.",
}
_FOUR_FIFTHS_DESCRIPTION = (
    "The lowest group's rate of the favourable decision, divided by the highest group's. Below "
    "0.8 is a common rule of thumb for adverse impact."
)
_IMPACT_DESCRIPTIONS = {
    "impact ratio": "A group's rate divided by that of the reference group.",
    "std. difference": "A group's mean score minus that of the reference group, divided by their "
    "pooled standard deviation.",
}


class Section(NamedTuple):
    """Sentences, followed by a table whose first row is its header."""

    sentences: list[str]
    rows: Sequence[list[str]] = ()
    numeric_columns: range = range(0)


def format_with_interval(value: float, low: float, high: float, decimals: int = 3) -> str:
    if np.isnan(value):
        return "undefined"
    if np.isnan(low) and np.isnan(high):
        return f"{value:z,.{decimals}f}"
    return f"{value:z,.{decimals}f} [{low:z,.{decimals}f}, {high:z,.{decimals}f}]"


def render_text(sections: Iterable[Section], notes: Iterable[str]) -> str:
    blocks = []
    for sentences, rows, numeric_columns in sections:
        blocks += [list(map(wrap_paragraph, sentences)), *format_wide_table(rows, numeric_columns)]
    return join_blocks([*blocks, [wrap_paragraph(f"- {note}") for note in notes]])


def render_notebook_html(sections: Iterable[Section], notes: Iterable[str]) -> str:
    parts = []
    for sentences, rows, _ in sections:
        parts += [f"<p>{escape(sentence)}</p>" for sentence in sentences]
        if rows:
            parts.append(pd.DataFrame(rows[1:], columns=rows[0]).to_html(index=False, border=0))
    parts.append(f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>")
    return wrap_notebook_html(parts)


def build_table_blocks(section: Section) -> list[Block]:
    """Convert the table of `section`, with each interval beneath its value to save width."""
    header, *rows = section.rows
    cells = pd.DataFrame(rows, columns=header).set_index(header[0])
    for index in section.numeric_columns:
        parts = (cell.partition(" ") for cell in cells[header[index]])
        cells[header[index]] = [(value, interval) for value, _, interval in parts]
    text_columns = [name for i, name in enumerate(header) if i not in section.numeric_columns]
    if (text := " ".join(section.sentences)).endswith("."):
        return [TableBlock(f"By {header[0]}", cells, text_columns), text]
    return [TableBlock(text, cells, text_columns)]


def describe_definitions(
    names: Iterable[str], compared_measures: Mapping[str, Sequence[str]], has_four_fifths: bool
) -> dict[str, str]:
    """Return a glossary of the definitions `names`."""
    glossary = {
        name: " ".join(map(_describe_parity, compared_measures[name]))
        if name in compared_measures
        else _DEFINITION_DESCRIPTIONS[name]
        for name in names
    }
    return glossary | ({"four-fifths ratio": _FOUR_FIFTHS_DESCRIPTION} if has_four_fifths else {})


def describe_impact_columns(sections: Iterable[Section]) -> dict[str, str]:
    """Return a glossary of the columns of impact tables that `sections` have."""
    headings = {heading for section in sections if section.rows for heading in section.rows[0]}
    return {name: text for name, text in _IMPACT_DESCRIPTIONS.items() if name in headings}


def describe_measures(names: Iterable[str]) -> dict[str, str]:
    """Return a glossary of those of the measures `names` that are built in, by column heading."""
    return {
        definitions.format_measure_heading(name): _MEASURE_DESCRIPTIONS[name]
        for name in names
        if name in _MEASURE_DESCRIPTIONS
    }


def _describe_parity(measure: str) -> str:
    subject = _MEASURE_DESCRIPTIONS.get(measure, "").capitalize() or f"The measure {measure}"
    return f"{subject} is the same in every group."
