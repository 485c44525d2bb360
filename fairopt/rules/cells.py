"""Finds each row's cell: its combination of values in the group columns that a rule uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Ints
from fairopt._util.formatting import format_list
from fairopt.data.column_validation import describe_rows
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError

type CellKeys = Sequence[tuple[Any, ...]]


def list_known_values(uses: Sequence[str], cells: CellKeys) -> dict[str, tuple[Any, ...]]:
    """Return the distinct values that each column of `uses` has in `cells`."""
    columns = zip(uses, zip(*cells, strict=True), strict=True)
    return {name: tuple(dict.fromkeys(values)) for name, values in columns}


def map_patterns_to_cells(dataset: Dataset, uses: Sequence[str], cells: CellKeys) -> Ints:
    """Return each pattern's index in `cells`. Raise `DataError` if it has none."""
    if not dataset.row_count:
        return np.zeros(0, dtype=np.intp)
    for name, values in list_known_values(uses, cells).items():
        dataset.require_known_values(name, values)
    grouping = dataset.get_grouping(uses)
    cell_by_key = {key: index for index, key in enumerate(cells)}
    for group, key in enumerate(grouping.keys):
        if key not in cell_by_key:
            location = describe_rows(dataset.frame.index, grouping.row_groups == group)
            raise DataError(
                f"columns {format_list(uses)} have the combination {key} ({location}), "
                "which this rule was not solved for. Solve again with such rows included."
            )
    group_cells = np.array([cell_by_key[key] for key in grouping.keys], dtype=np.intp)
    return group_cells[grouping.pattern_groups]
