"""The definition of an id: text without surrounding whitespace, or an integer."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Bools, Ints
from fairopt._util.formatting import quote_value
from fairopt._util.messages import Parameter
from fairopt.data import column_validation
from fairopt.rules.hashing import Hashes, hash_strings

# An exponent needs a sign or a decimal mark, since 1e234567 is also a hexadecimal id.
SCIENTIFIC_NOTATION = "^-?[0-9]([.,][0-9]+[eE][+]?|[eE][+])[0-9]+$"

_MAX_EXACT_FLOAT = 2**53
# A spreadsheet exports a number of 12 digits or more with 6 significant digits.
_MIN_ROUNDED_ID, _ROUNDED_DIGITS = 10**11, 6
_EXPORT_HINT = "Export the ids again from their source, as text."


def parse_ids(column: pd.Series[Any]) -> pa.Array:
    """Return the ids as Arrow integers or strings. Raise `DataError` for any invalid id."""
    column_validation.raise_if_missing(column, column.isna().to_numpy())
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.dtype.categories.dtype)
    if column.dtype.kind in "iu":
        return pa.array(column.to_numpy())
    if column.dtype.kind == "f":
        return _parse_float_ids(column)
    if pd.api.types.is_string_dtype(column) and column.dtype.kind != "S":
        strings = pa.array(column, pa.large_string())
    else:
        strings = pa.array(map(_format_id, column.tolist()), pa.large_string())
        column_validation.raise_if_invalid(
            column,
            np.asarray(strings.is_null()),
            "has ids that are neither text nor exact whole numbers",
            "Convert them to text, since each system formats such values differently.",
        )
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    strings = pc.utf8_trim_whitespace(strings)
    column_validation.raise_if_missing(column, np.asarray(pc.binary_length(strings)) == 0)
    _raise_if_rounded(column, _match_scientific_notation(strings))
    return strings


def hash_ids(ids: pa.Array) -> Hashes:
    """Hash the result of `parse_ids`, to find repeated ids by sorting."""
    if pa.types.is_integer(ids.type):
        return np.asarray(ids).astype(np.uint64)
    return hash_strings(ids)


def find_repeated_hashes(hashes: Hashes) -> Hashes:
    """Return the values that occur more than once. Sorts `hashes` in place."""
    hashes.sort()
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])


def validate_repeated_ids(
    column: pd.Series[Any], ids: pa.Array, hash_rows: Callable[[Ints], Hashes]
) -> None:
    """Raise `DataError` if different rows share an id. `hash_rows` takes row indices."""
    repeated_hashes = find_repeated_hashes(hash_ids(ids))
    if not len(repeated_hashes):
        return
    rows = np.flatnonzero(np.isin(hash_ids(ids), repeated_hashes))
    pairs = pd.DataFrame({"id": ids.take(rows).to_pandas(), "row_hash": hash_rows(rows)})
    is_conflict = (pairs["id"].duplicated() & ~pairs.duplicated()).to_numpy()
    example = pairs["id"].iloc[int(is_conflict.argmax())]
    column_validation.raise_if_invalid(
        column.iloc[rows],
        is_conflict,
        f"repeats ids, such as {quote_value(example)}, in rows that differ",
        t"Rows with one id share one draw. Give each person a unique id or, if these rows belong "
        t"to one person, pass {Parameter('allow_repeated_ids', True)}.",
    )


def _parse_float_ids(column: pd.Series[Any]) -> pa.Array:
    """A join can convert integer ids to floats; they must keep their draws."""
    values = column.to_numpy(dtype=float)
    is_inexact = (np.floor(values) != values) | (np.abs(values) >= _MAX_EXACT_FLOAT)
    column_validation.raise_if_invalid(
        column, is_inexact, "has ids that are not exact whole numbers", "Read them as text."
    )
    # pd.read_csv parses 1.23457E+15 as a float, so only the trailing zeros show the rounding.
    is_long = np.abs(values) >= _MIN_ROUNDED_ID
    if all(float(f"{value:.{_ROUNDED_DIGITS}g}") == value for value in values[is_long]):
        _raise_if_rounded(column, is_long)
    return pa.array(values.astype(np.int64))


def _format_id(value: object) -> str | None:
    """Return the text that is hashed, or None if `value` is not a valid id."""
    match value:
        case bool():
            return None
        case str() | int() | np.integer() | UUID():
            return str(value)
        case float() | np.floating():
            number = float(value)
            if number.is_integer() and abs(number) < _MAX_EXACT_FLOAT:
                return str(int(number))
        case Decimal() if value.is_finite() and value == int(value):
            return str(int(value))
    return None


def _match_scientific_notation(strings: pa.Array) -> Bools:
    is_match: Bools = np.array(pc.less(strings, ":"))  # only these can start with a digit or "-"
    data = bytes(strings.buffers()[2] or b"")
    if not is_match.any() or not any(character in data for character in b".,+"):
        return np.zeros(len(strings), dtype=bool)  # much faster than the regex
    is_match[np.flatnonzero(is_match)] = pc.match_substring_regex(
        strings.filter(is_match), SCIENTIFIC_NOTATION
    )
    return is_match


def _raise_if_rounded(column: pd.Series[Any], is_rounded: Bools) -> None:
    if is_rounded.any():
        example = column.iloc[int(is_rounded.argmax())]
        example = example if isinstance(example, str) else f"{example:G}"
        reason = f"has ids that were rounded to scientific notation, such as {quote_value(example)}"
        column_validation.raise_if_invalid(column, is_rounded, reason, _EXPORT_HINT)
