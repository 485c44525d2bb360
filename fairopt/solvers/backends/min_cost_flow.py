"""Programs that are min-cost flow problems or their duals."""

from typing import Any

import numpy as np
lazy from ortools.graph.python import min_cost_flow

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.program import StandardForm, Status

_MAX_DECIMALS, _PREFIX_SIZE = 9, 1000
_MAX_COST, _MAX_TOTAL_COST = 10**13, 2**60
_BOUND_SCALE, _COST_SCALE = 1e7, 1e8
_MAX_PERTURBATION = 100


def estimate_active_bounds(matrix: StandardForm) -> Ints | None:
    """Estimate the status of each variable, then each row: -1 at lower, 1 at upper, else 0.

    An LP with only difference constraints is the dual of a min-cost flow, whose arcs with positive
    flow are the active bounds. The flow is rounded, so the result is only a starting basis. Return
    None for any other program.
    """
    rows, column_count = matrix.rows, len(matrix.cost)
    if matrix.integer.any() or (np.diff(rows.indptr) != 2).any():
        return None
    coefficients, pairs = rows.data.reshape(-1, 2), rows.indices.reshape(-1, 2)
    bounds = np.concatenate([matrix.upper, matrix.row_upper, -matrix.lower, -matrix.row_lower])
    if (np.sort(coefficients, axis=1) != (-1, 1)).any() or np.abs(bounds).max() > 1:
        return None
    # A variable bound is a bound on the difference from a hub node whose potential is zero.
    minuends = np.append(np.arange(column_count), pairs[coefficients > 0])
    subtrahends = np.append(np.full(column_count, column_count), pairs[coefficients < 0])
    # Perturb the costs: equal ones would cancel and leave too few active bounds for a basis.
    perturbation = np.random.Generator(np.random.PCG64(0)).integers(
        -_MAX_PERTURBATION, _MAX_PERTURBATION, column_count
    )
    supplies = (matrix.cost * _COST_SCALE).round() + perturbation
    flows = solve_min_cost_flow(
        np.append(minuends, subtrahends),
        np.append(subtrahends, minuends),
        np.full(len(bounds), np.abs(supplies).sum()),
        (bounds * _BOUND_SCALE).round(),
        supplies,
    )
    return None if isinstance(flows, Status) else np.sign(np.subtract(*flows.reshape(2, -1)))


def solve_min_cost_flow(
    tails: Ints, heads: Ints, capacities: Floats, costs: Floats, supplies: Floats
) -> Ints | Status:
    """Return the integer flow on each arc. An additional last node balances `supplies`."""
    flow: Any = min_cost_flow.SimpleMinCostFlow()
    arcs = flow.add_arcs_with_capacity_and_unit_cost(
        *(nodes.astype(np.int32) for nodes in (tails, heads)),
        *(values.astype(np.int64) for values in (capacities, costs)),
    )
    balanced = np.append(supplies, -supplies.sum()).astype(np.int64)
    flow.set_nodes_supplies(np.arange(len(balanced), dtype=np.int32), balanced)
    status = flow.solve()
    if status != flow.OPTIMAL:
        return Status.INFEASIBLE if status == flow.INFEASIBLE else Status.LIMIT_REACHED
    flows: Ints = flow.flows(arcs)
    return flows


def round_gains(values: Floats, network_size: int) -> tuple[Floats, Floats]:
    """Return integers that are proportional to `values` less the residuals, and the residuals.

    Short decimals are scaled exactly, which gives smaller costs and so a faster flow.
    `network_size`, the number of arcs and nodes, limits the costs so that no sum overflows.
    """
    max_magnitude = min(_MAX_COST, _MAX_TOTAL_COST // network_size // 4)
    largest = np.abs(values).max(initial=0)
    for decimals in range(_MAX_DECIMALS + 1):
        if largest * 10.0**decimals > max_magnitude:
            break
        # A prefix rejects most scales without a pass over all values.
        if all(_is_integral(part * 10.0**decimals) for part in (values[:_PREFIX_SIZE], values)):
            return (values * 10.0**decimals).round(), np.zeros(len(values))
    # Scaling by a power of two is exact, and so are the residuals.
    exponent = max_magnitude.bit_length() - 1 - int(np.frexp(largest)[1])
    integers = np.ldexp(values, exponent).round()
    return integers, values - np.ldexp(integers, -exponent)


def _is_integral(values: Floats) -> bool:
    return np.allclose(values, values.round(), rtol=1e-15, atol=0)
