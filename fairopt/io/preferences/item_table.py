"""Reads the items' seats, minimum sizes, supervisors and quotas."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairopt._util.formatting import format_list, join_phrases, quote_value
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import raise_if_invalid, raise_if_missing
from fairopt.data.preferences import describe_row, encode_names, find_duplicate_rows
from fairopt.errors import DataError
from fairopt.io.preferences import headings
from fairopt.io.preferences.source_table import SourceTable, normalize_heading
from fairopt.io.read_options import ReadOptions
from fairopt.io.table_reader import TableReader

_SUPERVISOR = r"(?:supervisor|lecturer|advis[eo]r|tutor|teacher|mentor|owner)"
_MAXIMUM = r"(?:seats|capacity|places|spaces|spots|slots|max|maximum|limit)"
# A heading has the first role whose pattern it contains.
_ITEM_FILE_ROLES = frozendict(
    quota=re.compile(rf"\bquota\b|\b{_SUPERVISOR} (?:s )?(?:{_MAXIMUM}|load)\b|per {_SUPERVISOR}"),
    supervisor=re.compile(rf"^(?:project )?{_SUPERVISOR}(?: name| id)?$"),
    minimum=re.compile(r"\b(?:min|minimum)\b"),
    required=re.compile(r"\b(?:required|needed|demand)\b"),
    seats=re.compile(rf"\b{_MAXIMUM}\b|\bsize\b"),
)
# In a table of pairs, a heading such as "capacity" could also describe the agent.
_PAIR_FILE_ROLES = frozendict(
    quota=re.compile(rf"^{_SUPERVISOR} (?:s )?(?:quota|{_MAXIMUM})$|^quota$"),
    supervisor=_ITEM_FILE_ROLES["supervisor"],
    minimum=re.compile(r"^min(?:imum)? size$"),
    seats=re.compile(r"^(?:\w+ )?seats$|^(?:item|project|course|school) capacity$"),
)


def read_items(path: Path, read_options: ReadOptions) -> pd.DataFrame:
    """Return a row per item, indexed by name, with a column for each role that the file has.

    The roles are "seats", "minimum", "required", "supervisor" and "quota".
    """
    table = SourceTable(path, _find_sole_heading(path, read_options), read_options)
    roles = _find_roles(table.headings, _ITEM_FILE_ROLES)
    others = [name for name in table.headings if name not in roles.values()]
    candidates = table.search_headings(headings.ITEM) or others
    if not candidates:
        raise DataError("no column names the items. Add one with the heading 'item'.")
    name_heading = candidates[0]
    others.remove(name_heading)
    names = table.get_names(name_heading)
    codes, spellings = encode_names(names)
    raise_if_missing(names, codes < 0)
    if duplicate := find_duplicate_rows(codes):
        first, second = (describe_row(names.index, row) for row in duplicate)
        raise DataError(f"{names.iloc[duplicate[0]]!r} is at {first} and {second}. Delete one row.")
    has_size = "seats" in roles or "required" in roles
    if not has_size and (numeric := list(filter(table.is_numeric, others))):
        raise DataError(
            f"cannot tell what {format_list(numeric)} holds. Rename it to 'seats', 'minimum', "
            "'required' or 'quota', or delete it."
        )
    unused = f" Not used: {format_list(others)}." if others else ""
    read_options.notify(
        f"reading {path.name!r} as items: {describe_roles({'name': name_heading, **roles})}."
        + unused
    )
    return parse_item_columns(table, pd.Series(spellings[codes], names.index), roles)


def find_pair_roles(table: SourceTable, other_headings: list[str]) -> dict[str, str]:
    """Return the heading of each item role among the further columns of a table of pairs."""
    roles = _find_roles(other_headings, _PAIR_FILE_ROLES)
    for name in other_headings:
        is_limit = name not in roles.values() and _find_roles([name], _ITEM_FILE_ROLES)
        if is_limit and table.is_numeric(name):
            raise DataError(
                t"cannot tell what column {name!r} limits. For an item's limit, rename it to "
                t"'seats', 'minimum size' or 'quota'. For a person's, give "
                t"{Parameter('capacity_column', name)}. To ignore it, give "
                t"{Parameter('keep', name)}."
            )
    return roles


def describe_roles(roles: Mapping[str, str]) -> str:
    return join_phrases(f"{role} from {heading!r}" for role, heading in roles.items())


def parse_item_columns(
    table: SourceTable, items: pd.Series[Any], roles: Mapping[str, str]
) -> pd.DataFrame:
    """Return the columns `roles` of `table` with one row per item. `items` names each row's."""
    columns: dict[str, pd.Series[Any]] = {}
    for role, heading in roles.items():
        if role == "supervisor":
            codes, names = encode_names(table.text[heading])
            cells = pd.Series(pd.Categorical.from_codes(codes, names), items.index, name=heading)
            columns[role] = broadcast_by_key(cells.astype(object), items)
        else:
            columns[role] = broadcast_by_key(table.parse_counts(heading), items)
    if "quota" in columns:
        quotas = columns["quota"]
        supervisors = columns.get("supervisor", pd.Series(index=items.index, dtype=object))
        is_orphan = (quotas.notna() & supervisors.isna()).to_numpy()
        hint = "A quota limits a supervisor's total: name one in a column 'supervisor'."
        raise_if_invalid(quotas, is_orphan, "has a quota without a supervisor", hint)
        columns["quota"] = broadcast_by_key(quotas, supervisors)
    for role in ("minimum", "required"):
        if role in columns and "seats" in columns:
            is_excess = (columns[role] > columns["seats"]).to_numpy()
            raise_if_invalid(columns[role], is_excess, "is above the seats", "Correct one of them.")
    is_first = ~items.duplicated().to_numpy()
    return pd.DataFrame(columns, items.index)[is_first].set_axis(pd.Index(items[is_first]))


def _find_sole_heading(path: Path, read_options: ReadOptions) -> list[str]:
    """Return the heading of a single-column file, which has no separator to identify it by."""
    with suppress(DataError):
        silent_options = replace(read_options, notify=lambda _: None)
        names = TableReader(path, headings.ITEM_NOUNS, silent_options).header.names
        if len(names) == 1 and normalize_heading(names[0]) in headings.ITEM_NOUNS:
            return names
    return []


def _find_roles(names: list[str], patterns: Mapping[str, re.Pattern[str]]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for name in names:
        words = normalize_heading(name)
        role = next((role for role, pattern in patterns.items() if pattern.search(words)), None)
        if role and roles.setdefault(role, name) != name:
            raise DataError(f"both {roles[role]!r} and {name!r} could be the {role}. Rename one.")
    return roles


def broadcast_by_key(cells: pd.Series[Any], keys: pd.Series[Any]) -> pd.Series[Any]:
    """Fill blanks from other rows with the same key, whose filled cells must all be equal."""
    expected = cells.groupby(keys).transform("first") if keys.notna().any() else cells
    is_different = (cells.notna() & (cells != expected)).to_numpy()
    reason = f"has different values for {quote_value(keys.iloc[int(is_different.argmax())])}"
    raise_if_invalid(cells, is_different, reason, "Use one value in all of those rows.")
    return expected
