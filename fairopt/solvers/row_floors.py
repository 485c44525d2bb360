"""Assignment problems in which each row's utility has a lower bound, its floor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt.solvers.laminar_flow import solve_assignment
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE


@dataclass(frozen=True, eq=False)
class FlooredAssignment:
    """Selections of `allowed` entries whose `utilities` sum to at least `floors` in each row.

    `row_bounds` and `column_bounds` hold the finite minimum and maximum numbers of entries.
    """

    utilities: Floats
    floors: Floats
    allowed: Bools
    row_bounds: Floats
    column_bounds: Floats

    @cached_property
    def tolerances(self) -> Floats:
        tolerances: Floats = OBJECTIVE_TOLERANCE * np.abs(self.utilities).max(axis=1)
        return tolerances

    def compute_surpluses(self, selected: Bools) -> Floats:
        """Return each row's utility less its floor."""
        surpluses: Floats = (self.utilities * selected).sum(axis=1) - self.floors
        return surpluses

    def compute_max_utilities(self, reserved_count: int = 0) -> Floats:
        """Return each row's maximum utility alone, with `reserved_count` fewer entries."""
        descending = -np.sort(np.where(self.allowed, -self.utilities, np.inf), axis=1)
        low, high = (self.row_bounds - reserved_count).T
        ranks = np.arange(descending.shape[1])
        is_taken = (ranks < low[:, None]) | ((ranks < high[:, None]) & (descending > 0))
        totals: Floats = descending.sum(axis=1, where=is_taken)
        return totals

    def prune_entries(self) -> FlooredAssignment:
        """Disallow each entry with which its row cannot reach its floor."""
        upper_bounds = self.utilities + self.compute_max_utilities(reserved_count=1)[:, None]
        is_usable = upper_bounds >= (self.floors - self.tolerances)[:, None]
        return replace(self, allowed=self.allowed & is_usable)

    def keep_best_entries(self, factor: int) -> FlooredAssignment:
        """Allow each row only its best entries: `factor` times its maximum number, plus ties."""
        descending = -np.sort(np.where(self.allowed, -self.utilities, np.inf), axis=1)
        ranks = np.minimum(factor * self.row_bounds[:, 1], descending.shape[1]).astype(np.intp)
        thresholds = descending[np.arange(len(ranks)), ranks - 1]
        return replace(self, allowed=self.allowed & (self.utilities >= thresholds[:, None]))

    def solve_without_floors(self, gain: Floats) -> Bools | None:
        """Return the selection with the maximum total `gain`, or None if the flow finds none."""
        result = solve_assignment(gain, self.allowed, self.row_bounds, self.column_bounds)
        if result is None or result.values is None:
            return None
        return result.values.reshape(gain.shape) > 0
