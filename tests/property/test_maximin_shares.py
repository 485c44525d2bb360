"""Maximin shares against enumeration, and the conditions for number partitioning."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division import maximin_shares, share_refinement
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.solvers import bin_completion, number_partitioning
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from tests.support.division_problems import SETTINGS, Problem, generate_goods

PARTITIONING_SETTINGS = {
    name: SETTINGS[name]
    for name in ("goods", "few values", "fractional values", "chores", "forbidden", "leftovers")
} | {
    "identical agents": lambda rng: Problem(np.tile(rng.integers(1, 30, 6), (3, 1))),
    "optional chores": lambda rng: Problem(
        generate_goods(rng, 2, 6) * [1, 1, 1, 1, -1, -1], leftovers=True
    ),
    "unavailable item": lambda rng: Problem(generate_goods(rng), copies=[(0, 0), *[(1, 1)] * 4]),
}
MIP_SETTINGS = ["mixed", "entitlements", "capacity", "copies", "clashes", "divisible"]


@pytest.fixture
def solve_program_spy(monkeypatch):
    spy = Mock(wraps=maximin_shares._solve_partition_program)
    monkeypatch.setattr(maximin_shares, "_solve_partition_program", spy)
    return spy


def assert_shares_match_enumeration(problem):
    table = problem.table
    instance = DivisionInstance(problem.create_decision(), table, np.arange(len(table)))
    _, shares = maximin_shares.MaximinShares(instance).compute_bounds(Backend(Deadline()), True)
    assert shares == pytest.approx(problem.maximin_shares, abs=1e-7)


@pytest.mark.parametrize("setting", PARTITIONING_SETTINGS)
def test_number_partitioning_matches_enumeration(setting, solve_program_spy):
    for seed in range(5):
        assert_shares_match_enumeration(PARTITIONING_SETTINGS[setting](np.random.default_rng(seed)))
    solve_program_spy.assert_not_called()


@pytest.mark.parametrize("setting", MIP_SETTINGS)
def test_other_structures_use_the_mip(setting, solve_program_spy):
    assert_shares_match_enumeration(SETTINGS[setting](np.random.default_rng(0)))
    solve_program_spy.assert_called()


def test_work_limit_falls_back_on_the_mip(solve_program_spy, monkeypatch):
    monkeypatch.setattr(bin_completion, "_MAX_STEP_COUNT", 0)
    monkeypatch.setattr(number_partitioning, "_MAX_WORK", -1)
    assert_shares_match_enumeration(Problem(np.tile([3, 3, 2, 2, 2], (2, 1))))
    solve_program_spy.assert_called_once()


def test_eight_agents_receive_their_shares_of_forty_items(solve_program_spy):
    values = pd.DataFrame(np.random.default_rng(0).integers(1, 1000, (8, 40)))
    spec = fo.Spec(
        fo.Division(), maximize=fo.total_value, require=[fo.maximin_share()], randomize=False
    )
    solution = fo.solve(spec, values)
    assert solution.status == "optimal"
    assert ((solution.probabilities * values).sum(axis=1) >= values.sum(axis=1) // 8).all()
    solve_program_spy.assert_not_called()


@pytest.mark.parametrize("setting", MIP_SETTINGS)
def test_initial_bounds_contain_the_enumerated_shares(setting, solve_program_spy):
    for seed in range(5):
        problem = SETTINGS[setting](np.random.default_rng(seed))
        table = problem.table
        instance = DivisionInstance(problem.create_decision(), table, np.arange(len(table)))
        lower, upper = maximin_shares.MaximinShares(instance).estimate_bounds(Backend(Deadline()))
        assert (lower - 1e-9 <= problem.maximin_shares).all()
        assert (problem.maximin_shares <= upper + 1e-9).all()
    solve_program_spy.assert_not_called()


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize("setting", ["mixed", "entitlements", "capacity", "copies", "clashes"])
def test_refined_bounds_give_the_optimum_of_exact_shares(setting, randomize, monkeypatch):
    problem = SETTINGS[setting](np.random.default_rng(1))
    spec = fo.Spec(
        problem.create_decision(),
        maximize=fo.total_value,
        require=fo.maximin_share(),
        randomize=randomize,
    )
    expected = fo.solve(spec, problem.table)
    monkeypatch.setattr(share_refinement, "_MIN_CELL_COUNT", 0)
    monkeypatch.setattr(maximin_shares, "_ESTIMATE_WORK", 0)
    solution = fo.solve(spec, problem.table, time_limit=600)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected.objective)


def test_shadow_prices_equal_those_of_exact_shares(monkeypatch):
    values = pd.DataFrame([[9, 8, 7, 6, 5], [3, 1, 2, 4, 1]])
    spec = fo.Spec(
        fo.Division(entitlements={0: 2, 1: 1}),
        maximize=fo.total_value,
        require=[fo.maximin_share(), fo.utility >= 4.5],
    )
    expected = fo.solve(spec, values).requirements["price"]
    monkeypatch.setattr(share_refinement, "_MIN_CELL_COUNT", 0)
    assert expected.max() > 0
    pd.testing.assert_series_equal(fo.solve(spec, values).requirements["price"], expected)


@pytest.mark.parametrize("randomize", [False, True])
def test_timeout_in_a_share_returns_the_solution_at_the_upper_bounds(randomize, monkeypatch):
    clock = Mock(return_value=0.0)

    def expire_deadline(instance, values, backend, bounds):
        clock.return_value = 600.0
        return bounds

    monkeypatch.setattr(Deadline, "get_time", clock)
    monkeypatch.setattr(maximin_shares, "_solve_partition_program", expire_deadline)
    values = np.random.default_rng(0).integers(1, 1000, (3, 15))
    entitlements = np.array([1, 1, 4])
    spec = fo.Spec(
        fo.Division(entitlements=dict(enumerate(entitlements.tolist()))),
        maximize=fo.total_value,
        require=fo.maximin_share(),
        randomize=randomize,
    )
    solution = fo.solve(spec, pd.DataFrame(values), time_limit=600)
    utilities = (solution.probabilities.to_numpy() * values).sum(axis=1)
    assert solution.status == "feasible"
    assert solution.bound == pytest.approx(values.max(axis=0).sum())
    assert (utilities >= values.sum(axis=1) * entitlements / entitlements.sum()).all()
