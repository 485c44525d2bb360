"""Convex terms of the form q f(p / q), enclosed between tangent planes and secant planes.

Tangents give a relaxation, which proves the bound. Secants through the same breakpoints give a
restriction, whose solutions are feasible. Breakpoints are added until the two objectives agree.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy

from fairopt._util import divergences
from fairopt._util.arrays import Floats, Ints
from fairopt.errors import SolverError
from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.tolerances import PROBABILITY_TOLERANCE
from fairopt.solvers.welfare.objective import Solve

logger = logging.getLogger(__name__)

TERM_UNIT = 0.01
"""The typical magnitude of a term. A small value keeps planes near p = q precise."""

_INITIAL_LOG_RATIOS = np.array([-3, -1, -0.3, -0.05, 0, 0.05, 0.3, 1, 3])
_MAX_LOG_RATIO = np.log(1e8)
_MAX_RATIO_AT_ZERO = 1e6
# Breakpoints closer than this in log(p / q) gain under 2e-11, and make secants ill-conditioned.
_LOG_RATIO_STEP = 1e-5
_TERM_TOLERANCE = 2e-11
_TOTAL_TOLERANCE = 2e-9
_GAP_TOLERANCE = 1e-8
_MAX_ROUNDS = 200


@dataclass(frozen=True)
class PerspectiveFunction:
    """A function q f(p / q). `slopes(p / q)` returns its partial derivatives in p and q."""

    value: Callable[[Floats, Floats], Floats]
    slopes: Callable[[Floats], tuple[Floats, Floats]]


PERSPECTIVE_FUNCTIONS = {
    "kl_divergence": PerspectiveFunction(
        divergences.compute_kl_terms, lambda r: (np.log(r), 1 - r)
    ),
    "jensen_shannon": PerspectiveFunction(
        divergences.compute_jensen_shannon_terms,
        lambda r: (np.log(2 * r / (1 + r)) / 2, np.log(2 / (1 + r)) / 2),
    ),
    "hellinger": PerspectiveFunction(
        divergences.compute_hellinger_terms, lambda r: ((1 - r**-0.5) / 2, (1 - r**0.5) / 2)
    ),
}


def evaluate_terms(function: PerspectiveFunction, p: Floats, q: Floats) -> Floats:
    """Evaluate `function`, treating probabilities within rounding error of zero as zero."""
    p, q = (
        np.where(probability > PROBABILITY_TOLERANCE, probability, 0.0) for probability in (p, q)
    )
    return np.maximum(function.value(p, q), 0)


@dataclass(frozen=True, eq=False)
class EpigraphConstraint:
    """The elementwise constraint `top >= function(p, q)`."""

    function: PerspectiveFunction
    p: Affine
    q: Affine
    upper: Affine

    def compute_violations(self, point: Floats) -> Floats:
        """Return by how much each term exceeds `top` at `point`."""
        terms = evaluate_terms(self.function, self.p.evaluate_at(point), self.q.evaluate_at(point))
        return np.maximum(terms - self.upper.evaluate_at(point), 0)


class _Approximation:
    """One constraint's breakpoints, as pairs of an entry and a multiple of `_LOG_RATIO_STEP`."""

    def __init__(self, epigraph: EpigraphConstraint) -> None:
        self._epigraph = epigraph
        self._breakpoints: set[tuple[int, int]] = set()
        self._secant_breakpoints: set[tuple[int, int]] = set()
        self._infinite_counts = np.zeros(len(epigraph.upper), dtype=np.intp)

    def create_initial_tangents(self) -> Affine:
        entry_count = len(self._epigraph.upper)
        entries = np.repeat(np.arange(entry_count), len(_INITIAL_LOG_RATIOS))
        return self._add_breakpoints(entries, np.tile(_INITIAL_LOG_RATIOS, entry_count))

    def create_cuts(self, point: Floats) -> list[Affine]:
        """Return new rows, each at most zero, for the terms that `point` underestimates."""
        epigraph = self._epigraph
        p, q, log_ratios = self._compute_log_ratios(point)
        tangents = self._create_planes(
            np.arange(len(p)), *epigraph.function.slopes(np.exp(log_ratios))
        )
        entries = np.flatnonzero(tangents.evaluate_at(point) > _TERM_TOLERANCE)
        cuts = self._add_breakpoints(entries, log_ratios[entries])
        # No tangent is steep enough to cut off an infinite term, where q is at most zero and p is
        # not. Once the steepest has been tried, the ratio is capped instead.
        is_infinite = np.isinf(evaluate_terms(epigraph.function, p, q))
        needs_cap = is_infinite & (self._infinite_counts == 1)
        self._infinite_counts += is_infinite
        caps = (epigraph.p - epigraph.q * _MAX_RATIO_AT_ZERO)[needs_cap]
        return [block for block in (cuts, caps) if len(block)]

    def add_secants(self, program: Program, point: Floats) -> None:
        """Add rows to `program` under which `top` is at least the exact term."""
        epigraph, entry_count = self._epigraph, len(self._epigraph.upper)
        # A secant's error grows linearly from a breakpoint, so bracket `point` on both sides.
        lower_steps = np.floor(self._compute_log_ratios(point)[2] / _LOG_RATIO_STEP).astype(np.intp)
        for offset in (0, 1):
            self._secant_breakpoints.update(enumerate((lower_steps + offset).tolist()))
        limits = [(entry, end) for entry in range(entry_count) for end in (-np.inf, np.inf)]
        entries, steps = np.array(
            sorted({*self._breakpoints, *self._secant_breakpoints, *limits})
        ).T
        entries = entries.astype(np.intp)
        p, q = (scipy.special.expit(sign * steps * _LOG_RATIO_STEP) for sign in (1, -1))
        terms = epigraph.function.value(p, q)
        left = np.flatnonzero(entries[:-1] == entries[1:])
        is_finite = np.isfinite(terms[left + 1])
        # Where the term at q = 0 is infinite, the last breakpoint bounds the ratio instead.
        last = left[~is_finite]
        ratios = np.minimum(p[last] / q[last], _MAX_RATIO_AT_ZERO)
        program.add_rows(
            "ratio", epigraph.p[entries[last]] - epigraph.q[entries[last]] * ratios, upper=0
        )
        left = left[is_finite]
        right = left + 1
        determinant = p[left] * q[right] - p[right] * q[left]
        p_slopes = (terms[left] * q[right] - terms[right] * q[left]) / determinant
        q_slopes = (terms[right] * p[left] - terms[left] * p[right]) / determinant
        secants = self._create_planes(entries[left], p_slopes, q_slopes)
        program.add_rows("secant", secants, upper=0)

    def _compute_log_ratios(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Return p, q and the clipped log(p / q) at `point`."""
        p, q = (
            np.maximum(side.evaluate_at(point), 1e-300)
            for side in (self._epigraph.p, self._epigraph.q)
        )
        return p, q, np.clip(np.log(p) - np.log(q), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)

    def _add_breakpoints(self, entries: Ints, log_ratios: Floats) -> Affine:
        """Record the breakpoints, and return the tangents at those that are new."""
        steps = np.rint(log_ratios / _LOG_RATIO_STEP).astype(np.intp)
        pairs = list(zip(entries.tolist(), steps.tolist(), strict=True))
        is_new = np.array([pair not in self._breakpoints for pair in pairs], dtype=bool)
        self._breakpoints.update(pairs)
        slopes = self._epigraph.function.slopes(np.exp(steps[is_new] * _LOG_RATIO_STEP))
        return self._create_planes(entries[is_new], *slopes)

    def _create_planes(self, entries: Ints, p_slopes: Floats, q_slopes: Floats) -> Affine:
        epigraph = self._epigraph
        return (
            epigraph.p[entries] * p_slopes
            + epigraph.q[entries] * q_slopes
            - epigraph.upper[entries]
        )


def _log_iteration(iteration: int, objective: float, bound: float) -> None:
    logger.debug(
        "outer approximation: iteration %d, objective %.12g, bound %.12g, gap %.3g",
        iteration,
        objective,
        bound,
        bound - objective,
    )


def add_outer_approximation[Payload](
    epigraphs: Sequence[EpigraphConstraint],
    solve: Solve[Payload],
    deadline: Deadline,
    empty_payload: Payload,
) -> Solve[Payload]:
    """Wrap `solve` so that it also enforces `epigraphs`. Cuts persist across calls."""
    approximations = [_Approximation(epigraph) for epigraph in epigraphs]
    cuts = [approximation.create_initial_tangents() for approximation in approximations]

    def compute_violation(point: Floats) -> float:
        # A divergence sums one term from each of several constraints, so their errors add up.
        return float(
            sum(epigraph.compute_violations(point).max(initial=0) for epigraph in epigraphs)
        )

    def build_relaxation(program: Program) -> Program:
        relaxation = program.copy()
        # A single growing block lets the next solve warm-start from this one's basis.
        relaxation.add_rows("tangent", reduce(Affine.append_entries, cuts), upper=0)
        return relaxation

    def solve_restriction(program: Program, point: Floats) -> tuple[SolveResult, Payload]:
        restriction = build_relaxation(program)
        for approximation in approximations:
            approximation.add_secants(restriction, point)
        with suppress(SolverError):  # a restriction may have no interior; the next one is larger
            result, payload = solve(restriction)
            # Rounding can leave p just above zero where q is zero, which makes a term infinite.
            if result.values is None or np.isfinite(compute_violation(result.values)):
                return result, payload
        return SolveResult(Status.LIMIT_REACHED), empty_payload

    def solve_with_cuts(program: Program) -> tuple[SolveResult, Payload]:
        gap_tolerance = _GAP_TOLERANCE * program.scale_program().objective_unit
        incumbent, incumbent_payload = SolveResult(Status.LIMIT_REACHED), empty_payload
        previous_objective = bound = np.inf
        for round_index in range(_MAX_ROUNDS):
            relaxed, payload = solve(build_relaxation(program))
            if relaxed.values is None:
                if incumbent.values is None and relaxed.status is Status.INFEASIBLE:
                    return relaxed, payload
                break
            point, bound = relaxed.values, min(bound, relaxed.bound)
            relaxed = replace(relaxed, is_degenerate=False)
            if compute_violation(point) <= _TOTAL_TOLERANCE:
                _log_iteration(round_index + 1, relaxed.objective, bound)
                return relaxed, payload
            new_cuts = [block for each in approximations for block in each.create_cuts(point)]
            cuts.extend(new_cuts)
            # On a degenerate optimal face, cuts move the point without lowering the objective.
            is_stalled = previous_objective - relaxed.objective <= gap_tolerance
            needs_incumbent = incumbent.values is None and deadline.remaining < deadline.elapsed
            if not new_cuts or is_stalled or needs_incumbent:
                candidate, candidate_payload = solve_restriction(program, point)
                if candidate.values is not None and candidate.objective >= incumbent.objective:
                    incumbent, incumbent_payload = candidate, candidate_payload
            _log_iteration(round_index + 1, incumbent.objective, bound)
            if incumbent.values is None and not new_cuts:
                return relaxed, payload
            if not new_cuts or relaxed.objective - incumbent.objective <= gap_tolerance:
                result = replace(relaxed, values=incumbent.values, objective=incumbent.objective)
                return result, incumbent_payload
            previous_objective = relaxed.objective
            deadline.stage = f"cutting planes, round {round_index + 1}"
            if deadline.expired:
                break
        result = SolveResult(Status.LIMIT_REACHED, incumbent.values, incumbent.objective, bound)
        return result, incumbent_payload

    return solve_with_cuts
