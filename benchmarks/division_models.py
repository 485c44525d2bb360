"""The textbook MIPs of fair division, for HiGHS and CP-SAT, on one thread with a zero gap."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import highspy
import numpy as np
from ortools.sat.python import cp_model
from scipy import sparse

LOGARITHM_SCALE = 10**12  # CP-SAT represents a logarithm as a multiple of the inverse of this

type Terms = list[tuple[int, float]]  # pairs of a variable index and its coefficient


@dataclass
class Model:
    """A MIP. HiGHS treats variables as continuous unless `is_integer`; CP-SAT never does."""

    variables: list[tuple[float, float, bool]] = field(default_factory=list)
    rows: list[tuple[Terms, float, float]] = field(default_factory=list)

    def add_variable(self, lower: float, upper: float, is_integer: bool = False) -> int:
        self.variables.append((lower, upper, is_integer))
        return len(self.variables) - 1

    def add_row(self, terms: Terms, lower: float = -math.inf, upper: float = math.inf) -> None:
        self.rows.append((terms, lower, upper))

    def add_sum(self, variables: Sequence[int], values: np.ndarray) -> int:
        """Return a variable that equals the sum of `values` over the binary `variables`."""
        total = self.add_variable(values[values < 0].sum(), values[values > 0].sum())
        self.add_row([*zip(variables, values, strict=True), (total, -1)], 0, 0)
        return total

    def add_partition(self, agent_count: int, item_count: int) -> list[list[int]]:
        holds = [
            [self.add_variable(0, 1, True) for _ in range(item_count)] for _ in range(agent_count)
        ]
        for holders in zip(*holds, strict=True):
            self.add_row([(holder, 1) for holder in holders], 1, 1)
        return holds


# Returns "optimal", "infeasible" or "timeout", and the incumbent if there is one.
type Solver = Callable[[Model, Terms, float], tuple[str, np.ndarray | None]]


def solve_with_highs(
    model: Model, objective: Terms, deadline: float
) -> tuple[str, np.ndarray | None]:
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0}.items():
        highs.setOptionValue(name, value)
    lower, upper, is_integer = np.array(model.variables, dtype=float).T.copy()
    cost = np.zeros(len(lower))
    np.add.at(cost, [index for index, _ in objective], [value for _, value in objective])
    indices, data = np.array([term for terms, _, _ in model.rows for term in terms]).T
    pointers = np.cumsum([0] + [len(terms) for terms, _, _ in model.rows])
    matrix = sparse.csr_array(
        (data, indices.astype(np.int32), pointers), (len(model.rows), len(cost))
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    row_lower, row_upper = np.array([row[1:] for row in model.rows], dtype=float).T.copy()
    highs.passModel(
        len(cost), len(model.rows), matrix.nnz, highspy.MatrixFormat.kRowwise,
        highspy.ObjSense.kMaximize, 0.0, cost, lower, upper, row_lower, row_upper,
        matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32), matrix.data,
        is_integer.astype(np.int32),
    )  # fmt: skip
    highs.setOptionValue("time_limit", max(deadline - time.perf_counter(), 0.0))
    highs.run()
    statuses = {
        highspy.HighsModelStatus.kOptimal: "optimal",
        highspy.HighsModelStatus.kInfeasible: "infeasible",
    }
    is_feasible = (
        highs.getInfo().primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    )
    solution = np.array(highs.getSolution().col_value) if is_feasible else None
    return statuses.get(highs.getModelStatus(), "timeout"), solution


def solve_with_cp_sat(
    model: Model, objective: Terms, deadline: float
) -> tuple[str, np.ndarray | None]:
    program = cp_model.CpModel()
    for lower, upper, _ in model.variables:
        program.proto.variables.add().domain.extend([round(lower), round(upper)])
    for terms, lower, upper in model.rows:
        row = program.proto.constraints.add().linear
        row.vars.extend([index for index, _ in terms])
        row.coeffs.extend([round(value) for _, value in terms])
        row.domain.extend([round(max(lower, -(2**62))), round(min(upper, 2**62))])
    program.proto.objective.vars.extend([index for index, _ in objective])
    program.proto.objective.coeffs.extend([-round(value) for _, value in objective])
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = max(deadline - time.perf_counter(), 0.0)
    status = solver.solve(program)
    if status == cp_model.MODEL_INVALID:
        raise ValueError(program.validate())
    is_feasible = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    solution = np.array(list(solver.response_proto.solution)) if is_feasible else None
    statuses = {cp_model.OPTIMAL: "optimal", cp_model.INFEASIBLE: "infeasible"}
    return statuses.get(status, "timeout"), solution


class TextbookDivision:
    """One division with the integer `values` times `unit`, which must be 1 for CP-SAT."""

    def __init__(self, values: np.ndarray, unit: float, solver: Solver, deadline: float) -> None:
        self.integers, self.values = values, values * unit
        self.solver, self.deadline = solver, deadline
        self.magnitude = np.abs(self.values).sum(axis=1).max()
        self.model = Model()
        self.holds = self.model.add_partition(*values.shape)
        self.utilities = list(map(self.model.add_sum, self.holds, self.values, strict=True))

    def solve_division(self, objective: str, notion: str) -> tuple[str, np.ndarray | None]:
        """Return the status, and each item's owner if there is an incumbent."""
        try:
            self._add_notion(notion)
        except TimeoutError:
            return "timeout", None
        if objective in ("maximin", "leximin"):
            return self._maximize_lowest_sums(1 if objective == "maximin" else len(self.holds))
        if objective == "Nash":
            row_count = len(self.model.rows)
            result = self._maximize_terms([(variable, 1) for variable in self._add_logarithms()])
            if result[0] != "infeasible":
                return result
            del self.model.rows[row_count:]  # the product is 0 in every feasible allocation
            return self._maximize_terms([])
        return self._maximize_terms([(variable, 1) for variable in self.utilities])

    def _maximize_terms(self, objective: Terms) -> tuple[str, np.ndarray | None]:
        status, solution = self.solver(self.model, objective, self.deadline)
        return status, None if solution is None else solution[self.holds].argmax(axis=0)

    def _maximize_lowest_sums(self, stage_count: int) -> tuple[str, np.ndarray | None]:
        """Maximize the sum of the k lowest utilities for each k (Ogryczak and Sliwinski)."""
        incumbent, model = None, self.model
        for count in range(1, stage_count + 1):
            level = model.add_variable(-self.magnitude, self.magnitude)
            objective = [(level, count)]
            for utility in self.utilities:
                shortfall = model.add_variable(0, 2 * self.magnitude * (count > 1))
                model.add_row([(utility, 1), (shortfall, 1), (level, -1)], lower=0)
                objective.append((shortfall, -1))
            status, owners = self._maximize_terms(objective)
            if status != "optimal":
                if incumbent is None:
                    return status, owners
                return "timeout", incumbent
            incumbent = owners
            utilities = np.sort(compute_utilities(self.values, owners))
            model.add_row(objective, lower=utilities[:count].sum())
        return "optimal", incumbent

    def _add_logarithms(self) -> list[int]:
        """Bound each logarithm by secants, which are exact at integers (Caragiannis et al.)."""
        scale, logarithms = LOGARITHM_SCALE if self.solver is solve_with_cp_sat else 1, []
        for utility, total in zip(self.utilities, self.integers.sum(axis=1), strict=True):
            logarithms.append(self.model.add_variable(-scale, scale * math.log(total + 1)))
            self.model.add_row([(utility, 1)], lower=1)
            for point in range(1, total + 1, 2):
                slope = math.log1p(1 / point)
                terms = [(logarithms[-1], 1), (utility, -scale * slope)]
                self.model.add_row(terms, upper=scale * (math.log(point) - slope * point))
        return logarithms

    def _add_notion(self, notion: str) -> None:
        model, agent_count = self.model, len(self.holds)
        if notion == "proportional":
            for utility, values in zip(self.utilities, self.values, strict=True):
                model.add_row([(utility, agent_count)], lower=values.sum())
        elif notion == "maximin share":
            shares = {}
            for utility, values in zip(self.utilities, self.values, strict=True):
                if values.tobytes() not in shares:
                    shares[values.tobytes()] = self._compute_maximin_share(values)
                model.add_row([(utility, 1)], lower=shares[values.tobytes()])
        elif notion == "equitable":
            totals = self.values.sum(axis=1)
            for utility, total in zip(self.utilities[1:], totals[1:], strict=True):
                model.add_row([(utility, totals[0]), (self.utilities[0], -total)], 0, 0)
        elif notion != "none":
            for agent, other in permutations(range(agent_count), 2):
                self._add_envy_rows(notion, agent, other)

    def _add_envy_rows(self, notion: str, agent: int, other: int) -> None:
        model, values = self.model, self.values[agent]
        envy = [(model.add_sum(self.holds[other], values), 1), (self.utilities[agent], -1)]
        removable = [
            (self.holds[other if value > 0 else agent][item], abs(value))
            for item, value in enumerate(values)
            if value
        ]
        if notion == "EFX":
            big_m = np.abs(values).sum()
            for held, size in removable:
                model.add_row([*envy, (held, big_m)], upper=size + big_m)
            return
        if notion == "EF1":
            removals = [model.add_variable(0, 1) for _ in removable]
            model.add_row([(removal, 1) for removal in removals], upper=1)
            for removal, (held, size) in zip(removals, removable, strict=True):
                model.add_row([(removal, 1), (held, -1)], upper=0)
                envy.append((removal, -size))
        model.add_row(envy, upper=0)

    def _compute_maximin_share(self, values: np.ndarray) -> float:
        copies = np.tile(values, (len(self.holds), 1))
        partition = TextbookDivision(copies, 1, self.solver, self.deadline)
        status, owners = partition.solve_division("maximin", "none")
        if status != "optimal":
            raise TimeoutError
        return compute_utilities(copies, owners).min()


def compute_utilities(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return (values * (owners == np.arange(len(values))[:, None])).sum(axis=1)
