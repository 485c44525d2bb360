"""The text output of `fairopt compare`: a summary that fits one screen, and optional details."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd

from fairopt._util.formatting import format_list, wrap_paragraph
from fairopt.analysis.comparison.default_definitions import (
    BASELINE,
    GAP_INTERVAL,
    HELD_OUT,
    HELD_OUT_INTERVAL,
)
from fairopt.analysis.comparison.result import Comparison, collect_row_notes, describe_favourable
from fairopt.reporting.html import format_decimal
from fairopt.reporting.text import PAGE_WIDTH, format_table, join_blocks
from fairopt.spec.default_definitions import MAX_INFORMATION

_NAME_WIDTH, _GAP_WIDTH = 20, 13
_MAX_SUMMARY_NAME_WIDTH = 24
_SIGNIFICANT_DIGITS = 4
_COST_TOLERANCE = 1e-9


def format_comparison(comparison: Comparison, has_details: bool) -> str:
    tables = comparison.tables
    optima = [abs(table["objective"]).max() for table in tables.values()]
    decimals = _SIGNIFICANT_DIGITS
    if comparison.objective != "accuracy" and max(optima) > 0:
        decimals = max(0, decimals - math.ceil(math.log10(max(optima))))
    blocks = [
        [wrap_paragraph(" ".join(_describe_question(comparison)))],
        _format_optima(comparison, decimals),
        [wrap_paragraph(_describe_costs(comparison, decimals)), *_describe_held_out(comparison)],
    ]
    if has_details:
        blocks.append(_format_ceilings(tables))
        blocks += [block for each in tables.items() for block in _format_gaps(*each)]
        blocks.append(
            [
                "A gap is the largest difference between two groups, so 0 is parity.",
                "Four-fifths is the lowest group's rate over the highest's, so 0.8 or more passes.",
            ]
        )
    # The summary marks a constant rule in its row.
    notes = collect_row_notes(tables, () if has_details else ["constant_rule"])
    blocks[-1] += [
        wrap_paragraph(f"- {note}") for note in [*comparison.describe_refusals(), *notes]
    ]
    return join_blocks(blocks)


def _describe_question(comparison: Comparison) -> Iterator[str]:
    attributes, label = comparison.blind.attrs, comparison.label
    target = repr(label) if label else "the outcome"
    unit = "" if comparison.objective == "accuracy" else " per person"
    yield (
        f"Best {'' if label else 'expected '}{comparison.objective}{unit} for {target} from "
        f"{comparison.score!r}, by {format_list(comparison.by)} "
        f"({attributes['people']:,.0f} people)."
    )
    yield f'"Selected" means predicting {attributes["positive"]} for {target}.'
    yield describe_favourable(comparison.blind)
    if comparison.within:
        yield f"The other definitions hold within {comparison.within:g}."
    else:
        yield "The other definitions hold exactly; --within allows a gap."
    if comparison.adjust_by:
        yield (
            f"The adjusted score adds a linear function of {format_list(comparison.adjust_by)}. "
            "Using an inferred group can be as unlawful as using the group."
        )
    if "mutual information" in comparison.blind:
        yield f"Mutual information is held to {MAX_INFORMATION:g} nats."


def _format_optima(comparison: Comparison, decimals: int) -> list[str]:
    headers = [comparison.objective, "cost"]
    if HELD_OUT in comparison.blind:
        headers += ["held out", "held-out gap"]
    rows: list[list[str]] = []
    for rule_class, table in comparison.tables.items():
        rows += [[""] * (len(headers) + 2)] * bool(rows)
        rows.append([rule_class.capitalize(), *headers, ""])
        for name, row in table.to_dict("index").items():
            *leading, last = textwrap.wrap(
                str(name), _MAX_SUMMARY_NAME_WIDTH, subsequent_indent=" "
            )
            rows += [[line, *[""] * len(headers), ""] for line in leading]
            cells = [format_decimal(row[column], decimals) for column in ("objective", "cost")]
            if HELD_OUT in row:
                cells += [_format_held_out(row, decimals), _format_held_out_gap(row, str(name))]
            rows.append([last, *cells, _get_remark(table, str(name))])
    return format_table(rows, range(1, len(headers) + 1))


def _get_remark(table: pd.DataFrame, name: str) -> str:
    status = str(table["status"][name])
    if name in table.attrs["timed_out"]:
        return "timed out"
    if status != "optimal":
        return "not proved best" if status == "feasible" else status
    is_constant = any(note.code == "constant_rule" for note in table.attrs["row_notes"][name])
    return "constant rule" if is_constant else ""


def _format_held_out(row: Mapping[Any, Any], decimals: int) -> str:
    margin, decimals = row[HELD_OUT_INTERVAL[1]] - row[HELD_OUT], max(decimals - 1, 0)
    text = format_decimal(row[HELD_OUT], decimals)
    return text if pd.isna(margin) else f"{text} +/- {format_decimal(margin, decimals)}"


def _format_held_out_gap(row: Mapping[Any, Any], name: str) -> str:
    if name == BASELINE:
        return ""
    gap, (low, high) = row[f"{HELD_OUT} {name}"], (row[column] for column in GAP_INTERVAL)
    return format_decimal(gap) if pd.isna(low) else f"{gap:z.3f} [{low:z.3f}, {high:z.3f}]"


def _describe_costs(comparison: Comparison, decimals: int) -> str:
    """Return the conclusion: the cheapest and the most expensive definition of each rule class."""
    clauses = []
    for rule_class, table in comparison.tables.items():
        costs, baseline = table["cost"].drop(BASELINE).dropna(), abs(table["objective"].iloc[0])
        if costs.empty:
            continue
        cheapest, costliest = (
            f"{costs[name] / baseline:.1%} ({name})"
            if baseline > _COST_TOLERANCE
            else f"{format_decimal(costs[name], decimals)} ({name})"
            for name in map(str, (costs.round(9).idxmin(), costs.round(9).idxmax()))
        )
        text = "nothing" if costs.max() <= _COST_TOLERANCE else f"{cheapest} to {costliest}"
        clauses.append(f"{text} with {rule_class}")
    if not clauses:
        return "No rule was found under any definition."
    text = ", and ".join(clauses)
    return f"Against the baseline's {comparison.objective}, a definition costs {text}."


def _describe_held_out(comparison: Comparison) -> list[str]:
    if folds := comparison.blind.attrs["folds"]:
        source = f"estimate the population's from {folds} folds"
    elif comparison.test:
        source = f"are measured on {comparison.test.name!r}"
    else:
        return ["--details shows each rule's gap under every definition."]
    return [
        wrap_paragraph(
            f"Held-out figures {source}, with 95% intervals. Each gap is under its row's "
            "definition: 0 is parity, or 1 for four-fifths. --details shows all the gaps."
        )
    ]


def _format_ceilings(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    first = next(iter(tables.values()))
    if (limits := first.attrs.get("limits")) is None:
        return []
    rows = [
        [name, *(format_decimal(table["ceiling"][name], 4) for table in tables.values())]
        for name in first.index
    ]
    return [
        *format_table([["Ceilings", *tables], *rows], range(1, len(tables) + 1)),
        wrap_paragraph(
            "A ceiling is the accuracy that a perfect score would allow at that rule's "
            f"demographic parity gap. Base rates differ by {limits['label_distance']:.3f}, so "
            f"at a gap of {limits['allowed_distance']:g} no rule's accuracy is above "
            f"{limits['accuracy']:.4f}, and the groups' error rates sum to at least "
            f"{limits['joint_error']:.4f}."
        ),
    ]


def _format_gaps(rule_class: str, table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the gap matrix in blocks of columns that fit `PAGE_WIDTH`."""
    columns_per_block, has_held_out = (PAGE_WIDTH - _NAME_WIDTH) // _GAP_WIDTH, HELD_OUT in table
    for start in range(1, len(table), columns_per_block):
        names = table.index[start : start + columns_per_block]
        headers = (textwrap.wrap(name, _GAP_WIDTH - 1) for name in names)
        rows = [("", list(words)) for words in zip_longest(*headers, fillvalue="")]
        for rule, row in table.iterrows():
            cells = ([row[n], row[f"{HELD_OUT} {n}"]] if has_held_out else [row[n]] for n in names)
            rows.append(
                (str(rule), [" ".join(format_decimal(g).rjust(5) for g in c) for c in cells])
            )
        title = f"Gaps left by each best rule ({rule_class})"
        title += ", continued" if start > 1 else ": on these people, then held out" * has_held_out
        yield [title, *_format_labelled_rows(rows, _GAP_WIDTH)]


def _format_labelled_rows(rows: Sequence[tuple[str, list[str]]], cell_width: int) -> list[str]:
    """Format (name, cells) pairs. A long name wraps, and its cells follow its last line."""
    lines = []
    for name, cells in rows:
        *leading, last = textwrap.wrap(name, _NAME_WIDTH, subsequent_indent=" ") or [""]
        widths = [_NAME_WIDTH, *[cell_width] * len(cells)]
        lines += leading + format_table(
            [[last, *cells]], range(1, len(widths)), column_widths=widths, separator=""
        )
    return lines
