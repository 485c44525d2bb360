"""Reader for Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from fairopt._util.formatting import format_exact, format_list, normalize_key
from fairopt._util.size_limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from fairopt.errors import DataError, require_at_most
from fairopt.io.read_options import ReadOptions
from fairopt.io.record_batch import (
    HEADER_WITHIN_LINES,
    HeaderCandidate,
    RowBatch,
    create_line_index,
)

_SIZE_HINT = "Save the table alone, as CSV or Parquet."


def read_workbook(
    path: Path, read_options: ReadOptions
) -> tuple[list[HeaderCandidate], dict[str, bool]]:
    """Return the header candidates, and whether each sheet of the workbook is visible."""
    try:
        if is_zipfile(path):
            with ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            require_at_most(
                MAX_WORKBOOK_BYTES, size, f"bytes in {path.name!r} unpacked", _SIZE_HINT
            )
        with CalamineWorkbook.from_path(path) as workbook:
            visibility = {
                sheet.name: sheet.visible == SheetVisibleEnum.Visible
                for sheet in workbook.sheets_metadata
            }
            sheets = dict(
                _load_sheets(workbook, _select_sheets(visibility, path, read_options), path)
            )
    except (CalamineError, BadZipFile, NotImplementedError) as error:
        raise DataError(
            f"{path.name!r} cannot be read as a workbook ({error}). Save it again, as .xlsx "
            "without a password or as CSV."
        ) from None
    return list(_iterate_headers(sheets)), visibility


def _iterate_headers(sheets: dict[str, list[list[Any]]]) -> Iterator[HeaderCandidate]:
    for sheet, rows in sheets.items():
        columns = list(zip(*rows, strict=True))
        columns = [cells for cells in columns if any(cell != "" for cell in cells)]
        has_fraction = any(
            isinstance(cell, float) and cell % 1 for cells in columns for cell in cells
        )
        text_columns = [pa.array(map(_format_cell, cells), pa.string()) for cells in columns]
        for row_index in range(min(len(rows), HEADER_WITHIN_LINES)):
            if any(names := [column[row_index].as_py() for column in text_columns]):
                yield HeaderCandidate(
                    names,
                    row_index,
                    row_index + 1,
                    partial(_read_sheet_rows, text_columns),
                    "certain" if has_fraction else "usual",
                    sheet,
                )


def _load_sheets(
    workbook: CalamineWorkbook, names: list[str], path: Path
) -> Iterator[tuple[str, list[list[Any]]]]:
    cell_count = 0
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        cell_count += prod(last + 1 for last in sheet.end or (-1,))
        subject = f"cells from A1 to the last in use in the sheets of {path.name!r}"
        require_at_most(MAX_SHEET_CELLS, cell_count, subject, _SIZE_HINT)
        # Without preserve_errors, #N/A is read as an empty cell.
        yield name, sheet.to_python(skip_empty_area=False, preserve_errors=True)


def _select_sheets(visibility: dict[str, bool], path: Path, read_options: ReadOptions) -> list[str]:
    """Return the requested sheet or, by default, all visible sheets."""
    if (requested := read_options.sheet) is None:
        return [name for name, is_visible in visibility.items() if is_visible]
    if matches := [name for name in visibility if normalize_key(name) == normalize_key(requested)]:
        return matches
    raise DataError(
        f"{path.name!r} has no sheet {requested!r}. Set {read_options.sheet_option} to one of "
        f"its sheets: {format_list(visibility)}."
    )


def _read_sheet_rows(
    columns: list[pa.Array], _: list[str], skipped_line_count: int
) -> Iterator[RowBatch]:
    lines = create_line_index(skipped_line_count + 1, len(columns[0]) - skipped_line_count)
    yield RowBatch([column[skipped_line_count:] for column in columns], lines)


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return format_exact(cell) if isinstance(cell, float) else str(cell)
