"""Reads a form export, a grid or a table of pairs into a table of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_list, quote_value
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import raise_if_invalid, raise_if_missing
from fairopt.data.preferences import (
    ITEM_COLUMN,
    RANK_COLUMN,
    build_pairs,
    convert_preferences,
    describe_row,
    encode_items,
    encode_names,
    find_duplicate_rows,
    parse_agents,
)
from fairopt.errors import DataError
from fairopt.io.preferences import headings
from fairopt.io.preferences.item_table import (
    broadcast_by_key,
    describe_roles,
    find_pair_roles,
    parse_item_columns,
)
from fairopt.io.preferences.layout import Layout, find_grid_columns, infer_layout, parse_ranks
from fairopt.io.preferences.source_table import SourceTable, validate_integers
from fairopt.io.read_options import ReadOptions


@dataclass(frozen=True)
class Preferences:
    """A table of pairs, whose first columns are the agent, the item and the rank or value.

    An excluded pair has the value -inf. `items` is as from `read_items`, and `description` says
    how the file was read.
    """

    pairs: pd.DataFrame
    items: pd.DataFrame
    has_ranks: bool
    description: str


def read_preferences(
    path: Path,
    given: Layout,
    item_table: pd.DataFrame | None,
    allow_unlisted: bool,
    read_options: ReadOptions,
) -> Preferences:
    """Read `path`. If `item_table` is not None, it has every valid item."""
    table = SourceTable(path, given.named_columns, read_options)
    layout = infer_layout(table, given)
    assert layout.agent is not None
    if name := layout.priority:
        table.text[name] = table.parse_numbers([name])[:, 0]
        raise_if_missing(table.text[name], table.text[name].isna().to_numpy())
    if name := layout.capacity:
        table.text[name] = broadcast_by_key(table.parse_counts(name), table.text[layout.agent])
    if layout.item is None and given.agent is None:
        for name in table.search_headings(headings.EMAIL):
            emails = table.text[name].dropna()
            if emails.str.contains("@").any():  # one person may type their name in two ways
                parse_agents(emails)
    read_layout = _read_pairs if layout.item else _read_grid if layout.grid else _read_form
    items = None if item_table is None else item_table.index.tolist()
    preferences = read_layout(table, layout, layout.agent, items, allow_unlisted)
    read_options.notify(
        f"reading {path.name!r} with people from {layout.agent!r}, {preferences.description}."
    )
    if item_table is None:
        return preferences
    if shared := [
        role for role in preferences.items if role in item_table and role != "supervisor"
    ]:
        raise DataError(t"the {shared[0]} is also in {Parameter('items')}. Delete one column.")
    return replace(preferences, items=item_table.combine_first(preferences.items))


def _read_form(
    table: SourceTable,
    layout: Layout,
    agent: str,
    items: Sequence[Any] | None,
    allow_unlisted: bool,
) -> Preferences:
    frame = table.text.assign(**{agent: table.get_names(agent)})
    pairs = convert_preferences(
        frame, agent, layout.choices, items=items, allow_unlisted=allow_unlisted
    )
    item_table = pd.DataFrame(index=pairs[ITEM_COLUMN].unique())
    return Preferences(pairs, item_table, True, f"and choices from {format_list(layout.choices)}")


def _read_grid(
    table: SourceTable,
    layout: Layout,
    agent: str,
    items: Sequence[Any] | None,
    allow_unlisted: bool,
) -> Preferences:
    columns, has_ranks = find_grid_columns(table, layout), layout.grid == "ranks"
    if not columns:
        raise DataError(t"no column holds {layout.grid}. For words, give {Parameter('scale')}.")
    if unnamed := list(filter(table.is_unnamed, columns)):
        raise DataError(f"{unnamed[0]} has no heading. Name every item.")
    used = {*columns, *layout.named_columns, *table.search_headings(headings.METADATA)}
    blank = [name for name in table.headings if name not in used and table.text[name].isna().all()]
    if blank and items is None and allow_unlisted:
        raise DataError(
            t"column {blank[0]!r} is empty. If it is an item, list the items in "
            t"{Parameter('items')}; otherwise give {Parameter('keep', blank[0])}."
        )
    if items is None:  # items that nobody listed, which matters if they require people
        columns += blank
    names = pd.Series([headings.extract_grid_item(name) or name for name in columns])
    names.index = pd.Index([table.header_line] * len(names), name="line")
    try:
        item_codes, item_names = encode_items(names, columns, items)
    except DataError as error:
        raise DataError(
            t"{error} For a column that is no item, give {Parameter('keep')}."
        ) from None
    if duplicate := find_duplicate_rows(item_codes):
        repeated = format_list(columns[index] for index in duplicate)
        raise DataError(f"the columns {repeated} name one item. Rename or delete one.")
    matrix = _parse_preferences(table, layout, columns, has_ranks)
    rows, column_indices = np.nonzero(~np.isnan(matrix))
    agents = parse_agents(table.get_names(agent))
    pairs = _build_listed_pairs(
        table.text.drop(columns=columns).assign(**{agent: agents}),
        agent,
        item_names,
        (rows, item_codes[column_indices]),
        matrix[rows, column_indices],
        has_ranks,
        allow_unlisted,
    )
    description = f"and {_describe_scale(has_ranks)} of {format_list(names)}"
    return Preferences(pairs, pd.DataFrame(index=item_names), has_ranks, description)


def _read_pairs(
    table: SourceTable,
    layout: Layout,
    agent: str,
    items: Sequence[Any] | None,
    allow_unlisted: bool,
) -> Preferences:
    item, preference, has_ranks = layout.item, layout.rank or layout.value, bool(layout.rank)
    assert item is not None
    assert preference is not None
    lines = table.text.index
    agent_codes, agent_names = encode_names(table.get_names(agent))
    item_codes, item_names = encode_items(table.text[item], [item] * len(lines), items)
    raise_if_missing(table.text[agent], agent_codes < 0)
    raise_if_missing(table.text[item], item_codes < 0)
    if duplicate := find_duplicate_rows(agent_codes * len(item_names) + item_codes):
        row, second_row = duplicate
        raise DataError(
            f"{quote_value(agent_names[agent_codes[row]])} lists "
            f"{quote_value(item_names[item_codes[row]])} twice, at {describe_row(lines, row)} and "
            f"{describe_row(lines, second_row)}. Delete one row."
        )
    numbers = _parse_preferences(table, layout, [preference], has_ranks)[:, 0]
    is_listed = ~np.isnan(numbers)
    first_rows = np.unique(agent_codes, return_index=True)[1]
    pairs = _build_listed_pairs(
        pd.DataFrame({"agent": agent_names}, lines[first_rows]),
        "agent",
        item_names,
        (agent_codes[is_listed], item_codes[is_listed]),
        numbers[is_listed],
        has_ranks,
        allow_unlisted,
    ).set_axis([agent, item, preference], axis=1)

    others = table.text.drop(columns=[agent, item, preference])
    roles = find_pair_roles(
        table, [name for name in others.columns if name not in layout.named_columns]
    )
    attributes = parse_item_columns(table, pd.Series(item_names[item_codes], lines), roles)
    keys = pd.MultiIndex.from_arrays([agent_names[agent_codes], item_names[item_codes]])
    pairs = pairs.join(others.set_axis(keys), on=[agent, item])
    description = f"items from {item!r}, and {_describe_scale(has_ranks)} from {preference!r}"
    if roles:
        description += f"; {describe_roles(roles)}"
    return Preferences(pairs, attributes, has_ranks, description)


def _parse_preferences(
    table: SourceTable, layout: Layout, columns: list[str], has_ranks: bool
) -> Floats:
    if layout.scale:
        return table.parse_labels(columns, layout.scale, t"is not in {Parameter('scale')}")
    if not has_ranks:
        return table.parse_numbers(columns)
    ranks = parse_ranks(table, columns)
    for name, column in zip(columns, ranks.T, strict=True):
        validate_integers(pd.Series(column, table.text.index, name=name), 1)
    return ranks


def _build_listed_pairs(
    agent_table: pd.DataFrame,
    agent: str,
    item_names: pd.Index,
    indices: tuple[Ints, Ints],
    numbers: Floats,
    has_ranks: bool,
    allow_unlisted: bool,
) -> pd.DataFrame:
    """Call `build_pairs` with unlisted pairs below all others, except those at -inf."""
    if has_ranks:
        preferences = pd.Series(numbers.astype(int), name=RANK_COLUMN)
        unlisted = float(numbers.max(initial=0)) + 1
    else:
        preferences = pd.Series(numbers, name="value")
        lowest = float(numbers[np.isfinite(numbers)].min(initial=1))
        unlisted = 0 if lowest > 0 else lowest - 1
    pairs = build_pairs(
        agent_table, agent, item_names, indices, preferences, unlisted if allow_unlisted else None
    )
    agents = agent_table[agent]
    is_excluded = ~agents.isin(pairs[agent][pairs[preferences.name] > -np.inf]).to_numpy()
    raise_if_invalid(agents, is_excluded, "has someone who excludes every item", "Delete them.")
    return pairs


def _describe_scale(has_ranks: bool) -> str:
    return "ranks (1 is best)" if has_ranks else "values (higher is better)"
