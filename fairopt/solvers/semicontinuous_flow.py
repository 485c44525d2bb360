"""Lexicographic flows in which some arcs carry either nothing or at least a minimum.

A stage is bounded by the flow without the minimums and, unless the incumbent attains that bound,
by an LP. Reduced gains then fix most arcs, so that each MIP and each later stage is small.
"""

import logging
import math
from collections.abc import Callable, Iterable
from itertools import chain, islice

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import LaminarNetwork
from fairopt.solvers.program import SolveResult, Status
from fairopt.solvers.semicontinuous_program import TOLERANCE, MinimumFlows, SemicontinuousProgram

logger = logging.getLogger(__name__)


class SemicontinuousSearch:
    """`generate_stages` returns the integer gains of each stage, in order of priority.

    `start_gains` are as in `LaminarNetwork.maximize_lexicographic`.
    """

    def __init__(
        self,
        network: LaminarNetwork,
        limits: MinimumFlows,
        generate_stages: Callable[[], Iterable[Floats]],
        deadline: Deadline,
        start_gains: Floats | None = None,
    ) -> None:
        self._start_gains = start_gains
        self._limits, self._generate_stages, self._deadline = limits, generate_stages, deadline
        self._face = limits.propagate_bounds(network)
        self._floors: list[tuple[Floats, float]] = []
        self._incumbent: Floats | None = None
        self._first_bound = np.inf

    def maximize_stages(self) -> SolveResult:
        """Return the lexicographic optimum, with the objective and bound of the first stage."""
        fallback = None
        if math.isfinite(self._deadline.limit):
            fallback = self._round_relaxation(self._face)
        status, faces = Status.INFEASIBLE, self._list_optimistic_faces()
        relaxed_bound = self._first_bound
        while faces and status is Status.INFEASIBLE:
            self._face, self._first_bound = faces.pop(), relaxed_bound
            status = self._solve_stages(len(faces))
        candidates = [flows for flows in (self._incumbent, fallback) if flows is not None]
        if not candidates:
            return SolveResult(status, bound=self._first_bound)
        count = self._face.variable_count
        scores, values = max(
            (
                ([gains @ flows[:count] for gains in self._generate_stages()], flows[:count])
                for flows in candidates
            ),
            key=lambda candidate: candidate[0],
        )
        return SolveResult(status, values, float(scores[0]), self._first_bound)

    def _list_optimistic_faces(self) -> list[LaminarNetwork]:
        """Return, at index k, the face on which k stages attain their bounds without minimums.

        After the first stage, this goes on only while a stage merely excludes arcs. A feasible
        solution on such a face proves all its stages at once.
        """
        faces, flows = [self._face], None
        for index, gains in enumerate(self._generate_stages()):
            face = faces[-1]
            optimum = face.solve_stage(gains, flows) if not self._deadline.expired else None
            if optimum is None or isinstance(optimum, Status):
                break
            flows, reduced_gains = optimum
            objective = float(gains @ flows[: len(gains)])
            if index == 0:
                self._first_bound = objective
            elif objective != 0 or (gains > 0).any():
                break
            faces.append(self._limits.propagate_bounds(face.fix_arcs(flows, reduced_gains != 0)))
            if ((flows < faces[-1].lower) | (flows > faces[-1].upper)).any():
                flows = None
        return faces if len(faces) > 2 else faces[:1]

    def _solve_stages(self, first_index: int) -> Status:
        flows, status = self._compute_flows(self._face)
        if flows is None:
            return status
        if not self._find_violations(flows).any():
            self._incumbent = flows
            return status
        # The last stage has no objective. It finds an incumbent if no other stage is left.
        stages = islice(self._generate_stages(), first_index, None)
        for index, gains in enumerate(chain(stages, [np.zeros(0)]), first_index):
            status, bound = self._solve_stage(self._face.pad_gains(gains))
            logger.debug("stage %d: %s, bound %g", index, status.name, bound)
            if index == 0:
                self._first_bound = bound
            if status is not Status.OPTIMAL:
                break
        return status

    def _solve_stage(self, gains: Floats) -> tuple[Status, float]:
        """Optimize `gains`, restrict the search to the optima, and return an upper bound."""
        relaxation = self._face.solve_stage(gains, self._incumbent)
        if isinstance(relaxation, Status):
            return relaxation, np.inf
        flows, reduced_gains = relaxation
        bound = float(gains @ flows)
        if self._evaluate_incumbent(gains) == bound:
            self._face = self._limits.propagate_bounds(
                self._face.fix_arcs(flows, reduced_gains != 0)
            )
            return Status.OPTIMAL, bound
        program = SemicontinuousProgram(self._face, self._limits, gains, self._floors)
        result = program.solve_relaxation(self._deadline)
        if result.status is not Status.OPTIMAL:
            return result.status, bound
        # First search among the solutions that attain the LP bound, then among all better ones.
        target = bound = float(math.floor(result.objective + TOLERANCE))
        while self._evaluate_incumbent(gains) < bound:
            status = self._improve_incumbent(
                program.restrict_network(result.objective - target), gains
            )
            if status is Status.LIMIT_REACHED:
                return status, bound
            if self._incumbent is None and math.isinf(target):
                return Status.INFEASIBLE, bound
            attained = self._evaluate_incumbent(gains)
            bound, target = max(attained, target - 1), attained + 1
        self._face = program.restrict_network(result.objective - bound)
        self._floors.append((gains, bound))
        return Status.OPTIMAL, bound

    def _evaluate_incumbent(self, gains: Floats) -> float:
        return -np.inf if self._incumbent is None else float(gains @ self._incumbent)

    def _improve_incumbent(self, network: LaminarNetwork, gains: Floats) -> Status:
        """Choose the open arcs by a MIP, and then the best flows for them over all stages."""
        if isinstance(network.compute_flows(0 * gains), Status):
            return Status.INFEASIBLE
        program = SemicontinuousProgram(network, self._limits, gains, self._floors)
        result, is_open = program.solve_mip(self._deadline)
        if is_open is None or result.objective <= self._evaluate_incumbent(gains) + TOLERANCE:
            return result.status
        opened = self._limits.restrict_network(self._face, is_open, ~is_open)
        flows, _ = opened.compute_lexicographic_flows(
            self._generate_stages(), Deadline(), self._start_gains
        )
        if flows is None or gains @ flows < result.objective - 0.01:
            return Status.LIMIT_REACHED
        self._incumbent = flows
        return result.status

    def _compute_flows(self, network: LaminarNetwork) -> tuple[Floats | None, Status]:
        return network.compute_lexicographic_flows(
            self._generate_stages(), self._deadline, self._start_gains
        )

    def _find_violations(self, flows: Floats) -> Bools:
        amounts = flows[self._limits.arcs]
        return (amounts > 0) & (amounts < self._limits.minimums)

    def _round_relaxation(self, network: LaminarNetwork) -> Floats | None:
        """Open or close the arcs that violate their minimums and solve again, until none does."""
        flows, _ = self._compute_flows(network)
        while flows is not None and (is_violated := self._find_violations(flows)).any():
            shares = flows[self._limits.arcs] / self._limits.minimums
            for threshold in (0.5, 0.0, 1.0):
                is_open = is_violated & (shares >= threshold)
                rounded = self._limits.restrict_network(network, is_open, is_violated & ~is_open)
                flows, _ = self._compute_flows(rounded)
                if flows is not None or self._deadline.expired:
                    break
            network = rounded
        return flows
