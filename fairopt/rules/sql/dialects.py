"""Engine-specific SQL. Array indices are one-based in every dialect."""

import re

from sqlglot import exp

from fairopt._util.formatting import format_list, quote_value
from fairopt.errors import SpecError
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_cast,
    emit_integer,
    is_one_of,
    join_operands,
)

INTEGER_TYPES = (
    *("tinyint", "smallint", "int", "integer", "bigint", "hugeint"),
    *("utinyint", "usmallint", "uinteger", "ubigint", "uhugeint"),
)
FLOAT32_TYPES = ("float", "real")
FLOAT_TYPES = (*FLOAT32_TYPES, "double", "double precision")
DECIMAL_TYPES = ("decimal", "numeric")
BOOLEAN_TYPES = ("boolean",)


class Dialect:
    """The default syntax, which each engine overrides where it differs."""

    name: str
    can_exclude_columns = True
    binary_collation = "C"
    # A regex class of the characters for which str.isspace is true, which Arrow also trims.
    whitespace = r"[\t-\r\x1c-\x1f\x85\pZ]"
    replace_all_flags: tuple[str, ...] = ("g",)

    def emit_text(self, value: str) -> Sql:
        return exp.Literal.string(_reject_null_character(value))

    def emit_identifier(self, name: str) -> exp.Identifier:
        return exp.Identifier(this=_reject_null_character(name), quoted=True)

    def emit_column(self, name: str) -> Sql:
        return exp.Column(this=self.emit_identifier(name))

    def emit_table(self, parts: tuple[str, ...]) -> exp.Table:
        names = map(self.emit_identifier, reversed(parts))
        return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))

    def get_full_type_name(self, value: Sql) -> Sql:
        """Return the type name at run time, since the schema is unknown to the query builder."""
        return emit_call("LOWER", emit_call("TYPEOF", value))

    def get_type_name(self, value: Sql) -> Sql:
        """Return the type name without its precision and scale."""
        name = self.get_full_type_name(value)
        return emit_call("SPLIT_PART", name, self.emit_text("("), emit_integer(1))

    def match_type(self, value: Sql, pattern: str) -> Sql:
        return self.match_regex(self.get_full_type_name(value), pattern)

    def has_type(self, value: Sql, types: tuple[str, ...]) -> Sql:
        return is_one_of(self.get_type_name(value), types)

    def match_regex(self, text: Sql, pattern: str) -> Sql:
        return exp.RegexpLike(this=text, expression=self.emit_text(pattern))

    def cast_to_text(self, value: Sql) -> Sql:
        """Return text that compares byte by byte, whatever the column's collation."""
        collation = exp.Identifier(this=self.binary_collation, quoted=True)
        return exp.Paren(this=exp.Collate(this=emit_cast(value, "text"), expression=collation))

    def trim_whitespace(self, text: Sql) -> Sql:
        """Remove what `str.strip` removes. The default set of TRIM differs between engines."""
        trimmed = self.replace_matches(text, f"^{self.whitespace}+|{self.whitespace}+$", "")
        # Most values start and end with visible ASCII, and skip the much slower regex.
        are_visible = (
            exp.Between(
                this=emit_call("ASCII", end),
                low=emit_integer(ord("!")),
                high=emit_integer(ord("~")),
            )
            for end in (text, emit_call("RIGHT", text, emit_integer(1)))
        )
        return emit_case((join_operands(exp.And, *are_visible), text), otherwise=trimmed)

    def collapse_whitespace(self, text: Sql) -> Sql:
        """Return the equivalent of `" ".join(text.split())`."""
        return emit_call("TRIM", self.replace_matches(text, f"{self.whitespace}+", " "))

    def replace_matches(self, text: Sql, pattern: str, replacement: str) -> Sql:
        arguments = map(self.emit_text, (replacement, *self.replace_all_flags))
        return emit_call("REGEXP_REPLACE", text, self.emit_pattern(pattern), *arguments)

    def emit_pattern(self, pattern: str) -> Sql:
        return self.emit_text(pattern)

    def convert_to_lowercase(self, text: Sql) -> Sql:
        return emit_call("LOWER", text)

    def try_cast(self, value: Sql, type_name: str) -> Sql:
        return exp.TryCast(this=value, to=exp.DataType.build(type_name), safe=True)

    def cast_to_double(self, value: Sql) -> Sql:
        """Convert `value` to the nearest double."""
        return self.try_cast(value, "double")

    def emit_sum(self, first: Sql, *others: Sql) -> Sql:
        return join_operands(exp.Add, first, *others)

    def emit_element(self, array: Sql, index: Sql) -> Sql:
        return exp.Bracket(this=exp.Paren(this=array), expressions=[index], offset=1)

    def emit_array_index(self, array: Sql, value: Sql) -> Sql:
        """Return the index of `value` in `array`, or NULL if it is absent."""
        return emit_call("ARRAY_POSITION", array, value)

    def aggregate_range(self, function: str, value: Sql, name: str, low: Sql, high: Sql) -> Sql:
        """Return the "MIN" or "MAX" of `value` over the integers `name` from `low` to `high`."""
        mapping = exp.Lambda(this=value, expressions=[exp.to_identifier(name)], colon=True)
        values = emit_call("LIST_TRANSFORM", emit_call("GENERATE_SERIES", low, high), mapping)
        return emit_call(f"LIST_{function}", values)

    def parse_hex(self, digits: Sql) -> Sql:
        return emit_cast(join_operands(exp.DPipe, self.emit_text("0x"), digits), "bigint")


class DuckDB(Dialect):
    name = "duckdb"

    def cast_to_double(self, value: Sql) -> Sql:
        # In DuckDB 1.4, the direct cast of a long decimal can miss the nearest double.
        exact = emit_cast(emit_cast(value, "text"), "double")
        return emit_case(
            (self.match_type(value, "^dec"), exact), otherwise=super().cast_to_double(value)
        )


class Postgres(Dialect):
    name = "postgres"
    can_exclude_columns = False
    whitespace = r"[\t-\r\x1c- \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"

    def emit_text(self, value: str) -> Sql:
        # The meaning of a quoted backslash depends on standard_conforming_strings.
        plain, backslash = super().emit_text, emit_call("CHR", emit_integer(ord("\\")))
        pieces = re.split(r"(\\)", value)
        return join_operands(exp.DPipe, *(backslash if p == "\\" else plain(p) for p in pieces))

    def emit_pattern(self, pattern: str) -> Sql:
        """Return an escape string, whose backslashes depend on no setting."""
        return exp.var("E'" + pattern.replace("\\", "\\\\").replace("'", "''") + "'")

    def get_type_name(self, value: Sql) -> Sql:
        return self.get_full_type_name(value)

    def get_full_type_name(self, value: Sql) -> Sql:
        base = emit_call("COALESCE", value, exp.null())  # resolves a domain to its base type
        return emit_cast(emit_call("PG_TYPEOF", base), "text")

    def convert_to_lowercase(self, text: Sql) -> Sql:
        # Under the collation "C", LOWER converts only ASCII letters.
        default = exp.Identifier(this="default", quoted=True)
        return emit_call("LOWER", exp.Collate(this=exp.Paren(this=text), expression=default))

    def try_cast(self, value: Sql, type_name: str) -> Sql:
        """Cast strictly: PostgreSQL has no TRY_CAST, so non-numeric text aborts the query."""
        return emit_cast(value, type_name)

    def aggregate_range(self, function: str, value: Sql, name: str, low: Sql, high: Sql) -> Sql:
        series = exp.Alias(
            this=emit_call("GENERATE_SERIES", low, high), alias=exp.to_identifier(name)
        )
        select = exp.Select(expressions=[emit_call(function, value)])
        return select.from_(series, copy=False).subquery(copy=False)

    def parse_hex(self, digits: Sql) -> Sql:
        padded = join_operands(
            exp.DPipe,
            self.emit_text("x"),
            emit_call("LPAD", digits, emit_integer(16), self.emit_text("0")),
        )
        return emit_cast(emit_cast(padded, "bit(64)"), "bigint")


class Spark(Dialect):
    """Spark substitutes ${...} even inside quotes, so "$" and "{" are never emitted adjacent."""

    name = "spark"
    binary_collation = "UTF8_BINARY"
    replace_all_flags = ()

    def emit_text(self, value: str) -> Sql:
        return join_operands(exp.DPipe, *map(super().emit_text, re.split(r"(?<=\$)(?=\{)", value)))

    def emit_identifier(self, name: str) -> exp.Identifier:
        if "${" in name:
            raise SpecError(
                f"Spark cannot name a new column {quote_value(name)}. Remove the '${{'."
            )
        return super().emit_identifier(name)

    def emit_column(self, name: str) -> Sql:
        return self._emit_computed_name(name) if "${" in name else super().emit_column(name)

    def emit_table(self, parts: tuple[str, ...]) -> exp.Table:
        if any("${" in part for part in parts):
            return exp.Table(this=self._emit_computed_name(*parts))
        return super().emit_table(parts)

    def _emit_computed_name(self, *parts: str) -> Sql:
        names = (Dialect.emit_identifier(self, part).sql(self.name) for part in parts)
        return emit_call("IDENTIFIER", self.emit_text(".".join(names)))

    def emit_element(self, array: Sql, index: Sql) -> Sql:
        # In ANSI mode, ELEMENT_AT of a constant array can lose the NULL of a NULL index.
        return emit_call("TRY_ELEMENT_AT", array, index)

    def emit_sum(self, first: Sql, *others: Sql) -> Sql:
        # Spark treats reordered sums as a common subexpression, but not reordered differences.
        return join_operands(
            exp.Sub, first, *(exp.Neg(this=exp.Paren(this=term)) for term in others)
        )

    def emit_array_index(self, array: Sql, value: Sql) -> Sql:
        return emit_call(
            "NULLIF", emit_cast(super().emit_array_index(array, value), "int"), emit_integer(0)
        )

    def aggregate_range(self, function: str, value: Sql, name: str, low: Sql, high: Sql) -> Sql:
        mapping = exp.Lambda(this=value, expressions=[exp.to_identifier(name)])
        values = emit_call("TRANSFORM", emit_call("SEQUENCE", low, high), mapping)
        return emit_call(f"ARRAY_{function}", values)

    def parse_hex(self, digits: Sql) -> Sql:
        return emit_cast(emit_call("CONV", digits, emit_integer(16), emit_integer(10)), "bigint")


_DIALECTS = {"duckdb": DuckDB(), "spark": Spark(), "postgres": Postgres(), "postgresql": Postgres()}


def get_dialect(name: object) -> Dialect:
    if str(name).lower() not in _DIALECTS:
        raise SpecError(
            f"dialect= must be one of {format_list(_DIALECTS)}, not {quote_value(name)}."
        )
    return _DIALECTS[str(name).lower()]


def _reject_null_character(text: str) -> str:
    if "\0" in text:
        raise SpecError(
            f"{quote_value(text)} has a null character, which SQL cannot hold. Remove it."
        )
    return text
