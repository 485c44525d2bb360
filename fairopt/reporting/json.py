"""Render results as JSON."""

import json
import math
from collections.abc import Mapping

import numpy as np


def format_json(document: Mapping[str, object]) -> str:
    """Return `document` as indented, strictly valid JSON.

    NaN and infinities become null, and NumPy scalars become numbers. Any other key or value that
    JSON cannot represent, such as a date, is converted with `str`.
    """
    return json.dumps(_encode_value(document), indent=2, allow_nan=False)


def _encode_value(value: object) -> object:
    match value:
        case Mapping():
            return {_encode_scalar(key): _encode_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_encode_value(item) for item in value]
        case float() | np.floating() if not math.isfinite(value):
            return None
    return _encode_scalar(value)


def _encode_scalar(value: object) -> object:
    if isinstance(value, np.number | np.bool):
        return value.item()
    return value if isinstance(value, str | int | float | None) else str(value)
