"""The saved format of fitted models and preprocessing, independent of scikit-learn's version."""

from typing import Literal

import msgspec
import numpy as np

from fairopt.rules.serialization.schema import Index, Record

Count = Index
Link = Literal["identity", "logistic", "half_logistic", "exponential"]

NODE_DTYPE = np.dtype(
    [
        ("left", "<i4"),  # -1 in a leaf
        ("right", "<i4"),
        ("feature", "<i4"),
        ("category_set", "<i4"),  # -1 unless the split is categorical
        ("threshold", "<f8"),
        ("value", "<f8"),
        ("is_missing_left", "u1"),
    ]
)


class ArrayRecord(Record):
    """A vector. NaN is stored as null, with its indices in `nan_indices`."""

    dtype: Literal["float32", "float64", "int32", "int64", "bool", "object"]
    values: list[str | bool | int | float | None]
    nan_indices: list[Index] = msgspec.field(default_factory=list)


class TransformerRecord(Record, tag="transformer"):
    """A transformer with its fitted `arrays`. `kind` is a key of `TRANSFORMER_SCHEMAS`."""

    kind: str
    feature_count: Count
    parameters: dict[str, ArrayRecord]
    arrays: list[ArrayRecord | None]


class BlockRecord(Record):
    columns: list[Index]
    steps: list[StepRecord]


class ColumnBlocksRecord(Record, tag="column_blocks"):
    """Transforms each block of columns, and concatenates the results."""

    blocks: list[BlockRecord]
    is_sparse: bool


StepRecord = TransformerRecord | ColumnBlocksRecord


class LinearRecord(Record, tag="linear"):
    name: str
    link: Link
    coefficients: ArrayRecord
    intercept: ArrayRecord


class TreeEnsembleRecord(Record, tag="trees"):
    """The score is inverse_link((baseline + the sum of the leaf values) / divisor).

    `nodes` is the zlib-compressed concatenation of the trees' nodes, as `NODE_DTYPE`. A row goes
    left if its feature, rounded to `precision`, is at most the threshold. At a categorical split
    it goes left if its code is in that row of `category_sets`: 256 bits in eight 32-bit words.
    """

    name: str
    link: Link
    feature_count: Count
    precision: Literal["float32", "float64"]
    allows_missing: bool
    node_counts: list[Count]
    nodes: bytes
    baseline: float = 0.0
    divisor: float = 1.0
    category_sets: list[list[int]] = msgspec.field(default_factory=list)
    steps: list[StepRecord] = msgspec.field(default_factory=list)


PredictorRecord = LinearRecord | TreeEnsembleRecord
