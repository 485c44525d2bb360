"""The program that a spec compiles to, and the result of searching a rule family for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Ints
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.errors import SpecError
from fairopt.rules.lottery import Lottery
from fairopt.rules.rule import Rule
from fairopt.solvers.bilinear_relaxation import RatioConstraints
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.lazy_rows import LazyRows, add_row_generation
from fairopt.solvers.outer_approximation import EpigraphConstraint, add_outer_approximation
from fairopt.solvers.program import Program, SolveResult
from fairopt.solvers.spatial_branching import branch_on_ratio_levels
from fairopt.solvers.welfare.objective import Solve, WelfareObjective
from fairopt.solvers.welfare.solve import optimize_welfare
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The incumbent `policy`, if there is one, and in `result` the dual bound and dual values."""

    result: SolveResult
    policy: Rule | Lottery | None = None


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """A program in which `linear_forms` maps each form to its linking variables.

    `welfare`, if set, replaces the program's objective. `ex_post` must hold in every draw. If
    `is_final` is false, only the objective and the duals are used, so a family may skip polishing.
    """

    program: Program
    linear_forms: Mapping[GroupedLinearForm, Ints]
    welfare: WelfareObjective | None
    ex_post: dict[str, Requirement]
    epigraphs: Sequence[EpigraphConstraint]
    ratios: Sequence[RatioConstraints]
    randomize: bool
    is_final: bool = False
    objective: Measure | None = None
    """The measure that the objective was compiled from."""
    lazy_rows: Sequence[LazyRows] = ()
    """Further rows of `program`, which `solve_with` adds as they are violated."""

    @property
    def is_one_program(self) -> bool:
        return self.welfare is None and not self.epigraphs and not self.ratios

    @property
    def linking_variables(self) -> Ints:
        return np.concatenate(list(self.linear_forms.values()))

    def solve_with[Payload](
        self,
        program: Program,
        solve_program: Solve[Payload | None],
        deadline: Deadline,
        is_integer: bool,
    ) -> tuple[SolveResult, Payload | None]:
        """Optimize `program` under the welfare objective, epigraphs and ratios of this model.

        Each of those is reduced to a sequence of linear programs, passed to `solve_program`.
        """
        if self.welfare is not None and self.ratios:
            raise SpecError(
                f"{self.welfare.kind} cannot be proved under a parity of ratios. Use .min()."
            )
        if self.lazy_rows:
            solve_program = add_row_generation(self.lazy_rows, solve_program, deadline)
        if self.epigraphs:
            solve_program = add_outer_approximation(self.epigraphs, solve_program, deadline, None)
        if self.ratios:
            solve_program = branch_on_ratio_levels(self.ratios, solve_program, deadline, None)
        return optimize_welfare(self.welfare, program, solve_program, deadline, is_integer)

    def solve_linearized(
        self, solve_linear_model: Callable[[CompiledModel], SearchResult], deadline: Deadline
    ) -> SearchResult:
        """Solve this model with a function that optimizes only a model's linear `program`."""
        is_final = self.is_final and not self.epigraphs and not self.ratios

        def solve_program(program: Program) -> tuple[SolveResult, Rule | Lottery | None]:
            search = solve_linear_model(replace(self, program=program, is_final=is_final))
            return search.result, search.policy

        return SearchResult(
            *self.solve_with(self.program, solve_program, deadline, not self.randomize)
        )
