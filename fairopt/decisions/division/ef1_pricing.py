"""Initial columns and heuristic pricing for lotteries whose draws must be EF1."""

from collections.abc import Iterator

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.decisions.division.ef1_search import Ef1LocalSearch
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.decisions.division.probabilistic_serial import generate_serial_draws
from fairopt.solvers.deadline import Deadline
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import BoundConstraint

_MIN_CELL_COUNT = 20  # with fewer pairs of agents and items, exact pricing alone is fast
_ROUNDING_COUNT = 30
_RESTART_COUNT = 30


def supports_ef1_heuristic(instance: DivisionInstance, model: CompiledModel) -> bool:
    """Whether every EF1 partition of the items is a feasible draw, for only goods or chores."""
    clauses = [clause for each in model.ex_post.values() for clause in each.clauses]
    return bool(
        clauses
        and instance.values.size >= _MIN_CELL_COUNT
        and all(
            isinstance(clause, BoundConstraint)
            and isinstance(clause.measure, PerEntityMeasure)
            and clause.measure.name == "envy up to one"
            and clause.high is not None
            and clause.high >= 0
            for clause in clauses
        )
        and instance.is_whole.all()
        and (instance.entitlement == 1).all()
        and (instance.copies[:, 1] == 1).all()
        and all(each.name == "copies" for each in instance.structural_constraints)
        and ((instance.values >= 0).all() or (instance.values <= 0).all())
    )


class Ef1PricingHeuristic:
    """A `PricingHeuristic` for an instance that satisfies `supports_ef1_heuristic`."""

    def __init__(self, instance: DivisionInstance, deadline: Deadline) -> None:
        self._instance, self._deadline = instance, deadline
        self._search = Ef1LocalSearch(instance.values, deadline)
        self._rng = np.random.default_rng(0)

    def _convert_to_amounts(self, owners: Ints) -> Floats:
        amounts: Floats = np.eye(len(self._instance.agents))[:, owners].ravel()
        return amounts

    def generate_initial_outcomes(self, mean: Floats) -> Iterator[Floats]:
        """Yield the draws of an envy-free lottery, then repaired random roundings of `mean`."""
        for _, owners in generate_serial_draws(self._instance.values):
            if self._deadline.expired:
                return
            yield self._convert_to_amounts(owners)
        shares = mean.reshape(self._instance.shape)
        for _ in range(_ROUNDING_COUNT):
            rounding = (shares / self._rng.exponential(size=shares.shape)).argmax(axis=0)
            profits = self._convert_to_amounts(rounding).reshape(shares.shape) + shares
            if (repaired := self._search.improve_allocation(rounding, profits)) is not None:
                yield self._convert_to_amounts(repaired)

    def generate_outcomes(self, linking_duals: Floats, incumbent: Floats) -> Iterator[Floats]:
        """Yield local maxima of `linking_duals @ amounts`, from several starting allocations."""
        profits = linking_duals.reshape(self._instance.shape)
        starts = [incumbent.reshape(profits.shape).argmax(axis=0), profits.argmax(axis=0)]
        noise = self._rng.normal(size=(_RESTART_COUNT, *profits.shape)) * profits.std(axis=0)
        starts.extend((profits + 0.3 * noise).argmax(axis=1))
        for start in starts:
            if (owners := self._search.improve_allocation(start, profits)) is not None:
                yield self._convert_to_amounts(owners)

    def compute_upper_bound(self, linking_duals: Floats) -> float:
        """Return the maximum of `linking_duals @ amounts` without the EF1 constraints."""
        maxima = linking_duals.reshape(self._instance.shape).max(axis=0)
        return float(np.maximum(maxima, maxima * self._instance.copies[:, 0]).sum())
