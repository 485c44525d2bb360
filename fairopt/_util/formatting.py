"""Formatting of numbers, lists and user-supplied text for messages and reports."""

import difflib
import math
import textwrap
import unicodedata
from collections.abc import Iterable

_MAX_LIST_LENGTH = 8
_LINE_WIDTH = 100


def normalize_key(value: object) -> str:
    """Return a comparison key that ignores case, whitespace and Unicode normalization form."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()


def format_number(value: float, digits: int = 6) -> str:
    """Format `value` to `digits` significant digits, with no exponent from 1e4 to 1e15."""
    if math.isnan(value):
        return "undefined"
    if 10 ** min(digits, 4) <= abs(value) < 1e15:
        decimals = max(0, digits - len(str(int(abs(value)))))
        text = f"{value:,.{decimals}f}"
        return text.rstrip("0").rstrip(".") if decimals else text
    return f"{value + 0.0:.{digits}g}"


def format_amount(value: float) -> str:
    """Format a monetary `value`, with enough digits for two decimals at any magnitude."""
    return format_number(round(value, 9), max(6, len(f"{abs(value):.0f}") + 2))


def format_exact(value: float) -> str:
    """Return the shortest string that parses back to `value`."""
    return repr(float(value)).removesuffix(".0")


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def join_phrases(phrases: Iterable[str], conjunction: str = "and") -> str:
    """Join `phrases` as "a, b and c", truncated to `_MAX_LIST_LENGTH` items."""
    items = list(phrases)
    if len(items) > _MAX_LIST_LENGTH:
        items = [*items[: _MAX_LIST_LENGTH - 1], f"{len(items) - _MAX_LIST_LENGTH + 1:,} more"]
    return (
        f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)
    )


def quote_value(value: object) -> str:
    return repr(str(value)) if isinstance(value, str) else str(value)


def format_list(values: Iterable[object]) -> str:
    return join_phrases(quote_value(value) for value in values)


def suggest_name(name: object, options: Iterable[object]) -> str:
    """Return a sentence, with a leading space, that suggests `options` for an unknown `name`."""
    by_key = {normalize_key(option): option for option in options}
    matches = difflib.get_close_matches(normalize_key(name), by_key, n=1)
    if matches:
        return f" Did you mean {quote_value(by_key[matches[0]])}?"
    return f" There are: {format_list(by_key.values())}." if by_key else ""


def escape_control_characters(text: str) -> str:
    """Escape the non-printable characters of `text`, so that a terminal cannot interpret them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wrap_paragraph(text: str) -> str:
    return textwrap.fill(
        escape_control_characters(text), _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def format_label(label: object) -> str:
    """Format a group label. The components of a tuple are separated by commas."""
    return escape_control_characters(
        ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    )


def wrap_notebook_html(parts: Iterable[str]) -> str:
    """Wrap `parts` in a div whose classes stop MathJax from typesetting dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
