"""The best order under prefix quotas on disjoint groups.

A quota gives the j-th item of a group the deadline ceil(j / share). In ascending order of score,
each item takes the last free position up to its deadline. This is optimal for all decreasing
position weights: exchanging the lowest item with the one in that position delays no other item.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_count, format_list, format_number, quote_value
from fairopt._util.messages import Parameter
from fairopt.data.dataset import Dataset
from fairopt.errors import SpecError
from fairopt.families.rankings.lists import ItemLists, ItemOrder
from fairopt.rules.cells import map_patterns_to_cells
from fairopt.spec.prefix_quota import SHARE_TOLERANCE, PrefixQuota


@dataclass(frozen=True)
class QuotaTable:
    """The share of each group in `keys`. A shortage of items is an error up to `strict_shares`."""

    columns: tuple[str, ...]
    keys: tuple[tuple[Any, ...], ...]
    shares: tuple[float, ...]
    strict_shares: tuple[float, ...]

    @property
    def protected_groups(self) -> Ints:
        return np.flatnonzero(self.shares)

    @property
    def group_classes(self) -> Ints:
        """Each group's index in `protected_groups`. All other groups share the next index."""
        protected = self.protected_groups
        classes = np.full(len(self.keys), len(protected))
        classes[protected] = np.arange(len(protected))
        return classes

    def compute_row_classes(self, dataset: Dataset) -> Ints:
        groups = map_patterns_to_cells(dataset, self.columns, self.keys)
        return self.group_classes[groups][dataset.pattern_codes]

    def describe_group(self, group: int) -> str:
        key = self.keys[group]
        return quote_value(key[0] if len(key) == 1 else key)


@dataclass(frozen=True)
class Shortage:
    """A list with too few items of a group, and the largest share that all lists can meet."""

    message: str
    group: int
    max_share: float


def build_quota_table(dataset: Dataset, quotas: Sequence[PrefixQuota]) -> QuotaTable | None:
    """Merge `quotas`, keeping each group's largest share."""
    if not quotas:
        return None
    columns = quotas[0].by
    if others := [quota.by for quota in quotas if quota.by != columns]:
        raise SpecError(
            f"the prefix quotas are by {format_list(columns)} and by {format_list(others[0])}, "
            "and overlapping groups have no exact sort. Use one PrefixQuota by all these columns, "
            "or a floor on fo.exposure for one of them."
        )
    keys = tuple(dataset.get_grouping(columns).keys)
    shares = np.zeros((2, len(keys)))
    for quota in quotas:
        for name, share in quota.min_share.items():
            values = name if isinstance(name, tuple) and len(columns) > 1 else (name,)
            pairs = list(zip(columns, values, strict=True))
            dataset.require_values(tuple((column, (value,)) for column, value in pairs))
            key = tuple(dataset.convert_literal(*pair) for pair in pairs)
            if key not in keys:
                raise SpecError(
                    t"{Parameter('min_share')} names {key}, which is the group of no row."
                )
            entries = shares[: 1 if quota.allow_shortage else 2, keys.index(key)]
            np.maximum(entries, share, out=entries)
    if (total := shares[0].sum()) > 1 + SHARE_TOLERANCE:
        raise SpecError(
            f"the shares of the prefix quotas sum to {format_number(total)}. Lower them to sum to "
            "at most 1."
        )
    return QuotaTable(columns, keys, tuple(shares[0].tolist()), tuple(shares[1].tolist()))


def compute_floors(share: float, lengths: Ints) -> Ints:
    """Return the number of items that `share` requires in prefixes of `lengths`."""
    return np.floor(share * lengths + SHARE_TOLERANCE).astype(np.intp)


def find_shortage(table: QuotaTable, lists: ItemLists, row_classes: Ints) -> Shortage | None:
    for index, group in enumerate(table.protected_groups.tolist()):
        counts = np.bincount(lists.row_lists[row_classes == index], minlength=lists.count)
        required = compute_floors(table.strict_shares[group], lists.visible_sizes)
        if not (short := np.flatnonzero(counts < required)).size:
            continue
        suprema: Floats = (counts[short] + 1) / lists.visible_sizes[short]
        worst = int(short[suprema.argmin()])
        max_share = float(np.ceil(suprema.min() * 1e4 - 1.01) / 1e4)
        others = f", as do {format_count(len(short) - 1, 'more list')}" * (len(short) > 1)
        message = (
            f"{lists.describe_list(worst)} has too few items of {table.describe_group(group)} for "
            f"the prefix quota{others}: {counts[worst]}, where {lists.visible_sizes[worst]} "
            f"positions need {required[worst]}. The largest min_share that works is "
            f"{format_number(max_share)}. To meet the quota until a group's items run out, solve "
            "with PrefixQuota(..., allow_shortage=True)."
        )
        return Shortage(message, group, max_share)
    return None


def enforce_quotas(order: ItemOrder, table: QuotaTable, row_classes: Ints) -> ItemOrder:
    """Return `order` with the slots that meet the quotas. No run may span two classes."""
    lists, classes = order.lists, row_classes[order.rows]
    slot_lists, deadlines = lists.slot_lists, np.repeat(lists.sizes, lists.sizes)
    for index, group in enumerate(table.protected_groups.tolist()):
        entries = np.flatnonzero(classes == index)
        owners = slot_lists[entries]
        ranks = np.arange(1, len(entries) + 1) - entries.searchsorted(lists.starts)[owners]
        limits = np.ceil((ranks - SHARE_TOLERANCE) / table.shares[group])
        is_binding = limits <= lists.visible_sizes[owners]
        deadlines[entries[is_binding]] = limits[is_binding]
    is_violated = np.zeros(lists.count, dtype=bool)
    is_violated[slot_lists[lists.slot_positions >= deadlines]] = True
    entries = np.flatnonzero(is_violated[slot_lists])[::-1]
    is_taken, taken_slots = bytearray(len(classes)), []
    for stop in memoryview(lists.starts[slot_lists[entries]] + deadlines[entries]):
        slot = is_taken.rfind(0, 0, stop)
        is_taken[slot] = 1
        taken_slots.append(slot)
    slots = np.arange(len(classes))
    slots[entries] = taken_slots
    return replace(order, slots=slots)
