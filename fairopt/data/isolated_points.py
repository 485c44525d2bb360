"""Detects a metric under which individual fairness would let a rule memorize the labels."""

from collections.abc import Sequence

import numpy as np

from fairopt._util.arrays import sum_by
from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt.data.dataset import Dataset
from fairopt.data.pairwise_distances import extract_points, iterate_distance_blocks
from fairopt.errors import DataError
from fairopt.spec.individual_fairness import Distance

_POINT_COUNT_THRESHOLD = 20
_MAX_ISOLATED_SHARE = 0.1
_MAX_SAMPLED_POINTS = 500


def validate_isolated_share(dataset: Dataset, distances: Sequence[Distance], min_cell: int) -> None:
    """Raise `DataError` if the Lipschitz constraints leave many samples unconstrained."""
    share = min(_estimate_isolated_share(dataset, distance, min_cell) for distance in distances)
    if share > _MAX_ISOLATED_SHARE:
        raise DataError(
            t"under individual fairness on {format_list(distances[0].features)}, {share:.0%} of "
            t"people are at a scaled distance of 1 or more from every other point, so nothing "
            t"constrains them. The rule would memorise their labels and not generalize. Lower "
            t"{Parameter('scale')}, or standardise the features; min_cell=1 allows it."
        )


def _estimate_isolated_share(dataset: Dataset, distance: Distance, min_cell: int) -> float:
    """Estimate the share of samples at points with no neighbor and a count below `min_cell`."""
    points, point_codes = np.unique(extract_points(dataset, distance), axis=0, return_inverse=True)
    row_counts = dataset.compute_feature((dataset.count,) if dataset.count else ())
    sample_counts = sum_by(point_codes.ravel(), row_counts, len(points))
    small_points = np.flatnonzero(sample_counts < min_cell)
    if len(points) <= _POINT_COUNT_THRESHOLD or not len(small_points):
        return 0.0
    sample = small_points[:: -(-len(small_points) // _MAX_SAMPLED_POINTS)]
    blocks = iterate_distance_blocks(distance, points[sample], points)
    is_isolated = np.concatenate([(block < 1).sum(axis=1) <= 1 for _, block in blocks])
    small_share = sample_counts[small_points].sum() / sample_counts.sum()
    return float(small_share * np.average(is_isolated, weights=sample_counts[sample]))
