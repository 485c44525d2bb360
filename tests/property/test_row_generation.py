"""Envy-free lotteries with lazy envy rows, compared with the LP that has every row."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers import backend, row_generation


@pytest.mark.parametrize(
    "objective", [fo.total_value, fo.leximin(fo.utility), fo.nash(fo.utility)], ids=str
)
def test_lazy_rows_give_the_same_optimum(objective, monkeypatch):
    rng = np.random.default_rng(0)
    values = pd.DataFrame(rng.integers(1, 50, 8) * rng.uniform(0.5, 1.5, (4, 8)))
    spec = fo.Spec(fo.Division(), maximize=objective, require=fo.envy_free())
    expected = fo.solve(spec, values)
    spy = Mock(wraps=backend.solve_by_row_generation)
    monkeypatch.setattr(backend, "solve_by_row_generation", spy)
    monkeypatch.setattr(backend, "_MIN_LAZY_NONZEROS", 0)
    monkeypatch.setattr(row_generation, "_MAX_ADDED_ROWS", 2)
    solution = fo.solve(spec, values)
    spy.assert_called()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected.objective)
