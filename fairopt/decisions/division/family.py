"""Lotteries over divisions. The amounts are each agent's share of each item."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, concatenate_ranges, find_run_starts
from fairopt._util.formatting import format_number
from fairopt._util.messages import Message, Note, Parameter
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.decisions.division.ef1_pricing import Ef1PricingHeuristic, supports_ef1_heuristic
from fairopt.decisions.division.flow_solver import solve_with_flows
from fairopt.decisions.division.identical_valuations import (
    IdenticalValuationSolver,
    has_identical_valuations,
)
from fairopt.decisions.division.interchangeability import compute_classes, describe_class_ties
from fairopt.decisions.division.nash_enumeration import solve_nash_by_enumeration
from fairopt.decisions.division.partition.recognition import PartitionSpec, recognize_spec
from fairopt.decisions.division.partition.solver import PartitionSolver
from fairopt.decisions.division.payments import generate_cent_roundings, rank_by_indifference
from fairopt.decisions.division.picking_sequence import allocate_by_picking
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.decisions.division.rent import presolve_rent
from fairopt.decisions.division.share_refinement import solve_with_share_bounds
from fairopt.errors import DataError
from fairopt.families.allocations.convex_decomposition import (
    ConvexCombination,
    RoundingPolytope,
    decompose_point,
)
from fairopt.families.allocations.family import AllocationFamily
from fairopt.families.allocations.pricing import AllocationPricingProblem, PricingHeuristic
from fairopt.families.allocations.symmetrization import symmetrize_division
from fairopt.rules.lottery import Lottery
from fairopt.rules.permutation import NO_CLASS
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import build_laminar_network, solve_assignment
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.objective import WelfareObjective
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import total_value
from fairopt.spec.welfare import envy, utility

_MAX_VALUE_RATIO = 1e8
_MAX_ROUNDINGS = 256
_MAX_ROUNDING_TERMS = 20_000_000


class DivisionFamily(AllocationFamily):
    """`measures` are all that can tell two agents or items apart, besides the data."""

    def __init__(self, measures: Sequence[Measure], problem: DivisionProblem, spec: Spec) -> None:
        self._division, self._instance, self._measures = problem, problem.instance, measures
        self._randomize = spec.randomize
        self._last_owners: Ints | None = None  # starts the next solve, such as a tie-break
        super().__init__(
            problem, problem.instance.values.size, problem.instance.structural_constraints
        )

    def create_program(self) -> Program:
        return self._instance.create_program()

    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        return self._division.get_draw_amounts(lottery)

    def _get_expected_amounts(self, policy: Rule | Lottery) -> Floats:
        assert isinstance(policy, Lottery)
        amounts: Floats = policy.weights @ self.get_draw_amounts(policy)
        return amounts.reshape(self._instance.shape)

    def express_linear_form(self, form: GroupedLinearForm) -> Affine:
        shape = self._instance.shape
        coefficients = sum(form.terms.values(), np.zeros(shape)) * form.factor[:, None]
        items, cells = np.flatnonzero(coefficients.any(axis=0)), np.arange(self.size).reshape(shape)
        by_agent = Affine.from_variables(cells[:, items], coefficients[:, items])
        return by_agent.sum_by(form.groups.pattern_groups, form.groups.size)

    @property
    def is_integral_polytope(self) -> bool:
        sets = [set(items.tolist()) for _, items, _ in self._instance.item_sets]
        return all(a <= b or b <= a or not a & b for a in sets for b in sets)  # a laminar family

    def get_infeasibility_hint(self) -> str:
        instance, leftovers = self._instance, Parameter("leftovers", True)
        capacity = instance.capacity[:, 1].sum()
        item_count = instance.copies[instance.is_whole[: len(instance.goods)], 0].sum()
        is_optional = instance.parameters.leftovers or not instance.copies[:, 0].any()
        remedy = t"lower {Parameter('copies')}" if is_optional else t"allow {leftovers}"
        if capacity < item_count:
            return Message(
                t"The agents' capacity is {capacity:,.0f} in all, for {item_count:,.0f} items. "
                t"Raise {Parameter('capacity')}, or {remedy}."
            )
        if is_optional or instance.capacity[:, 0].sum() > instance.copies[:, 1].sum():
            return "Lower that, or loosen the limits that conflict with it."
        return Message(t"Lower that, {remedy}, or loosen the limits that conflict with it.")

    def presolve_requirements(
        self, objective: Measure, requirements: Mapping[str, Requirement], backend: Backend
    ) -> tuple[Program, Mapping[str, Requirement]] | None:
        if backend.solver is not None:
            return None
        return presolve_rent(self._instance, objective, requirements, backend.deadline)

    def solve_spec(self, spec: Spec, context: SolveContext) -> SearchResult | None:
        search = self._solve_partition(recognize_spec(spec, self._instance), context, None)
        return search or solve_with_share_bounds(spec, self._division, context)

    def restrict_requirements(self) -> AbstractContextManager[None]:
        return self._division.agent_measures.maximin_shares.substitute_bound("upper")

    def maximize_total(
        self, spec: Spec, context: SolveContext, baseline: Rule | Lottery | None
    ) -> SearchResult | None:
        # No recognized objective decreases in a utility, so floors on the utilities preserve it.
        if baseline is None:
            spec = spec.replace_objective(total_value)
        elif spec.randomize:
            return None  # a lottery's expected utilities are no floors for a single outcome
        if (recognized := recognize_spec(spec, self._instance)) is None:
            return None
        start = None if baseline is None else self._get_expected_amounts(baseline).argmax(axis=0)
        return self._solve_partition(replace(recognized, objective="total"), context, start)

    def approximate_last_model(self, deadline: Deadline) -> SearchResult | None:
        if (search := super().approximate_last_model(deadline)) is not None:
            return search
        if (amounts := allocate_by_picking(self._instance, deadline)) is None:
            return None
        draws = ConvexCombination(np.ones(1), sparse.csr_array(amounts[None, :]))
        return self._build_search_result(SolveResult(Status.LIMIT_REACHED), draws, self._randomize)

    def _solve_partition(
        self, spec: PartitionSpec | None, context: SolveContext, baseline: Ints | None
    ) -> SearchResult | None:
        if spec is None or context.backend.solver is not None:
            return None
        solve_model = partial(self._solve_for_amounts, context=context, is_single=True)
        solver = PartitionSolver(self._division, spec, context, solve_model)
        result = solver.solve_spec(
            self._last_owners if baseline is None else baseline, is_baseline=baseline is not None
        )
        if result is None or result.values is None:
            return None if result is None else SearchResult(result)
        self._last_owners = result.values.reshape(self._instance.shape).argmax(axis=0)
        draws = ConvexCombination(np.ones(1), sparse.csr_array(result.values[None, :]))
        return self._build_search_result(result, draws, is_symmetric=self._randomize)

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        """Solve `model`, but reject a result that depends on values below solver tolerance."""
        search, instance = super().solve_model(model, context), self._instance
        magnitudes = np.abs(instance.values[:, : len(instance.goods)])
        largest = magnitudes.max(axis=1)
        smallest = np.where(magnitudes > 0, magnitudes, np.inf).min(axis=1)
        if self._has_common_scale(model):
            largest = np.full_like(largest, largest.max())
        is_unconstrained = (
            model.welfare is None and not model.program.row_count and not model.ex_post
        )
        if is_unconstrained or not (largest > _MAX_VALUE_RATIO * smallest).any():
            return search
        if search.policy is not None:
            held = np.abs(instance.values * self._get_expected_amounts(search.policy)).sum(axis=1)
            if (held * _MAX_VALUE_RATIO > 10 * largest)[magnitudes.any(axis=1)].all():
                return search
        elif search.result.status is Status.LIMIT_REACHED:
            return search
        raise DataError(
            f"values run from {format_number(smallest.min())} to {format_number(largest.max())}, "
            f"and the answer depends on the small ones. Past a range of {_MAX_VALUE_RATIO:,.0f} to "
            "1, it cannot be proved. Divide the least valuable items separately, or give all "
            "agents' values in the same units."
        )

    def _has_common_scale(self, model: CompiledModel) -> bool:
        """Whether the objective or payments compare the values of different agents."""
        if model.welfare is not None:
            return model.welfare.kind != "nash"
        has_auxiliary_variables = (model.program.objective.get_triplets()[1] >= self.size).any()
        return bool(has_auxiliary_variables) or self._instance.parameters.has_payments

    def _solve_for_amounts(
        self, model: CompiledModel, context: SolveContext, is_single: bool
    ) -> tuple[SolveResult, Floats | None]:
        solve_generic = partial(super()._solve_for_amounts, model, context, is_single)
        if context.backend.solver is None:
            solve_generic = partial(
                solve_with_flows, self._instance, model, context.deadline, solve_generic
            )
        is_applicable = not (model.randomize or model.epigraphs or model.ratios)
        if not is_applicable or context.backend.solver or self._identical_solver is None:
            return solve_generic()
        program = self._add_ex_post_rows(model.program, model, context)
        return self._identical_solver.solve_for_amounts(
            model, program, context.backend, solve_generic
        )

    @cached_property
    def _identical_solver(self) -> IdenticalValuationSolver | None:
        instance = self._instance
        return IdenticalValuationSolver(instance) if has_identical_valuations(instance) else None

    def solve_special_case(self, model: CompiledModel, context: SolveContext) -> SolveResult | None:
        instance = self._instance
        if not instance.is_whole.all():
            return None
        if instance.item_sets or instance.has_units:
            if model.welfare is not None:
                return None
            form = self._add_ex_post_rows(model.program, model, context).to_standard_form()
            network = build_laminar_network(form)
            return None if network is None else network.maximize(form.cost, form.offset)
        if model.welfare is not None:
            return (
                self._solve_nash(model.welfare, context) if model.welfare.kind == "nash" else None
            )
        form = model.program.to_standard_form()
        result = solve_assignment(
            form.cost.reshape(instance.shape),
            instance.upper > 0,
            instance.capacity,
            instance.copies,
        )
        if result is None or result.values is None:
            return result
        return replace(
            result, objective=result.objective + form.offset, bound=result.bound + form.offset
        )

    def _solve_nash(self, objective: WelfareObjective, context: SolveContext) -> SolveResult | None:
        instance, entries = self._instance, objective.entries
        compiler = Compiler(self._division, context, {}, randomize=False)
        utilities = compiler.build_welfare_objective(Welfare(utility, "nash")).entries
        is_standard = (
            not entries.constant.any()
            and np.array_equal(entries.variables, utilities.variables)
            and np.array_equal(entries.coefficients, utilities.coefficients)
            and all(each.name in ("copies", "forbidden pairs") for each in self.constraints)
            and (instance.copies[:, 1] == 1).all()
            and instance.upper.any(axis=0).all()
        )
        if not is_standard:
            return None
        result = solve_nash_by_enumeration(instance.values, objective.weights, context.backend)
        if result is not None and result.values is not None:
            shares = result.values.reshape(instance.shape)
            unassigned = np.flatnonzero(shares.sum(axis=0) < instance.copies[:, 0])
            shares[instance.upper[:, unassigned].argmax(axis=0), unassigned] = 1
        return result

    def create_pricing_heuristic(
        self, model: CompiledModel, context: SolveContext
    ) -> PricingHeuristic | None:
        if not supports_ef1_heuristic(self._instance, model):
            return None
        return Ef1PricingHeuristic(self._instance, context.deadline)

    @cached_property
    def _classes(self) -> tuple[Ints, Ints]:
        return compute_classes(self._instance, self._division.dataset, self._measures)

    def symmetrize_amounts(self, amounts: Floats) -> Floats:
        shares, codes = amounts.reshape(self._instance.shape).copy(), self._classes[0]
        for code in np.unique(codes[codes != NO_CLASS]):
            agents = codes == code
            if np.ptp(shares[agents], axis=0).any():
                shares[agents] = shares[agents].mean(axis=0)
        return shares.ravel()

    def describe_ties(self, policy: Rule | Lottery, randomize: bool) -> list[str]:
        return describe_class_ties(self._get_expected_amounts(policy), *self._classes)

    def decompose_mean(
        self, polytope: RoundingPolytope, pricing: AllocationPricingProblem
    ) -> ConvexCombination | None:
        deadline = pricing.backend.deadline
        tightened = polytope.add_rounding_constraints(
            self._build_top_item_sets(polytope.fractional_indices)
        )
        return decompose_point(tightened, deadline) or decompose_point(polytope, deadline)

    def _build_top_item_sets(self, cells: Ints) -> sparse.csr_array:
        """Return, for each agent and each k, its k best goods and k worst chores among `cells`.

        If an agent gets the expected number from each set, give or take one, its utility is within
        one item of its expectation.
        """
        values, agents = self._instance.values.ravel()[cells], cells // self._instance.shape[1]
        order, indices = np.lexsort((-np.abs(values), values < 0, agents)), np.arange(len(cells))
        is_first = find_run_starts(agents[order], values[order] < 0) if len(cells) else indices > 0
        starts = np.maximum.accumulate(np.where(is_first, indices, 0))
        # Among items of equal value, only their number matters.
        is_last = np.append(is_first[1:] | (np.diff(values[order]) != 0), True)[: len(cells)]
        starts, stops = starts[is_last], indices[is_last] + 1
        pointers = np.append(0, np.cumsum(stops - starts))
        return sparse.csr_array(
            (np.ones(pointers[-1]), order[concatenate_ranges(starts, stops)], pointers),
            (len(starts), len(cells)),
        )

    @cached_property
    def _cells_by_row(self) -> Ints:
        cells = np.arange(self.size).reshape(self._instance.shape)
        by_row: Ints = cells[self._division.dataset.pattern_codes].ravel()
        return by_row

    def build_lottery(self, draws: ConvexCombination, randomize: bool) -> Lottery:
        dataset, items = self._division.dataset, self._division.action_space.actions
        draws, (agent_classes, item_classes) = symmetrize_division(
            draws, (self._instance.agents, items), self._classes, randomize
        )
        outcomes = sparse.csr_array(draws.amounts[:, self._cells_by_row])
        lottery = Lottery(dataset.frame.index, items, False, draws.weights, outcomes)
        if not randomize:
            return lottery
        row_classes = None if agent_classes is None else agent_classes[dataset.pattern_codes]
        return replace(lottery, row_classes=row_classes, column_classes=item_classes)

    def generate_rounded_policies(self, policy: Rule | Lottery) -> Iterator[Lottery]:
        instance = self._instance
        if not instance.parameters.has_payments:
            return
        assert isinstance(policy, Lottery)
        amounts = self._get_expected_amounts(policy)
        nodes = (node for each in self._measures for node in each.iterate_nodes())
        has_envy = any(isinstance(n, PerEntityMeasure) and n.name == envy.name for n in nodes)
        tie_ranks = rank_by_indifference(instance, amounts) if has_envy else None
        roundings = generate_cent_roundings(
            -amounts[:, -1], instance.parameters.rent, -instance.lower[:, -1], tie_ranks
        )
        # Evaluating the envy of one rounding takes a term per agent and cell.
        max_count = min(_MAX_ROUNDINGS, 1 + _MAX_ROUNDING_TERMS // (len(amounts) * amounts.size))
        for payments in islice(roundings, max_count):
            amounts[:, -1] = -payments
            outcomes = sparse.csr_array(amounts.ravel()[None, self._cells_by_row])
            yield replace(policy, outcomes=outcomes)

    def describe_rounding(self, exact: Rule | Lottery, rounded: Rule | Lottery | None) -> list[str]:
        parameters, weights = self._instance.parameters, self._instance.entitlement
        if not parameters.has_payments:
            return []
        if rounded is None:
            text = "Payments are not rounded: no whole cents meet this rent and these budgets."
            return [Note("unrounded_payments", text)]
        increases = (self._get_expected_amounts(exact) - self._get_expected_amounts(rounded))[:, -1]
        if np.abs(increases).max() < 1e-6:
            return []
        added_envy = (increases - weights * (increases / weights).min()).max()
        total = "" if parameters.rent is None else " that add up to the rent"
        text = (
            f"Payments are rounded to cents{total}. Rounding adds at most "
            f"{format_number(np.ceil(round(added_envy * 100, 4)) / 100)} to any agent's envy."
        )
        return [Note("rounded_payments", text)]
