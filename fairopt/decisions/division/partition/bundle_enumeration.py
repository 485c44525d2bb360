"""Enumerates one agent's most profitable bundles, by beam search with a knapsack bound."""

from collections.abc import Callable

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints

_TIE_NOISE = 1e-6


class BundleEnumerator:
    """A bundle's profit is its sum of `item_profits` plus `compute_reward` of its utility.

    `values` have one sign. `compute_reward` is nondecreasing, and constant for utilities of a
    magnitude above `max_magnitude`. Values are rounded up to a grid, so `max_profit` is an upper
    bound. It is exact for integers if `max_magnitude` is at most `grid_size`.
    """

    def __init__(
        self,
        values: Floats,
        item_profits: Floats,
        compute_reward: Callable[[Floats], Floats],
        max_magnitude: float,
        grid_size: int,
    ) -> None:
        self._order = np.argsort(-np.abs(values), kind="stable")
        self._values, self._profits = values[self._order], item_profits[self._order]
        max_magnitude = min(max_magnitude, float(np.abs(values).sum()))
        self._cell_width = max(1.0, float(np.ceil(max_magnitude / grid_size)))
        self._last_cell = int(max_magnitude / self._cell_width) + 1
        size, sign = self._last_cell + 1, 1 if (values >= 0).all() else -1
        # Entry [k, c] bounds the profit of completing a utility of c cells with items k and later.
        self._table = table = np.empty((len(values) + 1, size))
        table[-1] = compute_reward(sign * self._cell_width * np.arange(size))
        for index, shift in reversed(list(enumerate(self._find_cells(self._values).tolist()))):
            row, with_item = table[index + 1], table[index]
            with_item[: size - shift], with_item[size - shift :] = row[shift:], row[-1]
            with_item += self._profits[index]
            np.maximum(row, with_item, out=with_item)
        self.max_profit = float(table[0, 0])

    def _find_cells(self, utilities: Floats) -> Ints:
        cells = np.abs(np.ceil(utilities / self._cell_width))
        indices: Ints = np.minimum(cells, self._last_cell).astype(np.intp)
        return indices

    def enumerate_bundles(self, min_profit: float, beam_width: int) -> tuple[Bools, float]:
        """Return the bundles that may have `min_profit`, up to `beam_width` of them.

        The second result bounds the profit of those that the beam omits, or is -inf.
        """
        utilities, profits, omitted_profit = np.zeros(1), np.zeros(1), -np.inf
        noise = _TIE_NOISE * (self.max_profit - min_profit)
        rng, history = np.random.default_rng(0), []
        for value, profit, row in zip(self._values, self._profits, self._table[1:], strict=True):
            parent_count = len(utilities)
            utilities = np.concatenate([utilities, utilities + value])
            profits = np.concatenate([profits, profits + profit])
            bounds = profits + row[self._find_cells(utilities)]
            kept = np.flatnonzero(bounds >= min_profit)
            if len(kept) > beam_width:
                kept = kept[
                    np.argpartition(rng.random(len(kept)) * noise - bounds[kept], beam_width)
                ]
                omitted_profit = max(omitted_profit, bounds[kept[beam_width:]].max())
                kept = kept[:beam_width]
            utilities, profits = utilities[kept], profits[kept]
            history.append((kept, parent_count))
        bundles = np.zeros((len(self._values), len(utilities)), dtype=bool)
        states = np.arange(len(utilities))
        for item, (kept, parent_count) in zip(self._order[::-1], history[::-1], strict=True):
            states = kept[states]
            bundles[item] = states >= parent_count
            states -= parent_count * bundles[item]
        return bundles.T, omitted_profit
