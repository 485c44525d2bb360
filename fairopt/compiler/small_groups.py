"""Detects groups so small that a rule fitted to their labels would disclose them."""

import numpy as np

from fairopt._util.arrays import Bools, Floats, sum_by
from fairopt._util.formatting import format_list, format_number
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.errors import DataError

MIN_GROUP_SIZE = 5
_MIN_TABLE_SIZE = 20
_SIZE_RATIO_THRESHOLD = 4


def validate_group_sizes(
    form: GroupedLinearForm, sample_counts: Floats, min_cell: int, is_pooled: Bools | None = None
) -> None:
    """Raise `DataError` if `form` has a small group (with `is_pooled`, one of those patterns).

    `sample_counts` is the number of people of each pattern.
    """
    if is_pooled is None and sample_counts.sum() < _MIN_TABLE_SIZE:
        return  # no cell is singled out, and any rule on so few rows depends on each of them
    groups, counts = form.groups, sample_counts * (form.factor != 0)
    sizes = sum_by(groups.pattern_groups, counts, groups.size)
    checked_counts = counts if is_pooled is None else counts * is_pooled
    is_checked = sum_by(groups.pattern_groups, checked_counts, groups.size) > 0
    small = np.flatnonzero(is_checked & find_small_groups(sizes, sample_counts.sum(), min_cell))
    if len(small):
        filters = [f"{name} = {format_list(values)}" for name, values in form.scope.conditions]
        group_name = ", ".join([groups.describe_group(small[0])] * bool(groups.columns) + filters)
        raise DataError(
            f"{form.name} is measured on too few people for {group_name} "
            f"({format_number(sizes[small[0]])}, fewer than {min(MIN_GROUP_SIZE, min_cell)}), so "
            "the rule would be fitted to them and could disclose their labels. Merge that group "
            "with another, or remove its rows."
        )


def find_small_groups(sizes: Floats, table_size: float, min_cell: int) -> Bools:
    """Mark the groups of fewer than `min(MIN_GROUP_SIZE, min_cell)` people."""
    is_small: Bools = sizes < min(MIN_GROUP_SIZE, min_cell) - 1e-9
    if table_size < _MIN_TABLE_SIZE:
        # Every group of a textbook table is small, so only a disproportionately small one counts,
        # or a single person among others.
        largest = max(sizes.max(), table_size - sizes.sum())
        is_singleton = (sizes == 1) & (table_size >= 2)
        is_small &= is_singleton | ((sizes >= 1) & (_SIZE_RATIO_THRESHOLD * sizes <= largest))
    return is_small & (min_cell > 1)
