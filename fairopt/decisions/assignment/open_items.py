"""Lotteries under minimum sizes, by column generation over the sets of open items.

Once the open items are fixed, nested limits give an integral polytope, which one column represents.
"""

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt.families.allocations.convex_decomposition import (
    ConvexCombination,
    RoundingPolytope,
    decompose_point,
)
from fairopt.families.allocations.pricing import AllocationPricingProblem
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.polytope_columns import PolytopeMasterProblem
from fairopt.solvers.program import Program, SolveResult


class OpenItemPricingProblem(AllocationPricingProblem):
    """A column has only the indicators of the open items, which follow the first `pair_count`."""

    def __init__(self, outcome_program: Program, pair_count: int, backend: Backend) -> None:
        super().__init__(outcome_program, outcome_program.column_count, backend)
        self._form, self._pair_count = outcome_program.to_standard_form(), pair_count
        self._support: list[int] = []

    def get_initial_columns(self) -> list[int]:
        """Start from the last solution only, since each column adds a variable per pair."""
        return self._support or super().get_initial_columns()

    def add_outcome(self, amounts: Floats) -> int:
        return super().add_outcome(amounts * (np.arange(len(amounts)) >= self._pair_count))

    def solve_lottery(self, program: Program) -> tuple[SolveResult, ConvexCombination | None]:
        """Return a mixture of fractional points, one per set of open items."""
        scaled, deadline = program.relax_integrality().scale_program(), self.backend.deadline
        master = PolytopeMasterProblem(scaled, self, deadline, self._form, self._pair_count)
        mixture = master.generate_columns()
        result = scaled.unscale_result(mixture.result)
        if mixture.weights is None:
            return result, None
        self._support = list(mixture.columns)
        return result, ConvexCombination(mixture.weights, sparse.csr_array(master.points))

    def decompose_mixture(self, mixture: ConvexCombination) -> ConvexCombination | None:
        weights, amounts = [], []
        for weight, point in zip(mixture.weights, mixture.amounts.toarray(), strict=True):
            # This step is polynomial, and a timeout in it would discard the incumbent.
            draws = decompose_point(RoundingPolytope.from_mean(point, self._form), Deadline())
            if draws is None:
                return None
            weights.append(weight * draws.weights / mixture.weights.sum())
            amounts.append(draws.amounts)
        return ConvexCombination(np.concatenate(weights), sparse.csr_array(sparse.vstack(amounts)))
