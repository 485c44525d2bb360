"""Optimizes several objectives in order, each under constraints that keep the earlier optima."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fairopt._util.messages import Note
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.problem import StagedObjectives
from fairopt.compiler.welfare_floor import FLOOR_PREFIX, WelfareFloor
from fairopt.engine.anytime import mark_stopped, select_better
from fairopt.engine.verification import VerifiedResult, verify_policy
from fairopt.errors import HeuristicSearchError, SolverError, TimeLimit
from fairopt.spec.atoms import PERSON
from fairopt.spec.constraints import BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.spec import Spec

_logger = logging.getLogger(__name__)

# Rounding error can make an exact optimum infeasible, so its constraint is relaxed in turn.
_RELATIVE_RELAXATIONS = (0.0, 1e-10, 1e-8)

type StageSolver = Callable[[Spec, int], VerifiedResult | None]
"""Solves a spec with one objective, given the index of its stage. None means infeasible."""

type _Stage = tuple[Measure, VerifiedResult]


def solve_lexicographically(spec: Spec, solve_stage: StageSolver) -> VerifiedResult | None:
    """Return the result of the last stage that has one, with the bound of the first objective."""
    first = solve_stage(spec.replace_objective(spec.objective), 0)
    if first is None:
        return None
    best, stages = first, [(spec.objective, first)]
    deadline = first.context.deadline
    for objective in spec.objectives[1:]:
        if best.is_stopped or deadline.expired:
            break
        deadline.stage = f"objective {len(stages) + 1} of {len(spec.objectives)}"
        result = _solve_later_stage(spec.replace_objective(objective), stages, solve_stage)
        if result is None:
            break
        _logger.debug("%s: %g, %s", objective, result.objective, result.status)
        stages.append((objective, best := result))
    statuses = [result.status for _, result in stages]
    proved_count = [*statuses, "feasible"].index("feasible")
    dual_bound = np.inf if first.bound is None else spec.sign * first.bound
    final = verify_policy(spec, best.policy, best.evaluator, best.context, dual_bound)
    final = replace(final, prices=first.prices)
    if proved_count == len(spec.objectives):
        return final
    text = f"Objectives proved optimal, in order: {proved_count} of {len(spec.objectives)}."
    final.context.add_notes([Note("objective_stages", text)])
    # A bound that the first objective attains would read as a proof for all of them.
    bound = None if final.status == "optimal" else final.bound
    level_count = first.proved_level_count
    if proved_count and isinstance(spec.objective, Welfare):
        level_count = len(first.evaluator.build_welfare_objective(spec.objective).entries)
    final = replace(final, status="feasible", bound=bound, proved_level_count=level_count)
    return replace(final, is_stopped=True) if best.is_stopped else mark_stopped(final, deadline)


def _solve_later_stage(
    spec: Spec, stages: list[_Stage], solve_stage: StageSolver
) -> VerifiedResult | None:
    """Optimize the objective of `spec` under the optima of `stages`. Return None on a failure."""
    previous = stages[-1][1]
    for relaxation in _RELATIVE_RELAXATIONS:
        constrained = _add_floors(spec, stages, relaxation)
        try:
            result = solve_stage(constrained, len(stages))
        except TimeLimit, HeuristicSearchError:
            return None
        except SolverError:
            continue
        if result is None:
            continue
        if result.status == "optimal":
            return result
        incumbent = verify_policy(spec, previous.policy, previous.evaluator, result.context, np.inf)
        better = select_better(spec, incumbent, result) or result
        return replace(better, is_stopped=result.is_stopped)
    return None


def _add_floors(spec: Spec, stages: list[_Stage], relaxation: float) -> Spec:
    """Return `spec` with constraints that keep each objective of `stages` as in the last policy."""
    evaluator = stages[-1][1].evaluator
    for objective, result in stages:
        is_proved = result.status == "optimal"
        floors = list(_create_floors(spec, objective, evaluator, is_proved, relaxation))
        if is_proved and _is_optimal_in_every_draw(spec, floors):
            floors = [ExPostConstraint(floor) for floor in floors]
        spec = spec.requiring({f"{FLOOR_PREFIX}{objective}": floors})
    return spec


def _create_floors(
    spec: Spec, objective: Measure, evaluator: RuleEvaluator, is_proved: bool, relaxation: float
) -> Iterator[Requirement]:
    problem, parts = evaluator.problem, None
    if isinstance(problem, StagedObjectives):
        parts = problem.list_objective_stages(objective)
    for part in parts or ():
        yield _create_bound(part, 1, evaluator, relaxation)
    if not isinstance(objective, Welfare):
        yield _create_bound(objective, spec.sign, evaluator, relaxation)
    elif objective.kind in ("leximin", "nash"):
        welfare = evaluator.build_welfare_objective(objective)
        attained = welfare.entries.constant - relaxation * np.abs(welfare.entries.constant)
        yield WelfareFloor(objective, attained, is_entrywise=spec.randomize or not is_proved)


def _create_bound(
    measure: Measure, sign: int, evaluator: RuleEvaluator, relaxation: float
) -> Requirement:
    expression, _ = evaluator.visit_defined(measure)
    limit = float(expression.value.constant[0] - sign * relaxation * expression.scale[0])
    low, high = (limit, None) if sign > 0 else (None, limit)
    return BoundConstraint(measure, low, high, in_expectation=True)


def _is_optimal_in_every_draw(spec: Spec, floors: list[Requirement]) -> bool:
    """Whether `floors` are linear, and no requirement on the mean forces a suboptimal draw."""
    clauses = (clause for each in spec.require.values() for clause in each.clauses)
    measures = [measure for floor in floors for measure in floor.measures]
    return (
        spec.decision.is_joint_draw
        and spec.randomize
        and all(isinstance(clause, ExPostConstraint) for clause in clauses)
        and all(measure.curvature is Curvature.LINEAR for measure in measures)
        and not any(PERSON in node.axes for each in measures for node in each.iterate_nodes())
    )
