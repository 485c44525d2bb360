"""A weighted round robin: the fallback of a division whose search found no allocation.

Chores are picked in the reverse of the sequence for goods. Without capacities, the result is
weighted EF1 for only goods (Chakraborty et al.) or only chores (Wu, Zhang and Zhou). With equal
entitlements it is also EF1 for mixed signs, as a double round robin (Aziz et al.).
"""

import heapq
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.solvers.deadline import Deadline


def allocate_by_picking(instance: DivisionInstance, deadline: Deadline) -> Floats | None:
    """Return the flattened amounts, or None if they violate a structural constraint."""
    if not instance.is_whole.all():
        return None
    state, values = _PickingState(instance), instance.values
    is_chore = (values <= 0).all(axis=0)
    turns = _TurnQueue(instance.entitlement)
    chore_count = int(instance.copies[is_chore, 0].sum())
    chore_turns: list[int] = []
    while len(chore_turns) < chore_count and not deadline.expired:
        chore_turns.append(turns.pop_and_requeue())
    candidates = state.create_candidates(np.broadcast_to(is_chore, values.shape))
    while chore_turns and not deadline.expired:
        state.pick_item(candidates[chore_turns.pop()])
    # The second pass assigns the mandatory items that the first one left.
    for is_allowed in (values >= 0, np.ones(values.shape, dtype=bool)):
        candidates, turns = state.create_candidates(is_allowed), _TurnQueue(instance.entitlement)
        while turns.heap and not deadline.expired:
            if state.pick_item(candidates[turns.heap[0][1]]):
                turns.pop_and_requeue()
            else:
                heapq.heappop(turns.heap)
    return state.amounts if (state.activities >= state.lower).all() else None


class _TurnQueue:
    """A heap of agents by their number of turns per unit of entitlement."""

    def __init__(self, entitlements: Floats) -> None:
        self._entitlements = entitlements.tolist()
        self.heap = [(0.0, agent, 0) for agent in range(len(entitlements))]

    def pop_and_requeue(self) -> int:
        _, agent, turn_count = self.heap[0]
        priority = (turn_count + 1) / self._entitlements[agent]
        heapq.heapreplace(self.heap, (priority, agent, turn_count + 1))
        return agent


class _PickingState:
    """Amounts that satisfy the upper limits of the structural constraints."""

    def __init__(self, instance: DivisionInstance) -> None:
        constraints = instance.structural_constraints
        self._instance = instance
        self._matrix = sparse.csc_array(sparse.vstack([each.rows for each in constraints]))
        self.lower = np.concatenate([each.lower for each in constraints])
        self._upper = np.concatenate([each.upper for each in constraints])
        self.amounts, self.activities = np.zeros(instance.values.size), np.zeros(len(self.lower))

    def create_candidates(self, is_allowed: Bools) -> list[Iterator[int]]:
        """Return, for each agent, an iterator over its best allowed cell that is still feasible."""
        return [self._generate_cells(agent, mask) for agent, mask in enumerate(is_allowed)]

    def pick_item(self, candidates: Iterator[int]) -> bool:
        """Add one unit of the next candidate, and return whether there was one."""
        if (cell := next(candidates, None)) is None:
            return False
        self.amounts[cell] += 1
        self.activities[self._get_rows(cell)] += 1
        return True

    def _get_rows(self, cell: int) -> Ints:
        rows: Ints = self._matrix.indices[self._matrix.indptr[cell] : self._matrix.indptr[cell + 1]]
        return rows

    def _generate_cells(self, agent: int, is_allowed: Bools) -> Iterator[int]:
        values, items = self._instance.values[agent], np.flatnonzero(is_allowed)
        for item in items[np.argsort(-values[items], kind="stable")].tolist():
            cell = agent * len(values) + item
            # The first rows are the copies. Only a mandatory copy is picked at a value <= 0.
            limit = self._upper[item] if values[item] > 0 else self.lower[item]
            while self.activities[item] < limit and self._has_slack(cell):
                yield cell

    def _has_slack(self, cell: int) -> bool:
        rows = self._get_rows(cell)
        return bool(
            self.amounts[cell] < self._instance.upper.flat[cell]
            and (self.activities[rows] + 1 <= self._upper[rows]).all()
        )
