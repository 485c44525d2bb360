"""Leximin panels with a limit per household, checked against enumeration and direct counts."""

import logging
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import fairopt as fo
from fairopt.decisions.selection import family, households
from fairopt.families.allocations import disjoint_quotas
from fairopt.families.allocations.convex_decomposition import RoundingPolytope
from fairopt.families.allocations.local_search import SwapLocalSearch

LEVEL_COUNTS = {"sex": 2, "age": 3}


def generate_pool(seed, household_codes):
    rng = np.random.default_rng(seed)
    columns = {
        column: rng.permutation(np.arange(len(household_codes)) % (count + 1) % count)
        for column, count in LEVEL_COUNTS.items()
    }
    return pd.DataFrame({"household": household_codes, **columns})


def solve_panel(pool, size, household_limit=1):
    require = [
        fo.always(fo.count().by(column).between(size // count, -(-size // count)))
        for column, count in LEVEL_COUNTS.items()
    ]
    require.append(fo.always(fo.count().by("household") <= household_limit))
    spec = fo.Spec(fo.Selection(size), maximize=fo.leximin(fo.chance), require=require)
    return fo.solve(spec, pool)


def compute_feasibility(panels, pool, size, household_limit=1):
    """Return whether each row of the binary matrix `panels` meets the quotas of `solve_panel`."""
    is_feasible = panels.sum(axis=1) == size
    for column, count in LEVEL_COUNTS.items():
        counts = panels @ pd.get_dummies(pool[column]).to_numpy(float)
        is_feasible &= ((counts >= size // count) & (counts <= -(-size // count))).all(axis=1)
    counts = panels @ pd.get_dummies(pool["household"]).to_numpy(float)
    return is_feasible & (counts <= household_limit).all(axis=1)


def assert_valid_lottery(solution, pool, size, household_limit=1):
    weights, outcomes = zip(*solution.lottery, strict=True)
    outcomes += tuple(solution.draw(seed) for seed in range(10))
    panels = np.array([outcome[True] for outcome in outcomes], dtype=float)
    assert solution.status == "optimal"
    assert compute_feasibility(panels, pool, size, household_limit).all()
    marginals = np.array(weights) @ panels[: len(weights)]
    np.testing.assert_allclose(marginals, solution.probabilities[True], atol=1e-8)
    assert marginals.min() == pytest.approx(solution.bound, abs=1e-7)


def compute_leximin_marginals(panels):
    """Return the leximin marginals over all lotteries on the rows of `panels`."""
    panel_count, person_count = panels.shape
    levels = np.full(person_count, np.nan)
    while (is_free := np.isnan(levels)).any():
        result = optimize.linprog(
            np.append(np.zeros(panel_count), -1),
            np.column_stack([-panels.T, is_free]),
            np.where(is_free, 0, 1e-10 - levels),
            np.append(np.ones(panel_count), 0)[None, :],
            [1],
        )
        levels[is_free & (result.ineqlin.marginals < -1e-7)] = -result.fun
    return levels


@pytest.mark.parametrize("seed", range(6))
def test_two_stage_decomposition_matches_enumeration(seed, monkeypatch, caplog):
    monkeypatch.setattr(disjoint_quotas, "_MIN_ROW_COUNT", 1)
    pool = generate_pool(seed, np.r_[np.arange(10) // 2, 10:26])
    with caplog.at_level(logging.DEBUG, households.__name__):
        solution = solve_panel(pool, 3)
    assert "Assigned" in caplog.text
    assert_valid_lottery(solution, pool, 3)
    panels = np.eye(len(pool))[list(combinations(range(len(pool)), 3))].sum(axis=1)
    expected = compute_leximin_marginals(panels[compute_feasibility(panels, pool, 3)])
    np.testing.assert_allclose(solution.probabilities[True], expected, atol=1e-6)


def test_failed_assignment_falls_back_to_the_same_marginals(monkeypatch, caplog):
    pool = generate_pool(0, np.random.default_rng(0).integers(0, 200, 150))
    with caplog.at_level(logging.DEBUG, households.__name__):
        expected = solve_panel(pool, 12)
    assert "Assigned" in caplog.text
    assert_valid_lottery(expected, pool, 12)
    monkeypatch.setattr(households.HouseholdRelaxation, "assign_members", lambda *_: None)
    solution = solve_panel(pool, 12)
    assert_valid_lottery(solution, pool, 12)
    np.testing.assert_allclose(solution.probabilities, expected.probabilities, atol=1e-8)


@pytest.mark.parametrize(
    ("household_size", "size", "household_limit"), [(2, 12, 1), (5, 18, 1), (4, 24, 2)]
)
def test_pool_in_which_nobody_lives_alone(household_size, size, household_limit):
    pool = generate_pool(1, np.arange(90) // household_size)
    assert_valid_lottery(solve_panel(pool, size, household_limit), pool, size, household_limit)


@pytest.mark.parametrize(("lower", "upper"), [(0, 1), (1, 1), (1, 2)])
def test_local_search_meets_disjoint_quotas(lower, upper):
    rng = np.random.default_rng(0)
    rows = np.vstack([np.ones(80), np.arange(80) % 2, np.eye(20).repeat(4, axis=1)])
    size = 10 * (lower + upper)
    bounds = (np.r_[size, size // 2, np.full(20, bound)].astype(float) for bound in (lower, upper))
    polytope = RoundingPolytope(
        np.zeros(80), np.arange(80), np.full(80, size / 80), sparse.csr_array(rows), *bounds
    )
    assert disjoint_quotas.find_disjoint_rows(polytope) == list(range(2, 22))
    search = SwapLocalSearch(polytope)
    for _ in range(20):
        counts = rows @ search.find_panel(rng.random(80))
        assert ((polytope.lower <= counts) & (counts <= polytope.upper)).all()


@pytest.mark.parametrize("seed", range(3))
def test_aggregated_lp_equals_the_full_lp_when_households_bind(seed, monkeypatch):
    pool = generate_pool(seed, np.arange(120) // 2)
    pool["age"] = np.where(np.arange(120) < 3, 2, pool["age"] % 2)  # two households, for two seats
    results, solve_aggregated = [], family.solve_aggregated_leximin

    def record_result(*arguments):
        results.append(solve_aggregated(*arguments))
        return results[-1]

    monkeypatch.setattr(family, "solve_aggregated_leximin", record_result)
    actual = solve_panel(pool, 6)
    assert results[0] is not None
    assert_valid_lottery(actual, pool, 6)
    monkeypatch.setattr(family, "solve_aggregated_leximin", lambda *_: None)
    np.testing.assert_allclose(actual.probabilities, solve_panel(pool, 6).probabilities, atol=1e-7)
