"""A program as a function of its linking variables, with a penalty on violated rows."""

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.solvers.affine import build_csr_matrix, extract_triplets
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram, StandardForm
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE, PHASE_ONE_TOLERANCE

_PENALTY = 1e3
_STEP_MARGIN = 0.1  # of the Euclidean norm of the changes that a step can make to a row


class ElasticProgram:
    """The LP relaxation of `scaled` over its other variables, with two slack variables per row.

    A *point* holds values of the `linking` variables, in the units of the unscaled program.
    """

    def __init__(self, scaled: ScaledProgram, linking: Ints) -> None:
        self.matrix = matrix = scaled.matrix
        self._free = np.setdiff1d(np.arange(len(matrix.cost)), linking)
        self.has_free_cost = bool(matrix.cost[self._free].any())
        units = scaled.variable_unit[linking]
        self.point_cost = matrix.cost[linking] / units
        rows, variables, values = extract_triplets(matrix.rows)
        indices, is_free = np.empty(len(matrix.cost), dtype=np.intp), np.isin(variables, self._free)
        indices[self._free], indices[linking] = np.arange(len(self._free)), np.arange(len(linking))
        self._free_entries = rows[is_free], indices[variables[is_free]], values[is_free]
        rows, columns, values = rows[~is_free], indices[variables[~is_free]], values[~is_free]
        shape = (len(matrix.row_lower), len(linking))
        self.point_rows = build_csr_matrix(rows, columns, values / units[columns], shape)
        self.point_columns = build_csr_matrix(columns, rows, values / units[columns], shape[::-1])

    def build_form(self, has_objective: bool, directions: Floats | None = None) -> StandardForm:
        """Return the LP at the point 0, with a leading variable in [-1, 1] per direction."""
        matrix, free, row_count = self.matrix, self._free, len(self.matrix.row_lower)
        if directions is None:
            directions = np.empty((0, len(self.point_cost)))
        effects, ones = self.point_rows @ directions.T, np.ones(len(directions))
        rows, variables, values = self._free_entries
        slacks = np.arange(2 * row_count)
        entries = [
            (*np.nonzero(effects), effects[effects != 0]),
            (rows, len(ones) + variables, values),
            (slacks // 2, len(ones) + len(free) + slacks, 1.0 - 2 * (slacks % 2)),
        ]
        cost = np.concatenate([directions @ self.point_cost, matrix.cost[free]]) * has_objective
        cost = np.append(cost, np.full(len(slacks), -_PENALTY if has_objective else -1.0))
        rows, variables, values = map(np.concatenate, zip(*entries, strict=True))
        return StandardForm(
            cost=cost,
            offset=0.0,
            lower=np.concatenate([-ones, matrix.lower[free], np.zeros(len(slacks))]),
            upper=np.concatenate([ones, matrix.upper[free], np.full(len(slacks), np.inf)]),
            integer=np.zeros(len(cost), dtype=bool),
            rows=build_csr_matrix(rows, variables, values, (row_count, len(cost))),
            row_lower=matrix.row_lower,
            row_upper=matrix.row_upper,
        )

    def compute_violations(self, point: Floats) -> Floats:
        """Return the violations of the lower and of the upper row bounds with the least sum."""
        shift, matrix = self.point_rows @ point, self.matrix
        highs = Highs(self.build_form(False), Deadline(None), presolve="off")
        highs.set_row_bounds(matrix.row_lower - shift, matrix.row_upper - shift)
        values = highs.solve_model().values
        assert values is not None
        return values[len(self._free) :].reshape(-1, 2).T

    def solve_step(
        self, point: Floats, directions: Floats, resolution: Floats, deadline: Deadline
    ) -> Floats | None:
        """Return the best multiplier in [-1, 1] of each direction, or None after a timeout.

        The directions are estimates, so the step aims at the interior of each inequality, by at
        least the `resolution` with which each linking variable can be set.
        """
        lower, upper = self.matrix.row_lower, self.matrix.row_upper
        margins = _STEP_MARGIN * np.linalg.norm(self.point_rows @ directions.T, axis=1)
        margins = np.maximum(margins, abs(self.point_rows) @ resolution)
        margins, shift = np.minimum(margins, (upper - lower) / 2.5), self.point_rows @ point
        highs = Highs(self.build_form(True, directions), deadline, presolve="off")
        highs.set_row_bounds(lower + margins - shift, upper - margins - shift)
        values = highs.solve_model().values
        return None if values is None else values[: len(directions)]


class _ValueFunction:
    """The optimum of an elastic LP, which is concave in the point, and its supporting planes.

    With the objective, it is exact only at feasible points.
    """

    def __init__(self, program: ElasticProgram, has_objective: bool, deadline: Deadline) -> None:
        self._program, self._cost = program, program.point_cost * has_objective
        self._offset = program.matrix.offset * has_objective
        self._highs = None
        if program.has_free_cost if has_objective else len(program.matrix.row_lower):
            self._highs = Highs(program.build_form(has_objective), deadline, presolve="off")
        self._slopes, self._intercepts = np.empty((0, len(self._cost))), np.empty((0, 1))

    def estimate_values(self, points: Floats) -> Floats:
        """Return an upper bound at each of `points`."""
        bounds: Floats = (self._slopes @ points.T + self._intercepts).min(axis=0, initial=np.inf)
        return bounds

    def evaluate_point(self, point: Floats) -> float:
        """Return the optimum at `point` and add its supporting plane; -inf after a timeout."""
        value, slope, program = self._offset + self._cost @ point, self._cost, self._program
        if self._highs is not None:
            shift, matrix = program.point_rows @ point, program.matrix
            self._highs.set_row_bounds(matrix.row_lower - shift, matrix.row_upper - shift)
            result = self._highs.solve_model()
            if result.values is None or result.duals is None:
                return -np.inf
            value, slope = value + result.objective, slope - program.point_columns @ result.duals
        self._slopes = np.vstack([self._slopes, slope])
        self._intercepts = np.vstack([self._intercepts, value - slope @ point])
        return float(value)


class PointSelector:
    """Finds the best of many points with few LP solves, by Benders cuts.

    Points rank by their total violation and then, if that is zero, by their objective.
    """

    def __init__(self, program: ElasticProgram, deadline: Deadline) -> None:
        self._feasibility = _ValueFunction(program, False, deadline)
        self._optimality = _ValueFunction(program, True, deadline)
        self._deadline, self._slack, self.objective = deadline, -np.inf, -np.inf

    @property
    def is_feasible(self) -> bool:
        return self.objective > -np.inf

    def select_point(self, points: Floats, is_allowed: Bools) -> int | None:
        """Return the index of the best allowed point, if it is better than all earlier points."""
        best, is_open = None, is_allowed.copy()
        while is_open.any() and not self._deadline.expired:
            slacks = np.where(is_open, self._feasibility.estimate_values(points), -np.inf)
            is_promising = slacks >= -PHASE_ONE_TOLERANCE
            if is_promising.any():
                estimates = np.where(
                    is_promising, self._optimality.estimate_values(points), -np.inf
                )
                threshold = self.objective
            else:
                estimates, threshold = slacks, self._slack
            index = int(estimates.argmax())
            if estimates[index] <= threshold + OBJECTIVE_TOLERANCE:
                break
            is_open[index] = False
            slack = self._feasibility.evaluate_point(points[index])
            if slack >= -PHASE_ONE_TOLERANCE:
                objective = self._optimality.evaluate_point(points[index])
                if objective > self.objective:
                    best, self._slack, self.objective = index, 0.0, objective
            elif slack > self._slack:
                best, self._slack = index, slack
        return best
