"""Expands a requirement into one-sided linear inequalities, each with its own sampling error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_CONTRASTED_GROUPS
from fairopt.compiler import lazy_constraints
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.group_limits import resolve_limits
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import Scope
from fairopt.errors import DataError, SpecError
from fairopt.solvers.affine import Affine
from fairopt.spec.atoms import RatioMeasure
from fairopt.spec.constraints import ExPostConstraint, LimitConstraint, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Aggregation, Measure, UnaryMeasure
from fairopt.spec.requirements import Parity
from fairopt.spec.subgroup_fairness import SubgroupParity

MAX_PAIRED_GROUPS = 50


class ContrastSizeError(DataError):
    """A comparison has too many groups for the dense gradients of its contrasts."""


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The inequalities `value <= 0`.

    `opposite` is the index of the inequality that bounds the same difference from the other side,
    or -1. Relaxing the requirement by one unit lowers `value` by `slack_coefficient`.
    """

    value: Affine
    slack_coefficient: Affine
    scale: Floats
    opposite: Ints

    def __add__(self, other: Contrasts) -> Contrasts:
        shifted = np.where(other.opposite < 0, -1, other.opposite + len(self.opposite))
        return Contrasts(
            self.value.append_entries(other.value),
            self.slack_coefficient.append_entries(other.slack_coefficient),
            np.append(self.scale, other.scale),
            np.append(self.opposite, shifted),
        )


@dataclass(frozen=True, eq=False, repr=False)
class TightenedRequirement(Requirement):
    """Each contrast of `inner` must hold with its entry of `margins` to spare."""

    inner: Requirement
    margins: Floats

    @property
    def measures(self) -> tuple[Measure, ...]:
        return self.inner.measures

    @property
    def is_ratio(self) -> bool:
        return self.inner.is_ratio

    def relax_by(self, amount: float) -> Requirement:
        return replace(self, inner=self.inner.relax_by(amount))

    def __repr__(self) -> str:
        return str(self.inner)


def has_contrasts(clause: Requirement) -> bool:
    """Whether `clause` is a conjunction of linear inequalities that can be listed."""
    match clause:
        case ExPostConstraint():
            return has_contrasts(clause.inner)
        case Parity() | SubgroupParity():
            return clause.measure.curvature is Curvature.LINEAR
        case LimitConstraint():
            operand = _find_gap_operand(clause)
            measure = clause.bounded_measure if operand is None else operand
            return measure.curvature in (Curvature.LINEAR, Curvature.RATIO)
    return False


def build_contrasts(visitor: ExpressionVisitor, requirement: Requirement) -> Contrasts:
    """Return the contrasts of all clauses. Their order is the same for every visitor."""
    return concatenate_contrasts(
        [block for clause in requirement.clauses for block in _expand_clause(visitor, clause)]
    )


def concatenate_contrasts(blocks: Sequence[Contrasts]) -> Contrasts:
    while len(blocks) > 1:  # pairwise, since each concatenation copies both operands
        blocks = [reduce(Contrasts.__add__, blocks[i : i + 2]) for i in range(0, len(blocks), 2)]
    return blocks[0]


def linearize_ratio(measure: Measure, limit: float) -> Measure:
    """Return numerator - `limit` * denominator, which has the sign of `measure` - `limit`."""
    if isinstance(measure, RatioMeasure):
        # One statistic has a smaller margin than the sum of the margins of two.
        subtracted = (
            replace(term, factor=-limit * term.factor) for term in measure.denominator.terms
        )
        name = f"{measure.numerator} - {limit:g} * {measure.denominator}"
        return replace(measure.numerator, name=name, terms=(*measure.numerator.terms, *subtracted))
    if isinstance(measure, UnaryMeasure):
        return replace(measure, inner=linearize_ratio(measure.inner, limit))
    raise SpecError(
        t"{Parameter('confidence')} needs a limit on the ratio itself, not on {measure}."
    )


def _expand_clause(visitor: ExpressionVisitor, clause: Requirement) -> Iterator[Contrasts]:
    match clause:
        case ExPostConstraint():
            yield from _expand_clause(visitor, clause.inner)
        case Parity():
            for each in visitor.build_comparisons(clause):
                compared = each.expression.select_entries(each.group_indices)
                compare = _create_comparison(clause.within, clause.ratio)
                if each.overall is None:
                    yield _compare_pairs(
                        visitor, compared, each.stratum_codes, clause.within, clause.ratio
                    )
                else:
                    overall = each.overall.value[each.stratum_codes]
                    yield compare(compared.value, overall, each.scale[each.stratum_codes])
        case SubgroupParity():
            overall_expression, _ = visitor.visit_defined(
                clause.measure, Scope(required=clause.over)
            )
            compare = _create_comparison(clause.within, None)
            for subgroups, indices, _ in lazy_constraints.iterate_large_subgroups(clause, visitor):
                if len(indices):
                    scale = np.repeat(overall_expression.scale, len(indices))
                    yield compare(subgroups.value[indices], overall_expression.value, scale)
        case LimitConstraint():
            yield from _expand_bound(visitor, clause)


def _find_gap_operand(clause: LimitConstraint) -> Measure | None:
    measure = clause.measure.hoist_aggregation()
    is_gap = isinstance(measure, Aggregation) and measure.operation == "gap"
    return measure.children[0] if is_gap else None


def _expand_bound(visitor: ExpressionVisitor, clause: LimitConstraint) -> Iterator[Contrasts]:
    operand = _find_gap_operand(clause)
    expression, indices = visitor.visit_defined(
        clause.bounded_measure if operand is None else operand
    )
    entries = expression.select_entries(indices)
    lower, upper = resolve_limits(clause, expression.groups, visitor.strict)
    if operand is not None:
        strata, _ = expression.groups.split_by_estimator(visitor.dataset.get_grouping(()))
        yield _compare_pairs(visitor, entries, strata[indices], upper[0], None)
        return
    sides = []
    for sign, limits in ((-1.0, lower[indices]), (1.0, upper[indices])):
        is_bounded = np.isfinite(limits)
        if entries.denominator is None and is_bounded.any():
            value, scale = entries.value[is_bounded] - limits[is_bounded], entries.scale[is_bounded]
            sides.append(_create_side(value * sign, Affine.from_constants(0 * scale + 1), scale))
        elif entries.denominator is not None:
            for limit in np.unique(limits[is_bounded]).tolist():
                linear = visitor.visit_measure(linearize_ratio(clause.bounded_measure, limit))
                linear, denominator = (
                    linear.select_entries(indices[limits == limit]),
                    entries.denominator[limits == limit],
                )
                sides.append(_create_side(linear.value * sign, denominator, linear.scale))
    is_interval = isinstance(clause.low, Real) and isinstance(clause.high, Real)
    yield from [_join_sides(*sides)] if is_interval else sides


def _create_side(value: Affine, slack_coefficient: Affine, scale: Floats) -> Contrasts:
    return Contrasts(value, slack_coefficient, scale, np.full(len(value), -1))


def _join_sides(first: Contrasts, second: Contrasts) -> Contrasts:
    count = len(first.value)
    return replace(first + second, opposite=np.roll(np.arange(2 * count), count))


def _create_comparison(
    within: float, ratio: float | None
) -> Callable[[Affine, Affine, Floats], Contrasts]:
    """Return a function that bounds two values against each other, in both directions."""

    def bound_above(high: Affine, low: Affine, scale: Floats) -> Contrasts:
        zeros = np.zeros(len(scale))
        if ratio is None:
            return _create_side(high - low - within, Affine.from_constants(zeros + 1), scale)
        return _create_side(high * ratio - low, high + zeros, scale)

    return lambda first, second, scale: _join_sides(
        bound_above(first, second, scale), bound_above(second, first, scale)
    )


def _compare_pairs(
    visitor: ExpressionVisitor,
    entries: GroupedExpression,
    strata: Ints,
    within: float,
    ratio: float | None,
) -> Contrasts:
    """Compare all pairs of `entries` in each stratum."""
    sizes, value = np.bincount(strata), entries.value
    if sizes.max() <= MAX_PAIRED_GROUPS:
        members = np.split(np.argsort(strata, kind="stable"), np.cumsum(sizes)[:-1])
        first, second = np.hstack([m[np.array(np.triu_indices(len(m), 1))] for m in members])
        scale = np.maximum(entries.scale[first], entries.scale[second])
        return _create_comparison(within, ratio)(value[first], value[second], scale)
    if sizes.max() > MAX_CONTRASTED_GROUPS:
        raise ContrastSizeError(
            f"contrasts cover at most {MAX_CONTRASTED_GROUPS:,} groups, not {sizes.max():,}."
        )
    # Half the slack on each side of the stratum's mean implies all pairs, with O(n) rows.
    # Each mean is one auxiliary variable, since inlining it would give O(n^2) nonzeros.
    unit = float(entries.scale.max()) or 1.0
    scaled_means = (value * (1 / (unit * sizes[strata]))).sum_by(strata, len(sizes))
    means = (visitor.cache_expression(scaled_means) * unit)[strata]
    compare = _create_comparison(within / 2, None if ratio is None else ratio**0.5)
    return compare(value, means, entries.scale)
