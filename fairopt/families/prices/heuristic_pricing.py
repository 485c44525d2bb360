"""Column generation for requirements on observed labels, which a rule sees only as probabilities.

Columns are proposed from the probabilities and evaluated on the labels. The mixture satisfies the
requirements exactly, but pricing is heuristic: the dual bound is that of a rule that reads labels.
"""

import logging
from dataclasses import replace
from typing import Protocol

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Parameter
from fairopt.errors import HeuristicSearchError, SolverError
from fairopt.families.prices.primal_recovery import (
    OffsetColumnPool,
    OffsetMixture,
    solve_offset_mixture,
)
from fairopt.families.prices.subproblem import LagrangianSubproblem
from fairopt.solvers.backend import Backend
from fairopt.solvers.column_generation import PricingResult, RestrictedMasterProblem
from fairopt.solvers.program import Program, SolveResult, Status

logger = logging.getLogger(__name__)

_BIAS_CORRECTION_COUNT = 4
_MAX_ITERATIONS = 60
_MAX_COLUMNS_PER_ITERATION = 24
_ROW_EVALUATIONS_PER_ITERATION = 400_000
_STEP_SIZES = np.geomspace(1, 0.01, 8)


class ObservedStatistics(Protocol):
    """The linking variables as functions of the actions, evaluated on the observed labels."""

    def compute_linking_values(self, actions: Ints, /) -> Floats:
        """Return the linking variables when the subproblem's rows take `actions`."""

    def compute_dual_bound(self, linking_duals: Floats, /) -> float:
        """Return the maximum Lagrangian value at `linking_duals` over all choices of actions."""


class _HeuristicPricingProblem(OffsetColumnPool):
    def __init__(
        self, subproblem: LagrangianSubproblem, observed: ObservedStatistics, linking_units: Floats
    ) -> None:
        super().__init__(
            subproblem, subproblem.all_rows, np.zeros(len(subproblem.linking_variables))
        )
        self._observed, self._linking_units = observed, linking_units
        self._rng = np.random.Generator(np.random.PCG64(0))
        self.remaining_iterations = _MAX_ITERATIONS
        self.stability_center = np.zeros(subproblem.coefficients.shape[0])

    def compute_linking_values(self, actions: Ints) -> Floats:
        return np.array([self._observed.compute_linking_values(each) for each in actions])

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[int]:
        bound = np.array([self._observed.compute_dual_bound(linking_duals)])
        if not self.remaining_iterations:
            return PricingResult([], bound)
        self.remaining_iterations -= 1
        count = _ROW_EVALUATIONS_PER_ITERATION // len(self.rows)
        count = min(max(count, 2), _MAX_COLUMNS_PER_ITERATION)
        noise = self._rng.normal(size=(count, len(linking_duals)))
        noise *= np.geomspace(1e-3, 0.05, count)[:, None]
        noise *= np.abs(linking_duals * self._linking_units).max() / self._linking_units
        # The master's duals oscillate, so most columns stay near the stability center.
        directions = (
            linking_duals + noise
        ) @ self.subproblem.coefficients.T - self.stability_center
        steps = np.resize(_STEP_SIZES, count)[:, None] * directions
        improving = [
            column
            for column in self.add_columns(self.stability_center + steps)
            if self._coefficients[column] @ linking_duals - convexity_duals[0] > 1e-11
        ]
        logger.debug("Heuristic pricing: %d of %d columns improve", len(improving), count)
        return PricingResult(improving, bound)


def search_offsets_on_labels(
    program: Program,
    subproblem: LagrangianSubproblem,
    observed: ObservedStatistics,
    backend: Backend,
) -> OffsetMixture:
    """Return a mixture of offset vectors that satisfies `program` on the `observed` labels."""
    scaled, features = program.scale_program(), subproblem.row_features
    pool = _HeuristicPricingProblem(
        subproblem, observed, scaled.variable_unit[subproblem.linking_variables]
    )
    center = subproblem.compute_offsets(
        program.to_standard_form().cost[subproblem.linking_variables]
    )
    pool.add_columns(np.vstack([center, *features.layout.build_constant_offsets()]))

    # Solve on the probabilities, then shift the constant term by the residual on the labels.
    corrected = subproblem
    for _ in range(_BIAS_CORRECTION_COUNT if program.row_count else 0):
        try:
            initial = solve_offset_mixture(program, corrected, backend)
        except SolverError:  # these columns are only a warm start
            break
        if initial.offsets is None or initial.weights is None:
            break
        pool.add_columns(initial.offsets)
        center = initial.weights @ initial.offsets
        actions, _ = features.find_best_actions(center)
        expected_values = subproblem.compute_linking_values(subproblem.all_rows, actions)
        residual = observed.compute_linking_values(actions) - expected_values
        corrected = replace(subproblem, constant=residual)
    pool.stability_center = center / scaled.objective_unit

    if not program.row_count:
        pool.remaining_iterations = 0  # without constraints, pricing would only overfit the labels
    mixture = RestrictedMasterProblem(scaled, pool, backend.deadline).generate_columns()
    result = scaled.unscale_result(mixture.result)
    if mixture.weights is not None:
        result = replace(result, is_degenerate=False)
        return pool.build_mixture(result, mixture.columns, mixture.weights)
    if result.status is Status.INFEASIBLE and result.bound >= 0:
        raise HeuristicSearchError(
            t"no mixture of score offsets was found that meets the requirements on the observed "
            t"labels, though one may exist. Relax them, or omit {Parameter('label')} to solve "
            t"exactly for the probabilities."
        )
    return OffsetMixture(SolveResult(result.status))
