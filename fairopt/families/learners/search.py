"""Column generation over thresholds of fitted models, with two pricing steps.

Thresholds of the fitted models are priced until none has positive reduced cost. Only then is the
estimator refitted, with costs from the dual values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.families.thresholds.candidates import ThresholdCandidates
from fairopt.families.thresholds.nested_thresholds import find_nested_thresholds
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS
from fairopt.solvers.column_generation import MasterSolution, PricingResult, RestrictedMasterProblem
from fairopt.solvers.convergence import ConvergenceMonitor
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, ScaledProgram, Status
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE, SOLVER_TOLERANCE

type ModelThresholds = tuple[int, tuple[int, ...]]
"""A model's index and, for each action above the first, the index of its candidate threshold."""

_MAX_FITS = 20
_MIN_RELATIVE_IMPROVEMENT = 3e-4
_DUAL_STEP_SIZES = (1.0, 0.5, 0.25)
_MAX_PRICING_ROUNDS = 40
_MAX_RETAINED_COLUMNS = 400
_MAX_MIP_CANDIDATES = 2000


@dataclass(eq=False)
class LearnerPricingProblem:
    """Pricing over all nondecreasing maps from one fitted model's score to the ordered actions."""

    candidate_sets: list[ThresholdCandidates]
    level_count: int
    linking_variables: Ints
    linking_offset: Floats
    coefficients: sparse.csr_array
    block_count: int = 1
    round_count: int = 0
    last_duals: Floats = field(init=False)
    _coefficient_cache: dict[ModelThresholds, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.last_duals = np.zeros(
            len(self.linking_variables)
        )  # the deadline can expire before any pricing

    def get_initial_columns(self) -> list[ModelThresholds]:
        """Return the constant rules, which satisfy every parity constraint."""
        last_index, levels = len(self.candidate_sets[0]) - 1, self.level_count
        return [(0, (last_index,) * n + (0,) * (levels - n)) for n in range(levels + 1)]

    def get_coefficients(self, columns: Sequence[ModelThresholds]) -> tuple[Ints, sparse.csr_array]:
        cache = self._coefficient_cache
        for model, indices in columns:
            if (model, indices) not in cache:
                moments = self.candidate_sets[model].get_cumulative_moments(np.array(indices))
                cache[model, indices] = self.coefficients.T @ moments.toarray().ravel()
        coefficients = sparse.csr_array(np.array([cache[column] for column in columns]))
        return np.zeros(len(columns), dtype=np.intp), coefficients

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[ModelThresholds]:
        """Price each fitted model. The returned maximum does not cover models not yet fitted."""
        self.last_duals, self.round_count = linking_duals, self.round_count + 1
        moment_duals = (self.coefficients @ linking_duals).reshape(self.level_count, -1).T
        optima = [
            find_nested_thresholds(np.cumsum(candidates.increments @ moment_duals, axis=0).T[::-1])
            for candidates in self.candidate_sets
        ]
        columns = [
            (model, tuple(indices))
            for model, (indices, value) in enumerate(optima)
            if value > convexity_duals[0] + OBJECTIVE_TOLERANCE
        ]
        is_tailing_off = self.level_count > 1 and self.round_count > _MAX_PRICING_ROUNDS
        maximum = max(value for _, value in optima)
        return PricingResult([] if is_tailing_off else columns, np.array([maximum]))


def solve_learner_mixture(
    program: Program,
    problem: LearnerPricingProblem,
    initial_columns: Sequence[ModelThresholds],
    refit: Callable[[Floats], object] | None,
    deadline: Deadline,
    randomize: bool,
) -> MasterSolution[ModelThresholds]:
    """Optimize `program` over mixtures of thresholded models. The result has no dual bound.

    `refit(linking_duals)` may append a model to `problem.candidate_sets`.
    """
    scaled = program.scale_program()
    master, solution = _solve_master(scaled, problem, initial_columns, deadline, SOLVER_TOLERANCE)
    monitor = ConvergenceMonitor(
        "model fitting", deadline, solution, max_stall_count=len(_DUAL_STEP_SIZES)
    )
    if refit is not None:
        monitor.record_iteration(solution, solution.result.objective)
    # Dual stabilization: each fit that brings no improvement shortens the step from the center.
    center = master.compute_linking_duals(np.zeros(scaled.matrix.rows.shape[0]))
    while refit is not None and monitor.iteration_count <= _MAX_FITS and not monitor.should_stop():
        duals = center + _DUAL_STEP_SIZES[monitor.stall_count] * (problem.last_duals - center)
        refit(duals)
        is_feasible, value = _rank_solution(monitor.incumbent)
        min_improvement = _MIN_RELATIVE_IMPROVEMENT * abs(value)
        columns = [*monitor.incumbent.columns, *master.columns[-_MAX_RETAINED_COLUMNS:]]
        gap = min_improvement / 3 if problem.level_count > 1 and is_feasible else SOLVER_TOLERANCE
        master, solution = _solve_master(scaled, problem, columns, deadline, gap)
        has_improved = _rank_solution(solution) > (is_feasible, value + min_improvement)
        if has_improved:
            center = duals
        solution = max(monitor.incumbent, solution, key=_rank_solution)
        monitor.record_iteration(solution, solution.result.objective, is_stalled=not has_improved)
    if not randomize and solution.weights is not None:
        solution = _find_best_column(scaled, problem, master.columns, deadline)
    result = replace(scaled.unscale_result(solution.result), bound=np.inf, is_degenerate=False)
    if solution.weights is None and deadline.expired:
        result = replace(result, status=Status.LIMIT_REACHED)
    return replace(solution, result=result)


def _solve_master(
    scaled: ScaledProgram,
    problem: LearnerPricingProblem,
    columns: Sequence[ModelThresholds],
    deadline: Deadline,
    gap: float,
) -> tuple[RestrictedMasterProblem[ModelThresholds], MasterSolution[ModelThresholds]]:
    problem.round_count = 0
    columns = list(dict.fromkeys([*problem.get_initial_columns(), *columns]))
    master = RestrictedMasterProblem(scaled, problem, deadline, columns)
    return master, master.generate_columns(gap)


def _rank_solution(solution: MasterSolution[ModelThresholds]) -> tuple[bool, float]:
    """Return (True, objective) if `solution` is feasible, else (False, -constraint violation)."""
    result = solution.result
    return (False, min(result.bound, 0.0)) if solution.weights is None else (True, result.objective)


def _find_best_column(
    scaled: ScaledProgram,
    problem: LearnerPricingProblem,
    columns: list[ModelThresholds],
    deadline: Deadline,
) -> MasterSolution[ModelThresholds]:
    """Select one column by MIP, from `columns` and, for two actions, a grid of thresholds."""
    for model, candidates in enumerate(problem.candidate_sets if problem.level_count == 1 else ()):
        stride = 1 + len(candidates) * len(problem.candidate_sets) // _MAX_MIP_CANDIDATES
        columns = columns + [(model, (index,)) for index in range(0, len(candidates), stride)]
    solution = RestrictedMasterProblem(
        scaled, problem, deadline, list(dict.fromkeys(columns)), integer=True, **SMALL_MIP_OPTIONS
    ).solve_without_pricing()
    if solution.weights is None:
        return solution
    column = solution.columns[int(solution.weights.argmax())]
    return MasterSolution(solution.result, [column], np.ones(1))
