"""The saved record of a scorecard rule."""

from typing import Literal

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.data.dataset import MaskedColumn
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import decode_floats, require_valid
from fairopt.rules.serialization.values import Value

type Threshold = float | Literal["-inf", "inf"]


class InputRecord(Record):
    """A numeric column, which counts as 0 where the boolean column `only_if` is false."""

    column: str
    only_if: str | None = None


class ScorecardRecord(Record):
    """`weights` has a row per adjusted score. The other fields have an entry per cell."""

    weights: list[list[float]]
    thresholds: list[list[Threshold]]
    probabilities: list[Probability]


class ScorecardRuleRecord(Record, tag="scorecards"):
    actions: list[Value]
    inputs: list[InputRecord]
    is_ordered: bool
    default_action: Index
    eligible: list[tuple[Index, str]]
    uses: list[str]
    cells: list[list[Value]]
    scorecards: list[ScorecardRecord]


def encode_inputs(layout: ScorecardLayout) -> list[InputRecord]:
    return [
        InputRecord(name.column, name.flag)
        if isinstance(name, MaskedColumn)
        else InputRecord(str(name))
        for name in layout.columns
    ]


def decode_layout(record: ScorecardRuleRecord) -> ScorecardLayout:
    eligible, action_count = frozendict(record.eligible), len(record.actions)
    require_valid(
        max([record.default_action, *eligible]) < action_count, "an action index is out of range"
    )
    require_valid(
        not (eligible and record.is_ordered) and record.default_action not in eligible,
        "an action that is always eligible has an eligibility column",
    )
    columns = tuple(
        each.column if each.only_if is None else MaskedColumn(each.column, each.only_if)
        for each in record.inputs
    )
    return ScorecardLayout(
        columns, action_count, record.is_ordered, record.default_action, eligible
    )


def encode_scorecard(scorecard: Scorecard, probabilities: Floats) -> ScorecardRecord:
    thresholds = [
        [str(value) if np.isinf(value) else value for value in row]
        for row in scorecard.thresholds.tolist()
    ]
    return ScorecardRecord(scorecard.weights.tolist(), thresholds, probabilities.tolist())  # type: ignore[arg-type]


def decode_scorecard(
    record: ScorecardRecord, layout: ScorecardLayout, cell_count: int
) -> Scorecard:
    thresholds = decode_floats(record.thresholds, cell_count, layout.threshold_count)
    require_valid(
        (thresholds[:, :-1] <= thresholds[:, 1:]).all()
        if layout.is_ordered
        else np.isfinite(thresholds).all(),
        "its thresholds are out of order or infinite",
    )
    weights = decode_floats(record.weights, layout.score_count, len(layout.columns))
    return Scorecard(weights, thresholds)
