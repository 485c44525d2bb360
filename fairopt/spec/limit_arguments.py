"""Parses the limits of a constraint, each a number or a mapping from groups to numbers."""

from collections.abc import Hashable, Sequence
from typing import Any

from fairopt._util.formatting import format_exact, quote_value
from fairopt.errors import SpecError
from fairopt.spec.validation import validate_finite


def is_mapping(limit: object) -> bool:
    """Return whether `limit` is a mapping or a pandas Series."""
    return hasattr(limit, "items")


def parse_group_limits(limits: Any, columns: Sequence[str]) -> frozendict[Hashable, float]:
    """Validate a mapping or Series whose keys are groups of `columns`. Equal duplicates merge."""
    parsed: dict[Hashable, float] = {}
    for key, value in limits.items():
        if len(columns) > 1 and not (isinstance(key, tuple) and len(key) == len(columns)):
            raise SpecError(
                f"the groups are by {list(columns)}, so each key of the limits must be a tuple of "
                f"{len(columns)} values, not {key!r}."
            )
        try:
            limit = validate_finite(value, "its limit")
        except SpecError as error:
            raise SpecError(
                f"for the group {quote_value(key)}, {error} Omit a group that has no limit, as "
                "with .dropna()."
            ) from None
        if parsed.setdefault(key, limit) != limit:
            raise SpecError(
                f"the group {quote_value(key)} has the limits {format_exact(parsed[key])} and "
                f"{format_exact(limit)}. Keep one."
            )
    if not parsed:
        raise SpecError("the mapping of limits is empty. List at least one group.")
    return frozendict(parsed)
