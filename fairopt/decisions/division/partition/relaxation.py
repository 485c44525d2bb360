"""The fractional relaxation of a partition problem, without its envy constraints."""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.division.nash_enumeration import solve_fisher_market
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Program, Status


@dataclass(frozen=True, eq=False)
class Relaxation:
    """`bound` is on the total, the least utility or the sum of logarithms. -inf is infeasible.

    `prices` are the items' dual values, and `owners` rounds the fractional optimum.
    """

    bound: float
    prices: Floats
    owners: Ints


def solve_relaxation(problem: PartitionProblem, backend: Backend) -> Relaxation:
    values, (agent_count, item_count) = problem.values, problem.values.shape
    if problem.objective == "nash":
        utilities = solve_fisher_market(values[:, values.any(axis=0)], np.ones(agent_count))
        bids = values / utilities[:, None]
        bound = np.log(utilities).sum() - agent_count + bids.max(axis=0).sum()
        return Relaxation(float(bound), bids.max(axis=0), bids.argmax(axis=0))
    program = Program()
    cells = program.add_variables("gets", values.size, 0).reshape(values.shape)
    item_rows = program.add_rows("copies", Affine.from_variables(cells.T), 1, 1)
    bundles = Affine.from_variables(cells, values)
    program.add_rows("floors", bundles, lower=problem.floors - problem.tolerance)
    program.objective = bundles.sum_entries()
    if not problem.is_additive:
        level = program.add_variables("level", 1, unit=float(np.abs(values).max()))
        program.objective = Affine.from_variables(level)
        program.add_rows("at the level", bundles - program.objective, lower=0)
    result = backend.solve_program(program)
    if result.values is None or result.duals is None:
        bound = -np.inf if result.status is Status.INFEASIBLE else np.inf
        return Relaxation(bound, np.zeros(item_count), values.argmax(axis=0))
    bound = problem.round_bound(result.bound)
    return Relaxation(bound, result.duals[item_rows.span], result.values[cells].argmax(axis=0))
