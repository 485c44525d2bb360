"""Maximin number partitioning against enumeration."""

from itertools import product

import numpy as np
import pytest

from fairopt.solvers import bin_completion, number_partitioning
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.number_partitioning import solve_number_partition
from fairopt.solvers.program import Status

VALUE_GENERATORS = {
    "ties and zeros": lambda rng, size: np.append(rng.integers(0, 6, size - 1), 5.0),
    "integers": lambda rng, size: rng.integers(5, 40, size).astype(float),
    "cents": lambda rng, size: rng.lognormal(3, 1, size).round(2),
}


def enumerate_optimum(values, bundle_count):
    assignments = np.array(list(product(range(bundle_count), repeat=len(values))))
    return np.min([(assignments == k) @ values for k in range(bundle_count)], axis=0).max()


def solve_maximin(values, bundle_count, time_limit=None):
    result = solve_number_partition(values, bundle_count, "maximin", Deadline(time_limit))
    indicators = result.values.reshape(bundle_count, -1)
    assert (indicators.sum(axis=0) == 1).all()
    assert (indicators @ values).min() == pytest.approx(result.objective)
    return result


@pytest.fixture
def bin_completion_only(monkeypatch):
    monkeypatch.setattr(number_partitioning, "_MAX_WORK", -1)


@pytest.fixture
def branch_and_bound_only(monkeypatch):
    monkeypatch.setattr(bin_completion, "_MAX_BITSET_BITS", 0)


@pytest.mark.parametrize("method", ["bin_completion_only", "branch_and_bound_only"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_optimum_matches_enumeration(distribution, sign, method, request):
    request.getfixturevalue(method)
    rng = np.random.default_rng(0)
    for bundle_count, item_count in [(1, 3), (4, 2), *[(2, 10), (3, 8), (4, 7)] * 8]:
        values = sign * VALUE_GENERATORS[distribution](rng, item_count)
        result = solve_maximin(values, bundle_count)
        assert result.status is Status.OPTIMAL
        assert result.objective == pytest.approx(enumerate_optimum(values, bundle_count))


@pytest.mark.parametrize("sign", [1, -1])
def test_bin_completion_attains_the_integer_bound_of_a_large_instance(sign, bin_completion_only):
    values = sign * np.random.default_rng(0).integers(1, 1000, 200).astype(float)
    result = solve_maximin(values, 40)
    assert result.objective == values.sum() // 40 == result.bound


def test_timeout_returns_an_incumbent_and_a_bound():
    result = solve_maximin(np.array([3.0, 3, 2, 2, 2]), 2, time_limit=0)
    assert (result.status, result.objective, result.bound) == (Status.LIMIT_REACHED, 5, 6)
