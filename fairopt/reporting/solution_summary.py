"""The summary of a solution that is printed in a terminal or displayed in a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from fairopt._util.formatting import (
    escape_control_characters,
    format_list,
    format_number,
    quote_value,
    wrap_notebook_html,
)
from fairopt.reporting.text import PAGE_WIDTH, format_table, join_blocks
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.rank_profile import RankProfile
from fairopt.spec.spec import Spec

_MAX_POLICY_LINES = 30
_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class SolutionSummary:
    """A headline, the table of `Solution.requirements`, a description of the policy, and notes."""

    headline: str
    requirements: pd.DataFrame
    policy_lines: Sequence[str]
    notes: Sequence[str]
    sample_noun: str

    def to_text(self) -> str:
        header, rows = self._format_requirements()
        return join_blocks(
            [
                [escape_control_characters(self.headline)],
                format_table([header, *rows], range(1, len(header))) if rows else [],
                [_wrap_line(line, "    ") for line in self._truncate_policy_lines()],
                [_wrap_line(note, "") for note in self.notes],
            ]
        )

    def to_html(self) -> str:
        header, rows = self._format_requirements()
        parts = [f"<p><strong>{escape(self.headline)}</strong></p>"]
        if rows:
            parts.append(pd.DataFrame(rows, columns=header).to_html(index=False, border=0))
        items = "".join(f"<li>{escape(line)}</li>" for line in self._truncate_policy_lines())
        parts += [f"<ul>{items}</ul>", *(f"<p>{escape(note)}</p>" for note in self.notes)]
        return wrap_notebook_html(parts)

    def _format_requirements(self) -> tuple[list[str], list[tuple[str, ...]]]:
        table = self.requirements
        limits = zip(table["sense"], table["limit"], strict=True)
        columns = {
            "requirement": list(map(escape_control_characters, format_requirement_names(table))),
            "value": [format_rounded(value) for value in table["value"]],
            "limit": [f"{sense} {format_number(limit)}" for sense, limit in limits],
            "price": [format_rounded(price, 3) for price in table["price"]],
        }
        if "drift" in table:
            columns[f"on new {self.sample_noun}"] = [
                "-" if np.isnan(d) else f"+/- {format_rounded(d, 2)}" for d in table["drift"]
            ]
        return list(columns), list(zip(*columns.values(), strict=True))

    def _truncate_policy_lines(self) -> list[str]:
        hint = "; see solution.rule or solution.probabilities"
        return truncate_lines(self.policy_lines, _MAX_POLICY_LINES, hint)


def format_headline(spec: Spec, status: str, values: Sequence[float], bound: float | None) -> str:
    text = f"{status.capitalize()}: {format_objectives(spec, values)}"
    if isinstance(spec.objective, RankProfile):
        return f"{text}." if status == "optimal" else f"{text}; optimality is not proved."
    if bound is None:
        # The lowest levels, or the first of several objectives, may still be proved.
        is_staged = isinstance(spec.objective, Welfare) or len(values) > 1
        return f"{text}; {'optimality is not proved' if is_staged else 'no bound is proved'}."
    direction = "upper" if spec.sign > 0 else "lower"
    subject = " on the first" if len(values) > 1 else ""
    return f"{text}; the proven {direction} bound{subject} is {format_number(bound)}."


def format_objectives(spec: Spec, values: Sequence[float]) -> str:
    return ", then ".join(map(_format_objective, spec.objectives, values, strict=True))


def _format_objective(objective: Measure, value: float) -> str:
    if not isinstance(objective, RankProfile):
        return f"{objective} = {format_number(value)}"
    # The value is only the first stage of the profile.
    if objective.kind == "greedy":
        return f"{objective}, the most at the best ranks ({format_number(value)} at the first)"
    return f"{objective}, the fewest at the worst ranks ({format_number(value)} assigned)"


def describe_randomization(randomized_share: float, row_noun: str) -> str:
    if randomized_share == 0:
        subject = "No one gets" if row_noun == "people" else f"No {row_noun} get"
        return f"{subject} a randomized decision."
    return f"{format_number(100 * randomized_share, 3)}% of {row_noun} get a randomized decision."


def describe_dependencies(column_names: Sequence[str], may_truncate: bool = False) -> str:
    """Return a sentence that names the columns that the outcome depends on."""
    if may_truncate and len(column_names) > _MAX_LISTED_COLUMNS:
        return f"The outcome depends on {len(column_names):,} columns: {format_list(column_names)}."
    if not column_names:
        return "The outcome depends on no column."
    noun = "column" if len(column_names) == 1 else "columns"
    return f"The outcome depends on the {noun} {', '.join(map(quote_value, column_names))}."


def describe_expectation_requirements(names: Sequence[str]) -> list[str]:
    """Return a sentence that names the requirements that one draw may violate, if there are any."""
    if not names:
        return []
    return [f"Guaranteed only on average, not in every draw: {'; '.join(names)}."]


def format_requirement_names(requirements: pd.DataFrame) -> list[str]:
    """Return each name. That of a ratio of rates adds its action and the other action's ratio."""
    if "action" not in requirements:
        return list(requirements.index)
    return [
        name
        if pd.isna(action)
        else f"{name} (for {quote_value(action)}; other action {format_rounded(ratio, 3)})"
        for name, action, ratio in requirements[["action", "other_ratio"]].itertuples()
    ]


def format_rounded(value: float, digits: int = 6) -> str:
    """Format `value` after rounding off floating-point noise. NaN becomes "-"."""
    return "-" if np.isnan(value) else format_number(round(value, 12), digits)


def truncate_lines(lines: Sequence[str], max_count: int, hint: str = "") -> list[str]:
    """Return the first `max_count` lines, and a line with the number omitted and `hint`."""
    if len(lines) <= max_count:
        return list(lines)
    return [*lines[:max_count], f"... and {len(lines) - max_count:,} more{hint}."]


def _wrap_line(line: str, indent: str) -> str:
    text = escape_control_characters(line)
    return textwrap.fill(text, PAGE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
