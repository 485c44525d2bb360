"""Check Hall violators and their repairs against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers.hall_violators import DemandNetwork

SUPPLIER_GROUPS = np.array([0, 0, 1, 2])


def enumerate_loads(neighbours, counts):
    """Yield the suppliers' loads for each way to give each demander `counts` neighbours."""
    for picks in itertools.product(*map(itertools.combinations, neighbours, counts, strict=True)):
        yield np.bincount([each for pick in picks for each in pick], minlength=4)


def compute_excess(network, load):
    group_loads = np.bincount(SUPPLIER_GROUPS, load)
    excesses = np.append(load - network.capacities, group_loads - network.group_capacities)
    return excesses.clip(0).sum()


def compute_max_flow(network, neighbours, demands):
    return max(
        sum(counts)
        for counts in itertools.product(*(range(demand + 1) for demand in demands))
        if any(compute_excess(network, load) == 0 for load in enumerate_loads(neighbours, counts))
    )


@pytest.mark.parametrize("seed", range(40))
def test_shortfalls_and_increases_match_enumeration(seed):
    generator = np.random.default_rng(seed)
    neighbours = [generator.choice(4, generator.integers(1, 4), replace=False) for _ in range(4)]
    network = DemandNetwork(
        np.repeat(range(4), list(map(len, neighbours))),
        np.concatenate(neighbours),
        generator.choice([0, 1, 1, 1, 2], 4),
        generator.integers(0, 4, 4),
        SUPPLIER_GROUPS,
        generator.integers(0, 4, 3),
    )
    violators, demands = network.find_violators(), network.demands
    shortfall = demands.sum() - compute_max_flow(network, neighbours, demands)
    assert sum(violator.shortfall for violator in violators) == shortfall
    for violator in violators:
        own = np.where(np.isin(range(4), violator.demanders), demands, 0)
        assert own.sum() - compute_max_flow(network, neighbours, own) == violator.shortfall
    excesses = [compute_excess(network, load) for load in enumerate_loads(neighbours, demands)]
    increases = network.compute_least_increases()
    assert (increases and sum(map(sum, increases))) == min(excesses, default=None)


def solve_lists(lists, require=(), **options):
    rows = [
        (agent, item, rank, "T1" if item in "AB" else "T2")
        for agent, items in lists.items()
        for rank, item in enumerate(items, 1)
    ]
    pairs = pd.DataFrame(rows, columns=["student", "project", "rank", "supervisor"])
    decision = fo.Assignment("student", "project", rank="rank", **options)
    spec = fo.Spec(decision, minimize=fo.total("rank"), require=require, randomize=False)
    return fo.solve(spec, pairs)


def test_error_names_only_the_agents_and_items_at_fault():
    lists = {"s1": "AB", "s2": "BA", "s3": "A", "s4": "ACD"}
    with pytest.raises(fo.Infeasible) as caught:
        solve_lists(lists)
    message = str(caught.value)
    assert "3 people ('s1', 's2' and 's3') need 3 seats, but can get only 2" in message
    assert "1 in 'A' and 1 in 'B'" in message
    assert "leave 1 person unassigned, with capacity=(0, 1)" in message
    (repair,) = caught.value.repairs
    assert solve_lists(lists, item_capacity=repair["item capacity"]).status == "optimal"


def test_error_names_the_supervisor_and_the_quota_that_works():
    lists = {"s1": "A", "s2": "B", "s3": "AC"}
    with pytest.raises(fo.Infeasible, match="1 under the quota of 'T1'") as caught:
        solve_lists(lists, {"quotas": fo.count().by("supervisor") <= {"T1": 1}})
    assert (caught.value.conflict, caught.value.repairs) == (["quotas"], [{"quotas": {"T1": 2}}])


def test_error_names_the_items_that_lack_people_and_no_setting_in_use():
    with pytest.raises(fo.Infeasible, match="'A' needs 2 seats filled") as caught:
        solve_lists({"s1": "A", "s2": "B"}, capacity=(0, 1), item_capacity={"A": (2, 2)})
    assert "unassigned" not in str(caught.value)


def test_error_names_the_minimum_size_to_lower():
    with pytest.raises(fo.Infeasible, match="minimum of 'C' from 2 to 1, for 's3'") as caught:
        solve_lists({"s1": "A", "s2": "A", "s3": "C"}, item_capacity=3, min_item_size=2)
    assert caught.value.repairs == [{"minimum size": {"C": 1}}]
