"""Pairwise distances between the rows' feature vectors, computed in blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from fairopt._util.arrays import Floats
from fairopt._util.size_limits import MAX_POINTS
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, SpecError
from fairopt.spec.individual_fairness import Distance

_DISTANCES_PER_BLOCK = 1 << 17  # fits in the CPU cache
_DATA_DEPENDENT_METRICS = ("mahalanobis", "mahal", "mah", "seuclidean", "se", "s")


def extract_points(dataset: Dataset, distance: Distance) -> Floats:
    return np.column_stack([dataset.get_numeric_column(name) for name in distance.features]) + 0.0


def require_point_limit(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise DataError(
            f"individual fairness compares all pairs of {point_count:,} distinct points, past the "
            f"limit of {MAX_POINTS:,}. Solve on a sample, or round the features."
        )


def iterate_distance_blocks(
    distance: Distance, query_points: Floats, reference_points: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Yield slices of `query_points` with their scaled distances to all `reference_points`."""
    if distance.metric in _DATA_DEPENDENT_METRICS:
        raise SpecError(
            f"the metric {distance.metric!r} would be fitted anew to every batch. Standardise or "
            'whiten the features, and use "euclidean".'
        )
    metric: Any = distance.metric
    block_size = max(1, _DISTANCES_PER_BLOCK // len(reference_points))
    for start in range(0, len(query_points), block_size):
        rows = slice(start, min(start + block_size, len(query_points)))
        try:
            block: Floats = cdist(query_points[rows], reference_points, metric)
        except ValueError as error:
            raise SpecError(f"the metric {distance.metric!r} cannot be used: {error}") from None
        if not -1e-12 <= block.min() <= block.max() < np.inf:
            raise DataError(
                f"the metric gives a negative, infinite or missing {distance}. Correct it."
            )
        block *= distance.scale
        yield rows, block
