"""Builds a query from named subexpressions, which the engine evaluates once per row."""

from collections.abc import Sequence

from sqlglot import exp

from fairopt.rules.sql.dialects import Dialect
from fairopt.rules.sql.expressions import Sql, emit_double, emit_integer, join_operands

_PREFIX = "_fairopt_"
_ROWS_ALIAS = f"{_PREFIX}rows"
_MAX_LAYER_WIDTH = 1000  # PostgreSQL selects at most 1,664 columns
_MAX_SUM_TERMS = 50  # parsers recurse on each term


class QueryBuilder:
    """Arranges bound expressions in layers of subqueries, in dependency order.

    Set `has_windows` if an expression is a window function, which must see all rows.
    """

    def __init__(self, dialect: Dialect, has_windows: bool = False) -> None:
        self.dialect, self._has_windows = dialect, has_windows
        self._layers: list[list[Sql]] = []
        self._layer_by_alias: dict[str, int] = {}

    def bind_expression(self, name: str, value: Sql) -> Sql:
        """Bind `value` in the first layer after its dependencies, and return its alias."""
        dependencies = (
            self._layer_by_alias.get(column.name, -1) for column in value.find_all(exp.Column)
        )
        layer = 1 + max(dependencies, default=-1)
        while layer < len(self._layers) and len(self._layers[layer]) == _MAX_LAYER_WIDTH:
            layer += 1
        if layer == len(self._layers):
            self._layers.append([])
        alias = f"{_PREFIX}{name}{len(self._layer_by_alias)}"
        self._layer_by_alias[alias] = layer
        self._layers[layer].append(exp.Alias(this=value, alias=exp.to_identifier(alias)))
        return exp.column(alias)

    def emit_sum(self, terms: Sequence[Sql]) -> Sql:
        """Return the sum of `terms`, evaluated from left to right."""
        add = self.dialect.emit_sum
        while len(terms) > _MAX_SUM_TERMS:
            terms = [
                self.bind_expression("sum", add(*terms[:_MAX_SUM_TERMS])),
                *terms[_MAX_SUM_TERMS:],
            ]
        return add(*terms) if terms else emit_double(0)

    def build_select(self, table: exp.Table, name: str, value: Sql) -> str:
        """Return a SELECT of the columns of `table`, and of `value` under the alias `name`."""
        rows = self._build_guarded_source(table, name)
        input_columns: Sql = exp.Star()
        output_name = self.dialect.emit_identifier(name)
        if not self._layers:
            return rows.select(exp.Alias(this=value, alias=output_name)).sql(self.dialect.name)
        layers = [(f"{_PREFIX}layer{number}", layer) for number, layer in enumerate(self._layers)]
        if self.dialect.can_exclude_columns:
            for alias, layer in layers:
                rows = _build_subquery([exp.Star(), *layer], rows, alias)
            input_columns = exp.Star(except_=[exp.column(alias) for alias in self._layer_by_alias])
        elif self._has_windows:
            # The input row is carried as one composite value, and expanded at the end.
            source, record = exp.column(_ROWS_ALIAS), f"{_PREFIX}record"
            rows = _build_subquery([exp.Star(), exp.alias_(source, record)], rows, _ROWS_ALIAS)
            for alias, layer in layers:
                rows = _build_subquery([exp.Star(), *layer], rows, alias).offset(0, copy=False)
            input_columns = exp.Dot(this=exp.Paren(this=exp.column(record)), expression=exp.Star())
        else:
            # Each layer is a nested scalar subquery, since lateral joins can take minutes.
            # OFFSET 0 stops the planner from inlining an expression at every reference.
            for alias, layer in reversed(layers):
                row = exp.Select(expressions=layer).offset(0, copy=False)
                value = _build_subquery([value], row, alias).subquery(copy=False)
        result = exp.Alias(this=value, alias=output_name)
        return _build_subquery([input_columns, result], rows, _ROWS_ALIAS).sql(self.dialect.name)

    def _build_guarded_source(self, table: exp.Table, name: str) -> exp.Select:
        """Select from `table` with an ambiguous reference if it already has a column `name`.

        Otherwise the result would have two such columns, and a client could read the old one. The
        join matches no row and is optimized away; its alias is a hint in the engine's error.
        """
        duplicate = exp.select(
            exp.Alias(this=emit_integer(1), alias=self.dialect.emit_identifier(name))
        )
        always_false = join_operands(
            exp.And, exp.false(), join_operands(exp.Is, self.dialect.emit_column(name), exp.null())
        )
        return (
            exp.select(exp.Column(this=exp.Star(), table=exp.to_identifier(_ROWS_ALIAS)))
            .from_(exp.alias_(table, _ROWS_ALIAS, table=True))
            .join(
                duplicate.subquery("pass_another_name_to_to_sql"), on=always_false, join_type="left"
            )
        )


def _build_subquery(columns: list[Sql], source: exp.Select, alias: str) -> exp.Select:
    return exp.Select(expressions=columns).from_(source.subquery(alias, copy=False), copy=False)
