"""A validated DataFrame, with cached numeric columns, weights and covariate patterns."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints, round_for_exact_sums, sum_by
from fairopt._util.formatting import (
    escape_control_characters,
    format_list,
    quote_value,
    suggest_name,
)
from fairopt._util.messages import Parameter, Text
from fairopt.data import column_validation
from fairopt.data.column_validation import MISSING
from fairopt.data.label_encoding import parse_boolean
from fairopt.data.precision import round_to_dtype
from fairopt.errors import DataError
from fairopt.spec.validation import validate_column_name

type Feature = tuple[Hashable, ...]
"""A product of numeric columns. The empty tuple is the constant 1."""

type Conditions = tuple[tuple[str, tuple[object, ...]], ...]
"""A conjunction of (column, allowed values) pairs."""

SAMPLE_COUNT = "<people>"
"""The count column of an aggregated table."""
BIN_LOW, BIN_HIGH = "<bin low>", "<bin high>"
"""The columns of an aggregated table with the minimum and maximum score of each row's bin."""


def get_second_moment_column(name: Hashable) -> str:
    """Return the column of E[x^2] / E[x] in an aggregated table whose column `name` is E[x]."""
    return f"<{name} second moment>"


@dataclass(frozen=True)
class MaskedColumn:
    """A column that is zero, and may be missing, where the boolean column `flag` is false."""

    column: str
    flag: str

    def __str__(self) -> str:
        return self.column


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of a dataset into `size` groups by `columns`, sorted by their values."""

    dataset: Dataset
    columns: tuple[str, ...]
    pattern_groups: Ints
    size: int

    @cached_property
    def representative_patterns(self) -> Ints:
        """One pattern of each group."""
        patterns = np.empty(self.size, dtype=np.intp)
        patterns[self.pattern_groups] = np.arange(len(self.pattern_groups))
        return patterns

    @cached_property
    def row_groups(self) -> Ints:
        """The group of each row."""
        return self.pattern_groups.take(self.dataset.pattern_codes)

    @cached_property
    def keys(self) -> list[tuple[Any, ...]]:
        """The values of `columns` in each group."""
        dataset, patterns = self.dataset, self.representative_patterns
        values = [
            [dataset.values[c][code] for code in dataset.codes[c][patterns]] for c in self.columns
        ]
        return list(zip(*values, strict=True)) if values else [()]

    def map_to_coarser(self, coarser: Grouping) -> Ints:
        """Return, for each group, the group of `coarser` that contains it."""
        return coarser.pattern_groups[self.representative_patterns]

    def split_by_estimator(self, coarser: Grouping) -> tuple[Ints, int]:
        """Return a code per group, equal within one estimator and group of `coarser`.

        The second result is the number of codes for each group of `coarser`.
        """
        return self.map_to_coarser(coarser), 1

    def match_groups(self, patterns: Bools) -> Bools:
        """Return the mask of the groups that contain any pattern of the mask `patterns`."""
        return sum_by(self.pattern_groups, patterns, self.size) > 0

    def list_complete_groups(self) -> list[int]:
        """Return the groups that have a value in every column."""
        is_complete = self.dataset.match_complete(self.columns)[self.representative_patterns]
        return np.flatnonzero(is_complete).tolist()

    def describe_group(self, group: SupportsIndex) -> str:
        return self.describe_key(self.keys[group])

    def describe_key(self, key: Sequence[object]) -> str:
        return _format_key(self._prefixes, key)

    @cached_property
    def _prefixes(self) -> list[str]:
        return [_get_prefix(name, self.dataset.values[name]) for name in self.columns]

    def build_index(self) -> pd.Index:
        if len(self.columns) == 1:
            return column_validation.create_flat_index(
                [key[0] for key in self.keys], self.columns[0]
            )
        return pd.MultiIndex.from_tuples(self.keys, names=self.columns)


def describe_groups(names: Sequence[str], keys: Sequence[Sequence[object]]) -> list[str]:
    """Return a label for each of `keys`, which hold values of the columns `names`."""
    prefixes = [_get_prefix(name, [key[index] for key in keys]) for index, name in enumerate(names)]
    return [_format_key(prefixes, key) for key in keys]


def _get_prefix(name: str, values: Sequence[object]) -> str:
    """Return 'name = ' if `values` are numbers or short codes, and '' if they are words."""
    values = [value for value in values if value != MISSING]
    texts = [value for value in values if isinstance(value, str) and not value[:1].isdigit()]
    has_word = any(len(text) > 3 and text[0].isalpha() for text in texts)
    return "" if has_word and len(texts) == len(values) else f"{name} = "


def _format_key(prefixes: Sequence[str], key: Sequence[object]) -> str:
    parts = (f"{prefix}{value}" for prefix, value in zip(prefixes, key, strict=True))
    return escape_control_characters(", ".join(parts)) or "everyone"


class Dataset:
    """Validated access to the columns of a DataFrame.

    Rows that agree in all `group_columns` share a covariate pattern. Sums are aggregated by pattern
    once, so the cost of each grouping depends on `pattern_count` and not on `row_count`.

    `source` is the input, and `frame` omits its rows of zero count or weight. `values[name]` lists
    the sorted values of a group column, and `codes[name]` has each pattern's index in that list.

    Only the columns in `nullable` may have missing values, which read as `MISSING` in a group
    column and as 0 in a numeric one. For each that has any, `missing[name]` masks those patterns.
    """

    allow_missing: tuple[str, ...] = ()
    """The nullable columns in which the user accepts missing values."""
    sampling_fraction = 1.0
    """The fraction of the input's samples in this dataset. Totals are divided by it."""

    def __init__(
        self,
        data: object,
        group_columns: Iterable[str] = (),
        count: str | None = None,
        weight: str | None = None,
        nullable: Collection[str] = (),
    ) -> None:
        self.frame = self.source = column_validation.coerce_frame(data)
        self.count, self.weight = count, weight
        self.nullable = [name for name in dict.fromkeys(nullable) if name not in (count, weight)]
        self.missing: dict[Hashable, Bools] = {}
        self._numeric_columns: dict[Hashable, Floats] = {}
        self._boolean_columns: dict[str, Bools] = {}
        self._weighted_values: dict[Feature, Floats | None] = {}
        self._totals: dict[tuple[Feature, bool], Floats] = {}
        self._groupings: dict[tuple[str, ...], Grouping] = {}
        self.kept_row_mask = self._drop_zero_weight_rows()
        self.row_count = len(self.frame)
        self._find_patterns(tuple(dict.fromkeys(group_columns)))

    def _drop_zero_weight_rows(self) -> Bools | None:
        """Drop rows of zero count or weight. Return the mask of the others, or None if all stay."""
        kept = np.ones(len(self.frame), dtype=bool)
        for name, keyword in ((self.count, "count"), (self.weight, "weight")):
            if name is not None:
                parameter = Parameter(keyword)
                values = self.get_numeric_column(validate_column_name(name, parameter))
                self.raise_if_invalid(
                    name, values < 0, "has negative values", t"{parameter} must be nonnegative."
                )
                kept &= values > 0
                if len(kept) and not kept.any():
                    raise DataError(f"column {name!r} is zero in every row, so no rows remain.")
        if kept.all():
            return None
        self.frame = self.frame[kept]
        self._numeric_columns.clear()
        return kept

    def _find_patterns(self, names: tuple[str, ...]) -> None:
        parts, sorted_values = [], []
        for name in names:
            codes, values = column_validation.encode_categories(
                column_validation.get_column(self.frame, name), name in self.nullable
            )
            order = column_validation.compute_sort_order(values)
            if (np.diff(order) < 0).any():
                codes = np.argsort(order).take(codes)
            parts.append((codes, max(len(values), 1)))
            sorted_values.append([values[code] for code in order.tolist()])
        null_masks = self._find_null_numbers(names)
        parts += [(mask.astype(np.intp), 2) for mask in null_masks.values()]
        self.pattern_codes, combinations = column_validation.combine_codes(parts, self.row_count)
        self.pattern_count = len(combinations[0]) if combinations else 1
        self.codes: dict[str, Ints] = {}
        self.values: dict[str, list[Any]] = {}
        for name, values, combination_codes in zip(
            names, sorted_values, combinations, strict=False
        ):
            present, self.codes[name] = np.unique(combination_codes, return_inverse=True)
            self.values[name] = [values[code] for code in present]
            if name in self.nullable and self.values[name][-1:] == [MISSING]:
                self.missing[name] = self.codes[name] == len(present) - 1
        for name, flags in zip(null_masks, combinations[len(names) :], strict=True):
            self.missing[name] = flags > 0

    def _find_null_numbers(self, group_columns: Collection[str]) -> dict[str, Bools]:
        """Return the null rows of each nullable column outside `group_columns` that has any."""
        masks = {
            name: column_validation.get_column(self.frame, name).isna().to_numpy()
            for name in self.nullable
            if name not in group_columns and name in self.frame.columns
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    def match_complete(self, names: Iterable[Hashable]) -> Bools:
        """Return the mask of the patterns that have a value in every column of `names`."""
        is_complete = np.ones(self.pattern_count, dtype=bool)
        for name in self.missing.keys() & set(names):
            is_complete &= ~self.missing[name]
        return is_complete

    def get_present_values(self, name: str) -> list[Any]:
        """Return `values[name]` without `MISSING`, or raise `DataError` if no other remains."""
        if name not in self.missing:
            return self.values[name]
        if len(self.values[name]) == 1:
            raise DataError(f"column {name!r} is missing in every row. Check the file.")
        return self.values[name][:-1]

    def count_missing(self) -> dict[str, float]:
        """Return the number of samples that lack each column in which any do."""
        return {str(name): float(self.sample_counts @ mask) for name, mask in self.missing.items()}

    def drop_incomplete_rows(self, names: Sequence[str]) -> Dataset:
        """Return the dataset of the rows that have a value in every column of `names`."""
        if (is_complete := self.match_complete(names)).all():
            return self
        if not is_complete.any():
            raise DataError(f"every row lacks a value in {format_list(names)}. Check the file.")
        frame = self.frame[is_complete[self.pattern_codes]]
        return Dataset(frame, self.values, self.count, self.weight, self.nullable)

    def take_samples(self, rows: Ints) -> Dataset:
        """Return a dataset of one sample per entry of `rows`, with the same pattern codes."""
        sample = copy(self)
        sample.frame = sample.source = self.frame.iloc[rows]
        sample.count = sample.kept_row_mask = None
        sample.row_count, sample.pattern_codes = len(rows), self.pattern_codes[rows]
        sample._numeric_columns = {
            name: values[rows] for name, values in self._numeric_columns.items()
        }
        sample._boolean_columns, sample._weighted_values = {}, {}
        sample._totals, sample._groupings = {}, {}
        for cached in ("sample_counts", "mean_weight"):
            vars(sample).pop(cached, None)
        sample.sampling_fraction = (
            self.sampling_fraction * len(rows) / float(self.sample_counts.sum())
        )
        return sample

    def raise_if_invalid(self, name: Hashable, rows: Bools, reason: Text, hint: Text) -> None:
        column_validation.raise_if_invalid(
            column_validation.get_column(self.frame, name), rows, reason, hint
        )

    def get_numeric_column(self, name: Hashable) -> Floats:
        """Return the column `name` as finite float64 values."""
        if name not in self._numeric_columns:
            column, mask = name, None
            if isinstance(name, MaskedColumn):
                column, mask = name.column, self.get_boolean_column(name.flag)
            elif name in self.missing:
                mask = ~self.missing[name][self.pattern_codes]
            series = column_validation.get_column(self.frame, column)
            self._numeric_columns[name] = column_validation.parse_numeric_column(series, mask)
        return self._numeric_columns[name]

    def get_boolean_column(self, name: str) -> Bools:
        """Return the column `name` as booleans, from any spelling that `parse_boolean` accepts."""
        if name not in self._boolean_columns:
            series = column_validation.get_column(self.frame, name)
            codes, values = column_validation.encode_categories(series)
            booleans = [parse_boolean(value) for value in values]
            is_invalid = np.array([boolean is None for boolean in booleans], dtype=bool)[codes]
            column_validation.raise_if_invalid(
                series, is_invalid, "is neither true nor false", "Use True/False or 1/0."
            )
            self._boolean_columns[name] = np.array(booleans, dtype=bool)[codes]
        return self._boolean_columns[name]

    def has_column(self, key: Hashable) -> bool:
        return key in self._numeric_columns

    def add_derived_column(self, key: Hashable, values: Floats) -> None:
        """Register `values` as the numeric column `key`."""
        self._numeric_columns[key] = values

    def get_second_factor(self, name: Hashable) -> Floats:
        """Return the values whose product with the column `name` is each row's mean square."""
        moment_column = get_second_moment_column(name)
        is_aggregated = moment_column in self.frame.columns
        return self.get_numeric_column(moment_column if is_aggregated else name)

    def compute_feature(self, feature: Feature) -> Floats | None:
        """Return the value of `feature` in each row, or None for the constant 1."""
        product: Floats | None = None
        for index, name in enumerate(feature):
            factor = (
                self.get_second_factor(name)
                if name in feature[:index]
                else self.get_numeric_column(name)
            )
            product = factor if product is None else product * factor
        return product

    def get_weighted_values(self, feature: Feature = ()) -> Floats | None:
        """Return count * weight * `feature` for each row, or None for the constant 1."""
        if feature not in self._weighted_values:
            weights = tuple(name for name in (self.count, self.weight) if name is not None)
            product = self.compute_feature(weights + feature)
            self._weighted_values[feature] = (
                None
                if product is None
                else round_for_exact_sums(product, self.pattern_codes, self.pattern_count)
            )
        return self._weighted_values[feature]

    def get_totals(self, feature: Feature = (), absolute: bool = False) -> Floats:
        """Return the sum of the weighted values, or of their absolute values, per pattern."""
        key = (feature, absolute and bool(feature))
        if key not in self._totals:
            values = self.get_weighted_values(feature)
            if key[1] and values is not None:
                values = np.abs(values)
            self._totals[key] = sum_by(self.pattern_codes, values, self.pattern_count)
        return self._totals[key]

    def is_signed(self, feature: Feature) -> bool:
        """Return whether `feature` is negative in any row."""
        return bool((self.get_totals(feature, absolute=True) != self.get_totals(feature)).any())

    @cached_property
    def sample_counts(self) -> Floats:
        """The number of samples of each pattern, ignoring sampling weights."""
        if self.weight is None:
            return self.get_totals()
        return sum_by(
            self.pattern_codes,
            self.compute_feature((self.count,) if self.count else ()),
            self.pattern_count,
        )

    @cached_property
    def mean_weight(self) -> float:
        """The mean sampling weight per sample."""
        return float(self.get_totals().sum() / self.sample_counts.sum())

    def get_grouping(self, names: Iterable[str]) -> Grouping:
        key = tuple(dict.fromkeys(names))
        if key not in self._groupings:
            parts = [(self.codes[name], max(len(self.values[name]), 1)) for name in key]
            pattern_groups, combinations = column_validation.combine_codes(
                parts, self.pattern_count
            )
            self._groupings[key] = Grouping(
                self, key, pattern_groups, len(combinations[0]) if key else 1
            )
        return self._groupings[key]

    def match_conditions(self, conditions: Conditions) -> Bools:
        """Return the mask of the patterns that satisfy `conditions`."""
        matches = np.ones(self.pattern_count, dtype=bool)
        for name, allowed_values in conditions:
            stored = [self.convert_literal(name, value) for value in allowed_values]
            is_allowed = np.array([value in stored for value in self.values[name]], dtype=bool)
            matches &= is_allowed[self.codes[name]]
        return matches

    def convert_literal(self, name: str, value: object) -> object:
        """Return `value` as the column `name` would store it: 0.7 is not float32(0.7)."""
        if not isinstance(value, float | np.floating | Decimal) or value in self.values[name]:
            return value
        if any(isinstance(stored, Decimal) for stored in self.values[name]):
            return Decimal(str(value))
        dtype = self.frame[name].dtype if name in self.frame.columns else None
        return round_to_dtype(float(str(value)), dtype)

    def require_values(self, conditions: Conditions) -> None:
        """Raise `DataError` if `conditions` name a value that no row has, usually a misspelling."""
        for name, allowed_values in conditions:
            for value in allowed_values:
                if self.convert_literal(name, value) not in self.values[name]:
                    raise DataError(
                        f"no row has {quote_value(value)} in column {name!r}."
                        + suggest_name(value, self.values[name])
                        + _describe_type_mismatch(name, value, self.values[name])
                    )

    def require_known_values(self, name: str, known: Sequence[object]) -> None:
        """Raise `DataError` if the column `name` has a value that is not in `known`."""
        known_values = set(known)
        if name in self.missing and MISSING not in known_values:
            hint = (
                t"The rule reads it, and was solved on no such row. Fill them in, or solve again "
                t"with such rows and {Parameter('allow_missing', [name])}."
            )
            rows = self.missing[name][self.pattern_codes]
            self.raise_if_invalid(name, rows, "has missing values", hint)
        for code, value in enumerate(self.values[name]):
            if value not in known_values:
                location = column_validation.describe_rows(
                    self.frame.index, (self.codes[name] == code)[self.pattern_codes]
                )
                present = [each for each in known if each != MISSING]
                raise DataError(
                    f"column {name!r} has the value {quote_value(value)} ({location}), which this "
                    f"rule was not solved for. Known values: {format_list(present)}. Correct the "
                    "value, or solve again with those rows included."
                )


def _describe_type_mismatch(name: str, value: object, present: Sequence[object]) -> str:
    """Return a hint if `value` is the text of a number in `present`, as in a table of quotas."""
    if isinstance(value, str) and value in map(str, present):
        return f" Text never equals a number: convert the column with .astype({{{name!r}: str}})."
    return ""
