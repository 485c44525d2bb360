"""Parses boolean values, and infers the negative and positive class of a binary label."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fairopt._util.formatting import format_list, normalize_key, quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import MISSING
from fairopt.errors import DataError

STANDARD_LABEL_PAIRS = [
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
]


def _normalize_label(value: object) -> str:
    return normalize_key(value).removeprefix("+").removesuffix(".0")


def parse_boolean(value: object) -> bool | None:
    """Return the boolean that `value` spells, such as 'yes' or 0, or None if it spells none."""
    key = _normalize_label(value)
    return next((key == pair[1] for pair in STANDARD_LABEL_PAIRS if key in pair), None)


def find_label(value: object, labels: Sequence[Any]) -> int | None:
    """Return the index of `value` in `labels`. It may be given as text, as on a command line."""
    if value in labels:
        return labels.index(value)
    key, keys = _normalize_label(value), [_normalize_label(label) for label in labels]
    return keys.index(key) if keys.count(key) == 1 else None


def infer_binary_labels(
    name: str, values: Sequence[Any], positive: Hashable | None
) -> tuple[Any, Any]:
    """Return the (negative, positive) classes of the column `name`, which has these `values`."""
    values = [value for value in values if value != MISSING]
    if not values:
        raise DataError(f"the label {name!r} is missing in every row. Check the file.")
    if len(values) > 2:
        raise DataError(
            f"the label {name!r} has {len(values):,} values ({format_list(values)}), but one score "
            "decides between two. Recode the label to two values."
        )
    pair = _find_standard_pair(values) or tuple(values)
    if positive is not None:
        index = find_label(positive, pair)
        if index is None:
            raise DataError(
                t"{_create_parameter(positive)} is not a value of the label {name!r}."
                t"{suggest_name(positive, values)}"
            )
        if len(pair) == 2:
            return pair[1 - index], pair[index]
    elif standard_pair := _find_standard_pair(values):
        return standard_pair
    if len(values) == 1:
        raise DataError(
            f"the label {name!r} is {quote_value(values[0])} in every row, so the other outcome "
            "has no name. Include rows with both outcomes."
        )
    raise DataError(
        t"the label {name!r} has the values {format_list(values)}. Specify the one that a high "
        t"score predicts, with {_create_parameter(values[0])} or {_create_parameter(values[1])}."
    )


def _create_parameter(label: object) -> Parameter:
    return Parameter("positive", label.item() if isinstance(label, np.generic) else label)


def _find_standard_pair(values: Sequence[Any]) -> tuple[Any, Any] | None:
    """Return the standard pair that contains `values`, spelling an absent class like the other."""
    by_key = {_normalize_label(value): value for value in values}
    for pair in STANDARD_LABEL_PAIRS:
        if len(by_key) == len(values) and set(by_key) <= set(pair):
            negative, positive = (by_key.get(key, _match_spelling(values[0], key)) for key in pair)
            return negative, positive
    return None


def _match_spelling(example: object, key: str) -> object:
    if isinstance(example, bool):
        return key == "true"
    if isinstance(example, int | float):
        return type(example)(key)
    text = str(example)
    return key.upper() if text.isupper() else key.title() if text.istitle() else key
