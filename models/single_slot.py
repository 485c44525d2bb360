"""One action for each person, as a linear program: tasks that share a slot, or several classes.

Data
    Row i stands for w_i people. The actions a are the tasks and "none", or the classes.

    Tasks       v[i, a] is what task a is worth, and e[i, a] is 1 if the person is eligible for it.
                "none" is worth 0 and open to all.
    Classes     y[i, k] is the probability that the person is in class k.

Variables
    0 <= p[i, a] <= e[i, a]     the probability that person i gets action a
    sum_a p[i, a] = 1           for each i

Measures
    A measure pays g[i, a] when person i gets action a. Over a set of rows G, its total and mean are

        T(G) = sum_G w_i sum_a g[i, a] p[i, a]              M(G) = T(G) / sum_G w_i d_i

                                g[i, a]                     d_i
    rate of action k            1 if a = k                  1
    spend of task k             a column, if a = k          1
    value                       v[i, a]                     1
    lost value                  max_b v[i, b] - v[i, a]     1       b runs over eligible actions
    cost, from a matrix C       sum_k y[i, k] C[k, a]       1
    accuracy                    y[i, a]                     1
    true positive rate of k     y[i, k] if a = k            y[i, k]
    false positive rate of k    1 - y[i, k] if a = k        1 - y[i, k]

    Both are linear in p. Where the denominator is 0, M(G) is undefined and G is left out.

Requirements
    a budget, a minimum delivery    T(G) <= b  or  T(G) >= b
    a limit on a rate or a loss     M(G) <= b  or  M(G) >= b
    parity, as difference           M(G) - M(H) <= within     for each ordered pair (G, H)
    parity, as ratio                M(H) >= ratio * M(G)      for each ordered pair (G, H)

    A pair is two groups, or a group and the whole population. With `given`, pairs are formed inside
    each stratum.

Objective
    maximize t  subject to  t <= M_k for each of the means or totals M_k

    Minimizing is the mirror image.

Prices
    Move the requirements into the objective, each at its dual price, and the program falls apart by
    person: everyone takes an action with the highest value net of prices. Only ties are left to
    chance, which is why a mixture of price lists attains this optimum.

Labels
    With observed labels, y[i, k] is 0 or 1. A variable for each person then sees the label, so the
    optimum is only a bound on what a rule can do.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyomo.environ as pyo

from models.program import Program


@dataclass(frozen=True)
class Measure:
    """Given a program, `pays` is g by action (0 if left out) and `counted` is d."""

    pays: Callable[[Any], Mapping[Hashable, pd.Series | float]]
    counted: Callable[[Any], pd.Series | float] = lambda _: 1.0


def rate(*actions: Hashable) -> Measure:
    return Measure(lambda _: dict.fromkeys(actions, 1.0))


def spend(column: str, *tasks: Hashable) -> Measure:
    return Measure(lambda slot: dict.fromkeys(tasks, slot.people[column].fillna(0)))


def value(*tasks: Hashable) -> Measure:
    """The value of these tasks; by default, of all."""
    return Measure(lambda slot: {task: slot.v[task] for task in tasks or slot.actions})


def cost(matrix: Mapping[Hashable, Mapping[Hashable, float]]) -> Measure:
    """`matrix[k][a]` is the cost of deciding a for someone in class k."""
    return Measure(
        lambda classes: {
            a: sum(classes.y[k] * row.get(a, 0) for k, row in matrix.items())
            for a in classes.actions
        }
    )


def true_positive_rate(k: Hashable) -> Measure:
    return Measure(lambda classes: {k: classes.y[k]}, lambda classes: classes.y[k])


def false_positive_rate(k: Hashable) -> Measure:
    return Measure(lambda classes: {k: 1 - classes.y[k]}, lambda classes: 1 - classes.y[k])


LOST_VALUE = Measure(lambda slot: {a: slot.v.max(axis=1) - slot.v[a] for a in slot.actions})
ACCURACY = Measure(lambda classes: dict(classes.y.items()))


class OneActionEach(Program):
    """The program for one table. Give it an objective and any requirements, then solve it."""

    def add_variables(self, e: pd.DataFrame) -> None:
        model, rows = self.model, self.people.index.tolist()
        self.actions = e.columns.tolist()
        upper = e.astype(float).to_dict()
        model.p = pyo.Var(rows, self.actions, bounds=lambda _, i, a: (0, upper[a][i]))
        for i in rows:
            self.require(sum(model.p[i, a] for a in self.actions) == 1)

    def total(self, measure: Measure, rows: pd.DataFrame):
        return pyo.quicksum(
            gain * self.model.p[i, a]
            for a, g in measure.pays(self).items()
            for i, gain in (self.w * g)[rows.index].items()
        )

    def counted(self, measure: Measure) -> pd.Series | float:
        return measure.counted(self)


class SingleSlot(OneActionEach):
    def __init__(
        self,
        people: pd.DataFrame,
        values: Mapping[Hashable, str],
        eligible: Mapping[Hashable, str] | None = None,
        count: str | None = None,
        weight: str | None = None,
    ) -> None:
        super().__init__(people, count, weight)
        v = pd.DataFrame({task: self.people[column] for task, column in values.items()})
        v["none"] = 0.0
        e = pd.DataFrame(True, v.index, v.columns)
        for task, column in (eligible or {}).items():
            e[task] = self.people[column]
        self.v = v.where(e, 0.0)
        self.add_variables(e)


class SeveralClasses(OneActionEach):
    def __init__(
        self,
        people: pd.DataFrame,
        score: Mapping[Hashable, str],
        label: str | None = None,
        count: str | None = None,
        weight: str | None = None,
    ) -> None:
        super().__init__(people, count, weight)
        people = self.people
        y = {k: people[label] == k if label else people[column] for k, column in score.items()}
        self.y = pd.DataFrame(y).astype(float)
        self.add_variables(pd.DataFrame(True, people.index, self.y.columns))
