"""Converts ranked choices to a table of pairs, and recognizes a matrix of ranks."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.formatting import format_list, normalize_key, quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_VALUES
from fairopt.data.column_validation import (
    coerce_frame,
    create_flat_index,
    create_no_rows_error,
    get_column,
    raise_if_missing,
)
from fairopt.data.dataframe_adapters import Frame
from fairopt.errors import DataError, SpecError, require_at_most
from fairopt.spec.validation import coerce_tuple, validate_column_names

ITEM_COLUMN, RANK_COLUMN = "item", "rank"
_FLOAT_ID = re.compile(r"(-?[0-9]+)\.0+")
_PLACEHOLDERS = frozenset(["-", "--", "n/a", "na", "none", "no preference", "no choice"])
_LONG_WORD = re.compile(r"\b[^\W\d_]{5,}\b")
_MIN_COMMON_COUNT = 3
_MIN_RANK_COUNT = 3
_MIN_RANKING_SHARE = 0.75


def convert_preferences(
    table: Frame,
    agent: str,
    choices: Sequence[str],
    *,
    items: Iterable[Any] | None = None,
    allow_unlisted: bool = False,
) -> pd.DataFrame:
    """Convert a form export, with a column per choice, to a table of pairs for `Assignment`.

    Names match regardless of case and whitespace, and 7.0 is the id 7. A choice that is blank,
    "-", "none" or "n/a" is skipped, and the other choices keep the ranks of their columns.

    Parameters
    ----------
    table : DataFrame
        A row per agent.
    agent : str
        The column that identifies the agents.
    choices : list of str
        The columns that name the first choice, the second, and so on.
    items : iterable, optional
        All items, in the spelling that the result uses. By default, those that someone chose;
        a name chosen once that is one letter from a common one is then refused as a misspelling.
    allow_unlisted : bool
        Add each item that an agent did not list, at the rank `len(choices) + 1`.

    Returns
    -------
    DataFrame
        A row per choice: `agent`, "item", "rank" (from 1), and the other columns of `table`.

    Raises
    ------
    DataError
        If an agent has two rows, repeats a choice, chooses an item outside `items` or, without
        `allow_unlisted`, chooses nothing. The message names the row.

    Examples
    --------
    >>> form = pd.DataFrame({"id": ["s1", "s2"], "first": ["A", "B"], "second": ["B", None]})
    >>> fo.convert_preferences(form, agent="id", choices=["first", "second"])
       id item  rank
    0  s1    A     1
    1  s1    B     2
    2  s2    B     1
    """
    frame = coerce_frame(table)
    columns = list(validate_column_names(choices, "choices="))
    is_ordered = not isinstance(choices, set | frozenset)
    if (
        not (columns and is_ordered)
        or agent in columns
        or len(columns) < len(coerce_tuple(choices))
    ):
        raise SpecError(
            t"{Parameter('choices')} must be a list of distinct columns, first choice first, "
            t"and not the agent column {agent!r}."
        )
    cells = pd.concat([get_column(frame, name).astype(object) for name in columns])
    agents = parse_agents(get_column(frame, agent))
    known_items = None if items is None else _coerce_items(items)
    placeholders = _PLACEHOLDERS.difference(map(get_name_key, known_items or ()))
    codes, names = encode_names(cells)
    is_placeholder = np.array([get_name_key(name) in placeholders for name in [*names, ""]])
    cells, headings = cells.mask(is_placeholder[codes]), np.repeat(columns, len(frame))
    item_codes, item_names = encode_items(cells, headings, known_items)
    if known_items is None:
        _reject_misspellings(item_codes, item_names, cells.index)
    item_codes = item_codes.reshape(len(columns), -1).T
    _reject_repeated_choices(item_codes, item_names, agents, columns)
    rows, choice_indices = np.nonzero(item_codes >= 0)
    return build_pairs(
        frame.drop(columns=columns).assign(**{agent: agents.array}),
        agent,
        item_names,
        (rows, item_codes[rows, choice_indices]),
        pd.Series(choice_indices + 1, name=RANK_COLUMN),
        len(columns) + 1 if allow_unlisted else None,
    )


def build_pairs(
    agent_table: pd.DataFrame,
    agent: str,
    item_names: pd.Index,
    indices: tuple[Ints, Ints],
    preferences: pd.Series[Any],
    unlisted_preference: float | None,
) -> pd.DataFrame:
    """Return a row per pair of `indices` into `agent_table` and `item_names`.

    If `unlisted_preference` is not None, all other pairs are added with that rank or value.
    """
    (rows, item_codes), values = indices, preferences.to_numpy()
    for name in (ITEM_COLUMN, preferences.name):
        if name in agent_table:
            raise DataError(f"the table of pairs needs the column name {name!r}. Rename yours.")
    if unlisted_preference is not None:
        shape = (len(agent_table), len(item_names))
        hint = t"Omit {Parameter('allow_unlisted', True)}."
        require_at_most(MAX_VALUES, shape[0] * shape[1], "pairs of an agent and an item", hint)
        matrix = np.full(shape, unlisted_preference, values.dtype)
        matrix[rows, item_codes] = values
        (rows, item_codes), values = np.indices(shape).reshape(2, -1), matrix.ravel()
    is_empty = np.bincount(rows, minlength=len(agent_table)) == 0
    if is_empty.any():
        raise DataError(
            t"{format_list(agent_table[agent][is_empty])} chose nothing "
            t"({'first at ' if is_empty.sum() > 1 else ''}"
            t"{describe_row(agent_table.index, is_empty.argmax())}). Add their choices, delete "
            t"their rows, or let anyone get an item that they did not list, with "
            t"{Parameter('allow_unlisted', True)}."
        )
    pairs = agent_table.iloc[rows].reset_index(drop=True)
    pairs.insert(0, agent, pairs.pop(agent))
    pairs.insert(1, ITEM_COLUMN, item_names[item_codes])
    pairs.insert(2, preferences.name, values)
    return pairs


def parse_agents(column: pd.Series[Any]) -> pd.Series[Any]:
    """Return the normalized names in `column`, which must be present and distinct."""
    if column.empty:
        raise create_no_rows_error()
    codes, names = encode_names(column)
    raise_if_missing(column, codes < 0)
    if duplicate := find_duplicate_rows(codes):
        first, second = (describe_row(column.index, row) for row in duplicate)
        raise DataError(
            t"{quote_value(names[codes[duplicate[0]]])} answered twice, at {first} and {second}. "
            t"Delete one row or, if they are two people, give {Parameter('agent')} a column "
            t"that tells them apart."
        )
    return pd.Series(names[codes], column.index, name=column.name)


def encode_names(cells: pd.Series[Any]) -> tuple[Ints, pd.Index]:
    """Return a code per cell, or -1 for a blank, and the most frequent spelling of each code."""
    try:
        raw_codes, uniques = pd.factorize(cells)
    except TypeError as error:
        raise DataError(f"a cell holds several values ({error}). Give one name each.") from None
    values = list(map(_normalize_name, uniques.tolist()))
    if any(isinstance(value, str) and value for value in values):
        values = list(map(str, values))
    counts = np.bincount(raw_codes[raw_codes >= 0], minlength=len(values)).tolist()
    keys, spellings = list(map(get_name_key, values)), dict[str, Any]()
    for index in sorted(range(len(keys)), key=lambda index: (-counts[index], str(values[index]))):
        spellings.setdefault(keys[index], values[index])
    spellings.pop("", None)
    codes = pd.Index(list(spellings), dtype=object).get_indexer(pd.Index([*keys, ""], dtype=object))
    return codes[raw_codes], create_flat_index(list(spellings.values()))


def encode_items(
    cells: pd.Series[Any], headings: Sequence[str] | Any, items: Iterable[Any] | None
) -> tuple[Ints, pd.Index]:
    """Encode `cells` as in `encode_names`, or as indices into `items` if it is not None.

    `headings` has the column name of each cell, for the error about an unknown item.
    """
    codes, names = encode_names(cells)
    if items is None:
        return codes, names
    known = {get_name_key(item): item for item in items}
    indices = pd.Index(list(known)).get_indexer(pd.Index(list(map(get_name_key, names))))
    is_unknown: Bools = np.append(indices < 0, False)[codes]
    if is_unknown.any():
        row = int(is_unknown.argmax())
        name = names[codes[row]]
        others = names[indices < 0].drop([name])
        raise DataError(
            t"{describe_row(cells.index, row)} has {quote_value(name)} in column "
            t"{str(headings[row])!r}, which is not among {Parameter('items')}."
            t"{suggest_name(name, known.values())}"
            t"{f' Also unknown: {format_list(others)}.' if len(others) else ''}"
        )
    return np.append(indices, -1)[codes], create_flat_index(list(known.values()))


def get_name_key(name: Hashable) -> str:
    """Return a key that is equal for names that differ in case, whitespace or a trailing '.0'."""
    return normalize_key(_normalize_name(name))


def find_duplicate_rows(codes: Ints) -> tuple[int, int] | None:
    """Return the indices of the first two equal nonnegative `codes`, if there are any."""
    is_duplicate = pd.Index(codes).duplicated() & (codes >= 0)
    if not is_duplicate.any():
        return None
    second = int(is_duplicate.argmax())
    return int((codes == codes[second]).argmax()), second


def describe_row(index: pd.Index, row: int | np.integer) -> str:
    return f"{'line' if index.name == 'line' else 'index'} {quote_value(index[int(row)])}"


def is_rank_matrix(matrix: Floats) -> bool:
    """Return whether most rows hold 1, 2, ..., k once each. NaN and 0 count as unranked."""
    ranks = np.sort(np.where(matrix == 0, np.nan, matrix), axis=1)
    is_blank, expected = np.isnan(ranks), np.arange(1, matrix.shape[1] + 1)
    if len(matrix) < 2 or not np.isin(ranks[~is_blank], expected).all():
        return False
    is_ranking = ((ranks == expected) | is_blank).all(axis=1)
    rank_count = (~is_blank[is_ranking]).sum(axis=1).max(initial=0)
    return bool(rank_count >= _MIN_RANK_COUNT and is_ranking.mean() >= _MIN_RANKING_SHARE)


def _normalize_name(value: Any) -> Any:
    if isinstance(value, str):
        text = " ".join(value.split())
        return match[1] if (match := _FLOAT_ID.fullmatch(text)) else text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _coerce_items(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | pd.DataFrame) or not isinstance(items, Iterable):
        raise SpecError(t"{Parameter('items')} takes a list or a column of the items' names.")
    return list(items)


def _list_deletions(name: Hashable) -> list[str]:
    """Return the key of `name`, and each key that lacks one letter of a long word."""
    key = get_name_key(name)
    indices = (index for word in _LONG_WORD.finditer(key) for index in range(*word.span()))
    return [key, *(key[:index] + key[index + 1 :] for index in indices)]


def _reject_misspellings(item_codes: Ints, item_names: pd.Index, index: pd.Index) -> None:
    """Reject a name that occurs once and is one edit from a common name."""
    counts = np.bincount(item_codes[item_codes >= 0], minlength=len(item_names))
    common = {
        key: name
        for name in item_names[counts >= _MIN_COMMON_COUNT]
        for key in _list_deletions(name)
    }
    for code in np.flatnonzero(counts == 1).tolist():
        for key in (key for key in _list_deletions(item_names[code]) if key in common):
            raise DataError(
                t"{describe_row(index, (item_codes == code).argmax())} has "
                t"{quote_value(item_names[code])}, which nobody else chose. Did you mean "
                t"{quote_value(common[key])}? If not, list all items in {Parameter('items')}."
            )


def _reject_repeated_choices(
    item_codes: Ints, item_names: pd.Index, agents: pd.Series[Any], columns: Sequence[str]
) -> None:
    offsets = np.arange(len(agents))[:, None] * len(item_names)
    if duplicate := find_duplicate_rows(np.where(item_codes < 0, -1, item_codes + offsets).ravel()):
        (row, first), (_, second) = (divmod(index, len(columns)) for index in duplicate)
        agent, item = map(quote_value, (agents.iloc[row], item_names[item_codes[row, first]]))
        raise DataError(
            f"{agent} chose {item} twice, in columns {columns[first]!r} and {columns[second]!r} "
            f"at {describe_row(agents.index, row)}. Clear or correct one of them."
        )
