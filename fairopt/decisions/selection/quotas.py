"""Conversion of a table of quotas to requirements that hold in every draw."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list, join_phrases, normalize_key, quote_value
from fairopt.data import column_validation
from fairopt.data.dataframe_adapters import Frame
from fairopt.errors import DataError
from fairopt.spec.requirements import Quota, Requirement
from fairopt.spec.standard_measures import count
from fairopt.spec.welfare import always

# The accepted headings of each field, in order of precedence. In panel organisers' files, "feature"
# is the value field if "category" is present, and the column field if "value" is.
_HEADINGS = (("column", "category", "feature"), ("value", "feature", "name"), ("min",), ("max",))
QUOTA_HEADINGS = [heading for choices in _HEADINGS for heading in choices]
_FLEX_HEADINGS = ("min_flex", "max_flex")


def quotas(table: Frame) -> dict[str, Requirement]:
    """Convert a table of quotas to requirements for a `Selection`.

    Each row requires min <= count().where(column=value) <= max in every draw.

    Parameters
    ----------
    table : DataFrame
        The columns `column` (or `category`, `feature`), `value` (or `feature`, `name`), `min` and
        `max`, in any letter case. If the quotas are infeasible, no proposed repair lowers a min
        below the optional column `min_flex`, or raises a max above `max_flex`. A blank cell there
        sets no bound.

    Returns
    -------
    dict of str to Requirement
        One requirement per row, with a name such as "gender = female".

    Raises
    ------
    DataError
        If a heading is missing, the table is empty, or any row is incomplete, duplicated, negative,
        fractional, or has min above max.

    Examples
    --------
    >>> table = pd.DataFrame({"column": "sex", "value": ["F", "M"], "min": 1, "max": 1})
    >>> quotas = fo.quotas(table)
    >>> list(quotas)
    ['sex = F', 'sex = M']
    >>> spec = fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance), require=quotas)
    >>> pool = pd.DataFrame({"sex": list("FMM")})
    >>> fo.solve(spec, pool).probabilities[True].round(3).tolist()
    [1.0, 0.5, 0.5]
    """
    frame = column_validation.coerce_frame(table)
    names, values, min_cells, max_cells = (
        column_validation.get_column(frame, heading)
        for heading in find_quota_headings(frame.columns)
    )
    if frame.empty:
        raise DataError("the table of quotas has no rows. Add one for each quota.")
    for labels in (names, values):
        is_collection = np.array([not pd.api.types.is_scalar(label) for label in labels])
        column_validation.raise_if_invalid(
            labels, is_collection, "has several values in a cell", "Give each its own row."
        )
        is_blank = [pd.isna(label) or not normalize_key(label) for label in labels]
        column_validation.raise_if_invalid(
            labels, np.array(is_blank), "has missing values", "Complete those quotas."
        )
    minimums, maximums = _parse_counts(min_cells), _parse_counts(max_cells)
    error_message = f"is above {quote_value(max_cells.name)}"
    column_validation.raise_if_invalid(
        min_cells,
        np.greater(minimums, maximums),
        error_message,
        "No selection can meet such a quota.",
    )
    titles = [f"{name} = {value}" for name, value in zip(names, values, strict=True)]
    is_duplicate = pd.Index(map(normalize_key, titles)).duplicated()
    error_message = f"repeats the quota {titles[is_duplicate.argmax()]!r}"
    column_validation.raise_if_invalid(
        values, is_duplicate, error_message, "Keep one row for each quota."
    )
    min_flex_heading, max_flex_heading = find_flex_headings(frame.columns)
    repair_bounds = zip(
        _read_flex_bounds(frame, min_flex_heading, min_cells, is_lower=True),
        _read_flex_bounds(frame, max_flex_heading, max_cells, is_lower=False),
        strict=True,
    )
    rows = zip(titles, names, values, minimums, maximums, repair_bounds, strict=True)
    return {
        title: always(
            Quota(
                count().where({name: [value]}),
                low,
                high,
                column=name,
                value=value,
                repair_bounds=bounds,
            )
        )
        for title, name, value, low, high, bounds in rows
    }


def find_flex_headings(header: Iterable[Any]) -> list[Any]:
    """Return this header's names for min_flex and max_flex, with None for an absent one."""
    keys = [(name, re.sub(r"[ -]", "_", normalize_key(name))) for name in header]
    found = []
    for heading in _FLEX_HEADINGS:
        matches = [name for name, key in keys if key == heading]
        if len(matches) > 1:
            raise DataError(f"the table of quotas has several columns {heading!r}. Keep one.")
        found.append(matches[0] if matches else None)
    return found


def _read_flex_bounds(
    frame: pd.DataFrame, heading: Any, limits: pd.Series[Any], is_lower: bool
) -> list[int | None]:
    """Return each quota's bound from the column `heading`, or None where it has none."""
    if heading is None:
        return [None] * len(frame)
    cells = column_validation.get_column(frame, heading)
    is_given = np.array([not (pd.isna(cell) or not normalize_key(cell)) for cell in cells])
    if not is_given.any():
        return [None] * len(frame)
    bounds = _parse_counts(cells[is_given])
    is_inside = (np.greater if is_lower else np.less)(bounds, _parse_counts(limits[is_given]))
    error_message = f"is {'above' if is_lower else 'below'} {quote_value(limits.name)}"
    hint = "Make the two equal to keep that limit fixed."
    column_validation.raise_if_invalid(cells[is_given], is_inside, error_message, hint)
    remaining = iter(bounds)
    return [next(remaining) if has_bound else None for has_bound in is_given]


def find_quota_headings(header: Iterable[Any]) -> list[Any]:
    """Return the names in `header` of the fields column, value, min and max."""
    unused = list(header)
    found: list[Any] = []
    for choices in _HEADINGS:
        matches = [name for choice in choices for name in unused if normalize_key(name) == choice]
        if not matches:
            raise DataError(
                f"the table of quotas has no column {join_phrases(map(repr, choices), 'or')}, only "
                f"{format_list([*found, *unused]) or 'none'}. Name them column, value, min, max."
            )
        if len(matches) > 1 and normalize_key(matches[0]) == normalize_key(matches[1]):
            raise DataError(f"the table of quotas has several columns {matches[0]!r}. Keep one.")
        found.append(matches[0])
        unused.remove(matches[0])
    return found


def _parse_counts(limits: pd.Series[Any]) -> list[int]:
    counts = column_validation.parse_numeric_column(limits)
    is_invalid = (counts < 0) | (counts != np.floor(counts))
    column_validation.raise_if_invalid(
        limits, is_invalid, "is not a whole number of people", "Write 0, 1, 2 and so on."
    )
    return [int(number) for number in counts]
