"""Leximin of chances without the limits on small sets of people, such as households.

Such limits make each person a pattern of their own, but rarely bind on average. Without them, most
patterns are interchangeable again and the LP is small. Those that do bind are added lazily.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, sum_by
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Program, SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE
from fairopt.solvers.welfare.leximin import solve_convex_leximin
from fairopt.solvers.welfare.objective import WelfareObjective

_MAX_ROUNDS = 4
_MAX_SET_SIZE = 20  # people
_MAX_CLASS_FRACTION = 0.75  # of the patterns; a smaller reduction does not repay a second solve


def solve_aggregated_leximin(
    welfare: WelfareObjective, program: Program, backend: Backend
) -> SolveResult | None:
    """Return the optimum of the LP `program`, or None if this method does not apply or prove it."""
    form, entries = program.to_standard_form(), welfare.entries
    indices, variables, coefficients = entries.get_triplets()
    count, sizes = program.column_count, form.upper
    is_one_to_one = np.array_equal(indices, np.arange(count)) and np.array_equal(indices, variables)
    if not is_one_to_one or entries.constant.any() or (coefficients <= 0).any():
        return None
    is_omitted = (abs(form.rows) @ sizes <= _MAX_SET_SIZE) & (form.row_lower <= 0)
    for _ in range(_MAX_ROUNDS):
        result = _solve_by_class(welfare, form, ~is_omitted, coefficients * sizes, backend)
        if result is None or result.values is None:
            return None
        activities = form.rows @ result.values
        excess = np.maximum(activities - form.row_upper, form.row_lower - activities)
        if not (is_violated := is_omitted & (excess > SOLVER_TOLERANCE)).any():
            return result
        is_omitted &= ~is_violated
    return None


def _solve_by_class(
    welfare: WelfareObjective, form: StandardForm, is_kept: Bools, maxima: Floats, backend: Backend
) -> SolveResult | None:
    """Merge the patterns that agree in the rows `is_kept` and in their entries' `maxima`."""
    rows, sizes = form.rows[is_kept], form.upper
    # Columns have the same random projection if they are equal.
    projection = np.random.default_rng(0).random(rows.shape[0]) @ rows
    keys = np.column_stack([projection, maxima.round(12)])
    _, firsts, classes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > _MAX_CLASS_FRACTION * len(sizes):
        return None
    class_sizes, reduced = sum_by(classes, sizes, len(firsts)), Program()
    amounts = reduced.add_variables("chosen", len(firsts), 0, class_sizes)
    bounds = form.row_lower[is_kept], form.row_upper[is_kept]
    reduced.add_rows("limits", sparse.csr_array(rows[:, firsts]), *bounds)
    chances = Affine.from_variables(amounts, maxima[firsts] / class_sizes)
    objective = WelfareObjective("leximin", chances, welfare.scale[firsts], welfare.weights[firsts])
    result, _ = solve_convex_leximin(
        objective, reduced, lambda each: (backend.solve_program(each), None), backend.deadline
    )
    if result.status is not Status.OPTIMAL or result.values is None:
        return None
    values = (result.values[amounts] / class_sizes)[classes] * sizes
    return replace(result, values=values, duals=None, proved_level_count=len(sizes))
