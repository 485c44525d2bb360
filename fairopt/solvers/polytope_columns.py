"""Column generation over a union of polytopes, in which one column stands for a whole polytope.

This is Balas's formulation of their convex hull, with the polytopes generated on demand. It needs
far fewer iterations than generating their vertices.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.affine import extract_triplets
from fairopt.solvers.column_generation import (
    MasterSolution,
    PricingProblem,
    RestrictedMasterProblem,
)
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram, SolveResult, StandardForm


class PolytopeMasterProblem(RestrictedMasterProblem[int]):
    """The linking variables are those of `form`, whose lower bounds are 0.

    A column fixes all but the first `free_count` of them at its coefficients, and is 0 elsewhere.
    Its polytope is the rest of `form`.
    """

    def __init__(
        self,
        scaled: ScaledProgram,
        pricing_problem: PricingProblem[int],
        deadline: Deadline,
        form: StandardForm,
        free_count: int,
    ) -> None:
        super().__init__(scaled, pricing_problem, deadline)
        self._form, self._free_count = form, free_count
        self._blocks: dict[int, tuple[Ints, Ints]] = {}  # variables of `form`, and of the master
        self._add_polytopes(self.columns)

    def _add_columns(self, columns: Sequence[int]) -> None:
        super()._add_columns(columns)
        self._add_polytopes(columns)

    def _add_polytopes(self, columns: Sequence[int]) -> None:
        for column, variable in zip(columns, self._weight_variables[-len(columns) :], strict=True):
            self._add_polytope(column, variable)

    def _add_polytope(self, column: int, weight_variable: int) -> None:
        """Add variables for a point of the polytope of `column`, multiplied by its weight."""
        form = self._form
        shift = form.rows @ self.pricing_problem.get_coefficients([column])[1].toarray()[0]
        free_rows = sparse.csr_array(form.rows[:, : self._free_count])
        # Write each finite bound as an upper bound.
        rows = sparse.csr_array(sparse.vstack([free_rows, -free_rows], format="csr"))
        limits = np.append(form.row_upper - shift, shift - form.row_lower)
        free = np.flatnonzero(_compute_implied_bounds(rows, limits) > 0)
        rows, upper = rows[:, free], form.upper[free]
        is_needed = rows.maximum(0) @ upper > limits
        rows, limits = rows[is_needed], limits[is_needed]
        needs_bound = _compute_implied_bounds(rows, limits) > upper
        identity = sparse.eye_array(len(free), format="csr")
        rows = sparse.vstack([rows, identity[needs_bound]], format="csr")
        limits = np.append(limits, upper[needs_bound])
        cost = self._linking_cost[free]
        variables = self.highs.add_columns(
            0 * cost if self._is_phase_one else cost, self._linking_coefficients[free]
        )
        self._cost, self._blocks[column] = np.append(self._cost, cost), (free, variables)
        body = sparse.csr_array(sparse.hstack([rows, sparse.csr_array(-limits[:, None])]))
        indices = np.append(variables, weight_variable)[body.indices]
        shape = (len(limits), self.highs.column_count)
        self.highs.add_rows(sparse.csr_array((body.data, indices, body.indptr), shape), -np.inf, 0)

    def _build_solution(self, result: SolveResult) -> MasterSolution[int]:
        """Also set `points`, which has a row for each column of the solution."""
        solution = super()._build_solution(result)
        if solution.weights is None:
            return solution
        assert result.values is not None
        assert solution.result.values is not None
        self.points: Floats = self.pricing_problem.get_coefficients(solution.columns)[1].toarray()
        for point, column, weight in zip(
            self.points, solution.columns, solution.weights, strict=True
        ):
            free, variables = self._blocks[column]
            point[free] = (result.values[variables] / weight).clip(0, self._form.upper[free])
        values, linking = solution.result.values.copy(), self.pricing_problem.linking_variables
        values[linking] = solution.weights @ self.points / self.scaled.variable_unit[linking]
        return replace(solution, result=replace(solution.result, values=values, is_degenerate=True))


def _compute_implied_bounds(rows: sparse.csr_array, limits: Floats) -> Floats:
    """Return the upper bounds that `rows @ x <= limits` implies through its nonnegative rows."""
    indices, variables, coefficients = extract_triplets(rows)
    has_negative = np.bincount(indices, coefficients < 0, len(limits)) > 0
    is_used = ~has_negative[indices] & (coefficients > 0)
    bounds = np.full(rows.shape[1], np.inf)
    np.minimum.at(bounds, variables[is_used], limits[indices[is_used]] / coefficients[is_used])
    return bounds
