"""The validated parameters of a division."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_UNITS
from fairopt.errors import SpecError
from fairopt.spec.allocation_arguments import (
    coerce_mapping,
    parse_clashes,
    parse_entitlements,
    parse_ranges,
    parse_tuples,
)
from fairopt.spec.decision import Decision
from fairopt.spec.decision_arguments import Limits, Range, parse_range
from fairopt.spec.validation import coerce_tuple, set_fields, validate_finite, validate_integer

_RENT, _UNITS = Parameter("rent"), Parameter("units")


@dataclass(frozen=True, init=False)
class DivisionParameters(Decision):
    """The fields of a `Division`, apart from the code that binds it to data."""

    capacity: Range | Mapping[Any, Range]
    copies: Range | Mapping[Any, Range]
    entitlements: Mapping[Any, float] | tuple[float, ...] | None
    forbidden: tuple[tuple[Any, ...], ...]
    clashes: tuple[tuple[Any, ...], ...]
    leftovers: bool
    categories: Mapping[Any, tuple[tuple[Any, ...], Range]]
    divisible: tuple[Any, ...]
    rent: float | None
    budgets: Mapping[Any, float]
    subsidy: bool
    units: Mapping[Any, int]

    def __init__(
        self,
        capacity: Limits | Mapping[Any, Limits] | None = None,
        copies: Limits | Mapping[Any, Limits] = 1,
        entitlements: Mapping[Any, float] | Sequence[float] | None = None,
        forbidden: Iterable[tuple[Any, Any]] | Mapping[Any, Iterable[Any]] = (),
        clashes: Iterable[Iterable[Any]] | Mapping[Any, Iterable[Any]] = (),
        leftovers: bool = False,
        *,
        categories: Mapping[Any, tuple[Iterable[Any], Limits]] | None = None,
        divisible: object = (),
        rent: float | None = None,
        budgets: Mapping[Any, float] | None = None,
        subsidy: bool = False,
        units: Mapping[Any, int] | None = None,
    ) -> None:
        if rent is not None and subsidy:
            raise SpecError(t"give {_RENT} or {Parameter('subsidy')}, not both.")
        budgets = {} if budgets is None else coerce_mapping(budgets)
        if not isinstance(budgets, Mapping) or (budgets and rent is None):
            raise SpecError(t"budgets= is a dict of the most that agents can pay towards {_RENT}.")
        if rent is not None and capacity is None:
            capacity = (1, 1)
        set_fields(
            self,
            capacity=parse_ranges(capacity, Parameter("capacity"), is_exact=False),
            copies=parse_ranges(copies, Parameter("copies"), is_exact=not leftovers),
            entitlements=parse_entitlements(entitlements),
            forbidden=parse_tuples(forbidden, Parameter("forbidden"), size=2),
            clashes=parse_clashes(clashes),
            leftovers=bool(leftovers),
            categories=_parse_categories({} if categories is None else categories),
            divisible=coerce_tuple(divisible),
            rent=None if rent is None else validate_finite(rent, _RENT),
            budgets=frozendict({a: validate_finite(b, "a budget") for a, b in budgets.items()}),
            subsidy=bool(subsidy),
            units=_parse_units({} if units is None else units),
        )
        if isinstance(self.copies, Mapping) and (
            both := [i for i in self.units if i in self.copies]
        ):
            raise SpecError(
                t"{format_list(both)} is in both {Parameter('copies')} and {_UNITS}. Use {_UNITS} "
                t"if one agent may get several, and {Parameter('copies')} otherwise."
            )

    @property
    def has_payments(self) -> bool:
        return self.rent is not None or self.subsidy


def _parse_units(value: object) -> Mapping[Any, int]:
    value = coerce_mapping(value)
    if not isinstance(value, Mapping):
        raise SpecError(t"{_UNITS} maps items to numbers, as in {{'chair': 3}}, not {value!r}.")
    units = {item: validate_integer(n, t"{_UNITS} of {item!r}") for item, n in value.items()}
    if excessive := [item for item, count in units.items() if count > MAX_UNITS]:
        raise SpecError(
            t"{_UNITS} of {format_list(excessive)} is past the limit of {MAX_UNITS:,}. Give the "
            t"value of all its units, and list it in {Parameter('divisible')} instead."
        )
    return frozendict(units)


def _parse_categories(value: Any) -> Mapping[Any, tuple[tuple[Any, ...], Range]]:
    if not isinstance(value, Mapping) or not all(
        isinstance(entry, Sequence) and len(entry) == 2 for entry in value.values()
    ):
        raise SpecError('categories= takes {name: (items, limit)}, as in {"cars": (["van"], 1)}.')
    return frozendict(
        {
            name: (
                coerce_tuple(items),
                parse_range(limit, f"the limit of {name!r}", is_exact=False),
            )
            for name, (items, limit) in value.items()
        }
    )
