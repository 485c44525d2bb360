"""Validation that a file contains one table, without misplaced data, headers or footnotes."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.formatting import normalize_key
from fairopt.errors import DataError
from fairopt.io.number_parsing import is_numeral
from fairopt.io.record_batch import HeaderCandidate, RowBatch, is_blank, trim_whitespace

# Export metadata above a table, such as "Rows,60", has fewer cells than this.
_MIN_DATA_CELLS = 3
_STACKED_HINT = "Keep one header, with every data row below it and the same columns in each."


def reject_data_above_header(
    header: HeaderCandidate, first_rows: Sequence[HeaderCandidate]
) -> None:
    """Raise DataError if a row that would be skipped as a title belongs to a table."""
    rows = [row for row in first_rows if row.sheet == header.sheet]
    rows_above = [row for row in rows if row.line <= header.start_offset]
    body = [row.names for row in rows if row.line > header.line]
    names = _get_cell_keys(header.names)
    for row in rows_above[:-1]:  # the last one may be the upper half of a two-row header
        keys = _get_cell_keys(row.names)
        if len(keys & names) > max(1, len(keys) / 2):
            raise DataError(
                f"line {header.line} looks like a second header, below the one at line "
                f"{row.line}. {_STACKED_HINT}"
            )
    # In a single-column file, a title must be the only row above or precede a blank line.
    is_within_list = (
        header.filled_count == 1
        and len(rows_above) > 1
        and rows_above[-1].line == header.start_offset
    )
    for row in rows_above:
        if is_within_list or _is_data_row(row.names, header, body):
            raise DataError(
                f"line {row.line} looks like data, but is above the header at line {header.line}. "
                "Move the header above it or, if it is a title, delete it."
            )


def reject_repeated_header(
    header: HeaderCandidate, rows: RowBatch, required_names: Collection[str]
) -> None:
    """Raise DataError if a row has most of the column names, including all `required_names`."""
    names = _get_cell_keys(header.names)
    required = names.intersection(required_names) or names
    spellings = pa.array(
        {
            spelling
            for name in filter(str.strip, header.names)
            for base in (name, name.strip())
            for spelling in (base, base.lower(), base.upper(), base.title(), base.capitalize())
        },
        pa.string(),
    )
    columns = [column for column in rows.columns if column.type == pa.string()]
    named_columns = zip(header.names, rows.columns, strict=False)
    scanned_column = next(
        (cells for name, cells in named_columns if normalize_key(name) in required), None
    )
    if (
        scanned_column is None or scanned_column.type != pa.string()
    ):  # scan only one column, for speed
        return
    for index in pc.indices_nonzero(pc.is_in(scanned_column, spellings)).to_pylist():
        keys = _get_cell_keys([column[index].as_py() or "" for column in columns])
        if required <= keys and 2 * len(keys & names) > len(names):
            raise DataError(
                f"line {rows.lines[index]} repeats the header at line {header.line}. "
                f"{_STACKED_HINT}"
            )


def reject_footnote(header: HeaderCandidate, rows: RowBatch) -> None:
    """Raise DataError if only the closing rows have a single filled cell, and it is a phrase."""
    last_cells = [
        text for column in rows.columns if (text := trim_whitespace(column[-1:])[0].as_py())
    ]
    if header.filled_count < _MIN_DATA_CELLS or len(last_cells) > 1 or " " not in last_cells[0]:
        return
    is_single_cell = np.sum([~is_blank(column) for column in rows.columns], axis=0) == 1
    first_index = int(is_single_cell.argmax())
    if is_single_cell[first_index:].all():
        raise DataError(
            f"line {rows.lines[first_index]} has one filled cell, so it looks like a footnote. "
            "Delete it or, if it is data, fill in its other cells."
        )


def _get_cell_keys(cells: Sequence[str]) -> set[str]:
    return set(map(normalize_key, cells)) - {""}


def _is_data_row(cells: list[str], header: HeaderCandidate, body: list[list[str]]) -> bool:
    """Return whether the row is mostly filled, with a cell like those below it in its column."""
    filled = {index: cell for index, cell in enumerate(cells) if cell.strip()}
    column_count = header.filled_count
    if len(filled) < max(2, min(_MIN_DATA_CELLS, column_count)) or 2 * len(filled) <= column_count:
        return False
    matches = []
    for index, cell in filled.items():
        values = [
            normalize_key(row[index]) for row in body if index < len(row) and row[index].strip()
        ]
        if values and all(map(is_numeral, values)):
            matches.append(is_numeral(cell))
        elif len(set(values)) < len(values):
            matches.append(normalize_key(cell) in values)
    # Columns of unique text give no evidence either way.
    return any(matches) if matches else len(filled) == column_count
