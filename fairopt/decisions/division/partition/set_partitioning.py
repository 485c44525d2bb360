"""Depth-first branch and bound that selects one bundle per agent from a pool."""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts
from fairopt.decisions.division.partition.dual_prices import ColumnChoice, LagrangianDual
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.solvers.deadline import Deadline

_NEWTON_STEPS, _MIN_REPRICED_COLUMNS = 3, 40
_COLUMNS_PER_WORK_UNIT = 300
_BATCH_FRACTION = 0.25  # of the branching columns, which are searched before the next repricing


class _SearchStopped(Exception):
    """The search reached its work limit or its deadline, or needs no further solution."""


@dataclass(frozen=True, eq=False)
class _Node:
    """`selected` and `columns`, the remaining candidates, index the pool."""

    selected: list[int]
    columns: Ints
    supply: Floats
    prices: Floats


class SetPartitionSearch:
    """Solves `pool` under the envy notion of `problem`. Each node minimizes its Lagrangian dual."""

    def __init__(
        self, problem: PartitionProblem, pool: ColumnChoice, tolerance: float, deadline: Deadline
    ) -> None:
        self._problem, self._pool, self._target = problem, pool, pool.target
        self._tolerance, self._deadline = tolerance, deadline
        self._bundles: Bools = pool.usage[:, : pool.item_count].astype(bool)
        if problem.envy_notion is not None:
            as_own, self._as_other = problem.compute_compared_values(self._bundles)
            self._as_own = as_own[np.arange(len(as_own)), pool.agents] + problem.tolerance
        self.best_owners: Ints | None = None
        self.work = self._max_work = 0

    def run_search(self, prices: Floats, max_work: int) -> bool:
        """Set `best_owners`, and return whether the search was exhaustive.

        Unless the objective is additive, the first solution ends the search.
        """
        self._max_work = max_work
        try:
            self._search_node(_Node([], np.arange(len(self._bundles)), self._pool.supply, prices))
        except _SearchStopped:
            return False
        return True

    def _search_node(self, node: _Node) -> None:
        pool, columns, prices = self._pool, node.columns, node.prices
        agent_count = len(self._problem.values) - len(node.selected)
        score = float(pool.scores[node.selected].sum())
        is_open = node.supply[: pool.item_count] > 0
        if not agent_count:
            if not is_open.any() and score >= self._target - self._tolerance:
                self._record_solution(node.selected, score)
            return
        rows = np.flatnonzero(np.append(is_open, np.ones(len(prices) - len(is_open))))
        item_count, prices = int(is_open.sum()), prices.copy()
        usage = pool.usage[columns][:, rows].astype(np.float64)
        while True:  # each iteration searches a batch of columns, and then excludes them
            self.work += 1 + len(columns) // _COLUMNS_PER_WORK_UNIT
            if self.work > self._max_work or self._deadline.expired:
                raise _SearchStopped
            agents = pool.agents[columns]
            if not len(columns) or find_run_starts(agents).sum() < agent_count:
                return
            if not usage[:, :item_count].any(axis=0).all():
                return
            target = self._target - score
            choice = ColumnChoice(
                agents,
                pool.scores[columns],
                usage,
                node.supply[rows],
                item_count,
                target,
                pool.temperature,
            )
            dual = LagrangianDual(choice, prices[rows])
            if len(columns) >= _MIN_REPRICED_COLUMNS and item_count:
                dual.reduce_gap(_NEWTON_STEPS, self._tolerance)
            prices[rows] = dual.prices
            kept = np.flatnonzero(dual.losses <= dual.gap + self._tolerance)
            if not len(kept):
                return
            columns, usage = columns[kept], usage[kept]
            candidates = _find_branching_columns(agents[kept], usage[:, :item_count])
            if not len(candidates):
                return
            losses = dual.losses[kept]
            batch_size = max(1, int(_BATCH_FRACTION * len(candidates)))
            batch = candidates[np.argsort(losses[candidates], kind="stable")[:batch_size]]
            for index in batch.tolist():
                others = columns[losses <= dual.gap - losses[index] + self._tolerance]
                self._search_node(self._create_child(node, others, int(columns[index]), prices))
            if len(candidates) == 1:
                return
            columns, usage = np.delete(columns, batch), np.delete(usage, batch, axis=0)

    def _create_child(self, node: _Node, columns: Ints, column: int, prices: Floats) -> _Node:
        pool, agent = self._pool, self._pool.agents[column]
        supply = node.supply - pool.usage[column]
        exhausted = np.flatnonzero((supply == 0) & (node.supply > 0))
        columns = columns[pool.agents[columns] != agent]
        columns = columns[~pool.usage[columns[:, None], exhausted].any(axis=1)]
        if self._problem.envy_notion is not None:
            columns = columns[
                (self._as_other[columns, agent] <= self._as_own[column])
                & (self._as_other[column, pool.agents[columns]] <= self._as_own[columns])
            ]
        return _Node([*node.selected, column], columns, supply, prices)

    def _record_solution(self, selected: list[int], score: float) -> None:
        self.best_owners = self._pool.agents[selected][self._bundles[selected].argmax(axis=0)]
        if not self._problem.is_additive:
            raise _SearchStopped
        self._target = score + self._problem.min_gain


def _find_branching_columns(agents: Ints, item_usage: Floats) -> Ints:
    """Return the columns of the agent or item that has the fewest."""
    distinct, agent_counts = np.unique(agents, return_counts=True)
    item_counts = item_usage.sum(axis=0)
    if item_counts.min(initial=np.inf) < agent_counts.min():
        return np.flatnonzero(item_usage[:, item_counts.argmin()])
    return np.flatnonzero(agents == distinct[agent_counts.argmin()])
