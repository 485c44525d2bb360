"""Recognizes the specs that a `PartitionProblem` can express."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.decisions.division.partition.problem import EnvyNotion, ObjectiveKind
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.measures import Aggregation, Measure, Welfare
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import total_value

# Each notion implies the later ones.
_ENVY_NOTIONS: frozendict[str, EnvyNotion] = frozendict(
    {"envy": "EF", "envy up to any": "EFX", "envy up to one": "EF1"}
)
_OBJECTIVE_KINDS: frozendict[str, ObjectiveKind] = frozendict(
    {"sum": "total", "min": "maximin", "leximin": "leximin", "nash": "nash"}
)
_UTILITY_NAMES = ("utility", "weighted_utility")
_MAX_VALUE_RATIO = 1e7
_MAX_FRACTIONS = 2  # enough to tell whether the fraction is unique


@dataclass
class PartitionSpec:
    """`share_fraction` is the required fraction of the maximin share, or 0."""

    objective: ObjectiveKind
    envy_notions: set[EnvyNotion] = field(default_factory=set)
    min_utility: float = -math.inf
    share_fraction: float = 0.0
    is_proportional: bool = False
    is_equitable: bool = False

    @property
    def envy_notion(self) -> EnvyNotion | None:
        return next((each for each in _ENVY_NOTIONS.values() if each in self.envy_notions), None)

    def add_clause(self, clause: Requirement) -> bool:
        """Record `clause`, and return whether it is supported."""
        if isinstance(clause, ExPostConstraint):
            return all(map(self.add_clause, clause.inner.clauses))
        if not isinstance(clause, BoundConstraint):
            return False
        measure = clause.bounded_measure
        name = _get_measure_name(measure)
        if name in _UTILITY_NAMES and clause.low is not None and clause.high is None:
            self.min_utility = max(self.min_utility, clause.low)
        elif clause.low is not None or clause.high != 0:
            return False
        elif name in _ENVY_NOTIONS:
            self.envy_notions.add(_ENVY_NOTIONS[name])
        elif name == "shortfall":
            self.is_proportional = True
        elif isinstance(measure, PerEntityMeasure) and name == "maximin shortfall":
            self.share_fraction = max(self.share_fraction, measure.fraction)
        elif isinstance(measure, Aggregation) and measure.operation == "gap":
            self.is_equitable = True
            return _get_measure_name(measure.inner) == "satisfaction"
        else:
            return False
        return True


def recognize_spec(spec: Spec, instance: DivisionInstance) -> PartitionSpec | None:
    objective = _recognize_objective(spec.objective.hoist_aggregation())
    if objective is None or spec.sign < 0 or not _is_partition(instance):
        return None
    values = instance.values
    if objective == "nash" and not (values > 0).any(axis=1).all():
        return None
    recognized = PartitionSpec(objective)
    clauses = [clause for requirement in spec.require.values() for clause in requirement.clauses]
    # With a linear objective and no constraint on expectations, the best draw is the best lottery.
    is_linear = objective == "total" and all(isinstance(c, ExPostConstraint) for c in clauses)
    if spec.randomize and not is_linear:
        return None
    return recognized if all(map(recognized.add_clause, clauses)) else None


def _get_measure_name(measure: Measure) -> str:
    return measure.name if isinstance(measure, PerEntityMeasure) else ""


def _recognize_objective(objective: Measure) -> ObjectiveKind | None:
    if objective is total_value:
        return "total"
    if (
        isinstance(objective, Welfare | Aggregation)
        and _get_measure_name(objective.inner) in _UTILITY_NAMES
    ):
        return _OBJECTIVE_KINDS.get(
            objective.kind if isinstance(objective, Welfare) else objective.operation
        )
    return None


def _is_partition(instance: DivisionInstance) -> bool:
    values = instance.values
    magnitudes = np.abs(values[values != 0])
    return bool(
        1 < len(values) <= values.shape[1]
        and instance.is_whole.all()
        and (instance.entitlement == 1).all()
        and (instance.copies == 1).all()
        and (instance.upper == 1).all()
        and all(each.name == "copies" for each in instance.structural_constraints)
        and ((values >= 0).all() or (values <= 0).all())
        and len(magnitudes)
        and magnitudes.max() <= _MAX_VALUE_RATIO * magnitudes.min()
    )


def find_equitable_fractions(values: Floats) -> list[Fraction]:
    """Return the least fractions of their totals that all agents might get, for integer `values`.

    Each utility is an integer and the same fraction of the agent's nonzero total, so that fraction
    is a multiple of 1 / gcd(totals). Assigning each item by its relative values bounds it.
    """
    totals = values.sum(axis=1)
    divisor = math.gcd(*map(int, totals))
    relative = values / totals[:, None] * divisor / len(values)
    least = math.ceil(relative.min(axis=0).sum() - 1e-9)
    greatest = math.floor(relative.max(axis=0).sum() + 1e-9)
    return [Fraction(multiple, divisor) for multiple in range(least, greatest + 1)[:_MAX_FRACTIONS]]
