"""Detection of spreadsheet total rows, which would count each record twice."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt.errors import DataError
from fairopt.io.record_batch import trim_whitespace

TOTAL_PATTERN = re.compile(
    r"(grand |sub-?)?total(s|e|es)?:?|(sum|summe|gesamt|totaal):?", re.IGNORECASE
)


def reject_total_rows(cells: pa.Array, lines: pd.Index) -> None:
    """Raise DataError at the first cell that matches `TOTAL_PATTERN`."""
    text = trim_whitespace(cells)
    is_total = pc.match_substring_regex(text, f"^({TOTAL_PATTERN.pattern})$", ignore_case=True)
    if (row_index := pc.index(is_total, True).as_py()) >= 0:
        raise create_total_row_error(text[row_index].as_py(), lines[row_index])


def create_total_row_error(caption: str, line: object) -> DataError:
    return DataError(
        f"line {line} says {caption!r}, so it looks like a totals row, which would count people "
        "twice. Delete the row or, if it is data, rename the value."
    )
