"""Reads an existing ranking: a position per row, or a probability per row and position."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt.compiler.proposal import Proposal
from fairopt.data.column_validation import get_column, parse_numeric_column, raise_if_invalid
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.errors import DataError
from fairopt.families.rankings.exposures import ItemExposures
from fairopt.families.rankings.lists import ItemLists
from fairopt.spec.decision import NO_TASK

_PROBABILITY_TOLERANCE = 1e-6


def parse_positions(lists: ItemLists, proposal: object) -> Proposal:
    """Parse a column name, a value per row, or a table like `Solution.probabilities`.

    A row whose position is missing is not shown, and has no exposure.
    """
    frame = lists.dataset.frame
    values: Any = get_column(frame, proposal) if isinstance(proposal, str) else proposal
    values = coerce_to_pandas(values, frame.index)
    if not isinstance(values, pd.Series | pd.DataFrame):
        if np.ndim(values) != 1 or len(values) != len(frame):
            raise DataError("a ranking is a column name, or a position from 1 for each row.")
        values = pd.Series(values, frame.index)
    if not values.index.equals(frame.index):
        is_permutation = values.index.is_unique and frame.index.is_unique
        if not (is_permutation and values.index.symmetric_difference(frame.index).empty):
            raise DataError("the positions must have the index of the data.")
        values = values.reindex(frame.index)
    if isinstance(values, pd.DataFrame):
        return _parse_probabilities(lists, values)
    return _parse_column(lists, values.rename(values.name or "position"))


def _parse_column(lists: ItemLists, column: pd.Series[Any]) -> Proposal:
    is_shown = column.notna().to_numpy()
    positions = parse_numeric_column(column, is_shown)
    is_invalid = is_shown & ((positions < 1) | (positions % 1 > 0) | (positions > 2**53))
    hint = "Number each list from 1, and leave the position of a hidden item empty."
    raise_if_invalid(column, is_invalid, "has values that are not positions", hint)
    order = lists.sort_rows(np.where(is_shown, positions, np.inf))
    tied_rows = order.find_tied_rows()
    if len(repeated := tied_rows[is_shown[tied_rows]]):
        name = lists.describe_list(int(lists.row_lists[repeated[0]]))
        reason = f"has the position {positions[repeated[0]]:.0f} twice in {name}"
        hint = "Give each item of a query its own position, and name the query column in query=."
        raise_if_invalid(column, np.isin(np.arange(len(column)), repeated[:2]), reason, hint)
    weights = lists.settings.compute_weights((positions - 1).clip(0).astype(np.intp)) * is_shown
    exposures = ItemExposures.from_exposures(weights, np.zeros(len(column), dtype=bool), None)
    given = np.where(is_shown, positions - 1, np.inf)
    return Proposal(replace(exposures, given_positions=given), False, {})


def _parse_probabilities(lists: ItemLists, table: pd.DataFrame) -> Proposal:
    table = table.drop(columns=NO_TASK, errors="ignore")
    if list(map(str, table.columns)) != [str(p) for p in range(1, table.shape[1] + 1)]:
        raise DataError("the probabilities of a ranking need a column per position, from 1.")
    matrix: Floats = np.column_stack([parse_numeric_column(c) for _, c in table.items()])
    position_sums = np.add.reduceat(matrix[lists.slot_rows], lists.starts)
    if (
        matrix.min() < 0
        or max(matrix.sum(1).max(), position_sums.max()) > 1 + _PROBABILITY_TOLERANCE
    ):
        raise DataError(
            "the probabilities of a ranking must be nonnegative, and sum to at most 1 for each "
            "item and for each position of a query."
        )
    is_random = ((matrix > 0) & (matrix < 1 - _PROBABILITY_TOLERANCE)).any(axis=1)
    if not is_random.any():
        positions = np.where(matrix.any(axis=1), matrix.argmax(axis=1) + 1, np.nan)
        return _parse_column(lists, pd.Series(positions, table.index, name="position"))
    weights = lists.settings.compute_weights(np.arange(table.shape[1]))
    return Proposal(ItemExposures.from_exposures(matrix @ weights, is_random, None), True, {})
