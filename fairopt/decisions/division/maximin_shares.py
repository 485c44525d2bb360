"""Maximin shares, by number partitioning where it applies and otherwise by a MIP."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt._util.messages import Parameter
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.number_partitioning import solve_number_partition
from fairopt.solvers.program import Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

type ShareBound = Literal["lower", "upper"]

_ESTIMATE_EFFORT = 0.01  # the fraction of number partitioning's work limit for the first bounds
_ESTIMATE_WORK = 0.05  # the work limit of the first MIP, as in `Deadline.limit_work`
_RELATIVE_TOLERANCE = 1e-12


class MaximinShares:
    """Bounds on each agent's maximum, over partitions, of the value of the worst bundle."""

    def __init__(self, instance: DivisionInstance) -> None:
        self._instance = instance
        self._bounds: dict[bytes, tuple[float, float]] = {}  # by an agent's values
        self._refined_keys: set[bytes] = set()
        self.substituted_bound: ShareBound | None = None

    @contextmanager
    def substitute_bound(self, side: ShareBound) -> Iterator[None]:
        """Compile the bound `side` instead of each exact share, until the block exits."""
        previous_side, self.substituted_bound = self.substituted_bound, side
        try:
            yield
        finally:
            self.substituted_bound = previous_side

    def estimate_bounds(self, backend: Backend) -> tuple[Floats, Floats]:
        """Return the known lower and upper bounds, or initial ones that need no MIP."""
        instance, cache = self._instance, self._bounds
        for values in instance.values:
            if (key := values.tobytes()) not in cache:
                bounds = _partition_values(instance, values, backend, _ESTIMATE_EFFORT)
                cache[key] = bounds or _bound_maximin_share(instance, values)
        lower, upper = np.array([cache[row.tobytes()] for row in instance.values]).T
        return lower * instance.entitlement, upper * instance.entitlement

    def compute_bounds(
        self, backend: Backend, is_required: Bools | bool = False
    ) -> tuple[Floats, Floats]:
        """Return lower and upper bounds, which are equal where `is_required` is true.

        A share that needs a MIP is also exact, unless `estimate_bounds` has already bounded it.
        """
        instance = self._instance
        is_exact = np.array(np.broadcast_to(is_required, len(instance.values)))
        is_exact |= [
            values.tobytes() not in self._bounds
            and _select_partitioned_values(instance, values, backend) is None
            for values in instance.values
        ]
        self.estimate_bounds(backend)
        for agent in np.flatnonzero(is_exact).tolist():
            self._tighten_bounds(agent, backend, is_exact=True)
            lower, upper = self._bounds[instance.values[agent].tobytes()]
            if lower < upper:
                raise backend.deadline.create_limit_error(
                    t"time ran out while computing the maximin shares. Raise "
                    t"{Parameter('time_limit')}."
                )
        return self.estimate_bounds(backend)

    def find_agents_below(self, utilities: Floats, fraction: float, backend: Backend) -> Bools:
        """Return whether each utility is below `fraction` of the upper bound on the share."""
        limits = apply_fraction(self.compute_bounds(backend)[1], fraction)
        return utilities < limits - _RELATIVE_TOLERANCE * np.abs(limits)

    def refine_bounds(self, is_selected: Bools, backend: Backend) -> bool:
        """Tighten the selected agents' bounds, and return False if a limit prevented that.

        The first refinement of a share has a work limit, and the second is exact.
        """
        values = self._instance.values
        agents = {values[agent].tobytes(): agent for agent in np.flatnonzero(is_selected).tolist()}
        for key, agent in agents.items():
            is_exact = key in self._refined_keys
            self._tighten_bounds(agent, backend, is_exact)
            self._refined_keys.add(key)
            if is_exact and self._bounds[key][0] < self._bounds[key][1]:
                return False
        return True

    def _tighten_bounds(self, agent: int, backend: Backend, is_exact: bool) -> None:
        instance, deadline = self._instance, backend.deadline
        values = instance.values[agent]
        lower, upper = self._bounds[values.tobytes()]
        deadline.stage = f"maximin share {agent + 1} of {len(instance.agents)}"
        bounds = None
        if lower < upper and not deadline.expired:
            bounds = _partition_values(instance, values, backend, 1.0)
            lower, upper = bounds or (lower, upper)
        if lower < upper and not deadline.expired and (is_exact or bounds is None):
            with deadline.limit_work(np.inf if is_exact else _ESTIMATE_WORK):
                lower, upper = _solve_partition_program(instance, values, backend, (lower, upper))
        self._bounds[values.tobytes()] = lower, upper


def apply_fraction(shares: Floats, fraction: float) -> Floats:
    return shares * np.where(shares < 0, 1 / fraction, fraction)


def _select_partitioned_values(
    instance: DivisionInstance, values: Floats, backend: Backend
) -> Floats | None:
    """Return the values to partition, or None if number partitioning does not apply."""
    # An optimal partition includes every available good and omits every optional chore.
    included = values[np.where(values > 0, instance.copies[:, 1], instance.copies[:, 0]) > 0]
    has_mixed_signs = (included > 0).any() and (included < 0).any()
    if backend.solver is not None or not _is_number_partitioning(instance) or has_mixed_signs:
        return None
    return included


def _partition_values(
    instance: DivisionInstance, values: Floats, backend: Backend, effort: float
) -> tuple[float, float] | None:
    """Return bounds on the share by number partitioning, or None if it does not apply."""
    if (included := _select_partitioned_values(instance, values, backend)) is None:
        return None
    if not included.any():
        return 0.0, 0.0
    agent_count = len(instance.agents)
    result = solve_number_partition(included, agent_count, "maximin", backend.deadline, effort)
    assert result.values is not None
    # `result.objective` has the rounding error of the solver's integer sizes.
    attained = float((result.values.reshape(agent_count, -1) @ included).min())
    return attained, attained if result.status is Status.OPTIMAL else result.bound


def _is_number_partitioning(instance: DivisionInstance) -> bool:
    """Whether any partition of the items is feasible, and all bundles have the same weight."""
    return bool(
        instance.is_whole.all()
        and (instance.entitlement == 1).all()
        and (instance.copies <= 1).all()
        and all(
            each.name in ("copies", "forbidden pairs") for each in instance.structural_constraints
        )
    )


def _solve_partition_program(
    instance: DivisionInstance, values: Floats, backend: Backend, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return `bounds` tightened by a MIP. They are equal unless it reaches a limit."""
    program = instance.create_program(upper=np.broadcast_to(instance.unit_counts, instance.shape))
    for constraints in instance.structural_constraints:
        if constraints.name != "forbidden pairs":
            program.add_rows(
                constraints.name, constraints.rows, constraints.lower, constraints.upper
            )
    cells = np.arange(instance.values.size).reshape(instance.shape)
    bundles = Affine.from_variables(cells, values / instance.entitlement[:, None])
    is_integral = bool(instance.is_whole.all() and (bundles.coefficients % 1 == 0).all())
    unit = 1.0 if is_integral else float(np.abs(values) @ instance.unit_counts)
    lower, upper = _bound_maximin_share(instance, values)
    if is_integral:
        lower, upper = np.floor(lower), np.floor(upper + 1e-6)
    program.objective = Affine.from_variables(
        program.add_variables("worst", 1, lower, upper, unit=unit, integer=is_integral)
    )
    program.add_rows("no worse", bundles - program.objective, lower=0)
    result = backend.solve_partition(program)
    if result.status is Status.INFEASIBLE:
        return 0.0, 0.0  # no partition is feasible; the main solve reports the cause
    if result.values is None:
        return bounds
    attained = float(bundles.evaluate_at(program.round_integers(result.values)).min())
    if result.status is Status.OPTIMAL:
        return attained, attained
    lower = max(attained, bounds[0])
    return lower, max(lower, min(bounds[1], result.bound + SOLVER_TOLERANCE * unit))


def _bound_maximin_share(instance: DivisionInstance, values: Floats) -> tuple[float, float]:
    """Return a lower and an upper bound on the share per unit of entitlement.

    For each k, the k best indivisible items leave n - k bundles. Capacities limit the number of
    goods, and all n bundles include the mandatory chores.
    """
    agent_count, goods, whole = len(instance.agents), np.maximum(values, 0), instance.is_whole
    copies = -np.sort(-np.repeat(goods[whole], instance.supply[whole].astype(np.intp)))
    capacity = int(min(instance.capacity[:, 1].sum(), len(copies)))
    descending = np.append(copies[:capacity], np.zeros(agent_count))
    remaining_values = (
        np.cumsum(descending[::-1])[::-1][:agent_count] + goods[~whole] @ instance.supply[~whole]
    )
    chores = np.minimum(values, 0)
    remaining_values[0] += chores @ instance.copies[:, 0]
    upper = float((remaining_values / np.cumsum(np.sort(instance.entitlement))[::-1]).min())
    lower = float(chores @ instance.unit_counts / instance.entitlement.min())
    return min(lower, upper), upper
