"""Reads columns in SQL as `Dataset` does in Python. An invalid value becomes NULL."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from sqlglot import exp

from fairopt._util.formatting import normalize_key, quote_value
from fairopt.data.column_validation import MISSING
from fairopt.data.dataset import MaskedColumn
from fairopt.data.label_encoding import STANDARD_LABEL_PAIRS
from fairopt.errors import SpecError
from fairopt.rules.categories import KnownValues
from fairopt.rules.ids import SCIENTIFIC_NOTATION
from fairopt.rules.sql.dialects import (
    BOOLEAN_TYPES,
    DECIMAL_TYPES,
    FLOAT32_TYPES,
    FLOAT_TYPES,
    INTEGER_TYPES,
)
from fairopt.rules.sql.expressions import (
    Sql,
    emit_call,
    emit_case,
    emit_cast,
    emit_double,
    emit_double_array,
    emit_integer,
    emit_integer_array,
    is_missing,
    is_one_of,
    is_present,
    join_operands,
)
from fairopt.rules.sql.query_builder import QueryBuilder

_MAX_EXACT_INTEGER = 2.0**53
_MAX_LOOKUP_SPARSITY = 8
_NUMERIC_TYPES = (*INTEGER_TYPES, *FLOAT_TYPES, *DECIMAL_TYPES, *BOOLEAN_TYPES)
# Types whose text differs between engines and Python, so that they cannot serve as ids.
_INVALID_ID_TYPES = (
    "^(boolean|blob|bytea|binary|bit|date|time|timestamp|interval|struct|map|array)"
    "(_(s|ms|ns|ntz|ltz))?([ <].*)?$|]$"
)


class ColumnReader:
    """Binds validated input values in `builder`, and records which must be non-NULL."""

    def __init__(self, builder: QueryBuilder) -> None:
        self.builder, self.dialect = builder, builder.dialect
        self._required: dict[Hashable, Sql] = {}

    def guard_decision(self, decision: Sql) -> Sql:
        """Return `decision` where every required value is non-NULL, and NULL elsewhere."""
        if not self._required:
            return decision
        conditions = map(is_present, self._required.values())
        return emit_case((join_operands(exp.And, *conditions), decision))

    def require_value(self, name: str, key: Hashable, value: Sql) -> Sql:
        """Bind `value` once per `name` and `key`. A row where it is NULL gets no decision."""
        if (name, key) not in self._required:
            self._required[name, key] = self.builder.bind_expression(name, value)
        return self._required[name, key]

    def read_number(self, name: Hashable) -> Sql:
        """Return a finite double. A `MaskedColumn` is 0 where its flag is false."""
        column = self.dialect.emit_column(
            name.column if isinstance(name, MaskedColumn) else str(name)
        )
        number = self.dialect.cast_to_double(column)
        valid_number = emit_case((self.emit_number_check(column), number))
        if isinstance(name, MaskedColumn):
            is_numeric_or_missing = join_operands(exp.Or, is_missing(column), is_present(number))
            valid_number = emit_case(
                (self.read_flag(name.flag), valid_number), (is_numeric_or_missing, emit_double(0))
            )
        return self.require_value("number", name, valid_number)

    def emit_number_check(self, column: Sql) -> Sql:
        """Return the condition that `column` is finite and, if it is an integer, exact."""
        limit = emit_case(
            (self.dialect.match_type(column, "int"), emit_integer(int(_MAX_EXACT_INTEGER))),
            otherwise=emit_double(sys.float_info.max),
        )
        magnitude = emit_call("ABS", self.dialect.try_cast(column, "double"))
        return join_operands(exp.LTE, magnitude, limit)  # in all three engines, NaN is greatest

    def read_flag(self, name: str) -> Sql:
        """Return a boolean, accepting the spellings that Python accepts."""
        text = self.dialect.cast_to_text(self.dialect.emit_column(name))
        branches: list[tuple[Sql, Sql]] = []
        for boolean in (False, True):  # a fast path for the canonical spellings
            is_canonical = is_one_of(text, [str(boolean).lower(), str(int(boolean))])
            branches.append((is_canonical, exp.Boolean(this=boolean)))
        for boolean in (False, True):
            words = dict.fromkeys(pair[boolean] for pair in STANDARD_LABEL_PAIRS)
            spellings = [a + word + b for word in words for a in ("", "+") for b in ("", ".0")]
            is_match = is_one_of(emit_call("LOWER", emit_call("TRIM", text)), spellings)
            branches.append((is_match, exp.Boolean(this=boolean)))
        return self.require_value("flag", name, emit_case(*branches))

    def read_id(self, name: str) -> Sql:
        """Return the text to hash, as `parse_ids` defines it."""
        dialect, column = self.dialect, self.dialect.emit_column(name)
        text = dialect.cast_to_text(column)
        trimmed = dialect.trim_whitespace(text)
        id_text = self.builder.bind_expression(
            "id_text",
            emit_case(
                (dialect.has_type(column, INTEGER_TYPES), text),
                *self._emit_integer_text(column),
                (dialect.match_regex(dialect.get_type_name(column), _INVALID_ID_TYPES), exp.null()),
                otherwise=emit_call("NULLIF", trimmed, dialect.emit_text("")),
            ),
        )
        valid_text = emit_case(
            (dialect.has_type(column, _NUMERIC_TYPES), id_text),
            (dialect.match_regex(id_text, SCIENTIFIC_NOTATION), exp.null()),
            otherwise=id_text,
        )
        return self.require_value("id", name, valid_text)

    def read_code(self, name: str, known: tuple[Any, ...]) -> Sql:
        """Return the one-based index in `known`. As in Python, 1 equals 1.0 and True, not "1"."""
        dialect, column = self.dialect, self.dialect.emit_column(name)
        text, is_number = dialect.cast_to_text(column), dialect.has_type(column, _NUMERIC_TYPES)
        texts, integers, floats = _group_by_type(name, known)
        bit = emit_cast(join_operands(exp.EQ, text, dialect.emit_text("true")), "int")
        digits = emit_case(
            *self._emit_integer_text(column),
            (dialect.has_type(column, BOOLEAN_TYPES), emit_cast(bit, "text")),
            (is_number, text),
        )
        string = emit_case((is_number, exp.null()), otherwise=text)
        lowercase = dialect.convert_to_lowercase(dialect.trim_whitespace(string))
        searches: list[tuple[Mapping[int, object], Sql, Sql]] = [
            (texts, self._emit_text_array(texts), string),
            (
                texts,
                self._emit_text_array(
                    {code: normalize_key(value) for code, value in texts.items()}
                ),
                lowercase,
            ),
            (integers, self._emit_text_array(integers), digits),
            (floats, emit_double_array(floats.values()), self._cast_to_double(column)),
        ]
        matches = [
            dialect.emit_element(emit_integer_array(codes), dialect.emit_array_index(array, value))
            for codes, array, value in searches
            if codes
        ]
        if MISSING in known:
            matches.append(
                emit_case((self._is_blank(column), emit_integer(known.index(MISSING) + 1)))
            )
        return self.require_value(
            "code", (name, known), emit_call("COALESCE", *matches, exp.null())
        )

    def read_cell(
        self, names: Sequence[str], keys: Sequence[tuple[Any, ...]], known: KnownValues
    ) -> Sql:
        """Return the one-based index in `keys` of the values in the columns `names`, or NULL."""
        cell_index, key_indices = emit_integer(1), [1] * len(keys)
        for column_index, name in enumerate(names):
            # Renumbering after each column keeps the mixed-radix codes from overflowing.
            value_count, codes = len(known[name]), {v: i for i, v in enumerate(known[name], 1)}
            joint_codes = [
                p * value_count + codes[key[column_index]]
                for p, key in zip(key_indices, keys, strict=True)
            ]
            ranks = {
                joint_code: rank for rank, joint_code in enumerate(dict.fromkeys(joint_codes), 1)
            }
            prefix = join_operands(exp.Mul, cell_index, emit_integer(value_count))
            joint_code = join_operands(exp.Add, prefix, self.read_code(name, tuple(known[name])))
            code_count = (max(key_indices) + 1) * value_count
            cell_index = self.builder.bind_expression(
                "cell", self._emit_rank(ranks, joint_code, code_count)
            )
            key_indices = [ranks[joint_code] for joint_code in joint_codes]
        return cell_index

    def _is_blank(self, column: Sql) -> Sql:
        """Return the condition that `column` is NULL, NaN or only whitespace."""
        dialect, text = self.dialect, self.dialect.cast_to_text(column)
        is_nan = is_one_of(emit_call("LOWER", text), ["nan", "-nan"])
        return join_operands(
            exp.Or,
            is_missing(column),
            is_one_of(dialect.trim_whitespace(text), [""]),
            join_operands(exp.And, dialect.has_type(column, FLOAT_TYPES), is_nan),
        )

    def _emit_rank(self, ranks: Mapping[int, int], joint_code: Sql, code_count: int) -> Sql:
        """Map `joint_code` to its rank by a lookup table or, if that is sparse, by a search."""
        if code_count > _MAX_LOOKUP_SPARSITY * len(ranks):
            return self.dialect.emit_array_index(emit_integer_array(ranks), joint_code)
        table = emit_integer_array(ranks.get(code, 0) for code in range(1, code_count + 1))
        return emit_call("NULLIF", self.dialect.emit_element(table, joint_code), emit_integer(0))

    def _emit_text_array(self, values: Mapping[int, str]) -> Sql:
        return exp.Array(expressions=[self.dialect.emit_text(value) for value in values.values()])

    def _cast_to_double(self, column: Sql) -> Sql:
        """Cast through text, since a cast must type-check even in a branch that is not taken."""
        dialect, text = self.dialect, emit_cast(column, "text")
        return emit_case(
            (
                dialect.has_type(column, FLOAT32_TYPES),
                emit_cast(dialect.try_cast(text, "float"), "double"),
            ),
            (
                dialect.has_type(column, (*FLOAT_TYPES, *DECIMAL_TYPES)),
                dialect.try_cast(text, "double"),
            ),
        )

    def _emit_integer_text(self, column: Sql) -> list[tuple[Sql, Sql]]:
        """Return CASE branches that format an integral float or decimal; a fraction gives NULL."""
        dialect, text, number = (
            self.dialect,
            emit_cast(column, "text"),
            self._cast_to_double(column),
        )
        integer = dialect.try_cast(number, "bigint")
        digits = emit_case(
            (
                join_operands(exp.EQ, emit_cast(integer, "double"), number),
                emit_cast(integer, "text"),
            )
        )
        is_exact = join_operands(exp.LT, emit_call("ABS", number), emit_double(_MAX_EXACT_INTEGER))
        is_integral = dialect.match_regex(text, "^-?[0-9]+([.]0*)?$")
        integer_part = emit_call("SPLIT_PART", text, dialect.emit_text("."), emit_integer(1))
        return [
            (dialect.has_type(column, FLOAT_TYPES), emit_case((is_exact, digits))),
            (dialect.has_type(column, DECIMAL_TYPES), emit_case((is_integral, integer_part))),
        ]


def _group_by_type(
    name: str, known: tuple[Any, ...]
) -> tuple[dict[int, str], dict[int, str], dict[int, float]]:
    """Split `known` into strings, formatted integers and other floats, by one-based index."""
    texts, integers, floats = {}, {}, {}
    for code, value in enumerate(known, 1):
        if isinstance(value, str):
            texts[code] = value
        elif isinstance(value, float) and not (
            value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
        ):
            floats[code] = value
        elif isinstance(value, int | float | Decimal) and value == int(value):
            integers[code] = str(int(value))
        else:
            raise SpecError(
                f"column {name!r} has the value {quote_value(value)}, and SQL can match only text, "
                "numbers and booleans. Convert the column to text and solve again."
            )
    return texts, integers, floats
