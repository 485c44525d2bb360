"""Every solver gives the same verdicts: optimum, duals, infeasible, unbounded, timeout, Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairopt as fo
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, Status

EXECUTABLES = {"glpk": "glpsol", "cbc": "cbc", "scip": "scip"}
VALUES = pd.DataFrame([[5, 3, 2, 7], [4, 4, 1, 6], [1, 8, 3, 3]])


@pytest.fixture(params=["highs", "appsi_highs", "cp-sat", *EXECUTABLES])
def solver(request):
    if request.param in EXECUTABLES and not shutil.which(EXECUTABLES[request.param]):
        pytest.skip(f"{EXECUTABLES[request.param]} is not installed")
    return request.param


def enumerate_sorted_utilities():
    owners = np.array(list(product(range(3), repeat=4)))
    utilities = ((owners[:, None, :] == np.arange(3)[:, None]) * VALUES.to_numpy()).sum(axis=2)
    return np.sort(utilities, axis=1).tolist()


def get_sorted_utilities(solution, values):
    return sorted((solution.probabilities.to_numpy() * values.to_numpy()).sum(axis=1))


def test_integer_optimum_matches_enumeration(solver):
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    solution = fo.solve(spec, VALUES, solver=solver)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(max(enumerate_sorted_utilities())[0])


def test_linear_optimum_and_shadow_price(solver):
    # The cap selects the best person and half of the next, who is worth 4 of 4 people.
    people = pd.DataFrame({"value": [9, 4, 2, 1]})
    require = {"cap": fo.selection_rate <= 0.375}
    spec = fo.Spec(fo.SingleSlot({"A": "value"}), maximize=fo.total_value, require=require)
    solution = fo.solve(spec, people, solver=solver)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(11)
    assert solution.requirements["price"].tolist() == pytest.approx([16])


@pytest.mark.parametrize("randomize", [True, False])
def test_classification_optimum_matches_the_default_solver(solver, randomize):
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"group": rng.integers(3, size=60), "label": rng.integers(2, size=60)})
    people["score"] = (rng.normal(size=60) + people["label"]).round(1)
    decision, require = fo.Classification("score", "label", "group"), fo.equalized_odds
    spec = fo.Spec(
        decision,
        minimize=fo.error_rate,
        require=require("group", within=0.125),
        randomize=randomize,
    )
    solution = fo.solve(spec, people, solver=solver)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(fo.solve(spec, people).objective)


def test_leximin_lottery(solver):
    # The first two agents share one item, 6 x = 3 (1 - x); the last two share the other.
    values = pd.DataFrame([[6, 0], [3, 0], [1, 10], [0, 40]])
    solution = fo.solve(
        fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility)), values, solver=solver
    )
    assert solution.status == "optimal"
    assert get_sorted_utilities(solution, values) == pytest.approx([2, 2, 8, 8])


def test_integer_leximin_matches_enumeration(solver):
    spec = fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility), randomize=False)
    solution = fo.solve(spec, VALUES, solver=solver)
    assert solution.status == "optimal"
    assert get_sorted_utilities(solution, VALUES) == max(enumerate_sorted_utilities())


@pytest.mark.parametrize("randomize", [True, False])
def test_infeasible_spec_reports_its_conflict(solver, randomize):
    require = {"loose": fo.utility <= 100, "tight": fo.utility >= 9}
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=require, randomize=randomize)
    with pytest.raises(fo.Infeasible) as caught:
        fo.solve(spec, VALUES, solver=solver)
    assert caught.value.conflict == ["tight"]


@pytest.mark.parametrize("randomize", [True, False])
def test_unbounded_spec_is_rejected(solver, randomize):
    spec = fo.Spec(fo.Division(subsidy=True), maximize=fo.utility.min(), randomize=randomize)
    is_unsupported = solver == "cp-sat"  # payments are continuous
    with pytest.raises(fo.SpecError, match="CP-SAT" if is_unsupported else "without end"):
        fo.solve(spec, VALUES, solver=solver)


def test_zero_time_limit_raises_time_limit(solver, monkeypatch):
    monkeypatch.setattr("fairopt.decisions.division.family.allocate_by_picking", lambda *_: None)
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    with pytest.raises(fo.TimeLimit):
        fo.solve(spec, VALUES, solver=solver, time_limit=0)


def build_market_split(is_exact):
    """Return a Cornuejols-Dawande instance, which branch and bound cannot finish in a day."""
    weights = np.random.default_rng(0).integers(100, size=(10, 90)).astype(float)
    targets, program = weights.sum(axis=1) // 2, Program()
    variables = program.add_variables("x", 90, 0, 1, integer=True)
    program.add_rows("split", sparse.csr_array(weights), targets if is_exact else -np.inf, targets)
    program.objective = Affine.from_variables(variables, weights.sum(axis=0)).sum_entries()
    return program, weights, targets


def solve_with_timeout(program, solver, seconds):
    return Backend(Deadline(seconds), None if solver == "highs" else solver).solve_program(program)


def test_timeout_without_an_incumbent(solver):
    result = solve_with_timeout(build_market_split(is_exact=True)[0], solver, 0.2)
    assert (result.status, result.values) == (Status.LIMIT_REACHED, None)


def test_timeout_with_an_incumbent(solver):
    program, weights, targets = build_market_split(is_exact=False)
    results = (solve_with_timeout(program, solver, 0.2 * 4**attempt) for attempt in range(5))
    result = next(result for result in results if result.values is not None)
    assert result.status is Status.LIMIT_REACHED
    assert np.isin(result.values.round(6), (0, 1)).all()
    assert (weights @ result.values.round() <= targets).all()
    assert result.objective == pytest.approx((weights @ result.values).sum())
    assert result.bound > result.objective


INTERRUPTED_SCRIPT = """
import faulthandler, signal, sys
import numpy as np, pandas as pd
import fairopt as fo
from fairopt.solvers import progress

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen"
    and any(str(word).endswith((".lp", ".pyomo")) for word in arguments[1])
    and print("fairopt: subprocess", file=sys.stderr, flush=True))
progress._DELAY_SECONDS = 0
values = np.random.default_rng(0).integers(10**7, 10**8, (1, 50)).repeat(5, axis=0)
values[0, 0] += 1
# This difference and the clash exclude the partitioning methods, so the MIP starts at once.
spec = fo.Spec(fo.Division(clashes=[(0, 1)]), maximize=fo.utility.min(), randomize=False)
for solver in map(str.strip, sys.stdin):
    faulthandler.dump_traceback_later(120, exit=True)
    objective = None
    try:
        fo.solve(spec, pd.DataFrame(values), solver=solver)
    except KeyboardInterrupt:
        objective = fo.solve(spec, pd.DataFrame([[1, 2], [2, 1]]), solver=solver).objective
    faulthandler.cancel_dump_traceback_later()
    print("\\nobjective:", objective, file=sys.stderr, flush=True)
"""


@pytest.fixture(scope="module")
def solver_temp_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("solver")


@pytest.fixture(scope="module")
def solver_process(solver_temp_directory):
    """One process for all solvers, because its imports take longer than the tests."""
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_SCRIPT],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "FAIROPT_PROGRESS": "1", "TMPDIR": str(solver_temp_directory)},
        start_new_session=True,
    ) as process:
        yield process
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def read_until(stream, marker):
    """Return the first line of `stream` that contains `marker`."""
    skipped_lines = []
    for line in stream:
        if marker in line:
            return line
        skipped_lines.append(line)
    pytest.fail(f"the process exited before writing {marker!r}:\n{''.join(skipped_lines)}")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_raises_keyboard_interrupt_and_leaves_the_solver_usable(
    solver, solver_process, solver_temp_directory
):
    print(solver, file=solver_process.stdin, flush=True)
    marker = "fairopt: subprocess" if solver in EXECUTABLES else "of the bound"
    read_until(solver_process.stderr, marker)
    time.sleep(0.2)  # the marker precedes the solver's start
    os.killpg(solver_process.pid, signal.SIGINT)  # as a terminal does
    assert read_until(solver_process.stderr, "objective:") == "objective: 2.0\n"
    assert list(solver_temp_directory.iterdir()) == []
