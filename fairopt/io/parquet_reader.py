"""Reader for Parquet files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pyarrow import parquet

from fairopt.io import record_batch
from fairopt.io.record_batch import HeaderCandidate, RowBatch, create_line_index

_BYTES_PER_CELL = 8


def read_parquet_header(path: Path) -> HeaderCandidate:
    """Return the schema as a header at line 1, so that rows are numbered as in a CSV file."""
    names = parquet.read_schema(path).names
    return HeaderCandidate(names, 0, 1, partial(_iterate_batches, path), "usual")


def _iterate_batches(path: Path, names: list[str], skipped_line_count: int) -> Iterator[RowBatch]:
    line = skipped_line_count + 1
    batch_size = max(1, record_batch.CHUNK_BYTES // (_BYTES_PER_CELL * len(names)))
    # The default, pre_buffer=True, would hold a whole row group in memory.
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        for batch in file.iter_batches(batch_size, use_threads=False):
            yield RowBatch(batch.columns, create_line_index(line, len(batch)))
            line += len(batch)
