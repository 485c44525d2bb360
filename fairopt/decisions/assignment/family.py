"""Lotteries over assignments. The amounts are those of `AssignmentInstance`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt._util.messages import Message, Note, Parameter
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.decisions.assignment.deferred_acceptance import find_stable_matching
from fairopt.decisions.assignment.flow_solver import relax_min_sizes, solve_with_flows
from fairopt.decisions.assignment.infeasibility import explain_hall_violation, explain_min_sizes
from fairopt.decisions.assignment.interchangeability import AgentClasses
from fairopt.decisions.assignment.open_items import OpenItemPricingProblem
from fairopt.decisions.assignment.problem import AssignmentProblem, pair_count
from fairopt.decisions.assignment.serial_shares import compute_serial_shares
from fairopt.errors import Infeasible, SpecError
from fairopt.families.allocations.convex_decomposition import (
    ConvexCombination,
    RoundingPolytope,
    decompose_point,
)
from fairopt.families.allocations.family import AllocationFamily
from fairopt.families.allocations.pricing import AllocationPricingProblem
from fairopt.families.allocations.subsets import express_in_pattern_counts
from fairopt.rules.lottery import SELECTION, Lottery
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import build_laminar_network
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.spec.constraints import ExPostConstraint
from fairopt.spec.measures import Measure
from fairopt.spec.spec import Spec
from fairopt.spec.stable_matching import StableMatching

_COUNT_TOLERANCE = 1e-9


class AssignmentFamily(AllocationFamily):
    """`measures` are all that can tell two agents apart, besides the decision's parameters."""

    def __init__(self, measures: Sequence[Measure], problem: AssignmentProblem, spec: Spec) -> None:
        self._assignment, self._instance, self._measures = problem, problem.instance, measures
        self._spec, instance = spec, problem.instance
        super().__init__(problem, instance.amount_count, instance.structural_constraints)

    def create_program(self) -> Program:
        return self._instance.create_program()

    def express_linear_form(self, form: GroupedLinearForm) -> Affine:
        return express_in_pattern_counts(form)

    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        return self._instance.append_item_indicators(self._assignment.get_draw_amounts(lottery))

    def find_structural_infeasibility(self, backend: Backend) -> Infeasible | None:
        if error := explain_hall_violation(self._assignment, self._spec.require):
            return error
        instance = self._instance
        if instance.clashes:  # without them, Hall's condition suffices for the capacities
            error = super().find_structural_infeasibility(backend)
        return explain_min_sizes(instance, backend, not self._spec.require) or error

    def get_infeasibility_hint(self) -> str:
        return Message(t"Lower that, add pairs, or remove some {Parameter('clashes')}.")

    @property
    def is_integral_polytope(self) -> bool:
        clashes = self._instance.clashes
        is_disjoint = sum(map(len, clashes)) == len({item for clash in clashes for item in clash})
        return is_disjoint and not len(self._instance.optional_items)

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        if self._assignment.rewards_unassigned_agents(model.objective):
            raise SpecError(
                t"this spec takes two programs: the first maximizes the number of pairs. To export "
                t"one, give an exact {Parameter('capacity')} or maximize fo.total_value."
            )
        program = super().build_compact_formulation(model)
        for each in model.lazy_rows:
            each.add_all_rows(program)
        return program

    def approximate_last_model(self, deadline: Deadline) -> SearchResult | None:
        """Return the result of deferred acceptance or probabilistic serial, if one is feasible."""
        problem, instance = self._assignment, self._instance
        clauses = (clause for each in self._spec.require.values() for clause in each.clauses)
        inner = (clause.inner for clause in clauses if isinstance(clause, ExPostConstraint))
        nodes = (node for measure in self._spec.measures for node in measure.iterate_nodes())
        if stable := [clause for clause in inner if isinstance(clause, StableMatching)]:
            shares = 1.0 * find_stable_matching(instance, problem.get_priorities(stable[0]))
        elif self._spec.randomize and any(map(problem.is_dominance_envy, nodes)):
            shares = compute_serial_shares(instance)
        else:
            return super().approximate_last_model(deadline)
        program = self.create_program()
        for each in self.constraints:
            program.add_rows(each.name, each.rows, each.lower, each.upper)
        mean = instance.append_item_indicators(sparse.csr_array(shares[None, :])).toarray()[0]
        form = program.to_standard_form()
        if not program.relax_integrality().to_standard_form().is_feasible(mean, _COUNT_TOLERANCE):
            return None
        draws = decompose_point(RoundingPolytope.from_mean(mean, form), deadline)
        unproved = SolveResult(Status.LIMIT_REACHED)
        return (
            None
            if draws is None
            else self._build_search_result(unproved, draws, self._spec.randomize)
        )

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if not self._assignment.rewards_unassigned_agents(model.objective):
            return super().solve_model(model, context)
        # An unassigned agent adds nothing to a sum of ranks, so fix the number of pairs first.
        program = model.program.copy()
        count = Affine.from_variables(np.arange(self._instance.pair_count)).sum_entries()
        program.objective = count
        first = super().solve_model(replace(model, program=program, welfare=None), context)
        unproved = replace(first, result=SolveResult(Status.LIMIT_REACHED))
        if first.policy is None or first.result.status is not Status.OPTIMAL:
            return first if first.policy is None else unproved
        # A lottery spends any slack on draws of negligible probability, so first allow none.
        for slack in (0.0, _COUNT_TOLERANCE):
            program, ex_post = model.program.copy(), dict(model.ex_post)
            if model.randomize and self._has_only_amounts(program):
                ex_post["maximum cardinality"] = pair_count >= round(first.result.objective)
            else:
                program.add_rows("maximum cardinality", count, first.result.objective - slack)
            search = super().solve_model(replace(model, program=program, ex_post=ex_post), context)
            if search.result.status is not Status.INFEASIBLE:
                break
        return unproved if search.policy is None else search

    def _solve_for_amounts(
        self, model: CompiledModel, context: SolveContext, is_single: bool
    ) -> tuple[SolveResult, Floats | None]:
        if is_single and context.backend.solver is None and not (model.epigraphs or model.ratios):
            program = self._add_ex_post_rows(model.program, model, context)
            result = solve_with_flows(self._instance, program, model.welfare, context.deadline)
            if result is not None:
                return result, result.values
        return super()._solve_for_amounts(model, context, is_single)

    @cached_property
    def _classes(self) -> AgentClasses:
        return AgentClasses(self._assignment, self._measures)

    def symmetrize_amounts(self, amounts: Floats) -> Floats:
        # `build_lottery` rotates a single outcome, which is faster than decomposing its average.
        return self._classes.average_amounts(amounts) if (amounts % 1).any() else amounts

    def create_pricing_problem(
        self, draw_program: Program, backend: Backend
    ) -> AllocationPricingProblem:
        instance = self._instance
        if len(instance.optional_items) and draw_program.column_count == self.size:
            relaxed = relax_min_sizes(instance, draw_program.to_standard_form())
            if build_laminar_network(*relaxed) is not None:
                return OpenItemPricingProblem(draw_program, instance.pair_count, backend)
        return super().create_pricing_problem(draw_program, backend)

    def decompose_mean(
        self, polytope: RoundingPolytope, pricing: AllocationPricingProblem
    ) -> ConvexCombination | None:
        return decompose_point(polytope, pricing.backend.deadline)

    def build_lottery(self, draws: ConvexCombination, randomize: bool) -> Lottery:
        dataset = self._assignment.dataset
        is_assigned = draws.amounts[:, : self._instance.pair_count] > 0.5
        draws = ConvexCombination(draws.weights, sparse.csr_array(is_assigned, dtype=float))
        if randomize:
            draws = self._classes.rotate_draws(draws)
        outcomes = sparse.csr_array(draws.amounts[:, dataset.pattern_codes]).sorted_indices()
        parameters = self._instance.parameters
        pairs = dataset.frame[[parameters.agent, parameters.item]]
        return Lottery(pairs.index, SELECTION, True, draws.weights, outcomes, pairs=pairs)

    def describe_ties(self, policy: Rule | Lottery, randomize: bool) -> list[str]:
        if randomize:
            return []
        assert isinstance(policy, Lottery)
        amounts = policy.weights @ self._assignment.get_draw_amounts(policy)
        tie_count = int(self._classes.find_unequal_agents(amounts).sum())
        text = (
            f"{tie_count:,} agents tie: the spec cannot tell them apart, so a fixed pseudorandom "
            "order breaks the tie, not the row order."
        )
        return [Note("ties", text)] if tie_count else []
