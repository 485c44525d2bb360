"""Compiles a spec, searches its rule family, and verifies the result."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fairopt._util.formatting import format_number
from fairopt._util.messages import Parameter
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import SearchResult
from fairopt.compiler.family import DirectSolving, Presolving, SolveContext
from fairopt.compiler.lazy_constraints import add_violated_constraints
from fairopt.compiler.problem import EfficiencyObjective, Problem
from fairopt.compiler.welfare_floor import WelfareFloor
from fairopt.engine.anytime import complete_incumbent, solve_with_fallback
from fairopt.engine.binding import validate_spec
from fairopt.engine.lexicographic import solve_lexicographically
from fairopt.engine.verification import (
    VerifiedResult,
    create_evaluator,
    mark_unproved,
    raise_if_violated,
    verify_policy,
)
from fairopt.errors import SolverError, TimeLimit
from fairopt.rules.lottery import Lottery
from fairopt.rules.rule import Rule
from fairopt.solvers.program import SolveResult, Status
from fairopt.spec.constraints import Requirement
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import Aggregation
from fairopt.spec.proxy_groups import find_proxy_axis
from fairopt.spec.spec import Spec
from fairopt.spec.subgroup_fairness import SubgroupParity
from fairopt.spec.welfare import relax_to_expectation

_logger = logging.getLogger(__name__)

_MAX_RESCALINGS = 2
_RESCALING_THRESHOLD = 4  # the ratio of a form's unit to the scale that the policy attains
_PERTURBATION = 1e-6
_TIE_BREAK_WORK = 2.0

type _Requirements = Mapping[str, Requirement]


def solve_and_verify(spec: Spec, problem: Problem, context: SolveContext) -> VerifiedResult | None:
    """Return the best policy for `spec`, or None if it is infeasible."""
    for objective in spec.objectives:
        validate_spec(spec.replace_objective(objective), problem, context)
    if isinstance(problem, EfficiencyObjective) and context.returns_policy:
        efficiency = problem.get_efficiency_objective(spec)
        spec = spec if efficiency is None else spec.append_objective(efficiency)

    def solve_stage(stage: Spec, index: int) -> VerifiedResult | None:
        with_prices = context.returns_policy and index == 0
        search = partial(_solve_with_rescaling, stage, problem, context, with_prices)
        verified = solve_with_fallback(stage, problem, context, search)
        is_last = index == len(spec.objectives) - 1
        return _break_extremum_ties(stage, problem, context, verified) if is_last else verified

    if len(spec.objectives) > 1:
        return solve_lexicographically(spec, solve_stage)
    return solve_stage(spec, 0)


def _break_extremum_ties(
    spec: Spec, problem: Problem, context: SolveContext, verified: VerifiedResult | None
) -> VerifiedResult | None:
    objective = spec.objective.hoist_aggregation()
    is_extremum = isinstance(objective, Aggregation) and objective.operation in ("min", "max")
    if verified is None or verified.is_stopped or not is_extremum:
        return verified
    # A worst-group objective ignores the other groups, so optimize their sum on the optimal face.
    assert isinstance(objective, Aggregation)
    if find_proxy_axis(objective.inner.axes):  # each estimator has its own sum
        return verified
    optimum = verified.objective
    face = spec.objective >= optimum if spec.sign > 0 else spec.objective <= optimum
    secondary = spec.requiring(relax_to_expectation(face)).replace_objective(objective.inner.sum())
    # In a division, this MIP can be far harder to prove than the optimum itself.
    is_limited = isinstance(context.family, DirectSolving) and not spec.randomize
    max_work = _TIE_BREAK_WORK if is_limited else np.inf
    with suppress(SolverError, TimeLimit), context.deadline.limit_work(max_work):
        if result := _solve_with_rescaling(secondary, problem, context, with_prices=False):
            dual_bound = np.inf if verified.bound is None else spec.sign * verified.bound
            improved = verify_policy(spec, result.policy, result.evaluator, context, dual_bound)
            # At a limit, the second search can return a lower sum than the first.
            initial = (
                verify_policy(secondary, verified.policy, verified.evaluator, context, np.inf)
                if result.status != "optimal"
                else result
            )
            is_worse = spec.sign * (result.objective - initial.objective) < 0
            if improved.status == verified.status and not is_worse:
                verified = replace(improved, prices=verified.prices)
                if result.status == "optimal":
                    return verified
    return complete_incumbent(spec, problem, context, verified)


def require_policy(search: SearchResult, context: SolveContext) -> Rule | Lottery | None:
    """Return the policy, or None if infeasibility is proved. Raise an error in any other case."""
    if search.policy is None and search.result.status is not Status.INFEASIBLE:
        raise context.deadline.create_limit_error(
            t"no rule that meets the requirements was found in "
            t"{format_number(context.deadline.limit)} s, though one may exist. Raise "
            t"{Parameter('time_limit')}, or loosen a requirement."
        )
    return search.policy


def solve_with_lazy_constraints(
    requirements: _Requirements,
    solve_relaxation: Callable[[_Requirements], tuple[Compiler, SearchResult]],
) -> tuple[Compiler, SearchResult]:
    """Generate constraints until the policy violates none of a lazy requirement's."""
    lazy_clauses = [
        clause
        for requirement in requirements.values()
        for clause in requirement.clauses
        if isinstance(clause, SubgroupParity | LipschitzConstraint | WelfareFloor)
    ]
    while True:
        compiler, search = solve_relaxation(requirements)
        if not lazy_clauses or search.policy is None:
            return compiler, search
        context = compiler.context
        evaluator = create_evaluator(compiler.problem, context, search.policy)
        added = [
            clause.add_violated_tangents(evaluator)
            if isinstance(clause, WelfareFloor)
            else add_violated_constraints(clause, evaluator, evaluator.probabilities, context)
            for clause in lazy_clauses
        ]
        if not any(added):
            return compiler, search
        count = sum(map(len, context.lazy_constraints.values()))
        _logger.debug("lazy constraints: %d generated, bound %g", count, search.result.bound)
        context.deadline.stage = f"adding violated constraints, {count:,} so far"
        if context.deadline.expired:
            return compiler, SearchResult(SolveResult(Status.LIMIT_REACHED))


def _compile_and_solve(
    spec: Spec, problem: Problem, context: SolveContext, is_final: bool, requirements: _Requirements
) -> tuple[Compiler, SearchResult]:
    program, family = None, context.family
    if (
        requirements is spec.require
        and isinstance(family, DirectSolving)
        and (search := family.solve_spec(spec, context)) is not None
    ):
        # Only a lottery has shadow prices, for which the compiler needs the requirements' rows.
        compiler = Compiler(
            problem, context, requirements if spec.randomize else {}, spec.randomize
        )
        compiler.set_objective(spec.objective, spec.sign)
        return compiler, search
    if isinstance(family, Presolving) and (
        presolved := family.presolve_requirements(spec.objective, requirements, context.backend)
    ):
        program, requirements = presolved
    compiler = Compiler(problem, context, requirements, spec.randomize, program=program)
    model = replace(compiler.set_objective(spec.objective, spec.sign), is_final=is_final)
    return compiler, context.family.solve_model(model, context)


def _solve_with_rescaling(
    spec: Spec, problem: Problem, context: SolveContext, with_prices: bool
) -> VerifiedResult | None:
    solve_relaxation = partial(_compile_and_solve, spec, problem, context, True)
    for remaining_retries in reversed(range(_MAX_RESCALINGS + 1)):
        compiler, search = solve_with_lazy_constraints(spec.require, solve_relaxation)
        policy, result = require_policy(search, context), search.result
        if policy is None:
            return None
        evaluator = create_evaluator(problem, context, policy)
        verified = verify_policy(spec, policy, evaluator, context, result.bound)
        _logger.debug(
            "verified: objective %g, bound %s, %s",
            verified.objective,
            verified.bound,
            verified.status,
        )
        if not (
            remaining_retries and result.status is Status.OPTIMAL and _update_scaling(verified)
        ):
            break
    raise_if_violated(verified, context.backend)
    if compiler.build_model().welfare is not None and result.status is not Status.OPTIMAL:
        return mark_unproved(verified, result.proved_level_count)
    if verified.status != "optimal" or not with_prices:
        return verified
    prices = compiler.compute_shadow_prices(result) if spec.randomize else {}
    if result.is_degenerate:
        for name in [name for name, price in prices.items() if price > 0]:
            with suppress(TimeLimit):
                prices[name] = _compute_one_sided_price(spec, verified, name, prices[name])
    return replace(verified, prices=prices)


def _update_scaling(verified: VerifiedResult) -> bool:
    """Adopt the scales that the policy attains as units, where the old ones were too coarse."""
    if verified.status == "optimal" and all(each.holds for each in verified.evaluations.values()):
        return False
    scaling = verified.context.scaling
    updates = {
        form: scale
        for form, scale in verified.evaluator.scales.items()
        if (scaling.get(form, form.scale) > _RESCALING_THRESHOLD * scale).any()
    }
    scaling.update(updates)
    return bool(updates)


def _compute_one_sided_price(
    spec: Spec, verified: VerifiedResult, name: str, price: float
) -> float:
    """Return the shadow price just beyond the limit, since a degenerate LP's is not unique."""
    relaxed = spec.require[name].relax_by(_PERTURBATION * verified.evaluations[name].scale)
    compiler, search = _compile_and_solve(
        spec, verified.evaluator.problem, verified.context, False, {**spec.require, name: relaxed}
    )
    if search.result.status is not Status.OPTIMAL:
        return price
    return compiler.compute_shadow_prices(search.result).get(name, price)
