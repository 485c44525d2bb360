"""`Disjunction`: at least one of several requirements holds in every draw of an allocation."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairopt.errors import SpecError
from fairopt.spec.atoms import AGENT, Divergence, PerEntityMeasure
from fairopt.spec.constraints import (
    AllOf,
    DrawConstraint,
    ExPostConstraint,
    LimitConstraint,
    Requirement,
)
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Filter, GroupBy, Measure
from fairopt.spec.requirements import Parity
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Requirements, normalize_requirements
from fairopt.spec.validation import set_fields

# Other per-agent measures define a notion, such as EF1, which is a property of a whole allocation.
_MEASURES_BY_AGENT = frozenset({"utility", "weighted_utility", "payment"})


@register_record("disjunction", alternatives="alternatives", columns="columns")
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Disjunction(DrawConstraint):
    """Require that at least one alternative holds, in every draw of an allocation.

    If all alternatives are `.by` the same columns, with the same filter on those, each group
    satisfies an alternative of its own. `fo.utility` and `fo.payment` count as `.by("agent")`.
    Otherwise one alternative holds for all its groups.

    Parameters
    ----------
    alternatives : list
        Two or more limits, parities or division notions. An inner list is one alternative, all of
        whose members must hold.

    Raises
    ------
    SpecError
        If there are fewer than two alternatives, or one holds only in expectation or is not linear.

    Examples
    --------
    >>> pool = pd.DataFrame({"town": list("aaabbb"), "merit": [9, 8, 1, 7, 3, 2]})
    >>> size = fo.count().by("town")
    >>> none_or_three = fo.Disjunction([size <= 0, size >= 3])
    >>> spec = fo.Spec(fo.Selection(size=3), maximize=fo.total("merit"), require=none_or_three)
    >>> fo.solve(spec, pool).objective
    18.0
    """

    alternatives: tuple[Requirement, ...]
    columns: tuple[str, ...]
    """The columns whose groups each satisfy an alternative of their own."""

    def __init__(self, alternatives: Iterable[Requirements]) -> None:
        is_list = isinstance(alternatives, Iterable) and not isinstance(alternatives, str | dict)
        parsed = tuple(map(_parse_alternative, alternatives)) if is_list else ()
        if len(parsed) < 2:
            raise SpecError(
                "Disjunction takes a list of two or more requirements, as in "
                "fo.Disjunction([fo.count() <= 0, fo.count() >= 3])."
            )
        first, *others = (_list_axes(clause) for each in parsed for clause in each.clauses)
        columns = tuple(axis[0] for axis in first if all(axis in other for other in others))
        set_fields(self, alternatives=parsed, columns=columns)

    @property
    def measures(self) -> tuple[Measure, ...]:
        return tuple(measure for each in self.alternatives for measure in each.measures)

    def __repr__(self) -> str:
        prefix = f"for each {' and '.join(self.columns)}, " if self.columns else ""
        return prefix + " or ".join(map(str, self.alternatives))


def _parse_alternative(alternative: Requirements) -> Requirement:
    members = normalize_requirements(alternative)
    if not members:
        raise SpecError("an alternative of a Disjunction is empty. Add a requirement or remove it.")
    name = " and ".join(members)
    conjunction = AllOf(f"({name})" if len(members) > 1 else name, tuple(members.values()))
    return conjunction.map_clauses(_parse_clause)


def _parse_clause(clause: Requirement) -> Requirement:
    if isinstance(clause, ExPostConstraint):
        clause = clause.inner
    if isinstance(clause, LimitConstraint) and clause.in_expectation:
        raise SpecError(
            f"'{clause}' holds in expectation, and a Disjunction in every draw. Remove "
            "relax_to_expectation(), or solve once for each alternative."
        )
    nodes = [node for measure in clause.measures for node in measure.iterate_nodes()]
    if not isinstance(clause, LimitConstraint | Parity) or any(
        isinstance(node, Divergence) or node.curvature is Curvature.RATIO for node in nodes
    ):
        raise SpecError(
            f"'{clause}' cannot be an alternative of a Disjunction, which takes limits and "
            "parities of linear measures, and division notions. Solve once for each alternative."
        )
    return clause


def _list_axes(clause: Requirement) -> list[tuple[str, set[frozenset[object]]]]:
    """Return each column by which `clause` is grouped, with the values that its filters keep."""
    if not isinstance(clause, LimitConstraint):
        return []
    nodes = list(clause.measure.iterate_nodes())
    grouped = {column for node in nodes if isinstance(node, GroupBy) for column in node.columns}
    if any(isinstance(n, PerEntityMeasure) and n.name in _MEASURES_BY_AGENT for n in nodes):
        grouped.add(AGENT)
    conditions = [each for node in nodes if isinstance(node, Filter) for each in node.conditions]
    return [
        (axis, {frozenset(values) for column, values in conditions if column == axis})
        for axis in clause.measure.axes
        if axis in grouped
    ]
