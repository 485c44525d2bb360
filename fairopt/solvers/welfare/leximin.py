"""Leximin optimization. The result's objective, bound and duals refer to the least entry."""

import logging
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import OrderStatistic, Program, SolveResult, Status
from fairopt.solvers.welfare.objective import Solve, WelfareObjective

logger = logging.getLogger(__name__)

# Rounding error can make the levels of earlier stages infeasible, so they are relaxed in turn.
_RELAXATIONS = (0.0, 1e-11, 1e-10, 1e-9, 1e-8)
_RELATIVE_DUAL_THRESHOLD = 1e-7
_RELATIVE_TIE_TOLERANCE = 1e-9


def is_leximin_worse(entries: Floats, reference: Floats, scale: float) -> bool:
    """Return whether sorted `entries` precede sorted `reference`, ignoring rounding error."""
    differences = np.sort(entries) - np.sort(reference)
    significant = differences[np.abs(differences) > _RELATIVE_TIE_TOLERANCE * scale]
    return bool((significant[:1] < 0).any())


def solve_convex_leximin[Payload](
    welfare: WelfareObjective, program: Program, solve: Solve[Payload], deadline: Deadline
) -> tuple[SolveResult, Payload]:
    """Repeatedly maximize a common level, and fix the entries whose rows have nonzero duals."""
    entry_count, program = len(welfare.entries), program.copy()
    level = Affine.from_variables(
        program.add_variables("level", 1, unit=float(welfare.scale.max()))
    )
    level_rows = program.add_rows("at the level", welfare.entries - level, lower=0)
    fixed_rows = program.add_rows("settled", welfare.entries)
    program.objective = level
    lower_bounds, constant = np.full(entry_count, -np.inf), welfare.entries.constant
    first, payload = last = solve(program)
    result = first
    while (
        result.status is Status.OPTIMAL and result.values is not None and result.duals is not None
    ):
        is_free = np.isinf(lower_bounds)
        dual_values = np.where(is_free, np.abs(result.duals[level_rows.span]), -1.0)
        is_saturated = dual_values >= _RELATIVE_DUAL_THRESHOLD * dual_values.max()
        attained = np.minimum(welfare.entries.evaluate_at(result.values), result.objective)
        lower_bounds[is_saturated] = attained[is_saturated]
        fixed_count = int(np.isfinite(lower_bounds).sum())
        _log_stage(fixed_count, entry_count, result)
        if fixed_count == entry_count:
            break
        deadline.stage = f"leximin, {fixed_count} of {entry_count} fixed"
        level_rows = program.set_bounds(
            level_rows, lower=np.where(np.isinf(lower_bounds), -constant, -np.inf)
        )
        for relaxation in _RELAXATIONS:
            fixed_rows = program.set_bounds(
                fixed_rows, lower=lower_bounds - constant - relaxation * welfare.scale
            )
            result, payload = solve(program)
            if result.status is not Status.INFEASIBLE:
                break
        if result.status is Status.OPTIMAL:
            last = result, payload
    proved_count = int(np.isfinite(lower_bounds).sum())
    return _merge_stage_results(first, last[0], result, proved_count), last[1]


def solve_integer_leximin[Payload](
    welfare: WelfareObjective, program: Program, solve: Solve[Payload], deadline: Deadline
) -> tuple[SolveResult, Payload]:
    """Maximize the sum of the k least entries for each k in turn (Ogryczak and Sliwinski)."""
    entry_count, unit, program = len(welfare.entries), float(welfare.scale.max()), program.copy()
    results: list[tuple[SolveResult, Payload]] = []
    proved_count, attained = 0, np.full(entry_count, -np.inf)
    for count in range(1, entry_count + 1):
        deadline.stage = f"leximin, {count - 1} of {entry_count} fixed"
        level_variable = program.add_variables("level", 1, unit=unit)
        deviations = program.add_variables(
            "below", entry_count, 0, np.inf if count > 1 else 0, unit=unit
        )
        program.order_statistics.append(OrderStatistic(level_variable, deviations, direction=1))
        level, shortfalls = Affine.from_variables(level_variable), Affine.from_variables(deviations)
        program.add_rows("at the level", welfare.entries + shortfalls - level, lower=0)
        program.objective = level * count - shortfalls.sum_entries()
        result, payload = solve(program)
        if result.status is not Status.OPTIMAL or result.values is None:
            # The incumbent of an incomplete stage can be worse than the previous stage's optimum.
            if not results or (
                result.values is not None
                and not is_leximin_worse(welfare.entries.evaluate_at(result.values), attained, unit)
            ):
                results.append((result, payload))
            break
        results.append((result, payload))
        _log_stage(count, entry_count, result)
        proved_count, attained = count, welfare.entries.evaluate_at(result.values)
        partial_sum = np.sort(attained)[:count].sum()
        program.add_rows("settled", program.objective, lower=partial_sum - 1e-10 * unit)
    return _merge_stage_results(results[0][0], results[-1][0], result, proved_count), results[-1][1]


def _log_stage(fixed_count: int, entry_count: int, result: SolveResult) -> None:
    logger.debug(
        "leximin: %d of %d entries fixed, objective %.12g, bound %.12g, gap %.3g",
        fixed_count,
        entry_count,
        result.objective,
        result.bound,
        result.bound - result.objective,
    )


def _merge_stage_results(
    first: SolveResult, best: SolveResult, latest: SolveResult, proved_count: int
) -> SolveResult:
    if first.values is None:
        return first
    status = Status.OPTIMAL if latest.status is Status.OPTIMAL else Status.LIMIT_REACHED
    return replace(
        first,
        status=status,
        values=best.values,
        is_degenerate=False,
        proved_level_count=proved_count,
    )
