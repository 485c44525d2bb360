"""The primal-dual method for min-cost flow: shortest paths and a maximum flow per phase.

Small integer costs need few phases, and then it is several times faster than cost scaling.
"""

from typing import Any

import numpy as np
import scipy
lazy from ortools.graph.python import max_flow

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.solvers.affine import build_csr_matrix
from fairopt.solvers.program import Status

_MAX_PHASE_COUNT = 25


def solve_primal_dual(
    tails: Ints, heads: Ints, capacities: Floats, costs: Floats, supplies: Floats
) -> Floats | Status:
    """Return the flow on each arc, or `LIMIT_REACHED` if that takes too many phases.

    All arguments hold integers. An additional last node balances `supplies`.
    """
    node_count = len(supplies) + 1
    # These potentials leave few arcs of negative reduced cost, which start saturated.
    potentials = np.zeros(node_count)
    np.minimum.at(potentials, tails, costs)
    reduced_costs = costs - potentials[tails] + potentials[heads]
    flows = np.where(reduced_costs < 0, capacities, 0.0)
    excesses = np.append(supplies, -supplies.sum())
    excesses += sum_by(heads, flows, node_count) - sum_by(tails, flows, node_count)
    for _ in range(_MAX_PHASE_COUNT):
        arcs = np.flatnonzero(reduced_costs == 0)
        changes = route_excesses(tails[arcs], heads[arcs], capacities[arcs], flows[arcs], excesses)
        flows[arcs] += changes
        excesses += sum_by(heads[arcs], changes, node_count)
        excesses -= sum_by(tails[arcs], changes, node_count)
        if not excesses.any():
            return flows
        forward, backward = np.flatnonzero(flows < capacities), np.flatnonzero(flows > 0)
        # This constructor keeps parallel arcs apart, where SciPy's would add up their costs.
        residual_graph = build_csr_matrix(
            np.append(tails[forward], heads[backward]),
            np.append(heads[forward], tails[backward]),
            np.append(reduced_costs[forward], -reduced_costs[backward]),
            (node_count, node_count),
        )
        distances = scipy.sparse.csgraph.dijkstra(
            residual_graph, indices=np.flatnonzero(excesses > 0), min_only=True
        )
        if np.isinf(distances[excesses < 0]).any():
            return Status.INFEASIBLE
        distances = np.minimum(distances, distances[excesses < 0].max())
        reduced_costs += distances[tails] - distances[heads]
    return Status.LIMIT_REACHED


def route_excesses(
    tails: Ints, heads: Ints, capacities: Floats, flows: Floats, excesses: Floats
) -> Floats:
    """Return the change of `flows` that moves the most from positive to negative `excesses`."""
    source, sink = len(excesses), len(excesses) + 1
    forward, backward = np.flatnonzero(flows < capacities), np.flatnonzero(flows > 0)
    senders, receivers = np.flatnonzero(excesses > 0), np.flatnonzero(excesses < 0)
    arc_groups = (
        (tails[forward], heads[forward], (capacities - flows)[forward]),
        (heads[backward], tails[backward], flows[backward]),
        (np.full(len(senders), source), senders, excesses[senders]),
        (receivers, np.full(len(receivers), sink), -excesses[receivers]),
    )
    starts, ends, limits = map(np.concatenate, zip(*arc_groups, strict=True))
    solver: Any = max_flow.SimpleMaxFlow()
    arcs = solver.add_arcs_with_capacity(
        starts.astype(np.int32), ends.astype(np.int32), limits.astype(np.int64)
    )
    solver.solve(source, sink)
    routed, changes = solver.flows(arcs), np.zeros(len(flows))
    changes[forward] += routed[: len(forward)]
    changes[backward] -= routed[len(forward) : len(forward) + len(backward)]
    return changes
