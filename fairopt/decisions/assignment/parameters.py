"""The validated parameters of an assignment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.allocation_arguments import (
    coerce_mapping,
    parse_clashes,
    parse_entitlements,
    parse_ranges,
)
from fairopt.spec.decision import Decision
from fairopt.spec.decision_arguments import Limits, Range
from fairopt.spec.validation import set_fields, validate_column_name, validate_integer

DEFAULT_CAPACITY, DEFAULT_ITEM_CAPACITY = Range(1, 1), Range(0, 1)


@dataclass(frozen=True, init=False)
class AssignmentParameters(Decision):
    """The fields of an `Assignment`, apart from the code that binds it to data."""

    agent: str
    item: str
    rank: str | None
    value: str | None
    capacity: Range | Mapping[Any, Range]
    item_capacity: Range | Mapping[Any, Range]
    min_item_size: int | Mapping[Any, int]
    clashes: tuple[tuple[Any, ...], ...]
    entitlements: Mapping[Any, float] | None

    def __init__(
        self,
        agent: str,
        item: str,
        *,
        rank: str | None = None,
        value: str | None = None,
        capacity: Limits | Mapping[Any, Limits] | None = (1, 1),
        item_capacity: Limits | Mapping[Any, Limits] | None = 1,
        min_item_size: int | Mapping[Any, int] | None = None,
        clashes: Iterable[Iterable[Any]] | Mapping[Any, Iterable[Any]] = (),
        entitlements: Mapping[Any, float] | None = None,
    ) -> None:
        if (rank is None) == (value is None):
            raise SpecError(
                t"give exactly one of {Parameter('rank')}, a column in which 1 is best, and "
                t"{Parameter('value')}, a column in which higher is better."
            )
        given = {"agent": agent, "item": item} | (
            {"value": value} if rank is None else {"rank": rank}
        )
        columns = {key: validate_column_name(name, Parameter(key)) for key, name in given.items()}
        if len(set(columns.values())) < len(columns):
            raise SpecError(f"the agent, item and preference columns must differ, not {columns}.")
        if columns.get("value", "").strip().casefold() in ("rank", "ranks"):
            raise SpecError(
                t"{Parameter('value', value)} would treat a higher rank number as better. Pass "
                t"{Parameter('rank', value)}, or rename the column if it holds scores."
            )
        if not isinstance(coerce_mapping(entitlements), Mapping | None):
            raise SpecError(
                t"{Parameter('entitlements')} takes a dict from each agent to a number, not "
                t"{entitlements!r}."
            )
        set_fields(
            self,
            **({"rank": None, "value": None} | columns),
            capacity=parse_ranges(capacity, Parameter("capacity"), is_exact=False),
            item_capacity=parse_ranges(item_capacity, Parameter("item_capacity"), is_exact=False),
            min_item_size=_parse_min_item_size(min_item_size),
            clashes=parse_clashes(clashes),
            entitlements=parse_entitlements(entitlements),
        )

    @property
    def preference_column(self) -> str:
        """The column of ranks or of values."""
        column = self.value if self.rank is None else self.rank
        assert column is not None
        return column


def _parse_min_item_size(value: object) -> int | Mapping[Any, int]:
    value, parameter = coerce_mapping(value), Parameter("min_item_size")
    if isinstance(value, Mapping):
        return frozendict({item: validate_integer(size, parameter) for item, size in value.items()})
    return 0 if value is None else validate_integer(value, parameter)
