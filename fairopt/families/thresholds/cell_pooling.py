"""Merges cells that are too small to have thresholds of their own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.formatting import format_list, join_phrases
from fairopt._util.messages import Note
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.small_groups import MIN_GROUP_SIZE, find_small_groups, validate_group_sizes
from fairopt.data.cell_validation import build_validated_cells
from fairopt.data.dataset import Dataset, Grouping
from fairopt.errors import DataError
from fairopt.families.thresholds.rule import ThresholdRule


@dataclass(frozen=True)
class CellSettings:
    """The rule has thresholds on `score` for each combination of the values in `uses`."""

    score: str
    uses: tuple[str, ...]
    min_cell: int
    has_label: bool


@dataclass(frozen=True, eq=False)
class CellPooling:
    """Cell c of `cells` is fitted as part of group `pool_index[c]` of `pools`."""

    cells: Grouping
    pools: Grouping
    pool_index: Ints
    is_pooled: Bools  # whether each cell was merged into a larger one

    def expand_rule[R: ThresholdRule](self, rule: R) -> R:
        """Convert a rule over `pools` to one over `cells`, by copying each pool's intervals."""
        if not self.is_pooled.any():
            return rule
        intervals = [np.flatnonzero(rule.cell_indices == pool) for pool in self.pool_index]
        indices = np.concatenate(intervals)
        return replace(
            rule,
            cells=tuple(self.cells.keys),
            cell_indices=np.repeat(np.arange(self.cells.size), list(map(len, intervals))),
            lower_bounds=rule.lower_bounds[indices],
            distributions=rule.distributions[indices],
        )

    def describe_pools(self) -> list[str]:
        pairs = [
            f"{self.cells.describe_group(cell)} (with {self.pools.describe_group(pool)})"
            for cell, pool in zip(
                np.flatnonzero(self.is_pooled), self.pool_index[self.is_pooled], strict=True
            )
        ]
        text = "Cells with too few people to fit share the rule of a larger cell"
        return [Note("pooled_cells", f"{text}: {join_phrases(pairs)}.")] if pairs else []

    def validate_forms(self, forms: Iterable[GroupedLinearForm], min_cell: int) -> None:
        """Reject a measure of pooled rows alone, which would distort their whole pool's rule."""
        if self.is_pooled.any():
            is_pooled = self.is_pooled[self.cells.pattern_groups]
            for form in forms:
                validate_group_sizes(form, self.cells.dataset.sample_counts, min_cell, is_pooled)

    def validate_predictions(self, predictions: Floats) -> None:
        """Reject a pooled cell at either end of its pool, where a monotone map isolates it."""
        dataset = self.cells.dataset
        for pool in np.unique(self.pool_index[self.is_pooled]):
            rows = np.flatnonzero(self.pools.row_groups == pool)
            is_pooled = self.is_pooled[self.cells.row_groups[rows]]
            pooled, others = rows[is_pooled], rows[~is_pooled]
            counts = np.ones(len(others))
            if dataset.count is not None:
                counts = dataset.get_numeric_column(dataset.count)[others]
            for values in (predictions, -predictions):
                extreme = pooled[values[pooled].argmax()]
                if counts @ (values[others] >= values[extreme]) < MIN_GROUP_SIZE:
                    cell_name = self.cells.describe_group(self.cells.row_groups[extreme])
                    raise DataError(
                        f"{cell_name} has too few people to fit, and their predictions are too "
                        f"extreme to share the rule of {self.pools.describe_group(pool)}, so the "
                        "rule would disclose their labels. Remove those rows."
                    )


def pool_small_cells(
    dataset: Dataset, settings: CellSettings, keep_intersections: bool
) -> CellPooling:
    """Merge each small cell into the largest of the cells that share most of its values.

    With `keep_intersections`, a cell of two or more people is merged only if one of its values is
    rare in the whole dataset.
    """
    cells = build_validated_cells(dataset, settings.uses, settings.min_cell)
    min_cell = settings.min_cell if settings.has_label else 1
    sizes = _count_samples(cells)
    is_small = find_small_groups(sizes, sizes.sum(), min_cell)
    if not is_small.any():
        return CellPooling(cells, cells, np.arange(cells.size), is_small)
    if is_small.all():
        raise DataError(
            f"every cell of {format_list(cells.columns)} has fewer than {MIN_GROUP_SIZE} people, "
            "so the rule would disclose their labels. Use fewer or coarser columns."
        )
    large = np.flatnonzero(~is_small)
    large = large[np.argsort(-sizes[large], kind="stable")]
    if keep_intersections:
        has_rare_value = np.zeros(cells.size, dtype=bool)
        for groups in (dataset.get_grouping([name]) for name in cells.columns):
            is_rare = find_small_groups(_count_samples(groups), sizes.sum(), min_cell)
            has_rare_value |= is_rare[cells.map_to_coarser(groups)]
        is_small &= has_rare_value | (sizes < 2)
    codes = np.column_stack(
        [dataset.codes[name][cells.representative_patterns] for name in cells.columns]
    )
    targets, large_codes = np.arange(cells.size), codes[large]
    for cell in np.flatnonzero(is_small):
        targets[cell] = large[(large_codes == codes[cell]).sum(axis=1).argmax()]
    retained, pool_index = np.unique(targets, return_inverse=True)
    pools = Grouping(dataset, cells.columns, pool_index[cells.pattern_groups], len(retained))
    vars(pools)["keys"] = [cells.keys[cell] for cell in retained]  # named after the larger cell
    return CellPooling(cells, pools, pool_index, is_small)


def _count_samples(groups: Grouping) -> Floats:
    return sum_by(groups.pattern_groups, groups.dataset.sample_counts, groups.size)
