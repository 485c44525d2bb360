"""Writes a fractional circulation as a convex combination of its integer roundings.

Each step subtracts one rounding until another arc becomes integral. A maximum flow then repairs
that rounding, which is much faster than solving for a new one.
"""

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import LaminarNetwork
from fairopt.solvers.primal_dual_flow import route_excesses

_MASS_TOLERANCE = 1e-10


def decompose_circulation(
    network: LaminarNetwork, mean: Floats, deadline: Deadline
) -> tuple[Floats, Bools]:
    """Return weights and, in a row for each, which variables are rounded up from `mean`.

    `mean` has a flow per arc. The weights sum to less than 1 after a timeout or a rounding error.
    """
    tails, heads, node_count = network.tails, network.heads, network.node_count
    mean = mean.clip(network.lower, network.upper)
    floor = np.floor(mean)
    residuals, increments = mean - floor, (mean - floor).round()
    flows = floor + increments
    excesses = sum_by(heads, flows, node_count) - sum_by(tails, flows, node_count)

    def add_flows(arcs: Ints, changes: Floats) -> None:
        increments[arcs] += changes
        np.add.at(excesses, heads[arcs], changes)
        np.subtract.at(excesses, tails[arcs], changes)

    arcs: Ints = np.arange(len(mean))
    mass, weights, roundings = 1.0, [], []
    while mass > _MASS_TOLERANCE and not deadline.expired:
        is_free = np.minimum(residuals[arcs], mass - residuals[arcs]) > _MASS_TOLERANCE
        fixed, arcs = arcs[~is_free], arcs[is_free]
        add_flows(fixed, (residuals[fixed] > mass / 2) - increments[fixed])
        capacities = np.ones(len(arcs))
        add_flows(
            arcs, route_excesses(tails[arcs], heads[arcs], capacities, increments[arcs], excesses)
        )
        if excesses.any():
            break
        slacks = np.where(increments[arcs] > 0, residuals[arcs], mass - residuals[arcs])
        weight = float(slacks.min(initial=mass))
        residuals[arcs] -= weight * increments[arcs]
        mass -= weight
        weights.append(weight)
        roundings.append(increments[: network.variable_count] > 0)
    return np.array(weights), np.array(roundings, dtype=bool)
