"""Searches for one deterministic scorecard, starting from the average of the best mixture."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.families.scorecards.layout import Scorecard
from fairopt.families.scorecards.linking import LinkingMap
from fairopt.families.scorecards.space import Boundary, ScorecardSpace, find_separating_decimal
from fairopt.solvers.bilinear_relaxation import RatioConstraints
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.elastic_program import ElasticProgram, PointSelector

_logger = logging.getLogger(__name__)

type Candidates = tuple[Floats, Callable[[int], Scorecard]]
"""A row of linking variables per scorecard, and the function that builds one from its index."""

_MAX_SEARCHES = 12  # over all the programs of one model; later ones only select a candidate
_TARGET_GAP = 5e-4  # of the scaled objective, from the mixture's
_GRID_SIZE, _WINDOW_SIZE = 256, 256  # a sweep's candidates: over all rows, and near the threshold
_MAX_SWEEPS_PER_SCORECARD = 8
_REPAIR_PASS_COUNT, _MAX_REPAIR_SWEEPS = 3, 300
_MAX_STORED_VALUES = 4_000_000
_MAX_RADIUS, _MIN_RADIUS = 0.2, 2e-4  # relative to the spread of the points
_RADIUS_DECAY, _MAX_STEPS = 0.75, 48
_MIN_KERNEL_ROWS = 60
_COARSE_MULTIPLIERS, _FINE_MULTIPLIERS = (1.3, 0.75), (1.1, 0.9)
_DISTANT_MULTIPLIERS = (1.6, 0.5, 2.2, 4.0)  # tried only while the gap exceeds _RESTART_GAP
_RESTART_MULTIPLIERS, _RESTART_GAP = (2.0, 4.0, 0.5), 0.01
_PERTURBATION_SIZES = np.geomspace(0.3, 0.02, 6)


class ScorecardSearch:
    """Keeps its candidates across programs that have the same linking variables.

    `noise_level` is the order of the scaled objective's sampling error, or 0 without labels.
    """

    def __init__(
        self,
        space: ScorecardSpace,
        linking: LinkingMap,
        ratios: Sequence[RatioConstraints],
        deadline: Deadline,
        noise_level: float,
    ) -> None:
        self._ratios, self._noise_level = ratios, noise_level
        self._space, self._linking, self._deadline = space, linking, deadline
        self._candidates: list[Candidates] = []
        self._remaining_searches, self._stored_count = _MAX_SEARCHES, 0
        self._rng = np.random.default_rng(0)

    def find_scorecard(
        self,
        program: ElasticProgram,
        guide: ElasticProgram,
        known: Candidates,
        start: Scorecard,
        target: float,
    ) -> Scorecard | None:
        """Return the best feasible scorecard found, stopping near the scaled objective `target`.

        `guide` is `program` with the ratios linearized, which the trust-region steps follow.
        """
        self._selector = PointSelector(program, self._deadline)
        self._best, self._target = start, target
        for candidates in [known, *self._candidates]:
            self._select_candidate(*candidates)
        if self._remaining_searches:
            self._remaining_searches -= 1
            self._sweep_thresholds(start)
            if start.thresholds.size > 1 or len(self._space.adjustment_indices) > 1:
                self._run_trust_region(guide, start)
            self._search_weights(start)
            if self._space.layout.is_ordered and start.thresholds.size > 1:
                self._restart_trust_region(guide, start)
        _logger.debug("scorecard search: %g, mixture %g", self._selector.objective, target)
        return self._best if self._selector.is_feasible else None

    @property
    def _should_stop(self) -> bool:
        return self._selector.objective >= self._target - _TARGET_GAP or self._deadline.expired

    def _select_candidate(self, values: Floats, build: Callable[[int], Scorecard]) -> int | None:
        """Update the incumbent from the rows of `values`, and return the index of a better one."""
        is_allowed = np.ones(len(values), dtype=bool)
        for ratios in self._ratios:
            is_allowed &= ratios.check_points(self._linking.variables, values)
        index = self._selector.select_point(values, is_allowed)
        if index is not None:
            self._best = build(index)
        return index

    def _add_candidates(self, values: Floats, build: Callable[[int], Scorecard]) -> int | None:
        self._stored_count += values.size
        if self._stored_count <= _MAX_STORED_VALUES:
            self._candidates.append((values, build))
        return self._select_candidate(values, build)

    def _evaluate_scorecard(self, scorecard: Scorecard) -> tuple[Floats, Ints, Floats]:
        """Return the margins, the actions and the linking variables."""
        margins = self._space.layout.compute_margins(scorecard, self._space.inputs)
        actions = self._space.layout.select_actions(margins)
        values = self._linking.offset + self._linking.compute_cell_values(actions).sum(axis=0)
        return margins, actions, values

    def _scale_adjustment(self, scorecard: Scorecard, multiplier: float) -> Scorecard:
        weights = scorecard.weights.copy()
        weights[:, self._space.adjustment_indices] *= multiplier
        return self._space.build_scorecard(weights, self._space.center_thresholds(scorecard))

    def _restart_trust_region(self, program: ElasticProgram, start: Scorecard) -> None:
        """A mixture of very different scorecards has an average that is far from feasible."""
        for multiplier in _RESTART_MULTIPLIERS:
            if self._selector.objective < self._target - _RESTART_GAP:
                self._run_trust_region(program, self._scale_adjustment(start, multiplier))

    def _search_weights(self, start: Scorecard) -> None:
        """Sweep the thresholds of multiples of the adjustment, then of random changes to it."""
        space, columns = self._space, self._space.adjustment_indices
        if not len(columns):
            return
        for multiplier in _COARSE_MULTIPLIERS:
            self._sweep_thresholds(self._scale_adjustment(start, multiplier))
        for multiplier in _DISTANT_MULTIPLIERS:
            if self._selector.objective < self._target - _RESTART_GAP:
                self._sweep_thresholds(self._scale_adjustment(start, multiplier))
        # Among many similar weights, some meet the constraints by sampling error alone.
        if self._selector.objective >= self._target - self._noise_level:
            return
        for multiplier in _FINE_MULTIPLIERS:
            self._sweep_thresholds(self._scale_adjustment(start, multiplier))
        for size in _PERTURBATION_SIZES:
            is_constant = not self._best.weights.any()
            center = start if is_constant else self._best
            weights = center.weights.copy()
            noise = self._rng.normal(size=(len(weights), len(columns))) / np.sqrt(len(columns))
            weights[:, columns] += (
                noise * size * space.compute_spread(weights) / space.deviations[columns]
            )
            self._sweep_thresholds(space.build_scorecard(weights, space.center_thresholds(center)))

    def _sweep_thresholds(self, scorecard: Scorecard) -> None:
        """Try many values of one threshold at a time, keeping each that improves the incumbent."""
        positions = list(product(*map(range, scorecard.thresholds.shape)))
        for choice in self._rng.permutation(len(positions))[:_MAX_SWEEPS_PER_SCORECARD]:
            if self._should_stop:
                return
            if (
                self._add_candidates(*self._sweep_threshold(scorecard, *positions[choice]))
                is not None
            ):
                scorecard = self._best

    def _sweep_threshold(self, scorecard: Scorecard, cell: int, index: int) -> Candidates:
        """Return the linking variables at several values of one threshold, and their builder."""
        space, origin = self._space, scorecard.thresholds[cell, index]
        if np.isinf(origin):
            origin = (scorecard.weights @ space.means)[0]
            scorecard = _replace_threshold(scorecard, cell, index, origin)
        margins, actions, values = self._evaluate_scorecard(scorecard)
        boundary = space.find_boundary(margins, actions, index)
        rows = np.flatnonzero((space.inputs.cells == cell) & np.isfinite(boundary.margins))
        if not len(rows):
            return values[None, :], lambda _: scorecard
        keys = boundary.margins[rows]
        order = np.argsort(-keys)
        rows, keys, selected_count = rows[order], keys[order], np.count_nonzero(keys >= 0)
        padding = np.inf if space.layout.is_ordered else space.compute_spread(scorecard.weights)
        padded = np.concatenate([[keys[0] + padding], keys, [keys[-1] - padding]]) + origin
        tie_width = space.compute_tie_width(scorecard.weights) + 4 * np.spacing(abs(origin))
        counts = np.flatnonzero(padded[:-1] - padded[1:] > tie_width)
        if not len(counts):  # all margins tie within round-off error
            return values[None, :], lambda _: scorecard
        is_kept = np.zeros(len(counts), dtype=bool)
        nearest = int(np.searchsorted(counts, selected_count))
        is_kept[:: 1 + len(counts) // _GRID_SIZE] = is_kept[-1] = True
        is_kept[max(nearest - _WINDOW_SIZE // 2, 0) : nearest + _WINDOW_SIZE // 2] = True
        counts = counts[is_kept]
        bounds = np.union1d(counts, [0, selected_count])
        changes = self._linking.sum_changes(
            rows, boundary.lower[rows], boundary.upper[rows], bounds
        )
        totals = np.zeros((len(bounds), len(values)))
        np.cumsum(changes, axis=0, out=totals[1:])
        totals += values - totals[np.searchsorted(bounds, selected_count)]
        build = partial(_separate_rows, scorecard, cell, index, padded[counts + 1], padded[counts])
        return totals[np.searchsorted(bounds, counts)], build

    def _run_trust_region(self, program: ElasticProgram, scorecard: Scorecard) -> None:
        """Apply sequential linear programming to the thresholds and the adjustment's weights."""
        space, columns = self._space, self._space.adjustment_indices
        spread = space.compute_spread(scorecard.weights)
        weight_radius = 1 / np.sqrt(max(len(columns), 1))
        radius, previous_step = _MAX_RADIUS * spread, None
        for _ in range(_MAX_STEPS):
            margins, actions, values = self._evaluate_scorecard(scorecard)
            self._add_candidates(values[None, :], [scorecard].__getitem__)
            if self._should_stop:
                return
            weight_slopes = np.zeros((space.layout.score_count, len(columns), len(values)))
            threshold_slopes = np.zeros((*scorecard.thresholds.shape, len(values)))
            for index in range(space.layout.threshold_count):
                boundary = space.find_boundary(margins, actions, index)
                by_column, by_cell = self._estimate_slopes(boundary, radius)
                weight_slopes[index % len(weight_slopes)] += by_column * weight_radius
                threshold_slopes[:, index] = -by_cell
            slopes = [each.reshape(-1, len(values)) for each in (weight_slopes, threshold_slopes)]
            step = program.solve_step(
                values, radius * np.vstack(slopes), self._linking.resolution, self._deadline
            )
            if step is None:
                return
            weight_step, threshold_step = np.split(radius * step, [len(slopes[0])])
            weights = scorecard.weights.copy()
            weight_step = weight_step.reshape(len(weights), len(columns))
            weights[:, columns] += weight_step * weight_radius / space.deviations[columns]
            thresholds = space.center_thresholds(scorecard)
            thresholds += threshold_step.reshape(thresholds.shape)
            scorecard = space.build_scorecard(weights, thresholds)
            # Steps that keep their direction have not reached the optimum yet.
            if previous_step is None or step @ previous_step <= step @ step / 2:
                radius *= _RADIUS_DECAY
            if radius < _MIN_RADIUS * spread:
                break
            previous_step = step
        self._repair_thresholds(program, scorecard)

    def _repair_thresholds(self, program: ElasticProgram, scorecard: Scorecard) -> None:
        """Apply coordinate descent to the violation of `scorecard`, and then to its objective."""
        selector = PointSelector(program, self._deadline)  # the incumbent would reject every step
        positions = list(product(*map(range, scorecard.thresholds.shape)))
        passes = positions * (_REPAIR_PASS_COUNT if len(positions) > 1 else 1)
        for position in passes[:_MAX_REPAIR_SWEEPS]:
            if self._should_stop:
                return
            values, build = self._sweep_threshold(scorecard, *position)
            self._add_candidates(values, build)
            if (index := selector.select_point(values, np.ones(len(values), bool))) is not None:
                scorecard = build(index)

    def _estimate_slopes(self, boundary: Boundary, radius: float) -> tuple[Floats, Floats]:
        """Differentiate the linking variables with a uniform kernel around `boundary`.

        The results are with respect to each standardized weight, and to each cell's points.
        """
        space, distances = self._space, np.abs(boundary.margins)
        rank = min(_MIN_KERNEL_ROWS * space.cells.size, len(distances) // 4)
        nearest = np.partition(distances, rank)[rank]
        bandwidth = max(radius, nearest if np.isfinite(nearest) else 0.0)
        rows = np.flatnonzero(distances <= bandwidth)
        rows = rows[np.argsort(space.inputs.cells[rows], kind="stable")]
        switch = partial(
            self._linking.sum_changes, rows, boundary.lower[rows], boundary.upper[rows]
        )
        by_cell = switch(np.searchsorted(space.inputs.cells[rows], np.arange(space.cells.size + 1)))
        by_column = np.zeros((len(space.adjustment_indices), by_cell.shape[1]))
        for index, column in enumerate(space.adjustment_indices):
            by_column[index] = switch(np.array([0, len(rows)]), space.design[column, rows])[0]
        return by_column / (2 * bandwidth), by_cell / (2 * bandwidth)


def _replace_threshold(scorecard: Scorecard, cell: int, index: int, value: float) -> Scorecard:
    thresholds = scorecard.thresholds.copy()
    thresholds[cell, index] = value
    return Scorecard(scorecard.weights, thresholds)


def _separate_rows(
    scorecard: Scorecard, cell: int, index: int, lows: Floats, highs: Floats, choice: int
) -> Scorecard:
    value = find_separating_decimal(lows[choice], highs[choice])
    return _replace_threshold(scorecard, cell, index, value)
