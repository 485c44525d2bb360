"""Distributions of a rule's input columns, and their shift between two tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.formatting import format_number, quote_value
from fairopt.data.dataset import Dataset
from fairopt.spec.serialization import register_record

_MIN_PEOPLE = 100  # a profile of fewer would disclose their values
_MAX_SAMPLED_ROWS = 20_000
_MAX_CATEGORIES = 50
_BIN_COUNT = 10
_MIN_SHARE = 1e-4  # keeps the index finite if a bin is empty
_SHIFT_COLUMNS = ["stability_index", "p_value", "before", "now"]


@register_record(
    "column_profile", bins="bins", shares="shares", mean="mean", sample_size="sample_size"
)
@dataclass(frozen=True)
class ColumnProfile:
    """The share of people in each of `bins`: categories or, if `mean` is set, upper bounds."""

    bins: tuple[Any, ...]
    shares: tuple[float, ...]
    mean: float | None
    sample_size: float


class ColumnSample:
    """What the profiles of a dataset are computed from. Copying it is cheap, and sorting is not."""

    def __init__(self, dataset: Dataset, numbers: Iterable[str], categories: Iterable[str]) -> None:
        rows: Any = slice(None)
        if dataset.row_count > _MAX_SAMPLED_ROWS:
            rows = np.random.default_rng(0).integers(0, dataset.row_count, _MAX_SAMPLED_ROWS)
        self._numbers = {name: dataset.get_numeric_column(name)[rows].copy() for name in numbers}
        ones = np.ones(min(dataset.row_count, _MAX_SAMPLED_ROWS))
        self._counts, self._weights = (
            ones if name is None else dataset.get_numeric_column(name)[rows].copy()
            for name in (dataset.count, dataset.weight)
        )
        self._totals = {
            name: (values, sum_by(dataset.codes[name], dataset.get_totals(), len(values)))
            for name in categories
            if 0 < len(values := dataset.values.get(name, [])) <= _MAX_CATEGORIES
        }
        self._people_count = float(dataset.sample_counts.sum())

    def compute_profiles(
        self, reference: Mapping[str, ColumnProfile] | None = None
    ) -> dict[str, ColumnProfile]:
        """Return each column's profile. A numeric column gets the bins of `reference`, if given."""
        if reference is None and self._people_count < _MIN_PEOPLE:
            return {}
        weights = self._counts * self._weights
        sample_size = float(weights.sum() ** 2 / (weights @ self._weights))  # Kish's
        profiles = {}
        for name, values in self._numbers.items():
            if reference is not None and name not in reference:
                continue
            levels = np.arange(1, _BIN_COUNT) / _BIN_COUNT
            edges = (
                np.unique(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
                if reference is None
                else np.array(reference[name].bins[:-1])
            )
            totals = sum_by(np.searchsorted(edges, values), weights, len(edges) + 1)
            mean = float(np.average(values, weights=weights))
            bins = (*edges.tolist(), np.inf)
            profiles[name] = ColumnProfile(bins, _normalize_totals(totals), mean, sample_size)
        size = self._people_count * sample_size / float(self._counts.sum())
        for name, (categories, totals) in self._totals.items():
            profile = ColumnProfile(tuple(categories), _normalize_totals(totals), None, size)
            profiles.setdefault(name, profile)
        return profiles


def _normalize_totals(totals: Floats) -> tuple[float, ...]:
    return tuple((totals / totals.sum()).tolist())


def tabulate_shifts(
    before: Mapping[str, ColumnProfile], now: Mapping[str, ColumnProfile]
) -> pd.DataFrame:
    """Return each column's population stability index, and a chi-square test of homogeneity."""
    rows = {name: _compare_profiles(before[name], now[name]) for name in before if name in now}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="column"), _SHIFT_COLUMNS)


def _compare_profiles(before: ColumnProfile, now: ColumnProfile) -> tuple[float, float, str, str]:
    bins = list(dict.fromkeys([*before.bins, *now.bins]))
    by_bin = [dict(zip(each.bins, each.shares, strict=True)) for each in (before, now)]
    shares = np.array([[each.get(key, 0.0) for key in bins] for each in by_bin])
    old, new = np.maximum(shares, _MIN_SHARE)
    counts = shares[:, shares.any(axis=0)] * [[before.sample_size], [now.sample_size]]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    p_value = scipy.special.chdtrc(max(counts.shape[1] - 1, 1), statistic)
    if before.mean is not None and now.mean is not None:
        texts = [f"mean {format_number(mean, 4)}" for mean in (before.mean, now.mean)]
    else:
        changed = len(bins) - 1 - int(np.abs(new - old).round(12)[::-1].argmax())
        texts = [f"{share:.1%} {quote_value(bins[changed])}" for share in shares[:, changed]]
    return float((new - old) @ np.log(new / old)), float(p_value), texts[0], texts[1]
