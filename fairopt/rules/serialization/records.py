"""JSON encoding of the nested records that `spec.serialization` produces."""

from typing import Any

import msgspec

from fairopt.rules.serialization.values import Value, decode_value, encode_value

_SCALAR_TAGS = ("text", "interval")


def encode_nested_record(record: Any) -> Any:
    """Return JSON-compatible data. Raise `SpecError` for a value that has no encoding."""
    if isinstance(record, dict):
        return {key: encode_nested_record(value) for key, value in record.items()}
    if isinstance(record, list | tuple):
        return list(map(encode_nested_record, record))
    return msgspec.to_builtins(encode_value(record))


def decode_nested_record(data: Any) -> Any:
    """Invert `encode_nested_record`. Every sequence becomes a tuple."""
    if isinstance(data, list):
        return tuple(map(decode_nested_record, data))
    if not isinstance(data, dict):
        return data
    if data.get("type") in _SCALAR_TAGS:
        return decode_value(msgspec.convert(data, Value))
    return {key: decode_nested_record(value) for key, value in data.items()}
