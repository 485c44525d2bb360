"""One threshold per cell, when only the levels of parity constraints connect the cells.

A rate is monotone in the threshold, so a box of level values confines each cell to a window of
candidates, and the sum of the windows' maxima bounds the box. If those maximizers admit common
levels, they are optimal in the box; otherwise the box is split between them. No LP is solved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.range_maximum import RangeMaximum
from fairopt.families.thresholds.bound_propagation import (
    extract_level_bounds,
    find_consistent_candidates,
)
from fairopt.families.thresholds.cell_rows import CellRow
from fairopt.families.thresholds.pricing import ThresholdPricingProblem, ThresholdSolution
from fairopt.solvers.branch_and_bound import BranchAndBound, Node
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram, SolveResult, Status
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE

_MAX_LEVELS_PER_COMPONENT = 3  # the number of boxes is exponential in it
_MAX_WINDOWS_PER_BATCH = 8192
_MIN_ROW_TOLERANCE = 1e-11
_MIN_LEVEL_CONFLICT = 1e-12


@dataclass(eq=False)
class _BoxBatch(Node):
    """Boxes of level values, with a row per level and a column per box."""

    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class _Component:
    """Cells and levels that share no row with any other."""

    cells: list[int]
    levels: list[int]
    rows: list[CellRow]


def search_levels(
    scaled: ScaledProgram,
    problem: ThresholdPricingProblem,
    rows: Sequence[CellRow],
    deadline: Deadline,
) -> ThresholdSolution | None:
    """Return None unless `rows` are all of the program's rows, and suit this search."""
    matrix, candidates, linking = scaled.matrix, problem.candidates, problem.linking_variables
    level_rows = [_widen_row(row) for row in rows if row.level is not None]
    if (
        len(rows) < len(matrix.row_lower)
        or np.count_nonzero(matrix.cost) > np.count_nonzero(matrix.cost[linking])
        or any((row.activities[1:] < row.activities[:-1]).any() for row in level_rows)
    ):
        return None
    components = _find_components(level_rows, problem.block_count)
    if any(len(component.levels) > _MAX_LEVELS_PER_COMPONENT for component in components):
        return None

    units = scaled.variable_unit[linking]
    gains = problem.compute_lagrangian_values(matrix.cost[linking] / units)
    for row in (_widen_row(row) for row in rows if row.level is None):
        is_violated = (row.activities < row.lower) | (row.activities > row.upper)
        gains[candidates.starts[row.cell] : candidates.starts[row.cell + 1]][is_violated] = -np.inf
    if any(row.level is not None and row.lower == row.upper for row in rows):
        level_bounds = extract_level_bounds(rows, candidates.starts)
        gains[~find_consistent_candidates(level_bounds, candidates.starts)] = -np.inf
    maxima, indices = RangeMaximum(gains), np.empty(problem.block_count, dtype=np.intp)
    values = np.clip(0.0, matrix.lower, matrix.upper)
    status, gap = Status.OPTIMAL, 0.0
    for component in components:
        search = _LevelSearch(component, maxima, candidates.starts, deadline)
        box = (side[component.levels, None] for side in (matrix.lower, matrix.upper))
        component_status, bound = search.search_tree(_BoxBatch(np.inf, *box))
        if search.incumbent is None:
            return ThresholdSolution(SolveResult(component_status))
        indices[component.cells], values[component.levels] = search.incumbent
        if component_status is not Status.OPTIMAL:
            status, gap = component_status, gap + bound - search.objective
    moments = candidates.sum_selected_moments(indices)
    values[linking] = (problem.linking_offset + moments @ problem.coefficients) / units
    objective = float(matrix.cost @ values + matrix.offset)
    result = scaled.unscale_result(SolveResult(status, values, objective, objective + gap))
    return problem.build_solution(result, indices, np.ones(len(indices)))


def _widen_row(row: CellRow) -> CellRow:
    """Allow for the round-off error of the cumulative sum in `row.activities`."""
    tolerance = max(_MIN_ROW_TOLERANCE, len(row.activities) * 2.0**-53)
    return replace(row, lower=row.lower - tolerance, upper=row.upper + tolerance)


def _find_components(rows: Sequence[CellRow], cell_count: int) -> list[_Component]:
    labels, first_cells = np.arange(cell_count), dict[int | None, int]()
    for row in rows:
        labels[labels == labels[row.cell]] = labels[first_cells.setdefault(row.level, row.cell)]
    components = {label: _Component([], [], []) for label in labels.tolist()}
    for cell, label in enumerate(labels.tolist()):
        components[label].cells.append(cell)
    for row in rows:
        component = components[int(labels[row.cell])]
        component.rows.append(row)
        if row.level is not None and row.level not in component.levels:
            component.levels.append(row.level)
    return list(components.values())


class _LevelSearch(BranchAndBound[_BoxBatch, tuple[Ints, Floats] | None]):
    """The incumbent holds a candidate index per cell, and a value per level."""

    def __init__(
        self, component: _Component, maxima: RangeMaximum, starts: Ints, deadline: Deadline
    ) -> None:
        super().__init__("threshold search", deadline, None, OBJECTIVE_TOLERANCE)
        self._maxima, cells = maxima, np.array(component.cells)
        self._offsets, self._sizes = starts[cells, None], np.diff(starts)[cells, None]
        cell_indices = {cell: index for index, cell in enumerate(component.cells)}
        level_indices: dict[int | None, int] = {v: i for i, v in enumerate(component.levels)}
        self._rows = [(cell_indices[r.cell], level_indices[r.level], r) for r in component.rows]

    def process_node(self, node: _BoxBatch) -> list[_BoxBatch]:
        starts, stops = self._find_windows(node)
        is_open = (starts < stops).all(axis=0)
        if not is_open.any():
            return []
        starts, stops = (side[:, is_open] + self._offsets for side in (starts, stops))
        indices = self._maxima.find_argmax(starts.ravel(), stops.ravel()).reshape(starts.shape)
        bounds = self._maxima.values.take(indices).sum(axis=0)
        lower, upper = node.lower[:, is_open], node.upper[:, is_open]

        least, greatest = lower.copy(), upper.copy()  # the levels that all maximizers admit
        for cell, level, row in self._rows:
            activities = row.activities.take(indices[cell] - self._offsets[cell])
            row_least, row_greatest = row.compute_level_interval(activities)
            np.maximum(least[level], row_least, out=least[level])
            np.minimum(greatest[level], row_greatest, out=greatest[level])
        conflicts = least - greatest
        is_feasible = (conflicts <= _MIN_LEVEL_CONFLICT).all(axis=0)
        midpoints = _compute_midpoints(least, greatest)
        if is_feasible.any():
            best = np.where(is_feasible, bounds, -np.inf).argmax()
            if is_feasible[best]:
                self.update_incumbent((indices[:, best], midpoints[:, best]), bounds[best])

        kept = np.flatnonzero(~is_feasible & (bounds > self.objective + self.gap_tolerance))
        kept = kept[np.argsort(-bounds[kept], kind="stable")]
        size = max(1, _MAX_WINDOWS_PER_BATCH // (3 * len(self._sizes)))
        return [
            _split_boxes(
                bounds[boxes[0]], *(a[:, boxes] for a in (lower, upper, midpoints, conflicts))
            )
            for boxes in (kept[start : start + size] for start in range(0, len(kept), size))
        ]

    def _find_windows(self, boxes: _BoxBatch) -> tuple[Ints, Ints]:
        """Return, per cell and box, the range of candidates that some level in the box admits."""
        stops = np.repeat(self._sizes, boxes.lower.shape[1], axis=1)
        starts = np.zeros_like(stops)
        for cell, level, row in self._rows:
            low, high = row.slope * boxes.lower[level], row.slope * boxes.upper[level]
            if row.slope < 0:
                low, high = high, low
            first = row.activities.searchsorted(row.lower - high)
            stop = row.activities.searchsorted(row.upper - low, side="right")
            np.maximum(starts[cell], first, out=starts[cell])
            np.minimum(stops[cell], stop, out=stops[cell])
        return starts, stops


def _compute_midpoints(first: Floats, second: Floats) -> Floats:
    """Return the mean of two ends, or a finite value between them if either is infinite."""
    has_finite_ends = np.isfinite(first) & np.isfinite(second)
    midpoints: Floats = np.minimum(np.maximum(0.0, first), second)
    midpoints[has_finite_ends] = (first[has_finite_ends] + second[has_finite_ends]) / 2
    return midpoints


def _split_boxes(
    bound: float, lower: Floats, upper: Floats, midpoints: Floats, conflicts: Floats
) -> _BoxBatch:
    """Split each box on its greatest conflict, and add its midpoint, which yields an incumbent."""
    is_split = conflicts.argmax(axis=0) == np.arange(len(conflicts))[:, None]
    return _BoxBatch(
        bound,
        np.concatenate([lower, np.where(is_split, midpoints, lower), midpoints], axis=1),
        np.concatenate([np.where(is_split, midpoints, upper), upper, midpoints], axis=1),
    )
