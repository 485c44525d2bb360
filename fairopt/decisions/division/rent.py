"""Reduces an envy-free division of one room per agent, with payments, to an LP.

Under equal entitlements, every envy-free assignment has maximum weight. All such assignments are
envy-free at the same room prices, and give each agent the same utility at those prices.
"""

import logging
from collections.abc import Iterable, Mapping

import numpy as np
import scipy

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.size_limits import MAX_ROOMS
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.errors import DataError
from fairopt.solvers import assignment_prices
from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import AllOf, BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.measures import Aggregation, Filter, GroupBy, Measure, Welfare
from fairopt.spec.standard_measures import total_value
from fairopt.spec.welfare import envy

_logger = logging.getLogger(__name__)

_TIE_TOLERANCE = 1e-13  # relative to the largest value
_UTILITY_MEASURES = frozenset({"utility", "weighted_utility", "shortfall", "envy"})


def presolve_rent(
    instance: DivisionInstance,
    objective: Measure,
    requirements: Mapping[str, Requirement],
    deadline: Deadline,
) -> tuple[Program, dict[str, Requirement]] | None:
    """Return an LP over the envy-free payments of a fixed assignment, and the other requirements.

    Return None unless some optimum is known to have that assignment.
    """
    clauses = (clause for each in requirements.values() for clause in each.clauses)
    if not _is_unit_demand(instance) or not any(map(_is_envy_freeness, clauses)):
        return None
    if (room_count := len(instance.goods)) > MAX_ROOMS:
        raise DataError(
            f"envy-free rent for {room_count:,} rooms is past the limit of {MAX_ROOMS:,}. Divide "
            "each building separately."
        )
    remaining: dict[str, Requirement] = {
        name: AllOf(name, tuple(c for c in each.clauses if not _is_envy_freeness(c)))
        for name, each in requirements.items()
    }
    values = instance.values[:, :-1]
    tolerance = _TIE_TOLERANCE * np.abs(values).max()
    # Forbidden rooms are included at value 0, because an agent can envy their holders.
    rooms: Ints = scipy.optimize.linear_sum_assignment(values, maximize=True)[1]
    prices = assignment_prices.compute_column_prices(values, rooms, tolerance / 10, deadline)
    if prices is None:
        return None
    slacks = (values - prices)[np.arange(len(rooms)), rooms][:, None] - (values - prices)
    is_optimal, components = assignment_prices.find_optimal_edges(slacks <= tolerance, rooms)
    if is_optimal.sum() > len(rooms):
        measures = [objective, *(m for each in remaining.values() for m in each.measures)]
        if not all(map(_is_assignment_invariant, measures)):
            return None
        rooms = _break_ties(instance, prices, is_optimal, components, rooms)
    is_implied = assignment_prices.find_implied_differences(slacks[:, rooms], tolerance, deadline)
    program = _build_payment_program(instance, rooms, ~is_implied)
    _logger.debug("rent: assignment fixed, %d envy constraints", program.row_count)
    return program, remaining


def _is_unit_demand(instance: DivisionInstance) -> bool:
    """Whether equally entitled agents make payments, and get exactly one of as many rooms each."""
    agent_count = len(instance.agents)
    return bool(
        instance.parameters.has_payments
        and 1 < agent_count == len(instance.goods)
        and instance.is_whole[:-1].all()
        and (instance.capacity[:, 1] == 1).all()
        and (instance.copies[:, 1] == 1).all()
        and ((instance.capacity[:, 0] == 1).all() or (instance.copies[:, 0] == 1).all())
        and np.ptp(instance.entitlement) == 0
    )


def _is_envy_freeness(clause: Requirement) -> bool:
    if isinstance(clause, ExPostConstraint):  # a division with payments has one draw
        clause = clause.inner
    if not isinstance(clause, BoundConstraint):
        return False
    return _get_leaf_name(clause.bounded_measure) == envy.name and clause.high == 0


def _get_leaf_name(measure: Measure) -> str | None:
    return measure.name if isinstance(measure, PerEntityMeasure) else None


def _collect_leaf_names(nodes: Iterable[Measure]) -> set[str | None]:
    return {_get_leaf_name(node) for node in nodes if not node.children}


def _is_assignment_invariant(measure: Measure) -> bool:
    """Whether `measure` depends only on the utilities and on the multiset of payments."""
    nodes = list(measure.iterate_nodes())
    names = _collect_leaf_names(nodes)
    if measure is total_value or names <= _UTILITY_MEASURES:
        return True
    if not measure.children or any(isinstance(node, Filter | GroupBy) for node in nodes):
        return False
    if isinstance(measure, Aggregation | Welfare) and names == {"payment"}:
        return True
    return all(map(_is_assignment_invariant, measure.children))


def _break_ties(
    instance: DivisionInstance, prices: Floats, is_optimal: Bools, components: Ints, rooms: Ints
) -> Ints:
    """Return the maximum-weight assignment that meets the budgets at the most price vectors.

    Envy-freeness fixes the price differences within a component, so the assignment that maximizes
    its minimum budget surplus at `prices` does so at all envy-free prices.
    """
    surplus = np.where(instance.upper[:, :-1] > 0, -instance.lower[:, -1:] - prices, -np.inf)
    rooms = rooms.copy()
    for component in np.flatnonzero(np.bincount(components) > 1):
        agents = np.flatnonzero(components == component)
        block = np.ix_(agents, rooms[agents])
        order = assignment_prices.solve_bottleneck_assignment(
            surplus[block], is_optimal[block], np.arange(len(agents))
        )
        rooms[agents] = rooms[agents][order]
    return rooms


def _build_payment_program(instance: DivisionInstance, rooms: Ints, pairs: Bools) -> Program:
    """Fix the assignment to `rooms`, and forbid the envy of agent i toward j if `pairs[i, j]`."""
    lower, upper = instance.lower.copy(), instance.upper.copy()
    lower[:, :-1] = upper[:, :-1] = np.eye(len(rooms))[rooms]
    program = instance.create_program().relax_integrality()
    program.set_bounds(program.variable_blocks[0], lower.ravel(), upper.ravel())
    money = Affine.from_variables(np.arange(lower.size).reshape(instance.shape)[:, -1])
    agent, other = np.nonzero(pairs & ~np.eye(len(rooms), dtype=bool))
    advantage = instance.values[agent, rooms[agent]] - instance.values[agent, rooms[other]]
    program.add_rows("no envy", money[other] - money[agent], upper=advantage)
    return program
