"""Builds the spec and the tables of `fairopt assign` from its files and options."""

from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

import fairopt as fo
from fairopt._util.formatting import format_list
from fairopt.cli import outcome_file
from fairopt.errors import DataError
lazy from fairopt.data.preferences import get_name_key

type Range = tuple[int, int]

ASSIGNED_COLUMN = "assigned"
PREVIOUS_COLUMN = "previous"
OBJECTIVES = ("generous", "greedy", "sum", "leximin")
_NO_SUPERVISOR = "(no supervisor)"


def build_objectives(
    name: str, rank: str | None, maximizes_size: bool, minimizes_changes: bool
) -> dict[str, Any]:
    """Return the `maximize` or `minimize` argument of a `Spec`, whose last stage is `name`."""
    is_minimized = name == "sum" and rank is not None
    stages: list[fo.Measure] = []
    if maximizes_size:
        stages.append(-fo.count() if is_minimized else fo.count())
    if minimizes_changes:
        changes = fo.ChangeCount(PREVIOUS_COLUMN)
        stages.append(changes if is_minimized else -changes)
    match name:
        case "greedy" | "generous":
            stages.append(fo.RankProfile(name))
        case "leximin":
            stages.append(fo.leximin(fo.utility))
        case _:
            stages.append(fo.total_value if rank is None else fo.total(rank))
    return {"minimize" if is_minimized else "maximize": stages}


def resolve_capacities(pairs: pd.DataFrame, column: str | None, default: Range) -> dict[Any, Range]:
    """Return each agent's range: `default`, with its upper bound from `column` where filled."""
    agents = pairs.iloc[:, 0]
    if column is None:
        return dict.fromkeys(agents.unique().tolist(), default)
    maxima = pairs[column].groupby(agents).min().fillna(default[1]).astype(int)
    return {agent: (min(default[0], most), most) for agent, most in maxima.items()}


def resolve_item_capacities(items: pd.DataFrame, default: Range | None) -> dict[Any, Range]:
    """Return each item's range. `default` applies where `items` has no seats and none required."""
    limits = items.reindex(columns=["required", "seats"])
    upper = limits["seats"].fillna(limits["required"]) if "seats" not in items else limits["seats"]
    if default is not None and upper.notna().all():
        raise click.UsageError("every item has its seats in the file. Omit --seats.")
    if default is None and upper.isna().any() and upper.notna().any():
        raise DataError(
            f"{format_list(items.index[upper.isna()])} has no number of seats. Fill it in, or give "
            "a default with --seats."
        )
    least, most = default or (0, 1)
    lower = limits["required"].fillna(upper.isna() * least).astype(int)
    return dict(
        zip(items.index, zip(lower, upper.fillna(most).astype(int), strict=True), strict=True)
    )


def resolve_min_sizes(items: pd.DataFrame, default: int | None) -> dict[Any, int] | int | None:
    if "minimum" not in items:
        return default
    if default is not None and items["minimum"].notna().all():
        raise click.UsageError("every item has its minimum in the file. Omit --min-size.")
    return items["minimum"].fillna(default or 0).astype(int).to_dict()


def add_supervisor_quotas(
    data: pd.DataFrame, item: str, items: pd.DataFrame
) -> dict[str, fo.Requirement]:
    """Add the column "supervisor" to `data`, and return the requirement for the quotas, if any."""
    if "quota" not in items:
        return {}
    data["supervisor"] = data[item].map(items["supervisor"]).fillna(_NO_SUPERVISOR)
    listed = items[items["quota"].notna() & items.index.isin(data[item])]
    quotas = dict(zip(listed["supervisor"], listed["quota"], strict=True))
    return {"supervisors' quotas": fo.count().by("supervisor") <= quotas} if quotas else {}


def build_pair_keys(table: pd.DataFrame) -> pd.MultiIndex:
    """Return the normalized agent and item of each row, from the first two columns."""
    columns = (table.iloc[:, index] for index in range(2))
    return pd.MultiIndex.from_arrays(
        [cells.map({name: get_name_key(name) for name in cells.unique()}) for cells in columns]
    )


def read_previous_pairs(path: Path, pairs: pd.DataFrame) -> pd.MultiIndex:
    """Return the `build_pair_keys` of a file from -o, which must share a pair with `pairs`."""
    keys = build_pair_keys(outcome_file.read_previous(path, pairs.columns[:2].tolist()).dropna())
    if not keys.isin(build_pair_keys(pairs)).any():
        raise DataError(f"no pair of {path.name!r} is among these preferences. Check --previous.")
    return keys


def describe_changes(pairs: pd.DataFrame, chosen: pd.DataFrame, previous: pd.MultiIndex) -> str:
    """Describe how the `chosen` rows of `pairs` differ from the `previous` keys."""
    names = {get_name_key(name): name for name in pairs.iloc[:, 0].unique()}
    previous_agents = set(previous.get_level_values(0))
    changed = {agent for agent, _ in set(build_pair_keys(chosen)) ^ set(previous)}
    moved = [name for key, name in names.items() if key in changed and key in previous_agents]
    return (
        f"Since --previous, {len(previous_agents - names.keys()):,} left, "
        f"{len(changed - previous_agents):,} are newly assigned and {len(moved):,} changed"
        + (f": {format_list(moved)}." if moved else ".")
    )


def write_assignment(
    path: Path, pairs: pd.DataFrame, chosen: pd.Index, items: pd.DataFrame
) -> None:
    """Write the `chosen` rows of `pairs`, and a row without an item for each unassigned agent."""
    agent, item, preference = pairs.columns[:3]
    if "supervisor" in items and "supervisor" not in map(get_name_key, pairs.columns):
        pairs = pairs.assign(supervisor=pairs[item].map(items["supervisor"]))
    is_chosen = pairs.index.isin(chosen)
    is_unassigned = ~pairs[agent].isin(pairs[agent][is_chosen]) & ~pairs[agent].duplicated()
    table = pairs[is_chosen | is_unassigned].convert_dtypes()
    is_assigned = pd.Series(table.index.isin(chosen), table.index, name=ASSIGNED_COLUMN)
    if is_unassigned.any():
        varies = pairs.groupby(agent).nunique(dropna=False).max() > 1
        table.loc[~is_assigned, list({item, preference, *varies.index[varies]})] = pd.NA
    outcome_file.write_outcome(path, table, is_assigned.to_frame())
