"""`BranchAndBound` on 0-1 knapsack problems, against enumeration."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest

from fairopt.solvers.branch_and_bound import BranchAndBound, Node
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Status

ITEM_COUNT = 10


@dataclass(eq=False)
class PrefixNode(Node):
    choices: tuple[int, ...] = ()


class KnapsackSearch(BranchAndBound):
    """Fixes one item per level. The deadline expires after `max_node_count` nodes."""

    def __init__(self, seed, dives, capacity=2.0, max_node_count=None):
        super().__init__("knapsack", Deadline(), None, 1e-9, dives=dives)
        self.profits, self.weights = np.random.default_rng(seed).random((2, ITEM_COUNT))
        self.capacity, self.max_node_count, self.visited_nodes = capacity, max_node_count, []

    def process_node(self, node):
        self.visited_nodes.append(node)
        if len(self.visited_nodes) == self.max_node_count:
            self.deadline.limit = 0
        depth = len(node.choices)
        if self.weights[:depth] @ node.choices > self.capacity:
            return []
        profit = self.profits[:depth] @ node.choices
        if depth == ITEM_COUNT:
            self.update_incumbent(node.choices, profit)
            return []
        bound = profit + self.profits[depth + 1 :].sum()
        return [PrefixNode(bound + x * self.profits[depth], (*node.choices, x)) for x in (0, 1)]

    def enumerate_optimum(self):
        points = np.array(list(product((0, 1), repeat=ITEM_COUNT)))
        return (points @ self.profits)[points @ self.weights <= self.capacity].max()


@pytest.mark.parametrize("dives", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_optimum_matches_enumeration(seed, dives):
    search = KnapsackSearch(seed, dives)
    status, bound = search.search_tree(PrefixNode(np.inf))
    assert status is Status.OPTIMAL
    assert [bound, search.profits @ search.incumbent] == pytest.approx(
        [search.enumerate_optimum()] * 2
    )
    assert search.node_count < 2**ITEM_COUNT


def test_nodes_are_visited_by_descending_bound():
    search = KnapsackSearch(0, dives=False)
    search.search_tree(PrefixNode(np.inf))
    assert (np.diff([node.bound for node in search.visited_nodes]) <= 1e-12).all()


@pytest.mark.parametrize("dives", [False, True])
@pytest.mark.parametrize("max_node_count", [1, 5, ITEM_COUNT + 1])
def test_a_timeout_keeps_a_valid_bound(max_node_count, dives):
    search = KnapsackSearch(0, dives, max_node_count=max_node_count)
    status, bound = search.search_tree(PrefixNode(np.inf))
    assert (status, search.node_count) == (Status.LIMIT_REACHED, max_node_count)
    assert search.objective <= search.enumerate_optimum() <= bound < np.inf
    assert (search.incumbent is not None) == (dives and max_node_count > ITEM_COUNT)


def test_an_exhausted_tree_without_an_incumbent_is_infeasible():
    search = KnapsackSearch(0, dives=False, capacity=-1.0)
    assert search.search_tree(PrefixNode(np.inf)) == (Status.INFEASIBLE, -np.inf)


def test_a_discarded_region_prevents_a_proof_of_optimality():
    search = KnapsackSearch(0, dives=False)
    search.record_discarded_bound(100.0)
    assert search.search_tree(PrefixNode(np.inf)) == (Status.LIMIT_REACHED, 100.0)
