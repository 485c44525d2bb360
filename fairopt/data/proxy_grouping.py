"""Groupings with a `ProxyAxis`, and the validation of its probabilities."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex, override

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.data.dataset import Dataset, Grouping, describe_groups
from fairopt.data.probability_validation import validate_distribution_columns
from fairopt.spec.proxy_groups import ProxyAxis, find_proxy_axis, remove_proxy_axis

ESTIMATORS = ("weighting", "least squares")


@dataclass(frozen=True, eq=False)
class ProxyGrouping(Grouping):
    """An entry for each group of `base`, each group of `axis` and each estimator, in that order.

    It is not a partition: `pattern_groups` is that of `base`. With an `estimator_count` of 1, an
    entry stands for all estimators.
    """

    base: Grouping
    axis: ProxyAxis
    estimator_count: int

    @property
    def _block_size(self) -> int:
        return len(self.axis.groups) * self.estimator_count

    @cached_property
    @override
    def representative_patterns(self) -> Ints:
        return np.repeat(self.base.representative_patterns, self._block_size)

    @cached_property
    @override
    def keys(self) -> list[tuple[Any, ...]]:
        """The values of `columns`, and then the estimator if there are several."""
        index = self.columns.index(self.axis)
        suffixes = [(name,) for name in ESTIMATORS] if self.estimator_count > 1 else [()]
        return [
            (*key[:index], group, *key[index:], *suffix)
            for key in self.base.keys
            for group in self.axis.groups
            for suffix in suffixes
        ]

    @override
    def match_groups(self, patterns: Bools) -> Bools:
        return np.repeat(self.base.match_groups(patterns), self._block_size)

    @override
    def map_to_coarser(self, coarser: Grouping) -> Ints:
        codes = super().map_to_coarser(coarser)
        if not isinstance(coarser, ProxyGrouping):
            return codes
        offsets = np.arange(self.size) % self._block_size
        return (
            codes * coarser._block_size + offsets * coarser.estimator_count // self.estimator_count
        )

    @override
    def split_by_estimator(self, coarser: Grouping) -> tuple[Ints, int]:
        if isinstance(coarser, ProxyGrouping):
            return super().split_by_estimator(coarser)
        count = self.estimator_count
        return self.map_to_coarser(coarser) * count + np.arange(self.size) % count, count

    @cached_property
    def _labels(self) -> list[str]:
        return describe_groups(self._level_names, [key[: len(self.columns)] for key in self.keys])

    @property
    def _level_names(self) -> list[str]:
        return ["group" if name == self.axis else name for name in self.columns]

    @override
    def describe_group(self, group: SupportsIndex) -> str:
        if self.estimator_count == 1:
            return self._labels[group]
        return f"{self._labels[group]} ({self.keys[group][-1]})"

    @override
    def build_index(self) -> pd.Index:
        names = [*self._level_names, "estimator"][: len(self.keys[0])]
        index = pd.MultiIndex.from_tuples(self.keys, names=names)
        return index if len(names) > 1 else index.get_level_values(0)


def get_grouping(
    dataset: Dataset, columns: Iterable[str], estimator_count: int = len(ESTIMATORS)
) -> Grouping:
    """Return the grouping of `dataset` by `columns`, which may include a `ProxyAxis`."""
    columns = tuple(dict.fromkeys(columns))
    base = dataset.get_grouping(remove_proxy_axis(columns))
    if (axis := find_proxy_axis(columns)) is None:
        return base
    size = base.size * len(axis.groups) * estimator_count
    return ProxyGrouping(dataset, columns, base.pattern_groups, size, base, axis, estimator_count)


def validate_proxy_columns(dataset: Dataset, axis: ProxyAxis) -> None:
    """Raise `DataError` unless the columns of `axis` are a distribution in each complete row."""
    key = ("sum", *axis.columns)
    if not dataset.has_column(key):
        total: Floats = validate_distribution_columns(dataset, axis.columns, "group")
        dataset.add_derived_column(key, total)
