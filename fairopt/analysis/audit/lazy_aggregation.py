"""Aggregate a lazy table into the count table that an audit reads."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from fairopt.analysis.audit.target_type import TargetType, infer_target_type
from fairopt.data.lazy.aggregation import LazyAggregator
from fairopt.data.lazy.histogram import MAX_UNBINNED_ROWS, ScoreHistogram
from fairopt.data.precision import round_to_dtype
from fairopt.data.probability_validation import PROBABILITY_TOLERANCE


def aggregate_for_audit(
    source: tuple[Any, str | None, str | None],
    categories: Sequence[str],
    decision: str,
    kind: TargetType | None,
    threshold: float | None,
) -> tuple[pd.DataFrame, float | None]:
    """Return the count table, and `threshold` in the precision of the column `decision`.

    `source` is (data, count, weight).
    """
    data, count, weight = source
    if kind in (None, "decisions") and threshold is None:
        aggregator = LazyAggregator(data, [*categories, decision], None, (), count, weight)
        # Reject a column of scores before the query groups by its values.
        infer_target_type(aggregator.fetch_head(decision, MAX_UNBINNED_ROWS), kind, threshold)
        return aggregator.aggregate_rows(), None
    aggregator = LazyAggregator(data, categories, decision, [decision], count, weight)
    if threshold is not None and nw.from_native(data).collect_schema()[decision] == nw.Float32:
        threshold = round_to_dtype(threshold, np.dtype(np.float32))
    bin_edges = [] if threshold is None else [threshold]
    if kind == "probabilities":  # a bin mean must not mask out-of-range values
        bin_edges = [-PROBABILITY_TOLERANCE, float(np.nextafter(1 + PROBABILITY_TOLERANCE, 2))]
    return ScoreHistogram(aggregator, bin_edges).frame, threshold
