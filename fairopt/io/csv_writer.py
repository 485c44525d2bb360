"""Writer for CSV files, with formula escaping."""

import csv
import io
import warnings
from collections.abc import Iterable, Sequence
from itertools import batched
from numbers import Real
from os import PathLike
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fairopt._util.atomic_write import open_atomic_writer
from fairopt._util.formatting import format_count
from fairopt.io.record_batch import cast_to_text, is_number

_FORMULA_START = r"^[\pC\pZ\"]*[-+=@]"
_ROWS_PER_BATCH = 1000
_SIGNED_NUMBER = r"^[-+][.,]?[0-9][0-9., ]*([eE][-+]?[0-9]+)? *$"


def write_csv(path: str | PathLike[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` atomically, with numbers at full precision and formulas escaped."""
    escaped_count = 0
    with open_atomic_writer(path) as file:
        writer = csv.writer(file)
        for batch in batched(rows, _ROWS_PER_BATCH, strict=False):
            texts = [str(cell) for row in batch for cell in row if not isinstance(cell, Real)]
            escaped, count = _escape_formulas(pa.array(texts, pa.string()), keep_numbers=False)
            escaped_count += count
            cells = iter(escaped.to_pylist())
            writer.writerows(
                [cell if isinstance(cell, Real) else next(cells) for cell in row] for row in batch
            )
    warn_if_escaped(escaped_count, "Remove it before joining on those cells.")


def warn_if_escaped(escaped_count: int, hint: str) -> None:
    if escaped_count:
        warnings.warn(
            f"escaped {format_count(escaped_count, 'cell')} with a leading apostrophe, because a "
            f"spreadsheet runs text that starts with =, +, - or @ as a formula. {hint}",
            stacklevel=3,
        )


def unescape_formulas(cells: pd.Series[str]) -> pd.Series[str]:
    """Remove the apostrophe that this module puts in front of a formula."""
    pattern = f"^'({_FORMULA_START.removeprefix('^')})"
    texts = pc.replace_substring_regex(pa.array(cells), pattern, r"\1")
    return pd.Series(texts, cells.index, dtype="str", name=cells.name)


def encode_csv(columns: Sequence[pa.Array], separator: str) -> tuple[bytes, int]:
    """Return the rows in UTF-8, and the number of cells that were escaped."""
    results = [
        (cast_to_text(column), 0) if is_number(column) else _escape_formulas(cast_to_text(column))
        for column in columns
    ]
    texts, counts = zip(*results, strict=True)
    return _join_cells(list(texts), separator), sum(counts)


def _join_cells(texts: list[pa.Array], separator: str) -> bytes:
    options = arrow_csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="none"
    )
    try:
        arrow_csv.write_csv(pa.table(texts, [""] * len(texts)), content := io.BytesIO(), options)
    except pa.ArrowInvalid:  # a cell needs quoting, and Arrow would quote every cell
        rows = zip(*(text.to_pylist() for text in texts), strict=True)
        lines: list[str] = []  # with lineterminator="\n", csv.writer leaves "\r" unquoted
        csv.writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
        return "".join(f"{line[:-2]}\n" for line in lines).encode()
    return content.getvalue()


def _escape_formulas(text: pa.Array, keep_numbers: bool = True) -> tuple[pa.Array, int]:
    """Prefix each formula with an apostrophe, and count them. `keep_numbers` exempts '-1.5'."""
    content = bytes(text.buffers()[2] or b"")
    if not any(sign in content for sign in b"-+=@"):
        return text, 0
    is_formula = pc.match_substring_regex(text, _FORMULA_START)
    if keep_numbers:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
    escaped = pc.binary_replace_slice(text.filter(is_formula), 0, 0, "'")
    return pc.replace_with_mask(text, is_formula, escaped), len(escaped)
