"""Translates a ranking rule to SQL, in which a window function sorts each query."""

from collections.abc import Sequence
from typing import Protocol

from sqlglot import exp

from fairopt._util.arrays import Floats
from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.families.rankings.draws import LIST_DRAW_MODULUS, LIST_KEY_PREFIX
from fairopt.families.rankings.lists import ListSettings
from fairopt.families.rankings.quotas import QuotaTable
from fairopt.families.rankings.scores import ScoreTerm, list_term_starts
from fairopt.rules.cells import CellKeys, list_known_values
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.dialects import get_dialect
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_cast,
    emit_double,
    emit_double_array,
    emit_integer,
    emit_integer_array,
    join_operands,
)
from fairopt.rules.sql.query import emit_uniform_hash, split_table_name
from fairopt.rules.sql.query_builder import QueryBuilder
from fairopt.spec.prefix_quota import SHARE_TOLERANCE
from fairopt.spec.ranking_measures import NORMALIZED_GAIN
from fairopt.spec.validation import validate_column_name, validate_integer

_ZERO, _ONE = emit_integer(0), emit_integer(1)


class RankingParameters(Protocol):
    """The fields of a `RankingRule`."""

    @property
    def settings(self) -> ListSettings: ...
    @property
    def terms(self) -> Sequence[ScoreTerm]: ...
    @property
    def offsets(self) -> Floats: ...
    @property
    def queries(self) -> CellKeys | None: ...
    @property
    def quotas(self) -> QuotaTable | None: ...
    @property
    def randomize(self) -> bool: ...


class RankingSqlEmitter:
    """Mirrors `rank_items`. If one row of a query is invalid, all its rows get NULL."""

    def __init__(
        self, rule: RankingParameters, dialect_name: str, seed: int | None, id: str | None
    ) -> None:
        if rule.randomize and (seed is None or id is None):
            raise SpecError(
                t"this rule draws its offsets and breaks ties at random, so to_sql requires "
                t"{Parameter('seed')} and {Parameter('id')}, a column that identifies the items "
                t"of a query. For a deterministic rule, solve with {Parameter('randomize', False)}."
            )
        self._rule, self._dialect = rule, get_dialect(dialect_name)
        self._builder = QueryBuilder(self._dialect, has_windows=True)
        self._reader, self._bind = ColumnReader(self._builder), self._builder.bind_expression
        self._seed = validate_integer(seed, "seed=") if rule.randomize else 0
        self._id = None if id is None else validate_column_name(id, "id=")
        self._partition: list[Sql] = []
        if (query := rule.settings.query) is not None:
            text = self._dialect.cast_to_text(self._dialect.emit_column(query))
            is_blank = join_operands(
                exp.EQ, self._dialect.trim_whitespace(text), self._dialect.emit_text("")
            )
            key = emit_case((is_blank, exp.null()), otherwise=text)
            self._partition = [self._reader.require_value("query", query, key)]

    def build_query(self, cutoffs: Floats, table: str | Sequence[str], name: str) -> str:
        """`cutoffs` has the draws at which each block moves on to its next offset vector."""
        rule, source = self._rule, self._dialect.emit_table(split_table_name(table))
        cells = [self._read_cell(term.columns, term.keys) for term in rule.terms]
        values = [self._read_feature(term) for term in rule.terms]
        vector = self._emit_vector(cutoffs)
        summands = []
        for start, term, cell, value in zip(
            list_term_starts(rule.terms), rule.terms, cells, values, strict=False
        ):
            array = emit_double_array(rule.offsets[:, start : start + len(term.keys)].ravel())
            row_start = join_operands(exp.Mul, vector, emit_integer(len(term.keys)))
            offset = self._dialect.emit_element(array, join_operands(exp.Add, row_start, cell))
            summands.append(offset if value is None else join_operands(exp.Mul, offset, value))
        order = [
            self._bind(
                "negated_score", exp.Neg(this=exp.Paren(this=self._builder.emit_sum(summands)))
            )
        ]
        if quotas := rule.quotas:
            classes = emit_integer_array(quotas.group_classes)
            cell = self._read_cell(quotas.columns, quotas.keys)
            order.append(self._bind("class", self._dialect.emit_element(classes, cell)))
        if not rule.randomize:
            order += [key for key in (*cells, *values) if isinstance(key, exp.Column)]
        if self._id is not None:
            order.append(self._emit_tie_draw(self._id))
        position = self._bind("rank", self._emit_window(emit_call("ROW_NUMBER"), order))
        if quotas:
            position = self._emit_quota_position(quotas, position, order[1])
        is_valid = emit_call("COALESCE", self._reader.guard_decision(_ONE), _ZERO)
        are_all_valid = self._bind("is_valid", self._emit_window(emit_call("MIN", is_valid)))
        result = emit_case((join_operands(exp.EQ, are_all_valid, _ONE), emit_cast(position, "int")))
        return self._builder.build_select(source, validate_column_name(name, "name="), result)

    def _emit_window(self, function: Sql, order: Sequence[Sql] = ()) -> Sql:
        keys = exp.Order(expressions=[exp.Ordered(this=key) for key in order]) if order else None
        return exp.Window(this=function, partition_by=list(self._partition), order=keys)

    def _read_cell(self, columns: Sequence[str], keys: CellKeys) -> Sql:
        if not columns:
            return _ONE
        cell = self._reader.read_cell(columns, keys, list_known_values(columns, keys))
        return self._reader.require_value("cell", (tuple(columns), tuple(keys)), cell)

    def _read_feature(self, term: ScoreTerm) -> Sql | None:
        if term.feature != NORMALIZED_GAIN:
            return None if term.feature is None else self._reader.read_number(term.feature)
        settings = self._rule.settings
        number = self._reader.read_number(settings.relevance)
        relevance = self._reader.require_value(
            "gain", None, emit_case((join_operands(exp.GTE, number, _ZERO), number))
        )
        by_relevance = self._emit_window(emit_call("ROW_NUMBER"), [exp.Neg(this=relevance)])
        rank = self._bind("ideal_rank", emit_cast(by_relevance, "int"))
        logarithm = emit_call("LN", emit_cast(join_operands(exp.Add, rank, _ONE), "double"))
        weight = _divide(emit_call("LN", emit_double(2)), logarithm)
        if settings.position_weights is not None:
            weight = self._dialect.emit_element(emit_double_array(settings.position_weights), rank)
        if settings.position_count is not None:
            is_visible = join_operands(exp.LTE, rank, emit_integer(settings.position_count))
            weight = emit_case((is_visible, weight), otherwise=emit_double(0))
        gains = emit_call("SUM", join_operands(exp.Mul, relevance, weight))
        ideal = self._bind("ideal_dcg", self._emit_window(gains))
        divisor = emit_case((join_operands(exp.GT, ideal, _ZERO), ideal), otherwise=emit_double(1))
        return self._bind("normalized_gain", _divide(relevance, divisor))

    def _emit_hash(self, *parts: Sql) -> Sql:
        return emit_uniform_hash(self._seed, join_operands(exp.DPipe, *parts), self._dialect)

    def _emit_tie_draw(self, id: str) -> Sql:
        parts, query = [self._reader.read_id(id)], self._rule.settings.query
        if id == query:
            raise SpecError(
                t"{Parameter('id')} is the query column. Pass one that identifies a query's items."
            )
        if query is not None:
            parts[:0] = [self._reader.read_id(query), self._dialect.emit_text(":")]
        return self._bind("tie_draw", self._emit_hash(*parts))

    def _emit_vector(self, cutoffs: Floats) -> Sql:
        """Return the zero-based index of the offset vector that the row's list draws."""
        query = self._rule.settings.query
        block = self._read_cell([str(query)], self._rule.queries) if self._rule.queries else _ONE
        if not len(cutoffs):
            return _ZERO
        if query is None:
            prefix, modulus = (
                self._dialect.emit_text(LIST_KEY_PREFIX),
                emit_double(LIST_DRAW_MODULUS),
            )
            item_draw = self._emit_hash(prefix, self._reader.read_id(str(self._id)))
            integer = emit_cast(
                emit_call("FLOOR", join_operands(exp.Mul, item_draw, modulus)), "bigint"
            )
            total = self._emit_window(emit_call("SUM", integer))
            remainder = join_operands(exp.Mod, total, emit_integer(LIST_DRAW_MODULUS))
            draw = _divide(emit_cast(remainder, "double"), modulus)
        else:
            draw = self._emit_hash(self._reader.read_id(query))
        draw = self._bind("draw", draw)
        branches = (
            (
                join_operands(
                    exp.LT, draw, self._dialect.emit_element(emit_double_array(row), block)
                ),
                emit_integer(index),
            )
            for index, row in enumerate(cutoffs)
        )
        return self._bind("vector", emit_case(*branches, otherwise=emit_integer(len(cutoffs))))

    def _emit_quota_position(self, quotas: QuotaTable, rank: Sql, row_class: Sql) -> Sql:
        """Return the position that `enforce_quotas` gives, in closed form.

        Let slack(t) be t minus the number of lower-ranked items with a deadline of at most t. The
        minimum of slack from an item's own deadline on is the number of positions that are free for
        it, and it takes the position after the last t whose slack is less.
        """
        size = visible = self._bind("size", self._emit_window(emit_call("COUNT", _ONE)))
        if (count := self._rule.settings.position_count) is not None:
            visible = self._bind("visible", emit_call("LEAST", size, emit_integer(count)))
        length = exp.column("_fairopt_length")
        slack: list[Sql] = [length]
        deadlines = []
        for index, group in enumerate(quotas.protected_groups.tolist()):
            is_member = join_operands(exp.EQ, row_class, emit_integer(index))
            members = emit_call("COUNT", emit_case((is_member, _ONE)))
            total = self._bind("supply", self._emit_window(members))
            preceding = self._bind("class_rank", self._emit_window(members, [rank]))
            is_enough = join_operands(
                exp.GTE, total, _emit_floor(quotas.strict_shares[group], visible)
            )
            self._reader.require_value("is_enough", index, emit_case((is_enough, _ONE)))
            floor = _emit_floor(quotas.shares[group], emit_call("LEAST", length, visible))
            due = join_operands(exp.Sub, emit_call("LEAST", floor, total), preceding)
            slack.append(emit_call("GREATEST", due, _ZERO))
            numerator = join_operands(exp.Sub, preceding, emit_double(SHARE_TOLERANCE))
            limit = emit_call("CEIL", _divide(numerator, emit_double(quotas.shares[group])))
            is_binding = join_operands(exp.And, is_member, join_operands(exp.LTE, limit, visible))
            deadlines.append((is_binding, emit_cast(limit, "bigint")))
        deadline = self._bind("deadline", emit_case(*deadlines, otherwise=size))
        value, aggregate = join_operands(exp.Sub, *slack), self._dialect.aggregate_range
        least = aggregate("MIN", value, length.name, deadline, size)
        free_count = self._bind("free_count", emit_call("LEAST", rank, least))
        earlier = emit_case((join_operands(exp.LT, value, free_count), length))
        last = aggregate("MAX", earlier, length.name, _ZERO, join_operands(exp.Sub, deadline, _ONE))
        return join_operands(exp.Add, last, _ONE)


def _divide(numerator: Sql, denominator: Sql) -> Sql:
    return exp.Paren(
        this=exp.Div(this=exp.Paren(this=numerator), expression=denominator, typed=False)
    )


def _emit_floor(share: float, length: Sql) -> Sql:
    product = join_operands(exp.Mul, emit_double(share), length)
    return emit_call("FLOOR", join_operands(exp.Add, product, emit_double(SHARE_TOLERANCE)))
