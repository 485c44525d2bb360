"""The pricing problem over integer allocations: a heuristic, then a MIP or a knapsack problem."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.families.allocations.convex_decomposition import ConvexCombination
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.column_generation import PricingResult, RestrictedMasterProblem
from fairopt.solvers.knapsack import Knapsack, detect_knapsack
from fairopt.solvers.program import Program, SolveResult
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_HEURISTIC_COLUMN_COUNT = 3  # per iteration of column generation


class PricingHeuristic(Protocol):
    """Constructs feasible outcomes without a solver. An outcome is a vector of amounts."""

    def generate_initial_outcomes(self, mean: Floats) -> Iterator[Floats]:
        """Yield initial columns. `mean` is the optimum of the LP relaxation."""

    def generate_outcomes(self, linking_duals: Floats, incumbent: Floats) -> Iterator[Floats]:
        """Yield outcomes with a high `linking_duals @ amounts`. `incumbent` is the best known."""

    def compute_upper_bound(self, linking_duals: Floats) -> float:
        """Return an upper bound on `linking_duals @ amounts` over all feasible outcomes."""


class AllocationPricingProblem:
    """Columns are solutions of `outcome_program`, whose first `size` variables are the amounts.

    The column pool persists between solves, so the stages of a leximin objective share it.
    """

    block_count = 1

    def __init__(
        self, outcome_program: Program | Callable[[], Program], size: int, backend: Backend
    ) -> None:
        """A callable `outcome_program` is called when exact pricing first needs its result."""
        self._program_source, self.backend = outcome_program, backend
        self.linking_variables: Ints = np.arange(size)
        self.linking_offset: Floats = np.zeros(size)
        self._pool: list[sparse.csr_array] = []
        self._index_by_key: dict[bytes, int] = {}
        self._heuristic: PricingHeuristic | None = None

    def set_heuristic(self, heuristic: PricingHeuristic, mean: Floats) -> None:
        """Add the initial outcomes of `heuristic`, and try it before each exact pricing."""
        self._heuristic = heuristic
        for amounts in heuristic.generate_initial_outcomes(mean):
            self.add_outcome(amounts)

    def add_outcome(self, amounts: Floats) -> int:
        """Add `amounts` to the pool if it is new, and return its column index."""
        key = (amounts + 0.0).tobytes()  # the addition normalizes -0.0
        if key not in self._index_by_key:
            self._index_by_key[key] = len(self._pool)
            self._pool.append(sparse.csr_array(amounts[None, :]))
        return self._index_by_key[key]

    @cached_property
    def _program(self) -> Program:
        source = self._program_source
        return source if isinstance(source, Program) else source()

    @cached_property
    def _knapsack(self) -> Knapsack | None:
        if self.backend.solver is not None or self._program.column_count != len(
            self.linking_variables
        ):
            return None
        return detect_knapsack(self._program.to_standard_form())

    def find_best_outcomes(self, linking_duals: Floats) -> tuple[SolveResult, list[int]]:
        """Maximize `linking_duals @ amounts`; return the result and the columns that it found."""
        program = self._program.copy()
        program.objective = Affine.from_variables(
            self.linking_variables, linking_duals
        ).sum_entries()
        if self._knapsack is None:
            result = self.backend.solve_program(program)
        else:
            result = self._knapsack.maximize_profit(linking_duals)
        if result.values is None:
            return result, []
        return result, [
            self.add_outcome(program.round_integers(result.values)[self.linking_variables])
        ]

    def get_initial_columns(self) -> list[int]:
        return list(range(len(self._pool)))

    def get_coefficients(self, columns: Sequence[int]) -> tuple[Ints, sparse.csr_array]:
        amounts = sparse.vstack([self._pool[column] for column in columns], format="csr")
        return np.zeros(len(columns), dtype=np.intp), sparse.csr_array(amounts)

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[int]:
        self.backend.deadline.stage = f"mixing {len(self._pool):,} outcomes"
        if heuristic_result := self._price_heuristically(linking_duals, convexity_duals[0]):
            return heuristic_result
        result, columns = self.find_best_outcomes(linking_duals)
        bound = np.array([result.bound]) if np.isfinite(result.bound) else None
        return PricingResult(columns, bound)

    def _price_heuristically(
        self, linking_duals: Floats, convexity_dual: float
    ) -> PricingResult[int] | None:
        """Return improving columns, or a bound that excludes any. None requires exact pricing."""
        if self._heuristic is None:
            return None
        bound = self._heuristic.compute_upper_bound(linking_duals)
        if bound <= convexity_dual + SOLVER_TOLERANCE:
            return PricingResult([], np.array([bound]))
        pool_size = len(self._pool)
        profits = [row.data @ linking_duals[row.indices] for row in self._pool]
        incumbent = self._pool[int(np.argmax(profits))].toarray().ravel()
        # Every column of the pool is in the master, so only new columns can improve it.
        for amounts in self._heuristic.generate_outcomes(linking_duals, incumbent):
            if amounts @ linking_duals > convexity_dual + 10 * SOLVER_TOLERANCE:
                self.add_outcome(amounts)
            if len(self._pool) - pool_size == _HEURISTIC_COLUMN_COUNT:
                break
        columns = range(pool_size, len(self._pool))
        is_done = columns or self.backend.deadline.expired
        return PricingResult(columns, np.array([bound])) if is_done else None

    def solve_lottery(self, program: Program) -> tuple[SolveResult, ConvexCombination | None]:
        """Optimize `program` over the convex hull of the outcomes, by column generation."""
        scaled = program.relax_integrality().scale_program()
        mixture = RestrictedMasterProblem(scaled, self, self.backend.deadline).generate_columns()
        result = scaled.unscale_result(mixture.result)
        if mixture.weights is None:
            return result, None
        _, amounts = self.get_coefficients(mixture.columns)
        return result, ConvexCombination(mixture.weights / mixture.weights.sum(), amounts)

    def decompose_mixture(self, mixture: ConvexCombination) -> ConvexCombination | None:
        """Return `mixture`, a result of `solve_lottery`, as a lottery over integer outcomes."""
        return mixture
