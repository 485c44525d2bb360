"""Multiway number partitioning for Nash welfare, maximin and leximin.

A bundle's *load* is the sum of its items' integer sizes. No objective decreases when two loads move
closer together, so the most even loads that integrality and the largest items allow are a bound.
Local search usually attains that bound. Otherwise, branch and bound fixes one bundle at a time.
For maximin with small sizes, bin completion runs first.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.bin_completion import improve_maximin_partition
from fairopt.solvers.common_step import find_common_step
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, Status
from fairopt.solvers.subset_sums import SubsetsInRange, find_nearest_subset

_logger = logging.getLogger(__name__)

type PartitionKind = Literal["nash", "maximin", "leximin"]

_MAX_MULTIPLE = 1e10
# Values without a common step are rounded to this fraction of their total. Loads then tie if they
# differ by at most `_ROUNDED_LOAD_TOLERANCE` steps, which is 1e-10 of the total.
_ROUNDING_STEP, _ROUNDED_LOAD_TOLERANCE = 1e-15, 100_000
_LOG_TOLERANCE = 1e-10
_MAX_REBALANCED_ITEMS = 22
_STALLED_MOVES_PER_BUNDLE = 15
_MIN_LOCAL_SEARCH_ITEMS = 30  # below the root, branching solves smaller subproblems faster
# Work counts moves and nodes instead of seconds, so that results are reproducible.
_MAX_WORK, _SUMS_PER_WORK_UNIT = 30_000, 1000


@dataclass(frozen=True)
class _LoadOrder:
    """Ranks vectors of loads. `sign` is 1 for goods and -1 for chores."""

    kind: PartitionKind
    sign: int
    tolerance: int

    def is_better(self, loads: list[int], other: list[int]) -> bool:
        if self.kind == "nash":
            if loads.count(0) != other.count(0):
                return loads.count(0) < other.count(0)
            return _sum_logarithms(loads) > _sum_logarithms(other) + _LOG_TOLERANCE
        is_descending = self.sign < 0
        pairs = zip(
            sorted(loads, reverse=is_descending), sorted(other, reverse=is_descending), strict=True
        )
        for load, other_load in pairs:
            if abs(load - other_load) > self.tolerance:
                return self.sign * load > self.sign * other_load
            if self.kind == "maximin":
                break
        return False

    def compute_objective(self, loads: list[int]) -> float:
        """Return the geometric mean of the positive loads, or else the least utility."""
        if self.kind == "nash":
            return math.exp(_sum_logarithms(loads) / (len(loads) - loads.count(0)))
        return min(self.sign * load for load in loads)


def solve_number_partition(
    values: Floats, bundle_count: int, kind: PartitionKind, deadline: Deadline, effort: float = 1.0
) -> SolveResult:
    """Partition `values`, which have one sign and are not all zero, into `bundle_count` bundles.

    The result's values are the flattened indicators of shape (bundles, items). Its status is
    `LIMIT_REACHED` if `deadline` or the work limit, times `effort`, ended the search.
    """
    step, tolerance = find_common_step(values, _MAX_MULTIPLE), 0
    if step is None:
        step, tolerance = float(np.abs(values).sum()) * _ROUNDING_STEP, _ROUNDED_LOAD_TOLERANCE
    sizes = np.rint(np.abs(values) / step).astype(np.intp)
    items = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    order = _LoadOrder(kind, 1 if values.sum() > 0 else -1, tolerance)
    search = _PartitionSearch(sizes[items], bundle_count, order, deadline, effort)
    is_optimal = search.run_search()
    owners = np.arange(len(values)) % bundle_count  # items of size 0 are spread evenly
    owners[items] = search.best_owners
    bound_loads = search.best_loads if is_optimal else _bound_loads(sizes[items], bundle_count)
    objective, bound = (
        step * order.compute_objective(loads) for loads in (search.best_loads, bound_loads)
    )
    _logger.debug(
        "number partitioning: work %d, objective %.12g, bound %.12g", search.work, objective, bound
    )
    indicators = (owners == np.arange(bundle_count)[:, None]).astype(np.float64)
    status = Status.OPTIMAL if is_optimal else Status.LIMIT_REACHED
    return SolveResult(status, indicators.ravel(), objective, bound)


@dataclass(frozen=True, eq=False)
class _Node:
    """The first bundles have `loads`. `owners` is each item's bundle, or -1 if it is unassigned."""

    loads: list[int]
    owners: Ints

    def add_bundle(self, items: Ints, load: int) -> _Node:
        owners = self.owners.copy()
        owners[items] = len(self.loads)
        return _Node([*self.loads, load], owners)


class _PartitionSearch:
    """Depth-first branch and bound over `sizes`, which are positive and in descending order."""

    def __init__(
        self, sizes: Ints, bundle_count: int, order: _LoadOrder, deadline: Deadline, effort: float
    ) -> None:
        self._sizes, self._bundle_count = sizes, bundle_count
        self._order, self._deadline, self._effort = order, deadline, effort
        self._rng = np.random.default_rng(0)
        self._visited: dict[tuple[int, bytes], list[int]] = {}
        self._is_exhaustive, self.work = True, 0
        self.best_owners, self.best_loads = _assign_greedily(sizes, bundle_count)

    def run_search(self) -> bool:
        """Improve `best_owners`, and return whether it is proved optimal."""
        self._deadline.stage = "number partitioning"
        bound = _bound_loads(self._sizes, self._bundle_count)
        if self._order.kind == "maximin":
            self.best_owners, is_optimal = improve_maximin_partition(
                self._sizes, self.best_owners, bound, self._order.sign, self._deadline, self._effort
            )
            self.best_loads = [
                int(self._sizes[self.best_owners == bundle].sum())
                for bundle in range(self._bundle_count)
            ]
            if is_optimal:
                return True
        stack = [self._expand_node(_Node([], np.full(len(self._sizes), -1)))]
        while self._can_improve(bound):
            if self._should_stop():
                return False
            if not stack:
                return self._is_exhaustive
            if (child := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._expand_node(child))
        return True

    def _should_stop(self) -> bool:
        return self.work > self._effort * _MAX_WORK or self._deadline.expired

    def _can_improve(self, loads: list[int]) -> bool:
        return self._order.is_better(loads, self.best_loads)

    def _expand_node(self, node: _Node) -> Iterator[_Node]:
        """Yield a child for each bundle of the largest unassigned item that may be optimal."""
        items, count = np.flatnonzero(node.owners < 0), self._bundle_count - len(node.loads)
        sizes = self._sizes[items]
        bound = node.loads + _bound_loads(sizes, count)
        if not self._can_improve(bound):
            return
        if count == 1 or len(items) <= count:
            self.best_loads, self.best_owners = bound, node.owners.copy()
            self.best_owners[items] = len(node.loads) + np.arange(len(items)) % count
            return
        key = count, sizes.tobytes()
        if key in self._visited and not self._order.is_better(node.loads, self._visited[key]):
            return
        self._visited[key] = node.loads
        largest, total = int(sizes[0]), int(sizes.sum())
        if largest * count >= total:  # any other item is better placed in the least bundle
            yield node.add_bundle(items[:1], largest)
            return
        if len(items) >= _MIN_LOCAL_SEARCH_ITEMS or not self.work:
            self._search_locally(node, items, bound)
            if not self._can_improve(bound):
                return

        def is_promising(load: int) -> bool:
            return self._can_improve([*node.loads, load, *_split_evenly(total - load, count - 1)])

        # This bound is unimodal in the load, with its maximum at the mean.
        mean = total // count
        lower = bisect_left(range(mean), True, largest, key=is_promising)
        upper = bisect_left(range(2 * mean + 1), True, mean + 1, key=lambda x: not is_promising(x))
        # In some optimum, removing any item leaves a load of at most the mean. A bundle above
        # `pair_load` therefore has two items.
        pair_load = 2 * mean - largest
        subsets = SubsetsInRange(sizes[1:], lower - largest, min(upper - 1, pair_load) - largest)
        self.work += subsets.work // _SUMS_PER_WORK_UNIT
        self._is_exhaustive &= subsets.is_complete
        partners = 1 + np.unique(sizes[1:], return_index=True)[1]
        partners = partners[largest + sizes[partners] > pair_load]
        loads = largest + np.append(sizes[partners], subsets.sums)
        pending = np.argsort(-np.abs(loads - total / count), kind="stable")
        while len(pending) and self._can_improve(bound) and not self._should_stop():
            index, pending = int(pending[-1]), pending[:-1]
            load = int(loads[index])
            if not is_promising(load):
                pending = pending[loads[pending] < load if load > mean else loads[pending] > load]
                continue
            self.work += 1
            if index < len(partners):
                members = np.array([0, partners[index]])
            else:
                members = np.flatnonzero(np.append(True, subsets.build_mask(index - len(partners))))
            if load - sizes[members[-1]] <= mean:
                yield node.add_bundle(items[members], load)

    def _search_locally(self, node: _Node, items: Ints, bound: list[int]) -> None:
        """Complete `node` greedily, then repartition pairs of bundles until no move improves."""
        sizes, count = self._sizes[items], self._bundle_count - len(node.loads)
        owners, loads = _assign_greedily(sizes, count)
        stalled_moves = 0
        while True:
            if not stalled_moves and self._can_improve(node.loads + loads):
                self.best_loads, self.best_owners = node.loads + loads, node.owners.copy()
                self.best_owners[items] = len(node.loads) + owners
            is_stalled = stalled_moves > _STALLED_MOVES_PER_BUNDLE * count
            if is_stalled or not self._can_improve(bound) or self._should_stop():
                return
            self.work += 1
            first = int(self._rng.integers(count))
            if self.work % 3:
                first = loads.index(min(loads) if self.work % 3 == 1 else max(loads))
            second = (first + int(self._rng.integers(1, count))) % count
            pair = np.flatnonzero((owners == first) | (owners == second))
            moved = self._rng.permutation(pair)[:_MAX_REBALANCED_ITEMS]
            fixed_load = loads[first] - int(sizes[moved][owners[moved] == first].sum())
            total, difference = loads[first] + loads[second], abs(loads[first] - loads[second])
            mask = find_nearest_subset(sizes[moved], total / 2 - fixed_load, self._rng)
            owners[moved] = np.where(mask, first, second)
            loads[first] = fixed_load + int(sizes[moved][mask].sum())
            loads[second] = total - loads[first]
            is_improved = abs(loads[first] - loads[second]) < difference
            stalled_moves = 0 if is_improved else stalled_moves + 1


def _assign_greedily(sizes: Ints, bundle_count: int) -> tuple[Ints, list[int]]:
    """Add each item in turn to the least bundle. Return each item's bundle, and the loads."""
    owners, loads = np.empty(len(sizes), dtype=np.intp), [0] * bundle_count
    for item, size in enumerate(sizes.tolist()):
        owners[item] = bundle = loads.index(min(loads))
        loads[bundle] += size
    return owners, loads


def _bound_loads(sizes: Ints, bundle_count: int) -> list[int]:
    """Return loads that every partition of the descending `sizes` majorizes."""
    loads, total = list[int](), int(sizes.sum())
    for size in sizes[: bundle_count - 1].tolist():
        if size * (bundle_count - len(loads)) < total:
            break
        loads.append(size)
        total -= size
    return loads + _split_evenly(total, bundle_count - len(loads))


def _split_evenly(total: int, count: int) -> list[int]:
    quotient, remainder = divmod(total, count)
    return [quotient + 1] * remainder + [quotient] * (count - remainder)


def _sum_logarithms(loads: list[int]) -> float:
    return math.fsum(map(math.log, filter(None, loads)))
