"""The bookkeeping of an iterative maximization: incumbent, dual bound and termination."""

import logging
import math
from enum import Enum, auto

from fairopt.solvers.deadline import Deadline

logger = logging.getLogger(__name__)


class Termination(Enum):
    CONVERGED = auto()
    TIMEOUT = auto()
    STALLED = auto()


class ConvergenceMonitor[Solution]:
    """Tracks a column-generation loop, decides when it stops, and logs it as `name`.

    The loop stops once `gap` is at most `gap_tolerance`, the deadline has expired, or
    `max_stall_count` iterations have stalled. With `sets_stage`, the gap is shown on the progress
    line; a loop nested in another search leaves that line to its caller.
    """

    def __init__(
        self,
        name: str,
        deadline: Deadline,
        incumbent: Solution,
        *,
        gap_tolerance: float = 0.0,
        objective_unit: float = 1.0,
        max_stall_count: int = 1,
        sets_stage: bool = False,
    ) -> None:
        self.incumbent = incumbent
        self.objective, self.dual_bound = -math.inf, math.inf
        self.iteration_count = self.stall_count = 0
        self.termination: Termination | None = None
        self._name, self._deadline, self._sets_stage = name, deadline, sets_stage
        self._gap_tolerance, self._objective_unit = gap_tolerance, objective_unit
        self._max_stall_count = max_stall_count

    @property
    def gap(self) -> float:
        """The dual bound minus the incumbent's objective, in multiples of `objective_unit`."""
        return (self.dual_bound - self.objective) / self._objective_unit

    def record_iteration(
        self,
        incumbent: Solution,
        objective: float,
        dual_bound: float = math.inf,
        *,
        is_stalled: bool = False,
    ) -> None:
        """Replace the incumbent, and keep the least dual bound, since bounds are not monotone."""
        self.incumbent, self.objective = incumbent, objective
        self.dual_bound = min(self.dual_bound, dual_bound)
        self.iteration_count += 1
        self.stall_count += is_stalled
        if self._sets_stage:
            self._deadline.stage = f"{self._name}, gap {self.gap:.1e}"
        logger.debug(
            "%s: iteration %d, objective %.12g, bound %.12g, gap %.3g",
            self._name,
            self.iteration_count,
            objective,
            self.dual_bound,
            self.gap,
        )

    def should_stop(self) -> bool:
        """Return whether the loop must stop, and store the reason in `termination`."""
        if self.gap <= self._gap_tolerance:
            self.termination = Termination.CONVERGED
        # A timeout takes precedence over a stall, which interrupted pricing can cause.
        elif self._deadline.expired:
            self.termination = Termination.TIMEOUT
        elif self.stall_count >= self._max_stall_count:
            self.termination = Termination.STALLED
        else:
            return False
        logger.debug("%s: %s", self._name, self.termination)
        return True
