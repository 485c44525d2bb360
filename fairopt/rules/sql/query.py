"""Assembles the query from a rule's action distribution and each row's hashed draw."""

from collections.abc import Sequence
from typing import Any

from sqlglot import exp

from fairopt._util.messages import Parameter
from fairopt.data.column_validation import create_flat_index
from fairopt.errors import SpecError
from fairopt.rules.sampling import HASH_BITS
from fairopt.rules.sql.column_reader import ColumnReader
from fairopt.rules.sql.dialects import Dialect, get_dialect
from fairopt.rules.sql.distribution import SupportsShortSql, emit_rule_distribution
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_cast,
    emit_double,
    emit_integer,
    join_operands,
)
from fairopt.rules.sql.query_builder import QueryBuilder
from fairopt.spec.validation import validate_column_name, validate_integer


def build_decision_query(
    rule: object,
    actions: Sequence[Any],
    *,
    is_deterministic: bool,
    table: str | Sequence[str],
    seed: int | None,
    id: str | None,
    dialect_name: str,
    output_name: str,
) -> str:
    """Return the query of `Rule.to_sql` for a `rule` that implements `SupportsSql`."""
    dialect = get_dialect(dialect_name)
    source = dialect.emit_table(split_table_name(table))
    seed = None if seed is None else validate_integer(seed, "seed=")
    builder = QueryBuilder(dialect)
    reader = ColumnReader(builder)
    id_text = None if id is None else reader.read_id(validate_column_name(id, "id="))

    def emit_draw(is_randomized: Sql) -> Sql:
        # Hashing is the slowest step, and few rows are randomized.
        if is_deterministic:
            return emit_double(0)
        if seed is None or id_text is None:
            raise SpecError(
                t"this rule is randomized, so to_sql requires {Parameter('seed')} and "
                t"{Parameter('id')}, a column of identifiers. For a deterministic rule, solve "
                t"with {Parameter('randomize', False)}."
            )
        uniform = emit_uniform_hash(seed, id_text, dialect)
        return builder.bind_expression("draw", emit_case((is_randomized, uniform)))

    decision, literals = None, _emit_action_literals(actions, dialect)
    if isinstance(rule, SupportsShortSql):
        decision = rule.emit_decision(reader, literals)
    if decision is None:
        action_index = emit_rule_distribution(rule, reader).emit_action_index(emit_draw)
        decision = dialect.emit_element(exp.Array(expressions=literals), action_index)
    name = validate_column_name(output_name, "name=")
    return builder.build_select(source, name, reader.guard_decision(decision))


def split_table_name(table: object) -> tuple[str, ...]:
    parts = table.split(".") if isinstance(table, str) else table
    if not (
        isinstance(parts, list | tuple)
        and 1 <= len(parts) <= 3
        and all(isinstance(part, str) and part for part in parts)
    ):
        raise SpecError(
            "to_sql takes the name of a table or view, such as 'people', 'hr.people' or "
            "('hr', 'people'), with at most three parts. Register a frame or a query as a view."
        )
    return tuple(parts)


def emit_uniform_hash(seed: int, id_text: Sql, dialect: Dialect) -> Sql:
    """Return the SQL equivalent of `sampling.draw_by_id`."""
    digest = emit_call("MD5", join_operands(exp.DPipe, dialect.emit_text(f"{seed}:"), id_text))
    digits = emit_call("SUBSTR", digest, emit_integer(1), emit_integer(HASH_BITS // 4))
    integer = emit_cast(dialect.parse_hex(digits), "double")
    return join_operands(exp.Mul, integer, emit_double(2.0**-HASH_BITS))


def _emit_action_literals(actions: Sequence[Any], dialect: Dialect) -> list[Sql]:
    """Actions of mixed types become text, since a column has one type."""
    match create_flat_index(actions).dtype.kind:
        case "b":
            return [exp.Boolean(this=bool(action)) for action in actions]
        case "i":
            return list(map(emit_integer, actions))
        case "f":
            return list(map(emit_double, actions))
    return [dialect.emit_text(str(action)) for action in actions]
