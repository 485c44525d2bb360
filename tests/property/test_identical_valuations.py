"""Divisions among agents with identical valuations, compared with enumeration."""

from itertools import count, product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division.nash_enumeration import solve_nash_by_enumeration
from fairopt.solvers import number_partitioning
from fairopt.solvers.backend import Backend
from fairopt.solvers.common_step import find_common_step
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Status
from tests.support.sampling import create_rng

OBJECTIVES = {
    "nash": fo.nash(fo.utility),
    "maximin": fo.utility.min(),
    "leximin": fo.leximin(fo.utility),
}
VALUE_GENERATORS = {
    "small integers": lambda rng, size: np.append(rng.integers(0, 6, size - 1), 1.0),
    "similar": lambda rng, size: rng.integers(20, 26, size).astype(float),
    "skewed": lambda rng, size: rng.lognormal(4, 1, size).round(),
    "thirds": lambda rng, size: rng.integers(1, 30, size) / 3,
    "long decimals": lambda rng, size: rng.random(size),
    "repeated long decimals": lambda rng, size: rng.choice(rng.random(3), size),
}


def enumerate_utilities(values, agent_count):
    owners = np.array(list(product(range(agent_count), repeat=len(values) - 1)))
    utilities = np.stack([(owners == agent) @ values[1:] for agent in range(agent_count)], axis=1)
    utilities[:, 0] += values[0]
    return utilities


def compute_best_key(utilities, kind):
    """Return the lexicographically greatest key of the objective over the rows of `utilities`."""
    keys = np.sort(utilities, axis=1)[:, : 1 if kind == "maximin" else None]
    if kind == "nash":
        is_positive = utilities > 0
        logarithms = np.log(np.where(is_positive, utilities, 1))
        keys = np.stack([is_positive.sum(axis=1), logarithms.sum(axis=1)], axis=1)
    for column in range(keys.shape[1]):
        keys = keys[keys[:, column] >= keys[:, column].max() - 1e-11]
    return keys[0]


def solve_estate(values, agent_count, kind, division=None, require=(), **options):
    spec = fo.Spec(
        division or fo.Division(), maximize=OBJECTIVES[kind], require=require, randomize=False
    )
    return fo.solve(spec, pd.DataFrame(np.tile(values, (agent_count, 1))), **options)


@pytest.mark.parametrize("has_local_search", [True, False])
@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_partition_matches_enumeration(distribution, has_local_search, monkeypatch):
    if not has_local_search:
        monkeypatch.setattr(number_partitioning, "_STALLED_MOVES_PER_BUNDLE", -1)
    rng = create_rng(distribution)
    for agent_count, item_count in [(2, 10), (3, 8), (4, 7), (5, 6), (4, 3)] * 3:
        values = VALUE_GENERATORS[distribution](rng, item_count)
        utilities = enumerate_utilities(values, agent_count)
        for kind, sign in [("nash", 1), *product(["maximin", "leximin"], [1, -1])]:
            result = number_partitioning.solve_number_partition(
                sign * values, agent_count, kind, Deadline()
            )
            amounts = result.values.reshape(agent_count, item_count)
            assert result.status is Status.OPTIMAL
            assert (amounts.sum(axis=0) == 1).all()
            actual = compute_best_key((amounts @ (sign * values))[None], kind)
            assert actual == pytest.approx(compute_best_key(sign * utilities, kind), abs=1e-9)


@pytest.mark.parametrize("kind", OBJECTIVES)
@pytest.mark.parametrize(("agent_count", "item_count"), [(3, 20), (30, 200)])
def test_estate_is_proved_without_a_mip(kind, agent_count, item_count, monkeypatch):
    monkeypatch.delattr("fairopt.compiler.compiled_model.CompiledModel.solve_with")
    values = np.random.default_rng(5).lognormal(6, 0.8, item_count).round()
    solution = solve_estate(values, agent_count, kind)
    assert solution.status == "optimal"
    assert (solution.probabilities.sum() == 1).all()


def test_partition_that_satisfies_the_requirements_is_accepted(monkeypatch):
    monkeypatch.delattr("fairopt.compiler.compiled_model.CompiledModel.solve_with")
    values = create_rng("requirements").lognormal(6, 0.8, 20).round()
    assert solve_estate(values, 3, "nash", require=[fo.envy_free(up_to="one")]).status == "optimal"


@pytest.mark.parametrize(
    ("values", "division", "expected"),
    [
        ([6, 2, 2, 2], fo.Division(capacity=2), 4),
        ([6, 2, 2, 2], fo.Division(entitlements=[1, 5]), 6),
        ([6, 2, 2, 2], fo.Division(copies=2), 12),
        ([-6, -2, -2, -2], fo.Division(leftovers=True), 0),
        ([7, -2, 2, -1], fo.Division(), 2),
    ],
)
def test_other_structures_use_the_generic_solver(values, division, expected):
    solution = solve_estate(values, 2, "leximin", division)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected))


def test_work_limit_falls_back_on_the_generic_solver(monkeypatch):
    monkeypatch.setattr(number_partitioning, "_MAX_WORK", -1)
    solution = solve_estate([3, 3, 2, 2, 2], 2, "maximin")
    assert (solution.status, solution.objective) == ("optimal", 6)


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_timeout_returns_a_partition_and_a_bound(kind, monkeypatch):
    monkeypatch.setattr(Deadline, "get_time", staticmethod(count().__next__))
    values = create_rng("timeout").lognormal(6, 0.8, 30).round(2)
    solution = solve_estate(values, 10, kind, time_limit=8)
    assert solution.status == "feasible"
    assert 0 < solution.objective < solution.bound <= values.sum() / 10 + 1e-6


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, -6, 10], 2), ([0.1, 0.35], 0.05), ([1 / 3, 0.5], 1 / 6), ([1, np.pi], None), ([0], None)],
)
def test_common_step(values, expected):
    assert find_common_step(np.array(values), 1e6) == pytest.approx(expected)


def test_nash_enumeration_stops_at_the_deadline():
    values = np.tile(create_rng("deadline").lognormal(6, 0.8, 12).round(), (3, 1))
    assert solve_nash_by_enumeration(values, np.ones(3), Backend(Deadline(0))) is None


def test_nash_enumeration_proves_unequal_entitlements():
    values, weights = np.random.default_rng(0).lognormal(6, 0.8, 20).round(), np.array([2, 2, 3.0])
    result = solve_nash_by_enumeration(np.tile(values, (3, 1)), weights, Backend(Deadline()))
    divisible_optimum = np.prod((values.sum() * weights / 7) ** (weights / 7))
    assert result.status is Status.OPTIMAL
    assert result.objective == pytest.approx(divisible_optimum, rel=1e-6)
