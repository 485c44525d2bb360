"""The HTML report of a comparison of fairness definitions."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from fairopt._util.formatting import format_number
from fairopt.analysis.comparison.default_definitions import (
    BASELINE,
    GAP_INTERVAL,
    HELD_OUT,
    HELD_OUT_INTERVAL,
)
from fairopt.analysis.comparison.result import collect_row_notes, describe_favourable
from fairopt.reporting import html
from fairopt.reporting.html import Block, FigureBlock, HtmlReport, TableBlock, format_decimal
from fairopt.reporting.plots.tradeoffs import draw_comparison

_HEADINGS = {GAP_INTERVAL[0]: "held-out gap"}
_COLUMN_DESCRIPTIONS = {
    "cost": "What the definition gives up, against the baseline.",
    HELD_OUT: "The result on people whom the rule was not solved for. It is the better guide to "
    "future decisions.",
    GAP_INTERVAL[0]: "The gap or ratio under that row's own definition, on those people.",
    "ceiling": "The accuracy that a perfect score would allow at that rule's gap in selection.",
    "status": "'Optimal' means it is proved that no rule of this kind does better on these data; "
    "'feasible', that one may; 'infeasible', that none meets the definition.",
}


def build_comparison_report(
    tables: Mapping[str, pd.DataFrame], source: str | None = None, notes: Sequence[str] = ()
) -> HtmlReport:
    """Build the report. `tables` maps each rule class to a comparison of the same definitions."""
    first = next(iter(tables.values()))
    attributes = first.attrs
    figure = FigureBlock(
        partial(draw_comparison, tables),
        "A mark's distance from the dotted line of its colour is what that definition costs.",
    )
    result_blocks: list[Block] = [
        figure,
        *(_build_optima_table(rule_class, table) for rule_class, table in tables.items()),
    ]
    result_blocks.append(
        {
            html.format_heading(_HEADINGS.get(name, name)): text
            for name, text in _COLUMN_DESCRIPTIONS.items()
            if name in first
        }
    )
    sections: dict[str, list[Block]] = {
        html.EXAMINED: [
            [
                _add_rule_class(rule_class, table.attrs["decision"])
                for rule_class, table in tables.items()
            ],
            f"There are {attributes['people']:,.0f} people{html.describe_source(source)}. "
            f"{attributes['goal']} The best result was sought with no added definition (the "
            "baseline), and under each definition in turn.",
            attributes["positive_description"],
            describe_favourable(first) if attributes["has_four_fifths"] else None,
        ],
        html.DEFINITIONS: [attributes["meanings"]],
        "Required in every row": [attributes["required"]],
        html.FIGURES: result_blocks,
        "What each rule leaves unequal": [
            "Each row is the best rule under one definition, and each column measures it by one. "
            "A gap is the largest difference between groups, so 0 is parity. For a ratio such as "
            "four-fifths, 1 is parity. A definition that sets a limit shows the limited figure.",
            *(_build_gaps_table(rule_class, table) for rule_class, table in tables.items()),
            _describe_uncertainty(first),
        ],
        html.NOTES: [[*notes, *collect_row_notes(tables)]],
        html.LIMITS: [
            [
                "These are the best rules found, not the decisions that anyone made. Some leave "
                "decisions to chance, and then meet a definition on average.",
                *attributes["limitations"],
            ]
        ],
    }
    finding = " ".join(
        _add_rule_class(rule_class, _describe_finding(table))
        for rule_class, table in tables.items()
    )
    return HtmlReport("What each definition of fairness costs", finding, sections)


def _add_rule_class(rule_class: str, text: str) -> str:
    return f"{rule_class.capitalize()}: {text[0].lower()}{text[1:]}" if rule_class else text


def _describe_finding(table: pd.DataFrame) -> str:
    baseline, costs = table.loc[BASELINE, "objective"], table["cost"].drop(BASELINE).dropna()
    value = format_number(float(str(baseline)), 4)
    text = f"The baseline attains {table.attrs['objective']} = {value}."
    if costs.empty:
        return f"{text} No rule was found under any of the definitions."
    return (
        f"{text} No definition costs more than {format_number(round(costs.max(), 9), 3)}"
        + (f" ({costs.idxmax()})" if costs.max() > 1e-9 else "")
        + (", where a rule was found." if len(costs) < len(table) - 1 else ".")
    )


def _build_optima_table(rule_class: str, table: pd.DataFrame) -> TableBlock:
    names = [name for name in ("objective", HELD_OUT, "cost", "ceiling") if name in table]
    cells = table[names].map(format_decimal, decimals=4).assign(status=table["status"])
    cells.loc[table.attrs["timed_out"], "status"] += ", timed out"
    if HELD_OUT in table:
        gaps = [
            format_decimal(row.get(f"{HELD_OUT} {name}", math.nan))
            for name, row in table.iterrows()
        ]
        cells[HELD_OUT] = _add_intervals(list(cells[HELD_OUT]), table[list(HELD_OUT_INTERVAL)])
        cells[_HEADINGS[GAP_INTERVAL[0]]] = _add_intervals(gaps, table[list(GAP_INTERVAL)])
    headers = {"objective": table.attrs["objective"], HELD_OUT: html.format_heading(HELD_OUT)}
    return TableBlock(
        _add_rule_class(rule_class, "The best results"), cells.rename(columns=headers)
    )


def _add_intervals(values: Sequence[str], intervals: pd.DataFrame) -> list[tuple[str, str]]:
    return [
        (value, "" if pd.isna(low) else f"{format_decimal(low)} to {format_decimal(high)}")
        for value, (low, high) in zip(values, intervals.to_numpy(), strict=True)
    ]


def _build_gaps_table(rule_class: str, table: pd.DataFrame) -> TableBlock:
    cells = table[list(table.index[1:])].map(format_decimal)
    if HELD_OUT not in table:
        return TableBlock(_add_rule_class(rule_class, "Gaps"), cells)
    for name in cells.columns:
        cells[name] = list(
            zip(cells[name], table[f"{HELD_OUT} {name}"].map(format_decimal), strict=True)
        )
    return TableBlock(
        _add_rule_class(rule_class, "Gaps on these people and, in small print, held out"), cells
    )


def _describe_uncertainty(table: pd.DataFrame) -> str:
    if table.attrs["is_joint_draw"]:
        return "The result is for these people alone, so the figures have no sampling error."
    if folds := table.attrs["folds"]:
        return (
            f"Held-out figures come from {folds} folds of the data, each decided by the rule that "
            "is best for the others. A held-out gap estimates the population's, allowing for the "
            "sampling error of each group. Intervals are 95%."
        )
    if HELD_OUT in table:
        return "Held-out figures are measured on separate test data. Intervals are 95%."
    return "No one was held out. On new people, a rule's results and gaps tend to be worse."
