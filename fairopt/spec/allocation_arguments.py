"""Validation of the arguments that a division and an assignment share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.decision_arguments import Range, parse_range
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.validation import coerce_tuple, validate_finite

_ENTITLEMENTS = Parameter("entitlements")


def coerce_mapping(value: Any) -> Any:
    return value.to_dict() if hasattr(value, "to_dict") else value


def parse_ranges(
    value: object, parameter: Parameter, is_exact: bool
) -> Range | Mapping[Any, Range]:
    value = coerce_mapping(value)
    if isinstance(value, Mapping):
        return frozendict({k: parse_range(each, parameter, is_exact) for k, each in value.items()})
    return parse_range(value, parameter, is_exact)


def parse_tuples(value: Any, parameter: Parameter, size: int | None) -> tuple[tuple[Any, ...], ...]:
    """Parse a list of tuples, or a dict from names to lists as its pairs."""
    if isinstance(value, Mapping):
        return tuple((key, each) for key, others in value.items() for each in coerce_tuple(others))
    tuples = tuple(map(coerce_tuple, value)) if isinstance(value, Iterable) else ((),)
    if any(len(each) < 2 or len(each) != (size or len(each)) for each in tuples):
        raise SpecError(t"{parameter} takes a list of pairs or a dict of lists, not {value!r}.")
    return tuples


def parse_entitlements(value: Any) -> Mapping[Any, float] | tuple[float, ...] | None:
    def validate_positive(weight: object) -> float:
        if (number := validate_finite(weight, "an entitlement")) <= 0:
            raise SpecError(f"an entitlement must be above 0, not {weight}. Leave that agent out.")
        return number

    if isinstance(value, str):
        raise SpecError(
            t"{_ENTITLEMENTS} takes the numbers, not a column's name. Take that column out of the "
            t"items, with {_ENTITLEMENTS}values.pop({value!r})."
        )
    if isinstance(value, set | frozenset):
        raise SpecError(
            t"{_ENTITLEMENTS} needs an order, and a set has none. Give a list or a dict."
        )
    value = coerce_mapping(value)
    if isinstance(value, Mapping):
        return frozendict({agent: validate_positive(weight) for agent, weight in value.items()})
    return None if value is None else tuple(map(validate_positive, coerce_tuple(value)))


def parse_clashes(value: Any) -> tuple[tuple[Any, ...], ...]:
    clashes = parse_tuples(value, Parameter("clashes"), size=None)
    if clash := next((c for c in clashes if len(set(c)) < len(c)), None):
        raise SpecError(
            f"the clash {clash!r} names an item twice. An item cannot clash with itself."
        )
    return clashes


def require_entitlement_usage(objective: Measure, measures: Sequence[Measure]) -> None:
    """Raise `SpecError` unless `objective` or one of `measures` depends on the entitlements."""
    nodes = (node for measure in measures for node in measure.iterate_nodes())
    names = {node.name for node in nodes if isinstance(node, PerEntityMeasure)}
    names -= {"chance", "RankProfile"}
    has_welfare = any(isinstance(measure, Welfare) for measure in (objective, *measures))
    if not (names - {"utility", "payment"} or (has_welfare and names)):
        raise SpecError(
            t"nothing in this spec uses {_ENTITLEMENTS}. Require a notion such as "
            t"fo.proportional(), or maximize fo.nash(fo.utility), fo.leximin(fo.utility) or "
            t"fo.weighted_utility.min()."
        )
