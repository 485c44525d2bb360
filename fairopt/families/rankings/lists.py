"""Splits rows into one list per query, and sorts all lists at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts, sum_by
from fairopt._util.formatting import quote_value
from fairopt.data.column_validation import encode_categories, get_column
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError
from fairopt.spec.ranking_measures import NORMALIZED_GAIN


@dataclass(frozen=True)
class ListSettings:
    """The parameters of a `Ranking`. `position_weights`, if set, has `position_count` entries."""

    relevance: str
    query: str | None
    position_count: int | None
    position_weights: tuple[float, ...] | None

    @property
    def max_weight(self) -> float:
        return self.position_weights[0] if self.position_weights else 1.0

    def compute_weights(self, positions: Ints) -> Floats:
        """Return the weight of each zero-based position, which is 0 from `position_count` on."""
        if self.position_weights is not None:
            padded: Floats = np.append(self.position_weights, 0.0)
            return padded[np.minimum(positions, len(padded) - 1)]
        weights: Floats = 1 / np.log2(positions + 2.0)
        if self.position_count is not None:
            weights[positions >= self.position_count] = 0.0
        return weights


@dataclass(frozen=True, eq=False)
class ItemOrder:
    """The rows of all lists in sorted order. A run of tied rows begins where `is_run_start`.

    The arrays have an entry per slot of `lists`. Entry i takes the slot `slots[i]`, or i if that
    is None. The rows of a run share its slots at random.
    """

    lists: ItemLists
    rows: Ints
    is_run_start: Bools
    slots: Ints | None = None

    @property
    def has_ties(self) -> bool:
        return not self.is_run_start.all()

    @cached_property
    def run_codes(self) -> Ints:
        return np.cumsum(self.is_run_start) - 1

    def break_ties(self, fractions: Floats) -> ItemOrder:
        """Sort each run by `fractions`, which has a number in [0, 1) per row."""
        run_positions = self.lists.slot_positions[self.is_run_start]
        keys = fractions + self.map_to_rows(run_positions[self.run_codes])
        order = self.lists.sort_rows(keys)
        return ItemOrder(self.lists, order.rows, order.is_run_start, self.slots)

    def find_tied_rows(self) -> Ints:
        return self.rows[~(self.is_run_start & np.append(self.is_run_start[1:], True))]

    def map_to_rows[T: np.ndarray[Any, Any]](self, values: T) -> T:
        """Reorder `values`, which has an entry per slot, by row."""
        by_row: T = np.empty_like(values)
        by_row[self.rows] = values
        return by_row

    def get_entry_positions(self) -> Ints:
        positions = self.lists.slot_positions
        return positions if self.slots is None else positions[self.slots]

    def compute_positions(self) -> Ints:
        """Return each row's zero-based position, with ties in their current order."""
        return self.map_to_rows(self.get_entry_positions())

    def compute_exposures(self) -> Floats:
        """Return each row's position weight, averaged over its run."""
        weights = self.lists.slot_weights
        weights = weights if self.slots is None else weights[self.slots]
        if self.has_ties:
            starts = np.flatnonzero(self.is_run_start)
            sizes = np.diff(starts, append=len(weights))
            weights = np.repeat(np.add.reduceat(weights, starts) / sizes, sizes)
        return self.map_to_rows(weights)


class ItemLists:
    """The rows of `dataset` by query.

    A *slot* is one position of one list. Slots are ordered by list size, list and position, so
    that all lists of one size form a matrix, whose rows NumPy sorts in one call.
    """

    def __init__(self, dataset: Dataset, settings: ListSettings) -> None:
        self.dataset, self.settings = dataset, settings
        codes: Ints = np.zeros(dataset.row_count, dtype=np.intp)
        if settings.query is not None:
            codes = encode_categories(get_column(dataset.frame, settings.query)).codes
        sizes = np.bincount(codes)
        by_size = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
        list_by_code = np.zeros(len(sizes), dtype=np.intp)
        list_by_code[by_size] = np.arange(len(by_size))
        self.row_lists: Ints = list_by_code.take(codes)
        self.sizes: Ints = sizes[by_size]
        self.count = len(self.sizes)
        self.starts: Ints = np.cumsum(self.sizes) - self.sizes
        self.slot_rows: Ints = np.argsort(self.row_lists, kind="stable")
        self.first_rows: Ints = self.slot_rows[self.starts]
        self.slot_positions: Ints = np.arange(len(codes)) - np.repeat(self.starts, self.sizes)

    @cached_property
    def slot_lists(self) -> Ints:
        return np.repeat(np.arange(self.count), self.sizes)

    @cached_property
    def slot_weights(self) -> Floats:
        weights = self.settings.compute_weights(np.arange(self.sizes.max(initial=0)))
        return weights[self.slot_positions]

    @cached_property
    def visible_sizes(self) -> Ints:
        """Each list's number of positions up to `position_count`."""
        return self.sizes.clip(max=self.settings.position_count)

    def describe_list(self, index: int) -> str:
        if self.settings.query is None:
            return "the list"
        column = get_column(self.dataset.frame, self.settings.query)
        return f"query {quote_value(column.iloc[int(self.first_rows[index])])}"

    def _iterate_matrices(self) -> Iterator[tuple[slice, int]]:
        """Yield the slots of the lists of each size, and that size."""
        firsts = np.flatnonzero(np.diff(self.sizes, prepend=0))
        bounds = [*self.starts[firsts].tolist(), len(self.slot_rows)]
        for index, size in enumerate(self.sizes[firsts].tolist()):
            yield slice(bounds[index], bounds[index + 1]), size

    def sort_rows(self, keys: Floats) -> ItemOrder:
        """Sort each list by ascending `keys`, which has an entry per row."""
        slot_keys, sources = keys[self.slot_rows], np.empty(len(keys), dtype=np.intp)
        for slots, size in self._iterate_matrices():
            offsets = np.arange(slots.start, slots.stop, size)[:, None]
            order = slot_keys[slots].reshape(-1, size).argsort(axis=1)
            np.add(order, offsets, out=sources[slots].reshape(-1, size))
        is_run_start = find_run_starts(slot_keys[sources]) if len(keys) else keys.astype(bool)
        is_run_start[self.starts] = True
        return ItemOrder(self, self.slot_rows[sources], is_run_start)

    def get_relevance(self) -> Floats:
        try:
            return self.dataset.get_numeric_column(self.settings.relevance)
        except DataError as error:
            is_missing = get_column(self.dataset.frame, self.settings.relevance).isna().to_numpy()
            if self.settings.query is None or not is_missing.any():
                raise
            name = self.describe_list(int(self.row_lists[is_missing.argmax()]))
            raise DataError(f"{name} cannot be ranked: {error}") from None

    def get_nonnegative_relevance(self, measure_name: str) -> Floats:
        relevance = self.get_relevance()
        hint = f"{measure_name} needs a relevance of at least 0. Shift or clip the column."
        self.dataset.raise_if_invalid(self.settings.relevance, relevance < 0, "is negative", hint)
        return relevance

    @cached_property
    def ideal_exposures(self) -> Floats:
        """Each row's exposure when the lists are sorted by relevance."""
        return self.sort_rows(-self.get_relevance()).compute_exposures()

    def get_feature_values(self, feature: Any) -> Floats:
        """Return a numeric column of the dataset, or `NORMALIZED_GAIN`."""
        if feature == NORMALIZED_GAIN and not self.dataset.has_column(feature):
            relevance = self.get_nonnegative_relevance("ndcg")
            # Summing in slot order makes the result independent of the row order.
            gains = relevance[self.sort_rows(-relevance).rows] * self.slot_weights
            ideal = sum_by(self.slot_lists, gains, self.count)
            divisors = np.where(ideal > 0, ideal, 1.0)
            self.dataset.add_derived_column(feature, relevance / divisors[self.row_lists])
        if feature == self.settings.relevance:
            return self.get_relevance()
        return self.dataset.get_numeric_column(feature)
