"""Recovers a primal optimal rule from the optimal duals, by randomized tie-breaking.

If few rows tie, the rule mixes small perturbations of the optimal offsets. If entire groups tie, it
applies a softmax to the tied actions, which equals a mixture of offsets with Gumbel noise.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.blas_threads import limit_blas_threads
from fairopt.errors import SolverError
from fairopt.families.prices.active_set import ActiveSet, build_active_set, find_near_ties
from fairopt.families.prices.dual_solver import DualSolution, solve_dual
from fairopt.families.prices.rule import TieBreak
from fairopt.families.prices.smoothed_dual import SmoothedDualSolver
from fairopt.families.prices.subproblem import LagrangianSubproblem
from fairopt.solvers.backend import Backend
from fairopt.solvers.column_generation import PricingResult, RestrictedMasterProblem
from fairopt.solvers.program import Program, ScaledProgram, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

logger = logging.getLogger(__name__)

_TIE_TOLERANCE = 1e-9  # relative to the score scale, as is _MAX_PERTURBATION
_MAX_PERTURBATION = 1e-5
_NOISE_SCALES = (1e-5, 1e-7, 1e-9)
_MIN_CANCELLATION_RATIO = 1e-3
_MAX_ROUNDED_TIES_PER_DUAL = 4
_MAX_BATCHED_ROWS = 2000
_SOFTMAX_TEMPERATURE = 0.05


@dataclass(frozen=True, eq=False)
class OffsetMixture:
    """Offset vectors, one per row, and their mixture weights; None if the solve found no rule."""

    result: SolveResult
    offsets: Floats | None = None
    weights: Floats | None = None
    tie_break: TieBreak | None = None


class OffsetColumnPool:
    """A fixed pool of offset vectors, as columns of a master problem. Subclasses add pricing.

    Only `rows` can change their action. `constant` is the contribution of all other rows.
    """

    block_count = 1

    def __init__(self, subproblem: LagrangianSubproblem, rows: Ints, constant: Floats) -> None:
        self.subproblem, self.rows, self.linking_offset = subproblem, rows, constant
        self.linking_variables, self.row_features = (
            subproblem.linking_variables,
            subproblem.row_features.take_rows(rows),
        )
        self._offsets: list[Floats] = []
        self._coefficients: list[Floats] = []

    def compute_linking_values(self, actions: Ints) -> Floats:
        """Return the contribution to the linking variables for each row of the matrix `actions`."""
        features, weights = self.row_features, self.subproblem.weights[self.rows]
        if len(self.rows) > _MAX_BATCHED_ROWS:
            rows = np.arange(len(self.rows))
            sums = np.array([features.sum_features(rows, each, weights) for each in actions])
        else:  # one batch avoids a Python loop over the terms for each column
            shape = (len(actions), self.subproblem.coefficients.shape[0])
            columns, rows = np.divmod(np.arange(actions.size), max(1, len(self.rows)))
            pairs, offset_indices, entries = features.compute_triplets(rows, actions.ravel())
            entries *= weights[rows[pairs]]
            flat_indices = columns[pairs] * shape[1] + offset_indices
            sums = sum_by(flat_indices, entries, shape[0] * shape[1]).reshape(shape)
        values: Floats = sums @ self.subproblem.coefficients
        return values

    def add_columns(self, offsets: Floats) -> list[int]:
        """Add a column for each row of `offsets`, and return their indices."""
        best_actions, _ = self.row_features.find_best_actions(offsets)
        self._coefficients.extend(self.compute_linking_values(best_actions))
        self._offsets.extend(offsets)
        return list(range(len(self._offsets) - len(offsets), len(self._offsets)))

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[int]:
        return PricingResult([], None)

    def get_initial_columns(self) -> list[int]:
        return list(range(len(self._offsets)))

    def get_coefficients(self, columns: Sequence[int]) -> tuple[Ints, sparse.csr_array]:
        coefficients = np.array([self._coefficients[column] for column in columns])
        return np.zeros(len(columns), dtype=np.intp), sparse.csr_array(coefficients)

    def build_mixture(
        self, result: SolveResult, columns: Sequence[int], weights: Floats
    ) -> OffsetMixture:
        offsets = np.array([self._offsets[column] for column in columns])
        return OffsetMixture(result, offsets, weights / weights.sum())


class _PerturbationPool(OffsetColumnPool):
    """Perturbations of the optimal offsets, small enough to change only how ties break."""

    def __init__(
        self,
        subproblem: LagrangianSubproblem,
        solution: DualSolution,
        scaled: ScaledProgram,
        ties: ActiveSet,
        score_scale: float,
    ) -> None:
        rows = np.unique(ties.rows)
        tied_values = subproblem.compute_linking_values(rows, solution.best_actions[rows])
        super().__init__(subproblem, rows, solution.linking_values - tied_values)
        self.optimal_offsets = subproblem.compute_offsets(solution.linking_duals)
        self.linking_units = scaled.variable_unit[self.linking_variables]
        self.rng = np.random.Generator(np.random.PCG64(0))
        scores = self.row_features.compute_scores(self.optimal_offsets)
        margins = np.append(scores.max(axis=0) - scores, solution.margins)
        min_margin = margins[margins > _TIE_TOLERANCE * score_scale].min(initial=np.inf)
        self._max_score_change = float(min(min_margin / 4, _MAX_PERTURBATION * score_scale))

    def add_perturbations(self, directions: Floats) -> list[int]:
        """Add a column for each row of `directions`, a matrix of offset vectors."""
        score_bound = self.subproblem.row_features.bound_scores(directions) or 1.0
        step_size = self._max_score_change / score_bound
        return self.add_columns(self.optimal_offsets + directions * step_size)


class _RoundingPool(_PerturbationPool):
    """Columns that round the LP's fractional rows, with one uniform variate for all rows."""

    def add_roundings(self, solution: DualSolution, ties: ActiveSet) -> None:
        if not len(self.rows):
            self.add_columns(self.optimal_offsets[None, :])
            return
        representatives = np.unique(ties.candidate_indices, return_index=True)[1]
        rows, actions = ties.rows[representatives], ties.actions[representatives]
        best_actions = solution.best_actions[rows]
        distributions = np.eye(self.row_features.layout.action_count)[best_actions]
        is_fractional = np.isin(rows, solution.fractional_rows)
        indices = np.searchsorted(solution.fractional_rows, rows[is_fractional])
        distributions[is_fractional] = solution.fractional_probabilities[indices]
        cumulative = distributions.cumsum(axis=1)
        cumulative /= cumulative[:, -1:]
        breakpoints = np.unique(np.append(cumulative, 0))
        midpoints = (breakpoints[1:] + breakpoints[:-1]) / 2
        rounded_actions = (cumulative < midpoints[:, None, None]).sum(axis=2)
        gains = (rounded_actions == actions).astype(float) - (rounded_actions == best_actions)
        coefficients = ties.candidates.coefficients.toarray() / self.linking_units
        directions = np.linalg.lstsq(coefficients, gains.T, 1e-10)[0].T
        # Noise removes exact ties, which rounding error would otherwise decide.
        noise = self.rng.normal(size=directions.shape) * _NOISE_SCALES[0] * np.abs(directions).max()
        self.add_perturbations(
            ((directions + noise) / self.linking_units) @ self.subproblem.coefficients.T
        )


class _TiePricingProblem(_PerturbationPool):
    """Prices columns by breaking ties in the direction of the master problem's duals."""

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[int]:
        # Large noise breaks ties robustly, but can hide a small positive reduced cost.
        for noise_scale in _NOISE_SCALES:
            column = self.add_best_column(linking_duals, noise_scale)
            reduced_cost = self._coefficients[column] @ linking_duals - convexity_duals[0]
            if reduced_cost > SOLVER_TOLERANCE / 100:
                return PricingResult([column], None)
        return PricingResult([], None)

    def add_best_column(self, linking_duals: Floats, noise_scale: float) -> int:
        """Add the column that is optimal for `linking_duals` plus relative Gaussian noise."""
        dual_norm = np.abs(linking_duals * self.linking_units).max()
        noise = self.rng.normal(size=len(linking_duals)) * noise_scale * dual_norm
        direction = self.subproblem.compute_offsets(linking_duals + noise / self.linking_units)
        return self.add_perturbations(direction[None, :])[0]


@limit_blas_threads()
def solve_offset_mixture(
    program: Program, subproblem: LagrangianSubproblem, backend: Backend, allow_softmax: bool = True
) -> OffsetMixture:
    """Return an optimal mixture of offset vectors for `program`.

    A softmax gives every tied action a positive probability, at an unreported point of the optimal
    face. If `allow_softmax` is false, the result's values are those that the mixture attains.
    """
    solution = solve_dual(program, subproblem, backend)
    if isinstance(solution, Status):
        return OffsetMixture(SolveResult(solution))
    assert solution.result.duals is not None
    offsets = subproblem.compute_offsets(solution.linking_duals)
    if not program.row_count:
        return OffsetMixture(solution.result, offsets[None, :], np.ones(1))
    scaled = program.scale_program()
    duals = solution.result.duals * scaled.row_unit / scaled.objective_unit
    face = replace(
        scaled, matrix=scaled.matrix.restrict_to_optimal_face(duals, SOLVER_TOLERANCE / 10)
    )
    score_scale = _compute_score_scale(program, subproblem, solution.linking_duals)
    tie_margin, best_actions = _TIE_TOLERANCE * score_scale, solution.best_actions
    rows = np.flatnonzero(solution.margins <= tie_margin)
    switches = find_near_ties(subproblem, solution.linking_duals, best_actions, rows, tie_margin)
    ties = build_active_set(subproblem, scaled, best_actions, *switches, subproblem.weights)
    tie_count = len(ties.candidates)
    logger.debug("Primal recovery: %d tied rows, %d candidates", len(rows), tie_count)

    def find_mixture(pool: OffsetColumnPool) -> OffsetMixture | None:
        mixture = RestrictedMasterProblem(face, pool, backend.deadline).find_feasible_solution()
        if mixture.weights is None:  # rounding error in the duals can make the face too small
            mixture = RestrictedMasterProblem(scaled, pool, backend.deadline).generate_columns()
            gap = solution.result.objective / scaled.objective_unit - mixture.result.objective
            if gap > SOLVER_TOLERANCE:
                return None
        if mixture.weights is None:
            return None
        result = replace(solution.result, values=scaled.unscale_result(mixture.result).values)
        return pool.build_mixture(result, mixture.columns, mixture.weights)

    if tie_count <= _MAX_ROUNDED_TIES_PER_DUAL * len(subproblem.linking_variables):
        roundings = _RoundingPool(subproblem, solution, scaled, ties, score_scale)
        roundings.add_roundings(solution, ties)
        if mixture := find_mixture(roundings):
            return mixture
    if tie_count and allow_softmax:
        zero_cost = replace(face, matrix=replace(face.matrix, cost=np.zeros(len(face.matrix.cost))))
        solver = SmoothedDualSolver(
            zero_cost, subproblem.linking_variables, float(subproblem.weights.sum())
        )
        residual = solver.solve_to_tolerance(
            solution.linking_values, ties.candidates, _SOFTMAX_TEMPERATURE, backend.deadline
        )
        if residual <= 5 * SOLVER_TOLERANCE:
            temperature = _SOFTMAX_TEMPERATURE * solver.temperature_unit
            logit_offsets = subproblem.compute_offsets(solver.linking_duals) / temperature
            tie_break = TieBreak(tie_margin, logit_offsets)
            return OffsetMixture(solution.result, offsets[None, :], np.ones(1), tie_break)
    # A softmax reaches only the interior of the tied rows' polytope; its vertices span all of it.
    if tie_count:
        pricing = _TiePricingProblem(subproblem, solution, scaled, ties, score_scale)
        pricing.add_best_column(1 / pricing.linking_units, _NOISE_SCALES[0])
        if mixture := find_mixture(pricing):
            return mixture
    if backend.deadline.expired:
        return OffsetMixture(SolveResult(Status.LIMIT_REACHED))
    raise SolverError(
        "the optimal probabilities were found, but no mixture of score offsets attains them. The "
        "usual cause is values or weights that span many orders of magnitude. Clip the extremes."
    )


def _compute_score_scale(
    program: Program, subproblem: LagrangianSubproblem, linking_duals: Floats
) -> float:
    """Return the magnitude of the scores, to which tolerances are relative.

    Duals can cancel, as a budget's does with the value that it limits, and leave only rounding
    error. The objective's offsets and the uncancelled sum therefore give a lower bound.
    """
    offsets = [
        subproblem.compute_offsets(linking_duals),
        subproblem.compute_offsets(program.to_standard_form().cost[subproblem.linking_variables]),
        _MIN_CANCELLATION_RATIO * (abs(subproblem.coefficients) @ np.abs(linking_duals)),
    ]
    return subproblem.row_features.bound_scores(np.array(offsets)) or 1.0
