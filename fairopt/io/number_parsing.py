"""Parsing of numbers with a decimal point or comma, digit grouping and currency signs."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt.errors import DataError
from fairopt.io.record_batch import cast_to_text, is_number, trim_whitespace


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    indian_grouping = (
        rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}" if thousands == "," else r"\d"
    )
    integer_part = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|{indian_grouping})"
    return re.compile(rf"[+-]?({integer_part}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_CURRENCY = re.compile(r"[A-Z]{0,2}\$|[£¥\u20a0-\u20c0]")
_FLOAT_TRANSLATIONS = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def detect_decimal_mark(columns: Iterable[pa.Array], default_to_point: bool) -> str | None:
    """Return the decimal mark of the first unambiguous cell, such as 0,5 or 1,234.5.

    Without such a cell, return "." if `default_to_point` is true and no cell contradicts it, and
    otherwise None.
    """
    for column in columns:
        text = cast_to_text(column)
        for cell in text.filter(_has_mark(text)).unique():
            text_value = _strip_formatting(cell.as_py())
            marks = [
                mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(text_value)
            ]
            if len(marks) == 1:
                return marks[0]
            if marks and (currency := _CURRENCY.search(cell.as_py())):
                # The comma in $310,000 groups digits, but €1,459 and $3.459 may be unit prices.
                if "," in text_value and (default_to_point or currency[0] in "$£¥₹"):
                    return "."
                default_to_point = False
            default_to_point &= not (marks and "," in text_value)
    return "." if default_to_point else None


def is_numeric_text(cells: pa.Array) -> bool:
    """Return whether every non-blank cell is a number, with either decimal mark."""
    return all(
        is_numeral(cell) for cell in cast_to_text(cells).unique().to_pylist() if cell.strip()
    )


def is_numeral(cell: str) -> bool:
    """Return whether the text is a number, with either decimal mark."""
    normalized = _strip_formatting(cell)
    return any(pattern.fullmatch(normalized) for pattern in _NUMBER_PATTERNS.values())


def parse_numbers(
    cells: pa.Array, name: str, lines: pd.Index, get_decimal_mark: Callable[[], str | None]
) -> Floats:
    """Parse `cells` as correctly rounded floats, with NaN for empty cells.

    `get_decimal_mark` may scan the whole file, so it is called only if a cell contains a mark.
    """
    if is_number(cells):
        # A float32 column keeps its precision, in which thresholds are compared with it.
        return np.asarray(cells, dtype=None if pa.types.is_floating(cells.type) else float)
    text = trim_whitespace(cells)
    has_point, has_comma = (pc.any(pc.match_substring(text, mark)).as_py() for mark in ".,")
    # Arrow always formats its decimal type with a point.
    mark = (
        get_decimal_mark()
        if (has_point or has_comma) and not pa.types.is_decimal(cells.type)
        else "."
    )
    if mark and not (has_comma if mark == "." else has_point):
        # If the vectorized cast fails, the loop below parses or reports each distinct value.
        with suppress(pa.ArrowInvalid):
            normalized = pc.replace_substring(text, ",", ".") if has_comma else text
            values = np.asarray(normalized.cast(pa.float64()), dtype=float)
            if np.isfinite(values).all():
                return values

    encoded = text.dictionary_encode()
    codes, values = np.asarray(encoded.indices), np.full(len(encoded.dictionary), np.nan)
    originals = encoded.dictionary.to_pylist()
    for code, cell in enumerate(map(_strip_formatting, originals)):
        if _NUMBER_PATTERNS[mark or "."].fullmatch(cell) and (mark or not {".", ","} & set(cell)):
            values[code] = float(cell.translate(_FLOAT_TRANSLATIONS[mark or "."]))
        elif cell:
            line = lines[codes == code][0]
            raise DataError(
                f"column {name!r} has {originals[code][:60]!r} at line {line}, "
                f"{_describe_parse_error(cell, mark)}"
            )
    if len(currencies := sorted(set(_CURRENCY.findall(" ".join(originals))))) > 1:
        raise DataError(
            f"column {name!r} mixes the currencies {format_list(currencies)}. Convert them to one."
        )
    numbers: Floats = values[codes]
    return numbers


def _has_mark(text: pa.Array) -> pa.Array:
    return pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))


def _strip_formatting(cell: str) -> str:
    """Return the cell in ASCII digits and signs, without its currency sign."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if not (currency := _CURRENCY.search(text)):
        return text
    before, after = text[: currency.start()].strip(), text[currency.end() :].strip()
    amount = before + after
    if not amount or (before.strip("(+-") and after.strip(")")):  # the sign alone, or as in 5€50
        return text
    if amount == "-":  # accounting formats write 0 as $- and -5 as ($5)
        return "0"
    return f"-{amount[1:-1]}" if amount.startswith("(") and amount.endswith(")") else amount


def _describe_parse_error(cell: str, mark: str | None) -> str:
    if not any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values()):
        return "which is not a number. Write a plain number there, or delete the row."
    if mark:
        return f"but other numbers have {mark!r} as their decimal mark. Use one mark throughout."
    return (
        "where the mark could set off thousands or decimals. "
        f"Write {re.sub('[.,]', '', cell)} for the first, or {cell}0 for the second."
    )
