"""Convert rules, solutions, columns and Series to offer probabilities on a common index."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats
from fairopt._util.formatting import format_count, format_list, quote_value, suggest_name
from fairopt.api.solution import Solution
from fairopt.data import column_validation
from fairopt.data.dataframe_adapters import Frame, coerce_to_pandas
from fairopt.data.label_encoding import parse_boolean
from fairopt.data.probability_validation import validate_probabilities
from fairopt.errors import DataError, SpecError
from fairopt.rules.rule import Rule
from fairopt.spec.decision import NO_TASK

type PerTask = Mapping[Any, Any] | pd.DataFrame
"""A dict from tasks to numbers, column names or Series, or a DataFrame with a column per task."""


class OfferProbabilities:
    """`probabilities[t, i]` is the probability that `tasks[t]` makes an offer to row `index[i]`."""

    def __init__(self, offers: object, data: Frame | None) -> None:
        self._data = None if data is None else column_validation.coerce_frame(data)
        sources = _normalize_offers(coerce_to_pandas(offers, find_pandas_index(self._data)))
        self._default_index = find_pandas_index(self._data, *sources.values())
        columns = {task: self._resolve_column(task, source) for task, source in sources.items()}
        if not columns:
            raise SpecError('there are no offers. Pass at least one, as in {"job": "job_chance"}.')
        if (index := find_pandas_index(self._data, *columns.values())) is None:
            raise DataError("every offer is a scalar, so the rows are unknown. Pass data= too.")
        self.tasks, self.index = list(columns), index
        self.probabilities: Floats = np.array(
            [validate_probabilities(self._align_column(*item)) for item in columns.items()]
        )

    def collect_task_values(self, values: object, argument: str, allow_negative: bool) -> Floats:
        """Return a number per task and row. It may be missing where the offer probability is 0.

        `argument` names the parameter in error messages.
        """
        values = coerce_to_pandas(values, self.index)
        if not isinstance(values, Mapping | pd.DataFrame):
            raise SpecError(f"{argument} takes a dict from tasks to numbers or columns.")
        sources = normalize_task_mapping(values)
        self.require_each_task(list(sources), argument)
        rows = []
        for task, probability in zip(self.tasks, self.probabilities, strict=True):
            series = self._align_column(task, self._resolve_column(task, sources[task]))
            rows.append(column_validation.parse_numeric_column(series, probability > 0))
            if not allow_negative:
                column_validation.raise_if_invalid(
                    series, rows[-1] < 0, "has negative values", f"{argument} must be nonnegative."
                )
        return np.array(rows)

    def require_each_task(self, names: list[Any], argument: str) -> None:
        """Raise SpecError unless `names` is a permutation of `tasks`."""
        for name in names:
            if name not in self.tasks:
                hint = suggest_name(name, self.tasks)
                raise SpecError(f"{argument} names the unknown task {quote_value(name)}.{hint}")
        if invalid := [task for task in self.tasks if names.count(task) != 1]:
            raise SpecError(
                f"{argument} omits or repeats {format_list(invalid)}. Name each task once."
            )

    def _resolve_column(self, task: Any, source: object) -> pd.Series[Any] | Real:
        source = coerce_to_pandas(source, self._default_index)
        if isinstance(source, Solution) and self._data is None:
            return _get_positive_probability(task, source.probabilities, source.rule)
        source = source.rule if isinstance(source, Solution) else source
        if isinstance(source, str | Rule):
            if self._data is None:
                raise DataError(f"{quote_value(task)} is a column name or a rule. Pass data= too.")
            if isinstance(source, str):
                return column_validation.get_column(self._data, source)
            return _get_positive_probability(task, source.probabilities(self._data), source)
        if isinstance(source, pd.DataFrame):
            return _get_positive_probability(task, source, None)
        if isinstance(source, pd.Series):
            return pd.Series(source, name=task)
        if isinstance(source, Real):
            return source
        raise DataError(
            f"{quote_value(task)} has the unsupported type {type(source).__name__}. Pass a rule, "
            "a solution, a column name, a Series or a number."
        )

    def _align_column(self, task: Any, column: pd.Series[Any] | Real) -> pd.Series[Any]:
        index = self.index
        if not isinstance(column, pd.Series):
            return pd.Series(float(column), index, name=task)
        if column.index.equals(index):
            return column
        is_absent: Bools = ~index.isin(column.index)
        if is_absent.any():
            reason = f"lacks index labels ({column_validation.describe_rows(index, is_absent)})"
        elif not column.index.is_unique:
            reason = "has repeated index labels, so its rows cannot be aligned"
        elif self._data is None and len(column) != len(index):
            first_task = quote_value(self.tasks[0])
            reason = f"has {format_count(len(column), 'row')}, and {first_task} has {len(index):,}"
        else:
            return column.reindex(index)
        raise DataError(f"{quote_value(task)} {reason}. Use the same index for every input.")


def find_pandas_index(*values: object) -> pd.Index | None:
    """Return the index of the first DataFrame or Series in `values`."""
    return next((v.index for v in values if isinstance(v, pd.DataFrame | pd.Series)), None)


def normalize_task_mapping(values: PerTask) -> dict[Any, object]:
    if isinstance(values, pd.DataFrame):
        return {name: column_validation.get_column(values, name) for name in values.columns}
    return dict(values)


def _normalize_offers(offers: object) -> dict[Any, object]:
    if isinstance(offers, Mapping | pd.DataFrame) and not _is_action_distribution(offers):
        return normalize_task_mapping(offers)
    sources = offers if isinstance(offers, list | tuple) else [offers]
    return {f"offer {number}": source for number, source in enumerate(sources, 1)}


def _is_action_distribution(offers: PerTask) -> bool:
    """Return whether `offers` is a DataFrame of the mutually exclusive actions of one decision."""
    if not isinstance(offers, pd.DataFrame) or offers.shape[1] < 2 or offers.empty:
        return False
    return NO_TASK in offers or np.allclose(offers.sum(axis=1, numeric_only=True), 1)


def _get_positive_probability(
    task: Any, distributions: pd.DataFrame, rule: Rule | None
) -> pd.Series[Any]:
    """Return the column of the action that counts as an offer."""
    actions = list(distributions.columns)
    is_offer = [
        action != NO_TASK if NO_TASK in actions else parse_boolean(action) for action in actions
    ]
    if rule is not None and rule.is_binary_selection:
        is_offer = [False, True]
    if is_offer not in ([False, True], [True, False]):
        raise DataError(
            f"{quote_value(task)} has the actions {format_list(actions)}, so it is ambiguous which "
            "is the offer. Pass that column or, if they are independent offers, a dict of them."
        )
    column: pd.Series[Any] = distributions.iloc[:, is_offer.index(True)].rename(task)
    return column
