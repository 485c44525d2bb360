"""Bounds that single thresholds imply for the levels of parity constraints.

A parity constraint compares each group with a common level. If a group is one cell, each of its
candidates confines the level to an interval. An LP can mix candidates with disjoint intervals, but
a deterministic rule cannot.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.families.thresholds.cell_rows import CellRow
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_MAX_ELEMENTS = 10_000_000
_LEVEL_TOLERANCE = 4 * SOLVER_TOLERANCE


@dataclass(frozen=True, eq=False)
class LevelBounds:
    """The interval to which each candidate confines one level variable."""

    lower: Floats
    upper: Floats

    def compute_violation(self, indices: Ints) -> float:
        """Return a positive value if the intervals of `indices` have no common point."""
        return float(self.lower[indices].max() - self.upper[indices].min() - 2 * _LEVEL_TOLERANCE)

    def find_branching_level(self, indices: Ints) -> float:
        """Return a level such that each side excludes one of the conflicting `indices`."""
        return float(self.lower[indices].max() + self.upper[indices].min()) / 2


def extract_level_bounds(rows: Sequence[CellRow], starts: Ints) -> list[LevelBounds]:
    """Derive the bounds of each level in `rows`. `starts` has each cell's first candidate."""
    level_bounds: dict[int, LevelBounds] = {}
    for row in rows:
        if row.level is None:
            continue
        if row.level not in level_bounds:
            if len(level_bounds) * starts[-1] > _MAX_ELEMENTS:
                continue
            unbounded = np.full(starts[-1], np.inf)
            level_bounds[row.level] = LevelBounds(-unbounded, unbounded)
        bounds, indices = level_bounds[row.level], slice(*starts[row.cell : row.cell + 2])
        lower, upper = row.compute_level_interval(row.activities)
        bounds.lower[indices] = np.maximum(bounds.lower[indices], lower)
        bounds.upper[indices] = np.minimum(bounds.upper[indices], upper)
    return list(level_bounds.values())


def find_consistent_candidates(level_bounds: list[LevelBounds], starts: Ints) -> Bools:
    """Return a mask of the candidates whose intervals are nonempty and attainable.

    Under exact parity, the level must be attainable in every cell, which no LP bound detects.
    """
    allowed = np.ones(starts[-1], dtype=bool)
    for bounds in level_bounds:
        allowed &= bounds.lower <= bounds.upper + _LEVEL_TOLERANCE
        cells = map(slice, starts[:-1], starts[1:], strict=False)
        exact_cells = [cell for cell in cells if (bounds.lower[cell] >= bounds.upper[cell]).all()]
        if exact_cells:
            common_levels = bounds.lower[exact_cells[0]]
            for cell in exact_cells:
                common_levels = common_levels[
                    _find_close_values(common_levels, bounds.lower[cell][allowed[cell]])
                ]
            for cell in exact_cells:
                allowed[cell] &= _find_close_values(bounds.lower[cell], common_levels)
    return allowed


def _find_close_values(values: Floats, references: Floats) -> Bools:
    references = np.sort(references)
    return np.searchsorted(references, values + _LEVEL_TOLERANCE) > np.searchsorted(
        references, values - _LEVEL_TOLERANCE
    )
