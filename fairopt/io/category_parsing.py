"""Parsing and matching of categorical values, ignoring case, whitespace and a trailing period."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fairopt._util.formatting import normalize_key
from fairopt.data.label_encoding import find_label
from fairopt.io.record_batch import trim_whitespace
from fairopt.io.total_rows import TOTAL_PATTERN, reject_total_rows


def parse_categories(
    cells: pa.Array, lines: pd.Index, merge_spellings: bool = True
) -> pd.Categorical[str]:
    """Encode `cells` as categories, with empty cells missing.

    If `merge_spellings` is true, equivalent spellings are replaced by the most frequent one.
    """
    encoded = trim_whitespace(cells).dictionary_encode()
    codes, texts = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
    keys = [_normalize_value(text) or text for text in texts] if merge_spellings else texts
    spellings: dict[str, str] = {}
    for _, text, key in sorted(zip(-np.bincount(codes), texts, keys, strict=True)):
        spellings.setdefault(key, text)
    if any(map(TOTAL_PATTERN.fullmatch, texts)):
        reject_total_rows(cells, lines)
    categories = pd.Index(sorted(filter(None, spellings.values())))
    merged_codes = categories.get_indexer(pd.Index([spellings[key] for key in keys]))
    return pd.Categorical.from_codes(merged_codes[codes], categories)


def find_spelling(column: pd.Series | pd.Index, text: str | None) -> str | None:
    """Return the value of `column` that is equivalent to `text`, or `text` if there is none."""
    if text is None:
        return None
    values = list(map(str, column.dropna().unique()))
    return text if (index := find_value_index(text, values)) is None else values[index]


def find_value_index(text: str, values: Sequence[object]) -> int | None:
    """Return the index of the value that is equivalent to `text`, as '>50K' is to '>50k.'."""
    if (index := find_label(text, values)) is not None:
        return index
    return find_label(_normalize_value(text), [_normalize_value(value) for value in values])


def _normalize_value(value: object) -> str:
    return normalize_key(value).removesuffix(".")
