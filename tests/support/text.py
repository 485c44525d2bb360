"""Normalization of printed output."""


def collapse_whitespace(value):
    """Return `str(value)` with each run of whitespace as one space, to undo line wrapping."""
    return " ".join(str(value).split())
