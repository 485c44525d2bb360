"""Leximin by augmenting paths, against enumeration and the MIP."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from benchmarks.time_limits import generate_courses
from fairopt.decisions.division import flow_solver
from fairopt.solvers.augmenting_paths import PackingProblem, search_leximin
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, Status

SHAPE = (3, 4)
ALLOCATIONS = np.array(list(product([0, 1], repeat=12))).reshape(-1, *SHAPE)


def generate_problem(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-1, 5, SHAPE) * (rng.random(SHAPE) if seed % 2 else 1.0)
    item_sets = [(np.sort(rng.choice(4, size, replace=False)), size - 1) for size in (2, 2, 3)]
    return PackingProblem(
        values, rng.integers(1, 4, 3), rng.integers(0, 4, 4), item_sets[: seed % 4]
    )


def check_feasibility(problem, allocations):
    is_feasible = (allocations.sum(axis=2) <= problem.capacities).all(axis=1)
    is_feasible &= (allocations.sum(axis=1) <= problem.copies).all(axis=1)
    for items, limit in problem.item_sets:
        is_feasible &= (allocations[:, :, items].sum(axis=2) <= limit).all(axis=1)
    return is_feasible


def enumerate_optimum(problem):
    allocations = ALLOCATIONS[check_feasibility(problem, ALLOCATIONS)]
    return max(np.sort((allocations * problem.values).sum(axis=2)).round(12).tolist())


def test_proved_levels_match_enumeration():
    proved_counts = set()
    for seed in range(200):
        problem = generate_problem(seed)
        result, optimum = search_leximin(problem, Deadline()), enumerate_optimum(problem)
        allocation, count = result.values.reshape(SHAPE), result.proved_level_count
        utilities = np.sort((allocation * problem.values).sum(axis=1))
        assert check_feasibility(problem, allocation[None]).all()
        assert utilities[:count] == pytest.approx(optimum[:count])
        assert result.bound >= optimum[0] - 1e-9
        assert (result.status is Status.OPTIMAL) == (count == 3)
        proved_counts.add(count)
    assert proved_counts == {0, 1, 2, 3}


@pytest.mark.parametrize("objective", [fo.leximin(fo.utility), fo.utility.min()])
@pytest.mark.parametrize("seed", range(8))
def test_division_matches_enumeration(seed, objective, monkeypatch):
    monkeypatch.setattr(flow_solver, "_MIN_CELL_COUNT", 0)
    problem = generate_problem(seed)
    division = fo.Division(
        capacity=dict(enumerate(problem.capacities.tolist())),
        copies=dict(enumerate(problem.copies.tolist())),
        leftovers=True,
        categories={
            f"set {index}": (items.tolist(), limit)
            for index, (items, limit) in enumerate(problem.item_sets)
        },
    )
    values = pd.DataFrame(problem.values)
    solution = fo.solve(fo.Spec(division, maximize=objective, randomize=False), values)
    utilities = np.sort((solution.probabilities * values).sum(axis=1))
    count = 3 if "leximin" in str(objective) else 1
    assert solution.status == "optimal"
    assert utilities[:count] == pytest.approx(enumerate_optimum(problem)[:count])


def test_courses_have_proved_levels_when_every_mip_times_out(monkeypatch):
    division, ratings = generate_courses(200, 30, seed=0)
    spec = fo.Spec(division, maximize=fo.utility.min(), randomize=False)
    maximin = fo.solve(spec, ratings, solver="appsi_highs").objective
    monkeypatch.setattr(Backend, "solve_program", lambda *_: SolveResult(Status.LIMIT_REACHED))
    solution = fo.solve(spec.replace_objective(fo.leximin(fo.utility)), ratings)
    assert (solution.status, solution.objective, solution.bound) == ("feasible", maximin, None)
    assert "levels proved optimal: 0 of" not in str(solution)
