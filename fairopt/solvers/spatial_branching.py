"""Spatial branch and bound on the common levels of ratio constraints.

A node is a box of levels, bounded by the LP in which each ratio may use any level in the box. With
one level, the dual values at the interval's endpoints give a much tighter bound. With several,
bound tightening restricts the denominators, and McCormick envelopes relax each product of a level
and a denominator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.bilinear_relaxation import BilinearRelaxation, RatioConstraints
from fairopt.solvers.branch_and_bound import BranchAndBound, Node
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.welfare.objective import Solve

_GAP_TOLERANCE = 3e-8
_LEVEL_TOLERANCE = 4e-9
_MIN_RELATIVE_WIDTH = 1e-12
# The least fraction of an interval that each child receives.
_MIN_SPLIT_FRACTION, _MIN_BALANCED_SPLIT_FRACTION = 1e-4, 0.1
_TIGHTENING_MARGIN = 1e-7
_MAX_NEWTON_STEPS = 4
# Bound tightening costs two solves per ratio, so without an incumbent it waits for narrower boxes.
_TIGHTENING_WIDTH, _TIGHTENING_WIDTH_WITHOUT_INCUMBENT = 0.3, 0.003


@dataclass(frozen=True, eq=False)
class FixedLevelSolution:
    """The LP's optimum at one level, with its derivative `slope` with respect to that level.

    `slope` is the inner product of `sensitivities` and the denominators.
    """

    objective: float
    sensitivities: Floats
    slope: float


@dataclass(eq=False)
class BranchNode(Node):
    """A box of levels from `lower` to `upper`, with bounds on the denominators."""

    lower: Floats
    upper: Floats
    min_denominators: Floats
    max_denominators: Floats
    allows_unbalanced_split: bool = True
    width_at_tightening: float = np.inf

    @property
    def normalized_bounds(self) -> tuple[Floats, Floats]:
        """The bounds under t / (1 + t), which puts rates and unbounded odds on one scale."""
        return self.lower / (1 + self.lower), self.upper / (1 + self.upper)

    @property
    def width(self) -> float:
        return float(np.ptp(self.normalized_bounds, axis=0).max())

    @property
    def midpoint(self) -> Floats:
        midpoint: Floats = 1 / (1 - np.mean(self.normalized_bounds, axis=0)) - 1
        return midpoint


def branch_on_ratio_levels[Payload](
    ratios: Sequence[RatioConstraints],
    solve: Solve[Payload],
    deadline: Deadline,
    empty_payload: Payload,
) -> Solve[Payload]:
    """Wrap `solve` so that it also enforces `ratios`."""
    return lambda program: SpatialBranchAndBound(
        BilinearRelaxation(ratios, program), solve, deadline, empty_payload
    ).run_search()


class SpatialBranchAndBound[Payload](BranchAndBound[BranchNode, tuple[SolveResult, Payload]]):
    def __init__(
        self,
        relaxation: BilinearRelaxation,
        solve: Solve[Payload],
        deadline: Deadline,
        empty_payload: Payload,
    ) -> None:
        gap_tolerance = _GAP_TOLERANCE * relaxation.program.scale_program().objective_unit
        incumbent = SolveResult(Status.INFEASIBLE), empty_payload
        super().__init__("ratios", deadline, incumbent, gap_tolerance)
        self._relaxation, self._solve = relaxation, solve
        self._fixed_level_solutions: dict[float, FixedLevelSolution | None] = {}

    def run_search(self) -> tuple[SolveResult, Payload]:
        levels, denominators = self._relaxation.max_levels, self._relaxation.max_denominators
        root = BranchNode(np.inf, 0 * levels, levels, 0 * denominators, denominators)
        status, bound = self.search_tree(root)
        result, payload = self.incumbent
        return replace(result, status=status, bound=bound, duals=None, is_degenerate=False), payload

    def process_node(self, node: BranchNode) -> list[BranchNode]:
        bound, axis, split = self._bound_node(node)
        bound, width = min(bound, node.bound), node.upper[axis] - node.lower[axis]
        if not self.can_improve(bound) or width < _MIN_RELATIVE_WIDTH * (1 + split):
            self.record_discarded_bound(bound)
            return []
        above, below = (
            replace(node, bound=bound, lower=node.lower.copy(), upper=node.upper.copy())
            for _ in range(2)
        )
        above.lower[axis] = below.upper[axis] = split
        for child in (above, below):
            # Repeating an unbalanced split would hardly shrink the larger child.
            child.allows_unbalanced_split = child.upper[axis] - child.lower[axis] < 0.9 * width
        return [above, below]

    def _bound_node(self, node: BranchNode) -> tuple[float, int, float]:
        """Return a bound for `node`, the index of the level to branch on, and the split value."""
        relaxation, lower, upper = self._relaxation, node.lower[0], node.upper[0]
        if len(node.lower) == 1 and lower > 0 and upper < relaxation.max_levels[0]:
            left, right = self._solve_fixed_level(lower), self._solve_fixed_level(upper)
            if left is not None and right is not None:
                bound, fraction = self._interpolate_bound(left, right, upper - lower)
                min_fraction = (
                    _MIN_SPLIT_FRACTION
                    if node.allows_unbalanced_split
                    else _MIN_BALANCED_SPLIT_FRACTION
                )
                fraction = float(np.clip(fraction, min_fraction, 1 - min_fraction))
                return bound, 0, lower + fraction * (upper - lower)
        result = self._solve_relaxation(node)
        if len(node.lower) > 1 and result.values is not None and self.can_improve(result.bound):
            level_range = relaxation.compute_level_range(result.values)
            levels = np.clip(np.mean(level_range, axis=0), node.lower, node.upper)
            if result.duals is None:
                self._solve_subproblem(relaxation.build_interval_relaxation(levels, levels))
            elif node.width < min(_TIGHTENING_WIDTH, node.width_at_tightening / 2):
                self._polish_incumbent(levels, result.values)
                if self.objective > -np.inf or node.width < _TIGHTENING_WIDTH_WITHOUT_INCUMBENT:
                    result = self._tighten_bounds(node, result)
        midpoint = node.midpoint
        if result.values is None:
            return (-np.inf if result.status is Status.INFEASIBLE else result.bound), 0, midpoint[0]
        min_levels, max_levels = relaxation.compute_level_range(result.values)
        axis = int(((min_levels - max_levels) / (1 + midpoint) ** 2).argmax())
        # For a MIP, a split between the conflicting levels cuts this solution from both children.
        is_mip = result.duals is None
        split = (min_levels[axis] + max_levels[axis]) / 2 if is_mip else midpoint[axis]
        return result.bound, axis, float(np.clip(split, node.lower[axis], node.upper[axis]))

    def _interpolate_bound(
        self, left: FixedLevelSolution, right: FixedLevelSolution, width: float
    ) -> tuple[float, float]:
        """Return a bound over an interval, and the fraction of `width` at which to split it.

        Linearly interpolated dual values bound the objective by the chord plus a parabola.
        """
        change, rise = left.sensitivities - right.sensitivities, right.objective - left.objective
        max_changes = np.maximum(change * self._relaxation.max_denominators, change)
        curvature = max(width * float(max_changes.sum()), 1e-300)
        argmax = float(np.clip(0.5 + rise / (2 * curvature), 0, 1))
        bound = left.objective + argmax * rise + argmax * (1 - argmax) * curvature
        if not left.slope * width > rise > right.slope * width:
            return bound, 0.5
        tangent_intersection = (rise / width - right.slope) / (left.slope - right.slope)
        return bound, tangent_intersection

    def _solve_fixed_level(self, level: float) -> FixedLevelSolution | None:
        relaxation, cache = self._relaxation, self._fixed_level_solutions
        if level not in cache:
            levels = np.array([level])
            result = self._solve_subproblem(relaxation.build_interval_relaxation(levels, levels))
            cache[level] = None
            is_optimal = result.status is Status.OPTIMAL
            if is_optimal and result.values is not None and result.duals is not None:
                sensitivities = relaxation.compute_level_sensitivities(result.duals)
                slope = float(sensitivities @ relaxation.denominator.evaluate_at(result.values))
                cache[level] = FixedLevelSolution(result.bound, sensitivities, slope)
        return cache[level]

    def _solve_relaxation(self, node: BranchNode) -> SolveResult:
        if node.width_at_tightening == np.inf:
            program = self._relaxation.build_interval_relaxation(node.lower, node.upper)
        else:
            program, _ = self._build_mccormick_relaxation(node)
        return self._solve_subproblem(program)

    def _build_mccormick_relaxation(self, node: BranchNode) -> tuple[Program, Affine]:
        """Build the envelope whose error is a level's range times a denominator's range."""
        under = [(node.lower, node.min_denominators), (node.upper, node.max_denominators)]
        over = [(node.upper, node.min_denominators), (node.lower, node.max_denominators)]
        return self._relaxation.build_mccormick_relaxation(node.lower, node.upper, under, over)

    def _polish_incumbent(self, levels: Floats, values: Floats) -> None:
        """Take Newton steps, which reach a local optimum long before branching does."""
        relaxation = self._relaxation
        for _ in range(_MAX_NEWTON_STEPS):
            tangent = [(levels, relaxation.denominator.evaluate_at(values))]
            program, level_variables = relaxation.build_mccormick_relaxation(
                0 * levels, relaxation.max_levels, tangent, tangent
            )
            result = self._solve_subproblem(program)
            if result.values is None or not self.can_improve(result.objective):
                return
            levels, values = level_variables.evaluate_at(result.values), result.values

    def _tighten_bounds(self, node: BranchNode, result: SolveResult) -> SolveResult:
        """Apply optimization-based bound tightening to `node` while each pass halves its width."""
        relaxation, count = self._relaxation, len(node.max_denominators)
        while result.values is not None and self.can_improve(result.bound):
            previous_width, cutoff = node.width, self.objective + self.gap_tolerance / 2
            self.record_discarded_bound(cutoff)
            bounds_by_sign = {
                -1: np.append(node.min_denominators, node.lower),
                1: np.append(node.max_denominators, node.upper),
            }
            # These are views, so each tightened bound applies to the next solve.
            node.min_denominators, node.lower = np.split(bounds_by_sign[-1], [count])
            node.max_denominators, node.upper = np.split(bounds_by_sign[1], [count])
            margins = _TIGHTENING_MARGIN * np.append(relaxation.max_denominators, 1 + node.upper)
            for index, (sign, bounds) in product(range(len(margins)), bounds_by_sign.items()):
                program, level_variables = self._build_mccormick_relaxation(node)
                if cutoff > -np.inf:
                    program.add_rows("objective cutoff", program.objective, lower=cutoff)
                expressions = relaxation.denominator.append_entries(level_variables)
                program.objective = expressions[index : index + 1] * sign
                extreme = self._solve(program)[0]
                if extreme.status is not Status.OPTIMAL:
                    return extreme if extreme.status is Status.INFEASIBLE else result
                bounds[index] = sign * min(sign * bounds[index], extreme.bound + margins[index])
            node.width_at_tightening = node.width
            result = self._solve_relaxation(node)
            if node.width >= previous_width / 2:
                break
        return result

    def _solve_subproblem(self, program: Program) -> SolveResult:
        """Solve `program`, and update the incumbent if its ratios admit common levels."""
        result, payload = self._solve(program)
        if result.values is not None and result.objective > self.objective:
            min_levels, max_levels = self._relaxation.compute_level_range(result.values)
            if (min_levels - max_levels <= _LEVEL_TOLERANCE).all():
                values = result.values[: self._relaxation.program.column_count]
                self.update_incumbent((replace(result, values=values), payload), result.objective)
        return result
