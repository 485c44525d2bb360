"""Small quotas on disjoint groups, such as households, stored as one group index per entry."""

import numpy as np
from numpy.typing import NDArray

from fairopt._util.arrays import Ints
from fairopt.families.allocations.convex_decomposition import RoundingPolytope

_MAX_UPPER_BOUND = 3
_MIN_ROW_COUNT = 16  # fewer rows are faster in the dense incidence matrix


def find_disjoint_rows(polytope: RoundingPolytope) -> list[int]:
    """Return the indices of small quotas that share no entry, or [] if there are few."""
    rows, row_indices = polytope.rows, []
    sizes, is_covered = np.diff(rows.indptr), np.zeros(rows.shape[1], dtype=bool)
    candidates = np.flatnonzero(np.minimum(polytope.upper, sizes) <= _MAX_UPPER_BOUND)
    for row in candidates[np.argsort(sizes[candidates], kind="stable")].tolist():
        entries = rows.indices[rows.indptr[row] : rows.indptr[row + 1]]
        if not is_covered[entries].any():
            is_covered[entries] = True
            row_indices.append(row)
    return row_indices if len(row_indices) >= _MIN_ROW_COUNT else []


class DisjointQuotas:
    """The state of the binary rows `row_indices` of `polytope` during one local search at a time.

    Entries in none of the rows, and the search's dummy entry, share a last, unbounded group.
    """

    def __init__(self, polytope: RoundingPolytope, row_indices: list[int]) -> None:
        group_count = len(row_indices)
        groups, entries = polytope.rows[row_indices].nonzero()
        self._groups = np.full(len(polytope.target) + 1, group_count)
        self._groups[entries] = groups
        self._lower = np.append(np.ceil(polytope.lower[row_indices] - 1e-9), -np.inf)
        self._upper = np.append(np.floor(polytope.upper[row_indices] + 1e-9), np.inf)
        self._counts = np.zeros(group_count + 1, dtype=np.intp)
        self._penalties = np.ones(group_count + 1)
        self._insertion_costs, self._removal_costs = np.zeros((2, group_count + 1), np.float32)
        self.violated_groups: set[int] = set()

    def reset_state(self, selected: Ints, penalty: float) -> None:
        """Start a search from the entries `selected`, with `penalty` per unit of violation."""
        self._counts = counts = np.bincount(self._groups[selected], minlength=len(self._lower))
        is_below, is_above = counts < self._lower, counts > self._upper
        self._penalties[:] = penalty
        self._insertion_costs[:] = penalty * (counts >= self._upper) - penalty * is_below
        self._removal_costs[:] = penalty * (counts <= self._lower) - penalty * is_above
        self.violated_groups = set(np.flatnonzero(is_below | is_above).tolist())

    def add_swap_costs(
        self, swap_costs: NDArray[np.float32], selected: Ints, unselected: Ints
    ) -> None:
        """Add to `swap_costs[i, j]` the cost of replacing `selected[i]` by `unselected[j]`."""
        removed = self._groups[selected[: swap_costs.shape[0]]][:, None]
        inserted = self._groups[unselected[: swap_costs.shape[1]]]
        # A swap within one group keeps its count.
        costs = self._removal_costs[removed] + self._insertion_costs[inserted]
        costs[removed == inserted] = 0
        swap_costs += costs

    def apply_swap(self, removed_entry: int, inserted_entry: int) -> None:
        for entry, change in ((removed_entry, -1), (inserted_entry, 1)):
            group = self._groups.item(entry)
            self._counts[group] += change
            self._update_group(group)

    def scale_violated_penalties(self, factor: float) -> None:
        for group in list(self.violated_groups):
            self._penalties[group] *= factor
            self._update_group(group)

    def _update_group(self, group: int) -> None:
        count, penalty = self._counts.item(group), self._penalties.item(group)
        lower, upper = self._lower.item(group), self._upper.item(group)
        self._insertion_costs[group] = penalty * ((count >= upper) - (count < lower))
        self._removal_costs[group] = penalty * ((count <= lower) - (count > upper))
        if lower <= count <= upper:
            self.violated_groups.discard(group)
        else:
            self.violated_groups.add(group)
