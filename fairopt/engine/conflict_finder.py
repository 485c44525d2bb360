"""Finds an irreducible infeasible subset of requirements, and their minimal relaxations."""

import logging
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import SearchResult
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.engine.optimization import require_policy, solve_with_lazy_constraints
from fairopt.engine.verification import create_evaluator
from fairopt.errors import (
    SolverError,
)
from fairopt.solvers.program import Status
from fairopt.spec import standard_measures
from fairopt.spec.atoms import Divergence
from fairopt.spec.constraints import (
    AllOf,
    BoundConstraint,
    ExPostConstraint,
    LimitConstraint,
    Requirement,
)
from fairopt.spec.curvature import Curvature
from fairopt.spec.draw_scope import relax_default_scope
from fairopt.spec.measures import Welfare
from fairopt.spec.proxy_groups import find_proxy_axis
from fairopt.spec.requirements import Parity, Quota
from fairopt.spec.spec import Spec, normalize_requirements

_logger = logging.getLogger(__name__)

type NamedRequirements = Mapping[str, Requirement]

_MAX_SINGLE_REPAIRS = 10
_MAX_GROUPS_CHECKED = 200
_BISECTION_STEPS = 26
_DISCRETE_GAP = 1e-4
_MAX_RELAXATION = 2.0**20


@dataclass(frozen=True)
class FeasibilityRelaxation:
    """The `amount` by which a requirement is relaxed, and the bounds that were `violated`."""

    amount: float
    violated: list[ConstraintEvaluation]

    @property
    def limit(self) -> float:
        """The new limit: the value at the most violated bound."""
        return max(
            self.violated, key=lambda evaluation: abs(evaluation.value - evaluation.limit)
        ).value

    @property
    def group_limits(self) -> dict[Hashable, float]:
        """With a limit per group, the new limit of each group that needs one."""
        return {v.key: v.value for each in self.violated for v in each.group_violations}

    def apply_to(self, requirement: Requirement) -> Requirement:
        """Return `requirement` with the new limits."""
        if not self.group_limits or len(requirement.clauses) > 1:
            return requirement.relax_by(self.amount)
        return requirement.map_clauses(self._replace_group_limits)

    def _replace_group_limits(self, clause: Requirement) -> Requirement:
        if isinstance(clause, ExPostConstraint):
            return replace(clause, inner=self._replace_group_limits(clause.inner))
        assert isinstance(clause, LimitConstraint)
        limits = {">=": clause.low, "<=": clause.high}
        for each in self.violated:
            limit = limits[each.sense]
            if isinstance(limit, Mapping):
                limits[each.sense] = {**limit, **{v.key: v.value for v in each.group_violations}}
            elif limit is not None:
                limits[each.sense] = (min if each.sense == ">=" else max)(limit, each.value)
        return clause.replace_fields(low=limits[">="], high=limits["<="])


type Repair = dict[str, FeasibilityRelaxation | None]
"""The relaxation of each requirement that must change. None means that it is removed."""


def compute_minimal_relaxation(
    spec: Spec, problem: Problem, context: SolveContext, name: str
) -> float | None:
    """Return the least relaxation of `name` that makes `spec` feasible, or None if none does."""
    finder = ConflictFinder(spec, problem, context)
    if finder.is_feasible(spec.require):
        return 0.0
    relaxation = finder.relax_requirement(spec.require, name)
    return None if relaxation is None else relaxation.amount


class ConflictFinder:
    """Solves feasibility problems for subsets and relaxations of the requirements of `spec`."""

    def __init__(self, spec: Spec, problem: Problem, context: SolveContext) -> None:
        self.spec, self.problem, self.context = spec, problem, context
        self.has_divergence = any(
            isinstance(part, Divergence) for part in spec.objective.iterate_nodes()
        )
        self.is_randomizable = spec.decision.is_joint_draw or not any(
            map(_get_ex_post_clauses, spec.require.values())
        )
        self.are_repair_bounds_infeasible = False

    def _solve_requirements(
        self,
        requirements: NamedRequirements,
        elastic: str | None = None,
        randomize: bool | None = None,
    ) -> SearchResult:
        randomize = self.spec.randomize if randomize is None else randomize
        return solve_with_lazy_constraints(
            requirements, partial(self._solve_once, elastic, randomize)
        )[1]

    def _solve_once(
        self, elastic: str | None, randomize: bool, requirements: NamedRequirements
    ) -> tuple[Compiler, SearchResult]:
        compiler = Compiler(self.problem, self.context, requirements, randomize, elastic)
        objective = self.spec.objective
        if isinstance(objective, Welfare):
            inner = objective.inner
            objective = inner.min() if find_proxy_axis(inner.axes) else inner.sum()
        if self.has_divergence:
            # Feasibility does not depend on the objective, so use a linear one.
            objective = standard_measures.count(self.problem.action_space.actions[:1])
        is_convex = not compiler.build_model().ratios
        # An objective makes a row-wise LP much less degenerate, but only slows an allocation MIP.
        uses_objective = not self.spec.decision.is_joint_draw
        if uses_objective and randomize and elastic is None and is_convex:
            compiler.set_objective(objective, self.spec.sign)
        elif uses_objective:
            compiler.visit_measure(objective)  # register its forms, so all solves share one sort
        return compiler, self.context.family.solve_model(compiler.build_model(), self.context)

    def is_feasible(self, requirements: NamedRequirements, randomize: bool | None = None) -> bool:
        return (
            require_policy(
                self._solve_requirements(requirements, randomize=randomize), self.context
            )
            is not None
        )

    def is_feasible_in_expectation(self) -> bool:
        """Return whether relaxing the default ex-post constraints to expectations suffices."""
        require = self.spec.require
        clauses = (clause for each in require.values() for clause in _get_ex_post_clauses(each))
        return any(
            isinstance(c, ExPostConstraint) and c.is_default for c in clauses
        ) and self.is_feasible(
            {name: each.map_clauses(relax_default_scope) for name, each in require.items()}
        )

    def run_deletion_filter(self) -> list[str]:
        """Return the names of an irreducible infeasible subset of the requirements."""
        kept = dict(self.spec.require)
        for name in reversed(list(kept)):
            remaining = _omit_requirement(kept, name)
            is_feasible = self.is_feasible(remaining)
            _logger.debug("deletion filter: feasible without %r: %s", name, is_feasible)
            if not is_feasible:
                kept = remaining
        return list(kept)

    def find_repairs(self, conflict: list[str]) -> list[Repair]:
        """Return alternative minimal relaxations that make the spec feasible."""
        parts = {name: _split_requirement(name, r) for name, r in self.spec.require.items()}
        all_parts = {name: part for members in parts.values() for name, part in members.items()}
        conflict = [part for name in conflict for part in parts[name]]
        # The bounds are hard constraints of every solve below, so no repair can pass them.
        bounds = _collect_repair_bounds(all_parts)
        if bounds and not self.is_feasible(bounds):
            self.are_repair_bounds_infeasible = True
            return []
        single_repairs: list[Repair] = [
            {name: self.relax_requirement(bounds | all_parts, name)}
            for name in conflict[:_MAX_SINGLE_REPAIRS]
            if self.is_feasible(bounds | _omit_requirement(all_parts, name))
        ]
        if single_repairs:
            return single_repairs
        # There are several conflicts. Add the requirements in order, and relax each one that is
        # infeasible together with its predecessors.
        kept = dict(bounds)
        repair: Repair = {}
        for name, requirement in all_parts.items():
            kept[name] = requirement
            if not self.is_feasible(kept):
                relaxation = repair[name] = self.relax_requirement(kept, name)
                if relaxation is None:
                    del kept[name]
                else:
                    kept[name] = relaxation.apply_to(requirement)
        return [repair]

    def find_unreachable_groups(self, requirement: Requirement) -> dict[str, float]:
        """Return the best value of each group that violates a bound even if optimized alone."""
        best_values: dict[str, float] = {}
        for clause in requirement.clauses:
            if (
                not isinstance(clause, BoundConstraint)
                or clause.is_ratio
                or not clause.bounded_measure.axes
                or find_proxy_axis(clause.bounded_measure.axes)
            ):
                continue
            groups = self.problem.dataset.get_grouping(clause.bounded_measure.axes)
            for group, key in enumerate(groups.keys[:_MAX_GROUPS_CHECKED]):
                group_measure = clause.bounded_measure.where(
                    dict(zip(groups.columns, ([v] for v in key), strict=True))
                )
                alone = {"alone": BoundConstraint(group_measure, clause.low, clause.high)}
                with suppress(UndefinedMeasureError):
                    relaxation = self.relax_requirement(alone, "alone")
                    if relaxation and not all(
                        evaluation.holds for evaluation in relaxation.violated
                    ):
                        best_values[groups.describe_group(group)] = relaxation.limit
        return best_values

    def relax_requirement(
        self, requirements: NamedRequirements, name: str
    ) -> FeasibilityRelaxation | None:
        """Return the least relaxation of `name` that gives feasibility, or None if none does."""
        if (
            self.spec.randomize
            and _get_ex_post_clauses(requirements[name])
            and not requirements[name].is_ratio
        ):
            # The relaxation for one draw is a lower bound, which suffices if it is feasible.
            draws = {
                n: AllOf(n, _get_ex_post_clauses(r))
                for n, r in requirements.items()
                if _get_ex_post_clauses(r)
            }
            relaxation = self._measure_relaxation(
                self._solve_requirements(draws, name, randomize=False), draws[name]
            )
            if relaxation is None or self.is_feasible(
                {**requirements, name: relaxation.apply_to(requirements[name])}
            ):
                return relaxation
            return self._measure_relaxation(
                self._bisect_relaxation(requirements, name), requirements[name]
            )
        search = (
            self._bisect_relaxation(requirements, name)
            if requirements[name].is_ratio
            else self._solve_requirements(requirements, name)
        )
        return self._measure_relaxation(search, requirements[name])

    def _measure_relaxation(
        self, search: SearchResult, requirement: Requirement
    ) -> FeasibilityRelaxation | None:
        policy = require_policy(search, self.context)
        if policy is None:
            return None
        if search.result.status is Status.LIMIT_REACHED:
            raise self.context.deadline.create_limit_error()
        evaluations = create_evaluator(self.problem, self.context, policy).evaluate_clauses(
            requirement
        )
        violated = [r for r in evaluations if r.excess > 0] or [
            max(evaluations, key=lambda r: r.excess)
        ]
        return FeasibilityRelaxation(
            max(abs(evaluation.value - evaluation.limit) for evaluation in violated), violated
        )

    def _bisect_relaxation(self, requirements: NamedRequirements, name: str) -> SearchResult:
        def solve_relaxed(amount: float) -> SearchResult:
            search = self._solve_requirements(
                {**requirements, name: requirements[name].relax_by(amount)}
            )
            require_policy(search, self.context)
            return search

        low, high = 0.0, 1.0
        while (best := solve_relaxed(high)).policy is None:
            if high >= _MAX_RELAXATION:
                return best
            low, high = high, 32 * high
        # With a parity of ratios, each step is a branch-and-bound search, so take fewer steps.
        for step in range(
            _BISECTION_STEPS // 2 if has_parity_of_ratios(requirements) else _BISECTION_STEPS
        ):
            middle = (low + high) / 2
            if not requirements[name].is_ratio:
                # A limit on draws has few attainable values, so also test just below the best.
                attained = self._measure_relaxation(best, requirements[name])
                high = min(high, attained.amount) if attained else high
                if low >= (1 - _DISCRETE_GAP) * high:
                    break
                middle = (low + high) / 2 if step % 2 else (1 - _DISCRETE_GAP) * high
            search = None
            with suppress(SolverError):  # numerical failure at the feasibility boundary
                search = solve_relaxed(middle)
            if search is None or search.policy is None:
                low = middle
            else:
                best, high = search, middle
            _logger.debug("relaxation of %r is in [%g, %g]", name, low, high)
        return best


def has_parity_of_ratios(requirements: NamedRequirements) -> bool:
    return any(
        isinstance(clause, Parity) and clause.measure.curvature is Curvature.RATIO
        for requirement in requirements.values()
        for clause in requirement.clauses
    )


def _split_requirement(name: str, requirement: Requirement) -> dict[str, Requirement]:
    """Return the members of an `AllOf` separately, unless they share a unit."""
    if not isinstance(requirement, AllOf) or requirement.is_uniform:
        return {name: requirement}
    members = requirement.members
    if len(members) == 1:
        return _split_requirement(name, members[0])
    return {f"{name}: {part}": member for part, member in normalize_requirements(members).items()}


def _collect_repair_bounds(requirements: NamedRequirements) -> dict[str, Requirement]:
    """Return each quota that has `repair_bounds` as a requirement at those bounds."""
    bounds: dict[str, Requirement] = {}
    for name, requirement in requirements.items():
        for index, clause in enumerate(requirement.clauses):
            inner = clause.inner if isinstance(clause, ExPostConstraint) else clause
            if isinstance(inner, Quota) and inner.repair_bounds != (None, None):
                widest = BoundConstraint(inner.measure, *inner.repair_bounds)
                key = f"repair bounds {index} of {name}"
                bounds[key] = (
                    ExPostConstraint(widest) if isinstance(clause, ExPostConstraint) else widest
                )
    return bounds


def _get_ex_post_clauses(requirement: Requirement) -> tuple[Requirement, ...]:
    return tuple(clause for clause in requirement.clauses if isinstance(clause, ExPostConstraint))


def _omit_requirement(requirements: NamedRequirements, name: str) -> dict[str, Requirement]:
    return {other: requirement for other, requirement in requirements.items() if other != name}
