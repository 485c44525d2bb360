"""Selects the algorithm for a welfare objective."""

from dataclasses import replace

from fairopt._util.arrays import Floats
from fairopt.errors import HeuristicSearchError
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare import integer_levels, leximin, nash, profiles
from fairopt.solvers.welfare.objective import Solve, WelfareObjective

_RELAXATION_GRID_SPACING = 1e-2


def _handle_heuristic_failures[Payload](solve: Solve[Payload]) -> Solve[Payload]:
    """Wrap `solve` so that a heuristic failure after a successful solve only ends the sequence."""
    last_payload: list[Payload] = []

    def solve_stage(program: Program) -> tuple[SolveResult, Payload]:
        try:
            result, payload = solve(program)
        except HeuristicSearchError:
            if not last_payload:
                raise
            return SolveResult(Status.LIMIT_REACHED), last_payload[0]
        if result.values is not None:
            last_payload[:] = [payload]
        return result, payload

    return solve_stage


def optimize_welfare[Payload](
    welfare: WelfareObjective | None,
    program: Program,
    solve: Solve[Payload],
    deadline: Deadline,
    integer: bool,
) -> tuple[SolveResult, Payload]:
    """Maximize `welfare` over `program`, or the objective of `program` if `welfare` is None."""
    if welfare is None:
        return solve(program)
    solve = _handle_heuristic_failures(solve)
    if welfare.is_profile:
        return profiles.solve_profile(welfare, program, solve, deadline, integer)
    if not integer:
        method = (
            leximin.solve_convex_leximin if welfare.kind == "leximin" else nash.solve_convex_nash
        )
        return method(welfare, program, solve, deadline)
    if welfare.kind == "leximin":
        if step := integer_levels.find_level_step(welfare.entries, program):
            return integer_levels.solve_leximin_by_levels(welfare, step, program, solve, deadline)
        return leximin.solve_integer_leximin(welfare, program, solve, deadline)
    relaxed_utilities: Floats | None = None
    if program.is_integer().any():
        relaxed = nash.solve_convex_nash(
            welfare, program.relax_integrality(), solve, deadline, _RELAXATION_GRID_SPACING
        )[0]
        relaxed_utilities = (
            None if relaxed.values is None else welfare.entries.evaluate_at(relaxed.values)
        )
    result, payload = nash.solve_integer_nash(welfare, program, solve, deadline, relaxed_utilities)
    is_continuous = ~program.is_integer(welfare.entries.variables) & (
        welfare.entries.coefficients != 0
    )
    if relaxed_utilities is not None and result.values is not None and is_continuous.any():
        # Tangents determine continuous variables to half precision only, so re-optimize them.
        polished, polished_payload = nash.solve_convex_nash(
            welfare, program.fix_integers(result.values), solve, deadline
        )
        if polished.status is Status.OPTIMAL and polished.objective >= result.objective * (
            1 - 1e-12
        ):
            return replace(result, values=polished.values), polished_payload
    return result, payload
