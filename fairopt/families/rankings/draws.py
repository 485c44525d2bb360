"""The random numbers of one call of `rank_items`: one per list, and one per tied row."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import get_column, raise_if_invalid
from fairopt.families.rankings.lists import ItemLists, ItemOrder
from fairopt.families.rankings.stored_orders import compute_list_digests
from fairopt.rules.hashing import hash_canonical_rows
from fairopt.rules.ids import parse_ids
from fairopt.rules.sampling import draw_by_id, hash_keys, resolve_seed

LIST_DRAW_MODULUS = 2**24
"""Without a query column, the list's draw is a sum of its items' hashes modulo this."""
LIST_KEY_PREFIX = "list:"


class ListSampler:
    """With `id`, the draws are hashes of the seed, the query and the id, as in SQL.

    Without it, they are hashes of the seed and of each list's values in `column_names`.
    """

    def __init__(
        self, lists: ItemLists, column_names: list[str], seed: int | None, id: str | None
    ) -> None:
        self._lists, self._column_names, self._seed = lists, column_names, resolve_seed(seed)
        self._frame, self._query, self._is_seeded = (
            lists.dataset.frame,
            lists.settings.query,
            seed is not None,
        )
        self._id_column = None if id is None else get_column(self._frame, id)
        self._ids = None if self._id_column is None else parse_ids(self._id_column)
        self._has_item_ids = id is not None and id != self._query

    @cached_property
    def _query_texts(self) -> pa.Array:
        assert self._query is not None
        values = get_column(self._frame, self._query).iloc[self._lists.first_rows]
        return parse_ids(values).cast(pa.large_string())

    @cached_property
    def _digests(self) -> np.ndarray:
        lists = self._lists
        if not self._is_seeded:
            return np.arange(lists.count, dtype=np.uint64)
        if self._query is not None:
            queries = get_column(self._frame, self._query).iloc[lists.first_rows]
            return hash_canonical_rows([queries], lists.count)
        columns = [get_column(self._frame, name) for name in self._column_names]
        return compute_list_digests(lists, hash_canonical_rows(columns, len(self._frame)))

    def draw_per_list(self) -> Floats:
        """Return a number in [0, 1) for each list."""
        if self._ids is None:
            return hash_keys(self._seed, self._digests)
        if self._query is not None:
            return draw_by_id(self._seed, self._query_texts)
        hashes = draw_by_id(self._seed, _join_texts(LIST_KEY_PREFIX, self._ids, ""))
        total = np.floor(hashes * LIST_DRAW_MODULUS).sum(keepdims=True)
        return np.asarray(total % LIST_DRAW_MODULUS / LIST_DRAW_MODULUS)

    def break_ties(self, order: ItemOrder, randomize: bool) -> ItemOrder:
        """Shuffle each run. Without `randomize` and ids, it is in the order of the rows."""
        rows, fractions = order.find_tied_rows(), np.zeros(len(order.rows))
        if self._has_item_ids:
            fractions[rows] = self._hash_ids(rows)
        else:
            lists = self._lists
            fractions[lists.slot_rows] = lists.slot_positions / lists.sizes.max()
            if randomize:
                keys = self._digests[lists.row_lists[rows]] ^ fractions[rows].view(np.uint64)
                fractions[rows] = hash_keys(self._seed + 1, keys)
        shuffled = order.break_ties(fractions)
        if self._id_column is not None and self._has_item_ids and shuffled.has_ties:
            self._validate_tied_ids(self._id_column, shuffled.find_tied_rows())
        return shuffled

    def _hash_ids(self, rows: Ints) -> Floats:
        assert self._ids is not None
        keys = self._ids.take(rows)
        if self._query is not None:
            keys = _join_texts(self._query_texts.take(self._lists.row_lists[rows]), keys, ":")
        return draw_by_id(self._seed, keys)

    def _validate_tied_ids(self, id_column: pd.Series, rows: Ints) -> None:
        pairs = {"list": self._lists.row_lists[rows], "id": id_column.iloc[rows].to_numpy()}
        raise_if_invalid(
            id_column.iloc[rows],
            pd.DataFrame(pairs).duplicated(keep=False).to_numpy(),
            "repeats an id among tied items of one query",
            t"Pass {Parameter('id')} with a column that identifies the items of a query.",
        )


def _join_texts(first: pa.Array | str, second: pa.Array, separator: str) -> pa.Array:
    text_type = pa.large_string()
    prefix = pa.scalar(first, text_type) if isinstance(first, str) else first
    return pc.binary_join_element_wise(
        prefix, second.cast(text_type), pa.scalar(separator, text_type)
    )
