"""The knapsack pricing of lotteries under a budget."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairopt as fo
from fairopt.solvers.knapsack import detect_knapsack
from fairopt.solvers.program import StandardForm, Status


@pytest.mark.parametrize("seed", range(30))
def test_optimum_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    upper, profits = rng.integers(1, 5, 5).astype(float), rng.normal(size=5)
    rows = np.array([[0.3, 0.7, *rng.integers(0, 30, 3) / 10], np.ones(5)])
    row_upper = np.array(
        [round(rng.uniform(0.7, 0.99) * (rows[0] @ upper) / 2, 3), rng.choice([4, np.inf])]
    )
    row_lower = np.array([rng.choice([-np.inf, row_upper[0] - 0.2]), rng.integers(5)])
    matrix = StandardForm(
        profits,
        0,
        np.zeros(5),
        upper,
        np.ones(5, bool),
        sparse.csr_array(rows),
        row_lower,
        row_upper,
    )
    points = np.array(list(product(*(range(int(bound) + 1) for bound in upper))))
    totals = points @ rows.T
    points = points[((totals >= row_lower - 1e-9) & (totals <= row_upper + 1e-9)).all(axis=1)]
    result = detect_knapsack(matrix).maximize_profit(profits)
    if len(points):
        assert result.values.tolist() == points[(points @ profits).argmax()].tolist()
        assert result.bound == pytest.approx((points @ profits).max())
    else:
        assert result.status is Status.INFEASIBLE


def test_leximin_lottery_under_a_budget_is_proved():
    costs = 100 * np.random.default_rng(0).integers(10, 500, 30)
    budget = int(0.3 * costs.sum())
    spec = fo.Spec(
        fo.Selection(), maximize=fo.leximin(fo.chance), require=fo.total("cost") <= budget
    )
    solution = fo.solve(spec, pd.DataFrame({"cost": costs}))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(budget // 100 * 100 / costs.sum())
    assert max(draw[True] @ costs for _, draw in solution.lottery) <= budget
