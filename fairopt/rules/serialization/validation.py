"""Validation that all decoders share. An inconsistent record raises `ValueError`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.rules.serialization.values import Value, decode_values

MAX_ARRAY_SIZE = 200_000_000
"""The most elements in a decoded array. A short file could otherwise exhaust memory."""


def require_valid(condition: object, error_message: str) -> None:
    if not condition:
        raise ValueError(error_message)


def decode_floats(values: Any, *shape: int) -> Floats:
    """Convert nested lists to a nonempty array of the expected `shape`."""
    array = np.array(values, dtype=float)
    require_valid(array.shape == shape and array.size, "a list has the wrong length")
    return array


def decode_probabilities(values: Any, *shape: int) -> Floats:
    """Convert nested lists to an array of `shape` that sums to 1 along its last axis."""
    array = decode_floats(values, *shape)
    require_valid((np.abs(array.sum(axis=-1) - 1) < 1e-6).all(), "probabilities do not sum to 1")
    return array


def decode_actions(values: Sequence[Value]) -> tuple[Any, ...]:
    actions = decode_values(values)
    require_valid(len(set(actions)) == len(actions) > 0, "its actions are missing or repeated")
    return actions


def decode_group_keys(values: Sequence[list[Value]], columns: Sequence[str]) -> tuple[Any, ...]:
    """Return distinct tuples that have one value for each of `columns`."""
    keys = tuple(map(decode_values, values))
    require_valid(len(set(keys)) == len(keys) > 0, "its groups are missing or repeated")
    lengths = {len(columns), len(set(columns)), *map(len, keys)}
    require_valid(len(lengths) == 1, "a group key does not match its columns")
    return keys
