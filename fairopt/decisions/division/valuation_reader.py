"""Reader for valuation matrices, with one row per agent and one column per item."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairopt._util.formatting import normalize_key
from fairopt.data.column_validation import raise_if_invalid
from fairopt.errors import DataError
from fairopt.io.number_parsing import is_numeral, is_numeric_text
from fairopt.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from fairopt.io.record_batch import RowBatch, cast_to_text, is_blank
from fairopt.io.table_loading import build_unique_index, parse_columns, read_text_table
from fairopt.io.table_reader import TableReader
from fairopt.io.total_rows import TOTAL_PATTERN

_NAMES_HEADING = re.compile(r"(.*[ _])?(agent|name|person|id)s?|", re.IGNORECASE)
_NOTES_HEADING = re.compile(r"(note|remark|comment)s?", re.IGNORECASE)


def read_valuations(
    path: Path,
    allow_missing: bool = False,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    validate: Callable[[pd.DataFrame], None] | None = None,
) -> pd.DataFrame:
    """Read the item columns as floats, indexed by agent name.

    Empty cells are NaN if `allow_missing` is true, and an error otherwise. `validate` receives the
    item columns before that check.
    """
    reader = TableReader(path, (), read_options)
    header, rows = reader.header, reader.read_all_rows()
    names = [name.strip() for name in header.names]
    name_index = _find_name_column(names, rows)
    name_heading, items = names[name_index], []
    for index, (item, cells) in enumerate(zip(names, rows.columns, strict=False)):
        if index == name_index or (not item and is_blank(cells).all()):
            continue
        if not item:
            raise DataError(
                f"column {index + 1} has no name in line {header.line}. Name every item."
            )
        if _NOTES_HEADING.fullmatch(item) and not _has_numeral(cells):
            read_options.notify(f"skipping column {item!r}, which holds no values.")
        else:
            items.append(item)
    key_counts = Counter(map(normalize_key, items))
    for item in items:
        if TOTAL_PATTERN.fullmatch(item):
            raise DataError(f"column {item!r} looks like a sum, not an item. Delete or rename it.")
        if key_counts[normalize_key(item)] > 1:
            raise DataError(f"the header at line {header.line} has {item!r} twice. Rename one.")
    column_indices = {name_heading: name_index} | {
        item: reader.get_column_index(item) for item in items
    }
    try:
        table = parse_columns(reader, rows, column_indices, items)
    except DataError as error:
        raise DataError(
            f"{error} Names go in the first column; every other is an item. "
            "For a form's ranked choices, use 'fairopt assign'."
        ) from None
    agents = build_unique_index(table[name_heading].rename(name_heading or "name"))
    if not _NAMES_HEADING.fullmatch(name_heading) and any(
        pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
        for labels in (items, agents)
    ):
        raise DataError(
            f"{path.name!r} seems to lack the items' names in line {header.line}, or the agents' "
            "names in its first column. Add them or, if they are numbers, write 'name' in place "
            f"of {name_heading!r}."
        )
    if validate is not None:
        validate(table[items])
    for item in [] if allow_missing else items:
        is_missing = table[item].isna().to_numpy()
        raise_if_invalid(
            table[item], is_missing, "has empty cells", "Write 0 where an item is worth nothing."
        )
    return table[items].set_axis(agents)


def read_other_columns(path: Path, items: Iterable[str], read_options: ReadOptions) -> pd.DataFrame:
    """Return the text of the columns that hold neither the agents' names nor values of `items`."""
    table = read_text_table(path, (), read_options)
    names = table.columns.tolist()
    rows = RowBatch([pa.array(cells) for _, cells in table.items()], table.index)
    is_other = ~table.columns.isin(["", *items])
    is_other[_find_name_column(names, rows)] = False
    return table.loc[:, is_other]


def _find_name_column(names: list[str], rows: RowBatch) -> int:
    """Return 0, unless column 0 is numeric and a text column has a heading such as 'name'."""
    if is_numeric_text(rows.columns[0]) and not _NAMES_HEADING.fullmatch(names[0]):
        for index, (name, cells) in enumerate(zip(names, rows.columns, strict=False)):
            if name and _NAMES_HEADING.fullmatch(name) and not _has_numeral(cells):
                return index
    return 0


def _has_numeral(cells: pa.Array) -> bool:
    return any(map(is_numeral, cast_to_text(cells).unique().to_pylist()))
