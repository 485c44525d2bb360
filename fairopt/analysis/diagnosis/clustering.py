"""Assign samples to clusters, and rank the clusters by the loss gap between groups."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
lazy from sklearn.cluster import KMeans

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.size_limits import MAX_CLUSTERS
from fairopt.analysis.diagnosis.bias_variance import BiasVarianceDecomposition
from fairopt.analysis.diagnosis.feature_encoding import FeatureEncoder
from fairopt.analysis.diagnosis.losses import compute_critical_value, compute_group_means
from fairopt.analysis.diagnosis.samples import MIN_GROUP_SIZE, Samples
from fairopt.data import column_validation
from fairopt.data.dataset import Dataset, describe_groups
from fairopt.errors import SpecError, require_at_most
from fairopt.spec.validation import Columns, validate_column_names, validate_integer

_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Membership:
    """A sparse sample-by-cluster matrix of `shares`, in coordinate format."""

    sample_indices: Ints
    cluster_indices: Ints
    shares: Floats
    names: Sequence[object]
    descriptions: Sequence[str]


def assign_clusters(
    samples: Samples, encoder: FeatureEncoder, clusters: int | Columns, rng: np.random.Generator
) -> Membership:
    """Interpret `clusters` as a column of names, a count for k-means, or columns of shares."""
    if isinstance(clusters, str):
        return _read_hard_clusters(samples.dataset, clusters)
    if isinstance(clusters, Integral):
        count = validate_integer(clusters, "clusters=", 1)
        require_at_most(MAX_CLUSTERS, count, "clusters to find", "Lower clusters=.", SpecError)
        return _fit_clusters(samples, encoder, count, rng)
    if isinstance(clusters, Iterable) and (columns := validate_column_names(clusters, "clusters=")):
        return _read_soft_clusters(samples.dataset, columns)
    raise SpecError(
        "clusters= takes how many to find, a column of cluster names, or a list of columns of "
        f"membership shares, not {clusters!r}."
    )


def _read_hard_clusters(dataset: Dataset, column: str) -> Membership:
    codes, values = column_validation.encode_categories(
        column_validation.get_column(dataset.frame, column)
    )
    descriptions = describe_groups([column], [[value] for value in values])
    return Membership(
        np.arange(dataset.row_count), codes, np.ones(dataset.row_count), values, descriptions
    )


def _read_soft_clusters(dataset: Dataset, columns: Sequence[str]) -> Membership:
    shares = np.column_stack([dataset.get_numeric_column(column) for column in columns])
    hint = "A list in clusters= names columns of shares; pass a column of labels as a string."
    for column, share in zip(columns, shares.T, strict=True):
        dataset.raise_if_invalid(column, (share < 0) | (share > 1), "is not between 0 and 1", hint)
    rows, clusters = np.nonzero(shares)
    return Membership(rows, clusters, shares[rows, clusters], columns, columns)


def _fit_clusters(
    samples: Samples, encoder: FeatureEncoder, max_count: int, rng: np.random.Generator
) -> Membership:
    """Run k-means on the features alone, so that the clusters are independent of the losses."""
    rows = np.arange(len(samples))
    batches = np.split(rows, range(_BATCH_SIZE, len(samples), _BATCH_SIZE))
    points = encoder.encode_rows(batches[0])
    count = min(max_count, len(pd.DataFrame(points).drop_duplicates()))
    model = KMeans(count, n_init=3, random_state=int(rng.integers(2**31))).fit(points)
    clusters = np.concatenate([model.predict(encoder.encode_rows(batch)) for batch in batches])
    scales = points.std(axis=0)
    offsets = (model.cluster_centers_ - points.mean(axis=0)) / np.where(scales > 0, scales, 1)
    descriptions = [encoder.describe_point(offset) or "typical" for offset in offsets]
    return Membership(rows, clusters, np.ones(len(samples)), range(count), descriptions)


def rank_clusters(
    samples: Samples, membership: Membership, decomposition: BiasVarianceDecomposition
) -> pd.DataFrame:
    """Return the clusters with two groups of `MIN_GROUP_SIZE`, by descending gap minus margin."""
    rows, group_count = membership.sample_indices, samples.groups.size
    shape = (len(membership.names), group_count)
    cell_count = math.prod(shape)
    cells = membership.cluster_indices.astype(np.intp) * group_count + samples.group_codes[rows]
    weights = decomposition.loss_weights[rows] * membership.shares
    means, errors = compute_group_means(cells, decomposition.losses[rows], weights, cell_count)
    sizes = sum_by(cells, membership.shares * (weights > 0), cell_count).reshape(shape)
    is_large = sizes >= MIN_GROUP_SIZE
    means, errors = np.where(is_large, means.reshape(shape), np.nan), errors.reshape(shape)
    clusters = np.flatnonzero(is_large.sum(axis=1) >= 2)
    order = np.argsort(means[clusters], axis=1, kind="stable")  # NaN sorts last
    best = order[:, 0]
    worst = order[np.arange(len(clusters)), np.isfinite(means[clusters]).sum(axis=1) - 1]
    group_names = samples.groups.build_index().to_flat_index()
    gap = means[clusters, worst] - means[clusters, best]
    critical_value = compute_critical_value(group_count, len(clusters))
    margin = critical_value * np.hypot(errors[clusters, worst], errors[clusters, best])
    table = {
        "description": [membership.descriptions[cluster] for cluster in clusters.tolist()],
        "people": sizes[clusters].sum(axis=1),
        "worst": group_names[worst],
        "best": group_names[best],
        "worst_loss": means[clusters, worst],
        "best_loss": means[clusters, best],
        "gap": gap,
        "margin": margin,
    }
    index = column_validation.create_flat_index(
        [membership.names[cluster] for cluster in clusters.tolist()], "cluster"
    )
    return pd.DataFrame(table, index).iloc[np.argsort(margin - gap, kind="stable")]
