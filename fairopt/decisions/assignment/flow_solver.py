"""Solves for one assignment by staged min-cost flows, if all its limits are nested counts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, find_run_starts
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.families.allocations.flow_network import build_flow_network
from fairopt.solvers.affine import Affine
from fairopt.solvers.backends.min_cost_flow import round_gains
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import build_laminar_network
from fairopt.solvers.program import Program, SolveResult, StandardForm, Status
from fairopt.solvers.semicontinuous_flow import SemicontinuousSearch
from fairopt.solvers.semicontinuous_program import MinimumFlows
from fairopt.solvers.welfare.objective import WelfareObjective
from fairopt.solvers.welfare.profiles import iterate_stages

_START_GAIN = 100
_MAX_MIP_GAIN = 1e6  # with larger integer gains, a MIP cannot resolve a difference of 1


def solve_with_flows(
    instance: AssignmentInstance,
    program: Program,
    welfare: WelfareObjective | None,
    deadline: Deadline,
) -> SolveResult | None:
    """Maximize `welfare`, or else the objective of `program`. Return None if flows do not apply."""
    if program.column_count != instance.amount_count:
        return None
    if welfare is not None and not (welfare.is_profile or _is_one_item_leximin(instance, welfare)):
        return None
    form, size = program.to_standard_form(), instance.pair_count
    tracked_rows = None
    if len(instance.optional_items):
        form, tracked_rows = relax_min_sizes(instance, form)
        network = build_laminar_network(form, tracked_rows)
    else:
        network = build_flow_network(program, form)
    if network is None:
        return None

    start_gains = None
    if welfare is not None and welfare.kind != "greedy":
        # Convex costs avoid the worst choices, so that the stages which count them need no flow.
        levels = np.unique(-instance.values, return_inverse=True)[1]
        if tracked_rows is None:  # few distinct costs keep the primal-dual method fast
            start_gains = _START_GAIN - np.floor(np.log2(np.maximum(levels, 1))) ** 2
        else:
            start_gains = np.round(_START_GAIN * (1 - (levels / (levels.max() + 1)) ** 2))

    def maximize_stages(generate_stages: Callable[[], Iterable[Floats]]) -> SolveResult:
        if tracked_rows is None:
            return network.maximize_lexicographic(generate_stages(), deadline, start_gains)
        minimums = instance.min_item_size[instance.optional_items].astype(float)
        members = form.rows[tracked_rows]
        minimum_flows = MinimumFlows(network.row_arcs[tracked_rows], minimums, members)
        search = SemicontinuousSearch(
            network, minimum_flows, generate_stages, deadline, start_gains
        )
        result = search.maximize_stages()
        if result.values is None:
            return result
        return replace(result, values=np.append(result.values, members @ result.values > 0))

    if welfare is None:
        if tracked_rows is None:
            return network.maximize(form.cost, form.offset)
        gains, residuals = round_gains(form.cost, len(network.tails) + network.node_count)
        if residuals.any() or not 0 < np.abs(gains).max() <= _MAX_MIP_GAIN:
            return None
        result, unit = (
            maximize_stages(lambda: [gains]),
            np.abs(form.cost).max() / np.abs(gains).max(),
        )
        objective, bound = (unit * each + form.offset for each in (result.objective, result.bound))
        return replace(result, objective=objective, bound=bound)
    if welfare.is_profile:
        return maximize_stages(lambda: (_get_gains(each, size) for each in iterate_stages(welfare)))
    result = maximize_stages(lambda: _iterate_level_gains(welfare.entries, size))
    if result.values is None:
        return SolveResult(result.status)
    minimum = float(welfare.entries.evaluate_at(result.values).min())
    is_optimal = result.status is Status.OPTIMAL
    return replace(result, objective=minimum, bound=minimum if is_optimal else np.inf)


def relax_min_sizes(instance: AssignmentInstance, form: StandardForm) -> tuple[StandardForm, Ints]:
    """Return `form` over the pairs only, and the indices of added rows for the optional items."""
    size, sizes = instance.pair_count, instance.build_optional_item_rows()
    kept = np.flatnonzero(np.diff(form.rows[:, size:].indptr) == 0)
    relaxed = StandardForm(
        form.cost[:size],
        form.offset,
        form.lower[:size],
        form.upper[:size],
        form.integer[:size],
        sparse.csr_array(sparse.vstack([sizes, form.rows[kept]], format="csr")[:, :size]),
        np.append(instance.item_capacity[instance.optional_items, 0], form.row_lower[kept]),
        np.append(instance.item_capacity[instance.optional_items, 1], form.row_upper[kept]),
    )
    return relaxed, np.arange(sizes.shape[0])


def _get_gains(objective: Affine, size: int) -> Floats:
    _, variables, coefficients = objective.get_triplets()
    return np.bincount(variables, coefficients, size).astype(np.float64)


def _is_one_item_leximin(instance: AssignmentInstance, welfare: WelfareObjective) -> bool:
    """Whether each entry of a leximin objective has distinct pairs of one agent of capacity 1."""
    if welfare.kind != "leximin":
        return False
    entries, pairs, _ = welfare.entries.get_triplets()
    agents = instance.pair_agents[pairs]
    return bool(
        np.array_equal(find_run_starts(entries, agents), find_run_starts(entries))
        and (instance.capacity[agents, 1] <= 1).all()
        and (np.bincount(pairs) <= 1).all()
    )


def _iterate_level_gains(entries: Affine, size: int) -> Iterator[Floats]:
    """Yield gains that minimize the number of entries at each level, from the lowest level up."""
    rows, pairs, coefficients = entries.get_triplets()
    levels = np.stack([entries.constant[rows], entries.constant[rows] + coefficients])
    # Dividing by entitlements can leave equal levels a rounding error apart.
    distinct, codes = np.unique(levels, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-12 * np.abs(distinct)
    if_unassigned, if_assigned = np.cumsum(is_new)[codes]
    for level in range(1, int(is_new.sum()) + 1):
        gains = np.zeros(size)
        gains[pairs] = (if_unassigned == level).astype(float) - (if_assigned == level)
        yield gains
