"""The time limit of one solve, shared by all of its stages."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from fairopt._util.messages import Text
from fairopt.errors import SolverError, TimeLimit
from fairopt.solvers.progress import ProgressReporter

_POLL_SECONDS = 0.2
_CANCEL_ATTEMPTS, _CANCEL_WAIT_SECONDS = 50, 0.02
_MAX_INTERRUPTED_POLLS = 25
_GRACE_SECONDS, _GRACE_FRACTION = 0.4, 0.04


class Deadline:
    """A limit in seconds from construction, or no limit if `limit` is None.

    Polling `expired` refreshes the progress line. Leaving the context manager clears it.
    Setting `is_interrupted` expires the deadline at once, and cancels a running solver.
    """

    get_time: Callable[[], float] = staticmethod(time.monotonic)
    """The time source, in seconds. Tests replace it to expire a deadline at a chosen step."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self._start_time = self.get_time()
        self._reserved_seconds, self._block_end = 0.0, math.inf
        self.max_work = math.inf  # per MIP; see `limit_work`
        self.is_interrupted = False
        self.is_blocked = False  # whether only an exception can stop the running solver
        self.gap_text = ""  # an outer loop's gap, shown in place of its subproblem's
        self._progress = ProgressReporter(self.limit)

    @property
    def elapsed(self) -> float:
        return self.get_time() - self._start_time

    @property
    def remaining(self) -> float:
        if self.is_interrupted:
            return 0.0
        return max(0.0, min(self.limit - self._reserved_seconds, self._block_end) - self.elapsed)

    @contextmanager
    def reserve_time(self, seconds: float) -> Iterator[None]:
        """Withhold `seconds` of the remaining time until the block exits."""
        previous_seconds = self._reserved_seconds
        self._reserved_seconds += seconds
        try:
            yield
        finally:
            self._reserved_seconds = previous_seconds

    @contextmanager
    def limit_duration(self, seconds: float) -> Iterator[None]:
        """Expire after at most `seconds`, until the block exits."""
        previous_end = self._block_end
        self._block_end = min(previous_end, self.elapsed + seconds)
        try:
            yield
        finally:
            self._block_end = previous_end

    @contextmanager
    def limit_work(self, work: float) -> Iterator[None]:
        """Stop each MIP after `work` units, until the block exits.

        A unit takes roughly a second. It counts solver steps, so results are reproducible.
        """
        previous_work = self.max_work
        self.max_work = min(previous_work, work)
        try:
            yield
        finally:
            self.max_work = previous_work

    def create_grace_period(self) -> Deadline:
        """Return a short deadline, in which a search that has timed out builds its incumbent."""
        return Deadline(self._compute_grace_seconds())

    def allow_grace_period(self) -> AbstractContextManager[None]:
        """Postpone the deadline in a block, if less time than a grace period remains."""
        return self.reserve_time(
            min(0.0, self.limit - self.elapsed - self._compute_grace_seconds())
        )

    def _compute_grace_seconds(self) -> float:
        return _GRACE_SECONDS + _GRACE_FRACTION * min(self.limit, self.elapsed)

    @property
    def expired(self) -> bool:
        self.report_progress()
        return self.remaining == 0

    @property
    def stage(self) -> str:
        """The current stage of the solve, for the progress line and for errors."""
        return self._progress.stage

    @stage.setter
    def stage(self, stage: str) -> None:
        self._progress.stage = stage

    def report_progress(self, detail: str = "") -> None:
        self._progress.update_line(self.elapsed, self.gap_text or detail)

    def create_limit_error(self, timeout_message: Text = "") -> TimeLimit | SolverError:
        """Return the error for `Status.LIMIT_REACHED`: `TimeLimit` only if time can run out."""
        if math.isfinite(self.limit) or self.is_interrupted:
            return TimeLimit(timeout_message)
        return SolverError(
            f"the search stopped without converging, at the stage '{self.stage}'. Relax the "
            "tightest requirement, or clip weights and values of extreme magnitude."
        )

    def run_interruptibly[Result](
        self,
        task: Callable[[], Result],
        cancel: Callable[[], object],
        get_detail: Callable[[], str],
    ) -> Result:
        """Run `task` in a thread while reporting progress, and call `cancel` on an interrupt.

        Python raises `KeyboardInterrupt` only between bytecodes, never inside a native solver.
        """
        future: Future[Result] = Future()

        def run_task() -> None:
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

        # As a daemon, a task that ignores `cancel` cannot block interpreter exit.
        worker = threading.Thread(target=run_task, daemon=True)
        try:
            worker.start()
            interrupted_poll_count = 0
            while wait([future], _POLL_SECONDS).not_done:
                if self.is_interrupted:
                    cancel()
                    interrupted_poll_count += 1
                    if interrupted_poll_count > _MAX_INTERRUPTED_POLLS:
                        raise KeyboardInterrupt  # the solver ignores `cancel` in this phase
                self.report_progress(get_detail())
        except BaseException:
            for _ in range(_CANCEL_ATTEMPTS):  # a solver ignores `cancel` until it has started
                cancel()
                if wait([future], _CANCEL_WAIT_SECONDS).done:
                    break
            raise
        worker.join()
        return future.result()

    def run_blocking[Result](self, task: Callable[[], Result]) -> Result | None:
        """Run `task`, which cannot be cancelled. Return None if a deferred interrupt aborts it."""
        try:
            self.is_blocked = True
            return task()
        except KeyboardInterrupt:
            if not self.is_interrupted:
                raise
            return None
        finally:
            self.is_blocked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.clear_line()
