"""The threshold rule: within each cell, a step function from the score to a distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fairopt._util.arrays import Floats, Ints, iterate_chunks, rank_within
from fairopt._util.formatting import (
    escape_control_characters,
    format_exact,
    format_number,
)
from fairopt.data.dataset import Dataset, describe_groups
from fairopt.data.precision import get_representations
from fairopt.families.thresholds.codec import ThresholdRecord, decode_intervals, encode_cells
from fairopt.rules.cells import list_known_values, map_patterns_to_cells
from fairopt.rules.margins import DecisionMargins, compute_threshold_margins
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.validation import decode_actions, decode_group_keys, require_valid
from fairopt.rules.serialization.values import encode_values
from fairopt.spec.required_columns import RequiredColumns
lazy from fairopt.families.thresholds.sql import (
    IntervalDistribution,
    emit_interval_index,
    emit_threshold_decision,
)
lazy from fairopt.rules.sql.column_reader import ColumnReader
lazy from fairopt.rules.sql.expressions import Sql


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdRule(Rule):
    """Partitions each cell's scores into intervals, each with one action distribution.

    The intervals are sorted by cell, then by lower bound. A cell's first lower bound is -inf.
    """

    score: str
    uses: tuple[str, ...]
    actions: tuple[Any, ...]
    cells: tuple[tuple[Any, ...], ...]
    """For each cell, its values in the columns `uses`."""
    cell_indices: Ints
    """For each interval, its index in `cells`."""
    lower_bounds: Floats
    """For each interval, its inclusive lower bound."""
    distributions: Floats
    """For each interval, its action distribution."""
    has_integer_scores: bool

    record_type: ClassVar[type[ThresholdRecord]] = ThresholdRecord

    @property
    def known_values(self) -> dict[str, tuple[Any, ...]]:
        return list_known_values(self.uses, self.cells)

    @property
    def required_columns(self) -> RequiredColumns:
        return RequiredColumns((self.score,), self.uses)

    @property
    def is_deterministic(self) -> bool:
        return bool(np.count_nonzero(self.distributions) == len(self.distributions))

    @property
    def is_binary_selection(self) -> bool:
        return True

    @property
    def score_thresholds(self) -> Floats:
        return self.lower_bounds[np.isfinite(self.lower_bounds)]

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        scores = dataset.get_numeric_column(self.score)
        return ActionProbabilities(
            self.find_intervals(dataset, dataset.pattern_codes, scores), self.distributions
        )

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        scores = dataset.get_numeric_column(self.score)
        intervals = self.find_intervals(dataset, dataset.pattern_codes, scores)
        # The bound after a cell's last interval is the next cell's -inf, which is ignored.
        bounds = np.array([*map(round_for_display, self.lower_bounds.tolist()), np.inf])
        # A float32 score may be below the printed bound of its interval.
        thresholds = np.minimum(bounds[intervals], scores), bounds[intervals + 1]
        return compute_threshold_margins(scores, scores, thresholds)

    def find_intervals(self, dataset: Dataset, pattern_codes: Ints, scores: Floats) -> Ints:
        """Return the interval index of each pair of a pattern of `dataset` and a score."""
        lower_bounds, interval_by_slot, width = self._search_table
        first_slots = map_patterns_to_cells(dataset, self.uses, self.cells) * width
        intervals = np.empty(len(pattern_codes), dtype=np.intp)
        for rows in iterate_chunks(len(pattern_codes)):
            slots, stride = first_slots.take(pattern_codes[rows]), width // 2
            while stride:  # a branchless binary search, vectorized over the rows
                slots += stride * (scores[rows] >= lower_bounds[stride:].take(slots))
                stride //= 2
            interval_by_slot.take(slots, out=intervals[rows], mode="clip")
        return intervals

    @cached_property
    def _search_table(self) -> tuple[Floats, Ints, int]:
        """The lower bounds and interval indices, padded to `width` = 2^k slots per cell."""
        ranks = rank_within(self.cell_indices)
        width = 1 << int(ranks.max()).bit_length()
        lower_bounds = np.full(len(self.cells) * width, np.inf)
        interval_by_slot = np.zeros(len(lower_bounds), dtype=np.intp)
        slots = self.cell_indices * width + ranks
        lower_bounds[slots], interval_by_slot[slots] = self.lower_bounds, np.arange(len(slots))
        return lower_bounds, interval_by_slot, width

    def emit_decision(self, reader: ColumnReader, actions: Sequence[Sql]) -> Sql | None:
        """Return one comparison with the cell's threshold, if that is the whole rule."""
        if len(actions) != 2 or not self.is_deterministic:
            return None
        is_selected, thresholds = self.distributions[:, 1] > 0, np.full(len(self.cells), np.inf)
        np.minimum.at(thresholds, self.cell_indices[is_selected], self.lower_bounds[is_selected])
        if (is_selected != (self.lower_bounds >= thresholds[self.cell_indices])).any():
            return None
        by_cell = dict(zip(self.cells, thresholds.tolist(), strict=True))
        return emit_threshold_decision(reader, self.score, self.uses, by_cell, actions)

    def emit_distribution(self, reader: ColumnReader) -> IntervalDistribution:
        score = reader.read_number(self.score)
        cell = reader.require_value(
            "cell", self, reader.read_cell(self.uses, self.cells, self.known_values)
        )
        interval_index = emit_interval_index(score, cell, self.cell_indices, self.lower_bounds)
        return IntervalDistribution(interval_index, self.distributions, reader)

    def encode_record(self) -> ThresholdRecord:
        actions = encode_values(self.actions)
        cells = encode_cells(self.cells, self.cell_indices, self.lower_bounds, self.distributions)
        return self.record_type(
            actions, self.score, list(self.uses), cells, self.has_integer_scores
        )

    @classmethod
    def decode_record(cls, record: ThresholdRecord, context: DecodeContext) -> Self:
        actions = decode_actions(record.actions)
        keys = decode_group_keys([cell.values for cell in record.cells], record.uses)
        intervals = decode_intervals(record.cells, len(actions))
        cls._validate_actions(actions)
        return cls(record.score, tuple(record.uses), actions, keys, *intervals, record.whole_scores)

    @staticmethod
    def _validate_actions(actions: tuple[Any, ...]) -> None:
        require_valid(len(actions) == 2, "a threshold rule must have two actions")

    def describe_lines(self) -> list[str]:
        by_cell = np.split(
            np.arange(len(self.cell_indices)), np.flatnonzero(np.diff(self.cell_indices)) + 1
        )
        return [
            f"{cell}: {self._describe_intervals(intervals)}"
            for cell, intervals in zip(describe_groups(self.uses, self.cells), by_cell, strict=True)
        ]

    def _describe_intervals(self, intervals: Ints) -> str:
        bounds = list(map(round_for_display, self.lower_bounds[intervals].tolist()))
        probabilities = self.distributions[intervals, 1]
        clauses = [f"with probability {format_probability(p)}" for p in probabilities]
        if len(intervals) == 1:
            subject = {0.0: "no one", 1.0: "everyone"}.get(probabilities[0], f"anyone {clauses[0]}")
            return f"select {subject}"
        score = escape_control_characters(self.score)
        top = f"select at {score} {format_exact(bounds[-1])} and above"
        phrases = [top if probabilities[-1] == 1 else f"{top}, {clauses[-1]}"]
        for index in reversed(range(1, len(intervals) - 1)):
            low, high = bounds[index : index + 2]
            span = (
                f"at {format_exact(low)}"
                if self.has_integer_scores and high == low + 1
                else f"from {format_exact(low)} to below {format_exact(high)}"
            )
            phrases.append(f"{span}, {clauses[index]}")
        if probabilities[0]:
            phrases.append(f"below that, {clauses[0]}")
        return "; ".join(phrases)


def round_for_display(threshold: float) -> float:
    """Return 0.7 for 0.699999988..., which selects 0.7 both as a float32 and as a float64."""
    if threshold.is_integer():
        return threshold
    return max(threshold, get_representations(threshold)[0])


def format_probability(probability: float) -> str:
    """Format with three digits, or exactly if that would round to 1."""
    rounded = format_number(probability, 3)
    return format_exact(probability) if rounded == "1" else rounded


def build_selection_intervals(
    cell_indices: Ints, thresholds: Floats, weights: Floats
) -> tuple[Ints, Floats, Floats]:
    """Convert a mixture of thresholds to each interval's cell, lower bound and distribution.

    The selection probability at a score is the cell's share of `weights` on thresholds up to it.
    """
    interval_cells, lower_bounds, probabilities = [], [], []
    order = np.lexsort((thresholds, cell_indices))
    for indices in np.split(order, np.flatnonzero(np.diff(cell_indices[order])) + 1):
        cumulative = np.cumsum(weights[indices])
        shares = (cumulative / cumulative[-1]).tolist()
        steps = dict(zip(thresholds[indices].tolist(), shares, strict=True))
        steps.pop(np.inf, None)
        steps = {-np.inf: 0.0, **steps}
        interval_cells += [cell_indices[indices[0]]] * len(steps)
        lower_bounds += list(steps)
        probabilities += list(steps.values())
    selected = np.array(probabilities)
    distributions = np.column_stack([1 - selected, selected])
    return np.array(interval_cells), np.array(lower_bounds), distributions
