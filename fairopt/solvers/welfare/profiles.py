"""Lexicographic optimization of a profile: a vector of counts, from the best rank to the worst."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.objective import Solve, WelfareObjective

logger = logging.getLogger(__name__)

# Rounding error can make the optimum of an earlier LP stage infeasible, so it is relaxed in turn.
_RELAXATIONS = (0.0, 1e-10, 1e-8)


def iterate_stages(profile: WelfareObjective) -> Iterator[Affine]:
    """Yield the linear objectives of `profile`, each to be maximized, in order of priority."""
    counts = profile.entries
    if profile.kind == "greedy":
        yield from (counts[index : index + 1] for index in range(len(counts)))
        return
    yield counts.sum_entries()
    yield from (-counts[index : index + 1] for index in range(len(counts) - 1, 0, -1))


def solve_profile[Payload](
    profile: WelfareObjective,
    program: Program,
    solve: Solve[Payload],
    deadline: Deadline,
    is_integer: bool,
) -> tuple[SolveResult, Payload]:
    """Solve a program per stage. The result's objective, bound and duals are the first stage's."""
    program = program.copy() if is_integer else program.relax_integrality()
    stages = iterate_stages(profile)
    program.objective = next(stages)
    first, payload = solve(program)
    if first.status is not Status.OPTIMAL or first.values is None:
        return first, payload
    values, status = program.round_integers(first.values), Status.OPTIMAL
    for index, stage in enumerate(stages, start=1):
        deadline.stage = f"rank profile, {index} of {len(profile.entries)} ranks fixed"
        optimum = float(program.objective.evaluate_at(values)[0])
        settled = program.add_rows("settled", program.objective, lower=optimum)
        lower_bound, program.objective = settled.lower, stage
        incumbent = float(stage.evaluate_at(values)[0])
        if incumbent >= 0 and not np.any(stage.coefficients > 0):
            continue  # a count cannot be below 0
        for relaxation in _RELAXATIONS:
            settled = program.set_bounds(settled, lower=lower_bound - relaxation)
            result, stage_payload = solve(program)
            if result.status is not Status.INFEASIBLE:
                break
        logger.debug("profile stage %d: %g, bound %g", index, result.objective, result.bound)
        if result.values is not None and result.objective >= incumbent:
            values, payload = program.round_integers(result.values), stage_payload
        if result.status is not Status.OPTIMAL:
            status = Status.LIMIT_REACHED
            break
    return replace(first, status=status, values=values, is_degenerate=False), payload
