"""What a rule keeps from its solve, for monitoring."""

from collections.abc import Mapping
from dataclasses import dataclass

from fairopt.reporting.column_profiles import ColumnProfile
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Spec


@register_record(
    "baseline",
    spec="spec",
    count="count",
    weight="weight",
    allow_missing="allow_missing",
    people="people_count",
    evaluated_people="evaluated_count",
    is_guaranteed="is_guaranteed",
    values="values",
    profiles="profiles",
)
@dataclass(frozen=True, eq=False)
class Baseline:
    """A rule's spec, and the aggregates of the rows that it was solved on.

    `values` has each requirement's value on `evaluated_count` of the `people_count` people.
    """

    spec: Spec
    count: str | None
    weight: str | None
    allow_missing: tuple[str, ...]
    people_count: float
    evaluated_count: float
    is_guaranteed: bool
    values: Mapping[str, float]
    profiles: Mapping[str, ColumnProfile]
