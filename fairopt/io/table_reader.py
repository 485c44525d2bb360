"""Format-independent table reader, for whole files or batches of rows."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_count, format_list, normalize_key, suggest_name
from fairopt.errors import DataError
from fairopt.io.csv_reader import DelimitedFile
from fairopt.io.excel_reader import read_workbook
from fairopt.io.header_checks import (
    reject_data_above_header,
    reject_footnote,
    reject_repeated_header,
)
from fairopt.io.number_parsing import detect_decimal_mark, parse_numbers
from fairopt.io.parquet_reader import read_parquet_header
from fairopt.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from fairopt.io.record_batch import HeaderCandidate, RowBatch, is_number, trim_whitespace
from fairopt.io.total_rows import TOTAL_PATTERN, create_total_row_error

_SPREADSHEET_ERROR = r"^#(N/A|NV|GETTING_DATA|[\p{Lu}¡¿/_]+0?[!?])\s*$"
PARQUET_EXTENSIONS = (".parquet", ".pq")
WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")


class TableReader:
    """Locates the header that contains the `required` columns and reads the rows below it."""

    def __init__(
        self,
        path: Path,
        required: Collection[str],
        read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    ) -> None:
        self._name, self._required_keys = path.name, set(map(normalize_key, required))
        self._decimal_marks: dict[tuple[int, ...], str | None] = {}
        self.is_parquet = path.suffix.lower() in PARQUET_EXTENSIONS
        self._sheet_option = read_options.sheet_option
        sheets: dict[str, bool] = {}
        is_workbook = path.suffix.lower() in WORKBOOK_EXTENSIONS
        if read_options.sheet is not None and not is_workbook:
            raise DataError(f"{path.name!r} is not a workbook. Omit {self._sheet_option}.")
        with self._translate_read_errors():
            if self.is_parquet:
                rows = [read_parquet_header(path)]
            elif is_workbook:
                rows, sheets = read_workbook(path, read_options)
            else:
                expected_names = () if len(read_options.column_names) > 1 else self._required_keys
                rows = DelimitedFile(path, read_options).read_header_candidates(expected_names)
        self._hidden_sheet_hint = _describe_hidden_sheets(sheets, read_options)
        if not rows:
            raise DataError(
                f"{path.name!r} holds no table. It needs a row of column names, separated by "
                "commas, semicolons, tabs, spaces or '|', with the data below."
                + self._hidden_sheet_hint
            )
        self._first_rows = rows
        self._is_header_inferred = not read_options.column_names
        if read_options.column_names:
            self.header = self._build_explicit_header(rows, list(read_options.column_names))
            self._header_description = "--columns"
        else:
            self.header = self._find_header(rows)
            sheet = self.header.sheet and f" of sheet {self.header.sheet!r}"
            self._header_description = f"the header at line {self.header.line}{sheet}"
        if len(sheets) > 1 and read_options.sheet is None:
            read_options.notify(
                f"reading sheet {self.header.sheet!r} of {path.name!r}. "
                f"{self._sheet_option} selects another."
            )

    def get_skipped_rows(self) -> list[HeaderCandidate]:
        """Return the rows above the header, which are skipped as titles."""
        sheet, line = self.header.sheet, self.header.line
        return [row for row in self._first_rows if row.sheet == sheet and row.line < line]

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header.names):
            indices.setdefault(normalize_key(name), []).append(index)
        return indices

    def get_column_index(self, name: str) -> int:
        """Return the index of column `name`. An exact match precedes a case-insensitive one."""
        names = self.header.names
        candidates = self._indices_by_key.get(normalize_key(name), [])
        matches = [index for index in candidates if names[index] == name] or candidates
        if not matches:
            hint = suggest_name(name, filter(None, map(str.strip, names)))
            if not self._count_matches(self.header) and self._is_header_inferred:
                hint += " If the file has no header, name all its columns with --columns a,b,c."
            raise DataError(
                f"{self._header_description} has no column {name!r}.{hint}{self._hidden_sheet_hint}"
            )
        if len(matches) > 1:
            raise DataError(
                f"{self._header_description} has {len(matches)} columns called {name!r}. "
                "Rename all but the one that you mean."
            )
        return matches[0]

    def iterate_batches(self) -> Iterator[RowBatch]:
        """Yield the non-blank rows. Errors in a row are raised only when it is reached."""
        if self._is_header_inferred:
            reject_data_above_header(self.header, self._first_rows)
        last_batch = None
        for last_batch in self._iterate_nonblank_batches():
            reject_repeated_header(self.header, last_batch, self._required_keys)
            self._reject_error_values(last_batch)
            yield last_batch
        if last_batch is None:
            raise DataError(f"{self._name!r} has no rows below line {self.header.line}.")
        self._reject_closing_total(last_batch)
        reject_footnote(self.header, last_batch)

    def read_all_rows(self, column_indices: Collection[int] | None = None) -> RowBatch:
        """Return all rows. Columns outside `column_indices` are left empty, to save memory."""
        batches = [
            RowBatch(
                [
                    column if column_indices is None or index in column_indices else pa.nulls(0)
                    for index, column in enumerate(rows.columns)
                ],
                rows.lines,
            )
            for rows in self.iterate_batches()
        ]
        columns = zip(*(batch.columns for batch in batches), strict=True)
        lines = batches[0].lines.append([batch.lines for batch in batches[1:]])
        return RowBatch(list(map(pa.concat_arrays, columns)), lines)

    def parse_numeric_columns(
        self, rows: RowBatch, column_indices: Mapping[str, int]
    ) -> dict[str, Floats]:
        """Parse the given columns as floats, with one decimal mark for the whole file."""
        get_decimal_mark = partial(self._detect_decimal_mark, tuple(column_indices.values()))
        return {
            name: parse_numbers(rows.columns[index], name, rows.lines, get_decimal_mark)
            for name, index in column_indices.items()
        }

    def _detect_decimal_mark(self, column_indices: tuple[int, ...]) -> str | None:
        if self.header.decimal_point == "certain":
            return "."
        if column_indices not in self._decimal_marks:
            columns = (
                rows.columns[index]
                for rows in self._iterate_nonblank_batches()
                for index in column_indices
            )
            texts = (column for column in columns if not is_number(column))
            self._decimal_marks[column_indices] = detect_decimal_mark(
                texts, self.header.decimal_point == "usual"
            )
        return self._decimal_marks[column_indices]

    def _iterate_nonblank_batches(self) -> Iterator[RowBatch]:
        with self._translate_read_errors():
            for rows in self.header.read_batches(self.header.names, self.header.line):
                if len((rows := rows.drop_blank_rows()).lines):
                    yield rows

    @contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise DataError(
                f"{self._name!r} cannot be decoded ({error}). Set --encoding to its encoding, "
                "such as windows-1252, or save it as UTF-8."
            ) from None
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{self._name!r} is damaged, or is not a text file, .parquet or .xlsx as its name "
                f"says ({error}). Save it again."
            ) from None

    def _count_matches(self, row: HeaderCandidate) -> int:
        return len(self._required_keys & set(map(normalize_key, row.names)))

    def _find_header(self, rows: list[HeaderCandidate]) -> HeaderCandidate:
        """Return the row with the most required names or, if none is required, skip titles."""
        max_match_count = max(map(self._count_matches, rows))
        rows = [row for row in rows if self._count_matches(row) == max_match_count]
        self._require_one_sheet(
            rows, are_names_missing=bool(self._required_keys) and not max_match_count
        )
        if self._required_keys:
            return max(rows, key=lambda row: row.filled_count)
        filled_counts = [sum(bool(name.strip()) for name in row.names[1:]) for row in rows]
        return next(
            row
            for row, count in zip(rows, filled_counts, strict=True)
            if 2 * count >= max(filled_counts)
        )

    def _build_explicit_header(
        self, rows: list[HeaderCandidate], names: list[str]
    ) -> HeaderCandidate:
        """Place `names` above the first data row, skipping titles and a copy of `names`."""
        if self.is_parquet:
            raise DataError(f"{self._name!r} names its own columns. Leave out --columns.")
        self._require_one_sheet(rows)
        first_row = next((row for row in rows if _is_data_row(row, len(names))), rows[0])
        if len(first_row.names) < len(names) or first_row.filled_count > len(names):
            raise DataError(
                f"--columns has {format_count(len(names), 'name')}, but line {first_row.line} has "
                f"{format_count(len(first_row.names), 'field')}. Name every column, in order."
            )
        is_header = list(map(normalize_key, first_row.names)) == list(map(normalize_key, names))
        return replace(
            first_row, names=names, line=first_row.line if is_header else first_row.start_offset
        )

    def _require_one_sheet(
        self, rows: list[HeaderCandidate], are_names_missing: bool = False
    ) -> None:
        sheets = dict.fromkeys(row.sheet for row in rows)
        if len(sheets) > 1 and are_names_missing:
            raise DataError(
                f"{self._name!r} has the sheets {format_list(sheets)}, and none has a column "
                f"called {format_list(sorted(self._required_keys))}. Check the names."
                + self._hidden_sheet_hint
            )
        if len(sheets) > 1:
            raise DataError(
                f"{self._name!r} has several sheets that could be the table: "
                f"{format_list(sheets)}. Select one with {self._sheet_option}."
            )

    def _reject_error_values(self, rows: RowBatch) -> None:
        """Reject #N/A and the like in a required column or, if there is none, in the first."""
        for index, (name, cells) in enumerate(zip(self.header.names, rows.columns, strict=False)):
            is_required = (
                normalize_key(name) in self._required_keys if self._required_keys else index == 0
            )
            if not is_required or cells.type != pa.string():
                continue
            candidates = np.flatnonzero(np.asarray(pc.starts_with(cells, "#").fill_null(False)))
            is_error = pc.match_substring_regex(cells.take(candidates), _SPREADSHEET_ERROR)
            if is_error.true_count:
                row = candidates[pc.index(is_error, True).as_py()]
                raise DataError(
                    f"column {name.strip()!r} has the spreadsheet error {cells[row].as_py()!r} at "
                    f"line {rows.lines[row]}. Correct the formula, or delete the row."
                )

    def _reject_closing_total(self, rows: RowBatch) -> None:
        """Check the first filled cell of the last row, even if its column is not required."""
        cells = (trim_whitespace(column[-1:])[0].as_py() for column in rows.columns)
        index, caption = next((index, cell) for index, cell in enumerate(cells) if cell)
        if TOTAL_PATTERN.fullmatch(caption):
            candidates = (
                pc.equal(trim_whitespace(batch.columns[index]), caption)
                for batch in self._iterate_nonblank_batches()
            )
            if sum(mask.true_count for mask in candidates) == 1:
                raise create_total_row_error(caption, rows.lines[-1])


def _is_data_row(row: HeaderCandidate, column_count: int) -> bool:
    """Return whether the row is data: over half filled, or several cells in a full-width row."""
    is_full_width = len(row.names) >= column_count
    return 2 * row.filled_count > column_count or (is_full_width and row.filled_count > 1)


def _describe_hidden_sheets(visibility: Mapping[str, bool], read_options: ReadOptions) -> str:
    hidden = [name for name, is_visible in visibility.items() if not is_visible]
    if not hidden or read_options.sheet is not None:
        return ""
    option = read_options.sheet_option
    return f" A hidden sheet ({format_list(hidden)}) is read only if {option} names it."
