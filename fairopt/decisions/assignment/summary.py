"""Counts of the ranks that agents get, and the lines that summarize an assignment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.formatting import (
    format_amount,
    format_count,
    format_label,
    format_number,
    join_phrases,
)
from fairopt.data.column_validation import create_flat_index
from fairopt.decisions.assignment.parameters import AssignmentParameters
from fairopt.rules.lottery import Lottery

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_MAX_LISTED_RANKS = 7


class PairTable:
    """The pairs in the order of the input. `preferences` has their ranks or values."""

    def __init__(self, parameters: AssignmentParameters, pairs: pd.DataFrame) -> None:
        self.parameters, self.has_ranks = parameters, parameters.rank is not None
        self.row_agents, self.agents = _encode_names(pairs[parameters.agent])
        self.row_items, self.items = _encode_names(pairs[parameters.item])
        self.preferences: Floats = pairs[parameters.preference_column].to_numpy(dtype=float)

    def count_ranks(self, lottery: Lottery) -> pd.Series[float]:
        """Return the expected number of assigned pairs of each rank that has any."""
        counts = pd.Series(lottery.shares[:, 1]).groupby(self.preferences.astype(int)).sum()
        return counts[counts > 0]

    def compute_utilities(self, lottery: Lottery) -> Floats:
        """Return each agent's expected total of `preferences`."""
        return sum_by(self.row_agents, self.preferences * lottery.shares[:, 1], len(self.agents))

    def list_bundles(self, lottery: Lottery) -> dict[Any, dict[Any, float]]:
        """Return each agent's positive probabilities by item, best item first."""
        chances, agents, items = lottery.shares[:, 1], self.agents.tolist(), self.items.tolist()
        bundles: dict[Any, dict[Any, float]] = {agent: {} for agent in agents}
        for row in self.sort_rows(np.flatnonzero(chances)).tolist():
            bundles[agents[self.row_agents[row]]][items[self.row_items[row]]] = float(chances[row])
        return bundles

    def sort_rows(self, rows: Ints) -> Ints:
        """Order `rows` from the most preferred to the least."""
        keys = self.preferences[rows]
        return rows[np.argsort(keys if self.has_ranks else -keys, kind="stable")]

    def describe_pair(self, row: int, chance: float = 1) -> str:
        """Format a pair as in 'Robotics (second choice)', with `chance` unless it is 1."""
        preference = self.preferences[row]
        details = (
            f"{format_ordinal(preference)} choice"
            if self.has_ranks
            else f"value {format_amount(preference)}"
        )
        if chance != 1:
            details += f", chance {format_number(chance, 3)}"
        return f"{format_label(self.items[self.row_items[row]])} ({details})"

    def describe_bundles(self, lottery: Lottery) -> list[str]:
        """Return the text of each agent's bundle."""
        chances = lottery.shares[:, 1]
        bundles: list[list[str]] = [[] for _ in self.agents]
        for row in self.sort_rows(np.flatnonzero(chances)).tolist():
            bundles[self.row_agents[row]].append(self.describe_pair(row, chances[row]))
        return ["; ".join(bundle) or "nothing" for bundle in bundles]

    def find_unassigned_agents(self, lottery: Lottery) -> tuple[Bools, Bools]:
        """Return masks of the agents with no item in every draw, and in at least one."""
        fewest, most = compute_load_ranges(lottery, self.row_agents)
        return most == 0, fewest == 0

    def find_empty_items(self, lottery: Lottery) -> tuple[list[Any], list[Any]]:
        """Return the items with no agent in any draw: those with a minimum size, and the others."""
        _, most = compute_load_ranges(lottery, self.row_items)
        capacities, min_sizes = self.parameters.item_capacity, self.parameters.min_item_size
        empty = self.items[most == 0].tolist()
        if isinstance(capacities, Mapping):
            empty += [item for item in capacities if item not in self.items]
        closed, others = list[Any](), list[Any]()
        for item in empty:
            min_size = min_sizes.get(item) if isinstance(min_sizes, Mapping) else min_sizes
            (closed if (min_size or 0) > 1 else others).append(item)
        return closed, others

    def summarize_outcomes(self, lottery: Lottery) -> list[str]:
        """Return a few sentences on `lottery`, whatever its size."""
        is_lottery = len(lottery.weights) > 1
        always, sometimes = self.find_unassigned_agents(lottery)
        closed, empty = self.find_empty_items(lottery)
        scope = " in every draw" * is_lottery
        names = {
            f"Unassigned{scope}": self.agents[always].tolist(),
            "Unassigned in some draws": self.agents[sometimes & ~always].tolist(),
            f"Closed{scope}": closed,
            f"With no agent{scope}": empty,
        }
        sentence = (
            self._describe_ranks(lottery) if self.has_ranks else self._describe_values(lottery)
        )
        return [
            f"On average, {sentence}." if is_lottery else f"{sentence[0].upper()}{sentence[1:]}.",
            *([] if sometimes.any() else [f"Every agent is assigned{scope}."]),
            *(
                f"{heading} ({len(members):,}): {join_phrases(map(format_label, members))}."
                for heading, members in names.items()
                if members
            ),
        ]

    def _describe_ranks(self, lottery: Lottery) -> str:
        counts = self.count_ranks(lottery)
        if counts.empty:
            return "nobody got an item"
        entries = [
            (count, format_ordinal(rank)) for rank, count in zip(counts.index, counts, strict=True)
        ]
        if len(entries) > _MAX_LISTED_RANKS:
            start = _MAX_LISTED_RANKS - 1
            entries[start:] = [
                (counts.iloc[start:].sum(), f"{entries[start][1]} to {entries[-1][1]}")
            ]
        (count, ordinal), *later = ((_format_expected_count(c), name) for c, name in entries)
        if compute_load_ranges(lottery, self.row_agents)[1].max() <= 1:
            phrases = [f"{count} got their {ordinal} choice", *(f"{c} their {o}" for c, o in later)]
            return ", ".join(phrases)
        phrases = [f"{count} at {ordinal} choice", *(f"{c} at {o}" for c, o in later)]
        return f"agents got {_format_expected_count(counts.sum())} items: {', '.join(phrases)}"

    def _describe_values(self, lottery: Lottery) -> str:
        low, median, high = map(
            format_amount, np.quantile(self.compute_utilities(lottery), [0, 0.5, 1])
        )
        return (
            f"the {format_count(len(self.agents), 'agent')} value what they got at {low} to "
            f"{high}, with a median of {median}"
        )


def compute_load_ranges(lottery: Lottery, codes: Ints) -> tuple[Floats, Floats]:
    """Return the least and the greatest number of chosen rows with each code, over the draws."""
    membership = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    loads = lottery.outcomes @ membership
    return loads.min(axis=0).toarray(), loads.max(axis=0).toarray()


def format_ordinal(rank: float) -> str:
    number = int(rank)
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffixes = {} if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"


def _format_expected_count(count: float) -> str:
    return f"{count:,.2f}".rstrip("0").rstrip(".") if count >= 0.01 else format_number(count, 1)


def _encode_names(column: pd.Series[Any]) -> tuple[Ints, pd.Index]:
    codes, names = column.factorize()
    return codes, create_flat_index(names.tolist(), str(column.name))
