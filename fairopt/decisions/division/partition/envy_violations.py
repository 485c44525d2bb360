"""The envy in an allocation, and its change under each swap of two items."""

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.division.partition.problem import EnvyNotion


class EnvyViolations:
    """The violations of `notion` in one allocation. Arrays are by bundle or item, then by agent.

    `sizes` are the magnitudes of only goods or only chores, and each agent owns at least one item.
    The item that `notion` removes from a bundle is the one with the greatest key.
    """

    def __init__(
        self, sizes: Floats, owners: Ints, is_goods: bool, notion: EnvyNotion, tolerance: float
    ) -> None:
        self._sizes, self._owners, self._is_goods = sizes, owners, is_goods
        self._tolerance = tolerance
        keys = sizes if notion == "EF1" else -sizes
        self._keys = keys = np.where((sizes > 0) & (notion != "EF"), keys, -np.inf)
        order = np.argsort(owners, kind="stable")
        starts = np.searchsorted(owners[order], np.arange(sizes.shape[1]))
        self._sums = np.add.reduceat(sizes[order], starts)
        maxima = np.maximum.reduceat(keys[order], starts)
        is_maximum = keys == maxima[owners]
        is_unique = np.add.reduceat(is_maximum[order], starts, dtype=np.intp) == 1
        second_maxima = np.maximum.reduceat(np.where(is_maximum, -np.inf, keys)[order], starts)
        self._maxima_without_item = np.where(
            is_maximum & is_unique[owners], second_maxima[owners], maxima[owners]
        )
        own, self._as_other = self._compute_compared_values(self._sums, maxima)
        self._own = own.diagonal()
        self.violations = self._compute_violations(self._as_other, self._own)

    def _compute_compared_values(self, sums: Floats, max_keys: Floats) -> tuple[Floats, Floats]:
        """Return the values that are compared: of a bundle as one's own, and as another's."""
        remainders = np.maximum(sums - np.abs(max_keys), sums * np.isinf(max_keys))
        return (sums, remainders) if self._is_goods else (-remainders, -sums)

    def _compute_violations(self, other_values: Floats, own_values: Floats) -> Floats:
        return np.maximum(other_values - own_values - self._tolerance, 0)

    def compute_violation_reductions(self, first: Ints, second: Ints) -> Floats:
        """Return the decrease in the total violation from each swap of `first` with `second`."""
        swaps, owners = np.arange(len(first)), (self._owners[first], self._owners[second])
        own, changed_bundles = np.tile(self._own, (len(first), 1)), []
        for owner, removed, added in zip(owners, (first, second), (second, first), strict=True):
            as_own, as_other = self._compute_compared_values(
                self._sums[owner] - self._sizes[removed] + self._sizes[added],
                np.maximum(self._maxima_without_item[removed], self._keys[added]),
            )
            own[swaps, owner] = as_own[swaps, owner]
            changed_bundles.append(as_other)
        reductions = np.zeros_like(own)
        for owner, as_other in zip(owners, changed_bundles, strict=True):
            # The owner's envy of the unchanged bundles, then all agents' envy of its bundle.
            by_owner = self.violations.T[owner] - self._compute_violations(
                self._as_other.T[owner], own[swaps, owner][:, None]
            )
            by_owner[swaps, owners[0]] = by_owner[swaps, owners[1]] = 0
            reductions += (
                by_owner + self.violations[owner] - self._compute_violations(as_other, own)
            )
        totals: Floats = reductions.sum(axis=1)
        return totals
