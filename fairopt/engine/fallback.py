"""The incumbent of last resort, for a search over rules that timed out without one."""

from contextlib import suppress
from dataclasses import replace

from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.engine.fixed_mixtures import FixedMixtureFamily
from fairopt.engine.infeasibility import solve_or_explain
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import FairoptError, TimeLimit
from fairopt.rules.mixture import ConstantRule
from fairopt.solvers.backend import Backend
from fairopt.spec.spec import Spec


def solve_or_fall_back(spec: Spec, problem: Problem, context: SolveContext) -> VerifiedResult:
    """Return the result of `solve_or_explain` or, if that times out, the best constant rule."""
    try:
        return solve_or_explain(spec, problem, context)
    except TimeLimit:
        if (verified := _solve_constant_rules(spec, problem, context)) is None:
            raise
        return verified


def _solve_constant_rules(
    spec: Spec, problem: Problem, context: SolveContext
) -> VerifiedResult | None:
    """Return the best mixture of constant rules, or None if none satisfies the requirements."""
    if spec.decision.is_joint_draw or spec.decision.ranks_lists:
        return None
    space = problem.action_space
    rules = [ConstantRule(space.actions, action) for action in space.list_unrestricted_actions()]
    backend = Backend(context.deadline.create_grace_period())
    restricted = SolveContext(FixedMixtureFamily(problem, rules), backend, list(context.notes))
    # The caller reports the timeout, which is the cause of any failure here.
    with suppress(FairoptError):
        if verified := solve_and_verify(spec, problem, restricted):
            stopped_context = replace(restricted, backend=context.backend)
            return replace(verified, context=stopped_context, is_stopped=True)
    return None
