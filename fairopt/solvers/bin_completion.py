"""Maximin number partitioning of small integers, by bin completion (Korf) with subset-sum bitsets.

For goods this is bin covering, and for chores bin packing. Each search has a fixed target sum.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from fairopt._util.arrays import Ints
from fairopt.solvers.deadline import Deadline

logger = logging.getLogger(__name__)

_MAX_STEP_COUNT = 2_000_000
_MAX_BITSET_BITS = 2**27  # summed over the items of one bundle's search
_BITS_PER_STEP = 2**14  # a bitset operation of this size takes about as long as a search step

type _Items = tuple[int, ...]


def improve_maximin_partition(
    sizes: Ints, owners: Ints, bound_loads: list[int], sign: int, deadline: Deadline, effort: float
) -> tuple[Ints, bool]:
    """Maximize the minimum of `sign` times a bundle's sum of the positive, descending `sizes`.

    `owners` is the incumbent's bundle of each item, and no partition is better than `bound_loads`.
    Return the best owners found, and whether they are proved optimal.
    `effort` scales the step limit.
    """
    bundle_count = len(bound_loads)
    if len(sizes) * max(bound_loads) > _MAX_BITSET_BITS:
        return owners, False

    def compute_objective() -> int:
        return int((sign * np.bincount(owners, sizes, bundle_count)).min())

    bound = min(sign * load for load in bound_loads)
    if sign < 0:  # some bundle contains k + 1 of the k * bundle_count + 1 largest items
        for count, last in enumerate(range(0, len(sizes), bundle_count)):
            bound = min(bound, -int(sizes[last - count : last + 1].sum()))
    search = _BinCompletion(sizes.tolist(), bundle_count, sign > 0, deadline, effort)
    owners, objective, target = owners.copy(), compute_objective(), bound
    while objective < bound:
        try:
            bundles = search.find_partition(abs(target))
        except _SearchLimitError:
            logger.debug("Bin completion stopped after %d steps", search.step_count)
            return owners, False
        if bundles is None:
            # Bisection alone would repeat the last infeasibility proof once per bit of the sizes.
            bound, target = target - 1, objective + 1
        else:
            for index, bundle in enumerate(bundles):
                owners[list(bundle)] = index
            objective = compute_objective()
            target = (objective + bound + 1) // 2
        logger.debug("Bin completion: incumbent %d, bound %d", objective, bound)
    return owners, True


class _SearchLimitError(Exception):
    """The step limit or the deadline ended the search."""


class _BinCompletion:
    """Depth-first search that completes one bundle at a time. Items index descending `sizes`."""

    def __init__(
        self,
        sizes: Sequence[int],
        bundle_count: int,
        is_covering: bool,
        deadline: Deadline,
        effort: float,
    ) -> None:
        self._sizes, self._bundle_count = sizes, bundle_count
        self._is_covering, self._deadline = is_covering, deadline
        self._max_step_count = effort * _MAX_STEP_COUNT
        self.step_count = self._next_poll_step = 0

    def find_partition(self, target: int) -> list[_Items] | None:
        """Return bundles with sums at least (covering) or at most (packing) `target`, if any."""
        items = tuple(range(len(self._sizes)))
        stack = [(items, self._generate_bundles(items, self._bundle_count, target))]
        bundles: list[_Items] = []
        visited: set[tuple[int, _Items]] = set()
        while stack:
            items, candidates = stack[-1]
            del bundles[len(stack) - 1 :]
            if (bundle := next(candidates, None)) is None:
                stack.pop()
                continue
            bundles.append(bundle)
            members, remaining_count = set(bundle), self._bundle_count - len(bundles)
            remaining = tuple(item for item in items if item not in members)
            self._count_steps(1 + len(items) // 4)
            if remaining_count == 1 or not remaining:
                return [*bundles, remaining, *[()] * (remaining_count - 1)]
            if (remaining_count, remaining) not in visited:
                visited.add((remaining_count, remaining))
                stack.append(
                    (remaining, self._generate_bundles(remaining, remaining_count, target))
                )
        return None

    def _generate_bundles(self, items: _Items, bundle_count: int, target: int) -> Iterator[_Items]:
        """Yield the minimal covers, or maximal packings, that contain the largest of `items`.

        The sum of the other items stays feasible for the other `bundle_count - 1` bundles.
        """
        sizes = [self._sizes[item] for item in items]
        suffix_sums = [*accumulate(reversed(sizes), initial=0)][::-1]
        residual = suffix_sums[0] - (bundle_count - 1) * target
        lower, upper = (target, residual) if self._is_covering else (residual, target)
        if max(lower, sizes[0]) > upper:
            return
        bitsets = _compute_subset_sums(sizes, upper)
        step_cost = 1 + (upper // _BITS_PER_STEP if bitsets else 0)
        self._count_steps(len(sizes) * step_cost)
        # A node has the next index, the bounds on the sum still to add, and the chosen items.
        stack = [(1, lower - sizes[0], upper - sizes[0], items[:1])]
        while stack:
            self._count_steps(step_cost)
            index, lower, upper, bundle = stack.pop()
            lower = max(lower, 0)
            if lower > min(upper, suffix_sums[index]):
                continue
            if bitsets and not (bitsets[index] >> lower) & ((2 << (upper - lower)) - 1):
                continue
            if index == len(sizes) or (self._is_covering and not lower):
                yield bundle
                continue
            size, next_distinct = sizes[index], index + 1
            while next_distinct < len(sizes) and sizes[next_distinct] == size:
                next_distinct += 1
            # A maximal packing has no capacity left for an excluded item.
            exclusion_lower = lower if self._is_covering else max(lower, upper - size + 1)
            stack.append((next_distinct, exclusion_lower, upper, bundle))
            if size <= upper:
                stack.append((index + 1, lower - size, upper - size, (*bundle, items[index])))

    def _count_steps(self, count: int) -> None:
        self.step_count += count
        if self.step_count >= self._next_poll_step:
            self._next_poll_step = self.step_count + 1000
            if self.step_count > self._max_step_count or self._deadline.expired:
                raise _SearchLimitError


def _compute_subset_sums(sizes: Sequence[int], max_sum: int) -> list[int]:
    """Return, for each suffix of `sizes`, the bitset of its subset sums up to `max_sum`.

    The list is empty if the bitsets would exceed the memory limit or the cost of enumeration.
    """
    if len(sizes) * max_sum > _MAX_BITSET_BITS or max_sum.bit_length() > len(sizes):
        return []
    mask, bitsets = (2 << max_sum) - 1, [1]
    for size in reversed(sizes):
        bitsets.append((bitsets[-1] | bitsets[-1] << size) & mask)
    return bitsets[::-1]
