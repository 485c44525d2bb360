"""Aggregate an audit's cells into a count table, and find its extreme subgroups."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from fairopt.analysis.audit.sufficient_statistics import LinearQuantity, SufficientStatistics
from fairopt.analysis.subgroup_search import worst_subgroups
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.data import column_validation
from fairopt.data.dataset import SAMPLE_COUNT, Dataset
from fairopt.decisions.classification.decision import Classification
from fairopt.spec import standard_measures

_SUBGROUP_COUNT = 5
WEIGHT_COLUMN = "<weight>"
SUBGROUP_COLUMNS = ["measure", "subgroup", "people", "value", "overall", "difference"]


def build_count_table(
    dataset: Dataset, statistics: SufficientStatistics, decision: str, selection: LinearQuantity
) -> pd.DataFrame:
    """Return a row per cell, with its mean probability of selection in the column `decision`.

    Every linear measure has the same value on this table as on the original rows.
    """
    cells: dict[str, Any] = {
        name: column_validation.create_flat_index(values).take(
            dataset.codes[name][statistics.patterns]
        )
        for name, values in dataset.values.items()
    }
    cells[decision] = (statistics.sum_quantity(selection) / statistics.moments[0]).clip(0, 1)
    return pd.DataFrame(
        cells
        | {
            SAMPLE_COUNT: statistics.sample_counts,
            WEIGHT_COLUMN: statistics.moments[0] / statistics.sample_counts,
        }
    )


def find_extreme_subgroups(
    cells: pd.DataFrame,
    decision: str,
    classification: Classification,
    over: tuple[str, ...],
    min_size: int,
    allow_missing: Sequence[str],
) -> pd.DataFrame:
    """Return the subgroups furthest from the overall selection rate and error rate."""
    measures = [
        standard_measures.selection_rate,
        *([] if classification.label is None else [standard_measures.error_rate]),
    ]
    try:
        tables = [
            worst_subgroups(
                measure,
                cells,
                cells[decision],
                over=over,
                min_size=min_size,
                top=_SUBGROUP_COUNT,
                decision=classification,
                count=SAMPLE_COUNT,
                weight=WEIGHT_COLUMN,
                allow_missing=[name for name in allow_missing if name in cells],
            ).assign(measure=str(measure))
            for measure in measures
        ]
    except UndefinedMeasureError:
        return pd.DataFrame(columns=SUBGROUP_COLUMNS)
    return pd.concat(tables, ignore_index=True)[SUBGROUP_COLUMNS]
