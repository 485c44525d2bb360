"""Reader for files of quotas."""

import re
from pathlib import Path

import pandas as pd

from fairopt.data.label_encoding import find_label
from fairopt.decisions.selection.quotas import (
    QUOTA_HEADINGS,
    find_flex_headings,
    find_quota_headings,
)
from fairopt.errors import DataError
from fairopt.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from fairopt.io.table_loading import read_named_columns
from fairopt.io.table_reader import TableReader


def read_quotas(path: Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> pd.DataFrame:
    """Read the column, value, min, max and optional flex columns, with their original headings."""
    reader = TableReader(path, QUOTA_HEADINGS, read_options)
    headings = find_quota_headings(name.strip() for name in reader.header.names)
    bound_indices = [reader.get_column_index(heading) for heading in headings[2:]]
    for row in reader.get_skipped_rows():
        if all(
            index < len(row.names) and re.fullmatch(r"\s*\d[\d.,]*\s*", row.names[index])
            for index in bound_indices
        ):
            raise DataError(
                f"line {row.line} looks like a quota, but is above the header at line "
                f"{reader.header.line}. Keep one header, with every quota below it."
            )
    # Read as text, since a blank cell in these columns is valid.
    flex_headings = list(
        filter(None, find_flex_headings(name.strip() for name in reader.header.names))
    )
    table = read_named_columns(reader, headings[2:], [*headings[:2], *flex_headings])
    return table[[*headings, *flex_headings]]


def match_pool_spellings(pool: pd.DataFrame, quotas: pd.DataFrame) -> pd.DataFrame:
    """Return the table from `read_quotas` with each value spelled as in `pool`."""
    values = []
    for column, value, *_ in quotas.itertuples(index=False):
        pool_values = pool[column].dropna().unique().tolist()
        index = find_label(value, pool_values)
        values.append(value if index is None else pool_values[index])
    return quotas.assign(**{quotas.columns[1]: pd.Series(values, quotas.index, dtype=object)})
