"""Envy-free rent division, compared with one LP for every permutation of the rooms."""

import logging
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment, linprog

import fairopt as fo

SIZE = 3
VALUE_GENERATORS = {
    "small integers": lambda rng: rng.integers(0, 3, (SIZE, SIZE)) * 10.0,
    "identical agents": lambda rng: np.tile(rng.random(SIZE) * 20, (SIZE, 1)),
    "additive ties": lambda rng: rng.random(SIZE) * 20 + rng.random((SIZE, 1)) * 5,
    "long decimals": lambda rng: rng.random((SIZE, SIZE)) * 20,
    "chores": lambda rng: rng.integers(-3, 1, (SIZE, SIZE)) * 10 / 3,
}
OBJECTIVES = {
    "minimum utility": fo.utility.min(),
    "maximum payment": -fo.payment.max(),
    "first payment": -fo.payment.where(agent=0).sum(),
}


def enumerate_optimum(values, objective, rent, budgets, forbidden, weights):
    """The variables are the payments and the level of the objective."""
    optima, identity = [], np.eye(SIZE)
    for rooms in permutations(range(SIZE)):
        if forbidden & set(enumerate(rooms)):
            continue
        held = values[:, rooms]
        constraints = [
            ([*(identity[i] - ratio * identity[j]), 0], held[i, i] - ratio * held[i, j])
            for i, j in permutations(range(SIZE), 2)
            for ratio in [weights[i] / weights[j]]
        ]
        constraints += [
            ([*identity[i], 1], held[i, i] * (objective == "minimum utility"))
            for i in range(1 if objective == "first payment" else SIZE)
        ]
        result = linprog(
            [0] * SIZE + [-1],
            *zip(*constraints, strict=True),
            [[1] * SIZE + [0]],
            [rent],
            [(None, budgets.get(i)) for i in range(SIZE + 1)],
        )
        if result.success:
            optima.append(-result.fun)
    return max(optima, default=None)


def assert_matches_enumeration(values, objective, budgets, forbidden, weights=(1,) * SIZE):
    rent = 30
    division = fo.Division(rent=rent, budgets=budgets, forbidden=forbidden, entitlements=weights)
    spec = fo.Spec(division, maximize=OBJECTIVES[objective], require=[fo.envy_free()])
    for agent, room in forbidden:
        values[agent, room] = 0
    expected = enumerate_optimum(values, objective, rent, budgets, forbidden, weights)
    if expected is None:
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, pd.DataFrame(values))
        return
    solution = fo.solve(spec, pd.DataFrame(values))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "fairopt.decisions.division.rent")
    return caplog


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("kind", VALUE_GENERATORS)
def test_rent_matches_enumeration(kind, objective, debug_log):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values = VALUE_GENERATORS[kind](rng)
        budgets = {agent: int(rng.integers(6, 20)) for agent in range(seed % 3)}
        debug_log.clear()
        assert_matches_enumeration(values, objective, budgets, {(0, 1)} if seed == 3 else set())
        if objective != "first payment" or kind == "long decimals":
            assert "assignment fixed" in debug_log.text


@pytest.mark.parametrize("agent", range(SIZE))
def test_a_budget_selects_among_tied_assignments(agent, debug_log):
    values = np.tile([15.0, 5.0, 10.0], (SIZE, 1))
    assert_matches_enumeration(values, "minimum utility", {agent: 5}, set())
    assert "assignment fixed" in debug_log.text


def test_unequal_entitlements_use_the_integer_program(debug_log):
    for seed in range(4):
        values = VALUE_GENERATORS["long decimals"](np.random.default_rng(seed)) + 10
        assert_matches_enumeration(values, "minimum utility", {}, set(), (2, 3, 3))
    assert "assignment fixed" not in debug_log.text


def test_forty_rooms_are_proved_optimal():
    values = np.random.default_rng(0).integers(300, 900, (40, 40))
    spec = fo.Spec(fo.Division(rent=24_000), maximize=fo.utility.min(), require=[fo.envy_free()])
    solution = fo.solve(spec, pd.DataFrame(values))
    assert solution.status == "optimal"
    total = (solution.probabilities.to_numpy()[:, :40] * values).sum()
    assert total == values[linear_sum_assignment(values, maximize=True)].sum()


def test_equal_remainders_are_rounded_without_envy():
    values = np.random.default_rng(1).integers(300, 900, (40, 40))
    spec = fo.Spec(fo.Division(rent=24_000), maximize=fo.utility.min(), require=[fo.envy_free()])
    solution = fo.solve(spec, pd.DataFrame(values))
    assert solution.objective == pytest.approx(197.625)  # every exact payment ends in half a cent
    rooms = solution.probabilities.to_numpy()[:, :40].argmax(axis=1)
    utilities = values[:, rooms] - solution.payments.to_numpy()
    assert (utilities <= utilities.diagonal()[:, None] + 1e-9).all()
