"""Finds the rows of a file that the labels of a saved lottery refer to."""

from pathlib import Path

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools
from fairopt._util.formatting import format_list
from fairopt.data.column_validation import raise_if_invalid
from fairopt.errors import DataError
from fairopt.io.read_options import ReadOptions
from fairopt.io.table_loading import convert_to_text_table
from fairopt.io.table_reader import TableReader


def read_labelled_rows(
    path: Path, labels: pd.Index, is_required: Bools, id: str | None, read_options: ReadOptions
) -> pd.DataFrame:
    """Return the text of the row of each label where `is_required`, in the order of `labels`.

    Labels are looked up in the column `id`, or else in the columns that have the names of the
    index. Unnamed labels from 0 to n - 1 are positions, and those named "line" are line numbers.
    """
    is_positional = labels.name is None and labels.equals(pd.RangeIndex(len(labels)))
    if id and (is_positional or labels.name == "line"):
        raise DataError("the lottery identifies its rows by position, not by an id. Omit --id.")
    names = [id] if id else [str(name) for name in labels.names if name not in (None, "line")]
    reader = TableReader(path, names, read_options)
    table = convert_to_text_table(reader)
    if not names:
        positions = table.index if labels.name == "line" else pd.RangeIndex(len(table))
        if not labels.equals(positions):
            hint = "." if is_positional else ", and name its column of ids with --id."
            raise DataError(
                f"the {len(labels):,} rows of the lottery are not those of {path.name!r} by "
                f"position. Give the file that it was solved on{hint}"
            )
        return table[is_required]
    if len(names) != labels.nlevels:
        raise DataError(f"the lottery identifies rows by {format_list(labels.names)}. Omit --id.")
    expected = labels[is_required].to_frame(index=False)
    keys = []
    for level, name in enumerate(names):
        cells = table.iloc[:, reader.get_column_index(name)].str.strip()
        if pd.api.types.is_any_real_numeric_dtype(expected.iloc[:, level].infer_objects()):
            keys.append(pd.to_numeric(cells, errors="coerce"))
        else:
            keys.append(cells)
            expected.isetitem(level, expected.iloc[:, level].astype(str).str.strip().array)
    actual_keys, expected_keys = pd.MultiIndex.from_arrays(keys), pd.MultiIndex.from_frame(expected)
    if (is_absent := ~expected_keys.isin(actual_keys)).any():
        raise DataError(
            f"{path.name!r} has no row for {format_list(labels[is_required][is_absent])} in "
            f"{format_list(names)}. Give the file that the lottery was solved on."
        )
    rows = np.flatnonzero(actual_keys.isin(expected_keys))
    is_repeated = actual_keys[rows].duplicated()
    raise_if_invalid(keys[0].iloc[rows], is_repeated, "repeats an id", "Keep one row for each.")
    return table.iloc[rows[actual_keys[rows].get_indexer(expected_keys)]]
