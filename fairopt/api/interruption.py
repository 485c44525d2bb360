"""Turns Ctrl-C into an expired deadline, so that a search returns its incumbent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fairopt.api.solution import Solution
from fairopt.errors import FairoptError
from fairopt.solvers.backend import Backend


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `solve`. Like any `KeyboardInterrupt`, it is not an `Exception`.

    Attributes
    ----------
    solution : Solution or None
        The best solution found, verified against every requirement, or None if there is none.

    Examples
    --------
    >>> spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    >>> values = {"Ada": {"car": 3, "piano": 1}, "Ben": {"car": 2, "piano": 2}}
    >>> try:
    ...     solution = fo.solve(spec, values)
    ... except fo.Interrupted as interrupt:
    ...     solution = interrupt.solution
    >>> solution.objective
    2.0
    """

    def __init__(self, solution: Solution | None = None) -> None:
        super().__init__()
        self.solution = solution

    def __str__(self) -> str:
        if self.solution is None:
            return "the solve was interrupted without a verified solution."
        return "the solve was interrupted. The attribute `solution` has the best solution found."


@contextmanager
def defer_interrupt(backend: Backend) -> Iterator[None]:
    """Make the first SIGINT expire the deadline of `backend`; a second raises `KeyboardInterrupt`.

    A SIGINT handler that the application has installed stays in effect. A Pyomo solver, whose
    subprocess does not poll the deadline, is aborted, and only that program's incumbent is lost.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return

    def expire_deadline(*_: object) -> None:
        must_raise = backend.deadline.is_interrupted or backend.deadline.is_blocked
        backend.deadline.is_interrupted = True
        if must_raise:
            raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGINT, expire_deadline)
        yield
    except FairoptError:
        if backend.deadline.is_interrupted:  # the search ended without an incumbent
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
