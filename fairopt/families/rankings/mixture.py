"""The best mixture of offset vectors, by column generation."""

import logging
from dataclasses import replace

import numpy as np

from fairopt.errors import SolverError
from fairopt.families.rankings.pricing import OrderColumn, RankingPricingProblem
from fairopt.solvers.column_generation import MasterSolution, RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_logger = logging.getLogger(__name__)

_MIN_SMOOTHED_VARIABLES = 5
_MAX_DUAL_SMOOTHING = 0.95
_MIN_COEFFICIENT = 1e-12
# The later stages of leximin and of lexicographic objectives have no interior point, which can
# make HiGHS fail or cycle. The inequalities are then relaxed, within the tolerance of verification.
_RELAXATIONS = (0.0, 1e-10, 5e-10, 2e-9)
_DUAL_RELAXATION_FACTOR = 100
_MIN_PROVED_VIOLATION, _MAX_GAP = 1e-7, 5e-9
_MAX_PIVOTS_PER_ROW, _MAX_INTERIOR_POINT_ITERATIONS = 100, 200


def solve_order_mixture(
    scaled: ScaledProgram, pricing: RankingPricingProblem, deadline: Deadline
) -> MasterSolution[OrderColumn]:
    """Return the first proved result over `_RELAXATIONS`, or else the first that has a mixture."""
    unproved: list[MasterSolution[OrderColumn]] = []
    for relaxation in _RELAXATIONS:
        try:
            mixture = _generate_columns(scaled, pricing, deadline, relaxation)
        except SolverError:
            if relaxation == _RELAXATIONS[-1] and not unproved:
                raise
            continue
        if _is_proved(mixture.result):
            return mixture
        unproved.append(mixture)
        if deadline.expired:
            break
        _logger.debug("the master problem gave no proof at the relaxation %g", relaxation)
    return next((each for each in unproved if each.weights is not None), unproved[-1])


def _is_proved(result: SolveResult) -> bool:
    if result.status is Status.INFEASIBLE:
        return result.bound < -_MIN_PROVED_VIOLATION
    return result.status is Status.OPTIMAL and abs(result.bound - result.objective) <= _MAX_GAP


def _generate_columns(
    scaled: ScaledProgram, pricing: RankingPricingProblem, deadline: Deadline, relaxation: float
) -> MasterSolution[OrderColumn]:
    # The dual tolerance applies to each block, so each block's cost must be of magnitude 1.
    matrix, factor = scaled.matrix, pricing.block_count
    slack = relaxation * (matrix.row_lower < matrix.row_upper)
    matrix = replace(
        matrix,
        cost=matrix.cost * factor,
        offset=matrix.offset * factor,
        row_lower=matrix.row_lower - slack,
        row_upper=matrix.row_upper + slack,
    )
    master = RestrictedMasterProblem(
        replace(scaled, matrix=matrix),
        pricing,
        deadline,
        small_matrix_value=_MIN_COEFFICIENT,
        dual_feasibility_tolerance=max(SOLVER_TOLERANCE, _DUAL_RELAXATION_FACTOR * relaxation),
        simplex_iteration_limit=_MAX_PIVOTS_PER_ROW * (len(slack) + factor + 10),
        ipm_iteration_limit=_MAX_INTERIOR_POINT_ITERATIONS,
    )
    if (dimension := len(pricing.linking_variables) / factor) >= _MIN_SMOOTHED_VARIABLES:
        master.dual_smoothing = min(1 - 3 / dimension, _MAX_DUAL_SMOOTHING)
    mixture = master.generate_columns(SOLVER_TOLERANCE * factor)
    if mixture.weights is not None:
        pricing.record_solution(mixture.columns, mixture.weights)
    units = ScaledProgram(matrix, np.ones(len(matrix.cost)), np.ones(len(slack)), 1 / factor)
    return replace(mixture, result=units.unscale_result(mixture.result))
