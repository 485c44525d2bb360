"""The JSON output of `fairopt compare`."""

import pandas as pd

from fairopt.analysis.comparison.default_definitions import (
    GAP_INTERVAL,
    HELD_OUT,
    HELD_OUT_INTERVAL,
)
from fairopt.analysis.comparison.result import ADJUSTED, GROUP_AWARE, Comparison
from fairopt.reporting.json import format_json

_RESULT_COLUMNS = ["objective", "cost", "ceiling", HELD_OUT, "status", "note"]


def format_comparison_json(comparison: Comparison) -> str:
    attributes, tables = comparison.blind.attrs, comparison.tables
    document = {
        "score": comparison.score,
        "label": comparison.label,
        "by": list(comparison.by),
        "within": comparison.within,
        "objective": comparison.objective,
        **{
            key: attributes[key]
            for key in ("people", "missing_counts", "positive", "favourable", "folds")
        },
        "test": comparison.test and comparison.test.name,
        "limits": attributes.get("limits"),
        "group_aware": _build_document(tables[GROUP_AWARE]) if GROUP_AWARE in tables else None,
        "group_aware_refused": comparison.refusals.get(GROUP_AWARE),
        "group_blind": _build_document(comparison.blind),
    }
    if ADJUSTED in tables:
        document["adjusted"] = {"adjust_by": comparison.adjust_by} | _build_document(
            tables[ADJUSTED]
        )
    elif ADJUSTED in comparison.refusals:
        document |= {"adjusted": None, "adjusted_refused": comparison.refusals[ADJUSTED]}
    return format_json(document)


def _build_document(table: pd.DataFrame) -> dict[str, object]:
    names, definitions = list(table.index[1:]), {}
    for name, row in table.to_dict("index").items():
        definitions[name] = {key: row.get(key) for key in _RESULT_COLUMNS} | {
            "timed_out": name in table.attrs["timed_out"],
            "gaps": {column: row[column] for column in names},
            "held_out_gaps": {n: row[f"{HELD_OUT} {n}"] for n in names}
            if HELD_OUT in row
            else None,
            **{
                key: [row[low], row[high]] if pd.notna(row.get(low)) else None
                for key, (low, high) in (
                    ("held_out_interval", HELD_OUT_INTERVAL),
                    ("held_out_gap_interval", GAP_INTERVAL),
                )
            },
        }
    return {"definitions": definitions, "notes": list(table.attrs["notes"])}
