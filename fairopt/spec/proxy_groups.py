"""Groups that are known only as a probability per row."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fairopt.errors import SpecError
from fairopt.spec.validation import (
    Argument,
    Columns,
    set_fields,
    validate_action_columns,
    validate_column_names,
)


@dataclass(frozen=True, init=False, repr=False)
class ProxyGroups:
    """Groups whose membership is estimated, to pass as `by=` in place of a column.

    A group's mean has two estimators, both linear in the rule. Weighting by the probabilities is
    unbiased if the decision is independent of the group given the proxy. Least squares on them is
    unbiased if it is independent of the proxy given the group. A requirement must hold under both.

    Parameters
    ----------
    columns : mapping
        Maps each of two or more groups to the column of its probability. The probabilities must be
        calibrated, and sum to 1 in each row.

    Raises
    ------
    SpecError
        If there are fewer than two groups, or two share a column.

    Examples
    --------
    >>> data = pd.DataFrame({"p_a": [0.8, 0.8, 0.2, 0.2], "p_b": [0.2, 0.2, 0.8, 0.8]})
    >>> groups = fo.ProxyGroups({"a": "p_a", "b": "p_b"})
    >>> rates = fo.evaluate(fo.selection_rate.by(groups), data, pd.Series([0.4, 0.4, 0.7, 0.7]))
    >>> rates["a"].round(2).to_dict()
    {'weighting': 0.46, 'least squares': 0.3}
    """

    columns: Mapping[Hashable, str]

    def __init__(self, columns: Mapping[Any, str]) -> None:
        validated = validate_action_columns(columns, "ProxyGroups")
        if len(validated) < 2 or len(set(validated.values())) < len(validated):
            raise SpecError(
                "ProxyGroups needs two or more groups, each with its own probability column. For "
                "one probability p, add a column with 1 - p."
            )
        set_fields(self, columns=frozendict(validated))

    def __repr__(self) -> str:
        return f"ProxyGroups({dict(self.columns)})"


class ProxyAxis(str):
    """A `ProxyGroups` in a tuple of grouping columns. No column of the data has its name."""

    groups: tuple[Hashable, ...]
    columns: tuple[str, ...]

    def __new__(cls, columns: Mapping[Hashable, str]) -> Self:
        axis = super().__new__(cls, f"proxy({', '.join(columns.values())})")
        axis.groups, axis.columns = tuple(columns), tuple(columns.values())
        return axis

    def list_items(self) -> list[tuple[Hashable, str]]:
        return list(zip(self.groups, self.columns, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return ProxyAxis, (dict(self.list_items()),)


type GroupColumns = Columns | ProxyGroups | Iterable[str | ProxyGroups]


def validate_group_columns(by: GroupColumns | None, argument: Argument) -> tuple[str, ...]:
    """Return the names in `by`, with a `ProxyGroups` converted to its `ProxyAxis`."""
    entries: Any = [by] if isinstance(by, ProxyGroups) else by
    if isinstance(entries, list | tuple):
        entries = [ProxyAxis(e.columns) if isinstance(e, ProxyGroups) else e for e in entries]
    names = validate_column_names(entries, argument)
    find_proxy_axis(names)
    return names


def find_proxy_axis(columns: Iterable[str]) -> ProxyAxis | None:
    """Return the `ProxyAxis` among `columns`, if any. Raise `SpecError` if there are several."""
    axes = [name for name in columns if isinstance(name, ProxyAxis)]
    if len(axes) > 1:
        raise SpecError(
            "the intersections of two ProxyGroups need joint probabilities. Give one ProxyGroups "
            "with a column per intersection."
        )
    return axes[0] if axes else None


def remove_proxy_axis(columns: Iterable[str]) -> tuple[str, ...]:
    """Return the categorical columns among `columns`."""
    return tuple(name for name in columns if not isinstance(name, ProxyAxis))


def expand_proxy_axis(columns: Iterable[str]) -> tuple[str, ...]:
    """Return `columns` with a `ProxyAxis` replaced by its probability columns."""
    parts = (name.columns if isinstance(name, ProxyAxis) else (name,) for name in columns)
    return tuple(name for part in parts for name in part)
