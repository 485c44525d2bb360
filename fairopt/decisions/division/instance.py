"""The parameters and valuations of a division as arrays, with agents sorted by name."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_list, quote_value
from fairopt.decisions.division.parameters import DivisionParameters
from fairopt.decisions.division.valuations import extract_valuations
from fairopt.errors import SpecError
from fairopt.families.allocations.bundles import BundleTable
from fairopt.families.allocations.named_parameters import (
    expand_limits,
    find_cliques,
    find_name_index,
    resolve_entitlements,
)
from fairopt.families.allocations.structure import StructuralConstraints
from fairopt.rules.lottery import MONEY
from fairopt.solvers.program import Program
from fairopt.spec.decision_arguments import Range


class DivisionInstance(BundleTable):
    """Arrays of shape (agents, items). With payments, money is a last, divisible item worth 1.

    An amount is at most 1 unless `has_units`, in which case `upper` holds the number of units.
    """

    def __init__(self, parameters: DivisionParameters, frame: pd.DataFrame, rows: Ints) -> None:
        self.parameters = parameters
        self.agents, self.goods = frame.index[rows].tolist(), frame.columns.tolist()
        self.items = [*self.goods, *([MONEY] if parameters.has_payments else [])]
        self.shape = (len(self.agents), len(self.items))
        self._agent_indices = {agent: index for index, agent in enumerate(self.agents)}
        self._item_indices = {item: index for index, item in enumerate(self.goods)}

        self.lower = np.zeros(self.shape)
        unit_items = [self._find_item(item, "units=") for item in parameters.units]
        self.unit_counts = np.ones(len(self.items))
        self.unit_counts[unit_items] = list(parameters.units.values())
        self.has_units = bool((self.unit_counts > 1).any())
        self.upper = np.tile(self.unit_counts, (len(self.agents), 1))
        self.values = np.ones(self.shape)
        for agent, item in parameters.forbidden:
            self.upper[
                self._find_agent(agent, "forbidden="), self._find_item(item, "forbidden=")
            ] = 0
        goods_slice = slice(len(self.goods))
        self.values[:, goods_slice] = extract_valuations(
            frame.iloc[rows], self.upper[:, goods_slice] > 0
        )
        self.is_whole = np.arange(len(self.items)) < len(self.goods)
        self.is_whole[[self._find_item(item, "divisible=") for item in parameters.divisible]] = (
            False
        )
        self.capacity = expand_limits(
            parameters.capacity, self._agent_indices, "capacity=", "agent", Range(0, np.inf)
        )
        default_copies = Range(0 if parameters.leftovers else 1, 1)
        self.copies = expand_limits(
            parameters.copies, self._item_indices, "copies=", "item", default_copies
        )
        self.entitlement = resolve_entitlements(parameters.entitlements, self._agent_indices, rows)
        self.supply: Floats = np.minimum(self.copies[:, 1], len(self.agents))
        self.supply[unit_items] = self.unit_counts[unit_items]
        self.copies[unit_items] = np.outer(self.supply[unit_items], default_copies)
        self.unit = np.maximum(self.upper, 1)
        if parameters.has_payments:
            self._add_money()

    def _find_agent(self, name: Any, argument: str) -> int:
        return find_name_index(self._agent_indices, name, argument, "agent")

    def _find_item(self, name: Any, argument: str) -> int:
        return find_name_index(self._item_indices, name, argument, "item")

    def _add_money(self) -> None:
        rent, max_total_value = (
            self.parameters.rent,
            np.abs(self.values * self.unit)[:, :-1].sum(axis=1).max(),
        )
        self.unit[:, -1] = max(max_total_value, abs(rent or 0)) or 1.0
        self.lower[:, -1], self.upper[:, -1] = (0 if rent is None else -np.inf), np.inf
        for agent, budget in self.parameters.budgets.items():
            self.lower[self._find_agent(agent, "budgets="), -1] = -budget
        self.supply = np.append(self.supply, -(rent or 0))

    def create_program(self, upper: Floats | None = None) -> Program:
        program = Program()
        program.add_variables(
            "gets",
            self.values.size,
            self.lower.ravel(),
            (self.upper if upper is None else upper).ravel(),
            unit=self.unit.ravel(),
            integer=np.tile(self.is_whole, len(self.agents)),
            labels=lambda: [f"{agent} {item}" for agent in self.agents for item in self.items],
        )
        return program

    @cached_property
    def item_sets(self) -> list[tuple[str, Ints, Range]]:
        """The name, item indices and per-agent count limits of each category and clash."""
        parameters = self.parameters
        sets = [
            (f"category {quote_value(name)}", "categories=", *entry)
            for name, entry in parameters.categories.items()
        ]
        clashes = dict.fromkeys(
            tuple(sorted(self._find_item(item, "clashes=") for item in c))
            for c in parameters.clashes
        )
        if named := [i for c in parameters.clashes for i in c if parameters.units.get(i, 1) > 1]:
            raise SpecError(
                f"clashes= names {format_list(dict.fromkeys(named))}, of which an agent may get "
                "several units. To limit an agent's units among some items, use categories=."
            )
        for clash in find_cliques(list(clashes)):
            items = tuple(self.goods[item] for item in clash)
            sets.append((f"clash of {format_list(items)}", "clashes=", items, Range(0, 1)))
        resolved: list[tuple[str, Ints, Range]] = []
        for name, argument, items, limit in sets:
            members = np.unique([self._find_item(item, argument) for item in items]).astype(np.intp)
            if not self.is_whole[members].all():
                raise SpecError(
                    f"the {name} counts whole items, but holds a divisible one. Remove it."
                )
            resolved.append((name, members, limit))
        return resolved

    @cached_property
    def structural_constraints(self) -> list[StructuralConstraints]:
        agent_count = len(self.agents)
        cells = np.arange(self.values.size).reshape(self.shape)

        def create_constraints(
            name: str, members: Ints, limits: Floats, labels: Callable[[], list[str]]
        ) -> StructuralConstraints:
            bounds = np.arange(len(members) + 1) * members.shape[1]
            rows = sparse.csr_array(
                (np.ones(members.size), members.ravel(), bounds), (len(members), cells.size)
            )
            return StructuralConstraints(name, rows, limits[:, 0], limits[:, 1], labels)

        def build_labels(name: str, names: Iterable[Any]) -> Callable[[], list[str]]:
            return lambda: [f"{name} of {quote_value(each)}" for each in names]

        constraints = [
            create_constraints(
                "copies",
                cells.T[: len(self.goods)],
                self.copies,
                lambda: [
                    ("units of " if item in self.parameters.units else "copies of ")
                    + quote_value(item)
                    for item in self.goods
                ],
            )
        ]
        if (self.capacity[:, 0] > 0).any() or (self.capacity[:, 1] < self.unit_counts.sum()).any():
            constraints.append(
                create_constraints(
                    "capacity",
                    cells[:, self.is_whole],
                    self.capacity,
                    build_labels("capacity", self.agents),
                )
            )
        for name, members, limit in self.item_sets:
            constraints.append(
                create_constraints(
                    name,
                    cells[:, members],
                    np.tile(limit, (agent_count, 1)).astype(float),
                    build_labels(name, self.agents),
                )
            )
        if self.parameters.rent is not None:
            constraints.append(
                create_constraints(
                    "rent", cells.T[-1:], np.full((1, 2), -self.parameters.rent), lambda: ["rent"]
                )
            )
        if len(forbidden := np.flatnonzero(self.upper == 0)):
            constraints.append(
                create_constraints(
                    "forbidden pairs",
                    forbidden[None, :],
                    np.zeros((1, 2)),
                    lambda: ["forbidden pairs"],
                )
            )
        return constraints
