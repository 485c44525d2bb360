"""Solves in threads and under joblib match serial results, and Ctrl-C interrupts them."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers import deadline
from tests.support.generate_golden_files import SOLUTION_FACTORIES
from tests.support.paths import ROOT_DIRECTORY

MAXIMIN = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
EXTERNAL_SOLVER = "glpk" if shutil.which("glpsol") else "appsi_highs"
posix = pytest.mark.skipif(os.name != "posix", reason="forks, or sends SIGINT")


def generate_valuations(agents, items):
    return pd.DataFrame(np.random.default_rng(0).integers(1, 10**6, (agents, items)))


SOLVES = SOLUTION_FACTORIES | {
    solver: partial(fo.solve, MAXIMIN, generate_valuations(3, 6), solver=solver)
    for solver in ["highs", "cp-sat", "appsi_highs", EXTERNAL_SOLVER]
}


def solve_case(name):
    solution = SOLVES[name]()
    return solution.status, solution.objective, solution.probabilities.to_numpy().tolist()


def test_threads_match_serial_results(capfd, monkeypatch):
    monkeypatch.setattr("fairopt.solvers.progress._DELAY_SECONDS", 0)
    names, streams = [*SOLVES, *[EXTERNAL_SOLVER] * 6], (sys.stdout, sys.stderr)
    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(solve_case, names, timeout=120))
    serial = {name: solve_case(name) for name in SOLVES}
    assert together == [serial[name] for name in names]
    assert (sys.stdout, sys.stderr) == streams
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("progress", [None, "1"])
def test_closed_stderr_does_not_fail_a_solve(progress, monkeypatch, tmp_path):
    expected = solve_case("highs")
    with (tmp_path / "stderr.txt").open("w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("fairopt.solvers.progress._DELAY_SECONDS", 0)
    monkeypatch.delenv("FAIROPT_PROGRESS", raising=False)
    if progress:
        monkeypatch.setenv("FAIROPT_PROGRESS", progress)
    with deadline.Deadline() as timer:
        timer.report_progress()
    assert solve_case("highs") == expected


@contextmanager
def start_child_process(code, *arguments):
    # A background job inherits SIG_IGN.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen(
        [sys.executable, "-c", start + code, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT_DIRECTORY,
        env={**os.environ, "FAIROPT_PROGRESS": "1"},
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


JOBLIB = """
from joblib import Parallel, delayed
from tests.integration.test_concurrency import SOLVES, solve_case

serial = [solve_case(name) for name in SOLVES]
for backend in ["multiprocessing", "threading", "loky"]:
    print(backend, Parallel(2, backend=backend)(map(delayed(solve_case), SOLVES)) == serial)
"""


@posix
def test_joblib_matches_serial_results_after_the_parent_has_solved():
    with start_child_process(JOBLIB) as process:
        output, errors = process.communicate(timeout=180)
    assert output == "multiprocessing True\nthreading True\nloky True\n", errors


COMMAND = """
from fairopt.cli.main import main
from fairopt.solvers import progress

progress._DELAY_SECONDS = 0.3
main()
"""


@posix
def test_ctrl_c_ends_the_command_without_a_traceback_or_a_file(tmp_path):
    values = generate_valuations(12, 60).add_prefix("item ").add_prefix("heir ", axis="index")
    values.to_csv(path := tmp_path / "values.csv", index_label="name")
    options = ["--objective=maximin", "--report", tmp_path / "report.html"]
    with start_child_process(COMMAND, "divide", path, *options) as process:
        assert any("fairopt: " in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=20)
    assert (process.returncode, output, errors.split()[-1]) == (1, "", "Aborted!")
    assert "Traceback" not in errors
    assert list(tmp_path.iterdir()) == [path]
