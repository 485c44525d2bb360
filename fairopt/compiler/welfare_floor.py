"""The constraint that keeps a welfare objective while later objectives are optimized."""

from dataclasses import dataclass, field

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.tolerances import SEPARATION_TOLERANCE
from fairopt.solvers.program import Program
from fairopt.solvers.welfare import floors
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure, Welfare

FLOOR_PREFIX = "optimum of "
"""The start of the name of each requirement that keeps an earlier optimum."""


@dataclass(frozen=True, eq=False, repr=False)
class WelfareFloor(Requirement):
    """`objective` is at least as good as at the entries `attained`.

    If `is_entrywise`, no entry may decrease. Otherwise `attained` must be optimal, and every vector
    that ties with it is feasible. `tangent_points` are the lazy constraints of Nash welfare.
    """

    objective: Welfare
    attained: Floats
    is_entrywise: bool
    tangent_points: list[Floats] = field(default_factory=list)

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.objective,)

    def add_rows(self, program: Program, compiler: ExpressionVisitor) -> None:
        welfare = compiler.build_welfare_objective(self.objective)
        if self.is_entrywise:
            program.add_rows(str(self), welfare.entries, lower=self.attained)
        elif welfare.kind == "leximin":
            floors.add_leximin_floor(program, welfare, self.attained)
        else:
            floors.add_nash_floor(program, welfare, self.attained, self.tangent_points)

    def compute_loss(self, evaluator: ExpressionVisitor) -> float:
        """Return the relative decrease of the objective under the policy of `evaluator`."""
        welfare = evaluator.build_welfare_objective(self.objective)
        if self.is_entrywise:
            decreases = self.attained - welfare.entries.constant
            return float(decreases.max() / (welfare.scale.max() or 1.0))
        if welfare.kind == "leximin":
            return floors.compute_leximin_loss(welfare, self.attained)
        return floors.compute_nash_loss(welfare, self.attained)

    def add_violated_tangents(self, evaluator: ExpressionVisitor) -> bool:
        """Cut off the policy of `evaluator` if it is worse, and return whether the cut is new."""
        is_lazy = self.objective.kind == "nash" and not self.is_entrywise
        if not is_lazy or self.compute_loss(evaluator) <= SEPARATION_TOLERANCE:
            return False
        point = evaluator.build_welfare_objective(self.objective).entries.constant
        if any(np.allclose(point, known, rtol=1e-9, atol=0) for known in self.tangent_points):
            return False
        self.tangent_points.append(point)
        return True

    def __repr__(self) -> str:
        return f"{FLOOR_PREFIX}{self.objective}"
