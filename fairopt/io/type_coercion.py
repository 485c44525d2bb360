"""Conversion of file columns to the types that a spec or a rule expects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Floats
from fairopt._util.formatting import normalize_key
from fairopt.io.category_parsing import find_value_index, parse_categories
from fairopt.io.number_parsing import is_numeric_text
from fairopt.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from fairopt.io.record_batch import RowBatch, is_number, trim_whitespace
from fairopt.io.table_reader import TableReader
from fairopt.io.total_rows import reject_total_rows
from fairopt.spec.required_columns import RequiredColumns

type ValuesByColumn = Mapping[str, Sequence[Any]]

# A value with a leading zero or more than 15 digits is an identifier, and remains text.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def read_for_spec(
    path: Path,
    required_columns: RequiredColumns,
    spec_values: ValuesByColumn,
    id_column: str | None = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> pd.DataFrame:
    """Read `required_columns` and `id_column`, indexed by line number.

    A cell that is equivalent to one of its column's `spec_values` is replaced by that value.
    """
    names = list(dict.fromkeys([*required_columns.names, *filter(None, [id_column])]))
    reader = TableReader(path, names, read_options)
    indices = {name: reader.get_column_index(name) for name in names}
    rows = reader.read_all_rows(list(indices.values()))
    numeric_names = [
        *required_columns.numbers,
        *(name for name in required_columns.features if _is_numeric(rows.columns[indices[name]])),
    ]
    numbers = reader.parse_numeric_columns(rows, {name: indices[name] for name in numeric_names})
    table: dict[str, Any] = {}
    for name in names:
        if name in numbers:
            table[name] = _downcast_to_integer(numbers[name])
            continue
        if name == id_column and name not in required_columns.categories:
            ids = pd.Series(
                _parse_ids(
                    trim_whitespace(rows.columns[indices[name]]), rows.lines, reader.is_parquet
                )
            )
            table[name] = ids.mask(ids == "").array
            continue
        encoded = parse_categories(rows.columns[indices[name]], rows.lines)
        texts = encoded.categories.tolist()
        values = (
            texts if name == id_column else _infer_typed_values(texts, spec_values.get(name, ()))
        )
        table[name] = _expand_codes(
            [*values, np.nan] if encoded.isna().any() else values, encoded.codes
        )
    return pd.DataFrame(table, rows.lines)


def iterate_rule_frames(
    reader: TableReader,
    required_columns: RequiredColumns,
    known_values: ValuesByColumn,
    id_column: str | None,
) -> Iterator[tuple[RowBatch, pd.DataFrame]]:
    """Yield each raw batch with its typed DataFrame.

    Each row is converted independently, so the result does not depend on the batch size.
    """
    indices = {
        name: reader.get_column_index(name)
        for name in [*required_columns.names, *filter(None, [id_column])]
    }
    numeric_names = [
        *required_columns.numbers,
        *(name for name in required_columns.features if name not in known_values),
    ]
    for rows in reader.iterate_batches():
        table: dict[str, Any] = reader.parse_numeric_columns(
            rows, {name: indices[name] for name in numeric_names}
        )
        for name in [*required_columns.categories, *required_columns.features]:
            if name not in table:
                values = known_values.get(name, ())
                # The rule matches text features itself, as it does for a DataFrame.
                is_text_feature = name in required_columns.features and all(
                    isinstance(v, str) for v in values
                )
                table[name] = _match_known_values(
                    rows.columns[indices[name]], () if is_text_feature else values
                )
        if id_column is not None and id_column not in table:
            table[id_column] = _parse_ids(
                rows.columns[indices[id_column]], rows.lines, reader.is_parquet
            )
        yield rows, pd.DataFrame(table, rows.lines, copy=False)


def _is_numeric(cells: pa.Array) -> bool:
    """Return whether `cells` are numbers, and not codes with a leading zero such as 02134."""
    has_code = pc.any(pc.match_substring_regex(trim_whitespace(cells), "^0[0-9]+$")).as_py()
    return not has_code and is_numeric_text(cells)


def _downcast_to_integer(values: Floats) -> Any:
    is_integer = ((np.floor(values) == values) & (np.abs(values) < 2**53)).all()
    return values.astype(np.int64) if is_integer else values


def _infer_typed_values(texts: list[str], spec_values: Sequence[Any]) -> list[Any]:
    """Convert all `texts` to numbers or booleans, if possible without merging distinct values."""
    values: list[Any] = list(texts)
    if not any(isinstance(value, str) for value in spec_values):
        if {"true", "false"}.issuperset(map(normalize_key, texts)):
            values = [normalize_key(text) == "true" for text in texts]
        elif all(map(_PLAIN_NUMBER.fullmatch, texts)):
            values = [float(text) if "." in text else int(text) for text in texts]
    for value in spec_values:
        if value not in values and (index := find_value_index(str(value), texts)) is not None:
            values[index] = value
    return values if len(set(values)) == len(texts) else texts


def _match_known_values(cells: pa.Array, known_values: Sequence[Any]) -> Any:
    """Replace each cell by the equivalent known value. The rule validates unmatched cells."""
    encoded = trim_whitespace(cells).dictionary_encode()
    values_by_text = {str(value): value for value in known_values}
    is_numeric = bool(known_values) and all(
        isinstance(value, int | float) for value in known_values
    )
    values = []
    for text in encoded.dictionary.to_pylist():
        if text in values_by_text:
            values.append(values_by_text[text])
        elif (index := find_value_index(text, known_values)) is not None:
            values.append(known_values[index])
        elif is_numeric and _NUMBER.fullmatch(text):
            values.append(int(number) if (number := float(text)).is_integer() else number)
        else:
            values.append(text or np.nan)
    return _expand_codes(values, np.asarray(encoded.indices))


def _expand_codes(values: list[Any], codes: Any) -> Any:
    return pd.Series(values).array.take(codes)


def _parse_ids(cells: pa.Array, lines: pd.Index, is_typed: bool) -> Any:
    if is_number(cells):
        return cells.to_numpy(zero_copy_only=False)
    reject_total_rows(cells, lines)
    if is_typed:  # converting to text would hide a type that is invalid as an id
        return cells.to_pandas().array
    text = trim_whitespace(cells)
    if pc.any(pc.ends_with(text, ".0")).as_py():
        # A join can convert integer ids to floats. 7.0 must hash to the same draw as 7.
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0$", r"\1")
    return text.to_pandas().array
