"""Reader for delimited text files, optionally compressed."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
lazy import chardet

from fairopt._util.formatting import format_count, normalize_key
from fairopt.errors import DataError
from fairopt.io import record_batch
from fairopt.io.number_parsing import is_numeral
from fairopt.io.read_options import ReadOptions
from fairopt.io.record_batch import (
    HEADER_WITHIN_LINES,
    HeaderCandidate,
    RowBatch,
    create_line_index,
)

# In order of preference: unquoted commas and spaces also occur in files with other separators.
SEPARATORS = "\t;|, "
_COMPRESSIONS = frozendict({".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"})
_SAMPLE_BYTES = 1 << 20
# Tables contain little prose, so chardet scores similar code pages almost equally. Adding
# Windows-1250, -1257 or -874 makes it misread over a quarter of small Windows-1252 tables, and
# removing Windows-1254 makes it read more of them as Windows-1251.
_DETECTED_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
    *("cp1251", "cp1252", "cp1254", "cp1255", "cp1256", "koi8-r"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030"),
)
_FIRST_BLOCK_CHARACTERS = 1 << 16
_MAX_FIELD_CHARACTERS = 100_000_000


class DelimitedFile:
    """A text table whose encoding and separator are inferred unless `read_options` sets them."""

    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        self._name = path.name
        self._source = path if path.is_file() else pa.py_buffer(path.read_bytes())  # pipe
        self._compression = _COMPRESSIONS.get(path.suffix.lower())
        self._encoding = read_options.encoding or self._detect_encoding()
        if not read_options.encoding and not self._encoding.lower().startswith("utf"):
            read_options.notify(
                f"reading {path.name!r} as {self._encoding}. If text looks wrong, set --encoding."
            )
        csv.field_size_limit(_MAX_FIELD_CHARACTERS)

    def read_header_candidates(self, required: Collection[str]) -> list[HeaderCandidate]:
        """Return the first non-blank rows, split at the highest-ranked separator."""
        with self._open_text() as file:
            lines = [line.lstrip("\ufeff") for line in islice(file, HEADER_WITHIN_LINES)]
        if binary_lines := [index for index, line in enumerate(lines, 1) if "\0" in line]:
            raise DataError(
                f"{self._name!r} is not a text file: line {binary_lines[0]} has a zero byte. "
                "Save the table as CSV in UTF-8, set --encoding, unpack an archive, or give the "
                "file the extension of its format: .parquet, .xlsx, .gz."
            )
        splits = {separator: list(self._split_lines(lines, separator)) for separator in SEPARATORS}
        ranks = {
            separator: _rank_separator(separator, rows, required)
            for separator, rows in splits.items()
        }
        best_separator = max(SEPARATORS, key=ranks.__getitem__)
        return splits[best_separator] if any(ranks[best_separator]) else []

    def _split_lines(self, lines: list[str], separator: str) -> Iterator[HeaderCandidate]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        read_batches, start_offset = partial(self._iterate_batches, separator), 0
        for cells in reader:
            if any(map(str.strip, cells)):
                names = _drop_trailing_space(cells, separator)
                yield HeaderCandidate(
                    names,
                    start_offset,
                    reader.line_num,
                    read_batches,
                    "usual" if separator == "," else "unknown",
                )
            start_offset = reader.line_num

    def _detect_encoding(self) -> str:
        with pa.input_stream(self._source, self._compression) as stream:
            sample = bytes(stream.read(_SAMPLE_BYTES))
        if sample.isascii():  # later bytes that are not UTF-8 raise a decoding error
            return "utf-8"
        detected = chardet.detect(
            sample, max_bytes=_SAMPLE_BYTES, include_encodings=_DETECTED_ENCODINGS
        )
        # The encoding is None for binary data, which read_header_candidates rejects.
        return detected["encoding"] or "latin-1"

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self._source, self._compression), self._encoding)

    def _iterate_batches(
        self, separator: str, names: list[str], skipped_line_count: int
    ) -> Iterator[RowBatch]:
        with self._open_text() as file:
            list(islice(file, skipped_line_count))
            parser = _BlockParser(separator, names, skipped_line_count + 1)
            # The first block determines the column count.
            yield parser.parse_sequentially(_read_block(file, _FIRST_BLOCK_CHARACTERS), file)
            while block := _read_block(file, record_batch.CHUNK_BYTES):
                yield parser.parse_vectorized(block) or parser.parse_sequentially(block, file)


def _rank_separator(
    separator: str, rows: list[HeaderCandidate], required_names: Collection[str]
) -> tuple[int, bool, int]:
    """Return a sort key: column names found, then the longest run of rows of equal width."""
    matches = [
        (len(set(map(normalize_key, row.names)).intersection(required_names)), len(row.names))
        for row in rows
    ]
    match_count, header_width = max(matches, default=(0, 0))
    if header_width == 1:  # single-column table
        return match_count, False, 0
    runs = groupby(len(row.names) for row in rows)
    run_length = max((len(list(run)) for length, run in runs if length > 1), default=0)
    if separator != " ":
        return match_count, run_length > 1, run_length
    # Prose and full names also split at spaces.
    is_table = match_count or any(is_numeral(cell) for row in rows[1:] for cell in row.names)
    return match_count, False, run_length if is_table else 0


def _drop_trailing_space(cells: list[str], separator: str) -> list[str]:
    return cells[:-1] if separator == " " and not cells[-1] else cells


def _read_block(file: io.TextIOWrapper, size: int) -> str:
    """Read about `size` characters, up to the end of a line.

    Byte-order marks are removed everywhere, because concatenated files contain one per part.
    """
    return (file.read(min(size, record_batch.CHUNK_BYTES)) + file.readline()).replace("\ufeff", "")


class _BlockParser:
    """Parses consecutive blocks of text and tracks the line number.

    Arrow is faster than the `csv` module, but reports neither line numbers nor unclosed quotes, so
    it parses only blocks with one row per line.
    """

    def __init__(self, separator: str, names: list[str], line: int) -> None:
        self.separator, self.names, self.line, self.column_count = separator, names, line, 0

    def parse_vectorized(self, block: str) -> RowBatch | None:
        """Parse `block` with Arrow, or return None if it requires `parse_sequentially`."""
        if self.separator == " ":  # Arrow does not merge a run of spaces
            return None
        content = (block.removesuffix("\n") + "\n").encode()
        if not self.column_count or (b'"' in content and not self._has_simple_quoting(content)):
            return None
        fields = list(map(str, range(self.column_count)))
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(content),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=fields
                ),
                arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        if not all(record_batch.is_blank(column).all() for column in columns[len(self.names) :]):
            return None
        self.line += len(table)
        return self._build_batch(columns, create_line_index(self.line - len(table), len(table)))

    def parse_sequentially(self, block: str, remaining_lines: Iterable[str]) -> RowBatch:
        """Parse the rows that start in `block`. The last may continue into `remaining_lines`."""
        lines = list(io.StringIO(block))
        remaining_lines = (line.replace("\ufeff", "") for line in remaining_lines)
        reader = csv.reader(
            chain(lines, remaining_lines),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        first_line, start_lines = self.line, list[int]()
        values: list[str] = []
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    fields = _drop_trailing_space(cells, self.separator)
                    self._validate_field_count(fields)
                    values += fields
                    start_lines.append(self.line)
                self.line = first_line + reader.line_num
                if reader.line_num >= len(lines):
                    break
        except csv.Error as error:
            raise DataError(
                f"line {self.line} has a quote that is not closed where its field ends ({error}). "
                "Close it, and double any quote inside the field."
            ) from None
        columns = [
            pa.array(values[index :: self.column_count], pa.string())
            for index in range(self.column_count)
        ]
        return self._build_batch(columns, pd.Index(start_lines, dtype="int64", name="line"))

    def _has_simple_quoting(self, content: bytes) -> bool:
        """Return whether every quoted span is a whole field on a single line."""
        terminators = f"{self.separator}\n"
        fields = f'^(?:(?:"(?:[^"\n]|"")*"|[^"{terminators}]*)[{terminators}])*$'
        return bool(pc.match_substring_regex(pa.scalar(content), fields).as_py())

    def _validate_field_count(self, cells: list[str]) -> None:
        name_count = len(self.names)
        if not self.column_count:
            # Some exports end every row with a separator but not the header, or the reverse.
            is_padding = not "".join(cells[name_count:] + self.names[len(cells) :]).strip()
            self.column_count = len(cells) if is_padding else name_count
        if len(cells) != self.column_count or (
            self.column_count > name_count and "".join(cells[name_count:]).strip()
        ):
            raise DataError(
                f"line {self.line} has {format_count(len(cells), 'field')}, not "
                f"{min(self.column_count, name_count)}: {self.separator.join(cells)[:60]!r}. "
                "Delete it if it is not data, give it a field per column, or quote values that "
                f"contain {self.separator!r}."
            )

    def _build_batch(self, columns: list[pa.Array], lines: pd.Index) -> RowBatch:
        return RowBatch(
            [pc.ascii_ltrim(column, " ") for column in columns[: len(self.names)]], lines
        )
