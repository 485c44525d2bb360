"""Column generation over mixtures of monotone maps from a score to a grid of outputs.

Such a map is one threshold per output *level*, nested. The master LP holds a few candidate
thresholds per level. Dynamic programming finds the best map at its dual values, which gives the
dual bound and new candidates. A *key* is `level * len(candidates) + candidate_index`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.errors import DataError
from fairopt.families.thresholds.candidates import ThresholdCandidates
from fairopt.families.thresholds.nested_thresholds import find_nested_thresholds
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.convergence import ConvergenceMonitor, Termination
from fairopt.solvers.program import NamedRange, Program, SolveResult, Status
from fairopt.solvers.tolerances import (
    OBJECTIVE_TOLERANCE,
    PHASE_ONE_TOLERANCE,
    PROBABILITY_TOLERANCE,
    SOLVER_TOLERANCE,
)

type ScoreIntervals = tuple[Ints, Floats, Floats]
"""The cell, lower score bound and output distribution of each interval."""

_COLUMN_GENERATION_THRESHOLD = 1500
_MAX_COMPACT_VARIABLES = 2_000_000
_MAX_BATCH_ELEMENTS = 1 << 22
_COARSE_CANDIDATES_PER_CELL = 400
_MAGNIFICATION = 1000.0  # scales the variables up, which tightens the effective solver tolerance
_QUANTILE_COUNT = 2001


@dataclass(frozen=True, eq=False)
class MonotoneSolution:
    """A result and, if it has an incumbent, the probability of each of `keys`."""

    result: SolveResult
    keys: Ints
    probabilities: Floats | None = None


@dataclass(frozen=True, eq=False)
class MonotonePricingProblem:
    """Pricing over monotone maps. `effect` maps each level's moments to the linking variables."""

    candidates: ThresholdCandidates
    linking_variables: Ints
    linking_offset: Floats
    coefficients: sparse.csr_array

    @property
    def level_count(self) -> int:
        return int(self.coefficients.shape[0] // self.candidates.increments.shape[1])

    def get_keys(self, indices: Ints) -> Ints:
        """Return the keys of `indices` and of each cell's last candidate.

        `indices` has one row per level, or a single row for all levels.
        """
        candidates = self.candidates
        level_offsets = np.arange(self.level_count)[:, None] * len(candidates)
        keys = np.append(level_offsets + indices, level_offsets + candidates.starts[1:] - 1)
        return np.unique(keys[np.isfinite(candidates.scores[keys % len(candidates)])])

    def get_all_keys(self) -> Ints:
        if self.level_count * len(self.candidates) > _MAX_COMPACT_VARIABLES:
            raise DataError(
                f"the compact formulation for {len(self.candidates):,} distinct predictions and "
                f"{self.level_count + 1:,} outputs exceeds the limit of {_MAX_COMPACT_VARIABLES:,} "
                "variables. Round the predictions."
            )
        return self.get_keys(np.arange(len(self.candidates)))

    def split_keys(self, keys: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the level of each of the sorted `keys`, and its candidate range (start, stop]."""
        candidates = self.candidates
        levels, indices = np.divmod(keys, len(candidates))
        cell_starts = candidates.starts[candidates.cell_indices[indices]]
        has_previous = np.append(False, (np.diff(levels) == 0) & (np.diff(cell_starts) == 0))
        return levels, np.where(has_previous, np.roll(indices, 1), cell_starts), indices

    def add_formulation(
        self,
        program: Program,
        keys: Ints,
        integer: bool,
        outputs: Sequence[Any] = (),
        slack_units: Floats | None = None,
    ) -> tuple[Ints, NamedRange]:
        """Add a variable per key: the probability that its score interval reaches its level.

        Return those variables and the linking rows. With `slack_units`, the linking rows get slack
        variables, and the objective becomes that of phase one.
        """
        candidates = self.candidates
        level, previous, index = self.split_keys(keys)

        def get_labels() -> list[str]:
            triples = zip(
                level.tolist(),
                candidates.cell_indices[index],
                candidates.scores[index],
                strict=True,
            )
            return [
                f"{outputs[output]} for {candidates.cells.describe_group(cell)} at {score}".replace(
                    "-", "minus "
                )
                for output, cell, score in triples
            ]

        variables = program.add_variables(
            "reaches", len(keys), 0, 1, integer=integer, labels=get_labels if outputs else None
        )
        successors = np.flatnonzero(np.isfinite(candidates.scores[previous]))
        program.add_rows(
            "higher score no lower",
            Affine.from_variables(variables[successors - 1])
            - Affine.from_variables(variables[successors]),
            0,
        )
        lower_levels = np.flatnonzero(level < self.level_count - 1)
        higher_levels = np.searchsorted(
            keys, (level[lower_levels] + 1) * len(candidates) + previous[lower_levels] + 1
        )
        program.add_rows(
            "levels in order",
            Affine.from_variables(variables[lower_levels])
            - Affine.from_variables(variables[higher_levels]),
            0,
        )

        coefficients = self._compute_interval_coefficients(level, previous, index)
        if slack_units is None:
            return variables, program.add_linking_rows(
                self.linking_variables, self.linking_offset, coefficients.T, variables
            )
        slacks = program.add_variables("slack", 2 * len(slack_units), 0, unit=1 / _MAGNIFICATION)
        program.objective = -Affine.from_variables(slacks).sum_entries()
        elastic_coefficients = sparse.csr_array(
            sparse.vstack(
                [coefficients, sparse.diags_array(slack_units), -sparse.diags_array(slack_units)],
                format="csr",
            )
        )
        return variables, program.add_linking_rows(
            self.linking_variables,
            self.linking_offset,
            elastic_coefficients.T,
            np.append(variables, slacks),
        )

    def _compute_interval_coefficients(
        self, levels: Ints, starts: Ints, stops: Ints
    ) -> sparse.csr_array:
        """Return the linking coefficients of each candidate range (start, stop] at its level."""
        indices, inverse = np.unique(np.append(stops, starts), return_inverse=True)
        moments = self.candidates.get_cumulative_moments(indices)
        count = len(levels)
        increments = sparse.csr_array(moments[inverse[:count]] - moments[inverse[count:]])
        level_offsets = np.repeat(levels, np.diff(increments.indptr)) * increments.shape[1]
        entries = increments.data, increments.indices + level_offsets, increments.indptr
        level_moments = sparse.csr_array(entries, (count, self.coefficients.shape[0]))
        coefficients: sparse.csr_array = level_moments @ self.coefficients
        return coefficients

    def find_best_thresholds(self, linking_duals: Floats) -> tuple[Ints, float]:
        """Return the best candidate index for each level and cell, and the Lagrangian value."""
        candidates, lagrangian_value = self.candidates, float(linking_duals @ self.linking_offset)
        moment_duals = (self.coefficients @ linking_duals).reshape(self.level_count, -1)
        indices = np.empty((self.level_count, candidates.cells.size), dtype=np.intp)
        for cell, (start, stop) in enumerate(pairwise(candidates.starts)):
            gains = _iterate_level_gains(candidates.increments[start:stop], moment_duals[::-1])
            cell_indices, cell_value = find_nested_thresholds(gains, prefer_last=True)
            indices[:, cell] = start + np.array(cell_indices)
            lagrangian_value += cell_value
        return indices, float(lagrangian_value)

    def build_intervals(self, keys: Ints, probabilities: Floats) -> ScoreIntervals:
        """Convert the `probabilities` of `keys` to score intervals with output distributions."""
        candidates, index = self.candidates, keys % len(self.candidates)
        is_last = index + 1 == candidates.starts[candidates.cell_indices[index] + 1]
        indices = np.unique(
            index[is_last | (np.abs(np.diff(probabilities, append=0)) > PROBABILITY_TOLERANCE)]
        )
        indices = indices[np.lexsort((-indices, candidates.cell_indices[indices]))]
        survival = probabilities[
            np.searchsorted(keys, indices[:, None] + np.arange(self.level_count) * len(candidates))
        ]
        distributions = -np.diff(
            np.minimum.accumulate(survival.clip(0, 1), axis=1), prepend=1, append=0
        )
        distributions[distributions < PROBABILITY_TOLERANCE] = 0
        return (
            candidates.cell_indices[indices],
            candidates.get_thresholds(indices),
            distributions / distributions.sum(axis=1, keepdims=True),
        )


def _iterate_level_gains(increments: sparse.csr_array, moment_duals: Floats) -> Iterator[Floats]:
    """Yield, for each level, the cumulative gain of each candidate of one cell."""
    batch_size = max(1, _MAX_BATCH_ELEMENTS // increments.shape[0])
    for start in range(0, len(moment_duals), batch_size):
        gains = (increments @ moment_duals[start : start + batch_size].T).T
        yield from np.cumsum(np.ascontiguousarray(gains), axis=1)


def solve_monotone_mixture(
    program: Program, problem: MonotonePricingProblem, backend: Backend
) -> MonotoneSolution:
    """Optimize `program` over mixtures, by the compact formulation or column generation."""
    key_count = problem.level_count * len(problem.candidates)
    if backend.solver is not None or key_count <= _COLUMN_GENERATION_THRESHOLD:
        return solve_compact_formulation(program, problem, backend, integer=False)
    return MonotoneSolution(*_generate_columns(program, problem, backend))


def solve_compact_formulation(
    program: Program, problem: MonotonePricingProblem, backend: Backend, integer: bool
) -> MonotoneSolution:
    """Optimize `program` as a single LP or MIP over all keys."""
    keys = problem.get_all_keys()
    compact = program.scale_variables(1 if integer else _MAGNIFICATION)
    variables, _ = problem.add_formulation(compact, keys, integer)
    result = backend.solve_program(compact)
    if result.values is None:
        return MonotoneSolution(result, keys)
    return MonotoneSolution(result, keys, compact.round_integers(result.values)[variables])


def _generate_columns(
    program: Program, problem: MonotonePricingProblem, backend: Backend
) -> tuple[SolveResult, Ints, Floats | None]:
    """Return the result, the keys of its master problem, and their probabilities if feasible."""
    candidates, scaled = problem.candidates, program.scale_program()
    if len(candidates) > 10 * _COARSE_CANDIDATES_PER_CELL * candidates.cells.size:
        keys = _solve_coarse_problem(program, problem, backend)
    else:
        keys = _get_initial_keys(
            problem, program.to_standard_form().cost[problem.linking_variables]
        )
    monitor = ConvergenceMonitor[tuple[SolveResult, Ints, Floats | None]](
        "regression",
        backend.deadline,
        (SolveResult(Status.LIMIT_REACHED), keys, None),
        gap_tolerance=OBJECTIVE_TOLERANCE,
        objective_unit=scaled.objective_unit,
        sets_stage=True,
    )
    slack_units, infeasible_key_count = None, 0  # `slack_units` is set during phase one
    while True:
        master = program.scale_variables(_MAGNIFICATION)
        variables, linking_rows = problem.add_formulation(
            master, keys, False, slack_units=slack_units
        )
        result = backend.solve_program(master)
        if result.status is Status.INFEASIBLE:
            if slack_units is not None:
                return result, keys, None
            slack_units, infeasible_key_count = (
                scaled.variable_unit[problem.linking_variables],
                len(keys),
            )
            continue
        if result.status is Status.LIMIT_REACHED or result.values is None or result.duals is None:
            break
        duals = result.duals[linking_rows.span]
        indices, lagrangian_value = problem.find_best_thresholds(duals)
        improvement = lagrangian_value - float(duals @ result.values[problem.linking_variables])
        new_keys = np.setdiff1d(problem.get_keys(_find_neighbors(candidates, indices)), keys)
        if slack_units is None:
            monitor.record_iteration(
                (result, keys, result.values[variables]),
                result.objective,
                improvement + result.objective,
                is_stalled=not len(new_keys),
            )
            if monitor.should_stop():
                break
        elif (
            result.objective > -PHASE_ONE_TOLERANCE / _MAGNIFICATION
            and len(keys) > infeasible_key_count
        ):
            slack_units = None
        # The slacks' dual value cancels their cost, so `improvement` is the phase-one bound.
        elif not len(new_keys) or improvement < -SOLVER_TOLERANCE:
            return SolveResult(Status.INFEASIBLE), keys, None
        keys = np.union1d(keys, new_keys)
    result, keys, probabilities = monitor.incumbent
    is_finished = monitor.termination in (Termination.CONVERGED, Termination.STALLED)
    status = result.status if is_finished else Status.LIMIT_REACHED
    return replace(result, status=status, bound=monitor.dual_bound), keys, probabilities


def _find_neighbors(candidates: ThresholdCandidates, indices: Ints) -> Ints:
    cell = candidates.cell_indices[indices]
    neighbors = [
        np.clip(indices + shift, candidates.starts[cell], candidates.starts[cell + 1] - 1)
        for shift in (-1, 0, 1)
    ]
    return np.hstack(neighbors)


def _get_initial_keys(problem: MonotonePricingProblem, costs: Floats) -> Ints:
    """Return the unconstrained optimum, and each cell's candidates at the pooled output rates."""
    candidates = problem.candidates
    unconstrained, _ = problem.find_best_thresholds(costs)
    share = candidates.compute_selected_share(np.arange(len(candidates)))
    positions = (
        share / share[candidates.starts[1:] - 1][candidates.cell_indices] / 2
        + candidates.cell_indices
    )
    # Under parity, the cells' output distributions are near the mean of their quantile functions.
    quantiles = np.linspace(0, 1, _QUANTILE_COUNT)
    rates, weights = (
        2 * (positions[unconstrained] - np.arange(candidates.cells.size)),
        share[candidates.starts[1:] - 1],
    )
    levels = sum(
        weight * (cell_rates[:, None] > quantiles).sum(axis=0)
        for weight, cell_rates in zip(weights, rates.T, strict=True)
    )
    pooled_rates = (levels > np.arange(problem.level_count)[:, None] + 0.5).mean(axis=1)
    matched = np.searchsorted(
        positions, pooled_rates[:, None] / 2 * (1 - 1e-12) + np.arange(candidates.cells.size)
    )
    return problem.get_keys(np.hstack([unconstrained, _find_neighbors(candidates, matched)]))


def _solve_coarse_problem(
    program: Program, problem: MonotonePricingProblem, backend: Backend
) -> Ints:
    """Return the keys that are optimal over an evenly spaced subset of the candidates."""
    candidates = problem.candidates
    is_kept = (
        np.arange(len(candidates))
        % (len(candidates) // (_COARSE_CANDIDATES_PER_CELL * candidates.cells.size))
        == 0
    )
    is_kept[candidates.constant_rule_indices] = True
    _, keys, probabilities = _generate_columns(
        program, replace(problem, candidates=candidates.select_candidates(is_kept)), backend
    )
    if probabilities is not None:
        keys = keys[np.abs(np.diff(probabilities, append=0)) > PROBABILITY_TOLERANCE]
    level, index = np.divmod(keys, is_kept.sum())
    return np.union1d(
        level * len(candidates) + np.flatnonzero(is_kept)[index],
        problem.get_keys(candidates.constant_rule_indices),
    )
