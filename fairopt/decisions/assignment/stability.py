"""Stability as rows of a program, and a direct search for blocking pairs."""

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts, sum_by
from fairopt.decisions.assignment.deferred_acceptance import (
    PreferenceLists,
    build_preference_lists,
    delete_unstable_pairs,
    find_stable_matching,
)
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program

# With fewer undecided pairs HiGHS is faster, and with more it finds the better bound.
_CP_SAT_PAIR_COUNTS = range(100, 3000)


def add_stability_rows(
    instance: AssignmentInstance, priorities: Floats, program: Program, name: str
) -> None:
    """Fix the pairs that deferred acceptance decides, and add a row for each other pair.

    Such a pair must be assigned, or its agent or its item be full of pairs that are no worse.
    """
    is_desired = instance.values > 0
    agents, items, is_forced = delete_unstable_pairs(
        *build_preference_lists(instance, priorities), is_desired
    )
    is_kept = np.isin(np.arange(instance.pair_count), agents.pairs)
    block = program.variable_blocks[0]
    lower, upper = np.maximum(block.lower, is_forced), np.minimum(block.upper, is_kept)
    if (lower > upper).any():  # another priority column has fixed a pair the other way
        program.add_rows(name, Affine.from_constants(0.0), lower=1)
        return
    program.set_bounds(block, lower, upper)
    if not len(pairs := np.flatnonzero(is_kept & ~is_forced)):
        return
    program.initial_values = 1.0 * find_stable_matching(instance, priorities)
    program.has_weak_relaxation = len(pairs) in _CP_SAT_PAIR_COUNTS
    agent_counts, agent_totals, capacity = _add_prefix_counts(program, agents, pairs)
    item_counts, _, seats = _add_prefix_counts(program, items, pairs)
    # A pair of value 0 or less tempts only an agent who holds a worse one.
    is_content = agent_counts + (-agent_totals + capacity) * (1.0 * ~is_desired[pairs])
    assigned, has_several = Affine.from_variables(pairs), capacity > 1
    if has_several.any():
        is_full = Affine.from_variables(
            program.add_variables("is full", len(pairs), 0, has_several, integer=True)
        )
        program.add_rows(
            f"{name} capacity", (is_content - is_full * capacity)[has_several], lower=0
        )
        is_content = is_content * (1.0 * ~has_several) + is_full + assigned * (1.0 * has_several)
    program.add_rows(name, (is_content - 1.0) * seats + item_counts - assigned, lower=0)


def _add_prefix_counts(
    program: Program, lists: PreferenceLists, pairs: Ints
) -> tuple[Affine, Affine, Floats]:
    """Return, for each of `pairs`, its owner's assigned pairs that are no worse, all, and the most.

    A variable per owner and score keeps the number of nonzeros linear in the number of pairs.
    """
    is_listed = np.zeros(lists.pairs.max() + 1, dtype=bool)
    is_listed[lists.pairs] = np.isin(lists.owners, lists.owners[np.isin(lists.pairs, pairs)])
    lists = lists.select_pairs(is_listed)
    is_new_level = find_run_starts(lists.owners, lists.scores)
    levels, level_owners = np.cumsum(is_new_level) - 1, lists.owners[is_new_level]
    capacity = np.minimum(lists.capacity[level_owners], np.bincount(lists.owners)[level_owners])
    counts = program.add_variables("no worse", len(level_owners), 0, capacity)
    program.implied_integers.append(counts)
    later = np.flatnonzero(~find_run_starts(level_owners))
    rows = np.concatenate([np.arange(len(counts)), levels, later])
    variables = np.concatenate([counts, lists.pairs, counts[later - 1]])
    coefficients = np.where(np.arange(len(rows)) < len(counts), 1.0, -1.0)
    program.add_rows("no worse", sparse.csr_array((coefficients, (rows, variables))), 0, 0)
    pair_levels = levels[np.argsort(lists.pairs)][np.searchsorted(np.sort(lists.pairs), pairs)]
    last_levels = np.searchsorted(level_owners, level_owners[pair_levels], "right") - 1
    return (
        Affine.from_variables(counts[pair_levels]),
        Affine.from_variables(counts[last_levels]),
        capacity[pair_levels],
    )


def find_blocking_pairs(
    instance: AssignmentInstance, priorities: Floats, is_assigned: Bools
) -> Ints:
    """Return the unassigned pairs that both the agent and the item prefer to what they have."""

    def is_preferred(owners: Ints, scores: Floats, capacity: Floats, vacancy_score: float) -> Bools:
        counts = sum_by(owners, is_assigned, len(capacity))
        worst = np.where(counts < capacity, vacancy_score, np.inf)
        np.minimum.at(worst, owners[is_assigned], scores[is_assigned])
        return scores > worst[owners]

    return np.flatnonzero(
        ~is_assigned
        & is_preferred(instance.pair_agents, instance.values, instance.capacity[:, 1], 0.0)
        & is_preferred(instance.pair_items, priorities, instance.item_capacity[:, 1], -np.inf)
    )
