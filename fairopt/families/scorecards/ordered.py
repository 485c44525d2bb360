"""Scorecards with one adjusted score and nested thresholds, for two or more ordered actions."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import override

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.data.dataset import Grouping
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.families.scorecards.space import (
    Boundary,
    LinearRegression,
    ScorecardSpace,
    find_separating_decimal,
)
from fairopt.families.thresholds.nested_thresholds import find_nested_thresholds
from fairopt.families.thresholds.sorting import sort_by_cell_and_score

_MIN_SCORE_SLOPE = 1e-3  # relative to the greatest standardized slope
_LOCAL_SHARE = 0.4  # of the rows, those nearest to a threshold


class OrderedSpace(ScorecardSpace):
    """The weight of `score` is 1, so a higher score never gives a lower action."""

    def __init__(
        self, cells: Grouping, action_count: int, score: str, adjust_by: Sequence[str]
    ) -> None:
        layout = ScorecardLayout((score, *adjust_by), action_count, is_ordered=True)
        super().__init__(layout, cells, np.arange(len(layout.columns)) > 0)
        self._regression = LinearRegression.from_design(
            self.design, self.row_weights, self.inputs.cells, cells.size
        )

    @override
    def list_constant_scorecards(self) -> list[Scorecard]:
        weights = np.zeros((1, len(self.layout.columns)))
        levels = np.tile(np.arange(self.layout.threshold_count), (self.cells.size, 1))
        return [
            Scorecard(weights, np.where(levels < action, -np.inf, np.inf))
            for action in range(self.layout.action_count)
        ]

    @override
    def fit_scorecards(self, gains: Floats) -> Iterator[Scorecard]:
        increments = np.diff(gains, axis=0)
        slopes = self._regression.fit_slopes(gains[-1] - gains[0])
        scorecard = self._fit_thresholds(slopes, increments)
        yield scorecard
        # The gain need not be linear in the columns, and only its zero crossing matters.
        distances = np.abs(self.layout.compute_margins(scorecard, self.inputs))
        levels, rows = np.nonzero(np.isfinite(distances))
        if len(rows):
            distances, rank = distances[levels, rows], int(_LOCAL_SHARE * len(rows))
            nearest = np.flatnonzero(distances <= np.partition(distances, rank)[rank])
            levels, rows = levels[nearest], rows[nearest]
            regression = LinearRegression.from_design(
                self.design.take(rows, axis=1),
                self.row_weights[rows],
                self.inputs.cells[rows] * len(increments) + levels,
                scorecard.thresholds.size,
            )
            yield self._fit_thresholds(regression.fit_slopes(increments[levels, rows]), increments)

    def _fit_thresholds(self, slopes: Floats, increments: Floats) -> Scorecard:
        """Return the best thresholds in each cell on the points that `slopes` define."""
        slopes[0] = max(slopes[0], _MIN_SCORE_SLOPE * np.abs(slopes).max()) or 1.0
        weights = slopes / self.deviations
        weights = self.round_weights(weights[None, :] / weights[0])
        order, points, starts = sort_by_cell_and_score(
            self.inputs.cells, self.cells.size, self.inputs.compute_points(weights[0])
        )
        tie_width, thresholds = self.compute_tie_width(weights), []
        for start, stop in pairwise(starts.tolist()):
            padded = np.concatenate([[np.inf], points[start:stop], [-np.inf]])
            totals = np.zeros((len(increments), stop - start + 1))
            np.cumsum(increments.take(order[start:stop], axis=1), axis=1, out=totals[:, 1:])
            totals[:, padded[:-1] - padded[1:] <= tie_width] = -np.inf
            counts, _ = find_nested_thresholds(totals[::-1])
            thresholds.append([find_separating_decimal(padded[n + 1], padded[n]) for n in counts])
        return Scorecard(weights, np.array(thresholds))

    @override
    def find_boundary(self, margins: Floats, actions: Ints, threshold_index: int) -> Boundary:
        lower = actions - (margins[threshold_index] >= 0)
        return Boundary(margins[threshold_index], lower, lower + 1)
