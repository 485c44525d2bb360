"""Dantzig-Wolfe column generation.

The *linking variables* of a program are not free: they equal an offset plus, for each block, a
convex combination of that block's columns. The restricted master problem holds a subset of the
columns, and a `PricingProblem` finds others with positive reduced cost.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.errors import SolverError
from fairopt.solvers.affine import build_csr_matrix, extract_triplets
from fairopt.solvers.backends.highs import DUAL_SIMPLEX, PRIMAL_SIMPLEX, Highs
from fairopt.solvers.convergence import ConvergenceMonitor, Termination
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram, SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import PHASE_ONE_TOLERANCE, SOLVER_TOLERANCE, WEIGHT_TOLERANCE


@dataclass(frozen=True, eq=False)
class PricingResult[Column: Hashable]:
    """Columns with positive reduced cost, and each block's maximum Lagrangian value.

    The maxima are None if pricing was heuristic, which proves no dual bound.
    """

    columns: Sequence[Column]
    block_maxima: Floats | None


class PricingProblem[Column: Hashable](Protocol):
    @property
    def block_count(self) -> int:
        """The number of blocks, each with one convexity row."""

    @property
    def linking_variables(self) -> Ints:
        """The indices of the linking variables."""

    @property
    def linking_offset(self) -> Floats:
        """The constant offset of each linking variable."""

    def get_initial_columns(self) -> Sequence[Column]: ...

    def get_coefficients(self, columns: Sequence[Column], /) -> tuple[Ints, sparse.csr_array]:
        """Return each column's block, and a row of its coefficients on the linking variables."""

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats, /
    ) -> PricingResult[Column]:
        """Find columns whose `coefficients @ linking_duals` exceeds their convexity dual."""


@dataclass(frozen=True, eq=False)
class MasterSolution[Column: Hashable]:
    """The columns with positive weight. `result` covers all variables of the scaled program."""

    result: SolveResult
    columns: Sequence[Column] = ()
    weights: Floats | None = None


class RestrictedMasterProblem[Column: Hashable]:
    """The scaled program with its linking variables replaced by weights on the known columns.

    `column_costs`, if given, replaces the objective. `integer` selects one column per block.
    `pricing_problem` works in the units of the unscaled program, and `options` go to HiGHS.
    """

    dual_smoothing = 0.0
    """Pricing moves the duals this far toward those of the best bound (Wentges smoothing)."""

    def __init__(
        self,
        scaled: ScaledProgram,
        pricing_problem: PricingProblem[Column],
        deadline: Deadline,
        columns: Sequence[Column] | None = None,
        column_costs: Floats | None = None,
        integer: bool = False,
        **options: Any,
    ) -> None:
        self.scaled, self.pricing_problem, self.deadline = scaled, pricing_problem, deadline
        matrix, linking = scaled.matrix, pricing_problem.linking_variables
        self._row_count = matrix.rows.shape[0]
        self._master_row_count = self._row_count + pricing_problem.block_count
        is_free = np.ones(len(matrix.cost), dtype=bool)
        is_free[linking] = False
        self._free_variables = free = np.flatnonzero(is_free)
        unit = scaled.variable_unit[linking]
        rows, variables, coefficients = extract_triplets(matrix.rows)
        local_index = np.cumsum(is_free) - 1
        local_index[linking] = np.arange(len(linking))
        is_free_entry, indices = is_free[variables], local_index[variables]
        free_entries = indices[is_free_entry], rows[is_free_entry], coefficients[is_free_entry]
        self._free_coefficients = build_csr_matrix(*free_entries, (len(free), self._row_count))
        self._linking_coefficients = build_csr_matrix(
            indices[~is_free_entry],
            rows[~is_free_entry],
            coefficients[~is_free_entry] / unit[indices[~is_free_entry]],
            (len(linking), self._row_count),
        )
        self._linking_cost = matrix.cost[linking] / unit
        shift = pricing_problem.linking_offset @ self._linking_coefficients
        self._row_lower, self._row_upper = matrix.row_lower - shift, matrix.row_upper - shift
        self._offset = matrix.offset + float(self._linking_cost @ pricing_problem.linking_offset)

        self.columns: list[Column] = []
        self._column_set: set[Column] = set()
        self._coefficient_batches: list[sparse.csr_array] = []
        cost, entries = self._register_columns(
            pricing_problem.get_initial_columns() if columns is None else columns
        )
        column_count, variable_count = len(cost), len(free) + len(cost)
        self._weight_variables: Ints = np.arange(len(free), variable_count)
        self._cost = np.concatenate([matrix.cost[free], cost])
        if column_costs is not None:
            self._cost = np.concatenate([np.zeros(len(free)), column_costs])
        ones = np.ones(pricing_problem.block_count)
        self.highs = Highs(
            StandardForm(
                cost=self._cost,
                offset=0.0,
                lower=np.concatenate([matrix.lower[free], np.zeros(column_count)]),
                upper=np.concatenate([matrix.upper[free], np.full(column_count, np.inf)]),
                integer=np.concatenate([matrix.integer[free], np.full(column_count, integer)]),
                rows=build_csr_matrix(
                    np.append(free_entries[1], entries[1]),
                    np.append(free_entries[0], entries[0] + len(free)),
                    np.append(free_entries[2], entries[2]),
                    (self._master_row_count, variable_count),
                ),
                row_lower=np.concatenate([self._row_lower, ones]),
                row_upper=np.concatenate([self._row_upper, ones]),
            ),
            deadline,
            **{"presolve": "on" if integer else "off", **options},
        )
        self._is_phase_one = False

    def _register_columns(
        self, columns: Sequence[Column]
    ) -> tuple[Floats, tuple[Ints, Ints, Floats]]:
        """Record `columns`, and return their costs and (column, row, coefficient) triplets."""
        blocks, linking_values = self.pricing_problem.get_coefficients(columns)
        self.columns.extend(columns)
        self._column_set.update(columns)
        self._coefficient_batches.append(linking_values)
        indices, rows, coefficients = extract_triplets(linking_values @ self._linking_coefficients)
        return linking_values @ self._linking_cost, (
            np.concatenate([indices, np.arange(len(columns))]),
            np.concatenate([rows, self._row_count + blocks]),
            np.concatenate([coefficients, np.ones(len(columns))]),
        )

    def _add_columns(self, columns: Sequence[Column]) -> None:
        cost, entries = self._register_columns(columns)
        coefficients = build_csr_matrix(*entries, (len(columns), self._master_row_count))
        variables = self.highs.add_columns(0 * cost if self._is_phase_one else cost, coefficients)
        self._weight_variables = np.concatenate([self._weight_variables, variables])
        self._cost = np.concatenate([self._cost, cost])
        self.highs.set_options(simplex_strategy=PRIMAL_SIMPLEX)

    def fix_row(self, row: int, value: float) -> None:
        """Set both bounds of `row`, which must contain no linking variable, to `value`."""
        self._row_lower[row] = self._row_upper[row] = value
        ones = np.ones(self.pricing_problem.block_count)
        self.highs.set_row_bounds(
            np.append(self._row_lower, ones), np.append(self._row_upper, ones)
        )
        self.highs.set_options(simplex_strategy=DUAL_SIMPLEX)

    def add_objective_cutoff(self, lower_bound: float) -> None:
        if lower_bound > -np.inf:
            cost_row = sparse.csr_array(self._cost[None, :])
            self.highs.add_rows(cost_row, lower_bound - self._offset, np.inf)

    def compute_linking_duals(self, duals: Floats) -> Floats:
        """Return c - A'y for the linking variables, where y is the rows' `duals`."""
        cost = 0.0 if self._is_phase_one else self._linking_cost
        linking_duals: Floats = cost - self._linking_coefficients @ duals[: self._row_count]
        return linking_duals

    def _compute_lagrangian_bound(
        self, duals: Floats, block_maxima: Floats, values: Floats
    ) -> float:
        """Return the Lagrangian bound on the full master problem, which holds for any `duals`."""
        matrix, free, duals = self.scaled.matrix, self._free_variables, duals[: self._row_count]
        cost = 0.0 if self._is_phase_one else matrix.cost[free]
        reduced_costs = cost - self._free_coefficients @ duals
        lower, upper = matrix.lower[free], matrix.upper[free]
        return (
            _maximize_over_box(duals, self._row_lower, self._row_upper, np.zeros(self._row_count))
            + _maximize_over_box(reduced_costs, lower, upper, values[: len(free)])
            + float(block_maxima.sum())
        )

    def generate_columns(self, gap: float = SOLVER_TOLERANCE) -> MasterSolution[Column]:
        """Generate columns until the dual bound is within `gap` or the deadline expires.

        In an infeasible result, a negative `bound` is the phase-one proof of infeasibility.
        """
        return self._build_solution(self._run_pricing_loop(self._solve_until_feasible(), gap))

    def solve_for_bound(self, gap: float) -> SolveResult:
        """Run `generate_columns` for the objective, bound and duals, without primal values."""
        result = self._run_pricing_loop(self._solve_until_feasible(), gap)
        duals = None if result.duals is None else result.duals[: self._row_count]
        objective, bound = result.objective + self._offset, result.bound + self._offset
        return SolveResult(result.status, None, objective, bound, duals)

    def find_feasible_solution(self) -> MasterSolution[Column]:
        """Generate columns only until the restricted master problem is feasible."""
        return self._build_solution(self._solve_until_feasible())

    def solve_without_pricing(self) -> MasterSolution[Column]:
        """Optimize over the known columns only."""
        return self._build_solution(self.highs.solve_model())

    def _solve_until_feasible(self) -> SolveResult:
        try:
            result = self.highs.solve_model()
        except SolverError:  # HiGHS can fail to certify infeasibility; phase one decides it
            result = SolveResult(Status.INFEASIBLE)
        if result.status is Status.INFEASIBLE:
            result = self._run_phase_one()
            if result.status is Status.OPTIMAL:
                return self.highs.solve_model()
        return result

    def _run_phase_one(self) -> SolveResult:
        """Minimize the total constraint violation, with two slack variables per row."""
        self.highs.set_costs(np.arange(self.highs.column_count), 0.0)
        identity = sparse.eye_array(self._row_count, self._master_row_count, format="csr")
        slack_columns = sparse.csr_array(sparse.vstack([identity, -identity], format="csr"))
        slacks = self.highs.add_columns(np.full(2 * self._row_count, -1.0), slack_columns)
        self._cost = np.concatenate([self._cost, np.zeros(len(slacks))])
        self._is_phase_one = True
        result = self._run_pricing_loop(self.highs.solve_model(), PHASE_ONE_TOLERANCE)
        self._is_phase_one = False
        if result.values is None or result.objective < -SOLVER_TOLERANCE:
            status = result.status if result.status is Status.LIMIT_REACHED else Status.INFEASIBLE
            return SolveResult(status, bound=result.bound)
        self.highs.set_bounds(slacks, 0.0, np.maximum(result.values[slacks], 0.0))
        self.highs.set_costs(np.arange(self.highs.column_count), self._cost)
        return result

    def _run_pricing_loop(self, result: SolveResult, gap: float) -> SolveResult:
        """Alternate pricing and re-optimization, starting from the master's `result`."""
        if result.values is None:
            return result
        name = "column generation, phase one" if self._is_phase_one else "column generation"
        monitor = ConvergenceMonitor(name, self.deadline, result, gap_tolerance=gap)
        status, center = result.status, None
        while result.values is not None and result.duals is not None:
            if self._is_phase_one and result.objective >= -PHASE_ONE_TOLERANCE:
                break
            candidates, bound = [result.duals], monitor.dual_bound
            if center is not None and self.dual_smoothing:
                candidates.insert(0, result.duals + self.dual_smoothing * (center - result.duals))
            for duals in candidates:
                new_columns, new_bound = self._price_columns(duals, result.values)
                if new_bound < bound:
                    bound, center = new_bound, duals
                if new_columns:
                    break
            monitor.record_iteration(result, result.objective, bound, is_stalled=not new_columns)
            if np.isfinite(monitor.gap):
                self.deadline.gap_text = f"column generation gap {max(monitor.gap, 0):.1e}"
            if self._is_phase_one and monitor.dual_bound < -10 * SOLVER_TOLERANCE:
                break
            if monitor.should_stop():
                if monitor.termination is Termination.TIMEOUT:
                    status = Status.LIMIT_REACHED
                break
            self._add_columns(new_columns)
            result = self.highs.solve_model()
            if result.status is not Status.OPTIMAL:
                result, status = monitor.incumbent, Status.LIMIT_REACHED
                break
        self.deadline.gap_text = ""
        return SolveResult(
            status, result.values, result.objective, monitor.dual_bound, result.duals
        )

    def _price_columns(self, duals: Floats, values: Floats) -> tuple[list[Column], float]:
        """Return the new columns at `duals`, and the Lagrangian bound there."""
        pricing = self.pricing_problem.solve_pricing_problem(
            self.compute_linking_duals(duals), duals[self._row_count :]
        )
        bound = np.inf
        if pricing.block_maxima is not None:
            bound = self._compute_lagrangian_bound(duals, pricing.block_maxima, values)
        return [c for c in dict.fromkeys(pricing.columns) if c not in self._column_set], bound

    def _build_solution(self, result: SolveResult) -> MasterSolution[Column]:
        """Map the master's `result` to column weights and to the scaled program's variables."""
        if result.values is None:
            return MasterSolution(result)
        matrix, linking = self.scaled.matrix, self.pricing_problem.linking_variables
        weights = np.zeros(len(self.columns))
        # After a timeout, `result` predates the last columns.
        solved_variables = self._weight_variables[self._weight_variables < len(result.values)]
        weights[: len(solved_variables)] = result.values[solved_variables]
        weights[weights < WEIGHT_TOLERANCE] = 0.0
        batches = self._coefficient_batches
        batch_weights = np.split(weights, np.cumsum([batch.shape[0] for batch in batches])[:-1])
        linking_values = sum(
            (part @ batch for part, batch in zip(batch_weights, batches, strict=True)),
            self.pricing_problem.linking_offset,
        )
        values = np.empty(len(matrix.cost))
        values[self._free_variables] = result.values[: len(self._free_variables)]
        values[linking] = linking_values / self.scaled.variable_unit[linking]
        support = np.flatnonzero(weights)
        inactive_count = (
            matrix.count_inactive_bounds(values, SOLVER_TOLERANCE) - len(linking) + len(support)
        )
        full_result = SolveResult(
            result.status,
            values,
            result.objective + self._offset,
            result.bound + self._offset,
            None if result.duals is None else result.duals[: self._row_count],
            is_degenerate=inactive_count < self._master_row_count,
        )
        return MasterSolution(full_result, [self.columns[i] for i in support], weights[support])


def _maximize_over_box(cost: Floats, lower: Floats, upper: Floats, current: Floats) -> float:
    """Return the maximum of `cost @ x` for `lower <= x <= upper`.

    A cost toward an infinite bound is the solver's rounding error, so that x stays at `current`.
    """
    bound = np.where(cost > 0, upper, lower)
    return float(cost @ np.where(np.isfinite(bound), bound, current))
