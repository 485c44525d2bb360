"""The protocol by which a rule supports SQL, and the action distributions that it returns."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from sqlglot import exp

from fairopt._util.arrays import Floats
from fairopt.errors import SpecError
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_double,
    emit_integer,
    join_operands,
)
from fairopt.rules.sql.query_builder import QueryBuilder

type DrawEmitter = Callable[[Sql], Sql]
"""Maps a condition to the row's uniform draw, which is computed only where the condition holds."""


class SqlDistribution(Protocol):
    """A row's distribution over actions, as SQL expressions."""

    def emit_probabilities(self) -> list[Sql]:
        """Return the probability of each action."""

    def emit_action_index(self, emit_draw: DrawEmitter) -> Sql:
        """Return the one-based index of the sampled action. Low draws map to the last action."""


@runtime_checkable
class SupportsSql(Protocol):
    """A rule that `to_sql` can compile."""

    def emit_distribution(self, reader: ColumnReader) -> SqlDistribution:
        """Return the action distribution of a row whose columns `reader` reads."""


@runtime_checkable
class SupportsShortSql(Protocol):
    """A rule that may be one CASE expression, which checks its own inputs."""

    def emit_decision(self, reader: ColumnReader, actions: Sequence[Sql]) -> Sql | None:
        """Return the row's entry of `actions`, or None if the rule has no such form."""


class DenseDistribution:
    """A distribution with one expression per action."""

    def __init__(self, probabilities: Sequence[Sql], builder: QueryBuilder) -> None:
        self._builder = builder
        self._probabilities = [builder.bind_expression("probability", p) for p in probabilities]

    def emit_probabilities(self) -> list[Sql]:
        return self._probabilities

    def emit_action_index(self, emit_draw: DrawEmitter) -> Sql:
        builder, probabilities = self._builder, self._probabilities
        tail_sums = [
            builder.bind_expression("tail", builder.emit_sum(probabilities[action:][::-1]))
            for action in range(len(probabilities))
        ]
        largest = emit_call("GREATEST", *probabilities, emit_double(0))
        draw = emit_draw(join_operands(exp.LT, largest, tail_sums[0]))
        branches = []
        for action, tail_sum in reversed(list(enumerate(tail_sums))):
            # The lowest action in the support absorbs the round-off error of the sum.
            is_lowest = join_operands(exp.EQ, tail_sum, tail_sums[0])
            is_drawn = join_operands(exp.Or, is_lowest, join_operands(exp.LT, draw, tail_sum))
            branches.append((is_drawn, emit_integer(action + 1)))
        return emit_case(*branches)


def emit_rule_distribution(rule: object, reader: ColumnReader) -> SqlDistribution:
    """Return the distribution of `rule`. Raise `SpecError` unless it implements `SupportsSql`."""
    if not isinstance(rule, SupportsSql):
        raise SpecError(
            "to_sql supports threshold, regression and price rules. This rule depends on a fitted "
            "model or on stored rows, so run rule.decide in Python and store the result."
        )
    return rule.emit_distribution(reader)


def emit_constant(action: int, action_count: int, reader: ColumnReader) -> SqlDistribution:
    """Return the point mass on the zero-based index `action`."""
    probabilities = [emit_double(index == action) for index in range(action_count)]
    return DenseDistribution(probabilities, reader.builder)


def emit_mixture(rules: Sequence[object], weights: Floats, reader: ColumnReader) -> SqlDistribution:
    """Return the convex combination of the distributions of `rules`."""
    weighted = [
        [
            join_operands(exp.Mul, emit_double(weight), probability)
            for probability in emit_rule_distribution(rule, reader).emit_probabilities()
        ]
        for weight, rule in zip(weights, rules, strict=True)
    ]
    sums = [reader.builder.emit_sum(terms) for terms in zip(*weighted, strict=True)]
    return DenseDistribution(sums, reader.builder)
