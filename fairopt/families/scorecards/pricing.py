"""Column generation over scorecards, with one block per cell.

Pricing regresses each row's gain at the dual values on the columns, so it is heuristic. The dual
bound is that of a rule that may treat any two rows with different inputs differently.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.data.column_validation import combine_codes
from fairopt.families.scorecards.layout import Scorecard
from fairopt.families.scorecards.linking import LinkingMap
from fairopt.families.scorecards.space import ScorecardSpace
from fairopt.solvers.affine import build_csr_matrix
from fairopt.solvers.column_generation import MasterSolution, PricingResult, RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE

type ScorecardColumn = tuple[int, int]
"""The index of a scorecard, and the cell to which it applies."""

_MAX_ROUNDS = 400  # over all the programs of one model
_MIN_REDUCED_COST = 1e-4  # of the scaled objective, summed over the cells
_DUAL_STEP_SIZES = (0.5, 1.0)


class ScorecardPricingProblem:
    """A growing pool of scorecards, with each one's contribution to the linking variables."""

    def __init__(
        self, space: ScorecardSpace, linking: LinkingMap, scorecards: Sequence[Scorecard]
    ) -> None:
        self._space, self._linking = space, linking
        self.block_count = space.cells.size
        self.linking_variables, self.linking_offset = linking.variables, linking.offset
        self.scorecards: list[Scorecard] = []
        self.cell_values: list[Floats] = []
        self._columns = [
            (index, cell)
            for index in map(self.add_scorecard, [*space.list_constant_scorecards(), *scorecards])
            for cell in range(self.block_count)
        ]
        self._remaining_rounds, self._min_reduced_cost = _MAX_ROUNDS, 0.0
        self._dual_center: Floats | None = None

    def add_scorecard(self, scorecard: Scorecard) -> int:
        """Add `scorecard` to the pool, and return its index."""
        actions = self._space.compute_actions(scorecard)
        self.scorecards.append(scorecard)
        self.cell_values.append(self._linking.compute_cell_values(actions))
        return len(self.scorecards) - 1

    def solve_mixture(
        self, scaled: ScaledProgram, deadline: Deadline, tolerance: float
    ) -> MasterSolution[ScorecardColumn]:
        """Generate columns until pricing finds no reduced cost above `tolerance`."""
        master = RestrictedMasterProblem(scaled, self, deadline)
        self._dual_center, self._min_reduced_cost = None, 0.0
        solution = master.find_feasible_solution()
        if solution.weights is not None:
            self._dual_center, self._min_reduced_cost = None, max(tolerance, _MIN_REDUCED_COST)
            improved = master.generate_columns()
            solution = solution if improved.weights is None else improved
        self._columns = master.columns
        return solution

    @property
    def distinct_input_count(self) -> int:
        return len(self._distinct_inputs[1])

    def bound_unconstrained_objective(self, scaled: ScaledProgram) -> float:
        """Return the Lagrangian bound at zero duals, if only linking variables have a cost."""
        matrix, linking = scaled.matrix, self.linking_variables
        if np.delete(matrix.cost, linking).any():
            return np.inf
        cost = matrix.cost[linking] / scaled.variable_unit[linking]
        return float(
            matrix.offset + cost @ self.linking_offset + self._compute_cell_maxima(cost).sum()
        )

    def get_initial_columns(self) -> list[ScorecardColumn]:
        return self._columns

    def get_coefficients(self, columns: Sequence[ScorecardColumn]) -> tuple[Ints, sparse.csr_array]:
        values = np.array([self.cell_values[index][cell] for index, cell in columns])
        rows, variables = np.nonzero(values)
        matrix = build_csr_matrix(rows, variables, values[rows, variables], values.shape)
        return np.array([cell for _, cell in columns]), matrix

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[ScorecardColumn]:
        center = self._dual_center
        self._remaining_rounds -= 1
        # The master's duals oscillate, so pricing first tries a point nearer to the earlier ones.
        for step_size in _DUAL_STEP_SIZES[center is None :] if self._remaining_rounds > 0 else ():
            duals = (
                linking_duals if center is None else center + step_size * (linking_duals - center)
            )
            self._dual_center = duals
            for scorecard in self._space.fit_scorecards(self._linking.compute_gains(duals)):
                index = self.add_scorecard(scorecard)
                reduced_costs = self.cell_values[index] @ linking_duals - convexity_duals
                cells = np.flatnonzero(reduced_costs > 100 * OBJECTIVE_TOLERANCE)
                if reduced_costs[cells].sum() > self._min_reduced_cost:
                    return PricingResult([(index, cell) for cell in cells.tolist()], None)
        return PricingResult([], self._compute_cell_maxima(linking_duals))

    def _compute_cell_maxima(self, linking_duals: Floats) -> Floats:
        """Return the greatest Lagrangian value of any function of the inputs, in each cell."""
        gains, (codes, cells) = self._linking.compute_gains(linking_duals), self._distinct_inputs
        for action, is_ineligible in self._space.inputs.ineligible.items():
            gains[action, is_ineligible] = -np.inf
        maxima = np.max([sum_by(codes, row, len(cells)) for row in gains], axis=0)
        return sum_by(cells, maxima, self.block_count)

    @cached_property
    def _distinct_inputs(self) -> tuple[Ints, Ints]:
        """A code per row, shared by rows that no rule can distinguish, and each code's cell."""
        inputs, cells = self._space.inputs, self._space.cells
        dataset = cells.dataset
        # An unadjusted rule may read the columns that the measures sum.
        names = dict.fromkeys([*self._space.layout.columns, *sum(self._linking.features, ())])
        columns = [*map(dataset.get_numeric_column, names), *inputs.ineligible.values()]
        unpooled = dataset.get_grouping(cells.columns)
        parts = [(codes, len(values)) for codes, values in map(pd.factorize, columns)]
        codes, (unpooled_cells, *_) = combine_codes(
            [(unpooled.row_groups, unpooled.size), *parts], dataset.row_count
        )
        return codes, unpooled.map_to_coarser(cells)[unpooled_cells]
