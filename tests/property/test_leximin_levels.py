"""Leximin over small multiples of one step, compared with enumeration and with the generic MIPs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers.program import SolveResult, Status
from fairopt.solvers.welfare import integer_levels, leximin
from tests.support.division_problems import Problem
from tests.support.sampling import create_rng

VARIANTS = {
    "goods": lambda values: Problem(values),
    "chores": lambda values: Problem(-values),
    "mixed signs": lambda values: Problem(values - 2),
    "thirds": lambda values: Problem(values / 3),
    "distant levels": lambda values: Problem(values * [[1], [2], [5]]),
    "entitlements": lambda values: Problem(values, entitlements=[1, 2, 2]),
    "forbidden pairs": lambda values: Problem(-values, forbidden=[(0, 0), (1, 0), (2, 3)]),
    "copies": lambda values: Problem(-values, copies=[(2, 2)] * 6, capacity=[(0, 5)] * 3),
    "clashes": lambda values: Problem(values, clashes=[[0, 1, 2]], leftovers=True),
}


def build_spec(decision):
    return fo.Spec(decision, maximize=fo.leximin(fo.utility), randomize=False)


def compute_sorted_utilities(solution, values):
    return np.sort((solution.probabilities * values).sum(axis=1))


def generate_shifts(seed, nurse_count=12, night_count=28):
    costs = np.random.default_rng(seed).integers(1, 4, (nurse_count, night_count))
    return pd.DataFrame(-costs - 2 * (np.arange(night_count) % 7 >= 4))


@pytest.mark.parametrize(("max_levels", "min_face_variables"), [(1, 0), (6, 0), (6, 1000)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_levels_match_enumeration(variant, max_levels, min_face_variables, monkeypatch):
    monkeypatch.delattr(leximin, "solve_integer_leximin")
    monkeypatch.setattr(integer_levels, "_MAX_WINDOW_LEVELS", max_levels)
    monkeypatch.setattr(integer_levels, "_MIN_FACE_VARIABLES", min_face_variables)
    rng = create_rng(f"{variant} {max_levels} {min_face_variables}")
    for _ in range(3):
        problem = VARIANTS[variant](rng.integers(0, 5, (3, 6)))
        solution = fo.solve(build_spec(problem.create_decision()), problem.table)
        allocations = np.concatenate([[solution.probabilities], problem.allocations])
        utilities = (allocations * problem.valuations).sum(axis=2) / problem.weights
        actual, *candidates = np.sort(utilities.round(9), axis=1).tolist()
        assert (solution.status, actual) == ("optimal", max(candidates))


@pytest.mark.parametrize("seed", range(3))
def test_levels_match_the_generic_sequence(seed, monkeypatch):
    values = pd.DataFrame(np.random.default_rng(seed).integers(0, 6, (6, 9)))
    actual = compute_sorted_utilities(fo.solve(build_spec(fo.Division()), values), values)
    monkeypatch.setattr(integer_levels, "_MAX_COEFFICIENT", 0)
    expected = compute_sorted_utilities(fo.solve(build_spec(fo.Division()), values), values)
    assert actual.tolist() == expected.tolist()


def test_night_shifts_are_proved():
    values = generate_shifts(0)
    solution = fo.solve(build_spec(fo.Division(copies=2)), values)
    assert solution.status == "optimal"
    # No schedule has a greater total than the two least costs of each night.
    assert np.sort(values, axis=0)[-2:].sum() == -107
    assert compute_sorted_utilities(solution, values).tolist() == [-9] * 11 + [-8]


@pytest.mark.parametrize("has_incumbent", [True, False])
def test_incomplete_window_is_not_optimal(has_incumbent, monkeypatch):
    solve_stage, stage_results = integer_levels._solve_stage, []

    def stop_second_stage(*arguments):
        result, payload = solve_stage(*arguments)
        stage_results.append(result)
        if len(stage_results) == 2:
            result = replace(
                result if has_incumbent else SolveResult(result.status), status=Status.LIMIT_REACHED
            )
        return result, payload

    monkeypatch.setattr(integer_levels, "_solve_stage", stop_second_stage)
    solution = fo.solve(build_spec(fo.Division(copies=2)), generate_shifts(0))
    assert (solution.status, solution.objective) == ("feasible", -9)
