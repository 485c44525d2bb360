"""Conversion of a program to a Pyomo model, for export or for any solver that Pyomo supports."""

import logging
import math
import re
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.tempfiles import TempfileManager
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from fairopt._util.messages import Parameter
from fairopt.errors import SolverError, SpecError
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import (
    UNBOUNDED_MESSAGE,
    NamedRange,
    Program,
    SolveResult,
    StandardForm,
    Status,
)

_SYMBOLS = {"<=": " le ", ">=": " ge ", "<": " lt ", ">": " gt "}
_MAX_NAME_LENGTH = 80  # a component name and a label must fit the 255 characters of the LP format
_TIME_OPTIONS = {"glpk": "tmlim", "cbc": "sec", "scip": "limits/time", "cplex": "timelimit"}
_SOLVER_OPTIONS: dict[str, dict[str, Any]] = {"cbc": {"timeMode": "elapsed"}}
_NO_OPTIMUM_CONDITIONS = ("infeasible", "infeasibleOrUnbounded", "unbounded")
_LIMIT_CONDITIONS = ("feasible", "maxTimeLimit", "intermediateNonInteger")
_INCUMBENT_TOLERANCE = 1e-6
# Pyomo's temporary files and output redirection are process-wide, so solves are serialized.
_solver_lock = threading.Lock()


def export_model(program: Program, sign: int) -> Any:
    """Return a model with readable names. If `sign` is -1, it minimizes the negated objective."""
    return _build_model(
        program.to_standard_form(), program.variable_blocks, program.row_blocks, sign
    )[0]


def solve_standard_form(matrix: StandardForm, deadline: Deadline, name: str) -> SolveResult:
    """Solve `matrix` with the Pyomo solver `name`. `duals` is None unless it reports them all."""
    while not _solver_lock.acquire(timeout=0.1):
        if deadline.expired:
            return SolveResult(Status.LIMIT_REACHED)
    context, previous_directory = TempfileManager.push(), TempfileManager.tempdir
    try:
        # An interrupted solver writes a solution file that Pyomo does not track.
        TempfileManager.tempdir = context.mkdtemp()
        result = _run_solver(matrix, deadline, name)
        if result.status is not Status.INFEASIBLE or not matrix.cost.any():
            return result
        # Solvers do not reliably tell infeasible from unbounded. A zero objective is bounded.
        feasibility_problem = replace(matrix, cost=np.zeros_like(matrix.cost))
        status = _run_solver(feasibility_problem, deadline, name).status
    finally:
        TempfileManager.tempdir = previous_directory
        # After Ctrl-C, Pyomo leaves its own context open, with files that hold the user's data.
        while TempfileManager.pop() is not context:
            pass
        _solver_lock.release()
    if status is Status.OPTIMAL:
        raise SpecError(UNBOUNDED_MESSAGE)
    return SolveResult(status)


def _run_solver(matrix: StandardForm, deadline: Deadline, name: str) -> SolveResult:
    """Run the solver once. `Status.INFEASIBLE` stands for infeasible or unbounded."""
    solver = _find_solver(name)
    if deadline.expired:
        return SolveResult(Status.LIMIT_REACHED)
    row_count, column_count = matrix.rows.shape
    model, variables, rows = _build_model(
        matrix,
        [NamedRange("x", slice(0, column_count), matrix.lower, matrix.upper, None)],
        [NamedRange("row", slice(0, row_count), matrix.row_lower, matrix.row_upper, None)],
        sign=1,
    )
    is_mip = bool(matrix.integer.any())
    if not is_mip:
        model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    solver.options.update(_SOLVER_OPTIONS.get(name, {}))
    if deadline.expired:
        return SolveResult(Status.LIMIT_REACHED)
    arguments: dict[str, Any] = {}
    if math.isfinite(deadline.limit):
        seconds = max(1, math.ceil(deadline.remaining))
        if name in _TIME_OPTIONS:
            solver.options[_TIME_OPTIONS[name]] = seconds
        else:
            arguments["timelimit"] = seconds
    results = deadline.run_blocking(partial(solver.solve, model, load_solutions=False, **arguments))
    if results is None:
        return SolveResult(Status.LIMIT_REACHED)
    condition = str(results.solver.termination_condition)
    if condition in _NO_OPTIMUM_CONDITIONS or (name == "glpk" and condition == "other"):
        # GLPK reports an undefined status both for infeasibility in presolve and for a timeout.
        return SolveResult(Status.LIMIT_REACHED if deadline.expired else Status.INFEASIBLE)
    if condition != "optimal" and condition not in _LIMIT_CONDITIONS:
        raise SolverError(f"{name} ended with '{condition}'. Try the default solver.")
    if len(results.solution) == 0:
        return SolveResult(Status.LIMIT_REACHED)
    results.solver.status = pyo.SolverStatus.ok  # suppresses a time-limit warning on stdout
    model.solutions.load_from(results)
    # A variable in no row and without cost is not sent to the solver, and gets no value.
    defaults = np.clip(0.0, matrix.lower, matrix.upper)
    values = np.array([variable.value for variable in variables], dtype=np.float64)
    values = np.where(np.isnan(values), defaults, values)
    objective = float(matrix.cost @ values + matrix.offset)
    if condition != "optimal":
        # Without an incumbent, CBC returns the relaxation's solution and SCIP returns zeros.
        has_incumbent = matrix.is_feasible(values, _INCUMBENT_TOLERANCE)
        return (
            SolveResult(Status.LIMIT_REACHED, values, objective)
            if has_incumbent
            else SolveResult(Status.LIMIT_REACHED)
        )
    if is_mip:
        # Many solvers report a MIP as optimal at a loose gap, so only the dual bound is trusted.
        bound = results.problem.upper_bound
        return SolveResult(
            Status.OPTIMAL, values, objective, np.inf if bound is None else float(bound)
        )
    duals = np.array([0.0 if row is None else model.dual.get(row, np.nan) for row in rows])
    return SolveResult(
        Status.OPTIMAL, values, objective, objective, None if np.isnan(duals).any() else duals
    )


def _find_solver(name: str) -> Any:
    logger = logging.getLogger("pyomo")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # for an unknown name, Pyomo logs a traceback
    try:
        solver = pyo.SolverFactory(name)
        available = solver.available(exception_flag=False)
    finally:
        logger.setLevel(level)
    if not available:
        raise SpecError(
            t"Pyomo cannot find the solver {name!r}. Install it and put it on the PATH, or omit "
            t"{Parameter('solver')} to use HiGHS."
        )
    return solver


def _build_model(
    matrix: StandardForm,
    variable_blocks: Sequence[NamedRange],
    row_blocks: Sequence[NamedRange],
    sign: int,
) -> tuple[Any, list[Any], list[Any]]:
    model = pyo.ConcreteModel("fairopt")
    blocks = [*variable_blocks, *row_blocks]
    names = iter(
        _make_identifiers((block.name for block in blocks), {*dir(model), "objective", "dual"})
    )

    variables: list[Any] = []
    for block in variable_blocks:
        labels = _get_labels(block)
        component = pyo.Var(labels)
        model.add_component(next(names), component)
        variables.extend(component[label] for label in labels)
    for variable, lower, upper, integer in zip(
        variables,
        _convert_bounds(matrix.lower),
        _convert_bounds(matrix.upper),
        matrix.integer,
        strict=True,
    ):
        if integer:
            variable.domain = pyo.Binary if (lower, upper) == (0, 1) else pyo.Integers
        variable.bounds = (lower, upper)

    def build_expression(columns: Any, coefficients: Any, constant: float = 0.0) -> Any:
        pairs = list(zip(coefficients.tolist(), columns.tolist(), strict=True)) or [(0.0, 0)]
        terms = [
            MonomialTermExpression((coefficient, variables[column]))
            for coefficient, column in pairs
        ]
        return LinearExpression([*terms, constant] if constant else terms)

    rows: list[Any] = []
    lowers, uppers = _convert_bounds(matrix.row_lower), _convert_bounds(matrix.row_upper)
    for block in row_blocks:
        labels = _get_labels(block)
        component = pyo.Constraint(labels)
        model.add_component(next(names), component)
        for row, label in enumerate(labels, block.span.start):
            span = slice(matrix.rows.indptr[row], matrix.rows.indptr[row + 1])
            body = build_expression(matrix.rows.indices[span], matrix.rows.data[span])
            lower, upper = lowers[row], uppers[row]
            if lower is None and upper is None:
                rows.append(None)
                continue
            component[label] = (body, lower) if lower == upper else (lower, body, upper)
            rows.append(component[label])

    cost_variables = np.flatnonzero(matrix.cost)
    model.objective = pyo.Objective(
        expr=build_expression(
            cost_variables, sign * matrix.cost[cost_variables], sign * matrix.offset
        ),
        sense=pyo.maximize if sign > 0 else pyo.minimize,
    )
    return model, variables, rows


def _convert_bounds(values: Any) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _get_labels(block: NamedRange) -> Sequence[str | int]:
    if block.labels is None:
        return range(block.span.stop - block.span.start)
    return _make_identifiers(block.labels(), set())


def _make_identifiers(texts: Iterable[str], used_names: set[str]) -> list[str]:
    """Convert `texts` to distinct, readable ASCII identifiers, and add them to `used_names`."""
    names, duplicate_counts = [], dict[str, int]()
    for text in texts:
        for symbol, word in _SYMBOLS.items():
            text = text.replace(symbol, word)
        letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        ascii_text = "".join(letters).encode("ascii", "backslashreplace").decode()
        name = stem = (
            "_".join(re.findall("[A-Za-z0-9]+", ascii_text))[:_MAX_NAME_LENGTH] or "unnamed"
        )
        while name in used_names:
            duplicate_counts[stem] = duplicate_counts.get(stem, 1) + 1
            name = f"{stem}_{duplicate_counts[stem]}"
        used_names.add(name)
        names.append(name)
    return names
