"""Row generation: solves relaxations until the solution violates no lazy row."""

import logging
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.objective import Solve

logger = logging.getLogger(__name__)


class LazyRows(Protocol):
    """Rows that are too many to list, of which only the violated ones become active."""

    def add_active_rows(self, program: Program) -> None: ...

    def add_all_rows(self, program: Program) -> None: ...

    def activate_violated_rows(self, values: Floats) -> int:
        """Activate some of the inactive rows that `values` violates, and return their number."""


def add_row_generation[Payload](
    lazy_rows: Sequence[LazyRows], solve: Solve[Payload | None], deadline: Deadline
) -> Solve[Payload | None]:
    """Wrap `solve` so that it also enforces `lazy_rows`. Active rows persist across calls."""

    def solve_with_lazy_rows(program: Program) -> tuple[SolveResult, Payload | None]:
        bound = np.inf
        while True:
            relaxation = program.copy()
            for each in lazy_rows:
                each.add_active_rows(relaxation)
            result, payload = solve(relaxation)
            bound = min(bound, result.bound)
            if result.values is None:
                break
            count = sum(each.activate_violated_rows(result.values) for each in lazy_rows)
            logger.debug("row generation: %d rows, %d violated", relaxation.row_count, count)
            if not count:
                return result, payload
            deadline.stage = f"adding violated constraints, {relaxation.row_count:,} so far"
            if deadline.expired:
                break
        if result.status is Status.INFEASIBLE:
            return result, None
        return SolveResult(Status.LIMIT_REACHED, bound=bound), None

    return solve_with_lazy_rows
