"""Whether a limit in a selection or division holds ex post (every draw) or in expectation."""

from collections.abc import Collection, Mapping

from fairopt._util.formatting import format_exact, normalize_key
from fairopt.errors import SpecError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, RatioMeasure
from fairopt.spec.constraints import (
    DrawConstraint,
    ExPostConstraint,
    LimitConstraint,
    Requirement,
    RuleConstraint,
)
from fairopt.spec.decision import Decision
from fairopt.spec.measures import Measure, Sum, WithPositiveActions


def is_total(measure: Measure) -> bool:
    """Whether `measure` consists only of counts and totals, with no rate, mean or utility."""
    if isinstance(measure, LinearStatistic):
        return measure.per is None
    if isinstance(measure, RatioMeasure) or not measure.children:
        return False
    return all(map(is_total, measure.children))


def resolve_draw_scopes(
    decision: Decision, requirements: Mapping[str, Requirement]
) -> dict[str, Requirement]:
    """Return `requirements` with every limit on a count or total enforced in every draw.

    A decision that samples rows independently cannot enforce one, so nothing changes for it.
    """
    for name, requirement in requirements.items():
        if not decision.ranks_lists and any(
            isinstance(c, RuleConstraint) for c in requirement.clauses
        ):
            raise SpecError(
                f"{name!r} is a requirement of a Ranking, and this decision is not one."
            )
    if not decision.is_joint_draw:
        for name, requirement in requirements.items():
            clauses = (c for c in requirement.clauses if not isinstance(c, RuleConstraint))
            if any(map(_is_draw_constraint, clauses)):
                raise SpecError(
                    f"{name!r} is a condition on a whole allocation, but a "
                    f"{type(decision).__name__} decides row by row. Remove it, or use an "
                    "allocation such as an Assignment."
                )
        return dict(requirements)
    return {
        name: requirement.map_clauses(_enforce_per_draw)
        for name, requirement in requirements.items()
    }


def relax_default_scope(clause: Requirement) -> Requirement:
    """Return `clause` in expectation if it holds in every draw only by default."""
    return (
        relax_clause(clause)
        if isinstance(clause, ExPostConstraint) and clause.is_default
        else clause
    )


def relax_clause(clause: Requirement) -> Requirement:
    """Return `clause` as a constraint on the expectation over the draws."""
    if _is_draw_constraint(clause):
        raise SpecError(f"'{clause}' has no meaning in expectation. Remove relax_to_expectation().")
    if isinstance(clause, ExPostConstraint):
        if not (isinstance(clause.inner, LimitConstraint) and is_total(clause.inner.measure)):
            raise SpecError(
                f"relax_to_expectation() takes a limit on a count or total, not '{clause}'. For a "
                "requirement in expectation, remove always() or up_to=."
            )
        clause = clause.inner
    return (
        clause.replace_fields(in_expectation=True)
        if isinstance(clause, LimitConstraint)
        else clause
    )


def validate_count_limits(decision: Decision, requirements: Mapping[str, Requirement]) -> None:
    """Raise `SpecError` for a fractional limit on an integer count, whose scope is ambiguous."""
    divisible_actions = {normalize_key(action) for action in decision.get_divisible_actions()}
    for name, requirement in requirements.items():
        for clause in requirement.clauses:
            if not (isinstance(clause, ExPostConstraint) and clause.is_default):
                continue
            limit = clause.inner
            assert isinstance(limit, LimitConstraint)
            bounds = [bound for bound in limit.iterate_limits() if not _is_integer(bound)]
            if bounds and _is_integer_valued(limit.measure, divisible_actions, None):
                raise SpecError(
                    f"{name!r} has the fractional limit {format_exact(bounds[0])}, but in this "
                    f"{type(decision).__name__} a limit on a count holds in every draw, where the "
                    "count is an integer. Use an integer limit, or wrap the requirement in "
                    "fo.relax_to_expectation to limit the average count."
                )


def _is_draw_constraint(clause: Requirement) -> bool:
    return isinstance(
        clause.inner if isinstance(clause, ExPostConstraint) else clause, DrawConstraint
    )


def _enforce_per_draw(clause: Requirement) -> Requirement:
    if isinstance(clause, DrawConstraint):
        return ExPostConstraint(clause)
    if (
        isinstance(clause, LimitConstraint)
        and not clause.in_expectation
        and is_total(clause.measure)
    ):
        return ExPostConstraint(clause, is_default=True)
    return clause


def _is_integer(value: float) -> bool:
    return abs(value - round(value)) <= 1e-9  # a limit such as 0.1 * 30 has rounding error


def _is_integer_valued(
    measure: Measure, divisible_actions: Collection[str], selected: tuple[object, ...] | None
) -> bool:
    """Whether `measure` is an integer in every draw. `selected` is from an enclosing `.of`."""
    match measure:
        case LinearStatistic(terms=(term,)) if (
            term.column is None and term.action is not ActionSelector.VALUED
        ):
            counted = selected if isinstance(term.action, ActionSelector) else term.action
            if counted is None:
                return not divisible_actions
            return not any(normalize_key(action) in divisible_actions for action in counted)
        case LinearStatistic():
            return False
        case WithPositiveActions():
            selected = measure.actions
        case Sum() if not all(map(_is_integer, [measure.constant, *(f for f, _ in measure.terms)])):
            return False
    return all(_is_integer_valued(child, divisible_actions, selected) for child in measure.children)
