"""HiGHS with checked return codes, tight tolerances, a deadline and keyboard interrupts."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import highspy
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.errors import SolverError, SpecError
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import UNBOUNDED_MESSAGE, Bound, SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

DUAL_SIMPLEX, PRIMAL_SIMPLEX = 1, 4
SMALL_MIP_OPTIONS: frozendict[str, Any] = frozendict(
    {f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens")}
)
"""Disables the heuristics whose setup takes longer than solving a small MIP."""

_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,  # a thread pool would deadlock a process that forks later
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": SOLVER_TOLERANCE,
    "dual_feasibility_tolerance": SOLVER_TOLERANCE,
    "mip_feasibility_tolerance": SOLVER_TOLERANCE,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": SOLVER_TOLERANCE,
}
_MODEL_STATUS = highspy.HighsModelStatus
_STATUS = {
    _MODEL_STATUS.kOptimal: Status.OPTIMAL,
    _MODEL_STATUS.kInfeasible: Status.INFEASIBLE,
    _MODEL_STATUS.kTimeLimit: Status.LIMIT_REACHED,
    _MODEL_STATUS.kInterrupt: Status.LIMIT_REACHED,
    _MODEL_STATUS.kSolutionLimit: Status.LIMIT_REACHED,
}
# At tight tolerances, the dual simplex method can end with an unknown status.
_FALLBACK_OPTIONS: list[dict[str, Any]] = [
    {"simplex_strategy": PRIMAL_SIMPLEX, "presolve": "off"},
    {"solver": "ipm"},
]
_DEVEX = 1
_NONZEROS_PER_WORK_UNIT = 500_000  # summed over the nodes of branch and bound
_create_highs: Callable[[], Any] = highspy.Highs


class Highs:
    """One HiGHS model. After a modification, `solve_model` warm-starts from the last basis."""

    def __init__(self, matrix: StandardForm, deadline: Deadline, **options: Any) -> None:
        self._highs = _create_highs()
        self._deadline = deadline
        self._is_mip = bool(matrix.integer.any())
        self.row_count, self.column_count = matrix.rows.shape
        self.set_options(**{**_OPTIONS, **options})
        self._highs.HandleUserInterrupt = True
        self._gap_text = ""
        if self._is_mip and np.isfinite(deadline.max_work):
            node_count = deadline.max_work * _NONZEROS_PER_WORK_UNIT / (1 + matrix.rows.nnz)
            self.set_options(mip_max_nodes=1 + int(node_count))
        if self._is_mip:
            self._highs.cbMipInterrupt.subscribe(partial(_record_gap, weakref.ref(self)))
        _require_finite(matrix.cost, matrix.rows.data)
        self._check_status(
            self._highs.passModel(
                self.column_count,
                self.row_count,
                matrix.rows.nnz,
                highspy.MatrixFormat.kRowwise,
                highspy.ObjSense.kMaximize,
                matrix.offset,
                matrix.cost,
                matrix.lower,
                matrix.upper,
                matrix.row_lower,
                matrix.row_upper,
                *_convert_to_compressed(matrix.rows)[1:],
                _convert_to_int32(matrix.integer),
            )
        )

    def set_options(self, **options: Any) -> None:
        for name, value in options.items():
            self._check_status(self._highs.setOptionValue(name, value))

    def add_columns(
        self, cost: Floats, columns: sparse.csr_array, lower: Bound = 0.0, upper: Bound = np.inf
    ) -> Ints:
        """Add and return one variable per row of `columns`, which holds its coefficients."""
        count = len(cost)
        _require_finite(cost, columns.data)
        bounds = np.full(count, lower), np.full(count, upper)
        self._check_status(
            self._highs.addCols(count, cost, *bounds, *_convert_to_compressed(columns))
        )
        self.column_count += count
        return np.arange(self.column_count - count, self.column_count)

    def add_rows(self, rows: sparse.csr_array, lower: Bound, upper: Bound) -> Ints:
        count = rows.shape[0]
        _require_finite(rows.data)
        bounds = np.full(count, lower), np.full(count, upper)
        self._check_status(self._highs.addRows(count, *bounds, *_convert_to_compressed(rows)))
        self.row_count += count
        return np.arange(self.row_count - count, self.row_count)

    def set_costs(self, variables: Ints, cost: Bound) -> None:
        count = len(variables)
        self._check_status(
            self._highs.changeColsCost(count, _convert_to_int32(variables), np.full(count, cost))
        )

    def set_bounds(self, variables: Ints, lower: Bound, upper: Bound) -> None:
        count = len(variables)
        bounds = np.full(count, lower), np.full(count, upper)
        self._check_status(
            self._highs.changeColsBounds(count, _convert_to_int32(variables), *bounds)
        )

    def set_row_bounds(self, lower: Floats, upper: Floats) -> None:
        rows = _convert_to_int32(np.arange(self.row_count))
        self._check_status(self._highs.changeRowsBounds(self.row_count, rows, lower, upper))

    def copy_basis(self, other: Highs, row_indices: Ints) -> None:
        """Copy the basis of `other`, which has the same variables and the rows `row_indices`."""
        if self._is_mip or other._is_mip or not (basis := other._highs.getBasis()).valid:
            return
        if self.row_count > other.row_count:
            statuses = np.full(self.row_count, highspy.HighsBasisStatus.kBasic, dtype=object)
            statuses[row_indices] = basis.row_status
            basis.row_status = statuses.tolist()
        self._highs.setBasis(basis)
        # Exact steepest-edge weights would cost one linear solve per row.
        self.set_options(simplex_dual_edge_weight_strategy=_DEVEX)

    def set_basis(self, active_bounds: Ints) -> None:
        """Make each variable, then each row, nonbasic at lower (-1), basic (0) or at upper (1)."""
        basis_status, basis = highspy.HighsBasisStatus, highspy.HighsBasis()
        statuses = np.array([basis_status.kLower, basis_status.kBasic, basis_status.kUpper])[
            active_bounds + 1
        ].tolist()
        basis.col_status, basis.row_status = (
            statuses[: self.column_count],
            statuses[self.column_count :],
        )
        self._highs.setBasis(basis)  # HiGHS repairs an invalid basis
        self.set_options(simplex_dual_edge_weight_strategy=_DEVEX)

    def set_start(self, values: Floats) -> None:
        """Suggest `values` for the first variables. HiGHS completes them, or else ignores them."""
        self._highs.setSolution(len(values), _convert_to_int32(np.arange(len(values))), values)

    def solve_model(self) -> SolveResult:
        status = self._run_solver()
        for options in _FALLBACK_OPTIONS:
            if status is None:
                self._highs.clearSolver()
                self.set_options(**options)
                status = self._run_solver()
                self.set_options(solver="choose")
        if status is None:
            model_status = self._highs.modelStatusToString(self._highs.getModelStatus())
            raise SolverError(
                f"HiGHS ended with '{model_status}'. The usual cause is weights or values of very "
                "different magnitudes; clip the extremes."
            )
        info = self._highs.getInfo()
        bound = info.mip_dual_bound if self._is_mip else np.inf
        has_solution = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        if status is Status.INFEASIBLE or not (status is Status.OPTIMAL or has_solution):
            return SolveResult(status, bound=bound)
        solution, objective = self._highs.getSolution(), info.objective_function_value
        values = np.array(solution.col_value)
        if self._is_mip or status is Status.LIMIT_REACHED:
            return SolveResult(status, values, objective, bound)
        return SolveResult(status, values, objective, objective, np.array(solution.row_dual))

    def _run_solver(self) -> Status | None:
        # `time_limit` is cumulative over the runs of an LP, but per run for a MIP.
        previous_seconds = 0.0 if self._is_mip else self._highs.getRunTime()
        self.set_options(time_limit=previous_seconds + self._deadline.remaining)
        # A separate thread also isolates the `threads` option from other users of HiGHS.
        self._deadline.run_interruptibly(
            self._highs.run, self._highs.cancelSolve, lambda: self._gap_text
        )
        model_status = self._highs.getModelStatus()
        if model_status in (_MODEL_STATUS.kUnbounded, _MODEL_STATUS.kUnboundedOrInfeasible):
            return self._resolve_unbounded_status()
        return _STATUS.get(model_status)

    def _resolve_unbounded_status(self) -> Status | None:
        """Distinguish unbounded from infeasible by solving with a zero objective."""
        variables, cost = np.arange(self.column_count), np.array(self._highs.getLp().col_cost_)
        if not cost.any():
            return Status.INFEASIBLE
        self.set_costs(variables, 0.0)
        status = self._run_solver()
        self.set_costs(variables, cost)
        if status is Status.OPTIMAL:
            raise SpecError(UNBOUNDED_MESSAGE)
        return status

    @staticmethod
    def _check_status(status: highspy.HighsStatus) -> None:
        if status == highspy.HighsStatus.kError:
            raise SolverError("HiGHS rejected the model. Check for extreme weights or values.")


def _record_gap(solver: weakref.ref[Highs], event: Any) -> None:
    if (instance := solver()) is not None and np.isfinite(gap := event.data_out.mip_gap):
        instance._gap_text = f"within {gap:.2%} of the bound"


def _convert_to_int32(values: NDArray[Any]) -> NDArray[np.int32]:
    return values.astype(np.int32, copy=False)


def _convert_to_compressed(matrix: sparse.csr_array) -> tuple[int, Ints, Ints, Floats]:
    return (
        matrix.nnz,
        _convert_to_int32(matrix.indptr[:-1]),
        _convert_to_int32(matrix.indices),
        matrix.data,
    )


def _require_finite(*arrays: Floats) -> None:
    """Reject NaN and infinity, for which HiGHS would report an optimal solution."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise SolverError("model coefficients overflowed. Rescale very large weights or values.")
