"""Resolves the limits of a constraint to a lower and an upper bound for each group."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.data.dataset import Dataset, Grouping
from fairopt.data.proxy_grouping import get_grouping
from fairopt.errors import DataError
from fairopt.spec.constraints import Limit, LimitConstraint
from fairopt.spec.measures import GroupLimitedMeasure


class GroupViolation(NamedTuple):
    """The `value` of the group with this `key` and `label`, which violates its `limit`."""

    key: Hashable
    label: str
    limit: float
    value: float


def resolve_limits(
    clause: LimitConstraint, groups: Grouping, strict: bool = True
) -> tuple[Floats, Floats]:
    """Return the lower and upper limit of each of `groups`, infinite where there is none.

    If `strict` is true, a key that matches no row raises `DataError`, unless it cannot matter.
    """
    keyed = get_grouping(groups.dataset, clause.key_columns, estimator_count=1)
    codes = groups.map_to_coarser(keyed)
    lower = _resolve_limit(clause.low, keyed, -np.inf, strict)
    upper = _resolve_limit(clause.high, keyed, np.inf, strict)
    return lower[codes], upper[codes]


def encode_pattern_limits(measure: GroupLimitedMeasure, dataset: Dataset) -> list[Ints]:
    """Return, for each mapping of `measure`, a code per pattern. Equal limits share a code."""
    groups = dataset.get_grouping(measure.columns)
    limits = (_resolve_limit(limit, groups, np.inf, strict=False) for limit in measure.limits)
    return [np.unique(each, return_inverse=True)[1][groups.pattern_groups] for each in limits]


def list_group_violations(
    clause: LimitConstraint, groups: Grouping, violated: Ints, values: Floats, limits: Floats
) -> list[GroupViolation]:
    """Return an entry per key for the indices `violated`. The last index of each key is used."""
    keyed = get_grouping(groups.dataset, clause.key_columns, estimator_count=1)
    index_by_code = dict(zip(groups.map_to_coarser(keyed)[violated], violated, strict=True))
    return [
        GroupViolation(
            keyed.keys[code] if len(keyed.columns) > 1 else keyed.keys[code][0],
            keyed.describe_group(code),
            float(limits[index]),
            float(values[index]),
        )
        for code, index in sorted(index_by_code.items())
    ]


def _resolve_limit(limit: Limit, groups: Grouping, default: float, strict: bool) -> Floats:
    if not isinstance(limit, Mapping):
        return np.full(groups.size, default if limit is None else limit)
    indices = _find_group_indices(limit, groups, strict=False)
    values, is_present = np.fromiter(limit.values(), float), indices >= 0
    # If every group has a limit, a further key is no misspelling, and an empty group has a total
    # of 0, which may satisfy it.
    is_complete = len(np.unique(indices[is_present])) == groups.size
    is_valid = is_present | (is_complete & (np.sign(default) * values >= 0))
    if strict and not is_valid.all():
        _find_group_indices(compress(limit, ~is_valid), groups, strict=True)
    limits = np.full(groups.size, default)
    limits[indices[is_present]] = values[is_present]
    return limits


def _find_group_indices(keys: Iterable[Hashable], groups: Grouping, strict: bool) -> Ints:
    """Return the index of the group that each key names, or -1 if there is none."""
    index_by_key = {key: index for index, key in enumerate(groups.keys)}
    dataset, columns, indices = groups.dataset, groups.columns, []
    for key in keys:
        values = key if isinstance(key, tuple) and len(columns) > 1 else (key,)
        if values not in index_by_key:
            values = tuple(map(dataset.convert_literal, columns, values, strict=True))
        if strict and values not in index_by_key:
            pairs = zip(columns, values, strict=True)
            dataset.require_values(tuple((c, (v,)) for c, v in pairs if c in dataset.values))
            raise DataError(f"no row has {key!r} in the columns {list(columns)}. Remove its limit.")
        indices.append(index_by_key.get(values, -1))
    return np.array(indices, dtype=np.intp)
