"""A probability distribution over complete allocations or selections."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import (
    escape_control_characters,
    format_count,
    format_number,
    join_phrases,
)
from fairopt._util.money import format_payment
from fairopt.data.column_validation import create_flat_index
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError
from fairopt.rules.permutation import compute_cell_permutation, compute_permutation
from fairopt.rules.policy import DecodeContext, Policy
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.sampling import hash_to_uniform
from fairopt.spec.validation import validate_integer
lazy from fairopt.rules.lottery_codec import (
    LotteryRecord,
    decode_classes,
    decode_outcomes,
    decode_pairs,
    encode_outcomes,
    encode_pairs,
)
lazy from fairopt.rules.serialization.validation import decode_actions, require_valid
lazy from fairopt.rules.serialization.values import decode_labels, encode_labels, encode_values

MONEY = "<money>"
"""The last item of a division with payments. An agent's share of it is the amount received."""

SELECTION = (False, True)
"""The actions of a selection."""


@dataclass(frozen=True, eq=False, repr=False)
class Lottery(Policy):
    """A probability distribution over the allocations of a division or the subsets of a selection.

    `fairopt.load` returns one for a saved division, selection or assignment. A draw picks outcome k
    with probability `weights[k]`, then uniformly permutes each class of interchangeable rows and
    columns, which preserves the expected shares.

    Attributes
    ----------
    probabilities : pandas.DataFrame
        The expected outcome, with a row per agent or candidate and a column per item or action.
    lottery : list of (float, pandas.DataFrame)
        Each listed outcome with its probability.
    payments : pandas.Series or None
        The amount that each agent pays, if the division has payments.
    about : mapping
        A description of the spec, and the status, objective and bound of the solve.

    Examples
    --------
    >>> pool = pd.DataFrame({"merit": [1, 3, 2]}, index=["a", "b", "c"])
    >>> fo.solve(fo.Spec(fo.Selection(size=2), maximize=fo.total("merit")), pool).save("panel.json")
    >>> fo.load("panel.json").draw(seed=7)[True].tolist()
    [0, 1, 1]
    """

    labels: pd.Index
    actions: tuple[Any, ...]
    is_selection: bool
    weights: Floats
    outcomes: sparse.csr_array
    """One flattened, row-major table per outcome. That of a selection has only the column True."""
    row_classes: Ints | None = None
    column_classes: Ints | None = None
    pairs: pd.DataFrame | None = None
    """In an assignment, which is a selection of pairs, the columns of agents and of items."""

    @cached_property
    def shares(self) -> Floats:
        """The expected outcome, with a column for every action."""
        mean: Floats = (self.weights @ self.outcomes).reshape(len(self.labels), -1)
        if len(self.weights) > 1:
            mean = np.where(np.abs(mean - 1) < 1e-14, 1.0, mean)
        return np.hstack([1 - mean, mean]) if self.is_selection else mean

    @property
    def probabilities(self) -> pd.DataFrame:
        """The expected outcome, without payments."""
        return self.to_frame()

    @cached_property
    def lottery(self) -> list[tuple[float, pd.DataFrame]]:
        """Each listed outcome with its probability."""
        return [(p, self.get_outcome(index)) for index, p in enumerate(self.weights.tolist())]

    @property
    def payments(self) -> pd.Series[float] | None:
        """The amount that each agent pays, or None if there are no payments."""
        if self.actions[-1] != MONEY:
            return None
        return pd.Series(0.0 - self.shares[:, -1], self.labels, name="payment")

    @property
    def coin_share(self) -> float:
        """The fraction of rows whose result differs between the listed outcomes."""
        does_vary = (self.outcomes.max(axis=0) - self.outcomes.min(axis=0)).toarray() > 1e-12
        return float(does_vary.reshape(len(self.labels), -1).any(axis=1).mean())

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        index = dataset.frame.index
        rows: Ints = np.arange(len(index))
        if self.pairs is not None and set(self.pairs.columns) <= set(dataset.frame.columns):
            pairs = dataset.frame[self.pairs.columns]
            if not pairs.equals(self.pairs):
                known, given = map(pd.MultiIndex.from_frame, (self.pairs, pairs))
                rows = known.get_indexer(given)
            if len(rows) != len(self.pairs) or (rows < 0).any():
                raise DataError(
                    "a lottery applies only to the pairs that it was solved on. Pass those pairs."
                )
            return ActionProbabilities(rows, self.shares, self)
        if not index.equals(self.labels):
            if not (index.is_unique and self.labels.is_unique and set(index) == set(self.labels)):
                raise DataError(
                    "a lottery applies only to the rows that it was solved on. Pass those rows "
                    "with their original index."
                )
            rows = self.labels.get_indexer(index)
        return ActionProbabilities(rows, self.shares, self)

    def to_frame(self) -> pd.DataFrame:
        """Return `shares` as a labelled table, without the column of payments."""
        actions = [action for action in self.actions if action != MONEY]
        return pd.DataFrame(self.shares[:, : len(actions)], self.labels, create_flat_index(actions))

    def select_outcome(self, index: int) -> Lottery:
        """Return the degenerate lottery on the listed outcome at `index`."""
        outcomes = self.outcomes[index : index + 1]
        return Lottery(
            self.labels, self.actions, self.is_selection, np.ones(1), outcomes, pairs=self.pairs
        )

    def get_outcome(self, index: int) -> pd.DataFrame:
        """Return the listed outcome at `index`, with an integer dtype unless an item is split."""
        frame = self.select_outcome(index).to_frame()
        return frame.astype(int) if (frame.to_numpy() % 1 == 0).all() else frame

    def draw(self, seed: int) -> pd.DataFrame:
        """Draw one outcome.

        Parameters
        ----------
        seed : int
            Determines the outcome, which is the same on every machine.

        Returns
        -------
        pandas.DataFrame
            The outcome, with the index and columns of `probabilities`.

        Raises
        ------
        SpecError
            If `seed` is not a non-negative integer.
        """
        return self.sample_outcome(seed).get_outcome(0)

    def draw_index(self, seed: int) -> int:
        """Return the index of the listed outcome that `seed` draws."""
        uniform = hash_to_uniform(validate_integer(seed, "seed="), ["draw"])[0]
        index = int(np.searchsorted(np.cumsum(self.weights), uniform, "right"))
        return min(index, len(self.weights) - 1)

    def sample_outcome(self, seed: int) -> Lottery:
        """Return the listed outcome that `seed` draws, permuted within each class."""
        seed = validate_integer(seed, "seed=")
        outcome = self.select_outcome(self.draw_index(seed))
        row_prefix = f"{seed}:{'member' if self.is_selection else 'agent'}"
        columns = self.actions[1:] if self.is_selection else self.actions
        sources = compute_cell_permutation(
            compute_permutation(self.labels, self.row_classes, row_prefix),
            compute_permutation(columns, self.column_classes, f"{seed}:item"),
        )
        return replace(outcome, outcomes=sparse.csr_array(outcome.outcomes[:, sources]))

    def encode_record(self) -> LotteryRecord:
        column_count = None if self.is_selection else len(self.actions)
        labels = encode_labels(self.labels)
        return LotteryRecord(
            encode_values(self.actions),
            labels,
            self.is_selection,
            encode_outcomes(self.weights, self.outcomes, column_count),
            None if self.row_classes is None else self.row_classes.tolist(),
            None if self.column_classes is None else self.column_classes.tolist(),
            encode_pairs(self.pairs),
        )

    @classmethod
    def decode_record(cls, record: LotteryRecord, context: DecodeContext) -> Self:
        labels, actions = decode_labels(record.labels), decode_actions(record.actions)
        require_valid(
            not record.is_selection or actions == SELECTION,
            "the actions of a selection must be false and true",
        )
        row_count, column_count = len(labels), 1 if record.is_selection else len(actions)
        return cls(
            labels,
            actions,
            record.is_selection,
            *decode_outcomes(record.outcomes, (row_count, column_count)),
            decode_classes(record.row_classes, row_count),
            decode_classes(record.column_classes, column_count),
            decode_pairs(record, labels),
        )

    def describe_draw(self, seed: int) -> str:
        """Return the heading of the outcome that `seed` draws."""
        noun = "panel" if self.is_selection else "allocation"
        noun = noun if self.pairs is None else "assignment"
        text = f"Seed {seed} draws {noun} {self.draw_index(seed) + 1:,} of {len(self.weights):,}"
        return f"{text}{self._describe_permutation()}:"

    def describe_lines(self) -> list[str]:
        if self.pairs is not None:
            lines, noun = self._describe_pairs(self.pairs), "assignment"
        elif self.is_selection:
            lines, noun = self._describe_selection(), "selection"
        else:
            lines, noun = self._describe_bundles(), "allocation"
        if len(self.weights) > 1:
            outcome_count = format_count(len(self.weights), noun)
            lines.insert(0, f"A lottery over {outcome_count}{self._describe_permutation()}:")
        return [escape_control_characters(line) for line in lines]

    def _describe_permutation(self) -> str:
        classes = {
            "people" if self.is_selection else "agents": self.row_classes,
            "items": self.column_classes,
        }
        nouns = join_phrases(noun for noun, codes in classes.items() if codes is not None)
        return f", with interchangeable {nouns} shuffled" if nouns else ""

    def _describe_selection(self) -> list[str]:
        marginals = self.shares[:, 1]
        size = format_number(round(marginals.sum(), 9))
        prefix = f"{size} of {len(marginals):,} people are chosen"
        if len(self.weights) == 1:
            return [f"{prefix}: {join_phrases(map(str, self.labels[marginals == 1])) or 'no one'}."]
        low, high = (format_number(round(p, 12)) for p in (marginals.min(), marginals.max()))
        if low == high:
            return [f"{prefix}, each with chance {low}."]
        return [f"{prefix}, with chances from {low} to {high}."]

    def _describe_pairs(self, pairs: pd.DataFrame) -> list[str]:
        bundles: dict[object, list[str]] = {}
        agents, items = (pairs[name].tolist() for name in pairs.columns)
        for agent, item, share in zip(agents, items, self.shares[:, 1].tolist(), strict=True):
            bundles.setdefault(agent, []).extend([_describe_share(item, share)] if share else [])
        return [f"{agent}: {', '.join(items) or 'nothing'}" for agent, items in bundles.items()]

    def _describe_bundles(self) -> list[str]:
        lines = []
        for agent, shares in zip(self.labels, self.shares, strict=True):
            items = (_describe_share(self.actions[i], shares[i]) for i in np.flatnonzero(shares))
            lines.append(f"{agent}: {', '.join(items) or 'nothing'}")
        return lines


def _describe_share(item: object, share: float) -> str:
    if item == MONEY:
        return f"{'pays' if share < 0 else 'receives'} {format_payment(abs(share))}"
    return f"{item}" if share == 1 else f"{item} ({format_number(share, 3)})"
