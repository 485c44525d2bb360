"""Converts DataFrame columns to numbers or category codes, and rejects invalid values."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints, iterate_chunks
from fairopt._util.formatting import format_count, normalize_key, quote_value, suggest_name
from fairopt._util.messages import Parameter, Text
from fairopt.data.dataframe_adapters import Frame, coerce_to_pandas
from fairopt.errors import DataError

_NUMPY_SORT_THRESHOLD = 200
_MAX_DIRECT_CODE_RANGE = 1024
ROW_COUNT = "<rows>"
"""The index name of an aggregated table. The index holds the number of source rows."""
MISSING = "<missing>"
"""The value of a null or blank cell in a nullable group column. Saved rules store it as a key."""


type Data = Frame | Mapping[Any, Mapping[Any, float]]
"""A table; for a division, also {agent: {item: value}}."""


class EncodedColumn(NamedTuple):
    """A column encoded as `values[codes]`. Some of `values` may be unused."""

    codes: Ints
    values: Sequence[Any]


def coerce_frame(data: object) -> pd.DataFrame:
    """Return `data`, a pandas, Polars or Arrow table, as a pandas DataFrame."""
    frame = coerce_to_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"the data must be a pandas DataFrame, or a Polars or Arrow table, not a "
            f"{type(data).__name__}. Build one with pd.DataFrame(...) or pd.read_csv(...)."
        )
    return frame


def create_no_rows_error() -> DataError:
    return DataError("the data have no rows. Check the file, and any filter applied to it.")


def get_column(frame: pd.DataFrame, name: Hashable) -> pd.Series[Any]:
    """Return the column `name`, or raise `DataError` if it is absent or duplicated."""
    if name not in frame.columns:
        if name in frame.index.names:
            raise DataError(
                f"{quote_value(name)} is in the index. Make it a column with reset_index()."
            )
        if name in set(map(str, frame.columns)):
            raise DataError(
                f"the column {name} is not named by text. Use data.rename(columns=str)."
            )
        raise DataError(
            f"the data have no column {quote_value(name)}.{suggest_name(name, frame.columns)}"
        )
    series: Any = frame[name]
    if not isinstance(series, pd.Series):
        raise DataError(
            f"the data have several columns named {quote_value(name)}. Rename all but one."
        )
    return series


def describe_rows(index: pd.Index, rows: Bools) -> str:
    """Describe the mask `rows` for a message, as in '32 rows, first at index 17'."""
    if index.name == ROW_COUNT:
        return format_count(int(index.to_numpy()[rows].sum()), "row")
    unit = "line" if index.name == "line" else "index"
    first_label = quote_value(index[int(rows.argmax())])
    return f"{format_count(int(rows.sum()), 'row')}, first at {unit} {first_label}"


def raise_if_invalid(series: pd.Series[Any], rows: Bools, reason: Text, hint: Text) -> None:
    """Raise `DataError` if the mask `rows` marks any row of `series`."""
    if rows.any():
        location = describe_rows(series.index, rows)
        raise DataError(t"column {quote_value(series.name)} {reason} ({location}). {hint}")


def raise_if_missing(series: pd.Series[Any], rows: Bools) -> None:
    raise_if_invalid(series, rows, "has missing values", "Fill them in or drop those rows.")


def raise_if_undeclared_missing(series: pd.Series[Any], rows: Bools) -> None:
    """Raise the error for missing values that `allow_missing` would accept."""
    hint = (
        t"Fill them in, or pass {Parameter('allow_missing', [series.name])} to leave those rows "
        t"out of only the measures that read it. Deleting the rows would bias the other measures."
    )
    raise_if_invalid(series, rows, "has missing values", hint)


def parse_numeric_column(series: pd.Series[Any], needed: Bools | None = None) -> Floats:
    """Return `series` as finite float64 values, with zero outside the optional mask `needed`."""
    parsed = series
    if series.dtype.kind in "mMc":
        raise DataError(
            f"column {quote_value(series.name)} holds {series.dtype}. Convert it to numbers."
        )
    if series.dtype.kind not in "fiub":
        try:
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
        except (OverflowError, TypeError) as error:
            raise DataError(
                f"column {quote_value(series.name)} cannot be read as numbers ({error}). "
                "Correct it."
            ) from None
        is_text = (parsed.isna() & series.notna()).to_numpy()
        if parsed.dtype.kind == "c":
            raise DataError(f"column {quote_value(series.name)} holds complex numbers. Correct it.")
        if is_text.any():
            example = quote_value(series.iloc[int(is_text.argmax())])
            raise_if_invalid(
                series, is_text, f"has {example}, which is not a number", "Correct those rows."
            )
    values: Floats = parsed.to_numpy(dtype=np.float64)
    if parsed.dtype.kind in "iu" and len(values) and max(values.max(), -values.min()) > 2**53:
        reason = "has integers too large for float64 to represent exactly"
        raise_if_invalid(series, np.abs(values) > 2**53, reason, "Shift or rescale them.")
    if needed is not None:
        values = np.where(needed, values, 0.0)
    if not np.isfinite(values).all():
        raise_if_missing(series, np.isnan(values))
        raise_if_invalid(series, np.isinf(values), "has infinite values", "Use finite numbers.")
    return values


def encode_categories(series: pd.Series[Any], is_nullable: bool = False) -> EncodedColumn:
    """Encode `series` as codes, rejecting inconsistent spellings.

    A null or blank cell gets the value `MISSING` if `is_nullable`, and is an error otherwise.
    """
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "ib" and len(series):
        values = series.to_numpy()
        if series.dtype.kind == "b":
            return EncodedColumn(values.view(np.int8), [False, True])
        low, high = int(values.min()), int(values.max())
        if high - low < _MAX_DIRECT_CODE_RANGE:
            codes = np.subtract(values, low, dtype=np.intp) if low else values
            return EncodedColumn(codes, range(low, high + 1))
    try:
        codes, uniques = pd.factorize(series)
    except TypeError as error:
        raise DataError(
            f"column {quote_value(series.name)} holds values that cannot name a group ({error}). "
            "Convert them to text."
        ) from None
    encoded = EncodedColumn(codes, uniques.tolist())
    if is_nullable:
        encoded = _merge_missing_values(encoded)
    elif len(codes) and codes.min() < 0:
        raise_if_missing(series, codes < 0)
    if any(isinstance(value, str) for value in encoded.values):
        _check_spellings(series, encoded)
    return encoded


def _merge_missing_values(encoded: EncodedColumn) -> EncodedColumn:
    """Give nulls, which have the code -1, and blank strings one code for `MISSING`."""
    is_present = [not isinstance(v, str) or v.strip() not in ("", MISSING) for v in encoded.values]
    if all(is_present) and encoded.codes.min(initial=0) >= 0:
        return encoded
    values = list(compress(encoded.values, is_present))
    if all(isinstance(value, float) and value.is_integer() for value in values):
        values = list(map(int, values))  # pandas stores integers with nulls as floats
    present_codes = np.where(is_present, np.cumsum(is_present, dtype=np.intp) - 1, len(values))
    return EncodedColumn(np.append(present_codes, len(values))[encoded.codes], [*values, MISSING])


def _check_spellings(series: pd.Series[Any], encoded: EncodedColumn) -> None:
    first_code_by_key: dict[str, int] = {}
    for code, value in enumerate(encoded.values):
        key = normalize_key(value)
        if not key:
            raise_if_missing(series, encoded.codes == code)
        first_code = first_code_by_key.setdefault(key, code)
        if first_code != code:
            spellings = " and ".join(
                f"{encoded.values[c]!r} ({describe_rows(series.index, encoded.codes == c)})"
                for c in (first_code, code)
            )
            raise DataError(
                f"column {quote_value(series.name)} has both {spellings}, which look like one "
                "value spelt two ways. Use one spelling, or clearly different names."
            )


def get_sort_key(value: Any) -> tuple[str, Any]:
    """Return a key that sorts numbers by value and other values by type and text."""
    if value is MISSING:
        return "~", value  # after every type name
    return ("", value) if isinstance(value, int | float) else (type(value).__name__, str(value))


def compute_sort_order(values: Sequence[Any] | pd.Index) -> Ints:
    """Return the indices that sort `values`, which may have mixed types."""
    if len(values) > _NUMPY_SORT_THRESHOLD and (index := pd.Index(values)).dtype.kind in "iuf":
        return np.argsort(index.to_numpy(), kind="stable")
    keys = list(map(get_sort_key, values))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def combine_codes(parts: Sequence[tuple[Ints, int]], row_count: int) -> tuple[Ints, list[Ints]]:
    """Number the combinations of codes that occur, in lexicographic order.

    Each of `parts` has a code per row and the number of possible codes. Returns each row's
    combination and, for each part, its code in each combination.
    """
    joint_codes: Ints = np.zeros(row_count, dtype=np.intp)
    combinations: list[Ints] = []
    combination_count, pending_sizes = 1, list[int]()
    max_dense_size = max(2 * row_count, 1 << 16)
    for index, (codes, size) in enumerate(parts):
        for chunk in iterate_chunks(row_count):
            joint_codes[chunk] = joint_codes[chunk] * size + codes[chunk] if index else codes[chunk]
        pending_sizes.append(size)
        code_range = combination_count * int(np.prod(pending_sizes, dtype=object))
        if index + 1 < len(parts) and code_range * parts[index + 1][1] <= max_dense_size:
            continue
        if code_range <= max_dense_size:
            occurs = np.zeros(code_range, dtype=bool)
            occurs[joint_codes] = True
            present = np.flatnonzero(occurs)
            if len(present) < code_range:
                joint_codes = (np.cumsum(occurs) - 1).take(joint_codes)
        else:
            present, joint_codes = np.unique(joint_codes, return_inverse=True)
        earlier, *added = np.unravel_index(present, (combination_count, *pending_sizes))
        combinations = [column[earlier] for column in combinations] + added
        combination_count, pending_sizes = len(present), []
    return joint_codes, combinations


def create_flat_index(values: Sequence[Any], name: str | None = None) -> pd.Index:
    """Return a single-level index of `values`, even if they are tuples."""
    index: pd.Index = pd.Index(list(values), name=name, tupleize_cols=False)
    return index
