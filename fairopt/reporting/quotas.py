"""The requirements that limit a count or total of the chosen rows, resolved for each row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.formatting import format_amount
from fairopt.compiler.group_limits import resolve_limits
from fairopt.data.dataset import Dataset, Grouping
from fairopt.spec.atoms import ActionSelector, LinearStatistic
from fairopt.spec.constraints import ExPostConstraint, LimitConstraint
from fairopt.spec.measures import Filter, GroupBy, GroupLimitedMeasure, Measure, Named
from fairopt.spec.spec import Spec


@dataclass(frozen=True, eq=False)
class RowQuota:
    """In each group, `lower` <= the sum of `row_weights` over the chosen rows <= `upper`.

    `row_groups` is -1 for a row that the quota does not limit.
    """

    name: str
    groups: Grouping
    row_groups: Ints
    row_weights: Floats
    lower: Floats
    upper: Floats
    is_ex_post: bool

    def compute_totals(self, chances: Floats) -> Floats:
        """Return the expected sum in each group, given each row's probability of being chosen."""
        rows = np.flatnonzero(self.row_groups >= 0)
        return sum_by(self.row_groups[rows], (self.row_weights * chances)[rows], self.groups.size)

    def describe_group(self, group: int) -> str:
        return (
            f"{self.name} ({self.groups.describe_group(group)})"
            if self.groups.columns
            else self.name
        )

    def describe_limits(self, group: int) -> str:
        lower, upper = self.lower[group], self.upper[group]
        if lower == upper:
            return f"exactly {format_amount(lower)}"
        if np.isinf(lower) or np.isinf(upper):
            return (
                f"at most {format_amount(upper)}"
                if np.isinf(lower)
                else f"at least {format_amount(lower)}"
            )
        return f"{format_amount(lower)} to {format_amount(upper)}"


def iterate_quotas(spec: Spec, dataset: Dataset) -> Iterator[RowQuota]:
    """Yield each limit of `spec` on one filtered or grouped count or total."""
    for name, requirement in spec.require.items():
        for clause in requirement.clauses:
            limit = clause.inner if isinstance(clause, ExPostConstraint) else clause
            if isinstance(limit, LimitConstraint) and (
                quota := _resolve_quota(name, limit, limit is not clause, dataset)
            ):
                yield quota


def _resolve_quota(
    name: str, limit: LimitConstraint, is_ex_post: bool, dataset: Dataset
) -> RowQuota | None:
    measure: Measure = limit.bounded_measure
    groups, is_covered = dataset.get_grouping(measure.axes), dataset.match_complete(measure.axes)
    while isinstance(measure, Filter | GroupBy | GroupLimitedMeasure | Named):
        if isinstance(measure, Filter):
            is_covered &= dataset.match_conditions(measure.conditions)
        measure = measure.inner
    if not isinstance(measure, LinearStatistic) or measure.per or len(measure.terms) > 1:
        return None
    (term,) = measure.terms
    if term.action not in (ActionSelector.POSITIVE, (True,)):
        return None
    weights = (
        np.ones(dataset.row_count)
        if term.column is None
        else dataset.get_numeric_column(term.column)
    )
    lower, upper = resolve_limits(limit, groups, strict=False)
    is_covered &= (np.isfinite(lower) | np.isfinite(upper))[groups.pattern_groups]
    row_groups = np.where(is_covered[dataset.pattern_codes], groups.row_groups, -1)
    return RowQuota(name, groups, row_groups, weights * term.factor, lower, upper, is_ex_post)
