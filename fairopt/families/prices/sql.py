"""SQL for price rules. Scores are summed in the order of `RowFeatures`, so ties agree exactly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from fairopt._util.arrays import Floats
from fairopt.families.prices.action_scores import ALL_ROWS, OffsetGroups, OffsetLayout
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_double,
    emit_double_array,
    emit_integer,
    join_operands,
)

_ROUND_OFF_TOLERANCE = 1e-13  # relative to the magnitude of a score's terms
_MIN_EXPONENT = -100.0  # negligible against any draw; PostgreSQL raises an error if EXP underflows


class PriceSqlEmitter:
    """Emits action probabilities, starting from the scores under `offsets[0]`.

    An ineligible action has the score NULL, which GREATEST ignores.
    """

    def __init__(
        self,
        reader: ColumnReader,
        layout: OffsetLayout,
        action_count: int,
        known_values: Mapping[str, tuple[Any, ...]],
        offsets: Floats,
    ) -> None:
        self._reader, self._builder = reader, reader.builder
        self._layout, self._actions, self._offsets = layout, range(action_count), offsets
        for name, values in known_values.items():
            reader.read_code(name, values)
        self._group_indices = {
            grouping: self._emit_group_index(grouping, known_values)
            for grouping in dict.fromkeys(term.grouping for term in layout.terms)
        }
        self._factors = {
            term.feature: list(map(reader.read_number, term.feature)) for term in layout.terms
        }
        self._is_eligible = {
            action: reader.read_flag(name) for action, name in layout.eligibility_columns.items()
        }
        self._scores = self._emit_scores(offsets[0])
        self._best_score = self._emit_maximum(self._scores)
        self._best_action = self._emit_argmax(self._scores, self._best_score)

    def emit_point_mass(self) -> list[Sql]:
        """Return probability 1 for the best action."""
        return [_emit_weight_if_best(self._best_action, action, 1) for action in self._actions]

    def emit_mixture(self, weights: Floats) -> list[Sql]:
        """Return the total weight of the offset vectors under which each action is best."""
        is_tied = self._emit_tie_condition(self._emit_max_score_change())
        best_actions = [self._best_action]
        for offsets in self._offsets[1:]:
            scores = self._emit_scores(offsets, is_tied)
            best_score = self._emit_maximum(scores, is_tied)
            best_actions.append(self._emit_argmax(scores, best_score, is_tied))
        components = list(zip(best_actions, weights, strict=True))
        probabilities = [
            self._builder.emit_sum([_emit_weight_if_best(b, action, w) for b, w in components])
            for action in self._actions
        ]
        return self._restrict_to_ties(is_tied, probabilities)

    def emit_softmax(self, width: float, tie_offsets: Floats) -> list[Sql]:
        """Return the softmax, under `tie_offsets`, of the actions within `width` of the best."""
        bind = self._builder.bind_expression
        is_tied = self._emit_tie_condition(emit_double(width))
        min_score = join_operands(exp.Sub, self._best_score, emit_double(width))
        tie_scores = self._emit_scores(tie_offsets, is_tied)
        logits = [
            bind("logit", emit_case((join_operands(exp.GTE, score, min_score), tie_score)))
            for score, tie_score in zip(self._scores, tie_scores, strict=True)
        ]
        max_logit, powers = self._emit_maximum(logits), []
        for logit in logits:
            exponent = join_operands(exp.Sub, logit, max_logit)
            is_in_range = join_operands(exp.GT, exponent, emit_double(_MIN_EXPONENT))
            power = emit_case((is_in_range, emit_call("EXP", exponent)), otherwise=emit_double(0))
            powers.append(bind("power", power))
        total = bind("total", emit_call("NULLIF", self._builder.emit_sum(powers), emit_double(0)))
        probabilities = [exp.Div(this=power, expression=total, typed=True) for power in powers]
        return self._restrict_to_ties(is_tied, probabilities)

    def _restrict_to_ties(self, is_tied: Sql, probabilities: Sequence[Sql]) -> list[Sql]:
        pairs = zip(probabilities, self.emit_point_mass(), strict=True)
        return [emit_case((is_tied, tied), otherwise=untied) for tied, untied in pairs]

    def _emit_group_index(
        self, grouping: OffsetGroups, known_values: Mapping[str, tuple[Any, ...]]
    ) -> Sql:
        """Return the one-based index of the row's offset within a term."""
        reader, no_group = self._reader, emit_integer(len(grouping.keys) + 1)
        cell = reader.read_cell(grouping.columns, grouping.keys, known_values)
        index = emit_call("COALESCE", cell, no_group)
        for name, accepted in grouping.conditions:
            values = known_values[name]
            mask = exp.Array(expressions=[exp.Boolean(this=value in accepted) for value in values])
            is_match = reader.dialect.emit_element(mask, reader.read_code(name, values))
            index = emit_case((is_match, index), otherwise=no_group)
        return self._builder.bind_expression("group", index)

    def _emit_scores(self, offsets: Floats, condition: Sql | None = None) -> list[Sql]:
        """Return each action's score under `offsets`, or NULL where `condition` is false."""
        summands: list[list[Sql]] = [[] for _ in self._actions]
        for index, term in enumerate(self._layout.terms):
            term_offsets = offsets[self._layout.get_slice(index)]
            if not term_offsets.any():
                continue
            if term.grouping == ALL_ROWS:
                summand = emit_double(term_offsets[0])
            else:
                summand = self._reader.dialect.emit_element(
                    emit_double_array(term_offsets), self._group_indices[term.grouping]
                )
            if term.feature:
                product = join_operands(exp.Mul, *self._factors[term.feature])
                summand = join_operands(exp.Mul, summand, product)
            summands[term.action].append(summand)
        return [
            self._bind_if("score", condition, _emit_if(self._is_eligible.get(action), score))
            for action, score in enumerate(map(self._builder.emit_sum, summands))
        ]

    def _emit_maximum(self, scores: Sequence[Sql], condition: Sql | None = None) -> Sql:
        return self._bind_if("maximum", condition, emit_call("GREATEST", *scores))

    def _emit_argmax(
        self, scores: Sequence[Sql], maximum: Sql, condition: Sql | None = None
    ) -> Sql:
        """Break exact ties in favor of the default action, then of the lowest index."""
        branches = [
            (join_operands(exp.EQ, scores[action], maximum), emit_integer(action))
            for action in dict.fromkeys([self._layout.default_action, *self._actions])
        ]
        return self._bind_if("argmax", condition, emit_case(*branches))

    def _emit_tie_condition(self, width: Sql) -> Sql:
        """Return whether at least two scores are within `width` of the best."""
        gaps = (join_operands(exp.Sub, self._best_score, score) for score in self._scores)
        zero, one = emit_integer(0), emit_integer(1)
        indicators = [
            emit_case((join_operands(exp.LTE, gap, width), one), otherwise=zero) for gap in gaps
        ]
        is_tied = join_operands(exp.GT, self._builder.emit_sum(indicators), one)
        return self._builder.bind_expression("is_tied", is_tied)

    def _emit_max_score_change(self) -> Sql:
        """Return an upper bound on the margin that another offset vector could overturn."""
        offsets = self._offsets
        round_off = _ROUND_OFF_TOLERANCE * np.abs(offsets).max(axis=0)
        changes = 2 * np.abs(offsets - offsets[0]).max(axis=0) + round_off
        change_by_feature = dict.fromkeys(self._factors, 0.0)
        for index, term in enumerate(self._layout.terms):
            change_by_feature[term.feature] += changes[self._layout.get_slice(index)].max()
        bounds = [
            emit_call("ABS", join_operands(exp.Mul, emit_double(change), *self._factors[feature]))
            for feature, change in change_by_feature.items()
        ]
        return self._builder.bind_expression("max_change", self._builder.emit_sum(bounds))

    def _bind_if(self, name: str, condition: Sql | None, value: Sql) -> Sql:
        return self._builder.bind_expression(name, _emit_if(condition, value))


def _emit_if(condition: Sql | None, value: Sql) -> Sql:
    return value if condition is None else emit_case((condition, value))


def _emit_weight_if_best(best_action: Sql, action: int, weight: float) -> Sql:
    is_best = join_operands(exp.EQ, best_action, emit_integer(action))
    return emit_case((is_best, emit_double(weight)), otherwise=emit_double(0))
