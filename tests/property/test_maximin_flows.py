"""Maximin and per-agent lower bounds by min-cost flows, compared with enumeration and the MIP."""

import logging
from itertools import product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division import flow_solver
from fairopt.solvers import floored_total
from fairopt.solvers.program import SolveResult, Status

SHAPE = (4, 4)
SELECTIONS = np.array(list(product((0, 1), repeat=16)), dtype=np.int8).reshape(-1, *SHAPE)
ROW_COUNTS, COLUMN_COUNTS = SELECTIONS.sum(axis=2), SELECTIONS.sum(axis=1)
VALUE_GENERATORS = {
    "small integers": lambda rng: rng.integers(1, 5, SHAPE).astype(float),
    "thirds": lambda rng: rng.integers(1, 9, SHAPE) / 3,
    "long decimals": lambda rng: rng.random(SHAPE) * rng.uniform(0.3, 1, (4, 1)),
    "correlated": lambda rng: rng.random(SHAPE) + rng.random(4),
    "chores": lambda rng: -rng.random(SHAPE),
    "mixed signs": lambda rng: rng.normal(0.5, 1, SHAPE),
}
LIMITS = [((2, 2), (0, 3)), ((1, 2), (1, 2)), ((1, 1), (0, 2)), ((0, 3), (2, 2))]


@pytest.fixture
def debug_log(caplog, monkeypatch):
    """Enable the flows at any size, starting from the smallest restricted MIP."""
    monkeypatch.setattr(flow_solver, "_MIN_CELL_COUNT", 0)
    monkeypatch.setattr(floored_total, "_MAX_VIOLATED_FRACTION", 1)
    monkeypatch.setattr(floored_total, "_MAX_FREE_FRACTION", 1)
    monkeypatch.setattr(floored_total, "_INITIAL_FREE_PER_NODE", 0)
    caplog.set_level(logging.DEBUG, "fairopt.solvers")
    return caplog


def enumerate_utilities(values, capacity, copies, forbidden):
    is_feasible = np.ones(len(SELECTIONS), dtype=bool)
    for counts, (low, high) in ((ROW_COUNTS, capacity), (COLUMN_COUNTS, copies)):
        is_feasible &= ((low <= counts) & (counts <= high)).all(axis=1)
    for agent, item in forbidden:
        is_feasible &= SELECTIONS[:, agent, item] == 0
    return (SELECTIONS[is_feasible] * values).sum(axis=2)


@pytest.mark.parametrize("kind", VALUE_GENERATORS)
def test_maximin_and_its_tie_break_match_enumeration(kind, debug_log):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        values, (capacity, copies) = VALUE_GENERATORS[kind](rng), LIMITS[seed % 4]
        forbidden, weights = [(0, 1)] * (seed % 2), rng.integers(1, 2 + seed // 6, 4)
        division = fo.Division(capacity, copies, weights.tolist(), forbidden)
        spec = fo.Spec(division, maximize=fo.weighted_utility.min(), randomize=False)
        solution = fo.solve(spec, pd.DataFrame(values))

        weighted = values * (weights.mean() / weights)[:, None]
        utilities = enumerate_utilities(weighted, capacity, copies, forbidden)
        minima = utilities.min(axis=1)
        expected_total = utilities[minima >= minima.max() - 1e-9].sum(axis=1).max()
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(minima.max())
        assert (solution.probabilities * weighted).sum(axis=None) == pytest.approx(expected_total)
    assert "attained by flow" in debug_log.text


def test_the_total_under_lower_bounds_matches_enumeration(debug_log):
    for seed, generate_values in product(range(8), VALUE_GENERATORS.values()):
        values, (capacity, copies) = generate_values(np.random.default_rng(seed)), LIMITS[seed % 4]
        utilities = enumerate_utilities(values, capacity, copies, [])
        floor = utilities.min(axis=1).max() - 0.05
        spec = fo.Spec(
            fo.Division(capacity, copies),
            maximize=fo.total_value,
            require=[fo.utility >= floor],
            randomize=False,
        )
        solution = fo.solve(spec, pd.DataFrame(values))
        expected = utilities[utilities.min(axis=1) >= floor].sum(axis=1).max()
        assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected))
    assert "met by the flow, OPTIMAL" in debug_log.text
    assert debug_log.text.count("free entries") >= 5


def test_an_unattainable_lower_bound_is_infeasible(debug_log):
    values = pd.DataFrame([[3, 1], [4, 1]])
    spec = fo.Spec(
        fo.Division((1, 1)), maximize=fo.total_value, require=[fo.utility >= 2], randomize=False
    )
    with pytest.raises(fo.Infeasible):
        fo.solve(spec, values)


def test_a_stopped_mip_keeps_the_incumbent_and_bound_of_the_flows(debug_log, monkeypatch):
    monkeypatch.setattr(
        "fairopt.solvers.backend.Backend.solve_program",
        lambda *_: SolveResult(Status.LIMIT_REACHED),
    )
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    solution = fo.solve(spec, pd.DataFrame([[5, 1, 0], [1, 4, 2]]))
    assert (solution.status, solution.objective, solution.bound) == ("feasible", 5, 6)


@pytest.mark.parametrize("seed", range(3))
def test_reduced_cost_fixing_matches_the_mip(seed, caplog, monkeypatch):
    values = np.random.default_rng(seed).beta(2, 5, (60, 20))
    spec = fo.Spec(fo.Division((2, 2), (0, 7)), maximize=fo.total_value, randomize=False)
    utilities = (fo.solve(spec, pd.DataFrame(values)).probabilities * values).sum(axis=1)
    attainable = np.sort(values)[:, -2:].sum(axis=1)
    agent = int((attainable - utilities).argmax())
    spec = spec.requiring(fo.utility.where(agent=agent) >= attainable[agent] - 0.01)
    caplog.set_level(logging.DEBUG, "fairopt.solvers")
    solution = fo.solve(spec, pd.DataFrame(values))
    assert "floors:" in caplog.text
    monkeypatch.setattr(flow_solver, "_MIN_CELL_COUNT", np.inf)
    assert solution.objective == pytest.approx(fo.solve(spec, pd.DataFrame(values)).objective)
