"""Initial columns and heuristic pricing for EF1 lotteries, against enumeration."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division import ef1_pricing, family
from fairopt.decisions.division.ef1_search import Ef1LocalSearch
from fairopt.decisions.division.probabilistic_serial import generate_serial_draws
from fairopt.families.allocations import envy
from fairopt.families.allocations.pricing import AllocationPricingProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, Status
from tests.support.division_problems import CRITERIA, OBJECTIVES, SETTINGS, Problem
from tests.support.enumeration import is_satisfied

HEURISTIC_SETTINGS = {
    name: SETTINGS[name]
    for name in ("goods", "few values", "fractional values", "chores", "leftovers")
} | {
    "identical agents": lambda rng: Problem(np.tile(rng.integers(1, 30, 5), (3, 1))),
    "fewer items than agents": lambda rng: Problem(rng.integers(1, 9, (3, 2))),
    "optional chores": lambda rng: Problem(-rng.integers(1, 9, (2, 4)), leftovers=True),
}
MIP_SETTINGS = ["mixed", "entitlements", "capacity", "copies", "forbidden", "clashes"]


@pytest.fixture
def heuristic_spy(monkeypatch):
    monkeypatch.setattr(ef1_pricing, "_MIN_CELL_COUNT", 0)
    spy = Mock(wraps=family.Ef1PricingHeuristic)
    monkeypatch.setattr(family, "Ef1PricingHeuristic", spy)
    return spy


def convert_to_allocations(owners, agent_count):
    return np.eye(agent_count)[np.array(owners)].transpose(0, 2, 1)


def assert_optimum_matches_enumeration(problem, objective, ex_post="EF1"):
    create_options, welfare, compute_terms = OBJECTIVES[objective]
    require = [fo.envy_free(), CRITERIA[ex_post][0]()]
    spec = fo.Spec(problem.create_decision(), require=require, **create_options())
    terms = compute_terms(problem, problem.allocations)
    expected = problem.solve_randomized(welfare, terms, ["envy-free"], [ex_post])
    if expected is None:
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, problem.table)
        return
    solution = fo.solve(spec, problem.table)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected[0], abs=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("max_value", [3, 1000])
@pytest.mark.parametrize("shape", [(1, 3), (5, 3), (4, 12), (7, 30)])
def test_serial_lottery_is_envy_free_with_ef1_draws(shape, max_value, sign):
    problem = Problem(sign * np.random.default_rng(0).integers(0, max_value, shape))
    weights, owners = zip(*generate_serial_draws(problem.valuations), strict=True)
    draws = convert_to_allocations(owners, shape[0])
    assert sum(weights) == pytest.approx(1, abs=1e-10)
    assert is_satisfied(problem.compute_slacks(["EF1"], draws)).all()
    assert problem.compute_envy(np.tensordot(weights, draws, 1)[None]).max() < 1e-8


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("max_value", [4, 1000])
def test_local_search_returns_an_ef1_local_maximum(max_value, sign):
    rng = np.random.default_rng(0)
    for _ in range(10):
        problem = Problem(sign * rng.integers(0, max_value, (4, 10)))
        profits = rng.normal(size=(4, 10))
        search = Ef1LocalSearch(problem.valuations, Deadline())
        owners = search.improve_allocation(rng.integers(0, 2, 10), profits)
        moves = [
            np.where(np.arange(10) == item, agent, owners) for agent, item in np.ndindex(4, 10)
        ]
        allocations = convert_to_allocations([owners, *moves], 4)
        is_ef1 = is_satisfied(problem.compute_slacks(["EF1"], allocations))
        totals = (allocations * profits).sum(axis=(1, 2))
        assert is_ef1[0]
        assert totals[0] == totals[is_ef1].max()


@pytest.mark.parametrize("objective", ["total", "maximin"])
@pytest.mark.parametrize("setting", HEURISTIC_SETTINGS)
def test_heuristic_pricing_matches_enumeration(setting, objective, heuristic_spy):
    for seed in range(2):
        problem = HEURISTIC_SETTINGS[setting](np.random.default_rng(seed))
        assert_optimum_matches_enumeration(problem, objective)
    heuristic_spy.assert_called()


@pytest.mark.parametrize(
    ("setting", "ex_post"), [*((setting, "EF1") for setting in MIP_SETTINGS), ("goods", "EFX")]
)
def test_other_structures_use_exact_pricing_only(setting, ex_post, heuristic_spy):
    problem = SETTINGS[setting](np.random.default_rng(0))
    assert_optimum_matches_enumeration(problem, "total", ex_post)
    heuristic_spy.assert_not_called()


def test_lottery_is_near_its_bound_when_exact_pricing_times_out(monkeypatch):
    timeout = Mock(return_value=(SolveResult(Status.LIMIT_REACHED), []))
    monkeypatch.setattr(AllocationPricingProblem, "find_best_outcomes", timeout)
    values = pd.DataFrame(np.random.default_rng(0).integers(1, 1000, (8, 40)))
    require = [fo.envy_free(), fo.envy_free(up_to="one")]
    solution = fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value, require=require), values)
    assert solution.status == "feasible"
    assert 0.99 * solution.bound <= solution.objective < solution.bound


def test_heuristic_pricing_does_not_compile_the_ef1_rows(heuristic_spy, monkeypatch):
    compile_envy = Mock(wraps=envy.compile_envy)
    monkeypatch.setattr(envy, "compile_envy", compile_envy)
    require = [fo.envy_free(), fo.envy_free(up_to="one")]
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=require)
    assert fo.solve(spec, pd.DataFrame(1 + 8 * np.eye(4))).status == "optimal"
    heuristic_spy.assert_called()
    assert {call.args[1] for call in compile_envy.call_args_list} == {None}
