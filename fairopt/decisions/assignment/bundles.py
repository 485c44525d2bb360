"""The pairs of an assignment as a `BundleTable`, for measures that compare agents' bundles."""

from typing import override

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.families.allocations.bundles import BundleTable
from fairopt.solvers.affine import Affine


class PairBundleTable(BundleTable):
    """An agent's slots are its listed items, and then at least one empty slot.

    The last slot stands for every item that the agent did not list, whose value is 0.
    """

    has_units = False

    def __init__(self, instance: AssignmentInstance) -> None:
        self._instance, slot_count = instance, int(instance.pair_slots.max()) + 2
        self._shape = (len(instance.agents), slot_count)
        self._pair_cells = instance.pair_agents * slot_count + instance.pair_slots
        self.agents, self.capacity = instance.agents, instance.capacity
        self.entitlement = instance.entitlement
        self.values = self._tabulate_pairs(instance.values)
        self.upper = self.unit = self._tabulate_pairs(np.ones(instance.pair_count))
        supply = np.minimum(instance.item_capacity[:, 1], len(instance.agents))
        self.supply = self._tabulate_pairs(supply[instance.pair_items])
        self.is_whole, self.unit_counts = np.ones(slot_count, dtype=bool), np.ones(slot_count)
        self._items = self._tabulate_pairs(instance.pair_items).astype(np.intp)
        self._variables = self._tabulate_pairs(np.arange(instance.pair_count)).astype(np.intp)

    def _tabulate_pairs(self, values: Floats | Ints) -> Floats:
        table = np.zeros(self._shape)
        table.ravel()[self._pair_cells] = values
        return table

    def _convert_to_items(self, table: Floats) -> sparse.csr_array:
        """Return `table` with a column per item in place of a column per slot."""
        instance = self._instance
        return sparse.csr_array(
            (table.ravel()[self._pair_cells], (instance.pair_agents, instance.pair_items)),
            (len(instance.agents), len(instance.items)),
        )

    @override
    def find_cells(self, agents: Ints, holders: Ints) -> Ints:
        if agents is holders:
            return super().find_cells(agents, holders)
        instance, pairs = self._instance, self._instance.sorted_pairs
        keys = (instance.pair_agents * len(instance.items) + instance.pair_items)[pairs]
        queries = holders[:, None] * len(instance.items) + self._items[agents]
        indices = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
        is_listed = (keys[indices] == queries) & (self.upper[agents] > 0)
        empty_cells = (holders[:, None] + 1) * self._shape[1] - 1
        return np.where(is_listed, self._pair_cells[pairs[indices]], empty_cells)

    @override
    def express_cells(self, cells: Ints, coefficients: Floats | float = 1.0) -> Affine:
        is_listed = self.upper.ravel()[cells]
        return Affine.from_variables(self._variables.ravel()[cells], coefficients * is_listed)

    @override
    def compute_cross_values(self, values: Floats, shares: Floats) -> Floats:
        product = self._convert_to_items(values) @ self._convert_to_items(shares).T
        cross_values: Floats = product.toarray()
        return cross_values

    @override
    def tabulate_shares(self, action_totals: Floats) -> Floats:
        return self._tabulate_pairs(action_totals[:, 1])
