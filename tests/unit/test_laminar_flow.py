"""The recognition of laminar families, and flows compared with enumeration."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse

from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import build_laminar_network
from fairopt.solvers.program import StandardForm, Status


def build_form(rows, row_lower, row_upper, upper=1):
    zeros = np.zeros(len(rows[0]))
    matrix, bounds = (
        sparse.csr_array(np.array(rows, float)),
        np.array([row_lower, row_upper], float),
    )
    return StandardForm(zeros, 0.0, zeros, zeros + upper, zeros == 0, matrix, *bounds)


@pytest.mark.parametrize("rows", [[[1, 1, 0], [0, 1, 1], [1, 0, 1]], [[1, 2, 0]]])
def test_odd_cycle_or_unequal_coefficients_have_no_network(rows):
    assert build_laminar_network(build_form(rows, [0] * len(rows), [1] * len(rows))) is None


@pytest.mark.parametrize("seed", range(30))
def test_lexicographic_flow_matches_enumeration(seed):
    rng, cells = np.random.default_rng(seed), np.arange(6)
    sets = [cells < 3, cells >= 3, cells < 2, cells >= 0, cells % 3 == 0, cells % 3 < 2]
    lower = rng.integers(0, 3, len(sets))
    bounds = np.array([lower, lower + rng.integers(0, 4, len(sets))])
    factors, stages = rng.choice([-2, 0.5, 1], len(sets)), rng.integers(-1, 2, (3, len(cells)))
    form = build_form(sets * factors[:, None], *np.sort(bounds * factors, axis=0), upper=2)
    points = np.array(list(product(range(3), repeat=len(cells))))
    counts = points @ np.transpose(sets)
    points = points[((counts >= bounds[0]) & (counts <= bounds[1])).all(axis=1)]
    result = build_laminar_network(form).maximize_lexicographic(stages.astype(float), Deadline())
    assert result.status is (Status.OPTIMAL if len(points) else Status.INFEASIBLE)
    if len(points):
        assert form.is_feasible(result.values, 0)
        assert tuple(stages @ result.values) == max(map(tuple, points @ stages.T))
