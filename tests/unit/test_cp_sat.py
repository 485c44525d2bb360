"""CP-SAT matches the default solver, or rejects the program with a reason."""

import os
import signal
import subprocess
import sys
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers.affine import Affine
from fairopt.solvers.backends import cp_sat
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, Status
from tests.support.division_problems import CRITERIA, OBJECTIVES, generate_division_problem
from tests.support.selection_problems import CONDITIONS, generate_pool

ESTATE = pd.DataFrame([[5, 3, 2, 7], [4, 4, 1, 6], [1, 8, 3, 3]], list("ABC"), list("wxyz"))
MAXIMIN = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)


def solve_for_verdict(spec, data, solver):
    try:
        solution = fo.solve(spec, data, solver=solver)
    except fo.Infeasible as error:
        return error.conflict, error.repairs
    assert solution.status == "optimal"
    return round(solution.objective, 6)


def assert_same_verdict(spec, data):
    assert solve_for_verdict(spec, data, "cp-sat") == solve_for_verdict(spec, data, None)


@pytest.mark.parametrize(
    ("setting", "criterion", "objective"),
    [
        ("goods", "envy-free", "total"),
        ("goods", "EF1", "total envy"),
        ("goods", "exact", "total"),
        ("chores", "EFX", "maximin"),
        ("mixed", "EF1", "leximin"),
        ("entitlements", "EFX", "leximin"),
        ("entitlements", "proportional", "largest envy"),
        ("entitled to chores", "3/4 maximin share", "total"),
        ("uneven capacity", "EF1", "total"),
        ("copies", "maximin share", "maximin"),
        ("clashes", "envy within 2", "leximin"),
        ("leftovers", "equitable", "total"),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_divisions_agree(setting, criterion, objective, seed):
    problem = generate_division_problem(setting, np.random.default_rng(seed))
    objective_option, require = OBJECTIVES[objective][0](), [CRITERIA[criterion][0]()]
    spec = fo.Spec(problem.create_decision(), require=require, randomize=False, **objective_option)
    assert_same_verdict(spec, problem.table)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_selections_agree(condition):
    require = [CONDITIONS[name][0]() for name in dict.fromkeys(["regions", condition])]
    decision = fo.Selection(4, value="merit")
    spec = fo.Spec(decision, maximize=fo.total_value, require=require, randomize=False)
    assert_same_verdict(spec, generate_pool(np.random.default_rng(0)))


def test_conflicting_quotas_are_explained_identically():
    require = [fo.count().by("region") >= 1, fo.count().where(region="north") >= 3, fo.count() >= 1]
    spec = fo.Spec(fo.Selection(4), maximize=fo.count(), require=require, randomize=False)
    people = generate_pool(np.random.default_rng(0))
    conflict, repairs = solve_for_verdict(spec, people, "cp-sat")
    assert len(conflict) == 2
    assert (conflict, repairs) == solve_for_verdict(spec, people, None)


@pytest.mark.parametrize("objective", ["total", "leximin"])
def test_lotteries_priced_by_cp_sat_agree(objective):
    require = [fo.envy_free(), fo.always(fo.envy_free(up_to="one"))]
    assert_same_verdict(
        fo.Spec(fo.Division(), require=require, **OBJECTIVES[objective][0]()), ESTATE
    )


def test_single_thresholds_agree():
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=60)
    people = pd.DataFrame(
        {"score": rng.integers(5, size=60) + label, "label": label, "age": rng.integers(2, size=60)}
    )
    spec = fo.Spec(
        fo.Classification("score", "label", "age"),
        minimize=fo.error_rate,
        require=[fo.demographic_parity("age", within=0.1)],
        randomize=False,
    )
    assert_same_verdict(spec, people)


@pytest.mark.parametrize("unit", [0.01, 1 / 3, 1e-9, 1e12])
def test_leximin_is_the_same_in_any_unit(unit):
    spec = fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility), randomize=False)
    shares = fo.solve(spec, ESTATE * unit, solver="cp-sat").probabilities
    holders = np.array(list(product(range(3), repeat=4)))
    utilities = ((holders[:, None] == np.arange(3)[:, None]) * ESTATE.to_numpy()).sum(axis=2)
    assert sorted((shares * ESTATE).sum(axis=1)) == max(np.sort(utilities).tolist())


def test_one_unit_of_envy_among_billions_counts():
    spec = fo.Spec(fo.Division(), minimize=fo.envy.max(), randomize=False)
    values = pd.DataFrame([[3e10, 1e10, 2e10 + 1, 2]] * 2)
    assert fo.solve(spec, values, solver="cp-sat").objective == 1


def test_rounded_objective_keeps_a_valid_bound():
    prices = np.random.default_rng(0).normal(size=30)
    program = Program()
    chosen = program.add_variables("chosen", 30, 0, 1, integer=True)
    program.add_rows("five", Affine.from_variables(chosen).sum_entries(), 5, 5)
    program.objective = Affine.from_variables(chosen, prices).sum_entries()
    result, best = (
        cp_sat.solve_program(program, Deadline()),
        sum(map(Fraction, np.sort(prices)[-5:])),
    )
    assert result.status is Status.OPTIMAL
    assert best <= result.bound <= best + 1e-9


def test_fractionally_feasible_equality_is_integer_infeasible():
    program = Program()
    chosen = program.add_variables("chosen", 3, 0, 1, integer=True)
    program.add_rows("half", Affine.from_variables(chosen).sum_entries(), 1.5, 1.5)
    assert cp_sat.solve_program(program, Deadline()).status is Status.INFEASIBLE


@pytest.mark.parametrize(
    ("decision", "objective", "values", "cause"),
    [
        (fo.Division(divisible=["z"]), fo.utility.min(), ESTATE, "continuous variables"),
        (fo.Division(rent=10), fo.utility.min(), ESTATE[["w", "x", "y"]], "continuous variables"),
        (fo.Division(), fo.nash(fo.utility), ESTATE, "continuous variables"),
        (fo.Division(), fo.utility.min(), np.log(ESTATE + 1), "too many digits"),
    ],
)
def test_continuous_variables_are_rejected(decision, objective, values, cause):
    spec = fo.Spec(decision, maximize=objective, randomize=False)
    with pytest.raises(fo.SpecError, match=f"{cause}.*default solver"):
        fo.solve(spec, values, solver="cp-sat")


def test_linear_program_is_left_to_highs():
    assert_same_verdict(fo.Spec(fo.Division(), maximize=fo.utility.min()), np.log(ESTATE + 1))


def generate_hard_valuations():
    return pd.DataFrame(np.random.default_rng(0).integers(10**7, 10**8, (1, 60)).repeat(12, axis=0))


def test_tie_breaking_is_deterministic():
    values = pd.DataFrame(np.ones((4, 12)))
    first, second = (fo.solve(MAXIMIN, values, solver="cp-sat").probabilities for _ in range(2))
    assert first.equals(second)


INTERRUPTED = """
import signal, sys, time
import {first}
import pandas as pd
import fairopt as fo
from fairopt.solvers import progress

progress._DELAY_SECONDS = 0.3
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
# The clash excludes the partitioning methods, so the MIP starts at once.
spec = fo.Spec(fo.Division(clashes=[("0", "1")]), maximize=fo.utility.min(), randomize=False)
try:
    fo.solve(spec, pd.read_csv(sys.argv[1]), solver="{solver}")
except KeyboardInterrupt:
    fo.solve(spec, pd.DataFrame([[1, 2], [2, 1]], columns=["0", "1"]), solver="cp-sat")
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("interrupted twice")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize(
    ("solver", "first"), [("highs", "highspy"), ("cp-sat", "ortools.sat.python.cp_model")]
)
def test_ctrl_c_stops_a_search_that_shows_progress(solver, first, tmp_path):
    values = generate_hard_valuations()
    values.iloc[0, 0] += 1  # identical valuations would first go to number partitioning
    values.to_csv(path := tmp_path / "values.csv", index=False)
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED.format(solver=solver, first=first), path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "FAIROPT_PROGRESS": "1"},
    ) as child:
        try:
            assert any("of the bound" in line for line in child.stderr)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == "interrupted twice\n"
            assert child.returncode == 0
        finally:
            child.kill()
