"""The `Requirement` base class, conjunctions, and limits on measures."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, NoReturn, Self

from fairopt._util.formatting import format_exact
from fairopt.errors import SpecError
from fairopt.spec.curvature import Curvature
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import set_fields

if TYPE_CHECKING:  # the comparison operators of `Measure` construct these classes
    from fairopt.spec.measures import Measure

type Limit = float | Mapping[Hashable, float] | None
"""One limit for every group, a limit per group, or none."""

_MAX_PRINTED_LIMITS = 3


class Requirement:
    """A constraint on the rule.

    Create one by comparing a measure with a limit, or from a definition such as
    `fo.equalized_odds`. `str(requirement)` is its default name in solutions and conflicts. A
    requirement has no truth value: combine several in a list, not with `and`.

    Examples
    --------
    >>> isinstance(fo.selection_rate <= 0.3, fo.Requirement)
    True
    >>> print(fo.equalized_odds("race", within=0.05))
    equalized odds by race
    """

    @property
    def clauses(self) -> tuple[Requirement, ...]:
        """The atomic constraints whose conjunction is this requirement."""
        return (self,)

    @property
    def measures(self) -> tuple[Measure, ...]:
        return tuple(measure for clause in self.clauses for measure in clause.measures)

    def get_group_columns(self) -> tuple[str, ...]:
        return tuple(name for measure in self.measures for name in measure.get_group_columns())

    def relax_by(self, amount: float) -> Requirement:
        """Return the requirement with each limit relaxed by `amount`."""
        return AllOf(str(self), tuple(clause.relax_by(amount) for clause in self.clauses))

    @property
    def is_ratio(self) -> bool:
        """Whether a limit multiplies a decision variable, so that it cannot be made elastic."""
        return any(clause.is_ratio for clause in self.clauses)

    def make_ex_post(self) -> Requirement:
        """Return the requirement enforced in every draw."""
        return ExPostConstraint(self)

    def map_clauses(self, transform: Callable[[Requirement], Requirement]) -> Requirement:
        """Return the requirement with `transform` applied to each clause, under the same names."""
        return transform(self)

    def named(self, name: str) -> Requirement:
        """Return the same requirement with a display name.

        Parameters
        ----------
        name : str
            The name in solutions, conflicts and reports.

        Returns
        -------
        Requirement

        Examples
        --------
        >>> (fo.total("amount") <= 1e6).named("budget")
        budget
        """
        return AllOf(str(name), (self,))

    def __bool__(self) -> NoReturn:
        raise SpecError(
            f"'{self}' was used as a truth value, which would drop part of the spec. Instead of "
            "a <= measure <= b, write measure.between(a, b); instead of 'and', use a list."
        )


@register_record("conjunction", name="name", members="members", is_uniform="is_uniform")
@dataclass(frozen=True, eq=False, repr=False)
class AllOf(Requirement):
    """A named conjunction. If `is_uniform`, the members share one limit and relax together."""

    name: str
    members: tuple[Requirement, ...]
    is_uniform: bool = False

    def make_ex_post(self) -> Requirement:
        return replace(self, members=tuple(member.make_ex_post() for member in self.members))

    def map_clauses(self, transform: Callable[[Requirement], Requirement]) -> Requirement:
        return replace(self, members=tuple(each.map_clauses(transform) for each in self.members))

    @property
    def clauses(self) -> tuple[Requirement, ...]:
        return tuple(clause for member in self.members for clause in member.clauses)

    def __repr__(self) -> str:
        return self.name


@register_record("ex_post", inner="inner", is_default="is_default")
@dataclass(frozen=True, eq=False, repr=False)
class ExPostConstraint(Requirement):
    """A clause that holds in every draw. `is_default` is false for an explicit `always`."""

    inner: Requirement
    is_default: bool = False

    @property
    def measures(self) -> tuple[Measure, ...]:
        return self.inner.measures

    @property
    def is_ratio(self) -> bool:
        return self.inner.is_ratio

    def relax_by(self, amount: float) -> Requirement:
        return ExPostConstraint(self.inner.relax_by(amount))

    def make_ex_post(self) -> Requirement:
        return ExPostConstraint(self.inner)

    def __repr__(self) -> str:
        is_implicit = self.is_default or isinstance(self.inner, DrawConstraint)
        return str(self.inner) if is_implicit else f"always {self.inner}"


class DrawConstraint(Requirement):
    """A clause that is true or false of one outcome of an allocation, and has no limit to relax.

    A `Spec` enforces it in every draw. Its value is the number of violations.
    """

    @property
    def is_ratio(self) -> bool:
        return False

    def relax_by(self, amount: float) -> Requirement:
        return self

    def describe_meaning(self) -> str:
        """Return the clause as a phrase for a report."""
        return str(self)


class RuleConstraint(DrawConstraint):
    """A clause that a rule satisfies by construction, in every draw and also on new rows.

    It has no rows in a program. The rule's family finds it in `CompiledModel.ex_post`.
    """

    def make_ex_post(self) -> Requirement:
        return self


class LimitConstraint(Requirement):
    """low <= measure <= high, in every group if the measure is grouped.

    `in_expectation` exempts a count or total from holding in every draw of an allocation.
    """

    measure: Measure
    low: Limit
    high: Limit
    in_expectation: bool

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns whose values are the keys of a limit that is a mapping."""
        return ()

    @property
    def bounded_measure(self) -> Measure:
        """`measure` without a redundant aggregation: min(x) >= b is x >= b in every group."""
        if self.low is not None and self.high is not None:
            return self.measure
        return self.measure.strip_aggregation("max" if self.low is None else "min")

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.measure,)

    @property
    def is_ratio(self) -> bool:
        return self.bounded_measure.curvature is Curvature.RATIO

    def iterate_limits(self) -> Iterator[float]:
        """Yield every number in `low` and `high`."""
        for limit in (self.low, self.high):
            if limit is not None:
                yield from limit.values() if isinstance(limit, Mapping) else [limit]

    def replace_fields(self, **changes: object) -> Self:
        """Return a copy with other values of fields, without validating it again."""
        changed = copy(self)
        set_fields(changed, **changes)
        return changed

    def relax_by(self, amount: float) -> Requirement:
        low, high = _shift_limit(self.low, -amount), _shift_limit(self.high, amount)
        return self.replace_fields(low=low, high=high)

    def _validate_curvature(self) -> None:
        curvature = self.bounded_measure.curvature
        if (
            curvature is Curvature.OTHER
            or (curvature is Curvature.CONVEX and self.low is not None)
            or (curvature is Curvature.CONCAVE and self.high is not None)
        ):
            raise SpecError(
                f"{self} is not convex, so optimality cannot be proved. A .max() or .gap() takes "
                "only an upper limit and a .min() only a lower one; a ratio such as precision "
                "cannot be added to another measure. To compare it between groups, use fo.parity."
            )

    def __repr__(self) -> str:
        low, high = _format_limit(self.low), _format_limit(self.high)
        if self.low is None:
            return f"{self.measure} <= {high}"
        if self.high is None:
            return f"{self.measure} >= {low}"
        if self.low == self.high:
            return f"{self.measure} = {low}"
        return f"{low} <= {self.measure} <= {high}"


@register_record(
    "bound", measure="measure", low="low", high="high", in_expectation="in_expectation"
)
@dataclass(frozen=True, eq=False, repr=False)
class BoundConstraint(LimitConstraint):
    """A `LimitConstraint` whose limits are the same in every group."""

    measure: Measure
    low: float | None
    high: float | None
    in_expectation: bool = False

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise SpecError(f"in {self}, the lower limit is above the upper. Swap them.")
        self._validate_curvature()


@register_record(
    "group_bound",
    measure="measure",
    low="low",
    high="high",
    columns="columns",
    in_expectation="in_expectation",
)
@dataclass(frozen=True, eq=False, repr=False)
class GroupBoundConstraint(LimitConstraint):
    """A `LimitConstraint` with a mapping from groups of `columns` to limits, on one side or both.

    A group that a mapping omits has no limit on that side.
    """

    measure: Measure
    low: Limit
    high: Limit
    columns: tuple[str, ...]
    in_expectation: bool = False

    def __post_init__(self) -> None:
        mappings = [limit for limit in (self.low, self.high) if isinstance(limit, Mapping)]
        for key in mappings[0]:
            if _get_limit(self.low, key, -math.inf) > _get_limit(self.high, key, math.inf):
                raise SpecError(f"in {self}, the lower limit of {key!r} is above its upper limit.")
        self._validate_curvature()

    @property
    def key_columns(self) -> tuple[str, ...]:
        return self.columns


def _get_limit(limit: Limit, key: Hashable, default: float) -> float:
    if isinstance(limit, Mapping):
        return limit.get(key, default)
    return default if limit is None else limit


def _shift_limit(limit: Limit, amount: float) -> Limit:
    if isinstance(limit, Mapping):
        return frozendict({key: value + amount for key, value in limit.items()})
    return None if limit is None else limit + amount


def _format_limit(limit: Limit) -> str:
    if not isinstance(limit, Mapping):
        return format_exact(limit or 0)
    entries = [f"{k!r}: {format_exact(v)}" for k, v in islice(limit.items(), _MAX_PRINTED_LIMITS)]
    if len(limit) > len(entries):
        entries[-1] = f"and {len(limit) - len(entries) + 1:,} more"
    return f"{{{', '.join(entries)}}}"
