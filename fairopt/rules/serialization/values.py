"""Type-preserving JSON encoding of actions, group values and index labels."""

import datetime
import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import numpy as np
import pandas as pd

from fairopt.data.column_validation import create_flat_index
from fairopt.errors import SpecError
from fairopt.rules.serialization.schema import Record


class TaggedValue(Record, tag="text"):
    """The text of a scalar whose type, `of`, JSON lacks."""

    of: Literal["float", "decimal", "date", "timestamp", "timedelta", "uuid"]
    text: str


class IntervalValue(Record, tag="interval"):
    left: Value
    right: Value
    closed: Literal["left", "right", "both", "neither"]


class TupleValue(Record, tag="tuple"):
    items: list[Value]


Value = str | bool | int | float | TaggedValue | IntervalValue | TupleValue | None


class LabelsRecord(Record):
    """A pandas index, with one name per level."""

    names: list[Value]
    values: list[Value]


_PARSERS: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "uuid": UUID,
}

EMBEDDED_OBJECTS = ContextVar[list[Any] | None]("embedded_objects", default=None)
"""Set inside a pickle, where a value of any type is encoded as its index in this list."""


def encode_value(value: Any) -> Value:
    if (objects := EMBEDDED_OBJECTS.get()) is not None:
        objects.append(value)
        return len(objects) - 1
    match value:
        case np.datetime64() | datetime.datetime():
            return TaggedValue("timestamp", pd.Timestamp(value).isoformat())
        case np.timedelta64() | datetime.timedelta():
            return TaggedValue("timedelta", pd.Timedelta(value).isoformat())
        case np.generic():
            return encode_value(value.item())
        case float() if not math.isfinite(value):
            return TaggedValue("float", repr(value))
        case None | str() | int() | float():
            return value
        case Decimal():
            return TaggedValue("decimal", str(value))
        case UUID():
            return TaggedValue("uuid", str(value))
        case datetime.date():
            return TaggedValue("date", value.isoformat())
        case pd.Interval():
            return IntervalValue(encode_value(value.left), encode_value(value.right), value.closed)
        case tuple():
            return TupleValue(encode_values(value))
    raise SpecError(
        f"the value {value!r} is a {type(value).__name__}, which a saved rule cannot hold. Convert "
        "its column to text, and solve again."
    )


def encode_values(values: Iterable[Any]) -> list[Value]:
    return [encode_value(value) for value in values]


def decode_value(value: Value) -> Any:
    if (objects := EMBEDDED_OBJECTS.get()) is not None:
        assert isinstance(value, int)
        return objects[value]
    match value:
        case TaggedValue():
            return _PARSERS[value.of](value.text)
        case IntervalValue():
            return pd.Interval(decode_value(value.left), decode_value(value.right), value.closed)
        case TupleValue():
            return decode_values(value.items)
    return value


def decode_values(values: Iterable[Value]) -> tuple[Any, ...]:
    return tuple(map(decode_value, values))


def encode_labels(index: pd.Index) -> LabelsRecord:
    return LabelsRecord(encode_values(index.names), encode_values(index.tolist()))


def decode_labels(labels: LabelsRecord) -> pd.Index:
    values, names = decode_values(labels.values), decode_values(labels.names)
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(values, names=names)
    return create_flat_index(values, *names)
