"""Solves the Lagrangian dual without an LP variable for every row.

Annealing the smoothed dual refines the duals until few rows are near a tie. An exact LP then lets
this active set switch actions, with all other rows fixed. Its duals give a Lagrangian bound over
all rows, and switches with positive reduced cost join the active set until the gap closes.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts, sum_by
from fairopt.families.prices.active_set import ActiveSet, build_active_set, find_near_ties
from fairopt.families.prices.smoothed_dual import SOFTMAX_CUTOFF, SmoothedDualSolver
from fairopt.families.prices.subproblem import LagrangianSubproblem
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

logger = logging.getLogger(__name__)

_INITIAL_TEMPERATURE = 0.05
_LOW_TEMPERATURE_THRESHOLD = 0.01
_MIN_TEMPERATURE = 1e-9
_ANNEALING_FACTOR = 3.0
_MAX_ANNEALING_STAGES = 60
_LP_CANDIDATES_PER_DUAL = 25
_SAMPLES_PER_DUAL = 300
_SAMPLE_GROWTH_FACTOR = 4
_RESTART_THRESHOLD = 10
_GAP_TOLERANCE = SOLVER_TOLERANCE / 10
_MAX_SMOOTHED_CONSTRAINTS = 2000  # the Newton system is dense


@dataclass(frozen=True, eq=False)
class DualIterate:
    """The solution of the Lagrangian subproblem at `linking_duals`."""

    linking_duals: Floats
    best_actions: Ints
    margins: Floats
    linking_values: Floats


@dataclass(frozen=True, eq=False)
class DualSolution(DualIterate):
    """An optimal iterate, with the program's solution and bound in `result`.

    In that solution each row takes its best action, except that `fractional_rows` have the
    action distributions `fractional_probabilities`.
    """

    result: SolveResult
    fractional_rows: Ints
    fractional_probabilities: Floats


def solve_dual(
    program: Program, subproblem: LagrangianSubproblem, backend: Backend
) -> DualSolution | Status:
    """Return the optimal duals of `program`, or the status with which the search failed."""
    solver = DualSolver(program, subproblem, backend)
    iterate = solver.evaluate_iterate(program.to_standard_form().cost[subproblem.linking_variables])
    if not program.row_count:
        return solver.solve_exactly(iterate, 0.0)
    features = subproblem.row_features
    is_small = features.row_count * features.layout.action_count <= solver.target_lp_size
    if is_small or backend.solver is not None or program.row_count > _MAX_SMOOTHED_CONSTRAINTS:
        return solver.solve_exactly(iterate, np.inf)
    estimate = solver.estimate_duals(iterate)
    return estimate if isinstance(estimate, Status) else solver.solve_exactly(*estimate)


class DualSolver:
    """The annealing phase, `estimate_duals`, and the active-set phase, `solve_exactly`."""

    def __init__(
        self, program: Program, subproblem: LagrangianSubproblem, backend: Backend
    ) -> None:
        self.program, self.subproblem, self.backend = program, subproblem, backend
        self.scaled = program.scale_program()
        self.target_lp_size = max(1000, _LP_CANDIDATES_PER_DUAL * len(subproblem.linking_variables))

    def evaluate_iterate(
        self, linking_duals: Floats, previous: DualIterate | None = None
    ) -> DualIterate:
        """Solve the subproblem. If few actions differ from `previous`, update its sums."""
        subproblem = self.subproblem
        offsets = subproblem.compute_offsets(linking_duals)
        actions, margins = subproblem.row_features.find_best_actions(offsets)
        changed = subproblem.all_rows
        if previous is not None:
            changed = np.flatnonzero(actions != previous.best_actions)
        if previous is None or len(changed) > len(actions) // 3:
            total = subproblem.compute_linking_values(subproblem.all_rows, actions)
            return DualIterate(linking_duals, actions, margins, subproblem.constant + total)
        change = subproblem.compute_linking_values(changed, actions[changed])
        change -= subproblem.compute_linking_values(changed, previous.best_actions[changed])
        return DualIterate(linking_duals, actions, margins, previous.linking_values + change)

    def estimate_duals(self, iterate: DualIterate) -> tuple[DualIterate, float, Floats] | Status:
        """Anneal the smoothed dual from `iterate`.

        Returns a nearly optimal iterate, the largest margin at which a row may still switch its
        action, and the linking duals extrapolated to zero temperature.
        """
        subproblem, deadline = self.subproblem, self.backend.deadline
        temperature = _INITIAL_TEMPERATURE
        solver = SmoothedDualSolver(
            self.scaled, subproblem.linking_variables, float(subproblem.weights.sum())
        )
        candidates_per_row = float(subproblem.row_features.layout.action_count)
        sample_size = _SAMPLES_PER_DUAL * len(subproblem.linking_variables)
        failure_count, restart_count, previous_count, allow_sampling = 0, 0, np.inf, True
        for stage in range(_MAX_ANNEALING_STAGES):
            if deadline.expired:
                return Status.LIMIT_REACHED
            max_margin = SOFTMAX_CUTOFF * temperature * solver.temperature_unit
            near_rows = np.flatnonzero(iterate.margins <= max_margin)
            rows: Ints = near_rows
            weights = subproblem.weights
            if allow_sampling and len(near_rows) * candidates_per_row > sample_size:
                rows, weights = self._sample_rows(near_rows, sample_size / candidates_per_row)
            switches = find_near_ties(
                subproblem, iterate.linking_duals, iterate.best_actions, rows, max_margin
            )
            candidates = build_active_set(
                subproblem, self.scaled, iterate.best_actions, *switches, weights
            ).candidates
            candidates_per_row = max(len(candidates), 1) / max(len(rows), 1)
            count = candidates_per_row * len(near_rows)
            logger.debug("Stage %d: temperature %.3g, %d candidates", stage, temperature, count)
            is_final = count <= self.target_lp_size or temperature < _MIN_TEMPERATURE
            if is_final and not failure_count:
                break
            has_converged = len(candidates) > 0 and solver.optimize_duals(
                iterate.linking_values, candidates, temperature, deadline
            )
            # Near ties scale with the temperature. The rest are exact, and stay at any temperature.
            inexact_count = (previous_count - count) / (_ANNEALING_FACTOR - 1)
            if temperature < _LOW_TEMPERATURE_THRESHOLD:
                is_small = inexact_count <= _ANNEALING_FACTOR * self.target_lp_size
                if not has_converged:
                    sample_size *= _SAMPLE_GROWTH_FACTOR
                elif is_small and len(rows) == len(near_rows):
                    solver.optimize_duals(
                        iterate.linking_values, candidates, temperature, deadline, 0.02
                    )
                    iterate = self.evaluate_iterate(solver.linking_duals, iterate)
                    return iterate, max_margin, solver.estimate_limit_duals(_ANNEALING_FACTOR)
                elif inexact_count < count / 3:
                    allow_sampling = False  # sampling noise in exact ties dominates the other duals
            failure_count = 0 if has_converged else failure_count + 1
            if has_converged:
                solver.reduce_temperature(_ANNEALING_FACTOR)
                previous_count, temperature = count, temperature / _ANNEALING_FACTOR
            iterate = self.evaluate_iterate(solver.linking_duals, iterate)
            if failure_count > 1 + 4 * restart_count:
                if self._is_infeasibility_certificate(iterate):
                    return Status.INFEASIBLE
                # Annealing can cycle. Allow fewer restarts the smaller the exact LP would be.
                restart_count += previous_count < np.inf
                if restart_count > max(1, count / (_RESTART_THRESHOLD * self.target_lp_size)):
                    break
                solver.reset_history()
                sample_size *= _SAMPLE_GROWTH_FACTOR if restart_count else 1
                previous_count, temperature = np.inf, temperature * _ANNEALING_FACTOR
        return iterate, max_margin, iterate.linking_duals

    def _sample_rows(self, rows: Ints, sample_size: float) -> tuple[Ints, Floats]:
        """Return a Poisson sample of `rows`, and Horvitz-Thompson weights indexed by row."""
        importance = self._row_importance[rows]
        inclusion = np.minimum(1.0, importance * (sample_size / importance.sum()))
        is_sampled = self._uniform_variates[rows] < inclusion
        sample, weights = rows[is_sampled], np.empty(len(self._uniform_variates))
        weights[sample] = self.subproblem.weights[sample] / inclusion[is_sampled]
        return sample, weights

    @cached_property
    def _uniform_variates(self) -> Floats:
        return np.random.Generator(np.random.PCG64(0)).random(len(self.subproblem.weights))

    @cached_property
    def _row_importance(self) -> Floats:
        """Each row's share of the weight of its smallest group, so that no group is missed."""
        weights = self.subproblem.weights
        min_totals = np.full(len(weights), weights.sum())
        for grouping, codes in self.subproblem.row_features.codes.items():
            if codes is not None:
                group_totals = sum_by(codes, weights, len(grouping.keys) + 1)
                np.minimum(min_totals, group_totals.take(codes), out=min_totals)
        importance: Floats = (weights + 1e-300) / (min_totals + 1e-300)
        return importance

    def _is_infeasibility_certificate(self, iterate: DualIterate) -> bool:
        """Return whether the duals separate attainable from feasible linking values."""
        variables, program = (
            Affine.from_variables(self.subproblem.linking_variables),
            self.program.copy(),
        )
        bounds, duals = self.subproblem.linking_bounds, iterate.linking_duals
        program.add_rows("linking bounds", variables, -bounds, bounds)
        program.objective = (variables * -duals).sum_entries()
        result = self.backend.solve_program(program)
        tolerance = 10 * SOLVER_TOLERANCE * np.abs(duals * bounds).max()
        is_separated = result.bound + duals @ iterate.linking_values < -tolerance
        return result.status is Status.INFEASIBLE or bool(is_separated)

    def solve_exactly(
        self, iterate: DualIterate, max_margin: float, limit_duals: Floats | None = None
    ) -> DualSolution | Status:
        """Solve LPs over a growing active set, starting with the switches within `max_margin`.

        In a large active set, most blocks are fixed at their softmax probabilities until their
        regret is positive. The regret at `limit_duals` selects the first blocks to free.
        """
        subproblem, features = self.subproblem, self.subproblem.row_features
        action_count, best_actions = features.layout.action_count, iterate.best_actions
        added_pairs = np.empty(0, dtype=np.intp)  # encoded as row * action_count + action
        is_free_row = np.zeros(features.row_count, dtype=bool)
        margin_bound = 2 * features.bound_scores(subproblem.compute_offsets(iterate.linking_duals))
        temperature = max_margin / SOFTMAX_CUTOFF
        gap_tolerance = _GAP_TOLERANCE * self.scaled.objective_unit
        active_set, lp_size = None, self.target_lp_size
        while True:
            if active_set is None:
                near_rows = np.flatnonzero(iterate.margins <= max_margin)
                rows, actions = find_near_ties(
                    subproblem, iterate.linking_duals, best_actions, near_rows, max_margin
                )
                if len(added_pairs):
                    pairs = np.union1d(rows * action_count + actions, added_pairs)
                    rows, actions = np.divmod(pairs, action_count)
                active_set = build_active_set(
                    subproblem, self.scaled, best_actions, rows, actions, subproblem.weights
                )
            candidates = active_set.candidates
            probabilities = np.zeros(len(candidates))
            is_free_block = np.ones(len(candidates.weights), dtype=bool)
            if len(candidates) > _ANNEALING_FACTOR * lp_size and 0 < temperature < np.inf:
                probabilities = candidates.compute_softmax(iterate.linking_duals, temperature)[1]
                sample_size = lp_size * len(near_rows) // len(rows) + 1
                is_free_row[self._sample_rows(near_rows, sample_size)[0]] = True
                if limit_duals is not None:
                    order = np.argsort(-candidates.compute_regret(limit_duals, probabilities))
                    is_free_row[active_set.get_block_rows(order[: 4 * sample_size])] = True
                pair_blocks = candidates.blocks[active_set.candidate_indices]
                is_free_block = sum_by(pair_blocks, is_free_row[rows], len(is_free_block)) > 0
            solution = self._solve_active_set(iterate, active_set, probabilities, is_free_block)
            if isinstance(solution, Status):
                logger.debug("Active set of %d candidates: %s", len(candidates), solution)
                is_complete = max_margin >= margin_bound and is_free_block.all()
                if solution is Status.LIMIT_REACHED or is_complete:
                    return solution
                if is_free_block.all():
                    active_set = None
                    max_margin = max(max_margin * _ANNEALING_FACTOR, 1e-6 * margin_bound)
                lp_size = int(lp_size * _ANNEALING_FACTOR)
                continue

            bound, gap = solution.result.bound, solution.result.bound - solution.result.objective
            logger.debug("Active set of %d: bound %.9g, gap %.3g", len(candidates), bound, gap)
            if gap <= gap_tolerance:
                return solution
            freed_blocks = np.empty(0, dtype=np.intp)
            if not is_free_block.all():
                regret = candidates.compute_regret(solution.linking_duals, probabilities)
                regret *= ~is_free_block
                freed_blocks = np.argsort(-regret)[: 2 * lp_size]
                freed_blocks = freed_blocks[regret[freed_blocks] > gap_tolerance / len(regret)]
                is_free_row[active_set.get_block_rows(freed_blocks)] = True
            changed = np.flatnonzero(solution.best_actions != best_actions)
            new_pairs = np.setdiff1d(
                changed * action_count + solution.best_actions[changed],
                rows * action_count + actions,
            )
            if not len(new_pairs) and not len(freed_blocks):
                return solution
            if len(new_pairs):
                order = np.argsort(iterate.margins[new_pairs // action_count], kind="stable")
                new_pairs = new_pairs[order[: max(lp_size, len(added_pairs))]]
                added_pairs = np.union1d(added_pairs, new_pairs)
                active_set, is_free_row[added_pairs // action_count] = None, True

    def _solve_active_set(
        self,
        iterate: DualIterate,
        active_set: ActiveSet,
        fixed_probabilities: Floats,
        is_free_block: Bools,
    ) -> DualSolution | Status:
        """Solve the LP over the free blocks' candidates; the others keep `fixed_probabilities`."""
        subproblem, candidates = self.subproblem, active_set.candidates
        free = np.flatnonzero(is_free_block[candidates.blocks])
        blocks = candidates.blocks[free]
        # In units of 100 rows, one row's switch stays well above the solver's tolerances.
        program = self.program.scale_variables(max(1.0, subproblem.row_features.row_count / 100))
        switches = program.add_variables("switch", len(free), 0, 1)
        has_alternatives = np.diff(candidates.starts)[blocks] > 1
        distinct_blocks, block_codes = np.unique(blocks[has_alternatives], return_inverse=True)
        alternatives = Affine.from_variables(switches[has_alternatives])
        program.add_rows(
            "one switch", alternatives.sum_by(block_codes, len(distinct_blocks)), upper=1
        )
        block_weights = sparse.diags_array(candidates.weights[blocks])
        coefficients = block_weights @ candidates.coefficients[free]
        probabilities = fixed_probabilities * ~is_free_block[candidates.blocks]
        constant = iterate.linking_values + candidates.compute_expected_change(probabilities)
        linking_rows = program.add_linking_rows(
            subproblem.linking_variables, constant, coefficients.T, switches
        )
        result = self.backend.solve_program(program)
        if result.status is not Status.OPTIMAL or result.values is None or result.duals is None:
            return result.status

        linking_duals = result.duals[linking_rows.span]
        probabilities[free] = result.values[switches]
        updated = self.evaluate_iterate(linking_duals, iterate)
        best_change = updated.linking_values - iterate.linking_values
        gap = linking_duals @ (best_change - candidates.compute_expected_change(probabilities))
        result = replace(
            result,
            values=result.values[: self.program.column_count],
            duals=result.duals[: self.program.row_count],
            bound=result.objective + float(gap),
        )
        is_first = find_run_starts(active_set.rows)
        rows, row_indices = active_set.rows[is_first], np.cumsum(is_first) - 1
        distributions = np.zeros((len(rows), subproblem.row_features.layout.action_count))
        probabilities = np.where(probabilities > SOLVER_TOLERANCE, probabilities, 0.0)
        distributions[row_indices, active_set.actions] = probabilities[active_set.candidate_indices]
        indices, remainders = np.arange(len(rows)), np.maximum(0, 1 - distributions.sum(axis=1))
        distributions[indices, iterate.best_actions[rows]] = remainders
        is_fractional = distributions[indices, updated.best_actions[rows]] < 1 - SOLVER_TOLERANCE
        return DualSolution(
            linking_duals,
            updated.best_actions,
            updated.margins,
            updated.linking_values,
            result,
            rows[is_fractional],
            distributions[is_fractional],
        )
