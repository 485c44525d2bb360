"""Converts Arrow data to pandas, preserving nullable integers and Arrow-backed strings."""

from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

_DEFAULT_STRING_DTYPE = pd.Series([""]).dtype
_STRING_DTYPE = (
    _DEFAULT_STRING_DTYPE
    if isinstance(_DEFAULT_STRING_DTYPE, pd.StringDtype)
    else pd.StringDtype("pyarrow")
)


def convert_table(table: pa.Table) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(convert_array, table.columns))), copy=False)
    return frame.set_axis(table.column_names, axis=1)


def convert_array(values: pa.Array | pa.ChunkedArray) -> pd.Series[Any]:
    if pa.types.is_decimal(values.type):
        values = _convert_decimal(values)
    arrow_type = values.type
    dtype: object = None
    if pa.types.is_dictionary(arrow_type):
        value_type = (
            pa.large_string() if _is_string_type(arrow_type.value_type) else arrow_type.value_type
        )
        values = values.cast(pa.dictionary(pa.int32(), value_type, arrow_type.ordered))
    elif _is_string_type(arrow_type):
        values, dtype = values.cast(pa.large_string()), _STRING_DTYPE
    elif pa.types.is_nested(arrow_type):
        dtype = pd.ArrowDtype(arrow_type)
    elif values.null_count and (pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)):
        dtype = pd.Series([], dtype=arrow_type.to_pandas_dtype()).convert_dtypes().dtype
    series: pd.Series[Any] = values.to_pandas(types_mapper={values.type: dtype}.get)
    return series


def _is_string_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def _convert_decimal(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if values.type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
        return values.cast(pa.large_string())  # ids that overflow int64
    # Arrow's direct cast is not correctly rounded, which matters at a threshold.
    return values.cast(pa.large_string()).cast(pa.float64())
