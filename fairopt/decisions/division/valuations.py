"""Builds and validates the matrix of each agent's value for each item."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats
from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_VALUES
from fairopt.data import column_validation
from fairopt.errors import DataError, require_at_most


def build_valuation_frame(data: object) -> pd.DataFrame:
    """Return a row per agent and a column per item, from a table or {agent: {item: value}}.

    An item that is missing from an agent's mapping has value 0. A Polars or Arrow table has no
    index, so its first column names the agents if it is text.
    """
    if isinstance(data, Mapping):
        if not all(isinstance(row, Mapping | pd.Series) for row in data.values()):
            raise DataError('the values must be {agent: {item: value}}, as in {"Ann": {"car": 3}}.')
        rows = [dict(row) for row in data.values()]
        defaults = dict.fromkeys((item for row in rows for item in row), 0)
        _validate_size(len(rows), len(defaults))
        data = pd.DataFrame(
            [defaults | row for row in rows], column_validation.create_flat_index(list(data))
        )
    frame = column_validation.coerce_frame(data)
    if frame is not data and frame.size and frame.dtypes.iloc[0].kind == "O":
        agents = column_validation.get_column(frame, frame.columns[0])
        column_validation.raise_if_missing(agents, agents.isna().to_numpy())
        frame = frame.iloc[:, 1:].set_axis(column_validation.create_flat_index(agents.tolist()))
    if frame.empty:
        raise DataError("a division needs at least one agent (a row) and one item (a column).")
    _validate_size(*frame.shape)
    for noun, names in (("agent", frame.index), ("item", frame.columns)):
        if not names.is_unique:
            duplicates = format_list(names[names.duplicated()].unique())
            raise DataError(
                f"the {noun} {duplicates} appears more than once. Give each its own name."
            )
    return frame


def _validate_size(agent_count: int, item_count: int) -> None:
    noun = f"values for {agent_count:,} agents and {item_count:,} items"
    require_at_most(
        MAX_VALUES,
        agent_count * item_count,
        noun,
        t"List like items once, with {Parameter('copies')}.",
    )


def extract_valuations(frame: pd.DataFrame, allowed: Bools) -> Floats:
    """Return the values, with 0 where `allowed` is false. Only those cells may be missing."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        values: Floats = np.where(allowed, frame.to_numpy(dtype=np.float64), 0.0)
        if np.isfinite(values).all():
            return values
    columns = (
        column_validation.parse_numeric_column(series, allowed[:, index])
        for index, (_, series) in enumerate(frame.items())
    )
    return np.column_stack(list(columns))
