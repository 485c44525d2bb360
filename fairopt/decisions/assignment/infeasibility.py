"""Names the agents, items and groups that make an assignment infeasible, and the least repair."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import (
    format_count,
    format_list,
    join_phrases,
    quote_value,
    wrap_paragraph,
)
from fairopt._util.messages import Parameter, Text, join_messages
from fairopt.compiler.group_limits import resolve_limits
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.errors import Infeasible
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.hall_violators import DemandNetwork, HallViolator
from fairopt.solvers.program import Status
from fairopt.spec.constraints import ExPostConstraint, LimitConstraint, Requirement
from fairopt.spec.standard_measures import count

_MAX_DESCRIBED_VIOLATORS = 3
_REPAIR_SECONDS = 5


@dataclass(frozen=True)
class _Quotas:
    """The upper `limits` that the requirement `name` puts on groups of whole items."""

    name: str
    column: str
    keys: Sequence[Hashable]
    item_groups: Ints
    limits: Floats


@dataclass(frozen=True)
class _Side:
    """The agents or the items. `limit_name` is the name of their structural constraint."""

    names: Sequence[Any]
    pair_indices: Ints
    limits: Floats
    limit_name: str
    is_agents: bool
    column: str

    def describe_count(self, number: int) -> str:
        if not self.is_agents:
            return format_count(number, "item")
        return "1 person" if number == 1 else f"{number:,} people"


def explain_hall_violation(
    problem: AssignmentProblem, requirements: Mapping[str, Requirement]
) -> Infeasible | None:
    """Return the error if one side's lower limits exceed what the other side can supply."""
    instance, columns = problem.instance, problem.instance.parameters
    agents = _Side(
        instance.agents, instance.pair_agents, instance.capacity, "capacity", True, columns.agent
    )
    items = _Side(
        instance.items,
        instance.pair_items,
        instance.item_capacity,
        "item capacity",
        False,
        columns.item,
    )
    all_quotas = [
        quotas
        for name, requirement in requirements.items()
        for clause in requirement.clauses
        if (quotas := _extract_quotas(problem, name, clause))
    ]
    # The two sides are independent, by the Mendelsohn-Dulmage theorem.
    cases: list[tuple[_Side, _Side, _Quotas | None]] = [(agents, items, q) for q in all_quotas]
    cases = [*(cases or [(agents, items, None)]), (items, agents, None)]
    shortages = [each for case in cases if (each := _Shortage(*case)).violators]
    if not shortages:
        return None
    clause_count = sum(len(requirement.clauses) for requirement in requirements.values())
    has_other_limits = bool(
        len(instance.optional_items)
        or instance.clashes
        or clause_count > min(len(all_quotas), 1)
        or (all_quotas and instance.item_capacity[:, 0].any())
    )
    return shortages[0].create_error(is_sufficient=len(shortages) == 1 and not has_other_limits)


def _extract_quotas(problem: AssignmentProblem, name: str, clause: Requirement) -> _Quotas | None:
    """Return the limits of `count().by(column) <= ...`, if each item has one value of `column`."""
    if not isinstance(clause, ExPostConstraint) or not isinstance(clause.inner, LimitConstraint):
        return None
    limit, instance = clause.inner, problem.instance
    columns = limit.bounded_measure.axes
    if len(columns) != 1 or str(limit.bounded_measure) != str(count().by(columns[0])):
        return None
    groups = problem.dataset.get_grouping(columns)
    item_groups = np.zeros(len(instance.items), dtype=np.intp)
    item_groups[instance.pair_items] = groups.pattern_groups
    upper = resolve_limits(limit, groups)[1]
    is_nested = np.array_equal(item_groups[instance.pair_items], groups.pattern_groups)
    if not is_nested or limit.low is not None or (upper < 0).any():
        return None
    return _Quotas(name, columns[0], [key for (key,) in groups.keys], item_groups, upper)


class _Shortage:
    """The lower limits of `demand` under the upper limits of `supply` and of `quotas`."""

    def __init__(self, demand: _Side, supply: _Side, quotas: _Quotas | None) -> None:
        self._demand, self._supply = demand, supply
        one_group = np.zeros(len(supply.names), dtype=np.intp)
        self._quotas = quotas or _Quotas("", "", [None], one_group, np.array([np.inf]))
        unlimited = len(demand.pair_indices) + 1
        self._network = DemandNetwork(
            demand.pair_indices,
            supply.pair_indices,
            demand.limits[:, 0].astype(np.intp),
            np.minimum(supply.limits[:, 1], unlimited).astype(np.intp),
            self._quotas.item_groups,
            np.minimum(self._quotas.limits, unlimited).round().astype(np.intp),
        )
        self.violators = self._network.find_violators()

    def create_error(self, is_sufficient: bool) -> Infeasible:
        """`is_sufficient` says that no other limit can stand in the way of the repairs."""
        described = self.violators[:_MAX_DESCRIBED_VIOLATORS]
        lines: list[Text] = ["no assignment exists."]
        lines += [wrap_paragraph(f"  {self._describe_violator(each)}") for each in described]
        if len(self.violators) > len(described):
            lines.append(f"  And {len(self.violators) - len(described):,} more such sets.")
        repair, changes = self._find_repair()
        alternatives = [*([changes] if changes else []), self._describe_lower_limits()]
        lines.append("The least change that works:" if is_sufficient else "At the least:")
        lines.append(t"  {join_messages(alternatives, ';\n  or ')}.")
        has_groups = any(len(violator.groups) for violator in self.violators)
        limit_names = [self._demand.limit_name, self._supply.limit_name]
        return Infeasible(
            join_messages(lines, "\n"),
            [self._quotas.name] if has_groups else limit_names,
            [repair] if repair and is_sufficient else [],
        )

    def _describe_violator(self, violator: HallViolator) -> str:
        demand, supply, network = self._demand, self._supply, self._network
        names = format_list(demand.names[index] for index in violator.demanders)
        required = int(network.demands[violator.demanders].sum())
        available, is_single = required - violator.shortfall, len(violator.demanders) == 1
        subject = (
            names if is_single else f"{demand.describe_count(len(violator.demanders))} ({names})"
        )
        need = "needs" if is_single else "need"
        if demand.is_agents:
            claim = f"{subject} {need} {format_count(required, 'seat')}, but can get only"
        else:
            claim = f"{subject} {need} {format_count(required, 'seat')} filled, but can fill only"
        amounts = Counter(network.edge_suppliers[violator.edges].tolist())
        amounts.update({int(index): int(network.capacities[index]) for index in violator.suppliers})
        preposition = "in" if demand.is_agents else "by"
        sources = [
            f"{network.group_capacities[group]:,} under the quota of "
            f"{_format_name(self._quotas.column, self._quotas.keys[group])}"
            for group in violator.groups
        ] + [
            f"{amount:,} {preposition} {_format_name(supply.column, supply.names[index])}"
            for index, amount in sorted(amounts.items())
        ]
        return f"{claim} {available:,}: {join_phrases(sources)}."

    def _find_repair(self) -> tuple[dict[str, Any], str]:
        """Return the least increase of upper limits, as for `Infeasible.repairs` and in words."""
        network, supply, quotas = self._network, self._supply, self._quotas
        if (increases := network.compute_least_increases()) is None:
            return {}, ""
        repair: dict[str, Any] = {}
        phrases = []
        for name, column, noun, keys, limits, increase in zip(
            (supply.limit_name, quotas.name),
            (supply.column, quotas.column),
            ("capacity" if supply.is_agents else "seats", "quota"),
            (supply.names, quotas.keys),
            (network.capacities, network.group_capacities),
            increases,
            strict=True,
        ):
            if len(changed := np.flatnonzero(increase)):
                repair[name] = {keys[i]: int(limits[i] + increase[i]) for i in changed}
                changes = join_phrases(
                    f"{_format_name(column, keys[i])} from {limits[i]:,} "
                    f"to {limits[i] + increase[i]:,}"
                    for i in changed
                )
                phrases.append(f"raise the {noun} of {changes}")
        return repair, ", and ".join(phrases)

    def _describe_lower_limits(self) -> Text:
        shortfall = sum(violator.shortfall for violator in self.violators)
        demand = self._demand
        if demand.is_agents and (demand.limits == 1).all():
            capacity = Parameter("capacity", (0, 1))
            return t"leave {demand.describe_count(shortfall)} unassigned, with {capacity}"
        parameter = Parameter("capacity" if demand.is_agents else "item_capacity")
        return t"require {shortfall:,} fewer in all, with {parameter}"


def _format_name(column: str, name: Hashable) -> str:
    """Quote text, and put `column` before a number, which would read as a count."""
    return quote_value(name) if isinstance(name, str) else f"{column} {name}"


def explain_min_sizes(
    instance: AssignmentInstance, backend: Backend, is_known_infeasible: bool
) -> Infeasible | None:
    """Return the error if lower minimum sizes would make the structural constraints feasible.

    Unless `is_known_infeasible`, the search must also prove that they are infeasible as given.
    """
    if not len(items := instance.optional_items):
        return None
    program, minimums = instance.create_program(), instance.min_item_size[items]
    slacks = program.add_variables("short", len(items), 0, minimums, integer=True)
    program.objective -= Affine.from_variables(slacks).sum_entries()
    for each in instance.structural_constraints:
        row_count = len(each.lower)
        # The first rows of this block are size - minimum * indicator >= 0, one per item.
        elastic = sparse.eye_array(row_count, len(items)) * (each.name == "minimum size")
        rows = sparse.csr_array(sparse.hstack([each.rows, elastic], format="csr"))
        rows.eliminate_zeros()
        program.add_rows(each.name, rows, each.lower, each.upper)
    deadline = Deadline(max(0, min(_REPAIR_SECONDS, backend.deadline.remaining)))
    result = Backend(deadline, backend.solver).solve_program(program)
    if result.status is Status.INFEASIBLE or not (is_known_infeasible or result.bound < -0.5):
        return None
    claim = "no assignment gives every item either nobody or its minimum size."
    if result.values is None:
        return Infeasible(t"{claim} Lower {Parameter('min_item_size')}.", ["minimum size"])
    sizes = (minimums - result.values[slacks].round()).astype(int)
    changed = np.flatnonzero(sizes < minimums)
    repair = {instance.items[items[index]]: int(sizes[index]) for index in changed}
    changes = join_phrases(
        f"{quote_value(name)} from {minimums[index]} to {sizes[index]}"
        for name, index in zip(repair, changed, strict=True)
    )
    chosen = np.flatnonzero(result.values[: instance.pair_count] > 0.5)
    stranded = instance.pair_agents[chosen[np.isin(instance.pair_items[chosen], items[changed])]]
    heading = "The least change" if result.status is Status.OPTIMAL else "A change"
    return Infeasible(
        f"{claim}\n{heading} that meets the capacities:\n  lower the minimum of {changes}, for "
        f"{format_list(instance.agents[index] for index in np.unique(stranded))}.",
        ["minimum size"],
        [{"minimum size": repair}],
    )
