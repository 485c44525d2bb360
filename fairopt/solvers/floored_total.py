"""The maximum total of an assignment with row floors, by a flow and reduced-cost fixing."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS, Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.row_floors import FlooredAssignment
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_logger = logging.getLogger(__name__)

_MAX_VIOLATED_FRACTION = 0.2  # of the rows; with more, the flow's bound fixes few entries
_MAX_FREE_FRACTION = 0.5  # of the entries
_INITIAL_FREE_PER_NODE, _GROWTH_FACTOR = 2, 3
_MAX_PRICE_ITERATIONS = 200


@dataclass(frozen=True, eq=False)
class _Relaxation:
    """A selection that differs from `preferred` at an entry totals at most `bound` - its penalty.

    `is_violated` marks the rows whose floors the flow violates.
    """

    bound: float
    preferred: Bools
    penalties: Floats
    is_violated: Bools


def maximize_total(problem: FlooredAssignment, gain: Floats, deadline: Deadline) -> SolveResult:
    """Maximize the total `gain`. The status is `LIMIT_REACHED` unless the optimum is proved."""
    problem = problem.prune_entries()
    if deadline.expired or (selected := problem.solve_without_floors(gain)) is None:
        return SolveResult(Status.LIMIT_REACHED)
    is_violated = problem.compute_surpluses(selected) < -problem.tolerances
    if is_violated.mean() > _MAX_VIOLATED_FRACTION:
        return SolveResult(Status.LIMIT_REACHED)
    row_prices, column_prices = _compute_central_prices(problem, gain, selected, deadline)
    reduced_costs = np.where(problem.allowed, gain - row_prices[:, None] - column_prices, -np.inf)
    # Weak duality: these terms bound the total at any prices.
    row_terms = reduced_costs.clip(min=0).sum(axis=1)
    row_terms += (row_prices[:, None] * problem.row_bounds).max(axis=1)
    bound = float(
        row_terms.sum() + (column_prices[:, None] * problem.column_bounds).max(axis=1).sum()
    )
    tolerance = SOLVER_TOLERANCE * float(np.abs(gain[selected]).sum())
    if not is_violated.any():
        total = float(gain[selected].sum())
        status = Status.OPTIMAL if bound <= total + tolerance else Status.LIMIT_REACHED
        _logger.debug("floors: met by the flow, %s", status.name)
        return SolveResult(status, selected.ravel().astype(float), total, bound)

    # At the column prices, meeting their floors costs the violated rows at least `loss`.
    rows_alone = FlooredAssignment(
        problem.utilities[is_violated],
        problem.floors[is_violated],
        problem.allowed[is_violated],
        problem.row_bounds[is_violated],
        np.tile([0.0, len(gain)], (gain.shape[1], 1)),
    )
    free = rows_alone.allowed
    relaxed = _solve_restricted(
        rows_alone, gain[is_violated] - column_prices, free, np.zeros_like(free), deadline
    )
    if relaxed.status is not Status.OPTIMAL:
        return SolveResult(Status.LIMIT_REACHED, bound=bound)
    loss = max(float(row_terms[is_violated].sum()) - relaxed.bound, 0.0)
    penalties = np.abs(reduced_costs) - loss * is_violated[:, None]
    relaxation = _Relaxation(bound - loss, reduced_costs > 0, penalties, is_violated)
    return _solve_with_fixing(problem, gain, relaxation, tolerance, deadline)


def _solve_with_fixing(
    problem: FlooredAssignment,
    gain: Floats,
    relaxation: _Relaxation,
    tolerance: float,
    deadline: Deadline,
) -> SolveResult:
    """Solve MIPs over growing sets of entries, with all others fixed at their preferred values.

    A row's floor and integrality are lazy constraints, added once a solution violates either.
    """
    bound, penalties, is_enforced = relaxation.bound, relaxation.penalties, relaxation.is_violated
    best = SolveResult(Status.LIMIT_REACHED, bound=bound)
    ascending = np.sort(penalties[problem.allowed])
    free_count = _INITIAL_FREE_PER_NODE * sum(gain.shape)
    while not deadline.expired:
        threshold = min(ascending[min(free_count, len(ascending) - 1)], bound - best.objective)
        free = problem.allowed & (penalties <= threshold + tolerance)
        if free.sum() > _MAX_FREE_FRACTION * gain.size:
            break
        relaxed = replace(problem, floors=np.where(is_enforced, problem.floors, -np.inf))
        result = _solve_restricted(relaxed, gain, free, relaxation.preferred & ~free, deadline)
        if result.values is not None:
            amounts = result.values.reshape(gain.shape)
            is_violated = problem.compute_surpluses(amounts > 0.5) < -problem.tolerances
            is_violated |= (np.abs(amounts - amounts.round()) > SOLVER_TOLERANCE).any(axis=1)
            if (is_violated & ~is_enforced).any():
                is_enforced = is_enforced | is_violated
                continue
            if result.objective > best.objective:
                best = replace(best, values=result.values.round(), objective=result.objective)
        if result.status is Status.LIMIT_REACHED:
            break
        outside_bound = bound - float(penalties[~free].min(initial=np.inf))
        if best.values is not None and outside_bound <= best.objective:
            _logger.debug("floors: proved with %d free entries", free.sum())
            return replace(best, status=Status.OPTIMAL, bound=max(best.objective, result.bound))
        if free.sum() == len(ascending):
            break
        free_count = _GROWTH_FACTOR * max(int(free.sum()), free_count)
    return best


def _compute_central_prices(
    problem: FlooredAssignment, gain: Floats, selected: Bools, deadline: Deadline
) -> tuple[Floats, Floats]:
    """Return the mean of two extreme duals, which has fewer zero reduced costs than either."""
    gain, bounds = (
        np.where(problem.allowed, gain, -np.inf),
        (problem.row_bounds, problem.column_bounds),
    )
    rows, columns = _compute_prices(gain, selected, *bounds, deadline)
    other_columns, other_rows = _compute_prices(gain.T, selected.T, *bounds[::-1], deadline)
    return (rows + other_rows) / 2, (columns + other_columns) / 2


def _compute_prices(
    gain: Floats, selected: Bools, row_bounds: Floats, column_bounds: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """Return row and column duals of the flow `selected`, by Bellman-Ford on its residual graph."""
    forward = np.where(selected, -np.inf, gain)
    backward = np.where(selected, -gain, -np.inf)
    row_counts, column_counts = selected.sum(axis=1), selected.sum(axis=0)
    (row_low, row_high), (column_low, column_high) = row_bounds.T, column_bounds.T
    rows, columns, hub = np.zeros(len(row_counts)), np.zeros(len(column_counts)), 0.0
    tolerance = SOLVER_TOLERANCE / 1000 * np.abs(gain[selected]).max(initial=0)
    for _ in range(_MAX_PRICE_ITERATIONS):
        previous = np.concatenate([rows, columns, [hub]])
        rows = np.maximum(rows, (backward + columns).max(axis=1))
        columns = np.maximum(columns, (forward + rows[:, None]).max(axis=0))
        hub = rows[row_counts > row_low].max(initial=hub)
        hub = columns[column_counts < column_high].max(initial=hub)
        np.maximum(rows, hub, out=rows, where=row_counts < row_high)
        np.maximum(columns, hub, out=columns, where=column_counts > column_low)
        change = (np.concatenate([rows, columns, [hub]]) - previous).max()
        if change <= tolerance or deadline.expired:
            break
    return hub - rows, columns - hub


def _solve_restricted(
    problem: FlooredAssignment, gain: Floats, free: Bools, fixed: Bools, deadline: Deadline
) -> SolveResult:
    """Solve the MIP over the `free` entries, with the `fixed` entries selected.

    Only the entries of rows with a finite floor are integer variables.
    """
    row, column = np.nonzero(free)
    if not len(row):
        return SolveResult(Status.LIMIT_REACHED)
    program = Program()
    is_integer = np.isfinite(problem.floors)[row]
    variables = program.add_variables("selected", len(row), 0, 1, integer=is_integer)
    program.objective = Affine.from_variables(variables[None, :], gain[free])
    program.objective += float(gain[fixed].sum())
    row_low, row_high = problem.row_bounds.T - fixed.sum(axis=1)
    column_low, column_high = problem.column_bounds.T - fixed.sum(axis=0)
    deficits = -problem.compute_surpluses(fixed) - problem.tolerances
    for name, coefficients, indices, lower, upper in (
        ("rows", np.ones(len(row)), row, row_low, row_high),
        ("columns", np.ones(len(row)), column, column_low, column_high),
        ("floors", problem.utilities[free], row, deficits, np.inf),
    ):
        body = sparse.csr_array((coefficients, (indices, variables)), (len(lower), len(row)))
        program.add_rows(name, body, lower, upper)
    scaled = program.scale_program()
    highs = Highs(scaled.matrix, deadline, presolve="off", **SMALL_MIP_OPTIONS)
    result = scaled.unscale_result(highs.solve_model())
    if result.values is None:
        return result
    selected = fixed.astype(float)
    selected[free] = result.values
    return replace(result, values=selected.ravel())
