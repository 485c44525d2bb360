"""Finds the agents that neither the data nor the spec tell apart, and equalizes their shares."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, mix_hashes, sum_by
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_LOTTERY_SEATS
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.errors import require_at_most
from fairopt.families.allocations.convex_decomposition import ConvexCombination
from fairopt.families.allocations.pattern_classes import classify_patterns
from fairopt.families.allocations.symmetrization import list_rotations
from fairopt.rules.permutation import NO_CLASS, TIE_BREAK_PREFIX, sort_by_hash, split_classes
from fairopt.spec.measures import GroupBy, Measure

_SHARE_TOLERANCE = 1e-9


class AgentClasses:
    """Swapping two agents of a class, slot by slot, preserves the parameters and `measures`."""

    def __init__(self, problem: AssignmentProblem, measures: Sequence[Measure]) -> None:
        self._instance = problem.instance
        self.codes = _classify_agents(problem, measures)

    def average_amounts(self, amounts: Floats) -> Floats:
        """Return `amounts` with each pair's replaced by the mean over its agent's class."""
        instance = self._instance
        codes = self.codes[instance.pair_agents]
        pairs = np.flatnonzero(codes != NO_CLASS)
        keys = codes[pairs] * len(instance.items) + instance.pair_items[pairs]
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        averaged = amounts.copy()
        averaged[pairs] = (sum_by(groups, amounts[pairs], len(sizes)) / sizes)[groups]
        return averaged

    def find_unequal_agents(self, amounts: Floats) -> Bools:
        """Return a mask of the agents in whose class the members' `amounts` differ."""
        pairs = np.flatnonzero(np.abs(self.average_amounts(amounts) - amounts) > _SHARE_TOLERANCE)
        return np.isin(self.codes, self.codes[self._instance.pair_agents[pairs]])

    def rotate_draws(self, draws: ConvexCombination) -> ConvexCombination:
        """Return `draws` of pairs, mixed over the rotations of each class with unequal shares."""
        instance, amounts = self._instance, draws.amounts
        codes = np.where(self.find_unequal_agents(draws.weights @ amounts), self.codes, NO_CLASS)
        classes = split_classes(sort_by_hash(instance.agents, codes, TIE_BREAK_PREFIX), codes)
        if not classes:
            return draws
        probabilities, rotations = list_rotations(classes, len(codes))
        require_at_most(
            MAX_LOTTERY_SEATS,
            len(probabilities) * amounts.nnz,
            "pairs in the outcomes of a lottery that treats identical agents equally",
            t"Pass {Parameter('randomize', False)}, to break their ties by a hash.",
        )
        agents, slots = instance.pair_agents[amounts.indices], instance.pair_slots[amounts.indices]
        rotated = [
            sparse.csr_array(
                (
                    amounts.data,
                    instance.sorted_pairs[instance.agent_starts[targets[agents]] + slots],
                    amounts.indptr,
                ),
                amounts.shape,
            )
            for targets in rotations
        ]
        return ConvexCombination(
            np.outer(probabilities, draws.weights).ravel(),
            sparse.csr_array(sparse.vstack(rotated, format="csr")),
        )


def _classify_agents(problem: AssignmentProblem, measures: Sequence[Measure]) -> Ints:
    """Return a class code per agent; `NO_CLASS` for one that is unique."""
    dataset, instance = problem.dataset, problem.instance
    first_pairs = instance.sorted_pairs[instance.agent_starts]

    def encode_column(name: str) -> Ints:
        """Return the codes of a column, with 0 for each group that is exactly one agent's pairs."""
        codes, agents = dataset.codes[name], instance.pair_agents
        is_in_first_group = codes == codes[first_pairs][agents]
        sizes = np.bincount(agents)
        is_own_group = (np.bincount(agents, is_in_first_group) == sizes) & (
            np.bincount(codes)[codes[first_pairs]] == sizes
        )
        return np.where(is_own_group[agents], 0, codes + 1)

    def encode_groups(measure: Measure, node: GroupBy) -> list[Ints]:
        return [encode_column(name) for name in node.columns]

    pair_classes = classify_patterns(dataset, problem.columns.numbers, measures, encode_groups)
    keys = (pair_classes * len(instance.items) + instance.pair_items + 1).astype(np.uint64)
    # The sum of 64-bit hashes identifies an agent's set of pairs.
    hashes = mix_hashes([keys], len(keys))[instance.sorted_pairs]
    features = [np.add.reduceat(hashes, instance.agent_starts), instance.entitlement]
    codes: Ints = pd.factorize(mix_hashes([*features, *instance.capacity.T], len(first_pairs)))[0]
    return np.where(np.bincount(codes)[codes] > 1, codes, NO_CLASS)
