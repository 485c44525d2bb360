"""Deferred acceptance, as the deletion of pairs that are in no stable matching."""

from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts
from fairopt.decisions.assignment.instance import AssignmentInstance


@dataclass(frozen=True, eq=False)
class PreferenceLists:
    """The preference lists of one side, agents or items, concatenated with the best pair first.

    `owners` and `scores` follow `pairs`. `capacity` has an entry per owner.
    """

    pairs: Ints
    owners: Ints
    scores: Floats
    capacity: Floats

    @staticmethod
    def from_scores(owners: Ints, scores: Floats, capacity: Floats) -> PreferenceLists:
        pairs = np.lexsort((-scores, owners))
        return PreferenceLists(pairs, owners[pairs], scores[pairs], capacity)

    def select_pairs(self, is_kept: Bools) -> PreferenceLists:
        """Return the lists without the pairs at which `is_kept` is false."""
        kept = is_kept[self.pairs]
        return PreferenceLists(
            self.pairs[kept], self.owners[kept], self.scores[kept], self.capacity
        )

    def break_ties(self) -> PreferenceLists:
        """Return strict lists, in which the lower pair index wins a tie."""
        return replace(self, scores=-np.arange(len(self.pairs), dtype=np.float64))

    def count_preferred(self, is_counted: Bools | bool, is_strict: bool) -> Ints:
        """Return, for each entry, the counted entries of its list with a score at least as high.

        If `is_strict` is true, only higher scores count.
        """
        totals = np.append(0, np.cumsum(np.broadcast_to(is_counted, len(self.pairs))))
        is_first, is_new_level = (
            find_run_starts(self.owners),
            find_run_starts(self.owners, self.scores),
        )
        level_bounds = np.append(np.flatnonzero(is_new_level), len(self.pairs))
        stops = level_bounds[np.cumsum(is_new_level) - is_strict]
        counts: Ints = totals[stops] - totals[np.flatnonzero(is_first)[np.cumsum(is_first) - 1]]
        return counts


def build_preference_lists(
    instance: AssignmentInstance, priorities: Floats
) -> tuple[PreferenceLists, PreferenceLists]:
    """Return the lists of the agents and of the items, without pairs that lack any capacity."""
    agents = PreferenceLists.from_scores(
        instance.pair_agents, instance.values, instance.capacity[:, 1]
    )
    items = PreferenceLists.from_scores(
        instance.pair_items, priorities, instance.item_capacity[:, 1]
    )
    is_possible = (agents.capacity[instance.pair_agents] > 0) & (
        items.capacity[instance.pair_items] > 0
    )
    return agents.select_pairs(is_possible), items.select_pairs(is_possible)


def delete_unstable_pairs(
    agents: PreferenceLists, items: PreferenceLists, is_desired: Bools
) -> tuple[PreferenceLists, PreferenceLists, Bools]:
    """Return shorter lists with the same stable matchings, and a mask of pairs that are in all.

    An owner proposes to each pair that is within its capacity however its ties are broken. A
    receiver with enough proposals to fill its capacity can hold no worse pair, or one of those
    proposals would block. Without ties, this is deferred acceptance from both sides.
    `is_desired` marks the pairs that an agent prefers to spare capacity.
    """
    is_kept = np.ones(len(is_desired), dtype=bool)
    while len(agents.pairs):
        agent_proposals = _find_proposals(agents, len(is_kept)) & is_desired
        item_proposals = _find_proposals(items, len(is_kept))
        rejected = np.append(
            _list_rejected(items, agent_proposals), _list_rejected(agents, item_proposals)
        )
        if not len(rejected):
            return agents, items, agent_proposals & item_proposals
        is_kept[rejected] = False
        agents, items = agents.select_pairs(is_kept), items.select_pairs(is_kept)
    return agents, items, np.zeros_like(is_kept)


def find_stable_matching(instance: AssignmentInstance, priorities: Floats) -> Bools:
    """Return the agent-optimal stable matching after breaking ties. It ignores lower bounds."""
    agents, items = build_preference_lists(instance, priorities)
    is_desired = instance.values > 0
    agents, items = (each.select_pairs(is_desired).break_ties() for each in (agents, items))
    return _find_proposals(delete_unstable_pairs(agents, items, is_desired)[0], instance.pair_count)


def _find_proposals(lists: PreferenceLists, pair_count: int) -> Bools:
    is_proposed = np.zeros(pair_count, dtype=bool)
    if len(lists.pairs):
        is_proposed[lists.pairs] = (
            lists.count_preferred(True, False) <= lists.capacity[lists.owners]
        )
    return is_proposed


def _list_rejected(lists: PreferenceLists, is_proposed: Bools) -> Ints:
    better_counts = lists.count_preferred(is_proposed[lists.pairs], True)
    return lists.pairs[better_counts >= lists.capacity[lists.owners]]
