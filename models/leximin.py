"""Leximin by ordered outcomes (Ogryczak and Śliwiński), which holds for LPs and MIPs alike.

The sum of the k lowest of u_1 ... u_n is the optimum of

    maximize  k t - sum_i d_i    subject to    d_i >= t - u_i,  d_i >= 0

Maximize it for k = 1, 2, ... n in turn, and keep each optimum as a constraint on the later stages.
"""

from collections.abc import Sequence

import pyomo.environ as pyo

from models.program import Program

# Earlier stages are kept this loosely: pinned exactly, rounding makes the next one infeasible.
SLACK = 1e-7


def solve_leximin(problem: Program, terms: Sequence) -> list[float] | None:
    """The terms of a leximin solution from lowest to highest, or None if there is no solution."""
    model, n = problem.model, len(terms)
    model.level = pyo.Var(range(n))
    model.shortfall = pyo.Var(range(n), range(n), within=pyo.NonNegativeReals)
    model.objective = pyo.Objective(expr=0, sense=pyo.maximize)
    for k in range(n):
        t, d = model.level[k], [model.shortfall[k, i] for i in range(n)]
        problem.require(*(d_i >= t - u_i for d_i, u_i in zip(d, terms, strict=True)))
        model.objective.expr = sum_of_lowest = (k + 1) * t - sum(d)
        optimum = problem.solve()
        if optimum is None:
            return None
        problem.require(sum_of_lowest >= optimum - SLACK)
    return sorted(map(pyo.value, terms))
