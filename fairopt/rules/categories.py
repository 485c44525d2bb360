"""Converts new rows to the spellings and dtypes that a rule was solved for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from fairopt._util.formatting import normalize_key, quote_value
from fairopt.data import column_validation
from fairopt.errors import DataError

type KnownValues = Mapping[str, Sequence[Any]]


def normalize_categories(
    frame: pd.DataFrame, names: Iterable[str], known_values: KnownValues
) -> pd.DataFrame:
    """Replace text that differs from one known value only in case or whitespace by that value."""
    for name in names:
        column = column_validation.get_column(frame, name)
        if replacements := _find_replacements(column, known_values.get(name, ())):
            replaced = column.astype(object).replace(replacements)
            frame = frame.assign(**{name: replaced.infer_objects()})
    return frame


def normalize_features(
    frame: pd.DataFrame, names: Sequence[str], known_values: KnownValues
) -> pd.DataFrame:
    """Give a learner's features their fitted dtypes. An encoder would treat '7' and 7 as distinct.

    `known_values` has an entry for each feature that was not numeric in fitting.
    """
    for name in names:
        column = column_validation.get_column(frame, name)
        if name not in known_values and column.dtype.kind in "OU":
            numbers = column_validation.parse_numeric_column(
                column, needed=column.notna().to_numpy()
            )
            frame = frame.assign(**{name: pd.Series(numbers, frame.index).mask(column.isna())})
        elif column.dtype.kind in "iuf" and column.notna().any():
            values = known_values.get(name, ())
            if values and all(isinstance(value, str) for value in values):
                raise DataError(
                    f"column {name!r} holds numbers, but the learner was fitted on text such as "
                    f"{quote_value(values[0])}. Read it as text, with dtype={{{name!r}: str}}."
                )
    return normalize_categories(frame, names, known_values)


def _find_replacements(column: pd.Series[Any], known_values: Sequence[Any]) -> dict[str, str]:
    spellings: dict[str, list[str]] = {}
    for value in known_values:
        if isinstance(value, str):
            spellings.setdefault(normalize_key(value), []).append(value)
    if not spellings:
        return {}
    try:
        texts = [value for value in column.unique() if isinstance(value, str)]
    except TypeError:  # unhashable cells, which the rule itself reports
        return {}
    matches = {text: spellings.get(normalize_key(text), []) for text in texts}
    return {
        text: match[0] for text, match in matches.items() if len(match) == 1 and match != [text]
    }
