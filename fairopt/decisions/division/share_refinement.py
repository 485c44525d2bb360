"""Solves a spec that requires maximin shares, without proving shares that the optimum exceeds.

Lower bounds on the shares give a relaxation, whose optimum solves the spec if it also meets the
upper bounds. Upper bounds give a restriction, whose solution is the incumbent after a timeout.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace

from fairopt._util.arrays import Floats
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.decisions.division.maximin_shares import ShareBound
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.rules.lottery import Lottery
from fairopt.solvers.program import SolveResult, Status
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.spec import Spec

_logger = logging.getLogger(__name__)

_MIN_CELL_COUNT = 45  # with fewer pairs of agents and items, exact shares are fast
_RESTRICTION_TIME_FRACTION = 1 / 3


def solve_with_share_bounds(
    spec: Spec, division: DivisionProblem, context: SolveContext
) -> SearchResult | None:
    """Return the result for `spec`, or None to compile it with exact shares."""
    instance, backend, deadline = division.instance, context.backend, context.deadline
    if backend.solver or instance.values.size < _MIN_CELL_COUNT or not instance.is_whole.all():
        return None
    if not (fraction := _find_share_fraction(spec)):
        return None
    shares = division.agent_measures.maximin_shares
    lower, upper = shares.estimate_bounds(backend)
    if (lower == upper).all():
        return None

    def solve_at_bound(side: ShareBound) -> SearchResult:
        with shares.substitute_bound(side):
            compiler = Compiler(division, context, spec.require, spec.randomize)
            model = replace(compiler.set_objective(spec.objective, spec.sign), is_final=True)
            return context.family.solve_model(model, context)

    # The relaxation's Nash product may be over more agents, and then is no bound.
    is_nash = isinstance(spec.objective, Welfare) and spec.objective.kind == "nash"
    incumbent, bound = SearchResult(SolveResult(Status.LIMIT_REACHED)), math.inf
    while not deadline.expired:
        if incumbent.policy is None and math.isfinite(deadline.limit):
            with deadline.limit_duration(_RESTRICTION_TIME_FRACTION * deadline.remaining):
                incumbent = solve_at_bound("upper")
        relaxed = solve_at_bound("lower")
        if relaxed.result.status is Status.INFEASIBLE:
            return relaxed
        bound = bound if is_nash else min(bound, relaxed.result.bound)
        if not isinstance(relaxed.policy, Lottery):
            break
        utilities = _compute_min_utilities(division, relaxed.policy)
        lower, upper = shares.estimate_bounds(backend)
        is_below = (lower < upper) & shares.find_agents_below(utilities, fraction, backend)
        _logger.debug("maximin shares: %d agents below their upper bounds", is_below.sum())
        if not shares.refine_bounds(is_below, backend):
            break
        is_below &= shares.find_agents_below(utilities, fraction, backend)
        if not is_below.any():
            is_better = relaxed.result.objective >= incumbent.result.objective
            if relaxed.result.status is Status.OPTIMAL or incumbent.policy is None or is_better:
                return relaxed
            break
    result = SolveResult(
        Status.LIMIT_REACHED, incumbent.result.values, incumbent.result.objective, bound
    )
    return SearchResult(result, incumbent.policy)


def _compute_min_utilities(division: DivisionProblem, lottery: Lottery) -> Floats:
    """Return each agent's minimum utility over the draws of `lottery`."""
    values = division.instance.values
    amounts = division.get_draw_amounts(lottery).toarray().reshape(-1, *values.shape)
    utilities: Floats = (amounts * values).sum(axis=2).min(axis=0)
    return utilities


def _find_share_fraction(spec: Spec) -> float:
    """Return the greatest required fraction of the share, or 0 unless bounds can replace shares."""
    clauses = [clause for each in spec.require.values() for clause in each.clauses]
    in_expectation = [c for c in clauses if spec.randomize and not isinstance(c, ExPostConstraint)]
    if _list_shortfalls([spec.objective, *(m for c in in_expectation for m in c.measures)]):
        return 0.0
    fraction = 0.0
    for clause in (inner for each in clauses for inner in _unwrap_clause(each)):
        if not (shortfalls := _list_shortfalls(clause.measures)):
            continue
        if not (
            isinstance(clause, BoundConstraint)
            and clause.bounded_measure is shortfalls[0]
            and (clause.low, clause.high) == (None, 0)
        ):
            return 0.0
        fraction = max(fraction, shortfalls[0].fraction)
    return fraction


def _unwrap_clause(clause: Requirement) -> tuple[Requirement, ...]:
    return clause.inner.clauses if isinstance(clause, ExPostConstraint) else (clause,)


def _list_shortfalls(measures: Iterable[Measure]) -> list[PerEntityMeasure]:
    return [
        node
        for measure in measures
        for node in measure.iterate_nodes()
        if isinstance(node, PerEntityMeasure) and node.name == "maximin shortfall"
    ]
