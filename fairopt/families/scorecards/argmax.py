"""Scorecards with an adjusted score per action, for classes and for tasks."""

from collections.abc import Hashable, Iterator, Sequence
from typing import override

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.action_space import ActionSpace
from fairopt.data.dataset import Grouping
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.families.scorecards.space import Boundary, LinearRegression, ScorecardSpace

_ROUND_OFF = 1e-10


class ArgmaxSpace(ScorecardSpace):
    """`scores` has the column of each action, except that the default action may be the last.

    If `shares_scores`, as for class probabilities, each action's points may read every score.
    """

    def __init__(
        self,
        cells: Grouping,
        action_space: ActionSpace,
        scores: Sequence[Hashable],
        adjust_by: Sequence[str],
        shares_scores: bool,
    ) -> None:
        layout = ScorecardLayout(
            (*scores, *adjust_by),
            action_space.size,
            is_ordered=False,
            default_action=action_space.default_index,
            eligibility_columns=action_space.eligibility,
        )
        indices = np.arange(len(layout.columns))
        super().__init__(layout, cells, indices >= len(scores))
        self._score_count, self._shares_scores = len(scores), shares_scores
        self._regressors = [
            indices if shares_scores else np.append(action, indices[len(scores) :])
            for action in range(len(scores))
        ]
        self._regressions = (
            [self._create_regression(0)] * len(scores)
            if shares_scores
            else list(map(self._create_regression, range(len(scores))))
        )

    def _create_regression(self, action: int) -> LinearRegression:
        weights = np.where(self.inputs.ineligible.get(action, False), 0.0, self.row_weights)
        design = self.design[self._regressors[action]]
        return LinearRegression.from_design(design, weights, self.inputs.cells, self.cells.size)

    @override
    def list_constant_scorecards(self) -> list[Scorecard]:
        weights = np.zeros((self.layout.action_count, len(self.layout.columns)))
        return [
            Scorecard(weights, np.tile(-indicator, (self.cells.size, 1)))
            for indicator in np.eye(self.layout.action_count)
        ]

    @override
    def fit_scorecards(self, gains: Floats) -> Iterator[Scorecard]:
        slopes = np.zeros((self.layout.action_count, len(self.layout.columns)))
        intercepts = np.zeros((self.cells.size, self.layout.action_count))
        for action, regression in enumerate(self._regressions):
            targets = np.where(self.inputs.ineligible.get(action, False), 0.0, gains[action])
            slopes[action, self._regressors[action]] = fitted = regression.fit_slopes(targets)
            intercepts[:, action] = (
                regression.compute_means(targets) - fitted @ regression.cell_means
            )
        slopes[np.abs(slopes) < _ROUND_OFF * np.abs(intercepts).max()] = 0  # from constant gains
        weights = slopes / self.deviations
        if self._shares_scores:  # a term that is common to all actions changes no decision
            is_own_score = np.eye(len(weights), len(self.layout.columns)) > 0
            weights -= np.nanmedian(np.where(is_own_score, np.nan, weights), axis=0)
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        # The gains have an arbitrary scale, and the points are in the units of the scores.
        own_weights = np.abs(weights.diagonal()[: self._score_count])
        scale = own_weights.max() or np.abs(intercepts).max() or 1.0
        yield self.build_scorecard(weights / scale, -intercepts / scale)

    @override
    def find_boundary(self, margins: Floats, actions: Ints, threshold_index: int) -> Boundary:
        lower, rows = actions.copy(), np.flatnonzero(actions == threshold_index)
        others = margins.take(rows, axis=1)
        others[threshold_index] = -np.inf
        lower[rows] = self.layout.select_actions(others)
        differences = margins[threshold_index] - margins[lower, np.arange(len(lower))]
        differences[lower == threshold_index] = np.inf  # no other action is eligible
        return Boundary(differences, lower, np.full(len(lower), threshold_index))
