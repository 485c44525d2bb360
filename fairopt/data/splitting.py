"""Holdout and cross-validation splits that do not depend on row order or on aggregation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairopt._util.arrays import Floats, Ints, find_run_starts, mix_hashes, rank_within
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_LEARNER_PEOPLE
from fairopt.data import column_validation
from fairopt.data.dataset import BIN_HIGH, BIN_LOW, SAMPLE_COUNT, Dataset
from fairopt.errors import DataError


@dataclass(frozen=True, eq=False)
class HoldoutSplit:
    """A dataset, and its training and holdout sets with one row per sample."""

    dataset: Dataset
    training: Dataset
    holdout: Dataset
    holdout_rows: Ints
    """The row of the original dataset for each held-out sample."""

    def get_holdout_mask(self) -> pd.Series[Any]:
        """Return whether each input row is held out or, with counts, its held-out count."""
        dataset = self.dataset
        counts = np.zeros(len(dataset.source), dtype=np.intp)
        kept = slice(None) if dataset.kept_row_mask is None else dataset.kept_row_mask
        counts[kept] = np.bincount(self.holdout_rows, minlength=dataset.row_count)
        return pd.Series(
            counts if dataset.count else counts > 0, dataset.source.index, name="holdout"
        )


def split_holdout(dataset: Dataset, key_columns: Sequence[str], share: float) -> HoldoutSplit:
    """Hold out the fraction `share` of each pattern, chosen by a hash of `key_columns`.

    If `share` is 0, both sets contain all samples, in hash order.
    """
    for name in key_columns:
        column_validation.get_column(dataset.frame, name)
    rows, frame = _expand_counts(dataset), dataset.frame
    keys = _hash_frame(frame[list(key_columns)])[rows]
    other_hashes = _hash_frame(frame.drop(columns=[*key_columns, *filter(None, [dataset.count])]))[
        rows
    ]
    order = np.lexsort(
        (_hash_frame(frame.index.to_frame())[rows], other_hashes, dataset.pattern_codes[rows], keys)
    )
    rows, keys = rows[order], keys[order]
    # Duplicate rows are assigned independently. Keeping them together, or dividing them evenly,
    # would make the two parts statistically dependent.
    duplicate_ranks = rank_within(np.cumsum(find_run_starts(keys)) - 1)
    sample_hashes = mix_hashes([keys, duplicate_ranks.astype(np.uint64)], len(rows))
    rows = rows[np.argsort(sample_hashes, kind="stable")]
    if share == 0:
        samples = dataset.take_samples(rows)
        return HoldoutSplit(dataset, samples, samples, rows)
    patterns, is_held = dataset.pattern_codes[rows], np.empty(len(rows), dtype=bool)
    order = np.argsort(patterns, kind="stable")
    holdout_sizes = np.diff(np.round(share * np.cumsum(np.bincount(patterns))), prepend=0)
    is_held[order] = rank_within(patterns[order]) < holdout_sizes[patterns[order]]
    if is_held.all() or not is_held.any():
        raise DataError(
            f"holdout={share:g} of {len(rows):,} people leaves one part empty. Use more rows."
        )
    held_rows = rows[is_held]
    return HoldoutSplit(
        dataset, dataset.take_samples(rows[~is_held]), dataset.take_samples(held_rows), held_rows
    )


def iterate_folds(
    dataset: Dataset, names: Sequence[str], fold_count: int, rescale: bool
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield each fold's training and test set, as counts of the distinct rows of columns `names`.

    If `rescale` is true, the training counts sum to those of `dataset`, so limits on totals apply.
    """
    bin_columns = [name for name in (BIN_LOW, BIN_HIGH) if name in dataset.frame.columns]
    names = list(dict.fromkeys([*names, *bin_columns, *filter(None, [dataset.weight])]))
    row_counts = 1.0 if dataset.count is None else dataset.get_numeric_column(dataset.count)
    rows = dataset.frame[names].assign(**{SAMPLE_COUNT: row_counts})
    grouped = rows.groupby(names, dropna=False, observed=True, as_index=False)
    distinct_rows = grouped[[SAMPLE_COUNT]].sum()
    counts = distinct_rows[SAMPLE_COUNT].to_numpy()
    unit_counts = np.ceil(counts).astype(np.int64)  # a fractional count is split into equal units
    probabilities = np.full(fold_count, 1 / fold_count)

    def build_subset(subset_units: Floats, is_rescaled: bool = False) -> pd.DataFrame:
        subset_counts = subset_units * counts / unit_counts
        subset_counts *= counts.sum() / subset_counts.sum() if is_rescaled else 1
        recounted = distinct_rows.assign(**{SAMPLE_COUNT: subset_counts})
        subset: pd.DataFrame = recounted[subset_counts > 0]
        return subset

    for test_units in np.random.default_rng(0).multinomial(unit_counts, probabilities).T:
        if 0 < test_units.sum() < unit_counts.sum():  # a small dataset can have an empty fold
            yield build_subset(unit_counts - test_units, rescale), build_subset(test_units)


def iterate_cluster_folds(
    dataset: Dataset, names: Sequence[str], fold_count: int, rescale: bool, cluster: str
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Like `iterate_folds`, but rows that agree in the column `cluster` stay in one fold."""
    names = list(dict.fromkeys([*names, *filter(None, [dataset.weight])]))
    counts = 1.0 if dataset.count is None else dataset.get_numeric_column(dataset.count)
    rows = dataset.frame[names].assign(**{SAMPLE_COUNT: counts})
    clusters = Dataset(rows, [cluster])
    order = np.random.default_rng(0).permutation(clusters.pattern_count)
    row_folds = order[clusters.pattern_codes] % fold_count
    for fold in range(fold_count):
        train, test = rows[row_folds != fold], rows[row_folds == fold]
        if len(train) and len(test):
            factor = rows[SAMPLE_COUNT].sum() / train[SAMPLE_COUNT].sum() if rescale else 1
            yield train.assign(**{SAMPLE_COUNT: train[SAMPLE_COUNT] * factor}), test


def subsample_patterns(
    dataset: Dataset, key_columns: Sequence[str], max_size: int, generator: np.random.Generator
) -> tuple[Ints, Floats]:
    """Draw up to `max_size` samples of each pattern. Return the row and the weight of each.

    Rows are ordered by a hash of `key_columns`, so their order in `dataset` has no effect.
    """
    frame = dataset.frame[list(dict.fromkeys(key_columns))]
    if dataset.weight is not None:  # normalized, so that the unit of the weights has no effect
        row_weights = dataset.get_numeric_column(dataset.weight)
        frame = frame.assign(**{dataset.weight: (row_weights / row_weights.max()).round(9)})
    bit_count = dataset.pattern_count.bit_length()
    keys = _hash_frame(frame) >> bit_count
    keys |= dataset.pattern_codes.astype(np.uint64) << (64 - bit_count)
    order = np.argsort(keys)
    sizes = dataset.sample_counts.astype(np.intp)
    sample_sizes = np.minimum(sizes, max_size)
    positions = np.concatenate(
        [
            start + generator.choice(size, sample_size, replace=False)
            for start, size, sample_size in zip(
                np.cumsum(sizes) - sizes, sizes, sample_sizes, strict=True
            )
        ]
    )
    if dataset.count is not None:
        stops = np.cumsum(dataset.get_numeric_column(dataset.count)[order])
        positions = np.searchsorted(stops, positions, side="right")
    rows, weights = order[positions], np.repeat(sizes / sample_sizes.clip(1), sample_sizes)
    if dataset.weight is not None:
        weights *= dataset.get_numeric_column(dataset.weight)[rows]
    return rows, weights


def _expand_counts(dataset: Dataset) -> Ints:
    """Return the row index of each sample, repeating each row by its count."""
    if dataset.count is None:
        return np.arange(dataset.row_count)
    counts = dataset.get_numeric_column(dataset.count)
    reason = "has fractions, but a learner needs one row per sample"
    hint = t"Pass the column as {Parameter('weight')} instead."
    dataset.raise_if_invalid(dataset.count, counts != np.floor(counts), reason, hint)
    if counts.sum() > MAX_LEARNER_PEOPLE:
        raise DataError(
            t"a learner needs one row per sample, so {Parameter('count')} may add up to "
            t"{MAX_LEARNER_PEOPLE:,} at most. {hint}"
        )
    return np.repeat(np.arange(dataset.row_count), counts.astype(np.intp))


def _normalize_for_hashing(column: pd.Series[Any]) -> pd.Series[Any]:
    if column.dtype.type in (list, dict):  # pandas 2 cannot cast Arrow's nested columns to text
        column = column.astype(object)
    return column.astype(str) if column.dtype.type is np.object_ else column


def _hash_frame(frame: pd.DataFrame) -> NDArray[np.uint64]:
    hashes = (
        pd.util.hash_pandas_object(_normalize_for_hashing(c), index=False) for _, c in frame.items()
    )
    return mix_hashes((each.to_numpy() for each in hashes), len(frame))
