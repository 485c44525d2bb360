"""Subset sums of positive integers, by meet in the middle (Horowitz and Sahni)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairopt._util.arrays import Bools, Ints, concatenate_ranges

_MAX_HALF_SUMS = 2**20
_MAX_SUBSETS = 2**20


@dataclass(frozen=True, eq=False)
class _HalfSums:
    """The sorted sums of the multisets of some sizes. `codes` has one index array per size."""

    sums: Ints
    order: Ints
    codes: list[Ints]

    @classmethod
    def enumerate_sums(cls, sizes: Ints, counts: Ints, max_sum: int) -> Self | None:
        sums, codes = np.zeros(1, dtype=np.intp), list[Ints]()
        for size, count in zip(sizes.tolist(), counts.tolist(), strict=True):
            if len(sums) * (count + 1) > _MAX_HALF_SUMS:
                return None
            sums = (sums[:, None] + size * np.arange(count + 1)).ravel()
            codes.append(np.flatnonzero(sums <= max_sum))
            sums = sums[codes[-1]]
        order = np.argsort(sums, kind="stable")
        return cls(sums[order], order, codes)

    def decode_counts(self, index: int, counts: Ints) -> list[int]:
        """Return the multiplicity of each size in `sums[index]`."""
        index, multiplicities = int(self.order[index]), []
        for codes, count in zip(self.codes[::-1], counts.tolist()[::-1], strict=True):
            index, multiplicity = divmod(int(codes[index]), count + 1)
            multiplicities.append(multiplicity)
        return multiplicities[::-1]


class SubsetsInRange:
    """The subsets of `sizes` with a sum from `lower` to `upper`, up to swaps of equal sizes.

    If there are too many to enumerate, `sums` is empty and `is_complete` is false.
    """

    def __init__(self, sizes: Ints, lower: int, upper: int) -> None:
        """`sizes` must be sorted in descending order."""
        self._item_count = len(sizes)
        distinct, self._starts, self._counts = np.unique(
            sizes, return_index=True, return_counts=True
        )
        self.sums: Ints = np.empty(0, dtype=np.intp)
        self.is_complete, self.work = False, _MAX_HALF_SUMS
        # Large sizes go first, because few of their combinations stay below `upper`.
        fitting = np.flatnonzero(distinct <= upper)[::-1]
        self._halves: list[tuple[Ints, _HalfSums]] = []
        for indices in (fitting[::2], fitting[1::2]):
            half = _HalfSums.enumerate_sums(distinct[indices], self._counts[indices], upper)
            if half is None:
                return
            self._halves.append((indices, half))
        left, right = (half.sums for _, half in self._halves)
        starts = np.searchsorted(right, lower - left)
        stops = np.searchsorted(right, upper - left, side="right")
        if (stops - starts).sum() > _MAX_SUBSETS:
            return
        self._pairs = (
            np.repeat(np.arange(len(left)), stops - starts),
            concatenate_ranges(starts, stops),
        )
        self.sums = left[self._pairs[0]] + right[self._pairs[1]]
        self.is_complete, self.work = True, len(left) + len(right) + len(self.sums)

    def build_mask(self, index: int) -> Bools:
        """Return the members of the subset whose sum is `sums[index]`."""
        mask = np.zeros(self._item_count, dtype=bool)
        for (indices, half), pairs in zip(self._halves, self._pairs, strict=True):
            counts = half.decode_counts(int(pairs[index]), self._counts[indices])
            for start, count in zip(self._starts[indices].tolist(), counts, strict=True):
                mask[start : start + count] = True
        return mask


def find_nearest_subset(sizes: Ints, target: float, rng: np.random.Generator) -> Bools:
    """Return a mask of `sizes` whose sum is nearest to `target`. `rng` breaks ties."""
    middle = len(sizes) // 2
    left, right = _enumerate_all_sums(sizes[:middle]), _enumerate_all_sums(sizes[middle:])
    order = np.argsort(right, kind="stable")
    successors = np.searchsorted(right[order], target - left)
    neighbors = order[np.clip([successors - 1, successors], 0, len(right) - 1)]
    errors = np.abs(left + right[neighbors] - target).ravel()
    ties = np.flatnonzero(errors == errors.min())
    choice = ties[rng.integers(len(ties))]
    bits = choice % len(left) | neighbors.ravel()[choice] << middle
    mask: Bools = (bits >> np.arange(len(sizes))) & 1 == 1
    return mask


def _enumerate_all_sums(sizes: Ints) -> Ints:
    """Return the sum of each subset, at the index whose bits are its members."""
    sums = np.zeros(1 << len(sizes), dtype=np.intp)
    for bit, size in enumerate(sizes.tolist()):
        sums[1 << bit : 2 << bit] = sums[: 1 << bit] + size
    return sums
