"""SQL for a step function of the score: one comparison, or nested binary searches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from fairopt._util.arrays import Floats, Ints
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.distribution import DrawEmitter
from fairopt.rules.sql.expressions import (
    Sql,
    emit_binary_search,
    emit_case,
    emit_cast,
    emit_double,
    emit_double_array,
    emit_integer,
    emit_integer_array,
    join_operands,
)
from fairopt.rules.sql.group_lookup import emit_group_lookup


def emit_threshold_decision(
    reader: ColumnReader,
    score: str,
    uses: Sequence[str],
    thresholds: Mapping[tuple[Any, ...], float],
    actions: Sequence[Sql],
) -> Sql | None:
    """Return `actions[1]` if `score` reaches its cell's threshold, and `actions[0]` if not."""
    dialect, literals = reader.dialect, {c: emit_double(t) for c, t in thresholds.items()}
    if (threshold := emit_group_lookup(uses, literals, dialect)) is None:
        return None
    column = dialect.emit_column(score)
    is_selected = join_operands(exp.GTE, dialect.cast_to_double(column), threshold)
    index = join_operands(exp.Add, emit_cast(is_selected, "int"), emit_integer(1))
    action = dialect.emit_element(exp.Array(expressions=list(actions)), index)
    return emit_case((reader.emit_number_check(column), action))


def emit_interval_index(score: Sql, cell: Sql, cell_indices: Ints, lower_bounds: Floats) -> Sql:
    """Return the one-based index of the interval that contains `score` in the one-based `cell`."""
    cell_count = int(cell_indices[-1]) + 1
    starts = np.searchsorted(cell_indices, np.arange(cell_count + 1)).tolist()

    def emit_score_search(index: int) -> Sql:
        thresholds = list(map(emit_double, lower_bounds[starts[index] + 1 : starts[index + 1]]))
        return emit_binary_search(score, thresholds, emit_integer, offset=starts[index] + 1)

    later_cells = list(map(emit_integer, range(2, cell_count + 1)))
    return emit_binary_search(cell, later_cells, emit_score_search)


class IntervalDistribution:
    """The row of `distributions` at the one-based `interval_index`."""

    def __init__(self, interval_index: Sql, distributions: Floats, reader: ColumnReader) -> None:
        self._builder, self._distributions = reader.builder, distributions
        self._interval_index = self._builder.bind_expression("interval", interval_index)

    def emit_probabilities(self) -> list[Sql]:
        return [
            self._bind_element("probability", emit_double_array(probabilities))
            for probabilities in self._distributions.T
        ]

    def emit_action_index(self, emit_draw: DrawEmitter) -> Sql:
        """Search only the support of each interval, since an output grid has many actions."""
        distributions = self._distributions
        is_randomized = np.count_nonzero(distributions, axis=1) > 1
        fixed_actions = np.where(is_randomized, 0, distributions.argmax(axis=1) + 1)
        fixed_action = self._bind_element("fixed_action", emit_integer_array(fixed_actions))
        if not is_randomized.any():
            return fixed_action
        needs_draw = join_operands(exp.EQ, fixed_action, emit_integer(0))
        draw, intervals = emit_draw(needs_draw), np.flatnonzero(is_randomized)
        sampled_action = emit_binary_search(
            self._interval_index,
            [emit_integer(interval + 1) for interval in intervals[1:].tolist()],
            lambda rank: _emit_sampled_action(distributions[intervals[rank]], draw),
        )
        return emit_case((needs_draw, sampled_action), otherwise=fixed_action)

    def _bind_element(self, name: str, array: Sql) -> Sql:
        element = self._builder.dialect.emit_element(array, self._interval_index)
        return self._builder.bind_expression(name, element)


def _emit_sampled_action(distribution: Floats, draw: Sql) -> Sql:
    support = np.flatnonzero(distribution)[::-1].tolist()  # low draws map to the last action
    tail_sums = list(map(emit_double, np.cumsum(distribution[support])[:-1]))
    return emit_binary_search(draw, tail_sums, lambda rank: emit_integer(support[rank] + 1))
