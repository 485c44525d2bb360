"""Assigning agents to items from a table of permitted pairs, as a MIP.

    x_p in {0, 1}                   pair p = (i, j) is assigned
    l_i <= sum_j x_ij <= u_i        agent i's capacity
    L_j <= sum_i x_ij <= U_j        item j's capacity

    a minimum size                  m y_j <= sum_i x_ij <= U_j y_j, with y_j in {0, 1}
    a clash C                       sum_{j in C} x_ij <= 1          for each agent i
    a quota on a set of pairs G     sum_G x_p <= q_G

With n_r the number of assigned pairs of rank r, from 1 to K, each objective is a list of stages.
A stage is maximized with all earlier ones held at their optima.

    greedy                          n_1, n_2, ..., n_K
    generous                        sum_r n_r, -n_K, ..., -n_2
    the least sum of ranks          sum_r n_r, -sum_r r n_r
    the greatest total of values    sum_p v_p x_p
"""

from collections.abc import Collection, Hashable, Mapping, Sequence

import pandas as pd
import pyomo.environ as pyo

from models.program import Program


class Assignment(Program):
    def __init__(
        self,
        pairs: pd.DataFrame,
        agent: str,
        item: str,
        capacity: tuple[int, int] = (1, 1),
        item_capacity: tuple[int, int] = (0, 1),
    ) -> None:
        super().__init__(pairs, count=None, weight=None)
        self.pairs, self.agent, self.item = self.people, agent, item
        self.max_item_size = item_capacity[1]
        self.model.p = pyo.Var(range(len(pairs)), within=pyo.Binary)
        for column, (least, most) in ((agent, capacity), (item, item_capacity)):
            for _, rows in self.pairs.groupby(column):
                self.require((least, self.count_pairs(rows), most))

    def count_pairs(self, rows: pd.DataFrame):
        return pyo.quicksum(self.model.p[p] for p in rows.index)

    def total(self, measure: str, rows: pd.DataFrame):
        return pyo.quicksum(value * self.model.p[p] for p, value in rows[measure].items())

    def require_min_item_size(self, size: int) -> None:
        y = self.model.y = pyo.Var(self.pairs[self.item].unique().tolist(), within=pyo.Binary)
        for j, rows in self.pairs.groupby(self.item):
            assigned = self.count_pairs(rows)
            self.require(size * y[j] <= assigned, assigned <= self.max_item_size * y[j])

    def require_clash(self, items: Collection[Hashable]) -> None:
        for _, rows in self.pairs[self.pairs[self.item].isin(items)].groupby(self.agent):
            self.require(self.count_pairs(rows) <= 1)

    def require_quotas(self, column: str, quotas: Mapping[Hashable, int]) -> None:
        for group, rows in self.pairs.groupby(column):
            self.require(self.count_pairs(rows) <= quotas[group])

    def list_stages(self, kind: str, rank: str) -> list:
        """The stages of "greedy", "generous" or "sum", for the column `rank`."""
        counts = [self.count_pairs(rows) for _, rows in self.pairs.groupby(rank)]
        return {
            "greedy": counts,
            "generous": [sum(counts), *(-count for count in counts[:0:-1])],
            "sum": [sum(counts), -self.total(rank, self.pairs)],
        }[kind]

    def solve_stages(self, stages: Sequence) -> list[int] | None:
        """The optimum of each of the integer-valued `stages`, or None if there is no assignment."""
        self.model.objective = pyo.Objective(expr=stages[0], sense=pyo.maximize)
        optima = []
        for stage in stages:
            self.model.objective.set_value(stage)
            if (optimum := self.solve()) is None:
                return None
            optima.append(round(optimum))
            self.require(stage >= optima[-1])
        return optima

    def get_assignments(self) -> pd.DataFrame:
        return self.pairs[[variable.value > 0.5 for variable in self.model.p.values()]]
