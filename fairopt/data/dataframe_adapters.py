"""Converts the tables and columns of other dataframe libraries to pandas."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
lazy import narwhals as nw
lazy from narwhals.typing import IntoFrame, IntoSeries

from fairopt._util.formatting import format_count
from fairopt.errors import DataError
lazy from fairopt.data import arrow_conversion

type Frame = pd.DataFrame | IntoFrame
type Column = pd.Series[Any] | IntoSeries

COLLECT_HINT = "Collect it first: .df() in DuckDB, .collect() in Polars, .toArrow() in Spark."


def _wrap_native(data: object) -> Any:
    """Wrap a non-pandas table or column with narwhals; return None for any other object."""
    if data is None or isinstance(data, pd.DataFrame | pd.Series | Mapping | str):
        return None

    native: Any = data
    try:
        wrapped = nw.from_native(native, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        raise DataError("the data have several columns of one name. Rename all but one.") from None
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def is_lazy(data: object) -> bool:
    """Return whether `data` is an unevaluated DuckDB, Polars or Spark query."""
    return hasattr(_wrap_native(data), "collect")


def get_column_names(data: Any) -> list[Any]:
    wrapped = _wrap_native(data)
    return list(wrapped.collect_schema() if wrapped is not None else getattr(data, "columns", ()))


def convert_to_pandas(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    """Convert an eager narwhals frame through Arrow."""
    int128_columns = [
        name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)
    ]
    if int128_columns:
        frame = frame.with_columns(_cast_int128(frame[name]) for name in int128_columns)
    return arrow_conversion.convert_table(frame.to_arrow())


def _cast_int128(column: nw.Series[Any]) -> nw.Series[Any]:
    """Cast 128-bit integers, which Arrow lacks, to int64 or, if they do not fit, to text."""
    if column.dtype not in (nw.Int128, nw.UInt128):
        return column
    fits = (column.min() or 0) >= -(2**63) and (column.max() or 0) < 2**63
    return column.cast(nw.Int64 if fits else nw.String)


def coerce_to_pandas(
    data: Any, index: pd.Index | None = None, only: Iterable[str | None] | None = None
) -> Any:
    """Convert a Polars or Arrow table or column to pandas; return other objects unchanged.

    The rows are matched to `index` by position. If `only` is given, other columns are dropped
    before the conversion.
    """
    if (wrapped := _wrap_native(data)) is None:
        return data
    if hasattr(wrapped, "collect"):
        raise DataError(
            "a lazy table is supported only by solve, compare and audit of a Classification from "
            "one score or of ScoreBands, and by that solution's check and measure. "
            f"{COLLECT_HINT}"
        )

    converted: pd.DataFrame | pd.Series[Any]
    if hasattr(wrapped, "columns"):
        required = {name for name in only or () if isinstance(name, str)}
        # If a column is absent, keep all, so that the error can suggest a similar name.
        if required and required <= set(wrapped.columns):
            wrapped = wrapped[:, [name for name in wrapped.columns if name in required]]
        converted = convert_to_pandas(wrapped)
    else:
        array = _cast_int128(wrapped).to_arrow()
        converted = arrow_conversion.convert_array(array).rename(wrapped.name or None)
    if index is not None and len(index) != len(converted):
        raise DataError(
            f"a {type(data).__name__} of {format_count(len(converted), 'row')} does not match "
            f"data of {len(index):,}. Give one row for each row of the data, in the same order."
        )
    return converted if index is None else converted.set_axis(index)
