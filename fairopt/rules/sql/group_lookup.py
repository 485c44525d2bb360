"""A CASE expression that maps plain group values to constants, without subqueries."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fairopt._util.formatting import normalize_key
from fairopt.data.column_validation import MISSING
from fairopt.rules.sql.dialects import Dialect
from fairopt.rules.sql.expressions import Sql, emit_call, emit_case, emit_cast, emit_simple_case

_MAX_CELLS = 16  # an engine may evaluate the key once per branch
_MAX_INTEGER = 10**6  # an engine may format a greater float with an exponent
_NUMBER_TEXT = re.compile(r"-?\d[-+.\de]*|true|false|nan|-?inf(inity)?")
_NUMERIC_TYPE = "^([a-z]*int$|u?integer|float|real|double|decimal|numeric|boolean)"


def emit_group_lookup(
    names: Sequence[str], results: Mapping[tuple[Any, ...], Sql], dialect: Dialect
) -> Sql | None:
    """Return the entry of `results` for a row's values in the columns `names`, or else NULL.

    The result is None unless each column's values are all small integers, or all ASCII text that
    is distinct after normalization. `ColumnReader.read_cell` serves the other cases.
    """
    if not names:
        return results[()]
    values = list(dict.fromkeys(cell[0] for cell in results))
    matching = _emit_key(dialect.emit_column(names[0]), values, dialect)
    if matching is None or len(results) > _MAX_CELLS:
        return None
    branches = []
    for value, text in zip(values, matching[1], strict=True):
        remaining = {cell[1:]: result for cell, result in results.items() if cell[0] == value}
        if (result := emit_group_lookup(names[1:], remaining, dialect)) is None:
            return None
        branches.append((dialect.emit_text(text), result))
    return emit_simple_case(matching[0], *branches)


def _emit_key(column: Sql, values: list[Any], dialect: Dialect) -> tuple[Sql, list[str]] | None:
    """Return the normalized text of `column`, and that of each of `values`."""
    if MISSING in values:
        return None
    if all(isinstance(value, str) and value.isascii() for value in values):
        keys = list(map(normalize_key, values))
        if len(set(keys)) < len(keys) or any(map(_NUMBER_TEXT.fullmatch, keys)):
            return None
        return emit_call("LOWER", dialect.collapse_whitespace(dialect.cast_to_text(column))), keys
    if all(isinstance(v, int | float) and abs(v) < _MAX_INTEGER and v == int(v) for v in values):
        text = dialect.replace_matches(emit_cast(column, "text"), "[.]0*$", "")
        for word, digit in ("false", "0"), ("true", "1"):
            text = emit_call("REPLACE", text, dialect.emit_text(word), dialect.emit_text(digit))
        is_number = dialect.match_type(column, _NUMERIC_TYPE)
        return emit_case((is_number, text)), [str(int(value)) for value in values]
    return None
