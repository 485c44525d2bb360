"""The incumbent of a stopped search, under the fake time source of `test_time_limits`."""

import itertools
import re
import shutil
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from tqdm import tqdm

import fairopt as fo
from fairopt.engine import adaptive_binning
from fairopt.solvers import progress
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from tests.integration.test_time_limits import TIME_LIMIT, build_selection, deadline  # noqa: F401

SEARCH_TIME_LIMIT = 0.75 * TIME_LIMIT
DIVISION = fo.Division(capacity=3, leftovers=True, clashes=[(0, 1)])
OBJECTIVES = {
    "leximin": fo.leximin(fo.utility),
    "nash": fo.nash(fo.utility),
    "maximin": fo.utility.min(),
}
# This requirement never binds. It excludes the special methods, so each stage is one solver run.
REDUNDANT_REQUIREMENT = fo.total_value >= 0


def create_spec(objective):
    return fo.Spec(DIVISION, maximize=objective, require=REDUNDANT_REQUIREMENT, randomize=False)


def generate_values(seed):
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 9, (3, 7)))


def enumerate_utilities(values):
    owners = np.array(list(itertools.product(range(4), repeat=7)))  # owner 3 means unassigned
    shares = owners[:, None, :] == np.arange(3)[:, None]
    is_feasible = ((shares.sum(axis=2) <= 3) & ~(shares[:, :, 0] & shares[:, :, 1])).all(axis=1)
    return (shares[is_feasible] * values.to_numpy()).sum(axis=2)


def get_notes(solution):
    return {note.code: note for note in solution.notes}


def solve_with_timeout(clock, spec, values, run_count, stop_time=SEARCH_TIME_LIMIT):
    """Advance the time to `stop_time` after `run_count` solver runs."""

    def advance_time(outcome):
        if clock.run_count == run_count:
            clock.now = stop_time
        return False

    clock.now, clock.run_count, clock.is_expired = 0.0, 0, advance_time
    return fo.solve(spec, values, time_limit=TIME_LIMIT)


@pytest.fixture
def generic_leximin(monkeypatch):
    """Disable windows of levels, so that each solver run proves exactly one entry."""
    monkeypatch.setattr("fairopt.solvers.welfare.integer_levels._MAX_COEFFICIENT", 0)


@pytest.fixture
def clock(request):
    return request.getfixturevalue("deadline")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("run_count", [1, 2])
@pytest.mark.parametrize("name", ["leximin", "nash"])
@pytest.mark.usefixtures("generic_leximin")
def test_timeout_returns_a_pareto_optimum_no_worse_than_the_greatest_total(
    name, run_count, seed, clock
):
    values = generate_values(seed)
    solution = solve_with_timeout(clock, create_spec(OBJECTIVES[name]), values, run_count)
    total_solution = fo.solve(create_spec(fo.total_value), values)
    utilities, baseline = (
        each.measure(fo.utility, values).to_numpy() for each in (solution, total_solution)
    )
    alternatives = enumerate_utilities(values)
    assert solution.status == "feasible"
    assert get_notes(solution)["time_limit"].parameters == ("time_limit",)
    assert solution.bound is None or solution.bound > solution.objective
    assert alternatives[(alternatives >= utilities).all(axis=1)].sum(axis=1).max() == sum(utilities)
    compute_key = sorted if name == "leximin" else np.prod
    assert compute_key(utilities) >= compute_key(baseline)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level_count", [1, 2])
@pytest.mark.usefixtures("generic_leximin")
def test_note_counts_the_proved_leximin_levels(level_count, seed, clock):
    values = generate_values(seed)
    solution = solve_with_timeout(clock, create_spec(OBJECTIVES["leximin"]), values, level_count)
    expected = max(np.sort(enumerate_utilities(values)).tolist())
    utilities = sorted(solution.measure(fo.utility, values))
    assert f"{level_count} of 3" in get_notes(solution)["leximin_levels"]
    assert utilities[:level_count] == expected[:level_count]
    assert solution.bound is None
    assert "optimality is not proved" in str(solution)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["leximin", "maximin"])
def test_allocation_is_maximal_when_no_reserved_time_remains(name, seed, clock):
    values = generate_values(seed)
    solution = solve_with_timeout(clock, create_spec(OBJECTIVES[name]), values, 1, TIME_LIMIT)
    shares = solution.probabilities.to_numpy()
    is_available = (shares.sum(axis=1, keepdims=True) < 3) & (shares.sum(axis=0) == 0)
    is_available[:, :2] &= shares[:, :2].sum(axis=1, keepdims=True) == 0
    assert not (is_available & (values.to_numpy() > 0)).any()
    assert solution.objective == enumerate_utilities(values).min(axis=1).max()


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_timeout_without_an_incumbent_returns_the_greatest_total(name, randomize, monkeypatch):
    monkeypatch.setattr("fairopt.decisions.division.family.allocate_by_picking", lambda *_: None)
    times = itertools.chain([0.0, 0.0], itertools.repeat(SEARCH_TIME_LIMIT))
    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: next(times)))
    values = generate_values(0)
    spec = fo.Spec(
        DIVISION, maximize=OBJECTIVES[name], require=REDUNDANT_REQUIREMENT, randomize=randomize
    )
    solution = fo.solve(spec, values, time_limit=TIME_LIMIT)
    assert (solution.status, solution.bound) == ("feasible", None)
    expected = enumerate_utilities(values).sum(axis=1).max()
    assert solution.measure(fo.total_value, values) == pytest.approx(expected)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_time_limit_that_is_not_reached_changes_nothing(name, clock):
    spec, values = create_spec(OBJECTIVES[name]), generate_values(0)
    solution = fo.solve(spec, values, time_limit=TIME_LIMIT)
    assert solution.status == "optimal"
    assert not {"time_limit", "leximin_levels"} & set(get_notes(solution))
    assert solution.probabilities.equals(fo.solve(spec, values).probabilities)


def test_progress_line_shows_the_gap_and_the_time_limit(clock, monkeypatch, capsys):
    monkeypatch.setenv("FAIROPT_PROGRESS", "1")
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "tqdm", partial(tqdm, mininterval=0))
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), require=fo.envy_free(up_to="any"))
    fo.solve(spec, generate_values(0), time_limit=60)
    assert re.search(r"gap \d\.\de[+-]\d+, 0 of 60 s", capsys.readouterr().err)


@pytest.fixture
def interrupt_solve(clock):
    """Return a function that solves, and raises SIGINT after `run_count` solver runs."""

    def interrupt_solve(spec, data, run_count, signal_count=1, **options):
        def raise_signals(outcome):
            for _ in range(signal_count if clock.run_count == run_count else 0):
                signal.raise_signal(signal.SIGINT)
            return False

        clock.run_count, clock.is_expired = 0, raise_signals
        with pytest.raises(KeyboardInterrupt) as caught:
            fo.solve(spec, data, **options)
        assert type(caught.value) is fo.Interrupted
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return caught.value.solution

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupt_solve
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("time_limit", [None, TIME_LIMIT])
@pytest.mark.parametrize("solver", ["highs", "cp-sat"])
def test_interrupt_carries_the_verified_incumbent(solver, time_limit, interrupt_solve):
    spec, values = create_spec(OBJECTIVES["leximin"]), generate_values(0)
    solution = interrupt_solve(spec, values, 1, solver=solver, time_limit=time_limit)
    assert solution.status == "feasible"
    assert solution.objective == enumerate_utilities(values).min(axis=1).max()
    assert solution.check(values)["holds"].all()
    assert list(get_notes(solution))[:2] == ["interrupted", "leximin_levels"]


def test_interrupt_after_the_relaxation_carries_a_lottery(interrupt_solve):
    spec, people = build_selection()
    solution = interrupt_solve(spec, people, 1)
    assert solution.status == "feasible"
    assert solution.check(people)["holds"].all()


def test_interrupt_before_any_incumbent_carries_none(interrupt_solve):
    spec, people = build_selection()
    spec = spec.requiring(fo.chance.min() >= fo.solve(spec, people).objective - 1e-7)
    assert interrupt_solve(spec, people, 1) is None


@pytest.mark.skipif(not shutil.which("glpsol"), reason="needs GLPK")
def test_interrupt_of_a_pyomo_solver_carries_the_previous_stage(interrupt_solve, monkeypatch):
    run_blocking, run_numbers = Deadline.run_blocking, itertools.count(1)

    def interrupt_second_run(self, task):
        is_second = next(run_numbers) == 2
        return run_blocking(
            self, partial(signal.raise_signal, signal.SIGINT) if is_second else task
        )

    monkeypatch.setattr(Deadline, "run_blocking", interrupt_second_run)
    values = generate_values(0)
    solution = interrupt_solve(create_spec(OBJECTIVES["leximin"]), values, -1, solver="glpk")
    assert solution.objective == enumerate_utilities(values).min(axis=1).max()
    assert "interrupted" in get_notes(solution)


@pytest.fixture
def lazy_problem():
    duckdb, rng = pytest.importorskip("duckdb"), np.random.default_rng(0)
    people = pd.DataFrame({"group": rng.integers(2, size=300_000), "score": rng.random(300_000)})
    people["label"] = (rng.random(len(people)) < people["score"] ** (1 + people["group"])).astype(
        int
    )
    decision = fo.Classification("score", "label", "group")
    spec = fo.Spec(decision, maximize=fo.accuracy, require=[fo.demographic_parity("group")])
    return spec, duckdb.connect().from_df(people)


def test_interrupt_of_a_query_carries_the_rule_of_the_last_histogram(
    lazy_problem, interrupt_solve, monkeypatch
):
    # The evaluator is created between the solve and the next query.
    monkeypatch.setattr(
        adaptive_binning, "RuleEvaluator", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    solution = interrupt_solve(*lazy_problem, -1)
    assert solution.objective > 0.7
    assert solution.check(lazy_problem[1])["holds"].all()
    assert "interrupted" in get_notes(solution)


def test_timeout_on_a_lazy_table_solves_only_the_first_histogram(lazy_problem, clock, monkeypatch):
    monkeypatch.delattr(adaptive_binning, "RuleEvaluator")  # only a refinement uses it
    solution = fo.solve(*lazy_problem, time_limit=0)
    assert 0.7 < solution.objective < solution.bound
    assert "time_limit" in get_notes(solution)


def test_second_interrupt_raises_immediately(interrupt_solve, clock):
    spec = create_spec(OBJECTIVES["leximin"])
    assert interrupt_solve(spec, generate_values(0), 1, signal_count=2) is None
    assert clock.run_count == 1


def test_application_signal_handler_stays_in_effect(clock):
    received_signals = []
    previous_handler = signal.signal(
        signal.SIGINT, lambda number, _: received_signals.append(number)
    )
    clock.is_expired = lambda outcome: signal.raise_signal(signal.SIGINT)
    try:
        solution = fo.solve(create_spec(OBJECTIVES["leximin"]), generate_values(0))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert solution.status == "optimal"
    assert len(received_signals) == clock.run_count > 0


def test_pareto_pass_starts_from_the_incumbent(clock, monkeypatch):
    starts, set_start = [], Highs.set_start

    def record_start(self, amounts):
        starts.append(amounts.reshape(3, 7))
        set_start(self, amounts)

    monkeypatch.setattr(Highs, "set_start", record_start)
    values = generate_values(0)
    solution = solve_with_timeout(clock, create_spec(OBJECTIVES["leximin"]), values, 1)
    initial_utilities = (starts[-1] * values).sum(axis=1)
    assert initial_utilities.min() == solution.objective
    assert (initial_utilities <= (solution.probabilities * values).sum(axis=1)).all()
