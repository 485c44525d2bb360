"""Groups the covariate patterns of a selection into classes that the spec treats alike."""

from collections.abc import Iterable, Sequence

import numpy as np

from fairopt._util.arrays import Ints, sum_by
from fairopt.data.dataset import Dataset
from fairopt.families.allocations.pattern_classes import classify_patterns
from fairopt.spec.measures import GroupBy, GroupLimitedMeasure, Measure


def compute_class_codes(
    dataset: Dataset,
    numeric_columns: Iterable[str],
    measures: Sequence[Measure],
    limited_measures: Iterable[Measure],
) -> Ints:
    """Return a class code per pattern, such that swapping two people of a class preserves the spec.

    `limited_measures` are the `measures` that have the same limit in each of their groups, such
    as a count by household. In those, all groups of one person are equivalent.
    """
    limited_ids = {id(measure) for measure in limited_measures}
    limited_ids |= {id(measure) for measure in measures if isinstance(measure, GroupLimitedMeasure)}

    def encode_groups(measure: Measure, node: GroupBy) -> list[Ints]:
        if id(measure) not in limited_ids:
            return [dataset.codes[name] for name in node.columns]
        groups = dataset.get_grouping(node.columns)
        group_sizes = sum_by(groups.pattern_groups, dataset.get_totals(), groups.size)
        return [np.where(group_sizes[groups.pattern_groups] > 1, groups.pattern_groups + 1, 0)]

    return classify_patterns(dataset, numeric_columns, measures, encode_groups)
