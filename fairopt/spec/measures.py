"""Measures: immutable expression trees that hold no data."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from inspect import cleandoc
from typing import Any, Literal, NoReturn

lazy import pandas as pd

from fairopt._util.formatting import quote_value
from fairopt.errors import SpecError
from fairopt.spec.constraints import BoundConstraint, GroupBoundConstraint, Limit, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.limit_arguments import is_mapping, parse_group_limits
from fairopt.spec.proxy_groups import (
    GroupColumns,
    ProxyGroups,
    remove_proxy_axis,
    validate_group_columns,
)
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import (
    coerce_tuple,
    set_fields,
    validate_actions,
    validate_column_name,
    validate_finite,
)

PERSON = "<person>"
"""The row identifier column that a selection adds to its data."""

type LimitArgument = float | Mapping[Any, float] | pd.Series


class Measure:
    """A function of the rule and the data, with a scalar value or one value per group.

    Build measures from the predefined ones, such as `fo.accuracy`. `a + b`, `a - b`, `2 * a` and
    `a / 2` are measures. `a <= x` and `a >= x` are requirements, which apply to every group if `a`
    is grouped. `x` may then be a mapping or Series with a limit per group; a group that it omits
    has no limit. Products of measures, `<`, `>`, `==` and chained comparisons raise `SpecError`.

    Examples
    --------
    >>> fo.accuracy - 0.5 * fo.selection_rate.by("race").gap()
    accuracy - 0.5 * selection_rate.by('race').gap()
    >>> fo.true_positive_rate.by("race") >= 0.6
    true_positive_rate.by('race') >= 0.6
    >>> fo.count().by("site") <= {"north": 4, "south": 2}
    count().by('site') <= {'north': 4, 'south': 2}
    """

    # Make numpy and pandas defer to the reflected operators, as in `np.float64(2) * measure`.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @property
    def children(self) -> tuple[Measure, ...]:
        return ()

    @property
    def curvature(self) -> Curvature:
        return self.children[0].curvature if self.children else Curvature.LINEAR

    @property
    def axes(self) -> tuple[str, ...]:
        """The columns that index the measure's values. Empty for a scalar."""
        return tuple(dict.fromkeys(axis for child in self.children for axis in child.axes))

    def hoist_aggregation(self) -> Measure:
        """Return an equivalent measure with a final aggregation moved outside names and filters."""
        return self

    def strip_aggregation(self, operation: str) -> Measure:
        """Return the operand of a final aggregation by `operation`, or else the measure itself."""
        measure = self.hoist_aggregation()
        is_match = isinstance(measure, Aggregation) and measure.operation == operation
        return measure.children[0] if is_match else self

    def iterate_nodes(self) -> Iterator[Measure]:
        """Yield the nodes of the expression tree in preorder."""
        yield self
        for child in self.children:
            yield from child.iterate_nodes()

    def get_group_columns(self) -> tuple[str, ...]:
        """Return the columns that the measure groups or filters rows by."""
        return tuple(name for child in self.children for name in child.get_group_columns())

    def where(self, values: Mapping[str, object] | None = None, /, **named: object) -> Measure:
        """Restrict the measure to the rows that match every condition.

        Parameters
        ----------
        values : mapping, optional
            Maps each column to a value, or to a list of accepted values.
        **named
            Further conditions, for column names that are Python identifiers.

        Returns
        -------
        Measure

        Raises
        ------
        SpecError
            If there is no condition.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.where(sex="F"), data, pd.Series([1, 0, 1]))
        0.5
        """
        if not isinstance(values, Mapping | None) or not (values or named):
            raise SpecError('.where takes columns and their values, as in .where(sex="female").')
        pairs = {**(values or {}), **named}.items()
        return Filter(
            self, tuple((validate_column_name(c, ".where"), coerce_tuple(v)) for c, v in pairs)
        )

    def by(self, columns: GroupColumns, *more: str | ProxyGroups) -> Measure:
        """Evaluate the measure separately in each group.

        Parameters
        ----------
        columns : str, ProxyGroups or list
            The grouping columns. Several columns define intersectional groups.
        *more : str
            Further grouping columns.

        Returns
        -------
        Measure
            A measure with one value per group.

        Raises
        ------
        SpecError
            If there is no column.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex"), data, pd.Series([1, 0, 1])).to_dict()
        {'F': 0.5, 'M': 1.0}
        """
        names = validate_group_columns([*validate_group_columns(columns, ".by"), *more], ".by")
        if not names:
            raise SpecError('.by needs at least one column, as in .by("race").')
        return GroupBy(self, names)

    def of(self, actions: object) -> Measure:
        """Set the actions that count as selected (one-versus-rest).

        Parameters
        ----------
        actions : hashable or list
            A task or class, or a list of them.

        Returns
        -------
        Measure

        Raises
        ------
        SpecError
            If the measure does not depend on the positive action.

        Examples
        --------
        >>> probabilities = pd.DataFrame({"job": [1, 0.5], "loan": [0, 0.5]})
        >>> data = pd.DataFrame({"age": [30, 40]})
        >>> fo.evaluate(fo.selection_rate.of("loan"), data, probabilities)
        0.25
        """
        if not self.depends_on_positive_actions:
            raise SpecError(f"{self} does not depend on which action is selected. Remove .of().")
        return WithPositiveActions(self, validate_actions(actions))

    @property
    def depends_on_positive_actions(self) -> bool:
        """Whether `.of` would change the measure."""
        return any(child.depends_on_positive_actions for child in self.children)

    def named(self, name: str) -> Measure:
        """Return the same measure with a display name.

        Parameters
        ----------
        name : str
            The name in printed solutions and reports.

        Returns
        -------
        Measure

        Examples
        --------
        >>> fo.payoff(tp=1, fp=-4).named("profit") >= 0
        profit >= 0
        """
        return Named(self, str(name))

    def min(self) -> Measure:
        """Return the minimum over the groups.

        Returns
        -------
        Measure
            A concave measure, to maximize or bound from below.

        Raises
        ------
        SpecError
            If the measure is not grouped.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex").min(), data, pd.Series([1, 0, 1]))
        0.5
        """
        return Aggregation(self, "min")

    def max(self) -> Measure:
        """Return the maximum over the groups.

        Returns
        -------
        Measure
            A convex measure, to minimize or bound from above.

        Raises
        ------
        SpecError
            If the measure is not grouped.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex").max(), data, pd.Series([1, 0, 1]))
        1.0
        """
        return Aggregation(self, "max")

    def sum(self) -> Measure:
        """Return the unweighted sum over the groups.

        Returns
        -------
        Measure
            A scalar measure.

        Raises
        ------
        SpecError
            If the measure is not grouped.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex").sum(), data, pd.Series([1, 0, 1]))
        1.5
        """
        return Aggregation(self, "sum")

    def mean(self) -> Measure:
        """Return the unweighted mean over the groups, or over the agents or people.

        Returns
        -------
        Measure
            A scalar measure.

        Raises
        ------
        SpecError
            If the measure is not grouped.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex").mean(), data, pd.Series([1, 0, 1]))
        0.75
        """
        return Aggregation(self, "mean")

    def gap(self) -> Measure:
        """Return the maximum minus the minimum over the groups.

        Returns
        -------
        Measure
            A convex measure, to minimize or bound from above.

        Raises
        ------
        SpecError
            If the measure is not grouped.

        Examples
        --------
        >>> data = pd.DataFrame({"sex": ["F", "F", "M"]})
        >>> fo.evaluate(fo.selection_rate.by("sex").gap(), data, pd.Series([1, 0, 1]))
        0.5
        """
        return Aggregation(self, "gap")

    def between(self, low: LimitArgument, high: LimitArgument) -> Requirement:
        """Require low <= measure <= high, in every group if the measure is grouped.

        Parameters
        ----------
        low, high : float, mapping or Series
            The inclusive bounds. A mapping has a bound for each group that it lists.

        Returns
        -------
        Requirement

        Raises
        ------
        SpecError
            If a bound is not finite, `low` exceeds `high`, or the constraint is not convex.

        Examples
        --------
        >>> fo.selection_rate.between(0.1, 0.3)
        0.1 <= selection_rate <= 0.3
        """
        return self._create_bound(
            self._parse_limit(low, "the lower limit"), self._parse_limit(high, "the upper limit")
        )

    def equals(self, value: LimitArgument | Measure) -> Requirement:
        """Require measure = value, in every group if the measure is grouped.

        Parameters
        ----------
        value : float, mapping, Series or Measure
            The right-hand side.

        Returns
        -------
        Requirement

        Raises
        ------
        SpecError
            If `value` is not finite, or the constraint is not convex.

        Examples
        --------
        >>> fo.count().equals(12)
        count() = 12
        """
        if isinstance(value, Measure):
            return (self - value).equals(0)
        return self.between(value, value)

    def __le__(self, other: LimitArgument | Measure) -> Requirement:
        if isinstance(other, Measure):
            return self - other <= 0
        return self._create_bound(None, self._parse_limit(other, "a limit"))

    def __ge__(self, other: LimitArgument | Measure) -> Requirement:
        if isinstance(other, Measure):
            return self - other >= 0
        return self._create_bound(self._parse_limit(other, "a limit"), None)

    def _parse_limit(self, limit: object, argument: str) -> Limit:
        if is_mapping(limit):
            return parse_group_limits(limit, self._get_key_columns())
        return validate_finite(limit, argument)

    def _get_key_columns(self) -> tuple[str, ...]:
        """Return the columns that a mapping of limits refers to: those of `.by`, or the agent."""
        grouped = {c for n in self.iterate_nodes() if isinstance(n, GroupBy) for c in n.columns}
        columns = tuple(axis for axis in self.axes if axis in grouped) or self.axes
        if columns in ((), (PERSON,)):
            raise SpecError(
                f"a limit per group needs the column that names the groups, as in ({self})"
                ".by('region')."
            )
        return columns

    def _create_bound(self, low: Limit, high: Limit) -> Requirement:
        if not isinstance(low, Mapping) and not isinstance(high, Mapping):
            return BoundConstraint(self, low, high)
        columns = self._get_key_columns()
        mappings = tuple(limit for limit in (low, high) if isinstance(limit, Mapping))
        measure = GroupLimitedMeasure(self, columns, mappings)
        return GroupBoundConstraint(measure, low, high, columns)

    def __add__(self, other: float | Measure) -> Measure:
        if isinstance(other, Measure):
            left, right = Sum.from_measure(self), Sum.from_measure(other)
            return Sum(left.terms + right.terms, left.constant + right.constant)
        left = Sum.from_measure(self)
        return Sum(
            left.terms, left.constant + validate_finite(other, "a constant added to a measure")
        )

    def __mul__(self, other: float) -> Measure:
        if isinstance(other, Measure):
            raise SpecError(
                f"({self}) * ({other}) is not linear in the rule. Multiply a measure by a number; "
                "for per-row amounts, pass columns to fo.payoff."
            )
        factor, left = validate_finite(other, "a measure's factor"), Sum.from_measure(self)
        return Sum(tuple((factor * f, child) for f, child in left.terms), factor * left.constant)

    def __truediv__(self, other: float) -> Measure:
        if isinstance(other, Measure) or validate_finite(other, "a measure's divisor") == 0:
            raise SpecError(
                "a measure can be divided only by a number other than zero. To bound a / b, write "
                "a >= 0.8 * b; between groups, use fo.parity(..., ratio=0.8)."
            )
        return self * (1 / other)

    def __neg__(self) -> Measure:
        return self * -1

    def __sub__(self, other: float | Measure) -> Measure:
        return self + -(
            other
            if isinstance(other, Measure)
            else validate_finite(other, "a constant subtracted from a measure")
        )

    def __rsub__(self, other: float) -> Measure:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: object) -> NoReturn:
        raise SpecError("the optimum under a strict inequality may not be attained. Use <= or >=.")

    __gt__ = __lt__

    def __eq__(self, other: object) -> bool:
        if other is None:  # scikit-learn compares each argument with its default
            return False
        raise SpecError(f"== and != do not make a requirement. Write ({self}).equals(value).")

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise SpecError(f"{self} has no truth value. Require it with <=, >= or .between(a, b).")

    def __abs__(self) -> NoReturn:
        raise SpecError(f"instead of abs({self}) <= x, write ({self}).between(-x, x).")


@register_record("sum", terms="terms", constant="constant")
@dataclass(frozen=True, eq=False, repr=False)
class Sum(Measure):
    """The affine combination constant + sum(factor * measure) over `terms`."""

    terms: tuple[tuple[float, Measure], ...]
    constant: float = 0.0

    @staticmethod
    def from_measure(measure: Measure) -> Sum:
        return measure if isinstance(measure, Sum) else Sum(((1.0, measure),))

    @property
    def children(self) -> tuple[Measure, ...]:
        return tuple(child for _, child in self.terms)

    @property
    def curvature(self) -> Curvature:
        curvatures = {
            child.curvature if factor >= 0 else child.curvature.flip_sign()
            for factor, child in self.terms
        }
        if len(self.terms) > 1 and Curvature.RATIO in curvatures:
            return Curvature.OTHER
        nonlinear = curvatures - {Curvature.LINEAR}
        return Curvature.OTHER if len(nonlinear) > 1 else next(iter(nonlinear), Curvature.LINEAR)

    def __repr__(self) -> str:
        pieces = [
            (f, f"{child}" if abs(f) == 1 else f"{abs(f):g} * {child}") for f, child in self.terms
        ]
        if self.constant:
            pieces.append((self.constant, f"{abs(self.constant):g}"))
        text = " ".join(f"{'-' if sign < 0 else '+'} {piece}" for sign, piece in pieces)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"


@dataclass(frozen=True, eq=False, repr=False)
class UnaryMeasure(Measure):
    """A node with one child, `inner`."""

    inner: Measure

    @property
    def children(self) -> tuple[Measure, ...]:
        return (self.inner,)

    def hoist_aggregation(self) -> Measure:
        inner = self.inner.hoist_aggregation()
        if isinstance(self, Named | Filter | WithPositiveActions) and isinstance(
            inner, Aggregation
        ):
            return replace(inner, inner=replace(self, inner=inner.inner))
        return self

    def _format_call(self, method: str, *arguments: str) -> str:
        inner = f"({self.inner})" if isinstance(self.inner, Sum) else f"{self.inner}"
        return f"{inner}.{method}({', '.join(arguments)})"


@register_record("named", inner="inner", name="name")
@dataclass(frozen=True, eq=False, repr=False)
class Named(UnaryMeasure):
    """`inner` with a display name."""

    name: str

    def __repr__(self) -> str:
        return self.name


@register_record("decision_default", inner="inner", name="name")
@dataclass(frozen=True, eq=False, repr=False)
class DecisionDefaultMeasure(Named):
    """A measure that a decision may override. The override is looked up by `name`."""


@register_record("group_limited", inner="inner", columns="columns", limits="limits")
@dataclass(frozen=True, eq=False, repr=False)
class GroupLimitedMeasure(UnaryMeasure):
    """`inner` under `limits` per group of `columns`, which determine the interchangeable groups."""

    columns: tuple[str, ...]
    limits: tuple[Mapping[Hashable, float], ...]

    def iterate_key_values(self) -> Iterator[tuple[str, object]]:
        """Yield each (column, value) pair that a key of `limits` names."""
        for key in (key for limit in self.limits for key in limit):
            values = key if isinstance(key, tuple) and len(self.columns) > 1 else (key,)
            yield from zip(self.columns, values, strict=True)

    def __repr__(self) -> str:
        return str(self.inner)


@register_record("error_margin", inner="inner")
@dataclass(frozen=True, eq=False, repr=False)
class ErrorMargin(UnaryMeasure):
    """A bound on the sampling error of the linear measure `inner`, constant in the rule."""

    def __repr__(self) -> str:
        return f"margin of {self.inner}"


@register_record("positive_actions", inner="inner", actions="actions")
@dataclass(frozen=True, eq=False, repr=False)
class WithPositiveActions(UnaryMeasure):
    """`inner` with `actions` as the positive actions."""

    actions: tuple[object, ...]

    @property
    def depends_on_positive_actions(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self._format_call("of", format_argument(self.actions))


@register_record("filter", inner="inner", conditions="conditions")
@dataclass(frozen=True, eq=False, repr=False)
class Filter(UnaryMeasure):
    """`inner` on the rows that match all `conditions`, which are (column, values) pairs."""

    conditions: tuple[tuple[str, tuple[object, ...]], ...]

    def get_group_columns(self) -> tuple[str, ...]:
        return (*(column for column, _ in self.conditions), *self.inner.get_group_columns())

    def __repr__(self) -> str:
        return self._format_call(
            "where", *(f"{c}={format_argument(values)}" for c, values in self.conditions)
        )


@register_record("group_by", inner="inner", columns="columns")
@dataclass(frozen=True, eq=False, repr=False)
class GroupBy(UnaryMeasure):
    """`inner` in each group of `columns`."""

    columns: tuple[str, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.columns, *self.inner.axes)))

    def get_group_columns(self) -> tuple[str, ...]:
        return (*remove_proxy_axis(self.columns), *self.inner.get_group_columns())

    def __repr__(self) -> str:
        return self._format_call("by", format_argument(self.columns))


@register_record("aggregation", inner="inner", operation="operation")
@dataclass(frozen=True, eq=False, repr=False)
class Aggregation(UnaryMeasure):
    """A scalar reduction of the grouped measure `inner`."""

    operation: Literal["min", "max", "sum", "mean", "gap"]

    def __post_init__(self) -> None:
        if not self.inner.axes:
            raise SpecError(
                f"{self.inner} is one number, so it has no .{self.operation}(). Group it first, as "
                f"in {self._format_call('by', repr('race'))}.{self.operation}()."
            )

    @property
    def axes(self) -> tuple[str, ...]:
        return ()

    @property
    def curvature(self) -> Curvature:
        inner = self.inner.curvature
        if self.operation in ("sum", "mean"):
            return Curvature.OTHER if inner is Curvature.RATIO else inner
        result = Curvature.CONCAVE if self.operation == "min" else Curvature.CONVEX
        is_dcp = inner is Curvature.LINEAR or (inner is result and self.operation != "gap")
        return result if is_dcp else Curvature.OTHER

    def __repr__(self) -> str:
        return self._format_call(self.operation)


@register_record("welfare", inner="inner", kind="kind")
@dataclass(frozen=True, eq=False, repr=False)
class Welfare(UnaryMeasure):
    """A social welfare function of the vector `inner`. It is valid only as a whole objective."""

    kind: Literal["leximin", "nash", "greedy", "generous"]

    def __post_init__(self) -> None:
        allowed = (
            (Curvature.LINEAR, Curvature.CONCAVE) if self.kind == "leximin" else (Curvature.LINEAR,)
        )
        if not (
            isinstance(self.inner, Measure) and self.inner.axes and self.inner.curvature in allowed
        ):
            raise SpecError(
                f"{self.kind} takes a linear measure with a value per agent, person or group, such "
                f"as fo.utility or fo.chance, not {self.inner!r}."
            )

    @property
    def axes(self) -> tuple[str, ...]:
        return ()

    @property
    def curvature(self) -> Curvature:
        return Curvature.OTHER

    def __repr__(self) -> str:
        return f"{self.kind}({self.inner})"


def format_argument(values: tuple[object, ...]) -> str:
    """Format `values` as a Python argument: a scalar for one value, otherwise a list."""
    text = ", ".join(quote_value(value) for value in values)
    return text if len(values) == 1 else f"[{text}]"


def attach_docstring(measure: Measure, description: str, *example_parts: str) -> None:
    """Set the docstring that `help` shows for a predefined `measure`, which is an instance."""
    example = "\n".join(map(cleandoc, example_parts))
    set_fields(measure, __doc__=f"{cleandoc(description)}\n\nExamples\n--------\n{example}")
