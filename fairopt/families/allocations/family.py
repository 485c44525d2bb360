"""The family of lotteries over integer allocations, in which one draw decides for all rows.

A program's first variables are the *amounts*: of each item for each agent, or of selected people
of each pattern. In a lottery, they stand for the expected amounts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt._util.messages import Parameter
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import Problem
from fairopt.errors import Infeasible, SolverError, SpecError
from fairopt.families.allocations.convex_decomposition import (
    ConvexCombination,
    RoundingPolytope,
    decompose_point,
)
from fairopt.families.allocations.herding import HerdingSampler
from fairopt.families.allocations.pricing import AllocationPricingProblem, PricingHeuristic
from fairopt.families.allocations.structure import (
    StructuralConstraints,
    explain_shortfall,
    verify_structure,
)
from fairopt.rules.lottery import Lottery
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status


class AllocationFamily(ABC):
    """Each draw has `size` amounts, which satisfy `constraints`."""

    def __init__(
        self, problem: Problem, size: int, constraints: Sequence[StructuralConstraints]
    ) -> None:
        self._problem, self.size, self.constraints = problem, size, constraints
        self._last_relaxation: tuple[SolveResult, RoundingPolytope] | None = None

    @abstractmethod
    def create_program(self) -> Program:
        """Return a program that has a variable for each amount."""

    @abstractmethod
    def express_linear_form(self, form: GroupedLinearForm) -> Affine: ...

    @abstractmethod
    def build_lottery(self, draws: ConvexCombination, randomize: bool) -> Lottery:
        """Convert draws of amounts to a lottery over the user's rows."""

    @abstractmethod
    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        """Return the amounts in each draw of `lottery`, a row per draw."""

    @abstractmethod
    def decompose_mean(
        self, polytope: RoundingPolytope, pricing: AllocationPricingProblem
    ) -> ConvexCombination | None:
        """Try to write the mean as a lottery. Outcomes found on the way may go to `pricing`."""

    @abstractmethod
    def get_infeasibility_hint(self) -> str: ...

    def symmetrize_amounts(self, amounts: Floats) -> Floats:
        """Average the amounts over interchangeable rows."""
        return amounts

    def solve_special_case(self, model: CompiledModel, context: SolveContext) -> SolveResult | None:
        """Return the best single outcome without requirements, if a special method applies."""
        return None

    def create_pricing_problem(
        self, draw_program: Program, backend: Backend
    ) -> AllocationPricingProblem:
        return AllocationPricingProblem(draw_program, self.size, backend)

    def create_pricing_heuristic(
        self, model: CompiledModel, context: SolveContext
    ) -> PricingHeuristic | None:
        """Return a heuristic for draws that satisfy `model.ex_post`, if one applies."""
        return None

    @property
    def is_integral_polytope(self) -> bool:
        """Whether all amounts that satisfy `constraints` are the mean of some lottery."""
        return True

    def find_structural_infeasibility(self, backend: Backend) -> Infeasible | None:
        hint = self.get_infeasibility_hint()
        return explain_shortfall(self.create_program(), self.constraints, backend, hint)

    def _add_ex_post_rows(
        self, program: Program, model: CompiledModel, context: SolveContext
    ) -> Program:
        """Return a copy of `program` with the rows that hold in every draw."""
        compiler = Compiler(self._problem, context, model.ex_post, False, program=program.copy())
        if compiler.build_model().epigraphs:
            raise SpecError(
                t"a divergence can be bounded on average or with {Parameter('randomize', False)}, "
                t"not always()."
            )
        for each in self.constraints:
            compiler.program.add_rows(each.name, each.rows, each.lower, each.upper, each.labels)
        return compiler.program

    def _has_only_amounts(self, program: Program) -> bool:
        return program.column_count == self.size and not program.row_count

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        context = SolveContext(self, Backend(Deadline()))
        program = self._add_ex_post_rows(model.program, model, context)
        if not model.randomize:
            return program
        if not model.ex_post and self.is_integral_polytope:
            return program.relax_integrality()
        if self._has_only_amounts(model.program):
            return program  # under a linear objective alone, the best draw is the best lottery
        raise SpecError(
            t"a lottery whose draws must each meet these limits is no single LP: its "
            t"outcomes are generated as needed. With {Parameter('randomize', False)}, the "
            t"MIP for one draw is exported. Limits inside fo.relax_to_expectation are "
            t"exported as rows of an LP."
        )

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        self._last_relaxation = None
        # With a linear objective and no constraint on the mean, some single outcome is optimal.
        has_linear_stages = model.welfare is None or model.welfare.is_profile
        is_linear = has_linear_stages and self._has_only_amounts(model.program)
        is_single = is_linear or not model.randomize
        is_default_lottery = not is_single and context.backend.solver is None
        heuristic = self.create_pricing_heuristic(model, context) if is_default_lottery else None
        # The ex-post rows slow the LP relaxation, and a heuristic needs only a bound from it.
        relaxed = model if heuristic is None else replace(model, ex_post={})
        result, values = self._solve_for_amounts(relaxed, context, is_single)
        if values is None:
            return SearchResult(result)
        amounts, is_symmetric = values[: self.size], model.randomize and model.is_final
        mean = self.symmetrize_amounts(amounts) if is_symmetric else amounts
        draws = (
            ConvexCombination(np.ones(1), sparse.csr_array(amounts[None, :])) if is_single else None
        )
        if heuristic is not None:
            # The program of one draw is large, and heuristic pricing often suffices without it.
            build_program = partial(self._add_ex_post_rows, self.create_program(), model, context)
            pricing = AllocationPricingProblem(build_program, self.size, context.backend)
            pricing.set_heuristic(heuristic, mean)
            result, draws = _generate_columns(model, pricing, result, mean, context.deadline)
        elif not (is_single and np.array_equal(mean, amounts)):
            draw_program = self._add_ex_post_rows(self.create_program(), model, context)
            pricing = self.create_pricing_problem(draw_program, context.backend)
            if draw_program.column_count == self.size:
                polytope = RoundingPolytope.from_mean(mean, draw_program.to_standard_form())
                # The relaxation's Nash product may be over more people, and then is no bound.
                is_nash = model.welfare is not None and model.welfare.kind == "nash"
                relaxation = SolveResult(
                    Status.LIMIT_REACHED, bound=np.inf if is_nash else result.bound
                )
                self._last_relaxation = relaxation, polytope
                draws = self.decompose_mean(polytope, pricing) or draws
            if draws is None:
                result, draws = _generate_columns(model, pricing, result, mean, context.deadline)
        if draws is None:
            return SearchResult(result)
        return self._build_search_result(result, draws, is_symmetric)

    def approximate_last_model(self, deadline: Deadline) -> SearchResult | None:
        if self._last_relaxation is None:
            return None
        result, polytope = self._last_relaxation
        if len(polytope.target):
            draws = HerdingSampler(polytope.remove_redundant_rows(), deadline).approximate_target()
        else:
            draws = decompose_point(polytope, deadline)
        return None if draws is None else self._build_search_result(result, draws, True)

    def _build_search_result(
        self, result: SolveResult, draws: ConvexCombination, is_symmetric: bool
    ) -> SearchResult:
        lottery = self.build_lottery(draws, is_symmetric)
        verify_structure(self.constraints, self.get_draw_amounts(lottery))
        return SearchResult(result, lottery)

    def _solve_for_amounts(
        self, model: CompiledModel, context: SolveContext, is_single: bool
    ) -> tuple[SolveResult, Floats | None]:
        """Solve the MIP for one draw or, without `is_single`, its LP relaxation for the mean."""

        def solve_program(program: Program) -> tuple[SolveResult, Floats | None]:
            result = context.backend.solve_program(program)
            return result, None if result.values is None else program.round_integers(result.values)

        is_unconstrained = self._has_only_amounts(model.program) and not model.ex_post
        if (
            is_unconstrained
            and is_single
            and not context.backend.solver
            and (result := self.solve_special_case(model, context)) is not None
        ):
            return result, result.values
        program = self._add_ex_post_rows(model.program, model, context)
        if not is_single:
            # With at most 2.5 in every draw, the mean is at most 2.
            program.round_row_bounds(first_row=model.program.row_count)
            program = program.relax_integrality()
        return model.solve_with(program, solve_program, context.deadline, is_single)


def _generate_columns(
    model: CompiledModel,
    pricing: AllocationPricingProblem,
    relaxation: SolveResult,
    mean: Floats,
    deadline: Deadline,
) -> tuple[SolveResult, ConvexCombination | None]:
    """Run column generation, for when the relaxation's optimum may be no lottery's mean."""
    if not pricing.get_initial_columns():
        first, columns = pricing.find_best_outcomes(mean - np.floor(mean) - 0.5)
        if not columns:
            return SolveResult(first.status), None
    result, draws = model.solve_with(model.program, pricing.solve_lottery, deadline, False)
    if draws is not None and (draws := pricing.decompose_mixture(draws)) is None:
        raise SolverError("the mean allocation could not be decomposed into a lottery.")
    if model.welfare is not None and model.welfare.kind == "nash":
        return result, draws  # the relaxation's product may be over more people
    return replace(result, bound=min(result.bound, relaxation.bound)), draws
