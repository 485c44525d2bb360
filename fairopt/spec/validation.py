"""Validation and normalization of user-supplied arguments.

`argument` is the subject of the error message: a `Parameter`, its short form `"name="`, or a
description such as `"the threshold"`.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from fairopt._util.messages import Parameter, Text
from fairopt.errors import SpecError

Columns = str | Iterable[str]
type Argument = Parameter | Text


def _create_argument_error(argument: Argument, predicate: Text) -> SpecError:
    if isinstance(argument, str) and argument.endswith("=") and argument[:-1].isidentifier():
        argument = Parameter(argument[:-1])
    return SpecError(t"{argument} {predicate}")


def validate_column_name(value: object, argument: Argument) -> str:
    if isinstance(value, Integral):
        raise _create_argument_error(
            argument,
            f"takes a column name as text, not {value}. If the columns are numbered, "
            f"pass data.rename(columns=str) and write '{value}'.",
        )
    if not isinstance(value, str):
        raise _create_argument_error(
            argument,
            f"takes the name of a column, not a {type(value).__name__}. A spec holds "
            "no data: put the values in the table and name their column.",
        )
    return value


def validate_column_names(value: Columns | None, argument: Argument) -> tuple[str, ...]:
    """Return one name or several as a tuple without duplicates. A set is sorted."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        raise _create_argument_error(
            argument,
            f"takes a column name or a list of names, not a {type(value).__name__}, "
            "whose values would be ignored. Give the names in a list.",
        )
    if isinstance(value, Iterator):  # it would be exhausted on a second read
        raise _create_argument_error(
            argument, "takes a list of names, not an iterator. Wrap it in list()."
        )
    is_array = hasattr(value, "shape") and type(value).__name__ != "Index"
    if isinstance(value, str | bytes) or is_array or not isinstance(value, Iterable):
        return (validate_column_name(value, argument),)
    names = [validate_column_name(name, argument) for name in value]
    return tuple(dict.fromkeys(sorted(names) if isinstance(value, set | frozenset) else names))


def validate_finite(
    value: object, argument: Argument, low: float = -math.inf, high: float = math.inf
) -> float:
    """Return `value` as a finite float in the closed interval [`low`, `high`]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise _create_argument_error(argument, f"must be a finite number, not {value!r}.")
    # float(np.float32(0.1)) is 0.10000000149, so convert through the shortest decimal.
    number = float(str(value)) if getattr(value, "itemsize", 8) < 8 else float(value)
    if not low <= number <= high:
        expected_range = (
            f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        )
        raise _create_argument_error(argument, f"must be {expected_range}, not {value}.")
    return number


def require_confidence(value: object) -> None:
    if not 0.5 <= validate_finite(value, "confidence=") < 1:
        raise SpecError(
            t"{Parameter('confidence')} is a probability from 0.5 to below 1, not {value}."
        )


def validate_integer(value: object, argument: Argument, low: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise _create_argument_error(
            argument, f"must be an integer of at least {low}, not {value!r}."
        )
    return int(value)


def coerce_tuple(value: object) -> tuple[object, ...]:
    """Convert an iterable to a tuple, and a scalar or string to a tuple of length 1."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return (value,)
    if isinstance(value, Mapping) or len(getattr(value, "shape", ())) > 1:
        raise SpecError(f"expected a value or a flat list of values, not a {type(value).__name__}.")
    values = tuple(sorted(value, key=str) if isinstance(value, set | frozenset) else value)
    if not all(isinstance(member, Hashable) for member in values):
        raise SpecError(f"expected a value or a flat list of values, not {value!r}.")
    return values


def set_fields(instance: object, **values: object) -> None:
    """Set attributes on `instance`, a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


def validate_actions(actions: object) -> tuple[object, ...]:
    action_tuple = coerce_tuple(actions)
    if not action_tuple:
        raise SpecError("the list of actions is empty. Name at least one.")
    return action_tuple


def validate_action_columns(value: object, argument: Argument) -> dict[Any, str]:
    if not isinstance(value, Mapping):
        raise _create_argument_error(
            argument, f"takes a dict from names to columns, not {value!r}."
        )
    return {action: validate_column_name(column, argument) for action, column in value.items()}
