"""A ranking of each query's items, as a linear program over doubly stochastic matrices.

This is the model of Singh and Joachims (2018), with one matrix per query.

Data
    Item i belongs to the query q(i) and has the relevance r_i. Position j has the weight v_j, which
    is 1 / log2(1 + j) unless it is given, and 0 past the last position that is shown.

Variables
    0 <= p[i, j] <= 1           the probability that item i is at position j of its query
    sum_j p[i, j] = 1           for each item
    sum_i p[i, j] = 1           for each position of each query

    By Birkhoff's theorem, these matrices are exactly the mixtures of orders. With binary p, they
    are the single orders.

Measures
    The exposure of item i is e_i = sum_j v_j p[i, j]. Over a set of items G,

        T(G) = sum_G w_i g_i e_i            M(G) = T(G) / sum_G w_i d_i

                                g_i                 d_i
    exposure                    1                   1
    exposure per relevance      1                   r_i
    value                       r_i or a column     1 / (the size of q(i))
    normalised DCG              r_i / ideal_q(i)    1 / (the size of q(i)), or 0 if ideal_q(i) = 0

    ideal_q is the value of the query q when it is sorted by relevance.

Requirements
    Limits and parities are as in single_slot.py. A prefix quota with the share s for the group G is

        sum_{i in G, q(i) = q} sum_{j <= k} p[i, j] >= floor(s k)       for each query q and each k

    For disjoint groups, these rows and those above form two laminar families. The polytope then
    has integer vertices, so a matrix in it is a mixture of orders that each meet the quota.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import pandas as pd
import pyomo.environ as pyo

from models.program import Program, split_rows


@dataclass(frozen=True)
class Measure:
    """Given a program, `gain` is g and `counted` is d."""

    gain: Callable[[Any], pd.Series | float]
    counted: Callable[[Any], pd.Series | float]


def build_value_measure(column: str) -> Measure:
    return Measure(lambda model: model.people[column], lambda model: 1 / model.sizes)


EXPOSURE = Measure(lambda _: 1.0, lambda _: 1.0)
EXPOSURE_PER_RELEVANCE = Measure(lambda _: 1.0, lambda model: model.r)
NDCG = Measure(
    lambda model: model.r / model.ideal.where(model.ideal > 0, 1.0),
    lambda model: (model.ideal > 0) / model.sizes,
)


class Ranking(Program):
    """The program for one table. Give it an objective and any requirements, then solve it."""

    def __init__(
        self,
        items: pd.DataFrame,
        relevance: str,
        query: str | None = None,
        position_count: int | None = None,
        position_weights: Sequence[float] | None = None,
        weight: str | None = None,
        randomize: bool = True,
    ) -> None:
        super().__init__(items, None, weight)
        self.queries = split_rows(self.people, [query] if query else [])
        longest = max(map(len, self.queries))
        weights = position_weights or [1 / math.log2(1 + j) for j in range(1, longest + 1)]
        self.shown_count = position_count or len(weights)
        self.v = [*weights[: self.shown_count], *[0.0] * longest]
        self.r = self.people[relevance]
        self.sizes, self.ideal = (pd.Series(0.0, self.people.index) for _ in range(2))
        for rows in self.queries:
            best = sorted(rows[relevance], reverse=True)
            self.sizes[rows.index] = len(rows)
            self.ideal[rows.index] = sum(r * v for r, v in zip(best, self.v, strict=False))
        pairs = [(i, j) for i, size in self.sizes.items() for j in range(int(size))]
        p = self.model.p = pyo.Var(pairs, domain=pyo.UnitInterval if randomize else pyo.Binary)
        for rows in self.queries:
            positions = range(len(rows))
            self.require(*(sum(p[i, j] for j in positions) == 1 for i in rows.index))
            self.require(*(sum(p[i, j] for i in rows.index) == 1 for j in positions))

    def total(self, measure: Measure, rows: pd.DataFrame | None = None):
        rows = self.people if rows is None else rows
        return pyo.quicksum(
            gain * self.v[j] * self.model.p[i, j]
            for i, gain in (self.w * measure.gain(self))[rows.index].items()
            for j in range(int(self.sizes[i]))
        )

    def counted(self, measure: Measure) -> pd.Series | float:
        return measure.counted(self)

    def require_prefix_quota(self, column: str, group: object, share: float) -> None:
        """Add the quota of one group, which must have an item in every query."""
        for rows in self.queries:
            members = rows.index[rows[column] == group]
            for k in range(1, min(len(rows), self.shown_count) + 1):
                count = sum(self.model.p[i, j] for i in members for j in range(k))
                self.require(count >= math.floor(Fraction(str(share)) * k))
