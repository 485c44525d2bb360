"""Item scores that are linear in a vector of offsets, and the orders that they give."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints, find_run_starts
from fairopt.families.rankings.lists import ItemLists, ItemOrder
from fairopt.families.rankings.quotas import QuotaTable, enforce_quotas
from fairopt.rules.cells import map_patterns_to_cells


@dataclass(frozen=True)
class ScoreTerm:
    """A summand of the score: `feature` (None for 1) times the offset of the row's key."""

    feature: Hashable | None
    columns: tuple[str, ...]
    keys: tuple[tuple[Any, ...], ...]


def list_term_starts(terms: Sequence[ScoreTerm]) -> list[int]:
    """Return the index of each term's first offset, and then the number of offsets."""
    return list(accumulate((len(term.keys) for term in terms), initial=0))


@dataclass(frozen=True, eq=False)
class ItemScorer:
    """Applies `terms` and `quotas` to `lists`.

    Without `randomize`, ties between rows that differ in a term go by `tie_fractions`.
    """

    lists: ItemLists
    terms: Sequence[ScoreTerm]
    quotas: QuotaTable | None
    randomize: bool

    @cached_property
    def term_codes(self) -> list[Ints | None]:
        """For each term, each row's index in its keys, or None if it has no columns."""
        dataset = self.lists.dataset
        return [
            map_patterns_to_cells(dataset, term.columns, term.keys)[dataset.pattern_codes]
            if term.columns
            else None
            for term in self.terms
        ]

    @cached_property
    def term_values(self) -> list[Floats | None]:
        return [
            None if term.feature is None else self.lists.get_feature_values(term.feature)
            for term in self.terms
        ]

    @cached_property
    def row_classes(self) -> Ints:
        """Each row's class under the quotas."""
        assert self.quotas is not None
        return self.quotas.compute_row_classes(self.lists.dataset)

    @cached_property
    def tie_fractions(self) -> Floats:
        """A number in [0, 1) per row that ascends with its key indices, and then its values."""
        row_count = self.lists.dataset.row_count
        keys = [key for key in (*self.term_codes, *self.term_values) if key is not None]
        fractions = np.zeros(row_count)
        if keys:
            order = np.lexsort(keys[::-1])
            fractions[order] = np.cumsum(find_run_starts(*(key[order] for key in keys)))
        return fractions / (row_count + 1)

    def compute_scores(self, offsets: Floats, vectors: Ints | int = 0) -> Floats:
        """Return each row's score under its row of `offsets`, which `vectors` selects."""
        scores = np.zeros(self.lists.dataset.row_count)
        parts = zip(list_term_starts(self.terms), self.term_codes, self.term_values, strict=False)
        for start, codes, values in parts:
            factors = offsets[:, start:][vectors, 0 if codes is None else codes]
            scores += factors if values is None else factors * values
        return scores

    def order_items(self, offsets: Floats, vectors: Ints | int = 0) -> ItemOrder:
        """Sort by descending score, and then meet the quotas."""
        order = self.lists.sort_rows(-self.compute_scores(offsets, vectors))
        if self.quotas is not None and order.has_ties:
            order = order.break_ties(self.row_classes / (len(self.quotas.keys) + 1))
        if not self.randomize and order.has_ties:
            order = order.break_ties(self.tie_fractions)
        if self.quotas is None:
            return order
        return enforce_quotas(order, self.quotas, self.row_classes)
