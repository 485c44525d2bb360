"""The agents' valuations and bundles, as tables with a row per agent and a column per slot."""

from typing import Any

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.solvers.affine import Affine


class BundleTable:
    """A slot of an agent stands for one item. A cell is an index in a flattened table.

    By default, slot k is item k for every agent, and cell c is variable c. A subclass in which
    agents list different items overrides all the methods.
    """

    agents: list[Any]
    values: Floats
    upper: Floats
    """The maximum amount in each cell."""
    unit: Floats
    """The typical amount in each cell."""
    supply: Floats
    """The total amount of the item in each slot or cell."""
    is_whole: Bools
    unit_counts: Floats
    """The maximum amount in each slot, which is 1 unless `has_units`."""
    has_units: bool
    capacity: Floats
    entitlement: Floats

    def find_cells(self, agents: Ints, holders: Ints) -> Ints:
        """Return, for each slot of each of `agents`, the holder's cell of the same item."""
        slot_count = self.values.shape[1]
        cells: Ints = holders[:, None] * slot_count + np.arange(slot_count)
        return cells

    def express_cells(self, cells: Ints, coefficients: Floats | float = 1.0) -> Affine:
        """Return the sum of `coefficients` times the amounts in each row of `cells`."""
        return Affine.from_variables(cells, coefficients)

    def compute_cross_values(self, values: Floats, shares: Floats) -> Floats:
        """Return, at [i, j], the value of row j of `shares` under row i of `values`."""
        cross_values: Floats = values @ shares.T
        return cross_values

    def tabulate_shares(self, action_totals: Floats) -> Floats:
        """Return the amount in each cell, given the evaluator's totals by pattern and action."""
        return action_totals
