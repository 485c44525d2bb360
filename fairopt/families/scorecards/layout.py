"""A scorecard, and the two ways in which it selects an action."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Scorecard:
    """The parameters of a deterministic rule. `ScorecardLayout` defines their meaning."""

    weights: Floats
    """A row per adjusted score, and a column per numeric input."""
    thresholds: Floats
    """A row per cell, and a column per threshold."""


@dataclass(frozen=True, eq=False)
class ScorecardInputs:
    """The columns that a scorecard reads, and the cell of each row."""

    numbers: Sequence[Floats]
    cells: Ints
    ineligible: Mapping[int, Bools]

    def compute_points(self, weights: Floats) -> Floats:
        """Return the weighted sum of `numbers`, in the order in which SQL adds them."""
        points = np.zeros(len(self.cells))
        for index in np.flatnonzero(weights).tolist():
            points += weights[index] * self.numbers[index]
        return points


@dataclass(frozen=True, eq=False)
class ScorecardLayout:
    """The inputs and actions of a scorecard.

    If `is_ordered`, there is one adjusted score, and the index of the action is the number of
    thresholds that it reaches. Otherwise each action has an adjusted score and a threshold, and
    the eligible action with the greatest difference between the two is selected.
    """

    columns: tuple[Hashable, ...]
    action_count: int
    is_ordered: bool
    default_action: int = 0
    """The action that takes exact ties. Among other actions, the lowest index does."""
    eligibility_columns: Mapping[int, str] = frozendict()

    @property
    def score_count(self) -> int:
        return 1 if self.is_ordered else self.action_count

    @property
    def threshold_count(self) -> int:
        return self.action_count - self.is_ordered

    @property
    def tie_order(self) -> list[int]:
        return list(dict.fromkeys([self.default_action, *range(self.action_count)]))

    def read_inputs(self, dataset: Dataset, cells: Ints) -> ScorecardInputs:
        flags = self.eligibility_columns.items()
        return ScorecardInputs(
            list(map(dataset.get_numeric_column, self.columns)),
            cells,
            {action: ~dataset.get_boolean_column(name) for action, name in flags},
        )

    def compute_margins(self, scorecard: Scorecard, inputs: ScorecardInputs) -> Floats:
        """Return the points minus each threshold (first axis) of each row; -inf if ineligible."""
        points = np.array(list(map(inputs.compute_points, scorecard.weights)))
        margins: Floats = points - scorecard.thresholds.T.take(inputs.cells, axis=1)
        for action, is_ineligible in inputs.ineligible.items():
            margins[action, is_ineligible] = -np.inf
        return margins

    def select_actions(self, margins: Floats) -> Ints:
        """Return each row's action index. NaN, after an overflow, ranks highest as in SQL."""
        if self.is_ordered:
            counts: Ints = len(margins) - (margins < 0).sum(axis=0)
            return counts
        return np.take(self.tie_order, margins[self.tie_order].argmax(axis=0))

    def compute_actions(self, scorecard: Scorecard, inputs: ScorecardInputs) -> Ints:
        return self.select_actions(self.compute_margins(scorecard, inputs))
