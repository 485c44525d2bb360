"""Validates the cells that a rule can distinguish, against overfitting and size limits."""

from collections.abc import Sequence

from fairopt._util.arrays import sum_by
from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_GROUP_ACTIONS, MAX_GROUPS
from fairopt.data.dataset import Dataset, Grouping
from fairopt.errors import DataError, require_at_most

_MAX_DISTINCT_SHARE = 0.75
_CELL_COUNT_THRESHOLD = 20
_MAX_SMALL_CELL_SHARE = 0.1


def build_validated_cells(dataset: Dataset, uses: Sequence[str], min_cell: int) -> Grouping:
    """Return the grouping by `uses`, unless many samples are in cells smaller than `min_cell`."""
    cells = dataset.get_grouping(uses)
    cell_sizes = sum_by(cells.pattern_groups, dataset.sample_counts, cells.size)
    max_distinct_count = max(2, _MAX_DISTINCT_SHARE * max(cell_sizes.sum(), dataset.row_count))
    for name in uses:
        if min_cell > 1 and len(dataset.values[name]) > max_distinct_count:
            raise DataError(
                t"column {name!r} is different in nearly every row, like an id, so a rule that "
                t"uses it would memorise these rows. Remove it from {Parameter('uses')}."
            )
    share = cell_sizes[cell_sizes < min_cell].sum() / cell_sizes.sum()
    if cells.size > _CELL_COUNT_THRESHOLD and share > _MAX_SMALL_CELL_SHARE:
        raise DataError(
            f"a rule that uses {format_list(uses)} has {cells.size:,} cells, and {share:.0%} of "
            f"people are in cells of fewer than {min_cell}. It would memorise them and not "
            "generalize. Use fewer or coarser columns, or build them into the score."
        )
    require_group_limit(cells, 1)
    return cells


def require_group_limit(groups: Grouping, action_count: int) -> None:
    """Raise `DataError` if the groups, or the (group, action) pairs, exceed their size limit."""
    description, hint = f"groups by {format_list(groups.columns)}", "Use fewer or coarser columns."
    require_at_most(MAX_GROUPS, groups.size, description, hint)
    description = (
        f"pairs of one of {groups.size:,} {description} and one of {action_count:,} actions"
    )
    require_at_most(MAX_GROUP_ACTIONS, groups.size * action_count, description, hint)
