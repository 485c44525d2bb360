"""Parity over subgroups (Kearns et al.), with a row for every subgroup.

Data
    A subgroup G fixes the values of between 1 and `depth` of the `over` columns. It counts if it
    has at least `min_size` people and the measure is defined on it.

Variables and measures
    Those of any other model here, such as classification.py. M(G) is linear in the variables.

Requirement
    -within <= M(G) - M(everyone) <= within         for each subgroup G that counts

    With m columns of v values each, there are up to sum_{k <= depth} C(m, k) v^k subgroups.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import pandas as pd
import pyomo.environ as pyo

from models.program import Program, split_rows


def iterate_subgroups(
    people: pd.DataFrame, over: Sequence[str], depth: int
) -> Iterator[pd.DataFrame]:
    for size in range(1, depth + 1):
        for columns in combinations(over, size):
            yield from split_rows(people, columns)


def require_subgroup_parity(
    problem: Program, measure, over: Sequence[str], depth: int, within: float, min_size: int
) -> None:
    """A row's size is its w_i, so with sampling weights `min_size` is of weighted people."""
    # One variable for M(everyone) keeps each row as sparse as its subgroup.
    overall = problem.model.overall = pyo.Var()
    problem.require(overall == problem.mean(measure))
    for rows in iterate_subgroups(problem.people, over, depth):
        mean = problem.mean(measure, rows)
        if mean is not None and problem.w[rows.index].sum() >= min_size:
            problem.require(pyo.inequality(-within, mean - overall, within))
