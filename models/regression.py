"""Regression by monotone maps from a prediction to a grid, as a linear or mixed-integer program.

Data
    Row i stands for w_i people. It has a prediction s_i, a cell c_i (its values of the columns that
    the rule may read) and a target y_i: its label or, without labels, its prediction. The outputs
    are z_0 < z_1 < ... < z_K.

Variables
    p[c, s, k] in [0, 1]          P(output >= z_k) in cell c at prediction s, for k = 1, ..., K
    p[c, s, k + 1] <= p[c, s, k]  so that each (c, s) has a distribution over the outputs
    p[c, s, k] <= p[c, s', k]     for neighbouring predictions s < s' of one cell

    These are exactly the mixtures of maps that never fall within a cell. With p in {0, 1} they are
    the single maps. Below, p_ik is p[c_i, s_i, k].

Measures
    A measure pays m(y, z) for the output z when the target is y:

        squared loss    (y - z)^2                           mean output        z
        absolute loss   |y - z|                             rate at least t    1 if z >= t, else 0
        log loss        -y log z - (1 - y) log(1 - z)

    Its mean over a set of rows G is linear in p, whatever the shape of m:

                sum_G w_i (m(y_i, z_0) + sum_k (m(y_i, z_k) - m(y_i, z_{k-1})) p_ik)
        M(G) =  --------------------------------------------------------------------
                                            sum_G w_i

Requirements
    bounded group loss      M(G) <= b_G               for each group G, with M a loss
    parity, as difference   M(G) - M(H) <= within     for each ordered pair (G, H)
    parity, as ratio        M(H) >= ratio * M(G)      for each ordered pair (G, H)

    A pair is two groups, or a group and the whole population. With `given`, pairs are formed inside
    each stratum. Demographic parity is parity of the rate at least z_k, for every k from 1 to K.

Objective
    minimize t  subject to  t >= M_j for each of the measures M_j

    One measure gives a plain linear objective; one for each group gives the worst group's.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from models.program import Program, split_rows

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]


def squared_loss(y, z):
    return (y - z) ** 2


def absolute_loss(y, z):
    return abs(y - z)


def log_loss(y, z):
    return -y * np.log(z) - (1 - y) * np.log(1 - z)


def mean_output(y, z):
    return z


def rate_at_least(threshold: float) -> Measure:
    return lambda y, z: 1.0 * (z >= threshold)


class Regression(Program):
    """The program for one table. Give it an objective and any requirements, then solve it."""

    def __init__(
        self,
        people: pd.DataFrame,
        prediction: str,
        grid: Sequence[float],
        label: str | None = None,
        uses: Sequence[str] = (),
        count: str | None = None,
        weight: str | None = None,
        randomize: bool = True,
    ) -> None:
        super().__init__(people, count, weight)
        people, model = self.people, self.model
        self.y, self.z = people[label or prediction].astype(float), np.sort(grid)

        # Number the pairs (cell, prediction) in sorted order: level[i] indexes row i's variables.
        self.level = people.groupby([*uses, prediction]).ngroup()
        levels, steps = range(self.level.nunique()), range(1, len(self.z))
        model.p = pyo.Var(levels, steps, domain=pyo.UnitInterval if randomize else pyo.Binary)
        for level in levels:
            self.require(*(model.p[level, k + 1] <= model.p[level, k] for k in steps[:-1]))
        for cell in split_rows(people, uses):
            for lower, higher in pairwise(sorted(set(self.level[cell.index].tolist()))):
                self.require(*(model.p[lower, k] <= model.p[higher, k] for k in steps))

    def total(self, measure: Measure, rows: pd.DataFrame):
        """The numerator of M(rows)."""
        w, y = (column[rows.index].to_numpy()[:, None] for column in (self.w, self.y))
        pays = w * measure(y, self.z)
        gains = pd.DataFrame(np.diff(pays), rows.index).groupby(self.level[rows.index]).sum()
        return float(pays[:, 0].sum()) + pyo.quicksum(
            gain * self.model.p[level, k]
            for level, own in zip(gains.index.tolist(), gains.to_numpy().tolist(), strict=True)
            for k, gain in enumerate(own, start=1)
            if gain
        )

    def counted(self, measure: Measure) -> float:
        return 1

    def require_demographic_parity(self, by: Sequence[str], **options) -> None:
        for threshold in self.z[1:]:
            self.require_parity(rate_at_least(threshold), by, **options)

    def require_bounded_group_loss(self, loss: Measure, by: Sequence[str], at_most: float) -> None:
        self.require(*(mean <= at_most for mean in self.compute_group_means(loss, by)))
