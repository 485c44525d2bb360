"""Vectorized 64-bit hashes of columns and rows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fairopt._util.arrays import iterate_chunks, mix_hashes
from fairopt._util.formatting import normalize_key

type Hashes = NDArray[np.uint64]

_WORD_BYTES = 8


def hash_strings(strings: pa.Array) -> Hashes:
    """Hash an Arrow string array without nulls, one 8-byte word at a time.

    Reading its buffers avoids the Python object per row that `pd.util.hash_array` needs.
    """
    strings = strings.cast(pa.large_string())
    hashes = np.zeros(len(strings), dtype=np.uint64)
    if not len(strings):
        return hashes
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    for block in iterate_chunks(len(strings)):
        starts, stops = offsets[:-1][block], offsets[1:][block]
        data = bytes(data_buffer[starts[0] : stops[-1]]) + bytes(_WORD_BYTES)
        words = np.ndarray(len(data) - _WORD_BYTES + 1, "<u8", data, strides=(1,))
        rows, cursors, remaining = np.arange(len(starts)), starts - starts[0], stops - starts
        block_hashes = hashes[block]
        while len(rows):
            excess_bits = 8 * np.maximum(_WORD_BYTES - remaining, 0)
            parts = [words[cursors] << excess_bits.view(np.uint64), remaining.view(np.uint64)]
            block_hashes[rows] = mix_hashes([parts[0] ^ block_hashes[rows], parts[1]], len(rows))
            longer = np.flatnonzero(remaining > _WORD_BYTES)
            rows = rows[longer]
            cursors, remaining = cursors[longer] + _WORD_BYTES, remaining[longer] - _WORD_BYTES
    return hashes


def hash_exact_rows(frame: pd.DataFrame) -> Hashes:
    """Hash every cell of each row, for comparing rows that have the same dtypes."""
    cells = (
        column if column.dtype.kind in "biufmM" else column.map(str, na_action="ignore")
        for _, column in frame.items()
    )
    hashes = (pd.util.hash_pandas_object(column, index=False).to_numpy() for column in cells)
    return mix_hashes(hashes, len(frame))


def hash_canonical_rows(columns: Sequence[pd.Series[Any]], row_count: int) -> Hashes:
    """Hash each row so that the result is independent of dtypes, file format and chunk size."""
    return mix_hashes(map(_hash_canonical_column, columns), row_count)


def _hash_canonical_column(column: pd.Series[Any]) -> Hashes:
    if column.dtype.kind in "biuf":
        return _hash_numbers(column.to_numpy(dtype=np.float64, na_value=np.nan))
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # unhashable cells, such as lists
        codes, values = pd.factorize(column.map(str))
    texts = [*map(normalize_key, values), "nan"]  # the code of a missing value is -1
    numbers = np.array([_parse_number(text) for text in texts])
    is_text = np.isnan(numbers) & np.array([text != "nan" for text in texts])
    return np.where(is_text, hash_strings(pa.array(texts)), _hash_numbers(numbers)).take(codes)


def _hash_numbers(numbers: NDArray[np.float64]) -> Hashes:
    """Use single precision, because CSV parsers differ in the last bit of a double."""
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    singles[np.isnan(singles)] = np.inf
    return singles.view(np.uint32).astype(np.uint64)


def _parse_number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return {"true": 1.0, "false": 0.0}.get(text, np.nan)
