"""Render tables of formatted cells as monospaced text."""

from collections.abc import Container, Sequence

import pandas as pd

from fairopt._util.formatting import escape_control_characters

PAGE_WIDTH = 100
_SEPARATOR = "  "

type Rows = Sequence[Sequence[str]]


def format_table(
    rows: Rows,
    numeric_columns: Container[int] = (),
    *,
    column_widths: Sequence[int] | None = None,
    separator: str = _SEPARATOR,
) -> list[str]:
    """Return one line per row, with control characters escaped and no trailing spaces.

    The columns whose indices are in `numeric_columns` are right-aligned, and the others
    left-aligned. `column_widths` defaults to the length of each column's longest cell.
    """
    cells = _escape_cells(rows)
    widths = column_widths or _compute_column_widths(cells)
    return [
        separator.join(
            cell.rjust(width) if index in numeric_columns else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def format_wide_table(rows: Rows, numeric_columns: range) -> list[list[str]]:
    """Split a table into blocks of columns that fit `PAGE_WIDTH`, and return each block's lines.

    Every block repeats column 0. The text columns after `numeric_columns` stay in one block.
    """
    if not rows:
        return []
    widths = _compute_column_widths(_escape_cells(rows))
    column_groups = [[index] for index in range(2, numeric_columns.stop)]
    column_groups.append(list(range(max(2, numeric_columns.stop), len(widths))))
    blocks = [[0, 1]]
    for group in filter(None, column_groups):
        indices = [*blocks[-1], *group]
        if sum(widths[i] for i in indices) + len(_SEPARATOR) * (len(indices) - 1) > PAGE_WIDTH:
            blocks.append([0])
        blocks[-1] += group
    return [
        format_table(
            [[row[index] for index in block] for row in rows],
            [position for position, index in enumerate(block) if index in numeric_columns],
        )
        for block in blocks
    ]


def format_frame(cells: pd.DataFrame) -> list[str]:
    """Return the lines of a DataFrame of strings, in the layout of `DataFrame.to_string`."""
    rows = [[label, *(f" {cell}" for cell in row)] for label, *row in cells.itertuples()]
    return format_table([["", *cells.columns], *rows], range(1, cells.shape[1] + 1), separator=" ")


def join_blocks(blocks: Sequence[Sequence[str]]) -> str:
    """Join blocks of lines, with a blank line between the nonempty ones."""
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _escape_cells(rows: Rows) -> Rows:
    return [[escape_control_characters(cell) for cell in row] for row in rows]


def _compute_column_widths(rows: Rows) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]
