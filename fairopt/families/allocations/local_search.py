"""Swap-based local search with constraint weighting, for a panel that satisfies count quotas."""

import logging

import numpy as np
from numpy.typing import NDArray

from fairopt._util.arrays import Bools, Floats
from fairopt.families.allocations.convex_decomposition import RoundingPolytope
from fairopt.families.allocations.disjoint_quotas import DisjointQuotas, find_disjoint_rows

logger = logging.getLogger(__name__)

_REMOVAL_CANDIDATE_COUNT, _INSERTION_CANDIDATE_COUNT = 48, 160
# If disjoint quotas cover most entries, many entries share all other quotas, so that the default
# candidate lists have too few distinct swaps.
_DISJOINT_CANDIDATE_COUNTS, _MIN_DISJOINT_COVERAGE = (96, 400), 0.75
_MAX_ITERATIONS = 200
_PRIORITY_WEIGHT = 0.4  # relative to the smallest penalty for a violated quota
_PENALTY_GROWTH = 1.5
_DISJOINT_QUOTA_PENALTY = 4.0


class SwapLocalSearch:
    """Finds integer points of `polytope`, whose rows must have binary coefficients."""

    def __init__(self, polytope: RoundingPolytope) -> None:
        disjoint_rows = find_disjoint_rows(polytope)
        self._disjoint_quotas = DisjointQuotas(polytope, disjoint_rows) if disjoint_rows else None
        self._candidate_counts = _REMOVAL_CANDIDATE_COUNT, _INSERTION_CANDIDATE_COUNT
        if polytope.rows[disjoint_rows].nnz > _MIN_DISJOINT_COVERAGE * len(polytope.target):
            self._candidate_counts = _DISJOINT_CANDIDATE_COUNTS
        dense_rows = np.delete(np.arange(len(polytope.lower)), disjoint_rows)
        rows = polytope.rows[dense_rows]
        # The last entry is a dummy in no quota. A swap with it is a pure insertion or removal.
        incidence = np.vstack([rows.T.toarray(), np.zeros(len(dense_rows))])
        self._incidence: NDArray[np.float32] = incidence.astype(np.float32)
        self._lower = np.ceil(polytope.lower[dense_rows] - 1e-9).astype(np.float32)
        self._upper = np.floor(polytope.upper[dense_rows] + 1e-9).astype(np.float32)
        self._panel_size, self._dummy_index = round(polytope.target.sum()), len(incidence) - 1
        # Small quotas are repaired first, since the last swaps must preserve all other counts.
        shares = (rows @ polytope.target + 1) / (self._panel_size + 1)
        self._penalties: NDArray[np.float32] = np.maximum(1, shares**-0.75).astype(np.float32)

    def find_panel(self, priorities: Floats) -> Bools | None:
        """Return a feasible panel that favors high `priorities`, or None at the iteration limit."""
        order, size, dummy = np.argsort(-priorities), self._panel_size, self._dummy_index
        selected = np.append(dummy, order[:size][::-1])
        unselected = np.append(dummy, order[size:])
        priorities = np.append(priorities, priorities[order[min(size, dummy - 1)]])
        priorities *= _PRIORITY_WEIGHT / (1 + np.ptp(priorities))
        # With two extra columns, one matrix product gives the total cost of every swap.
        vectors = np.column_stack([self._incidence, np.ones(len(priorities)), priorities])
        vectors = vectors.astype(np.float32)
        removable, insertable = vectors[selected], vectors[unselected]
        counts, penalties = removable[:, :-2].sum(axis=0), self._penalties.copy()
        is_exhaustive, disjoint = False, self._disjoint_quotas
        removal_count, insertion_count = self._candidate_counts
        if disjoint:
            disjoint.reset_state(selected, _DISJOINT_QUOTA_PENALTY)
        for _ in range(_MAX_ITERATIONS):
            is_below, is_above = counts < self._lower, counts > self._upper
            if not (is_below.any() or is_above.any() or (disjoint and disjoint.violated_groups)):
                panel = np.zeros(len(priorities), dtype=bool)
                panel[selected] = True
                return panel[:-1]
            insertion_costs = penalties * (counts >= self._upper) - penalties * is_below
            removal_costs = penalties * (counts <= self._lower) - penalties * is_above
            removals = removable if is_exhaustive else removable[:removal_count]
            insertions = insertable if is_exhaustive else insertable[:insertion_count]
            terms = np.empty_like(removals)
            # A quota that contains both entries of a swap keeps its count.
            terms[:, :-2] = insertion_costs - removals[:, :-2] * (insertion_costs + removal_costs)
            terms[:, -2], terms[:, -1] = removals[:, :-2] @ removal_costs + removals[:, -1], -1
            swap_costs = terms @ insertions.T
            if disjoint:
                disjoint.add_swap_costs(swap_costs, selected, unselected)
            swap_costs[0, 0] = np.inf
            i, j = divmod(int(swap_costs.argmin()), swap_costs.shape[1])
            if swap_costs[i, j] > -_PRIORITY_WEIGHT:
                if is_exhaustive:  # a local minimum: raise the penalties of violated quotas
                    penalties[is_below | is_above] *= _PENALTY_GROWTH
                    if disjoint:
                        disjoint.scale_violated_penalties(_PENALTY_GROWTH)
                is_exhaustive = True
                continue
            counts += insertable[j, :-2] - removable[i, :-2]
            if disjoint:
                disjoint.apply_swap(selected[i], unselected[j])
            if i and j:
                selected[i], unselected[j] = unselected[j], selected[i]
                removable[i], insertable[j] = vectors[selected[i]], vectors[unselected[j]]
                continue
            moved = selected[i] if i else unselected[j]
            selected = np.delete(selected, i) if i else np.append(selected, moved)
            unselected = np.append(unselected, moved) if i else np.delete(unselected, j)
            removable, insertable = vectors[selected], vectors[unselected]
        logger.debug("Local search found no feasible panel in %d iterations", _MAX_ITERATIONS)
        return None
