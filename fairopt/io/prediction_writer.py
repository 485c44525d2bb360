"""Chunked writers for input rows with their decisions: CSV, TSV, Parquet, xlsx and JSON Lines."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from fairopt.errors import DataError
from fairopt.io.csv_writer import encode_csv, warn_if_escaped
from fairopt.io.record_batch import cast_to_text
lazy from fairopt.io.xlsx_writer import write_xlsx


def write_predictions(
    chunks: Iterator[pa.Table], file: IO[bytes], extension: str, first_typed_column: int = -1
) -> None:
    """Write `chunks` to `file` in the format of `extension`, such as '.csv'.

    In xlsx and JSON Lines, the columns before index `first_typed_column` are written as text.
    """
    if extension == ".parquet":
        _write_parquet(chunks, file)
    elif extension == ".xlsx":
        write_xlsx(_cast_inputs_to_text(chunks, first_typed_column), file)
    elif extension == ".jsonl":
        _write_json_lines(_cast_inputs_to_text(chunks, first_typed_column), file)
    else:
        _write_delimited(chunks, file, "\t" if extension == ".tsv" else ",")


def _cast_inputs_to_text(chunks: Iterator[pa.Table], first_typed_column: int) -> Iterator[pa.Table]:
    for chunk in chunks:
        inputs = (cast_to_text(c.combine_chunks()) for c in chunk.columns[:first_typed_column])
        yield pa.table([*inputs, *chunk.columns[first_typed_column:]], chunk.column_names)


def _write_delimited(chunks: Iterator[pa.Table], file: IO[bytes], separator: str) -> None:
    first_chunk = next(chunks)
    header = [pa.array([name]) for name in first_chunk.column_names]
    body = (
        [column.combine_chunks() for column in chunk.columns]
        for chunk in chain([first_chunk], chunks)
    )
    escaped_count = 0
    for columns in chain([header], body):
        content, count = encode_csv(columns, separator)
        file.write(content)
        escaped_count += count
    warn_if_escaped(escaped_count, "To keep the text unchanged, write .xlsx or .parquet with -o.")


def _write_parquet(chunks: Iterator[pa.Table], file: IO[bytes]) -> None:
    first_chunk = next(chunks)
    _require_distinct_names(first_chunk, "Parquet")
    with parquet.ParquetWriter(file, first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)


def _write_json_lines(chunks: Iterator[pa.Table], file: IO[bytes]) -> None:
    for chunk in chunks:
        _require_distinct_names(chunk, "JSON")
        rows = chunk.to_pylist()
        file.write("".join(f"{json.dumps(row, default=str)}\n" for row in rows).encode())


def _require_distinct_names(chunk: pa.Table, format_name: str) -> None:
    names = chunk.column_names
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise DataError(
            f"several columns are called {duplicates[0]!r}, which {format_name} does not allow. "
            "Rename them, or write CSV."
        )
