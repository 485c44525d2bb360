"""Infers the layout of a table of preferences, and the columns that the options leave open."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt._util.messages import Message, Parameter
from fairopt.data.preferences import get_name_key, is_rank_matrix
from fairopt.errors import DataError
from fairopt.io.number_parsing import is_numeral
from fairopt.io.preferences import headings
from fairopt.io.preferences.source_table import SourceTable, normalize_heading

_CHOICES, _GRID = Parameter("choices"), Parameter("grid")
_CHOICE_HINT = Message(t"Give {_CHOICES} once per choice column, first choice first.")
_LAYOUT_HINT = Message(
    t"For a column per choice, give {_CHOICES} for each, first choice first. For a column per "
    t"item, give {_GRID} ranks (1 is best) or {_GRID} values (higher is better), and "
    t"{Parameter('keep')} for each numeric column that is no item. For a row per pair, give "
    t"{Parameter('item')} with {Parameter('rank')} or {Parameter('value')}."
)


@dataclass(frozen=True)
class Layout:
    """The roles of a table's columns. At most one of `choices`, `grid` and `item` is set.

    Attributes
    ----------
    agent : str or None
        The column that identifies the agents.
    choices : tuple of str
        For a form export, the choice columns in order.
    grid : {"ranks", "values"} or None
        For a table with a column per item, what the cells hold.
    item, rank, value : str or None
        For a table of pairs, its item column, and its rank or value column.
    keep : tuple of str
        Columns that are neither choices nor items.
    scale : mapping of str to float, or None
        The value of each label, for cells that hold words. -inf excludes the pair.
    priority, capacity : str or None
        The columns of priorities, and of the most items for each agent.
    """

    agent: str | None = None
    choices: tuple[str, ...] = ()
    grid: Literal["ranks", "values"] | None = None
    item: str | None = None
    rank: str | None = None
    value: str | None = None
    keep: tuple[str, ...] = ()
    scale: Mapping[str, float] | None = None
    priority: str | None = None
    capacity: str | None = None

    @property
    def named_columns(self) -> list[str]:
        names = [self.agent, self.item, self.rank, self.value, self.priority, self.capacity]
        return [*filter(None, names), *self.choices, *self.keep]


def infer_layout(table: SourceTable, given: Layout) -> Layout:
    """Complete `given` from the headings and cells. Raise DataError if they are ambiguous."""
    layout = _match_headings(table, given)
    if not (layout.choices or layout.grid) and _is_pair_table(table, layout):
        layout = _infer_pair_columns(table, layout)
    elif not (layout.choices or layout.grid or layout.scale):
        layout = replace(layout, choices=_infer_choice_columns(table, layout))
    layout = replace(layout, agent=layout.agent or _infer_agent_column(table, layout))
    if layout.choices or layout.item or layout.grid:
        return layout
    columns = find_grid_columns(table, layout)
    if columns and layout.scale:
        return replace(layout, grid="values")
    if columns and is_rank_matrix(parse_ranks(table, columns)):
        return replace(layout, grid="ranks")
    raise DataError(
        t"cannot tell how the columns {format_list(table.headings)} state preferences. "
        t"{_LAYOUT_HINT}"
    )


def find_grid_columns(table: SourceTable, layout: Layout) -> list[str]:
    """Return the columns that are items: a grid question's, or else those with preferences."""
    patterns = (headings.METADATA, *headings.AGENT_PATTERNS)
    excluded = {name for pattern in patterns for name in table.search_headings(pattern)}
    excluded.update(layout.named_columns)
    candidates = [name for name in table.headings if name not in excluded]
    labels = set(map(get_name_key, layout.scale or ()))

    def is_preference(cell: str) -> bool:
        if labels:
            return get_name_key(cell) in labels
        return is_numeral(cell) or headings.parse_rank_label(normalize_heading(cell)) is not None

    # One preference suffices, so that a column with typos is rejected and not skipped.
    columns = [
        name for name in candidates if any(map(is_preference, table.text[name].dropna().unique()))
    ]
    if sum(headings.extract_grid_item(name) is not None for name in columns) > 1:
        blank = [name for name in candidates if table.text[name].isna().all()]
        return [name for name in [*columns, *blank] if headings.extract_grid_item(name)]
    return columns


def parse_ranks(table: SourceTable, columns: Sequence[str]) -> Floats:
    """Parse cells that are numbers or labels such as "2nd choice", with NaN for blanks."""
    labels = {cell for name in columns for cell in table.text[name].dropna().unique()}
    if any(map(is_numeral, labels)):
        return table.parse_numbers(columns)
    ranks = {label: headings.parse_rank_label(normalize_heading(label)) for label in sorted(labels)}
    scale = {label: rank for label, rank in ranks.items() if rank is not None}
    return table.parse_labels(columns, scale, "is not a rank")


def _match_headings(table: SourceTable, given: Layout) -> Layout:
    agent, item, rank, value, priority, capacity = (
        name and table.find_heading(name)
        for name in (
            given.agent,
            given.item,
            given.rank,
            given.value,
            given.priority,
            given.capacity,
        )
    )
    choices, keep = (tuple(map(table.find_heading, names)) for names in (given.choices, given.keep))
    layout = Layout(
        agent, choices, given.grid, item, rank, value, keep, given.scale, priority, capacity
    )
    if repeated := [name for name in table.headings if layout.named_columns.count(name) > 1]:
        raise DataError(f"the options name column {repeated[0]!r} twice. Give it one role.")
    return layout


def _search_free_headings(
    table: SourceTable, layout: Layout, pattern: re.Pattern[str]
) -> list[str]:
    return [name for name in table.search_headings(pattern) if name not in layout.named_columns]


def _is_pair_table(table: SourceTable, layout: Layout) -> bool:
    items, ranks, values = (
        _search_free_headings(table, layout, pattern)
        for pattern in (headings.ITEM, headings.RANK, headings.VALUE)
    )
    is_named = layout.item or layout.rank or layout.value
    return bool(is_named or (items and (ranks or values or layout.scale)))


def _infer_pair_columns(table: SourceTable, layout: Layout) -> Layout:
    if not layout.item:
        candidates = _search_free_headings(table, layout, headings.ITEM)
        layout = replace(layout, item=_require_one(table, candidates, "names the items", "item"))
    if layout.rank or layout.value:
        return layout
    ranks = [] if layout.scale else _search_free_headings(table, layout, headings.RANK)
    values = _search_free_headings(table, layout, headings.VALUE)
    if len(ranks) + len(values) != 1:
        raise DataError(
            t"cannot tell which of {format_list([*ranks, *values] or table.headings)} holds the "
            t"preferences. Name it with {Parameter('rank')} if 1 is best, or with "
            t"{Parameter('value')} if higher is better."
        )
    return replace(layout, rank=ranks[0]) if ranks else replace(layout, value=values[0])


def _infer_choice_columns(table: SourceTable, layout: Layout) -> tuple[str, ...]:
    """Return the choice columns in order, or () if the table is not a form export."""
    words = {
        name: normalize_heading(name) for name in table.headings if name not in layout.named_columns
    }
    ranks = {name: rank for name in words if (rank := headings.parse_choice_heading(words[name]))}
    if not ranks:  # "Project 1" and "Project 2" are choices if their cells are names
        numbered = {name: headings.split_numbered_heading(words[name]) for name in words}
        if any(numbered[name] for name in find_grid_columns(table, layout)):
            return ()
        stems = {name: each for name, each in numbered.items() if each}
        ranks = {
            name: rank
            for name, (stem, rank) in stems.items()
            if sum(other == stem for other, _ in stems.values()) > 1
        }
    elif all("option" in words[name] for name in ranks) and ranks.keys() <= set(
        find_grid_columns(table, layout)
    ):
        raise DataError(t"{format_list(ranks)} could be choices or items. {_LAYOUT_HINT}")
    columns = sorted(ranks, key=ranks.__getitem__)
    if sorted(ranks.values()) != list(range(1, len(ranks) + 1)):
        raise DataError(t"cannot tell the order of {format_list(columns)}. {_CHOICE_HINT}")
    names = {cell for name in columns for cell in table.text[name].dropna().unique().tolist()}
    items = set(map(get_name_key, names))
    for name in (name for name in words if columns and name not in ranks):
        cells = table.text[name].dropna()
        is_comparable = headings.CHOICE_WORD.search(words[name]) or not table.is_numeric(name)
        if is_comparable and 2 * cells.map(get_name_key).isin(items).sum() > len(cells):
            raise DataError(
                t"column {name!r} names items, so it may be a choice. {_CHOICE_HINT} If it is "
                t"none, give {Parameter('keep', name)}."
            )
    return tuple(columns)


def _infer_agent_column(table: SourceTable, layout: Layout) -> str:
    def is_filled(name: str) -> bool:
        return not table.text[name].dropna().str.casefold().eq("anonymous").all()

    for pattern in headings.AGENT_PATTERNS:
        if candidates := list(filter(is_filled, _search_free_headings(table, layout, pattern))):
            return _require_one(table, candidates, "identifies the people", "agent")
    excluded = {*layout.named_columns, *table.search_headings(headings.METADATA)}
    others = [name for name in table.headings if name not in excluded]
    candidates = others if len(others) == 1 else [n for n in others if not table.is_numeric(n)]
    candidates = [name for name in candidates if table.text[name].notna().any()]
    return _require_one(table, candidates, "identifies the people", "agent")


def _require_one(table: SourceTable, candidates: list[str], role: str, parameter: str) -> str:
    if len(candidates) != 1:
        raise DataError(
            t"cannot tell which of {format_list(candidates or table.headings)} {role}. "
            t"Name it with {Parameter(parameter)}."
        )
    return candidates[0]
