"""The saved record of a lottery, whose outcomes are sparse tables in coordinate format."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.data.column_validation import create_flat_index
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import (
    MAX_ARRAY_SIZE,
    decode_probabilities,
    require_valid,
)
from fairopt.rules.serialization.values import LabelsRecord, Value, decode_labels, encode_labels

ClassCode = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]


class OutcomeRecord(Record):
    """Entry k is `amounts[k]` (default 1) at row `rows[k]` and column `columns[k]` (default 0)."""

    probability: Probability
    rows: list[Index]
    columns: list[Index] | None = None
    amounts: list[float] | None = None


class LotteryRecord(Record, tag="lottery"):
    """A draw permutes the rows, and the columns, that share a class code other than -1."""

    actions: list[Value]
    labels: LabelsRecord
    is_selection: bool
    outcomes: list[OutcomeRecord]
    row_classes: list[ClassCode] | None = None
    column_classes: list[ClassCode] | None = None
    pairs: tuple[LabelsRecord, LabelsRecord] | None = None
    """In an assignment, the agent and the item of each row."""


def encode_outcomes(
    weights: Floats, outcomes: sparse.csr_array, column_count: int | None
) -> list[OutcomeRecord]:
    """Return a record per row of `outcomes`. `column_count` is None for a selection."""
    records = []
    for index, probability in enumerate(weights.tolist()):
        entries = slice(*outcomes.indptr[index : index + 2])
        rows, columns = np.divmod(outcomes.indices[entries], column_count or 1)
        amounts = outcomes.data[entries]
        records.append(
            OutcomeRecord(
                probability,
                rows.tolist(),
                None if column_count is None else columns.tolist(),
                None if (amounts == 1).all() else amounts.tolist(),
            )
        )
    return records


def decode_outcomes(
    records: Sequence[OutcomeRecord], shape: tuple[int, int]
) -> tuple[Floats, sparse.csr_array]:
    """Return the weights and the flattened outcomes, each of which is a table of `shape`."""
    size = shape[0] * shape[1]
    require_valid(0 < size <= MAX_ARRAY_SIZE, "its outcomes have no rows, or too many")
    weights = decode_probabilities([record.probability for record in records], len(records))
    indices, amounts = [], []
    for record in records:
        entry_count = len(record.rows)
        columns = [0] * entry_count if record.columns is None else record.columns
        amounts.append(np.ones(entry_count) if record.amounts is None else np.array(record.amounts))
        require_valid(
            len(columns) == len(amounts[-1]) == entry_count, "a list has the wrong length"
        )
        coordinates = tuple(np.array([record.rows, columns], np.intp))
        indices.append(np.ravel_multi_index(coordinates, shape))
    index_pointers = np.cumsum([0, *map(len, indices)])
    return weights, sparse.csr_array(
        (np.concatenate(amounts), np.concatenate(indices), index_pointers), (len(weights), size)
    )


def encode_pairs(pairs: pd.DataFrame | None) -> tuple[LabelsRecord, LabelsRecord] | None:
    if pairs is None:
        return None
    agents, items = (create_flat_index(pairs[name].tolist(), name) for name in pairs.columns)
    return encode_labels(agents), encode_labels(items)


def decode_pairs(record: LotteryRecord, labels: pd.Index) -> pd.DataFrame | None:
    if record.pairs is None:
        return None
    columns = {index.name: index.array for index in map(decode_labels, record.pairs)}
    require_valid(
        record.is_selection and [len(each) for each in columns.values()] == [len(labels)] * 2,
        "its pairs do not match its rows",
    )
    return pd.DataFrame(columns, labels)


def decode_classes(class_codes: Sequence[int] | None, expected_length: int) -> Ints | None:
    if class_codes is None:
        return None
    require_valid(len(class_codes) == expected_length, "a list of classes has the wrong length")
    return np.array(class_codes, np.intp)
