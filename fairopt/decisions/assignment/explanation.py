"""What each agent of an assignment gets, and the verified obstacles to their better choices."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.formatting import format_amount, format_count, format_label
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.decisions.assignment.summary import PairTable, compute_load_ranges
from fairopt.reporting import explanation
from fairopt.reporting.html import Block, TableBlock
from fairopt.reporting.quotas import RowQuota, iterate_quotas
from fairopt.reporting.solution_summary import truncate_lines
from fairopt.rules.lottery import Lottery
from fairopt.spec.spec import Spec

MAX_REPORTED_AGENTS = 5_000
_MAX_LISTED_CHOICES = 12


class AssignmentExplainer:
    """Explains `lottery`, which is one draw from a larger lottery if `is_draw` is true.

    Agents, items and rows have the indices of `pairs`.
    """

    def __init__(
        self,
        spec: Spec,
        problem: AssignmentProblem,
        pairs: PairTable,
        lottery: Lottery,
        is_draw: bool,
    ) -> None:
        instance, row_pairs = problem.instance, problem.dataset.pattern_codes
        self._problem, self._pairs, self._lottery = problem, pairs, lottery
        self._chances, self._is_lottery = lottery.shares[:, 1], len(lottery.weights) > 1
        self._values = instance.values[row_pairs]
        self._instance_agents = _map_codes(pairs.row_agents, instance.pair_agents[row_pairs])
        self._instance_items = _map_codes(pairs.row_items, instance.pair_items[row_pairs])
        self._item_capacities = instance.item_capacity[self._instance_items]
        self._min_sizes = instance.min_item_size[self._instance_items]
        self._min_loads, self._max_loads = compute_load_ranges(lottery, pairs.row_items)
        self._quotas = [
            (quota, quota.compute_totals(self._chances))
            for quota in iterate_quotas(spec, problem.dataset)
            if quota.is_ex_post or not is_draw  # a limit on the average does not bind one draw
        ]
        names = ["envy-free"] if pairs.has_ranks else ["proportional", "envy-free"]
        has_bundles = bool((instance.capacity[:, 1] > 1).any())  # otherwise EF1 is trivial
        self._notions = explanation.list_notions([*names, *["EF1"] * has_bundles])

    @cached_property
    def _verdicts(self) -> dict[str, Bools]:
        notions = self._notions
        if len(self._pairs.agents) > MAX_REPORTED_AGENTS:  # envy compares pairs of agents
            notions = {name: each for name, each in notions.items() if name == "proportional"}
        verdicts = explanation.evaluate_notions(self._problem, self._lottery, notions)
        return {name: holds[self._instance_agents] for name, holds in verdicts.items()}

    @cached_property
    def _fair_shares(self) -> Floats | None:
        if "proportional" not in self._verdicts:
            return None
        return explanation.compute_fair_shares(self._problem, self._lottery)[self._instance_agents]

    def explain_agent(self, agent: Any) -> explanation.AllocationExplanation:
        pairs = self._pairs
        index = explanation.find_agent_index(pairs.agents, agent)
        rows = pairs.sort_rows(np.flatnonzero(pairs.row_agents == index))
        held = rows[self._chances[rows] > 0]
        bundle = "; ".join(pairs.describe_pair(row, self._chances[row]) for row in held)
        obstacles = self._find_obstacles(rows)
        bundle_values = self._compute_bundle_values(rows)
        fair_share = None if self._fair_shares is None else float(self._fair_shares[index])
        verdicts = {name: bool(holds[index]) for name, holds in self._verdicts.items()}
        verb = "may get" if (self._chances[held] < 1).any() else "gets"
        lines = [f"{format_label(agent)} {verb} {bundle or 'nothing'}."]
        if not pairs.has_ranks:
            basis = " on average" * self._is_lottery
            lines += explanation.describe_bundle_values(bundle_values, index, fair_share, basis)
        if obstacles:
            choices = [f"  {pairs.describe_pair(row)} {text}." for row, text in obstacles.items()]
            lines += [
                "Better choices:",
                *truncate_lines(choices, _MAX_LISTED_CHOICES, "; see reasons"),
            ]
        lines += explanation.describe_notions(verdicts, self._notions, self._is_lottery)
        chances = pd.Series(self._chances[held], pairs.items[pairs.row_items[held]], name="chance")
        reasons = {pairs.items[pairs.row_items[row]]: text for row, text in obstacles.items()}
        return explanation.AllocationExplanation(
            agent, lines, chances, bundle_values, fair_share, verdicts, reasons
        )

    def build_blocks(self) -> list[Block]:
        pairs = self._pairs
        if len(pairs.agents) > MAX_REPORTED_AGENTS:
            return [f"A report lists at most {MAX_REPORTED_AGENTS:,} agents, and there are more."]
        rows = pairs.sort_rows(np.arange(len(pairs.row_agents)))
        rows = rows[np.argsort(pairs.row_agents[rows], kind="stable")]
        agent_rows = np.split(rows, np.cumsum(np.bincount(pairs.row_agents))[:-1])
        cells = pd.DataFrame({"gets": pairs.describe_bundles(self._lottery)}, pairs.agents)
        if not pairs.has_ranks:
            cells["own bundle"] = list(map(format_amount, pairs.compute_utilities(self._lottery)))
        if self._fair_shares is not None:
            cells["fair share"] = list(map(format_amount, self._fair_shares))
        verdicts = explanation.tabulate_notions(
            self._verdicts, self._notions, self._is_lottery, pairs.agents
        )
        cells = pd.concat([cells, verdicts], axis=1)
        cells["better choices"] = [self._describe_obstacles(each) for each in agent_rows]
        blocks: list[Block] = [
            TableBlock("What each agent gets", cells, ["gets", "better choices"])
        ]
        if not pairs.has_ranks and len(pairs.agents) <= explanation.MAX_GRID_AGENTS:
            grid = np.array([self._compute_bundle_values(each) for each in agent_rows])
            blocks.append(
                explanation.build_value_grid(grid, pairs.agents, " on average" * self._is_lottery)
            )
        return blocks

    def _compute_bundle_values(self, rows: Ints) -> pd.Series[float]:
        """Return each bundle's value to the agent of `rows`. An unlisted item is worth 0."""
        pairs = self._pairs
        item_values = sum_by(pairs.row_items[rows], self._values[rows], len(pairs.items))
        values = sum_by(
            pairs.row_agents, item_values[pairs.row_items] * self._chances, len(pairs.agents)
        )
        return pd.Series(values, pairs.agents, name="value")

    def _describe_obstacles(self, rows: Ints) -> str:
        obstacles = self._find_obstacles(rows, _MAX_LISTED_CHOICES + 1)
        sentences = [f"{self._pairs.describe_pair(row)} {text}." for row, text in obstacles.items()]
        return " ".join(
            [*sentences[:_MAX_LISTED_CHOICES], *["..."] * (len(sentences) > _MAX_LISTED_CHOICES)]
        )

    def _find_obstacles(self, rows: Ints, max_count: int | None = None) -> dict[int, str]:
        """Return a predicate for each of an agent's sorted `rows` that beats the worst one held."""
        held = rows[self._chances[rows] > 0]
        worst_value = self._values[held[-1]] if len(held) else 0
        better = rows[(self._values[rows] > worst_value) & (self._chances[rows] < 1)][:max_count]
        obstacles = {row: self._find_obstacle(row, held) for row in better.tolist()}
        return {row: text for row, text in obstacles.items() if text}

    def _find_obstacle(self, row: int, held: Ints) -> str | None:
        """Return what keeps the agent from `row` while all other agents stay as assigned."""
        item, scope = self._pairs.row_items[row], " in every draw" * self._is_lottery
        seat_count, min_size = self._item_capacities[item, 1], self._min_sizes[item]
        if seat_count == 0:
            return "has no seats"
        if self._min_loads[item] >= seat_count and not self._chances[row]:
            return f"is full{scope}, with {format_count(seat_count, 'seat')}"
        if self._max_loads[item] == 0 and min_size > 1:
            return f"is closed{scope}: it runs only with at least {min_size} agents"
        if self._is_lottery:
            return None
        agent = self._instance_agents[self._pairs.row_agents[row]]
        max_count = self._problem.instance.capacity[agent, 1]
        dropped_rows: list[int | None] = [
            *held[::-1].tolist(),
            *[None] * int(len(held) < max_count),
        ]
        violations = []
        for dropped in dropped_rows:
            if dropped is None or self._values[dropped] < self._values[row]:
                violations.append(self._describe_violation(row, held, dropped))
                if violations[-1] is None:
                    return "has a free seat, so the objective or another requirement decided"
        return violations[0] if violations else "exceeds their capacity of 0"

    def _describe_violation(self, added: int, held: Ints, dropped: int | None) -> str | None:
        """Return a limit that is violated if the row `added` replaces `dropped` among `held`."""
        pairs = self._pairs
        for quota, totals in self._quotas:
            if (group := _find_violated_group(quota, totals, added, dropped)) is not None:
                return (
                    f"would break the limit of {quota.describe_limits(group)} on "
                    f"{quota.describe_group(group)}, now at {format_amount(totals[group])}"
                )
        for kept in pairs.row_items[held[held != dropped]]:
            both = set(self._instance_items[[pairs.row_items[added], kept]].tolist())
            if any(both.issubset(clash) for clash in self._problem.instance.clashes):
                return f"clashes with {format_label(pairs.items[kept])}"
        if dropped is None:
            return None
        item = pairs.row_items[dropped]
        remaining = self._min_loads[item] - 1
        required = max(self._item_capacities[item, 0], self._min_sizes[item] * (remaining > 0))
        if remaining >= required:
            return None
        minimum = format_count(required, "agent")
        return f"would leave {format_label(pairs.items[item])} below its minimum of {minimum}"


def _find_violated_group(
    quota: RowQuota, totals: Floats, added: int, dropped: int | None
) -> int | None:
    """Return a group that violates `quota` once the row `added` replaces the row `dropped`."""
    new_totals: dict[int, float] = {}
    for row, sign in ((added, 1), (dropped, -1)):
        if row is not None and (group := int(quota.row_groups[row])) >= 0:
            new_totals[group] = new_totals.get(group, totals[group]) + sign * quota.row_weights[row]
    for group, total in new_totals.items():
        tolerance = FEASIBILITY_TOLERANCE * max(abs(total), 1)
        if not quota.lower[group] - tolerance <= total <= quota.upper[group] + tolerance:
            return group
    return None


def _map_codes(codes: Ints, other_codes: Ints) -> Ints:
    """Return, for each code, the code that another encoding gives to the same rows."""
    mapping = np.empty(codes.max() + 1, dtype=np.intp)
    mapping[codes] = other_codes
    return mapping
