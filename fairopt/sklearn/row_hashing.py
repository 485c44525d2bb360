"""Reproducible uniform variates for rows that have no id."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import (
    Floats,
    Ints,
    find_run_starts,
    iterate_chunks,
    mix_hashes,
    rank_within,
)
from fairopt.rules.hashing import Hashes
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.sampling import MIN_BATCH_ROWS, BatchSampler, hash_keys
from fairopt.sklearn.validation import get_column_values, list_column_names

_ROWS_PER_CHUNK = 1 << 13  # smaller than the default, since X can be wide
_MAX_SAMPLED_ROWS = 10_000
# If two random rows are identical with probability c, draws keyed on a row's values give a rate
# a standard deviation of up to sqrt(c) / 2, however many rows are predicted: here 0.005.
_MAX_COLLISION_PROBABILITY = 1e-4
_MIN_IDENTICAL_PAIRS = 100  # fewer occur by chance in a small sample
# For under MIN_BATCH_ROWS rows: scikit-learn's checks imitate weights with up to 3.5 pairs per row.
_MIN_PAIRS_PER_ROW = 4


def has_repeated_rows(X: Any, row_count: int) -> bool:
    """Return whether duplicate rows are so frequent that content-keyed draws would bias rates."""
    sample_size = min(row_count, _MAX_SAMPLED_ROWS)
    rows = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
    counts = np.unique(hash_rows(X, rows), return_counts=True)[1]
    identical_pairs = int((counts * (counts - 1) // 2).sum())
    if row_count < MIN_BATCH_ROWS:
        return identical_pairs >= _MIN_PAIRS_PER_ROW * row_count
    threshold = _MAX_COLLISION_PROBABILITY * sample_size * (sample_size - 1) / 2
    return identical_pairs >= max(threshold, _MIN_IDENTICAL_PAIRS)


def draw_by_batch(X: Any, probabilities: ActionProbabilities, rows: Ints, seed: int) -> Floats:
    """Return a number in [0, 1) for each of `rows`, keyed on a digest of all of `X`."""
    if not len(rows):
        return np.zeros(0)
    row_count = len(probabilities.codes)
    # Rows with equal features can differ in a hidden group, and so in their distribution.
    mean_actions = (
        probabilities.distributions @ np.arange(probabilities.distributions.shape[1])
    ).round(6)
    keys = [hash_rows(X, np.arange(row_count)), mean_actions.take(probabilities.codes)]
    sampler = BatchSampler(seed, seed_parameter="random_state")
    sampler.add_rows(mix_hashes(keys, row_count), rows)
    return sampler.compute_draws()


def hash_rows(X: Any, rows: Ints) -> Hashes:
    """Hash the values of each of `rows`, independently of the container type of `X`."""
    table = _make_indexable(X)
    chunks = (rows[span] for span in iterate_chunks(len(rows), _ROWS_PER_CHUNK))
    return np.concatenate(
        [mix_hashes(map(_hash_values, _get_columns(table, chunk)), len(chunk)) for chunk in chunks]
    )


def hash_row_contents(X: Any, row_count: int, rows: Ints, seed: int) -> Floats:
    """Return a number in [0, 1) for each of `rows`, keyed on `seed` and the row's values.

    Duplicate rows are also keyed on their order, so that their draws are independent.
    """
    if not len(rows):
        return np.zeros(0)
    if row_count == 1:
        warnings.warn(
            "with a random_state, identical rows that are predicted one at a time all get the "
            "same draw, which breaks the rule's rates. Set id=, or random_state=None.",
            stacklevel=6,
        )
    keys = hash_rows(X, rows)
    if not find_run_starts(np.sort(keys)).all():
        keys += rank_within(keys).astype(np.uint64)
    return hash_keys(seed, keys)


def _make_indexable(X: Any) -> Any:
    """Return `X` as an array or a list of columns; a sparse matrix as a random projection."""
    if names := list_column_names(X):
        return [get_column_values(X, name) for name in names]
    if isinstance(X, sparse.sparray | sparse.spmatrix):
        matrix: Any = X
        return [matrix @ np.random.default_rng(0).random(matrix.shape[1])]
    if isinstance(X, list) and (isinstance(X[0], str) or len(set(map(np.shape, X))) > 1):
        return np.fromiter(X, dtype=object)  # documents, or sequences of different lengths
    return np.ascontiguousarray(X)


def _get_columns(table: Any, rows: Ints) -> Any:
    if isinstance(table, list):
        return [column[rows] for column in table]
    return table.take(rows, axis=0).reshape(len(rows), -1).T


def _hash_values(values: Any) -> Any:
    values = np.asarray(values)
    if values.dtype.kind in "biuf":  # an integer hashes like the equal float
        return values.astype(np.float64, copy=False)
    return pd.util.hash_array(np.array(list(map(str, values)), dtype=object))
