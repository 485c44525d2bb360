"""Validates a table of pairs, and converts it to a dataset with one pattern per pair."""

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import quote_value
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import describe_rows
from fairopt.data.dataset import Dataset
from fairopt.decisions.assignment.parameters import AssignmentParameters
from fairopt.errors import DataError
from fairopt.families.allocations.subsets import shuffle_codes
from fairopt.spec.atoms import AGENT, PERSON, RANK
from fairopt.spec.required_columns import RequiredColumns

PAIR_VALUE = ("pair value",)
"""The derived column that `total_value` and `utility` sum."""


def build_pair_dataset(
    parameters: AssignmentParameters, frame: pd.DataFrame, columns: RequiredColumns
) -> Dataset:
    """Return `frame` with the columns PERSON (the pair), AGENT and, for ranks, RANK."""
    if AGENT in frame.columns and parameters.agent != AGENT:
        raise DataError(
            t"the column name {AGENT!r} is reserved for {Parameter('agent')}, which is "
            t"{parameters.agent!r} here. Rename the column {AGENT!r}."
        )
    pairs = Dataset(frame, [parameters.agent, parameters.item])
    _require_distinct_pairs(parameters, pairs)
    added = {
        PERSON: shuffle_codes(pairs.pattern_codes, pairs.pattern_count),
        AGENT: frame[parameters.agent].array,
    }
    if parameters.rank is None:
        values = pairs.get_numeric_column(parameters.value)
    else:
        ranks = _parse_ranks(pairs, parameters.rank)
        added[RANK], values = ranks.astype(np.int64), ranks.max() + 1 - ranks
    dataset = Dataset(frame.assign(**added), [*added, *columns.categories])
    dataset.add_derived_column(PAIR_VALUE, values)
    return dataset


def _require_distinct_pairs(parameters: AssignmentParameters, pairs: Dataset) -> None:
    if pairs.pattern_count == pairs.row_count:
        return
    is_repeated = pd.Index(pairs.pattern_codes).duplicated()
    agent, item = (
        quote_value(pairs.frame[column].iloc[int(is_repeated.argmax())])
        for column in (parameters.agent, parameters.item)
    )
    location = describe_rows(pairs.frame.index, is_repeated)
    raise DataError(
        f"the pair of {agent} and {item} is listed more than once (duplicates: {location}). Keep "
        f"one row for each pair of {parameters.agent!r} and {parameters.item!r}."
    )


def _parse_ranks(pairs: Dataset, column: str) -> Floats:
    if column in pairs.frame.columns:
        is_missing = pairs.frame[[column]].isna().to_numpy().any(axis=1)
        hint = "Give each pair a rank, or drop the rows of the pairs that may not be assigned."
        pairs.raise_if_invalid(column, is_missing, "has missing ranks", hint)
    ranks = pairs.get_numeric_column(column)
    pairs.raise_if_invalid(
        column,
        (ranks < 1) | (ranks % 1 != 0) | (ranks > 2**31),
        "has ranks that are not positive integers",
        t"The best rank is 1, and tied items share a rank. For scores, use {Parameter('value')}.",
    )
    return ranks
