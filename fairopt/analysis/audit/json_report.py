"""Serialize an audit as JSON."""

from typing import Any

import pandas as pd

from fairopt.analysis.audit.result import Audit
from fairopt.reporting.json import format_json


def format_audit_json(audit: Audit) -> str:
    """Return the document that `fairopt audit --json` prints."""
    keys = audit.rates.index.to_frame(index=False).to_dict("records")
    tables = (table.to_dict("records") for table in (audit.rates, audit.low, audit.high))
    low, high = audit.four_fifths_interval
    document = {
        "decision": audit.decision,
        "label": audit.label,
        "by": audit.by,
        "kind": audit.kind,
        "selection": audit.selection or None,
        "positive": audit.positive,
        "selection_is_favourable": audit.selection_is_favourable,
        "confidence": audit.confidence,
        "groups": [
            {"group": key, "people": rates.pop("people"), "rates": rates, "low": lo, "high": hi}
            for key, rates, lo, hi in zip(keys, *tables, strict=True)
        ],
        "small_groups": audit.small_groups.to_frame(index=False).to_dict("records"),
        "missing_counts": dict(audit.missing_counts),
        "gaps": audit.gaps.to_dict("index"),
        "four_fifths": {"ratio": audit.four_fifths, "low": low, "high": high},
        "four_fifths_ratios": audit.four_fifths_ratios.to_dict("index"),
        **audit.encode_extra_fields(),
        "impact_ratios": _list_rows(audit.impact_ratios, audit.by) if audit.impact_tables else None,
        "impact_tables": [
            {
                "outcome": table.outcome,
                "by": table.by,
                "unknown_count": table.unknown_count,
                "ratios": _list_rows(table.ratios, table.by),
            }
            for table in audit.impact_tables
        ],
        "subgroups": audit.subgroups.to_dict("records"),
        "accuracy": audit.accuracy,
        "gain": audit.gain,
        "notes": audit.notes,
    }
    return format_json(document)


def _list_rows(ratios: pd.DataFrame, by: tuple[str, ...]) -> list[dict[Any, Any]]:
    """Return each row with its `group`, and its `outcome` if the index starts with that level."""
    keys = [key if ratios.index.nlevels > 1 else (key,) for key in ratios.index.tolist()]
    return [
        dict(zip(["outcome"], key[: -len(by)], strict=False))
        | {"group": dict(zip(by, key[-len(by) :], strict=True))}
        | row
        for key, row in zip(keys, ratios.to_dict("records"), strict=True)
    ]
