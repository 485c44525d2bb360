"""The optimal objective as a function of a requirement's limit."""

import logging
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from fairopt._util.messages import Message, Parameter
from fairopt.analysis.comparison.default_definitions import select_definitions
from fairopt.api.solve import require_spec
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.family import ParametricSolving, SolveContext
from fairopt.compiler.missing_values import validate_allow_missing
from fairopt.compiler.problem import Problem
from fairopt.data.column_validation import Data
from fairopt.engine.binding import bind_spec, create_backend
from fairopt.engine.conflict_finder import compute_minimal_relaxation
from fairopt.engine.infeasibility import find_minimal_conflict
from fairopt.engine.optimization import solve_and_verify
from fairopt.errors import SpecError, TimeLimit
from fairopt.reporting.plots.tradeoffs import FrontierTable
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import NamedRange, SolveResult, Status
from fairopt.spec.constraints import (
    AllOf,
    BoundConstraint,
    DrawConstraint,
    ExPostConstraint,
    GroupBoundConstraint,
    Requirement,
)
from fairopt.spec.decision import BindOptions
from fairopt.spec.draw_scope import resolve_draw_scopes
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.proxy_groups import GroupColumns, validate_group_columns
from fairopt.spec.requirements import Calibration, Parity
from fairopt.spec.spec import Requirements, Spec, normalize_requirements
from fairopt.spec.subgroup_fairness import SubgroupParity
from fairopt.spec.validation import Columns, validate_finite

_logger = logging.getLogger(__name__)

_COLLINEARITY_TOLERANCE = 1e-10
_TANGENT_GAP = 1e-8  # a dual value is a subgradient only if the duality gap is closed
_PERTURBATION = 1e-9
_INITIAL_SAMPLES = 9
_MAX_SAMPLES = 200
# A ranking's number of breakpoints and its time per solve are both linear in the row count.
_MAX_RANKING_TANGENTS_TIMES_ROWS = 1_000_000
_TIMEOUT_MESSAGE = Message(
    t"time ran out before the frontier was complete. Raise {Parameter('time_limit')}."
)

type Point = tuple[float, float]


@dataclass(frozen=True)
class ParametricConstraint:
    """A requirement at its tightest limit, `start`. Relaxation moves the limit in `direction`."""

    tightest: Requirement
    start: float
    direction: int


def frontier(
    spec: Spec,
    data: Data,
    definitions: Requirements | None = None,
    *,
    by: GroupColumns | None = None,
    favourable: Hashable | None = None,
    tolerance: float = 1e-3,
    count: str | None = None,
    weight: str | None = None,
    time_limit: float | None = None,
    allow_missing: Columns = (),
) -> FrontierTable:
    """Compute the optimal objective as a function of each requirement's slack.

    The slack is the requirement's `within`, `ratio` or limit; its given value is ignored. It ranges
    from the tightest feasible value to the one at which the requirement no longer binds. For a
    linear program, the curve is piecewise linear and the points are its breakpoints. Other curves
    are sampled.

    Parameters
    ----------
    spec : Spec
        The decision, the objective, and the requirements that stay fixed.
    data : DataFrame
        The input, as for `solve`.
    definitions : Requirement, or a sequence or mapping of them, optional
        The requirements to vary, one at a time.
    by, favourable : optional
        Without `definitions`, these select the standard set, as in `compare`.
    tolerance : float, default 0.001
        The interpolation error at which sampling stops, relative to the objective's range.
    count, weight : str, optional
        The columns with each row's number of people and sample weight.
    time_limit : float, optional
        The limit in seconds for all curves together.
    allow_missing : str or list of str, optional
        Columns that may have missing values, as for `solve`.

    Returns
    -------
    FrontierTable
        A DataFrame with a row per point: `definition`, `slack`, `objective`, and `exact`, which
        is true if linear interpolation between the points is exact.

    Raises
    ------
    SpecError
        If there is no requirement to vary, or one has more than one limit.
    Infeasible
        If `spec` alone is infeasible.
    TimeLimit
        If `time_limit` expires.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "score": [0.9, 0.6, 0.7, 0.2]})
    >>> spec = fo.Spec(fo.Classification(score="score", uses="group"), maximize=fo.accuracy)
    >>> fo.frontier(spec, data, fo.demographic_parity("group"))[["slack", "objective"]]
       slack  objective
    0    0.0       0.70
    1    0.5       0.75
    """
    require_spec(spec)
    if definitions is None:
        definitions = (
            select_definitions(
                spec.decision, None, validate_group_columns(by, "by="), None, favourable
            )
            if by
            else ()
        )
    elif by is not None or favourable is not None:
        raise SpecError(
            t"frontier takes either definitions, or {Parameter('by')} for the standard ones."
        )
    requirements = resolve_draw_scopes(spec.decision, normalize_requirements(definitions))
    tolerance = validate_finite(tolerance, "tolerance=", low=0)
    if not requirements:
        raise SpecError(
            t"frontier needs a requirement to vary, such as fo.demographic_parity(by=...), or "
            t"{Parameter('by')} for the standard definitions."
        )
    backend, tables = create_backend(time_limit, None), []
    options = BindOptions(
        count=count, weight=weight, allow_missing=validate_allow_missing(allow_missing, data)
    )
    problem, context = bind_spec(spec.requiring(requirements), data, backend, options)
    with backend.deadline:
        baseline = solve_and_verify(spec, problem, context)
        if baseline is None:
            raise find_minimal_conflict(spec, problem, context)
        for name, requirement in requirements.items():
            backend.deadline.stage = f"frontier of {name}"
            evaluation = baseline.evaluator.evaluate_requirement(requirement)
            parametric = _create_parametric_constraint(
                requirement,
                evaluation.value if np.isfinite(evaluation.value) else 0.0,
                evaluation.scale,
            )
            end = parametric.direction * (evaluation.value - parametric.start)
            points, is_exact = _compute_curve(
                spec, problem, context, parametric, end if np.isfinite(end) else 1.0, tolerance
            )
            amounts, objectives = np.array(points).reshape(-1, 2).T
            slack = parametric.start + parametric.direction * amounts
            tables.append(
                pd.DataFrame(
                    {"definition": name, "slack": slack, "objective": objectives, "exact": is_exact}
                )
            )
    table = FrontierTable(pd.concat(tables, ignore_index=True))
    table.attrs = {"objective": str(spec.objective)}
    return table


def _create_parametric_constraint(
    requirement: Requirement, value: float, scale: float
) -> ParametricConstraint:
    clauses = [_create_parametric_clause(clause, value, scale) for clause in requirement.clauses]
    if len({(parametric.start, parametric.direction) for parametric in clauses}) > 1:
        raise SpecError(
            f"the parts of '{requirement}' have different kinds of limit. Vary one at a time."
        )
    return replace(
        clauses[0],
        tightest=AllOf("varied", tuple(parametric.tightest for parametric in clauses), True),
    )


def _create_parametric_clause(
    clause: Requirement, value: float, scale: float
) -> ParametricConstraint:
    match clause:
        case ExPostConstraint():
            inner = _create_parametric_clause(clause.inner, value, scale)
            return replace(inner, tightest=ExPostConstraint(inner.tightest))
        case Parity() if clause.ratio is not None:
            return ParametricConstraint(replace(clause, ratio=1.0), 1.0, -1)
        case Parity() | SubgroupParity() | Calibration():
            return ParametricConstraint(replace(clause, within=0.0), 0.0, 1)
        case DrawConstraint():
            raise SpecError(
                f"'{clause}' has no limit that a frontier can vary. Put it in the spec."
            )
        case LipschitzConstraint():
            return ParametricConstraint(replace(clause, slack=0.0), 0.0, 1)
        case GroupBoundConstraint():
            raise SpecError(
                f"'{clause}' has a limit per group, and a frontier varies one limit. Put it in the "
                "spec, and vary one group's limit with .where."
            )
        case BoundConstraint() if clause.low is None or clause.high is None:
            direction = 1 if clause.low is None else -1
            start = value - direction * (1.0 if clause.is_ratio else 1e3 * max(scale, abs(value)))
            if clause.is_ratio and direction > 0:
                start = min(start, 0.0)
            low, high = (None, start) if direction > 0 else (start, None)
            return ParametricConstraint(replace(clause, low=low, high=high), start, direction)
    raise SpecError(
        f"'{clause}' has two limits, and a frontier varies one. Put the other in the spec."
    )


def _compute_curve(
    spec: Spec,
    problem: Problem,
    context: SolveContext,
    parametric: ParametricConstraint,
    end: float,
    tolerance: float,
) -> tuple[list[Point], bool]:
    """Return (relaxation, objective) points, and whether they are the exact breakpoints."""
    name = "the requirement that is varied"
    varied = spec.requiring({name: parametric.tightest})
    start = compute_minimal_relaxation(varied, problem, context, name)
    if start is None:
        return [], False
    end = max(end, start)

    def solve_relaxed(amount: float) -> float:
        # The tightest limit is on the boundary of feasibility, so retry with a perturbation.
        for perturbation in (0.0, _PERTURBATION * max(1.0, end - start)):
            if verified := solve_and_verify(
                spec.requiring({name: parametric.tightest.relax_by(amount + perturbation)}),
                problem,
                context,
            ):
                if context.deadline.expired:
                    raise TimeLimit(_TIMEOUT_MESSAGE)
                return verified.objective
        return np.nan

    if spec.randomize and not parametric.tightest.is_ratio:
        compiler = Compiler(
            problem,
            context,
            {**spec.require, name: parametric.tightest.relax_by(start)},
            True,
            elastic=name,
        )
        model = compiler.set_objective(spec.objective, spec.sign)
        has_all_rows = not any(
            isinstance(c, SubgroupParity | LipschitzConstraint)
            for r in spec.require.values()
            for c in r.clauses
        )
        if (
            has_all_rows
            and model.is_one_program
            and not model.ex_post
            and compiler.slack is not None
        ):
            slack_row = model.program.add_rows("slack", compiler.slack, 0, 0)
            max_tangent_count = np.inf
            if spec.decision.ranks_lists:
                max_tangent_count = _MAX_RANKING_TANGENTS_TIMES_ROWS / problem.dataset.row_count
            points = _find_breakpoints(
                _create_parametric_solver(model, slack_row, context),
                slack_row.span.start,
                end - start,
                context.deadline,
                max_tangent_count,
            )
            if points is not None:
                return [(start + amount, spec.sign * value) for amount, value in points], True
    return _sample_curve(solve_relaxed, start, end, tolerance), False


def _create_parametric_solver(
    model: CompiledModel, row: NamedRange, context: SolveContext
) -> Callable[[float], SolveResult]:
    """Return a function that solves `model` with `row` fixed at a value."""
    if isinstance(context.family, ParametricSolving):
        return context.family.create_parametric_solver(model, row, context)

    def solve_at(value: float) -> SolveResult:
        program = model.program.copy()
        program.set_bounds(row, value, value)
        return context.family.solve_model(replace(model, program=program), context).result

    return solve_at


def _find_breakpoints(
    solve_at: Callable[[float], SolveResult],
    row: int,
    end: float,
    deadline: Deadline,
    max_tangent_count: float,
) -> list[Point] | None:
    """Return the breakpoints of a concave value function, by Eisner and Severance's method.

    A solve at the intersection of two tangents gives either a breakpoint or a new tangent. Return
    None if a solve has no dual values or a duality gap, since its tangent is then invalid, or if
    more than `max_tangent_count` solves are needed.
    """
    tangent_count = 0

    def compute_tangent(amount: float) -> tuple[float, float, float] | None:
        nonlocal tangent_count
        tangent_count += 1
        if tangent_count > max_tangent_count:
            return None
        result = solve_at(amount)
        _logger.debug(
            "tangent at %g: objective %g, bound %g", amount, result.objective, result.bound
        )
        if result.status is Status.INFEASIBLE and amount == 0:
            return compute_tangent(_PERTURBATION * end) if end else None
        if result.status is Status.LIMIT_REACHED:
            raise deadline.create_limit_error(_TIMEOUT_MESSAGE)
        is_proved = result.bound - result.objective <= _TANGENT_GAP * max(1, abs(result.objective))
        return (
            (amount, result.objective, result.duals[row])
            if result.duals is not None and is_proved
            else None
        )

    left, right = compute_tangent(0.0), compute_tangent(end)
    if left is None or right is None:
        return None
    epsilon = _COLLINEARITY_TOLERANCE * max(abs(left[1]), abs(right[1]))
    points, pending = [left[:2]], [right]
    while pending:
        (x0, y0, s0), (x1, y1, s1) = left, pending[-1]
        if min(y0 + s0 * (x1 - x0) - y1, y1 + s1 * (x0 - x1) - y0) <= epsilon:
            left = pending.pop()
            points.append(left[:2])
        elif (
            middle := compute_tangent(
                float(np.clip((y1 - y0 + s0 * x0 - s1 * x1) / (s0 - s1), x0, x1))
            )
        ) is None:
            return None
        elif y0 + s0 * (middle[0] - x0) - middle[1] <= epsilon:
            left = pending.pop()
            points += [middle[:2], left[:2]]
        else:
            pending.append(middle)
    return list(_iterate_vertices(points, 2 * epsilon))


def _iterate_vertices(points: list[Point], epsilon: float) -> Iterator[Point]:
    """Yield `points` without those that are collinear to within `epsilon`."""
    last = points[0]
    yield last
    for (x, y), (x1, y1) in pairwise(points[1:]):
        if x1 > last[0] and y - np.interp(x, [last[0], x1], [last[1], y1]) > epsilon:
            yield (last := (x, y))
    if points[-1][1] > last[1] + epsilon:
        yield points[-1]


def _sample_curve(
    solve_at: Callable[[float], float], start: float, end: float, tolerance: float
) -> list[Point]:
    """Sample adaptively: bisect each interval whose midpoint deviates from its chord."""
    amounts = np.unique(np.linspace(start, end, _INITIAL_SAMPLES)).tolist()
    values = {amount: solve_at(amount) for amount in amounts}
    epsilon = tolerance * np.ptp(np.nan_to_num(list(values.values()), nan=values[amounts[-1]]))
    intervals = list(pairwise(amounts))
    while intervals and len(values) < _MAX_SAMPLES:
        low, high = intervals.pop(0)
        if abs(values[high] - values[low]) > epsilon:
            middle = (low + high) / 2
            values[middle] = solve_at(middle)
            _logger.debug("sample at %g: objective %g", middle, values[middle])
            is_nonlinear = abs(values[middle] - (values[low] + values[high]) / 2) > epsilon
            # An S-shaped curve can meet its chord at the midpoint, so bisect large changes too.
            has_large_change = abs(values[high] - values[low]) * np.sqrt(tolerance) > 2 * epsilon
            if (is_nonlinear or has_large_change) and high - low > tolerance * (end - start):
                intervals += [(low, middle), (middle, high)]
    return [point for point in sorted(values.items()) if np.isfinite(point[1])]
