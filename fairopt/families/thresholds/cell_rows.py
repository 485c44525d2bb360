"""The rows of a program that involve one cell and at most one non-linking variable.

That variable is a *level*: a parity constraint compares each group with a common level.
"""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.families.thresholds.pricing import ThresholdPricingProblem
from fairopt.solvers.program import ScaledProgram

_MAX_ELEMENTS = 50_000_000


@dataclass(frozen=True, eq=False)
class CellRow:
    """`lower <= activities[i] + slope * x[level] <= upper`, for the i-th candidate of `cell`.

    The last activity is at least the first. `level` is None if `slope` is 0.
    """

    cell: int
    level: int | None
    slope: float
    activities: Floats
    lower: float
    upper: float

    def compute_level_interval(self, activities: Floats) -> tuple[Floats, Floats]:
        """Return the least and the greatest level that satisfy the row at each of `activities`."""
        first, second = ((side - activities) / self.slope for side in (self.lower, self.upper))
        return (first, second) if self.slope > 0 else (second, first)


def extract_cell_rows(scaled: ScaledProgram, problem: ThresholdPricingProblem) -> list[CellRow]:
    """Return the rows of `scaled` that are `CellRow`s, as far as a memory limit allows."""
    matrix, candidates, linking = scaled.matrix, problem.candidates, problem.linking_variables
    moment_count, row_count = problem.coefficients.shape[0], len(matrix.row_lower)
    if max(moment_count, len(matrix.cost)) * row_count > _MAX_ELEMENTS // 10:
        return []
    free_coefficients = matrix.rows.toarray()
    linking_coefficients = free_coefficients[:, linking] / scaled.variable_unit[linking]
    free_coefficients[:, linking] = 0
    offsets = linking_coefficients @ problem.linking_offset
    moment_coefficients = (problem.coefficients @ linking_coefficients.T).T
    cell_of_moment = np.tile(candidates.cells.pattern_groups, len(candidates.features))

    # Rows of different cells have disjoint moments, so one matrix product serves a row of each.
    batches: list[dict[int, int]] = []
    for row in np.flatnonzero(np.count_nonzero(free_coefficients, axis=1) <= 1).tolist():
        cells = set(cell_of_moment[moment_coefficients[row] != 0].tolist()) or {0}
        if len(cells) == 1:
            (cell,) = cells
            if not batches or cell in batches[-1]:
                batches.append({})
            next(batch for batch in batches if cell not in batch)[cell] = row

    cell_rows = []
    for batch in batches[: _MAX_ELEMENTS // len(candidates)]:
        increments = candidates.increments @ moment_coefficients[list(batch.values())].sum(axis=0)
        for cell, row in batch.items():
            activities = increments[candidates.starts[cell] : candidates.starts[cell + 1]]
            np.cumsum(activities, out=activities)
            level = int(np.abs(free_coefficients[row]).argmax())
            slope = float(free_coefficients[row, level])
            lower, upper = (
                matrix.row_lower[row] - offsets[row],
                matrix.row_upper[row] - offsets[row],
            )
            if activities[-1] < 0:
                activities, slope, lower, upper = -activities, -slope, -upper, -lower
            cell_rows.append(
                CellRow(cell, level if slope else None, slope, activities, lower, upper)
            )
    return cell_rows
