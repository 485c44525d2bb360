"""Column generation over mixtures of per-cell score thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, compute_group_maxima, sum_by
from fairopt._util.formatting import format_exact
from fairopt.families.thresholds.candidates import CANDIDATE_COUNT_THRESHOLD, ThresholdCandidates
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS
from fairopt.solvers.column_generation import MasterSolution, PricingResult, RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, ScaledProgram, SolveResult, Status
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE, WEIGHT_TOLERANCE

_MIN_SEGMENT_COUNT = 24
_MAX_BASIS_SEGMENTS = 128  # proving a degenerate optimum takes about one column per row
_MAX_INITIAL_COEFFICIENTS = 20_000  # with many groups in one cell, each column is dense
_MAX_TIED_CANDIDATES_PER_CELL = 48
_MAX_MIP_CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class ThresholdSolution:
    """A result, with the cell and the mixture weight of each threshold in its support."""

    result: SolveResult
    cells: Ints | None = None
    thresholds: Floats | None = None
    weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class ThresholdPricingProblem:
    """Pricing with one block per cell. `effect` maps moments to the linking variables."""

    candidates: ThresholdCandidates
    linking_variables: Ints
    linking_offset: Floats
    coefficients: sparse.csr_array
    allowed: Bools | None = None

    @property
    def block_count(self) -> int:
        return self.candidates.cells.size

    def restrict_candidates(self, allowed: Bools) -> tuple[ThresholdPricingProblem, Bools | slice]:
        """Return the problem limited to `allowed`, and the selector of the candidates it stores."""
        kept = allowed.copy()
        kept[self.candidates.constant_rule_indices] = True
        if kept.mean() > 0.5:
            return replace(self, allowed=allowed), slice(None)
        candidates = self.candidates.select_candidates(kept)
        return replace(self, candidates=candidates, allowed=allowed[kept]), kept

    def get_initial_columns(self) -> list[int]:
        candidates = self.candidates
        indices = (
            np.arange(len(candidates)) if self.allowed is None else np.flatnonzero(self.allowed)
        )
        if len(indices) > CANDIDATE_COUNT_THRESHOLD // 4:
            starts = np.searchsorted(indices, candidates.starts)
            count = min(64, _MAX_INITIAL_COEFFICIENTS // max(len(self.linking_variables), 1))
            fractions = np.linspace(0, 1, max(5, count // self.block_count))
            offsets = np.outer(np.diff(starts) - 1, fractions).round().astype(np.intp)
            indices = indices[np.unique(starts[:-1, None] + offsets)]
        columns: list[int] = indices.tolist()
        return columns

    def get_coefficients(self, columns: Sequence[int]) -> tuple[Ints, sparse.csr_array]:
        indices = np.array(columns)
        moments = self.candidates.get_cumulative_moments(indices)
        return self.candidates.cell_indices[indices], moments @ self.coefficients

    def compute_lagrangian_values(self, linking_duals: Floats) -> Floats:
        """Return each candidate's `coefficients @ linking_duals`, or -inf if it is not allowed."""
        values = self.candidates.compute_cumulative_gains(self.coefficients @ linking_duals)
        if self.allowed is not None:
            values[~self.allowed] = -np.inf
        return values

    def compute_reduced_costs(self, linking_duals: Floats) -> Floats:
        """Return each cell's maximum Lagrangian value minus that of each of its candidates."""
        values, starts = self.compute_lagrangian_values(linking_duals), self.candidates.starts
        values -= np.repeat(np.maximum.reduceat(values, starts[:-1]), np.diff(starts))
        return -values

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats
    ) -> PricingResult[int]:
        # Returning the best candidate of each segment, not only of each cell, saves most
        # iterations.
        candidates, values = self.candidates, self.compute_lagrangian_values(linking_duals)
        basis_size = min(2 * len(self.linking_variables), _MAX_BASIS_SEGMENTS)
        segment_count = max(_MIN_SEGMENT_COUNT, 3 * self.block_count, basis_size)
        segment_length = max(1, len(candidates) // segment_count)
        segment_starts = np.union1d(
            np.arange(0, len(candidates), segment_length), candidates.starts[:-1]
        )
        maxima = np.maximum.reduceat(values, segment_starts)
        cell = np.searchsorted(candidates.starts, segment_starts, side="right") - 1
        segment_stops = np.append(segment_starts[1:], len(candidates))
        improving = np.flatnonzero(
            maxima > convexity_duals[cell] + OBJECTIVE_TOLERANCE / self.block_count
        )
        indices = [
            int(segment_starts[i] + values[segment_starts[i] : segment_stops[i]].argmax())
            for i in improving
        ]
        return PricingResult(indices, compute_group_maxima(cell, maxima, self.block_count))

    def add_compact_formulation(self, program: Program, integer: bool) -> Ints:
        """Add and return a selection probability variable per cell and score."""
        candidates = self.candidates
        indices = np.flatnonzero(np.isfinite(candidates.scores))

        def get_labels(labelled: Ints) -> list[str]:
            pairs = zip(candidates.cell_indices[labelled], candidates.scores[labelled], strict=True)
            return [
                f"{candidates.cells.describe_group(cell)} at {_format_score(score)}"
                for cell, score in pairs
            ]

        variables = program.add_variables(
            "select", len(indices), 0, 1, integer=integer, labels=lambda: get_labels(indices)
        )
        successors = np.flatnonzero(np.diff(indices) == 1) + 1
        differences = Affine.from_variables(variables[successors - 1]) - Affine.from_variables(
            variables[successors]
        )
        program.add_rows(
            "higher score no lower chance",
            differences,
            0,
            labels=lambda: get_labels(indices[successors]),
        )
        program.add_linking_rows(
            self.linking_variables,
            self.linking_offset,
            (candidates.increments[indices] @ self.coefficients).T,
            variables,
        )
        return variables

    def build_solution(
        self, result: SolveResult, indices: Ints, weights: Floats
    ) -> ThresholdSolution:
        return ThresholdSolution(
            result,
            self.candidates.cell_indices[indices],
            self.candidates.get_thresholds(indices),
            weights,
        )


def _format_score(score: float) -> str:
    return format_exact(score).replace("-", "minus ")


def solve_threshold_mixture(
    program: Program,
    problem: ThresholdPricingProblem,
    deadline: Deadline,
    minimize_randomization: bool,
) -> ThresholdSolution:
    """Optimize `program` over mixtures of thresholds by column generation.

    If `minimize_randomization` is true, search the optimal face for a solution with fewer
    randomized decisions.
    """
    scaled = program.scale_program()
    master = RestrictedMasterProblem(scaled, problem, deadline)
    mixture = master.generate_columns()
    if mixture.weights is None:
        return ThresholdSolution(scaled.unscale_result(mixture.result))
    result = scaled.unscale_result(mixture.result)
    if (
        minimize_randomization
        and result.status is Status.OPTIMAL
        and len(mixture.columns) > problem.block_count
    ):
        mixture = _minimize_randomization(scaled, problem, master, mixture)
    assert mixture.weights is not None
    return problem.build_solution(result, np.array(mixture.columns), mixture.weights)


def _compute_cell_shares(
    candidates: ThresholdCandidates, mixture: MasterSolution[int]
) -> tuple[Floats, Floats]:
    """Return, per cell, the shares of the total weight that are selected and randomized."""
    assert mixture.weights is not None
    indices, cells = np.array(mixture.columns), candidates.cells.size
    cell, share = candidates.cell_indices[indices], candidates.compute_selected_share(indices)
    randomized_share = compute_group_maxima(cell, share, cells) + compute_group_maxima(
        cell, -share, cells
    )
    return sum_by(cell, share * mixture.weights, cells), randomized_share


def _minimize_randomization(
    scaled: ScaledProgram,
    problem: ThresholdPricingProblem,
    master: RestrictedMasterProblem[int],
    mixture: MasterSolution[int],
) -> MasterSolution[int]:
    """Search the optimal face for a deterministic solution, or else for closer thresholds."""
    candidates, duals = problem.candidates, mixture.result.duals
    assert duals is not None
    tied = np.flatnonzero(
        problem.compute_reduced_costs(master.compute_linking_duals(duals)) <= OBJECTIVE_TOLERANCE
    )
    stride = (
        1
        + np.bincount(candidates.cell_indices[tied], minlength=problem.block_count)
        // _MAX_TIED_CANDIDATES_PER_CELL
    )
    tied = tied[np.arange(len(tied)) % stride[candidates.cell_indices[tied]] == 0]
    indices = np.union1d(tied, mixture.columns)
    face = replace(
        scaled, matrix=scaled.matrix.restrict_to_optimal_face(duals, OBJECTIVE_TOLERANCE)
    )

    def search_optimal_face(cost: Floats, **options: Any) -> MasterSolution[int]:
        restricted = RestrictedMasterProblem(
            face, problem, master.deadline, indices.tolist(), cost, **options
        )
        solution = restricted.solve_without_pricing()
        if solution.result.values is None:
            return mixture
        objective = scaled.matrix.cost @ solution.result.values + scaled.matrix.offset
        return solution if objective >= mixture.result.objective - OBJECTIVE_TOLERANCE else mixture

    if len(indices) <= _MAX_MIP_CANDIDATES:
        deterministic = search_optimal_face(
            np.zeros(len(indices)), integer=True, mip_max_nodes=20, **SMALL_MIP_OPTIONS
        )
        if deterministic is not mixture:
            return deterministic
    if len(indices) == len(mixture.columns):
        return mixture
    mean_share, randomized_share = _compute_cell_shares(candidates, mixture)
    cell = candidates.cell_indices[indices]
    width = np.maximum(randomized_share[cell], 1e-9)
    # With a quadratic penalty, all chords through a point under a smooth ROC curve would tie.
    distance = np.abs(candidates.compute_selected_share(indices) - mean_share[cell]) / width
    closer = search_optimal_face(-(np.minimum(distance, 10) ** 4))
    return (
        closer
        if _compute_cell_shares(candidates, closer)[1].sum() < randomized_share.sum()
        else mixture
    )


def solve_compact_formulation(
    program: Program, problem: ThresholdPricingProblem, backend: Backend, integer: bool
) -> ThresholdSolution:
    """Optimize `program` as a single LP or MIP over all candidate thresholds."""
    compact = program.copy()
    variables = problem.add_compact_formulation(compact, integer)
    result = backend.solve_program(compact)
    if result.values is None:
        return ThresholdSolution(result)
    candidates = problem.candidates
    probabilities = np.ones(len(candidates))
    probabilities[np.isfinite(candidates.scores)] = result.values[variables].round(
        0 if integer else 14
    )
    next_probabilities = np.append(probabilities[1:], 0.0)
    next_probabilities[candidates.starts[1:] - 1] = 0.0
    indices = np.flatnonzero(probabilities - next_probabilities > WEIGHT_TOLERANCE)
    return problem.build_solution(result, indices, (probabilities - next_probabilities)[indices])
