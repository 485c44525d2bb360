"""Aggregates a lazy table in DuckDB, Polars or Spark, so that only group totals are fetched."""

from collections.abc import Iterable
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list, quote_value
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_COUNTS
from fairopt.data import column_validation
from fairopt.data.column_validation import ROW_COUNT
from fairopt.data.dataframe_adapters import convert_to_pandas
from fairopt.data.dataset import BIN_HIGH, BIN_LOW, SAMPLE_COUNT, Dataset, get_second_moment_column
from fairopt.errors import DataError
from fairopt.spec.validation import validate_column_name

BIN = "<bin>"
_SCORE, _TOTAL_WEIGHT, _VALID = "<score>", "<mass>", "<valid>"
_MAX_EXACT_INTEGER = 2**53


class LazyAggregator:
    """Aggregates a lazy table by `categories` and by bins of `score`.

    An aggregated row has its number of samples in `SAMPLE_COUNT`, and the means of `weight` and of
    `value_columns` under their own names. Additive measures are then equal to those on raw rows.
    Rows that lack a value column other than `score` are aggregated apart, with a mean of NaN.
    """

    def __init__(
        self,
        data: Any,
        categories: Iterable[str],
        score: str | None,
        value_columns: Iterable[str],
        count: str | None,
        weight: str | None,
    ) -> None:
        self.score, self.count, self.weight = score, count, weight
        self._categories = list(dict.fromkeys(categories))
        self._value_columns = [
            name for name in dict.fromkeys(value_columns) if name not in (*self._categories, weight)
        ]
        parameters = ((count, Parameter("count")), (weight, Parameter("weight")))
        self._weight_columns = [
            validate_column_name(name, parameter)
            for name, parameter in parameters
            if name is not None
        ]
        complete_columns = [*self._weight_columns, *filter(None, [score])]
        self._numeric_columns = list(dict.fromkeys([*complete_columns, *self._value_columns]))
        self._nullable = [name for name in self._value_columns if name not in complete_columns]
        table: nw.LazyFrame[Any] = nw.from_native(data)
        self._schema = table.collect_schema()
        names = list(dict.fromkeys([*self._categories, *self._numeric_columns]))
        for name in names:
            column_validation.get_column(pd.DataFrame(columns=self._schema.names()), name)
            if "." in name and table.implementation.is_spark_like():
                raise DataError(
                    f"Spark reads the dot in column {quote_value(name)} as a field. "
                    "Rename the column."
                )
        for name in self._numeric_columns:
            if not ((dtype := self._schema[name]).is_numeric() or dtype == nw.Boolean):
                raise DataError(f"column {quote_value(name)} holds {dtype}. Convert it to numbers.")
        self._table = table.select(names)

    def fetch_head(self, name: str, row_count: int) -> pd.Series[Any]:
        """Return the first `row_count` values of the column `name`."""
        values = _cast_to_float(name) if name in self._numeric_columns else nw.col(name)
        return _collect_frame(self._table.select(values).head(row_count))[name]

    def aggregate_rows(
        self, bin_index: nw.Expr | None = None, row_filter: nw.Expr | None = None
    ) -> pd.DataFrame:
        """Aggregate the rows that satisfy `row_filter`, by category and `bin_index`.

        Both arguments are built from `get_score_expression()`.
        """
        table = self._table if row_filter is None else self._table.filter(row_filter)
        keys, sums = self._build_keys(), self._build_sums()
        totals = [nw.len().alias(ROW_COUNT), *(nw.col(name).sum() for name in sums)]
        if self.score is not None:
            assert bin_index is not None
            keys[BIN], sums[_SCORE] = bin_index, self.get_score_expression()
            totals += [nw.col(_SCORE).min().alias(BIN_LOW), nw.col(_SCORE).max().alias(BIN_HIGH)]
        if self._weight_columns:  # drop rows of zero count or weight, but keep invalid ones
            table = table.filter(
                self._has_positive_weight() | ~self._build_validity_check(self._weight_columns)
            )
        if self._numeric_columns:  # invalid rows are grouped under a null key
            last_key = next(reversed(keys), _VALID)
            is_valid = nw.all_horizontal(
                *map(self._is_valid, self._numeric_columns), ignore_nulls=False
            )
            keys[last_key] = nw.when(is_valid).then(keys.get(last_key, 0))
        if keys or sums:
            table = table.with_columns(**keys, **sums)
        grouped = table.group_by(*self._categories, *keys).agg(totals)
        aggregates = _collect_frame(grouped.head(MAX_COUNTS + 1))
        if len(aggregates) > MAX_COUNTS:
            raise DataError(
                f"counting by {format_list(self._categories)} leaves over {MAX_COUNTS:,} rows. Use "
                "fewer or coarser columns."
            )
        if row_filter is None and (
            aggregates.empty or aggregates[list(keys)].isna().any(axis=None)
        ):
            self._raise_for_invalid_rows()
        return self._convert_to_means(aggregates)

    def get_score_expression(self) -> nw.Expr:
        assert self.score is not None
        return _cast_to_float(self.score)

    def _build_keys(self) -> dict[str, nw.Expr]:
        """Group by the sign of each value column, so that absolute sums can be recovered."""
        keys = {}
        for index, name in enumerate(self._value_columns):
            keys[f"<sign {index}>"] = _fill_missing(name) < 0
            if name in self._nullable:
                keys[f"<missing {index}>"] = _is_missing(name)
        return keys

    def _build_sums(self) -> dict[str, nw.Expr]:
        sums = {} if self.count is None else {SAMPLE_COUNT: _cast_to_float(self.count)}
        weights: Any = sums.get(SAMPLE_COUNT, 1.0)
        if self.weight is not None:
            weights = sums[_TOTAL_WEIGHT] = _cast_to_float(self.weight) * weights
            sums["<squared weight>"] = _cast_to_float(self.weight) * weights
        for index, name in enumerate(self._value_columns):
            sums[f"<sum {index}>"] = _fill_missing(name) * weights
            sums[f"<squares {index}>"] = _fill_missing(name) * _fill_missing(name) * weights
        return sums

    def _convert_to_means(self, aggregates: pd.DataFrame) -> pd.DataFrame:
        counts = aggregates.get(SAMPLE_COUNT, aggregates[ROW_COUNT]).astype(float)
        weights, means = aggregates.get(_TOTAL_WEIGHT, counts), {SAMPLE_COUNT: counts}
        if self.weight is not None and self.weight not in self._categories:
            means[self.weight] = weights / counts
            means[get_second_moment_column(self.weight)] = aggregates["<squared weight>"] / weights
        for index, name in enumerate(self._value_columns):
            total = aggregates[f"<sum {index}>"]
            means[name] = total / weights
            if name in self._nullable:
                means[name] = means[name].mask(aggregates[f"<missing {index}>"].astype(bool))
            ratio = aggregates[f"<squares {index}>"] / total
            means[get_second_moment_column(name)] = ratio.where(total != 0, 0.0)
        if self.score is not None:
            low, high = aggregates[BIN_LOW], aggregates[BIN_HIGH]
            means |= {BIN_LOW: low, BIN_HIGH: high, BIN: aggregates[BIN]}
            if self.score not in (*self._categories, self.weight):
                means[self.score] = means.get(self.score, low).clip(low, high)
        rows = pd.Index(aggregates[ROW_COUNT], name=ROW_COUNT)
        return aggregates[self._categories].assign(**means).set_axis(rows)

    def _is_valid(self, name: str) -> nw.Expr:
        valid = _cast_to_float(name).is_finite()
        if self._schema[name] in (nw.Int64, nw.UInt64, nw.Int128, nw.UInt128):
            valid &= _cast_to_float(name).abs() <= float(_MAX_EXACT_INTEGER)
        if name in self._nullable:
            return valid | _is_missing(name)
        return valid & (_cast_to_float(name) >= 0) if name in self._weight_columns else valid

    def _build_validity_check(self, names: Iterable[str]) -> nw.Expr:
        checks = (self._is_valid(name).fill_null(False) for name in names)
        return nw.all_horizontal(*checks, ignore_nulls=False)

    def _has_positive_weight(self) -> nw.Expr:
        return nw.all_horizontal(
            *(_cast_to_float(n) > 0 for n in self._weight_columns), ignore_nulls=False
        )

    def _raise_for_invalid_rows(self) -> NoReturn:
        """Fetch an example of each invalid value, so that `Dataset` raises its usual error."""
        for name in self._numeric_columns:
            table = self._table.filter(~self._build_validity_check([name]))
            value = _cast_to_float(name)
            if self._weight_columns and name not in self._weight_columns:
                table = table.filter(self._has_positive_weight())
            example = nw.when(value.is_finite()).then(-1.0).otherwise(value)
            if is_integer := self._schema[name].is_integer():
                overflow_value = 2.0 * _MAX_EXACT_INTEGER
                example = (
                    nw.when(value.abs() > float(_MAX_EXACT_INTEGER))
                    .then(overflow_value)
                    .otherwise(example)
                )
            grouped = (
                table.select(example.alias(name)).group_by(name).agg(nw.len().alias(ROW_COUNT))
            )
            examples = _collect_frame(grouped).set_index(ROW_COUNT)
            if is_integer and examples[name].notna().all():
                examples = examples.astype(np.int64)
            count, weight = (name if name == each else None for each in (self.count, self.weight))
            Dataset(examples, (), count, weight).get_numeric_column(name)
        for name in self._weight_columns:
            maxima = _collect_frame(self._table.select(_cast_to_float(name).max())).dropna()
            Dataset(maxima, (), name)
        raise column_validation.create_no_rows_error()


def _cast_to_float(name: str) -> nw.Expr:
    return nw.col(name).cast(nw.Float64)


def _is_missing(name: str) -> nw.Expr:
    # DuckDB folds is_nan to false from Parquet statistics, which omit NaN.
    value = _cast_to_float(name)
    return (~value.is_finite() & (value.abs() != np.inf)).fill_null(True)


def _fill_missing(name: str) -> nw.Expr:
    return nw.when(_is_missing(name)).then(0.0).otherwise(_cast_to_float(name))


def _collect_frame(query: nw.LazyFrame[Any]) -> pd.DataFrame:
    return convert_to_pandas(query.collect())
