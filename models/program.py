"""What the textbook models share: weights, means over groups, parity, the objective and solving.

A model adds its variables `p`, and says what a measure's numerator and denominator are.
"""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Literal

import pandas as pd
import pyomo.environ as pyo

# HiGHS's defaults stop about 1e-4 short of a MIP's optimum, which is too loose for a reference.
TIGHT_TOLERANCES = {
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-9,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}


class Program:
    def __init__(self, people: pd.DataFrame, count: str | None, weight: str | None) -> None:
        self.people = people = people.reset_index(drop=True)
        self.w = people[count] if count else pd.Series(1.0, index=people.index)
        if weight:
            # Sampling weights have no scale of their own: make the average person weigh 1.
            weighted = self.w * people[weight]
            self.w = weighted * self.w.sum() / weighted.sum()
        self.model = pyo.ConcreteModel()
        self.model.requirements = pyo.ConstraintList()

    def total(self, measure, rows: pd.DataFrame):
        """The numerator of M(rows)."""
        raise NotImplementedError

    def counted(self, measure) -> pd.Series | float:
        """d_i: how far each person counts in the measure's denominator."""
        raise NotImplementedError

    def mean(self, measure, rows: pd.DataFrame | None = None):
        """M(rows), by default over the whole table; None where it is undefined."""
        rows = self.people if rows is None else rows
        denominator = float((self.w * self.counted(measure))[rows.index].sum())
        return self.total(measure, rows) / denominator if denominator > 0 else None

    def compute_group_means(self, measure, by: Sequence[str], rows: pd.DataFrame | None = None):
        """M(G) for each group G where it is defined."""
        groups = split_rows(self.people if rows is None else rows, by)
        return [mean for group in groups if (mean := self.mean(measure, group)) is not None]

    def require(self, *inequalities) -> None:
        for inequality in inequalities:
            self.model.requirements.add(inequality)

    def require_parity(
        self,
        measure,
        by: Sequence[str],
        given: Sequence[str] = (),
        within: float = 0.0,
        ratio: float | None = None,
        against: Literal["each_other", "overall"] = "each_other",
    ) -> None:
        for stratum in split_rows(self.people, given):
            means = self.compute_group_means(measure, by, stratum)
            if against == "overall":
                overall = self.mean(measure, stratum)
                pairs = [pair for mean in means for pair in permutations([mean, overall])]
            else:
                pairs = permutations(means, 2)
            for one, other in pairs:
                self.require(one - other <= within if ratio is None else other >= ratio * one)

    def maximize(self, *means) -> None:
        """Maximize the lowest of the means."""
        self._optimize(means, pyo.maximize)

    def minimize(self, *means) -> None:
        """Minimize the highest of the means."""
        self._optimize(means, pyo.minimize)

    def _optimize(self, means, sense) -> None:
        model = self.model
        self.objective_means = means
        model.t = pyo.Var()
        model.objective = pyo.Objective(expr=model.t, sense=sense)
        model.worst = pyo.ConstraintList()
        for mean in means:
            model.worst.add(model.t <= mean if sense == pyo.maximize else model.t >= mean)

    def solve(self) -> float | None:
        """The optimum, or None if no rule meets the requirements."""
        results = pyo.SolverFactory("highs").solve(
            self.model, load_solutions=False, options=TIGHT_TOLERANCES
        )
        outcome = pyo.TerminationCondition
        if results.solver.termination_condition in (
            outcome.infeasible,
            outcome.infeasibleOrUnbounded,
        ):
            return None
        pyo.assert_optimal_termination(results)
        self.model.solutions.load_from(results)
        return pyo.value(self.model.objective)

    def evaluate(self, p: Iterable[float]) -> tuple[float, float]:
        """The objective at the given value of each variable, and the largest violation there."""
        for variable, probability in zip(self.model.p.values(), p, strict=True):
            variable.set_value(float(probability), skip_validation=True)
        worst = min if self.model.objective.sense == pyo.maximize else max
        violations = [-row.slack() for row in self.model.requirements.values()]
        return worst(map(pyo.value, self.objective_means)), max([0.0, *violations])


def split_rows(rows: pd.DataFrame, columns: Sequence[str]) -> list[pd.DataFrame]:
    """The rows for each combination of the columns' values; all together if there is no column."""
    return [part for _, part in rows.groupby(list(columns))] if columns else [rows]
