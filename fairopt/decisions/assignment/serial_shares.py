"""Probabilistic serial (Bogomolnaia and Moulin), with incomplete lists and capacities."""

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.decisions.assignment.instance import AssignmentInstance

_MASS_TOLERANCE = 1e-12


def compute_serial_shares(instance: AssignmentInstance) -> Floats:
    """Return each pair's probability if all agents consume their best available item at once.

    An agent's speed is its entitlement, and it takes at most one unit of an item. Ties are broken
    by pair index. Lower bounds, minimum sizes and clashes are ignored.
    """
    order = np.lexsort((-instance.values, instance.pair_agents))
    stops = np.cumsum(np.bincount(instance.pair_agents))
    agents, positions = np.arange(len(stops)), np.append(0, stops[:-1])
    demand, supply = instance.capacity[:, 1].copy(), instance.item_capacity[:, 1].copy()
    shares = np.zeros(instance.pair_count)
    while True:
        agents = agents[(positions[agents] < stops[agents]) & (demand[agents] > _MASS_TOLERANCE)]
        if not len(agents):
            return shares
        pairs = order[positions[agents]]
        items, speeds = instance.pair_items[pairs], instance.entitlement[agents]
        is_exhausted = np.minimum(supply[items], 1 - shares[pairs]) <= _MASS_TOLERANCE
        if is_exhausted.any():
            positions[agents[is_exhausted]] += 1
            continue
        item_speeds = np.bincount(items, speeds, len(supply))
        duration = min(
            (supply[items] / item_speeds[items]).min(),
            (np.minimum(1 - shares[pairs], demand[agents]) / speeds).min(),
        )
        shares[pairs] += duration * speeds
        demand[agents] -= duration * speeds
        supply -= duration * item_speeds
