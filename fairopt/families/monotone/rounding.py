"""One deterministic monotone map per cell, by node-limited MIPs near the best mixture.

The mixture is the dual bound. The result is proved optimal only if it attains that bound, or if a
MIP over all the thresholds finishes.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.families.monotone.search import (
    MonotonePricingProblem,
    MonotoneSolution,
    solve_monotone_mixture,
)
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS, Highs
from fairopt.solvers.program import Program, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_MAX_EXACT_KEYS, _NEIGHBORHOOD_KEYS = 1000, 400
_MIN_GRID_SIZE = 8
# Each budget is in nodes times keys.
_EXACT_NODE_BUDGET, _GRID_NODE_BUDGET, _NEIGHBORHOOD_NODE_BUDGET = 200_000, 100_000, 20_000
_TARGET_GAP = 1e-4  # of the scaled objective
_RADII = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128])
_SHARE_DECIMALS, _OUTPUT_DECIMALS = 10, 6
_MAX_STEP_MULTIPLE = 100


@dataclass(frozen=True, eq=False)
class MonotoneRounding:
    problem: MonotonePricingProblem
    outputs: tuple[float, ...]
    backend: Backend

    def solve_program(self, program: Program) -> MonotoneSolution:
        """Return the best map found. The status is `LIMIT_REACHED` unless the result is proved."""
        problem, found = self.problem, list[MonotoneSolution]()
        if problem.level_count * len(problem.candidates) <= _MAX_EXACT_KEYS:
            found.append(self._solve_mip(program, problem.get_all_keys(), _EXACT_NODE_BUDGET, 0))
            if found[0].result.status is not Status.LIMIT_REACHED:
                return found[0]
        mixture = solve_monotone_mixture(program.relax_integrality(), problem, self.backend)
        if mixture.result.status is Status.INFEASIBLE:
            return mixture
        bound = min(each.result.bound for each in (*found, mixture))
        unit = program.scale_program().objective_unit
        if mixture.probabilities is not None:
            found.append(self._round_mixture(program, mixture))
            if _select_best(found).result.objective < bound - 10 * _TARGET_GAP * unit:
                found += self._search_common_shares(program, mixture)
                found += self._search_grid(program)
        if not found:
            return mixture
        best = _select_best(found)
        is_proved = best.result.objective >= bound - SOLVER_TOLERANCE * unit
        status = Status.OPTIMAL if is_proved else Status.LIMIT_REACHED
        return replace(best, result=replace(best.result, status=status, bound=bound))

    def _round_mixture(
        self, program: Program, mixture: MonotoneSolution, allowed: Ints | None = None
    ) -> MonotoneSolution:
        """Search the `allowed` candidates near the mean threshold of each level and cell."""
        problem, starts = self.problem, self.problem.candidates.starts
        if allowed is None:
            allowed = np.arange(len(problem.candidates))
        centers = allowed.searchsorted(self._compute_mean_indices(mixture).round())
        radii = _RADII[: max(2, _NEIGHBORHOOD_KEYS // (2 * centers.size))]
        limits = allowed.searchsorted(starts[:-1]), allowed.searchsorted(starts[1:] - 1)
        neighbors = [np.clip(centers + offset, *limits) for offset in (0, *radii, *-radii)]
        keys = problem.get_keys(allowed[np.hstack(neighbors)])
        return self._solve_mip(program, keys, _NEIGHBORHOOD_NODE_BUDGET, _TARGET_GAP)

    def _search_grid(self, program: Program) -> list[MonotoneSolution]:
        """Search evenly spaced thresholds, and then near the best of them.

        A group-blind mixture draws thresholds that are far apart, so no good map is near its mean.
        """
        problem, starts = self.problem, self.problem.candidates.starts
        grid_size = _NEIGHBORHOOD_KEYS // (problem.level_count * (len(starts) - 1))
        if grid_size < _MIN_GRID_SIZE:
            return []
        grid = np.linspace(starts[:-1], starts[1:] - 1, grid_size).round().astype(np.intp)
        keys = problem.get_keys(grid.ravel())
        coarse = self._solve_mip(program, keys, _GRID_NODE_BUDGET, _TARGET_GAP)
        if coarse.probabilities is None:
            return []
        return [coarse, self._round_mixture(program, coarse)]

    def _search_common_shares(
        self, program: Program, mixture: MonotoneSolution
    ) -> list[MonotoneSolution]:
        """Search for maps that meet an exact parity, whose level few rules can attain.

        Thresholds that select the same share of every cell, such as the constant rules, give an
        attainable level. With that level fixed, each cell can reach it in better ways.
        """
        problem, candidates = self.problem, self.problem.candidates
        shares = np.split(
            candidates.compute_selected_share(np.arange(len(candidates))), candidates.starts[1:-1]
        )
        shares = [(each / (each[-1] or 1)).round(_SHARE_DECIMALS) for each in shares]
        is_common = np.isin(np.concatenate(shares), reduce(np.intersect1d, shares))
        is_common[candidates.constant_rule_indices] = True
        constant_keys = problem.get_keys(candidates.constant_rule_indices)
        found = [self._solve_mip(program, constant_keys, _EXACT_NODE_BUDGET, 0)]
        if is_common.sum() > 2 * candidates.cells.size:
            found.append(self._round_mixture(program, mixture, np.flatnonzero(is_common)))

        is_level = program.to_standard_form().cost == 0
        is_level[problem.linking_variables] = False
        levels = np.flatnonzero(is_level)
        if not len(levels) or (values := _select_best(found).result.values) is None:
            return found
        targets = [values[levels]]
        if len(levels) == 1 and mixture.result.values is not None:
            targets += self._round_mean_output(mixture.result.values[levels])
        for target in targets:
            fixed = program.copy()
            fixed.add_rows("fixed level", Affine.from_variables(levels), target, target)
            mixture = solve_monotone_mixture(fixed.relax_integrality(), problem, self.backend)
            if mixture.probabilities is not None:
                found.append(self._round_mixture(fixed, mixture))
        return found

    def _round_mean_output(self, mean: Floats) -> list[Floats]:
        """Return the nearest mean that a cell of any size attains, if it need not be an output.

        Those means are spaced by the greatest common divisor of the steps between the outputs.
        """
        steps = (np.diff(self.outputs) * 10**_OUTPUT_DECIMALS).round()
        if steps.min() < 1 or steps.max() > 2**53:
            return []
        divisor = np.gcd.reduce(steps.astype(np.int64))
        if not steps.min() / _MAX_STEP_MULTIPLE <= divisor < steps.max():
            return []
        spacing, origin = divisor / 10**_OUTPUT_DECIMALS, self.outputs[0]
        return [origin + spacing * ((mean - origin) / spacing).round()]

    def _compute_mean_indices(self, mixture: MonotoneSolution) -> Floats:
        """Return the expected candidate index for each level (first axis) and cell."""
        assert mixture.probabilities is not None
        candidates, cell_count = self.problem.candidates, self.problem.candidates.cells.size
        levels, previous, indices = self.problem.split_keys(mixture.keys)
        counts = sum_by(
            levels * cell_count + candidates.cell_indices[indices],
            mixture.probabilities * (indices - previous),
            self.problem.level_count * cell_count,
        )
        return candidates.starts[:-1] + counts.reshape(-1, cell_count)

    def _solve_mip(
        self, program: Program, keys: Ints, node_budget: int, gap: float
    ) -> MonotoneSolution:
        mip = program.copy()
        variables, _ = self.problem.add_formulation(mip, keys, integer=True)
        scaled = mip.scale_program()
        highs = Highs(
            scaled.matrix,
            self.backend.deadline,
            mip_max_nodes=max(10, node_budget // len(keys)),
            mip_abs_gap=max(gap, SOLVER_TOLERANCE),
            **SMALL_MIP_OPTIONS,
        )
        result = scaled.unscale_result(highs.solve_model())
        probabilities = None if result.values is None else result.values[variables].round()
        return MonotoneSolution(result, keys, probabilities)


def _select_best(solutions: list[MonotoneSolution]) -> MonotoneSolution:
    return max(solutions, key=lambda solution: solution.result.objective)
