"""Branch and price for one deterministic threshold per cell.

The LP over mixtures bounds each node, and reduced-cost fixing removes candidates. A fractional node
is split on a parity level or on a cell's range of candidates, and a small node is solved as a MIP.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Bools, Ints, sum_by
from fairopt.families.thresholds.bound_propagation import (
    extract_level_bounds,
    find_consistent_candidates,
)
from fairopt.families.thresholds.cell_rows import CellRow, extract_cell_rows
from fairopt.families.thresholds.level_search import search_levels
from fairopt.families.thresholds.pricing import ThresholdPricingProblem, ThresholdSolution
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS
from fairopt.solvers.branch_and_bound import BranchAndBound, Node
from fairopt.solvers.column_generation import MasterSolution, RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, ScaledProgram, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_LEAF_CANDIDATES_PER_CELL = 12
_CELL_COUNT_THRESHOLD = 8


@dataclass(eq=False)
class _CandidateNode(Node):
    """The `allowed` candidates of `problem`, whose indices in the root are `root_indices`."""

    problem: ThresholdPricingProblem
    root_indices: Ints
    allowed: Bools


def run_branch_and_price(
    program: Program, problem: ThresholdPricingProblem, deadline: Deadline
) -> ThresholdSolution:
    """Optimize `program` over one threshold per cell."""
    scaled = program.scale_program()
    if not program.is_integer().any():
        rows = extract_cell_rows(scaled, problem)
        return (
            search_levels(scaled, problem, rows, deadline)
            or BranchAndPrice(scaled, problem, rows, deadline).run_search()
        )
    # A master problem with integer variables of its own has no duals to price with.
    columns = list(range(len(problem.candidates)))
    mip = RestrictedMasterProblem(scaled, problem, deadline, columns, integer=True)
    solution = mip.solve_without_pricing()
    result = scaled.unscale_result(solution.result)
    if solution.weights is None:
        return ThresholdSolution(result)
    indices = np.array(solution.columns)[solution.weights > 0.5]
    return problem.build_solution(result, indices, np.ones(len(indices)))


class BranchAndPrice(BranchAndBound[_CandidateNode, ThresholdSolution]):
    def __init__(
        self,
        scaled: ScaledProgram,
        problem: ThresholdPricingProblem,
        rows: Sequence[CellRow],
        deadline: Deadline,
    ) -> None:
        incumbent = ThresholdSolution(SolveResult(Status.INFEASIBLE))
        super().__init__("branch and price", deadline, incumbent, SOLVER_TOLERANCE, dives=True)
        self._scaled, self._root_problem = scaled, problem
        self._level_bounds = extract_level_bounds(rows, problem.candidates.starts)

    def run_search(self) -> ThresholdSolution:
        candidates = self._root_problem.candidates
        allowed = find_consistent_candidates(self._level_bounds, candidates.starts)
        root = _CandidateNode(np.inf, self._root_problem, np.arange(len(candidates)), allowed)
        status, bound = self.search_tree(root)
        if status is not Status.LIMIT_REACHED:
            bound = self.objective
        result = replace(self.incumbent.result, status=status, bound=bound, duals=None)
        return replace(self.incumbent, result=self._scaled.unscale_result(result))

    def process_node(self, node: _CandidateNode) -> list[_CandidateNode]:
        """Return no subproblem, two children, or the node itself after a timeout."""
        if not np.logical_or.reduceat(node.allowed, node.problem.candidates.starts[:-1]).all():
            return []
        problem, kept = node.problem.restrict_candidates(node.allowed)
        master = RestrictedMasterProblem(self._scaled, problem, self.deadline)
        relaxed = master.generate_columns()
        if relaxed.result.status is Status.LIMIT_REACHED:
            return [node]
        bound, duals = relaxed.result.bound, relaxed.result.duals
        if duals is None or not self.can_improve(bound):
            return []
        support = list(relaxed.columns)
        if len(support) == problem.block_count:
            self._record_integer_solution(problem, relaxed)
            return []

        reduced_costs = problem.compute_reduced_costs(master.compute_linking_duals(duals))
        allowed = bound - reduced_costs > self.objective
        allowed[support] = True
        node = _CandidateNode(bound, problem, node.root_indices[kept], allowed)
        masks = self._branch_on_level(node, node.root_indices[support])
        # With many cells, the MIP solver's cutting planes outperform branching on single cells.
        leaf_factor = max(1, problem.block_count // _CELL_COUNT_THRESHOLD) ** 2
        if masks or allowed.sum() > _LEAF_CANDIDATES_PER_CELL * problem.block_count * leaf_factor:
            masks = masks or _branch_on_cell(problem, relaxed, allowed)
            return [replace(node, allowed=mask) for mask in masks]
        columns = np.flatnonzero(allowed).tolist()
        mip = RestrictedMasterProblem(
            self._scaled, problem, self.deadline, columns, integer=True, **SMALL_MIP_OPTIONS
        )
        mip.add_objective_cutoff(self.objective + self.gap_tolerance)
        solution = mip.solve_without_pricing()
        self._record_integer_solution(problem, solution)
        return [node] if solution.result.status is Status.LIMIT_REACHED else []

    def _branch_on_level(self, node: _CandidateNode, support: Ints) -> list[Bools]:
        """Return masks for a low and a high level, if no single level suits all of `support`."""
        bounds = max(
            self._level_bounds, key=lambda bounds: bounds.compute_violation(support), default=None
        )
        if bounds is None or bounds.compute_violation(support) <= 0:
            return []
        split = bounds.find_branching_level(support)
        masks = [bounds.lower[node.root_indices] <= split, bounds.upper[node.root_indices] >= split]
        if (bounds.lower[support] > split).sum() > (bounds.upper[support] < split).sum():
            masks.reverse()
        return [node.allowed & mask for mask in masks]

    def _record_integer_solution(
        self, problem: ThresholdPricingProblem, solution: MasterSolution[int]
    ) -> None:
        if solution.weights is not None:
            indices = np.array(solution.columns)[solution.weights > 0.5]
            thresholds = problem.build_solution(solution.result, indices, np.ones(len(indices)))
            self.update_incumbent(thresholds, solution.result.objective)


def _branch_on_cell(
    problem: ThresholdPricingProblem, relaxed: MasterSolution[int], allowed: Bools
) -> list[Bools]:
    """Split the cell whose mixture is most dispersed. The side with more LP weight comes first."""
    assert relaxed.weights is not None
    candidates, indices, weights = problem.candidates, np.array(relaxed.columns), relaxed.weights
    cells, shares = candidates.cell_indices[indices], candidates.compute_selected_share(indices)
    mean_shares = sum_by(cells, shares * weights, problem.block_count)
    deviations = sum_by(cells, np.abs(shares - mean_shares[cells]) * weights, problem.block_count)
    is_fractional = np.bincount(cells, minlength=problem.block_count) > 1
    cell = int(np.where(is_fractional, deviations, -1).argmax())
    indices, weights = indices[cells == cell], weights[cells == cell]
    split = int(np.clip(np.ceil(indices @ weights), indices.min() + 1, indices.max()))
    left, right = allowed.copy(), allowed.copy()
    left[split : candidates.starts[cell + 1]] = False
    right[candidates.starts[cell] : split] = False
    return [left, right] if weights[indices < split].sum() >= 0.5 else [right, left]
