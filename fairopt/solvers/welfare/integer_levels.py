"""Leximin over entries that are small multiples of one step, with a MIP per window of levels.

Leximin lexicographically minimizes the number of entries below each level, from the lowest level
up. Each count is an integer of at most n, so weights that fall by a factor of n + 1 per level order
a window of levels exactly. As costs of unit steps they are convex, and need no binary variables.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.common_step import find_common_step
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.leximin import is_leximin_worse
from fairopt.solvers.welfare.objective import Solve, WelfareObjective

_logger = logging.getLogger(__name__)

_MAX_COEFFICIENT = 20  # in steps; entries with larger coefficients rarely share a level
_MAX_ENTRY = 1e6
_MAX_WEIGHT = 20_000  # keeps the least weight far above the solver's tolerances
_MAX_WINDOW_LEVELS = 6
_MIN_FACE_VARIABLES = 150  # a smaller MIP is solved faster directly
_BOUND_TOLERANCE, _REDUCED_COST_TOLERANCE = 0.01, 1e-6
_INTEGRALITY_TOLERANCE = 1e-6


def find_level_step(entries: Affine, program: Program) -> float | None:
    """Return a step of which `entries` are small multiples at every solution, if there is one."""
    _, variables, coefficients = entries.get_triplets()
    if not len(variables) or not program.is_integer(variables).all():
        return None
    step = find_common_step(np.append(coefficients, entries.constant), _MAX_ENTRY)
    if step is None or np.abs(coefficients).max() > (_MAX_COEFFICIENT + 0.5) * step:
        return None
    return step if _bound_magnitude(entries, program) <= _MAX_ENTRY * step else None


def _bound_magnitude(entries: Affine, program: Program) -> float:
    """Return a bound on the magnitude of `entries`. CP-SAT needs finite bounds on variables."""
    limits = np.concatenate(
        [np.maximum(-each.lower, each.upper) for each in program.variable_blocks]
    )
    rows, variables, coefficients = entries.get_triplets()
    sums = np.bincount(rows, np.abs(coefficients) * limits[variables], len(entries))
    return float((sums + np.abs(entries.constant)).max())


def solve_leximin_by_levels[Payload](
    welfare: WelfareObjective,
    step: float,
    program: Program,
    solve: Solve[Payload],
    deadline: Deadline,
) -> tuple[SolveResult, Payload]:
    """Maximize the leximin order of entries that are multiples of `step`.

    After each stage, all solutions of the program have the same sorted entries below `level`, and
    these are optimal.
    """
    original, program = welfare.entries, program.copy()
    entries = Affine(
        original.variables,
        np.rint(original.coefficients / step),
        np.rint(original.constant / step),
    )
    entry_count, proved_count, level = len(entries), 0, -math.inf
    attained, bound = np.full(entry_count, np.inf), np.inf
    incumbent: tuple[SolveResult, Payload] | None = None
    while True:
        deadline.stage = f"leximin, {proved_count} of {entry_count} fixed"
        fixed_count = int((attained < level).sum())
        if attained[fixed_count] == level:
            weight_ratio = entry_count - fixed_count + 1
            width = min(1 + int(math.log(_MAX_WEIGHT, weight_ratio)), _MAX_WINDOW_LEVELS)
            levels = level + np.arange(1, width + 1)
            stage = _build_window_stage(program, entries, levels, weight_ratio)
        else:  # the incumbent has no entry at `level`, so the next one may be far above it
            levels, stage = np.empty(0), _build_order_stage(program, entries, fixed_count + 1)
        result, payload = _solve_stage(stage, entries, solve)
        if incumbent is None:
            incumbent, bound = (result, payload), result.bound * step
        if result.values is None:
            break
        candidate = np.sort(np.rint(entries.evaluate_at(result.values)))
        is_optimal = result.status is Status.OPTIMAL
        if is_optimal or not proved_count or not is_leximin_worse(candidate, attained, 1.0):
            incumbent, attained = (result, payload), candidate
        if not is_optimal:
            break
        if not len(levels):
            levels, proved_count = attained[fixed_count : fixed_count + 1], fixed_count + 1
        level = levels[-1]
        proved_count = max(proved_count, int((attained < level).sum()))
        _logger.debug("leximin: %d of %d entries fixed", proved_count, entry_count)
        if proved_count == entry_count:
            break
        _limit_shortfalls(program, entries, levels, attained)
    result, payload = incumbent
    if result.values is None:
        return replace(result, bound=bound), payload
    status = Status.OPTIMAL if proved_count == entry_count else Status.LIMIT_REACHED
    objective = float(attained[0] * step)
    return SolveResult(
        status, result.values, objective, bound, proved_level_count=proved_count
    ), payload


def _solve_stage[Payload](
    stage: Program, entries: Affine, solve: Solve[Payload]
) -> tuple[SolveResult, Payload]:
    """Solve a MIP with an integer objective, first in neighborhoods of its LP optimum.

    They have far fewer free variables, and usually a solution that attains the rounded LP bound.
    """
    if stage.column_count < _MIN_FACE_VARIABLES:
        return solve(stage)
    relaxed = solve(stage.relax_integrality())[0]
    if relaxed.values is None or relaxed.duals is None or len(relaxed.duals) != stage.row_count:
        return solve(stage)
    bound = float(np.floor(relaxed.bound + _BOUND_TOLERANCE))
    attempts = []
    for restricted in _generate_neighborhoods(stage, entries, relaxed.duals, solve):
        result, payload = solve(restricted)
        if result.values is not None and result.objective > bound - _BOUND_TOLERANCE:
            return replace(result, status=Status.OPTIMAL, bound=bound), payload
        attempts.append((result, payload))
    result, payload = max(attempts, key=lambda attempt: attempt[0].objective)
    full, full_payload = solve(stage)
    if full.status is Status.LIMIT_REACHED and result.objective > full.objective:
        return replace(result, status=full.status, bound=min(bound, full.bound)), payload
    return replace(full, bound=min(bound, full.bound)), full_payload


def _generate_neighborhoods[Payload](
    stage: Program, entries: Affine, duals: Floats, solve: Solve[Payload]
) -> Iterator[Program]:
    """Yield the LP's optimal face with the integral entries of a vertex fixed, then all of it."""
    form = stage.to_standard_form()
    face = form.restrict_to_optimal_face(duals, _REDUCED_COST_TOLERANCE)

    def restrict_stage(lower: Floats, upper: Floats) -> Program:
        restricted = stage.copy()
        block = stage.variable_blocks[0]  # the stage's own variables must absorb the rounding
        restricted.set_bounds(block, lower[block.span], upper[block.span])
        return restricted

    # At an arbitrary vertex, most entries equal the level and so are fractional. Maximizing their
    # sum leaves only those that must.
    face_program = stage.relax_integrality()
    for block in stage.variable_blocks:
        face_program.set_bounds(block, face.lower[block.span], face.upper[block.span])
    for block in stage.row_blocks:
        face_program.set_bounds(block, face.row_lower[block.span], face.row_upper[block.span])
    face_program.objective = entries.sum_entries()
    if (values := solve(face_program)[0].values) is not None:
        rows, variables, _ = entries.get_triplets()
        is_free = ~form.integer | (np.abs(values - values.round()) > _INTEGRALITY_TOLERANCE)
        is_free[variables[np.isin(rows, rows[is_free[variables]])]] = True
        yield restrict_stage(
            *(np.where(is_free, each, values.round()) for each in (face.lower, face.upper))
        )
    yield restrict_stage(face.lower, face.upper)


def _add_shortfalls(
    program: Program, entries: Affine, level: Affine | float, max_shortfall: float
) -> Affine:
    """Add variables of at least max(0, `level` - entry), and return their sum."""
    shortfalls = Affine.from_variables(
        program.add_variables("below", len(entries), 0, max_shortfall, integer=True)
    )
    program.add_rows("at the level", entries + shortfalls - level, lower=0)
    return shortfalls.sum_entries()


def _build_order_stage(program: Program, entries: Affine, count: int) -> Program:
    """Return the program that maximizes the sum of the `count` least entries."""
    stage = program.copy()
    limit = _bound_magnitude(entries, program)
    level = Affine.from_variables(stage.add_variables("level", 1, -limit, limit, integer=True))
    stage.objective = level * count - _add_shortfalls(
        stage, entries, level, 2 * limit if count > 1 else 0
    )
    return stage


def _build_window_stage(
    program: Program, entries: Affine, levels: Floats, weight_ratio: int
) -> Program:
    """Return the program that lexicographically minimizes the counts below consecutive `levels`.

    Each step of an entry up to a level costs that level's weight. The total shortfall below the
    level before the window is already fixed, so steps below the window can share the first weight.
    """
    stage, shape = program.copy(), (len(entries), len(levels))
    max_shortfall = levels[0] + _bound_magnitude(entries, program)
    upper = np.tile(np.where(levels == levels[0], max_shortfall, 1.0), len(entries))
    steps = stage.add_variables("step", len(upper), 0, upper, integer=True).reshape(shape)
    stage.add_rows("at the level", entries + Affine.from_variables(steps), lower=levels[-1])
    weights = float(weight_ratio) ** (levels[-1] - levels)
    stage.objective = Affine.from_variables(steps, -weights).sum_entries()
    return stage


def _limit_shortfalls(program: Program, entries: Affine, levels: Floats, attained: Floats) -> None:
    """Limit the total shortfall below each of `levels` to that of `attained`."""
    for level in levels.tolist():
        if total := float(np.maximum(level - attained, 0).sum()):
            program.add_rows(
                "settled", _add_shortfalls(program, entries, level, total), upper=total
            )
        else:
            program.add_rows("settled", entries, lower=level)
