"""Nash welfare: maximize the number of positive entries, then their weighted geometric mean.

The logarithm is approximated by segments of decreasing slope, which an LP fills in order. Slopes
are objective coefficients, so the solution is accurate to the dual tolerance; tangent rows would
give only its square root.
"""

import itertools
import logging
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt.errors import DataError
from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.objective import Solve, WelfareObjective

logger = logging.getLogger(__name__)

POSITIVITY_TOLERANCE = 1e-9
"""The fraction of its scale from which an entry counts as positive."""

_POINTS_PER_SIDE = 7
_MAX_LOG_OFFSET = 3.0
_MIN_GRID_SPACING, _MAX_GRID_SPACING = 2e-9, 0.3
_MAX_ITERATIONS = 60
_LOG_GAP_TOLERANCE = 1e-10
_MIN_RELATIVE_UTILITY = 1e-7
_DENSE_SPAN, _DENSE_POINTS = 0.25, 160


def solve_convex_nash[Payload](
    welfare: WelfareObjective,
    program: Program,
    solve: Solve[Payload],
    deadline: Deadline,
    min_spacing: float = _MIN_GRID_SPACING,
) -> tuple[SolveResult, Payload]:
    """Interpolate the logarithm on a grid refined around the optimum. Duals give the bound."""
    is_positive, initial_utilities, (result, payload) = _find_support(welfare, program, solve)
    if result.status is not Status.OPTIMAL or not is_positive.any():
        bound = np.inf if result.status is Status.LIMIT_REACHED else 0.0
        return replace(result, objective=0.0, bound=bound), payload
    entries, weights = welfare.entries[is_positive], welfare.weights[is_positive]
    entry_count, weights = len(entries), weights / weights.sum()
    center = np.maximum(initial_utilities, welfare.scale / (2 * entry_count))[is_positive]
    program, segment_count = program.copy(), 2 * _POINTS_PER_SIDE + 2
    segments = program.add_variables(
        "segment", entry_count * segment_count, 0, unit=np.repeat(center, segment_count)
    )
    block, segments = program.variable_blocks[-1], segments.reshape(entry_count, segment_count)
    segment_rows = program.add_rows("filled", entries - Affine.from_variables(segments), 0, 0)

    incumbent = replace(result, status=Status.LIMIT_REACHED, objective=0.0), payload
    bound, spacing = np.inf, _MAX_GRID_SPACING
    for iteration in range(1, _MAX_ITERATIONS + 1):
        offsets = np.geomspace(spacing, _MAX_LOG_OFFSET, _POINTS_PER_SIDE)
        points = center[:, None] * np.exp(np.concatenate([-offsets[::-1], [0], offsets]))
        lengths = np.diff(points, prepend=0, append=np.inf)
        chords = np.log1p(lengths[:, 1:-1] / points[:, :-1]) / lengths[:, 1:-1]
        slopes = np.hstack([1 / points[:, :1], chords, 1 / points[:, -1:]])
        block = program.set_bounds(block, upper=lengths.ravel())
        program.objective = Affine.from_variables(segments, slopes * weights[:, None]).sum_entries()
        result, payload = solve(program)
        if result.status is not Status.OPTIMAL or result.values is None or result.duals is None:
            break
        utilities = entries.evaluate_at(result.values)
        dual_values = -result.duals[segment_rows.span]
        if (dual_values > 0).all():
            lagrangian_value = dual_values @ utilities + max(result.bound - result.objective, 0)
            bound = min(
                bound, float(np.exp(lagrangian_value + weights @ np.log(weights / dual_values) - 1))
            )
        mean = float(np.exp(weights @ np.log(utilities))) if (utilities > 0).all() else 0.0
        if mean >= incumbent[0].objective * (1 - 1e-14):
            incumbent = (
                replace(result, objective=mean, duals=result.duals * mean, is_degenerate=False),
                payload,
            )
        _report_iteration(deadline, iteration, mean, bound, 1 - mean / bound)
        next_center = np.maximum(utilities, points[:, 0])
        step_length, center = np.abs(np.log(next_center / center)).max(), next_center
        if spacing <= min_spacing and step_length <= 8 * min_spacing:
            break
        spacing = min(_MAX_GRID_SPACING, max(min_spacing, spacing / 10, step_length / 10))
    status = Status.LIMIT_REACHED if result.status is Status.LIMIT_REACHED else Status.OPTIMAL
    return replace(incumbent[0], status=status, bound=bound), incumbent[1]


def _report_iteration(
    deadline: Deadline, iteration: int, objective: float, bound: float, gap: float
) -> None:
    deadline.stage = f"Nash welfare, gap {max(gap, 0):.1e}"
    logger.debug(
        "Nash welfare: iteration %d, objective %.12g, bound %.12g, gap %.3g",
        iteration,
        objective,
        bound,
        gap,
    )


def _find_support[Payload](
    welfare: WelfareObjective, program: Program, solve: Solve[Payload]
) -> tuple[Bools, Floats, tuple[SolveResult, Payload]]:
    """Return a mask of the entries that can be positive, their attained values, and a solution.

    By convexity, those entries can all be positive simultaneously.
    """
    entry_count, subproblem = len(welfare.entries), program.copy()
    capped_utilities = subproblem.add_variables(
        "some", entry_count, 0, welfare.scale / (10 * entry_count), unit=welfare.scale
    )
    subproblem.add_rows(
        "at least some", welfare.entries - Affine.from_variables(capped_utilities), lower=0
    )
    is_positive, utilities = np.zeros(entry_count, dtype=bool), np.zeros(entry_count)
    while True:
        is_undecided = ~is_positive & (welfare.scale > 0)
        subproblem.objective = Affine.from_variables(
            capped_utilities, is_undecided / np.where(is_undecided, welfare.scale, 1)
        ).sum_entries()
        result, payload = solve(subproblem)
        if result.values is None:
            _reject_negative_utilities(result, program, solve)
            return is_positive, utilities, (result, payload)
        utilities = np.maximum(utilities, welfare.entries.evaluate_at(result.values))
        is_new = is_undecided & (utilities > 10 * POSITIVITY_TOLERANCE * welfare.scale)
        is_positive |= is_new
        if not is_new.any() or not (is_undecided & ~is_new).any():
            return is_positive, utilities, (result, payload)


def _reject_negative_utilities[Payload](
    result: SolveResult, program: Program, solve: Solve[Payload]
) -> None:
    if result.status is Status.INFEASIBLE and solve(program)[0].values is not None:
        raise DataError(
            "the Nash product requires nonnegative values, but some value is negative under "
            "every feasible rule. Use fo.leximin instead."
        )


def solve_integer_nash[Payload](
    welfare: WelfareObjective,
    program: Program,
    solve: Solve[Payload],
    deadline: Deadline,
    relaxed_utilities: Floats | None,
) -> tuple[SolveResult, Payload]:
    """Maximize an outer approximation of the logarithm, refined until exact at the optimum.

    The initial breakpoints are dense around `relaxed_utilities`, the optimum of the LP relaxation.
    """
    entries, scale, entry_count = welfare.entries, welfare.scale, len(welfare.entries)
    is_discrete = program.is_integer(entries.variables) | (entries.coefficients == 0)
    is_discrete = (
        is_discrete.all(axis=1) & (entries.constant == 0) & (entries.coefficients >= 0).all(axis=1)
    )
    min_coefficients = entries.coefficients.min(
        axis=1, initial=np.inf, where=entries.coefficients > 0
    )
    min_utilities = np.where(
        is_discrete & np.isfinite(min_coefficients),
        min_coefficients,
        _MIN_RELATIVE_UTILITY * np.maximum(scale, 1e-300),
    )
    is_integer = is_discrete & (entries.coefficients % 1 == 0).all(axis=1)

    original, program = program, program.copy()
    positive = Affine.from_variables(
        program.add_variables("positive", entry_count, 0, scale > 0, integer=True)
    )
    program.add_rows("above zero", entries - positive * min_utilities, lower=0)
    program.objective = positive.sum_entries()
    result, payload = solve(program)
    if result.status is not Status.OPTIMAL or result.values is None:
        _reject_negative_utilities(result, original, solve)
        return replace(result, bound=np.inf), payload
    positive_count = round(result.objective)
    if not positive_count:
        return replace(result, objective=0.0, bound=0.0), payload
    program.add_rows("most above zero", positive.sum_entries(), lower=positive_count)

    def compute_log_product(values: Floats) -> tuple[float, float]:
        """Return the weighted log sum of the positive entries, and their total weight."""
        utilities = entries.evaluate_at(values)
        is_positive = utilities >= min_utilities / 2
        weights = welfare.weights[is_positive]
        return float(weights @ np.log(utilities[is_positive])), float(weights.sum())

    breakpoints = [
        np.geomspace(min_utility, max(max_utility, min_utility), 40)
        for min_utility, max_utility in zip(min_utilities, scale, strict=True)
    ]
    if relaxed_utilities is not None:
        multipliers = np.exp(np.linspace(-_DENSE_SPAN, _DENSE_SPAN, _DENSE_POINTS))
        breakpoints = [
            np.append(points, center * multipliers)
            for points, center in zip(breakpoints, relaxed_utilities, strict=True)
        ]
    incumbent, bound = (result, payload), np.inf
    for iteration in itertools.count(1):
        assert incumbent[0].values is not None
        log_welfare, total_weight = compute_log_product(incumbent[0].values)
        if (
            bound - log_welfare <= _LOG_GAP_TOLERANCE * welfare.weights.mean()
            or result.status is not Status.OPTIMAL
        ):
            break
        subproblem = _add_tangent_lines(
            welfare, program, positive, min_utilities, is_integer, breakpoints
        )
        result, payload = solve(subproblem)
        bound = min(bound, result.bound if result.status is not Status.INFEASIBLE else np.inf)
        if result.values is None:
            result = replace(result, status=Status.LIMIT_REACHED)
            continue
        if compute_log_product(result.values)[0] >= log_welfare:
            incumbent = result, payload
        _report_iteration(deadline, iteration, log_welfare, bound, bound - log_welfare)
        utilities = entries.evaluate_at(result.values)
        if all(
            value < min_utility or _is_breakpoint(value, points, is_integer_entry)
            for value, points, min_utility, is_integer_entry in zip(
                utilities, breakpoints, min_utilities, is_integer, strict=True
            )
        ):
            if result.status is not Status.LIMIT_REACHED:
                bound = min(bound, compute_log_product(result.values)[0])
            log_welfare, total_weight = compute_log_product(
                incumbent[0].values if incumbent[0].values is not None else result.values
            )
            break
        breakpoints = [
            np.append(points, value * (1 + np.linspace(-1, 1, 41) ** 3 / 30))
            for points, value in zip(breakpoints, utilities, strict=True)
        ]
    mean, mean_bound = (
        np.exp(log_welfare / total_weight),
        np.exp(max(bound, log_welfare) / total_weight),
    )
    return replace(
        incumbent[0], status=result.status, objective=float(mean), bound=float(mean_bound)
    ), incumbent[1]


def _is_breakpoint(value: float, breakpoints: Floats, is_integer: bool) -> bool:
    if is_integer:
        return bool(np.isin([round(value), round(value) - 1], np.floor(breakpoints)).any())
    return bool(np.abs(breakpoints / value - 1).min() < 3e-6)


def _add_tangent_lines(
    welfare: WelfareObjective,
    program: Program,
    positive: Affine,
    min_utilities: Floats,
    is_integer: Bools,
    breakpoints: list[Floats],
) -> Program:
    """Return `program` with each logarithm replaced by the lower envelope of lines.

    For an integer-valued entry, the lines are secants between consecutive integers; otherwise they
    are tangents.
    """
    subproblem, objective, sums = program.copy(), Affine.from_constants(0.0), []
    for entry, (points, min_utility) in enumerate(zip(breakpoints, min_utilities, strict=True)):
        points = np.unique(
            np.maximum(np.floor(points) if is_integer[entry] else points, min_utility)
        )
        points = points[np.append(True, np.diff(np.log(points)) > 1e-6)]
        slopes = np.log1p(1 / points) if is_integer[entry] else 1 / points
        vertical_gaps = np.log(points[1:] / points[:-1]) - slopes[1:] * np.diff(points)
        crossings = points[:-1] + vertical_gaps / -np.diff(slopes)
        lengths = np.diff(
            np.maximum.accumulate([min_utility, *crossings, max(welfare.scale[entry], min_utility)])
        )
        segments = subproblem.add_variables("segment", len(points), 0, lengths, unit=points)
        intercept = np.log(points[0]) + slopes[0] * (min_utility - points[0])
        indicator = positive[entry : entry + 1]
        objective += (
            Affine.from_variables(segments[None, :], slopes) + indicator * intercept
        ) * welfare.weights[entry]
        sums.append(Affine.from_variables(segments[None, :]) + indicator * min_utility)
    for entry, segment_sum in enumerate(sums):
        subproblem.add_rows("filled", welfare.entries[entry : entry + 1] - segment_sum, lower=0)
        subproblem.add_rows(
            "only if positive",
            segment_sum
            - positive[entry : entry + 1] * max(welfare.scale[entry], min_utilities[entry]),
            upper=0,
        )
    subproblem.objective = objective
    return subproblem
