"""The primal-dual method, compared with cost scaling in OR-Tools."""

import numpy as np

from fairopt.solvers.backends.min_cost_flow import solve_min_cost_flow
from fairopt.solvers.primal_dual_flow import solve_primal_dual
from fairopt.solvers.program import Status


def test_costs_agree_on_networks_with_parallel_arcs_and_loops():
    infeasible_count = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        tails, heads = rng.integers(0, 6, (2, 24))
        capacities, costs = rng.integers(1, 4, 24) * 1.0, rng.integers(-4, 5, 24) * 1.0
        supplies = rng.integers(-3, 4, 5) * float(seed % 5 > 0)
        network = (tails, heads, capacities, costs, supplies)
        flows, expected = solve_primal_dual(*network), solve_min_cost_flow(*network)
        if expected is Status.INFEASIBLE:
            assert flows is Status.INFEASIBLE
            infeasible_count += 1
            continue
        assert costs @ flows == costs @ expected
        assert ((flows >= 0) & (flows <= capacities)).all()
        assert ((np.bincount(tails, flows, 6) - np.bincount(heads, flows, 6))[:5] == supplies).all()
    assert 10 < infeasible_count < 200
