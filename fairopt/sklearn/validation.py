"""Separates an estimator's input into model features and the columns that the spec names."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list, suggest_name
from fairopt.data.column_validation import get_column
from fairopt.errors import DataError


def list_column_names(table: Any) -> list[Any]:
    """Return the column names of a DataFrame or dict, and [] for an array."""
    if isinstance(table, pd.DataFrame):
        return table.columns.tolist()
    if type(table) is dict:  # a sparse matrix may be a subclass
        return list(table)
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame) else []


def get_column_values(table: Any, name: str) -> Any:
    """Return a column without its index, since scikit-learn aligns rows by position."""
    return _drop_index(get_column(table, name) if isinstance(table, pd.DataFrame) else table[name])


def _drop_index(values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.array
    return np.asarray(values, dtype=object if isinstance(values, list) else None)


def drop_columns(X: Any, hidden_columns: Collection[str]) -> Any:
    present = (
        [name for name in list_column_names(X) if name in hidden_columns] if hidden_columns else []
    )
    if not present:
        return X
    if isinstance(X, pd.DataFrame):
        return X.drop(columns=present)
    return nw.from_native(X).drop(present).to_native()


def infer_group_name(X: Any, sensitive_features: Any, group_names: Sequence[str]) -> str | None:
    """Return which of `group_names` an unnamed `sensitive_features` array holds, if any."""
    if sensitive_features is None or list_column_names(sensitive_features) or not group_names:
        return None
    if getattr(sensitive_features, "name", None) in group_names:
        return str(sensitive_features.name)
    candidates = [name for name in group_names if name not in list_column_names(X)] or group_names
    if len(candidates) > 1:
        raise DataError(
            f"sensitive_features= could be any of {format_list(candidates)}. Pass a DataFrame or a "
            "dict that names its columns."
        )
    return candidates[0]


def collect_named_columns(
    X: Any,
    row_count: int,
    sensitive_features: Any,
    sensitive_column: str | None,
    names: Sequence[str],
) -> dict[str, Any]:
    """Return the columns `names`, from `sensitive_features` if present and otherwise from `X`."""
    columns = {}
    for name in names:
        sensitive_names, feature_names = list_column_names(sensitive_features), list_column_names(X)
        if name in sensitive_names:
            values = get_column_values(sensitive_features, name)
        elif name == sensitive_column and sensitive_features is not None and not sensitive_names:
            values = _drop_index(sensitive_features)
            values = values[:, 0] if values.shape[1:] == (1,) else values
        elif name in feature_names:
            values = get_column_values(X, name)
        else:
            available = [*sensitive_names, *feature_names]
            raise DataError(
                f"the column {name!r} is needed. Make X a DataFrame that has it, or pass it as "
                f"sensitive_features=.{suggest_name(name, available) if available else ''}"
            )
        if values.shape != (row_count,):
            raise DataError(
                f"sensitive_features= has shape {values.shape} for {name!r}, but X has "
                f"{row_count:,} rows. Give one value per row, and several columns as a DataFrame."
            )
        columns[name] = values
    return columns


def build_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)


def make_unique_name(name: str, reserved_names: Collection[str]) -> str:
    return make_unique_name(f"{name}_", reserved_names) if name in reserved_names else name
