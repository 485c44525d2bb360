"""Tabu search over moves and swaps of items, with an adaptive penalty on violations."""

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.division.partition.envy_violations import EnvyViolations
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.solvers.deadline import Deadline

_PENALTY_FACTOR, _MIN_PENALTY, _MAX_PENALTY = 1.1, 1e-2, 1e4
_MIN_TENURE, _MAX_TENURE = 3, 12
_MAX_MOVED_ITEMS = 8  # per iteration, of the selected agent
_SOFT_MINIMUM_WIDTH = 0.15  # relative to the mean magnitude of an assigned item


def allocate_round_robin(values: Floats) -> Ints:
    """Return an EF1 allocation: the agents take turns to pick their best remaining item."""
    owners = np.full(values.shape[1], -1)
    for turn in range(len(owners)):
        agent = turn % len(values)
        owners[np.where(owners < 0, values[agent], -np.inf).argmax()] = agent
    return owners


def search_locally(
    problem: PartitionProblem, start: Ints, iteration_count: int, bound: Floats, deadline: Deadline
) -> Ints | None:
    """Return the best feasible allocation visited from `start`, or None if there is none.

    The search ends early if an allocation attains the rank `bound`.
    """
    (agent_count, item_count), rng = problem.values.shape, np.random.default_rng(iteration_count)
    agents = np.arange(agent_count)
    # Each agent also owns a dummy item of value 0, so that a move is a swap with a dummy.
    values = np.vstack([problem.values.T, np.zeros((agent_count, agent_count))])
    sizes, owners = np.abs(values), np.append(start, agents)
    item_size = float(sizes[np.arange(item_count), start].mean()) or 1.0
    tabu_until = np.zeros(values.shape, dtype=np.intp)
    best: Ints | None = None
    penalty, envy = 1.0, None
    for iteration in range(iteration_count):
        utilities = problem.compute_utilities(owners[:item_count])
        violations = shortfalls = np.maximum(problem.floors - problem.tolerance - utilities, 0)
        if problem.envy_notion is not None:
            envy = EnvyViolations(
                sizes, owners, problem.is_goods, problem.envy_notion, problem.tolerance
            )
            violations = shortfalls + envy.violations.sum(axis=0) + envy.violations.sum(axis=1)
        is_feasible = not violations.any()
        if is_feasible and problem.is_better(owners[:item_count], best):
            best = owners[:item_count].copy()
            if problem.attains_bound(best, bound):
                break
        if deadline.expired:
            break
        penalty *= 1 / _PENALTY_FACTOR if is_feasible else _PENALTY_FACTOR
        penalty = min(max(penalty, _MIN_PENALTY), _MAX_PENALTY)

        agent = rng.integers(agent_count)
        if not is_feasible and iteration % 4:
            agent = rng.choice(np.flatnonzero(violations))
        elif not problem.is_additive and iteration % 2:
            agent = utilities.argmin()
        own_items = rng.permutation(np.flatnonzero(owners == agent))[:_MAX_MOVED_ITEMS]
        other_items = np.flatnonzero(owners != agent)
        first, second = np.repeat(own_items, len(other_items)), np.tile(other_items, len(own_items))
        partners = owners[second]
        costs = rng.random(len(first)) * 1e-6 * item_size  # breaks ties
        for holder, removed, added in ((agent, first, second), (partners, second, first)):
            changed = utilities[holder] - values[removed, holder] + values[added, holder]
            new_shortfalls = np.maximum(problem.floors[holder] - problem.tolerance - changed, 0)
            costs += penalty * (new_shortfalls - shortfalls[holder])
            costs += _smooth_objective(problem, utilities[holder], utilities, item_size)
            costs -= _smooth_objective(problem, changed, utilities, item_size)
            costs[tabu_until[added, holder] > iteration] = np.inf
        costs[np.minimum(first, second) >= item_count] = np.inf
        if envy is not None:
            costs -= penalty * envy.compute_violation_reductions(first, second)
        if np.isfinite(costs[move := costs.argmin()]):
            items = np.array([first[move], second[move]])
            tabu_until[items, owners[items]] = iteration + rng.integers(_MIN_TENURE, _MAX_TENURE)
            owners[items] = owners[items[::-1]]
            owners[item_count:], tabu_until[item_count:] = agents, 0
    return best


def _smooth_objective(
    problem: PartitionProblem, utilities: Floats, current: Floats, item_size: float
) -> Floats:
    """Return a concave term for each of `utilities`, with a slope of about 1 at `current`."""
    if problem.objective == "total":
        return utilities
    if problem.objective == "nash":
        return np.log(np.maximum(utilities, 1e-3)) * float(current.mean())
    width = _SOFT_MINIMUM_WIDTH * item_size
    deficits = (float(current.min()) - utilities) / width
    # The exponential continues as its tangent, so that a penalty can outweigh it.
    terms: Floats = -width * (np.exp(np.minimum(deficits, 1)) + np.e * np.maximum(deficits - 1, 0))
    return terms
