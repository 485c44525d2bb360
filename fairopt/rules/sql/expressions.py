"""SQL expressions that are the same in every dialect.

They use sqlglot's constructors rather than its operators, which deep-copy both operands.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from sqlglot import exp

Sql = exp.Expr


def emit_integer(value: int) -> Sql:
    return exp.Literal.number(int(value))


def emit_double(value: float) -> Sql:
    """Return an exact double, cast from text because the literal 0.1 is a decimal."""
    return emit_cast(exp.Literal.string(repr(float(value))), "double")


def emit_integer_array(values: Iterable[int]) -> Sql:
    return exp.Array(expressions=[emit_integer(value) for value in values])


def emit_double_array(values: Iterable[float]) -> Sql:
    texts = [exp.Literal.string(repr(float(value))) for value in values]
    return emit_cast(exp.Array(expressions=texts), "array<double>")


def emit_cast(value: Sql, type_name: str) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build(type_name))


def emit_call(function: str, *arguments: Sql) -> Sql:
    """Return a call of `function` that sqlglot does not transpile."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def join_operands(operator: type[exp.Binary], *operands: Sql) -> Sql:
    """Apply `operator` left-associatively, which fixes the rounding order of a sum."""
    first, *others = (exp.Paren(this=o) if isinstance(o, exp.Binary) else o for o in operands)
    return reduce(lambda left, right: operator(this=left, expression=right), others, first)


def emit_case(*branches: tuple[Sql, Sql], otherwise: Sql | None = None) -> Sql:
    if not branches:
        return otherwise or exp.null()
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(ifs=ifs, default=otherwise)


def emit_simple_case(operand: Sql, *branches: tuple[Sql, Sql]) -> Sql:
    """Return the result of the first branch whose value equals `operand`, or else NULL."""
    ifs = [exp.If(this=value, true=result) for value, result in branches]
    return exp.Case(this=operand, ifs=ifs)


def is_missing(value: Sql) -> Sql:
    return join_operands(exp.Is, value, exp.null())


def is_present(value: Sql) -> Sql:
    return exp.Not(this=exp.Paren(this=is_missing(value)))


def is_one_of(value: Sql, options: Iterable[str]) -> Sql:
    return exp.In(this=value, expressions=[exp.Literal.string(option) for option in options])


def emit_binary_search(
    value: Sql, thresholds: Sequence[Sql], emit_leaf: Callable[[int], Sql], offset: int = 0
) -> Sql:
    """Return a balanced CASE tree for `emit_leaf(offset + count(thresholds <= value))`.

    `thresholds` must be sorted in ascending order.
    """
    if not thresholds:
        return emit_leaf(offset)
    middle = len(thresholds) // 2
    below = emit_binary_search(value, thresholds[:middle], emit_leaf, offset)
    above = emit_binary_search(value, thresholds[middle + 1 :], emit_leaf, offset + middle + 1)
    return emit_case((join_operands(exp.LT, value, thresholds[middle]), below), otherwise=above)
