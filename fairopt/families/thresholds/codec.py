"""The saved record of a threshold rule: for each cell, its score intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import (
    MAX_ARRAY_SIZE,
    decode_probabilities,
    require_valid,
)
from fairopt.rules.serialization.values import Value, encode_values


class IntervalRecord(Record):
    """A score interval with the lower bound `floor`, which is null for minus infinity.

    `chances` holds the probabilities of consecutive actions from index `first`; the rest are 0.
    """

    floor: float | None
    chances: list[Probability]
    first: Index = 0


class CellRecord(Record):
    values: list[Value]
    bands: list[IntervalRecord]


class ThresholdRecord(Record, tag="thresholds"):
    actions: list[Value]
    score: str
    uses: list[str]
    cells: list[CellRecord]
    whole_scores: bool


def encode_cells(
    keys: Sequence[tuple[Any, ...]], cell_indices: Ints, lower_bounds: Floats, distributions: Floats
) -> list[CellRecord]:
    """Group the intervals, given as three parallel arrays, by their cell in `keys`."""
    cells = [CellRecord(encode_values(key), []) for key in keys]
    for index, bound, row in zip(cell_indices, lower_bounds.tolist(), distributions, strict=True):
        first, last = np.flatnonzero(row)[[0, -1]].tolist() if len(row) > 2 else (0, 1)
        cells[index].bands.append(
            IntervalRecord(
                None if bound == -np.inf else bound, row[first : last + 1].tolist(), first
            )
        )
    return cells


def decode_intervals(cells: Sequence[CellRecord], action_count: int) -> tuple[Ints, Floats, Floats]:
    """Return each interval's cell index, lower bound and action distribution."""
    interval_counts = [len(cell.bands) for cell in cells]
    intervals = [interval for cell in cells for interval in cell.bands]
    array_size = max(len(intervals) * action_count, len(cells) * max(interval_counts))
    require_valid(array_size <= MAX_ARRAY_SIZE, "it has too many score intervals")
    for cell in cells:
        bounds = [interval.floor for interval in cell.bands]
        is_sorted = (np.diff(np.array(bounds[1:], dtype=float)) >= 0).all()
        require_valid(
            bounds[:1] == [None] and None not in bounds[1:] and is_sorted,
            "its score intervals are out of order",
        )
    distributions = np.zeros((len(intervals), action_count))
    for row, interval in zip(distributions, intervals, strict=True):
        stop = interval.first + len(interval.chances)
        require_valid(stop <= action_count, "a score interval has too many probabilities")
        row[interval.first : stop] = interval.chances
    return (
        np.repeat(np.arange(len(cells)), interval_counts),
        np.array([-np.inf if each.floor is None else each.floor for each in intervals]),
        decode_probabilities(distributions, *distributions.shape),
    )
