"""The result of a ranking rule on a dataset: a distribution over orders, and its exposures."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.size_limits import MAX_POSITION_PROBABILITIES
from fairopt.errors import DataError, SpecError, require_at_most
from fairopt.families.rankings.lists import ItemOrder
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.spec.decision import NO_TASK

ACTIONS = (False, True)
"""Whether an item is seen. A position weight is treated as the probability of that."""

type WeightedOrders = Callable[[], Iterable[tuple[Floats, ItemOrder]]]
"""Yields each order with its probability in each list. Orders are recomputed, to save memory."""


@dataclass(frozen=True, eq=False)
class ItemExposures(ActionProbabilities):
    """Each row's distribution is (1 - exposure, exposure). `has_random_position` is per row."""

    has_random_position: Bools = field(kw_only=True)
    iterate_orders: WeightedOrders | None = field(default=None, kw_only=True)
    given_positions: Floats | None = field(default=None, kw_only=True)
    """The zero-based positions of an existing ranking, which are infinite for hidden items."""

    @staticmethod
    def from_exposures(
        exposures: Floats, has_random_position: Bools, iterate_orders: WeightedOrders | None
    ) -> ItemExposures:
        return ItemExposures(
            np.arange(len(exposures)),
            np.column_stack([1 - exposures, exposures]),
            has_random_position=has_random_position,
            iterate_orders=iterate_orders,
        )

    @staticmethod
    def from_orders(iterate_orders: WeightedOrders, row_count: int) -> ItemExposures:
        exposures, is_random = np.zeros(row_count), np.zeros(row_count, dtype=bool)
        first_positions = None
        for weights, order in iterate_orders():
            row_weights = weights[order.lists.row_lists]
            row_exposures = order.compute_exposures()
            exposures += row_weights * row_exposures
            positions = np.where(row_exposures > 0, order.compute_positions(), -1)
            first_positions = positions if first_positions is None else first_positions
            varies = positions != first_positions
            tied_rows = order.find_tied_rows()
            varies[tied_rows] |= row_exposures[tied_rows] > 0
            is_random |= varies & (row_weights > 0)
        return ItemExposures.from_exposures(exposures, is_random, iterate_orders)

    def iterate_positions(self) -> Iterator[tuple[Floats | float, Floats | Ints]]:
        """Yield each draw's probability in each list, and its position of each row."""
        if self.given_positions is not None:
            yield 1.0, self.given_positions
        elif self.iterate_orders is not None:
            yield from ((w, order.compute_positions()) for w, order in self.iterate_orders())
        else:
            raise SpecError(
                "probabilities alone cannot show that a prefix quota holds in every list. Pass "
                "each row's position."
            )

    @property
    @override
    def is_randomized(self) -> Bools:
        return self.has_random_position

    @override
    def to_frame(self, index: pd.Index, actions: pd.Index) -> pd.DataFrame:
        """Return a column per position from 1, and `NO_TASK` for those past `position_count`."""
        if self.iterate_orders is None:
            raise DataError(
                "a pickled solution omits its input rows. Use solution.rule.probabilities(data)."
            )
        matrix: Any = 0.0
        for weights, order in self.iterate_orders():
            lists = order.lists
            count = int(lists.visible_sizes.max(initial=0))
            width = count + int(lists.sizes.max(initial=0) > count)
            require_at_most(
                MAX_POSITION_PROBABILITIES,
                len(index) * width,
                "pairs of a row and a position",
                "Call rule.probabilities on fewer queries, or use rule.explain_decisions.",
            )
            runs = order.run_codes
            shares = weights[lists.slot_lists] / np.bincount(runs)[runs]
            entries = (shares, (runs, order.get_entry_positions().clip(max=count)))
            by_run = sparse.coo_array(entries, shape=(len(index), width)).toarray()
            matrix += by_run[order.map_to_rows(runs)]
        return pd.DataFrame(matrix, index, [*range(1, count + 1), NO_TASK][:width], copy=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "iterate_orders": None}  # it refers to the input rows
