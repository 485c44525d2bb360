"""Per-group summaries of a rule, which are small enough to pickle and to plot."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, sum_by
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.errors import DataError, SpecError
from fairopt.spec.measures import Measure
from fairopt.spec.spec import Spec


@dataclass(frozen=True, eq=False)
class GroupSummary:
    """A rule's results in each group of the columns `by`. Both tables have a row per group.

    `rates` has the group size in the column "people", and a column per summary measure. `shares`
    has a column per action. `regions` has each group's polygon of attainable (false positive rate,
    true positive rate) pairs, or is empty if those are unknown.
    """

    by: tuple[str, ...]
    rates: pd.DataFrame
    shares: pd.DataFrame
    regions: Sequence[Floats] = ()

    @property
    def sizes(self) -> pd.Series[Any]:
        return self.rates["people"]

    @property
    def measures(self) -> pd.DataFrame:
        return self.rates.drop(columns="people")

    @property
    def is_binary(self) -> bool:
        """Whether the selection rate is among the measures, which makes `shares` redundant."""
        return "selection_rate" in self.rates


def list_groupings(spec: Spec) -> list[tuple[str, ...]]:
    """Return each distinct tuple of columns by which `spec` groups rows, without the label."""
    label = spec.decision.get_class_label()
    groupings = (
        tuple(name for name in dict.fromkeys(measure.get_group_columns()) if name != label)
        for measure in [*spec.measures[len(spec.objectives) :], *spec.objectives]
    )
    return list(dict.fromkeys(filter(None, groupings)))


def summarize_grouping(
    evaluator: RuleEvaluator, by: tuple[str, ...], measures: Iterable[Measure] = ()
) -> GroupSummary:
    """Evaluate the action shares and `measures` per group. Undefined measures are omitted."""
    dataset = evaluator.dataset
    groups = dataset.get_grouping(by)
    index = pd.Index([groups.describe_group(group) for group in range(groups.size)], name="group")
    sizes = sum_by(groups.pattern_groups, dataset.sample_counts, groups.size)
    rates = pd.DataFrame({"people": sizes}, index)
    for measure in measures:
        with suppress(DataError, SpecError):
            grouped = evaluator.visit_measure(measure.by(by) if by else measure)
            vector = evaluator.divide_ratio(grouped)
            rates[str(measure)] = np.where(vector.defined, vector.value.constant, np.nan)
    totals = np.column_stack(
        [sum_by(groups.pattern_groups, a, groups.size) for a in evaluator.get_action_totals().T]
    )
    actions = list(evaluator.problem.action_space.actions)
    shares = pd.DataFrame(totals / totals.sum(axis=1, keepdims=True), index, actions)
    complete = groups.list_complete_groups()
    return GroupSummary(by, rates.iloc[complete], shares.iloc[complete])
