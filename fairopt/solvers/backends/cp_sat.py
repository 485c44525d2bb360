"""CP-SAT, applied to an integer reformulation that preserves the optimum."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from scipy import sparse

from fairopt._util.arrays import Ints
from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import OrderStatistic, Program, SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_RELATIVE_TOLERANCE = 1e-13  # the relative error that floating-point arithmetic may have introduced
_MAX_INTEGER = 2**53
_MAX_OBJECTIVE_STEPS = 2**44
_PARAMETERS: dict[str, Any] = {
    "num_workers": 1,  # parallel search is nondeterministic
    "catch_sigint_signal": False,  # otherwise CP-SAT permanently replaces Python's handler
    "absolute_gap_limit": 0.0,
    # On assignment MIPs, these three steps cost more time than they save.
    "cp_model_probing_level": 0,
    "max_presolve_iterations": 1,
    "cut_level": 0,
}
_STATUS = {
    cp_model.OPTIMAL: Status.OPTIMAL,
    cp_model.INFEASIBLE: Status.INFEASIBLE,
    cp_model.FEASIBLE: Status.LIMIT_REACHED,
    cp_model.UNKNOWN: Status.LIMIT_REACHED,
}


class IntegerScalingError(SpecError):
    """The program has no integer reformulation within CP-SAT's range."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            t"CP-SAT requires integer arithmetic, but {cause}. Omit {Parameter('solver')} to use "
            t"the default solver."
        )


def _create_scaling_error() -> IntegerScalingError:
    return IntegerScalingError(
        "these values, weights or limits have too many digits for exact scaling to integers unless "
        "they are rounded"
    )


def solve_program(program: Program, deadline: Deadline) -> SolveResult:
    matrix = program.to_standard_form()
    if not (np.isfinite(matrix.rows.data).all() and np.isfinite(matrix.cost).all()):
        raise _create_scaling_error()
    reformulation = IntegerReformulation(matrix, program.implied_integers, program.order_statistics)
    model = reformulation.build_model()
    objective_coefficients, unit, error = reformulation.scale_objective()
    objective_variables = np.flatnonzero(objective_coefficients).tolist()
    if objective_variables:
        model.proto.objective.vars.extend(objective_variables)
        model.proto.objective.coeffs.extend(
            [-objective_coefficients[variable] for variable in objective_variables]
        )
        model.proto.objective.scaling_factor = -1.0

    solver = cp_model.CpSolver()
    limits = {
        "max_time_in_seconds": deadline.remaining,
        "max_deterministic_time": deadline.max_work,
    }
    for name, value in (_PARAMETERS | limits).items():
        setattr(solver.parameters, name, value)
    status = _run_solver(solver, model, deadline, _GapCallback(matrix.offset / unit))
    if status not in _STATUS:
        # Integer overflow is the only validation error that this model can cause.
        raise _create_scaling_error()
    if status in (cp_model.INFEASIBLE, cp_model.UNKNOWN):
        return SolveResult(_STATUS[status])
    steps = zip(solver.response_proto.solution, reformulation.step, strict=True)
    values = np.array([float(step_count * step) for step_count, step in steps])
    bound = solver.best_objective_bound * unit + error + matrix.offset
    return SolveResult(_STATUS[status], values, float(matrix.cost @ values + matrix.offset), bound)


class ImpliedBound(NamedTuple):
    """A bound that is active where `coefficient * variable + other_terms` equals `limit`."""

    limit: float
    coefficient: float = 1.0
    other_terms: Mapping[int, float] = {}


class IntegerReformulation:
    """Gives each variable a step size and a finite domain that contain some optimum.

    A continuous variable can move in a direction that does not worsen the objective until a row or
    a bound becomes active. If the other variables of those rows are discrete, so are the values at
    which that happens.
    """

    def __init__(
        self,
        matrix: StandardForm,
        implied_integers: Sequence[Ints],
        order_statistics: Sequence[OrderStatistic],
    ) -> None:
        self._matrix = matrix
        self._order_statistics = {
            variable: statistic
            for statistic in order_statistics
            for variable in statistic.variables.tolist()
        }
        self.step = [Fraction(1)] * len(matrix.cost)
        self._lower, self._upper = matrix.lower.copy(), matrix.upper.copy()
        self._rows, self._columns = _extract_rows(matrix.rows), _extract_rows(matrix.rows.tocsc())
        self._continuous = set(np.flatnonzero(~matrix.integer).tolist()).difference(
            *implied_integers
        )
        while self._continuous:
            if not sum(map(self._discretize_variable, sorted(self._continuous))):
                raise IntegerScalingError(
                    "this spec has continuous variables, such as divisible items, payments or "
                    "the logarithm of Nash welfare"
                )
        self._magnitudes = np.maximum(np.abs(self._lower), np.abs(self._upper))

    def _discretize_variable(self, variable: int) -> bool:
        for bounds in self._iterate_bound_sets(variable):
            if bounds and all(self._continuous.isdisjoint(bound.other_terms) for bound in bounds):
                self._set_step(variable, bounds)
                return True
        return False

    def _iterate_bound_sets(self, variable: int) -> Iterator[list[ImpliedBound]]:
        """Yield sets of bounds such that, in some optimum, one bound of the set is active."""
        matrix = self._matrix
        lower, upper, cost = matrix.lower[variable], matrix.upper[variable], matrix.cost[variable]
        if lower == upper or not (cost or self._columns[variable]):
            yield [ImpliedBound(np.clip(0, lower, upper))]
        for row in self._columns[variable]:
            if matrix.row_lower[row] == matrix.row_upper[row]:
                yield [self._create_implied_bound(variable, row, matrix.row_lower[row])]
        for direction in (-1, 1):
            if cost * direction >= 0:
                yield self._find_implied_bounds(variable, direction)
        if statistic := self._order_statistics.get(variable):
            deviations = set(statistic.deviations.tolist())
            yield [
                bound._replace(
                    other_terms={v: c for v, c in bound.other_terms.items() if v not in deviations}
                )
                for bound in self._find_implied_bounds(variable, statistic.direction)
            ]

    def _find_implied_bounds(self, variable: int, direction: int) -> list[ImpliedBound]:
        matrix = self._matrix
        bounds = [ImpliedBound((matrix.upper if direction > 0 else matrix.lower)[variable])]
        for row, coefficient in self._columns[variable].items():
            limit = (matrix.row_upper if coefficient * direction > 0 else matrix.row_lower)[row]
            bounds.append(self._create_implied_bound(variable, row, limit))
        return [bound for bound in bounds if math.isfinite(bound.limit)]

    def _create_implied_bound(self, variable: int, row: int, limit: float) -> ImpliedBound:
        other_terms = self._rows[row].copy()
        return ImpliedBound(limit, other_terms.pop(variable), other_terms)

    def _set_step(self, variable: int, bounds: list[ImpliedBound]) -> None:
        steps = []
        endpoints: list[int] = []
        for limit, coefficient, other_terms in bounds:
            steps.append(
                _compute_gcd(
                    [_convert_to_fraction(limit), *self._get_step_coefficients(other_terms)]
                )
                / _convert_to_fraction(coefficient)
            )
            indices, coefficients = list(other_terms), np.array(list(other_terms.values()))
            terms = np.sort(
                [coefficients * self._lower[indices], coefficients * self._upper[indices]], axis=0
            )
            endpoints.extend((limit - terms.sum(axis=1)) / coefficient)
        step = self.step[variable] = _compute_gcd(steps) or Fraction(1)
        # Widen by one step to absorb the rounding error in `endpoints`.
        self._lower[variable], self._upper[variable] = np.clip(
            [min(endpoints) - float(step), max(endpoints) + float(step)],
            self._lower[variable],
            self._upper[variable],
        )
        self._continuous.remove(variable)

    def _get_step_coefficients(self, terms: Mapping[int, float]) -> list[Fraction]:
        return [
            _convert_to_fraction(coefficient)
            if self.step[v] == 1
            else _convert_to_fraction(coefficient) * self.step[v]
            for v, coefficient in terms.items()
        ]

    def _scale_to_integers(self, terms: Mapping[int, float]) -> tuple[list[int], float, float]:
        """Return integer coefficients for `terms`, their unit, and the sum's maximum magnitude."""
        coefficients = self._get_step_coefficients(terms)
        unit = _compute_gcd(coefficients) or Fraction(1)
        magnitude = sum(abs(coefficient) * self._magnitudes[v] for v, coefficient in terms.items())
        integers = [
            f.numerator // unit.numerator * (unit.denominator // f.denominator)
            for f in coefficients
        ]
        if max(map(abs, integers), default=0) > _MAX_INTEGER or magnitude > _MAX_INTEGER * unit:
            raise _create_scaling_error()
        return integers, float(unit), magnitude

    def build_model(self) -> cp_model.CpModel:
        model, matrix = cp_model.CpModel(), self._matrix
        for lower, upper, step, magnitude in zip(
            self._lower, self._upper, self.step, self._magnitudes, strict=True
        ):
            if not float(magnitude) <= _MAX_INTEGER * step:
                raise _create_scaling_error()
            model.proto.variables.add().domain.extend(
                _build_domain(lower, upper, float(step), magnitude)
            )
        for terms, lower, upper in zip(self._rows, matrix.row_lower, matrix.row_upper, strict=True):
            coefficients, unit, magnitude = self._scale_to_integers(terms)
            row = model.proto.constraints.add().linear
            row.vars.extend(list(terms))
            row.coeffs.extend(coefficients)
            row.domain.extend(_build_domain(lower, upper, unit, magnitude))
        return model

    def scale_objective(self) -> tuple[list[int], float, float]:
        """Return integer objective coefficients, their unit, and the maximum rounding error."""
        cost = self._matrix.cost
        with suppress(IntegerScalingError):
            objective_coefficients, unit, magnitude = self._scale_to_integers(
                dict(enumerate(cost.tolist()))
            )
            if magnitude <= _MAX_OBJECTIVE_STEPS * unit:
                return objective_coefficients, unit, 0.0
        step = np.array(self.step, dtype=float)
        step_costs, max_steps = cost * step * (self._magnitudes > 0), self._magnitudes / step
        unit = float(np.abs(step_costs) @ max_steps) / _MAX_OBJECTIVE_STEPS or 1.0
        rounded = np.rint(step_costs / unit)
        error = float(np.abs(step_costs - rounded * unit) @ max_steps)
        return rounded.astype(np.int64).tolist(), unit, error


def _extract_rows(matrix: sparse.csr_array | sparse.csc_array) -> list[dict[int, float]]:
    entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    return [
        {index: value for index, value in entries[start:stop] if value}
        for start, stop in pairwise(matrix.indptr.tolist())
    ]


@lru_cache(maxsize=2**14)
def _convert_to_fraction(number: float) -> Fraction:
    """Return the short decimal, or else the simple fraction, that `number` approximates."""
    if abs(float(decimal := f"{number:.11g}") - number) <= 4 * math.ulp(number):
        return Fraction(decimal)
    fractions = (Fraction(number).limit_denominator(10**digits) for digits in count())
    return next(f for f in fractions if abs(float(f) - number) <= _RELATIVE_TOLERANCE * abs(number))


def _compute_gcd(numbers: Sequence[Fraction]) -> Fraction:
    """Return the greatest fraction of which all `numbers` are integer multiples."""
    return Fraction(
        math.gcd(*(n.numerator for n in numbers)), math.lcm(*(n.denominator for n in numbers))
    )


def _build_domain(lower: float, upper: float, unit: float, magnitude: float) -> list[int]:
    """Return the multiples of `unit` from `lower` to `upper`, for a value within ±`magnitude`."""
    tolerance, sentinel = (
        2 * _RELATIVE_TOLERANCE * magnitude + SOLVER_TOLERANCE * unit,
        magnitude + unit,
    )
    first = math.ceil(min(max(lower - tolerance, -sentinel), sentinel) / unit)
    last = math.floor(min(max(upper + tolerance, -sentinel), sentinel) / unit)
    return [first, last] if first <= last else []


class _GapCallback(cp_model.CpSolverSolutionCallback):  # type: ignore[misc]
    def __init__(self, offset: float) -> None:
        super().__init__()
        self._offset, self._objective, self._bound = offset, 0.0, math.inf

    def on_solution_callback(self) -> None:
        self._objective = self.objective_value + self._offset
        self.record_bound(self.best_objective_bound)

    def record_bound(self, bound: float) -> None:
        self._bound = bound + self._offset

    @property
    def gap_text(self) -> str:
        return (
            f"within {abs(self._bound / self._objective - 1):.2%} of the bound"
            if self._objective
            else ""
        )


def _run_solver(
    solver: cp_model.CpSolver, model: cp_model.CpModel, deadline: Deadline, progress: _GapCallback
) -> Any:
    solver.best_bound_callback = progress.record_bound
    return deadline.run_interruptibly(
        lambda: solver.solve(model, progress), solver.stop_search, lambda: progress.gap_text
    )
