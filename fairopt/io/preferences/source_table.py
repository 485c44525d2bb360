"""A whole file as text, whose columns are parsed once their roles are known."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import normalize_key, suggest_name
from fairopt._util.messages import Text
from fairopt.data.column_validation import raise_if_invalid
from fairopt.io.number_parsing import is_numeral
from fairopt.io.read_options import ReadOptions
from fairopt.io.record_batch import is_blank, trim_whitespace
from fairopt.io.table_reader import TableReader
from fairopt.io.total_rows import reject_total_rows


class SourceTable:
    """`text` has every column, trimmed and indexed by line, with missing values for blanks."""

    def __init__(self, path: Path, required: Sequence[str], read_options: ReadOptions) -> None:
        self._reader = reader = TableReader(path, required, read_options)
        self._rows = rows = reader.read_all_rows()
        self._indices: dict[str, int] = {}
        for index, (name, cells) in enumerate(zip(reader.header.names, rows.columns, strict=False)):
            if name.strip():
                self._indices[name.strip()] = reader.get_column_index(name)
            elif not is_blank(cells).all():
                self._indices[f"column {index + 1}"] = index
        text = pd.DataFrame(
            {
                heading: trim_whitespace(rows.columns[index]).to_pandas().array
                for heading, index in self._indices.items()
            },
            rows.lines,
        )
        self.text: pd.DataFrame = text.mask(text == "")
        self.headings, self.header_line = list(self._indices), reader.header.line

    def find_heading(self, name: str) -> str:
        """Return the heading that matches `name` regardless of case and whitespace."""
        if name in self._indices:
            return name
        return self._reader.header.names[self._reader.get_column_index(name)].strip()

    def is_unnamed(self, heading: str) -> bool:
        return not self._reader.header.names[self._indices[heading]].strip()

    def search_headings(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the headings whose `normalize_heading` matches all of `pattern`."""
        return [name for name in self.headings if pattern.fullmatch(normalize_heading(name))]

    def get_names(self, heading: str) -> pd.Series[str]:
        """Return a column of agents' or items' names, which must have no totals row."""
        reject_total_rows(self._rows.columns[self._indices[heading]], self._rows.lines)
        return self.text[heading]

    def is_numeric(self, heading: str) -> bool:
        """Return whether the column has a filled cell, and only numbers."""
        cells = self.text[heading].dropna().unique()
        return len(cells) > 0 and all(map(is_numeral, cells))

    def parse_numbers(self, headings: Sequence[str]) -> Floats:
        """Return a matrix with a column per heading, and NaN for blanks."""
        indices = {heading: self._indices[heading] for heading in headings}
        columns = self._reader.parse_numeric_columns(self._rows, indices)
        return np.column_stack(list(columns.values())).astype(float)

    def parse_counts(self, heading: str, minimum: int = 0) -> pd.Series[float]:
        """Return a column of integers of at least `minimum`, with NaN for blanks."""
        counts = pd.Series(self.parse_numbers([heading])[:, 0], self.text.index, name=heading)
        validate_integers(counts, minimum)
        return counts

    def parse_labels(
        self, headings: Sequence[str], scale: Mapping[str, float], reason: Text
    ) -> Floats:
        """Like `parse_numbers`, for labels in `scale`. `reason` describes any other label."""
        numbers = {normalize_key(label): number for label, number in scale.items()}
        columns = []
        for cells in (self.text[heading] for heading in headings):
            by_label = {cell: numbers.get(normalize_key(cell)) for cell in cells.dropna().unique()}
            for label in (label for label, number in by_label.items() if number is None):
                is_label, hint = (cells == label).to_numpy(), suggest_name(label, scale).strip()
                raise_if_invalid(cells, is_label, t"has {label!r}, which {reason}", hint)
            columns.append(cells.map(by_label).to_numpy(dtype=float))
        return np.column_stack(columns)


def normalize_heading(heading: str) -> str:
    """Return the words of `heading` in lower case, separated by single spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", heading)
    return " ".join(re.findall(r"[^\W_]+", normalize_key(spaced)))


def validate_integers(numbers: pd.Series[float], minimum: int) -> None:
    is_invalid = ((numbers < minimum) | (numbers % 1 > 0)).to_numpy()
    reason = f"has {numbers.iloc[int(is_invalid.argmax())]:g}"
    hint = f"Write a whole number from {minimum}, or leave the cell blank."
    raise_if_invalid(numbers, is_invalid, reason, hint)
