"""Loading of selected columns into a DataFrame indexed by line number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import pandas as pd

from fairopt._util.formatting import quote_value
from fairopt.data.column_validation import create_flat_index, raise_if_invalid, raise_if_missing
from fairopt.io.category_parsing import parse_categories
from fairopt.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from fairopt.io.record_batch import RowBatch, cast_to_text
from fairopt.io.table_reader import TableReader


@runtime_checkable
class CustomTableLayout(Protocol):
    """A decision whose input file is not a set of named columns, and which reads it itself."""

    def read_input_file(self, path: Path, read_options: ReadOptions) -> pd.DataFrame: ...


def read_table(
    path: Path,
    numeric_columns: Sequence[str] = (),
    text_columns: Sequence[str] = (),
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Read `numeric_columns` as floats and `text_columns` as categories.

    The result uses the column names as given, and is indexed by line number for error messages.
    Empty cells are missing. A column in both lists is numeric. Spellings are not merged in
    `id_column`.
    """
    return read_named_columns(
        TableReader(path, [*numeric_columns, *text_columns], read_options),
        numeric_columns,
        text_columns,
        id_column,
    )


def read_text_table(
    path: Path, required: Sequence[str] = (), read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> pd.DataFrame:
    """Read every column as it was typed, with the rows and index of `read_table`.

    `required` locates the header. No notes are issued, because this repeats an earlier read.
    """
    silent_options = replace(read_options, notify=DEFAULT_READ_OPTIONS.notify)
    return convert_to_text_table(TableReader(path, required, silent_options))


def convert_to_text_table(reader: TableReader) -> pd.DataFrame:
    """Return all cells of `reader` as text, indexed by line number."""
    rows = reader.read_all_rows()
    columns = dict(enumerate(cast_to_text(column).to_pandas().array for column in rows.columns))
    names = [name.strip() for name in reader.header.names[: len(columns)]]
    return pd.DataFrame(columns, rows.lines).set_axis(names, axis=1)


def build_unique_index(column: pd.Series) -> pd.Index:
    """Convert `column` to an index. Raise DataError if a value is missing or duplicated."""
    raise_if_missing(column, column.isna().to_numpy())
    is_duplicate = column.duplicated().to_numpy()
    error_message = f"repeats {quote_value(column.iloc[is_duplicate.argmax()])}"
    raise_if_invalid(
        column, is_duplicate, error_message, "Give each person one row, under a name of their own."
    )
    return create_flat_index(column.tolist(), str(column.name))


def read_named_columns(
    reader: TableReader,
    numeric_columns: Sequence[str],
    text_columns: Sequence[str],
    id_column: str | None = None,
) -> pd.DataFrame:
    """Read columns from an open `reader`, as in `read_table`."""
    column_indices = {
        name: reader.get_column_index(name) for name in [*numeric_columns, *text_columns]
    }
    return parse_columns(
        reader,
        reader.read_all_rows(list(column_indices.values())),
        column_indices,
        numeric_columns,
        id_column,
    )


def parse_columns(
    reader: TableReader,
    rows: RowBatch,
    column_indices: Mapping[str, int],
    numeric_columns: Sequence[str],
    id_column: str | None = None,
) -> pd.DataFrame:
    """Parse the columns of `rows` at `column_indices`, as in `read_table`."""
    numeric_indices = {column_indices[name] for name in numeric_columns}
    table = reader.parse_numeric_columns(
        rows, {name: index for name, index in column_indices.items() if index in numeric_indices}
    )
    return pd.DataFrame(
        {
            name: table[name]
            if index in numeric_indices
            else parse_categories(rows.columns[index], rows.lines, name != id_column)
            for name, index in column_indices.items()
        },
        rows.lines,
    )
