"""Improves the incumbent of a search that a timeout or an interrupt stopped."""

import logging
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import SearchResult
from fairopt.compiler.family import (
    ApproximateSolving,
    DirectSolving,
    DrawAmounts,
    RequirementRestriction,
    SolveContext,
)
from fairopt.compiler.problem import ParetoEfficiency, Problem
from fairopt.engine.verification import (
    VerifiedResult,
    create_evaluator,
    mark_unproved,
    verify_policy,
)
from fairopt.errors import DataError, SolverError, SpecError, TimeLimit
from fairopt.rules.lottery import Lottery
from fairopt.rules.rule import Rule
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Status
from fairopt.solvers.welfare.leximin import is_leximin_worse
from fairopt.solvers.welfare.nash import POSITIVITY_TOLERANCE
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.spec import Spec

_logger = logging.getLogger(__name__)

_RESERVED_FRACTION = 0.25
_MIN_TOTAL_SECONDS = 2.0  # reserved for the greatest total, up to half of the remaining time
_TIMEOUT_FRACTION = 0.02  # a solver may return this fraction of the limit before its deadline
_RELATIVE_TOLERANCE = 1e-9


def solve_with_fallback(
    spec: Spec,
    problem: Problem,
    context: SolveContext,
    search: Callable[[], VerifiedResult | None],
) -> VerifiedResult | None:
    """Run `search`, and after a timeout return the best incumbent that is quick to find."""
    deadline = context.deadline
    try:
        with deadline.reserve_time(_compute_reserved_seconds(spec, problem, deadline.remaining)):
            incumbent = mark_stopped(search(), deadline)
    except TimeLimit:
        if (fallback := _improve_incumbent(spec, problem, context, None)) is None:
            raise
        return fallback
    if incumbent is None or not incumbent.is_stopped:
        return incumbent
    return _improve_incumbent(spec, problem, context, incumbent)


def _compute_reserved_seconds(spec: Spec, problem: Problem, remaining: float) -> float:
    """Return the time for the greatest total and the Pareto improvement."""
    if not isinstance(problem, ParetoEfficiency) or math.isinf(remaining):
        return 0.0
    if spec.objective is problem.total_measure:  # the fallback would only repeat the search
        return 0.0
    return max(_RESERVED_FRACTION * remaining, min(_MIN_TOTAL_SECONDS, remaining / 2))


def mark_stopped(verified: VerifiedResult | None, deadline: Deadline) -> VerifiedResult | None:
    if verified is None or verified.status == "optimal":
        return verified
    tolerance = _TIMEOUT_FRACTION * deadline.limit if math.isfinite(deadline.limit) else 0.0
    return replace(verified, is_stopped=deadline.remaining <= tolerance)


def _improve_incumbent(
    spec: Spec, problem: Problem, context: SolveContext, incumbent: VerifiedResult | None
) -> VerifiedResult | None:
    """Return the best of `incumbent` and the fallbacks that the problem and family support."""
    best, dual_bound = incumbent, _get_dual_bound(spec, incumbent)
    if isinstance(family := context.family, ApproximateSolving):
        search = family.approximate_last_model(context.deadline.create_grace_period())
        if search is not None and search.policy is not None:
            dual_bound = min(dual_bound, search.result.bound)
            best = select_better(
                spec, best, _verify_candidate(spec, problem, context, search.policy)
            )
    if isinstance(problem, ParetoEfficiency):
        best = _find_pareto_improvement(spec, problem, context, best)
    if best is None or best is incumbent:
        return best
    best = verify_policy(spec, best.policy, best.evaluator, context, dual_bound)
    if isinstance(spec.objective, Welfare):
        best = mark_unproved(best, incumbent.proved_level_count if incumbent else 0)
    return replace(best, is_stopped=best.status != "optimal")


def _get_dual_bound(spec: Spec, verified: VerifiedResult | None) -> float:
    return np.inf if verified is None or verified.bound is None else spec.sign * verified.bound


def _find_pareto_improvement(
    spec: Spec, problem: Problem, context: SolveContext, incumbent: VerifiedResult | None
) -> VerifiedResult | None:
    """Return a Pareto improvement on the better of `incumbent` and the greatest total."""
    deadline = context.deadline
    deadline.stage = "maximizing the total"
    with deadline.reserve_time(max(deadline.remaining - _MIN_TOTAL_SECONDS, 0) / 2):
        total, status = _maximize_total(spec, problem, context, None)
    best = select_better(spec, incumbent, total)
    if best is None:
        return None
    if best is not total or status is not Status.OPTIMAL:
        deadline.stage = "searching for a Pareto improvement"
        improved, status = _maximize_total(spec, problem, context, best)
        best = select_better(spec, best, improved) or best
    return best if status is Status.OPTIMAL else complete_incumbent(spec, problem, context, best)


def complete_incumbent(
    spec: Spec, problem: Problem, context: SolveContext, incumbent: VerifiedResult
) -> VerifiedResult:
    """Return a Pareto improvement that needs no solver and is no worse, or else `incumbent`."""
    policy = incumbent.policy
    if (
        spec.randomize
        or not isinstance(problem, ParetoEfficiency)
        or not isinstance(policy, Lottery)
    ):
        return incumbent
    completed = _verify_candidate(spec, problem, context, problem.complete_outcome(policy))
    if completed is None or _is_worse(spec, completed, incumbent):
        return incumbent
    dual_bound = _get_dual_bound(spec, incumbent)
    return verify_policy(spec, completed.policy, completed.evaluator, context, dual_bound)


def _maximize_total(
    spec: Spec, problem: Problem, context: SolveContext, baseline: VerifiedResult | None
) -> tuple[VerifiedResult | None, Status]:
    """Maximize the total, keeping each utility and the objective at least as in `baseline`."""
    if context.deadline.expired:
        return None, Status.LIMIT_REACHED
    # A failure of this optional solve must not discard the incumbent.
    with suppress(TimeLimit, SolverError, DataError, SpecError):
        family = context.family
        with (
            family.restrict_requirements()
            if isinstance(family, RequirementRestriction)
            else nullcontext()
        ):
            search = _search_total(spec, problem, context, baseline)
        _logger.debug("total: %g, %s", search.result.objective, search.result.status.name)
        if search.policy is not None:
            return _verify_candidate(spec, problem, context, search.policy), search.result.status
    return None, Status.LIMIT_REACHED


def _search_total(
    spec: Spec, problem: Problem, context: SolveContext, baseline: VerifiedResult | None
) -> SearchResult:
    assert isinstance(problem, ParetoEfficiency)
    if isinstance(family := context.family, DirectSolving) and (
        search := family.maximize_total(spec, context, baseline.policy if baseline else None)
    ):
        return search
    compiler = Compiler(problem, context, spec.require, spec.randomize)
    if baseline is not None:
        _add_lower_bounds(compiler, problem.utility_measure, 1, baseline)
        objective = spec.objective
        entries = objective.inner if isinstance(objective, Welfare) else objective
        if entries is not problem.utility_measure:
            _add_lower_bounds(compiler, entries, spec.sign, baseline)
        if not spec.randomize:
            _set_initial_values(compiler, baseline.policy)
    model = replace(compiler.set_objective(problem.total_measure, 1), is_final=True)
    return context.family.solve_model(model, context)


def _set_initial_values(compiler: Compiler, policy: Rule | Lottery) -> None:
    """Make the one outcome of `policy` the MIP start, if all of its amounts are integers."""
    family, program = compiler.context.family, compiler.program
    if isinstance(family, DrawAmounts) and isinstance(policy, Lottery):
        amounts = family.get_draw_amounts(policy).toarray()[0]
        if program.is_integer(slice(len(amounts))).all():
            program.initial_values = amounts


def _verify_candidate(
    spec: Spec, problem: Problem, context: SolveContext, policy: Rule | Lottery
) -> VerifiedResult | None:
    """Return the evaluation of `policy`, or None unless it provably meets every requirement."""
    evaluator = create_evaluator(problem, context, policy)
    try:
        verified = verify_policy(spec, policy, evaluator, context, np.inf)
    except TimeLimit:  # an evaluation can need an exact maximin share
        return None
    return verified if all(each.holds for each in verified.evaluations.values()) else None


def _add_lower_bounds(
    compiler: Compiler, measure: Measure, sign: int, baseline: VerifiedResult
) -> None:
    expression, members = compiler.visit_defined(measure)
    attained = baseline.evaluator.visit_defined(measure)[0].value.constant
    gains = (expression.value - attained)[members] * sign
    compiler.program.add_rows("Pareto improvement", gains, lower=0)


def select_better(
    spec: Spec, incumbent: VerifiedResult | None, candidate: VerifiedResult | None
) -> VerifiedResult | None:
    """Return `candidate` unless its objective is worse than that of `incumbent`."""
    if incumbent is None or candidate is None:
        return incumbent or candidate
    return incumbent if _is_worse(spec, candidate, incumbent) else candidate


def _is_worse(spec: Spec, candidate: VerifiedResult, incumbent: VerifiedResult) -> bool:
    if isinstance(objective := spec.objective, Welfare):
        new, old = (
            each.evaluator.build_welfare_objective(objective) for each in (candidate, incumbent)
        )
        if objective.kind == "leximin":
            return is_leximin_worse(new.entries.constant, old.entries.constant, old.scale.max())
        # In Nash welfare, the number of positive entries takes precedence over their product.
        new_count, old_count = (
            np.count_nonzero(each.entries.constant > POSITIVITY_TOLERANCE * each.scale)
            for each in (new, old)
        )
        if new_count != old_count:
            return bool(new_count < old_count)
    gain = spec.sign * (candidate.objective - incumbent.objective)
    return gain < -_RELATIVE_TOLERANCE * abs(incumbent.objective)
