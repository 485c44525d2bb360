"""Format-independent representation of a file: a header and batches of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Bools

HEADER_WITHIN_LINES = 100
CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class RowBatch:
    """One Arrow array per column, and the line number of each row."""

    columns: list[pa.Array]
    lines: pd.Index

    def drop_blank_rows(self) -> RowBatch:
        blank_rows = np.arange(len(self.lines))
        for column in self.columns:
            blank_rows = blank_rows[
                is_blank(column if len(blank_rows) == len(column) else column.take(blank_rows))
            ]
        if not len(blank_rows):
            return self
        kept_indices = np.delete(np.arange(len(self.lines)), blank_rows)
        return RowBatch(
            [column.take(kept_indices) for column in self.columns], self.lines[kept_indices]
        )


@dataclass(frozen=True)
class HeaderCandidate:
    """A row that may contain the column names.

    Attributes
    ----------
    names : list of str
        The cells of the row.
    start_offset : int
        The number of lines before the row.
    line : int
        The 1-based line on which the row ends.
    read_batches : callable
        Iterates over the data rows, given the column names and the number of lines to skip.
    decimal_point : {"certain", "usual", "unknown"}
        How strongly the file format implies that the point in 1.234 is a decimal mark.
    sheet : str
        The name of the worksheet, or "" outside a workbook.
    """

    names: list[str]
    start_offset: int
    line: int
    read_batches: Callable[[list[str], int], Iterator[RowBatch]]
    decimal_point: Literal["certain", "usual", "unknown"]
    sheet: str = ""

    @property
    def filled_count(self) -> int:
        return sum(bool(name.strip()) for name in self.names)


def create_line_index(first_line: int, row_count: int) -> pd.Index:
    return pd.RangeIndex(first_line, first_line + row_count, name="line")


def is_number(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def is_blank(column: pa.Array) -> Bools:
    if is_number(column):
        return np.asarray(column.is_null(nan_is_null=True), dtype=bool)
    return np.asarray(pc.equal(trim_whitespace(column), ""), dtype=bool)


def trim_whitespace(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cast_to_text(column))


def cast_to_text(column: pa.Array) -> pa.Array:
    """Format the cells as in a CSV file: '7' for 7.0, and '' for a missing value."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return cast_to_text(column.dictionary_decode())
    if pa.types.is_floating(data_type):
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_integer = (np.floor(values) == values) & (np.abs(values) < 2**53)
        integers = pa.array(np.where(is_integer, values, 0).astype(np.int64)).cast(pa.string())
        text = pc.if_else(
            is_integer, integers, pa.array(values, from_pandas=True).cast(pa.string())
        )
    elif pa.types.is_boolean(data_type):
        text = pc.if_else(column, "True", "False")
    elif is_number(column) or data_type in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.string())
    else:
        text = pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())
    return text.fill_null("") if text.null_count else text
