"""SQL for scorecards. Points are summed in the order of `ScorecardInputs`, so ties agree."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from fairopt._util.arrays import Floats
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.distribution import DenseDistribution, DrawEmitter
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_double,
    emit_double_array,
    emit_integer,
    join_operands,
)


class ScorecardDistribution:
    """Applies `scorecards[k]` with `probabilities[k]` at the one-based index `cell`."""

    def __init__(
        self,
        reader: ColumnReader,
        layout: ScorecardLayout,
        scorecards: Sequence[Scorecard],
        probabilities: Floats,
        cell: Sql,
    ) -> None:
        self._reader, self._builder, self._layout = reader, reader.builder, layout
        self._probabilities, self._cell = probabilities, cell
        self._numbers = list(map(reader.read_number, layout.columns))
        self._action_indices = list(map(self._emit_selected_action, scorecards))

    def emit_probabilities(self) -> list[Sql]:
        components = list(zip(self._action_indices, self._probabilities, strict=True))

        def emit_probability(action: int) -> Sql:
            terms = [
                emit_case(
                    (join_operands(exp.EQ, index, emit_integer(action + 1)), self._look_up(values)),
                    otherwise=emit_double(0),
                )
                for index, values in components
            ]
            return self._builder.emit_sum(terms)

        return list(map(emit_probability, range(self._layout.action_count)))

    def emit_action_index(self, emit_draw: DrawEmitter) -> Sql:
        if len(self._action_indices) == 1:
            return self._action_indices[0]
        distribution = DenseDistribution(self.emit_probabilities(), self._builder)
        return distribution.emit_action_index(emit_draw)

    def _look_up(self, cell_values: Floats) -> Sql:
        if len(cell_values) == 1:
            return emit_double(cell_values[0])
        return self._reader.dialect.emit_element(emit_double_array(cell_values), self._cell)

    def _emit_points(self, weights: Floats) -> Sql:
        return self._builder.emit_sum(
            [
                join_operands(exp.Mul, emit_double(weights[index]), self._numbers[index])
                for index in np.flatnonzero(weights)
            ]
        )

    def _emit_selected_action(self, scorecard: Scorecard) -> Sql:
        """Return the one-based index of the action that `scorecard` selects."""
        bind, layout = self._builder.bind_expression, self._layout
        points = [bind("points", self._emit_points(weights)) for weights in scorecard.weights]
        thresholds = list(map(self._look_up, scorecard.thresholds.T))
        if layout.is_ordered:
            branches = [
                (join_operands(exp.LT, points[0], threshold), emit_integer(index))
                for index, threshold in enumerate(thresholds, 1)
            ]
            return bind("action", emit_case(*branches, otherwise=emit_integer(layout.action_count)))
        margins = [join_operands(exp.Sub, *pair) for pair in zip(points, thresholds, strict=True)]
        for action, name in layout.eligibility_columns.items():  # GREATEST ignores NULL
            margins[action] = emit_case((self._reader.read_flag(name), margins[action]))
        margins = [bind("margin", margin) for margin in margins]
        maximum = bind("maximum", emit_call("GREATEST", *margins))
        branches = [
            (join_operands(exp.EQ, margins[action], maximum), emit_integer(action + 1))
            for action in layout.tie_order
        ]
        return bind("action", emit_case(*branches))
