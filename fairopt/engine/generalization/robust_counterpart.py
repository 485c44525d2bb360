"""Rewrites requirements so that they hold for every value within the margins of error."""

from dataclasses import replace

from fairopt._util.messages import Parameter
from fairopt.compiler.contrasts import linearize_ratio
from fairopt.compiler.problem import Problem
from fairopt.errors import SpecError
from fairopt.spec.atoms import Divergence
from fairopt.spec.constraints import (
    AllOf,
    BoundConstraint,
    ExPostConstraint,
    GroupBoundConstraint,
    Requirement,
)
from fairopt.spec.curvature import Curvature
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import Aggregation, ErrorMargin, Measure, Sum, UnaryMeasure
from fairopt.spec.requirements import Parity
from fairopt.spec.subgroup_fairness import SubgroupParity


def build_robust_counterpart(requirement: Requirement, problem: Problem) -> Requirement:
    """Return a requirement on the sample that implies `requirement` within the margins."""
    clauses = (
        each for clause in requirement.clauses for each in _make_robust_clauses(clause, problem)
    )
    return AllOf(str(requirement), tuple(clauses), is_uniform=True)


def _make_robust_clauses(clause: Requirement, problem: Problem) -> list[Requirement]:
    match clause:
        case ExPostConstraint():
            return _make_robust_clauses(clause.inner, problem)
        case BoundConstraint():
            return _make_robust_bounds(clause.bounded_measure, clause.low, clause.high)
        case GroupBoundConstraint() if not clause.is_ratio:
            sides = ((-1, clause.low, None), (1, None, clause.high))
            return [
                replace(clause, measure=shift_by_margin(clause.measure, sign), low=low, high=high)
                for sign, low, high in sides
                if (low, high) != (None, None)
            ]
        case Parity() if clause.measure.curvature is Curvature.LINEAR:
            return [
                limit
                for each in problem.action_space.expand_parity(clause)
                for limit in _make_robust_parity(each)
            ]
    subject = (
        "subgroups"
        if isinstance(clause, SubgroupParity)
        else "pairs"
        if isinstance(clause, LipschitzConstraint)
        else "ratios"
    )
    raise SpecError(
        t"{Parameter('confidence')} has no bound for '{clause}', a requirement on {subject}. Solve "
        t"without it, and evaluate the rule on held-out rows with solution.check."
    )


def shift_by_margin(measure: Measure, sign: int) -> Measure:
    """Return the upper (`sign` 1) or lower (`sign` -1) confidence bound of `measure`."""
    match measure:
        case Divergence():
            return replace(measure, is_worst_case=True)
        case Sum() if measure.curvature is not Curvature.LINEAR:
            terms = tuple(
                (factor, shift_by_margin(part, sign if factor >= 0 else -sign))
                for factor, part in measure.terms
            )
            return Sum(terms, measure.constant)
        case Aggregation(operation="gap"):
            return (
                shift_by_margin(measure.inner, 1).max() - shift_by_margin(measure.inner, -1).min()
            )
        case UnaryMeasure() if measure.curvature is not Curvature.LINEAR:
            return replace(measure, inner=shift_by_margin(measure.inner, sign))
    return measure + sign * ErrorMargin(measure)


def _make_robust_bounds(
    measure: Measure, low: float | None, high: float | None
) -> list[Requirement]:
    bounds: list[Requirement] = []
    for sign, limit in ((-1, low), (1, high)):
        if limit is not None:
            linear, bound = (
                (linearize_ratio(measure, limit), 0.0)
                if measure.curvature is Curvature.RATIO
                else (measure, limit)
            )
            shifted = shift_by_margin(linear, sign)
            bounds.append(shifted <= bound if sign > 0 else shifted >= bound)
    return bounds


def _make_robust_parity(parity: Parity) -> list[Requirement]:
    def group_by_strata(measure: Measure) -> Measure:
        return measure.by(parity.given) if parity.given else measure

    grouped, overall, ratio = parity.measure.by(parity.by), parity.measure, parity.ratio
    if parity.against == "each_other":
        if ratio is None:
            return _make_robust_bounds(group_by_strata(grouped.gap()), None, parity.within)
        return _make_robust_bounds(group_by_strata(grouped.min() - ratio * grouped.max()), 0, None)
    if ratio is None:
        return _make_robust_bounds(
            group_by_strata(grouped - overall), -parity.within, parity.within
        )
    return [
        limit
        for difference in (grouped - ratio * overall, overall - ratio * grouped)
        for limit in _make_robust_bounds(group_by_strata(difference), 0, None)
    ]
