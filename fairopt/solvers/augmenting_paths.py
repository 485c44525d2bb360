"""Local search for a leximin assignment of goods under upper limits, by augmenting paths.

The worst-off agent takes a better item, whose holder takes another, and so on, until an item has a
spare copy or its holder can do without it. Every agent who loses stays above the first agent's old
utility, so each path improves the leximin order.
"""

import heapq
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, Status

_logger = logging.getLogger(__name__)

_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class PackingProblem:
    """Agent i holds at most `capacities[i]` items, and item j has `copies[j]` copies.

    Only pairs with positive `values` are assigned. Each of `item_sets` has item indices and the
    most of them that one agent may hold.
    """

    values: Floats
    capacities: Floats
    copies: Floats
    item_sets: Sequence[tuple[Ints, float]]

    def compute_utility_bounds(self) -> Floats:
        """Bound the value of each agent's best bundle, under a disjoint subfamily of the sets."""
        values = self.values.clip(min=0) * (self.copies > 0)
        is_covered = np.zeros(len(self.copies), dtype=bool)
        for items, limit in self.item_sets:
            if not is_covered[items].any():
                is_covered[items] = True
                values[:, items] = -np.sort(-values[:, items]) * (np.arange(len(items)) < limit)
        is_within_capacity = np.arange(len(self.copies)) < self.capacities[:, None]
        bounds: Floats = (-np.sort(-values) * is_within_capacity).sum(axis=1)
        return bounds


@dataclass(frozen=True, slots=True)
class _Exchange:
    """`agent` releases one item and takes another. `previous` took the released item."""

    agent: int
    released: int | None
    taken: int | None
    previous: _Exchange | None = None

    def list_path(self) -> list[_Exchange]:
        path = [self]
        while (previous := path[-1].previous) is not None:
            path.append(previous)
        return path


def search_leximin(problem: PackingProblem, deadline: Deadline) -> SolveResult:
    """Return a local optimum. Its least utilities are proved as far as they attain their bounds."""
    bounds = problem.compute_utility_bounds()
    search = _PathSearch(problem, _RELATIVE_TOLERANCE * float(bounds.max()))
    deadline.stage = "leximin, augmenting paths"
    search.improve_bundles(bounds.tolist(), deadline)
    amounts = np.zeros(problem.values.shape)
    for agent, bundle in enumerate(search.bundles):
        amounts[agent, bundle] = 1
    utilities, bounds = np.sort(search.utilities), np.sort(bounds)
    is_attained = utilities >= bounds * (1 - _RELATIVE_TOLERANCE)
    proved_count = int(np.logical_and.accumulate(is_attained).sum())
    _logger.debug("augmenting paths: least utility %g, %d proved", utilities[0], proved_count)
    status = Status.OPTIMAL if is_attained.all() else Status.LIMIT_REACHED
    return SolveResult(
        status, amounts.ravel(), utilities[0], bounds[0], proved_level_count=proved_count
    )


class _PathSearch:
    """An assignment, initially empty. Utilities within `tolerance` count as equal."""

    def __init__(self, problem: PackingProblem, tolerance: float) -> None:
        agent_count, item_count = problem.values.shape
        self._tolerance, self._capacities = tolerance, problem.capacities.tolist()
        self._copies = problem.copies.tolist()
        self._values: list[dict[int, float]] = []  # by item, in descending order of value
        for row in problem.values:
            items = np.flatnonzero(row > 0)
            items = items[np.argsort(-row[items], kind="stable")]
            self._values.append(dict(zip(items.tolist(), row[items].tolist(), strict=True)))
        self._item_sets: list[list[tuple[frozenset[int], float]]] = [[] for _ in range(item_count)]
        for indices, limit in problem.item_sets:
            members = frozenset(indices.tolist())
            for item in members:
                self._item_sets[item].append((members, limit))
        self.bundles: list[list[int]] = [[] for _ in range(agent_count)]
        self.utilities = [0.0] * agent_count
        self._holders: list[list[int]] = [[] for _ in range(item_count)]

    def improve_bundles(self, bounds: Sequence[float], deadline: Deadline) -> None:
        """Augment from the worst-off agent who is below their bound, until none has a path."""
        heap = [(0.0, agent) for agent in range(len(self.bundles))]
        dead_ends, level = set[int](), 0.0
        while heap and not deadline.expired:
            utility, agent = heapq.heappop(heap)
            if utility != self.utilities[agent] or utility >= bounds[agent] - self._tolerance:
                continue
            # The items that a failed search visited rarely lead anywhere later at the same level.
            if utility > level:
                dead_ends, level = set(), utility
            visited = dead_ends.copy()
            if (last := self._find_path(agent, visited)) is None:
                dead_ends = visited
                continue
            for exchange in last.list_path():
                self._apply_exchange(exchange)
                heapq.heappush(heap, (self.utilities[exchange.agent], exchange.agent))

    def _find_path(self, agent: int, visited: set[int]) -> _Exchange | None:
        """Return the last exchange of a shortest path that raises the utility of `agent`."""
        min_utility = self.utilities[agent] + self._tolerance
        queue = deque[_Exchange]()
        for released in [None, *sorted(self.bundles[agent], key=self._values[agent].__getitem__)]:
            for item in self._generate_items(agent, released, min_utility, visited):
                queue.append(_Exchange(agent, released, item))
                if len(self._holders[item]) < self._copies[item]:
                    return queue[-1]
        while queue:
            path = queue.popleft().list_path()
            previous, agents_on_path = path[0], {each.agent for each in path}
            released = previous.taken
            assert released is not None
            holders = [each for each in self._holders[released] if each not in agents_on_path]
            for holder in holders:
                if self.utilities[holder] - self._values[holder][released] >= min_utility:
                    return _Exchange(holder, released, None, previous)
            for holder in holders:
                floor = min(min_utility, self.utilities[holder])
                for item in self._generate_items(holder, released, floor, visited):
                    queue.append(_Exchange(holder, released, item, previous))
                    if len(self._holders[item]) < self._copies[item] + (item == path[-1].released):
                        return queue[-1]
        return None

    def _generate_items(
        self, agent: int, released: int | None, min_utility: float, visited: set[int]
    ) -> Iterator[int]:
        """Visit and yield the items that give `agent` at least `min_utility` for `released`."""
        values, bundle = self._values[agent], self.bundles[agent]
        if released is None and len(bundle) + 1 > self._capacities[agent]:
            return
        min_value = (
            min_utility - self.utilities[agent] + (0 if released is None else values[released])
        )
        for item, value in values.items():
            if value < min_value:
                return
            if item in visited or item in bundle:
                continue
            if all(
                len(members.intersection(bundle)) - (released in members) + 1 <= limit
                for members, limit in self._item_sets[item]
            ):
                visited.add(item)
                yield item

    def _apply_exchange(self, exchange: _Exchange) -> None:
        agent, bundle = exchange.agent, self.bundles[exchange.agent]
        if exchange.released is not None:
            bundle.remove(exchange.released)
            self._holders[exchange.released].remove(agent)
        if exchange.taken is not None:
            bundle.append(exchange.taken)
            self._holders[exchange.taken].append(agent)
        self.utilities[agent] = sum(self._values[agent][item] for item in bundle)
