"""Groups the covariate patterns into classes that the spec treats alike."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fairopt._util.arrays import Ints
from fairopt.compiler.group_limits import encode_pattern_limits
from fairopt.data import column_validation
from fairopt.data.dataset import Dataset
from fairopt.spec.measures import Filter, GroupBy, GroupLimitedMeasure, Measure


def classify_patterns(
    dataset: Dataset,
    numeric_columns: Iterable[str],
    measures: Sequence[Measure],
    encode_groups: Callable[[Measure, GroupBy], Iterable[Ints]],
) -> Ints:
    """Return a class code per pattern, shared by the patterns that `measures` cannot tell apart.

    `encode_groups` gives the codes per pattern that a `GroupBy` within a measure distinguishes.
    """
    features = [
        feature
        for measure in measures
        for node in measure.iterate_nodes()
        for feature in (
            encode_groups(measure, node)
            if isinstance(node, GroupBy)
            else _list_features(dataset, node)
        )
    ]
    features += [mask.astype(np.intp) for mask in dataset.missing.values()]
    for name in numeric_columns:
        values = np.empty(dataset.pattern_count)
        values[dataset.pattern_codes] = dataset.get_numeric_column(name)
        features.append(np.unique(values, return_inverse=True)[1])
    return column_validation.combine_codes(
        [(codes, int(codes.max()) + 1) for codes in features], dataset.pattern_count
    )[0]


def _list_features(dataset: Dataset, node: Measure) -> Iterator[Ints]:
    """Yield a code per pattern for each distinction that `node` itself makes between rows."""
    if isinstance(node, Filter):
        yield dataset.match_conditions(node.conditions).astype(np.intp)
    elif isinstance(node, GroupLimitedMeasure):
        yield from encode_pattern_limits(node, dataset)
    else:
        inherited = Counter(name for part in node.children for name in part.get_group_columns())
        yield from (dataset.codes[name] for name in Counter(node.get_group_columns()) - inherited)
