"""Choosing k of n people: one panel as a MIP, and a lottery as an LP over all panels.

One panel
    p_i in {0, 1}               person i is chosen
    sum_i p_i = k

    For a column g and a set of people G, the total is T(g, G) = sum_G g_i p_i.

    a quota                     least <= T(1, G) <= most
    one per household           T(1, H) <= 1        for each household H

A lottery
    q_S >= 0                    the probability of panel S, for each S that keeps every quota
    sum_S q_S = 1
    p_i = sum_{S with i} q_S    person i's chance

    Requirements on p then hold in expectation, and the quotas in every draw. Letting p range over
    [0, 1] under the quotas is only a bound: with "at most one" for each pair of three people it
    chooses 1.5 of them, and no panel has more than one.

Requirements
    parity                      T(1, G) / |G| is alike across groups, as in program.py

    Each of n parties has members G_a and its own column of values v_a (Kamishima and Fukuchi).

    envy-free                   T(v_a, G_a) >= T(v_a, G_b)          for all a and b
    proportional                T(v_a, G_a) >= T(v_a, all) / n      for all a
    exact                       T(v_a, G_b) = T(v_a, all) / n       for all a and b

Objectives
    merit                       maximize T(merit, all)
    maximin                     maximize t  subject to  t <= p_i; leximin is in leximin.py

    With y_i the label or its probability, the number of correct decisions is
    2 T(y, all) - k + sum_i (1 - y_i), so the greatest total of y is the greatest accuracy.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import permutations, product

import pandas as pd
import pyomo.environ as pyo

from models.program import Program

# A measure is the name of a column, or this: 1 for each person.
HEADS = None


class Choice(Program):
    """What a panel and a lottery share: totals, and the notions between parties."""

    def total(self, measure: str | None, rows: pd.DataFrame):
        gains = pd.Series(1, rows.index) if measure is HEADS else rows[measure]
        return pyo.quicksum(gain * self.model.p[i] for i, gain in gains.items())

    def counted(self, measure: str | None) -> float:
        return 1.0

    def list_probabilities(self) -> list:
        return list(self.model.p.values())

    def compute_party_values(self, by: str, values: Mapping[Hashable, str]) -> dict:
        """T(v_a, G_b) for each pair of parties (a, b)."""
        return {
            (a, b): self.total(values[a], self.people[self.people[by] == b])
            for a, b in product(values, repeat=2)
        }

    def compute_proportional_shares(self, values: Mapping[Hashable, str]) -> dict:
        return {a: self.total(column, self.people) / len(values) for a, column in values.items()}

    def require_envy_free(self, by: str, values: Mapping[Hashable, str]) -> None:
        party_values = self.compute_party_values(by, values)
        self.require(
            *(party_values[a, a] >= party_values[a, b] for a, b in permutations(values, 2))
        )

    def require_proportional(self, by: str, values: Mapping[Hashable, str]) -> None:
        party_values, share = (
            self.compute_party_values(by, values),
            self.compute_proportional_shares(values),
        )
        self.require(*(party_values[a, a] >= share[a] for a in values))

    def require_exact(self, by: str, values: Mapping[Hashable, str]) -> None:
        party_values, share = (
            self.compute_party_values(by, values),
            self.compute_proportional_shares(values),
        )
        self.require(*(party_values[a, b] == share[a] for a, b in party_values))


class Panel(Choice):
    def __init__(self, people: pd.DataFrame, size: int) -> None:
        super().__init__(people, count=None, weight=None)
        self.model.p = pyo.Var(range(len(people)), within=pyo.Binary)
        self.require(sum(self.list_probabilities()) == size)

    def require_quota(self, column: str, value: Hashable, least: int, most: int) -> None:
        members = self.people[self.people[column] == value]
        self.require((least, self.total(HEADS, members), most))


class Lottery(Choice):
    """`panels` lists every panel that may be drawn, each as the positions of its members."""

    def __init__(self, people: pd.DataFrame, panels: Sequence[Collection[int]]) -> None:
        super().__init__(people, count=None, weight=None)
        p = self.model.p = pyo.Var(range(len(people)))
        q = self.model.q = pyo.Var(range(len(panels)), within=pyo.NonNegativeReals)
        self.require(sum(q.values()) == 1)
        for i in p:
            self.require(p[i] == sum(q[s] for s, panel in enumerate(panels) if i in panel))
