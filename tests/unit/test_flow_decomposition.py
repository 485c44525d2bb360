"""Decompositions of doubly substochastic matrices by flows."""

import numpy as np
import pytest
from scipy import sparse

from fairopt.families.allocations import convex_decomposition
from fairopt.solvers.deadline import Deadline


@pytest.mark.parametrize("seed", range(5))
def test_draws_are_feasible_and_have_the_mean(seed, monkeypatch):
    monkeypatch.setattr(convex_decomposition, "_MIN_FLOW_SIZE", 1)
    monkeypatch.delattr(convex_decomposition, "Highs")
    shares = np.random.default_rng(seed).dirichlet(np.ones(4), 6).ravel()
    rows = sparse.csr_array(np.vstack([np.eye(6).repeat(4, axis=1), np.tile(np.eye(4), 6)]))
    lower, upper = np.append(np.ones(6), np.zeros(4)), np.ceil(rows @ shares - 1e-9)
    polytope = convex_decomposition.RoundingPolytope(
        np.zeros(24), np.arange(24), shares, rows, lower, upper
    )
    draws = convex_decomposition.decompose_point(polytope, Deadline())
    assert draws.weights @ draws.amounts == pytest.approx(shares, abs=1e-9)
    sums = (draws.amounts @ rows.T).toarray()
    assert ((lower <= sums) & (sums <= upper)).all()
