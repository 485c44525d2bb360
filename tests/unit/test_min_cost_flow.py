"""Assignments by min-cost flow, compared with enumeration."""

from itertools import product

import numpy as np
import pytest

from fairopt.solvers import laminar_flow
from fairopt.solvers.backends import min_cost_flow
from fairopt.solvers.program import Status

SHAPE = (3, 4)
SELECTIONS = np.array(list(product((0, 1), repeat=12))).reshape(-1, *SHAPE)
GAIN_GENERATORS = {
    "thirds": lambda rng: rng.integers(0, 4, SHAPE) / 3,
    "long decimals": lambda rng: rng.random(SHAPE),
    "mixed signs": lambda rng: rng.normal(size=SHAPE),
    "tiny": lambda rng: rng.random(SHAPE) * 1e-200,
    "huge": lambda rng: -rng.random(SHAPE) * 1e200,
}


def solve_and_enumerate(seed, generate_gain):
    rng = np.random.default_rng(seed)
    gain, allowed = generate_gain(rng), rng.random(SHAPE) < 0.85
    rows, columns = (rng.integers(0, 2, (size, 1)) + np.array([0.0, 1]) for size in SHAPE)
    is_feasible = ~(SELECTIONS * ~allowed).any(axis=(1, 2))
    for axis, bounds in ((2, rows), (1, columns)):
        counts = SELECTIONS.sum(axis=axis)
        is_feasible &= ((bounds[:, 0] <= counts) & (counts <= bounds[:, 1])).all(axis=1)
    totals = (SELECTIONS[is_feasible] * gain).sum(axis=(1, 2))
    return laminar_flow.solve_assignment(gain, allowed, rows, columns), totals


@pytest.mark.parametrize("kind", GAIN_GENERATORS)
def test_any_gains_are_solved_by_the_flow(kind):
    for seed in range(20):
        result, totals = solve_and_enumerate(seed, GAIN_GENERATORS[kind])
        assert result.status is (Status.OPTIMAL if len(totals) else Status.INFEASIBLE)
        if len(totals):
            expected = pytest.approx(totals.max(), rel=1e-9, abs=0)
            assert (result.objective, result.bound) == (expected, expected)


def test_the_bound_covers_coarse_rounding(monkeypatch):
    monkeypatch.setattr(min_cost_flow, "_MAX_COST", 4)
    monkeypatch.setattr(laminar_flow, "SOLVER_TOLERANCE", 1e9)
    suboptimal_count = 0
    for seed in range(40):
        result, totals = solve_and_enumerate(seed, GAIN_GENERATORS["mixed signs"])
        if len(totals):
            assert result.bound >= totals.max() - 1e-12
            suboptimal_count += result.objective < totals.max() - 1e-9
    assert suboptimal_count


def test_an_outlier_that_rounds_the_other_gains_to_zero_gives_no_result():
    gain, bounds = np.array([[-1e18, 1 / 3], [1 / 7, 1 / 9]]), np.ones((2, 2))
    assert laminar_flow.solve_assignment(gain, np.ones((2, 2), bool), bounds, bounds) is None
