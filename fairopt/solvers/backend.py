"""Dispatches a program to the selected solver."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.backends.min_cost_flow import estimate_active_bounds
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, StandardForm, Status
from fairopt.solvers.row_generation import solve_by_row_generation
lazy from fairopt.solvers.backends import cp_sat, pyomo
lazy from fairopt.solvers.backends.cp_sat import IntegerScalingError

CP_SAT = "cp-sat"
# Pyomo's HiGHS interface suppresses KeyboardInterrupt and redirects the output of all threads.
_HIGHS_LP_SOLVERS = (None, CP_SAT, "appsi_highs")
_FLOW_START_ROW_THRESHOLD = 1000
_PRESOLVE_NONZERO_THRESHOLD = 30_000
_MIN_LAZY_NONZEROS = 1_000_000
_WIDE_ASPECT_RATIO, _INTERIOR_POINT_ASPECT_RATIO = 50, 1000  # columns per row


class Backend:
    """A solver and its deadline. `solver` is "cp-sat", a Pyomo solver name, or None for HiGHS.

    CP-SAT receives only programs with integer variables; LPs then go to HiGHS.
    """

    def __init__(self, deadline: Deadline, solver: str | None = None) -> None:
        self.deadline, self.solver = deadline, solver
        self._previous: tuple[Highs, Program] | None = None

    @property
    def uses_pyomo(self) -> bool:
        return self.solver not in _HIGHS_LP_SOLVERS

    def solve_program(self, program: Program) -> SolveResult:
        """Solve `program`, warm-starting from the previous one if it has only gained rows."""
        if self.solver == CP_SAT and program.is_integer().any():
            return cp_sat.solve_program(program, self.deadline)
        if self.solver is None and program.has_weak_relaxation and program.is_integer().any():
            with suppress(IntegerScalingError):
                return cp_sat.solve_program(program, self.deadline)
        scaled = program.scale_program()
        if self.solver is not None and self.uses_pyomo:
            return scaled.unscale_result(self._solve_with_pyomo(scaled.matrix, self.solver))
        if program.lazy_rows and not scaled.matrix.integer.any():
            is_lazy = np.zeros(program.row_count, dtype=bool)
            for span in program.lazy_rows:
                is_lazy[span] = True
            if np.diff(scaled.matrix.rows.indptr)[is_lazy].sum() > _MIN_LAZY_NONZEROS:
                return scaled.unscale_result(
                    solve_by_row_generation(scaled.matrix, is_lazy, self.deadline)
                )
        highs = Highs(scaled.matrix, self.deadline, **_choose_method(scaled.matrix))
        row_indices = program.map_rows_from(self._previous[1]) if self._previous else None
        new_row_count = program.row_count - (0 if row_indices is None else len(row_indices))
        if (
            new_row_count > _FLOW_START_ROW_THRESHOLD
            and (active_bounds := estimate_active_bounds(scaled.matrix)) is not None
        ):
            highs.set_basis(active_bounds)
        elif self._previous and row_indices is not None:
            highs.copy_basis(self._previous[0], row_indices)
        if program.initial_values is not None and scaled.matrix.integer.any():
            highs.set_start(program.initial_values)
        self._previous = highs, program.copy()
        return scaled.unscale_result(highs.solve_model())

    def _solve_with_pyomo(self, matrix: StandardForm, solver: str) -> SolveResult:
        result = pyomo.solve_standard_form(matrix, self.deadline, solver)
        if result.status is not Status.OPTIMAL or result.duals is not None or matrix.integer.any():
            return result
        # SCIP reports no dual values. Any optimal dual solution is complementary to its solution.
        reference = Highs(matrix, self.deadline, **_choose_method(matrix)).solve_model()
        if reference.status is Status.INFEASIBLE:  # feasible only at SCIP's looser tolerance
            return reference
        return replace(
            result, status=reference.status, bound=reference.bound, duals=reference.duals
        )

    def solve_partition(self, program: Program) -> SolveResult:
        """Solve a number-partitioning MIP, by default with CP-SAT, since its LP bound is weak."""
        if self.solver is None:
            with suppress(IntegerScalingError):
                return Backend(self.deadline, CP_SAT).solve_program(program)
        return self.solve_program(program)


def _choose_method(matrix: StandardForm) -> dict[str, str]:
    """Disable presolve for small or wide LPs, and select interior point for the widest."""
    row_count, column_count = matrix.rows.shape
    if matrix.integer.any() or (
        column_count < _WIDE_ASPECT_RATIO * (row_count + 1)
        and matrix.rows.nnz > _PRESOLVE_NONZERO_THRESHOLD
    ):
        return {}
    uses_interior_point = column_count > _INTERIOR_POINT_ASPECT_RATIO * max(row_count, 10)
    return {"presolve": "off", "solver": "ipm" if uses_interior_point else "choose"}
