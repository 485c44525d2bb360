"""The result of `fairopt compare`: a comparison for each class of rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

GROUP_BLIND, ADJUSTED, GROUP_AWARE = "score only", "adjusted score", "score and group"


@dataclass(frozen=True)
class Comparison:
    """`tables` maps each rule class to its table from `compare`.

    `objective` is "accuracy", "profit" or "error cost". `refusals` has the error message of each
    rule class that has no table. The adjusted rules read the columns `adjust_by`.
    """

    score: str
    label: str | None
    by: Sequence[str]
    within: float | None
    objective: str
    tables: Mapping[str, pd.DataFrame]
    refusals: Mapping[str, str]
    test: Path | None = None
    adjust_by: Sequence[str] = ()

    @property
    def blind(self) -> pd.DataFrame:
        return self.tables[GROUP_BLIND]

    def describe_refusals(self) -> list[str]:
        return [f"No rule is shown for {name!r}: {text}" for name, text in self.refusals.items()]


def describe_favourable(table: pd.DataFrame) -> str:
    """Describe the outcome to which the four-fifths rule applies in a standard comparison."""
    if (favourable := table.attrs["favourable"]) is not None:
        return f"The four-fifths rule takes {favourable} as the favourable prediction."
    return (
        "No favourable outcome was given, so the four-fifths rule needs the ratios of both the "
        "selected and the unselected. Set favourable to get only one."
    )


def collect_row_notes(
    tables: Mapping[str, pd.DataFrame], omitted_codes: Sequence[str] = ()
) -> Iterator[str]:
    """Yield each distinct note: table-wide ones first, then the others with their row names."""
    yield from dict.fromkeys(note for table in tables.values() for note in table.attrs["notes"])
    for rule_class, table in tables.items():
        rows_by_note: dict[str, list[str]] = {}
        for name, notes in table.attrs["row_notes"].items():
            if text := " ".join(note for note in notes if note.code not in omitted_codes):
                rows_by_note.setdefault(text, []).append(name)
        for text, names in rows_by_note.items():
            qualifier = f" ({rule_class})" if rule_class else ""
            yield f"{', '.join(names).capitalize()}{qualifier}: {text}"
