"""Binary classification by monotone rules, as a linear or mixed-integer program.

Data
    Row i stands for w_i people. It has a score s_i, a cell c_i (its values of the columns that the
    rule may read) and a chance y_i of being positive: its 0/1 label or, without labels, its score.

Variables
    p[c, s] in [0, 1]      the probability of selecting someone in cell c with score s
    p[c, s] <= p[c, s']    for neighbouring scores s < s' of one cell

    These are exactly the mixtures of one threshold per cell. With p in {0, 1} they are the single
    thresholds. Below, p_i is p[c_i, s_i].

Measures
    A measure pays tp, fp, fn or tn for each outcome. Its mean over a set of rows G is

                sum_G w_i (y_i (tp p_i + fn (1 - p_i)) + (1 - y_i) (fp p_i + tn (1 - p_i)))
        M(G) =  ----------------------------------------------------------------------------
                                            sum_G w_i d_i

    where d_i is 1 for a mean over everyone, y_i for a rate among positives and 1 - y_i for a rate
    among negatives. The denominator is data, so M(G) is linear in p. Where it is 0, M(G) is
    undefined and G is left out.

Requirements
    a limit                 M(G) <= b  or  M(G) >= b
    parity, as difference   M(G) - M(H) <= within     for each ordered pair (G, H)
    parity, as ratio        M(H) >= ratio * M(G)      for each ordered pair (G, H)
    a precision floor       sum w_i y_i p_i >= floor * sum w_i p_i  and  sum w_i p_i >= 1

    A pair is two groups, or a group and the whole population. With `given`, pairs are formed inside
    each stratum.

Objective
    maximize t  subject to  t <= M_k for each of the measures M_k

    One measure gives a plain linear objective; one for each group gives the worst group's.
    Minimizing is the mirror image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import pandas as pd
import pyomo.environ as pyo

from models.program import Program, split_rows


@dataclass(frozen=True)
class Measure:
    """What each outcome pays, as a number or a column's name, and whom the mean is over."""

    tp: float | str = 0
    fp: float | str = 0
    fn: float | str = 0
    tn: float | str = 0
    among: Literal["everyone", "positives", "negatives"] = "everyone"


ACCURACY = Measure(tp=1, tn=1)
ERROR_RATE = Measure(fp=1, fn=1)
SELECTION_RATE = Measure(tp=1, fp=1)
TRUE_POSITIVE_RATE = Measure(tp=1, among="positives")
FALSE_NEGATIVE_RATE = Measure(fn=1, among="positives")
FALSE_POSITIVE_RATE = Measure(fp=1, among="negatives")
TRUE_NEGATIVE_RATE = Measure(tn=1, among="negatives")


class Classification(Program):
    """The program for one table. Give it an objective and any requirements, then solve it."""

    def __init__(
        self,
        people: pd.DataFrame,
        score: str,
        label: str | None = None,
        uses: Sequence[str] = (),
        count: str | None = None,
        weight: str | None = None,
        randomize: bool = True,
    ) -> None:
        super().__init__(people, count, weight)
        people, model = self.people, self.model
        self.y = people[label or score].astype(float)

        # Number the pairs (cell, score) in sorted order: level[i] is the index of row i's variable.
        self.level = people.groupby([*uses, score]).ngroup()
        self.levels_by_cell = [
            sorted(set(self.level[cell.index].tolist())) for cell in split_rows(people, uses)
        ]

        domain = pyo.UnitInterval if randomize else pyo.Binary
        model.p = pyo.Var(range(self.level.nunique()), domain=domain)
        for levels in self.levels_by_cell:
            for lower, higher in pairwise(levels):
                self.require(model.p[lower] <= model.p[higher])

    def total(self, measure: Measure, rows: pd.DataFrame):
        """The numerator of M(rows)."""
        w, y = self.w[rows.index], self.y[rows.index]
        tp, fp, fn, tn = (
            rows[pay] if isinstance(pay, str) else pay
            for pay in (measure.tp, measure.fp, measure.fn, measure.tn)
        )
        if_selected = w * (y * tp + (1 - y) * fp)
        if_rejected = w * (y * fn + (1 - y) * tn)
        gains = (if_selected - if_rejected).groupby(self.level[rows.index]).sum()
        return float(if_rejected.sum()) + pyo.quicksum(
            float(gain) * self.model.p[level] for level, gain in gains.items()
        )

    def counted(self, measure: Measure) -> pd.Series | float:
        return {"everyone": 1, "positives": self.y, "negatives": 1 - self.y}[measure.among]

    def require_precision(self, floor: float, by: Sequence[str] = ()) -> None:
        for group in split_rows(self.people, by):
            selected = self.total(SELECTION_RATE, group)
            self.require(self.total(Measure(tp=1), group) >= floor * selected, selected >= 1)
