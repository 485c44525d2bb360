"""Orders of particular lists that no offsets give, found again by a digest of the list's rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from fairopt._util.arrays import Ints
from fairopt.families.rankings.lists import ItemLists, ItemOrder
from fairopt.rules.hashing import Hashes

type StoredOrders = Mapping[str, Sequence[int]]
"""Maps a list's digest to the zero-based position of each entry of its order by score."""


def compute_list_digests(lists: ItemLists, row_hashes: Hashes) -> Hashes:
    """Return a hash of each list that is independent of the row order."""
    return np.add.reduceat(row_hashes[lists.slot_rows], lists.starts)


def encode_orders(order: ItemOrder, positions: Ints, row_hashes: Hashes) -> StoredOrders:
    """Return the lists in which `positions`, which has an entry per row, differs from `order`."""
    lists, entry_positions = order.lists, positions[order.rows]
    # Tied rows are identical, so their positions can be sorted.
    entry_positions = entry_positions[np.lexsort((entry_positions, order.run_codes))]
    changed = np.unique(lists.slot_lists[entry_positions != order.get_entry_positions()])
    digests, stops = compute_list_digests(lists, row_hashes), lists.starts + lists.sizes
    return {
        f"{digests[index]:016x}": entry_positions[lists.starts[index] : stops[index]].tolist()
        for index in changed
    }


def apply_orders(order: ItemOrder, stored: StoredOrders, row_hashes: Hashes) -> ItemOrder:
    """Return `order` with the positions in `stored`, for the lists that are in it."""
    lists = order.lists
    slots = np.arange(len(order.rows)) if order.slots is None else order.slots.copy()
    for index, digest in enumerate(compute_list_digests(lists, row_hashes).tolist()):
        positions, start = stored.get(f"{digest:016x}", ()), lists.starts[index]
        if len(positions) == lists.sizes[index]:
            slots[start : start + len(positions)] = start + np.array(positions)
    return ItemOrder(lists, order.rows, order.is_run_start, slots)
