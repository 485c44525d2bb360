"""The parameters and pairs of an assignment as arrays, with agents and items sorted by name."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt.data.dataset import Dataset
from fairopt.decisions.assignment.pairs import PAIR_VALUE
from fairopt.decisions.assignment.parameters import (
    DEFAULT_CAPACITY,
    DEFAULT_ITEM_CAPACITY,
    AssignmentParameters,
)
from fairopt.errors import DataError
from fairopt.families.allocations.named_parameters import (
    expand_limits,
    find_cliques,
    find_name_index,
    resolve_entitlements,
)
from fairopt.families.allocations.structure import StructuralConstraints
from fairopt.solvers.program import Program
from fairopt.spec.atoms import AGENT
from fairopt.spec.decision_arguments import Range


class AssignmentInstance:
    """Arrays with an entry per pair, agent or item. A pair's index is its pattern in `dataset`.

    `sorted_pairs` lists the pairs by agent and item. An agent's pairs begin there at its entry of
    `agent_starts`, and `pair_slots` has each pair's offset from that start.

    The amounts are a binary per pair, and then a binary per entry of `optional_items`: the items
    with a minimum size, for which it is 1 if the item gets any agent.
    """

    def __init__(self, parameters: AssignmentParameters, dataset: Dataset) -> None:
        self.parameters, self.pair_count = parameters, dataset.pattern_count
        self.agents, self.items = dataset.values[AGENT], dataset.values[parameters.item]
        self.pair_agents, self.pair_items = dataset.codes[AGENT], dataset.codes[parameters.item]
        self.pair_rows: Ints = np.argsort(dataset.pattern_codes)
        self.sorted_pairs: Ints = np.argsort(self.pair_agents * len(self.items) + self.pair_items)
        list_lengths = np.bincount(self.pair_agents)
        self.agent_starts: Ints = np.cumsum(list_lengths) - list_lengths
        self.pair_slots: Ints = np.argsort(self.sorted_pairs) - self.agent_starts[self.pair_agents]
        self.values = dataset.get_numeric_column(PAIR_VALUE)[self.pair_rows]
        self.ranks: Floats | None = None
        if parameters.rank is not None:
            self.ranks = dataset.get_numeric_column(parameters.rank)[self.pair_rows]

        agent_indices = {agent: index for index, agent in enumerate(self.agents)}
        self._item_indices = {item: index for index, item in enumerate(self.items)}
        self.capacity = _expand_ranges(
            parameters.capacity, agent_indices, "capacity", "agent", DEFAULT_CAPACITY
        )
        self.item_capacity = _expand_ranges(
            parameters.item_capacity,
            self._item_indices,
            "item_capacity",
            "item",
            DEFAULT_ITEM_CAPACITY,
        )
        min_sizes = _drop_unlisted(parameters.min_item_size, self._item_indices, self._known_items)
        self.min_item_size = np.full(
            len(self.items), min_sizes if isinstance(min_sizes, int) else 0
        )
        for item, size in min_sizes.items() if isinstance(min_sizes, Mapping) else ():
            self.min_item_size[self._find_item(item, "min_item_size=")] = size
        self._validate_min_sizes()
        self.optional_items: Ints = np.flatnonzero(self.min_item_size > 1)
        self.amount_count = self.pair_count + len(self.optional_items)
        self.entitlement = resolve_entitlements(
            _drop_unlisted(parameters.entitlements, agent_indices), agent_indices
        )
        self.clashes = self._resolve_clashes()

    @property
    def _known_items(self) -> Mapping[Any, Range]:
        """The items that `item_capacity` names, which may be in no pair."""
        capacities = self.parameters.item_capacity
        return capacities if isinstance(capacities, Mapping) else {}

    def _find_item(self, name: Any, argument: str) -> int:
        return find_name_index(self._item_indices, name, argument, "item")

    def _validate_min_sizes(self) -> None:
        capacities = self.item_capacity[:, 1]
        if (is_invalid := (self.min_item_size > capacities) & (capacities > 0)).any():
            index = int(is_invalid.argmax())
            raise DataError(
                t"{Parameter('min_item_size')} is {self.min_item_size[index]} for "
                t"{quote_value(self.items[index])}, which has a capacity of "
                t"{capacities[index]:.0f}. Raise {Parameter('item_capacity')}, or lower it."
            )

    def _resolve_clashes(self) -> list[tuple[int, ...]]:
        """Return the item indices of each clique of clashes."""
        unlisted = self._known_items.keys() - self._item_indices.keys()
        clashes = (
            {self._find_item(item, "clashes=") for item in clash if item not in unlisted}
            for clash in self.parameters.clashes
        )
        return find_cliques(list({tuple(sorted(clash)) for clash in clashes if len(clash) > 1}))

    def create_program(self) -> Program:
        def get_labels() -> list[str]:
            pairs = zip(self.pair_agents.tolist(), self.pair_items.tolist(), strict=True)
            return [f"{self.agents[agent]} {self.items[item]}" for agent, item in pairs]

        program = Program()
        program.add_variables("gets", self.pair_count, 0, 1, integer=True, labels=get_labels)
        if len(self.optional_items):
            labels = [str(self.items[item]) for item in self.optional_items]
            program.add_variables("runs", len(labels), 0, 1, integer=True, labels=lambda: labels)
        return program

    def append_item_indicators(self, pair_amounts: sparse.csr_array) -> sparse.csr_array:
        """Return the amounts of each draw, given its amounts of the pairs, a row per draw."""
        item_rows = self.build_optional_item_rows()
        is_used = pair_amounts @ item_rows[:, : self.pair_count].T > 0.5
        return sparse.csr_array(sparse.hstack([pair_amounts, is_used], format="csr"))

    def build_optional_item_rows(self) -> sparse.csr_array:
        """Return a row for each of `optional_items` that sums its pairs."""
        return self._build_rows(self.pair_items, len(self.items))[self.optional_items]

    def _build_rows(
        self, codes: Ints, row_count: int, pairs: Ints | None = None
    ) -> sparse.csr_array:
        """Return a row per code that sums those of `pairs` (by default all) with that code."""
        pairs = np.arange(self.pair_count) if pairs is None else pairs
        return sparse.csr_array(
            (np.ones(len(pairs)), (codes, pairs)), (row_count, self.amount_count)
        )

    @cached_property
    def capacity_constraints(self) -> list[StructuralConstraints]:
        """The structural constraints other than the minimum sizes."""
        constraints = [
            _create_constraints(name, self._build_rows(codes, len(names)), limits, names)
            for name, codes, limits, names in (
                ("capacity", self.pair_agents, self.capacity, self.agents),
                ("item capacity", self.pair_items, self.item_capacity, self.items),
            )
        ]
        return [*constraints, self._build_clash_constraints()] if self.clashes else constraints

    @cached_property
    def structural_constraints(self) -> list[StructuralConstraints]:
        if not len(items := self.optional_items):
            return self.capacity_constraints
        sizes = self.build_optional_item_rows()
        indicators = sparse.eye_array(*sizes.shape, k=self.pair_count, format="csr")
        max_sizes = np.minimum(self.item_capacity[items, 1], np.diff(sizes.indptr))
        rows = sparse.vstack(
            [
                sizes - indicators * self.min_item_size[items, None],
                indicators * max_sizes[:, None] - sizes,
            ]
        )
        limits = np.tile([0, np.inf], (2 * len(items), 1))
        names = [self.items[item] for item in items] * 2
        minimums = _create_constraints("minimum size", sparse.csr_array(rows), limits, names)
        return [*self.capacity_constraints, minimums]

    def _build_clash_constraints(self) -> StructuralConstraints:
        """Return a row for each clash and each agent who listed several of its items."""
        membership = sparse.lil_array((len(self.clashes), len(self.items)))
        for index, clash in enumerate(self.clashes):
            membership[index, list(clash)] = 1
        entries = (membership.tocsr() @ self._build_rows(self.pair_items, len(self.items))).tocoo()
        keys, codes, sizes = np.unique(
            entries.row.astype(np.intp) * len(self.agents) + self.pair_agents[entries.col],
            return_inverse=True,
            return_counts=True,
        )
        rows = self._build_rows(codes, len(keys), entries.col)[sizes > 1]

        def get_labels() -> list[str]:
            return [
                f"clash of {format_list([self.items[item] for item in self.clashes[clash]])} of "
                f"{quote_value(self.agents[agent])}"
                for clash, agent in zip(*np.divmod(keys[sizes > 1], len(self.agents)), strict=True)
            ]

        upper = np.ones(rows.shape[0])
        return StructuralConstraints("clashes", rows, 0 * upper, upper, get_labels)


def _create_constraints(
    name: str, rows: sparse.csr_array, limits: Floats, names: Sequence[Any]
) -> StructuralConstraints:
    def get_labels() -> list[str]:
        return [f"{name} of {quote_value(each)}" for each in names]

    return StructuralConstraints(name, rows, limits[:, 0], limits[:, 1], get_labels)


def _drop_unlisted(given: Any, indices: Mapping[Any, int], known: Container[Any] = ()) -> Any:
    """Drop the entries for names that are in no pair, unless they may be misspellings.

    No name is a misspelling if `given` covers all of `indices`, or if it is in `known`.
    """
    if not isinstance(given, Mapping):
        return given
    is_complete = all(name in given for name in indices)
    return {
        name: entry
        for name, entry in given.items()
        if name in indices or not (is_complete or name in known)
    }


def _expand_ranges(
    given: Range | Mapping[Any, Range],
    indices: Mapping[Any, int],
    keyword: str,
    noun: str,
    default: Range,
) -> Floats:
    for name, limit in given.items() if isinstance(given, Mapping) else ():
        if limit.least > 0 and name not in indices:
            raise DataError(
                t"{Parameter(keyword)} requires at least {limit.least} for {quote_value(name)}, "
                t"which is in no pair.{suggest_name(name, indices)} Add pairs for that {noun}, or "
                t"remove its entry."
            )
    return expand_limits(_drop_unlisted(given, indices), indices, f"{keyword}=", noun, default)
