"""Array type aliases and vectorized operations on integer group codes."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
# For public signatures: `pd.Series[T]` fails at run time, and `inspect.signature` evaluates it.
type AnySeries = pd.Series[Any]
type FloatSeries = pd.Series[float]


def iterate_chunks(row_count: int, chunk_size: int = 1 << 15) -> Iterator[slice]:
    """Yield consecutive row slices. The default `chunk_size` fits in the CPU cache."""
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def sum_by(codes: Ints, values: Floats | Bools | None, group_count: int) -> Floats:
    """Return the sum of `values` for each code, or the row count if `values` is None."""
    return np.bincount(codes, values, group_count).astype(np.float64, copy=False)


def compute_group_maxima(codes: Ints, values: Floats, group_count: int) -> Floats:
    """Return the maximum of `values` for each code, or -inf for a code without rows."""
    maxima = np.full(group_count, -np.inf)
    np.maximum.at(maxima, codes, values)
    return maxima


def find_run_starts(*keys: NDArray[Any]) -> Bools:
    """Return a mask of the indices at which any of `keys` differs from its previous element."""
    starts = np.ones(len(keys[0]), dtype=bool)
    np.not_equal(keys[0][1:], keys[0][:-1], out=starts[1:])
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def rank_within(codes: Ints) -> Ints:
    """Return, for each index, the number of earlier indices with the same code."""
    order = np.argsort(codes, kind="stable")
    rank = np.empty(len(codes), dtype=np.intp)
    rank[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return rank


def concatenate_ranges(starts: Ints, stops: Ints) -> Ints:
    """Return the concatenation of `range(start, stop)` over `starts` and `stops`."""
    lengths = stops - starts
    indices: Ints = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return indices


def round_for_exact_sums(values: Floats, codes: Ints, group_count: int) -> Floats:
    """Round `values` so that their sum within each code is independent of the summation order.

    Each value becomes a multiple of one ulp of its group's total, so every partial sum is exact.
    Otherwise the row order could change which of several tied optima a solver returns.
    """
    # The odd factor keeps totals such as 1.0 away from the power of two where frexp jumps.
    _, exponent = np.frexp(1.37 * sum_by(codes, np.abs(values), group_count))
    pivot = np.ldexp(3.0, exponent)[codes]
    rounded: Floats = values + pivot
    rounded -= pivot
    return rounded


def mix_hashes(columns: Iterable[NDArray[Any]], row_count: int) -> NDArray[np.uint64]:
    """Return a 64-bit hash per row of `columns`, which hold float64 or unsigned integers."""
    key = np.zeros(row_count, dtype=np.uint64)
    for column in columns:
        key ^= column.view(np.uint64) if column.dtype == np.float64 else column
        for _ in range(2):
            key *= np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(32)
    return key
