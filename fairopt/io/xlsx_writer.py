"""Writer for input rows with their decisions as an Excel workbook."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa
import xlsxwriter

from fairopt.errors import DataError, require_at_most

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
_MAX_EXACT_INTEGER = 10**15  # Excel keeps 15 significant digits
_LIMIT_HINT = "Write .csv or .parquet instead."


def write_xlsx(chunks: Iterator[pa.Table], file: IO[bytes]) -> None:
    """Write one sheet. A string is never interpreted as a formula, a number or a link."""
    tables = _collect_chunks(chunks)
    with TemporaryDirectory() as temporary_directory:
        options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
        with xlsxwriter.Workbook(file, options) as workbook:
            sheet = workbook.add_worksheet("decisions")
            for row_index, row in enumerate(_iterate_rows(tables)):
                for column_index, value in enumerate(row):
                    _write_cell(sheet, row_index, column_index, value)


def _collect_chunks(chunks: Iterator[pa.Table]) -> list[pa.Table]:
    """Check the sheet's limits before any cell is written, which is much slower than reading."""
    tables, row_count = [], 1
    for chunk in chunks:
        require_at_most(MAX_SHEET_COLUMNS, chunk.num_columns, "columns for .xlsx", _LIMIT_HINT)
        row_count += len(chunk)
        if row_count > MAX_SHEET_ROWS:
            raise DataError(
                f"an .xlsx sheet holds {MAX_SHEET_ROWS:,} rows, including the header, and the "
                f"table has more. {_LIMIT_HINT}"
            )
        tables.append(chunk)
    return tables


def _iterate_rows(tables: list[pa.Table]) -> Iterator[tuple[Any, ...]]:
    yield tuple(tables[0].column_names)
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)


def _write_cell(sheet: Any, row_index: int, column_index: int, value: str | float | None) -> None:
    if value is None:
        return
    if not isinstance(value, str) and abs(value) < _MAX_EXACT_INTEGER:
        sheet.write(row_index, column_index, value)
        return
    text = str(value)
    if len(text) > MAX_CELL_CHARACTERS:
        subject = f"characters in row {row_index + 1:,}, column {column_index + 1} for .xlsx"
        require_at_most(MAX_CELL_CHARACTERS, len(text), subject, _LIMIT_HINT)
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter copies a string of this form into the sheet as XML, without escaping it.
        sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row_index, column_index, text)
