"""Solves an LP with many dense rows, of which few are active, by adding the violated ones."""

import logging
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Bools
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_logger = logging.getLogger(__name__)

_MAX_ADDED_ROWS = 200  # per iteration, the most violated first


def solve_by_row_generation(
    matrix: StandardForm, is_lazy: Bools, deadline: Deadline
) -> SolveResult:
    """Solve `matrix`, which must be bounded without the rows where `is_lazy` is true."""
    active, bound = np.flatnonzero(~is_lazy), np.inf
    lower, upper = matrix.row_lower, matrix.row_upper
    relaxed = replace(
        matrix, rows=matrix.rows[active], row_lower=lower[active], row_upper=upper[active]
    )
    highs = Highs(relaxed, deadline, presolve="off")
    while True:
        result = highs.solve_model()
        if result.values is None or result.duals is None:
            return SolveResult(result.status, bound=bound)
        activities, bound = matrix.rows @ result.values, result.bound
        violations = np.maximum(lower - activities, activities - upper)
        violations[active] = 0
        violated = np.flatnonzero(violations > SOLVER_TOLERANCE)
        _logger.debug("row generation: %d rows active, %d violated", len(active), len(violated))
        if not len(violated):
            duals = np.zeros(len(is_lazy))
            duals[active] = result.duals
            return replace(result, duals=duals)
        if deadline.expired:
            return SolveResult(Status.LIMIT_REACHED, bound=bound)
        added = violated[np.argsort(-violations[violated], kind="stable")[:_MAX_ADDED_ROWS]]
        highs.add_rows(matrix.rows[added], lower[added], upper[added])
        active = np.append(active, added)
