"""Goods and chores among agents, as a MIP over whole items or an LP over shares.

Data
    v[i, g] is agent i's value of item g: negative for a chore, 0 if the pair is forbidden.
    e_i is agent i's entitlement, E the sum of entitlements, and c_g the number of copies of g.

Variables
    p[i, g] in {0, 1}           agent i holds item g; in [0, 1] for shares and for divisible items
    y_i                         agent i's payment; 0 without payments

    v_i(P_j) = sum_g v[i, g] p[j, g]        v_i(all) = sum_g c_g v[i, g]        u_i = v_i(P_i) - y_i

Allocations
    copies                      sum_i p[i, g] = c_g, or <= c_g with leftovers
    forbidden                   p[i, g] = 0
    a limit on a set S          least <= sum_{g in S} p[i, g] <= most

    A capacity is a limit on all whole items, a category on some, and a clash has most = 1.

    Where each agent's sets are nested or disjoint, every solution of the LP is a lottery over whole
    allocations (Budish, Che, Kojima and Milgrom). Where they overlap, the LP is only a bound.

Fairness criteria
    envy[i, j] = (e_i / e_j) (v_i(P_j) - y_j) - u_i

    envy-free                   envy[i, j] <= 0
    proportional                u_i >= (e_i / E) v_i(all)
    exact                       v_i(P_j) = (e_j / E) v_i(all)
    equitable                   u_i / (e_i v_i(all)) is the same for all i
    maximin share               u_i >= the optimum of: maximize min_j (e_i / e_j) v_i(P_j)

    Dropping whole item g relieves envy[i, j] by r_g = (e_i / e_j) v[i, g] if it is a good that j
    holds, and by r_g = -v[i, g] if it is a chore that i holds. With h_g that holder's variable:

    up to one item (EF1)        envy[i, j] <= sum_g r_g d_g,    0 <= d_g <= h_g,    sum_g d_g <= 1
    up to any item (EFX)        envy[i, j] <= r_g + M (1 - h_g)     for each g
                                envy[i, j] <= M sum_g h_g

    M is an upper bound on the envy. These count all of j's bundle, so they assume that i could
    hold it.

Payments
    rent                        sum_i y_i = rent,   y_i <= budget_i
    subsidy                     y_i <= 0

Objectives
    The total, maximin and least envy are linear; leximin is in leximin.py.

    Nash welfare for whole goods with integer values follows Caragiannis, Kurokawa, Moulin,
    Procaccia, Shah and Wang. The chord of the logarithm from k to k + 1 is exact at both ends and
    lies above it at every other integer, so

        maximize sum_i e_i W_i
        W_i <= log k + (log(k + 1) - log k) (u_i - k)       for k = 1, 3, 5, ... up to v_i(all)
        u_i >= 1

    has W_i = log u_i at its optimum. It is infeasible if some utility must be zero.
"""

from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise, permutations, product
from math import log

import pandas as pd
import pyomo.environ as pyo

from models.program import Program


class Division(Program):
    """The program for one table of agents by items. Items are whole unless they are divisible."""

    def __init__(
        self,
        values: pd.DataFrame,
        copies: int = 1,
        entitlements: Mapping[Hashable, float] | None = None,
        forbidden: Iterable[tuple[Hashable, Hashable]] = (),
        divisible: Iterable[Hashable] = (),
        leftovers: bool = False,
    ) -> None:
        super().__init__(values, count=None, weight=None)
        self.agents, self.items = values.index.tolist(), values.columns.tolist()
        self.whole_items = [g for g in self.items if g not in set(divisible)]
        self.v, self.c = values.astype(float).to_dict("index"), copies
        self.e = entitlements or dict.fromkeys(self.agents, 1)
        self.y = dict.fromkeys(self.agents, 0)
        p = self.model.p = pyo.Var(self.agents, self.items, bounds=(0, 1))
        for i, g in product(self.agents, self.whole_items):
            p[i, g].domain = pyo.Binary
        for i, g in forbidden:
            p[i, g].setub(0)
            self.v[i][g] = 0.0
        for g in self.items:
            holders = sum(p[i, g] for i in self.agents)
            self.require(holders <= copies if leftovers else holders == copies)

    def require_item_count(
        self, i, items: Iterable[Hashable], least: int | None, most: int | None
    ) -> None:
        self.require((least, sum(self.model.p[i, g] for g in items), most))

    def charge_rent(self, rent: float, budgets: Mapping[Hashable, float] | None = None) -> None:
        """Call this before anything that mentions utility or envy; likewise `allow_subsidy`."""
        budgets = budgets or {}
        self.y = self.model.y = pyo.Var(self.agents, bounds=lambda _, i: (None, budgets.get(i)))
        self.require(sum(self.y.values()) == rent)

    def allow_subsidy(self) -> None:
        self.y = self.model.y = pyo.Var(self.agents, within=pyo.NonPositiveReals)

    def value(self, i, j):
        """v_i(P_j)."""
        return pyo.quicksum(self.v[i][g] * self.model.p[j, g] for g in self.items)

    def compute_total_value(self, i) -> float:
        return self.c * sum(self.v[i].values())

    def utility(self, i):
        return self.value(i, i) - self.y[i]

    def utilities(self) -> list:
        return [self.utility(i) for i in self.agents]

    def envy(self, i, j):
        return self.e[i] / self.e[j] * (self.value(i, j) - self.y[j]) - self.utility(i)

    def list_envies(self) -> list:
        return [self.envy(i, j) for i, j in permutations(self.agents, 2)]

    def share(self, i) -> float:
        return self.e[i] / sum(self.e.values())

    def compute_reliefs(self, i, j) -> dict:
        """(r_g, h_g) for each item g whose dropping would lessen i's envy of j."""
        v, p = self.v[i], self.model.p
        return {
            g: (self.e[i] / self.e[j] * v[g], p[j, g]) if v[g] > 0 else (-v[g], p[i, g])
            for g in self.whole_items
            if v[g] != 0
        }

    def require_envy_free(self) -> None:
        self.require(*(envy <= 0 for envy in self.list_envies()))

    def require_envy_free_up_to_one(self) -> None:
        d = self.model.d = pyo.Var(self.agents, self.agents, self.items, bounds=(0, 1))
        for i, j in permutations(self.agents, 2):
            reliefs = self.compute_reliefs(i, j).items()
            self.require(
                self.envy(i, j) <= sum(r * d[i, j, g] for g, (r, _) in reliefs),
                *(d[i, j, g] <= h for g, (_, h) in reliefs),
                sum(d[i, j, g] for g in self.items) <= 1,
            )

    def require_envy_free_up_to_any(self) -> None:
        for i, j in permutations(self.agents, 2):
            envy, reliefs = self.envy(i, j), self.compute_reliefs(i, j).values()
            most = max(1, self.e[i] / self.e[j]) * sum(map(abs, self.v[i].values()))
            self.require(
                *(envy <= r + most * (1 - h) for r, h in reliefs),
                envy <= most * sum(h for _, h in reliefs),
            )

    def require_proportional(self) -> None:
        for i in self.agents:
            self.require(self.utility(i) >= self.share(i) * self.compute_total_value(i))

    def require_exact(self) -> None:
        for i, j in product(self.agents, repeat=2):
            self.require(self.value(i, j) == self.share(j) * self.compute_total_value(i))

    def require_equitable(self) -> None:
        parts = [self.utility(i) / (self.e[i] * self.compute_total_value(i)) for i in self.agents]
        self.require(*(one == other for one, other in pairwise(parts)))

    def maximize_worst_bundle(self, i) -> None:
        """The optimum is i's maximin share."""
        self.maximize(*(self.e[i] / self.e[j] * self.value(i, j) for j in self.agents))

    def maximize_nash_welfare(self) -> None:
        """The optimum is the logarithm of the product."""
        u = self.model.u = pyo.Var(self.agents, bounds=(1, None))
        log_u = self.model.log_u = pyo.Var(self.agents)
        for i in self.agents:
            self.require(u[i] == self.utility(i))
            for k in range(1, int(self.compute_total_value(i)) + 1, 2):
                self.require(log_u[i] <= log(k) + (log(k + 1) - log(k)) * (u[i] - k))
        self.maximize(sum(self.e[i] * log_u[i] for i in self.agents))

    def allocation(self) -> pd.DataFrame:
        """p after solving."""
        shares = [[self.model.p[i, g].value for g in self.items] for i in self.agents]
        return pd.DataFrame(shares, self.agents, self.items)
