"""Bounds, termination and logging of `ConvergenceMonitor`."""

import logging

import pytest

from fairopt.solvers.convergence import ConvergenceMonitor, Termination
from fairopt.solvers.deadline import Deadline


def test_the_least_dual_bound_is_kept():
    monitor = ConvergenceMonitor("test", Deadline(), "initial", objective_unit=2.0)
    assert not monitor.should_stop()
    monitor.record_iteration("first", 1.0, 5.0)
    monitor.record_iteration("second", 2.0, 9.0)
    monitor.record_iteration("third", 4.0)
    assert (monitor.incumbent, monitor.dual_bound, monitor.gap) == ("third", 5.0, 0.5)


@pytest.mark.parametrize(
    ("dual_bound", "time_limit", "is_stalled", "expected"),
    [
        (2.0, None, False, None),
        (2.0, None, True, Termination.STALLED),
        (2.0, 0, False, Termination.TIMEOUT),
        (2.0, 0, True, Termination.TIMEOUT),
        (1.25, 0, True, Termination.CONVERGED),
    ],
)
def test_termination_precedence(dual_bound, time_limit, is_stalled, expected):
    monitor = ConvergenceMonitor("test", Deadline(time_limit), None, gap_tolerance=0.25)
    monitor.record_iteration(None, 1.0, dual_bound, is_stalled=is_stalled)
    assert monitor.should_stop() == (expected is not None)
    assert monitor.termination is expected


def test_stalls_accumulate_across_improving_iterations():
    monitor = ConvergenceMonitor("test", Deadline(), None, max_stall_count=2)
    stop_flags = []
    for is_stalled in (True, False, True):
        monitor.record_iteration(None, 0.0, is_stalled=is_stalled)
        stop_flags.append(monitor.should_stop())
    assert stop_flags == [False, False, True]


@pytest.mark.parametrize(("sets_stage", "stage"), [(True, "test, gap 5.0e-01"), (False, "solving")])
def test_an_iteration_is_logged_and_optionally_sets_the_stage(sets_stage, stage, caplog):
    caplog.set_level(logging.DEBUG, "fairopt")
    deadline = Deadline()
    ConvergenceMonitor("test", deadline, None, sets_stage=sets_stage).record_iteration(None, 1, 1.5)
    assert caplog.messages == ["test: iteration 1, objective 1, bound 1.5, gap 0.5"]
    assert deadline.stage == stage
